//! `te-check check`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;
use itertools::Itertools;
use te_check_references::case_file::CaseFile;
use te_check_references::{Candidate, Fp8Flavour, Precision, Problem, Verdict};
use te_check_reports::{Outcome, Record, Status, terminal};

use crate::arch::{Arch, CPU};
use crate::runner::judgement::enter_verdict;
use crate::suite::Suites;

/// Judge the outputs in case files against the derived bound. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "Example:\n  te-check check te-check-results/cases/*.safetensors")]
pub struct Args {
    /// Safetensors files, each with one op's inputs and outputs
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// A YAML file or folder that defines an arch which the files name
    #[arg(long, value_name = "PATH")]
    suite: Vec<PathBuf>,
}

pub fn main(args: Args) -> Result<Outcome> {
    let suites = if args.suite.is_empty() { Suites::built_in_archs() } else { Suites::load_archs(&args.suite) }?;
    let check = |path: &PathBuf| match judge(path, &suites) {
        Ok((problem, record)) => {
            terminal::print(&terminal::checked_file(&path.display().to_string(), &problem, &record));
            if record.status == Status::Pass { Outcome::NothingFailed } else { Outcome::Failed }
        }
        Err(error) => {
            terminal::complain(&format!("error: cannot judge {}: {error:#}", path.display()));
            Outcome::Incomplete
        }
    };
    Ok(args.files.iter().map(check).max().unwrap_or(Outcome::Incomplete))
}

/// What the file holds, in words, and its record.
fn judge(path: &Path, suites: &Suites) -> Result<(String, Record)> {
    let file = CaseFile::parse(read(path)?)?;
    let of = |arch: &Arch| (file.problem.pinned(arch.fp8), arch.precision.clone());
    let mut settings = match file.arch.as_deref() {
        None => suites.archs.iter().map(|arch| of(arch)).collect(),
        Some(CPU) => Fp8Flavour::ALL.iter().map(|&fp8| (file.problem.pinned(fp8), Precision::default())).collect(),
        Some(name) => vec![of(&*suites.arch(name).or_else(|_| suites.arch(without_variant(name)))?)],
    };
    // With no arch, whatever any arch may produce is right. Those that the op cannot tell apart count once.
    settings.dedup_by(|(a, precise), (b, other)| a == b && (!a.has_matrix_products() || precise == other));
    let mut best: Option<(Problem, Verdict)> = None;
    for (problem, precision) in settings {
        let candidate = Candidate { outputs: &file.tensors, precision: &precision, slack: Default::default() };
        let verdict = te_check_references::judge(&problem, &file.tensors, &[candidate])?.remove(0);
        let passed = verdict.passed();
        if passed || best.as_ref().is_none_or(|(_, best)| verdict.share() < best.share()) {
            best = Some((problem, verdict));
        }
        if passed {
            break;
        }
    }
    let (problem, verdict) = best.context("no arch is defined")?;
    let mut record = Record::new(Default::default(), if verdict.passed() { Status::Pass } else { Status::Fail });
    enter_verdict(&mut record, verdict, &file.tensors);
    if let unused @ [_, ..] = &file.unused()[..] {
        let names = unused.iter().map(|name| format!("`{}`", name.escape_debug())).join(", ");
        record.warnings.push(format!("not used by {} with these parameters: {names}", problem.op.name));
    }
    Ok((format!("{} {} {}", problem.op.name, problem.dtype_label(), problem.shape_label()), record))
}

/// Tools report `gfx942:sramecc+:xnack-` and `sm_90a`, whose numbers are those of the plain arch unless a file says.
fn without_variant(arch: &str) -> &str {
    let plain = arch.split(':').next().unwrap_or(arch);
    if plain.to_lowercase().starts_with("sm") { plain.trim_end_matches(['a', 'f']) } else { plain }
}

/// Maps a regular file, and reads anything else, such as a pipe.
fn read(path: &Path) -> Result<Bytes> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        // SAFETY: the bytes are only read as numbers. If another process rewrites the file meanwhile,
        // the verdict is void, as it would be after any other way of reading it.
        return Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }?));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes.into())
}
