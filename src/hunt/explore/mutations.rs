//! Makes a new problem out of one that is known to be valid, from its op's declaration alone.

use itertools::Itertools;
use te_check_references::{Fill, Layout, Mode, Param, ParamKind, Problem, Value};

use super::dice::Dice;
use super::sizes;

/// An integer parameter that may reach this is taken for a size, such as a window or a number of heads.
const LEAST_RANGE_OF_A_SIZE: i64 = 1 << 10;
/// Their sums outgrow f16 after a few hundred elements, and stop growing in bf16.
const FILLS_FOR_LONG_SUMS: [Fill; 2] = [Fill::Offset, Fill::Positive];
/// The sizes of the other dimensions beside a long one: not aligned at first, then aligned, and then either.
const SHORT_SIZES: [&[usize]; 3] = [&[3], &[4, 8], &[1, 2, 3, 4, 5, 7, 8, 16]];

/// Something of an op's that can be made long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    Dim(&'static str),
    /// One entry of a list of sizes.
    Entry(&'static str),
}

pub struct Mutator<'a> {
    /// The suites' problems of the op. They show which real values, fills and magnitudes make sense for it.
    pub examples: &'a [Problem],
    pub dice: &'a mut Dice,
}

/// The dimension that a list of sizes divides, as `groups` divides the rows.
fn divided_by(problem: &Problem, sizes: &[usize]) -> Option<&'static str> {
    problem.dims().find(|&(_, size)| size > 1 && size == sizes.iter().sum::<usize>()).map(|(name, _)| name)
}

fn lists(problem: &Problem) -> Vec<(&'static str, &'static [usize])> {
    let list = |(param, value): (&Param, Value)| {
        if let Value::Sizes(sizes) = value { Some((param.name, sizes)) } else { None }
    };
    problem.params().filter_map(list).collect()
}

pub fn axes(problem: &Problem) -> Vec<Axis> {
    let free = lists(problem).into_iter().filter(|(_, sizes)| divided_by(problem, sizes).is_none());
    problem.dims().map(|(name, _)| Axis::Dim(name)).chain(free.map(|(name, _)| Axis::Entry(name))).collect()
}

/// An op that is given a value outside its range refuses it, and the problem then stays as it was.
fn set(problem: &mut Problem, name: &str, value: impl ToString) {
    let _ = problem.set_param(name, &value.to_string());
}

fn set_dim(problem: &mut Problem, name: &str, size: usize) {
    problem.set_dim(name, size).expect("it is one of the problem's dimensions");
}

