//! The verdict on one call of a program that `te_check.watch` follows, under the suites' rules.

use std::path::Path;

use anyhow::Result;
use te_check_references::case_file::{AnyCase, SavedCase};
use te_check_reports::{Case, Record, Status};

use crate::checking;
use crate::runner::judgement::{CaseRules, enter_hashes};
use crate::suite::{Scope, Setting, Suites};

pub fn judge_call(path: &Path, suites: &Suites, case: Case, version: &str, kernel: Option<&str>) -> Result<Record> {
    let judged = checking::judge_file(path, suites)?;
    let (problem, tensors) = match SavedCase::parse(std::fs::read(path)?.into())?.case {
        AnyCase::Op(file) => (Some(file.problem), file.tensors),
        AnyCase::Formula(file) => (None, file.tensors),
    };
    let setting = Setting {
        arch: &case.arch,
        backends: std::slice::from_ref(&case.backend),
        backend_version: version,
        path: kernel,
        tests: case.test.as_slice(),
        scope: Scope::SingleGpu,
        run_level: 1,
        output: None,
    };
    let mut record = judged.record;
    CaseRules { rules: &suites.rules, problem: problem.as_ref(), setting }.settle(&mut record);
    enter_hashes(&mut record, &tensors);
    if record.status == Status::Pass && !judged.gaps.is_empty() {
        (record.status, record.reason) = (Status::Skipped, Some(judged.gaps.join("; ")));
    }
    Ok(Record { case: Case { dtype: record.case.dtype.clone(), ..case }, path: kernel.map(str::to_owned), ..record })
}
