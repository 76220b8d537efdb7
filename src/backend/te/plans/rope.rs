//! Rotary position embedding.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};

use crate::backend::Stop;
use crate::backend::parameters::rotary_channels;
use crate::backend::te::arguments::{Args, args, if_any, named};
use crate::backend::te::run::Run;

/// What all four functions take.
fn shared(run: &Run, problem: &Problem) -> Args {
    args![
        start_positions = if_any(run.data(tensor::START_POSITIONS)),
        qkv_format = named(format!("NVTE_{}", problem[param::FORMAT].to_uppercase())),
        interleaved = problem[param::INTERLEAVED],
        cp_size = problem[param::CP_RANKS],
        cp_rank = problem[param::CP_RANK],
        s = problem[dim::SEQ],
        b = problem[dim::BATCH],
        h = problem[dim::HEADS],
        d = problem[dim::DIM],
        d2 = rotary_channels(problem),
    ]
}

pub fn rope(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let [seq, batch, heads, dim] = [dim::SEQ, dim::BATCH, dim::HEADS, dim::DIM].map(|name| problem[name]);
    let token = heads * dim;
    let (position_stride, sequence_stride) = match problem[param::FORMAT] {
        "sbhd" => (batch * token, token),
        "bshd" => (token, seq * token),
        _ => (token, 0),
    };
    let [source, result] = [problem.op.slots()[0].name, problem.op.outputs()[0]].map(|name| run.data(name));
    let own = args![
        input | output_grads = source,
        output | input_grads = result,
        cu_seqlens = run.data(tensor::CU_SEQLENS),
        freqs = run.data(tensor::FREQS),
        stride_s_or_t = position_stride,
        stride_b = sequence_stride,
        stride_h = dim,
        stride_d = 1_usize,
    ];
    let function = if problem.op.traits().is_backward { "nvte_fused_rope_backward" } else { "nvte_fused_rope_forward" };
    run.call(function, [own, shared(run, problem)].concat())
}

pub fn packed(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (either, dim) = (|forward, backward| run.data(forward).or(run.data(backward)), problem[dim::DIM]);
    let own = args![
        qkv_input | qkv_grad_input = either(tensor::QKV, tensor::DQKV),
        q_out | q_grad_out = either(tensor::Q, tensor::DQ),
        k_out | k_grad_out = either(tensor::K, tensor::DK),
        v_out | v_grad_out = either(tensor::V, tensor::DV),
        q_freqs = run.data(tensor::FREQS),
        k_freqs = run.data(tensor::K_FREQS),
        qkv_split_arg_list_0 = problem[param::Q_PER_KV] as usize * dim,
        qkv_split_arg_list_1 = dim,
        qkv_split_arg_list_2 = dim,
    ];
    let function =
        if problem.op.traits().is_backward { "nvte_fused_qkv_rope_backward" } else { "nvte_fused_qkv_rope_forward" };
    run.call(function, [own, shared(run, problem)].concat())
}
