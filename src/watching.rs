//! The verdict on one call of a program that `te_check.watch` follows, under the suites' rules.

use std::path::Path;

use anyhow::Result;
use te_check_references::device::Lender;
use te_check_reports::{Case, Record, Status};

use crate::checking;
use crate::runner::judgement::enter_hashes;
use crate::suite::Suites;

/// The file's metadata names the backend, so `check` gives a saved failure the same verdict. `case` is the call's identity.
pub fn judge_call(path: &Path, suites: &Suites, case: Case, device: &dyn Lender) -> Result<Record> {
    let (saved, mut judged) = checking::judge_file(path, suites, device)?;
    enter_hashes(&mut judged.record, saved.tensors());
    let mut record = judged.record;
    if record.status == Status::Pass && !judged.gaps.is_empty() {
        (record.status, record.reason) = (Status::Skipped, Some(judged.gaps.join("; ")));
    }
    Ok(Record { case: Case { dtype: record.case.dtype.clone(), dtypes: record.case.dtypes.clone(), ..case }, ..record })
}
