//! Rotary position embedding. One kernel serves both directions.

use te_check_references::Problem;
use te_check_references::ops::rope::rotary;

use super::{Args, Launcher, Stop};

pub fn rotate(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (source, target) = (problem.op.slots()[0].name, problem.op.outputs()[0]);
    let kernel = run.kernel("rope.cu", "Rope", &[&problem.dtype(source)])?;
    let args = [source, target, "freqs"].map(|name| run.view(name)).into_iter().fold(Args::default(), Args::matrix);
    let args = problem.dims().map(|(_, size)| size).fold(args.pointer(run.view("start_positions")), Args::size);
    let args = args.size(rotary(problem)).int(problem.choice("format") == "bshd").int(problem.flag("interleaved"));
    run.launch(&kernel, kernel.bands(problem.dim("seq") * problem.dim("batch")), args.int(source == "dy"))
}
