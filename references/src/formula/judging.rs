//! The verdict on one call of a formula.

use super::{Checked, compare};
use crate::device::Lender;
use crate::verdict::{
    Comparison, Grade, Inspection, Reference, after_second_look, inspect_outputs, judge_outputs, serial_share,
};
use crate::{Candidate, Invalid, Tensors, Verdict};

impl Checked {
    /// Judges the candidate's outputs, which must all be there. A failure is not yet [graded](Self::grade).
    pub fn judge(&self, inputs: &Tensors, candidate: &Candidate) -> Result<Verdict, Invalid> {
        self.judge_on(None, inputs, candidate)
    }

    /// The same, with the help of a device if the formula is large.
    pub fn judge_on(
        &self,
        device: Option<&dyn Lender>,
        inputs: &Tensors,
        candidate: &Candidate,
    ) -> Result<Verdict, Invalid> {
        let specs = self.output_specs(candidate.outputs)?;
        let judge = |candidate: &Candidate| judge_outputs(&specs, candidate, device, |own| compare(self, inputs, own));
        after_second_look(judge(candidate)?, serial_share(self.longest_sum()), candidate, judge)
    }

    /// The terms of each output's bound at its worst element.
    pub fn inspect(&self, inputs: &Tensors, candidate: &Candidate) -> Result<Vec<Inspection>, Invalid> {
        let compare = Box::new(|own: &Comparison| {
            compare(self, inputs, own);
            Ok(())
        });
        let specs = self.output_specs(candidate.outputs)?;
        inspect_outputs(
            &Reference { specs, inputs, fast_math: false, has_products: self.products() > 0, compare },
            candidate,
        )
    }

    /// Adds the grade to a verdict that failed.
    pub fn grade(&self, inputs: &Tensors, candidate: &Candidate, verdict: &mut Verdict) {
        if let (false, Ok(specs)) = (verdict.passed(), self.output_specs(candidate.outputs)) {
            let explanation = self.explain(inputs, &specs, candidate, verdict);
            verdict.grade = Some(explanation.map_or(Grade::Wrong, |it| Grade::Imprecise(it.text)));
        }
    }
}
