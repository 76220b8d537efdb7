//! `te-check explain`.

use anyhow::Result;
use te_check_reports::{Outcome, Results, terminal};

use super::execution::{ExecutionArgs, for_one_case};
use super::saved;
use crate::hunt::explain::explain;

/// Run one case, and show how the bound of each output's worst element is made up, and which rules apply
#[derive(clap::Args)]
#[command(mut_args = for_one_case, after_help = "\
Examples:
  te-check explain gemm/e4m3,d=bf16/64x2048x64/positive/s0/sm90/emu
  te-check explain dump.safetensors")]
pub struct Args {
    /// A case id, as `list` and every failure print it, or a case file
    #[arg(value_name = "ID|FILE", conflicts_with = "case")]
    id: String,

    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn main(mut args: Args) -> Result<Outcome> {
    if saved::is_file(&args.id) {
        return saved::explain(&args.id, &args.execution.selection, args.execution.no_fast_paths);
    }
    args.execution.selection.case = vec![args.id];
    // SAFETY: the command has started no thread yet.
    let (prepared, logs) = (unsafe { args.execution.prepare_one() }?, tempfile::tempdir()?);
    let (mut runner, case) = (args.execution.examiner(&prepared, logs.path())?, &prepared.plan.cases[0]);
    runner.options.grades = true;
    let mut ran = runner.examine_one(case);
    ran.record.log = None;
    prepared.suites.notes.iter().for_each(|note| terminal::print(&format!("note: {note}")));
    terminal::print(&explain(&runner, case, &ran)?);
    Ok(Results::new(Default::default(), vec![ran.record]).outcome())
}
