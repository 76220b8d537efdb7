//! `te-check audit`.

use std::num::NonZeroU64;

use anyhow::Result;
use te_check_reports::{Outcome, terminal};

use super::execution::ExecutionArgs;
use crate::hunt::audit::{Entry, audit, render};

/// Find the tolerances and policies that are unused, expired or unnecessary, or so wide that they would hide a bug
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if it flags a rule. It edits no file.

Example:
  te-check audit --suite exceptions.yaml --level 2")]
pub struct Args {
    /// Run each case that a rule applies to with this many seeds, starting at --seed
    #[arg(long, value_name = "N", default_value = "10")]
    seeds: NonZeroU64,

    /// Also run the cases that policies skip, to find out whether they still have to be skipped
    #[arg(long)]
    try_skipped: bool,

    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn main(args: Args) -> Result<Outcome> {
    // SAFETY: the command has started no thread yet.
    let (mut prepared, logs) = (unsafe { args.execution.prepare() }?, tempfile::tempdir()?);
    prepared.suites.rules.tries_skipped = args.try_skipped;
    let runner = args.execution.examiner(&prepared, logs.path())?;
    let entries = audit(&runner, &prepared.suites, &prepared.plan.cases, args.seeds.get())?;
    terminal::print(&render(&entries));
    Ok(if entries.iter().any(Entry::is_flagged) { Outcome::Failed } else { Outcome::NothingFailed })
}
