//! A results folder, from the moment that a run or a merge takes it.
//!
//! Its first act is to rename the reports of the run before it to `NAME.previous`. So whatever then goes wrong, nobody
//! takes those for this run's, and yet they are not lost. They are removed once a later run has finished.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::Results;
use crate::files::{self, FileError, JOURNAL, REPORTS, RESULTS, failed, previous};
use crate::journal::Journal;
use crate::ownership::{Format, Inventory, is_taken};

pub struct Folder {
    pub path: PathBuf,
    /// Its lock keeps a second run out, and while it exists, the run counts as unfinished.
    pub journal: Journal,
    /// Whether this process set the earlier reports aside.
    displaced: bool,
}

impl Folder {
    /// Fails if another run has the folder, if it takes no files, or if a file of the user's has a report's name.
    pub fn claim(path: &Path) -> Result<Self, FileError> {
        // A full disk may refuse the journal, and the earlier reports must be set aside all the same.
        let journal = match files::prepare(path).and_then(|()| Journal::open(path)) {
            Err(error) if error.is_busy() => return Err(error),
            journal => journal,
        };
        // The reports of an interrupted run are not green, and must not displace those of the last finished run.
        let earlier = Inventory::of(&path.join(RESULTS));
        let displaced = !earlier.as_ref().is_some_and(Inventory::was_interrupted);
        let each = REPORTS.map(|(name, format)| match path.join(name) {
            report if displaced => set_aside(&report, format),
            report => format.may_write(&report),
        });
        let journal = journal?;
        if let Some(error) = each.into_iter().find_map(Result::err) {
            // Without earlier results, nothing needs to be marked as outdated in a folder that is the user's.
            if earlier.is_none() && journal.is_empty() {
                journal.remove()?;
            }
            return Err(error);
        }
        Ok(Self { path: path.to_owned(), journal, displaced: displaced && earlier.is_some() })
    }

    /// Leaves the folder as it was found, for a run that has nothing to do.
    pub fn give_back(self) -> Result<(), FileError> {
        if !self.displaced {
            return Ok(());
        }
        for report in REPORTS.map(|(name, _)| self.path.join(name)).iter().filter(|it| previous(it).exists()) {
            std::fs::rename(previous(report), report).map_err(failed("restore", report))?;
        }
        if self.journal.is_empty() { self.journal.remove() } else { Ok(()) }
    }

    /// The results of the last run that finished here.
    pub fn last_finished(&self) -> Result<Results, FileError> {
        let set_aside = previous(&self.path.join(RESULTS));
        files::read(if set_aside.exists() { &set_aside } else { &self.path })
    }

    /// The results that a rerun here amends. They may be those of an interrupted run, whose other cases it then takes.
    pub fn last_written(&self) -> Result<Results, FileError> {
        let current = self.path.join(RESULTS);
        let results =
            files::parse(&Some(previous(&current)).filter(|it| !current.exists() && it.exists()).unwrap_or(current));
        // A rerun that was killed leaves the same failures to try. Any other run may have found more.
        match Journal::header_in(&self.path).filter(|header| !header.rerun) {
            Some(header) if !results.as_ref().is_ok_and(|it| it.run.started == header.started) => {
                Err(files::unfinished(&self.path))
            }
            _ => results,
        }
    }

    /// The case files and logs that earlier runs wrote here.
    pub fn attachments(&self) -> HashSet<String> {
        let results = self.path.join(RESULTS);
        let listed = [previous(&results), results].into_iter().flat_map(|path| files::attachments_of(&path));
        listed.chain(self.journal.attachments()).collect()
    }
}

/// Renames a report of te-check's to `NAME.previous`, which also works on a full disk.
pub(crate) fn set_aside(report: &Path, format: Format) -> Result<(), FileError> {
    if !is_taken(report) {
        return Ok(());
    }
    format.may_write(report)?;
    format.may_write(&previous(report))?;
    std::fs::rename(report, previous(report)).map_err(failed("rename", report))
}

/// Whether a run or a merge wrote to this folder, or began to.
pub fn has_run(folder: &Path) -> bool {
    let results = folder.join(RESULTS);
    results.exists() || previous(&results).exists() || folder.join(JOURNAL).exists()
}

/// Whether the folder has the results or the journal of a run, as opposed to those of a merge or none.
pub fn has_run_but_no_merge(folder: &Path) -> bool {
    let results = folder.join(RESULTS);
    let inventory = Inventory::of(&results).or_else(|| Inventory::of(&previous(&results)));
    inventory.is_some_and(|inventory| inventory.parts.is_empty()) || Journal::header_in(folder).is_some()
}

/// Removes te-check's reports and their attachments from a folder, and the folder too if that empties it.
pub fn clear(folder: &Path) {
    let attachments = files::attachments_of(&folder.join(RESULTS)).into_iter().map(|name| folder.join(name));
    let reports = REPORTS.iter().filter(|(name, format)| format.is_own(&folder.join(name)));
    // What cannot be removed shows when a merge finds its cases twice.
    attachments.chain(reports.map(|(name, _)| folder.join(name))).for_each(|file| _ = std::fs::remove_file(file));
    for folder in [&folder.join(files::CASES), &folder.join(files::LOGS), folder] {
        let _ = std::fs::remove_dir(folder);
    }
}
