//! `adam`: one step of Adam or AdamW.

use super::{DIMS, LEARNING_RATE, MASTER, OPTIMIZER_SLOTS, SIZES, WEIGHT_DECAY};
use super::{compare_lists, infer_optimizer, optimizer_input, optimizer_tensors, parameters};
use crate::budget::{Ball, UNIT_ROUNDOFF};
use crate::ops::keys::{param, tensor};
use crate::ops::{BuiltIn, Traits};
use crate::verdict::Comparison;
use crate::{Invalid, Param, Problem, Real, Tensors, Value};

pub(in crate::ops) const ADAM: BuiltIn = BuiltIn {
    name: "adam",
    traits: Traits::PLAIN,
    about: "One step of Adam or AdamW, in place, for lists of tensors that lie back to back",
    dims: DIMS,
    slots: OPTIMIZER_SLOTS,
    outputs: &[tensor::P_OUT, tensor::M_OUT, tensor::V_OUT, tensor::MASTER_OUT],
    param_groups: &[&[
        SIZES,
        LEARNING_RATE,
        param::BETA1.declare_non_negative(0.9, "The decay of `m`"),
        param::BETA2.declare_non_negative(0.999, "The decay of `v`"),
        param::EPS.declare_non_negative(1e-8, "Added to the root of the corrected `v`"),
        param::STEP.declare(1, 1, i32::MAX as i64, "The number of this step, from 1"),
        WEIGHT_DECAY,
        param::DECOUPLED.declare("AdamW: add the decay to the update, and not to the gradient"),
        Param { default: Value::Flag(true), ..param::BIAS_CORRECTION.declare("Divide each moment by `1 - beta^step`") },
        MASTER,
    ]],
    tensors: |problem| match [param::BETA1, param::BETA2].into_iter().find(|&name| problem[name] >= 1.0) {
        Some(name) => Err(Invalid(format!("`{name}` must be below 1"))),
        None => optimizer_tensors(problem, &[(tensor::M, tensor::M_OUT), (tensor::V, tensor::V_OUT)]),
    },
    input: optimizer_input,
    infer_settings: infer_optimizer,
    products: |_| 0,
    reference,
};

/// A moment's decay rate, and what follows from it.
#[derive(Clone, Copy)]
struct Moment {
    beta: Ball,
    rest: Ball,
    correction: Ball,
}

impl Moment {
    fn new(problem: &Problem, beta: Real) -> Self {
        let (beta, step, one) = (Ball::parameter(problem[beta]), problem[param::STEP] as f64, Ball::exact(1.0));
        let value = beta.value.powf(step);
        let power = Ball { value, radius: (beta.value + beta.radius).powf(step) - value }.within_ulps(2.0);
        let correction = if problem[param::BIAS_CORRECTION] { one - power } else { one };
        Self { beta, rest: one - Ball::constant(beta.value), correction }
    }

    /// It may also be the interpolation `old + rest * (new - old)`, which rounds `old` in other places, or have
    /// `new - beta * new`, which is NaN for an infinite `new`.
    #[inline(always)]
    fn blend(self, old: Ball, new: Ball) -> Ball {
        let blended = old * self.beta + new * self.rest;
        let interpolating = (self.rest.radius + 2.0 * UNIT_ROUNDOFF * self.rest.value) * old.size();
        Ball { value: blended.value, radius: blended.radius + interpolating }
            .undefined_if(old.value.is_infinite() | new.value.is_infinite() | new.may_overflow())
    }
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let [first, second] = [param::BETA1, param::BETA2].map(|beta| Moment::new(problem, beta));
    let [lr, eps, decay] = [param::LR, param::EPS, param::WEIGHT_DECAY].map(|name| Ball::parameter(problem[name]));
    let (decays, decoupled) = (decay.value != 0.0, problem[param::DECOUPLED]);
    let lists = [parameters(problem, inputs), &inputs[tensor::G], &inputs[tensor::M], &inputs[tensor::V]];
    compare_lists(
        comparison,
        lists[0].len(),
        [&[tensor::P_OUT, tensor::MASTER_OUT], &[tensor::M_OUT], &[tensor::V_OUT]],
        |start, len| {
            let [p, mut g, m, v] = lists.map(|list| list.tile(start, len).map(Ball::or_flushed));
            if decays && !decoupled {
                g = g.zip(&p, |g, p| g + p * decay);
            }
            let m = m.zip(
                &g,
                #[inline(always)]
                move |m, g| first.blend(m, g),
            );
            let v = v.zip(
                &g,
                #[inline(always)]
                move |v, g| second.blend(v, g * g),
            );
            let update = m.zip(
                &v,
                #[inline(always)]
                move |m, v| {
                    let (m, v) = (m / first.correction, v / second.correction);
                    (m / (v.sqrt() + eps)).undefined_if(m.may_overflow() | v.may_overflow())
                },
            );
            let p = p.zip(
                &update,
                #[inline(always)]
                move |p, update| {
                    // The decay may be a product of its own, `p * (1 - lr * decay)`.
                    let decayed =
                        (p.within_ulps(0.5) - (update + p * decay).then_times(lr)).undefined_if(p.value.is_infinite());
                    if decays & decoupled { decayed } else { p - update.then_times(lr) }
                },
            );
            [p, m, v]
        },
    );
}
