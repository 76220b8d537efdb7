//! `te-check explore`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;
use te_check_reports::folder::Folder;
use te_check_reports::text::plural;
use te_check_reports::{Gap, GapKind, Outcome, Record, Results, Run, ShardMark, Status, code, terminal};

use super::execution::ExecutionArgs;
use super::out;
use super::publish::{self, PublishArgs};
use super::run::describe;
use crate::hunt::explore::Explorer;
use crate::hunt::explore::findings::{self, Finding};
use crate::plan::{Case, Presence, Selection};
use crate::runner::{Runner, interrupt};
use crate::{probe, suite};

/// Once there is a failure, this part of the time is kept for shrinking.
const SHRINKING_SHARE: f64 = 0.25;
const LEAST_SHRINKING_TIME: Duration = Duration::from_secs(5);

/// Run random cases near the sizes and settings at which kernels switch paths, and shrink each failure
#[derive(clap::Args)]
#[command(after_help = "\
The selection chooses the ops and the backends. Its cases are the examples that the random ones are derived from.
The same --seed draws the same cases in the same order, and each --shard draws other ones.

Examples:
  te-check explore --adapter my_kernel.py --seconds 90
  te-check explore --backend te --filter 'attention*' --seconds 600 --seed 7")]
pub struct Args {
    /// How long to go on. Once a case has failed, the last quarter is kept for shrinking
    #[arg(long, value_name = "N", value_parser = suite::seconds, default_value = "60")]
    seconds: Duration,

