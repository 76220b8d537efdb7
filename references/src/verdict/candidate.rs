//! What is handed in to be judged: one backend's outputs, with the precision and the tolerances that apply to them.

use std::collections::BTreeMap;

use crate::{Precision, Tensors};

/// The tolerance that a suite adds to the derived bound. `widen` multiplies the bound, and the other fields add to it.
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

/// The outputs that one backend, or one case file, gives for a problem.
pub struct Candidate<'a> {
    /// Outputs that are absent are not judged.
    pub outputs: &'a Tensors,
    pub precision: &'a Precision,
    /// The added tolerance of each output that has one.
    pub slack: BTreeMap<&'static str, Slack>,
}
