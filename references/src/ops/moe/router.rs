//! The top-k router, and the dense scores that its auxiliary loss takes.

use rayon::prelude::*;

use super::scores::{Router, Score};
use super::selection::Selection;
use super::{TOKENS_BY_EXPERTS, TOP_K, by_expert, infer_tokens_and_experts};
use crate::budget::{Ball, Tile, for_bands, spans};
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{BuiltIn, F32, Traits, WIDE, infer_flag, required};
use crate::verdict::{Checker, Comparison};
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const LOGITS: Slot = Slot::fixed(tensor::LOGITS, WIDE, F32);
const SCORING: &[Param] =
    &[TOP_K, param::SCORE.declare(&["softmax", "sigmoid", "sqrtsoftplus"], "What turns logits into scores")];
const ROUTING: &[Param] = &[
    param::PRE_SOFTMAX.declare("Take the softmax over all experts, and not over the chosen ones"),
    param::EXPERT_GROUPS.declare(
        1,
        1,
        1 << 10,
        "Equal groups, each scored by the sum of its best `top_k / top_groups`",
    ),
    param::TOP_GROUPS.declare(1, 1, 1 << 10, "How many of the groups compete"),
    param::EXPERT_BIAS
        .declare("Rank the scores with the input of this name added; the weights leave it out. Not for `softmax`"),
    param::SCALE.declare(1.0, "Multiplies the weights"),
    param::INDEX_OUTPUT
        .declare("`indices` lists each token's experts, in any order, and takes the place of `routing_map`"),
];

pub(in crate::ops) const FORWARD: BuiltIn = BuiltIn {
    name: "router_fwd",
    traits: Traits::PLAIN,
    about: "Marks each token's best experts in `routing_map`, with any tie-break, and gives their weights",
    dims: TOKENS_BY_EXPERTS,
    slots: &[LOGITS],
    outputs: &[tensor::PROBS, tensor::ROUTING_MAP, tensor::INDICES],
    param_groups: &[SCORING, ROUTING],
    tensors,
    input,
    infer_settings,
    products: |_| 0,
    reference: forward,
};

pub(in crate::ops) const BACKWARD: BuiltIn = BuiltIn {
    name: "router_bwd",
    traits: Traits::BACKWARD,
    about: "The gradient of `router_fwd`, for the experts passed in. `intermediate` is the saved softmax or sigmoid, or for `sqrtsoftplus` the logits",
    outputs: &[tensor::DLOGITS],
    reference: backward,
    ..FORWARD
};

pub(in crate::ops) const SCORES_FORWARD: BuiltIn = BuiltIn {
    name: "router_scores_fwd",
    about: "Scores over all experts that add up to 1, for the auxiliary loss, and their plain top-k",
    slots: &[LOGITS, Slot::following(tensor::SCORES, WIDE)],
    outputs: &[tensor::SCORES, tensor::ROUTING_MAP],
    param_groups: &[SCORING],
    ..FORWARD
};

pub(in crate::ops) const SCORES_BACKWARD: BuiltIn = BuiltIn {
    name: "router_scores_bwd",
    about: "The gradient of `router_scores_fwd`. `intermediate` is as in `router_bwd`",
    slots: &[LOGITS, Slot::following(tensor::DSCORES, WIDE)],
    param_groups: &[SCORING],
    ..BACKWARD
};

/// The name of the gradient that a backward op is given.
fn upstream(problem: &Problem) -> &'static str {
    if Router::new(problem).dense { tensor::DSCORES } else { tensor::DPROBS }
}

