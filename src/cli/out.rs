//! `--out`: which folder it means, and what becomes of the reports there when a command line is refused.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use te_check_reports::files;
use te_check_reports::folder::{self, Folder};

use super::publish::PublishArgs;
use super::variables;
use crate::plan::{Shard, slurm};

pub const DEFAULT_OUT: &str = "te-check-results";

/// The folder of a run. The tasks of a Slurm job have one command line, so by default each gets a subfolder.
pub fn folder_of_run(out: Option<&Path>, shard_flag: Option<Shard>, has_ids: bool) -> PathBuf {
    // Variables that cannot be read are reported with the rest of the selection.
    let shard = shard_flag.or_else(|| slurm::shard(variables::get).ok().flatten().filter(|_| !has_ids));
    let word = shard.unwrap_or(Shard { index: 1, count: 1 }).word();
    match out {
        Some(out) => out.to_str().map_or_else(|| out.to_owned(), |out| out.replace("{shard}", &word).into()),
        None if shard != shard_flag => Path::new(DEFAULT_OUT).join(word),
        None => DEFAULT_OUT.into(),
    }
}

/// Results are named by their folder or by their file, which may have been set aside.
pub fn folder_of(results: &Path) -> Option<PathBuf> {
    let named = results.canonicalize().unwrap_or_else(|_| results.to_owned());
    if named.ends_with(files::RESULTS) { named.with_file_name(".") } else { named }.canonicalize().ok()
}

/// Whether a run into `out` would replace these results.
pub fn is_in(results: &Path, out: &Path) -> bool {
    folder_of(results).is_some_and(|folder| Some(folder) == out.canonicalize().ok())
}

/// A `run`, `check` or `merge` whose command line does not parse has failed to start too, so it sets the earlier reports aside.
pub fn after_bad_usage(arguments: &[OsString]) {
    let value = |flag: &str| {
        arguments.iter().enumerate().rev().find_map(|(at, argument)| match argument.to_str()?.strip_prefix(flag)? {
            "" => arguments.get(at + 1).cloned(),
            rest => rest.strip_prefix('=').map(OsString::from),
        })
    };
    let text = |flag| value(flag).and_then(|value| value.into_string().ok());
    let out = value("--out").map(PathBuf::from);
    let out = match arguments.get(1).and_then(|command| command.to_str()) {
        Some("run") => {
            let shard = text("--shard").and_then(|shard| shard.parse().ok());
            Some(folder_of_run(out.as_deref(), shard, value("--case").is_some()))
        }
        // The results of a run there may be one of the inputs.
        Some("merge") => out.filter(|out| !folder::has_run_but_no_merge(out)),
        Some("check") => out,
        _ => None,
    };
    if let Some(Ok(folder)) = out.filter(|out| folder::has_run(out)).map(|out| Folder::claim(&out)) {
        let (junit_prefix, junit_suffix) = (text("--junit-prefix"), text("--junit-suffix"));
        PublishArgs { baseline: None, junit_prefix, junit_suffix }.withdraw_last(&folder);
    }
}
