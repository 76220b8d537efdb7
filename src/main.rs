//! The te-check command. `docs/architecture.md` is the map.

mod arch;
mod backend;
mod bench;
mod bulk;
mod cli;
mod hunt;
mod log;
mod mutate;
mod plan;
mod runner;
mod shared_memory;
mod suite;

/// It keeps freed memory for a moment, and asks for huge pages. Faulting in each tensor anew took longer than judging it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
