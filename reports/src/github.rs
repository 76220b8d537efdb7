//! GitHub Actions: the step summary, and annotations.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::files::{FileError, failed};
use crate::{Results, Status, causes, markdown, text};

/// GitHub shows this many errors of a step, and as many warnings.
const MOST_OF_A_LEVEL: usize = 10;
const MOST_MESSAGE_BYTES: usize = 4_000;

/// Adds the summary to what the step has written so far, cut so that both fit.
pub fn append_step_summary(path: &Path, results: &Results) -> Result<(), FileError> {
    let append = || {
        let mut file = File::options().append(true).create(true).open(path)?;
        let used = file.metadata()?.len() as usize;
        let page = markdown::render_within(results, markdown::MOST_BYTES.saturating_sub(used));
        file.write_all(format!("{}{page}", if used > 0 { "\n" } else { "" }).as_bytes())
    };
    append().map_err(failed("write the step summary", path))
}

/// Workflow commands, a line each: an error for each cause of failure, and a warning for each that was forgiven.
pub fn annotations(results: &Results) -> Vec<String> {
    let by_cause = |status: Status| {
        causes::failures(results, status).into_iter().map(move |group| {
            let (first, cases) = (group[0], text::plural(group.len(), "case"));
            let title =
                format!("{} {}: {} in {cases}", status.name(), first.case.subject(), first.failures[0].kind.name());
            (title, format!("{}\n{}", first.case.id, first.details()))
        })
    };
    let titled = |title: &str, text: &String| (title.to_owned(), text.clone());
    let unreached = results.cases.iter().find(|record| record.status == Status::NotRun).map(|first| {
        let title = format!("{} not run", text::plural(results.counts().of(Status::NotRun), "case"));
        (title, first.reason.clone().unwrap_or_default())
    });
    let missing = results.run.missing.iter().map(|gap| titled("missing", &gap.message));
    let errors = unreached.into_iter().chain(missing).chain(by_cause(Status::Fail));

    let lost = results.run.baseline.iter().filter(|changes| !changes.now_unsupported.is_empty());
    let lost = lost.map(|changes| titled("from passing to unsupported", &changes.now_unsupported.join("\n")));
    let notes = results.run.notes.iter().map(|note| titled("note", note));
    let warnings = lost.chain(notes).chain(by_cause(Status::Flaky)).chain(by_cause(Status::Ignored));
    [commands("error", errors.collect()), commands("warning", warnings.collect())].concat()
}

fn commands(level: &str, mut items: Vec<(String, String)>) -> Vec<String> {
    if items.len() > MOST_OF_A_LEVEL {
        let left_out = items.split_off(MOST_OF_A_LEVEL - 1).len();
        items.push(("and more".to_owned(), format!("{left_out} more are in the summary")));
    }
    let data = |text: &str| text::printable(text).replace('%', "%25").replace('\n', "%0A");
    let command = |(title, message): &(String, String)| {
        let title = data(title).replace(':', "%3A").replace(',', "%2C");
        format!("::{level} title={title}::{}", data(&text::shortened(message, MOST_MESSAGE_BYTES)))
    };
    items.iter().map(command).collect()
}