    /// The folder for the reports. {shard} in its name is replaced by shard-I-of-N [default: te-check-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    publish: PublishArgs,

    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn main(args: &Args) -> Result<Outcome> {
    let chosen = &args.execution.selection;
    let path = out::folder_of_run(args.out.as_deref(), chosen.shard, !chosen.case.is_empty());
    let has_own_baseline = args.publish.has_baseline_in(&path);
    let folder = Folder::claim(&path)?;
    let (clock, started) = (Instant::now(), jiff::Timestamp::now());
    // SAFETY: the command has started no thread yet.
    let (mut suites, mut selection) = unsafe { chosen.load_with_default_tests_to(1) }?;
    suites.rules.no_fast_paths = args.execution.no_fast_paths;
    let baseline = args.publish.baseline(has_own_baseline.then_some(&folder))?;
    // Every shard starts from all examples.
    let (shard, seed) = (selection.shard.take(), selection.seed.unwrap_or(0));
    let plan = selection.plan(&suites, Presence::Required)?;
    ensure!(
        plan.cases.iter().any(|case| case.stated().is_some()),
        "explore needs an op, and the selection has only command tests"
    );
    let mut runner = args.execution.runner(&selection, &suites, &plan, &path)?;
    let targets = plan.targets.iter().map(|target| describe(target, &runner.pool)).collect_vec();
    terminal::print(&format!("te-check: exploring for {} s with seed {seed}", args.seconds.as_secs_f64()));
    targets.iter().for_each(|target| terminal::print(&format!("  {target}")));

    (runner.options.grades, runner.evidence.saves_files) = (false, false);
    // Starting a library can take much of a short search.
    let search_start = Instant::now();
    let mut explorer = Explorer::new(&runner, &plan, seed, shard, &selection.dtypes);
    let Explored { mut records, failures } = explore(&mut explorer, search_start, args.seconds, |record| {
        baseline.iter().for_each(|baseline| baseline.excuse(record));
    });
    let all = records.iter().chain(failures.iter().map(|(_, record)| record)).collect_vec();
    let missing = gaps(&explorer.untaken().collect(), &all, &selection, &runner, &plan.cases);
    let failed = failures.len();
    let found =
        findings::of(&runner, failures, (search_start + args.seconds).max(Instant::now() + LEAST_SHRINKING_TIME));
    let counted = format!(
        "{failed} of {} drawn cases failed, and are reported as {}",
        records.len() + failed,
        plural(found.len(), "finding")
    );
    (runner.options.grades, runner.evidence.saves_files) = (true, true);
    let reported = report(&runner, &found);
    let ids: HashSet<_> = reported.iter().map(|record| record.case.id.clone()).collect();
    records.retain(|record| !ids.contains(&record.case.id));
    records.extend(reported);

    let runner_name = selection.runner.as_ref().map(|runner| runner.name.clone());
    records.iter_mut().for_each(|record| record.runner = runner_name.clone());
    let tested = runner.pool.tested(runner_name.as_deref());
    let run = Run {
        tool: env!("CARGO_PKG_VERSION").to_owned(),
        started: format!("{started:.3}"),
        seconds: clock.elapsed().as_secs_f64(),
        seed,
        targets,
        runner: runner_name,
        shard: shard.map(|it| ShardMark {
            index: it.index,
            count: it.count,
            plan: format!("explore with seed {seed}"),
        }),
        notes: [vec![counted], suites.notes.clone(), probe::unknown::notes(), runner.pool.notes()].concat(),
        missing: missing.into_iter().chain(code::changed_during_run(&tested)).collect(),
        tested,
        ..Run::default()
    };
    let results = Results::new(run, records);
    args.publish.publish(&path, &results)?;
    folder.journal.remove()?;
    if !found.is_empty() {
        let entries = found.iter().filter_map(|it| it.case.stated()).map(findings::suite_entry).unique();
        terminal::print(&format!("To keep these cases, add them to a suite:\ntests:\n  {}", entries.format("\n  ")));
    }
    ensure!(!interrupt::requested(), interrupt::REASON);
    publish::conclude(&results)
}

#[derive(Default)]
struct Explored {
    /// Of the cases that did not fail.
    records: Vec<Record>,
    failures: Vec<(Case, Record)>,
}

fn explore(explorer: &mut Explorer, start: Instant, time: Duration, excuse: impl Fn(&mut Record)) -> Explored {
    let (mut explored, mut signatures) = (Explored::default(), HashSet::new());
    loop {
        explorer.round(|case, record| {
            let mut record = record.clone();
            excuse(&mut record);
            if record.status != Status::Fail {
                return explored.records.push(record);
            }
            // If the run is killed, the log still has a case of each kind.
            if signatures.insert(findings::signature(&record)) {
                terminal::print(&format!("found after {:.0} s: {}", start.elapsed().as_secs_f64(), case.id));
            }
            explored.failures.push((case.clone(), record));
        });
        let allowed = if explored.failures.is_empty() { time } else { time.mul_f64(1.0 - SHRINKING_SHARE) };
        if start.elapsed() >= allowed || interrupt::requested() {
            return explored;
        }
    }
}

/// Runs each finding once more, to grade it and to save its case file. A failure that does not repeat stands as it was.
fn report(runner: &Runner, found: &[Finding]) -> Vec<Record> {
    let mut again = HashMap::new();
    let found = found.iter().unique_by(|it| &it.case.id).collect_vec();
    let repeatable = found.iter().filter(|it| it.record.kind != Some(te_check_reports::FailureKind::Timeout));
    runner.run(&repeatable.map(|it| &it.case).collect_vec(), |record| _ = again.insert(record.case.id.clone(), record));
    let reported = |Finding { case, record, alike, is_minimal }: &Finding| {
        let mut record =
            again.remove(&case.id).filter(|it| it.status == Status::Fail).unwrap_or_else(|| record.clone());
        let cut_short = if *is_minimal { "" } else { "; `te-check shrink` may make it smaller" };
        record.warnings.push(format!(
            "it stands for {} that failed, such as {}{cut_short}",
            plural(alike.len(), "drawn case"),
            alike[0]
        ));
        terminal::print(&terminal::failure_block(&record));
        record
    };
    found.into_iter().map(reported).collect()
}

/// Each backend must have been judged, and so must each op that a filter names or that an adapter defines.
fn gaps(
    untaken: &HashSet<&str>,
    records: &[&Record],
    selection: &Selection,
    runner: &Runner,
    planned: &[Case],
) -> Vec<Gap> {
    let targets =
        planned.iter().map(|case| &case.target).unique_by(|target| std::sync::Arc::as_ptr(target)).collect_vec();
    let is_asked_for = |op: &&&str| {
        selection.filters.iter().any(|filter| filter.as_str() == **op)
            || targets.iter().any(|target| runner.pool.defined_ops(target).iter().any(|own| own == **op))
    };
    let unexecuted = |subject: String, is_of_it: &dyn Fn(&Record) -> bool| {
        let own = records.iter().filter(|record| is_of_it(record)).collect_vec();
        let why = own.iter().find_map(|record| record.reason.as_deref()).unwrap_or("the time ran out first");
        let message = format!("no case of {subject} was executed: {why}");
        (!own.iter().any(|record| record.status.is_executed())).then_some(Gap { kind: GapKind::Unjudged, message })
    };
    let ops = untaken.iter().filter(is_asked_for).sorted();
    let ops = ops.filter_map(|op| unexecuted(format!("the op {op}"), &|record| record.case.op == *op));
    let backends = targets.iter().filter_map(|target| {
        let (arch, backend) = (target.arch_name(), target.backend.name());
        unexecuted(format!("the backend {backend} on {arch}"), &|it| it.case.arch == arch && it.case.backend == backend)
    });
    backends.chain(ops).collect()
}
