//! The top-k router, and the dense scores that its auxiliary loss takes.

use rayon::prelude::*;

use super::selection::Selection;
use super::{TOKENS_BY_EXPERTS, TOP_K, by_expert, infer_tokens_and_experts, top_k};
use crate::budget::{Ball, Softmax, Sum, Tile, for_bands, spans};
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{BuiltIn, F32, Traits, WIDE, infer_flag, required};
use crate::verdict::{Checker, Comparison};
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

/// Keeps a sum of sigmoids from being zero.
const GUARD: f64 = 1e-20;
const LOGITS: Slot = Slot::fixed(tensor::LOGITS, WIDE, F32);
const SCORING: &[Param] = &[TOP_K, param::SCORE.declare(&["softmax", "sigmoid"], "What turns logits into scores")];
const ROUTING: &[Param] = &[
    param::PRE_SOFTMAX.declare("Take the softmax over all experts, and not over the chosen ones"),
    param::EXPERT_GROUPS.declare(
        1,
        1,
        1 << 10,
        "Equal groups, each scored by the sum of its best `top_k / top_groups`",
    ),
    param::TOP_GROUPS.declare(1, 1, 1 << 10, "How many of the groups compete"),
    param::EXPERT_BIAS.declare("Rank sigmoid scores with the input of this name added; the weights leave it out"),
    param::SCALE.declare(1.0, "Multiplies the weights"),
];

pub(in crate::ops) const FORWARD: BuiltIn = BuiltIn {
    name: "router_fwd",
    traits: Traits::PLAIN,
    about: "Marks each token's best experts in `routing_map`, with any tie-break, and gives their weights",
    dims: TOKENS_BY_EXPERTS,
    slots: &[LOGITS],
    outputs: &[tensor::PROBS, tensor::ROUTING_MAP],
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
    about: "The gradient of `router_fwd`, for the `routing_map` passed in. `intermediate` is the saved softmax or sigmoid",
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
    about: "The gradient of `router_scores_fwd`. `intermediate` is the saved softmax or sigmoid",
    slots: &[LOGITS, Slot::following(tensor::DSCORES, WIDE)],
    param_groups: &[SCORING],
    ..BACKWARD
};

/// The settings of any of the four ops.
#[derive(Clone, Copy)]
pub struct Router {
    pub selection: Selection,
    pub sigmoid: bool,
    /// Every expert gets a weight, chosen or not.
    pub dense: bool,
    /// Weights are normalised over all experts.
    pub over_all: bool,
    pub scale: f64,
}

impl Router {
    pub fn new(problem: &Problem) -> Self {
        let dense = [SCORES_FORWARD.name, SCORES_BACKWARD.name].contains(&problem.op.name());
        let sigmoid = problem[param::SCORE] == "sigmoid";
        let [groups, top_groups] =
            [param::EXPERT_GROUPS, param::TOP_GROUPS].map(|key| problem.get(key).unwrap_or(1) as usize);
        let (selection, scale) =
            (Selection { top_k: top_k(problem), groups, top_groups }, problem.get(param::SCALE).unwrap_or(1.0));
        Self { selection, sigmoid, dense, over_all: dense || problem[param::PRE_SOFTMAX], scale }
    }

    /// The sigmoids, or the softmax. That is over the `chosen` experts, unless it is over all.
    fn activations(self, logits: &[f64], chosen: impl Fn(usize) -> bool) -> Vec<Ball> {
        if self.sigmoid {
            return logits.iter().map(|&logit| Ball::exact(logit).sigmoid(false).value).collect();
        }
        let members: Vec<_> = (0..logits.len()).filter(|&expert| self.over_all || chosen(expert)).collect();
        let (mut softmax, mut all) = (Softmax::default(), vec![Ball::exact(0.0); logits.len()]);
        softmax.set(members.len(), |start, len| Tile::from_fn(len, |i| Ball::exact(logits[members[start + i]])));
        for (start, len) in spans(0..members.len()) {
            let probabilities = softmax.probabilities(start);
            (0..len).for_each(|i| all[members[start + i]] = probabilities.at(i));
        }
        all
    }

