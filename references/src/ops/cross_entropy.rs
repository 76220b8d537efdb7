//! Cross entropy with its gradient.

use std::ops::Range;

use super::ranks::{RANKS, check_shardable, ranks};
use super::{BF16, BuiltIn, Sharding, Traits, WIDE, required};
use crate::budget::{Ball, FEWEST_LANES, Softmax, Sum, Tile, UNIT_ROUNDOFF, reduce_bands, spans};
use crate::definition::Separable;
use crate::device::{Halt, Screen};
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(super) const PARAMS: &[Param] = &[
    param::REDUCTION.declare(&["none", "mean", "sum"], "The mean is over `max(1, rows not ignored)`"),
    param::LABEL_SMOOTHING
        .declare_non_negative(0.0, "The share of the target that is spread over the whole vocabulary"),
    param::IGNORE_INDEX.declare(-100, i32::MIN as i64, i32::MAX as i64, "Rows with this target give zeros"),
    param::SCALAR_DLOSS.declare("With no reduction, `dloss` is one number for all rows"),
    param::IGNORED.declare(&["none", "some", "all"], "Goes into the `target` input: the rows to ignore"),
];

pub(super) const CROSS_ENTROPY: BuiltIn = BuiltIn {
    name: "cross_entropy",
    traits: Traits { sharding: Some(Sharding::Vocabulary), screen: Some(screen), ..Traits::PLAIN },
    about: "`logsumexp(logits) - logits[target]` by row, and its gradient times `dloss`",
    dims: &[dim::ROWS.name(), dim::VOCAB.name()],
    slots: &[Slot::fixed(tensor::LOGITS, WIDE, BF16), Slot::following(tensor::DLOGITS, WIDE)],
    outputs: &[tensor::LOSS, tensor::DLOGITS],
    param_groups: &[PARAMS, &[RANKS]],
    tensors,
    input,
    infer_settings,
    products: |_| 0,
    reference,
};

fn is_reduced(problem: &Problem) -> bool {
    problem[param::REDUCTION] != "none"
}

fn screen(problem: &Problem, inputs: &Tensors, own: &Comparison, screen: &Screen) -> Result<(), Halt> {
    Halt::decline_any([
        (ranks(problem) > 1, "its sums are taken rank by rank"),
        (is_reduced(problem), "the device takes no reduction over the rows"),
    ])?;
    let by_row = [tensor::LOSS, tensor::DLOGITS].map(|name| (name, &[dim::ROWS][..]));
    Separable::plain(problem, &by_row)?.screen(problem, inputs, own, screen)
}

/// Whether each row has a `dloss` of its own.
pub fn has_dloss_per_row(problem: &Problem) -> bool {
    !is_reduced(problem) && !problem[param::SCALAR_DLOSS]
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let (rows, vocab) = (problem[dim::ROWS], problem[dim::VOCAB]);
    if vocab == 0 {
        return Err(Invalid("the vocabulary needs at least 1 class".to_owned()));
    }
    if problem[param::LABEL_SMOOTHING] > 1.0 {
        return Err(Invalid("`label_smoothing` may be at most 1".to_owned()));
    }
    check_shardable(problem, dim::VOCAB)?;
    let each = |name, role, per_row| match per_row {
        true => TensorSpec::per_row(name, role, Dtype::F32, rows),
        false => TensorSpec::scalar(name, role),
    };
    Ok(vec![
        TensorSpec::matrix(tensor::LOGITS, Role::In, problem.dtype(tensor::LOGITS), rows, vocab),
        TensorSpec::per_row(tensor::TARGET, Role::In, Dtype::I64, rows),
        each(tensor::DLOSS, Role::In, has_dloss_per_row(problem)).optional(),
        each(tensor::LOSS, Role::Out, !is_reduced(problem)),
        TensorSpec::matrix(tensor::DLOGITS, Role::Out, problem.dtype(tensor::DLOGITS), rows, vocab),
    ])
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        tensor::LOGITS if problem.fill == Fill::Poisoned => {
            let logits = problem.draw(spec, problem.fill);
            let (targets, ignored) = (targets(problem, &logits), problem[param::IGNORE_INDEX] as f64);
            logits.with_nan_where(|i| targets.value(i / problem[dim::VOCAB]) == ignored)
        }
        tensor::LOGITS => problem.draw_later(spec, problem.fill),
        tensor::TARGET => targets(problem, &earlier[tensor::LOGITS]),
        _ if spec.elements() == 1 => problem.draw(spec, Fill::Positive),
        _ => problem.draw(spec, Fill::Normal),
    }
}

