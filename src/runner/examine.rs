//! Runs cases and hands back their tensors, for the commands that look closer than a verdict.

use te_check_references::Tensors;
use te_check_reports::Record;

use super::Runner;
use crate::plan::Case;

/// A case as it ran.
pub struct ExecutedCase {
    pub record: Record,
    /// Empty for a command test, or for a case that was not executed.
    pub inputs: Tensors,
    /// A crash leaves none.
    pub outputs: Option<Tensors>,
}

impl Runner<'_> {
    /// Runs the cases, and returns them in their order. The evidence must be [in memory](super::Evidence::in_memory).
    pub fn examine(&self, cases: &[Case]) -> Vec<ExecutedCase> {
        let mut records = Vec::new();
        self.run(&cases.iter().collect::<Vec<_>>(), |record| records.push(record));
        records.sort_by_key(|record| cases.iter().position(|case| case.id == record.case.id));
        let ran = |record: Record| {
            let (inputs, outputs) = self.evidence.take(&record.case.id).unwrap_or_default();
            ExecutedCase { record, inputs, outputs }
        };
        records.into_iter().map(ran).collect()
    }

    pub fn examine_one(&self, case: &Case) -> ExecutedCase {
        self.examine(std::slice::from_ref(case)).remove(0)
    }
}
