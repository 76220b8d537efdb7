//! The recipes, and where each keeps its scales. Quantize, dequantize and GEMM share them.

use std::ops::Range;

use crate::fill::Random;
use crate::number::pow2;
use crate::ops::keys::{param, tensor};
use crate::{Dim, Dtype, Fill, Invalid, Param, Problem, Role, Sizes, Tensor, TensorSpec, Tensors, named_enum};

named_enum! {
    pub enum Recipe as "recipe" {
        Delayed = "delayed",
        Current = "current",
        Block1d = "block_1x128",
        Block2d = "block_128x128",
        Mxfp8 = "mxfp8",
        Nvfp4 = "nvfp4",
        /// Tiles of 16x16 share a scale, which each of their lines repeats.
        Nvfp4Tiles = "nvfp4_2d",
        Mxfp4 = "mxfp4",
        /// Tiles of 32x32, likewise.
        Mxfp8Tiles = "mxfp8_2d",
        /// Each line has an amax of its own, in place of the tensor's.
        Nvfp4ByRow = "nvfp4_by_row",
        /// The scales are in the E4M3 of gfx942.
        Nvfp4Fnuz = "nvfp4_fnuz",
        /// One f32 scale for each line: for each token of an activation, or each output channel of a weight.
        PerRow = "per_row",
    }
}

/// The length of a block that is longer than any line.
const WHOLE_LINE: usize = 1 << 40;

pub(super) const STORED_RECIPE: Param = param::RECIPE.declare(
    &["tensor", "block_1x128", "block_128x128", "mxfp8", "nvfp4", "mxfp4", "nvfp4_by_row", "nvfp4_fnuz", "per_row"],
    "How the quantized input is scaled",
);
pub(super) const STORED_LAYOUT: Param =
    param::SCALE_LAYOUT.declare(&["logical", "padded", "swizzled"], "How MX and NVFP4 scales are stored");

impl Recipe {
    /// One scale for the whole tensor reads as [`Self::Delayed`].
    pub fn of(problem: &Problem) -> Self {
        Self::named(problem[param::RECIPE]).unwrap_or(Self::Delayed)
    }

    /// The elements of a line that share a scale. `None` if the whole tensor does.
    pub fn block(self) -> Option<usize> {
        match self {
            Self::Delayed | Self::Current => None,
            Self::Block1d | Self::Block2d => Some(128),
            Self::Mxfp8 | Self::Mxfp8Tiles | Self::Mxfp4 => Some(32),
            Self::Nvfp4 | Self::Nvfp4Tiles | Self::Nvfp4ByRow | Self::Nvfp4Fnuz => Some(16),
            Self::PerRow => Some(WHOLE_LINE),
        }
    }

    pub fn is_nvfp4(self) -> bool {
        self.block() == Some(16)
    }

    /// Whether its scales are powers of two, in E8M0.
    pub fn is_mx(self) -> bool {
        self.block() == Some(32)
    }

    pub fn is_fp4(self) -> bool {
        self.is_nvfp4() || self == Self::Mxfp4
    }

    pub fn is_square(self) -> bool {
        matches!(self, Self::Block2d | Self::Nvfp4Tiles | Self::Mxfp8Tiles)
    }

    pub fn scale_dtype(self) -> Dtype {
        match self {
            Self::Nvfp4Fnuz => Dtype::E4m3Fnuz,
            _ if self.is_nvfp4() => Dtype::E4m3Ocp,
            _ if self.is_mx() => Dtype::E8m0,
            _ => Dtype::F32,
        }
    }

    /// The largest scale times the largest element: the magnitude to which NVFP4 maps a tensor's amax.
    pub(super) fn nvfp4_range(self) -> f64 {
        self.scale_dtype().max_value() * Dtype::E2m1.max_value()
    }

    /// Checks the dtype of the tensor `name`, and the problem's `scale_layout`.
    pub(super) fn check(self, problem: &Problem, name: &str, dtype: Dtype) -> Result<(), Invalid> {
        let needed = if self.is_fp4() { "e2m1" } else { "FP8" };
        if self.is_fp4() != (dtype == Dtype::E2m1) || (self.block().is_some() && dtype.bits() > 8) {
            return Err(Invalid(format!("recipe {} needs `{name}` in {needed}, not {dtype}", problem[param::RECIPE])));
        }
        if self.scale_dtype() == Dtype::F32 && problem[param::SCALE_LAYOUT] != "logical" {
            return Err(Invalid("`scale_layout` is for the MX and NVFP4 recipes".to_owned()));
        }
        Ok(())
    }

    /// FP4 data consists of whole blocks. `dim` names what `length` counts, for the message.
    pub(super) fn check_length(self, name: &str, length: usize, dim: &str) -> Result<(), Invalid> {
        let format = if self.is_nvfp4() { "NVFP4" } else { "MXFP4" };
        match self.block().filter(|&block| self.is_fp4() && !length.is_multiple_of(block)) {
            Some(block) => Err(Invalid(format!("`{name}` in {format} needs a multiple of {block} {dim}"))),
            None => Ok(()),
        }
    }
}

named_enum! {
    /// Its number is what a backend reports in `scale_layout`.
    pub enum ScaleLayout as "scale layout" {
        /// `[lines, blocks]`.
        Logical = "logical",
        /// The same, with lines padded to a multiple of 128 and blocks to one of 4. Padding holds anything.
        Padded = "padded",
        /// That size, in the 128x4 tiles that block-scaled matrix cores read. Padding is zero.
        Swizzled = "swizzled",
    }
}

/// The scales of one matrix whose blocks run along its lines.
#[derive(Clone, Copy, Debug)]
pub struct ScaleGrid {
    pub lines: usize,
    pub blocks: usize,
    pub layout: ScaleLayout,
    /// The matrix's lines, and elements of a line, for each scale.
    span: (usize, usize),
}

