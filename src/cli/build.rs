//! `te-check build`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::json;
use te_check_references::Problem;
use te_check_reports::{Outcome, terminal};

use crate::arch::Arch;
use crate::backend::build::{Build, Instance, Usage};
use crate::backend::{Engine, Sources};
use crate::plan::{Presence, Selection};
use crate::suite::{Glob, Suites};

const CLAIM: &str = "compiled only: nothing was run";

/// Compile te-check's own kernels for any GPU, and print their use of registers and shared memory. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "\
NVIDIA archs need NVRTC, and AMD archs need hipRTC or clang. No kernel is run.
Exits 1 if a kernel does not compile, needs too much shared memory, or takes other arguments than it is launched with.

Examples:
  te-check build --arch sm120,gfx950 --level 1
  te-check build --arch gfx1100 --suite gfx1100.yaml --filter gemm")]
pub struct Args {
    /// The GPU architectures to compile for, such as sm90,gfx942 [default: every known arch]
    #[arg(long, value_name = "A,..", value_delimiter = ',')]
    arch: Vec<String>,

    /// Compile the kernels that the tests of this level and below would launch [default: all]
    #[arg(long, value_name = "N")]
    level: Option<u32>,

    /// Your own suites, as YAML files or folders. Their tests replace the built-in tests, and their archs are added
    #[arg(long, value_name = "PATH", num_args = 1..)]
    suite: Vec<PathBuf>,

    /// Select the cases whose op, test name, suite name, tag or id matches one of these globs
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    filter: Vec<Glob>,

    /// Compile only the first template instance of each kernel
    #[arg(long)]
    sample: bool,

    /// Compile the kernels with which te-check judges large cases on a GPU, and not those under test
    #[arg(long, conflicts_with_all = ["level", "filter", "sample", "kernels"])]
    judging_kernels: bool,

    /// A modified copy of te-check's kernels/ folder, to compile in place of the built-in kernels
    #[arg(long, value_name = "DIR")]
    kernels: Option<PathBuf>,

    /// How many kernels are compiled at once [default: the number of cores]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Print JSON, with the figures of every template instance
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Result<Outcome> {
    let (clock, suites) = (Instant::now(), Suites::load(&args.suite)?);
    let sources = Sources::load(args.kernels.as_deref())?;
    let named: Vec<_> = args.arch.iter().map(|name| suites.arch(name)).try_collect()?;
    let archs: Vec<Arc<Arch>> = if named.is_empty() { suites.archs.clone() } else { named };
    let archs = archs.iter().unique_by(|&arch| arch.name());
    let builds = archs.map(|arch| match args.judging_kernels {
        true => Build::of_judge(arch, &sources),
        false => Build::new(arch, &sources, problems(&args, &suites, arch)?, args.sample),
    });
    let mut builds: Vec<_> = builds.try_collect()?;

    let say = if args.json { terminal::complain } else { terminal::print };
    say(&format!("te-check: compiling for {}", builds.iter().map(|build| &build.hardware.name).join(", ")));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(args.jobs.map_or(0, NonZeroUsize::get)).build()?;
    pool.install(|| {
        builds.par_iter_mut().with_max_len(1).for_each(|build| {
            build.run();
            say(&if args.json { heading(build) } else { report(build) });
        })
    });

    let compiled = builds.iter().flat_map(|build| &build.instances).filter(|it| it.failure.is_none()).count();
    let failed = builds.iter().flat_map(Build::failures).count();
    ensure!(compiled + failed > 0, "no kernel was compiled: the selected cases launch none");
    if args.json {
        let archs = builds.iter().map(to_json).collect_vec();
        terminal::print_json(&format!("{:#}", json!({"version": 1, "execution": "compiled-only", "archs": archs})));
    }
    let counts = match failed {
        0 => format!("BUILT: {compiled} instances compile and fit"),
        _ => format!("FAILED: {failed} failed, and {compiled} instances compile and fit"),
    };
    say(&format!("\n{counts}, in {:.1} s ({CLAIM})", clock.elapsed().as_secs_f64()));
    Ok(if failed == 0 { Outcome::NothingFailed } else { Outcome::Failed })
}

/// Those that either of the arch's hosted backends would run, in the order of the suites.
fn problems(args: &Args, suites: &Suites, arch: &Arch) -> Result<Vec<Problem>> {
    let backends = Engine::native_to(arch).into_iter().chain([Engine::Emu]).map(|engine| engine.to_string()).collect();
    let (archs, filters) = (vec![arch.name().to_owned()], args.filter.clone());
    let selection = Selection { level: args.level, filters, archs, backends, ..Selection::default() };
    Ok(selection.plan(suites, Presence::Optional)?.cases.iter().filter_map(|case| case.pinned()).dedup().collect())
}

fn heading(build: &Build) -> String {
    let (compiler, version) = build.compiler();
    format!("{}, by {compiler} {version} ({CLAIM})", build.hardware.name)
}

/// A row for each kernel with the largest figures among its instances, then each cause of failure.
fn report(build: &Build) -> String {
    let limit = build.hardware.shared_bytes as usize;
    let header = ["kernel", "instances", "registers", "spills (B)", "stack (B)", "shared memory (B)", ""];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    for (name, instances) in &build.instances.iter().chunk_by(|instance| instance.kernel.clone()) {
        let instances = instances.collect_vec();
        let figures =
            instances.iter().filter_map(|it| it.usage).reduce(Usage::max).map_or_else(Default::default, |it| {
                let shared = format!("{} of {limit}", it.shared_bytes);
                [it.registers.to_string(), it.spilled_bytes.to_string(), it.stack_bytes.to_string(), shared]
            });
        let failed = instances.iter().filter(|it| it.failure.is_some()).count();
        let status = if failed == 0 { "ok".to_owned() } else { format!("{failed} failed") };
        rows.push([name, instances.len().to_string()].into_iter().chain(figures).chain([status]).collect());
    }
    // An error in a source is the same first line for every instance that has it.
    let causes = build.failures().unique_by(|failure| failure.message.lines().next());
    let failures = causes.map(|it| format!("\nFAIL {}: {}", build.hardware.name, it.message.replace('\n', "\n  ")));
    format!("\n{}\n{}{}", heading(build), terminal::table(rows), failures.collect::<String>())
}

fn to_json(build: &Build) -> serde_json::Value {
    let instance = |it: &Instance| json!({"kernel": it.label, "ok": it.failure.is_none(), "usage": it.usage});
    let (compiler, version) = build.compiler();
    json!({
        "arch": build.hardware.name,
        "compiler": compiler,
        "compiler_version": version,
        "shared_bytes_limit": build.hardware.shared_bytes,
        "instances": build.instances.iter().map(instance).collect_vec(),
        "failures": build.failures().map(|failure| &failure.message).collect_vec(),
    })
}
