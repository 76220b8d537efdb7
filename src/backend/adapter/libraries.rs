//! The ops of each built-in library adapter. Planning needs to know them without starting Python.
//!
//! Each list repeats the `__all__` of a package in `adapters/te_check/libraries/`. `tests/adapters.rs` compares the two.

use crate::backend::Engine;

const TORCH: &[&str] = &[
    "activation_bwd",
    "activation_fwd",
    "adam",
    "attention_bwd",
    "attention_fwd",
    "cross_entropy",
    "dequantize",
    "gemm",
    "grouped_gemm",
    "l2norm",
    "layernorm_bwd",
    "layernorm_fwd",
    "quantize",
    "rmsnorm_bwd",
    "rmsnorm_fwd",
    "rope_bwd",
    "rope_fwd",
    "scale",
    "sgd",
    "softmax_bwd",
    "softmax_fwd",
    "transpose",
];
const TE_TORCH: &[&str] = &[
    "activation_bwd",
    "activation_fwd",
    "adam",
    "attention_bwd",
    "attention_fwd",
    "cross_entropy",
    "dequantize",
    "gemm",
    "grouped_gemm",
    "grouped_quantize",
    "l2norm",
    "layernorm_bwd",
    "layernorm_fwd",
    "permute",
    "permute_bwd",
    "quantize",
    "rmsnorm_bwd",
    "rmsnorm_fwd",
    "rope_bwd",
    "rope_fwd",
    "router_aux_loss_fwd",
    "router_bwd",
    "router_fwd",
    "router_scores_bwd",
    "router_scores_fwd",
    "scale",
    "sgd",
    "softmax_bwd",
    "softmax_fwd",
    "transpose",
    "unpermute",
    "unpermute_bwd",
];
const JAX: &[&str] = &[
    "activation_bwd",
    "activation_fwd",
    "attention_bwd",
    "attention_fwd",
    "cross_entropy",
    "dequantize",
    "gemm",
    "grouped_gemm",
    "layernorm_fwd",
    "quantize",
    "rmsnorm_fwd",
    "softmax_bwd",
    "softmax_fwd",
    "transpose",
];

/// Whether a built-in library has a function for the op. A user's adapter says so only once it has started.
pub fn has_op(engine: Engine, op: &str) -> bool {
    match engine {
        Engine::Torch => TORCH.contains(&op),
        Engine::TeTorch => TE_TORCH.contains(&op),
        Engine::Jax => JAX.contains(&op),
        Engine::Adapter | Engine::Cuda | Engine::Hip | Engine::Emu | Engine::Te => false,
    }
}
