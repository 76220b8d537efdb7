//! The op × arch and case × arch tables, as text cells for the terminal and Markdown to lay out.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Counts, Execution, Record, Results, Status};

/// The name of a case's column, and of its JUnit suite.
pub(crate) fn column_name(record: &Record) -> String {
    let case = &record.case;
    let runner = record.runner.as_ref().map_or(String::new(), |runner| format!(" on {runner}"));
    let emulated = if case.execution == Execution::Emulated { " (emulated)" } else { "" };
    format!("{}/{}{emulated}{runner}", case.arch, case.backend)
}

pub(crate) const LEGEND: &str = "In brackets: the largest share of the error budget that a passing case used.";

/// The header row, then a row for each op.
pub(crate) fn cells(results: &Results) -> Vec<Vec<String>> {
    fn place(names: &mut Vec<String>, name: &str) -> usize {
        names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        })
    }

    let (mut ops, mut targets) = (Vec::new(), Vec::new());
    let mut cells = std::collections::HashMap::<_, (Counts, Option<f64>)>::new();
    for record in &results.cases {
        let key = (place(&mut ops, record.case.subject()), place(&mut targets, &column_name(record)));
        let (counts, share) = cells.entry(key).or_default();
        counts.add(record.status);
        *share = share.iter().copied().chain(record.share().filter(|_| record.status == Status::Pass)).reduce(f64::max);
    }
    let cell = |key| match cells.get(&key) {
        None => "-".to_owned(),
        Some((counts, None)) => counts.to_string(),
        Some((counts, Some(share))) => format!("{counts} [{share:.2}]"),
    };
    let rows = ops
        .into_iter()
        .enumerate()
        .map(|(row, op)| std::iter::once(op).chain((0..targets.len()).map(|column| cell((row, column)))).collect());
    std::iter::once(std::iter::once("op".to_owned()).chain(targets.iter().cloned()).collect()).chain(rows).collect()
}

/// The header row, then a row for each case, less its arch and backend. Those that need a look come first.
pub(crate) fn cells_by_case(results: &Results) -> Vec<Vec<String>> {
    let columns: BTreeSet<_> = results.cases.iter().map(column_name).collect();
    let mut rows = BTreeMap::<_, BTreeMap<_, _>>::new();
    for record in &results.cases {
        rows.entry(record.case.problem()).or_default().insert(column_name(record), record.status);
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_cached_key(|(_, cells)| {
        (!cells.values().any(|&status| status == Status::Fail), cells.values().all(|&status| status == Status::Pass))
    });
    let row = |(problem, cells): (&str, BTreeMap<String, Status>)| {
        let cells = columns.iter().map(|column| cells.get(column).map_or("-", |status| status.name()));
        std::iter::once(problem).chain(cells).map(str::to_owned).collect()
    };
    let header = std::iter::once("case".to_owned()).chain(columns.iter().cloned()).collect();
    std::iter::once(header).chain(rows.into_iter().map(row)).collect()
}
