//! Block scales from one layout to another. Each function takes them as part of a quantized matrix, whose shape tells it what is
//! padding.

use te_check_references::ops::cast::Direction;
use te_check_references::ops::keys::{dim, tensor};
use te_check_references::ops::scaling::{Recipe, ScaleGrid, ScaleLayout};
use te_check_references::{Dtype, DtypeChoice, Problem};

use super::quantized::{Scales, require_swizzling, swizzle};
use crate::backend::Stop;
use crate::backend::te::arguments::args;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part};

/// A matrix whose scales are `x`, and `y` in their shape.
fn scaled_matrix(run: &mut Run, problem: &Problem) -> Result<(Operand, Data), Stop> {
    require_swizzling(run)?;
    let fp8 = DtypeChoice::E4m3.resolve(run.library.fp8);
    let (recipe, dtype) =
        if problem.dtype(tensor::X) == Dtype::E8m0 { (Recipe::Mxfp8, fp8) } else { (Recipe::Nvfp4, Dtype::E2m1) };
    let (rows, length) = (problem[dim::ROWS], problem[dim::COLS] * recipe.block().unwrap_or(1));
    let (lines, blocks) = ScaleGrid::new(recipe, ScaleLayout::Padded, rows, length).stored_shape();
    let x = Operand::scaled_by(recipe).with(Part::Data, run.scratch("quantized data", dtype, &[rows, length])?);
    Ok((x.with(Part::ScaleInv, run.piece(tensor::X, 0, &[lines, blocks])?), run.piece(tensor::Y, 0, &[lines, blocks])?))
}

pub fn swizzle_scales(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (x, y) = scaled_matrix(run, problem)?;
    swizzle(run, x, Direction::Rowwise, y)
}

pub fn unswizzle_scales(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (x, y) = scaled_matrix(run, problem)?;
    let (output, input) = (x.clone().with(Part::ScaleInv, y), Operand { swizzled: true, ..x });
    run.call("nvte_unswizzle_scaling_factors", args![input = input, output = output])
}

pub fn block_scales_to_mxfp8(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    require_swizzling(run)?;
    let (rows, cols, recipe) = (problem[dim::ROWS], problem[dim::COLS], Recipe::of(problem));
    let data = run.scratch("quantized data", DtypeChoice::E4m3.resolve(run.library.fp8), &[rows, cols])?;
    let grid = ScaleGrid::new(recipe, ScaleLayout::Logical, rows, cols);
    let scales = Scales { name: tensor::X, start: 0, recipe, grid, direction: Direction::Rowwise }.stage(run, false)?;
    let input = Operand::scaled_by(recipe).with(Part::Data, data.clone()).with(Part::ScaleInv, scales);
    let shape: [usize; 2] = ScaleGrid::new(Recipe::Mxfp8, ScaleLayout::Swizzled, rows, cols).stored_shape().into();
    let output = Operand { swizzled: true, ..Operand::scaled_by(Recipe::Mxfp8) };
    let output = output.with(Part::Data, data).with(Part::ScaleInv, run.shaped(tensor::Y, &shape));
    run.call("nvte_swizzle_block_scaling_to_mxfp8_scaling_factors", args![input = input, output = output])
}
