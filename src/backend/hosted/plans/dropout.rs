//! `dropout_fwd` and `dropout_bwd`, and the mask that attention draws.

use te_check_references::Problem;
use te_check_references::ops::keys::{param, tensor};

use super::{Args, Launcher, Stop, matrix_dims};

const FILE: &str = "dropout.cu";

/// Fills the output `keep`, which has these rows and columns.
pub fn draw_mask(run: &mut Launcher, problem: &Problem, rows: usize, cols: usize) -> Result<(), Stop> {
    let kernel = run.kernel(FILE, "DropoutMask", &[])?;
    let args =
        Args::default().matrix(run.view(tensor::KEEP)).pointer(run.view(tensor::RNG_STATE)).size(rows).size(cols);
    run.launch(&kernel, kernel.tiles(rows, cols), args.float(problem[param::DROPOUT]))
}

pub fn dropout(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let ((rows, cols), source) = (matrix_dims(problem), problem.op.slots()[0].name);
    if !problem.op.traits().is_backward {
        draw_mask(run, problem, rows, cols)?;
    }
    let kernel = run.kernel(FILE, "ApplyMask", &[&problem.dtype(source)])?;
    let args = [source, tensor::KEEP, problem.op.outputs()[0]]
        .map(|name| run.view(name))
        .into_iter()
        .fold(Args::default(), Args::matrix);
    run.launch(&kernel, kernel.tiles(rows, cols), args.size(rows).size(cols).float(problem[param::DROPOUT]))
}
