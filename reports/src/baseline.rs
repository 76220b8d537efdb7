//! "No new failures": a run, held against earlier results.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{Case, Record, Results, Status, text};

/// The reason of a case that is `known` because of a baseline.
const REASON: &str = "it fails in the baseline too";

/// The ids of the cases that differ from the baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub new_failures: Vec<String>,
    pub fixed: Vec<String>,
    /// Also the tests inside a command, as `id: name`.
    pub vanished: Vec<String>,
    /// They passed in the baseline.
    pub now_unsupported: Vec<String>,
    /// So did these.
    pub now_skipped: Vec<String>,
}

impl Changes {
    /// A heading and its ids, for each kind of change that there is.
    pub(crate) fn sections(&self) -> impl Iterator<Item = (String, &[String])> {
        let sections = [
            ("new failures", &self.new_failures),
            ("fixed", &self.fixed),
            ("vanished", &self.vanished),
            ("from passing to unsupported", &self.now_unsupported),
            ("from passing to skipped", &self.now_skipped),
        ];
        let present = sections.into_iter().filter(|(_, ids)| !ids.is_empty());
        present.map(|(title, ids)| (format!("{title}: {}", text::plural(ids.len(), "case")), &ids[..]))
    }
}

pub struct Baseline {
    /// An id has several records if several runners ran it.
    by_id: HashMap<String, Vec<Record>>,
}

/// Results that were held against a baseline can serve as the next one.
pub(crate) fn failed(record: &Record) -> bool {
    record.status == Status::Fail || (record.status == Status::Known && record.reason.as_deref() == Some(REASON))
}

fn failed_subtests(record: &Record) -> HashSet<&str> {
    record.subtests.iter().filter(|subtest| subtest.failed()).map(|subtest| subtest.name.as_str()).collect()
}

/// Whether `record` has no failure that `earlier` lacked: none of another kind, output or subtest.
pub(crate) fn fails_alike(earlier: &Record, record: &Record) -> bool {
    let mut unexcused = record.failures.iter().filter(|failure| failure.excuse.is_none());
    let all_old =
        unexcused.all(|now| earlier.failures.iter().any(|old| (old.kind, &old.output) == (now.kind, &now.output)));
    let (now, old) = (failed_subtests(record), failed_subtests(earlier));
    // A command that no longer gets as far as its tests has a new fault.
    let same_tests = now.is_subset(&old) && now.is_empty() == old.is_empty();
    all_old && same_tests
}

/// As `id: name`.
pub(crate) fn vanished_subtests(earlier: &Record, record: &Record) -> impl Iterator<Item = String> {
    let present: HashSet<_> = record.subtests.iter().map(|subtest| &subtest.name).collect();
    let gone = earlier.subtests.iter().filter(move |subtest| !present.contains(&subtest.name));
    gone.map(|subtest| format!("{}: {}", record.case.id, text::one_line(&subtest.name)))
}

impl Baseline {
    pub fn new(results: Results) -> Self {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        results.cases.into_iter().for_each(|record| by_id.entry(record.case.id.clone()).or_default().push(record));
        Self { by_id }
    }

    fn earlier(&self, record: &Record) -> Option<&Record> {
        let records = self.by_id.get(&record.case.id)?;
        records.iter().find(|earlier| earlier.runner == record.runner).or(records.first())
    }

    /// Makes a failure `known` if it is old.
    pub fn excuse(&self, record: &mut Record) {
        let Some(earlier) = self.earlier(record).filter(|earlier| failed(earlier)) else { return };
        if record.status == Status::Fail && fails_alike(earlier, record) {
            (record.status, record.reason) = (Status::Known, Some(REASON.to_owned()));
        }
    }

    /// Excuses the old failures and enters the changes. Only a case that is `due` here can have vanished.
    pub fn apply(&self, results: &mut Results, due: impl Fn(&Case) -> bool) {
        let mut changes = Changes::default();
        for record in &mut results.cases {
            self.excuse(record);
            let earlier = self.earlier(record);
            if let Some(earlier) = earlier.filter(|_| record.status.is_executed()) {
                changes.vanished.extend(vanished_subtests(earlier, record));
            }
            let passed = earlier.is_some_and(|earlier| matches!(earlier.status, Status::Pass | Status::Flaky));
            let list = match record.status {
                Status::Fail => &mut changes.new_failures,
                Status::Pass if earlier.is_some_and(failed) => &mut changes.fixed,
                Status::Unsupported if passed => &mut changes.now_unsupported,
                Status::Skipped if passed => &mut changes.now_skipped,
                _ => continue,
            };
            list.push(record.case.id.clone());
        }
        let present: HashSet<_> = results.cases.iter().map(|record| &record.case.id).collect();
        let gone = self.by_id.iter().filter(|(id, records)| !present.contains(id) && due(&records[0].case));
        changes.vanished.extend(gone.map(|(id, _)| id.clone()));
        changes.vanished.sort();
        results.run.baseline = Some(changes);
    }
}
