//! Scaled and masked softmax.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};

use super::kept_rows::{KeptRows, has_whole_runs};
use super::{Args, Launcher, Stop};

const FILE: &str = "softmax.cu";

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let [batch, heads, sq, sk] = [dim::BATCH, dim::HEADS, dim::SQ, dim::SK].map(|name| problem[name]);
    let (mask, letters) = (run.view(tensor::MASK), problem[param::MASK_SHAPE].as_bytes());
    let (mut strides, mut stride) = ([0; 3], mask.stride);
    for (axis, size) in [batch, heads, sq].into_iter().enumerate().rev().filter(|&(axis, _)| letters[axis] != b'1') {
        strides[axis] = stride;
        stride *= size;
    }
    let first_hidden = match problem[param::MASK] {
        "causal" => 1,
        // It reaches the kernel as a signed number.
        "causal_bottom_right" => (1 + sk).wrapping_sub(sq),
        _ => sk,
    };
    let whole = has_whole_runs(run, problem, sk, &[tensor::X, tensor::Y, tensor::MASK]);
    // One instance serves all ragged rows.
    let masked = mask.is_present() || !whole;
    let kernel =
        run.kernel(FILE, "SoftmaxForward", &[&problem.dtype(tensor::X), &problem.dtype(tensor::Y), &whole, &masked])?;
    let kept = KeptRows::new(kernel, batch * heads * sq, sk);
    let args = Args::default().matrix(run.view(tensor::X)).matrix(run.view(tensor::Y)).pointer(mask);
    let args = strides.into_iter().chain([heads, sq, first_hidden]).fold(args, Args::size);
    kept.launch(run, kept.with_shape(args).float(problem[param::SCALE]))
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = (problem[dim::BATCH] * problem[dim::HEADS] * problem[dim::SQ], problem[dim::SK]);
    let tensors = [tensor::Y, tensor::DY, tensor::DX];
    let whole = has_whole_runs(run, problem, cols, &tensors);
    let kernel =
        run.kernel(FILE, "SoftmaxBackward", &[&problem.dtype(tensor::Y), &problem.dtype(tensor::DY), &whole])?;
    let kept = KeptRows::new(kernel, rows, cols);
    let args = tensors.map(|name| run.view(name)).into_iter().fold(Args::default(), Args::matrix);
    kept.launch(run, kept.with_shape(args).float(problem[param::SCALE]))
}
