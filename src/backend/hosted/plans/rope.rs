//! Rotary position embedding. One kernel serves both directions.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};

use super::{Args, Launcher, Stop};
use crate::backend::parameters::rotary_channels;

pub fn rotate(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (source, target) = (problem.op.slots()[0].name, problem.op.outputs()[0]);
    let kernel = run.kernel("rope.cu", "Rope", &[&problem.dtype(source)])?;
    let args =
        [source, target, tensor::FREQS].map(|name| run.view(name)).into_iter().fold(Args::default(), Args::matrix);
    let args = problem.dims().map(|(_, size)| size).fold(args.pointer(run.view(tensor::START_POSITIONS)), Args::size);
    let args =
        args.size(rotary_channels(problem)).int(problem[param::FORMAT] == "bshd").int(problem[param::INTERLEAVED]);
    run.launch(
        &kernel,
        kernel.bands(problem[dim::SEQ] * problem[dim::BATCH]),
        args.int(problem.op.traits().is_backward),
    )
}
