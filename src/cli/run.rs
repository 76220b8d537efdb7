//! `te-check run`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use te_check_reports::folder::Folder;
use te_check_reports::terminal::{self, Progress};
use te_check_reports::text::plural;
use te_check_reports::{self as reports, Counts, Execution, Outcome, Results, Run, Status, asked, code, scripts};

use super::asked::Request;
use super::execution::ExecutionArgs;
use super::publish::{self, PublishArgs};
use super::resume::{self, JournalWriter};
use super::{give_up, out, rerun, variables};
use crate::plan::{EVERY_LEVEL, Plan, Presence, Selection, Target};
use crate::runner::{Pool, interrupt};

/// Run cases, judge their outputs, and write results.json, junit.xml, summary.md and report.html
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  te-check run --level 2
  te-check run --level 2 --adapter my_kernel.py --filter rmsnorm_fwd
  te-check run --level 2 --runner linux-h100 --shard 1/4 --baseline main/results.json
  te-check run --level 1 --backend emu --arch gfx942 --filter 'rmsnorm*'
  te-check run --case layernorm_fwd/bf16/29x17389/offset/s0/sm90/emu")]
pub struct Args {
    /// The folder for the reports. {shard} in its name is replaced by shard-I-of-N [default: te-check-results, or
    /// te-check-results/{shard} for a Slurm task]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Continue an interrupted run, from the journal that it left in --out. The cases and the code must be the same
    #[arg(long)]
    resume: bool,

    /// Run only the cases that failed or were not run in these earlier results. The code under test must be the same
    /// [default: the results in --out]
    #[arg(long, value_name = "RESULTS", conflicts_with_all = ["case", "seed"])]
    rerun_failed: Option<Option<PathBuf>>,

