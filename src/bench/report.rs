//! What `bench` prints.

use itertools::Itertools;
use serde_json::{Value, json};
use te_check_reports::terminal;
use te_check_reports::text::one_line;

use super::{Comparison, Entry};

fn duration(seconds: f64) -> String {
    if seconds < 1e-3 { format!("{:.1} us", seconds * 1e6) } else { format!("{:.3} ms", seconds * 1e3) }
}

impl Comparison {
    /// In the unit of what limits it.
    fn rate(&self, seconds: f64) -> String {
        if self.ceiling.as_ref().map_or(self.work.products > 0, |ceiling| ceiling.by_products) {
            format!("{:.1} TFLOP/s", 2e-12 * self.work.products as f64 / seconds)
        } else {
            format!("{:.1} GB/s", 1e-9 * self.work.bytes as f64 / seconds)
        }
    }

    fn fraction_of_ceiling(&self, seconds: f64) -> Option<f64> {
        self.ceiling.as_ref().ok().map(|ceiling| ceiling.seconds / seconds)
    }

    fn row(&self, entry: &Entry) -> Option<Vec<String>> {
        let (times, record) = (entry.times.as_ref().ok()?, &entry.record);
        let median = times.median();
        Some(vec![
            record.case.backend.clone() + &record.path.iter().map(|path| format!(" ({})", one_line(path))).join(""),
            duration(median),
            format!("{:.0}%", 100.0 * (times.quantile(0.9) - times.quantile(0.1)) / median),
            self.rate(median),
            self.fraction_of_ceiling(median).map_or_else(String::new, |fraction| format!("{fraction:.2}")),
            self.against_the_others(entry)
                .map_or_else(String::new, |(fraction, other)| format!("{fraction:.2} of {other}")),
        ])
    }

    pub fn text(&self) -> String {
        let mut lines = vec![String::new(), self.title.clone()];
        let mut rows = self.entries.iter().filter_map(|entry| self.row(entry)).collect_vec();
        if !rows.is_empty() {
            let header = ["backend", "median", "spread", "rate", "of the ceiling", "of the fastest other"];
            rows.insert(0, header.map(str::to_owned).to_vec());
            rows.extend(self.ceiling.iter().map(|ceiling| {
                let name = if ceiling.by_products { "ceiling (products only)" } else { "ceiling (a copy)" };
                vec![name.to_owned(), duration(ceiling.seconds), String::new(), self.rate(ceiling.seconds)]
            }));
            lines.push(terminal::table(rows));
            lines.extend(self.ceiling.as_ref().err().map(|why| format!("no ceiling: {}", one_line(why))));
        }
        let untimed = self.entries.iter().filter_map(|entry| Some((&entry.record.case, entry.times.as_ref().err()?)));
        lines.extend(untimed.map(|(case, why)| format!("not timed on {}: {}", case.backend, one_line(why))));
        lines.join("\n")
    }

    /// An object for each case.
    pub fn json(&self) -> impl Iterator<Item = Value> {
        self.entries.iter().map(|entry| {
            let (record, times) = (&entry.record, entry.times.as_ref().ok());
            let (median, ceiling) = (times.map(|times| times.median()), self.ceiling.as_ref().ok());
            json!({
                "id": record.case.id,
                "status": record.status,
                "device": record.device,
                "path": record.path,
                "not_timed": entry.times.as_ref().err(),
                "seconds": median,
                "samples": times.map(|times| times.seconds()),
                "bytes": times.map(|_| self.work.bytes),
                "flops": times.map(|_| 2 * self.work.products),
                "ceiling_seconds": ceiling.map(|ceiling| ceiling.seconds),
                "limited_by": ceiling.map(|ceiling| if ceiling.by_products { "products" } else { "bytes" }),
                "share_of_ceiling": median.and_then(|median| self.fraction_of_ceiling(median)),
                "share_of_fastest_other": self.against_the_others(entry).map(|(fraction, _)| fraction),
            })
        })
    }
}
