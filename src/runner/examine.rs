//! Runs cases and hands back their tensors, for the commands that look closer than a verdict.

use te_check_references::Tensors;
use te_check_reports::Record;

use super::Runner;
use crate::plan::Case;

/// A case as it ran.
pub struct Specimen {
    pub record: Record,
    /// Empty for a command test, or for a case that was not executed.
    pub inputs: Tensors,
    /// A crash leaves none.
    pub outputs: Option<Tensors>,
}

impl Runner<'_> {
    /// A specimen for each case, in their order. The evidence must be [in memory](super::Evidence::in_memory).
    pub fn examine(&self, cases: &[Case]) -> Vec<Specimen> {
        let mut records = Vec::new();
        self.run(&cases.iter().collect::<Vec<_>>(), |record| records.push(record));
        records.sort_by_key(|record| cases.iter().position(|case| case.id == record.case.id));
        let specimen = |record: Record| {
            let (inputs, outputs) = self.evidence.take(&record.case.id).unwrap_or_default();
            Specimen { record, inputs, outputs }
        };
        records.into_iter().map(specimen).collect()
    }

    pub fn examine_one(&self, case: &Case) -> Specimen {
        self.examine(std::slice::from_ref(case)).remove(0)
    }
}
