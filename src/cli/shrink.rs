//! `te-check shrink`.

use std::path::PathBuf;

use anyhow::Result;
use te_check_references::Problem;
use te_check_reports::text::plural;
use te_check_reports::{Outcome, files, terminal};

use super::execution::{ExecutionArgs, for_one_case};
use super::out::DEFAULT_OUT;
use super::saved;
use crate::hunt::shrink::{Shrunk, elements, shrink};
use crate::plan::Case;
use crate::runner::save_case_file;

/// Reduce a failing case to the smallest shape and the simplest inputs that still fail in the same way
#[derive(clap::Args)]
#[command(mut_args = for_one_case, after_help = "\
The last line of the output is the id of the reduced case. Exits 2 if the given case does not fail.
A case file is cut down to the rows that fail, with no kernel run, and the last line is the path of the smaller file.

Examples:
  te-check shrink dump.safetensors
  te-check shrink layernorm_fwd/bf16/2048x12289/normal/s0/sm90/cuda --kernels my-kernels/")]
pub struct Args {
    /// The id of a case that fails, or a case file
    #[arg(value_name = "ID|FILE", conflicts_with = "case")]
    id: String,

    /// The folder for results. The reduced case's tensors are saved in its subfolder cases/
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    out: PathBuf,

    /// Stop after running this many cases
    #[arg(long, value_name = "N", default_value_t = 2000)]
    tries: usize,

    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn main(mut args: Args) -> Result<Outcome> {
    if saved::is_file(&args.id) {
        return saved::shrink(&args.id, &args.execution.selection, args.execution.no_fast_paths, &args.out);
    }
    args.execution.selection.case = vec![args.id];
    // SAFETY: the command has started no thread yet.
    let prepared = unsafe { args.execution.prepare_one() }?;
    files::prepare(&args.out)?;
    let runner = args.execution.examiner(&prepared, &args.out)?;
    let stepped = |problem: &Problem, case: &Case| {
        terminal::print(&format!("{:>19}: {}", plural(elements(problem), "element"), case.id))
    };
    let Shrunk { case, ran, tries, is_minimal, .. } =
        shrink(&runner, &prepared.plan.cases[0], |tries| tries < args.tries, stepped)?;

    let (mut record, problem) = (ran.record, case.pinned().expect("only a problem shrinks"));
    let tensors = ran.inputs.into_iter().chain(ran.outputs.unwrap_or_default()).collect();
    let version = runner.case_rules(&case, None).setting.backend_version;
    let saved = save_case_file(&args.out, "shrunk-", &record, &problem, version, tensors);
    record.case_file = saved.as_ref().ok().map(|name| args.out.join(name).display().to_string());
    let ending = if is_minimal { "No simpler case fails in this way" } else { "The search was cut short" };
    terminal::print(&format!(
        "\n{}\n\n{ending} ({} run):\n{}",
        terminal::failure_block(&record),
        plural(tries, "case"),
        case.id
    ));
    saved?;
    Ok(Outcome::NothingFailed)
}
