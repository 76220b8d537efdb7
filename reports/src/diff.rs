//! Two sets of results side by side: one target at two times, or two targets on the same problems.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{Failure, Record, Status, baseline, growth, matrix, terminal, text};

#[derive(Debug, thiserror::Error)]
#[error("the two sides have no case in common: one has {0}, and the other {1}")]
pub struct Disjoint(String, String);

/// In the order of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Also an added case that fails, and one that fails in a further way.
    NewlyFailing,
    /// It passed, and now a policy or a retry hides its failure.
    NewlyExcused,
    Grew,
    NoLongerExecuted,
    Vanished,
    StillFailing,
    Fixed,
    Shrank,
    BitsChanged,
    Added,
}

pub struct Entry {
    pub change: Change,
    pub id: String,
    pub detail: String,
    /// Among those of one change, the largest comes first.
    weight: f64,
}

pub struct Diff<'a> {
    /// The worst first. A case has one entry at most.
    pub entries: Vec<Entry>,
    pairs: Vec<[&'a Record; 2]>,
    /// The names of the sides, if they are different targets.
    rivals: Option<[String; 2]>,
}

fn has_failed(record: &Record) -> bool {
    record.status == Status::Fail || !record.failures.is_empty()
}

/// The outputs of `new` whose bytes differ from those of `old`.
pub fn changed_bits<'a>(old: &Record, new: &'a Record) -> Vec<&'a str> {
    let differs = |name: &str, hash: &str| old.outputs.iter().any(|it| it.name == name && it.hash != hash);
    new.outputs.iter().filter(|it| differs(&it.name, &it.hash)).map(|it| it.name.as_str()).collect()
}

fn fails_anew(old: Option<&Record>, new: &Record) -> bool {
    baseline::failed(new) && !old.is_some_and(|old| baseline::failed(old) && baseline::fails_alike(old, new))
}

fn classify(old: Option<&Record>, new: &Record, factor: f64) -> Option<(Change, String, f64)> {
    let first_line = |record: &Record| record.failures.first().map(Failure::summary).unwrap_or_default();
    // A crash has no figures, and is the worst.
    let share = new.share().unwrap_or(f64::INFINITY);
    if fails_anew(old, new) {
        let before = old.map_or("absent", |old| old.status.name());
        let is_old = |it: &&Failure| {
            old.iter().flat_map(|old| &old.failures).any(|old| (old.kind, &old.output) == (it.kind, &it.output))
        };
        let failure = new.failures.iter().find(|it| !is_old(it)).map_or_else(|| first_line(new), Failure::summary);
        return Some((Change::NewlyFailing, format!("{failure} (was {before})"), share));
    }
    let Some(old) = old else { return Some((Change::Added, new.status.name().to_owned(), 0.0)) };
    let statuses = format!("{} -> {}", old.status.name(), new.status.name());
    Some(match [old, new].map(|record| record.status.is_executed().then(|| has_failed(record))) {
        [None, None] => return None,
        [None, Some(_)] => (Change::Added, statuses, 0.0),
        [Some(_), None] => {
            (Change::NoLongerExecuted, format!("{statuses}: {}", new.reason.as_deref().unwrap_or_default()), 0.0)
        }
        [Some(false), Some(true)] => (Change::NewlyExcused, format!("{statuses}: {}", first_line(new)), share),
        [Some(true), Some(true)] => (Change::StillFailing, format!("{statuses}: {}", first_line(new)), share),
        [Some(true), Some(false)] => (Change::Fixed, format!("was {}", first_line(old)), old.share().unwrap_or(0.0)),
        [Some(false), Some(false)] => {
            let rise = |name| figures(new, name).0 - figures(old, name).0;
            let bits =
                changed_bits(old, new).into_iter().map(|name| (name, rise(name))).max_by(|a, b| a.1.total_cmp(&b.1));
            match (growth::between(old, new, factor), growth::between(new, old, factor)) {
                (Some(growth), _) => (Change::Grew, growth.to_string(), growth.ratio),
                (None, Some(drop)) => (Change::Shrank, moved(old, new, &drop.new.name), drop.ratio),
                (None, None) => (Change::BitsChanged, moved(old, new, bits?.0), bits?.1),
            }
        }
    })
}

/// The share and the RMS error of one output.
fn figures(record: &Record, name: &str) -> (f64, f64) {
    record.outputs.iter().find(|it| it.name == name).map_or((0.0, 0.0), |it| (it.share, it.rms_ulps))
}

/// One output's figures on both sides.
fn moved(old: &Record, new: &Record, name: &str) -> String {
    let (old, new) = (figures(old, name), figures(new, name));
    format!("{name}: share {:.3} -> {:.3}, RMS {:.3} -> {:.3} ULP", old.0, new.0, old.1, new.1)
}

impl<'a> Diff<'a> {
    /// Cases pair up by id. If each side has just one arch, or just one backend, that part need not agree.
    pub fn new(old: &[&'a Record], new: &[&'a Record], factor: f64) -> Result<Self, Disjoint> {
        let differ_in = |part: fn(&Record) -> &str| {
            let [old, new] = [old, new].map(|side| side.iter().map(|it| part(it)).collect::<BTreeSet<_>>());
            old.len() == 1 && new.len() == 1 && old != new
        };
        let (by_arch, by_backend) = (differ_in(|it| &it.case.arch), differ_in(|it| &it.case.backend));
        let key = |record: &'a Record| {
            let case = &record.case;
            (case.problem(), (!by_arch).then_some(&case.arch), (!by_backend).then_some(&case.backend))
        };
        let mut waiting = HashMap::<_, Vec<&Record>>::new();
        old.iter().for_each(|record| waiting.entry(key(record)).or_default().push(record));

