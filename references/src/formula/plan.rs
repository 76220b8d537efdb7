//! Turns a formula into the steps that are evaluated: every rounding becomes a step of its own, and it is decided
//! which steps are kept in memory. All others are computed a batch at a time, whenever they are read.

use std::sync::OnceLock;

use super::further::{Applied, Further};
use super::graph::{Formula, Function, Node, Primitive};
use super::samples::{Noise, Samples};
use super::sums::NarrowTotal;
use crate::budget::Ball;
use crate::{Dtype, FloatFormat, Precision};

/// A step with no more elements is cheap to keep.
const SMALL: usize = 1 << 16;
/// Reading an element of a step that is not kept takes up to this many steps, which also bounds the recursion.
const MOST_DEPTH: usize = 160;
/// The same for a small step with several readers.
const MOST_SHARED_DEPTH: usize = 8;
/// A large step is kept if a broadcast reads each of its elements this often.
const WIDE_BROADCAST: usize = 16;

pub(super) enum Action<'a> {
    Compute(&'a Node),
    /// The kernel may round to this format, or keep more bits.
    MayRound(FloatFormat),
    /// The kernel may round or truncate to TF32.
    MayUseTf32,
    Round(Applied),
    /// The kernel may make exactly this rounding, or none. The number is its place among the further roundings.
    MayApply(Applied, usize),
}

pub(super) struct Step<'a> {
    pub action: Action<'a>,
    pub args: Vec<usize>,
    pub len: usize,
    /// Its values are integers, so that its arithmetic is exact and its samples are whole numbers.
    pub is_integer: bool,
    /// Whether it can have an error at all.
    pub is_inexact: bool,
    pub narrow_total: Option<NarrowTotal>,
    /// For a join, the column at which each argument ends.
    pub part_ends: Vec<usize>,
    pub is_kept: bool,
    /// How many steps it takes to read one of its elements.
    pub depth: usize,
    /// More than one step reads it.
    pub is_shared: bool,
    /// The last kept step that needs it. For what an output needs, it is beyond the last step.
    pub needed_until: usize,
    key: usize,
    noise: OnceLock<Box<Noise>>,
}

impl Step<'_> {
    pub fn noise(&self) -> &Noise {
        self.noise.get_or_init(|| Box::new(Noise::new(self.key)))
    }

    pub fn primitive(&self) -> Option<&Primitive> {
        if let Action::Compute(node) = self.action { Some(&node.op) } else { None }
    }

    pub fn is_cast(&self) -> bool {
        self.primitive() == Some(&Primitive::Map(Function::Cast))
    }

    /// The arguments whose errors can make its result jump.
    pub fn deciding_args(&self) -> &[usize] {
        match (&self.action, self.primitive()) {
            (Action::Round(_), _) => &self.args,
            (_, Some(Primitive::Map(function))) if function.is_discrete() => &self.args,
            (_, Some(Primitive::Map(Function::Where))) => &self.args[..1],
            (_, Some(Primitive::Gather)) => &self.args[1..],
            _ => &[],
        }
    }

    /// Whether an element takes a whole row of its arguments, or the like, to compute.
    pub fn must_be_kept(&self) -> bool {
        use Primitive::*;
        let is_whole = |op: &Primitive| matches!(op, RunningSum | RunningProduct | Scatter | ScatterAdd);
        self.primitive()
            .is_some_and(|op| is_whole(op) || matches!(op, Sum { .. } | Product { .. } | Largest { .. } | Ranks { .. }))
    }
}

pub(super) struct Plan<'a> {
    pub formula: &'a Formula,
    pub steps: Vec<Step<'a>>,
    /// The step of each of the formula's outputs, before the rounding to the output's own dtype.
    pub outputs: Vec<usize>,
    pub precision: Precision,
    pub uses_tf32: bool,
    pub fast_accumulation: bool,
    /// With [`Further::SerialSums`], its lanes.
    pub serial_lanes: Option<usize>,
}

