//! `sgd`: one step of gradient descent, with momentum.

use super::{DIMS, LEARNING_RATE, MASTER, OPTIMIZER_SLOTS, SIZES, WEIGHT_DECAY};
use super::{compare_lists, infer_optimizer, optimizer_input, optimizer_tensors, parameters};
use crate::budget::{Ball, Tile};
use crate::ops::BuiltIn;
use crate::verdict::Comparison;
use crate::{Param, Problem, Tensors};

pub(in crate::ops) const SGD: BuiltIn = BuiltIn {
    name: "sgd",
    about: "One step of SGD, in place, for lists of tensors that lie back to back. With momentum, `m` is its buffer",
    dims: DIMS,
    slots: OPTIMIZER_SLOTS,
    outputs: &["p_out", "m_out", "master_out"],
    param_groups: &[&[
        SIZES,
        LEARNING_RATE,
        Param::non_negative("momentum", 0.0, "`m_out` is `momentum * m + (1 - dampening) * g`"),
        Param::non_negative("dampening", 0.0, "The share of the gradient that `m` leaves out"),
        Param::flag("nesterov", "Step by `g + momentum * m_out`, and not by `m_out`"),
        Param::flag("first_step", "`m_out` is the gradient, whatever `m` holds"),
        WEIGHT_DECAY,
        Param::flag("decoupled", "Add the decay after the momentum, and not to the gradient"),
        Param::real("grad_scale", 1.0, "Multiplies the gradient first"),
        MASTER,
    ]],
    tensors: |problem| {
        optimizer_tensors(problem, if problem.number("momentum") == 0.0 { &[] } else { &[("m", "m_out")] })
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
        ["lr", "momentum", "weight_decay", "grad_scale"].map(|name| Ball::parameter(problem.number(name)));
    let undamped = Ball::exact(1.0) - Ball::constant(problem.number("dampening"));
    let [nesterov, first_step, decoupled] = ["nesterov", "first_step", "decoupled"].map(|name| problem.flag(name));
    let (decays, moves, parameters) = (decay.value != 0.0, momentum.value != 0.0, parameters(problem, inputs));
    compare_lists(comparison, parameters.len(), [&["p_out", "master_out"], &["m_out"]], |start, len| {
        let [p, g] = [parameters, &inputs["g"]].map(|list| list.tile(start, len).map(Ball::or_flushed));
        let decayed = |step: Tile, now: bool| if decays && now { added(&step, decay, &p) } else { step };
        let g = decayed(g.map(|g| g * scale), !decoupled);
        let m = match moves && !first_step {
            true => {
                added(&g.map(|g| g.then_times(undamped)), momentum, &inputs["m"].tile(start, len).map(Ball::or_flushed))
            }
            false => g.clone(),
        };
        let step = decayed(if moves && nesterov { added(&g, momentum, &m) } else { m.clone() }, decoupled);
        [added(&p, -lr, &step), m]
    });
}
