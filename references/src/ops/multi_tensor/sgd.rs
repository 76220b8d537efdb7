//! `sgd`: one step of gradient descent, with momentum.

use super::{DIMS, LEARNING_RATE, MASTER, OPTIMIZER_SLOTS, SIZES, WEIGHT_DECAY};
use super::{compare_lists, infer_optimizer, optimizer_input, optimizer_tensors, parameters};
use crate::budget::{Ball, Tile};
use crate::ops::keys::{param, tensor};
use crate::ops::{BuiltIn, Traits};
use crate::verdict::Comparison;
use crate::{Problem, Tensors};

pub(in crate::ops) const SGD: BuiltIn = BuiltIn {
    name: "sgd",
    traits: Traits::PLAIN,
    about: "One step of SGD, in place, for lists of tensors that lie back to back. With momentum, `m` is its buffer",
    dims: DIMS,
    slots: OPTIMIZER_SLOTS,
    outputs: &[tensor::P_OUT, tensor::M_OUT, tensor::MASTER_OUT],
    param_groups: &[&[
        SIZES,
        LEARNING_RATE,
        param::MOMENTUM.declare_non_negative(0.0, "`m_out` is `momentum * m + (1 - dampening) * g`"),
        param::DAMPENING.declare_non_negative(0.0, "The share of the gradient that `m` leaves out"),
        param::NESTEROV.declare("Step by `g + momentum * m_out`, and not by `m_out`"),
        param::FIRST_STEP.declare("`m_out` is the gradient, whatever `m` holds"),
        WEIGHT_DECAY,
        param::DECOUPLED.declare("Add the decay after the momentum, and not to the gradient"),
        param::GRAD_SCALE.declare(1.0, "Multiplies the gradient first"),
        MASTER,
    ]],
    tensors: |problem| {
        optimizer_tensors(problem, if problem[param::MOMENTUM] == 0.0 { &[] } else { &[(tensor::M, tensor::M_OUT)] })
    },
    input: optimizer_input,
    infer_settings: infer_optimizer,
    products: |_| 0,
    reference,
};

/// `base + factor * other`.
fn added(base: &Tile, factor: Ball, other: &Tile) -> Tile {
    base.zip(
        other,
        #[inline(always)]
        move |base, other| {
            let term = other.then_times(factor);
            (base + term).undefined_if(base.may_overflow() | term.may_overflow())
        },
    )
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let [lr, momentum, decay, scale] =
        [param::LR, param::MOMENTUM, param::WEIGHT_DECAY, param::GRAD_SCALE].map(|name| Ball::parameter(problem[name]));
    let undamped = Ball::exact(1.0) - Ball::constant(problem[param::DAMPENING]);
    let [nesterov, first_step, decoupled] =
        [param::NESTEROV, param::FIRST_STEP, param::DECOUPLED].map(|name| problem[name]);
    let (decays, moves, parameters) = (decay.value != 0.0, momentum.value != 0.0, parameters(problem, inputs));
    compare_lists(
        comparison,
        parameters.len(),
        [&[tensor::P_OUT, tensor::MASTER_OUT], &[tensor::M_OUT]],
        |start, len| {
            let [p, g] = [parameters, &inputs[tensor::G]].map(|list| list.tile(start, len).map(Ball::or_flushed));
            let decayed = |step: Tile, now: bool| if decays && now { added(&step, decay, &p) } else { step };
            let g = decayed(g.map(|g| g * scale), !decoupled);
            let m = match moves && !first_step {
                true => added(
                    &g.map(|g| g.then_times(undamped)),
                    momentum,
                    &inputs[tensor::M].tile(start, len).map(Ball::or_flushed),
                ),
                false => g.clone(),
            };
            let step = decayed(if moves && nesterov { added(&g, momentum, &m) } else { m.clone() }, decoupled);
            [added(&p, -lr, &step), m]
        },
    );
}