    /// What the experts are compared by.
    fn ranks(self, logits: &[f64], bias: Option<&Tensor>) -> Vec<Ball> {
        if !self.sigmoid && !self.over_all {
            return logits.iter().map(|&logit| Ball::exact(logit).or_flushed()).collect();
        }
        let scores = self.activations(logits, |_| true).into_iter().enumerate();
        // The dense scores may be compared after their division, which can make neighbours equal.
        let scores = scores.map(|(expert, score)| (expert, if self.dense { score.within_ulps(2.5) } else { score }));
        scores.map(|(expert, score)| bias.map_or(score, |bias| score + Ball::exact(bias.value(expert)))).collect()
    }

    /// What the sigmoids of the `weighted` experts are divided by. A lone one is left as it is.
    fn denominator(self, scores: &[Ball], weighted: &[usize]) -> Option<Ball> {
        (self.sigmoid && (self.dense || self.selection.top_k > 1))
            .then(|| Sum::of(weighted.len(), |i| scores[weighted[i]]).total() + Ball::constant(GUARD))
    }

    /// The experts that get a weight.
    fn weighted(self, chosen: &[bool]) -> Vec<usize> {
        (0..chosen.len()).filter(|&expert| self.dense || chosen[expert]).collect()
    }

    fn weights(self, logits: &[f64], chosen: &[bool]) -> Vec<Ball> {
        let (scores, weighted) = (self.activations(logits, |expert| chosen[expert]), self.weighted(chosen));
        let (total, mut weights) = (self.denominator(&scores, &weighted), vec![Ball::exact(0.0); logits.len()]);
        for expert in weighted {
            weights[expert] =
                total.map_or(scores[expert], |total| scores[expert] / total) * Ball::parameter(self.scale);
        }
        weights
    }

    fn gradient(self, logits: &[f64], chosen: &[bool], upstream: &[f64]) -> Vec<Ball> {
        let (scores, weighted) = (self.activations(logits, |expert| chosen[expert]), self.weighted(chosen));
        let mut scaled = vec![Ball::exact(0.0); logits.len()];
        weighted
            .iter()
            .for_each(|&expert| scaled[expert] = Ball::exact(upstream[expert]) * Ball::parameter(self.scale));
        let along = Sum::of(weighted.len(), |i| scaled[weighted[i]] * scores[weighted[i]]).total();
        let total = self.denominator(&scores, &weighted);
        let of_expert = |expert: usize| {
            let (score, dy) = (scores[expert], scaled[expert]);
            if !self.over_all && !chosen[expert] {
                // Autograd multiplies this zero by the sigmoid's slope.
                return Ball::exact(0.0).undefined_if(score.value.is_nan());
            }
            if !self.sigmoid {
                return score * dy - score * along;
            }
            total.map_or(dy, |total| dy / total - along / total / total) * score * (Ball::exact(1.0) - score)
        };
        (0..logits.len()).map(of_expert).collect()
    }
}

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
    match (experts / groups * top_groups, router.sigmoid) {
        (competing, _) if top_k > competing => Err(format!("`top_k` is {top_k}, but only {competing} experts compete")),
        (_, true) if problem.is_on(param::PRE_SOFTMAX) => Err("`pre_softmax` needs the score `softmax`".to_owned()),
        (_, false) if problem.is_on(param::EXPERT_BIAS) => Err("`expert_bias` needs the score `sigmoid`".to_owned()),
        _ => Ok(()),
    }
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    check_settings(problem).map_err(Invalid)?;
    let (dtype, result) = (problem.dtype(tensor::LOGITS), problem.op.outputs()[0]);
    let other = problem.op.slots().get(1).map_or(dtype, |slot| problem.dtype(slot.name));
    let mut tensors = vec![by_expert(problem, tensor::LOGITS, Role::In, dtype)];
    if problem.op.traits().is_backward {
        tensors.extend(
            (!Router::new(problem).dense).then(|| by_expert(problem, tensor::ROUTING_MAP, Role::In, Dtype::U8)),
        );
        tensors.push(by_expert(problem, tensor::INTERMEDIATE, Role::In, Dtype::F32).optional());
        tensors.extend([
            by_expert(problem, upstream(problem), Role::In, other),
            by_expert(problem, result, Role::Out, dtype),
        ]);
    } else {
        tensors.extend(problem.is_on(param::EXPERT_BIAS).then(|| bias_spec(problem)));
        tensors.extend([
            by_expert(problem, result, Role::Out, other),
            by_expert(problem, tensor::ROUTING_MAP, Role::Out, Dtype::U8),
        ]);
    }
    Ok(tensors)
}

