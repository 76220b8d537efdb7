//! `quantize`, `dequantize`, `transpose` and `amax_update`.

use te_check_references::Problem;
use te_check_references::ops::cast::Y;

use super::cast::{self, Source};
use super::{Args, Launcher, Stop, activation, matrix_dims};

pub fn quantize(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    if let Ok(act) = problem.choice("dact").parse() {
        return activation::gradient(run, problem, act, false, Y);
    }
    let fields = Args::default().matrix(run.view("x"));
    cast::launch(
        run,
        problem,
        Source { file: "quantize.cu", kernel: "Quantize", types: &[&problem.dtype("x")], fields },
        Y,
    )
}

pub fn dequantize(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let kernel = run.kernel("quantize.cu", "Dequantize", &[&problem.dtype("x"), &problem.dtype("y")])?;
    let args = Args::default().matrix(run.view("x")).pointer(run.view("scale_inv")).matrix(run.view("y"));
    run.launch(&kernel, kernel.tiles(rows, cols), args.size(rows).size(cols))
}

pub fn transpose(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let kernel = run.kernel("transpose.cu", "Transpose", &[&format_args!("u{}", problem.dtype("x").bits())])?;
    let args = Args::default().matrix(run.view("x")).matrix(run.view("y")).size(rows).size(cols);
    run.launch(&kernel, kernel.tiles(rows, cols), args)
}

pub fn amax_update(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (length, scales) = (problem.dim("length"), problem.dim("scales"));
    let kernel = run.kernel("recipe.cu", "AmaxUpdate", &[&problem.dtype("fp8")])?;
    let args = Args::default().matrix(run.view("history")).pointer(run.view("scale")).size(length).size(scales);
    let args = args.int(problem.choice("algorithm") == "most_recent").int(problem.number("margin") as i32);
    run.launch(&kernel, kernel.tiles(1, scales), args)
}