impl<'a> Plan<'a> {
    /// `returned` gives the dtype in which the kernel returned an output.
    pub fn new(
        formula: &'a Formula,
        precision: &Precision,
        further: &[Further],
        returned: impl Fn(&str) -> Option<Dtype>,
    ) -> Self {
        let mut plan = Self {
            formula,
            steps: Vec::new(),
            outputs: Vec::new(),
            precision: Precision {
                fast_math: precision.fast_math || further.contains(&Further::FastMath),
                ..precision.clone()
            },
            uses_tf32: precision.tf32 || further.iter().any(|further| matches!(further, Further::Tf32 { .. })),
            fast_accumulation: further.contains(&Further::FastAccumulation),
            serial_lanes: further
                .iter()
                .find_map(|it| if let Further::SerialSums { lanes } = it { Some(*lanes) } else { None }),
        };
        let only_returned = only_returned(formula, &returned);
        // For each node, its step before the rounding that the formula allows, and after it.
        let mut steps: Vec<[usize; 2]> = Vec::with_capacity(formula.nodes.len());
        for (index, node) in formula.nodes.iter().enumerate() {
            let own = || further.iter().copied().filter(|further| further.source() == node.source);
            let mut args: Vec<_> = node.args.iter().map(|&arg| steps[arg][1]).collect();
            if matches!(node.op, Primitive::Product { .. }) {
                for (side, arg) in args.iter_mut().enumerate() {
                    let action = plan.operand_rounding(formula.nodes[node.args[side]].dtype, own());
                    *arg = action.map_or(*arg, |action| plan.push_rounding(action, *arg, key(index, 1 + side)));
                }
            }
            let mut step = plan.push(Action::Compute(node), args, node.len(), key(index, 0));
            plan.steps[step].narrow_total = narrow_total(node, own());
            let turn = |one| further.iter().take_while(|&&it| it != one).count();
            let further_roundings = own().filter(|_| can_be_rounded(node)).filter_map(|further| match further {
                Further::Optional { dtype, truncates, .. } => {
                    Some(Action::MayApply(Applied { format: dtype.format()?, truncates }, turn(further)))
                }
                Further::Rounded { dtype, .. } => {
                    Some(Action::Round(Applied { format: dtype.format()?, truncates: false }))
                }
                Further::RoundedScaled { dtype, .. } => Some(Action::MayRound(dtype.format()?.with_range_of_f32())),
                _ => None,
            });
            step = further_roundings.fold(step, |step, action| plan.push_rounding(action, step, key(index, 3)));
            let rounded = match allowed_rounding(node) {
                Some(format) if own().any(|further| matches!(further, Further::Truncated { .. })) => {
                    step = plan.push_rounding(Action::Round(Applied { format, truncates: true }), step, key(index, 4));
                    step
                }
                Some(format) if only_returned[index] != Some(node.dtype) => {
                    let applied = Action::Round(Applied { format, truncates: false });
                    let is_applied = further.contains(&Further::AllThatAreAllowed);
                    plan.push_rounding(if is_applied { applied } else { Action::MayRound(format) }, step, key(index, 4))
                }
                _ => step,
            };
            steps.push([step, rounded]);
        }
        for (index, output) in formula.outputs.iter().enumerate() {
            let dtype = returned(&output.name);
            let mut step = steps[output.node][usize::from(dtype != Some(formula.nodes[output.node].dtype))];
            if let Some(format) = dtype.and_then(Dtype::format).filter(|_| further.contains(&Further::TruncatedOutputs))
            {
                step = plan.push_rounding(Action::Round(Applied { format, truncates: true }), step, key(index, 5));
            }
            plan.outputs.push(step);
        }
        plan.choose_kept();
        plan
    }

    fn push(&mut self, action: Action<'a>, args: Vec<usize>, len: usize, key: usize) -> usize {
        let (is_integer, adds_error) = match action {
            Action::Compute(node) => {
                let is_integer = node.dtype.is_integer();
                let is_choice = matches!(node.op, Primitive::Ranks { .. } | Primitive::Undefined);
                (is_integer, is_choice || node.dtype == Dtype::F64 || (!is_integer && node.passed_on().is_none()))
            }
            _ => (false, true),
        };
        let is_inexact = adds_error || args.iter().any(|&arg| self.steps[arg].is_inexact);
        let mut part_ends = Vec::new();
        if let Action::Compute(&Node { op: Primitive::Join { rows }, .. }) = action {
            args.iter().for_each(|&arg| part_ends.push(part_ends.last().unwrap_or(&0) + self.steps[arg].len / rows));
        }
        self.steps.push(Step {
            action,
            args,
            len,
            is_integer,
            is_inexact,
            narrow_total: None,
            part_ends,
            is_kept: false,
            depth: 0,
            is_shared: false,
            needed_until: 0,
            key,
            noise: OnceLock::new(),
        });
        self.steps.len() - 1
    }