    #[command(flatten)]
    publish: PublishArgs,

    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn main(args: &Args) -> Outcome {
    let mut counts = Counts::default();
    let outcome = run(args, &mut counts).unwrap_or_else(give_up);
    let level = variables::level(args.execution.selection.level).ok().flatten().unwrap_or(EVERY_LEVEL);
    scripts::closing_lines(&counts, outcome == Outcome::Incomplete, level)
        .iter()
        .for_each(|line| terminal::complain(line));
    outcome
}

/// Takes the folder before anything else can fail, so that the reports of an earlier run never pass for this one's.
fn run(args: &Args, counts: &mut Counts) -> Result<Outcome> {
    let chosen = &args.execution.selection;
    let path = out::folder_of_run(args.out.as_deref(), chosen.shard, !chosen.case.is_empty());
    let source = args.rerun_failed.as_ref().map(|named| named.as_ref().unwrap_or(&path));
    let in_place = InPlace {
        rerun: source.is_some_and(|source| *source == path || out::is_in(source, &path)),
        baseline: args.publish.has_baseline_in(&path),
    };
    let mut folder = Folder::claim(&path)?;
    let results = match judge(args, &mut folder, source, in_place) {
        Ok(Some(results)) => results,
        Ok(None) => {
            in_place.rerun.then(|| folder.give_back()).transpose()?;
            bail!("no case selected: {} has no failure to run again", source.unwrap_or(&path).display());
        }
        Err(error) => {
            args.publish.withdraw_last(&folder);
            return Err(error);
        }
    };

    *counts = results.counts();
    args.publish.publish(&path, &results)?;
    if !in_place.rerun {
        rerun::clear_shelf(&path);
    }
    if counts.of(Status::NotRun) == 0 {
        folder.journal.remove()?;
    }
    ensure!(!results.was_interrupted(), "{}; --resume goes on from here", interrupt::REASON);
    let first = results.cases.first().context("no case selected: there are more shards than problems and commands")?;
    let outcome = publish::conclude(&results)?;
    ensure!(counts.executed() > 0, "no case was executed: {}", first.reason.as_deref().unwrap_or_default());
    Ok(outcome)
}

/// Which of the earlier results that a run reads are in its own folder.
#[derive(Clone, Copy)]
struct InPlace {
    rerun: bool,
    baseline: bool,
}

/// Plans and runs the cases. There are no results if `source`, whose failures are to be run again, has none.
fn judge(args: &Args, folder: &mut Folder, source: Option<&PathBuf>, in_place: InPlace) -> Result<Option<Results>> {
    let (clock, started) = (Instant::now(), jiff::Timestamp::now());
    // SAFETY: the command has started no thread yet.
    let (suites, mut selection) = unsafe { args.execution.selection.load() }?;
    let take = |source: &PathBuf| rerun::take_failures(source, in_place.rerun.then_some(folder), &mut selection);
    let earlier = source.map(take).transpose()?;
    let rerun = earlier.is_some();
    if rerun && selection.ids.is_empty() {
        return Ok(None);
    }
    let baseline = args.publish.baseline(in_place.baseline.then_some(folder))?;
    let plan = selection.plan(&suites, Presence::Required)?;
    if let Some(by_tag) = args.publish.junit_by_tag() {
        by_tag.set_aside(plan.cases.iter().map(|case| case.describe().tag()), plan.shard.as_ref())?;
    }

    let mut runner = args.execution.runner(&selection, &suites, &plan, &folder.path)?;
    runner.evidence.replaceable = folder.attachments();
    runner.note_commands(&plan);
    let mut run = Run {
        tool: env!("CARGO_PKG_VERSION").to_owned(),
        // Fine enough to tell this run from the one before it in the same folder.
        started: format!("{started:.3}"),
        seed: plan
            .cases
            .iter()
            .find_map(|case| case.pinned())
            .map_or(selection.seed.unwrap_or(0), |problem| problem.seed),
        level: selection.level,
        targets: plan.targets.iter().map(|target| describe(target, &runner.pool)).collect(),
        selected: super::selected::describe(&args.execution.selection.suite, &selection, &suites, &plan),
        runner: selection.runner.as_ref().map(|runner| runner.name.clone()),
        shard: plan.shard.clone(),
        rerun,
        ..Run::default()
    };
    earlier.iter().try_for_each(|earlier| earlier.ensure_same_code(&runner.pool.tested(run.runner.as_deref())))?;
    if in_place.rerun {
        rerun::shelve(folder)?;
    }
    let settings = resume::settings(&run, &plan, &suites, &runner.options);
    let (mut journal_writer, mut records) = JournalWriter::open(folder, &runner, &mut run, settings, args.resume)?;
    let done: HashSet<_> = records.iter().map(|record| &record.case.id).collect();
    let left = plan.cases.iter().filter(|case| !done.contains(&case.id)).collect_vec();
    terminal::print(&opening_line(&plan, &selection));
    run.targets.iter().for_each(|target| terminal::print(&format!("  {target}")));
    if args.resume {
        terminal::print(&format!("resuming: the journal has {}, and {} are left", records.len(), left.len()));
    }

    let mut progress = Progress::new(left.len());
    records.reserve_exact(left.len());
    runner.run(&left, |mut record| {
        record.runner = run.runner.clone();
        journal_writer.enter(&record);
        baseline.iter().for_each(|baseline| baseline.excuse(&mut record));
        progress.finished(&record);
        records.push(record);
    });
    drop(progress);
    let places: HashMap<_, _> = plan.cases.iter().map(|case| &case.id).zip(0..).collect();
    records.sort_by_cached_key(|record| places.get(&record.case.id).copied().unwrap_or(usize::MAX));

    run.seconds = clock.elapsed().as_secs_f64();
    run.notes = [suites.notes.clone(), crate::probe::unknown::notes(), runner.pool.notes()].concat();
    run.tested = runner.pool.tested(run.runner.as_deref());
    run.asked = Request { selection: &selection, suites: &suites, plan: &plan, runner: &runner }.asked(&records);
    run.missing = asked::gaps(&run.asked, &records);
    run.missing.extend(code::changed_during_run(&run.tested));
    run.missing.extend(earlier.into_iter().flat_map(|earlier| earlier.gaps(&run.tested)));
    let mut results = Results::new(run, records);
    if let Some(baseline) = &baseline {
        // Other archs are other jobs' business, and a rerun leaves out most cases on purpose.
        let has_arch = |case: &reports::Case| plan.targets.iter().any(|target| target.arch_name() == case.arch);
        let elsewhere: HashSet<_> = plan.elsewhere.iter().map(|case| &case.id).collect();
        baseline.apply(&mut results, |case| !rerun && has_arch(case) && !elsewhere.contains(&case.id));
    }
    Ok(Some(results))
}

fn opening_line(plan: &Plan, selection: &Selection) -> String {
    let cases = plural(plan.cases.len(), "case");
    let archs = |execution| {
        let targets = plan.targets.iter().filter(|target| target.execution() == execution);
        Some(targets.map(|target| target.arch_name()).unique().join(" and ")).filter(|archs| !archs.is_empty())
    };
    let on_hardware = archs(Execution::Hardware).map(|archs| format!("running on {archs}"));
    let emulated = archs(Execution::Emulated).map(|archs| format!("emulating {archs} on the CPU"));
    let on_cpu = archs(Execution::Cpu).map(|_| "running on the CPU, with no GPU".to_owned());
    let doing =
        [on_hardware, emulated, on_cpu].into_iter().flatten().pad_using(1, |_| "idle".to_owned()).join(", and ");
    let why = if plan.fell_back { "no GPU driver found, so " } else { "" };
    let shard = selection.shard.map_or(String::new(), |shard| format!(" in shard {shard}"));
    format!("te-check: {why}{doing}: {cases}{shard}")
}

pub(super) fn describe(target: &Target, pool: &Pool) -> reports::Target {
    let devices = pool.descriptions(target).map(|description| description.device.clone()).collect_vec();
    reports::Target {
        arch: target.arch_name().to_owned(),
        backend: target.backend.name().to_owned(),
        execution: target.execution(),
        devices: if devices.is_empty() { target.devices(&target.gpus) } else { devices },
        versions: pool.descriptions(target).flat_map(|description| description.versions.clone()).collect(),
    }
}
