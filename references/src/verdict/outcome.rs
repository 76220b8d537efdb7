//! The result of judging: the figures of each output, and why an output fails.

use std::fmt;

use super::diagnosis::Mismatch;
use super::error_map::ErrorMap;
use super::screened::JudgedOn;
use crate::PrecisionRule;

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub outputs: Vec<OutputVerdict>,
    /// Only a failure has one, and only once it has been graded.
    pub grade: Option<Grade>,
    /// For an imprecise result of a built-in op, a rule under which it passes.
    pub suggestion: Option<PrecisionRule>,
    /// What the reader should know about how the outputs were judged.
    pub notes: Vec<String>,
    pub judged_on: JudgedOn,
}

/// How serious a failure is.
#[derive(Clone, Debug, PartialEq)]
pub enum Grade {
    /// A few roundings that the formula does not allow would explain it. The text names them.
    Imprecise(String),
    /// The kernel is wrong, and computes what this text describes.
    Mistaken(String),
    /// Nothing that was tried explains it.
    Wrong,
}

impl Verdict {
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(|output| output.fault.is_none())
    }

    /// Whether an element is NaN, infinite or unwritten where it should not be, or the reverse. No rounding explains that.
    pub(crate) fn has_wrong_special_values(&self) -> bool {
        let mut faults = self.outputs.iter().filter_map(|output| output.fault.as_ref());
        faults.any(|fault| matches!(fault, Fault::Interval(mismatch) if mismatch.groups.finite < mismatch.wrong))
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
