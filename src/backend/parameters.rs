//! The numbers and switches that launch plans pass to kernels, worked out from a problem's parameters.
//!
//! The references work out the same values for themselves, and this file must not call them. If it did, a wrong default
//! scale, say, would reach both the kernel and its judge, and the case would pass. Plans share with the references only
//! what defines the problem's tensors: their names, dtypes, shapes and storage order.

use te_check_references::ops::keys::{dim, param};
use te_check_references::{Integer, Problem};

/// A parameter for which 0 stands for `default`.
fn or_default(problem: &Problem, key: Integer, default: usize) -> usize {
    if problem[key] == 0 { default } else { problem[key] as usize }
}

pub struct Attention {
    /// The factor of `q @ k^T`.
    pub scale: f64,
    pub dropout: f64,
    /// How many keys a query sees before and after its diagonal, or -1 for all of them.
    pub window: [i64; 2],
    pub bottom_right: bool,
}

impl Attention {
    pub fn of(problem: &Problem) -> Self {
        let (stated, mask) = (problem[param::SCALE], problem[param::MASK]);
        let causal = matches!(mask, "causal" | "causal_bottom_right");
        Self {
            scale: if stated == 0.0 { 1.0 / (problem[dim::D] as f64).sqrt() } else { stated },
            dropout: problem[param::DROPOUT],
            window: [problem[param::WINDOW_LEFT], if causal { 0 } else { problem[param::WINDOW_RIGHT] }],
            bottom_right: mask == "causal_bottom_right" || problem[param::BOTTOM_RIGHT],
        }
    }
}

pub struct Gemm {
    /// The factor of `c`.
    pub beta: f64,
    /// The product is written to `aux`, and then goes through GELU.
    pub gelu: bool,
    /// The product is multiplied by GELU's derivative at `aux`.
    pub gelu_slope: bool,
    /// `dbias` is the sum of each row of `a`.
    pub sums_a: bool,
    /// `dbias` is the sum of each column of `d`.
    pub sums_d: bool,
}

impl Gemm {
    pub fn of(problem: &Problem) -> Self {
        let (beta, epilogue) = (problem[param::BETA], problem[param::EPILOGUE]);
        Self {
            beta: if problem[param::ACCUMULATE] && beta == 0.0 { 1.0 } else { beta },
            gelu: matches!(epilogue, "gelu" | "bias_gelu"),
            gelu_slope: matches!(epilogue, "dgelu" | "dgelu_dbias"),
            sums_a: epilogue == "dbias",
            sums_d: epilogue == "dgelu_dbias",
        }
    }
}

/// `Act` in `kernels/common/activations.h`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Gelu,
    QuickGelu,
    Silu,
    Relu,
    SquaredRelu,
    ErfGelu,
    Sigmoid,
    ClampedSilu,
}

#[derive(Clone, Copy)]
pub struct Activation {
    pub function: Function,
    pub gated: bool,
}

impl Activation {
    pub fn of(problem: &Problem) -> Self {
        Self::named(problem[param::ACT]).expect("every choice of `act` is listed")
    }

    /// For a value of `act` or `dact`.
    pub fn named(name: &str) -> Option<Self> {
        let (function, gated) = match name {
            "gelu" => (Function::Gelu, false),
            "geglu" => (Function::Gelu, true),
            "qgelu" => (Function::QuickGelu, false),
            "qgeglu" => (Function::QuickGelu, true),
            "silu" => (Function::Silu, false),
            "swiglu" => (Function::Silu, true),
            "relu" => (Function::Relu, false),
            "reglu" => (Function::Relu, true),
            "srelu" => (Function::SquaredRelu, false),
            "sreglu" => (Function::SquaredRelu, true),
            "gelu_erf" => (Function::ErfGelu, false),
            "geglu_erf" => (Function::ErfGelu, true),
            "glu" => (Function::Sigmoid, true),
            "clamped_swiglu" => (Function::ClampedSilu, true),
            _ => return None,
        };
        Some(Self { function, gated })
    }
}

