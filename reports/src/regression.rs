//! What counts as new beside earlier results. `--baseline` and `diff` both decide it here, and
//! `docs/regressions.md` states the rules.

use std::collections::{HashMap, HashSet};

use crate::{
    Case, Failure, FailureKind, OutputFigures, Record, Results, Selected, Status, Subtest, SubtestStatus, SymptomClass,
    text,
};

/// The reason of a case that is `known` because of a baseline.
pub(crate) const IN_THE_BASELINE: &str = "it fails in the baseline too";
/// An output that passed has grown well past its size once its RMS error is this many times what it was, or 1 ULP.
const RMS_GROWTH: f64 = 2.0;

/// Whether the case fails with no rule to excuse it. So results that were held against a baseline can be the next one.
pub(crate) fn failed(record: &Record) -> bool {
    record.status == Status::Fail || is_known_from_baseline(record)
}

pub(crate) fn is_known_from_baseline(record: &Record) -> bool {
    record.status == Status::Known && record.reason.as_deref() == Some(IN_THE_BASELINE)
}

/// A flaky case keeps the failures of its first attempt, but it passed.
fn standing_failures(record: &Record) -> &[Failure] {
    if record.status == Status::Flaky { &[] } else { &record.failures }
}

fn judged_elements(output: &OutputFigures) -> usize {
    output.elements.saturating_sub(output.undefined)
}

fn is_vacuous(record: &Record, output: &str) -> bool {
    record.warnings.iter().any(|warning| warning.starts_with(&format!("vacuous: `{output}`")))
}

/// Its status, and whether its message mentions NaN or infinity.
type SubtestSymptom = (SubtestStatus, bool);

/// All that te-check can tell of a test's symptom. Its message may hold paths and random numbers, so it is not compared.
fn subtest_symptom(subtest: &Subtest) -> SubtestSymptom {
    let mut words = subtest.message.split(|c: char| !c.is_alphanumeric() && c != '_');
    (subtest.status, words.any(|word| ["nan", "inf"].iter().any(|it| word.eq_ignore_ascii_case(it))))
}

/// An output that passed, and for which that meant something.
struct PassedOutput {
    name: Box<str>,
    judged_elements: usize,
    rms_ulps: f64,
}

/// What a later run is compared with. A baseline holds one for each of its cases, so it leaves out all text.
pub(crate) struct Earlier {
    pub runner: Option<Box<str>>,
    pub status: Status,
    /// See [`failed`].
    pub failed: bool,
    pub failures: Box<[Failure]>,
    passed_outputs: Box<[PassedOutput]>,
    subtests: Box<[(Box<str>, SubtestSymptom)]>,
}

/// Something that passed and is no longer judged.
pub(crate) enum Loss {
    /// The whole case is now skipped or unsupported.
    Case,
    /// An output, or a test inside a command, and what became of it.
    Part(String),
}

impl Earlier {
    /// `first_failures` stand in for the record's own, if an earlier baseline had them at another size.
    pub fn of(record: &Record, first_failures: Option<&[Failure]>) -> Self {
        let failures = standing_failures(record);
        let bare = |failure: &Failure| Failure {
            message: String::new(),
            cause: String::new(),
            excuse: None,
            ..failure.clone()
        };
        let passed = record.outputs.iter().filter(|output| {
            let has_failed = failures.iter().any(|failure| failure.output.as_ref() == Some(&output.name));
            !has_failed && judged_elements(output) > 0 && !is_vacuous(record, &output.name)
        });
        let passed = passed.map(|output| PassedOutput {
            name: output.name.as_str().into(),
            judged_elements: judged_elements(output),
            rms_ulps: output.rms_ulps,
        });
        Self {
            runner: record.runner.as_deref().map(Into::into),
            status: record.status,
            failed: failed(record),
            failures: first_failures.unwrap_or(failures).iter().map(bare).collect(),
            passed_outputs: passed.collect(),
            subtests: record.subtests.iter().map(|it| (it.name.as_str().into(), subtest_symptom(it))).collect(),
        }
    }

    pub fn passed(&self) -> bool {
        matches!(self.status, Status::Pass | Status::Flaky)
    }

    /// Whether anything about it passed, and so could be lost.
    pub fn has_pass(&self) -> bool {
        self.passed() || !self.passed_outputs.is_empty() || self.passed_subtests().next().is_some()
    }

    fn passed_subtests(&self) -> impl Iterator<Item = &str> {
        self.subtests.iter().filter(|(_, (status, _))| *status == SubtestStatus::Pass).map(|(name, _)| &**name)
    }

    /// The failure of the same kind in the same output as `failure`.
    pub fn counterpart(&self, failure: &Failure) -> Option<&Failure> {
        self.failures.iter().find(|old| (old.kind, &old.output) == (failure.kind, &failure.output))
    }

    /// The positions of the failures of `record` that are new.
    pub fn new_failures(&self, record: &Record) -> Vec<usize> {
        let failures = standing_failures(record);
        let other_tests_fail =
            !failures.is_empty() && !self.failures.is_empty() && !self.has_failing_subtests_of(record);
        (0..failures.len()).filter(|&at| other_tests_fail || self.is_new(&failures[at], record)).collect()
    }

    fn is_new(&self, failure: &Failure, record: &Record) -> bool {
        let is_covered = self.failures.iter().any(|old| old.covers(failure));
        match () {
            () if failure.excuse.is_none() => !(self.failed && is_covered),
            // From here on, a rule excuses the failure.
            () if self.counterpart(failure).is_some() => !is_covered,
            // A rule with limits describes this very failure, and a race or a timeout does not show in every run.
            () if failure.limited || matches!(failure.kind, FailureKind::Nondeterministic | FailureKind::Timeout) => {
                false
            }
            () if self.passed() => self.is_far_from_passing(failure, record),
            () => !self.failures.is_empty(),
        }
    }