    fn push_rounding(&mut self, action: Action<'a>, of: usize, key: usize) -> usize {
        self.push(action, vec![of], self.steps[of].len, key)
    }

    /// What may happen to an operand of this dtype on its way into a matrix core.
    fn operand_rounding(&self, dtype: Dtype, mut further: impl Iterator<Item = Further>) -> Option<Action<'a>> {
        let tf32 = further.find_map(|it| if let Further::Tf32 { truncated, .. } = it { Some(truncated) } else { None });
        match (self.formula.operands, tf32) {
            _ if dtype.bits() <= 8 || Some(dtype) == self.formula.operands => None,
            (Some(operands), _) => operands.format().map(Action::MayRound),
            (None, Some(truncates)) => Some(Action::Round(Applied { format: FloatFormat::TF32, truncates })),
            (None, None) => self.precision.tf32.then_some(Action::MayUseTf32),
        }
    }

    fn choose_kept(&mut self) {
        let steps = &mut self.steps;
        // For each step, how many read it, and the most elements that one of those has.
        let mut readers = vec![(0, 0); steps.len()];
        self.outputs.iter().for_each(|&output| readers[output].0 += 1);
        for (index, step) in steps.iter().enumerate().rev() {
            for &arg in if readers[index].0 > 0 { &step.args[..] } else { &[] } {
                let len = if matches!(step.primitive(), Some(Primitive::Join { .. })) { 0 } else { step.len };
                readers[arg] = (readers[arg].0 + 1, readers[arg].1.max(len));
            }
        }
        for index in (0..steps.len()).filter(|&index| readers[index].0 > 0) {
            let (step, (count, widest)) = (&steps[index], readers[index]);
            let of_args = step.args.iter().map(|&arg| steps[arg].depth);
            // An element of a join comes from only one of its arguments.
            let is_join = matches!(step.primitive(), Some(Primitive::Join { .. }));
            let depth = 1 + if is_join { of_args.max().unwrap_or(0) } else { of_args.sum() };
            let is_small = step.len <= SMALL;
            let is_broadcast = depth > 2 && widest > step.len * if is_small { 1 } else { WIDE_BROADCAST };
            // Keeping a part of a tensor that is being filled in lets the next write reuse that tensor's memory.
            let is_part_of_scatter = step.args.first().is_some_and(|&arg| {
                matches!(steps[arg].primitive(), Some(Primitive::Scatter | Primitive::ScatterAdd))
                    && steps[arg].len > 2 * step.len
            });
            let most_depth = if is_small && count > 1 { MOST_SHARED_DEPTH } else { MOST_DEPTH };
            let is_kept = step.must_be_kept() || is_broadcast || is_part_of_scatter || depth > most_depth;
            (steps[index].is_kept, steps[index].is_shared) = (is_kept, count > 1);
            steps[index].depth = if is_kept { 1 } else { depth };
        }
        self.outputs.iter().for_each(|&output| steps[output].needed_until = usize::MAX);
        for index in (0..steps.len()).rev().filter(|&index| readers[index].0 > 0) {
            let read_at = if steps[index].is_kept { index } else { steps[index].needed_until };
            for arg in steps[index].args.clone() {
                steps[arg].needed_until = steps[arg].needed_until.max(read_at);
            }
        }
    }

    /// Whether a kept step needs memory for samples: it does unless all of its error is its own f32 arithmetic.
    pub fn keeps_samples(&self, step: &Step) -> bool {
        let inherits = |step: &Step| step.args.iter().any(|&arg| self.steps[arg].is_inexact);
        // In a sum of squares or of products, the one rounding of each term counts as the sum's own.
        let is_plain_product = |terms: &Step| {
            terms.primitive() == Some(&Primitive::Map(Function::Mul)) && !terms.is_shared && !inherits(terms)
        };
        match step.primitive() {
            _ if step.narrow_total.is_some() => true,
            Some(Primitive::Sum { .. }) => inherits(step) && !is_plain_product(&self.steps[step.args[0]]),
            Some(Primitive::Product { .. }) => inherits(step),
            _ => step.is_inexact,
        }
    }

    pub fn peak_bytes(&self) -> usize {
        let (mut freed, mut held, mut peak) = (vec![0; self.steps.len()], 0, 0);
        for (index, step) in self.steps.iter().enumerate().filter(|(_, step)| step.is_kept) {
            let bytes = step.len * (size_of::<Ball>() + usize::from(self.keeps_samples(step)) * size_of::<Samples>());
            // A ranking holds a row of its argument, a scatter a list of its writes, and a product an operand.
            let lens = step.args.iter().map(|&arg| self.steps[arg].len);
            let scratch = match step.primitive() {
                Some(&Primitive::Largest { length } | &Primitive::Ranks { length, .. }) => 64 * length,
                Some(Primitive::Scatter | Primitive::ScatterAdd) => 200 * lens.skip(1).max().unwrap_or(0),
                Some(Primitive::Product { .. }) => 20 * lens.filter(|_| self.keeps_samples(step)).max().unwrap_or(0),
                _ => 0,
            };
            held += bytes;
            peak = peak.max(held + scratch.min(usize::MAX / 2));
            freed.get_mut(step.needed_until).into_iter().for_each(|freed| *freed += bytes);
            held -= freed[index];
        }
        peak
    }
}

