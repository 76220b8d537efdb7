//! Rotary position embedding. One kernel serves both directions, and each part of a packed tensor.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::rope::{HeadPlace, Heads, heads};

use super::{Args, Launcher, Stop, View};
use crate::backend::parameters::rotary_channels;

pub fn rotate(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let [seq, batch, dim] = [dim::SEQ, dim::BATCH, dim::DIM].map(|name| problem[name]);
    let (dtype, format) = (problem.dtype(problem.op.slots()[0].name), problem[param::FORMAT]);
    let kernel = run.kernel("rope.cu", "Rope", &[&dtype, &problem.has(param::Q_PER_KV)])?;
    let tokens = if format == "thd" { seq } else { seq * batch };
    for Heads { from, to, count, freqs } in heads(problem) {
        let with_rows = |args: Args, HeadPlace { name, packed_after }| {
            let first = run.view(name).advanced(dtype, packed_after.unwrap_or(0) * dim);
            args.matrix(first).size(packed_after.map_or(1, |_| count)).size(dim)
        };
        let args = with_rows(with_rows(Args::default(), from), to)
            .matrix(freqs.map_or(View::default(), |name| run.view(name)));
        let args =
            args.pointer(run.view(tensor::CU_SEQLENS)).pointer(run.view(tensor::START_POSITIONS)).size(seq).size(batch);
        let args = args.int(format == "bshd").int(problem[param::CP_RANKS] as i32).int(problem[param::CP_RANK] as i32);
        let args =
            args.size(tokens).size(problem[dim::HEADS] * count).size(freqs.map_or(0, |_| rotary_channels(problem)));
        run.launch(
            &kernel,
            kernel.bands(tokens),
            args.int(problem[param::INTERLEAVED]).int(problem.op.traits().is_backward),
        )?;
    }
    Ok(())
}
