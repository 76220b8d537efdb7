//! `summary.md`: failures first, and never more than GitHub's step summary takes.

use crate::causes::{self, Group};
use crate::{Changes, Results, Status, matrix, remarks, text};

/// GitHub drops a step summary of more than 1 MiB whole.
pub(crate) const MOST_BYTES: usize = 1_000_000;
const MOST_DETAIL_BYTES: usize = 8_000;
const MOST_IDS_PER_CAUSE: usize = 5;
const MOST_IDS_PER_CHANGE: usize = 100;
/// With more causes than this, a list of them comes before their details.
const FEW_CAUSES: usize = 3;
const MOST_LISTED_CAUSES: usize = 100;
const MOST_LINE_BYTES: usize = 300;
/// For the line that says what was cut.
const CUT_NOTICE_BYTES: usize = 100;

pub fn render(results: &Results) -> String {
    render_within(results, MOST_BYTES)
}

/// At most `bytes` long, or else its headline alone.
pub(crate) fn render_within(results: &Results, bytes: usize) -> String {
    let head = format!("# te-check\n\n**{}**\n", escape(&results.headline()));
    let targets = results.run.targets.iter().map(|target| format!("- {}\n", escape(&target.to_string())));
    let grid = table(matrix::cells(results).into_iter()).collect::<String>();
    let mut tail = format!("\n## Matrix\n\n{grid}\n{}\n\n{}", matrix::LEGEND, targets.collect::<String>());

    // The matrix is kept whatever else is cut, unless it would crowd out the failures.
    let large_matrix = (tail.len() > bytes / 2).then(|| std::mem::take(&mut tail));

    // Parts are made one by one, since most of them are cut from the summary of a large run.
    let gaps = remarks::why_incomplete(results)
        .into_iter()
        .map(|gap| format!("\n**{}**\n", escape(&text::shortened(&text::capitalized(&gap), MOST_DETAIL_BYTES))));
    let losses = results.run.baseline.iter().flat_map(Changes::losses);
    let losses = losses.map(|(title, _)| format!("\n**Against the baseline, {title}**\n"));
    let sections = [(Status::Fail, "Failures"), (Status::Flaky, "Flaky"), (Status::Ignored, "Ignored failures")];
    let failures = sections.into_iter().flat_map(|(status, title)| {
        let groups = causes::failures(results, status);
        let heading = (!groups.is_empty()).then(|| format!("\n## {title}\n"));
        heading.into_iter().chain(overview(&groups)).chain(groups.into_iter().map(|group| failure(&group)))
    });
    let remarks = remarks::lines(results, usize::MAX);
    let remarks_heading = (!remarks.is_empty()).then(|| "\n## Remarks\n\n".to_owned());
    let remarks = remarks.iter().map(|remark| format!("- {}\n", escape(&text::shortened(remark, MOST_DETAIL_BYTES))));
    let by_case = (!results.run.parts.is_empty())
        .then(|| std::iter::once("\n## Cases by arch\n\n".to_owned()).chain(table(matrix::cells_by_case(results))));
    let parts = gaps.chain(losses).chain(failures).chain(results.run.baseline.iter().map(changes));
    let mut parts =
        parts.chain(remarks_heading).chain(remarks).chain(large_matrix).chain(by_case.into_iter().flatten());

    let mut page = head;
    while let Some(part) = parts.next() {
        if page.len() + part.len() + CUT_NOTICE_BYTES + tail.len() > bytes {
            page += &format!("\n*Cut to fit: {} more entries are in results.json.*\n", parts.count() + 1);
            break;
        }
        page += &part;
    }
    page + &tail
}

/// The lines of a table whose first row is its header.
fn table(mut rows: impl Iterator<Item = Vec<String>>) -> impl Iterator<Item = String> {
    let line =
        |cells: Vec<String>| format!("| {} |\n", cells.iter().map(|it| escape(it)).collect::<Vec<_>>().join(" | "));
    let header = rows.next().unwrap_or_default();
    let rule = vec!["---".to_owned(); header.len()];
    [header, rule].into_iter().chain(rows).map(line)
}

/// A line for each cause, so that no NaN is lost where the details are cut.
fn overview(groups: &[Group]) -> Vec<String> {
    if groups.len() <= FEW_CAUSES {
        return Vec::new();
    }
    let (listed, left_out) = causes::limited(groups, MOST_LISTED_CAUSES, |group| causes::is_nan(group.failure));
    let lines = listed.into_iter().map(|group| {
        let (op, cases) = (escape(group.records[0].case.subject()), text::plural(group.records.len(), "case"));
        format!("- {op}, {cases}: {}\n", escape(&text::shortened(&causes::headline(group.failure), MOST_LINE_BYTES)))
    });
    let rest = (left_out > 0).then(|| format!("- and {left_out} more\n"));
    std::iter::once(format!("\n{} causes, the most serious first:\n\n", groups.len()))
        .chain(lines)
        .chain(rest)
        .collect()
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

fn failure(group: &Group) -> String {
    let (first, others) = (group.records[0], &group.records[1..]);
    let mut body = format!("{}\n{}", first.case.id, text::shortened(&first.details(), MOST_DETAIL_BYTES));
    others.iter().take(MOST_IDS_PER_CAUSE).for_each(|other| body += &format!("\nlikewise: {}", other.case.id));
    // A fence is closed only by one that is at least as long.
    let fence = "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("\n### {}\n\n{fence}text\n{body}\n{fence}\n", escape(&group.title()))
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