        let (mut entries, mut pairs, mut met) = (Vec::new(), Vec::new(), BTreeSet::new());
        for &record in new {
            // Several runners may have run one id.
            let alike = waiting.get(&key(record)).map_or(&[][..], Vec::as_slice);
            let partner = alike.iter().find(|it| it.runner == record.runner).or(alike.first()).copied();
            pairs.extend(partner.map(|partner| [partner, record]));
            met.extend(partner.map(std::ptr::from_ref));
            let id = record.case.id.clone();
            entries.extend(classify(partner, record, factor).map(|(change, detail, weight)| Entry {
                change,
                id,
                detail,
                weight,
            }));
        }
        if pairs.is_empty() {
            let example = |side: &[&Record]| side.first().map_or("none".to_owned(), |it| text::one_line(&it.case.id));
            return Err(Disjoint(example(old), example(new)));
        }
        entries.extend(old.iter().filter(|&&it| !met.contains(&std::ptr::from_ref(it))).map(|record| Entry {
            change: Change::Vanished,
            id: record.case.id.clone(),
            detail: format!("was {}", record.status.name()),
            weight: 0.0,
        }));
        for [old, new] in pairs.iter().filter(|[_, new]| new.status.is_executed()) {
            let gone = baseline::vanished_subtests(old, new);
            entries.extend(gone.map(|id| Entry {
                change: Change::Vanished,
                id,
                detail: "a test in a command".to_owned(),
                weight: 0.0,
            }));
        }
        entries.sort_by(|a, b| a.change.cmp(&b.change).then(b.weight.total_cmp(&a.weight)).then(a.id.cmp(&b.id)));
        let name = |side: &[&Record]| {
            side.iter()
                .map(|it| matrix::column_name(it))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
                .join(", ")
        };
        Ok(Self { entries, pairs, rivals: (by_arch || by_backend).then(|| [name(old), name(new)]) })
    }

    pub fn has_new_failure(&self) -> bool {
        self.entries.iter().any(|entry| entry.change == Change::NewlyFailing)
    }

    fn title(&self, change: Change) -> String {
        let rival = |words: &str, side: usize| self.rivals.as_ref().map(|names| format!("{words} {}", names[side]));
        let (of_rivals, of_runs) = match change {
            Change::NewlyFailing => (rival("failing on", 1), "newly failing"),
            Change::NewlyExcused => (rival("failing, but excused, on", 1), "newly failing, but excused"),
            Change::Grew => (rival("passing, but further from the reference on", 1), "error grew while passing"),
            Change::NoLongerExecuted => (rival("not executed on", 1), "no longer executed"),
            Change::Vanished => (rival("only on", 0), "vanished"),
            Change::StillFailing => (self.rivals.as_ref().map(|_| "failing on both".to_owned()), "still failing"),
            Change::Fixed => (rival("failing on", 0), "fixed"),
            Change::Shrank => (rival("passing, but further from the reference on", 0), "error shrank"),
            Change::BitsChanged => (None, "bits changed"),
            Change::Added => (rival("only on", 1), "added"),
        };
        of_rivals.unwrap_or_else(|| of_runs.to_owned())
    }

    /// For each op, both sides against the reference, over the cases that both computed.
    fn table(&self, names: &[String; 2]) -> String {
        let mut by_op = BTreeMap::<_, Vec<_>>::new();
        for pair in self.pairs.iter().filter(|pair| pair.iter().all(|it| !it.outputs.is_empty())) {
            by_op.entry(pair[0].case.subject()).or_default().push(pair);
        }
        let row = |(op, pairs): (&str, Vec<&[&Record; 2]>)| {
            let side = |side: usize| {
                let (failed, passed): (Vec<&Record>, Vec<_>) =
                    pairs.iter().map(|it| it[side]).partition(|it| has_failed(it));
                let share = passed.iter().filter_map(|it| it.share()).reduce(f64::max);
                let parts = [
                    (!failed.is_empty()).then(|| format!("{} fail", failed.len())),
                    share.map(|it| format!("[{it:.2}]")),
                ];
                parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
            };
            let same = pairs.iter().filter(|[old, new]| changed_bits(old, new).is_empty()).count();
            vec![text::one_line(op), pairs.len().to_string(), same.to_string(), side(0), side(1)]
        };
        let header = ["op", "cases", "same bits", &names[0], &names[1]].map(text::one_line).to_vec();
        format!(
            "{}\n{}",
            terminal::table([header].into_iter().chain(by_op.into_iter().map(row)).collect()),
            matrix::LEGEND
        )
    }

    /// Each kind of change with its `most` worst cases, and a closing line.
    pub fn render(&self, most: usize) -> String {
        let mut lines: Vec<_> = self.rivals.iter().map(|names| self.table(names)).collect();
        let mut counts = Vec::new();
        for entries in self.entries.chunk_by(|a, b| a.change == b.change) {
            let title = text::one_line(&self.title(entries[0].change));
            lines.push(format!("{title}: {}", text::plural(entries.len(), "case")));
            for Entry { id, detail, .. } in entries.iter().take(most) {
                lines.push(format!("  {}\n    {}", text::one_line(id), text::one_line(detail)));
            }
            lines.extend(
                (entries.len() > most).then(|| format!("  ... and {} more; --all lists them", entries.len() - most)),
            );
            counts.push(format!("{} {title}", entries.len()));
        }
        let verdict = if self.has_new_failure() { "NEW FAILURES" } else { "NO NEW FAILURE" };
        let changes = if counts.is_empty() { "no change".to_owned() } else { counts.join("; ") };
        lines.push(format!("{verdict} in {} compared: {changes}", text::plural(self.pairs.len(), "case")));
        lines.join("\n")
    }
}
