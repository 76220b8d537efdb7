//! Scaled and masked softmax.

use te_check_references::Problem;

use super::{Args, Launcher, Named, Stop};

/// The kernel whose threads keep a row in their registers with the least waste, up to `most_runs` each.
fn kernel(
    run: &mut Launcher,
    problem: &Problem,
    name: &str,
    slots: [&str; 2],
    most_runs: usize,
) -> Result<Named, Stop> {
    let (whole_block, runs) = match problem.dim("sk") {
        ..=512 => (false, 2),
        513..=2048 => (false, most_runs),
        _ => (true, most_runs),
    };
    run.kernel("softmax.cu", name, &[&problem.dtype(slots[0]), &problem.dtype(slots[1]), &whole_block, &runs])
}

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let [batch, heads, sq, sk] = ["batch", "heads", "sq", "sk"].map(|name| problem.dim(name));
    let (mask, letters) = (run.view("mask"), problem.choice("mask_shape").as_bytes());
    let (mut strides, mut stride) = ([0; 3], mask.stride);
    for (axis, size) in [batch, heads, sq].into_iter().enumerate().rev().filter(|&(axis, _)| letters[axis] != b'1') {
        strides[axis] = stride;
        stride *= size;
    }
    let first_hidden = match problem.choice("mask") {
        "causal" => 1,
        // It reaches the kernel as a signed number.
        "causal_bottom_right" => (1 + sk).wrapping_sub(sq),
        _ => sk,
    };
    let (kernel, rows) = (kernel(run, problem, "SoftmaxForward", ["x", "y"], 8)?, batch * heads * sq);
    let args = Args::default().matrix(run.view("x")).matrix(run.view("y")).pointer(mask);
    let args = strides.into_iter().chain([rows, heads, sq, sk, first_hidden]).fold(args, Args::size);
    run.launch(&kernel, kernel.bands(rows), args.float(problem.number("scale")))
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let rows = problem.dim("batch") * problem.dim("heads") * problem.dim("sq");
    let kernel = kernel(run, problem, "SoftmaxBackward", ["y", "dy"], 4)?;
    let args = ["y", "dy", "dx"].map(|name| run.view(name)).into_iter().fold(Args::default(), Args::matrix);
    run.launch(&kernel, kernel.bands(rows), args.size(rows).size(problem.dim("sk")).float(problem.number("scale")))
}
