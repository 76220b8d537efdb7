//! What `run` and `merge` do with their results: the gate, and every place that a report goes.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use te_check_reports::folder::Folder;
use te_check_reports::scripts::JunitByTag;
use te_check_reports::text::{one_line, plural};
use te_check_reports::{Baseline, Outcome, Results, Status, files, github, suggestions, terminal};

use super::{out, variables};

#[derive(clap::Args)]
pub struct PublishArgs {
    /// Earlier results to compare with. A failure that they already have is reported as `known`, and does not fail the
    /// run
    #[arg(long, value_name = "RESULTS")]
    pub baseline: Option<PathBuf>,

    /// Also write a JUnit file for each tag, at the path PREFIX + tag + SUFFIX. A tag is SUITE.BACKEND, or NAME.BACKEND
    /// for a command test [default: $JUNITXML_PREFIX]
    #[arg(long, value_name = "PREFIX")]
    pub junit_prefix: Option<String>,

    /// The end of those files' names, such as .xml [default: $JUNITXML_SUFFIX]
    #[arg(long, value_name = "SUFFIX")]
    pub junit_suffix: Option<String>,
}

impl PublishArgs {
    /// Whether the baseline is in `out`. Ask before the folder is claimed, which renames the results there.
    pub fn has_baseline_in(&self, out: &Path) -> bool {
        self.baseline.as_ref().is_some_and(|baseline| out::is_in(baseline, out))
    }

    /// `in_place` is the folder of this run, if the baseline is there.
    pub fn baseline(&self, in_place: Option<&Folder>) -> Result<Option<Baseline>> {
        let read = |path| in_place.map_or_else(|| files::read(path), Folder::last_finished);
        Ok(self.baseline.as_deref().map(read).transpose().context("bad --baseline")?.map(Baseline::new))
    }

    pub fn junit_by_tag(&self) -> Option<JunitByTag> {
        let affix = |flag: &Option<String>, name| flag.clone().or_else(|| variables::get(name)).unwrap_or_default();
        let (prefix, suffix) =
            (affix(&self.junit_prefix, "JUNITXML_PREFIX"), affix(&self.junit_suffix, "JUNITXML_SUFFIX"));
        (!prefix.is_empty() || !suffix.is_empty()).then_some(JunitByTag { prefix, suffix })
    }

    /// After a failure to start, sets aside the JUnit files by tag that the last run in the folder wrote.
    pub fn withdraw_last(&self, folder: &Folder) {
        if let Some(by_tag) = self.junit_by_tag()
            && let Ok(last) = folder.last_finished()
        {
            // The failure to start is the error to report.
            let _ = by_tag.set_aside(last.cases.iter().map(|record| record.case.tag()), last.run.shard.as_ref());
        }
    }

    /// One place that cannot be written does not keep the results from the others.
    pub fn publish(&self, out: &Path, results: &Results) -> Result<()> {
        let written = files::write_all(out, results);
        let by_tag = self.junit_by_tag().map_or(Ok(()), |by_tag| by_tag.write(results));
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
        if let Some(name) = suggestions::write(out, results)? {
            terminal::print(&format!("Rules that would allow the imprecise cases are in {}", out.join(name).display()));
        }
        terminal::print(&format!("Reports are in {}", out.display()));
        Ok(())
    }
}

/// The outcome, or an error that says why the results are incomplete.
pub fn conclude(results: &Results) -> Result<Outcome> {
    let mut not_run = results.cases.iter().filter(|record| record.status == Status::NotRun);
    let not_run = not_run.next().map(|first| {
        let (count, reason) = (plural(1 + not_run.count(), "case"), first.reason.as_deref().unwrap_or_default());
        format!("{count} could not be judged, such as {}: {reason}", first.case.id)
    });
    let causes = not_run.into_iter().chain(results.run.missing.iter().map(|gap| gap.message.clone())).collect_vec();
    let what = if results.counts().executed() == 0 { "no case was executed" } else { "the results are incomplete" };
    ensure!(causes.is_empty(), "{what}:\n  {}", causes.iter().map(|it| one_line(it)).join("\n  "));
    Ok(results.outcome())
}
