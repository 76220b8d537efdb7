//! Rotary position embedding.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};

use crate::backend::Stop;
use crate::backend::parameters::rotary_channels;
use crate::backend::te::arguments::{Arg, args, since};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::absent;

/// The release from which the backward function takes `start_positions`.
const BACKWARD_STARTS: u32 = 10;

pub fn rope(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let [seq, batch, heads, dim] = [dim::SEQ, dim::BATCH, dim::HEADS, dim::DIM].map(|name| problem[name]);
    let (function, starts) = match problem.op.traits().is_backward {
        false => ("nvte_fused_rope_forward", run.data(tensor::START_POSITIONS).into()),
        true => ("nvte_fused_rope_backward", since(BACKWARD_STARTS, run.data(tensor::START_POSITIONS))),
    };
    if matches!(starts, Arg::Since(..)) && problem[param::START_POSITIONS] {
        require(
            run.library.release.is_from(BACKWARD_STARTS, function)?,
            "its backward takes `start_positions` from 2.10",
        )?;
    }
    // `NVTE_QKV_Format`, and the strides of a position and of a sequence.
    let (format, strides) = match problem[param::FORMAT] {
        "sbhd" => (0usize, args![batch * heads * dim, heads * dim]),
        _ => (1, args![heads * dim, seq * heads * dim]),
    };
    let [source, result] = [problem.op.slots()[0].name, problem.op.outputs()[0]].map(|name| run.data(name));
    let (context_ranks, context_rank) = (1usize, 0usize);
    let args = [
        args![source, absent(), run.data(tensor::FREQS), starts, result, format, problem[param::INTERLEAVED]],
        args![context_ranks, context_rank, seq, batch, heads, dim, rotary_channels(problem)],
        strides,
        args![dim, 1usize, Arg::Stream],
    ];
    // SAFETY: the arguments are those that fused_rope.h declares.
    unsafe { run.call(function, args.concat()) }
}
