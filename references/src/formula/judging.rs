//! The verdict on one call of a formula.

use super::grading::grade;
use super::{Checked, compare};
use crate::verdict::judge_outputs;
use crate::{Candidate, Invalid, Tensors, Verdict};

impl Checked {
    /// Judges the candidate's outputs, which must all be there. A failure is not yet [graded](Self::grade).
    pub fn judge(&self, inputs: &Tensors, candidate: &Candidate) -> Result<Verdict, Invalid> {
        judge_outputs(&self.output_specs(candidate.outputs)?, candidate, |comparison| compare(self, inputs, comparison))
    }

    /// Adds the grade to a verdict that failed.
    pub fn grade(&self, inputs: &Tensors, candidate: &Candidate, verdict: &mut Verdict) {
        if let (false, Ok(specs)) = (verdict.passed(), self.output_specs(candidate.outputs)) {
            verdict.grade = Some(grade(self, inputs, &specs, candidate, verdict));
        }
    }
}
