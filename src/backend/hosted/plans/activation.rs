//! `activation_fwd` and `activation_bwd`.

use te_check_references::Problem;
use te_check_references::ops::activation::Activation;
use te_check_references::ops::cast::{DX, Names, Y};
use te_check_references::ops::keys::{dim, tensor};

use super::cast::{self, Source};
use super::{Args, Launcher, Stop};

const FILE: &str = "activation.cu";

/// Appends `gate_offset` and `act`, whose numbers are those of `Act`.
fn with_function(fields: Args, problem: &Problem, act: Activation, gated: bool) -> Args {
    fields.size(if gated { problem[dim::COLS] } else { 0 }).int(act as i32)
}

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (act, gated) = Activation::of(problem);
    let fields = with_function(Args::default().matrix(run.view(tensor::X)), problem, act, gated);
    cast::launch(
        run,
        problem,
        Source { file: FILE, kernel: "ActivationForward", types: &[&problem.dtype(tensor::X)], fields },
        Y,
    )
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (act, gated) = Activation::of(problem);
    gradient(run, problem, act, gated, DX)
}

pub fn gradient(run: &mut Launcher, problem: &Problem, act: Activation, gated: bool, names: Names) -> Result<(), Stop> {
    let fields =
        with_function(Args::default().matrix(run.view(tensor::X)).matrix(run.view(tensor::DY)), problem, act, gated);
    let kernel = if gated { "GatedBackward" } else { "ActivationBackward" };
    cast::launch(run, problem, Source { file: FILE, kernel, types: &[&problem.dtype(tensor::X)], fields }, names)
}