    fn is_far_from_passing(&self, failure: &Failure, record: &Record) -> bool {
        let name = failure.output.as_deref().filter(|_| failure.kind == FailureKind::Mismatch);
        let old = self.passed_outputs.iter().find(|old| Some(&*old.name) == name);
        let new = record.outputs.iter().find(|new| Some(&*new.name) == name);
        matches!(failure.symptom.class(), SymptomClass::Nan | SymptomClass::Unwritten | SymptomClass::LostNan)
            || old.zip(new).is_some_and(|(old, new)| new.rms_ulps > RMS_GROWTH * old.rms_ulps.max(1.0))
    }

    /// Whether each test that fails inside the command of `record` failed in the same way before.
    fn has_failing_subtests_of(&self, record: &Record) -> bool {
        let is_failure = |status| matches!(status, SubtestStatus::Fail | SubtestStatus::Error);
        let old = self.subtests.iter().filter(|(_, (status, _))| is_failure(*status));
        let old: HashMap<_, _> = old.map(|(name, symptom)| (&**name, *symptom)).collect();
        let mut now = record.subtests.iter().filter(|subtest| subtest.failed()).peekable();
        // A command that no longer gets as far as its tests has a new fault.
        now.peek().is_none() == old.is_empty() && now.all(|it| old.get(&*it.name) == Some(&subtest_symptom(it)))
    }

    /// As `id: name`.
    pub fn vanished_subtests(&self, record: &Record) -> Vec<String> {
        let present: HashSet<_> = record.subtests.iter().map(|subtest| &*subtest.name).collect();
        let gone = self.subtests.iter().filter(|(name, _)| record.status.is_executed() && !present.contains(&**name));
        gone.map(|(name, _)| format!("{}: {}", record.case.id, text::one_line(name))).collect()
    }

    /// What passed here and is not judged in `record`. A command is told the run's level, and may take fewer tests at
    /// a lower one, so its tests count only if `level_is_kept`.
    pub fn losses(&self, record: &Record, level_is_kept: bool) -> Vec<Loss> {
        // Another type of machine may support less.
        let is_elsewhere = self.runner.as_deref().zip(record.runner.as_deref()).is_some_and(|(old, new)| old != new);
        let fails_the_run_already = record.status == Status::NotRun || !self.new_failures(record).is_empty();
        if is_elsewhere || fails_the_run_already {
            return Vec::new();
        }
        if self.passed() && !record.status.is_executed() {
            return vec![Loss::Case];
        }
        let absence = match record.failures.first() {
            _ if !record.status.is_executed() => format!("is not computed, since the case is {}", record.status.name()),
            Some(failure) if record.outputs.is_empty() => format!("is not computed, after a {}", failure.kind.name()),
            _ => "is left out".to_owned(),
        };
        let outputs = self.passed_outputs.iter().filter_map(|old| {
            let fate = match record.outputs.iter().find(|new| *new.name == *old.name) {
                None => absence.clone(),
                Some(_) if is_vacuous(record, &old.name) => "is vacuous: all zeros would pass too".to_owned(),
                Some(new) if judged_elements(new) * 2 < old.judged_elements => {
                    format!("is undefined in {} of {} elements", new.undefined, new.elements)
                }
                Some(_) => return None,
            };
            Some(format!("`{}` {fate}", old.name))
        });
        let statuses: HashMap<_, _> = record.subtests.iter().map(|it| (&*it.name, it.status)).collect();
        let subtests = self.passed_subtests().filter(|_| level_is_kept).filter_map(|name| match statuses.get(name) {
            None => Some(format!("{name} is no longer reported")),
            Some(SubtestStatus::Skipped) => Some(format!("{name} is skipped")),
            Some(_) => None,
        });
        outputs.chain(subtests).map(|line| Loss::Part(text::one_line(&line))).collect()
    }
}

/// Whether a run at the level `new` takes all that one at `old` does. No level means every level.
pub(crate) fn level_is_kept(old: Option<u32>, new: Option<u32>) -> bool {
    new.unwrap_or(u32::MAX) >= old.unwrap_or(u32::MAX)
}

/// Which cases a run's selection asked for, and which it has.
pub(crate) struct Coverage<'a> {
    selected: &'a [Selected],
    runners_by_id: HashMap<&'a str, Vec<Option<&'a str>>>,
}

impl<'a> Coverage<'a> {
    pub fn of(results: &'a Results) -> Self {
        let mut runners_by_id = HashMap::<_, Vec<_>>::new();
        for record in &results.cases {
            runners_by_id.entry(&*record.case.id).or_default().push(record.runner.as_deref());
        }
        // A merge that lacks a shard is incomplete already, and cannot tell which cases that shard had.
        let selected = if results.run.missing.is_empty() { &results.run.selected[..] } else { &[] };
        Self { selected, runners_by_id }
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.runners_by_id.contains_key(id)
    }

    pub fn has(&self, id: &str, runner: Option<&str>) -> bool {
        self.runners_by_id.get(id).is_some_and(|runners| runner.is_none() || runners.contains(&runner))
    }

    /// Whether the run lacks `case` although it asks for it. `runner` and `before` are those of the earlier results.
    pub fn lacks(&self, case: &Case, runner: Option<&str>, before: &[Selected]) -> bool {
        self.selected.iter().any(|it| !self.has(&case.id, it.runner.as_deref()) && it.covers(case, runner, before))
    }
}
