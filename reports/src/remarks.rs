//! Everything short of a failure that a reader must see: what was excused, skipped or unsupported, and warnings.

use crate::causes::{self, group, is_nan};
use crate::{Failure, Gap, JUDGED_ON_CPU, Record, Results, Status, SymptomClass, text};

/// Further symptoms under one rule are only counted, unless they are NaN.
const MOST_SYMPTOMS: usize = 4;
const MOST_ERROR_BYTES: usize = 100;
/// A reason may end in all that a command printed.
const MOST_REASON_BYTES: usize = 600;
const MOST_REASONS_NOT_RUN: usize = 20;
const MOST_REASONS_ON_CPU: usize = 3;

struct Remark {
    line: String,
    tells_of_nan: bool,
}

/// What the run lacks as a whole, a line for each.
pub fn gaps(results: &Results) -> Vec<String> {
    let line = |gap: &Gap| {
        format!("{}: {}", if gap.kind.is_of_a_part() { "missing" } else { "incomplete" }, text::one_line(&gap.message))
    };
    results.run.missing.iter().map(line).collect()
}

/// Why the run is incomplete: its gaps, and a line for each reason for which cases were not run.
pub(crate) fn why_incomplete(results: &Results) -> Vec<String> {
    let unreached = results.cases.iter().filter(|record| record.status == Status::NotRun);
    let reason = |record: &Record| record.reason.clone().unwrap_or_default();
    let groups = group(unreached.map(|record| (text::without_figures(&reason(record)), record)));
    let lines = groups.iter().take(MOST_REASONS_NOT_RUN).map(|(_, records)| {
        let reason = text::shortened(&reason(records[0]), MOST_REASON_BYTES);
        text::one_line(&format!("not run: {reason} ({})", cases(records.len(), records[0])))
    });
    let left_out = groups.len().saturating_sub(MOST_REASONS_NOT_RUN);
    let rest = (left_out > 0).then(|| format!("not run: {left_out} more reasons are in results.json"));
    gaps(results).into_iter().chain(lines).chain(rest).collect()
}

/// For a case whose backend lacks its whole op: the reason up to the op's name, such as "adapter.py has no".
pub(crate) fn lacks_op(record: &Record) -> Option<&str> {
    let reason = record.reason.as_deref().filter(|_| record.status == Status::Unsupported)?;
    reason.strip_suffix(&record.case.op)?.strip_suffix(' ')
}

/// The run's notes, then a line for each rule that excused something, and one for each other distinct text.
fn all(results: &Results) -> Vec<Remark> {
    let plain = |line: String| Remark { line: text::one_line(&line), tells_of_nan: false };
    let notes = results.run.notes.iter().map(|note| plain(format!("note: {note}")));
    let failed_calls = results.cases.iter().filter(|record| record.status == Status::Fail);
    let first = failed_calls.filter_map(|record| Some((record.moment()?, record))).min_by_key(|(moment, _)| *moment);
    let first = first.map(|((step, _), record)| {
        let rank = record.runner.as_ref().map_or(String::new(), |rank| format!(" on {rank}"));
        plain(format!("the first call that failed: {}, in step {step}{rank}", record.case.id))
    });
    first
        .into_iter()
        .chain(notes)
        .chain(excuses(results))
        .chain(lacking_ops(results).chain(others(results)).chain(judges(results)).map(plain))
        .collect()
}

/// How many cases a device judged, and why large ones that passed were left to the CPU. Every failure is left to it.
fn judges(results: &Results) -> impl Iterator<Item = String> {
    let devices = results.cases.iter().filter_map(|record| Some((record.judged_on.as_deref()?, record)));
    let by_device =
        group(devices.filter(|(device, _)| *device != JUDGED_ON_CPU)).into_iter().map(|(device, records)| {
            let device = if device == "emu" { "an emulated GPU" } else { "the GPU" };
            format!("judged on {device}, with a sample on the CPU: {}", text::plural(records.len(), "case"))
        });
    let passed = results.cases.iter().filter(|record| record.status == Status::Pass);
    let mut left =
        group(passed.filter_map(|record| Some((text::without_figures(record.why_on_cpu.as_ref()?), record))));
    left.sort_by_key(|(_, records)| std::cmp::Reverse(records.len()));
    let rest: usize = left.iter().skip(MOST_REASONS_ON_CPU).map(|(_, records)| records.len()).sum();
    let reasons = left.into_iter().take(MOST_REASONS_ON_CPU).map(|(_, records)| {
        let why = text::shortened(records[0].why_on_cpu.as_deref().unwrap_or_default(), MOST_REASON_BYTES);
        format!("judged on the CPU: {why} ({})", cases(records.len(), records[0]))
    });
    let rest = (rest > 0).then(|| {
        format!("judged on the CPU for other reasons: {}; see `why_on_cpu` in results.json", text::plural(rest, "case"))
    });
    by_device.chain(reasons).chain(rest)
}

