//! `te-check doctor`.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use te_check_reports::{Outcome, terminal};

use crate::arch::Arch;
use crate::backend::{self, BackendSpec, Engine, Gpu};
use crate::plan::placed;
use crate::probe::disagreements;
use crate::probe::unknown::{self, arch_of};
use crate::runner::Worker;
use crate::runner::probe::small_case;
use crate::suite::Suites;

/// Say which backends work on this machine, and what to install for each that does not
#[derive(clap::Args)]
#[command(after_help = "Exits 2 if no backend works.\n\nExample:\n  te-check doctor")]
pub struct Args {
    /// YAML files or folders that define your own archs and backends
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
    if let Some(package) = backend::adapter::python_package() {
        say("python", &format!("`import te_check` works with PYTHONPATH={}", package.display()));
    }

    let mut working = 0;
    // A library's built-in variants start as it does, and the backend `adapter` is nothing without a file.
    let built_in = Suites::load(&[])?.backends;
    let variants = built_in.iter().filter(|it| it.names.len() > 1 || it.name() == Engine::Adapter.name()).collect_vec();
    for backend in &suites.backends.iter().filter(|it| !variants.contains(it)).filter_map(|it| it.spec()).collect_vec()
    {
        let usable = |gpu: &&Gpu| backend.engine != Engine::Emu && backend.engine.runs(&arch_of(&suites, gpu));
        for gpu in gpus.iter().filter(usable).map(Some).pad_using(1, |_| None) {
            let report = probe(&suites, backend, gpu);
            working += usize::from(report.is_ok());
            say(
                &backend.name,
                &report.map_or_else(|error| format!("missing: {error:#}"), |found| format!("works: {found}")),
            );
        }
    }
    for gpu in gpus.iter().unique_by(|gpu| &gpu.arch) {
        let Ok(file) = suites.arch(&gpu.arch) else { continue };
        let finding = match unknown::probed(gpu).map(|measured| disagreements(&file, &measured)) {
            Ok(found) if found.is_empty() => "add as its arch file says".to_owned(),
            Ok(found) => {
                format!("disagree with its arch file; `te-check probe` prints one that fits\n{}", found.join("\n"))
            }
            Err(why) => format!("cannot be measured: {why:#}"),
        };
        say("cores", &format!("the matrix cores of {} {finding}", gpu.arch));
    }
    unknown::notes().iter().for_each(|note| say("note", note));
    Ok(if working > 0 { Outcome::NothingFailed } else { Outcome::Incomplete })
}

/// Opens the backend, and has it pass one case.
fn probe(suites: &Suites, backend: &BackendSpec, gpu: Option<&Gpu>) -> Result<String> {
    let is_adapter = backend.engine.is_adapter();
    let without_gpu = || if is_adapter { Arch::cpu().into() } else { suites.archs[0].clone() };
    let (arch, ordinal) =
        (&*gpu.map_or_else(without_gpu, |gpu| arch_of(suites, gpu)), gpu.map_or(0, |gpu| gpu.ordinal));
    let mut worker = Worker::start(&placed(backend.clone(), arch, ordinal), ordinal, None)?;
    // An adapter need not have the small case's op.
    if !is_adapter {
        small_case(&mut worker, arch, &backend.name)?;
    }
    let versions = worker.description.versions.iter().map(|(name, version)| format!("{name} {version}")).join(", ");
    let role = if backend.engine == Engine::Emu { "emulates any arch" } else { arch.name() };
    Ok(format!("{role} on {} ({versions})", worker.description.device))
}
