//! `summary.md`: failures first, and never more than GitHub's step summary takes.

use crate::{Changes, Record, Results, Status, causes, matrix, text};

/// GitHub drops a step summary of more than 1 MiB whole.
pub(crate) const MOST_BYTES: usize = 1_000_000;
const MOST_DETAIL_BYTES: usize = 8_000;
const MOST_IDS_PER_CAUSE: usize = 5;
const MOST_IDS_PER_CHANGE: usize = 100;
/// For the line that says what was cut.
const CUT_NOTICE_BYTES: usize = 100;

pub fn render(results: &Results) -> String {
    render_within(results, MOST_BYTES)
}

/// At most `bytes` long, or else its headline alone.
pub(crate) fn render_within(results: &Results, bytes: usize) -> String {
    let head = format!("# te-check\n\n**{}**\n", escape(&results.headline()));
    let targets = results.run.targets.iter().map(|target| format!("- {}\n", escape(&target.to_string())));
    let grid = table(matrix::cells(results)).concat();
    let mut tail = format!("\n## Matrix\n\n{grid}\n{}\n\n{}", matrix::LEGEND, targets.collect::<String>());

    let mut parts: Vec<_> =
        results.run.missing.iter().map(|gap| format!("\n**Missing: {}**\n", escape(&gap.message))).collect();
    for (status, title) in [(Status::Fail, "Failures"), (Status::Flaky, "Flaky"), (Status::Ignored, "Ignored failures")]
    {
        let groups = causes::failures(results, status);
        parts.extend((!groups.is_empty()).then(|| format!("\n## {title}\n")));
        parts.extend(groups.iter().map(|group| failure(group)));
    }
    parts.extend(results.run.baseline.iter().map(changes));
    let remarks = causes::remarks(results);
    parts.extend((!remarks.is_empty()).then(|| "\n## Remarks\n\n".to_owned()));
    parts.extend(remarks.iter().map(|remark| format!("- {}\n", escape(&text::shortened(remark, MOST_DETAIL_BYTES)))));
    // The matrix is kept whatever else is cut, unless it would crowd out the failures.
    if tail.len() > bytes / 2 {
        parts.push(std::mem::take(&mut tail));
    }
    if !results.run.parts.is_empty() {
        parts.push("\n## Cases by arch\n\n".to_owned());
        parts.extend(table(matrix::cells_by_case(results)));
    }

    let mut page = head;
    for (done, part) in parts.iter().enumerate() {
        if page.len() + part.len() + CUT_NOTICE_BYTES + tail.len() > bytes {
            page += &format!("\n*Cut to fit: {} more entries are in results.json.*\n", parts.len() - done);
            break;
        }
        page += part;
    }
    page + &tail
}

/// The lines of a table whose first row is its header.
fn table(rows: Vec<Vec<String>>) -> Vec<String> {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut rows = rows.into_iter().map(|row| row.iter().map(|cell| escape(cell)).collect::<Vec<_>>());
    let header = rows.next().unwrap_or_default();
    let rule = vec!["---".to_owned(); header.len()];
    [header, rule].into_iter().chain(rows).map(line).collect()
}

fn changes(changes: &Changes) -> String {
    let mut text = String::new();
    for (heading, ids) in changes.sections() {
        text += &format!("- {heading}\n");
        text.extend(ids.iter().take(MOST_IDS_PER_CHANGE).map(|id| format!("  - {}\n", escape(id))));
        text.extend((ids.len() > MOST_IDS_PER_CHANGE).then_some("  - and more, in results.json\n"));
    }
    format!("\n## Against the baseline\n\n{}", if text.is_empty() { "No change.\n" } else { &text })
}

fn failure(group: &[&Record]) -> String {
    let (first, others) = (group[0], &group[1..]);
    let mut body = format!("{}\n{}", first.case.id, text::shortened(&first.details(), MOST_DETAIL_BYTES));
    others.iter().take(MOST_IDS_PER_CAUSE).for_each(|other| body += &format!("\nlikewise: {}", other.case.id));
    // A fence is closed only by one that is at least as long.
    let fence = "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let (op, kind) = (escape(first.case.subject()), first.failures[0].kind.name());
    format!("\n### {op}: {kind} in {}\n\n{fence}text\n{body}\n{fence}\n", text::plural(group.len(), "case"))
}

/// Keeps text from being read as markup, HTML or a table's edge.
fn escape(text: &str) -> String {
    let line = text::one_line(text);
    let chars: Vec<char> = line.chars().collect();
    let within_word =
        |i: usize| i > 0 && [i - 1, i + 1].iter().all(|&j| chars.get(j).is_some_and(|c| c.is_alphanumeric()));
    let escaped = chars.iter().enumerate().map(|(i, &c)| match c {
        '<' => "&lt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '_' if within_word(i) => c.to_string(),
        '\\' | '`' | '*' | '_' | '[' | '|' | '~' | '$' => format!("\\{c}"),
        _ => c.to_string(),
    });
    escaped.collect()
}
