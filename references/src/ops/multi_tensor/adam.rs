//! `adam`: one step of Adam or AdamW.

use super::stored_weights::{compare_fp8, compare_split, full_weights, split};
use super::{DIMS, LEARNING_RATE, MASTER, SIZES, WEIGHT_DECAY};
use super::{compare_lists, draw_list, infer_number, infer_optimizer, optimizer_input, optimizer_tensors};
use crate::budget::{Ball, UNIT_ROUNDOFF};
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{BF16, BuiltIn, F32, Traits, WIDE, WIDE_OR_FP8, infer_flag, is_stated, refuse_any};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Param, Problem, Real, Role, Slot, Tensor, TensorSpec, Tensors, Value};

pub(in crate::ops) const ADAM: BuiltIn = BuiltIn {
    name: "adam",
    traits: Traits::PLAIN,
    about: "One step of Adam or AdamW, in place, for lists of tensors that lie back to back. An FP8 `p` has a `scale` for each tensor",
    dims: DIMS,
    slots: &[
        Slot::fixed(tensor::P, WIDE_OR_FP8, F32),
        Slot { if_narrow: Some(BF16), ..Slot::following(tensor::G, WIDE) },
        Slot::fixed(tensor::M, WIDE, F32),
    ],
    outputs: &[
        tensor::P_OUT,
        tensor::M_OUT,
        tensor::V_OUT,
        tensor::MASTER_OUT,
        tensor::REMAINDER_OUT,
        tensor::G_OUT,
        tensor::AMAX,
        tensor::SCALE_INV,
    ],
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
        param::REMAINDER
            .declare("A bf16 `p` and the i16 input of this name are the two halves of an f32 master weight"),
        param::CAPTURABLE.declare(
            "`lr`, `step`, `inv_scale` and `noop` are inputs, so that a graph can be replayed with new values",
        ),
        param::INV_SCALE.declare(1.0, "With `capturable`, multiplies `g` in place first"),
        param::SKIP.declare("With `capturable`, the input `noop` is 1, and nothing may change"),
    ]],
    tensors,
    input,
    infer_settings,
    products: |_| 0,
    reference,
};

