//! The loss that keeps the experts evenly loaded.

use std::ops::Range;

use super::{TOKENS_BY_EXPERTS, TOP_K, by_expert, infer_tokens_and_experts, top_k};
use crate::budget::{Ball, ColumnSums, Sum, Tile, for_bands, reduce_bands, spans};
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{BuiltIn, F32, Traits, WIDE, required};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(in crate::ops) const FORWARD: BuiltIn = BuiltIn {
    name: "router_aux_loss_fwd",
    traits: Traits::PLAIN,
    about: "`experts * coeff / (top_k * total_tokens^2)` times the sum of `probs * tokens_per_expert`",
    dims: TOKENS_BY_EXPERTS,
    slots: &[Slot::fixed(tensor::PROBS, WIDE, F32)],
    outputs: &[tensor::LOSS],
    param_groups: &[&[
        TOP_K,
        param::COEFF.declare(0.01, "The weight of the loss"),
        param::TOTAL_TOKENS.declare(0, 0, i32::MAX as i64, "The tokens of all ranks; 0 means these alone"),
    ]],
    tensors: |problem| {
        let dtype = problem.dtype(tensor::PROBS);
        let loss = TensorSpec::flat(tensor::LOSS, Role::Out, dtype, 1).atomic();
        Ok(vec![by_expert(problem, tensor::PROBS, Role::In, dtype), counts(problem), loss])
    },
    input,
    infer_settings: |problem, tensors| infer_tokens_and_experts(problem, required(tensors, tensor::PROBS)?),
    products: |_| 0,
    reference: forward,
};

pub(in crate::ops) const BACKWARD: BuiltIn = BuiltIn {
    name: "router_aux_loss_bwd",
    traits: Traits::BACKWARD,
    about: "The gradient of `router_aux_loss_fwd`",
    slots: &[Slot::fixed(tensor::DPROBS, WIDE, F32)],
    outputs: &[tensor::DPROBS],
    tensors: |problem| {
        let dtype = problem.dtype(tensor::DPROBS);
        let dloss = TensorSpec::flat(tensor::DLOSS, Role::In, dtype, 1);
        Ok(vec![counts(problem), dloss, by_expert(problem, tensor::DPROBS, Role::Out, dtype)])
    },
    infer_settings: |problem, tensors| match tensors.get(tensor::DPROBS) {
        Some(dprobs) => infer_tokens_and_experts(problem, dprobs),
        None => Ok(()),
    },
    reference: backward,
    ..FORWARD
};

fn counts(problem: &Problem) -> TensorSpec {
    TensorSpec::per_column(tensor::TOKENS_PER_EXPERT, Role::In, Dtype::I32, problem[dim::EXPERTS])
}

fn total_tokens(problem: &Problem) -> usize {
    match problem[param::TOTAL_TOKENS] as usize {
        0 => problem[dim::TOKENS].max(1),
        total => total,
    }
}

/// What the sum is multiplied by.
fn factor(problem: &Problem) -> f64 {
    let (experts, total) = (problem[dim::EXPERTS] as f64, total_tokens(problem) as f64);
    experts * problem[param::COEFF] / (top_k(problem) as f64 * total * total)
}

/// The factor from f32 arithmetic: a constant, a product and three divisions.
fn computed_factor(problem: &Problem) -> Ball {
    Ball::constant(factor(problem)).within_ulps(0.5 + 3.0 * 2.5)
}

fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    match spec.name {
        tensor::TOKENS_PER_EXPERT => {
            let (random, even) =
                (Random(problem.key(spec.name)), total_tokens(problem) * top_k(problem) / spec.elements().max(1));
            let count =
                |expert| if expert % 5 == 3 { 0 } else { 1 + random.below(expert, (2 * even).clamp(3, 1 << 30)) };
            Tensor::from_codes(spec.dtype, &spec.shape, |expert| count(expert) as u64)
        }
        tensor::DLOSS => problem.draw(spec, Fill::Positive),
        _ => problem.draw(spec, problem.fill),
    }
}

fn forward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (tokens, experts) = (problem[dim::TOKENS], problem[dim::EXPERTS]);
    let band = |band: Range<usize>| {
        let mut sums = ColumnSums::new(tokens, experts);
        for token in band {
            // The factor may be applied to any part of the sum, so even integers do not add up exactly.
            let terms =
                |at, len| inputs[tensor::PROBS].tile(token * experts + at, len).map(|prob| prob.within_ulps(0.5));
            spans(0..experts).for_each(|(at, len)| sums.add(at, &terms(at, len)));
        }
        sums
    };
    let sums = reduce_bands(0..tokens, experts, &band, &ColumnSums::merge);
    let weighted = |expert| sums.total(expert) * Ball::exact(inputs[tensor::TOKENS_PER_EXPERT].value(expert));
    comparison.expect(tensor::LOSS, 1, |_| Sum::of(experts, weighted).total() * computed_factor(problem));
}

fn backward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (experts, factor) =
        (problem[dim::EXPERTS], computed_factor(problem) * Ball::exact(inputs[tensor::DLOSS].value(0)));
    let row: Vec<(usize, Tile)> = spans(0..experts)
        .map(|(at, len)| (at, inputs[tensor::TOKENS_PER_EXPERT].tile(at, len).map(|count| count * factor)))
        .collect();
    for_bands(problem[dim::TOKENS], experts, |band| {
        let mut dprobs = comparison.checker(&[tensor::DPROBS]);
        band.for_each(|token| row.iter().for_each(|(at, tile)| dprobs.expect(token * experts + at, tile)));
    });
}
