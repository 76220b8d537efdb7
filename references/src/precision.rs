//! The precision that an arch and a backend are entitled to lose.

use crate::named_enum;

/// What a producer of outputs may give up beyond correctly rounded f32 arithmetic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Precision {
    /// `tanh` and the sigmoid may come from the approximate hardware instruction.
    pub fast_math: bool,
    /// A GEMM may cut f32 operands to TF32.
    pub tf32: bool,
    /// See [`Concession::NarrowIntermediate`].
    pub narrow_intermediate: bool,
    pub matrix_cores: Vec<MatrixCore>,
}

named_enum! {
    /// Precision that a backend may be declared to give up.
    pub enum Concession as "precision to give up" {
        Tf32 = "tf32",
        FastMath = "fast_math",
        /// What one kernel of an unfused op hands to the next may be stored in the input's type: attention's scores and
        /// the gradient of its probabilities, softmax's `dy * y`, cross entropy's gradient before `dloss`, a GEMM's
        /// product before its epilogue, and the values that go into a quantized output.
        NarrowIntermediate = "narrow_intermediate",
    }
}

impl Precision {
    pub fn give_up(&mut self, concession: Concession) {
        *match concession {
            Concession::Tf32 => &mut self.tf32,
            Concession::FastMath => &mut self.fast_math,
            Concession::NarrowIntermediate => &mut self.narrow_intermediate,
        } = true;
    }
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
