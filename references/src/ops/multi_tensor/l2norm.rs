//! `l2norm`: the Euclidean norm of a whole list, and of each of its tensors.

use std::ops::Range;

use super::{DIMS, SIZES, draw_list, elements, found_inf, infer_list, infer_number, ranges};
use crate::budget::{Ball, Sum, TILE, reduce_bands, spans};
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{BuiltIn, F32, Traits, WIDE, cast};
use crate::verdict::Comparison;
use crate::{Dtype, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(in crate::ops) const L2NORM: BuiltIn = BuiltIn {
    name: "l2norm",
    traits: Traits::PLAIN,
    about: "`sqrt(sum(x * x))` over a list of tensors that lie back to back. `found_inf` is 1 if the sum is not finite",
    dims: DIMS,
    slots: &[Slot::fixed(tensor::X, WIDE, F32)],
    outputs: &[tensor::NORM, tensor::NORMS, tensor::FOUND_INF],
    param_groups: &[&[
        SIZES,
        param::PER_TENSOR.declare("Also give `norms`, one for each tensor"),
        param::INV_SCALE.declare(
            0.0,
            "Multiply `x` first by the input of this name, which has this value; 0 means that there is none",
        ),
    ]],
    tensors: |problem| {
        let x = TensorSpec::flat(tensor::X, Role::In, problem.dtype(tensor::X), elements(problem)?);
        let norms = TensorSpec {
            axes: &["tensor"],
            ..TensorSpec::flat(tensor::NORMS, Role::Out, Dtype::F32, problem[dim::TENSORS])
        };
        let mut tensors = vec![x, TensorSpec::scalar(tensor::NORM, Role::Out), found_inf()];
        tensors.extend(problem[param::PER_TENSOR].then_some(norms));
        tensors.extend((problem[param::INV_SCALE] != 0.0).then(|| TensorSpec::scalar(tensor::INV_SCALE, Role::In)));
        Ok(tensors)
    },
    input: |problem, spec, _| match spec.name {
        tensor::X => draw_list(problem, spec, problem.fill),
        _ => cast::scale_input(problem, spec),
    },
    infer_settings: |problem, tensors| {
        if tensors.contains_key(tensor::NORMS) {
            problem.set(param::PER_TENSOR, true)?;
        }
        infer_number(problem, tensors, param::INV_SCALE.name())?;
        infer_list(problem, tensors)
    },
    products: |_| 0,
    reference,
};

fn squares(x: &Tensor, factor: Option<Ball>, range: Range<usize>) -> Sum {
    let band = |band: Range<usize>| {
        let mut sum = Sum::new(range.len());
        for (start, len) in spans(range.start + band.start * TILE..range.end.min(range.start + band.end * TILE)) {
            let x = x.tile(start, len);
            let scaled = factor.map(|factor| x.map(|x| x.or_flushed() * factor));
            sum.add(&scaled.as_ref().unwrap_or(&x).map(|x| x * x));
        }
        sum
    };
    reduce_bands(0..range.len().div_ceil(TILE), TILE, &band, &Sum::merge)
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let factor = inputs.get(tensor::INV_SCALE).map(|factor| Ball::exact(factor.value(0)));
    let sums: Vec<_> = ranges(problem).into_iter().map(|range| squares(&inputs[tensor::X], factor, range)).collect();
    comparison.expect(tensor::NORMS, sums.len(), |tensor| sums[tensor].total().sqrt());
    let total = sums.iter().copied().fold(Sum::new(inputs[tensor::X].len()), Sum::merge).total();
    // The norm may be that of the tensors' norms, whose squares are neither exact nor whole.
    let norm = |tensor: usize| Ball::exact(sums[tensor].total().value).sqrt();
    let of_norms = Sum::of(sums.len(), |tensor| norm(tensor) * norm(tensor));
    let rounding = if total.value.is_finite() && sums.len() > 1 { of_norms.total().radius } else { 0.0 };
    comparison.expect(tensor::NORM, 1, |_| Ball { value: total.value, radius: total.radius + rounding }.sqrt());
    let is_finite = total.value.is_finite();
    comparison.expect(tensor::FOUND_INF, 1, |_| {
        Ball::exact((!is_finite).into()).undefined_if(is_finite && !total.is_defined())
    });
}
