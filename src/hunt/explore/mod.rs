//! Draws problems that no suite lists, near the sizes and settings at which kernels switch paths.

mod dice;
mod experience;
pub mod findings;
mod mutations;
mod sizes;
mod subject;

use itertools::Itertools;
use te_check_references::{DtypeChoice, Problem};
use te_check_reports::Record;
use xxhash_rust::xxh3::xxh3_64;

use self::subject::{Strategy, Subject};
use crate::plan::cost::Size;
use crate::plan::{Case, Plan, Shard};
use crate::runner::Runner;

/// What is drawn follows the results of earlier rounds only, so the number of jobs changes nothing.
const MOST_PROBLEMS_IN_A_ROUND: usize = 96;
const FEWEST_PROBLEMS_IN_A_ROUND: usize = 24;
const MOST_COST_OF_A_ROUND: usize = 1 << 27;

pub struct Explorer<'a> {
    runner: &'a Runner<'a>,
    subjects: Vec<Subject>,
    seed: u64,
    shard: Option<Shard>,
    /// A problem must have one of these, unless there is none.
    dtypes: &'a [DtypeChoice],
}

impl<'a> Explorer<'a> {
    /// The plan's cases say which ops to explore on which targets, and are the examples to start from.
    pub fn new(runner: &'a Runner, plan: &Plan, seed: u64, shard: Option<Shard>, dtypes: &'a [DtypeChoice]) -> Self {
        let by_op = plan.cases.iter().filter_map(|case| Some((case.stated()?.op.name(), case))).into_group_map();
        let subjects = by_op.into_iter().sorted_by_key(|(op, _)| *op).map(|(_, cases)| Subject::new(&cases)).collect();
        Self { runner, subjects, seed, shard, dtypes }
    }

    /// The ops of which no case has been judged.
    pub fn untaken(&self) -> impl Iterator<Item = &'static str> {
        self.subjects.iter().filter(|subject| !subject.was_taken()).map(Subject::op)
    }

    fn is_allowed(&self, problem: &Problem, templates: &[Case]) -> bool {
        let is_own =
            |Shard { index, count }| xxh3_64(problem.to_string().as_bytes()) % u64::from(count) + 1 == u64::from(index);
        let has_dtype = |wanted: &DtypeChoice| {
            problem.dtypes().any(|(_, dtype)| wanted.covers(dtype.resolve(templates[0].target.arch().fp8)))
        };
        let fits = |size: Size| {
            size.host_bytes(templates.len()) <= self.runner.memory.total
                && !size.is_above(MOST_COST_OF_A_ROUND)
                && templates.iter().any(|case| !size.too_large_for(case, self.runner.options.emu_limit))
        };
        self.shard.is_none_or(is_own)
            && (self.dtypes.is_empty() || self.dtypes.iter().any(has_dtype))
            && fits(Size::of(problem))
    }

    /// Draws some problems and runs them. `finished` hears of each case as it ends.
    pub fn round(&mut self, mut finished: impl FnMut(&Case, &Record)) {
        let stream = self.shard.map_or(String::new(), |shard| shard.to_string());
        let (mut subjects, mut drawn, mut cost) = (std::mem::take(&mut self.subjects), Vec::new(), 0);
        let taken = subjects.iter().filter(|it| it.was_taken()).count();
        let size = if taken == 0 {
            subjects.len()
        } else {
            (4 * taken).clamp(FEWEST_PROBLEMS_IN_A_ROUND, MOST_PROBLEMS_IN_A_ROUND)
        };
        // A long problem goes ahead only once the shorter one before it has run.
        let mut has_long = vec![false; subjects.len()];
        for _ in 0..size {
            let turns = (0..subjects.len()).cartesian_product(Strategy::ALL);
            let turns = turns.filter(|&(at, strategy)| strategy != Strategy::Long || !has_long[at]);
            let turn = |(at, strategy): (usize, Strategy)| Some((subjects[at].turn_of(strategy)?, at, strategy));
            let next = turns.filter_map(turn).min_by_key(|&(turn, ..)| turn);
            let Some((_, at, strategy)) = next.filter(|_| cost < MOST_COST_OF_A_ROUND) else { break };
            has_long[at] |= strategy == Strategy::Long;
            let templates = subjects[at].templates.clone();
            let new = subjects[at].draw(strategy, self.seed, &stream, |problem| self.is_allowed(problem, &templates));
            cost += new.as_ref().filter(|_| strategy != Strategy::Long).map_or(0, |it| it.problem.cost());
            drawn.extend(
                new.map(|it| (at, templates.iter().map(|case| case.posing(it.problem.clone())).collect_vec(), it)),
            );
        }

        let (cases, mut records) =
            (drawn.iter().flat_map(|(_, cases, _)| cases).unique_by(|case| &case.id).collect_vec(), Vec::new());
        self.runner.run(&cases, |record| {
            cases.iter().filter(|case| case.id == record.case.id).for_each(|case| finished(case, &record));
            records.push(record);
        });
        for (at, cases, problem) in drawn {
            let own = records.iter().filter(|record| cases.iter().any(|case| case.id == record.case.id)).collect_vec();
            subjects[at].learn(problem, &own);
        }
        self.subjects = subjects;
    }
}
