//! Groups failed cases by cause, so that a report states each cause once, and the most serious first.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::Hash;

use crate::symptom::rounded;
use crate::{Failure, FailureKind, Grade, MOST_ULPS, Record, Results, Status, Symptom, SymptomClass, text};

/// The failure that a case is filed under: its most serious one, among those that no rule excuses if it has such.
pub fn worst(record: &Record) -> Option<&Failure> {
    record.failures.iter().min_by(|a, b| a.excuse.is_some().cmp(&b.excuse.is_some()).then(a.by_seriousness(b)))
}

/// Sorts cases that fail first, then those with excused failures, each with the most serious first.
pub fn by_seriousness(a: &Record, b: &Record) -> Ordering {
    let by_failure = || match (worst(a), worst(b)) {
        (Some(a), Some(b)) => a.by_seriousness(b),
        (a, b) => a.is_none().cmp(&b.is_none()),
    };
    (a.status != Status::Fail).cmp(&(b.status != Status::Fail)).then_with(by_failure)
}

/// Whether an output holds NaN, infinity or its poison. No limit on the length of a report leaves such a failure out.
pub(crate) fn is_nan(failure: &Failure) -> bool {
    matches!(failure.symptom.class(), SymptomClass::Nan | SymptomClass::Unwritten)
}

/// A symptom and its size in a few words, such as "up to 37 ULPs". An error has none, since its message says it all.
fn brief_symptom(failure: &Failure) -> Option<String> {
    let class = failure.symptom.class();
    let words = match &failure.symptom {
        Symptom::Error { .. } | Symptom::Unrecorded => return None,
        Symptom::Elements(wrong) if class == SymptomClass::Finite => match rounded(wrong.ulps).as_str() {
            _ if wrong.ulps >= MOST_ULPS => "over a million ULPs".to_owned(),
            "1" => "up to 1 ULP".to_owned(),
            ulps => format!("up to {ulps} ULPs"),
        },
        Symptom::Spread { times } | Symptom::Bias { times } | Symptom::Property { times, .. } => {
            format!("{}, {}x", class.words(), rounded(*times))
        }
        Symptom::Elements(_) | Symptom::Varies { .. } => class.words().to_owned(),
    };
    Some(match failure.grade {
        Some(Grade::Imprecise) => format!("imprecise, {words}"),
        Some(Grade::Wrong) => format!("wrong, {words}"),
        None => words,
    })
}

/// Such as "y: NaN or infinite", or "crash".
pub(crate) fn label(failure: &Failure) -> String {
    let words = brief_symptom(failure).unwrap_or_else(|| failure.kind.name().to_owned());
    text::one_line(&failure.output.as_ref().map_or(words.clone(), |output| format!("{output}: {words}")))
}

/// Such as "[up to 37 ULPs] mismatch in y: 12 of 4096 elements are wrong".
pub fn headline(failure: &Failure) -> String {
    brief_symptom(failure).map_or(String::new(), |words| format!("[{words}] ")) + &failure.summary()
}

/// What makes two failed cases the same failure.
#[derive(PartialEq, Eq, Hash)]
pub struct Cause {
    status: Status,
    op: String,
    kind: FailureKind,
    output: Option<String>,
    symptom: SymptomClass,
    grade: Option<Grade>,
    words: String,
}

impl Cause {
    pub fn of(record: &Record) -> Option<Self> {
        let failure = worst(record)?;
        Some(Self {
            status: record.status,
            // A source that does not compile is one fault, however many ops use it.
            op: if failure.kind == FailureKind::Compile { String::new() } else { record.case.subject().to_owned() },
            kind: failure.kind,
            output: failure.output.clone(),
            symptom: failure.symptom.class(),
            grade: failure.grade,
            words: failure.cause.clone(),
        })
    }
}

/// The cases of one cause.
pub(crate) struct Group<'a> {
    /// The worst first.
    pub records: Vec<&'a Record>,
    /// That of the worst case.
    pub failure: &'a Failure,
}

impl Group<'_> {
    /// Such as "rmsnorm_fwd: mismatch in 3 cases (y: NaN or infinite)".
    pub fn title(&self) -> String {
        let (op, cases) = (self.records[0].case.subject(), text::plural(self.records.len(), "case"));
        let symptom = brief_symptom(self.failure).map_or(String::new(), |_| format!(" ({})", label(self.failure)));
        text::one_line(&format!("{op}: {} in {cases}{symptom}", self.failure.kind.name()))
    }
}

/// Groups in order of first appearance.
pub(crate) fn group<K: Eq + Hash, T>(keyed: impl Iterator<Item = (K, T)>) -> Vec<(K, Vec<T>)> {
    let mut groups = HashMap::<K, (usize, Vec<T>)>::new();
    for (position, (key, item)) in keyed.enumerate() {
        groups.entry(key).or_insert((position, Vec::new())).1.push(item);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (position, _))| *position);
    groups.into_iter().map(|(key, (_, items))| (key, items)).collect()
}

/// The records of one status that have failures, by cause, with the most serious cause first.
pub(crate) fn failures(results: &Results, status: Status) -> Vec<Group<'_>> {
    let mut records: Vec<_> = results.cases.iter().filter(|record| record.status == status).collect();
    records.sort_by(|a, b| by_seriousness(a, b));
    let groups = group(records.into_iter().filter_map(|record| Some((Cause::of(record)?, record))));
    groups.into_iter().filter_map(|(_, records)| Some(Group { failure: worst(records[0])?, records })).collect()
}

/// The first `most` of `items` and every later one that tells of a NaN, and the number of those left out.
pub(crate) fn limited<T>(items: &[T], most: usize, tells_of_nan: impl Fn(&T) -> bool) -> (Vec<&T>, usize) {
    let kept = items.iter().enumerate().filter(|(at, item)| *at < most || tells_of_nan(item));
    let kept: Vec<_> = kept.map(|(_, item)| item).collect();
    let left_out = items.len() - kept.len();
    (kept, left_out)
}
