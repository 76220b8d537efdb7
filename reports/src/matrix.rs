//! The op × arch and case × arch tables, as text cells for the terminal and Markdown to lay out.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Counts, Execution, Record, Results, Status, causes, remarks};

/// The name of a case's column, and of its JUnit suite.
pub(crate) fn column_name(record: &Record) -> String {
    let case = &record.case;
    let runner = record.runner.as_ref().map_or(String::new(), |runner| format!(" on {runner}"));
    let emulated = if case.execution == Execution::Emulated { " (emulated)" } else { "" };
    format!("{}/{}{emulated}{runner}", case.arch, case.backend)
}

pub(crate) const LEGEND: &str = "In brackets: the largest share of the error budget that a passing case used.";

/// The cases of one op on one target.
#[derive(Default)]
struct Cell<'a> {
    counts: Counts,
    /// The largest among the passing cases.
    share: Option<f64>,
    left_out: BTreeSet<&'a str>,
}

impl<'a> Cell<'a> {
    fn add(&mut self, record: &'a Record) {
        self.counts.add(record.status);
        let share = record.share().filter(|_| record.status == Status::Pass);
        self.share = self.share.into_iter().chain(share).reduce(f64::max);
        self.left_out.extend(record.left_out.iter().map(String::as_str));
    }

    fn text(&self) -> String {
        let share = self.share.map_or(String::new(), |share| format!(" [{share:.2}]"));
        let left_out = match Vec::from_iter(self.left_out.iter().copied()).join(", ") {
            names if names.is_empty() => names,
            names => format!(" ({names} left out)"),
        };
        format!("{}{share}{left_out}", self.counts)
    }
}

/// The header row, then a row for each op. Ops that none of the backends has share the last row.
pub(crate) fn cells(results: &Results) -> Vec<Vec<String>> {
    let columns = causes::group(results.cases.iter().map(|record| (column_name(record), ())));
    let columns: Vec<_> = columns.into_iter().map(|(name, _)| name).collect();
    let ops = causes::group(results.cases.iter().map(|record| (record.case.subject().to_owned(), record)));
    let (mut lacking, mut ops): (Vec<_>, Vec<_>) =
        ops.into_iter().partition(|(_, records)| records.iter().all(|record| remarks::lacks_op(record).is_some()));
    if lacking.len() > 1 {
        let name = format!("{} other ops", lacking.len());
        lacking = vec![(name, lacking.into_iter().flat_map(|(_, records)| records).collect())];
    }
    ops.append(&mut lacking);

    let row = |(op, records): (String, Vec<&Record>)| {
        let mut cells = BTreeMap::<_, Cell>::new();
        records.into_iter().for_each(|record| cells.entry(column_name(record)).or_default().add(record));
        let cells = columns.iter().map(|column| cells.get(column).map_or("-".to_owned(), Cell::text));
        std::iter::once(op).chain(cells).collect()
    };
    let header = std::iter::once("op".to_owned()).chain(columns.iter().cloned()).collect();
    std::iter::once(header).chain(ops.into_iter().map(row)).collect()
}

/// The header row, then a row for each case, less its arch and backend. Those that need a look come first.
pub(crate) fn cells_by_case(results: &Results) -> impl Iterator<Item = Vec<String>> {
    let columns: BTreeSet<_> = results.cases.iter().map(column_name).collect();
    let mut rows = causes::group(results.cases.iter().map(|record| (record.case.problem(), record)));
    rows.sort_by_cached_key(|(problem, records)| {
        let has = |status| records.iter().filter(|record| record.status == status).count();
        (has(Status::Fail) == 0, has(Status::Pass) == records.len(), *problem)
    });
    let header = std::iter::once("case".to_owned()).chain(columns.iter().cloned()).collect();
    let row = move |(problem, records): (&str, Vec<&Record>)| {
        let cell = |column: &String| records.iter().find(|record| column_name(record) == *column);
        let cells = columns.iter().map(|column| cell(column).map_or("-", |record| record.status.name()));
        std::iter::once(problem).chain(cells).map(str::to_owned).collect()
    };
    std::iter::once(header).chain(rows.into_iter().map(row))
}
