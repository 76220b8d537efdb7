//! What a run was asked to judge, such as a backend or an op. If none of its cases is executed, the run is incomplete.
//!
//! A shard may hold only some of those cases, so it records what it saw, and the merge decides.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::{Gap, GapKind, Record, Status};

/// Further gaps are only counted.
const MOST_NAMED: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asked {
    /// Such as "the op gemm on torch".
    pub subject: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    /// The `plan` of the shards among which its cases were split.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<String>,
    /// How many cases it has in all shards.
    pub cases: usize,
    /// How many of them this run took.
    pub taken: usize,
    /// Whether this run executed one of them.
    pub executed: bool,
    /// Why it executed none. There is no reason if the user's own settings skipped them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// If it executed none, the ids of those that a rerun may still execute.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_run: Vec<String>,
}

/// A gap for each subject of which `records` have every case, and none that was executed.
pub fn gaps(asked: &[Asked], records: &[Record]) -> Vec<Gap> {
    let mut subjects = BTreeMap::<_, Vec<&Asked>>::new();
    for (at, part) in asked.iter().enumerate() {
        let whole_run = part.split.is_none().then_some(at);
        subjects.entry((&part.runner, &part.subject, &part.split, whole_run)).or_default().push(part);
    }
    let statuses: HashMap<_, _> = records.iter().map(|it| ((&it.runner, &it.case.id), it.status)).collect();
    let unjudged = |parts: &Vec<&Asked>| {
        let Asked { subject, runner, cases, .. } = parts[0];
        // A missing shard and a case that is still not run are reported as such.
        let is_whole = parts.iter().map(|part| part.taken).sum::<usize>() >= *cases;
        let is_declined = |id| matches!(statuses.get(&(runner, id)), Some(Status::Skipped | Status::Unsupported));
        let none_executed = parts.iter().all(|part| !part.executed && part.not_run.iter().all(is_declined));
        let reason = parts.iter().find_map(|part| part.reason.as_ref()).filter(|_| is_whole && none_executed)?;
        let runner = runner.as_ref().map_or(String::new(), |runner| format!(" by the runner {runner}"));
        Some(format!("{subject} was not judged{runner}: {reason}"))
    };
    let mut messages: Vec<_> = subjects.values().filter_map(unjudged).collect();
    messages.dedup();
    if messages.len() > MOST_NAMED {
        let more = messages.split_off(MOST_NAMED).len();
        messages.push(format!("{more} more cases, ops or filters were not judged; see `asked` in results.json"));
    }
    messages.into_iter().map(|message| Gap { kind: GapKind::Unjudged, message }).collect()
}
