//! `--rerun-failed`. A rerun into the same folder shelves the earlier results, so that none are lost.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use te_check_reports::code::{self, Tested};
use te_check_reports::folder::{self, Folder};
use te_check_reports::{Gap, GapKind, Record, Results, Status, files};

use super::out;
use crate::backend::code::changed_on_disk;
use crate::plan::Selection;

const SHELF: &str = "before-rerun";

/// The folders of the runs that the one in `folder` amends. Each is named after its start, as in `20250131T120000123Z`.
pub fn shelved(folder: &Path) -> Vec<PathBuf> {
    let is_time = |name: &str| {
        let parts = name.strip_suffix('Z').and_then(|name| name.split_once('T'));
        parts.is_some_and(|(day, time)| day.len() == 8 && day.chars().chain(time.chars()).all(|c| c.is_ascii_digit()))
    };
    let entries = folder.join(SHELF).read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().is_some_and(is_time)).map(|entry| entry.path()).sorted().collect()
}

/// Copies the results that a rerun in this folder amends to the shelf, unless an interrupted rerun already did.
pub fn shelve(out: &Folder) -> Result<()> {
    let mut results = out.last_written()?;
    let place = out.path.join(SHELF).join(results.run.started.replace(|c: char| !c.is_ascii_alphanumeric(), ""));
    if !place.join(files::RESULTS).exists() {
        files::prepare(&place)?;
        files::copy_attachments(&mut results, &out.path, &place)?;
        files::write_all(&place, &results)?;
    }
    Ok(())
}

/// For when a run has replaced the results that the shelf belongs to. The user's own files there stay.
pub fn clear_shelf(out: &Path) {
    let shelved = shelved(out);
    shelved.iter().for_each(|place| folder::clear(place));
    if !shelved.is_empty() {
        let _ = std::fs::remove_dir(out.join(SHELF));
    }
}

/// The results with every rerun so far applied.
fn amended(path: &Path, latest: Results) -> Result<Results> {
    let shelf = out::folder_of(path).map(|folder| shelved(&folder)).unwrap_or_default();
    let mut runs: Vec<_> = shelf.iter().map(|folder| files::read_even_if_incomplete(folder)).try_collect()?;
    runs.retain(|earlier| latest.run.rerun && earlier.run.started != latest.run.started);
    let named = runs.into_iter().chain([latest]).map(|results| (results.run.started.clone(), results));
    Ok(te_check_reports::merge(named.collect(), &[])?)
}

/// What a rerun needs to know of the run that it amends.
pub struct Earlier {
    tested: Vec<Tested>,
    /// What that run was asked to judge and did not. Passing its failures does not make up for that.
    unjudged: Vec<Gap>,
}

/// Turns the selection to the cases that failed or were not run in `results`, at the level of that run.
///
/// `in_place` is the rerun's own folder, if the results are there.
pub fn take_failures(results: &Path, in_place: Option<&Folder>, selection: &mut Selection) -> Result<Earlier> {
    let earlier = in_place.map_or_else(|| files::read_even_if_incomplete(results), Folder::last_written);
    let earlier = earlier.context("--rerun-failed needs earlier results")?;
    selection.level = selection.level.or(earlier.run.level);
    // One shard's failures are not split again.
    selection.shard = selection.shard.filter(|_| earlier.run.shard.is_none() && !earlier.run.rerun);
    let recorded = earlier.run.missing.clone();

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
    let Results { run, cases, .. } = amended(results, earlier)?;
    selection.ids = cases.into_iter().filter(wanted).map(|record| record.case.id).collect();
    selection.is_rerun = true;
    // The merge judges anew what the first run was asked for, unless that run is in another folder.
    let lacks_first_run = run.missing.iter().any(|gap| gap.kind == GapKind::Folder);
    let recorded = recorded.into_iter().filter(|gap| gap.kind.is_of_a_part() || lacks_first_run);
    let lost = run.baseline.is_some_and(|changes| changes.has_loss()).then(|| Gap {
        kind: GapKind::Unjudged,
        message: "the run that this one amends no longer judged something that passed in its baseline".to_owned(),
    });
    let unjudged = run.missing.into_iter().filter(|gap| !gap.kind.is_of_a_part()).chain(lost);
    Ok(Earlier { tested: run.tested, unjudged: unjudged.chain(recorded).sorted().dedup().collect() })
}

impl Earlier {
    /// A pass on other code would be recorded as a flaky pass of the old code, whose other cases are not run again.
    pub fn ensure_same_code(&self, now: &[Tested]) -> Result<()> {
        let pairs = self.tested.iter().cartesian_product(now).filter(|(then, now)| then.has_target_of(now));
        // On another machine, the files of the earlier run may never have existed.
        let edited = pairs.flat_map(|(then, now)| changed_on_disk(&then.code, &now.code)).filter(|it| it.1.exists());
        let changed =
            edited.map(|(code, _)| code.name.as_str()).chain(code::differences(&self.tested, now)).collect_vec();
        ensure!(
            changed.is_empty(),
            "cannot rerun: the code has changed since those results, in {}; leave out --rerun-failed to judge all of it",
            code::listed(changed)
        );
        Ok(())
    }

    /// What keeps a rerun from passing, whatever its cases do. `now` may have grown since the start.
    pub fn gaps(self, now: &[Tested]) -> Vec<Gap> {
        let changed = self.ensure_same_code(now).err();
        let changed = changed.map(|error| Gap { kind: GapKind::Code, message: error.to_string() });
        self.unjudged.into_iter().chain(changed).collect()
    }
}
