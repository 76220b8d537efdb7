//! The te-check command. `docs/architecture.md` is the map.

mod arch;
mod backend;
mod cli;
mod hunt;
mod log;
mod mutate;
mod plan;
mod runner;
mod suite;

fn main() -> std::process::ExitCode {
    cli::main()
}
