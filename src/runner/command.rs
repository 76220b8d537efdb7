//! Takes a command test from its arguments to a record.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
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
struct Facts(Vec<(&'static str, String)>);

impl Facts {
    fn fill(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
    }

    fn variables(&self) -> impl Iterator<Item = (String, &String)> {
        self.0.iter().map(|(name, value)| (format!("TE_CHECK_{}", name.to_uppercase()), value))
    }
}

impl Runner<'_> {
    pub(super) fn execute_command(&self, case: &Case, test: &CommandTest) -> Result<Record> {
        if let Some(reason) = self.standing(case, None).treatment(None).skip {
            return Ok(unexecuted(case, Status::Skipped, reason.to_owned()));
        }
        let name =
            format!("{}/{}.{}.{}.log", files::LOGS, test.name, case.target.arch_name(), case.target.backend.name());
        let path = self.evidence.folder.join(&name);
        files::write_atomically(&path, b"")?;
        let log = File::options().read(true).append(true).open(&path)?;

        let mut record = self.attempt_command(case, test, &log)?;
        self.retry(case, None, &mut record, || {
            writeln!(&log, "\n== te-check tries again")?;
            self.attempt_command(case, test, &log)
        });
        record.log = Some(name);
        self.evidence.attach_repeat(&mut record);
        Ok(record)
    }

    fn attempt_command(&self, case: &Case, test: &CommandTest, log: &File) -> Result<Record> {
        let (standing, target) = (self.standing(case, None), &case.target);
        let claim = if case.origin.scope == Scope::MultiGpu { Claim::All } else { Claim::Whole };
        let lease = self.pool.gpus.lease(&target.gpus, claim)?;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let own_junit = scratch.path().join("junit.xml");
        let facts = Facts(vec![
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
        // What an earlier run left must not pass for this one's.
        let modified = || junit.metadata().and_then(|metadata| metadata.modified()).ok();
        let before = modified();

        let arguments = test.arguments.iter().map(|argument| facts.fill(argument)).collect_vec();
        let prepare = |command: &mut Command| {
            command.current_dir(&cwd).envs(facts.variables()).envs(&target.backend.env);
            command.envs((!lease.ordinals.is_empty()).then(|| machine::mask(target.arch().vendor, &lease.ordinals)));
            command.envs(test.env.iter().map(|(variable, value)| (variable, facts.fill(value))));
        };
        let limit = standing.treatment(None).timeout.or(test.timeout).or(self.options.timeout);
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
        let promised =
            test.junit.is_some() || test.arguments.iter().chain(test.env.values()).any(|text| text.contains("{junit}"));
        enter_outcome(&mut record, &ending, report, promised, &tail(log));
        // A framework turns a device error into an ordinary failed test, so any failure casts doubt on the GPU.
        if !record.failures.is_empty() {
            self.pool.probe_afresh(&lease, case);
        }

        let all_skipped = record.subtests.iter().all(|subtest| subtest.status == SubtestStatus::Skipped);
        match record.subtests.first().filter(|_| all_skipped && record.failures.is_empty()) {
            Some(first) => {
                let why = format!("it skipped all of its tests: {}", first.message);
                standing.unsupported(&mut record, why);
            }
            None => standing.settle(&mut record),
        }
        Ok(record)
    }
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

/// Failed tests and a bad ending are separate failures, so that ignoring hangs hides no wrong number.
fn enter_outcome(
    record: &mut Record,
    ending: &Ending,
    report: Result<Option<Vec<Subtest>>>,
    promised: bool,
    output: &str,
) {
    let mut fail = |kind, message: String| record.failures.push(Failure::new(kind, None, message.trim_end()));
    let subtests = report.as_ref().ok().and_then(Option::as_deref).unwrap_or_default();
    let failed = subtests.iter().filter(|subtest| subtest.failed()).collect_vec();
    if !failed.is_empty() {
        let line =
            |subtest: &&Subtest| format!("{}: {}", subtest.name, subtest.message.lines().next().unwrap_or_default());
        let lines = failed.iter().take(MOST_NAMED_SUBTESTS).map(line).join("\n");
        fail(FailureKind::Mismatch, format!("{} of its {} tests failed\n{lines}", failed.len(), subtests.len()));
    }
    let kind = match ending {
        Ending::Late(_) => Some(FailureKind::Timeout),
        // A shell reports a signal as 128 and its number.
        Ending::Exited(129..=159) | Ending::Signalled(_) | Ending::Unstarted(_) => Some(FailureKind::Crash),
        Ending::Exited(code) => (*code != 0 && failed.is_empty()).then_some(FailureKind::Mismatch),
    };
    match (kind, &report) {
        (Some(kind), _) => fail(kind, format!("the command {ending}\n{output}")),
        (None, Err(why)) => fail(FailureKind::Crash, format!("the JUnit that it wrote cannot be read: {why:#}")),
        (None, Ok(None)) if promised => record.warnings.push("it wrote no JUnit".to_owned()),
        (None, Ok(Some(subtests))) if subtests.is_empty() => record.warnings.push("its JUnit has no test".to_owned()),
        (None, Ok(_)) => {}
    }
    record.subtests = report.ok().flatten().unwrap_or_default();
}
