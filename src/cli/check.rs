//! `te-check check`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use itertools::Itertools;
use te_check_reports::causes::{self, Cause};
use te_check_reports::folder::Folder;
use te_check_reports::terminal::{self, Progress};
use te_check_reports::text::one_line;
use te_check_reports::{Execution, Gap, GapKind, Outcome, Record, Results, Run, Status, Target};

use super::execution::JudgeArg;
use super::publish::PublishArgs;
use crate::checking::{self, Assumed, Batch, Judged, Source};
use crate::runner::Judges;

/// Up to this many files, each is shown in full.
const FEW_FILES: usize = 20;

/// Judge the outputs in case files, under the same rules and with the same reports as `run`. Needs no GPU
#[derive(clap::Args)]
#[command(mut_args = needs_out, after_help = "\
Examples:
  te-check check dump.safetensors
  te-check check dumps/ --suite rules.yaml --out results")]
pub struct Args {
    /// Safetensors files, each with the inputs and outputs of one op or formula, or folders to search for them
    #[arg(required = true, value_name = "FILE|FOLDER")]
    files: Vec<PathBuf>,

    /// A YAML file or folder whose rules and archs apply. It can be given several times
    #[arg(long, value_name = "PATH")]
    suite: Vec<PathBuf>,

    /// The adapter that declares ops which the suites name
    #[arg(long, value_name = "PATH")]
    adapter: Option<PathBuf>,

    #[command(flatten)]
    assumed: Assumed,

    /// Judge by each op's definition, as `te-check ops OP` prints it, and not by its faster reference
    #[arg(long)]
    no_fast_paths: bool,

    #[command(flatten)]
    judge: JudgeArg,

    /// Show every file in full [default: beyond 20 files, the worst of each cause, and a line for each other failure]
    #[arg(long)]
    all: bool,

    /// Write results.json, junit.xml, summary.md and report.html to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    publish: PublishArgs,
}

fn needs_out(arg: clap::Arg) -> clap::Arg {
    if arg.get_id().as_str().starts_with("junit_") { arg.requires("out") } else { arg }
}

pub fn main(args: Args) -> Result<Outcome> {
    let (clock, started) = (Instant::now(), jiff::Timestamp::now());
    // The folder is taken before anything else can fail, so that earlier reports never pass for this run's.
    let has_baseline = args.out.as_ref().is_some_and(|out| args.publish.has_baseline_in(out));
    let folder = args.out.as_deref().map(Folder::claim).transpose()?;
    let (sources, faults) = checking::find_sources(&args.files);
    let prepare = || {
        ensure!(!sources.is_empty(), faults.join("; "));
        let mut suites = checking::suites_for(&sources, &args.suite, args.adapter.as_deref(), &args.assumed)?;
        suites.rules.no_fast_paths = args.no_fast_paths;
        Ok((
            suites,
            args.publish.baseline(folder.as_ref().filter(|_| has_baseline))?,
            Judges::new(args.judge.choice()?, false),
        ))
    };
    let (suites, baseline, ref judges) =
        prepare().inspect_err(|_| folder.iter().for_each(|it| args.publish.withdraw_last(it)))?;

    let mut progress = Progress::new(sources.len());
    let batch =
        Batch { sources: &sources, suites: &suites, assumed: &args.assumed, judges, with_hashes: folder.is_some() };
    let mut judged = batch.judge_all(|record| progress.count(record.status));
    drop(progress);
    baseline.iter().for_each(|baseline| judged.iter_mut().for_each(|it| baseline.excuse(&mut it.record)));
    show(&sources, &judged, args.all || sources.len() <= FEW_FILES);
    faults.iter().for_each(|fault| terminal::complain(&format!("error: {fault}")));

    let mut run = Run {
        tool: env!("CARGO_PKG_VERSION").to_owned(),
        started: format!("{started:.3}"),
        notes: [suites.notes.clone(), judges.notes()].concat(),
        targets: judged.iter().map(|it| target(&it.record)).unique_by(Target::to_string).collect(),
        missing: faults.into_iter().map(|message| Gap { kind: GapKind::Unjudged, message }).collect(),
        ..Run::default()
    };
    let attachments = folder.as_ref().map(attachments).unwrap_or_default();
    let mut records = Vec::new();
    for (source, Judged { mut record, gaps, .. }) in sources.iter().zip(judged) {
        if !gaps.is_empty() && record.status != Status::NotRun {
            let message = format!("cannot judge all of {}: {}", source.path.display(), gaps.join("; "));
            run.missing.push(Gap { kind: GapKind::Unjudged, message });
        }
        record.repeat = (!record.failures.is_empty()).then(|| args.repeat(source));
        let path = source.path.canonicalize().ok();
        record.case_file = attachments.iter().find(|(known, _)| Some(known) == path.as_ref()).map(|it| it.1.clone());
        records.push(record);
    }
    run.seconds = clock.elapsed().as_secs_f64();
    let mut results = Results::new(run, records);
    baseline.iter().for_each(|baseline| baseline.apply(&mut results, |_| true));
    match folder {
        Some(folder) => {
            args.publish.publish(&folder.path, &results)?;
            folder.journal.remove()?;
        }
        None if results.cases.len() > 1 || baseline.is_some() => terminal::print(&terminal::summary(&results)),
        None => {
            results.run.notes.iter().for_each(|note| terminal::print(&format!("note: {}", one_line(note))));
            terminal::print(&results.headline());
        }
    }
    Ok(results.outcome())
}