fn check_settings(problem: &Problem) -> Result<(), String> {
    let (router, experts) = (Router::new(problem), problem[dim::EXPERTS]);
    let Selection { top_k, groups, top_groups } = router.selection;
    if experts % groups != 0 || top_groups > groups || top_k % top_groups != 0 {
        return Err(format!(
            "`expert_groups` ({groups}) must divide the {experts} experts, and `top_groups` ({top_groups}) must be at most that and divide `top_k` ({top_k})"
        ));
    }
    match (experts / groups * top_groups, router.is_elementwise()) {
        (competing, _) if top_k > competing => Err(format!("`top_k` is {top_k}, but only {competing} experts compete")),
        (_, true) if problem.is_on(param::PRE_SOFTMAX) => Err("`pre_softmax` needs the score `softmax`".to_owned()),
        (_, false) if problem.is_on(param::EXPERT_BIAS) => {
            Err("`expert_bias` needs the score `sigmoid` or `sqrtsoftplus`".to_owned())
        }
        _ => Ok(()),
    }
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    check_settings(problem).map_err(Invalid)?;
    let (dtype, result) = (problem.dtype(tensor::LOGITS), problem.op.outputs()[0]);
    let other = problem.op.slots().get(1).map_or(dtype, |slot| problem.dtype(slot.name));
    let mut tensors = vec![by_expert(problem, tensor::LOGITS, Role::In, dtype)];
    if problem.op.traits().is_backward {
        tensors.extend((!Router::new(problem).dense).then(|| choice_spec(problem, Role::In)));
        tensors.push(by_expert(problem, tensor::INTERMEDIATE, Role::In, Dtype::F32).optional());
        tensors.extend([
            by_expert(problem, upstream(problem), Role::In, other),
            by_expert(problem, result, Role::Out, dtype),
        ]);
    } else {
        tensors.extend(problem.is_on(param::EXPERT_BIAS).then(|| bias_spec(problem)));
        tensors.extend([by_expert(problem, result, Role::Out, other), choice_spec(problem, Role::Out)]);
    }
    Ok(tensors)
}

/// The tensor that says which experts each token goes to.
fn choice_spec(problem: &Problem, role: Role) -> TensorSpec {
    if !problem.is_on(param::INDEX_OUTPUT) {
        return by_expert(problem, tensor::ROUTING_MAP, role, Dtype::U8);
    }
    let shape = [problem[dim::TOKENS], problem[param::TOP_K] as usize];
    TensorSpec::shaped(tensor::INDICES, role, Dtype::I32, &shape, &["token", "slot"])
}

/// A token's row of that tensor.
fn choice_row(problem: &Problem, chosen: &[bool]) -> Vec<f64> {
    match problem.is_on(param::INDEX_OUTPUT) {
        true => (0..chosen.len()).filter(|&expert| chosen[expert]).map(|expert| expert as f64).collect(),
        false => chosen.iter().map(|&chosen| chosen.into()).collect(),
    }
}

fn bias_spec(problem: &Problem) -> TensorSpec {
    TensorSpec::per_column(tensor::EXPERT_BIAS, Role::In, Dtype::F32, problem[dim::EXPERTS])
}

fn row_of(tensor: &Tensor, token: usize, experts: usize) -> Vec<f64> {
    let mut values = vec![0.0; experts];
    tensor.decode(token * experts, &mut values);
    values
}

