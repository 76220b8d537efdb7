//! Turns the failures of an exploration into findings: one small case for each fault.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use itertools::Itertools;
use te_check_references::{Fill, Layout, Mode, Problem};
use te_check_reports::{FailureKind, Record, Status, causes};

use crate::hunt::shrink::shrink;
use crate::plan::Case;
use crate::runner::Runner;

pub struct Finding {
    pub case: Case,
    /// As it first failed, if it could not be shrunk.
    pub record: Record,
    /// The cases that failed in the same way, among them the one that it was shrunk from.
    pub alike: Vec<String>,
    pub is_minimal: bool,
}

/// What failures of one fault have in common, whatever their size.
pub fn signature(record: &Record) -> String {
    let way = causes::worst(record).map(|it| (it.kind, &it.output, it.symptom.class()));
    format!("{}/{}/{} {way:?}", record.case.op, record.case.arch, record.case.backend)
}

/// The settings without which a shrunk problem passes: its dtypes, parameters, layout, mode and fill, as far as they are
/// not the plainest. A number counts only as being set.
fn needs(problem: &Problem) -> BTreeSet<String> {
    let plain = Problem::new(problem.op);
    let dtypes = problem
        .dtypes()
        .zip(plain.dtypes())
        .filter(|(own, usual)| own != usual)
        .map(|((slot, dtype), _)| format!("{slot}={dtype}"));
    let params = problem.params().filter(|(param, value)| param.default != *value);
    let params = params.map(|(param, value)| match value {
        te_check_references::Value::Choice(choice) => format!("{}={choice}", param.name),
        _ => param.name.to_owned(),
    });
    let others = [
        (problem.layout != Layout::Contiguous).then(|| problem.layout.to_string()),
        (problem.mode != Mode::Eager).then(|| problem.mode.to_string()),
        (![Fill::Zeros, Fill::Equal, Fill::Integers, Fill::Normal].contains(&problem.fill))
            .then(|| "a special fill".to_owned()),
    ];
    dtypes.chain(params).chain(others.into_iter().flatten()).collect()
}

/// The findings among failures of one signature. A failure that has all that an earlier finding needs is taken for it.
fn of_one_signature(runner: &Runner, mut failures: Vec<(Case, Record)>, end: Instant) -> Vec<Finding> {
    let needs_of = |case: &Case| case.stated().map(needs).unwrap_or_default();
    failures.sort_by_cached_key(|(case, _)| (case.stated().map(Problem::cost), case.id.clone()));
    let mut findings = Vec::<Finding>::new();
    for (case, record) in failures {
        let explains = |finding: &&mut Finding, case: &Case| {
            !finding.is_minimal || needs_of(&finding.case).is_subset(&needs_of(case))
        };
        if let Some(earlier) = findings.iter_mut().find(|it| explains(it, &case)) {
            earlier.alike.push(case.id);
            continue;
        }
        // Each try of a hang would take its whole time limit.
        let is_worth_it = Instant::now() < end && record.kind != Some(FailureKind::Timeout);
        let shrunk = is_worth_it.then(|| shrink(runner, &case, |_| Instant::now() < end, |_, _| {}).ok()).flatten();
        let alike = vec![case.id.clone()];
        let new = match shrunk.filter(|it| it.ran.record.status == Status::Fail) {
            Some(it) => Finding { case: it.case, record: it.ran.record, alike, is_minimal: it.is_minimal },
            None => Finding { case, record, alike, is_minimal: false },
        };
        match findings.iter_mut().find(|it| explains(it, &new.case)) {
            Some(earlier) => earlier.alike.extend(new.alike),
            None => findings.push(new),
        }
    }
    findings
}

/// Shrinks until `end`, with the signatures side by side.
pub fn of(runner: &Runner, failures: Vec<(Case, Record)>, end: Instant) -> Vec<Finding> {
    let groups = failures.into_iter().into_group_map_by(|(_, record)| signature(record));
    let waiting = Mutex::new(groups.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, group)| group).enumerate());
    let work = || {
        let mut found = Vec::new();
        loop {
            let (next, left) = waiting.lock().map(|mut waiting| (waiting.next(), waiting.len())).unwrap_or_default();
            let Some((index, group)) = next else { return found };
            // Each thread shares the time that is left among the groups that it will get.
            let share = end.saturating_duration_since(Instant::now()) / (1 + left / runner.options.jobs) as u32;
            found.push((index, of_one_signature(runner, group, Instant::now() + share)));
        }
    };
    let found = std::thread::scope(|scope| {
        let threads = (0..runner.options.jobs).map(|_| scope.spawn(work)).collect_vec();
        threads.into_iter().flat_map(|thread| thread.join().expect("a runner catches its panics")).collect_vec()
    });
    found.into_iter().sorted_by_key(|(index, _)| *index).flat_map(|(_, findings)| findings).collect()
}

/// A line for the `tests` of a suite, which plans exactly this problem.
pub fn suite_entry(problem: &Problem) -> String {
    let dtypes = problem.dtypes().map(|(slot, dtype)| format!("{slot}: {dtype}")).join(", ");
    let stated = problem.params().filter(|(param, value)| param.default != *value);
    let params = stated.map(|(param, value)| format!("{}: {value}", param.name)).join(", ");
    let keys = [
        Some(format!("op: {}, dtype: {{{dtypes}}}, shape: \"{}\"", problem.op.name(), problem.shape_label())),
        (!params.is_empty()).then(|| format!("params: {{{params}}}")),
        Some(format!("fill: {}", problem.fill)),
        (problem.layout != Layout::Contiguous).then(|| format!("layout: {}", problem.layout)),
        (problem.mode != Mode::Eager).then(|| format!("mode: {}", problem.mode)),
    ];
    let seed = if problem.seed == 0 { String::new() } else { format!("  # fails with --seed {}", problem.seed) };
    format!("- {{{}}}{seed}", keys.into_iter().flatten().join(", "))
}
