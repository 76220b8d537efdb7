//! The verdict on a case file, for `check`, `explain`, `shrink` and the Python package.

mod batch;
mod origin;
mod shrinking;
mod signature;
mod source;

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use te_check_references::case_file::{AnyCase, SavedCase};
use te_check_references::device::Lender;
use te_check_references::{Fp8Flavour, Precision, PrecisionRule, Problem, Slack, Verdict};
use te_check_reports::{Outcome, Record, Status, terminal};

pub use self::batch::Batch;
pub use self::origin::{Assumed, Origin};
pub use self::shrinking::shrink;
pub use self::source::{Source, find_sources, suites_for};
use crate::arch::{Arch, CPU};
use crate::plan::describe_problem;
use crate::runner::judgement::{Allowance, CaseRules};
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
            () if self.record.status == Status::Fail => Outcome::Failed,
            () => Outcome::NothingFailed,
        }
    }

    /// A file with gaps never shows as a pass, but a failure in what it does hold is worth seeing.
    pub fn text(&self, label: &str) -> Option<String> {
        (self.record.status == Status::Fail || self.gaps.is_empty())
            .then(|| terminal::checked_file(label, &self.problem, &self.record))
    }
}

/// A file judged as the output of one arch.
pub struct Trial {
    /// What the rules are matched against. For an op, it has the arch's FP8 flavour.
    pub problem: Problem,
    pub arch: Arch,
    pub allowance: Allowance,
    pub verdict: Verdict,
    /// Why a verdict that passed says nothing.
    inconclusive: Vec<String>,
}

pub fn judge_file(path: &Path, suites: &Suites, device: &dyn Lender) -> Result<(SavedCase, Judged)> {
    let saved = SavedCase::parse(source::read(path)?)?;
    let judged = judge(&saved, &Origin::of(&saved, &Assumed::default(), suites)?, suites, Some(device))?;
    Ok((saved, judged))
}

pub fn judge(saved: &SavedCase, origin: &Origin, suites: &Suites, device: Option<&dyn Lender>) -> Result<Judged> {
    let mut record = Record::new(describe_problem(&origin.problem, Fp8Flavour::Ocp), Status::Skipped);
    record.case.arch = origin.arch_name.clone();
    if let AnyCase::Formula(case) = &saved.case {
        record.case.dtype = case.dtype().to_string();
    }
    if let Some(reason) = origin.rules(&origin.problem, suites).treatment(None).skip {
        record.reason = Some(reason.to_owned());
        return Ok(Judged { problem: saved.title(&origin.problem), record, gaps: Vec::new() });
    }

    let unused = saved.unused().iter().map(|name| format!("`{}`", name.escape_debug())).join(", ");
    let op = origin.problem.op.name();
    let Trial { problem, allowance, verdict, inconclusive, .. } =
        best_trial(saved, origin, suites, device).map_err(|error| match unused.is_empty() {
            true => error,
            false => anyhow!("{error:#}; the file also holds {unused}, which {op} does not use"),
        })?;
    let other_reading = saved.reading_that_passes(&allowance.candidate(saved.tensors()), &verdict);
    let grade = |verdict: &mut Verdict| saved.grade(&problem, &allowance.candidate(saved.tensors()), verdict);
    (record.attempts, record.path) = (1, origin.path.clone());
    origin.rules(&problem, suites).conclude(&mut record, verdict, &allowance, saved.tensors(), grade);
    if !unused.is_empty() {
        record.warnings.push(format!("not used by {op} with these parameters: {unused}"));
    }
    record.warnings.extend(saved.notes.iter().cloned());
    if let Some((failure, advice)) = record.failures.first_mut().zip(other_reading) {
        failure.message += &format!("\n{advice}");
    }
    Ok(Judged { problem: saved.title(&problem), record, gaps: [saved.omissions(), inconclusive].concat() })
}

/// The trial for the file's arch. If it names none, that of the arch which its outputs fit best.
pub fn best_trial(saved: &SavedCase, origin: &Origin, suites: &Suites, device: Option<&dyn Lender>) -> Result<Trial> {
    let (needed, available) = (saved.working_bytes(), MemoryBudget::of_this_machine().total);
    ensure!(
        needed <= available,
        "it needs {} GiB of memory, and {} are allowed",
        needed.div_ceil(1 << 30),
        available >> 30
    );
    let pinned = |arch: Arch| (origin.problem.pinned(arch.fp8), arch);
    let mut archs = possible_archs(saved, origin, suites).into_iter().map(pinned).collect_vec();
    // Archs that the op cannot tell apart count once.
    archs.dedup_by(|(a, one), (b, other)| a == b && (!a.has_matrix_products() || one.precision == other.precision));
    let mut trials = Vec::new();
    for (problem, arch) in archs {
        let trial = try_arch(saved, &origin.rules(&problem, suites), &arch, origin.precision.as_ref(), device)?;
        if trial.verdict.passed() && trial.inconclusive.is_empty() {
            return Ok(trial);
        }
        trials.push(trial);
    }
    let order =
        |one: &Verdict, other: &Verdict| other.passed().cmp(&one.passed()).then(one.share().total_cmp(&other.share()));
    trials.into_iter().min_by(|one, other| order(&one.verdict, &other.verdict)).context("no arch is defined")
}

/// With no arch, whatever any arch may produce is right.
fn possible_archs(saved: &SavedCase, origin: &Origin, suites: &Suites) -> Vec<Arch> {
    match (&origin.arch, &saved.case) {
        (Some(arch), AnyCase::Op(_)) if arch.name() == CPU => {
            Fp8Flavour::ALL.iter().map(|&fp8| Arch { fp8, ..Arch::cpu() }).collect()
        }
        (Some(arch), _) => vec![Arch::clone(arch)],
        (None, AnyCase::Op(_)) => suites.archs.iter().map(|arch| Arch::clone(arch)).collect(),
        // A formula takes the loosest of the cores that it is offered, so one pass serves for all archs.
        (None, AnyCase::Formula(_)) => {
            let matrix_cores = suites.archs.iter().flat_map(|arch| arch.precision.matrix_cores.clone()).collect();
            let mut any = Arch { precision: Precision { matrix_cores, ..Precision::default() }, ..Arch::cpu() };
            any.hardware.name = "any arch".to_owned();
            vec![any]
        }
    }
}

fn try_arch(
    saved: &SavedCase,
    rules: &CaseRules,
    arch: &Arch,
    own: Option<&PrecisionRule>,
    device: Option<&dyn Lender>,
) -> Result<Trial> {
    let problem = rules.problem.context("a case file has a problem")?.clone();
    let mut allowance = rules.allowance(arch, saved.tensors());
    own.inspect(|rule| allowance.allow(rule));
    let verdict = saved.judge(device, &problem, &allowance.candidate(saved.tensors()))?;
    let mut inconclusive = Vec::new();
    if verdict.passed() {
        // As in a run, a tolerance that leaves nothing to judge is its author's choice.
        let is_widened = |name| allowance.slack.get(name).is_some_and(|slack| *slack != Slack::default());
        let mut accepted = verdict.clone();
        accepted.outputs.iter_mut().for_each(|output| output.conclusive |= output.vacuous && is_widened(output.name));
        inconclusive = saved.inconclusive(&accepted);
    }
    Ok(Trial { problem, arch: arch.clone(), allowance, verdict, inconclusive })
}