/// Mostly at random, but also the last class and the first. None is a class whose logit is -inf.
fn targets(problem: &Problem, logits: &Tensor) -> Tensor {
    let (random, vocab, ignore) =
        (Random(problem.key(tensor::TARGET)), problem[dim::VOCAB], problem[param::IGNORE_INDEX] as f64);
    let ignored = problem[param::IGNORED];
    Tensor::from_fn(Dtype::I64, &[problem[dim::ROWS]], |row| {
        if ignored == "all" || (ignored == "some" && row % 3 == 1) {
            return ignore;
        }
        let first = match row % 8 {
            0 => vocab - 1,
            2 => 0,
            _ => random.below(row, vocab),
        };
        let usable = |&class: &usize| class as f64 != ignore && logits.value(row * vocab + class) != f64::NEG_INFINITY;
        (first..vocab).chain(0..first).find(usable).unwrap_or(first) as f64
    })
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let ((rows, vocab), target) =
        (required(tensors, tensor::LOGITS)?.rows_and_cols(), required(tensors, tensor::TARGET)?);
    problem.set(dim::ROWS, rows)?;
    problem.set(dim::VOCAB, vocab)?;
    let ignore = problem[param::IGNORE_INDEX] as f64;
    let is_valid = |class: f64| class == ignore || (class.fract() == 0.0 && (0.0..vocab as f64).contains(&class));
    if let Some(row) = (0..target.len()).find(|&row| !is_valid(target.value(row))) {
        let class = target.value(row);
        return Err(Invalid(format!(
            "`target` has {class} in row {row}: neither one of {vocab} classes nor `ignore_index`"
        )));
    }
    if tensors.contains_key(tensor::DLOGITS) {
        required(tensors, tensor::DLOSS)?;
    }
    problem.set(param::SCALAR_DLOSS, tensors.get(tensor::DLOSS).is_some_and(|dloss| dloss.len() == 1))
}

/// One row's logits, with their log-sum-exp.
struct Row<'a> {
    logits: &'a Tensor,
    start: usize,
    vocab: usize,
    log_sum_exp: Ball,
    smoothing: f64,
}

