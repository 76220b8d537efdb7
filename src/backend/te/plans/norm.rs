//! LayerNorm and RMSNorm. RMSNorm's functions are LayerNorm's without `beta`, `mu` and `dbeta`.

use te_check_references::Problem;
use te_check_references::ops::cast::Y;
use te_check_references::ops::keys::{dim, param, tensor};

use super::quantized::Target;
use crate::backend::Stop;
use crate::backend::te::arguments::{Arg, Args, args, if_any};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;

/// Adds the arguments that all four functions have, and calls the problem's function.
fn call(run: &mut Run, problem: &Problem, own: Args) -> Result<(), Stop> {
    require(!problem.is_on(param::L2) && !problem.is_on(param::NO_BETA), "the C API's norms have all their weights")?;
    let shared = args![
        x = run.data(tensor::X),
        gamma = run.data(tensor::GAMMA),
        mu = if_any(run.data(tensor::MU)),
        rsigma = run.data(tensor::RSIGMA),
        workspace = Arg::Workspace,
        multiprocessorCount = run.queue.multiprocessors,
        zero_centered_gamma = problem[param::ZERO_CENTERED_GAMMA],
    ];
    let adds = problem[param::RESIDUAL];
    require(
        !adds || problem.op.name() == "rmsnorm_bwd",
        "the C API adds a residual only after RMSNorm's backward pass",
    )?;
    run.call(&format!("nvte_{}{}", problem.op.name(), if adds { "_add" } else { "" }), [own, shared].concat())
}

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (y, beta) = (Target::fused(run, problem, Y, problem[dim::COLS], false)?, if_any(run.data(tensor::BETA)));
    call(run, problem, args![beta = beta, epsilon = problem[param::EPS], z = y.operand.clone()])?;
    y.finish(run)
}

pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let [dy, dx, dgamma, dbeta] = [tensor::DY, tensor::DX, tensor::DGAMMA, tensor::DBETA].map(|name| run.data(name));
    call(
        run,
        problem,
        args![dz = dy, dx = dx, dgamma = dgamma, dbeta = if_any(dbeta), add = if_any(run.data(tensor::DRESIDUAL))],
    )
}
