//! Number formats and their names.

mod dtype;
pub(crate) mod elementary;
mod format;

pub use dtype::{Dtype, DtypeChoice, Fp8Flavour};
pub use format::FloatFormat;
pub(crate) use format::{pow2, reciprocal_of_pow2};
