//! Groups records that have one cause, so that a report states it once.

use std::collections::HashMap;
use std::hash::Hash;

use crate::{FailureKind, Record, Results, Status, text};

/// What makes two failed cases the same failure.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Cause(Status, String, FailureKind, Option<String>, String);

impl Cause {
    pub fn of(record: &Record) -> Option<Self> {
        let failure = record.failures.first()?;
        // A source that does not compile is one fault, however many ops use it.
        let op = if failure.kind == FailureKind::Compile { String::new() } else { record.case.subject().to_owned() };
        Some(Self(record.status, op, failure.kind, failure.output.clone(), failure.cause.clone()))
    }
}

/// Groups in order of first appearance.
fn group<'a, K: Eq + Hash>(keyed: impl Iterator<Item = (K, &'a Record)>) -> Vec<(K, Vec<&'a Record>)> {
    let mut groups: HashMap<K, (usize, Vec<&Record>)> = HashMap::new();
    for (position, (key, record)) in keyed.enumerate() {
        groups.entry(key).or_insert((position, Vec::new())).1.push(record);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (position, _))| *position);
    groups.into_iter().map(|(key, (_, records))| (key, records)).collect()
}

/// The records of one status that have failures, by cause.
pub(crate) fn failures(results: &Results, status: Status) -> Vec<Vec<&Record>> {
    let records = results.cases.iter().filter(|record| record.status == status);
    group(records.filter_map(|record| Some((Cause::of(record)?, record)))).into_iter().map(|(_, group)| group).collect()
}

/// Everything short of a failure that a reader must see, one line for each distinct text.
pub(crate) fn remarks(results: &Results) -> Vec<String> {
    let remarks = results.cases.iter().flat_map(|record| {
        let status = record.status.name();
        let retried = record.failures.first().filter(|_| record.status == Status::Flaky);
        let reason = record.reason.clone().or(retried.map(|failure| format!("{} at first", failure.kind.name())));
        let warnings = record.warnings.iter().map(|warning| ("warning", warning.clone()));
        let tolerances = record.tolerances.iter().map(|reason| ("tolerance", reason.clone()));
        reason
            .map(|reason| (status, reason))
            .into_iter()
            .chain(warnings)
            .chain(tolerances)
            .map(move |key| (key, record))
    });
    let lines = group(remarks).into_iter().map(|((label, remark), records)| match records[..] {
        [only] => format!("{label}: {remark} ({})", only.case.id),
        _ => format!("{label}: {remark} ({} cases, such as {})", records.len(), records[0].case.id),
    });
    let notes = results.run.notes.iter().map(|note| format!("note: {note}"));
    notes.chain(lines).map(|line| text::one_line(&line)).collect()
}