impl Further {
    pub(crate) fn source(self) -> Option<usize> {
        match self {
            Self::Rounded { source, .. } | Self::RoundedScaled { source, .. } => Some(source),
            Self::Tf32 { source, .. } | Self::Optional { source, .. } => Some(source),
            Self::NarrowTotal { source, .. } | Self::Truncated { source } => Some(source),
            Self::TruncatedOutputs | Self::FastMath | Self::FastAccumulation => None,
            Self::Rearranged | Self::AllThatAreAllowed | Self::SerialSums { .. } => None,
        }
    }
}

/// The key of the random numbers of one of the steps that a node gives rise to.
fn key(node: usize, which: usize) -> usize {
    8 * node + which
}

/// The narrow format to which the formula lets a kernel round this node's result.
pub(super) fn allowed_rounding(node: &Node) -> Option<FloatFormat> {
    node.dtype.format().filter(|format| format.bits() < 32 && node.passed_on().is_none())
}

/// Whether the node makes floats that no earlier node has.
pub(super) fn can_be_rounded(node: &Node) -> bool {
    !node.dtype.is_integer() && (node.passed_on().is_none() || matches!(node.op, Primitive::Input(_)))
}

fn narrow_total(node: &Node, mut further: impl Iterator<Item = Further>) -> Option<NarrowTotal> {
    let stated = further.find_map(|further| match further {
        Further::NarrowTotal { dtype, times, may_lean, .. } => {
            Some(NarrowTotal { format: dtype.format()?, times, may_lean })
        }
        _ => None,
    });
    match node.op {
        Primitive::Sum { .. } | Primitive::Product { .. } => stated,
        // Adding into a narrow tensor rounds after every term.
        Primitive::ScatterAdd => {
            allowed_rounding(node).map(|format| NarrowTotal { format, times: usize::MAX, may_lean: true }).or(stated)
        }
        _ => None,
    }
}

/// For each node whose values are only moved into outputs of one dtype, that dtype. The verdict rounds an output to its
/// own dtype, so such a node's rounding must not count a second time.
fn only_returned(formula: &Formula, returned: &impl Fn(&str) -> Option<Dtype>) -> Vec<Option<Dtype>> {
    // The outer `None` is a node that nothing has read yet.
    let mut uses: Vec<Option<Option<Dtype>>> = vec![None; formula.nodes.len()];
    let enter = |known: &mut Option<Option<Dtype>>, dtype: Option<Dtype>| {
        *known = Some(dtype.filter(|_| known.is_none_or(|known| known == dtype)));
    };
    formula.outputs.iter().for_each(|output| enter(&mut uses[output.node], returned(&output.name)));
    for (index, node) in formula.nodes.iter().enumerate().rev() {
        let Some(dtype) = uses[index] else { continue };
        let passed_on = node.passed_on().map_or(0, <[usize]>::len);
        // A cast of a value that is about to be rounded to the same type changes nothing either.
        let is_same_cast = node.op == Primitive::Map(Function::Cast) && dtype == Some(node.dtype);
        for (position, &arg) in node.args.iter().rev().enumerate() {
            enter(&mut uses[arg], dtype.filter(|_| position < passed_on || is_same_cast));
        }
    }
    uses.into_iter().map(Option::flatten).collect()
}
