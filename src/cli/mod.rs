//! The command line, with a file for each command.

mod asked;
mod audit;
mod bench;
mod bisect;
mod bisect_logs;
mod build;
mod check;
mod completions;
mod diff;
mod doctor;
mod execution;
mod explain;
mod explore;
mod list;
mod matrix;
mod merge;
mod mutate;
mod ops;
mod out;
mod probe;
mod publish;
mod rerun;
mod resume;
mod run;
mod saved;
mod schema;
mod selected;
mod selection;
mod serve;
mod shrink;
mod variables;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use te_check_reports::{Outcome, terminal};

/// Decides whether GPU transformer kernels compute the right numbers.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
A case is one op with its dtypes, shape and inputs, on one GPU architecture (arch) and one implementation (backend).
Each output element must lie within a bound that te-check derives from the op's arithmetic.

Exit codes: 0 if nothing failed, 1 if a case failed, and 2 if something that was asked for could not be judged.

Examples:
  te-check doctor                          See which backends work on this machine
  te-check run --level 1                   Test te-check's own kernels, on a GPU or emulated
  te-check run --adapter my_kernel.py      Test your kernels";

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Explore(Box<explore::Args>),
    List(Box<list::Args>),
    Ops(ops::Args),
    Check(check::Args),
    Build(build::Args),
    Merge(merge::Args),
    Diff(diff::Args),
    Explain(Box<explain::Args>),
    Shrink(Box<shrink::Args>),
    Bisect(Box<bisect::Args>),
    Audit(Box<audit::Args>),
    Mutate(Box<mutate::Args>),
    Bench(Box<bench::Args>),
    Matrix(matrix::Args),
    Probe(probe::Args),
    Doctor(doctor::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    /// The process in which `run` keeps a backend.
    #[command(hide = true)]
    Worker,
    /// The process that judges for the Python package.
    #[command(hide = true)]
    Serve(execution::JudgeArg),
    /// The process in which hipRTC compiles one kernel.
    #[command(hide = true)]
    Hiprtc(crate::backend::hip::Compilation),
    /// The process that watches over a command test.
    #[command(hide = true)]
    Supervise {
        arguments: Vec<String>,
    },
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && bisect::is_step(&arguments) => {
            let _ = error.print();
            return ExitCode::from(bisect::ABORT);
        }
        Err(error) => {
            if error.use_stderr() {
                out::after_bad_usage(&arguments);
            }
            error.exit()
        }
    };
    let outcome = match cli.command {
        Command::Run(args) => Ok(run::main(&args)),
        Command::Explore(args) => explore::main(&args),
        Command::List(args) => list::main(*args),
        Command::Ops(args) => ops::main(&args),
        Command::Check(args) => check::main(args),
        Command::Build(args) => build::main(args),
        Command::Hiprtc(compilation) => compilation.run().map(|()| Outcome::NothingFailed),
        Command::Merge(args) => merge::main(args),
        Command::Diff(args) => diff::main(args),
        Command::Explain(args) => explain::main(*args),
        Command::Shrink(args) => shrink::main(*args),
        Command::Bisect(args) => return bisect::main(*args),
        Command::Audit(args) => audit::main(*args),
        Command::Mutate(args) => mutate::main(*args),
        Command::Bench(args) => bench::main(&args),
        Command::Matrix(args) => matrix::main(args),
        Command::Supervise { arguments } => crate::runner::supervise(&arguments).map(|()| Outcome::NothingFailed),
        Command::Probe(args) => probe::main(&args),
        Command::Doctor(args) => doctor::main(args),
        Command::Schema(args) => Ok(schema::main(&args)),
        Command::Completions(args) => Ok(completions::main(&args)),
        Command::Serve(judge) => serve::main(judge),
        Command::Worker => crate::runner::serve().map(|()| Outcome::NothingFailed),
    };
    ExitCode::from(outcome.unwrap_or_else(give_up) as u8)
}

fn give_up(error: anyhow::Error) -> Outcome {
    terminal::complain(&format!("error: {error:#}"));
    Outcome::Incomplete
}
