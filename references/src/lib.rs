//! What the right answer is: number formats, fills, ops with their references, and the verdict.
//!
//! This crate knows no GPU driver and no YAML. A [`Problem`] makes its inputs, someone computes the
//! outputs, and [`judge`] says whether correct f32 arithmetic could have produced them.

pub mod budget;
pub mod case_file;
pub mod definition;
pub mod device;
mod fill;
pub mod formula;
mod matrix;
pub mod names;
mod number;
pub mod ops;
mod precision;
mod problem;
mod simd;
mod tensor;
pub mod verdict;

pub use fill::{Draw, Fill};
pub use number::{Dtype, DtypeChoice, FloatFormat, Fp8Flavour};
pub use ops::Op;
pub use precision::{Concession, CoreRounding, MatrixCore, Precision, PrecisionRule, Rounding, RoundingMode};
pub use problem::{
    Batch, Choice, Dim, Flag, HUGE_ELEMENTS, Integer, Invalid, Key, Layout, Mode, Param, ParamKind, Problem, Real,
    Repeated, Role, Sizes, Slot, TensorSpec, Value,
};
pub use tensor::{Tensor, Tensors, all_made};
pub use verdict::{Candidate, Slack, Verdict, judge, judge_on};
