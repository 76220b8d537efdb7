//! What a run prints: progress and failures as they come, then a summary.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};

use crate::causes::{self, Cause};
use crate::{Changes, Counts, Record, Results, Status, matrix, remarks, text};

/// How often a log gets a line of progress.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// Causes and remarks beyond this many are left to the files, unless they tell of a NaN.
const MOST_SHOWN: usize = 40;
const MOST_IDS_PER_CHANGE: usize = 10;

/// Prints to standard output. A reader that went away, as `head` does, is no reason to stop.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout().lock(), "{}", text::inert(text));
}

/// Like [`print`], with escapes that a JSON parser undoes.
pub fn print_json(json: &str) {
    print(&json.replace("##[", "##\\u005b"));
}

/// Prints to standard error, which may be a file on a full disk.
pub fn complain(text: &str) {
    let _ = writeln!(std::io::stderr().lock(), "{}", text::inert(text));
}

/// Follows a run: with a bar on a terminal, and with plain lines in a log.
pub struct Progress {
    bar: Option<ProgressBar>,
    total: usize,
    counts: Counts,
    last_line: Instant,
    shown: HashSet<Cause>,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        let interactive = std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
        let bar = (interactive && std::env::var_os("CI").is_none()).then(|| {
            let style = ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {pos}/{len} {wide_msg}");
            let bar = ProgressBar::new(total as u64).with_style(style.expect("a valid template").progress_chars("=> "));
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        Self { bar, total, counts: Counts::default(), last_line: Instant::now(), shown: HashSet::new() }
    }

    /// Counts a record, and prints it if it is the first failure with its cause.
    pub fn finished(&mut self, record: &Record) {
        let has_room = self.shown.len() < MOST_SHOWN || causes::worst(record).is_some_and(causes::is_nan);
        let worth_showing = record.status == Status::Fail && has_room;
        if worth_showing && Cause::of(record).is_some_and(|cause| self.shown.insert(cause)) {
            let block = failure_block(record);
            self.bar.as_ref().map_or_else(|| print(&block), |bar| bar.suspend(|| print(&block)));
        }
        self.count(record.status);
    }

    /// Counts a case, for a command that shows its failures at the end.
    pub fn count(&mut self, status: Status) {
        self.counts.add(status);
        if let Some(bar) = &self.bar {
            bar.set_message(self.counts.to_string());
            bar.inc(1);
        } else if self.last_line.elapsed() >= LOG_INTERVAL {
            self.last_line = Instant::now();
            print(&format!("[{}/{}] {}", self.counts.total(), self.total, self.counts));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// A failed case as the log shows it. No line of it starts with a backend's text.
pub fn failure_block(record: &Record) -> String {
    format!("FAIL {}\n  {}", record.case.id, record.details().replace('\n', "\n  "))
}

/// The verdict on a case file: a line for the file, and its outputs' figures and failures.
pub fn checked_file(path: &str, problem: &str, record: &Record) -> String {
    let mut lines = vec![format!("{} {path}: {problem}", record.status.name().to_uppercase())];
    lines.extend(record.reason.iter().filter(|_| record.failures.is_empty()).map(|reason| text::one_line(reason)));
    for output in &record.outputs {
        let undefined = if output.undefined > 0 { format!(", {} undefined", output.undefined) } else { String::new() };
        let (name, share, ulps) = (&output.name, output.share, output.rms_ulps);
        lines.push(format!("{name}: {share:.2} of its budget, RMS error {ulps:.2} ULP{undefined}"));
    }
    lines.extend(record.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(record.tolerances.iter().map(|reason| format!("tolerance: {}", text::one_line(reason))));
    lines.extend(record.details().lines().map(str::to_owned));
    lines.join("\n  ")
}

/// A table whose first row is its header.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let mut rows = rows.into_iter();
    let mut table = Table::new();
    table.load_style(presets::ASCII_BORDERS_ONLY_CONDENSED).set_header(rows.next().unwrap_or_default()).add_rows(rows);
    table.trim_fmt()
}

/// The matrix, a line for each remark and each cause of failure, and the headline.
pub fn summary(results: &Results) -> String {
    let mut lines = vec![table(matrix::cells(results)), matrix::LEGEND.to_owned()];
    lines.extend(remarks::lines(results, MOST_SHOWN));
    let groups = causes::failures(results, Status::Fail);
    let (shown, left_out) = causes::limited(&groups, MOST_SHOWN, |group| causes::is_nan(group.failure));
    lines.extend(shown.into_iter().map(|group| {
        let (cases, worst) = (text::plural(group.records.len(), "case"), &group.records[0].case.id);
        format!("fail: {cases}, such as {worst}\n  {}", causes::headline(group.failure))
    }));
    lines.extend((left_out > 0).then(|| format!("... and {}, in report.html", text::plural(left_out, "more cause"))));
    for (heading, ids) in results.run.baseline.iter().flat_map(Changes::sections) {
        lines.push(format!("baseline, {heading}"));
        lines.extend(ids.iter().take(MOST_IDS_PER_CHANGE).map(|id| format!("  {}", text::one_line(id))));
        lines.extend((ids.len() > MOST_IDS_PER_CHANGE).then(|| "  ... and more, in results.json".to_owned()));
    }
    lines.extend(remarks::why_incomplete(results));
    lines.push(results.headline());
    lines.join("\n")
}
