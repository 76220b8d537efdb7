//! `dropout_fwd` and `dropout_bwd`, and the verdict on any mask that a kernel drew. The bits of such a mask are the kernel's
//! own, so only their statistics can be wrong.

use super::{BF16, BuiltIn, MATRIX, Traits, WIDE, WIDE_X, matrix_dims, refuse_any, required};
use crate::budget::{Ball, SIGMAS, Tile, for_bands, spans};
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Invalid, Problem, Role, Slot, Tensor, TensorSpec};

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "dropout_fwd",
    traits: Traits::PLAIN,
    about: "`x / (1 - dropout)` where `keep` is 1, and 0 elsewhere. The kernel draws `keep` from `rng_state`",
    dims: MATRIX,
    slots: &[WIDE_X],
    outputs: &[tensor::Y, tensor::KEEP],
    param_groups: &[&[param::DROPOUT.declare_non_negative(0.1, "The chance that an element is dropped")]],
    tensors,
    input: |problem, spec, _| match spec.name {
        tensor::RNG_STATE => problem.rng_state(spec),
        tensor::KEEP => {
            let random = Random(problem.key(spec.name));
            Tensor::from_fn(spec.dtype, &spec.shape, |i| {
                (random.between(i, 0.0, 1.0) >= problem[param::DROPOUT]).into()
            })
        }
        _ => problem.draw(spec, problem.fill),
    },
    infer_settings: |problem, tensors| {
        let (rows, cols) = required(tensors, problem.op.slots()[0].name)?.rows_and_cols();
        problem.set(dim::ROWS, rows).and_then(|()| problem.set(dim::COLS, cols))
    },
    products: |_| 0,
    reference: |problem, inputs, comparison| {
        for own in comparison.per_candidate() {
            let keep = own.returned(tensor::KEEP);
            compare_masked(problem, &inputs[tensor::X], keep, &own);
            let (strides, drawn) = ([("column", 1), ("row", problem[dim::COLS])], vec![true; inputs[tensor::X].len()]);
            compare_mask(&own, &drawn, &strides, problem[param::DROPOUT]);
        }
    },
};

pub(super) const BACKWARD: BuiltIn = BuiltIn {
    name: "dropout_bwd",
    traits: Traits::BACKWARD,
    about: "The gradient of `dropout_fwd`, for the `keep` passed in",
    slots: &[Slot::fixed(tensor::DY, WIDE, BF16)],
    outputs: &[tensor::DX],
    reference: |problem, inputs, own| compare_masked(problem, &inputs[tensor::DY], inputs.get(tensor::KEEP), own),
    ..FORWARD
};

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    refuse_any([(problem[param::DROPOUT] >= 1.0, "`dropout` must be below 1")])?;
    let ((rows, cols), source) = (matrix_dims(problem), problem.op.slots()[0].name);
    let matrix = |name, role| TensorSpec::matrix(name, role, problem.dtype(source), rows, cols);
    let keep = |role| TensorSpec::matrix(tensor::KEEP, role, Dtype::U8, rows, cols);
    let mut tensors = vec![matrix(source, Role::In), matrix(problem.op.outputs()[0], Role::Out)];
    if problem.op.traits().is_backward {
        tensors.push(keep(Role::In));
    } else {
        tensors.extend([TensorSpec::flat(tensor::RNG_STATE, Role::In, Dtype::I64, 2).optional(), keep(Role::Out)]);
    }
    Ok(tensors)
}

fn compare_masked(problem: &Problem, x: &Tensor, keep: Option<&Tensor>, comparison: &Comparison) {
    let ((rows, cols), one) = (matrix_dims(problem), Ball::exact(1.0));
    let factor = one / (one - Ball::parameter(problem[param::DROPOUT]));
    // A kernel may select zero or multiply by it, which differs where `x` times the factor is not finite.
    let masked = |x: Ball, keep: Ball| match x.or_flushed() * factor {
        kept if keep.value != 0.0 => kept,
        kept => Ball::exact(0.0).undefined_if(!kept.value.is_finite() || !kept.is_defined()),
    };
    for_bands(rows, cols, |band| {
        let mut checker = comparison.checker(&problem.op.outputs()[..1]);
        for (start, len) in spans(band.start * cols..band.end * cols) {
            let unknown = || Tile::from_fn(len, |_| Ball::UNDEFINED);
            checker.expect(
                start,
                &keep.map_or_else(unknown, |keep| x.tile(start, len).zip(&keep.tile(start, len), masked)),
            );
        }
    });
}

/// Counts, each with its expected rate.
#[derive(Clone, Copy, Default)]
struct Rate {
    hits: f64,
    tries: f64,
}

impl Rate {
    fn add(&mut self, hit: bool) {
        *self = Self { hits: self.hits + f64::from(hit), tries: self.tries + 1.0 };
    }

    /// The share of what chance allows. `slack` is a further error of the rate itself.
    fn share(self, rate: f64, slack: f64) -> f64 {
        // The constant covers the long tail of counts whose mean is small.
        let allowed = SIGMAS * (self.tries * rate * (1.0 - rate)).sqrt() + SIGMAS * SIGMAS / 3.0 + slack * self.tries;
        (self.hits - rate * self.tries).abs() / allowed
    }
}

/// Judges the output `keep` where it is `visible`: how much it drops, and that neighbours along each named axis, which lie
/// a stride apart, are independent.
pub(super) fn compare_mask(own: &Comparison, visible: &[bool], strides: &[(&str, usize)], chance: f64) {
    let Some(keep) = own.returned(tensor::KEEP) else { return };
    let mut checker = own.checker(&[tensor::KEEP]);
    for (start, len) in spans(0..keep.len()) {
        let bit = |i: usize| Ball::exact(keep.value(start + i).min(1.0)).undefined_if(!visible[start + i]);
        checker.expect(start, &Tile::from_fn(len, bit));
    }

    let (mut dropped, mut agreements) = (Rate::default(), vec![Rate::default(); strides.len()]);
    for index in (0..keep.len()).filter(|&index| visible[index]) {
        dropped.add(keep.code(index) == 0);
        for (agreement, &(_, stride)) in agreements.iter_mut().zip(strides) {
            // Pairs do not overlap, so that they are independent.
            if index / stride % 2 == 1 && visible[index - stride] {
                agreement.add(keep.code(index) == keep.code(index - stride));
            }
        }
    }
    // Libraries compare one random byte with the probability.
    let slack = 1.0 / 256.0;
    let why =
        format!("{} of {} visible entries are dropped, where the chance is {chance}", dropped.hits, dropped.tries);
    checker.measure(dropped.share(chance, slack), &why);
    for (agreement, (axis, _)) in agreements.into_iter().zip(strides) {
        let why = format!(
            "the mask is not independent from one {axis} to the next: {} of {} pairs agree",
            agreement.hits, agreement.tries
        );
        checker.measure(agreement.share(1.0 - 2.0 * chance * (1.0 - chance), 2.0 * slack), &why);
    }
}
