//! `l2norm`: the Euclidean norm of a whole list, and of each of its tensors.

use std::ops::Range;

use super::{DIMS, SIZES, draw_list, elements, found_inf, infer_list, ranges};
use crate::budget::{Ball, Sum, TILE, reduce_bands, spans};
use crate::ops::{BuiltIn, F32, WIDE};
use crate::verdict::Comparison;
use crate::{Dtype, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(in crate::ops) const L2NORM: BuiltIn = BuiltIn {
    name: "l2norm",
    about: "`sqrt(sum(x * x))` over a list of tensors that lie back to back. `found_inf` is 1 if the sum is not finite",
    dims: DIMS,
    slots: &[Slot::fixed("x", WIDE, F32)],
    outputs: &["norm", "norms", "found_inf"],
    param_groups: &[&[SIZES, Param::flag("per_tensor", "Also give `norms`, one for each tensor")]],
    tensors: |problem| {
        let x = TensorSpec::flat("x", Role::In, problem.dtype("x"), elements(problem)?);
        let norms = TensorSpec {
            axes: &["tensor"],
            ..TensorSpec::flat("norms", Role::Out, Dtype::F32, problem.dim("tensors"))
        };
        let mut tensors = vec![x, TensorSpec::scalar("norm", Role::Out), found_inf()];
        tensors.extend(problem.flag("per_tensor").then_some(norms));
        Ok(tensors)
    },
    input: |problem, spec, _| draw_list(problem, spec, problem.fill),
    infer_settings: |problem, tensors| {
        if tensors.contains_key("norms") {
            problem.set_param("per_tensor", "true")?;
        }
        infer_list(problem, tensors)
    },
    products: |_| 0,
    reference,
};

fn squares(x: &Tensor, range: Range<usize>) -> Sum {
    let band = |band: Range<usize>| {
        let mut sum = Sum::new(range.len());
        for (start, len) in spans(range.start + band.start * TILE..range.end.min(range.start + band.end * TILE)) {
            sum.add(&x.tile(start, len).map(|x| x * x));
        }
        sum
    };
    reduce_bands(0..range.len().div_ceil(TILE), TILE, &band, &Sum::merge)
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let sums: Vec<_> = ranges(problem).into_iter().map(|range| squares(&inputs["x"], range)).collect();
    comparison.expect("norms", sums.len(), |tensor| sums[tensor].total().sqrt());
    let total = sums.iter().copied().fold(Sum::new(inputs["x"].len()), Sum::merge).total();
    // The norm may be that of the tensors' norms, whose squares are neither exact nor whole.
    let norm = |tensor: usize| Ball::exact(sums[tensor].total().value).sqrt();
    let of_norms = Sum::of(sums.len(), |tensor| norm(tensor) * norm(tensor));
    let rounding = if total.value.is_finite() && sums.len() > 1 { of_norms.total().radius } else { 0.0 };
    comparison.expect("norm", 1, |_| Ball { value: total.value, radius: total.radius + rounding }.sqrt());
    let is_finite = total.value.is_finite();
    comparison
        .expect("found_inf", 1, |_| Ball::exact((!is_finite).into()).undefined_if(is_finite && !total.is_defined()));
}
