//! Takes a command test from its arguments to a record.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use te_check_reports::{Failure, FailureKind, Record, Status, Subtest, SubtestStatus, files};

use super::Runner;
use super::execute::unexecuted;
use super::gpus::Claim;
use super::supervisor::{self, Ending};
use crate::log::tail;
use crate::plan::{Case, machine};
use crate::suite::{CommandTest, Scope};

const MOST_JUNIT_BYTES: u64 = 256 << 20;
const MOST_NAMED_SUBTESTS: usize = 10;

/// What a command is told: `{name}` in its entry, and `TE_CHECK_NAME` in its environment.
struct CommandVariables(Vec<(&'static str, String)>);

impl CommandVariables {
    fn fill(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
    }

    fn variables(&self) -> impl Iterator<Item = (String, &String)> {
        self.0.iter().map(|(name, value)| (format!("TE_CHECK_{}", name.to_uppercase()), value))
    }
}

impl Runner<'_> {
    pub(super) fn execute_command(&self, case: &Case, test: &CommandTest) -> Result<Record> {
        if let Some(reason) = self.case_rules(case, None).treatment(None).skip {
            return Ok(unexecuted(case, Status::Skipped, reason.to_owned()));
        }
        let name =
            format!("{}/{}.{}.{}.log", files::LOGS, test.name, case.target.arch_name(), case.target.backend.name());
        let name = self.evidence.free_name(&name);
        let path = self.evidence.folder.join(&name);
        files::write_atomically(&path, b"")?;
        let log = File::options().read(true).append(true).open(&path)?;

        let (mut record, untested) = self.attempt_command(case, test, &log)?;
        self.retry(case, None, &mut record, || {
            writeln!(&log, "\n== te-check tries again")?;
            Ok(self.attempt_command(case, test, &log)?.0)
        });
        // As a failure, it could hide behind a policy or a baseline.
        if let Some(reason) = untested.filter(|_| record.status == Status::Fail) {
            (record.status, record.reason) = (Status::NotRun, Some(reason));
        }
        record.log = Some(name);
        self.evidence.attach_repeat(&mut record);
        Ok(record)
    }

    /// The record, and the reason if the command owed tests and reported none. That counts as a failure for retries.
    fn attempt_command(&self, case: &Case, test: &CommandTest, log: &File) -> Result<(Record, Option<String>)> {
        let (case_rules, target) = (self.case_rules(case, None), &case.target);
        let claim = if case.origin.scope == Scope::MultiGpu { Claim::All } else { Claim::Whole };
        let lease = self.pool.gpus.lease(&target.gpus, claim)?;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let own_junit = scratch.path().join("junit.xml");
        let facts = CommandVariables(vec![
            ("arch", target.arch_name().to_owned()),
            ("backend", target.backend.name().to_owned()),
            ("level", self.options.run_level.to_string()),
            ("gpus", lease.ordinals.len().to_string()),
            ("junit", own_junit.display().to_string()),
            ("tmp", scratch.path().display().to_string()),
            ("suite_dir", test.folder.display().to_string()),
        ]);
        let cwd = PathBuf::from(test.cwd.as_deref().map_or(".".to_owned(), |cwd| facts.fill(cwd)));
        let junit = test.junit.as_deref().map_or(own_junit, |junit| cwd.join(facts.fill(junit)));
        // What an earlier run left must not pass for this one's, and neither must what another command writes meanwhile.
        let writers = writers_of(&junit);
        let _alone = writers.lock().unwrap_or_else(PoisonError::into_inner);
        let modified = || junit.metadata().and_then(|metadata| metadata.modified()).ok();
        let before = modified();

        let arguments = test.arguments.iter().map(|argument| facts.fill(argument)).collect_vec();
        let prepare = |command: &mut Command| {
            command.current_dir(&cwd).envs(facts.variables()).envs(&target.backend.env);
            command.envs((!lease.ordinals.is_empty()).then(|| machine::mask(target.arch().vendor, &lease.ordinals)));
            command.envs(test.env.iter().map(|(variable, value)| (variable, facts.fill(value))));
        };
        let limit = case_rules.treatment(None).timeout.or(test.timeout).or(self.options.timeout);
        let started = Instant::now();
        let ending = if cwd.is_dir() {
            supervisor::run(&arguments, prepare, log, limit.unwrap_or(super::default_timeout(true)))?
        } else {
            Ending::Unstarted(format!("its cwd {} is no folder", cwd.display()))
        };
        // As a failure, a misspelt program could hide behind a policy or a baseline.
        ensure!(!matches!(ending, Ending::Unstarted(_)), "`{}` {ending}", arguments[0]);

        let mut record = Record::new(case.describe(), Status::Fail);
        (record.attempts, record.seconds) = (1, started.elapsed().as_secs_f64());
        record.device = Some(target.devices(&lease.ordinals).join(", "));
        let report = if modified() == before { Ok(None) } else { read_junit(&junit) };
        let names_junit = |text: &String| text.contains("{junit}") || text.contains("TE_CHECK_JUNIT");
        let promised = test.junit.is_some() || test.arguments.iter().chain(test.env.values()).any(names_junit);
        let absence = match &report {
            Ok(None) if before.is_some() && junit.exists() => {
                Some(format!("{} is left from an earlier run", junit.display()))
            }
            Ok(None) => promised.then(|| "it wrote no JUnit".to_owned()),
            Ok(Some(subtests)) => why_none_ran(subtests),
            Err(why) => Some(format!("its JUnit cannot be read: {why:#}")),
        };
        record.subtests = report.ok().flatten().unwrap_or_default();
        // A crash or a hang is the reason why there is no report, and stays a failure of its own kind.
        let untested = absence.filter(|_| kind_of_abort(&ending).is_none()).map(|absence| {
            format!("the command {ending} and reported no test: {absence}\n{}", tail(log)).trim_end().to_owned()
        });
        if untested.is_none() {
            enter_failures(&mut record, &ending, &tail(log));
        }
        // A framework turns a device error into an ordinary failed test, so any failure casts doubt on the GPU.
        if !record.failures.is_empty() || !matches!(ending, Ending::Exited(0)) {
            self.pool.probe_afresh(&lease, case);
        }
        if untested.is_none() {
            case_rules.settle(&mut record);
        }
        Ok((record, untested))
    }
}

/// The lock that commands with this JUnit file hold while they run.
fn writers_of(junit: &Path) -> Arc<Mutex<()>> {
    static LOCKS: Mutex<BTreeMap<PathBuf, Arc<Mutex<()>>>> = Mutex::new(BTreeMap::new());
    let path = std::path::absolute(junit).unwrap_or_else(|_| junit.to_owned());
    LOCKS.lock().unwrap_or_else(PoisonError::into_inner).entry(path).or_default().clone()
}

fn read_junit(path: &Path) -> Result<Option<Vec<Subtest>>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?.take(MOST_JUNIT_BYTES + 1).read_to_end(&mut bytes)?,
    };
    ensure!(bytes.len() as u64 <= MOST_JUNIT_BYTES, "it is larger than {} MiB", MOST_JUNIT_BYTES >> 20);
    Subtest::parse_all(&String::from_utf8_lossy(&bytes)).map(Some).map_err(|why| anyhow!(why))
}

