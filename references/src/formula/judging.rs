//! The verdict on one call of a formula.

use super::{Checked, compare};
use crate::verdict::{Grade, judge_outputs, serial_share, after_second_look};
use crate::{Candidate, Invalid, Tensors, Verdict};

impl Checked {
    /// Judges the candidate's outputs, which must all be there. A failure is not yet [graded](Self::grade).
    pub fn judge(&self, inputs: &Tensors, candidate: &Candidate) -> Result<Verdict, Invalid> {
        let specs = self.output_specs(candidate.outputs)?;
        let judge = |candidate: &Candidate| judge_outputs(&specs, candidate, |own| compare(self, inputs, own));
        after_second_look(judge(candidate)?, serial_share(self.longest_sum()), candidate, judge)
    }

    /// Adds the grade to a verdict that failed.
    pub fn grade(&self, inputs: &Tensors, candidate: &Candidate, verdict: &mut Verdict) {
        if let (false, Ok(specs)) = (verdict.passed(), self.output_specs(candidate.outputs)) {
            let explanation = self.explain(inputs, &specs, candidate, verdict);
            verdict.grade = Some(explanation.map_or(Grade::Wrong, |it| Grade::Imprecise(it.text)));
        }
    }
}