/// `Score` in `kernels/router.cu`, and `score_function` in Transformer Engine.
#[derive(Clone, Copy)]
pub enum Score {
    Sigmoid,
    Softmax,
    RootSoftplus,
}

pub struct Router {
    pub top_k: usize,
    pub groups: usize,
    pub top_groups: usize,
    pub score: Score,
    /// Every expert gets a score, as the auxiliary loss needs, and not only the chosen experts.
    pub dense: bool,
    /// The softmax is over all experts, and not only over the chosen ones.
    pub over_all: bool,
    pub scale: f64,
}

impl Router {
    /// For `router_fwd` and `router_bwd`.
    pub fn top_k(problem: &Problem) -> Self {
        Self {
            groups: problem[param::EXPERT_GROUPS] as usize,
            top_groups: problem[param::TOP_GROUPS] as usize,
            dense: false,
            over_all: problem[param::PRE_SOFTMAX],
            scale: problem[param::SCALE],
            ..Self::dense(problem)
        }
    }

    /// For `router_scores_fwd` and `router_scores_bwd`.
    pub fn dense(problem: &Problem) -> Self {
        let score = match problem[param::SCORE] {
            "sigmoid" => Score::Sigmoid,
            "softmax" => Score::Softmax,
            _ => Score::RootSoftplus,
        };
        Self {
            top_k: problem[param::TOP_K] as usize,
            groups: 1,
            top_groups: 1,
            score,
            dense: true,
            over_all: true,
            scale: 1.0,
        }
    }
}

/// The tokens of all ranks, for the router's auxiliary loss.
pub fn total_tokens(problem: &Problem) -> usize {
    or_default(problem, param::TOTAL_TOKENS, problem[dim::TOKENS].max(1))
}

/// What the auxiliary loss multiplies the sum of `probs * tokens_per_expert` by.
pub fn aux_loss_factor(problem: &Problem) -> f64 {
    let (experts, top_k, tokens) =
        (problem[dim::EXPERTS] as f64, problem[param::TOP_K] as f64, total_tokens(problem) as f64);
    problem[param::COEFF] * experts / (top_k * tokens * tokens)
}

/// How many leading channels RoPE rotates.
pub fn rotary_channels(problem: &Problem) -> usize {
    or_default(problem, param::ROTARY, problem[dim::DIM])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posed(id: &str) -> Problem {
        format!("{id}/normal/s0").parse().unwrap()
    }

    #[test]
    fn defaults_are_those_that_the_docs_state() {
        let causal = Attention::of(&posed("attention_fwd/bf16/1x8x8x2x64/mask=causal_bottom_right,window_left=3"));
        assert_eq!((causal.scale, causal.window, causal.bottom_right), (0.125, [3, 0], true));
        let full = Attention::of(&posed("attention_bwd/bf16/1x8x8x2x64/scale=0.5"));
        assert_eq!((full.scale, full.window, full.bottom_right), (0.5, [-1, -1], false));

        let beta = |params: &str| Gemm::of(&posed(&format!("gemm/bf16/2x3x4{params}"))).beta;
        assert_eq!(["", "/accumulate=true", "/beta=0.5,accumulate=true"].map(beta), [0.0, 1.0, 0.5]);

        // 8 experts * 0.5 / (2 * 4^2), and the same with 8 tokens.
        assert_eq!(aux_loss_factor(&posed("router_aux_loss_fwd/f32/4x8/coeff=0.5")), 0.125);
        assert_eq!(aux_loss_factor(&posed("router_aux_loss_bwd/f32/4x8/coeff=0.5,total_tokens=8")), 0.03125);
        assert_eq!(
            ["", "/rotary=4"].map(|it| rotary_channels(&posed(&format!("rope_fwd/bf16/2x1x1x16{it}")))),
            [16, 4]
        );
    }
}
