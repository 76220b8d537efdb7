//! `te-check doctor`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use te_check_reports::{Outcome, terminal};

use crate::arch::Arch;
use crate::backend::{self, BackendSpec, Engine, Gpu};
use crate::runner::Worker;
use crate::runner::probe::small_case;
use crate::suite::Suites;

/// Say which backends work on this machine, and what to install for each that does not
#[derive(clap::Args)]
#[command(after_help = "Exits 2 if no backend works.\n\nExample:\n  te-check doctor")]
pub struct Args {
    /// YAML files or folders with further archs and backends
    #[arg(long, value_name = "PATH", num_args = 1..)]
    suite: Vec<PathBuf>,
}

pub fn main(args: Args) -> Result<Outcome> {
    let suites = Suites::load(&args.suite)?;
    let gpus = backend::find_gpus().unwrap_or_default();
    let say = |topic: &str, text: &str| terminal::print(&format!("{topic:<8} {}", text.replace('\n', "\n         ")));
    say("te-check", env!("CARGO_PKG_VERSION"));
    say("archs", &suites.archs.iter().map(|arch| arch.name()).join(", "));
    say(
        "cache",
        &backend::cache_folder().map_or("none; set TE_CHECK_CACHE".to_owned(), |folder| folder.display().to_string()),
    );

    let mut working = 0;
    for backend in &suites.backends.iter().filter_map(|backend| backend.spec()).collect_vec() {
        let devices =
            if backend.engine == Engine::Emu || gpus.is_empty() { vec![None] } else { gpus.iter().map(Some).collect() };
        for gpu in devices {
            let report = probe(&suites, backend, gpu);
            working += usize::from(report.is_ok());
            say(
                backend.name(),
                &report.map_or_else(|error| format!("missing: {error:#}"), |found| format!("works: {found}")),
            );
        }
    }
    if Path::new("/dev/kfd").exists() {
        say("amd", "an AMD GPU driver is present, but this build has no backend for it; `emu` emulates the AMD archs");
    }
    Ok(if working > 0 { Outcome::NothingFailed } else { Outcome::Incomplete })
}

/// Opens the backend, and has it pass one case.
fn probe(suites: &Suites, backend: &BackendSpec, gpu: Option<&Gpu>) -> Result<String> {
    let mut worker = Worker::start(backend, gpu.map_or(0, |gpu| gpu.ordinal), None)?;
    let arch: &Arch = &*gpu.map_or_else(|| Ok(suites.archs[0].clone()), |gpu| suites.arch_of(gpu))?;
    small_case(&mut worker, arch, backend.name())?;
    let versions = worker.description.versions.iter().map(|(name, version)| format!("{name} {version}")).join(", ");
    let role = gpu.map_or("emulates any arch".to_owned(), |gpu| gpu.arch.clone());
    Ok(format!("{role} on {} ({versions})", worker.description.device))
}