/// The experts that `routing_map` or `indices` gives a token. With neither, all.
fn marked(problem: &Problem, choices: Option<&Tensor>, token: usize) -> Vec<bool> {
    let experts = problem[dim::EXPERTS];
    match choices {
        None => vec![true; experts],
        Some(indices) if problem.is_on(param::INDEX_OUTPUT) => {
            let listed = row_of(indices, token, problem[param::TOP_K] as usize);
            (0..experts).map(|expert| listed.contains(&(expert as f64))).collect()
        }
        Some(map) => row_of(map, token, experts).iter().map(|&mark| mark != 0.0).collect(),
    }
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let (router, experts) = (Router::new(problem), problem[dim::EXPERTS]);
    let by_token = |row: &(dyn Fn(usize, &[f64]) -> Vec<f64> + Sync)| {
        let tokens = (0..problem[dim::TOKENS]).into_par_iter();
        let rows: Vec<_> = tokens.map(|token| row(token, &row_of(&earlier[tensor::LOGITS], token, experts))).collect();
        Tensor::from_fn(spec.dtype, &spec.shape, |i| rows[i / spec.shape[1]][i % spec.shape[1]])
    };
    match spec.name {
        tensor::LOGITS => problem.draw(spec, problem.fill),
        // Mostly negative, and so are the ranks then.
        tensor::EXPERT_BIAS => problem.draw(spec, Fill::Uniform),
        tensor::ROUTING_MAP | tensor::INDICES => {
            let bias = problem[param::EXPERT_BIAS].then(|| problem.draw(&bias_spec(problem), Fill::Uniform));
            by_token(&|_, logits| choice_row(problem, &router.selection.choose(&router.ranks(logits, bias.as_ref()))))
        }
        tensor::INTERMEDIATE if router.score == Score::RootSoftplus => by_token(&|_, logits| logits.to_vec()),
        tensor::INTERMEDIATE => by_token(&|token, logits| {
            let chosen = marked(problem, earlier.get(choice_spec(problem, Role::In).name), token);
            router.activations(logits, |expert| chosen[expert]).iter().map(|score| score.value).collect()
        }),
        _ => problem.draw(spec, problem.fill.companion()),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    infer_tokens_and_experts(problem, required(tensors, tensor::LOGITS)?)?;
    if let Some(indices) = tensors.get(tensor::INDICES).filter(|_| problem.has(param::INDEX_OUTPUT)) {
        problem.set(param::INDEX_OUTPUT, true)?;
        problem.set(param::TOP_K, indices.rows_and_cols().1 as i64)?;
    }
    if problem.op.name() != FORWARD.name {
        return Ok(());
    }
    let choices = choice_spec(problem, Role::Out).name;
    if !tensors.contains_key(choices) {
        return Err(Invalid(format!("`{choices}` is missing, and the weights depend on how it breaks ties")));
    }
    infer_flag(problem, tensors, param::EXPERT_BIAS)
}

fn compare_row(checker: &mut Checker, token: usize, row: &[Ball]) {
    spans(0..row.len())
        .for_each(|(at, len)| checker.expect(token * row.len() + at, &Tile::from_fn(len, |i| row[at + i])));
}

/// A token's weights are judged for the experts that were returned, if that choice is a valid one.
fn forward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (router, experts) = (Router::new(problem), problem[dim::EXPERTS]);
    let bias = problem.is_on(param::EXPERT_BIAS).then(|| &inputs[tensor::EXPERT_BIAS]);
    let choices = choice_spec(problem, Role::Out);
    for own in comparison.per_candidate() {
        let given = own.returned(choices.name);
        for_bands(problem[dim::TOKENS], 16 * experts, |band| {
            let (mut weights, mut map) = (own.checker(&problem.op.outputs()[..1]), own.checker(&[choices.name]));
            for token in band {
                let logits = row_of(&inputs[tensor::LOGITS], token, experts);
                let (ranks, returned) = (router.ranks(&logits, bias), marked(problem, given, token));
                let is_valid = router.selection.allows(&ranks, &returned);
                let chosen = if is_valid { returned } else { router.selection.choose(&ranks) };
                compare_row(&mut weights, token, &router.weights(&logits, &chosen));
                let expected = match given.filter(|_| is_valid && choices.name == tensor::INDICES) {
                    Some(indices) => row_of(indices, token, choices.shape[1]),
                    None => choice_row(problem, &chosen),
                };
                compare_row(&mut map, token, &expected.into_iter().map(Ball::exact).collect::<Vec<_>>());
            }
        });
    }
}

fn backward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (router, experts, upstream) = (Router::new(problem), problem[dim::EXPERTS], &inputs[upstream(problem)]);
    let map = (!router.dense).then(|| &inputs[choice_spec(problem, Role::In).name]);
    for_bands(problem[dim::TOKENS], 16 * experts, |band| {
        let mut dlogits = comparison.checker(&[tensor::DLOGITS]);
        for token in band {
            let [logits, upstream] = [&inputs[tensor::LOGITS], upstream].map(|tensor| row_of(tensor, token, experts));
            compare_row(&mut dlogits, token, &router.gradient(&logits, &marked(problem, map, token), &upstream));
        }
    });
}
