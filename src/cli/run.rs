//! `te-check run`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use te_check_reports::terminal::{self, Progress};
use te_check_reports::text::plural;
use te_check_reports::{self as reports, Counts, Execution, Outcome, Results, Run, Status, files, scripts};

use super::execution::ExecutionArgs;
use super::publish::PublishArgs;
use super::resume::{self, Ledger};
use super::{give_up, rerun, variables};
use crate::plan::{EVERY_LEVEL, Plan, Presence, Selection, Shard, Target};
use crate::runner::{Pool, interrupt};

pub const DEFAULT_OUT: &str = "te-check-results";

/// Run cases, judge their outputs, and write results.json, junit.xml, summary.md and report.html
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  te-check run --level 2
  te-check run --level 2 --runner linux-h100 --shard 1/4 --baseline main/results.json
  te-check run --level 1 --backend emu --arch gfx942 --filter 'rmsnorm*'
  te-check run --case layernorm_fwd/bf16/29x17389/offset/s0/sm90/emu")]
pub struct Args {
    /// The folder for the reports, in which {shard} stands for shard-I-of-N [default: te-check-results, and for a
    /// Slurm task its subfolder {shard}]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Go on from the journal that an unfinished run of the same cases left in --out
    #[arg(long)]
    resume: bool,

    /// Take only the cases that failed or were not run in these results [default: those in --out]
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

fn run(args: &Args, counts: &mut Counts) -> Result<Outcome> {
    let (clock, started) = (Instant::now(), jiff::Timestamp::now());
    let suites = args.execution.selection.suites()?;
    let mut selection = args.execution.selection.selection(&suites)?;
    let out = out_folder(args, selection.shard);
    let source = args.rerun_failed.as_ref().map(|named| named.as_ref().unwrap_or(&out));
    source.map(|source| rerun::take_failures(source, &mut selection)).transpose()?;
    let (rerun, in_place) = (source.is_some(), source.is_some_and(|source| rerun::is_in(source, &out)));
    let baseline = args.publish.baseline()?;
    let plan = selection.plan(&suites, Presence::Required)?;

    let runner = args.execution.runner(&selection, &suites, &plan, &out)?;
    files::prepare(&out)?;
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
    let settings = resume::settings(&run, &plan, &suites, &runner.options);
    let (mut ledger, earlier) = Ledger::open(&out, &mut run.started, settings, args.resume)?;
    if in_place {
        rerun::shelve(&out)?;
    }
    let mut records: HashMap<_, _> = earlier.into_iter().map(|record| (record.case.id.clone(), record)).collect();
    let left = plan.cases.iter().filter(|case| !records.contains_key(&case.id)).collect_vec();
    terminal::print(&opening_line(&plan, &selection));
    run.targets.iter().for_each(|target| terminal::print(&format!("  {target}")));
    if args.resume {
        terminal::print(&format!("resuming: the journal has {}, and {} are left", records.len(), left.len()));
    }

    let mut progress = Progress::new(left.len());
    runner.run(&left, |mut record| {
        record.runner = run.runner.clone();
        ledger.enter(&record);
        baseline.iter().for_each(|baseline| baseline.excuse(&mut record));
        progress.finished(&record);
        records.insert(record.case.id.clone(), record);
    });
    drop(progress);

    run.seconds = clock.elapsed().as_secs_f64();
    let unknown = plan.targets.iter().filter_map(|target| suites.note_on(target.arch())).unique().collect();
    run.notes = [suites.notes.clone(), unknown, runner.pool.notes()].concat();
    let mut results = Results::new(run, plan.cases.iter().filter_map(|case| records.remove(&case.id)).collect());
    if let Some(baseline) = &baseline {
        // Other archs are other jobs' business, and a rerun leaves out most cases on purpose.
        let has_arch = |case: &reports::Case| plan.targets.iter().any(|target| target.arch_name() == case.arch);
        baseline.apply(&mut results, |case| !rerun && has_arch(case) && !plan.elsewhere.contains(&case.id));
    }
    *counts = results.counts();
    args.publish.publish(&out, &results)?;
    if !in_place {
        rerun::clear_shelf(&out);
    }
    if counts.of(Status::NotRun) == 0 {
        ledger.close()?;
    }
    ensure!(
        !interrupt::requested() || results.outcome() != Outcome::Incomplete,
        "{}; --resume goes on from here",
        interrupt::REASON
    );
    let first = results.cases.first().context("no case selected: there are more shards than problems and commands")?;
    ensure!(counts.executed() > 0, "no case was executed: {}", first.reason.as_deref().unwrap_or_default());
    Ok(results.outcome())
}

/// The tasks of a Slurm job have one command line, so by default each gets a subfolder.
fn out_folder(args: &Args, shard: Option<Shard>) -> PathBuf {
    let word = shard.unwrap_or(Shard { index: 1, count: 1 }).word();
    match &args.out {
        Some(out) => out.to_str().map_or_else(|| out.clone(), |out| out.replace("{shard}", &word).into()),
        None if shard != args.execution.selection.shard => Path::new(DEFAULT_OUT).join(word),
        None => DEFAULT_OUT.into(),
    }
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
