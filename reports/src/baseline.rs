//! `--baseline`: holds a run against earlier results, so that only what is new fails it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::regression::{self, Coverage, Earlier, IN_THE_BASELINE, Loss};
use crate::{Case, Failure, Record, Results, Run, Selected, Status, text};

/// The ids of the cases that differ from the baseline. The four lists named `now_*` hold what passed there and is no
/// longer judged, which fails the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub new_failures: Vec<String>,
    pub fixed: Vec<String>,
    /// Whatever the run lacks, selected or not. Also the tests inside a command, as `id: name`.
    pub vanished: Vec<String>,
    pub now_unsupported: Vec<String>,
    pub now_skipped: Vec<String>,
    /// The run lacks them, although its selection covers them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub now_absent: Vec<String>,
    /// Outputs, and tests inside a command, as `id: what became of it`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub now_unjudged: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub first_recorded: Vec<FirstRecorded>,
}

/// The baseline's failures of a case that now fails at a slightly different size. When these results become the next
/// baseline, sizes are still measured from here, so a failure cannot grow a little in every run and never be new.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FirstRecorded {
    pub id: String,
    pub runner: Option<String>,
    pub failures: Vec<Failure>,
}

/// The sizes that a run's failures are measured from, by id and runner, where those are not their own.
pub(crate) fn first_recorded(run: &Run) -> HashMap<(&str, Option<&str>), &[Failure]> {
    let all = run.baseline.iter().flat_map(|changes| &changes.first_recorded);
    all.map(|it| ((&*it.id, it.runner.as_deref()), &*it.failures)).collect()
}

/// A heading, and the ids under it.
pub(crate) type Section<'a> = (String, Vec<&'a str>);

fn section<'a>(title: &str, noun: &str, ids: impl IntoIterator<Item = &'a String>) -> Option<Section<'a>> {
    let ids: Vec<_> = ids.into_iter().map(String::as_str).collect();
    (!ids.is_empty()).then(|| (format!("{title}: {}", text::plural(ids.len(), noun)), ids))
}

impl Changes {
    fn loss_count(&self) -> usize {
        self.now_unsupported.len() + self.now_skipped.len() + self.now_absent.len() + self.now_unjudged.len()
    }

    /// Whether something that passed in the baseline is no longer judged.
    pub fn has_loss(&self) -> bool {
        self.loss_count() > 0
    }

    /// What it adds to the headline of a run.
    pub fn headline(&self) -> String {
        match self.loss_count() {
            0 => String::new(),
            count => format!("; {count} that passed in the baseline no longer judged"),
        }
    }

    pub(crate) fn losses(&self) -> impl Iterator<Item = Section<'_>> {
        let sections = [
            section("from passing to unsupported", "case", &self.now_unsupported),
            section("from passing to skipped", "case", &self.now_skipped),
            section("from passing to absent, although still selected", "case", &self.now_absent),
            section("from passing to not judged", "result", &self.now_unjudged),
        ];
        sections.into_iter().flatten()
    }

    /// Each kind of change that there is, with those that fail the run first.
    pub(crate) fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        let absent: HashSet<_> = self.now_absent.iter().collect();
        let vanished = section("vanished", "case", self.vanished.iter().filter(|id| !absent.contains(id)));
        let new_failures = section("new failures", "case", &self.new_failures);
        new_failures.into_iter().chain(self.losses()).chain(section("fixed", "case", &self.fixed)).chain(vanished)
    }

    /// The changes of the runs in a merge, so that what one shard no longer judges fails the whole.
    pub(crate) fn joined(runs: &[&Run]) -> Option<Self> {
        let parts: Vec<_> = runs.iter().filter_map(|run| run.baseline.as_ref()).collect();
        let union = |list: fn(&Self) -> &Vec<String>| {
            let mut ids: Vec<_> = parts.iter().flat_map(|part| list(part)).cloned().collect();
            ids.sort();
            ids.dedup();
            ids
        };
        (!parts.is_empty()).then(|| Self {
            new_failures: union(|it| &it.new_failures),
            fixed: union(|it| &it.fixed),
            vanished: union(|it| &it.vanished),
            now_unsupported: union(|it| &it.now_unsupported),
            now_skipped: union(|it| &it.now_skipped),
            now_absent: union(|it| &it.now_absent),
            now_unjudged: union(|it| &it.now_unjudged),
            first_recorded: parts.iter().flat_map(|part| part.first_recorded.clone()).collect(),
        })
    }
}

pub struct Baseline {
    /// Sorted by id. An id has several entries if several runners ran it.
    entries: Vec<Entry>,
    level: Option<u32>,
    selected: Vec<Selected>,
}

struct Entry {
    id: Box<str>,
    /// Only what a selection looks at, and no id, so that many entries share one.
    case: Arc<Case>,
    earlier: Earlier,
}

