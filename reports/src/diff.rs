//! Two sets of results side by side: one target at two times, or two targets on the same problems.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::regression::{self, Coverage, Earlier, Loss};
use crate::{Failure, Record, Results, Status, baseline, causes, growth, matrix, terminal, text};

const MOST_DETAIL_BYTES: usize = 1_000;

#[derive(Debug, thiserror::Error)]
#[error("the two sides have no case in common: one has {0}, and the other {1}")]
pub struct Disjoint(String, String);

/// In the order of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Also an added case that fails, and one whose failure has another symptom or has grown well past its size.
    NewlyFailing,
    /// A case or an output passed, and is no longer judged.
    NoLongerJudged,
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

pub struct Entry<'a> {
    pub change: Change,
    pub id: String,
    pub detail: String,
    /// Among those of one change, the most serious failure comes first, and then the largest weight.
    failure: Option<&'a Failure>,
    weight: f64,
    /// When the new side made the call, if it is a watched one. Those of one change are in this order instead.
    moment: Option<(u64, u64)>,
}

impl<'a> Entry<'a> {
    fn new(change: Change, id: &str, detail: String) -> Self {
        Self { change, id: id.to_owned(), detail, failure: None, weight: 0.0, moment: None }
    }
}

/// The records that are compared, and the results that they were taken from.
pub struct Side<'a> {
    pub results: &'a Results,
    pub records: Vec<&'a Record>,
}

impl<'a> Side<'a> {
    pub fn whole(results: &'a Results) -> Self {
        Self { results, records: results.cases.iter().collect() }
    }
}

pub struct Diff<'a> {
    /// The worst first. A case has one entry at most.
    pub entries: Vec<Entry<'a>>,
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

/// The entry of a case that has a new failure. `old` is its record on the other side, if it has one.
fn newly_failing<'a>(old: Option<&Earlier>, new: &'a Record) -> Option<Entry<'a>> {
    let failure = match old {
        Some(old) => old.new_failures(new).into_iter().map(|at| &new.failures[at]).min_by(|a, b| a.by_seriousness(b)),
        None => causes::worst(new).filter(|_| regression::failed(new)),
    }?;
    let status = old.map_or("absent", |old| old.status.name());
    let before = old.and_then(|old| old.counterpart(failure)).filter(|old| !old.covers(failure));
    let before = before.map_or(String::new(), |old| format!(": {}", old.symptom));
    let detail = format!("{} (was {status}{before})", causes::headline(failure));
    let weight = new.share().unwrap_or_default();
    Some(Entry { failure: Some(failure), weight, ..Entry::new(Change::NewlyFailing, &new.case.id, detail) })
}

fn statuses(old: &Record, new: &Record) -> String {
    let reason = new.reason.iter().filter(|_| !new.status.is_executed()).map(|reason| format!(": {reason}"));
    format!("{} -> {}{}", old.status.name(), new.status.name(), reason.collect::<String>())
}

fn no_longer_judged<'a>(old: &Record, new: &Record, losses: Vec<Loss>) -> Option<Entry<'a>> {
    let fate = |loss| match loss {
        Loss::Case => statuses(old, new),
        Loss::Part(fate) => fate,
    };
    let fates: Vec<_> = losses.into_iter().map(fate).collect();
    let detail = text::shortened(&fates.join("; "), MOST_DETAIL_BYTES);
    (!fates.is_empty()).then(|| Entry::new(Change::NoLongerJudged, &new.case.id, detail))
}

/// The entry of a case whose change does not fail the comparison.
fn other_change<'a>(old: &Record, new: &'a Record, factor: f64) -> Option<Entry<'a>> {
    let headline = |record: &Record| causes::worst(record).map(causes::headline).unwrap_or_default();
    let (statuses, share) = (statuses(old, new), new.share().unwrap_or_default());
    let (change, detail, weight) = match [old, new].map(|it| it.status.is_executed().then(|| has_failed(it))) {
        [None, None] => return None,
        [None, Some(_)] => (Change::Added, statuses, 0.0),
        [Some(_), None] => (Change::NoLongerExecuted, statuses, 0.0),
        [Some(false), Some(true)] => (Change::NewlyExcused, format!("{statuses}: {}", headline(new)), share),
        [Some(true), Some(true)] => (Change::StillFailing, format!("{statuses}: {}", headline(new)), share),
        [Some(true), Some(false)] => (Change::Fixed, format!("was {}", headline(old)), old.share().unwrap_or(0.0)),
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
    };
    Some(Entry { failure: causes::worst(new), weight, ..Entry::new(change, &new.case.id, detail) })
}

