//! `te-check mutate`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use te_check_references::names::UnknownName;
use te_check_reports::{Outcome, terminal};

use super::execution::ExecutionArgs;
use crate::backend::Sources;
use crate::mutate::{FaultOutcome, FaultPlanter, line, summary};
use crate::suite::{Fault, Glob};

/// Plant known bugs in te-check's own kernels, and show which case catches each bug
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if no case catches one of the bugs.

Example:
  te-check mutate --level 2 --compare")]
pub struct Args {
    /// Plant only the bugs whose name or class matches one of these globs
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    fault: Vec<Glob>,

    /// Your own catalogue of bugs, as YAML files or folders, in place of the built-in one
    #[arg(long, value_name = "PATH", num_args = 1..)]
    faults: Vec<PathBuf>,

    /// Also count the bugs that a fixed atol and rtol would catch. This runs more cases
    #[arg(long)]
    compare: bool,

    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn main(args: Args) -> Result<Outcome> {
    // SAFETY: the command has started no thread yet.
    let (prepared, logs) = (unsafe { args.execution.prepare() }?, tempfile::tempdir()?);
    let foreign = prepared
        .plan
        .targets
        .iter()
        .filter(|target| !target.backend.spec().is_some_and(|spec| spec.engine.is_hosted()));
    let foreign = foreign.map(|target| target.backend.name()).unique().join(", ");
    ensure!(foreign.is_empty(), "faults are planted in the hosted kernels, which {foreign} does not run");

    let mut faults = Fault::load(&args.faults, &prepared.suites)?;
    let matches = |glob: &Glob, fault: &Fault| glob.matches(&fault.name) || glob.matches(&fault.class);
    if let Some(glob) = args.fault.iter().find(|glob| !faults.iter().any(|fault| matches(glob, fault))) {
        return Err(UnknownName::new("fault", glob.as_str(), faults.iter().map(|fault| &fault.name)).into());
    }
    let sound = args.execution.examiner(&prepared, logs.path())?;
    let planter = FaultPlanter {
        sources: Sources::load(args.execution.kernels.as_deref())?,
        sound: &sound,
        open: &|kernels: &Path| args.execution.examiner_of(kernels, &prepared, logs.path()),
        cases: &prepared.plan.cases,
        compare: args.compare,
    };
    faults.iter().try_for_each(|fault| planter.planted(fault).map(drop))?;
    faults.retain(|fault| args.fault.is_empty() || args.fault.iter().any(|glob| matches(glob, fault)));

    let places = prepared.plan.targets.iter().map(|target| {
        let how = if target.backend.emulates() { "emulated" } else { "on hardware" };
        format!("{}/{} ({how})", target.arch_name(), target.backend.name())
    });
    terminal::print(&format!("te-check: {} faults, on {}", faults.len(), places.format(", ")));
    let try_fault =
        |fault| planter.try_fault(fault).inspect(|outcome| terminal::print(&line(fault, outcome, args.compare)));
    let outcomes: Vec<_> = faults.iter().map(try_fault).try_collect()?;
    terminal::print(&summary(&outcomes, args.compare));
    ensure!(
        outcomes.iter().any(|outcome| matches!(outcome, FaultOutcome::Caught(_) | FaultOutcome::Survived(_))),
        "no fault was run"
    );
    Ok(if outcomes.iter().any(|outcome| matches!(outcome, FaultOutcome::Survived(_))) {
        Outcome::Failed
    } else {
        Outcome::NothingFailed
    })
}
