//! Tensors as the C API has them: buffers in named parts, under a scaling mode.

use te_check_references::ops::cast::Direction;
use te_check_references::ops::scaling::Recipe;
use te_check_references::{Dtype, Fp8Flavour};

use super::errors::require;
use crate::backend::Stop;

/// `NVTEDType`. Each FP8 number stands for both flavours.
const DTYPES: &[(Dtype, u32)] = &[
    (Dtype::U8, 0),
    (Dtype::I32, 2),
    (Dtype::I64, 3),
    (Dtype::F32, 4),
    (Dtype::F16, 5),
    (Dtype::Bf16, 6),
    (Dtype::E4m3Ocp, 7),
    (Dtype::E4m3Fnuz, 7),
    (Dtype::E5m2Ocp, 8),
    (Dtype::E5m2Fnuz, 8),
    (Dtype::E8m0, 9),
    (Dtype::E2m1, 10),
];

pub fn dtype_number(dtype: Dtype, fp8: Fp8Flavour) -> Result<u32, Stop> {
    let known = DTYPES.iter().find(|(own, _)| *own == dtype && dtype.fp8_flavour().is_none_or(|its| its == fp8));
    known.map(|&(_, number)| number).ok_or_else(|| Stop::Unsupported(format!("the C API has no {dtype} on this GPU")))
}

/// `NVTEBasicTensor`.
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

    pub fn to_basic(&self, fp8: Fp8Flavour) -> Result<Basic, Stop> {
        let (dtype, dimensions) = (dtype_number(self.dtype, fp8)?, self.shape.len());
        let sizes = std::array::from_fn(|axis| self.shape.get(axis).copied().unwrap_or(0));
        Ok(Basic { address: self.address, dtype, sizes, dimensions })
    }

    pub fn from_basic(basic: &Basic) -> Result<Self, Stop> {
        let dtype = DTYPES.iter().find(|(_, number)| *number == basic.dtype).map(|&(dtype, _)| dtype);
        require(dtype.is_some(), "the library asks for a buffer of an unknown dtype")?;
        let shape = basic.sizes.iter().copied().take(basic.dimensions).collect();
        Ok(Self { address: basic.address, dtype: dtype.unwrap_or(Dtype::U8), shape })
    }
}

/// `NVTETensorParam`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Data = 0,
    ColumnData = 1,
    Scale = 2,
    Amax = 3,
    ScaleInv = 4,
    ColumnScaleInv = 5,
    ColumnAmax = 6,
}

impl Part {
    /// The data, inverse scales and amax of one copy.
    pub fn of(direction: Direction) -> [Self; 3] {
        match direction {
            Direction::Rowwise => [Self::Data, Self::ScaleInv, Self::Amax],
            Direction::Colwise => [Self::ColumnData, Self::ColumnScaleInv, Self::ColumnAmax],
        }
    }
}

/// What goes into an `NVTETensor`. The default has no part set, which every release reads as an absent tensor.
#[derive(Clone, Debug, Default)]
pub struct Operand {
    /// `NVTEScalingMode`.
    pub mode: u32,
    pub parts: Vec<(Part, Data)>,
    pub swizzled: bool,
}

impl Operand {
    pub fn scaled_by(recipe: Recipe) -> Self {
        let mode = match recipe {
            Recipe::Delayed | Recipe::Current => 0,
            Recipe::Mxfp8 => 1,
            Recipe::Block1d => 2,
            Recipe::Block2d => 3,
            Recipe::Nvfp4 | Recipe::Nvfp4Tiles => 4,
        };
        Self { mode, ..Self::default() }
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
