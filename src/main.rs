//! The te-check command. `docs/architecture.md` is the map.

mod allocator;
mod arch;
mod backend;
mod bench;
mod bulk;
mod checking;
mod cli;
mod hunt;
mod log;
mod mutate;
mod plan;
mod probe;
mod runner;
mod shared_memory;
mod suite;
mod watching;

fn main() -> std::process::ExitCode {
    cli::main()
}
