//! `report.html`: one file that needs no network. The results are data in it, which its script shows as text alone.

use std::collections::HashMap;
use std::hash::Hash;

use serde_json::{Value, json};

use crate::causes::{self, Cause};
use crate::{Changes, Record, Results, Status, matrix, text};

const MOST_DETAIL_BYTES: usize = 8_000;
const MOST_SUBTESTS: usize = 50;
const MOST_REMARKS: usize = 200;
const MOST_IDS_PER_CHANGE: usize = 100;

/// Numbers distinct things in order of first appearance, so that each is written once.
struct Table<K> {
    places: HashMap<K, usize>,
    entries: Vec<Value>,
}

impl<K: Eq + Hash> Table<K> {
    fn new() -> Self {
        Self { places: HashMap::new(), entries: Vec::new() }
    }

    fn place(&mut self, key: K, entry: impl FnOnce() -> Value) -> usize {
        *self.places.entry(key).or_insert_with(|| {
            self.entries.push(entry());
            self.entries.len() - 1
        })
    }
}

pub fn render(results: &Results) -> String {
    // With no `<` in it, nothing in the data can end its element.
    let data = data(results).to_string().replace('<', "\\u003c");
    let (style, plots, script) = (include_str!("style.css"), include_str!("plots.js"), include_str!("page.js"));
    format!(include_str!("page.html"), style = style, plots = plots, script = script, data = data)
}

fn data(results: &Results) -> Value {
    let (mut subjects, mut columns, mut faults) = (Table::new(), Table::new(), Table::new());
    let mut cases = Vec::new();
    for record in &results.cases {
        let case = &record.case;
        let column = || json!({"name": format!("{}/{}", case.arch, case.backend), "execution": case.execution, "runner": record.runner});
        let cause = || json!([case.subject(), record.failures[0].summary()]);
        let outputs: Vec<_> = (record.outputs.iter())
            .map(|it| {
                json!([it.name, it.dtype, it.elements, it.wrong, figure(it.share), figure(it.rms_ulps), it.errors])
            })
            .collect();
        cases.push(json!([
            case.id,
            subjects.place(case.subject(), || case.subject().into()),
            columns.place(matrix::column_name(record), column),
            record.status as usize,
            Cause::of(record).map(|key| faults.place(key, cause)),
            details(record),
            outputs,
        ]));
    }
    let gaps: Vec<_> = results.run.missing.iter().map(|gap| &gap.message).collect();
    let changes = results.run.baseline.iter().flat_map(Changes::sections);
    let changes: Vec<_> =
        changes.map(|(title, ids)| json!([title, ids[..ids.len().min(MOST_IDS_PER_CHANGE)]])).collect();
    let mut remarks = causes::remarks(results);
    remarks.truncate(MOST_REMARKS);
    json!({
        "headline": results.headline(),
        "outcome": results.outcome() as u8,
        "tool": results.run.tool,
        "started": results.run.started,
        "seed": results.run.seed.to_string(),
        "level": results.run.level,
        "targets": results.run.targets.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "missing": gaps,
        "changes": changes,
        "remarks": remarks,
        "statuses": Status::ALL.map(Status::name),
        "subjects": subjects.entries,
        "columns": columns.entries,
        "causes": faults.entries,
        "cases": cases,
    })
}

/// Four digits are all that the page shows, and a failing share keeps its 1.001.
fn figure(x: f64) -> f64 {
    format!("{x:.3e}").parse().unwrap_or(x)
}

fn details(record: &Record) -> String {
    let failed = record.subtests.iter().filter(|subtest| subtest.failed()).take(MOST_SUBTESTS);
    let lines: Vec<_> = std::iter::once(text::shortened(&record.details(), MOST_DETAIL_BYTES))
        .filter(|details| !details.is_empty())
        .chain(record.reason.iter().map(|reason| format!("{}: {reason}", record.status.name())))
        .chain(record.warnings.iter().map(|warning| format!("warning: {warning}")))
        .chain(record.tolerances.iter().map(|reason| format!("tolerance: {reason}")))
        .chain(failed.map(|subtest| format!("failed: {}: {}", subtest.name, text::one_line(&subtest.message))))
        .collect();
    text::printable(&lines.join("\n"))
}
