//! `te-check check`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use itertools::Itertools;
use rustix::fs::{MemfdFlags, memfd_create};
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
    let check = |path: &PathBuf| {
        let (outcome, causes) = match judge(path, &suites) {
            Ok(checked) => (checked.print(path), checked.gaps),
            Err(error) => (Outcome::Incomplete, vec![format!("{error:#}")]),
        };
        causes.iter().for_each(|cause| terminal::complain(&format!("error: cannot judge {}: {cause}", path.display())));
        outcome
    };
    Ok(args.files.iter().map(check).max().unwrap_or(Outcome::Incomplete))
}

/// The verdict on one file.
struct Checked {
    /// The op, its dtypes and its shape.
    problem: String,
    /// Of the outputs that the file holds.
    record: Record,
    /// What was not judged, and keeps the file from passing.
    gaps: Vec<String>,
}

impl Checked {
    /// A file with gaps never shows as a pass, but a failure in what it does hold is worth seeing.
    fn print(&self, path: &Path) -> Outcome {
        let failed = self.record.status != Status::Pass;
        if failed || self.gaps.is_empty() {
            terminal::print(&terminal::checked_file(&path.display().to_string(), &self.problem, &self.record));
        }
        match () {
            () if !self.gaps.is_empty() => Outcome::Incomplete,
            () if failed => Outcome::Failed,
            () => Outcome::NothingFailed,
        }
    }
}

fn judge(path: &Path, suites: &Suites) -> Result<Checked> {
    let file = CaseFile::parse(read(path)?)?;
    let (mut gaps, unused) =
        (file.omissions(), file.unused().iter().map(|name| format!("`{}`", name.escape_debug())).join(", "));
    let (problem, verdict) = best_verdict(&file, suites).map_err(|error| match unused.is_empty() {
        true => error,
        false => anyhow!("{error:#}; the file also holds {unused}, which {} does not use", file.problem.op.name),
    })?;
    if verdict.passed() {
        gaps.extend(file.inconclusive(&verdict));
    }
    let mut record = Record::new(Default::default(), if verdict.passed() { Status::Pass } else { Status::Fail });
    enter_verdict(&mut record, verdict, &file.tensors);
    if !unused.is_empty() {
        record.warnings.push(format!("not used by {} with these parameters: {unused}", problem.op.name));
    }
    let problem = format!("{} {} {}", problem.op.name, problem.dtype_label(), problem.shape_label());
    Ok(Checked { problem, record, gaps })
}

/// The verdict for the file's arch. If it names none, that of the arch which its outputs fit best.
fn best_verdict(file: &CaseFile, suites: &Suites) -> Result<(Problem, Verdict)> {
    let of = |arch: &Arch| (file.problem.pinned(arch.fp8), arch.precision.clone());
    let mut settings = match file.arch.as_deref() {
        None => suites.archs.iter().map(|arch| of(arch)).collect(),
        Some(CPU) => Fp8Flavour::ALL.iter().map(|&fp8| (file.problem.pinned(fp8), Precision::default())).collect(),
        Some(name) => vec![of(&*suites.arch(name).or_else(|_| suites.arch(without_variant(name)))?)],
    };
    // With no arch, whatever any arch may produce is right. Those that the op cannot tell apart count once.
    settings.dedup_by(|(a, precise), (b, other)| a == b && (!a.has_matrix_products() || precise == other));
    let mut verdicts = Vec::new();
    for (problem, precision) in settings {
        let candidate = Candidate { outputs: &file.tensors, precision: &precision, slack: Default::default() };
        let verdict = te_check_references::judge(&problem, &file.tensors, &[candidate])?.remove(0);
        if verdict.passed() && file.inconclusive(&verdict).is_empty() {
            return Ok((problem, verdict));
        }
        verdicts.push((problem, verdict));
    }
    let order =
        |one: &Verdict, other: &Verdict| other.passed().cmp(&one.passed()).then(one.share().total_cmp(&other.share()));
    verdicts.into_iter().min_by(|(_, one), (_, other)| order(one, other)).context("no arch is defined")
}

/// Tools report `gfx942:sramecc+:xnack-` and `sm_90a`, whose numbers are those of the plain arch unless a file says.
fn without_variant(arch: &str) -> &str {
    let plain = arch.split(':').next().unwrap_or(arch);
    if plain.to_lowercase().starts_with("sm") { plain.trim_end_matches(['a', 'f']) } else { plain }
}

/// Maps a regular file. Anything else, such as a pipe, is first copied to a file in memory, because a buffer that
/// grows by doubling would need up to three times the address space.
fn read(path: &Path) -> Result<Bytes> {
    let mut file = File::open(path)?;
    if !file.metadata()?.is_file() {
        let mut copy = File::from(memfd_create("case file", MemfdFlags::CLOEXEC)?);
        std::io::copy(&mut file, &mut copy)?;
        file = copy;
    }
    // SAFETY: the bytes are only read as numbers. If another process rewrites the file meanwhile,
    // the verdict is void, as it would be after any other way of reading it.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }?))
}
