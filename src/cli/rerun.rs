//! `--rerun-failed`. A rerun into the same folder shelves the earlier results, so that none are lost.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use te_check_reports::{Record, Results, Status, files};

use crate::plan::Selection;

const SHELF: &str = "before-rerun";

/// Results are named by their folder or by their file.
fn folder_of(results: &Path) -> Option<PathBuf> {
    let named = results.canonicalize().ok()?;
    if named.ends_with(files::RESULTS) { named.parent().map(Path::to_owned) } else { Some(named) }
}

/// Whether a run into `out` would replace these results.
pub fn is_in(results: &Path, out: &Path) -> bool {
    folder_of(results).is_some_and(|folder| Some(folder) == out.canonicalize().ok())
}

/// The folders of the runs that the one in `folder` amends.
pub fn shelved(folder: &Path) -> Vec<PathBuf> {
    folder.join(SHELF).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).sorted().collect()
}

/// Copies the results in `out` to the shelf, unless an interrupted rerun already did.
pub fn shelve(out: &Path) -> Result<()> {
    let mut results = files::read(out)?;
    let place = out.join(SHELF).join(results.run.started.replace(|c: char| !c.is_ascii_alphanumeric(), ""));
    if !place.join(files::RESULTS).exists() {
        files::prepare(&place)?;
        files::copy_attachments(&mut results, out, &place)?;
        files::write_all(&place, &results)?;
    }
    Ok(())
}

/// For when a run has replaced the results that the shelf belongs to.
pub fn clear_shelf(out: &Path) {
    // There is usually none. One that cannot be removed shows when a merge finds its cases twice.
    let _ = std::fs::remove_dir_all(out.join(SHELF));
}

/// The results with every rerun so far applied.
fn amended(path: &Path, latest: Results) -> Result<Vec<Record>> {
    let shelf = folder_of(path).map(|folder| shelved(&folder)).unwrap_or_default();
    let mut runs: Vec<_> = shelf.iter().map(|folder| files::read(folder)).try_collect()?;
    runs.retain(|earlier| earlier.run.started != latest.run.started);
    let named = runs.into_iter().chain([latest]).map(|results| (results.run.started.clone(), results));
    Ok(te_check_reports::merge(named.collect(), &[])?.cases)
}

/// Turns the selection to the cases that failed or were not run in `results`, at the level of that run.
pub fn take_failures(results: &Path, selection: &mut Selection) -> Result<()> {
    let earlier = files::read(results).context("--rerun-failed needs earlier results")?;
    selection.level = selection.level.or(earlier.run.level);
    // One shard's failures are not split again.
    selection.shard = selection.shard.filter(|_| earlier.run.shard.is_none() && !earlier.run.rerun);

    let runner = selection.runner.as_ref().map(|runner| &runner.name);
    // For ids, --arch and --backend would replace their parts. Here they choose among the failures.
    let (archs, backends) = (std::mem::take(&mut selection.archs), std::mem::take(&mut selection.backends));
    let archs = archs.iter().map(|arch| crate::arch::canonical_name(arch)).collect_vec();
    let wanted = |record: &Record| {
        matches!(record.status, Status::Fail | Status::NotRun)
            && (archs.is_empty() || archs.contains(&record.case.arch))
            && (backends.is_empty() || backends.contains(&record.case.backend))
            && (runner.is_none() || record.runner.is_none() || record.runner.as_ref() == runner)
    };
    selection.ids = amended(results, earlier)?.into_iter().filter(wanted).map(|record| record.case.id).collect();
    ensure!(!selection.ids.is_empty(), "no case selected: {} has no failure to run again", results.display());
    Ok(())
}
