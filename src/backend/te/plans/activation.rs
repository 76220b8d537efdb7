//! The activations. Each has functions of its own name.

use te_check_references::Problem;
use te_check_references::ops::cast::{DX, Y};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::scaling::Recipe;

use super::quantized::Target;
use crate::backend::Stop;
use crate::backend::parameters::Activation;
use crate::backend::te::arguments::{Arg, args};
use crate::backend::te::run::Run;

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let y = Target::fused(run, problem, Y, problem[dim::COLS], true)?;
    // SAFETY: the arguments are those that activation.h declares.
    unsafe {
        run.call(&format!("nvte_{}", problem[param::ACT]), args![run.data(tensor::X), y.operand.clone(), Arg::Stream])
    }?;
    y.finish(run)
}

pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let gated = Activation::of(problem).gated;
    let dx = Target::fused(run, problem, DX, problem[dim::COLS] * if gated { 2 } else { 1 }, true)?;
    let transposes = gated && Recipe::of(problem) == Recipe::Delayed && problem[param::DIRECTION] == "both";
    let function = format!("nvte_d{}{}", problem[param::ACT], if transposes { "_cast_transpose" } else { "" });
    // SAFETY: the arguments are those that activation.h and transpose.h declare.
    unsafe { run.call(&function, args![run.data(tensor::DY), run.data(tensor::X), dx.operand.clone(), Arg::Stream]) }?;
    dx.finish(run)
}
