//! `scale`: multiplies a list by a number, as when gradients are unscaled.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{DIMS, SIZES, compare_lists, draw_list, elements, found_inf, infer_list};
use crate::budget::Ball;
use crate::ops::keys::{param, tensor};
use crate::ops::{BuiltIn, F32, Traits, WIDE};
use crate::verdict::Comparison;
use crate::{Problem, Role, Slot, TensorSpec, Tensors};

pub(in crate::ops) const SCALE: BuiltIn = BuiltIn {
    name: "scale",
    traits: Traits::PLAIN,
    about: "`x * scale` for a list of tensors that lie back to back. `found_inf` is 1 if an input is not finite",
    dims: DIMS,
    slots: &[Slot::fixed(tensor::X, WIDE, F32), Slot::following(tensor::Y, WIDE)],
    outputs: &[tensor::Y, tensor::FOUND_INF],
    param_groups: &[&[SIZES, param::SCALE.declare(1.0, "The factor")]],
    tensors: |problem| {
        let length = elements(problem)?;
        let list = |name, role| TensorSpec::flat(name, role, problem.dtype(name), length);
        Ok(vec![list(tensor::X, Role::In), list(tensor::Y, Role::Out), found_inf()])
    },
    input: |problem, spec, _| draw_list(problem, spec, problem.fill),
    infer_settings: infer_list,
    products: |_| 0,
    reference,
};

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (x, scale, found) = (&inputs[tensor::X], Ball::parameter(problem[param::SCALE]), AtomicBool::new(false));
    compare_lists(comparison, x.len(), [&[tensor::Y]], |start, len| {
        let x = x.tile(start, len);
        if !x.values().iter().all(|value| value.is_finite()) {
            found.store(true, Ordering::Relaxed);
        }
        [x.map(
            #[inline(always)]
            |x| x.or_flushed() * scale,
        )]
    });
    comparison.expect(tensor::FOUND_INF, 1, |_| Ball::exact(found.load(Ordering::Relaxed).into()));
}
