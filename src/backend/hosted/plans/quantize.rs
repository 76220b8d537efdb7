//! The casts, and the steps around them.

use te_check_references::ops::cast::{Direction, Y};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::multi_cast_transpose::shapes;
use te_check_references::ops::scaling::{Recipe, ScaleGrid, ScaleLayout, groups};
use te_check_references::{Dtype, Problem};

use super::cast::{Source, Stage, Targets, amaxes};
use super::scales::{blocks_type, with_block_scales};
use super::{Args, Launcher, Stop, View, activation, matrix_dims};
use crate::backend::parameters::Activation;

const FILE: &str = "quantize.cu";

fn plain_stage<'a>(run: &mut Launcher, problem: &'a Problem) -> Result<Stage<'a>, Stop> {
    let fields = Args::default().matrix(run.view(tensor::X));
    let in_squares = problem[param::RECIPE] == "block_128x128" && !problem.is_on(param::DBIAS);
    let kernel = if in_squares { "QuantizeSquares" } else { "Quantize" };
    Stage::new(run, problem, Source { file: FILE, kernel, types: &[&problem.dtype(tensor::X)], fields }, Y)
}

pub fn quantize(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    match Activation::named(problem[param::DACT]) {
        Some(act) => activation::gradient(run, problem, act, Y),
        None => plain_stage(run, problem)?.launch_all(run, Y),
    }
}

pub fn grouped(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let mut stage = plain_stage(run, problem)?;
    stage.launch_all(run, Y)?;
    if !run.view(tensor::LAYOUT_ALONE).is_present() {
        return Ok(());
    }
    // Each group goes through the single-tensor cast as well, which reports a layout of its own.
    let ((rows, cols), recipe, x) = (matrix_dims(problem), Recipe::of(problem), run.view(tensor::X));
    for (index, group) in groups(problem, rows).into_iter().enumerate() {
        let amax = amaxes(run).map(|amax| amax.advanced(Dtype::F32, index));
        let mut to = Targets {
            amax,
            layout_report: run.view(tensor::LAYOUT_ALONE).advanced(Dtype::I32, index),
            ..Targets::default()
        };
        for &direction in Direction::of(problem) {
            let (lines, length) = direction.oriented(group.len(), cols);
            let scales = ScaleGrid::stated(problem, recipe, lines, length).stored_len();
            to.data[direction as usize] =
                run.staging.workspace("a group's data", problem.dtype(tensor::Y), lines, length)?;
            to.scale_inv[direction as usize] =
                run.staging.workspace("a group's scales", recipe.scale_dtype(), 1, scales)?;
        }
        stage.fields = Args::default().matrix(x.advanced(problem.dtype(tensor::X), group.start * x.stride));
        stage.groups = (vec![group.len()], View::default());
        stage.launch_blocks(run, to)?;
    }
    Ok(())
}

pub fn multi_cast_transpose(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let kernel = run.kernel(FILE, "MultiCastTranspose", &[&problem.dtype(tensor::X), &problem.dtype(tensor::Y)])?;
    let tensors = [tensor::X, tensor::SHAPES, tensor::SCALE, tensor::Y, tensor::Y_T, tensor::AMAX, tensor::SCALE_INV]
        .map(|name| run.view(name));
    let blocks = shapes(problem).into_iter().map(|(rows, cols)| kernel.tiles(rows, cols)).sum();
    if blocks == 0 {
        Ok(())
    } else {
        run.launch(&kernel, blocks, tensors.into_iter().fold(Args::default(), Args::pointer))
    }
}

pub fn dequantize(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let ((rows, cols), recipe, dtype) = (matrix_dims(problem), Recipe::of(problem), problem.dtype(tensor::Y));
    let kernel = run.kernel(FILE, "Dequantize", &[&problem.dtype(tensor::X), &dtype, &blocks_type(recipe)])?;
    let turned = problem[param::DIRECTION] == "colwise";
    let y = if turned { run.staging.workspace("untransposed y", dtype, rows, cols)? } else { run.view(tensor::Y) };
    let grid = recipe.block().map(|_| ScaleGrid::stated(problem, recipe, rows, cols));
    let args = with_block_scales(Args::default().matrix(run.view(tensor::X)), run.view(tensor::SCALE_INV), grid);
    run.launch(
        &kernel,
        kernel.tiles(rows, cols),
        args.pointer(run.view(tensor::AMAX)).matrix(y).size(rows).size(cols),
    )?;
    if turned { transpose_into_y(run, problem, y, dtype) } else { Ok(()) }
}

pub fn swizzle_scales(run: &mut Launcher, problem: &Problem, kernel: &str) -> Result<(), Stop> {
    let (lines, blocks) = matrix_dims(problem);
    let kernel = run.kernel("swizzle.cu", kernel, &[&"u8"])?;
    let args = Args::default().pointer(run.view(tensor::X)).pointer(run.view(tensor::Y)).size(lines).size(blocks);
    run.launch(&kernel, kernel.tiles(lines, blocks), args)
}

pub fn block_scales_to_mxfp8(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let ((rows, cols), kernel) = (matrix_dims(problem), run.kernel("swizzle.cu", "BlockScalesToMx", &[])?);
    let grid = ScaleGrid::new(Recipe::of(problem), ScaleLayout::Logical, rows, cols);
    let args = with_block_scales(Args::default(), run.view(tensor::X), Some(grid)).pointer(run.view(tensor::Y));
    run.launch(&kernel, kernel.tiles(rows, cols), args.size(rows).size(cols))
}

pub fn transpose(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    transpose_into_y(run, problem, run.view(tensor::X), problem.dtype(tensor::X))
}

fn transpose_into_y(run: &mut Launcher, problem: &Problem, source: View, dtype: Dtype) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let kernel = run.kernel("transpose.cu", "Transpose", &[&format_args!("u{}", dtype.bits())])?;
    run.launch(
        &kernel,
        kernel.tiles(rows, cols),
        Args::default().matrix(source).matrix(run.view(tensor::Y)).size(rows).size(cols),
    )
}

pub fn amax_update(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (length, scales) = (problem[dim::LENGTH], problem[dim::SCALES]);
    let kernel = run.kernel("recipe.cu", "AmaxUpdate", &[&problem.dtype(tensor::FP8)])?;
    let args =
        Args::default().matrix(run.view(tensor::HISTORY)).pointer(run.view(tensor::SCALE)).size(length).size(scales);
    let args = args.int(problem[param::ALGORITHM] == "most_recent").int(problem[param::MARGIN] as i32);
    run.launch(&kernel, kernel.tiles(1, scales), args)
}
