//! `scales_from_amax`: the scale of every amax in a list, as a sharded optimizer needs them between its two casting steps.

use super::{DIMS, SIZES, draw_list, elements, infer_list};
use crate::budget::Ball;
use crate::ops::cast::block_rule::ceiling_scale;
use crate::ops::cast::per_tensor::{Amax, reciprocal, scale_range};
use crate::ops::cast::{AMAX_EPSILON, POW2};
use crate::ops::keys::{param, tensor};
use crate::ops::{BF16, BuiltIn, F32, FP8, Traits, refuse_any};
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(in crate::ops) const SCALES_FROM_AMAX: BuiltIn = BuiltIn {
    name: "scales_from_amax",
    traits: Traits::PLAIN,
    about: "The scale and its inverse for each amax, in a list of tensors that lie back to back",
    dims: DIMS,
    slots: &[Slot::fixed(tensor::AMAX, &[F32, BF16], F32), Slot::fixed(tensor::FP8, FP8, DtypeChoice::E4m3)],
    outputs: &[tensor::SCALE_INV, tensor::SCALE],
    param_groups: &[&[
        SIZES,
        param::RECIPE.declare(&["current", "mxfp8"], "Whose rule to follow. MXFP8 has only `scale_inv`, in E8M0"),
        POW2,
        AMAX_EPSILON,
    ]],
    tensors: |problem| {
        let (length, is_mx) = (elements(problem)?, problem[param::RECIPE] == "mxfp8");
        let has_rule = problem[param::POW2] || problem[param::AMAX_EPSILON] != 0.0;
        refuse_any([(is_mx && has_rule, "`pow2` and `amax_epsilon` are for the recipe current")])?;
        let mut tensors = vec![
            TensorSpec::flat(tensor::AMAX, Role::In, problem.dtype(tensor::AMAX), length),
            TensorSpec::flat(tensor::SCALE_INV, Role::Out, if is_mx { Dtype::E8m0 } else { Dtype::F32 }, length),
        ];
        tensors.extend((!is_mx).then(|| TensorSpec::flat(tensor::SCALE, Role::Out, Dtype::F32, length)));
        Ok(tensors)
    },
    input: |problem, spec, _| {
        let signed = draw_list(problem, spec, problem.fill);
        Tensor::from_fn(spec.dtype, &spec.shape, |i| signed.value(i).abs())
    },
    infer_settings: infer_list,
    products: |_| 0,
    reference,
};

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (amaxes, dtype) = (&inputs[tensor::AMAX], problem.dtype(tensor::FP8));
    // No cast gives an amax of NaN, and libraries differ on what they make of one.
    let known = |i: usize, scale: Ball| scale.undefined_if(amaxes.value(i).is_nan());
    if problem[param::RECIPE] == "mxfp8" {
        let scale_inv = |i| known(i, Ball::exact(ceiling_scale(amaxes.value(i).max(0.0), dtype)));
        return comparison.expect(tensor::SCALE_INV, amaxes.len(), scale_inv);
    }
    let scale = |i| scale_range(problem, dtype, Amax::of(Ball::exact(amaxes.value(i))), f32::MAX.into());
    comparison.expect(tensor::SCALE, amaxes.len(), |i| known(i, scale(i)));
    comparison.expect(tensor::SCALE_INV, amaxes.len(), |i| known(i, reciprocal(scale(i))));
}