/// The entries of the old records that have no partner. `coverage` is that of the new results, if it can be told.
fn absences<'a>(records: &[&Record], old: &Results, coverage: Option<&Coverage>) -> Vec<Entry<'a>> {
    let entry = |record: &&Record| {
        let (id, status) = (&record.case.id, record.status.name());
        let lacks = |it: &Coverage| it.lacks(&record.case, record.runner.as_deref(), &old.run.selected);
        if coverage.is_some_and(lacks) && Earlier::of(record, None).has_pass() {
            Entry::new(Change::NoLongerJudged, id, format!("{status} -> absent, although still selected"))
        } else {
            Entry::new(Change::Vanished, id, format!("was {status}"))
        }
    };
    records.iter().map(entry).collect()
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
    pub fn new(old_side: &Side<'a>, new_side: &Side<'a>, factor: f64) -> Result<Self, Disjoint> {
        let (old, new) = (&old_side.records[..], &new_side.records[..]);
        let (old_run, new_run) = (&old_side.results.run, &new_side.results.run);
        let differ_in = |part: fn(&Record) -> &str| {
            let [old, new] = [old, new].map(|side| side.iter().map(|it| part(it)).collect::<BTreeSet<_>>());
            old.len() == 1 && new.len() == 1 && old != new
        };
        // A watched program on a GPU makes some calls on the CPU too, and its ids tell them apart without their arch.
        let archs = |side: &[&'a Record]| side.iter().map(|it| &it.case.arch).collect::<BTreeSet<_>>();
        let are_watched = old.iter().chain(new).all(|it| it.call.is_some());
        let by_arch = differ_in(|it| &it.case.arch) || (are_watched && archs(old) != archs(new));
        let by_backend = differ_in(|it| &it.case.backend);
        let key = |record: &'a Record| {
            let case = &record.case;
            (case.problem(), (!by_arch).then_some(&case.arch), (!by_backend).then_some(&case.backend))
        };
        let mut waiting = HashMap::<_, Vec<&Record>>::new();
        old.iter().for_each(|record| waiting.entry(key(record)).or_default().push(record));

        // What one arch or backend has and another lacks is no regression.
        let are_rivals = by_arch || by_backend;
        let first_recorded = baseline::first_recorded(old_run);
        let level_is_kept = regression::level_is_kept(old_run.level, new_run.level);
        let (mut entries, mut pairs, mut met) = (Vec::new(), Vec::new(), BTreeSet::new());
        for &record in new {
            // Several runners may have run one id.
            let alike = waiting.get(&key(record)).map_or(&[][..], Vec::as_slice);
            let Some(&partner) = alike.iter().find(|it| it.runner == record.runner).or(alike.first()) else {
                let added = || Entry::new(Change::Added, &record.case.id, record.status.name().to_owned());
                entries.push(Entry { moment: record.moment(), ..newly_failing(None, record).unwrap_or_else(added) });
                continue;
            };
            pairs.push([partner, record]);
            met.insert(std::ptr::from_ref(partner));
            let first = first_recorded.get(&(&*partner.case.id, partner.runner.as_deref()));
            let earlier = Earlier::of(partner, first.copied());
            let losses = if are_rivals { Vec::new() } else { earlier.losses(record, level_is_kept) };
            let regression = newly_failing(Some(&earlier), record).or(no_longer_judged(partner, record, losses));
            let entry = regression.or_else(|| other_change(partner, record, factor));
            entries.extend(entry.map(|entry| Entry { moment: record.moment(), ..entry }));
            let gone = earlier.vanished_subtests(record);
            entries.extend(gone.iter().map(|id| Entry::new(Change::Vanished, id, "a test in a command".to_owned())));
        }
        if pairs.is_empty() {
            let example = |side: &[&Record]| side.first().map_or("none".to_owned(), |it| text::one_line(&it.case.id));
            return Err(Disjoint(example(old), example(new)));
        }
        let unmet: Vec<_> = old.iter().copied().filter(|&it| !met.contains(&std::ptr::from_ref(it))).collect();
        // One shard's results do not say which cases went to the others.
        let is_whole = new_run.shard.as_ref().is_none_or(|shard| shard.count == 1);
        let coverage = (is_whole && !are_rivals).then(|| Coverage::of(new_side.results));
        entries.extend(absences(&unmet, old_side.results, coverage.as_ref()));
        entries.sort_by(|a, b| {
            let by_failure = match (a.failure, b.failure) {
                (Some(a), Some(b)) => a.by_seriousness(b),
                (a, b) => a.is_none().cmp(&b.is_none()),
            };
            (a.change, a.moment)
                .cmp(&(b.change, b.moment))
                .then(by_failure)
                .then(b.weight.total_cmp(&a.weight))
                .then(a.id.cmp(&b.id))
        });
        let name = |side: &[&Record]| {
            side.iter()
                .map(|it| matrix::column_name(it))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
                .join(", ")
        };
        Ok(Self { entries, pairs, rivals: are_rivals.then(|| [name(old), name(new)]) })
    }

    fn has(&self, change: Change) -> bool {
        self.entries.iter().any(|entry| entry.change == change)
    }

    /// Whether something fails anew, or passed and is no longer judged.
    pub fn has_regression(&self) -> bool {
        self.has(Change::NewlyFailing) || self.has(Change::NoLongerJudged)
    }

    /// Of two watched programs, the earliest call that fails anew, with or without an excuse, or whose error grew.
    pub fn first_call_that_grew(&self) -> Option<&Entry<'a>> {
        let grew = |entry: &&Entry| matches!(entry.change, Change::NewlyFailing | Change::NewlyExcused | Change::Grew);
        self.entries.iter().filter(grew).filter(|entry| entry.moment.is_some()).min_by_key(|entry| entry.moment)
    }

    fn title(&self, change: Change) -> String {
        let rival = |words: &str, side: usize| self.rivals.as_ref().map(|names| format!("{words} {}", names[side]));
        let (of_rivals, of_runs) = match change {
            Change::NewlyFailing => (rival("failing on", 1), "newly failing"),
            Change::NoLongerJudged => (None, "passed, and no longer judged"),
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
            let (shown, left_out) = shown(entries, most);
            for Entry { id, detail, .. } in shown {
                lines.push(format!("  {}\n    {}", text::one_line(id), text::one_line(detail)));
            }
            lines.extend((left_out > 0).then(|| format!("  ... and {left_out} more; --all lists them")));
            counts.push(format!("{} {title}", entries.len()));
        }
        lines.extend(self.first_call_that_grew().map(|Entry { id, detail, .. }| {
            format!("the first call whose error grew: {}\n  {}", text::one_line(id), text::one_line(detail))
        }));
        let verdict = match () {
            () if self.has(Change::NewlyFailing) => "NEW FAILURES",
            () if self.has(Change::NoLongerJudged) => "NO LONGER JUDGED",
            () => "NO NEW FAILURE",
        };
        let changes = if counts.is_empty() { "no change".to_owned() } else { counts.join("; ") };
        lines.push(format!("{verdict} in {} compared: {changes}", text::plural(self.pairs.len(), "case")));
        lines.join("\n")
    }
}

/// The first `most` entries, and beyond them the first NaN of each op. Also the number of those left out.
fn shown<'a>(entries: &'a [Entry<'a>], most: usize) -> (Vec<&'a Entry<'a>>, usize) {
    let mut ops_with_nan = BTreeSet::new();
    let kept = entries.iter().enumerate().filter(|(at, entry)| {
        let is_first_nan = entry.failure.is_some_and(causes::is_nan) && ops_with_nan.insert(entry.id.split('/').next());
        *at < most || is_first_nan
    });
    let kept: Vec<_> = kept.map(|(_, entry)| entry).collect();
    let left_out = entries.len() - kept.len();
    (kept, left_out)
}
