//! `te-check merge`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use te_check_reports::code::{self, Tested};
use te_check_reports::folder::{self, Folder};
use te_check_reports::{Gap, GapKind, Outcome, Results, files};

use super::publish::{self, PublishArgs};
use super::{out, rerun};
use crate::backend::code::changed_on_disk;

/// Artifacts and shards may each add a level of folders.
const MOST_FOLDER_DEPTH: usize = 3;

/// Join the results of several CI jobs into one set of reports. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "\
Exits 2, and still writes the reports, if a shard or an expected runner is missing, if a run did not finish, if the
runs tested different code, or if no shard judged something that was asked for.

Example:
  te-check merge artifacts/ --out merged --expect linux-h100,linux-cpu")]
pub struct Args {
    /// Results folders, or folders that hold such folders
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,

    /// The folder for the joined reports
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Exit 2 unless each of these runners executed at least one case
    #[arg(long, value_name = "RUNNER,..", value_delimiter = ',')]
    expect: Vec<String>,

    #[command(flatten)]
    publish: PublishArgs,
}

pub fn main(args: Args) -> Result<Outcome> {
    let (folders, mut missing) = inputs(&args)?;
    let baseline_in_place = args.publish.has_baseline_in(&args.out);
    let out = Folder::claim(&args.out)?;
    let mut join = || {
        let baseline = args.publish.baseline(baseline_in_place.then_some(&out))?;
        let mut inputs = Vec::new();
        for folder in &folders {
            match files::read_even_if_incomplete(folder) {
                Ok(results) => inputs.push((folder, results)),
                Err(error) => missing.push(error.to_string()),
            }
        }
        ensure!(!inputs.is_empty(), "there is nothing to merge: {}", missing.join("; "));
        let outdated = outdated(&inputs);
        for (folder, results) in &mut inputs {
            files::copy_attachments(results, folder, &args.out)?;
        }
        let named = inputs.into_iter().map(|(folder, results)| (folder.display().to_string(), results));
        let mut results = te_check_reports::merge(named.collect(), &args.expect)?;
        results.run.missing.extend(missing.drain(..).map(|message| Gap { kind: GapKind::Folder, message }));
        results.run.missing.extend(outdated);
        baseline.iter().for_each(|baseline| baseline.apply(&mut results, |_| true));
        Ok(results)
    };
    let results = join().inspect_err(|_| args.publish.withdraw_last(&out))?;
    args.publish.publish(&args.out, &results)?;
    rerun::clear_shelf(&args.out);
    out.journal.remove()?;
    publish::conclude(&results)
}

/// The results folders, and a message for each given folder that has none.
fn inputs(args: &Args) -> Result<(Vec<PathBuf>, Vec<String>)> {
    let (mut folders, mut missing) = (Vec::new(), Vec::new());
    for given in args.folders.iter().unique() {
        let given = if given.ends_with(files::RESULTS) { &given.with_file_name(".") } else { given };
        let found = runs_in(given, 0);
        missing.extend(found.is_empty().then(|| format!("{} holds no {}", given.display(), files::RESULTS)));
        // A shell's `*` also finds what an earlier merge wrote to the same place.
        let (own, others): (Vec<_>, _) = found.into_iter().partition(|folder| out::is_in(folder, &args.out));
        if let Some(folder) = own.iter().find(|folder| folder::has_run_but_no_merge(folder)) {
            bail!("--out {} is one of the inputs, and would be overwritten", folder.display());
        }
        folders.extend(others);
    }
    Ok((folders, missing))
}

/// `folder` if a run wrote there, or else those below it.
fn runs_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if folder::has_run(folder) {
        return [rerun::shelved(folder), vec![folder.to_owned()]].concat();
    }
    let entries = folder.read_dir().into_iter().flatten().flatten().filter(|_| depth < MOST_FOLDER_DEPTH);
    entries.map(|entry| entry.path()).sorted().flat_map(|path| runs_in(&path, depth + 1)).collect()
}

/// A gap for each part that loaded a source file which the newest part did not, if that file was edited in between.
fn outdated(inputs: &[(&PathBuf, Results)]) -> Vec<Gap> {
    let Some((newest_folder, newest)) = inputs.iter().max_by_key(|(_, results)| &results.run.started) else {
        return Vec::new();
    };
    let loaded = newest.run.tested.iter().flat_map(|tested| tested.code.clone()).collect();
    let started = newest.run.started.parse::<jiff::Timestamp>().ok().map(|started| started.as_millisecond());
    let gap = |(folder, results): &(&PathBuf, Results)| {
        let alike = |tested: &&Tested| newest.run.tested.iter().any(|newest| newest.has_target_of(tested));
        let changed = results.run.tested.iter().filter(alike).flat_map(|tested| changed_on_disk(&tested.code, &loaded));
        let edited = changed.filter(|(code, path)| {
            !code.built
                && path.metadata().is_ok_and(|it| Some(it.mtime() * 1000 + it.mtime_nsec() / 1_000_000) <= started)
        });
        let names = code::listed(edited.map(|(code, _)| code.name.as_str()));
        let (folder, newest) = (folder.display(), newest_folder.display());
        let message = format!("{folder} and {newest} tested different code, in {names}; run the older one again");
        (!names.is_empty()).then_some(Gap { kind: GapKind::Code, message })
    };
    inputs.iter().filter_map(gap).collect()
}
