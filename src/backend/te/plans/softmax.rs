//! Softmax. Each kind of mask has functions of its own.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};

use crate::backend::Stop;
use crate::backend::te::arguments::{args, if_any};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;

/// The start of the functions' names, and the shape under which they take the scores.
fn functions_and_shape(problem: &Problem) -> Result<(&'static str, Vec<usize>), Stop> {
    let [batch, heads, sq, sk] = [dim::BATCH, dim::HEADS, dim::SQ, dim::SK].map(|dim| problem[dim]);
    let mut dtypes = problem.dtypes().map(|(_, dtype)| dtype);
    require(dtypes.next() == dtypes.next(), "the C API's softmax has one dtype for all its tensors")?;
    let name = match problem[param::MASK] {
        "none" => "nvte_scaled_softmax",
        "arbitrary" => "nvte_scaled_masked_softmax",
        "causal_bottom_right" => "nvte_scaled_aligned_causal_masked_softmax",
        _ => {
            require(sq == sk, "the C API's top-left causal softmax takes square scores")?;
            return Ok(("nvte_scaled_upper_triang_masked_softmax", vec![batch * heads, sq, sk]));
        }
    };
    Ok((name, vec![batch, heads, sq, sk]))
}

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let ((name, mut shape), mut mask) = (functions_and_shape(problem)?, run.data(tensor::MASK));
    // Its mask has no axis for heads, so one that differs by head makes each head a batch.
    if let Some(mask) = mask.as_mut().filter(|mask| mask.shape == shape) {
        shape = vec![shape[0] * shape[1], 1, shape[2], shape[3]];
        mask.shape = shape.clone();
    }
    let fits = mask.as_ref().is_none_or(|mask| mask.shape[1..3] == [1, shape[2]]);
    require(fits, "the C API's softmax takes a mask for each query, and shares it only among heads or by all")?;
    let [x, y] = [tensor::X, tensor::Y].map(|name| run.shaped(name, &shape));
    let args = args![input = x, mask = if_any(mask), softmax_results = y, scale_factor = problem[param::SCALE]];
    run.call(&format!("{name}_forward"), args)
}

pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (name, shape) = functions_and_shape(problem)?;
    let [dy, y, dx] = [tensor::DY, tensor::Y, tensor::DX].map(|name| run.shaped(name, &shape));
    let args = args![incoming_grads = dy, softmax_results = y, output_grads = dx, scale_factor = problem[param::SCALE]];
    run.call(&format!("{name}_backward"), args)
}
