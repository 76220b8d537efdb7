//! The result records of te-check, and everything drawn from them.
//!
//! Reports see records and nothing else: no tensor, no device and no suite.

mod causes;
pub mod files;
pub mod junit;
pub mod markdown;
mod matrix;
mod record;
mod results;
pub mod terminal;
mod text;

pub use record::{Case, Execution, Failure, FailureKind, Number, OutputFigures, Record, Status, Worst};
pub use results::{Counts, Outcome, Results, Run, Target, VERSION};
