//! Has a case's backend time it.

use anyhow::Result;
use te_check_references::{Problem, Tensors};

use super::Runner;
use crate::backend::Stop;
use crate::backend::timing::Times;
use crate::plan::Case;

impl Runner<'_> {
    /// The stages of a layer and the ranks of a sharded problem are added up.
    pub fn time(&self, case: &Case, problem: &Problem, inputs: &Tensors, samples: u32) -> Result<Result<Times, Stop>> {
        let attempt = self.compute(case, problem, inputs, samples)?;
        let untimed = || Stop::Unsupported("the backend gave no times".to_owned());
        Ok(attempt.outcome.and_then(|_| attempt.times.ok_or_else(untimed)))
    }
}