impl Mutator<'_> {
    /// Small, with sizes at the edges, and with a few other settings.
    pub fn at_edges(&mut self, parent: &Problem) -> Problem {
        let (mut problem, most_cost) = (parent.clone(), 1 << (15 + self.dice.below(6)));
        for (name, _) in parent.dims() {
            if self.dice.chance(0.7) {
                let most = self.examples.iter().map(|it| it.dim(name)).max().unwrap_or(0).clamp(128, 1 << 14);
                let is_typical = self.dice.chance(0.2);
                let size = if is_typical {
                    sizes::of_a_model(self.dice, name)
                } else {
                    sizes::near_an_edge(self.dice, 2 * most)
                };
                set_dim(&mut problem, name, size);
            }
        }
        for (name, _) in lists(parent) {
            let entries = (0..1 + self.dice.below(5)).map(|_| sizes::near_an_edge(self.dice, 1 << 13)).join("+");
            set(&mut problem, name, entries);
        }
        self.cheapen(&mut problem, parent, most_cost);
        self.vary(&mut problem);
        problem
    }

    pub fn like_a_model(&mut self, parent: &Problem, most_cost: usize) -> Problem {
        let mut problem = parent.clone();
        parent.dims().for_each(|(name, _)| set_dim(&mut problem, name, sizes::of_a_model(self.dice, name)));
        for (name, _) in lists(parent) {
            let entries = (0..3).map(|_| sizes::of_a_model(self.dice, name) * self.dice.pick(&[1, 1, 64])).join("+");
            set(&mut problem, name, entries);
        }
        self.cheapen(&mut problem, parent, most_cost);
        if self.dice.chance(0.5) {
            self.vary(&mut problem);
        }
        problem
    }

    /// One axis has this size, and the others are tiny. `round` counts how often that has been done before.
    pub fn long(&mut self, parent: &Problem, axis: Axis, size: usize, round: usize) -> Problem {
        let mut problem = parent.with_mode(Mode::Eager);
        for (name, _) in parent.dims() {
            let short = *self.dice.pick(SHORT_SIZES[round.min(SHORT_SIZES.len() - 1)]);
            set_dim(&mut problem, name, if axis == Axis::Dim(name) { size } else { short });
        }
        for (name, _) in lists(parent) {
            set(&mut problem, name, if axis == Axis::Entry(name) { format!("3+{size}+5") } else { "3+8".to_owned() });
        }
        self.keep_ties(&mut problem, parent);
        let has_fill = |fill: &Fill| self.examples.iter().any(|it| it.fill == *fill);
        problem.fill =
            *self.dice.pick(&FILLS_FOR_LONG_SUMS.into_iter().filter(has_fill).chain([Fill::Normal]).collect_vec());
        problem.layout = Layout::Contiguous;
        problem
    }

    /// Lists that divided a dimension of the parent's divide that dimension again. Sides that were equal may stay so.
    fn keep_ties(&mut self, problem: &mut Problem, parent: &Problem) {
        for (name, sizes) in lists(parent) {
            if let Some(dim) = divided_by(parent, sizes) {
                let parts = sizes::partition(self.dice, problem.dim(dim), 2 * sizes.len());
                set(problem, name, parts.iter().join("+"));
            }
        }
    }

    /// Makes dimensions smaller until the problem costs at most this much. Those that count tokens go first.
    fn cheapen(&mut self, problem: &mut Problem, parent: &Problem, most_cost: usize) {
        for ((first, size), (second, other)) in parent.dims().tuple_windows() {
            if size == other && self.dice.chance(0.5) {
                set_dim(problem, second, problem.dim(first));
            }
        }
        loop {
            self.keep_ties(problem, parent);
            // A problem that is too large to be valid has no tensors, and so no cost.
            let volume = problem.dims().fold(1_usize, |volume, (_, size)| volume.saturating_mul(size));
            if problem.cost() <= most_cost && volume <= most_cost * 16 {
                return;
            }
            let weight = |&(name, size): &(&str, usize)| if sizes::counts_tokens(name) { size * 256 } else { size };
            let reducible = problem.dims().filter(|&(_, size)| size > 4).collect_vec();
            let Some(&(name, size)) = (match self.dice.chance(0.7) || reducible.is_empty() {
                true => reducible.iter().max_by_key(|it| weight(it)),
                false => Some(self.dice.pick(&reducible)),
            }) else {
                return;
            };
            // Halving a size's aligned part keeps its distance from the edge.
            let offset = (size + 2) % 8;
            set_dim(problem, name, ((size + 2 - offset) / 2 + offset).saturating_sub(2).clamp(1, size - 1));
        }
    }

    /// Changes some parameters, and perhaps a dtype, the fill and the layout.
    fn vary(&mut self, problem: &mut Problem) {
        let params = problem.op.params().filter(|param| !matches!(param.kind, ParamKind::Sizes)).collect_vec();
        for _ in 0..if params.is_empty() { 0 } else { self.dice.below(4) } {
            let param = *self.dice.pick(&params);
            let value = self.value_for(problem, param);
            set(problem, param.name, value);
        }
        // Sizes are drawn again too, since the old ones were chosen for other dimensions.
        for param in params.iter().filter(|param| is_size(problem, param)).collect_vec() {
            if self.dice.chance(if problem.param(param.name) == param.default { 0.15 } else { 0.7 }) {
                let value = self.value_for(problem, param);
                set(problem, param.name, value);
            }
        }
        if self.dice.chance(0.3) {
            let slot = self.dice.pick(problem.op.slots());
            let _ = problem.set_dtype(Some(slot.name), *self.dice.pick(slot.dtypes));
        }
        if self.dice.chance(0.5) {
            problem.fill = self.dice.pick(self.examples).fill;
        }
        if self.dice.chance(0.15) {
            problem.layout = *self.dice.pick(Layout::ALL);
        }
    }

    fn value_for(&mut self, problem: &Problem, param: &Param) -> String {
        let of_examples = self.examples.iter().map(|it| it.param(param.name)).chain([param.default]);
        let of_examples = of_examples.map(|value| value.to_string()).unique().collect_vec();
        match param.kind {
            ParamKind::Flag => self.dice.chance(0.7).to_string(),
            ParamKind::Choice(choices) => self.dice.pick(choices).to_string(),
            _ if is_size(problem, param) => {
                let dim = self.dice.pick(&problem.dims().collect_vec()).1.max(1);
                let largest = of_examples.iter().filter_map(|it| it.parse().ok()).max().unwrap_or(0);
                match self.dice.below(4) {
                    0 => sizes::divisor(self.dice, dim),
                    1 => (dim * (1 + self.dice.below(8)) / 4).max(1),
                    2 => sizes::near_an_edge(self.dice, 2 * largest.max(dim)),
                    _ => return self.dice.pick(&of_examples).clone(),
                }
                .to_string()
            }
            _ => self.dice.pick(&of_examples).clone(),
        }
    }
}

/// The integers of a user's formula may mean anything, such as an axis, so they keep the values that the suites give.
fn is_size(problem: &Problem, param: &Param) -> bool {
    problem.op.is_built_in() && matches!(param.kind, ParamKind::Integer { most, .. } if most >= LEAST_RANGE_OF_A_SIZE)
}