impl Row<'_> {
    fn tile(&self, col: usize, len: usize) -> Tile {
        self.logits.tile(self.start + col, len)
    }

    /// The weight that smoothing leaves on the target.
    fn confidence(&self) -> Ball {
        Ball::exact(1.0) - Ball::constant(self.smoothing)
    }

    fn loss(&self, target: usize) -> Ball {
        let (lse, picked) = (self.log_sum_exp, Ball::exact(self.logits.value(self.start + target)));
        if self.smoothing == 0.0 {
            return lse - picked;
        }
        // The mean is taken of the logits, or of the log-probabilities. The log-sum-exp's error counts once.
        let of_logits = Sum::over(self.vocab, |col, len| self.tile(col, len)).mean();
        let shifted = Sum::over(self.vocab, |col, len| self.tile(col, len).map(|x| x - Ball::exact(lse.value))).mean();
        let mean = Ball { value: of_logits.value, radius: of_logits.radius.max(shifted.radius) };
        let loss = lse - picked * self.confidence() - mean * Ball::constant(self.smoothing);
        loss.undefined_if(self.smoothing == 1.0 && picked.value.is_infinite())
    }

    /// From `exp(x - lse)`, whose budget also covers dividing by the sum.
    fn gradient(&self, target: usize, upstream: Ball, col: usize, len: usize) -> Tile {
        // Autograd multiplies each probability by the sum of the classes' weights. That is 1, but the equal terms of
        // smoothing all round alike in the lane that holds the target's weight.
        let equal_terms = if self.smoothing > 0.0 { self.vocab as f64 / FEWEST_LANES } else { 0.0 };
        let lse = Ball { radius: self.log_sum_exp.radius + equal_terms * UNIT_ROUNDOFF, ..self.log_sum_exp };
        let spread = Ball::constant(self.smoothing) / self.vocab as f64;
        let mut weights = Tile::from_fn(len, |_| spread);
        if (col..col + len).contains(&target) {
            weights = Tile::from_fn(len, |i| if col + i == target { spread + self.confidence() } else { spread });
        }
        self.tile(col, len).zip(
            &weights,
            #[inline(always)]
            move |logit, weight| ((logit - lse).exp() - weight) * upstream,
        )
    }

    /// The same before `dloss`, from kernels that pass it on in a narrow type: once before the target's own term is
    /// taken off in that type, and once after. `row_weight` is the row's part of a mean.
    fn stored_gradient(
        &self,
        target: usize,
        row_weight: Ball,
        col: usize,
        len: usize,
        store: impl Fn(Tile) -> Tile,
    ) -> Tile {
        let others = store(self.gradient(usize::MAX, row_weight, col, len));
        let term = store(Tile::from_fn(1, |_| self.confidence() * row_weight)).at(0);
        let own = |i: usize| if col + i == target { others.at(i) - term } else { others.at(i) };
        store(Tile::from_fn(len, own))
    }
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (rows, vocab, ignore) = (problem[dim::ROWS], problem[dim::VOCAB], problem[param::IGNORE_INDEX] as f64);
    let (logits, smoothing, per_row) =
        (&inputs[tensor::LOGITS], problem[param::LABEL_SMOOTHING], has_dloss_per_row(problem));
    let target = |row: usize| {
        Some(inputs[tensor::TARGET].value(row)).filter(|&class| class != ignore).map(|class| class as usize)
    };
    let count = (problem[param::REDUCTION] == "mean").then(|| (0..rows).filter_map(target).count().max(1) as f64);
    let reduced = |sum: Ball| count.map_or(sum, |count| sum / count);

    let band = |band: Range<usize>| {
        let (mut dlogits, mut softmax, mut losses) =
            (comparison.checker(&[tensor::DLOGITS]), Softmax::default(), Vec::new());
        for index in band {
            let start = index * vocab;
            softmax.set(vocab, |col, len| logits.tile(start + col, len));
            let row = Row { logits, start, vocab, log_sum_exp: softmax.log_sum_exp(), smoothing };
            let target = target(index);
            losses.push(target.map_or(Ball::exact(0.0), |target| row.loss(target)));
            if dlogits.is_idle() {
                continue;
            }
            let dloss = inputs.get(tensor::DLOSS).map_or(1.0, |dloss| dloss.value(if per_row { index } else { 0 }));
            // An ignored row's logits must not matter, but its zeros may be multiplied by `dloss`.
            let zero = Ball::exact(0.0).undefined_if(!dloss.is_finite());
            for (col, len) in spans(0..vocab) {
                let gradient = match target {
                    Some(target) if comparison.narrow_intermediate() => row
                        .stored_gradient(
                            target,
                            reduced(Ball::exact(1.0)),
                            col,
                            len,
                            comparison.narrowing(logits.dtype()),
                        )
                        .map(|gradient| gradient * Ball::exact(dloss)),
                    Some(target) => row.gradient(target, reduced(Ball::exact(dloss)), col, len),
                    None => Tile::from_fn(len, |_| zero),
                };
                dlogits.expect(start + col, &gradient);
            }
        }
        losses
    };
    let losses = reduce_bands(0..rows, vocab, &band, &|first, second| [first, second].concat());
    if is_reduced(problem) {
        comparison.expect(tensor::LOSS, 1, |_| reduced(Sum::of(rows, |row| losses[row]).total()));
    } else {
        comparison.expect(tensor::LOSS, rows, |row| losses[row]);
    }
}
