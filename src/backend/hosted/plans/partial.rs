//! The steps of a block cast for a rank that holds a slice of a weight.

use te_check_references::Problem;
use te_check_references::ops::keys::{param, tensor};
use te_check_references::ops::multi_tensor::ranges;
use te_check_references::ops::partial::Slice;
use te_check_references::ops::scaling::Recipe;

use super::scales::blocks_type;
use super::{Args, Launcher, Stop};

const FILE: &str = "partial.cu";

/// The fields of `Slice`.
fn fields(run: &Launcher, Slice { start, length, cols, block: [high, wide], .. }: Slice) -> Args {
    [start, length, cols, high, wide].into_iter().fold(Args::default().pointer(run.view(tensor::X)), Args::size)
}

pub fn amax(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let slice @ Slice { grid: [down, across], .. } = Slice::of(problem);
    let kernel = run.kernel(FILE, "PartialAmax", &[&problem.dtype(tensor::X), &problem.dtype(tensor::AMAX)])?;
    run.launch(
        &kernel,
        kernel.bands(down * across),
        fields(run, slice).matrix(run.view(tensor::AMAX)).size(down).size(across),
    )
}

pub fn cast(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (slice, kernel) =
        (Slice::of(problem), run.kernel(FILE, "PartialCast", &[&problem.dtype(tensor::X), &problem.dtype(tensor::Y)])?);
    run.launch(
        &kernel,
        kernel.bands(slice.length),
        fields(run, slice).matrix(run.view(tensor::SCALE)).pointer(run.view(tensor::Y)),
    )
}

pub fn scales(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (count, blocks) = (ranges(problem).last().map_or(0, |last| last.end), blocks_type(Recipe::of(problem)));
    let kernel =
        run.kernel(FILE, "ScalesFromAmax", &[&problem.dtype(tensor::AMAX), &problem.dtype(tensor::FP8), &blocks])?;
    let args = [tensor::AMAX, tensor::SCALE, tensor::SCALE_INV]
        .map(|name| run.view(name))
        .into_iter()
        .fold(Args::default(), Args::pointer);
    run.launch(
        &kernel,
        kernel.bands(count),
        args.size(count).float(problem[param::AMAX_EPSILON]).int(problem[param::POW2]),
    )
}
