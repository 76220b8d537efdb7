//! `te-check run`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;
use te_check_reports::terminal::{self, Progress};
use te_check_reports::{self as reports, Execution, Outcome, Results, Run, files};

use super::selection::SelectionArgs;
use crate::backend::Sources;
use crate::plan::{Plan, Presence, Target};
use crate::runner::{Evidence, MemoryBudget, Options, Pool, Runner, interrupt};
use crate::suite::{self, Suites};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_EMU_LIMIT: usize = 8_000_000;

/// Run cases, judge their outputs, and write results.json, junit.xml and summary.md
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  te-check run --level 2
  te-check run --level 1 --backend emu --arch gfx942 --filter 'rmsnorm*'
  te-check run --case layernorm_fwd/bf16/29x17389/offset/s0/sm90/emu")]
pub struct Args {
    /// Launch each case N times as often, and require the same bits every time
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,

    /// How long one launch may take, where no policy says [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = suite::seconds)]
    timeout: Option<Duration>,

    /// Use this copy of kernels/ in place of the built-in one
    #[arg(long, value_name = "DIR")]
    kernels: Option<PathBuf>,

    /// The folder for the reports
    #[arg(long, value_name = "DIR", default_value = "te-check-results")]
    out: PathBuf,

    /// Problems in flight at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// On emu, skip cases of a higher cost: the elements of their tensors
    #[arg(long, value_name = "COST", default_value_t = DEFAULT_EMU_LIMIT)]
    emu_limit: usize,

    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn main(args: Args) -> Result<Outcome> {
    let (clock, started) = (Instant::now(), jiff::Timestamp::now());
    let (suites, selection) = (Suites::load(&args.selection.suite)?, args.selection.selection());
    let plan = selection.plan(&suites, Presence::Required)?;
    args.kernels.as_deref().map(Sources::from_folder).transpose()?;

    interrupt::catch()?;
    let jobs = args.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let pool = Pool::open(&plan.targets, jobs.min(plan.cases.len()), args.kernels.clone())?;
    files::prepare(&args.out)?;
    let targets: Vec<_> = plan.targets.iter().map(|target| describe(target, &pool)).collect();
    terminal::print(&opening_line(&plan));
    targets.iter().for_each(|target| terminal::print(&format!("  {target}")));

    let runner = Runner {
        options: Options {
            run_level: selection.run_level(),
            timeout: args.timeout.unwrap_or(DEFAULT_TIMEOUT),
            repeat: args.repeat.get(),
            jobs,
            emu_limit: args.emu_limit,
        },
        rules: &suites.rules,
        pool,
        memory: MemoryBudget::of_this_machine(),
        evidence: Evidence::new(args.out.clone(), &repeat_options(&args, selection.level), args.timeout),
    };
    let mut progress = Progress::new(plan.cases.len());
    let records = runner.run(&plan.cases, |record| progress.finished(record));
    drop(progress);

    let run = Run {
        tool: env!("CARGO_PKG_VERSION").to_owned(),
        started: format!("{started:.0}"),
        seconds: clock.elapsed().as_secs_f64(),
        seed: plan.cases[0].problem.seed,
        level: selection.level,
        targets,
        notes: suites.notes.clone(),
    };
    let results = Results::new(run, records);
    let written = files::write_all(&args.out, &results);
    terminal::print(&terminal::summary(&results));
    written?;
    terminal::print(&format!("Reports are in {}", args.out.display()));
    ensure!(!interrupt::requested() || results.outcome() != Outcome::Incomplete, interrupt::REASON);
    ensure!(
        results.counts().executed() > 0,
        "no case was executed: {}",
        results.cases[0].reason.as_deref().unwrap_or_default()
    );
    Ok(results.outcome())
}

fn opening_line(plan: &Plan) -> String {
    let cases = if plan.cases.len() == 1 { "1 case".to_owned() } else { format!("{} cases", plan.cases.len()) };
    let archs = |execution| {
        let targets = plan.targets.iter().filter(|target| target.backend.engine.execution() == execution);
        Some(targets.map(|target| target.arch.name()).unique().join(" and ")).filter(|archs| !archs.is_empty())
    };
    let on_hardware = archs(Execution::Hardware).map(|archs| format!("running on {archs}"));
    let emulated = archs(Execution::Emulated).map(|archs| format!("emulating {archs} on the CPU"));
    let why = if plan.fell_back { "no NVIDIA driver found, so " } else { "" };
    format!("te-check: {why}{}: {cases}", on_hardware.into_iter().chain(emulated).join(", and "))
}

fn describe(target: &Target, pool: &Pool) -> reports::Target {
    reports::Target {
        arch: target.arch.name().to_owned(),
        backend: target.backend.name().to_owned(),
        execution: target.backend.engine.execution(),
        devices: pool.descriptions(target).map(|description| description.device.clone()).collect(),
        versions: pool.descriptions(target).flat_map(|description| description.versions.clone()).collect(),
    }
}

/// The options that change what a case computes or how it is judged.
fn repeat_options(args: &Args, level: Option<u32>) -> Vec<String> {
    let suites = &args.selection.suite;
    let mut options: Vec<_> = suites.iter().map(|suite| ("--suite", suite.display().to_string())).collect();
    // A user's rules may select by the run's level.
    options.extend(level.filter(|_| !suites.is_empty()).map(|level| ("--level", level.to_string())));
    options.extend(args.kernels.iter().map(|kernels| ("--kernels", kernels.display().to_string())));
    options.extend((args.repeat.get() > 1).then(|| ("--repeat", args.repeat.to_string())));
    options.extend((args.emu_limit != DEFAULT_EMU_LIMIT).then(|| ("--emu-limit", args.emu_limit.to_string())));
    options.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]).collect()
}
