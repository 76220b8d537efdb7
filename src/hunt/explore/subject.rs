//! The exploration of one op: what it draws next, and what it learns from each result.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use te_check_references::{Mode, Problem};
use te_check_reports::{Record, Status};

use super::dice::Dice;
use super::experience::Experience;
use super::mutations::{Axis, Mutator, axes};
use crate::plan::Case;

/// The lengths of a long axis. It is given a little more, so that a count or an index of that many bits has wrapped.
const LENGTHS: [usize; 5] = [1 << 12, 1 << 16, 1 << 20, 1 << 23, 1 << 24];
/// A long case is left out if the shorter ones suggest that it would take more. Otherwise a slow kernel would read as a hang.
const MOST_SECONDS: f64 = 8.0;
const MOST_COST_OF_A_MODEL: usize = 1 << 25;
/// What any case costs besides its elements.
const FIXED_COST: usize = 1 << 20;
const MOST_TRIES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Edges,
    Long,
    Model,
}

impl Strategy {
    pub const ALL: [Self; 3] = [Self::Edges, Self::Long, Self::Model];

    /// Its part of the op's time, in tenths.
    fn share(self) -> usize {
        [5, 3, 2][self as usize]
    }
}

pub struct Drawn {
    pub problem: Problem,
    /// For a long problem.
    long: Option<(Axis, usize)>,
}

pub struct Subject {
    /// A case of the op on each target.
    pub templates: Vec<Case>,
    examples: Vec<Problem>,
    /// Small problems that a backend has taken.
    taken: Vec<Problem>,
    experience: Experience,
    drawn: HashSet<Problem>,
    /// By strategy, the draws so far and their cost. It is an estimate and no time, so that a seed repeats a run.
    spent: [(usize, usize); 3],
    refusals: usize,
    /// By axis, the least seconds for each unit of its length.
    rates: HashMap<Axis, f64>,
}

impl Subject {
    /// `cases` are the planned ones of one op.
    pub fn new(cases: &[&Case]) -> Self {
        let is_plain = |problem: &Problem| !matches!(problem.mode, Mode::Huge | Mode::Repeat);
        let stated = cases.iter().filter_map(|case| case.stated());
        let examples = stated.map(|it| if is_plain(it) { it.clone() } else { it.with_mode(Mode::Eager) });
        let templates = cases.iter().unique_by(|case| std::sync::Arc::as_ptr(&case.target));
        Self {
            // The rules of a named test are for the problems that it lists.
            templates: templates.map(|&case| Case { origin: Default::default(), ..case.clone() }).collect(),
            examples: examples.unique().sorted_by_cached_key(|it| it.to_string().matches('=').count()).collect(),
            taken: Vec::new(),
            experience: Experience::default(),
            drawn: HashSet::new(),
            spent: [(0, 0); 3],
            refusals: 0,
            rates: HashMap::new(),
        }
    }