fn why_none_ran(subtests: &[Subtest]) -> Option<String> {
    let all_skipped = subtests.iter().all(|subtest| subtest.status == SubtestStatus::Skipped);
    all_skipped.then(|| match subtests.first() {
        Some(first) => format!("it skipped all of its tests, such as {}", summary(first)),
        None => "its JUnit has no test".to_owned(),
    })
}

fn summary(subtest: &Subtest) -> String {
    format!("{}: {}", subtest.name, subtest.message.lines().next().unwrap_or_default())
}

/// For a command that did not come to an exit of its own.
fn kind_of_abort(ending: &Ending) -> Option<FailureKind> {
    match ending {
        Ending::Late(_) => Some(FailureKind::Timeout),
        // A shell reports a signal as 128 and its number.
        Ending::Exited(129..=159) | Ending::Signalled(_) | Ending::Unstarted(_) => Some(FailureKind::Crash),
        Ending::Exited(_) => None,
    }
}

/// Failed tests and a bad ending are separate failures, so that ignoring hangs hides no wrong number.
fn enter_failures(record: &mut Record, ending: &Ending, output: &str) {
    let mut fail = |kind, message: String| record.failures.push(Failure::new(kind, None, message.trim_end()));
    let failed = record.subtests.iter().filter(|subtest| subtest.failed()).collect_vec();
    if !failed.is_empty() {
        let lines = failed.iter().take(MOST_NAMED_SUBTESTS).map(|subtest| summary(subtest)).join("\n");
        fail(FailureKind::Mismatch, format!("{} of its {} tests failed\n{lines}", failed.len(), record.subtests.len()));
    }
    let unexplained = !matches!(ending, Ending::Exited(0)) && failed.is_empty();
    if let Some(kind) = kind_of_abort(ending).or(unexplained.then_some(FailureKind::Mismatch)) {
        fail(kind, format!("the command {ending}\n{output}"));
    }
}
