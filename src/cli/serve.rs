//! The process behind `te_check.judge` and `te_check.watch`. It answers each line of JSON with one, and ends when its
//! input does. It lives for many calls, so that a small one costs no start of a process.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use te_check_references::device::Lender;
use te_check_reports::folder::Folder;
use te_check_reports::{
    Case, Failure, FailureKind, Gap, GapKind, Grade, Outcome, RANKS, Record, Results, Run, ShardMark, Status, Target,
    files, suggestions, terminal,
};

use super::execution::JudgeArg;
use crate::runner::Judges;
use crate::suite::Suites;
use crate::{checking, watching};

#[derive(Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
enum Request {
    /// Judges a case file. `gpu` is the ordinal of the GPU that held its tensors, which may help.
    Judge { path: PathBuf, gpu: Option<usize> },
    /// Reads the built-in rules and those of these files, so that an error in them shows before the program runs.
    Rules { suites: Vec<PathBuf> },
    /// Judges the case file of a watched call, under those rules. `case` is as much of its record as the package knows.
    JudgeCall { path: PathBuf, suites: Vec<PathBuf>, case: Value, gpu: Option<usize> },
    /// Takes a results folder, so that the reports of an earlier run there cannot pass for this one's.
    Begin { out: PathBuf },
    /// Sums a run up, and writes its reports into that folder.
    Report(Report),
}

#[derive(Deserialize)]
struct Report {
    started: String,
    seconds: f64,
    /// Each is a record, or as much of one as the package knows.
    cases: Vec<Value>,
    #[serde(default)]
    notes: Vec<String>,
    /// What was asked for and not judged.
    #[serde(default)]
    gaps: Vec<String>,
    #[serde(default)]
    versions: BTreeMap<String, String>,
    /// In a distributed job: the rank, from 0, and the number of ranks.
    rank: Option<[u32; 2]>,
    /// There is no folder, and only the summary is wanted.
    #[serde(default)]
    summary_only: bool,
}

#[derive(Serialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
enum Reply {
    Verdict { grade: &'static str, text: String, record: Box<Record> },
    Rules { notes: Vec<String>, archs: Vec<String> },
    Call { text: String, record: Box<Record> },
    Summary { passed: bool, text: String },
    Done,
    Error { message: String },
}

#[derive(Default)]
struct Server {
    archs: Option<Suites>,
    rules: Option<Suites>,
    folder: Option<Folder>,
    judges: Judges,
}

pub fn main(judge: JudgeArg) -> Result<Outcome> {
    let mut server = Server { judges: Judges::new(judge.choice()?, true), ..Server::default() };
    for line in std::io::stdin().lock().lines() {
        let reply = server.answer(serde_json::from_str(&line?)?);
        let reply = reply.unwrap_or_else(|error| Reply::Error { message: format!("{error:#}") });
        std::io::stdout().write_all((serde_json::to_string(&reply)? + "\n").as_bytes())?;
    }
    Ok(Outcome::NothingFailed)
}

/// The suites in `slot`, which are read when they are first needed.
fn loaded(slot: &mut Option<Suites>, load: impl FnOnce() -> Result<Suites>) -> Result<&Suites> {
    let suites = slot.take().map_or_else(load, Ok)?;
    Ok(slot.insert(suites))
}

impl Server {
    fn answer(&mut self, request: Request) -> Result<Reply> {
        match request {
            Request::Judge { path, gpu } => {
                let suites = loaded(&mut self.archs, Suites::built_in_archs)?;
                judge(&path, suites, &self.judges.for_file(gpu, suites))
            }
            Request::Rules { suites } => {
                let suites = self.rules.insert(Suites::load_for_case_files(&suites, None, true)?);
                let archs = suites.archs.iter().map(|arch| arch.name().to_owned()).collect();
                Ok(Reply::Rules { notes: suites.notes.clone(), archs })
            }
            Request::JudgeCall { path, suites, case, gpu } => {
                // This process may have been started again, after a verdict that ran out of memory.
                let suites = loaded(&mut self.rules, || Suites::load_for_case_files(&suites, None, true))?;
                let case: Case = record(case)?.case;
                let record = watching::judge_call(&path, suites, case, &self.judges.for_file(gpu, suites))?;
                let text = if record.status == Status::Fail { terminal::failure_block(&record) } else { String::new() };
                Ok(Reply::Call { text, record: Box::new(record) })
            }
            Request::Begin { out } => {
                self.folder = Some(Folder::claim(&out)?);
                Ok(Reply::Done)
            }
            Request::Report(report) => {
                let summary_only = report.summary_only;
                let results = results(report)?;
                if !summary_only {
                    let folder = self.folder.take().context("the process that held the results folder has ended")?;
                    files::write_all(&folder.path, &results)?;
                    suggestions::write(&folder.path, &results)?;
                    folder.journal.remove()?;
                }
                let passed = results.outcome() == Outcome::NothingFailed;
                Ok(Reply::Summary { passed, text: terminal::summary(&results) })
            }
        }
    }
}

fn judge(path: &Path, suites: &Suites, device: &dyn Lender) -> Result<Reply> {
    let (_, mut judged) = checking::judge_file(path, suites, device)?;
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

fn results(Report { started, seconds, cases, notes, gaps, versions, rank, .. }: Report) -> Result<Results> {
    let records: Vec<_> = cases.into_iter().map(record).try_collect()?;
    let target = |Record { case, device, .. }: &Record| Target {
        arch: case.arch.clone(),
        backend: case.backend.clone(),
        execution: case.execution,
        devices: device.iter().cloned().collect(),
        versions: versions.clone(),
    };
    let gap = |message| Gap { kind: GapKind::Watched, message };
    let run = Run {
        tool: env!("CARGO_PKG_VERSION").to_owned(),
        started,
        seconds,
        targets: records.iter().unique_by(|record| &record.case.arch).map(target).collect(),
        notes,
        shard: rank.map(|[rank, count]| ShardMark { index: rank + 1, count, plan: RANKS.to_owned() }),
        missing: gaps.into_iter().map(gap).collect(),
        ..Run::default()
    };
    Ok(Results::new(run, records))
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
