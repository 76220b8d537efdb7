//! `summary.md`: failures first, and never more than GitHub's step summary takes.

use crate::{Record, Results, Status, causes, matrix, text};

/// GitHub drops a step summary of more than 1 MiB whole.
const MOST_BYTES: usize = 1_000_000;
const MOST_DETAIL_BYTES: usize = 8_000;
const MOST_IDS_PER_CAUSE: usize = 5;

pub fn render(results: &Results) -> String {
    let head = format!("# te-check\n\n**{}**\n", escape(&results.headline()));
    let targets = results.run.targets.iter().map(|target| format!("- {}\n", escape(&target.to_string())));
    let tail = format!("\n## Matrix\n\n{}\n{}\n\n{}", table(results), matrix::LEGEND, targets.collect::<String>());

    let mut parts = Vec::new();
    for (status, title) in [(Status::Fail, "Failures"), (Status::Flaky, "Flaky"), (Status::Ignored, "Ignored failures")]
    {
        let groups = causes::failures(results, status);
        parts.extend((!groups.is_empty()).then(|| format!("\n## {title}\n")));
        parts.extend(groups.iter().map(|group| failure(group)));
    }
    let remarks = causes::remarks(results);
    parts.extend((!remarks.is_empty()).then(|| "\n## Remarks\n\n".to_owned()));
    parts.extend(remarks.iter().map(|remark| format!("- {}\n", escape(&text::shortened(remark, MOST_DETAIL_BYTES)))));

    let mut page = head;
    for (done, part) in parts.iter().enumerate() {
        if page.len() + part.len() + tail.len() > MOST_BYTES {
            page += &format!("\n*Cut to fit: {} more entries are in results.json.*\n", parts.len() - done);
            break;
        }
        page += part;
    }
    page + &tail
}

fn table(results: &Results) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut rows =
        matrix::cells(results).into_iter().map(|row| row.iter().map(|cell| escape(cell)).collect::<Vec<_>>());
    let header = rows.next().unwrap_or_default();
    let rule = vec!["---".to_owned(); header.len()];
    [header, rule].into_iter().chain(rows).map(line).collect()
}

fn failure(group: &[&Record]) -> String {
    let (first, others) = (group[0], &group[1..]);
    let mut body = format!("{}\n{}", first.case.id, text::shortened(&first.details(), MOST_DETAIL_BYTES));
    others.iter().take(MOST_IDS_PER_CAUSE).for_each(|other| body += &format!("\nlikewise: {}", other.case.id));
    // A fence is closed only by one that is at least as long.
    let fence = "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let (op, kind) = (escape(&first.case.op), first.failures[0].kind.name());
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
