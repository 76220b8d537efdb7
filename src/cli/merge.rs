//! `te-check merge`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use te_check_reports::journal::Journal;
use te_check_reports::{Gap, GapKind, Outcome, Results, files};

use super::publish::PublishArgs;
use super::rerun;

/// Artifacts and shards may each add a level of folders.
const MOST_FOLDER_DEPTH: usize = 3;

/// Join the results of shards and runners into one case × arch report. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "\
Exits 2 if a shard or an expected runner is missing, and still writes the reports.

Example:
  te-check merge artifacts/ --out merged --expect linux-h100,linux-cpu")]
pub struct Args {
    /// Results folders, or folders that hold such folders
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,

    /// The folder for the joined reports
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Runners that must have results
    #[arg(long, value_name = "RUNNER,..", value_delimiter = ',')]
    expect: Vec<String>,

    #[command(flatten)]
    publish: PublishArgs,
}

pub fn main(args: Args) -> Result<Outcome> {
    let baseline = args.publish.baseline()?;
    let out = args.out.canonicalize().ok();
    let (mut inputs, mut missing) = (Vec::new(), Vec::new());
    for given in args.folders.iter().unique() {
        let given = if given.ends_with(files::RESULTS) { &given.with_file_name(".") } else { given };
        let folders = runs_in(given, 0);
        missing.extend(folders.is_empty().then(|| format!("{} holds no {}", given.display(), files::RESULTS)));
        for folder in folders {
            let is_out = folder.canonicalize().ok() == out;
            match read(&folder) {
                // What an earlier merge to the same place wrote, as a shell's `*` finds it.
                Ok(results) if is_out && !results.run.parts.is_empty() => {}
                _ if is_out => bail!("--out {} is one of the inputs, and would be overwritten", folder.display()),
                Ok(results) => inputs.push((folder, results)),
                Err(error) => missing.push(format!("{error:#}")),
            }
        }
    }
    ensure!(!inputs.is_empty(), "there is nothing to merge: {}", missing.join("; "));

    files::prepare(&args.out)?;
    for (folder, results) in &mut inputs {
        files::copy_attachments(results, folder, &args.out)?;
    }
    let named = inputs.into_iter().map(|(folder, results)| (folder.display().to_string(), results));
    let mut results = te_check_reports::merge(named.collect(), &args.expect)?;
    results.run.missing.extend(missing.into_iter().map(|message| Gap { kind: GapKind::Folder, message }));
    baseline.iter().for_each(|baseline| baseline.apply(&mut results, |_| true));
    args.publish.publish(&args.out, &results)?;
    let gaps = results.run.missing.iter().map(|gap| &gap.message).join("; ");
    ensure!(gaps.is_empty(), "results are missing: {gaps}");
    Ok(results.outcome())
}

/// `folder` if a run wrote there, or else those below it.
fn runs_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if [files::RESULTS, files::JOURNAL].iter().any(|name| folder.join(name).exists()) {
        return [rerun::shelved(folder), vec![folder.to_owned()]].concat();
    }
    let entries = folder.read_dir().into_iter().flatten().flatten().filter(|_| depth < MOST_FOLDER_DEPTH);
    entries.map(|entry| entry.path()).sorted().flat_map(|path| runs_in(&path, depth + 1)).collect()
}

fn read(folder: &Path) -> Result<Results> {
    let results = files::read(folder);
    // Beside the journal of a killed run, any results are those of the run before it.
    let is_stale = |started: &String| results.as_ref().ok().is_none_or(|results| results.run.started != *started);
    let killed = Journal::header_in(folder).is_some_and(|header| is_stale(&header.started));
    ensure!(!killed, "the run in {} has not finished; `run --resume` goes on from its journal", folder.display());
    Ok(results?)
}
