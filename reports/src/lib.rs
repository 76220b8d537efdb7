//! The result records of te-check, and everything drawn from them.
//!
//! Reports see records and nothing else: no tensor, no device and no suite.

pub mod asked;
mod baseline;
mod call;
pub mod causes;
pub mod code;
pub mod diff;
mod errors;
pub mod files;
pub mod folder;
pub mod github;
pub mod growth;
pub mod html;
pub mod journal;
pub mod junit;
pub mod markdown;
mod matrix;
mod merge;
pub mod ownership;
mod record;
mod regression;
pub mod remarks;
mod results;
pub mod scripts;
mod selected;
mod subtests;
pub mod suggestions;
mod symptom;
pub mod terminal;
pub mod text;

pub use baseline::{Baseline, Changes};
pub use call::{Call, RANKS};
pub use errors::Errors;
pub use merge::{Overlap, merge};
pub use record::{
    COMMAND, Case, Execution, Failure, FailureKind, Grade, JUDGED_ON_CPU, Number, OutputFigures, Record, Status, Worst,
};
pub use results::{Counts, Gap, GapKind, INTERRUPTED, Outcome, Part, Results, Run, ShardMark, Target, VERSION};
pub use selected::Selected;
pub use subtests::{Subtest, SubtestStatus};
pub use symptom::{MOST_ULPS, Symptom, SymptomClass, WrongElements};

/// What reports call the backend of a case file that names none.
pub const NO_BACKEND: &str = "file";
