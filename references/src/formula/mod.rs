//! The bound of any formula: a graph of a few primitives, which says what is computed and where a kernel may round.
//! `docs/formulas.md` has the rules, and `docs/architecture.md` explains the method.
//!
//! Every element of every step carries its exact value, a [`Ball`](crate::budget::Ball) that holds the worst case, and
//! 32 [samples](samples) of its rounding error. The samples follow errors through sums and products, where the worst
//! case is far too wide, and keep every correlation that the formula has.

mod batch;
mod comparison;
mod device;
mod discrete;
mod evaluation;
mod excerpt;
mod further;
mod given;
mod grading;
mod graph;
mod indexing;
mod judging;
mod plan;
mod product;
mod ranking;
mod reader;
mod rounding;
mod sample_product;
mod samples;
mod serial;
mod smooth;
mod statistics;
mod sums;
mod validation;

pub use comparison::compare;
pub(crate) use device::Input;
pub(crate) use further::Further;
pub(crate) use given::Fallback;
pub use graph::{Formula, Function, Node, Output, Primitive, Source};
pub(crate) use samples::SAMPLES;
pub(crate) use serial::LANES;
pub use validation::{Checked, axis_names};