fn is_fp8(problem: &Problem) -> bool {
    problem.dtype(tensor::P).bits() == 8
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let [master, remainder, capturable] =
        [param::MASTER, param::REMAINDER, param::CAPTURABLE].map(|flag| problem[flag]);
    refuse_any([
        (problem[param::BETA1] >= 1.0, "`beta1` must be below 1"),
        (problem[param::BETA2] >= 1.0, "`beta2` must be below 1"),
        (is_fp8(problem) && !master, "an FP8 `p` needs `master`"),
        (
            remainder && (master || problem.dtype(tensor::P) != Dtype::Bf16),
            "`remainder` needs a bf16 `p`, and no `master`",
        ),
        (capturable && (remainder || is_fp8(problem)), "`capturable` takes no `remainder` and no FP8 `p`"),
        (
            !capturable && (problem[param::SKIP] || is_stated(problem, param::INV_SCALE.name())),
            "`inv_scale` and `skip` need `capturable`",
        ),
    ])?;
    let mut tensors = optimizer_tensors(problem, &[(tensor::M, tensor::M_OUT), (tensor::V, tensor::V_OUT)])?;
    let (g, count) = (tensors[0].clone(), problem[dim::TENSORS]);
    if remainder {
        let half = |name, role| TensorSpec::flat(name, role, Dtype::I16, g.elements());
        tensors
            .extend([half(tensor::REMAINDER, Role::In), half(tensor::REMAINDER_OUT, Role::Updates(tensor::REMAINDER))]);
    }
    if is_fp8(problem) {
        let each = |name, role| TensorSpec::shaped(name, role, Dtype::F32, &[count], &["tensor"]).side();
        let scale_inv = TensorSpec { has_padding: true, ..each(tensor::SCALE_INV, Role::Out) };
        tensors.extend([each(tensor::SCALE, Role::In), each(tensor::AMAX, Role::Zeroed), scale_inv]);
    }
    if capturable {
        tensors.extend([tensor::LR, tensor::INV_SCALE].map(|name| TensorSpec::scalar(name, Role::In)));
        tensors.extend([tensor::STEP, tensor::NOOP].map(|name| TensorSpec::flat(name, Role::In, Dtype::I32, 1)));
        tensors.push(TensorSpec { name: tensor::G_OUT, role: Role::Updates(tensor::G), ..g }.side());
    }
    Ok(tensors)
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let master =
        || draw_list(problem, &TensorSpec { name: tensor::MASTER, dtype: Dtype::F32, ..spec.clone() }, Fill::Normal);
    let values = |value: &(dyn Fn(usize) -> f64 + Sync)| Tensor::from_fn(spec.dtype, &spec.shape, value);
    match spec.name {
        tensor::LR | tensor::STEP | tensor::INV_SCALE => values(&|_| problem.number(spec.name)),
        tensor::NOOP => values(&|_| problem[param::SKIP].into()),
        tensor::SCALE => values(&|i| Random(problem.key(spec.name)).between(i, 16.0, 256.0)),
        tensor::P if problem[param::REMAINDER] => {
            let master = master();
            Tensor::from_codes(spec.dtype, &spec.shape, |i| split(master.value(i)).0)
        }
        tensor::REMAINDER => {
            let master = master();
            values(&|i| split(master.value(i)).1.into())
        }
        _ => optimizer_input(problem, spec, earlier),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    infer_flag(problem, tensors, param::REMAINDER)?;
    if let Some(noop) = tensors.get(tensor::NOOP).filter(|noop| !noop.is_empty()) {
        problem.set(param::CAPTURABLE, true)?;
        problem.set(param::SKIP, noop.value(0) == 1.0)?;
        [tensor::LR, tensor::STEP, tensor::INV_SCALE]
            .into_iter()
            .try_for_each(|name| infer_number(problem, tensors, name))?;
    }
    infer_optimizer(problem, tensors)
}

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
    if problem[param::SKIP] {
        for spec in problem.tensors().unwrap_or_default() {
            if let Role::Updates(input) = spec.role {
                comparison.expect(spec.name, spec.elements(), |i| Ball::exact(inputs[input].value(i)));
            }
        }
        return;
    }
    let [first, second] = [param::BETA1, param::BETA2].map(|beta| Moment::new(problem, beta));
    let [lr, eps, decay] = [param::LR, param::EPS, param::WEIGHT_DECAY].map(|name| Ball::parameter(problem[name]));
    let (decays, decoupled) = (decay.value != 0.0, problem[param::DECOUPLED]);
    let (weights, inv_scale) =
        (full_weights(problem, inputs), inputs.get(tensor::INV_SCALE).map(|it| Ball::exact(it.value(0))));
    let is_rounded = !is_fp8(problem) && !problem[param::REMAINDER];
    let rounded: &[_] = if is_rounded { &[tensor::P_OUT, tensor::MASTER_OUT] } else { &[tensor::MASTER_OUT] };
    let lists = [&*weights, &inputs[tensor::G], &inputs[tensor::M], &inputs[tensor::V]];
    compare_lists(comparison, lists[0].len(), [rounded, &[tensor::M_OUT], &[tensor::V_OUT]], |start, len| {
        let [p, mut g, m, v] = lists.map(|list| list.tile(start, len).map(Ball::or_flushed));
        if let Some(inv_scale) = inv_scale {
            g = g.map(|g| g * inv_scale);
            comparison.checker(&[tensor::G_OUT]).expect(start, &g);
        }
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
        if problem[param::REMAINDER] {
            comparison.per_candidate().for_each(|own| compare_split(&own, start, &p));
        }
        [p, m, v]
    });
    if is_fp8(problem) {
        comparison.per_candidate().for_each(|own| compare_fp8(problem, inputs, &own));
    }
}
