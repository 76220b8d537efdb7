//! For each op, the functions of the C API to call, with their arguments by the headers' names.

mod activation;
mod attention;
mod cast;
mod gemm;
mod moe;
mod multi_tensor;
mod norm;
mod quantized;
mod rope;
mod softmax;

use te_check_references::Problem;
use te_check_references::ops::keys::tensor;

use super::arguments::args;
use super::run::Run;
use crate::backend::Stop;
use crate::backend::parameters::Router;

type Plan = fn(&mut Run, &Problem) -> Result<(), Stop>;

pub fn find(op: &str) -> Option<Plan> {
    Some(match op {
        "quantize" => cast::quantize,
        "grouped_quantize" => cast::grouped,
        "multi_cast_transpose" => cast::multi_cast_transpose,
        "dequantize" => cast::dequantize,
        "swizzle_scales" => cast::swizzle_scales,
        "transpose" => |run, _| {
            run.call("nvte_transpose", args![input = run.data(tensor::X), transposed_output = run.data(tensor::Y)])
        },
        "amax_update" => cast::amax_update,
        "activation_fwd" => activation::forward,
        "activation_bwd" => activation::backward,
        "layernorm_fwd" | "rmsnorm_fwd" => norm::forward,
        "layernorm_bwd" | "rmsnorm_bwd" => norm::backward,
        "gemm" => gemm::single,
        "grouped_gemm" => gemm::grouped,
        "attention_fwd" => attention::forward,
        "attention_bwd" => attention::backward,
        "softmax_fwd" => softmax::forward,
        "softmax_bwd" => softmax::backward,
        "rope_fwd" | "rope_bwd" => rope::rope,
        "router_fwd" | "router_bwd" => |run, problem| moe::router(run, problem, Router::top_k(problem)),
        "router_scores_fwd" | "router_scores_bwd" => |run, problem| moe::router(run, problem, Router::dense(problem)),
        "router_aux_loss_fwd" => moe::aux_loss,
        "router_aux_loss_bwd" => moe::aux_loss_backward,
        "permute" => moe::permute,
        "permute_bwd" | "unpermute" => moe::unpermute,
        "unpermute_bwd" => moe::unpermute_backward,
        "scale" => multi_tensor::scale,
        "l2norm" => multi_tensor::l2norm,
        "adam" => multi_tensor::adam,
        "sgd" => multi_tensor::sgd,
        _ => return None,
    })
}