fn bias_spec(problem: &Problem) -> TensorSpec {
    TensorSpec::per_column(tensor::EXPERT_BIAS, Role::In, Dtype::F32, problem[dim::EXPERTS])
}

fn row_of(tensor: &Tensor, token: usize, experts: usize) -> Vec<f64> {
    let mut values = vec![0.0; experts];
    tensor.decode(token * experts, &mut values);
    values
}

/// The experts that a map marks for a token. With no map, all.
fn marked(map: Option<&Tensor>, token: usize, experts: usize) -> Vec<bool> {
    map.map_or(vec![true; experts], |map| row_of(map, token, experts).iter().map(|&compare| compare != 0.0).collect())
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let (router, experts) = (Router::new(problem), problem[dim::EXPERTS]);
    let by_token = |row: &(dyn Fn(usize, &[f64]) -> Vec<f64> + Sync)| {
        let tokens = (0..problem[dim::TOKENS]).into_par_iter();
        let rows: Vec<_> = tokens.map(|token| row(token, &row_of(&earlier[tensor::LOGITS], token, experts))).collect();
        Tensor::from_fn(spec.dtype, &spec.shape, |i| rows[i / experts][i % experts])
    };
    match spec.name {
        tensor::LOGITS => problem.draw(spec, problem.fill),
        // Mostly negative, and so are the ranks then.
        tensor::EXPERT_BIAS => problem.draw(spec, Fill::Uniform),
        tensor::ROUTING_MAP => {
            let bias = problem[param::EXPERT_BIAS].then(|| problem.draw(&bias_spec(problem), Fill::Uniform));
            by_token(&|_, logits| {
                router.selection.choose(&router.ranks(logits, bias.as_ref())).into_iter().map(f64::from).collect()
            })
        }
        tensor::INTERMEDIATE => by_token(&|token, logits| {
            let chosen = marked(earlier.get(tensor::ROUTING_MAP), token, experts);
            router.activations(logits, |expert| chosen[expert]).iter().map(|score| score.value).collect()
        }),
        _ => problem.draw(spec, problem.fill.companion()),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    infer_tokens_and_experts(problem, required(tensors, tensor::LOGITS)?)?;
    if problem.op.name() != FORWARD.name {
        return Ok(());
    }
    if !tensors.contains_key(tensor::ROUTING_MAP) {
        return Err(Invalid("`routing_map` is missing, and the weights depend on how it breaks ties".to_owned()));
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
    for own in comparison.per_candidate() {
        for_bands(problem[dim::TOKENS], 16 * experts, |band| {
            let (mut weights, mut map) = (own.checker(&problem.op.outputs()[..1]), own.checker(&[tensor::ROUTING_MAP]));
            for token in band {
                let logits = row_of(&inputs[tensor::LOGITS], token, experts);
                let (ranks, returned) =
                    (router.ranks(&logits, bias), marked(own.returned(tensor::ROUTING_MAP), token, experts));
                let chosen =
                    if router.selection.allows(&ranks, &returned) { returned } else { router.selection.choose(&ranks) };
                compare_row(&mut weights, token, &router.weights(&logits, &chosen));
                compare_row(
                    &mut map,
                    token,
                    &chosen.iter().map(|&chosen| Ball::exact(chosen.into())).collect::<Vec<_>>(),
                );
            }
        });
    }
}

fn backward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (router, experts, upstream) = (Router::new(problem), problem[dim::EXPERTS], &inputs[upstream(problem)]);
    let map = (!router.dense).then(|| &inputs[tensor::ROUTING_MAP]);
    for_bands(problem[dim::TOKENS], 16 * experts, |band| {
        let mut dlogits = comparison.checker(&[tensor::DLOGITS]);
        for token in band {
            let [logits, upstream] = [&inputs[tensor::LOGITS], upstream].map(|tensor| row_of(tensor, token, experts));
            compare_row(&mut dlogits, token, &router.gradient(&logits, &marked(map, token, experts), &upstream));
        }
    });
}
