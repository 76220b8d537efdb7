//! LayerNorm and RMSNorm. RMSNorm's functions are LayerNorm's without `beta`, `mu` and `dbeta`.

use te_check_references::Problem;
use te_check_references::ops::cast::Y;
use te_check_references::ops::keys::{dim, param, tensor};

use super::quantized::Target;
use crate::backend::Stop;
use crate::backend::te::arguments::{Arg, args};
use crate::backend::te::run::Run;

/// Those of the named tensors that this norm has.
fn tensors(run: &Run, names: &[&str]) -> Vec<Arg> {
    names.iter().filter_map(|name| run.data(name)).map(Arg::from).collect()
}

/// Appends the arguments with which all four functions end, and calls the problem's function.
///
/// # Safety
/// `args` must be that function's parameters before its workspace.
unsafe fn call(run: &mut Run, problem: &Problem, mut args: Vec<Arg>) -> Result<(), Stop> {
    args.extend(args![Arg::Workspace, run.queue.multiprocessors, problem[param::ZERO_CENTERED_GAMMA], Arg::Stream]);
    // SAFETY: the caller vouches for its arguments, and normalization.h declares the others for each of these functions.
    unsafe { run.call(&format!("nvte_{}", problem.op.name()), args) }
}

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let y = Target::fused(run, problem, Y, problem[dim::COLS], false)?;
    let (inputs, statistics) =
        (tensors(run, &[tensor::X, tensor::GAMMA, tensor::BETA]), tensors(run, &[tensor::MU, tensor::RSIGMA]));
    // SAFETY: the arguments are those that normalization.h declares.
    unsafe { call(run, problem, [inputs, args![problem[param::EPS], y.operand.clone()], statistics].concat()) }?;
    y.finish(run)
}

pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    // SAFETY: the arguments are those that normalization.h declares.
    unsafe {
        call(
            run,
            problem,
            tensors(
                run,
                &[
                    tensor::DY,
                    tensor::X,
                    tensor::MU,
                    tensor::RSIGMA,
                    tensor::GAMMA,
                    tensor::DX,
                    tensor::DGAMMA,
                    tensor::DBETA,
                ],
            ),
        )
    }
}
