//! The arguments that describe scales to `kernels/common/scales.h`.

use te_check_references::ops::scaling::{Recipe, ScaleGrid, ScaleLayout};

use super::{Args, View};

/// The kernels' name for a recipe.
pub fn blocks_type(recipe: Recipe) -> &'static str {
    match recipe {
        Recipe::Delayed | Recipe::Current => "PerTensor",
        Recipe::Block1d | Recipe::Block2d => "F32Blocks",
        Recipe::PerRow => "RowScales",
        Recipe::Mxfp8 | Recipe::Mxfp8Tiles | Recipe::Mxfp4 => "MxBlocks",
        Recipe::Nvfp4 | Recipe::Nvfp4Tiles => "NvBlocks",
        Recipe::Nvfp4ByRow => "NvRowBlocks",
        Recipe::Nvfp4Fnuz => "NvFnuzBlocks",
    }
}

/// Appends `BlockScales`. With no grid, only its pointer means anything.
pub fn with_block_scales(args: Args, scales: View, grid: Option<ScaleGrid>) -> Args {
    let layout = grid.map_or(ScaleLayout::Logical, |grid| grid.layout);
    let stride = grid.filter(|_| layout != ScaleLayout::Logical).map_or(scales.stride, |grid| grid.stored_shape().1);
    args.pointer(scales).size(stride).int(layout as i32).int(grid.is_some_and(ScaleGrid::has_square_blocks))
}
