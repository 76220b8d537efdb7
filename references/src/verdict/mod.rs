//! Decides whether outputs are right. `docs/verdict.md` explains the four checks.

mod compare;
mod comparison;
mod diagnosis;
mod error_map;
mod grid;
mod inspect;
mod noise;
mod quick;
mod sampled;
mod simulated_bug;
mod tally;

use std::collections::BTreeMap;
use std::fmt;

pub use comparison::{Checker, Comparison};
pub use diagnosis::{Groups, Mismatch, short};
pub use error_map::ErrorMap;
pub use inspect::{Inspection, Terms, inspect};
pub use simulated_bug::SimulatedBug;
pub use tally::Statistics;

use crate::{Invalid, Precision, Problem, TensorSpec, Tensors};

/// The share of budget of a NaN or a missed exact value, and the cap on every other.
pub const SHARE_CAP: f64 = 1e6;

/// An exception to the derived bound: `widen` multiplies it, and the others add to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slack {
    pub widen: f64,
    pub atol: f64,
    pub rtol: f64,
    pub ulps: f64,
}

impl Default for Slack {
    fn default() -> Self {
        Self { widen: 1.0, atol: 0.0, rtol: 0.0, ulps: 0.0 }
    }
}

/// One producer's answer to a problem.
pub struct Candidate<'a> {
    /// Outputs that are absent are not judged.
    pub outputs: &'a Tensors,
    pub precision: &'a Precision,
    /// By output.
    pub slack: BTreeMap<&'static str, Slack>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub outputs: Vec<OutputVerdict>,
    /// Only a failure of a formula has one.
    pub grade: Option<Grade>,
}

/// How serious a failure is.
#[derive(Clone, Debug, PartialEq)]
pub enum Grade {
    /// A few roundings that the formula does not allow would explain it. The text names them.
    Imprecise(String),
    /// Nothing that was tried explains it.
    Wrong,
}

impl Verdict {
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(|output| output.fault.is_none())
    }

    /// The largest share of budget among the outputs.
    pub fn share(&self) -> f64 {
        self.outputs.iter().map(|output| output.share).fold(0.0, f64::max)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutputVerdict {
    pub name: &'static str,
    pub elements: usize,
    /// The share of budget: above 1 fails.
    pub share: f64,
    pub rms_ulps: f64,
    /// Elements for which any result passes.
    pub undefined: usize,
    /// A pass says something about finite numbers: zero would fail where the reference is finite, or the reference is
    /// zero throughout.
    pub conclusive: bool,
    /// All zeros would pass too, although the reference is not zero.
    pub vacuous: bool,
    pub fault: Option<Fault>,
    /// A fault of the finite elements taken together, where `fault` is only about NaNs or unwritten elements.
    pub further_fault: Option<Fault>,
    /// The largest share of its limit that a rule reached which is no interval.
    pub rule_share: f64,
    /// Of the elements outside their intervals. For a fault of spread or bias, of those that are more than two
    /// standard deviations off.
    pub error_map: Option<Box<ErrorMap>>,
}

/// Why an output fails.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// Elements lie outside their intervals.
    Interval(Box<Mismatch>),
    /// Each element is inside its interval, but their RMS error is this many times the noise.
    Spread(f64),
    /// Each element is inside its interval, but their mean error is this many times the noise.
    /// It is negative toward zero.
    Bias(f64),
    /// A rule that is no interval does not hold.
    Rule(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Interval(mismatch) => mismatch.fmt(f),
            Self::Spread(spread) => write!(f, "the RMS error is {spread:.2} times what rounding noise predicts"),
            Self::Bias(bias) => {
                let direction = if *bias < 0.0 { "toward" } else { "away from" };
                write!(f, "the errors lean {direction} zero, by {:.2} times the rounding noise on average", bias.abs())
            }
            Self::Rule(text) => f.write_str(text),
        }
    }
}

/// Judges each candidate's outputs. The reference runs once for all that share an arithmetic.
///
/// Fails if a tensor is missing or has the wrong number of elements.
pub fn judge(problem: &Problem, inputs: &Tensors, candidates: &[Candidate]) -> Result<Vec<Verdict>, Invalid> {
    judge_fallibly(problem, inputs, candidates, &|comparison| problem.op.compare(problem, inputs, comparison))
}

/// [`judge`] with a reference of the caller's own.
pub fn judge_with(
    problem: &Problem,
    inputs: &Tensors,
    candidates: &[Candidate],
    reference: impl Fn(&Comparison),
) -> Result<Vec<Verdict>, Invalid> {
    judge_fallibly(problem, inputs, candidates, &|comparison| {
        reference(comparison);
        Ok(())
    })
}

fn judge_fallibly(
    problem: &Problem,
    inputs: &Tensors,
    candidates: &[Candidate],
    reference: &dyn Fn(&Comparison) -> Result<(), Invalid>,
) -> Result<Vec<Verdict>, Invalid> {
    let specs = problem.tensors()?;
    comparison::check_inputs(&specs, inputs)?;
    let entries = candidates.iter().map(|candidate| {
        comparison::CandidateOutputs::new(&specs, inputs, candidate, problem.has_flag_on("fast_math"))
    });
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    let arithmetic = |precision: &Precision| (precision.fast_math, precision.narrow_intermediate);
    for shared in [(false, false), (false, true), (true, false), (true, true)] {
        let alike: Vec<_> = entries.iter().filter(|entry| arithmetic(&entry.precision) == shared).collect();
        if !alike.is_empty() {
            reference(&Comparison::new(alike))?;
        }
    }
    Ok(entries.into_iter().map(comparison::CandidateOutputs::verdict).collect())
}

/// Judges the outputs that `specs` describes, where there is a reference but no problem.
pub(crate) fn judge_outputs(
    specs: &[TensorSpec],
    candidate: &Candidate,
    reference: impl FnOnce(&Comparison),
) -> Result<Verdict, Invalid> {
    let entry = comparison::CandidateOutputs::new(specs, &Tensors::new(), candidate, false)?;
    reference(&Comparison::new(vec![&entry]));
    Ok(entry.verdict())
}