impl Baseline {
    pub fn new(Results { run, cases, .. }: Results) -> Self {
        let (first, mut shared) = (first_recorded(&run), HashMap::new());
        let mut entries = Vec::with_capacity(cases.len());
        for record in cases {
            let earlier = Earlier::of(&record, first.get(&(&*record.case.id, record.runner.as_deref())).copied());
            let Case { id, op, arch, backend, dtype, seed, suite, test, level, scope, .. } = record.case;
            let case = Case { op, arch, backend, dtype, seed, suite, test, level, scope, ..Case::default() };
            let case = Arc::clone(shared.entry(format!("{case:?}")).or_insert_with(|| Arc::new(case)));
            entries.push(Entry { id: id.into(), case, earlier });
        }
        entries.sort_by(|a, b| a.id.cmp(&b.id));
        Self { entries, level: run.level, selected: run.selected.clone() }
    }

    fn earlier(&self, record: &Record) -> Option<&Earlier> {
        let from = self.entries.partition_point(|entry| *entry.id < *record.case.id);
        let mut alike = self.entries[from..].iter().take_while(|it| *it.id == *record.case.id).map(|it| &it.earlier);
        alike.clone().find(|earlier| earlier.runner.as_deref() == record.runner.as_deref()).or(alike.next())
    }

    /// Makes a failed case `known` if its failures are old, and fails an excused case if one of them is new.
    pub fn excuse(&self, record: &mut Record) {
        // A merge may be given another baseline than its shards were.
        if regression::is_known_from_baseline(record) {
            (record.status, record.reason) = (Status::Fail, None);
        }
        let Some(earlier) = self.earlier(record) else { return };
        let new = earlier.new_failures(record);
        if new.is_empty() {
            if record.status == Status::Fail && earlier.failed {
                (record.status, record.reason) = (Status::Known, Some(IN_THE_BASELINE.to_owned()));
            }
            return;
        }
        for at in new {
            withdraw_excuse(&mut record.failures[at], earlier);
        }
        record.failures.sort_by_key(|failure| failure.excuse.is_some());
        (record.status, record.reason, record.kind) = (Status::Fail, None, Some(record.failures[0].kind));
    }

    /// Settles each case and enters the changes. Only a case that is `due` here, and not in another shard, can be absent.
    pub fn apply(&self, results: &mut Results, due: impl Fn(&Case) -> bool) {
        let mut changes = Changes::default();
        let level_is_kept = regression::level_is_kept(self.level, results.run.level);
        for record in &mut results.cases {
            self.excuse(record);
            let id = &record.case.id;
            changes.new_failures.extend((record.status == Status::Fail).then(|| id.clone()));
            let Some(earlier) = self.earlier(record) else { continue };
            changes.fixed.extend((record.status == Status::Pass && earlier.failed).then(|| id.clone()));
            changes.vanished.extend(earlier.vanished_subtests(record));
            changes.first_recorded.extend(has_drifted(earlier, record).then(|| FirstRecorded {
                id: id.clone(),
                runner: record.runner.clone(),
                failures: earlier.failures.to_vec(),
            }));
            for loss in earlier.losses(record, level_is_kept) {
                match loss {
                    Loss::Case if record.status == Status::Skipped => changes.now_skipped.push(id.clone()),
                    Loss::Case => changes.now_unsupported.push(id.clone()),
                    Loss::Part(fate) => changes.now_unjudged.push(format!("{id}: {fate}")),
                }
            }
        }
        self.enter_absent(&mut changes, &Coverage::of(results), due);
        results.run.baseline = Some(changes);
    }

    fn enter_absent(&self, changes: &mut Changes, coverage: &Coverage, due: impl Fn(&Case) -> bool) {
        for Entry { id, case, earlier } in &self.entries {
            let runner = earlier.runner.as_deref();
            if coverage.has(id, runner) {
                continue;
            }
            let case = Case { id: id.to_string(), ..Case::clone(case) };
            if due(&case) {
                changes.vanished.extend((!coverage.has_id(id)).then(|| id.to_string()));
                let is_lost = earlier.has_pass() && coverage.lacks(&case, runner, &self.selected);
                changes.now_absent.extend(is_lost.then_some(case.id));
            }
        }
        changes.vanished.sort();
        changes.vanished.dedup();
        changes.now_absent.dedup();
    }
}

/// Also adds to the message what the baseline had, which says why the failure is new.
fn withdraw_excuse(failure: &mut Failure, earlier: &Earlier) {
    const LEAD: &str = "\nin the baseline: ";
    let before = match earlier.counterpart(failure) {
        Some(old) => (!old.covers(failure)).then(|| old.symptom.to_string()),
        None => failure.excuse.is_some().then(|| "no such failure".to_owned()),
    };
    if let Some(before) = before.filter(|_| !failure.message.contains(LEAD)) {
        failure.message += &format!("{LEAD}{before}");
    }
    if let Some(reason) = failure.excuse.take() {
        failure.message += &format!("\nit is new, so this rule does not excuse it: {reason}");
    }
    failure.limited = false;
}

/// Whether the old failures are still there at about their size, but not at exactly that size.
fn has_drifted(earlier: &Earlier, record: &Record) -> bool {
    let pairs = || earlier.failures.iter().flat_map(|old| record.failures.iter().map(move |now| (old, now)));
    matches!(record.status, Status::Known | Status::Ignored)
        && earlier.failures.iter().all(|old| record.failures.iter().any(|now| now.covers(old)))
        && record.failures.iter().all(|now| earlier.failures.iter().any(|old| old.covers(now)))
        && pairs().any(|(old, now)| old.covers(now) && old.symptom != now.symptom)
}
