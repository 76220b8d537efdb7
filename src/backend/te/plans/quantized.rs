//! Quantized tensors as the library stores them: their two copies, and the layouts of their block scales.

use std::ops::Range;

use te_check_references::Problem;
use te_check_references::ops::cast::{Direction, Names};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::scaling::{Recipe, ScaleGrid, ScaleLayout, groups};

use crate::arch::Vendor;
use crate::backend::Stop;
use crate::backend::te::arguments::args;
use crate::backend::te::call::SWIZZLED_FLAG;
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part};

/// The block scales of one copy of one matrix, as the problem stores them.
pub struct Scales {
    pub name: &'static str,
    pub start: usize,
    pub recipe: Recipe,
    pub grid: ScaleGrid,
    pub direction: Direction,
}

impl Scales {
    /// Whether the library stores a row for each block, and not for each line.
    fn is_turned(&self) -> bool {
        self.recipe == Recipe::Block1d || (is_mxfp8(self.recipe) && self.direction == Direction::Colwise)
    }

    /// The shape that the library demands.
    fn shape(&self) -> [usize; 2] {
        let ScaleGrid { lines, blocks, .. } = self.grid;
        let (lines, blocks) = match self.recipe {
            Recipe::Block1d => (lines.next_multiple_of(4), blocks),
            Recipe::Block2d => (lines, blocks.next_multiple_of(4)),
            Recipe::Mxfp4 => (lines.next_multiple_of(256), blocks.next_multiple_of(8)),
            _ => (lines.next_multiple_of(128), blocks.next_multiple_of(4)),
        };
        if self.is_turned() { [blocks, lines] } else { [lines, blocks] }
    }

    /// A buffer that holds them in the library's compact layout, or in its swizzled one.
    pub fn stage(&self, run: &mut Run, swizzled: bool) -> Result<Data, Stop> {
        let sources = self.sources(swizzled);
        run.substitute(self.name, &self.shape(), move |index| sources[index])
    }

    /// For each element of such a buffer, its place in the problem's tensor.
    pub fn sources(&self, swizzled: bool) -> Vec<Option<usize>> {
        let (shape, (lines, blocks), mut tiled) = (self.shape(), self.grid.stored_shape(), self.grid);
        tiled.layout = ScaleLayout::Swizzled;
        let mut sources = vec![None; shape[0] * shape[1]];
        for (line, block) in itertools::iproduct!(0..lines, 0..blocks) {
            let (row, col) = if self.is_turned() { (block, line) } else { (line, block) };
            let place = if swizzled { tiled.offset(line, block) } else { row * shape[1] + col };
            sources[place] = Some(self.start + self.grid.offset(line, block));
        }
        sources
    }
}

pub fn is_mxfp8(recipe: Recipe) -> bool {
    matches!(recipe, Recipe::Mxfp8 | Recipe::Mxfp8Tiles)
}

/// Only a config can ask for square blocks with a scale in each line, and only the plain cast takes one.
pub fn require_lines_of_blocks(problem: &Problem) -> Result<(), Stop> {
    require(
        !matches!(Recipe::of(problem), Recipe::Nvfp4Tiles | Recipe::Mxfp8Tiles),
        "the fused casts of the C API take no options",
    )
}

/// These columns of the matrix `name`, transposed. The library keeps MXFP8's column-wise copy in this form.
pub fn untransposed(run: &mut Run, name: &str, cols: Range<usize>) -> Result<Data, Stop> {
    let [height, width] = run.spec(name).map_or([0; 2], |spec| [spec.shape[0], spec.shape[1]]);
    run.substitute(name, &[cols.len(), height], move |index| Some(index % height * width + cols.start + index / height))
}

/// Where an op writes a matrix that may be quantized.
pub struct Target {
    pub operand: Operand,
    /// Copies whose scales the op writes compact, and where those are then swizzled to.
    swizzles: Vec<(Direction, Data)>,
}

impl Target {
    /// The output of an op that computes its values. `can_swizzle` if its MXFP8 kernel can write that layout itself.
    pub fn fused(run: &mut Run, problem: &Problem, names: Names, cols: usize, can_swizzle: bool) -> Result<Self, Stop> {
        require(Recipe::of(problem) != Recipe::Current, "the C API fuses no op with current scaling")?;
        require_lines_of_blocks(problem)?;
        Ok(Self::for_groups(run, problem, names, cols, can_swizzle)?.remove(0))
    }

