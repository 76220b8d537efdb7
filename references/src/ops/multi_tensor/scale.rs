//! `scale`: multiplies a list by a number, as when gradients are unscaled.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{DIMS, SIZES, compare_lists, draw_list, elements, found_inf, infer_list};
use crate::budget::Ball;
use crate::ops::{BuiltIn, F32, WIDE};
use crate::verdict::Comparison;
use crate::{Param, Problem, Role, Slot, TensorSpec, Tensors};

pub(in crate::ops) const SCALE: BuiltIn = BuiltIn {
    name: "scale",
    about: "`x * scale` for a list of tensors that lie back to back. `found_inf` is 1 if an input is not finite",
    dims: DIMS,
    slots: &[Slot::fixed("x", WIDE, F32), Slot::following("y", WIDE)],
    outputs: &["y", "found_inf"],
    param_groups: &[&[SIZES, Param::real("scale", 1.0, "The factor")]],
    tensors: |problem| {
        let length = elements(problem)?;
        let list = |name, role| TensorSpec::flat(name, role, problem.dtype(name), length);
        Ok(vec![list("x", Role::In), list("y", Role::Out), found_inf()])
    },
    input: |problem, spec, _| draw_list(problem, spec, problem.fill),
    infer_settings: infer_list,
    products: |_| 0,
    reference,
};

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (x, scale, found) = (&inputs["x"], Ball::parameter(problem.number("scale")), AtomicBool::new(false));
    compare_lists(comparison, x.len(), [&["y"]], |start, len| {
        let x = x.tile(start, len);
        if !x.values().iter().all(|value| value.is_finite()) {
            found.store(true, Ordering::Relaxed);
        }
        [x.map(
            #[inline(always)]
            |x| x.or_flushed() * scale,
        )]
    });
    comparison.expect("found_inf", 1, |_| Ball::exact(found.load(Ordering::Relaxed).into()));
}
