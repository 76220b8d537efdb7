//! `te-check bench`.

use std::collections::HashMap;
use std::num::NonZeroU16;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;
use te_check_reports::text::plural;
use te_check_reports::{Execution, Outcome, Results, Run, Status, asked, terminal};

use super::asked::Request;
use super::execution::ExecutionArgs;
use super::publish;
use crate::bench::Comparison;
use crate::plan::{Case, Presence};
use crate::runner::interrupt;

/// The suite of large shapes.
const DEFAULT_FILTER: &str = "bench";

/// Judge cases on a GPU, time those that pass, and compare them with the GPU's peak speed and the other backends
#[derive(clap::Args)]
#[command(after_help = "\
With no --case, no --filter and no tests from --suite, it times the large shapes of the built-in suite `bench`.

Examples:
  te-check bench --backend cuda,te,torch
  te-check bench --case layernorm_bwd/bf16/16384x4096/normal/s0/sm90/cuda --backend cuda,te")]
pub struct Args {
    /// How many launches of each case are timed
    #[arg(long, value_name = "N", default_value = "25")]
    samples: NonZeroU16,

    /// Print JSON, with the time of every launch
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn main(args: &Args) -> Result<Outcome> {
    // SAFETY: the command has started no thread yet.
    let (suites, mut selection) = unsafe { args.execution.selection.load() }?;
    if selection.ids.is_empty() && selection.filters.is_empty() && suites.tests_are_built_in {
        selection.filters.push(DEFAULT_FILTER.parse().expect("a plain name"));
    }
    let mut plan = selection.plan(&suites, Presence::Required)?;
    plan.cases.retain(|case| case.stated().is_some());
    ensure!(!plan.cases.is_empty(), "no case selected: bench times ops, and these are command tests");
    if let Some(case) = plan.cases.iter().find(|case| case.target.execution() != Execution::Hardware) {
        bail!("bench needs a GPU, and {}/{} would run on the CPU", case.target.arch_name(), case.target.backend.name());
    }
    let say = if args.json { terminal::complain } else { terminal::print };
    let logs = tempfile::tempdir()?;
    let runner = args.execution.runner(&selection, &suites, &plan, logs.path())?;

    say(&format!("te-check: judging {}, to time those that pass", plural(plan.cases.len(), "case")));
    let targets = plan.targets.iter().map(|target| super::run::describe(target, &runner.pool)).collect_vec();
    targets.iter().for_each(|target| say(&format!("  {target}")));
    let mut records = HashMap::new();
    runner.run(&plan.cases.iter().collect_vec(), |mut record| {
        record.case_file = None;
        if record.status == Status::Fail {
            say(&terminal::failure_block(&record));
        }
        records.insert(record.case.id.clone(), record);
    });

    let mut comparisons = Vec::new();
    for cases in rivals(&plan.cases) {
        ensure!(!interrupt::requested(), interrupt::REASON);
        let judged = cases.into_iter().map(|case| (case, records[&case.id].clone())).collect();
        let comparison = Comparison::measure(&runner, judged, args.samples.get().into())?;
        say(&comparison.text());
        comparisons.push(comparison);
    }
    if args.json {
        let cases = comparisons.iter().flat_map(Comparison::json).collect_vec();
        terminal::print_json(&format!("{:#}", json!({"version": 1, "targets": targets, "cases": cases})));
    }
    let records = records.into_values().collect_vec();
    let asked = Request { selection: &selection, suites: &suites, plan: &plan, runner: &runner }.asked(&records);
    let run = Run { missing: asked::gaps(&asked, &records), ..Run::default() };
    let outcome = publish::conclude(&Results::new(run, records))?;
    let timed = comparisons.iter().flat_map(|comparison| &comparison.entries).any(|entry| entry.times.is_ok());
    ensure!(timed || outcome == Outcome::Failed, "no case was timed");
    Ok(outcome)
}

/// The cases of each problem and arch, in order of first appearance. A plan has them backend by backend.
fn rivals(cases: &[Case]) -> Vec<Vec<&Case>> {
    let groups = cases.iter().enumerate().into_group_map_by(|&(_, case)| (case.stated(), case.target.arch_name()));
    let groups = groups.into_values().sorted_by_key(|group| group[0].0);
    groups.map(|group| group.into_iter().map(|(_, case)| case).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Selection;
    use crate::suite::Suites;

    #[test]
    fn backends_meet_on_a_machine_with_two_archs() {
        let words = |text: &str| text.split(' ').map(str::to_owned).collect();
        let selection = Selection {
            ids: words("transpose/f32/1x1/normal/s0/sm90/cuda"),
            archs: words("sm90 sm100"),
            backends: words("cuda te"),
            ..Selection::default()
        };
        let plan = selection.plan(&Suites::load_archs(&[]).unwrap(), Presence::Optional).unwrap();
        let targets = |cases: &Vec<&Case>| cases.iter().map(|case| case.id.split_once("s0/").unwrap().1).join(" ");
        assert_eq!(rivals(&plan.cases).iter().map(targets).collect_vec(), ["sm90/cuda sm90/te", "sm100/cuda sm100/te"]);
    }
}