impl Args {
    /// The command that judges one of the files again.
    fn repeat(&self, source: &Source) -> String {
        let path = |path: &PathBuf| path.display().to_string();
        let options = (self.suite.iter().map(|suite| ("--suite", path(suite))))
            .chain(self.adapter.iter().map(|adapter| ("--adapter", path(adapter))))
            .chain(self.assumed.arch.clone().map(|arch| ("--arch", arch)))
            .chain(self.assumed.backend.clone().map(|backend| ("--backend", backend)))
            .chain(self.judge.option());
        let words = [path(&source.path)]
            .into_iter()
            .chain(options.flat_map(|(flag, value)| [flag.to_owned(), value]))
            .chain(self.no_fast_paths.then(|| "--no-fast-paths".to_owned()));
        format!("te-check check {}", shlex::try_join(words.collect_vec().iter().map(|it| &**it)).unwrap_or_default())
    }
}

/// The case files that earlier runs saved in the folder, by their real paths. New reports keep only those that they name.
fn attachments(folder: &Folder) -> Vec<(PathBuf, String)> {
    let named = folder.attachments().into_iter();
    named.filter_map(|name| Some((folder.path.join(&name).canonicalize().ok()?, name))).collect()
}

fn target(Record { case, .. }: &Record) -> Target {
    Target {
        arch: case.arch.clone(),
        backend: case.backend.clone(),
        execution: case.execution,
        devices: Vec::from_iter((case.execution == Execution::Emulated).then(|| "the CPU".to_owned())),
        versions: Default::default(),
    }
}

/// Prints the verdicts with the worst first, and then why files could not be judged.
fn show(sources: &[Source], judged: &[Judged], in_full: bool) {
    let share = |record: &Record| record.share().unwrap_or_default();
    let worst_first =
        sources.iter().zip(judged).sorted_by(|(_, Judged { record: a, .. }), (_, Judged { record: b, .. })| {
            causes::by_seriousness(a, b).then(share(b).total_cmp(&share(a)))
        });
    let mut shown = HashSet::new();
    for (source, judged @ Judged { record, problem, .. }) in worst_first {
        let path = source.path.display().to_string();
        let failure = causes::worst(record).filter(|_| record.status == Status::Fail);
        if in_full || (failure.is_some() && shown.insert(Cause::of(record))) {
            judged.text(&path).inspect(|text| terminal::print(text));
        } else if let Some(failure) = failure {
            terminal::print(&one_line(&format!("FAIL {path}: {problem}: {}", causes::headline(failure))));
        }
    }
    for (source, judged) in sources.iter().zip(judged) {
        let path = source.path.display();
        judged.gaps.iter().for_each(|gap| terminal::complain(&format!("error: cannot judge {path}: {gap}")));
    }
}
