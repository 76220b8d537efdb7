//! The precision that an arch and a backend are entitled to lose.

use crate::named_enum;

/// What a producer of outputs may give up beyond correctly rounded f32 arithmetic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Precision {
    /// `tanh` and the sigmoid may come from the approximate hardware instruction.
    pub fast_math: bool,
    pub matrix_cores: Vec<MatrixCore>,
}

named_enum! {
    /// How a matrix core drops the bits that do not fit.
    pub enum CoreRounding as "rounding" {
        Truncate = "truncate",
        /// Toward minus infinity.
        Down = "down",
        Nearest = "nearest",
    }
}

/// How an arch's matrix cores add up products of one class of inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixCore {
    /// Among [`MatrixCore::INPUTS`].
    pub inputs: Vec<&'static str>,
    /// Products that are aligned to their largest and added in one step.
    pub products: usize,
    /// Fraction bits that survive the alignment.
    pub fraction_bits: u32,
    pub rounding: CoreRounding,
    /// Subnormal inputs and sums become zero.
    pub flushes: bool,
    /// The figures are borrowed from another arch, not measured.
    pub assumed: bool,
}

impl MatrixCore {
    pub const INPUTS: &[&str] = &["tf32", "f16", "bf16", "fp8", "mxfp8", "fp4"];
}
