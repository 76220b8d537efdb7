//! `amax_update`: delayed scaling's step, which rolls the amax history and computes the next scales.

use super::{BuiltIn, FP8, Traits, in_f32, required};
use crate::budget::Ball;
use crate::number::pow2;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Fill, Invalid, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(super) const AMAX_UPDATE: BuiltIn = BuiltIn {
    name: "amax_update",
    traits: Traits::PLAIN,
    about: "Rolls each column of `history`, whose row 0 is the newest amax, and computes its next scale",
    dims: &[dim::LENGTH.name(), dim::SCALES.name()],
    slots: &[Slot::fixed(tensor::FP8, FP8, DtypeChoice::E4m3)],
    outputs: &[tensor::HISTORY_OUT, tensor::SCALE_OUT],
    param_groups: &[&[
        param::ALGORITHM.declare(&["max", "most_recent"], "Which amax of the history decides"),
        param::MARGIN.declare(0, 0, 32, "Powers of two to leave free below the format's maximum"),
    ]],
    tensors,
    input,
    infer_settings: |problem, tensors| {
        let scales = required(tensors, tensor::SCALE)?.len();
        problem.set(dim::LENGTH, required(tensors, tensor::HISTORY)?.len() / scales.max(1))?;
        problem.set(dim::SCALES, scales)
    },
    products: |_| 0,
    reference,
};

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let (length, scales) = (problem[dim::LENGTH], problem[dim::SCALES]);
    if length == 0 {
        return Err(Invalid("the history needs a length of at least 1".to_owned()));
    }
    Ok(vec![
        TensorSpec::matrix(tensor::HISTORY, Role::In, Dtype::F32, length, scales),
        TensorSpec::per_column(tensor::SCALE, Role::In, Dtype::F32, scales),
        TensorSpec::matrix(tensor::HISTORY_OUT, Role::Updates(tensor::HISTORY), Dtype::F32, length, scales),
        TensorSpec::per_column(tensor::SCALE_OUT, Role::Updates(tensor::SCALE), Dtype::F32, scales),
    ])
}

fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let [length, scales] = spec.shape[..] else { return problem.draw(spec, Fill::Positive) };
    // Fills vary by row, and here each column is a story of its own.
    let signed = problem.fill.tensor(problem.key(spec.name), spec.dtype, &[scales, length]).transposed();
    Tensor::from_fn(spec.dtype, &spec.shape, |i| signed.value(i).abs())
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (length, scales) = (problem[dim::LENGTH], problem[dim::SCALES]);
    let history = |step: usize, col: usize| inputs[tensor::HISTORY].value(step * scales + col);
    comparison.expect(tensor::HISTORY_OUT, length * scales, |i| match (i / scales, i % scales) {
        (0, _) => Ball::exact(0.0),
        (step, col) => Ball::exact(history((step + 1) % length, col)),
    });

    let target = problem.dtype(tensor::FP8).max_value() * pow2(-(problem[param::MARGIN] as i32));
    let considered = if problem[param::ALGORITHM] == "max" { length } else { 1 };
    comparison.expect(tensor::SCALE_OUT, scales, |col| {
        let amax = (0..considered).map(|step| history(step, col)).fold(0.0, f64::max);
        let usable = amax > 0.0 && amax.is_finite();
        let scale = if usable { in_f32(target / amax) } else { inputs[tensor::SCALE].value(col) };
        Ball::exact(if scale == f64::INFINITY { f32::MAX.into() } else { scale })
    });
}
