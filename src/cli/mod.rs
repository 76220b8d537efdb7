//! The command line, with a file for each command.

mod check;
mod doctor;
mod list;
mod run;
mod selection;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use te_check_reports::Outcome;

/// Decides whether GPU transformer kernels compute the right numbers.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Exit codes: 0 nothing failed, 1 a case failed, 2 the run could not be done.

Example:
  te-check run --level 2";

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    List(list::Args),
    Check(check::Args),
    Doctor(doctor::Args),
    /// The process in which `run` keeps a backend.
    #[command(hide = true)]
    Worker,
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::main(args),
        Command::List(args) => list::main(args),
        Command::Check(args) => check::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Worker => crate::runner::serve().map(|()| Outcome::NothingFailed),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Outcome::Incomplete
    });
    ExitCode::from(outcome as u8)
}