    pub fn op(&self) -> &'static str {
        self.examples[0].op.name()
    }

    pub fn was_taken(&self) -> bool {
        !self.taken.is_empty()
    }

    /// The strategy with the lowest value is next. Large problems wait until a small one has been taken.
    pub fn turn_of(&self, strategy: Strategy) -> Option<usize> {
        let penalty = if self.was_taken() { 0 } else { FIXED_COST * self.refusals.pow(2) };
        let head_start = if strategy == Strategy::Model { MOST_COST_OF_A_MODEL / 4 } else { 0 };
        let turn = (self.spent[strategy as usize].1 + penalty + head_start) / strategy.share();
        (self.was_taken() || strategy == Strategy::Edges).then_some(turn)
    }

    /// `is_allowed` says whether a valid problem may run. There is no result if none turned up.
    pub fn draw(
        &mut self,
        strategy: Strategy,
        seed: u64,
        stream: &str,
        is_allowed: impl Fn(&Problem) -> bool,
    ) -> Option<Drawn> {
        let number = self.spent[strategy as usize].0;
        let mut dice = Dice::new(seed, &format!("{stream}/{}/{strategy:?}/{number}", self.op()));
        let found = (0..MOST_TRIES).find_map(|tries| {
            let drawn = self.candidate(strategy, number, tries, &mut dice);
            let problem = &drawn.problem;
            let novelty = if self.experience.has_new_pair(problem) || drawn.long.is_some() { 1.0 } else { 0.5 };
            // The last tries take any valid problem.
            let chance = (novelty * self.experience.chance_of(problem)).max((tries as f64 / MOST_TRIES as f64).powi(4));
            let is_fit = dice.chance(chance) && !self.drawn.contains(problem) && is_allowed(problem);
            (is_fit && problem.tensors().is_ok()).then_some(drawn)
        });
        let cost = FIXED_COST + found.as_ref().map_or(0, |it| it.problem.cost());
        self.spent[strategy as usize] = (number + 1, self.spent[strategy as usize].1 + cost);
        self.drawn.extend(found.iter().map(|it| it.problem.clone()));
        let seconds = |(axis, length): (Axis, usize)| {
            self.rates.get(&axis).map_or(length / LENGTHS[1], |rate| (rate * length as f64) as usize)
        };
        found.filter(|it| it.long.is_none_or(|long| (seconds(long) as f64) < MOST_SECONDS))
    }

    fn candidate(&self, strategy: Strategy, number: usize, tries: usize, dice: &mut Dice) -> Drawn {
        // Until a backend takes a problem, the plainest examples come first.
        let plainest = &self.examples[..self.examples.len().min(1 + number * number + tries)];
        let parent = match strategy {
            Strategy::Edges if !self.was_taken() => dice.pick(plainest),
            Strategy::Edges if dice.chance(0.4) => dice.pick(&self.examples),
            Strategy::Long if tries < 4 && number < LENGTHS.len() * axes(&self.taken[0]).len() => &self.taken[0],
            _ => dice.pick(&self.taken),
        };
        let keeps_settings = !self.was_taken() && number.is_multiple_of(2) && parent.cost() < FIXED_COST && tries < 4;
        let mut mutator = Mutator { examples: &self.examples, dice };
        let (problem, long) = match strategy {
            Strategy::Edges if keeps_settings => (parent.clone(), None),
            Strategy::Edges => (mutator.at_edges(parent), None),
            Strategy::Model => (mutator.like_a_model(parent, MOST_COST_OF_A_MODEL), None),
            Strategy::Long => {
                let axes = axes(parent);
                let (axis, step) = (axes[number % axes.len()], number / axes.len());
                let round = step / LENGTHS.len() + tries / 4;
                let length =
                    LENGTHS[step % LENGTHS.len()] + if round == 0 { 1 } else { *mutator.dice.pick(&[1, 8, 128]) };
                (mutator.long(parent, axis, length, round), Some((axis, length)))
            }
        };
        Drawn { problem, long }
    }

    /// Takes in the records of one problem.
    pub fn learn(&mut self, Drawn { problem, long }: Drawn, records: &[&Record]) {
        // Whether a long problem runs depends on the clock, so it must not change what is drawn later.
        if let Some((axis, length)) = long {
            let seconds = records.iter().filter(|it| it.status.is_executed()).map(|it| it.seconds).reduce(f64::max);
            let known = self.rates.get(&axis).copied();
            self.rates
                .extend(seconds.map(|seconds| (axis, known.unwrap_or(f64::INFINITY).min(seconds / length as f64))));
            return;
        }
        // A known fault teaches nothing new, and a known crash costs a worker.
        let was_taken = records.iter().any(|record| matches!(record.status, Status::Pass | Status::Fail));
        self.experience.enter(&problem, was_taken);
        self.refusals += usize::from(!was_taken);
        if records.iter().any(|record| record.status == Status::Pass) || (was_taken && self.taken.is_empty()) {
            self.taken.push(problem);
        }
    }
}
