//! `report.html`: one file that needs no network. The results are data in it, which its script shows as text alone.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Write};

use serde_json::{Value, json};

use crate::causes::{self, Cause};
use crate::{Changes, Record, Results, Status, matrix, remarks, text};

const MOST_DETAIL_BYTES: usize = 8_000;
const MOST_SUBTESTS: usize = 50;
const MOST_REMARKS: usize = 200;
const MOST_IDS_PER_CHANGE: usize = 100;
const SCRIPT: &str =
    concat!(include_str!("plots.js"), include_str!("filters.js"), include_str!("layers.js"), include_str!("page.js"));

/// Numbers distinct things in order of first appearance, so that each is written once.
struct Table<K> {
    places: HashMap<K, usize>,
    entries: Vec<Value>,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self { places: HashMap::new(), entries: Vec::new() }
    }
}

impl<K: Eq + Hash> Table<K> {
    fn place(&mut self, key: K, entry: impl FnOnce() -> Value) -> usize {
        *self.places.entry(key).or_insert_with(|| {
            self.entries.push(entry());
            self.entries.len() - 1
        })
    }
}

/// What the cases refer to by number.
#[derive(Default)]
struct Tables<'a> {
    subjects: Table<&'a str>,
    columns: Table<String>,
    phases: Table<&'a str>,
    layers: Table<&'a str>,
    causes: Table<Cause>,
    messages: Table<String>,
    reasons: Table<String>,
}

pub fn render(results: &Results) -> String {
    text::written(|out| write(results, out))
}

/// Writes one case at a time, since a run may have hundreds of thousands.
pub fn write(results: &Results, out: &mut impl Write) -> io::Result<()> {
    let page = format!(include_str!("page.html"), style = include_str!("style.css"), script = SCRIPT, data = '\0');
    let (before, after) = page.split_once('\0').expect("the page has a place for its data");
    // With no `<` in it, nothing in the data can end its element.
    let inert = |value: Value| value.to_string().replace('<', "\\u003c");

    let mut tables = Tables::default();
    // The tables keep the order of the run, whereas the cases go by seriousness unless they are watched calls.
    results.cases.iter().for_each(|record| _ = (tables.cell(record), tables.layer_cell(record)));
    let mut records: Vec<_> = results.cases.iter().collect();
    records.sort_by(|a, b| a.moment().cmp(&b.moment()).then_with(|| causes::by_seriousness(a, b)));
    write!(out, "{before}{{\"cases\":[")?;
    for (at, record) in records.into_iter().enumerate() {
        write!(out, "{}{}", if at > 0 { "," } else { "" }, inert(tables.case(record)))?;
    }
    write!(out, "],\"run\":{}}}{after}", inert(tables.into_run(results)))
}

impl<'a> Tables<'a> {
    fn cell(&mut self, record: &'a Record) -> (usize, usize) {
        let case = &record.case;
        let column = || json!({"name": format!("{}/{}", case.arch, case.backend), "execution": case.execution, "runner": record.runner});
        let subject = self.subjects.place(case.subject(), || case.subject().into());
        (subject, self.columns.place(matrix::column_name(record), column))
    }

    /// The phase, the layer and the op of a watched call.
    fn layer_cell(&mut self, record: &'a Record) -> Option<[usize; 3]> {
        let call = record.call.as_ref()?;
        let phase = self.phases.place(&call.phase, || call.phase.as_str().into());
        Some([phase, self.layers.place(call.layer(), || call.layer().into()), self.cell(record).0])
    }

    fn case(&mut self, record: &'a Record) -> Value {
        let (subject, column) = self.cell(record);
        let worst = causes::worst(record);
        let cause = Cause::of(record).zip(worst).map(|(cause, failure)| {
            self.causes.place(cause, || json!([record.case.subject(), causes::label(failure)]))
        });
        let message = worst.map(causes::headline).map(|line| self.messages.place(line.clone(), || line.into()));
        let reason = record.reason.as_deref().filter(|_| record.status == Status::Unsupported).map(|reason| {
            let lacking = remarks::lacks_op(record).map(|reason| format!("{reason} …"));
            let words = text::one_line(lacking.as_deref().unwrap_or(reason));
            self.reasons.place(text::without_figures(&words), || json!([words, lacking.is_some()]))
        });
        let outputs: Vec<_> = (record.outputs.iter())
            .map(|it| {
                json!([it.name, it.dtype, it.elements, it.wrong, figure(it.share), figure(it.rms_ulps), it.errors])
            })
            .collect();
        let (id, status, details) = (&record.case.id, record.status as usize, details(record));
        let (repeat, left_out, call) = (&record.repeat, &record.left_out, self.layer_cell(record));
        json!([id, subject, column, status, cause, message, reason, details, repeat, outputs, left_out, call])
    }

    fn into_run(self, results: &Results) -> Value {
        let losses = results.run.baseline.iter().flat_map(Changes::losses);
        let losses = losses.map(|(title, ids)| format!("against the baseline, {title}, such as {}", ids[0]));
        let changes = results.run.baseline.iter().flat_map(Changes::sections);
        let changes: Vec<_> =
            changes.map(|(title, ids)| json!([title, ids[..ids.len().min(MOST_IDS_PER_CHANGE)]])).collect();
        json!({
            "headline": results.headline(),
            "outcome": results.outcome() as u8,
            "tool": results.run.tool,
            "started": results.run.started,
            "seed": results.run.seed.to_string(),
            "level": results.run.level,
            "targets": results.run.targets.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "alarms": remarks::why_incomplete(results).into_iter().chain(losses).map(|it| text::capitalized(&it)).collect::<Vec<_>>(),
            "changes": changes,
            "remarks": remarks::lines(results, MOST_REMARKS),
            "statuses": Status::ALL.map(Status::name),
            "subjects": self.subjects.entries,
            "columns": self.columns.entries,
            "phases": self.phases.entries,
            "layers": self.layers.entries,
            "causes": self.causes.entries,
            "messages": self.messages.entries,
            "reasons": self.reasons.entries,
        })
    }
}

/// Four digits are all that the page shows, and a failing share keeps its 1.001.
fn figure(x: f64) -> f64 {
    format!("{x:.3e}").parse().unwrap_or(x)
}

fn details(record: &Record) -> String {
    let mut details = record.details();
    // The page shows the command apart, with a button that copies it.
    if let Some(command) = &record.repeat {
        details = details.replace(&text::printable(&format!("\nrepeat: {command}")), "");
    }
    let failed = record.subtests.iter().filter(|subtest| subtest.failed()).take(MOST_SUBTESTS);
    let lines: Vec<_> = std::iter::once(text::shortened(&details, MOST_DETAIL_BYTES))
        .filter(|details| !details.is_empty())
        .chain(record.reason.iter().map(|reason| format!("{}: {reason}", record.status.name())))
        .chain(record.warnings.iter().map(|warning| format!("warning: {warning}")))
        .chain(record.tolerances.iter().map(|reason| format!("tolerance: {reason}")))
        .chain(failed.map(|subtest| format!("failed: {}: {}", subtest.name, text::one_line(&subtest.message))))
        .collect();
    text::printable(&lines.join("\n"))
}
