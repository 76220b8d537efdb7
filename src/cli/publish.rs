//! What `run` and `merge` do with their results: the gate, and every place that a report goes.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use te_check_reports::{Baseline, Results, files, github, scripts, terminal};

use super::variables;

#[derive(clap::Args)]
pub struct PublishArgs {
    /// Fail only on what does not fail in these earlier results, and report what changed
    #[arg(long, value_name = "RESULTS")]
    baseline: Option<PathBuf>,

    /// Also write a JUnit file for each tag, to PREFIX + tag + SUFFIX [default: JUNITXML_PREFIX]
    #[arg(long, value_name = "PREFIX")]
    junit_prefix: Option<String>,

    /// See --junit-prefix [default: JUNITXML_SUFFIX]
    #[arg(long, value_name = "SUFFIX")]
    junit_suffix: Option<String>,
}

impl PublishArgs {
    pub fn baseline(&self) -> Result<Option<Baseline>> {
        let results = self.baseline.as_deref().map(files::read).transpose().context("bad --baseline")?;
        Ok(results.map(Baseline::new))
    }

    /// One place that cannot be written does not keep the results from the others.
    pub fn publish(&self, out: &Path, results: &Results) -> Result<()> {
        let written = files::write_all(out, results);
        let affix = |flag: &Option<String>, name| flag.clone().or_else(|| variables::get(name)).unwrap_or_default();
        let by_tag = match (affix(&self.junit_prefix, "JUNITXML_PREFIX"), affix(&self.junit_suffix, "JUNITXML_SUFFIX"))
        {
            (prefix, suffix) if prefix.is_empty() && suffix.is_empty() => Ok(()),
            (prefix, suffix) => scripts::write_junit_by_tag(&prefix, &suffix, results),
        };
        if let Some(Err(error)) =
            variables::get("GITHUB_STEP_SUMMARY").map(|path| github::append_step_summary(Path::new(&path), results))
        {
            // A container often inherits the variable without the file's folder.
            terminal::complain(&format!("warning: {error}"));
        }
        if variables::get("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
            // The terminal's own printing would disarm them.
            github::annotations(results).iter().for_each(|line| _ = writeln!(std::io::stdout(), "{line}"));
        }
        terminal::print(&terminal::summary(results));
        written.and(by_tag)?;
        terminal::print(&format!("Reports are in {}", out.display()));
        Ok(())
    }
}
