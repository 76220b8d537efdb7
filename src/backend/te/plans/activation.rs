//! The activations. Each has functions of its own name.

use te_check_references::Problem;
use te_check_references::ops::cast::{DX, Y};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::scaling::Recipe;

use super::quantized::Target;
use crate::backend::Stop;
use crate::backend::parameters::Activation;
use crate::backend::te::arguments::args;
use crate::backend::te::run::Run;

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let y = Target::fused(run, problem, Y, problem[dim::COLS], true)?;
    run.call(&format!("nvte_{}", problem[param::ACT]), args![input = run.data(tensor::X), output = y.operand.clone()])?;
    y.finish(run)
}

pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (act, gated) = (problem[param::ACT], Activation::of(problem).gated);
    let target = Target::fused(run, problem, DX, problem[dim::COLS] * if gated { 2 } else { 1 }, true)?;
    let (dy, x, dx) = (run.data(tensor::DY), run.data(tensor::X), target.operand.clone());
    if gated && Recipe::of(problem) == Recipe::Delayed && problem[param::DIRECTION] == "both" {
        run.call(&format!("nvte_d{act}_cast_transpose"), args![input = dy, act_input = x, output = dx])?;
    } else {
        run.call(&format!("nvte_d{act}"), args![grad = dy, input = x, output = dx])?;
    }
    target.finish(run)
}