impl ScaleGrid {
    /// For a matrix of `lines` lines of `length` elements, under a block recipe.
    pub fn new(recipe: Recipe, layout: ScaleLayout, lines: usize, length: usize) -> Self {
        let block = recipe.block().expect("a block recipe");
        let span = (if recipe == Recipe::Block2d { block } else { 1 }, block);
        Self { lines: lines.div_ceil(span.0), blocks: length.div_ceil(span.1), layout, span }
    }

    /// In the layout that the problem states. Where the backend may choose, both choices have this size.
    pub fn stated(problem: &Problem, recipe: Recipe, lines: usize, length: usize) -> Self {
        Self::new(
            recipe,
            ScaleLayout::named(problem[param::SCALE_LAYOUT]).unwrap_or(ScaleLayout::Padded),
            lines,
            length,
        )
    }

    /// Whether 128 lines of the matrix share one line of scales.
    pub fn has_square_blocks(self) -> bool {
        self.span.0 > 1
    }

    pub fn stored_shape(self) -> (usize, usize) {
        match self.layout {
            ScaleLayout::Logical => (self.lines, self.blocks),
            _ => (self.lines.next_multiple_of(128), self.blocks.next_multiple_of(4)),
        }
    }

    pub fn stored_len(self) -> usize {
        self.stored_shape().0 * self.stored_shape().1
    }

    /// Where the scale of this line and block of the grid is stored.
    pub fn offset(self, line: usize, block: usize) -> usize {
        let width = self.stored_shape().1;
        match self.layout {
            ScaleLayout::Swizzled => {
                512 * (line / 128 * (width / 4) + block / 4) + 16 * (line % 32) + 4 * (line % 128 / 32) + block % 4
            }
            _ => line * width + block,
        }
    }

    /// Where the scale of this element of the matrix is stored.
    pub fn offset_for(self, line: usize, along: usize) -> usize {
        self.offset(line / self.span.0, along / self.span.1)
    }

    /// The offsets of all that is not padding, in logical order.
    pub fn offsets(self) -> impl Iterator<Item = usize> {
        (0..self.lines).flat_map(move |line| (0..self.blocks).map(move |block| self.offset(line, block)))
    }

    /// Only a logical grid has rows that a backend may space out.
    pub fn spec(self, name: &'static str, role: Role, dtype: Dtype) -> TensorSpec {
        match self.layout {
            ScaleLayout::Logical => {
                TensorSpec { axes: &["row", "block"], ..TensorSpec::matrix(name, role, dtype, self.lines, self.blocks) }
            }
            _ => TensorSpec::flat(name, role, dtype, self.stored_len()),
        }
    }

    /// Scales for an input: neighbours differ, and the padding is poisoned with NaN.
    pub(super) fn draw(self, problem: &Problem, spec: &TensorSpec) -> Tensor {
        let (random, format) = (Random(problem.key(spec.name)), spec.dtype.format().expect("scales are floats"));
        let mut codes = vec![spec.dtype.poison(); self.stored_len()];
        for (i, offset) in self.offsets().enumerate() {
            let step = (random.bits(i) >> 32) as i32 & 7;
            codes[offset] = match problem.fill {
                Fill::Bits if spec.dtype.bits() == 8 => i as u64,
                Fill::Integers => format.encode(pow2(step % 2)).into(),
                Fill::Equal => format.encode(1.0).into(),
                _ => format.encode(pow2(step - 4) * random.between(i, 1.0, 2.0)).into(),
            };
        }
        Tensor::from_codes(spec.dtype, &spec.shape, |i| codes[i])
    }
}

/// The consecutive ranges of `total` rows that the problem's `groups` name. An op without it has one.
pub fn groups(problem: &Problem, total: usize) -> Vec<Range<usize>> {
    let sizes = problem.get(param::GROUPS).unwrap_or(std::slice::from_ref(&total));
    sizes.iter().scan(0, |end, &size| Some(std::mem::replace(end, *end + size)..*end)).collect()
}

pub(super) const GROUPS: Param = param::GROUPS.declare("The size of each group, as in `128+0+37`");

pub(super) const ON_DEVICE: Param = param::ON_DEVICE
    .declare("The kernel must read `groups` on the device, as with Transformer Engine's grouped tensors");

/// The input that tells a kernel the groups, which must add up to the dimension `dim`.
pub(super) fn groups_spec(problem: &Problem, dim: Dim) -> Result<TensorSpec, Invalid> {
    let (sizes, total) = (problem[param::GROUPS], problem[dim]);
    match sizes.iter().sum::<usize>() {
        sum if sum == total => Ok(TensorSpec::flat(tensor::GROUPS, Role::In, Dtype::I64, sizes.len())),
        sum => Err(Invalid(format!("`groups` adds up to {sum}, but `{dim}` is {total}"))),
    }
}

pub(super) fn groups_input(problem: &Problem, spec: &TensorSpec) -> Tensor {
    Tensor::from_fn(spec.dtype, &spec.shape, |i| problem[param::GROUPS][i] as f64)
}

pub(super) fn infer_groups(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let groups = super::required(tensors, tensor::GROUPS)?;
    infer_sizes(problem, param::GROUPS, (0..groups.len()).map(|i| groups.value(i)))
}

/// Sets a list of sizes from the values that a case file holds.
pub(super) fn infer_sizes(problem: &mut Problem, list: Sizes, sizes: impl Iterator<Item = f64>) -> Result<(), Invalid> {
    problem.set_param(list.name(), &sizes.map(|size| size.to_string()).collect::<Vec<_>>().join("+"))
}
