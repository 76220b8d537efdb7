//! Cuts a failing case file down to the smallest part that still fails in the same output.

use anyhow::{Context, Result};
use te_check_references::case_file::SavedCase;

use super::{Assumed, Origin, best_trial};
use crate::suite::Suites;

/// The outputs that fail.
fn failed(saved: &SavedCase, assumed: &Assumed, suites: &Suites) -> Result<Vec<&'static str>> {
    let verdict = best_trial(saved, &Origin::of(saved, assumed, suites)?, suites, None)?.verdict;
    Ok(verdict.outputs.iter().filter(|output| output.fault.is_some()).map(|output| output.name).collect())
}

/// `stepped` hears of each smaller file that fails.
pub fn shrink(
    mut saved: SavedCase,
    assumed: &Assumed,
    suites: &Suites,
    stepped: impl Fn(&SavedCase),
) -> Result<SavedCase> {
    let output =
        *failed(&saved, assumed, suites)?.first().context("the file does not fail, so there is nothing to shrink")?;
    loop {
        stepped(&saved);
        let still_fails = |part: &SavedCase| failed(part, assumed, suites).is_ok_and(|failed| failed.contains(&output));
        let Some(part) = saved.case.parts(output).map(|part| saved.with_case(part)).find(still_fails) else {
            return Ok(saved);
        };
        saved = part;
    }
}
