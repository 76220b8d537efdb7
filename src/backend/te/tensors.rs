//! Tensors as the C API has them: buffers in named parts, under a scaling mode.

use te_check_references::ops::cast::Direction;
use te_check_references::ops::scaling::Recipe;
use te_check_references::{Dtype, Fp8Flavour};

use super::api::Api;
use crate::backend::Stop;

/// By their enumerators in `NVTEDType`. Each FP8 one stands for both flavours.
const DTYPES: &[(Dtype, &str)] = &[
    (Dtype::U8, "kNVTEByte"),
    (Dtype::I16, "kNVTEInt16"),
    (Dtype::I32, "kNVTEInt32"),
    (Dtype::I64, "kNVTEInt64"),
    (Dtype::F32, "kNVTEFloat32"),
    (Dtype::F16, "kNVTEFloat16"),
    (Dtype::Bf16, "kNVTEBFloat16"),
    (Dtype::E4m3Ocp, "kNVTEFloat8E4M3"),
    (Dtype::E4m3Fnuz, "kNVTEFloat8E4M3"),
    (Dtype::E5m2Ocp, "kNVTEFloat8E5M2"),
    (Dtype::E5m2Fnuz, "kNVTEFloat8E5M2"),
    (Dtype::E8m0, "kNVTEFloat8E8M0"),
    (Dtype::E2m1, "kNVTEFloat4E2M1"),
];

pub fn dtype_name(dtype: Dtype, fp8: Fp8Flavour) -> Result<&'static str, Stop> {
    let known = DTYPES.iter().find(|(own, _)| *own == dtype && dtype.fp8_flavour().is_none_or(|its| its == fp8));
    known.map(|&(_, name)| name).ok_or_else(|| Stop::Unsupported(format!("the C API has no {dtype} on this GPU")))
}

/// `NVTEBasicTensor`.
#[derive(Default)]
#[repr(C)]
pub struct Basic {
    address: u64,
    dtype: u32,
    sizes: [usize; 15],
    dimensions: usize,
}

/// One contiguous buffer.
#[derive(Clone, Debug)]
pub struct Data {
    pub address: u64,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

impl Data {
    pub fn shaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    /// One element of a vector.
    pub fn element(self, index: usize) -> Self {
        Self { address: self.address + self.dtype.bytes(index) as u64, shape: vec![1], ..self }
    }

    pub fn to_basic(&self, api: &Api, fp8: Fp8Flavour) -> Result<Basic, Stop> {
        let (dtype, dimensions) = (api.enumerator(dtype_name(self.dtype, fp8)?)?.1 as u32, self.shape.len());
        let sizes = std::array::from_fn(|axis| self.shape.get(axis).copied().unwrap_or(0));
        Ok(Basic { address: self.address, dtype, sizes, dimensions })
    }

    pub fn from_basic(basic: &Basic, api: &Api) -> Result<Self, Stop> {
        let name = api.name_of("NVTEDType", basic.dtype.into());
        let unknown = || Stop::Unsupported("the library asks for a buffer of an unknown dtype".to_owned());
        let &(dtype, _) = DTYPES.iter().find(|(_, own)| Some(*own) == name).ok_or_else(unknown)?;
        Ok(Self { address: basic.address, dtype, shape: basic.sizes.iter().copied().take(basic.dimensions).collect() })
    }
}

/// One of the buffers of an `NVTETensor`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Data,
    ColumnData,
    Scale,
    Amax,
    ScaleInv,
    ColumnScaleInv,
    ColumnAmax,
    /// The rows of each matrix of a grouped tensor, and the element at which each starts.
    FirstDims,
    Offsets,
}

impl Part {
    /// In `NVTETensorParam`. That in `NVTEGroupedTensorParam` has `Grouped` after `kNVTE`.
    pub fn enumerator(self) -> &'static str {
        match self {
            Self::Data => "kNVTERowwiseData",
            Self::ColumnData => "kNVTEColumnwiseData",
            Self::Scale => "kNVTEScale",
            Self::Amax => "kNVTEAmax",
            Self::ScaleInv => "kNVTERowwiseScaleInv",
            Self::ColumnScaleInv => "kNVTEColumnwiseScaleInv",
            Self::ColumnAmax => "kNVTEColumnwiseAmax",
            Self::FirstDims => "kNVTEFirstDims",
            Self::Offsets => "kNVTETensorOffsets",
        }
    }

    /// The data, inverse scales and amax of one copy.
    pub fn of(direction: Direction) -> [Self; 3] {
        match direction {
            Direction::Rowwise => [Self::Data, Self::ScaleInv, Self::Amax],
            Direction::Colwise => [Self::ColumnData, Self::ColumnScaleInv, Self::ColumnAmax],
        }
    }
}

/// What goes into an `NVTETensor`. The default has no part set, which every release reads as an absent tensor.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Its enumerator in `NVTEScalingMode`.
    pub mode: &'static str,
    pub parts: Vec<(Part, Data)>,
    pub swizzled: bool,
    /// NVFP4 with an amax for each row.
    pub by_row: bool,
}

impl Default for Operand {
    fn default() -> Self {
        Self::scaled_by(Recipe::Delayed)
    }
}

impl Operand {
    pub fn scaled_by(recipe: Recipe) -> Self {
        let mode = match recipe {
            // The C API lacks `per_row`, which is refused before any plan runs.
            Recipe::Delayed | Recipe::Current | Recipe::PerRow => "NVTE_DELAYED_TENSOR_SCALING",
            Recipe::Mxfp8 | Recipe::Mxfp8Tiles => "NVTE_MXFP8_1D_SCALING",
            Recipe::Mxfp4 => "NVTE_MXFP4_1D_SCALING",
            Recipe::Block1d => "NVTE_BLOCK_SCALING_1D",
            Recipe::Block2d => "NVTE_BLOCK_SCALING_2D",
            Recipe::Nvfp4 | Recipe::Nvfp4Tiles | Recipe::Nvfp4ByRow | Recipe::Nvfp4Fnuz => "NVTE_NVFP4_1D_SCALING",
        };
        Self { mode, parts: Vec::new(), swizzled: false, by_row: recipe == Recipe::Nvfp4ByRow }
    }

    /// Sets a part, or with `None` leaves it out.
    pub fn with(mut self, part: Part, data: impl Into<Option<Data>>) -> Self {
        self.parts.retain(|(other, _)| *other != part);
        self.parts.extend(data.into().map(|data| (part, data)));
        self
    }

    pub fn part(&self, part: Part) -> Option<Data> {
        self.parts.iter().find(|(other, _)| *other == part).map(|(_, data)| data.clone())
    }

    /// One of its two copies alone, in the place of the copy `place`.
    pub fn copy(&self, direction: Direction, place: Direction) -> Self {
        let moves = Part::of(direction).into_iter().zip(Part::of(place));
        Self { parts: moves.filter_map(|(from, to)| Some((to, self.part(from)?))).collect(), ..*self }
    }
}

/// An optional tensor that is not given.
pub fn absent() -> Operand {
    Operand::default()
}

impl From<Option<Data>> for Operand {
    fn from(data: Option<Data>) -> Self {
        Self::default().with(Part::Data, data)
    }
}

impl From<Data> for Operand {
    fn from(data: Data) -> Self {
        Some(data).into()
    }
}
