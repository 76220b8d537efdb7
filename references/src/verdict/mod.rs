//! Decides whether outputs are right. `docs/verdict.md` explains the four checks.
//!
//! [`judge`] runs an op's reference, which tells a [`Comparison`] what each element must be. The comparison hands out
//! a [`Checker`] for each thread, and the checkers' tallies are merged into one [`Verdict`] for each candidate.

mod candidate;
mod capture;
mod checker;
mod compare;
mod comparison;
mod diagnosis;
mod element;
mod error_map;
mod grid;
mod inspect;
mod judging;
mod noise;
mod outcome;
mod output;
mod quick;
mod rehearsal;
mod sampled;
mod screened;
mod simulated_bug;
mod tally;

pub use candidate::{Candidate, Slack};
pub use checker::Checker;
pub use comparison::Comparison;
pub use diagnosis::{Groups, Mismatch, short};
pub use element::SHARE_CAP;
pub use error_map::ErrorMap;
pub use inspect::{Inspection, Terms, inspect};
pub(crate) use inspect::{Reference, exact_values, inspect_outputs};
pub(crate) use judging::{after_second_look, judge_outputs, serial_share};
pub use judging::{judge, judge_on, judge_with};
pub use outcome::{Fault, Grade, OutputVerdict, Verdict};
pub(crate) use output::check_shapes;
pub(crate) use rehearsal::Rehearsal;
pub use screened::JudgedOn;
pub(crate) use screened::{Cleared, Rejudged};
pub use simulated_bug::SimulatedBug;
pub(crate) use tally::NoiseSums;
pub use tally::Statistics;
