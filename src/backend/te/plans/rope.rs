//! Rotary position embedding.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};

use crate::backend::Stop;
use crate::backend::parameters::rotary_channels;
use crate::backend::te::arguments::{args, if_any, named};
use crate::backend::te::run::Run;
use crate::backend::te::tensors::absent;

pub fn rope(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let [seq, batch, heads, dim] = [dim::SEQ, dim::BATCH, dim::HEADS, dim::DIM].map(|name| problem[name]);
    let (format, token) = (problem[param::FORMAT], heads * dim);
    let (position_stride, sequence_stride) =
        if format == "sbhd" { (batch * token, token) } else { (token, seq * token) };
    let [source, result] = [problem.op.slots()[0].name, problem.op.outputs()[0]].map(|name| run.data(name));
    let args = args![
        input | output_grads = source,
        output | input_grads = result,
        cu_seqlens = absent(),
        freqs = run.data(tensor::FREQS),
        start_positions = if_any(run.data(tensor::START_POSITIONS)),
        qkv_format = named(format!("NVTE_{}", format.to_uppercase())),
        interleaved = problem[param::INTERLEAVED],
        cp_size = 1_usize,
        cp_rank = 0_usize,
        s = seq,
        b = batch,
        h = heads,
        d = dim,
        d2 = rotary_channels(problem),
        stride_s_or_t = position_stride,
        stride_b = sequence_stride,
        stride_h = dim,
        stride_d = 1_usize,
    ];
    run.call(if problem.op.traits().is_backward { "nvte_fused_rope_backward" } else { "nvte_fused_rope_forward" }, args)
}
