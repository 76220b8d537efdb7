//! The verdict on a case file, for `check` and for the Python package.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use itertools::Itertools;
use rustix::fs::{MemfdFlags, memfd_create};
use te_check_references::case_file::{AnyCase, CaseFile, FormulaCase};
use te_check_references::{Candidate, Fp8Flavour, Precision, Problem, Tensors, Verdict};
use te_check_reports::{Outcome, Record, Status, terminal};

use crate::arch::{Arch, CPU};
use crate::runner::judgement::enter_verdict;
use crate::runner::memory::MemoryBudget;
use crate::suite::Suites;

/// The verdict on one file.
pub struct Judged {
    /// The op, its dtypes and its shape.
    pub problem: String,
    /// Of the outputs that the file holds.
    pub record: Record,
    /// What was not judged, and keeps the file from passing.
    pub gaps: Vec<String>,
}

impl Judged {
    pub fn outcome(&self) -> Outcome {
        match () {
            () if !self.gaps.is_empty() => Outcome::Incomplete,
            () if self.record.status != Status::Pass => Outcome::Failed,
            () => Outcome::NothingFailed,
        }
    }

    /// A file with gaps never shows as a pass, but a failure in what it does hold is worth seeing.
    pub fn text(&self, label: &str) -> Option<String> {
        (self.record.status != Status::Pass || self.gaps.is_empty())
            .then(|| terminal::checked_file(label, &self.problem, &self.record))
    }
}

pub fn judge_file(path: &Path, suites: &Suites) -> Result<Judged> {
    match AnyCase::parse(read(path)?)? {
        AnyCase::Op(file) => judge_op(&file, suites),
        AnyCase::Formula(case) => judge_formula(&case, suites),
    }
}

fn record_of(verdict: Verdict, tensors: &Tensors) -> Record {
    let mut record = Record::new(Default::default(), if verdict.passed() { Status::Pass } else { Status::Fail });
    enter_verdict(&mut record, verdict, tensors);
    record
}

fn judge_formula(case: &FormulaCase, suites: &Suites) -> Result<Judged> {
    let (needed, available) = (case.formula.peak_bytes(), MemoryBudget::of_this_machine().total);
    ensure!(
        needed <= available,
        "it needs {} GiB of memory, and {} are allowed",
        needed.div_ceil(1 << 30),
        available >> 30
    );
    let precision_of = |name: &str| match name {
        CPU => Ok(Precision::default()),
        name => find_arch(suites, name).map(|arch| arch.precision.clone()),
    };
    let of_any_arch = || {
        let matrix_cores = suites.archs.iter().flat_map(|arch| arch.precision.matrix_cores.clone()).collect();
        Precision { matrix_cores, ..Precision::default() }
    };
    let precision = match &case.arch {
        Some(arch) => precision_of(arch)?,
        None => case.device.as_deref().and_then(|device| precision_of(device).ok()).unwrap_or_else(of_any_arch),
    };
    let candidate = Candidate { outputs: &case.tensors, precision: &precision, slack: Default::default() };
    let mut verdict = case.formula.judge(&case.tensors, &candidate)?;
    case.formula.grade(&case.tensors, &candidate, &mut verdict);
    let gaps = if verdict.passed() { FormulaCase::inconclusive(&verdict) } else { Vec::new() };
    let mut record = record_of(verdict, &case.tensors);
    record.case.op = case.formula.formula().name.clone();
    record.case.dtype = record.outputs[0].dtype.clone();
    record.case.arch = case.arch.clone().or(case.device.clone()).unwrap_or_default();
    Ok(Judged { problem: case.title(), record, gaps })
}

fn judge_op(file: &CaseFile, suites: &Suites) -> Result<Judged> {
    let (mut gaps, unused) =
        (file.omissions(), file.unused().iter().map(|name| format!("`{}`", name.escape_debug())).join(", "));
    let (problem, verdict) = best_verdict(file, suites).map_err(|error| match unused.is_empty() {
        true => error,
        false => anyhow!("{error:#}; the file also holds {unused}, which {} does not use", file.problem.op.name()),
    })?;
    if verdict.passed() {
        gaps.extend(file.inconclusive(&verdict));
    }
    let mut record = record_of(verdict, &file.tensors);
    if !unused.is_empty() {
        record.warnings.push(format!("not used by {} with these parameters: {unused}", problem.op.name()));
    }
    let problem = format!("{} {} {}", problem.op.name(), problem.dtype_label(), problem.shape_label());
    Ok(Judged { problem, record, gaps })
}

/// The verdict for the file's arch. If it names none, that of the arch which its outputs fit best.
fn best_verdict(file: &CaseFile, suites: &Suites) -> Result<(Problem, Verdict)> {
    let of = |arch: &Arch| (file.problem.pinned(arch.fp8), arch.precision.clone());
    let mut settings = match file.arch.as_deref() {
        None => suites.archs.iter().map(|arch| of(arch)).collect(),
        Some(CPU) => Fp8Flavour::ALL.iter().map(|&fp8| (file.problem.pinned(fp8), Precision::default())).collect(),
        Some(name) => vec![of(&*find_arch(suites, name)?)],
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
fn find_arch(suites: &Suites, name: &str) -> Result<Arc<Arch>> {
    let plain = name.split(':').next().unwrap_or(name);
    let plain = if plain.to_lowercase().starts_with("sm") { plain.trim_end_matches(['a', 'f']) } else { plain };
    Ok(suites.arch(name).or_else(|_| suites.arch(plain))?)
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
