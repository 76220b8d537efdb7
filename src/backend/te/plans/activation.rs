//! The activations. Each has functions of its own name.

use te_check_references::Problem;
use te_check_references::ops::cast::{DX, Y};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::scaling::Recipe;

use super::quantized::Target;
use crate::backend::Stop;
use crate::backend::parameters::Activation;
use crate::backend::te::arguments::{Args, args, if_any};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;

/// The function's name and the arguments of its form. `direction` is `d` for a gradient, and otherwise empty.
fn function(run: &Run, problem: &Problem, direction: &str) -> Result<(String, Args), Stop> {
    let (act, mut own) = (problem[param::ACT], Args::new());
    require(!act.ends_with("_erf"), "the library's GELU is the tanh form")?;
    let mut name = format!("{direction}{act}");
    if act == "clamped_swiglu" {
        name = format!("clamped_{direction}swiglu");
        own.extend(args![limit = problem[param::LIMIT], alpha = problem[param::ALPHA]]);
        if problem[param::ROW_SCALES] || problem[param::LINEAR_OFFSET] != 1.0 {
            own.extend(args![glu_linear_offset = problem[param::LINEAR_OFFSET]]);
            name += if problem[param::ROW_SCALES] { "" } else { "_v2" };
        }
    }
    if problem[param::ROW_SCALES] {
        require(
            ["swiglu", "clamped_swiglu", "srelu"].contains(&act),
            "the library scales the rows of SwiGLU and squared ReLU alone",
        )?;
        require(problem.dtype(problem.op.outputs()[0]).bits() > 8, "the library's scaled activations do not quantize")?;
        name = format!("scaled_{name}");
        own.extend(args![act_scales = run.data(tensor::ROW_SCALES)]);
        own.extend((act != "srelu").then(|| args![glu_interleave_size = 0_usize]).into_iter().flatten());
    }
    Ok((format!("nvte_{name}"), own))
}

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (name, own) = function(run, problem, "")?;
    let y = Target::fused(run, problem, Y, problem[dim::COLS], true)?;
    run.call(&name, [own, args![input = run.data(tensor::X), output = y.operand.clone()]].concat())?;
    y.finish(run)
}

pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let ((name, mut own), gated) = (function(run, problem, "d")?, Activation::of(problem).gated);
    let target = Target::fused(run, problem, DX, problem[dim::COLS] * if gated { 2 } else { 1 }, true)?;
    let (dy, x, dx) = (run.data(tensor::DY), run.data(tensor::X), target.operand.clone());
    let has_fused_transpose = gated && !["glu", "clamped_swiglu"].contains(&problem[param::ACT]);
    if has_fused_transpose && Recipe::of(problem) == Recipe::Delayed && problem[param::DIRECTION] == "both" {
        run.call(&format!("{name}_cast_transpose"), args![input = dy, act_input = x, output = dx])?;
    } else {
        own.extend(args![
            grad = dy,
            input = x,
            output | grad_input = dx,
            grad_act_scales = if_any(run.data(tensor::DROW_SCALES))
        ]);
        run.call(&name, own)?;
    }
    target.finish(run)
}
