//! GitHub Actions: the step summary, and annotations.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::files::{FileError, failed};
use crate::{Changes, Results, Status, causes, markdown, remarks, text};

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

struct Annotation {
    title: String,
    message: String,
    tells_of_nan: bool,
}

impl Annotation {
    fn new(title: &str, message: String) -> Self {
        Self { title: title.to_owned(), message, tells_of_nan: false }
    }
}

/// Workflow commands, a line each: an error for each cause of failure, and a warning for each that was forgiven.
pub fn annotations(results: &Results) -> Vec<String> {
    let by_cause = |status: Status| {
        causes::failures(results, status).into_iter().map(move |group| Annotation {
            title: format!("{} {}", status.name(), group.title()),
            message: format!("{}\n{}", group.records[0].case.id, group.records[0].details()),
            tells_of_nan: causes::is_nan(group.failure),
        })
    };
    // One for all of these, so that they cannot crowd out the failures.
    let gaps = Some(remarks::why_incomplete(results)).filter(|gaps| !gaps.is_empty());
    let gaps = gaps.map(|gaps| Annotation::new("incomplete", gaps.join("\n")));
    let losses = results.run.baseline.iter().flat_map(Changes::losses);
    let losses = losses.map(|(title, ids)| Annotation::new(&title, ids.join("\n")));
    let errors = gaps.into_iter().chain(by_cause(Status::Fail)).chain(losses);

    let notes = results.run.notes.iter().map(|note| Annotation::new("note", note.clone()));
    let warnings = notes.chain(by_cause(Status::Flaky)).chain(by_cause(Status::Ignored));
    [commands("error", errors), commands("warning", warnings)].concat()
}

fn commands(level: &str, annotations: impl Iterator<Item = Annotation>) -> Vec<String> {
    let shortened = |it: Annotation| Annotation { message: text::shortened(&it.message, MOST_MESSAGE_BYTES), ..it };
    let mut items: Vec<_> = annotations.map(shortened).collect();
    if items.len() > MOST_OF_A_LEVEL {
        let rest = items.split_off(MOST_OF_A_LEVEL - 1);
        let nans = rest.iter().filter(|it| it.tells_of_nan).map(|it| format!("\n{}", it.title));
        let message = format!("{} more are in the summary{}", rest.len(), nans.collect::<String>());
        items.push(Annotation::new("and more", message));
    }
    let data = |text: &str| text::printable(text).replace('%', "%25").replace('\n', "%0A");
    let command = |Annotation { title, message, .. }: &Annotation| {
        let title = data(title).replace(':', "%3A").replace(',', "%2C");
        format!("::{level} title={title}::{}", data(message))
    };
    items.iter().map(command).collect()
}
