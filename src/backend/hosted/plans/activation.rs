//! `activation_fwd` and `activation_bwd`.

use te_check_references::Problem;
use te_check_references::ops::cast::{DX, Names, Y};
use te_check_references::ops::keys::{dim, tensor};

use super::cast::{self, Source};
use super::{Args, Launcher, Stop};
use crate::backend::parameters::Activation;

const FILE: &str = "activation.cu";

/// Appends `gate_offset` and `act`.
fn with_function(fields: Args, problem: &Problem, act: Activation) -> Args {
    fields.size(if act.gated { problem[dim::COLS] } else { 0 }).int(act.function as i32)
}

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let act = Activation::of(problem);
    let fields = with_function(Args::default().matrix(run.view(tensor::X)), problem, act);
    cast::launch(
        run,
        problem,
        Source { file: FILE, kernel: "ActivationForward", types: &[&problem.dtype(tensor::X)], fields },
        Y,
    )
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    gradient(run, problem, Activation::of(problem), DX)
}

pub fn gradient(run: &mut Launcher, problem: &Problem, act: Activation, names: Names) -> Result<(), Stop> {
    let fields = with_function(Args::default().matrix(run.view(tensor::X)).matrix(run.view(tensor::DY)), problem, act);
    let kernel = if act.gated { "GatedBackward" } else { "ActivationBackward" };
    cast::launch(run, problem, Source { file: FILE, kernel, types: &[&problem.dtype(tensor::X)], fields }, names)
}