    /// One for each group of rows.
    pub fn for_groups(
        run: &mut Run,
        problem: &Problem,
        names: Names,
        cols: usize,
        can_swizzle: bool,
    ) -> Result<Vec<Self>, Stop> {
        let (recipe, layout) = (Recipe::of(problem), problem[param::SCALE_LAYOUT].parse());
        let layout = layout.unwrap_or(ScaleLayout::Padded);
        [tensor::SCALE_LAYOUT, tensor::LAYOUT_ALONE]
            .into_iter()
            .for_each(|name| run.substitutes.report(name, (layout as u8).into()));
        let swizzled = layout == ScaleLayout::Swizzled;
        swizzled.then(|| require_swizzling(run)).transpose()?;
        let has_flag = run.library.api().has_enumerator(SWIZZLED_FLAG);
        let at_once = swizzled && can_swizzle && is_mxfp8(recipe) && has_flag;

        let (mut targets, mut starts) = (Vec::new(), [0; 2]);
        for (group, rows) in groups(problem, problem[dim::ROWS]).into_iter().enumerate() {
            let [scale, scale_inv, amax, amax_t] = [tensor::SCALE, tensor::SCALE_INV, tensor::AMAX, tensor::AMAX_T]
                .map(|name| {
                    run.data(name).map(|data| if recipe == Recipe::Nvfp4ByRow { data } else { data.element(group) })
                });
            let amax_t = amax_t.or(amax.clone()).filter(|_| recipe.is_nvfp4());
            let mut operand = Operand { swizzled: at_once, ..Operand::scaled_by(recipe) };
            operand = operand.with(Part::Scale, scale).with(Part::Amax, amax).with(Part::ColumnAmax, amax_t);
            let mut swizzles = Vec::new();
            for &direction in Direction::of(problem) {
                let data = match direction {
                    Direction::Rowwise => run.block(names.rowwise, rows.clone(), 0..cols),
                    Direction::Colwise if is_mxfp8(recipe) => untransposed(run, names.colwise, rows.clone()),
                    Direction::Colwise => run.block(names.colwise, 0..cols, rows.clone()),
                }?;
                let mut scales = scale_inv.clone();
                if recipe.block().is_some() {
                    let ((lines, length), start) =
                        (direction.oriented(rows.len(), cols), &mut starts[direction as usize]);
                    let grid = ScaleGrid::stated(problem, recipe, lines, length);
                    let stored = Scales { name: direction.scales(), start: *start, recipe, grid, direction };
                    *start += grid.stored_len();
                    scales = Some(stored.stage(run, swizzled)?);
                    if swizzled && !at_once {
                        let compact = run.scratch("compact scales", recipe.scale_dtype(), &stored.shape())?;
                        swizzles.extend(scales.replace(compact).map(|last| (direction, last)));
                    }
                }
                let [data_part, scales_part, _] = Part::of(direction);
                operand = operand.with(data_part, data).with(scales_part, scales);
            }
            targets.push(Self { operand, swizzles });
        }
        Ok(targets)
    }

    /// What is left to do once the op has run.
    pub fn finish(self, run: &mut Run) -> Result<(), Stop> {
        let Self { operand, swizzles } = self;
        swizzles
            .into_iter()
            .try_for_each(|(direction, to)| swizzle(run, operand.copy(direction, direction), direction, to))
    }
}

/// Swizzles the scales of a tensor that has one copy.
pub fn swizzle(run: &mut Run, compact: Operand, direction: Direction, to: Data) -> Result<(), Stop> {
    let swizzled = Operand { swizzled: true, ..compact.clone() }.with(Part::of(direction)[1], to);
    run.call("nvte_swizzle_scaling_factors", args![input = compact, output = swizzled])
}

/// ROCm's builds write compact scales, or a layout of their own, whatever a tensor's flag says.
pub fn require_swizzling(run: &Run) -> Result<(), Stop> {
    require(run.library.vendor == Vendor::Nvidia, "ROCm's builds do not have NVIDIA's swizzled scales")
}
