//! `activation_fwd` and `activation_bwd`.

use te_check_references::Problem;
use te_check_references::ops::cast::{DX, Names, Y};
use te_check_references::ops::keys::{dim, param, tensor};

use super::cast::{self, Source};
use super::{Args, Launcher, Stop, View, matrix_dims};
use crate::backend::parameters::Activation;

const FILE: &str = "activation.cu";

/// Appends `gate_offset` and `Function`.
fn with_function(fields: Args, problem: &Problem, act: Activation, row_scales: View) -> Args {
    let fields =
        fields.size(if act.gated { problem[dim::COLS] } else { 0 }).pointer(row_scales).int(act.function as i32);
    [param::LIMIT, param::ALPHA, param::LINEAR_OFFSET]
        .map(|key| problem.get(key).unwrap_or(0.0))
        .into_iter()
        .fold(fields, Args::float)
}

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let act = Activation::of(problem);
    let fields = with_function(Args::default().matrix(run.view(tensor::X)), problem, act, run.view(tensor::ROW_SCALES));
    cast::launch(
        run,
        problem,
        Source { file: FILE, kernel: "ActivationForward", types: &[&problem.dtype(tensor::X)], fields },
        Y,
    )
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (act, (rows, cols)) = (Activation::of(problem), matrix_dims(problem));
    if problem[param::ROW_SCALES] {
        let kernel = run.kernel(FILE, "RowScaleGradient", &[&problem.dtype(tensor::X)])?;
        let args = with_function(Args::default().matrix(run.view(tensor::X)), problem, act, View::default());
        let args = args.matrix(run.view(tensor::DY)).pointer(run.view(tensor::DROW_SCALES)).size(rows).size(cols);
        run.launch(&kernel, kernel.bands(rows), args)?;
    }
    gradient(run, problem, act, DX)
}

pub fn gradient(run: &mut Launcher, problem: &Problem, act: Activation, names: Names) -> Result<(), Stop> {
    let fields = with_function(
        Args::default().matrix(run.view(tensor::X)).matrix(run.view(tensor::DY)),
        problem,
        act,
        run.view(tensor::ROW_SCALES),
    );
    let kernel = if act.gated { "GatedBackward" } else { "ActivationBackward" };
    cast::launch(run, problem, Source { file: FILE, kernel, types: &[&problem.dtype(tensor::X)], fields }, names)
}
