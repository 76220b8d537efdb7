//! `te-check probe`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use te_check_references::DtypeChoice;
use te_check_reports::{FailureKind, Outcome, terminal};

use crate::arch::{Arch, canonical_name};
use crate::backend::{Engine, Gpu, MatrixSteps, Stop, find_gpus};
use crate::probe::{self, Measured, recordings};
use crate::suite::{Suites, arch_file};

/// Measure how a GPU's matrix cores add, and print its arch file
#[derive(clap::Args)]
#[command(after_help = "\
The file goes to standard output. Where the GPU disagrees with the file that te-check has for it, standard error says so.
Exits 1 if the cores get whole numbers wrong, or if a recording is not reproduced.

Examples:
  te-check probe > my-gpu.yaml
  te-check probe --backend emu --arch sm89
  te-check probe --backend emu --arch sm80 --replay bf16=recorded.txt")]
pub struct Args {
    /// cuda or hip for a GPU, or emu for the emulated cores of an --arch [default: that of the GPU]
    #[arg(long, value_name = "B")]
    backend: Option<Engine>,

    /// The arch to emulate, or that of the GPU to take [default: that of the first GPU]
    #[arg(long, value_name = "A")]
    arch: Option<String>,

    /// The GPU to take, counting from 0
    #[arg(long, value_name = "N")]
    gpu: Option<usize>,

    /// YAML files or folders that define your own archs
    #[arg(long, value_name = "PATH", num_args = 1..)]
    suite: Vec<PathBuf>,

    /// In place of measuring, compute the steps in these files and compare the bits. DTYPE is f16, bf16, tf32, e4m3 or
    /// e5m2. Each line is `a... | b... | c | d` for one d = a . b + c, as f32 words in hexadecimal
    #[arg(long, value_name = "DTYPE=FILE", num_args = 1.., value_parser = recording)]
    replay: Vec<(DtypeChoice, PathBuf)>,
}

fn recording(text: &str) -> Result<(DtypeChoice, PathBuf)> {
    let (dtype, path) = text.split_once('=').context("expected a dtype and a file, as in bf16=recorded.txt")?;
    ensure!(
        ["f16", "bf16", "tf32", "e4m3", "e5m2"].contains(&dtype),
        "the dtype must be f16, bf16, tf32, e4m3 or e5m2"
    );
    Ok((dtype.replace("tf32", "f32").parse()?, path.into()))
}

pub fn main(args: &Args) -> Result<Outcome> {
    let suites = Suites::load_archs(&args.suite)?;
    let is_emulated = args.backend == Some(Engine::Emu);
    let (mut steps, file, known) = if is_emulated {
        let arch = suites.arch(args.arch.as_deref().context("--backend emu needs the --arch to emulate")?)?;
        (MatrixSteps::emulated()?, Some(arch.clone()), Ok(Arch::clone(&arch)))
    } else {
        let gpu = chosen_gpu(args)?;
        let (mut steps, file) = (MatrixSteps::on_gpu(gpu.vendor, gpu.ordinal)?, suites.arch(&gpu.arch).ok());
        let known = file.as_deref().cloned().map_or_else(|| probe::discover_features(&mut steps, gpu.plain_arch()), Ok);
        (steps, file, known)
    };
    let place = if is_emulated { "emulated on" } else { "on" };
    let place = format!("{place} {}", steps.describe().device);
    if !args.replay.is_empty() {
        return replay(args, &mut steps, &known.map_err(probe::explained)?, &place);
    }

    let Measured { mut arch, copied } = match known.and_then(|known| probe::measure(&mut steps, &known)) {
        Err(Stop::Failed(failure)) if failure.kind == FailureKind::Mismatch => {
            terminal::complain(&format!("error: {}", failure.message));
            return Ok(Outcome::Failed);
        }
        measured => measured.map_err(probe::explained)?,
    };
    if let Some(file) = file {
        // The emulator only gives back what the file told it.
        for core in arch.precision.matrix_cores.iter_mut().filter(|_| is_emulated) {
            core.assumed = core.inputs.iter().filter_map(|input| file.core_of(input)).any(|stated| stated.assumed);
        }
        let note = |difference| terminal::complain(&format!("note: {} differs: {difference}", arch.name()));
        probe::disagreements(&file, &arch).into_iter().for_each(note);
    }
    terminal::print(&format!("# Measured by te-check probe, {place}."));
    if !copied.is_empty() {
        terminal::print(&format!(
            "# Not measured, because te-check has no instruction for them: {}.",
            copied.join(", ")
        ));
    }
    terminal::print(&arch_file::written(&arch));
    Ok(Outcome::NothingFailed)
}

fn chosen_gpu(args: &Args) -> Result<Gpu> {
    if let Some(other) = args.backend.filter(|backend| !backend.is_hosted()) {
        bail!("probe takes the backend cuda, hip or emu, and not {other}");
    }
    let gpus = find_gpus().context("probe needs a GPU, or `--backend emu` with an --arch")?;
    let fits = |gpu: &&Gpu| {
        args.gpu.is_none_or(|ordinal| ordinal == gpu.ordinal)
            && args.arch.as_deref().is_none_or(|arch| canonical_name(arch) == gpu.arch)
            && args.backend.is_none_or(|backend| backend.runs(&gpu.plain_arch()))
    };
    let present = || gpus.iter().map(|gpu| format!("{} as GPU {}", gpu.arch, gpu.ordinal)).join(", ");
    gpus.iter().find(fits).cloned().with_context(|| format!("no GPU fits the options; this machine has {}", present()))
}

fn replay(args: &Args, steps: &mut MatrixSteps, arch: &Arch, place: &str) -> Result<Outcome> {
    let mut outcome = Outcome::NothingFailed;
    for (dtype, path) in &args.replay {
        let replayed = recordings::replay(steps, &arch.hardware, dtype.resolve(arch.fp8), path)?;
        let (all, same) = (replayed.steps, replayed.steps - replayed.differing.len());
        terminal::print(&format!(
            "{}: {same} of {all} steps give the recorded bits as {}, {place}",
            path.display(),
            arch.name()
        ));
        if let Some((line, got, recorded)) = replayed.differing.first() {
            terminal::print(&format!("  line {line} gives {:08x}, and not {:08x}", got.to_bits(), recorded.to_bits()));
            outcome = Outcome::Failed;
        }
    }
    Ok(outcome)
}
