//! For each op, the kernels to launch and their arguments. One plan serves every device.

mod activation;
mod attention;
mod cache;
mod cast;
mod cross_entropy;
mod dropout;
mod gemm;
mod kept_rows;
mod moe;
mod multi_tensor;
mod norm;
mod partial;
mod quantize;
mod regroup;
mod rope;
mod scales;
mod softmax;

use te_check_references::ops::keys::{dim, tensor};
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
        "swizzle_scales" => |run, problem| quantize::swizzle_scales(run, problem, "SwizzleScales"),
        "unswizzle_scales" => |run, problem| quantize::swizzle_scales(run, problem, "UnswizzleScales"),
        "block_scales_to_mxfp8" => quantize::block_scales_to_mxfp8,
        "partial_amax" => partial::amax,
        "partial_cast" => partial::cast,
        "scales_from_amax" => partial::scales,
        "pad_groups" | "unpad_groups" | "sort_chunks" | "sort_chunks_bwd" => regroup::move_groups,
        "dropout_fwd" | "dropout_bwd" => dropout::dropout,
        "kv_cache_copy" => cache::append,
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
        "rope_fwd" | "rope_bwd" | "qkv_rope_fwd" | "qkv_rope_bwd" => rope::rotate,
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
    clear_rows(run, buffer, Dtype::U8, 1, bytes)
}

/// Zeroes a matrix, and leaves the gaps between its rows alone.
fn clear_rows(run: &mut Launcher, matrix: View, dtype: Dtype, rows: usize, cols: usize) -> Result<(), Stop> {
    let (kernel, bytes) = (run.kernel("clear.cu", "Clear", &[&"u8"])?, dtype.bytes(cols));
    let args = Args::default().pointer(matrix).size(dtype.bytes(matrix.stride)).size(rows).size(bytes);
    run.launch(&kernel, kernel.tiles(rows, bytes), args)
}

/// Adds up partial sums into the output `dbias`. Each group has so many rows of them, and `cols` sums of its own.
fn finish_group_sums(
    run: &mut Launcher,
    mut partial: View,
    bands: impl Iterator<Item = usize>,
    cols: usize,
    dtype: Dtype,
) -> Result<(), Stop> {
    for (group, bands) in bands.enumerate() {
        let sums = run.view(tensor::DBIAS).advanced(dtype, group * cols);
        finish_column_sums(run, [(partial, sums), Default::default()], bands, cols, dtype)?;
        partial = partial.advanced(Dtype::F32, bands * partial.stride);
    }
    Ok(())
}

/// Adds up two pairs of `[bands, cols]` partial sums and their output, in one launch. The second may be absent.
fn finish_column_sums(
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
