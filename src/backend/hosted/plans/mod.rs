//! For each op, the kernels to launch and their arguments. One plan serves every device.

mod activation;
mod attention;
mod cast;
mod cross_entropy;
mod gemm;
mod kept_rows;
mod moe;
mod multi_tensor;
mod norm;
mod quantize;
mod rope;
mod scales;
mod softmax;

use te_check_references::ops::keys::dim;
use te_check_references::{Dtype, Problem};

use super::arguments::Args;
use super::launcher::{Launcher, NamedKernel};
use crate::backend::Stop;
use crate::backend::parameters::Router;
use crate::backend::staging::View;

pub type Plan = fn(&mut Launcher, &Problem) -> Result<(), Stop>;

pub fn find(op: &str) -> Option<Plan> {
    Some(match op {
        "quantize" => quantize::quantize,
        "grouped_quantize" => quantize::grouped,
        "multi_cast_transpose" => quantize::multi_cast_transpose,
        "swizzle_scales" => quantize::swizzle_scales,
        "dequantize" => quantize::dequantize,
        "transpose" => quantize::transpose,
        "amax_update" => quantize::amax_update,
        "activation_fwd" => activation::forward,
        "activation_bwd" => activation::backward,
        "layernorm_fwd" | "rmsnorm_fwd" => norm::forward,
        "layernorm_bwd" | "rmsnorm_bwd" => norm::backward,
        "gemm" | "grouped_gemm" => gemm::gemm,
        "attention_fwd" => attention::forward,
        "attention_bwd" => attention::backward,
        "softmax_fwd" => softmax::forward,
        "softmax_bwd" => softmax::backward,
        "rope_fwd" | "rope_bwd" => rope::rotate,
        "cross_entropy" => cross_entropy::whole,
        "cross_entropy_summary" => cross_entropy::summary,
        "cross_entropy_finish" => cross_entropy::finish,
        "router_fwd" => |run, problem| moe::router_forward(run, problem, Router::top_k(problem)),
        "router_scores_fwd" => |run, problem| moe::router_forward(run, problem, Router::dense(problem)),
        "router_bwd" => |run, problem| moe::router_backward(run, problem, Router::top_k(problem)),
        "router_scores_bwd" => |run, problem| moe::router_backward(run, problem, Router::dense(problem)),
        "router_aux_loss_fwd" => moe::aux_loss_forward,
        "router_aux_loss_bwd" => moe::aux_loss_backward,
        "permute" => moe::permute,
        "permute_bwd" | "unpermute" => moe::sum_rows,
        "unpermute_bwd" => moe::unpermute_backward,
        "scale" => multi_tensor::scale,
        "l2norm" => multi_tensor::l2norm,
        "adam" => multi_tensor::adam,
        "sgd" => multi_tensor::sgd,
        _ => return None,
    })
}

fn matrix_dims(problem: &Problem) -> (usize, usize) {
    (problem[dim::ROWS], problem[dim::COLS])
}

pub(super) fn clear(run: &mut Launcher, buffer: View, bytes: usize) -> Result<(), Stop> {
    let kernel = run.kernel("clear.cu", "Clear", &[&"u8"])?;
    run.launch(&kernel, kernel.tiles(1, bytes), Args::default().pointer(buffer).size(bytes))
}

/// Adds up the `[bands, cols]` partial sums into the output `name`.
fn finish_column_sums(
    run: &mut Launcher,
    partial: View,
    bands: usize,
    cols: usize,
    name: &str,
    dtype: Dtype,
) -> Result<(), Stop> {
    finish_column_sums_of(run, [(partial, run.view(name)), Default::default()], bands, cols, dtype)
}

/// The same for two pairs of partial sums and their output, in one launch. The second may be absent.
fn finish_column_sums_of(
    run: &mut Launcher,
    jobs: [(View, View); 2],
    bands: usize,
    cols: usize,
    dtype: Dtype,
) -> Result<(), Stop> {
    let kernel = run.kernel("column_sums.cu", "ColumnSums", &[&dtype])?;
    let args = jobs.iter().fold(Args::default(), |args, &(partial, sums)| args.matrix(partial).pointer(sums));
    run.launch(&kernel, kernel.tiles(1 + usize::from(jobs[1].1.is_present()), cols), args.size(bands).size(cols))
}
