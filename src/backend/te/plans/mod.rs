//! For each op, the functions of the C API to call, with their arguments by the headers' names.

mod activation;
mod attention;
mod cache;
mod cast;
mod dropout;
mod gemm;
mod grouped;
mod moe;
mod multi_tensor;
mod norm;
mod partial;
mod quantized;
mod rope;
mod scale_layouts;
mod softmax;

use te_check_references::Problem;
use te_check_references::ops::keys::{param, tensor};

use super::arguments::args;
use super::errors::require;
use super::run::Run;
use crate::backend::Stop;
use crate::backend::parameters::Router;

type Plan = fn(&mut Run, &Problem) -> Result<(), Stop>;

pub fn find(op: &str) -> Option<Plan> {
    Some(match op {
        "quantize" => cast::quantize,
        "grouped_quantize" => |run, problem| {
            if problem[param::ON_DEVICE] { grouped::quantize(run, problem) } else { cast::grouped(run, problem) }
        },
        "multi_cast_transpose" => cast::multi_cast_transpose,
        "dequantize" => cast::dequantize,
        "swizzle_scales" => scale_layouts::swizzle_scales,
        "unswizzle_scales" => scale_layouts::unswizzle_scales,
        "block_scales_to_mxfp8" => scale_layouts::block_scales_to_mxfp8,
        "partial_amax" => partial::amax,
        "partial_cast" => partial::cast,
        "scales_from_amax" => multi_tensor::scales_from_amax,
        "pad_groups" | "unpad_groups" => grouped::pad,
        "dropout_fwd" | "dropout_bwd" => dropout::dropout,
        "kv_cache_copy" => cache::append,
        "qkv_rope_fwd" | "qkv_rope_bwd" => rope::packed,
        "transpose" => |run, _| {
            run.call("nvte_transpose", args![input = run.data(tensor::X), transposed_output = run.data(tensor::Y)])
        },
        "amax_update" => cast::amax_update,
        "activation_fwd" => activation::forward,
        "activation_bwd" => activation::backward,
        "layernorm_fwd" | "rmsnorm_fwd" => norm::forward,
        "layernorm_bwd" | "rmsnorm_bwd" => norm::backward,
        "gemm" => gemm::single,
        "grouped_gemm" => |run, problem| {
            if problem[param::ON_DEVICE] { grouped::gemm(run, problem) } else { gemm::grouped(run, problem) }
        },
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

/// Refuses the ways to scale that several ops share, and that the library lacks.
pub fn require_known_form(problem: &Problem) -> Result<(), Stop> {
    let recipe = problem.get(param::RECIPE);
    require(recipe != Some("per_row"), "the C API has no recipe with one scale for each row")?;
    match problem.get(param::SCALE_ROUNDING) {
        Some(rule) if recipe == Some("mxfp4") => {
            require(rule == "even", "the library's MXFP4 has the `scale_rounding` even")
        }
        rule => require(
            rule.is_none_or(|rule| ["usual", "ceil"].contains(&rule)),
            "the library's MXFP8 rounds its scales up",
        ),
    }
}
