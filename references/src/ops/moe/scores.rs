//! The router's arithmetic for one token: its scores, ranks and weights, and their gradient.

use super::selection::Selection;
use super::top_k;
use crate::budget::{Ball, Softmax, Sum, Tile, spans};
use crate::ops::keys::param;
use crate::{Problem, Tensor, named_enum};

/// Keeps a sum of scores from being zero.
const GUARD: f64 = 1e-20;
/// Above this, softplus is its argument to within 1e-10 of it, and kernels take it for that.
const SOFTPLUS_LINEAR: f64 = 20.0;

named_enum! {
    pub enum Score as "score" {
        Softmax = "softmax",
        Sigmoid = "sigmoid",
        /// The square root of `log(1 + exp(logit))`.
        RootSoftplus = "sqrtsoftplus",
    }
}

fn root_softplus(logit: f64) -> Ball {
    let logit = Ball::exact(logit);
    if logit.value > SOFTPLUS_LINEAR { logit.within_ulps(3.0) } else { logit.exp().ln_1p() }.sqrt()
}

/// The settings of any of the four ops.
#[derive(Clone, Copy)]
pub struct Router {
    pub selection: Selection,
    pub score: Score,
    /// Every expert gets a weight, chosen or not.
    pub dense: bool,
    /// Weights are normalised over all experts.
    pub over_all: bool,
    pub scale: f64,
}

impl Router {
    pub fn new(problem: &Problem) -> Self {
        let (dense, score) =
            (!problem.has(param::PRE_SOFTMAX), Score::named(problem[param::SCORE]).expect("a declared choice"));
        let [groups, top_groups] =
            [param::EXPERT_GROUPS, param::TOP_GROUPS].map(|key| problem.get(key).unwrap_or(1) as usize);
        let (selection, scale) =
            (Selection { top_k: top_k(problem), groups, top_groups }, problem.get(param::SCALE).unwrap_or(1.0));
        Self { selection, score, dense, over_all: dense || problem[param::PRE_SOFTMAX], scale }
    }

    /// Whether an expert's score depends on its own logit alone.
    pub fn is_elementwise(self) -> bool {
        self.score != Score::Softmax
    }

    /// The scores before any division. A softmax is over the `chosen` experts, unless it is over all.
    pub fn activations(self, logits: &[f64], chosen: impl Fn(usize) -> bool) -> Vec<Ball> {
        match self.score {
            Score::Sigmoid => return logits.iter().map(|&logit| Ball::exact(logit).sigmoid(false).value).collect(),
            Score::RootSoftplus => return logits.iter().map(|&logit| root_softplus(logit)).collect(),
            Score::Softmax => {}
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
    pub fn ranks(self, logits: &[f64], bias: Option<&Tensor>) -> Vec<Ball> {
        if !self.is_elementwise() && !self.over_all {
            return logits.iter().map(|&logit| Ball::exact(logit).or_flushed()).collect();
        }
        let scores = self.activations(logits, |_| true).into_iter().enumerate();
        // The dense scores may be compared after their division, which can make neighbours equal.
        let scores = scores.map(|(expert, score)| (expert, if self.dense { score.within_ulps(2.5) } else { score }));
        scores.map(|(expert, score)| bias.map_or(score, |bias| score + Ball::exact(bias.value(expert)))).collect()
    }

    /// What the scores of the `weighted` experts are divided by. A lone one is left as it is.
    fn denominator(self, scores: &[Ball], weighted: &[usize]) -> Option<Ball> {
        (self.is_elementwise() && (self.dense || self.selection.top_k > 1))
            .then(|| Sum::of(weighted.len(), |i| scores[weighted[i]]).total() + Ball::constant(GUARD))
    }

    /// The experts that get a weight.
    fn weighted(self, chosen: &[bool]) -> Vec<usize> {
        (0..chosen.len()).filter(|&expert| self.dense || chosen[expert]).collect()
    }

    pub fn weights(self, logits: &[f64], chosen: &[bool]) -> Vec<Ball> {
        let (scores, weighted) = (self.activations(logits, |expert| chosen[expert]), self.weighted(chosen));
        let (total, mut weights) = (self.denominator(&scores, &weighted), vec![Ball::exact(0.0); logits.len()]);
        for expert in weighted {
            weights[expert] =
                total.map_or(scores[expert], |total| scores[expert] / total) * Ball::parameter(self.scale);
        }
        weights
    }

    pub fn gradient(self, logits: &[f64], chosen: &[bool], upstream: &[f64]) -> Vec<Ball> {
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
            let dscore = || total.map_or(dy, |total| dy / total - along / total / total);
            match self.score {
                Score::Softmax => score * dy - score * along,
                Score::Sigmoid => dscore() * score * (Ball::exact(1.0) - score),
                Score::RootSoftplus => {
                    let rise = Ball::exact(logits[expert]).sigmoid(false).value;
                    dscore() * (rise / (score + score + Ball::constant(GUARD)))
                }
            }
        };
        (0..logits.len()).map(of_expert).collect()
    }
}
