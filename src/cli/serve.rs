//! The process behind `te_check.judge`. It answers each line of JSON with one, and ends when its input does.
//! It lives for many calls, so that a small one costs no start of a process.

use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use te_check_reports::folder::Folder;
use te_check_reports::{Failure, FailureKind, Grade, Outcome, Record, Results, Run, Status, Target, files};

use crate::checking;
use crate::suite::Suites;

#[derive(Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
enum Request {
    /// Judges a case file.
    Judge { path: PathBuf },
    /// Takes a results folder, so that the reports of an earlier run there cannot pass for this one's.
    Begin { out: PathBuf },
    /// Writes the reports into that folder. Each of `cases` is a record, or as much of one as the package knows.
    Report { started: String, seconds: f64, cases: Vec<Value> },
}

#[derive(Serialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
enum Reply {
    Verdict { grade: &'static str, text: String, record: Box<Record> },
    Done,
    Error { message: String },
}

pub fn main() -> Result<Outcome> {
    let (suites, mut folder) = (Suites::built_in_archs()?, None);
    for line in std::io::stdin().lock().lines() {
        let reply = match serde_json::from_str(&line?)? {
            Request::Judge { path } => judge(&path, &suites),
            Request::Begin { out } => {
                Folder::claim(&out).map(|own| folder = Some(own)).map(|()| Reply::Done).map_err(Into::into)
            }
            Request::Report { started, seconds, cases } => {
                report(folder.take(), Run { started, seconds, ..Run::default() }, cases)
            }
        };
        let reply = reply.unwrap_or_else(|error| Reply::Error { message: format!("{error:#}") });
        std::io::stdout().write_all((serde_json::to_string(&reply)? + "\n").as_bytes())?;
    }
    Ok(Outcome::NothingFailed)
}

fn judge(path: &Path, suites: &Suites) -> Result<Reply> {
    let mut judged = checking::judge_file(path, suites)?;
    let grade = match (judged.outcome(), judged.record.failures.first().and_then(|failure| failure.grade)) {
        (Outcome::NothingFailed, _) => "pass",
        (Outcome::Incomplete, _) => "unjudged",
        (Outcome::Failed, Some(Grade::Imprecise)) => "imprecise",
        (Outcome::Failed, _) => "wrong",
    };
    let unjudged = || format!("NOT JUDGED against the formula: {}\n  {}", judged.problem, judged.gaps.join("\n  "));
    let text = judged.text("against the formula").unwrap_or_else(unjudged);
    if !judged.gaps.is_empty() {
        (judged.record.status, judged.record.reason) = (Status::NotRun, Some(judged.gaps.join("; ")));
    }
    Ok(Reply::Verdict { grade, text, record: Box::new(judged.record) })
}

fn report(folder: Option<Folder>, run: Run, cases: Vec<Value>) -> Result<Reply> {
    let folder = folder.context("the process that held the results folder has ended")?;
    let records: Vec<_> = cases.into_iter().map(record).try_collect()?;
    let target = |Record { case, device, .. }: &Record| Target {
        arch: case.arch.clone(),
        backend: case.backend.clone(),
        execution: case.execution,
        devices: device.iter().cloned().collect(),
        versions: Default::default(),
    };
    let targets = records.iter().unique_by(|record| &record.case.arch).map(target).collect();
    let run = Run { tool: env!("CARGO_PKG_VERSION").to_owned(), targets, ..run };
    files::write_all(&folder.path, &Results::new(run, records))?;
    folder.journal.remove()?;
    Ok(Reply::Done)
}

/// A test that raised something other than a verdict has its error under `crash`.
fn record(known: Value) -> Result<Record> {
    let mut whole = serde_json::to_value(Record::new(Default::default(), Status::NotRun))?;
    known.as_object().into_iter().flatten().for_each(|(key, value)| whole[key] = value.clone());
    let mut record: Record = serde_json::from_value(whole)?;
    record.failures.extend(known["crash"].as_str().map(|error| Failure::new(FailureKind::Crash, None, error)));
    record.kind = record.failures.first().map(|failure| failure.kind);
    Ok(record)
}
