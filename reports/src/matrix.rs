//! The op × arch/backend table, as text cells for the terminal and Markdown to lay out.

use crate::{Case, Counts, Execution, Results, Status};

/// The name of a case's column, and of its JUnit suite.
pub(crate) fn target_name(case: &Case) -> String {
    let emulated = if case.execution == Execution::Emulated { " (emulated)" } else { "" };
    format!("{}/{}{emulated}", case.arch, case.backend)
}

pub(crate) const LEGEND: &str = "In brackets: the largest share of the error budget that a passing case used.";

/// The header row, then a row for each op.
pub(crate) fn cells(results: &Results) -> Vec<Vec<String>> {
    fn place(names: &mut Vec<String>, name: &str) -> usize {
        names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        })
    }

    let (mut ops, mut targets) = (Vec::new(), Vec::new());
    let mut cells = std::collections::HashMap::<_, (Counts, Option<f64>)>::new();
    for record in &results.cases {
        let key = (place(&mut ops, &record.case.op), place(&mut targets, &target_name(&record.case)));
        let (counts, share) = cells.entry(key).or_default();
        counts.add(record.status);
        *share = share.iter().copied().chain(record.share().filter(|_| record.status == Status::Pass)).reduce(f64::max);
    }
    let cell = |key| match cells.get(&key) {
        None => "-".to_owned(),
        Some((counts, None)) => counts.to_string(),
        Some((counts, Some(share))) => format!("{counts} [{share:.2}]"),
    };
    let rows = ops
        .into_iter()
        .enumerate()
        .map(|(row, op)| std::iter::once(op).chain((0..targets.len()).map(|column| cell((row, column)))).collect());
    std::iter::once(std::iter::once("op".to_owned()).chain(targets.iter().cloned()).collect()).chain(rows).collect()
}