/// The first `most` remarks and every later one that tells of a NaN, and a last line that counts the rest.
pub(crate) fn lines(results: &Results, most: usize) -> Vec<String> {
    let remarks = all(results);
    let (kept, left_out) = causes::limited(&remarks, most, |remark| remark.tells_of_nan);
    let rest = (left_out > 0).then(|| format!("... and {left_out} more, in results.json"));
    kept.into_iter().map(|remark| remark.line.clone()).chain(rest).collect()
}

fn cases(count: usize, example: &Record) -> String {
    if count == 1 { example.case.id.clone() } else { format!("{count} cases, such as {}", example.case.id) }
}

/// The reason of the rule, baseline or retry that keeps `failure` from failing its case.
fn excuse<'a>(record: &'a Record, failure: &'a Failure) -> Option<(&'static str, &'a str)> {
    match (record.status, &failure.excuse) {
        (Status::Flaky, _) => Some(("flaky", "it passed on a retry")),
        (Status::Known | Status::Ignored, excuse) => {
            Some((record.status.name(), excuse.as_ref().or(record.reason.as_ref())?))
        }
        (_, excuse) => Some(("excused in a failing case", excuse.as_ref()?)),
    }
}

fn excuses(results: &Results) -> impl Iterator<Item = Remark> {
    let failures = results.cases.iter().flat_map(|record| record.failures.iter().map(move |it| (record, it)));
    let mut excused: Vec<_> =
        failures.filter_map(|(record, failure)| Some((excuse(record, failure)?, (record, failure)))).collect();
    excused.sort_by(|(_, (_, a)), (_, (_, b))| a.by_seriousness(b));
    group(excused.into_iter()).into_iter().map(|((status, reason), failures)| {
        let count = group(failures.iter().map(|&(record, _)| (std::ptr::from_ref(record), ()))).len();
        let line = format!("{status}: {reason} ({}): {}", cases(count, failures[0].0), symptoms(&failures));
        Remark { line: text::one_line(&line), tells_of_nan: failures.iter().any(|(_, failure)| is_nan(failure)) }
    })
}

/// Each symptom with its largest size, for failures that are sorted with the most serious first.
fn symptoms(failures: &[(&Record, &Failure)]) -> String {
    let groups = group(
        failures
            .iter()
            .map(|&(record, it)| ((record.case.subject(), &it.output, it.kind, it.symptom.class(), it.grade), it)),
    );
    let (kept, left_out) = causes::limited(&groups, MOST_SYMPTOMS, |(_, alike)| is_nan(alike[0]));
    let described = kept.into_iter().map(|((op, _, _, class, _), alike)| {
        let error = text::shortened(&alike[0].symptom.to_string(), MOST_ERROR_BYTES);
        let error = if *class == SymptomClass::Error { format!(", {error}") } else { String::new() };
        format!("{op} {}{error} ({})", causes::label(alike[0]), alike.len())
    });
    described.chain((left_out > 0).then(|| format!("and {left_out} more"))).collect::<Vec<_>>().join("; ")
}

fn lacking_ops(results: &Results) -> impl Iterator<Item = String> {
    let lacking = results.cases.iter().filter_map(|record| Some((lacks_op(record)?, &*record.case.op)));
    group(lacking).into_iter().map(|(reason, ops)| {
        let names: Vec<_> = group(ops.iter().map(|op| (*op, ()))).into_iter().map(|(op, _)| op).collect();
        format!("unsupported: {reason} {} ({})", names.join(", "), text::plural(ops.len(), "case"))
    })
}

fn others(results: &Results) -> impl Iterator<Item = String> {
    let remarks = results.cases.iter().flat_map(|record| {
        let has_own_line = !record.failures.is_empty() || record.status == Status::NotRun || lacks_op(record).is_some();
        let reason = record.reason.as_ref().filter(|_| !has_own_line).into_iter();
        let warnings = record.warnings.iter().map(|warning| ("warning", warning));
        let tolerances = record.tolerances.iter().map(|reason| ("tolerance", reason));
        let keys = reason.map(|reason| (record.status.name(), reason)).chain(warnings).chain(tolerances);
        keys.map(move |key| (key, record))
    });
    let line =
        |((label, remark), records): (_, Vec<_>)| format!("{label}: {remark} ({})", cases(records.len(), records[0]));
    group(remarks).into_iter().map(line)
}
