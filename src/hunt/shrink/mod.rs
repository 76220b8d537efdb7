//! The smallest and simplest case that fails as a given one does.

mod moves;

use std::collections::HashSet;

use anyhow::{Result, bail};
use te_check_references::Problem;
use te_check_reports::{Failure, FailureKind, Record, Symptom, SymptomClass, causes};

use self::moves::StepKind;
use crate::plan::Case;
use crate::runner::{ExecutedCase, Runner, interrupt};

/// The same failure may be this many times smaller in a smaller case.
const MOST_FALL: f64 = 16.0;

pub struct Shrunk {
    pub problem: Problem,
    pub case: Case,
    pub ran: ExecutedCase,
    pub tries: usize,
    /// Otherwise the search was cut short.
    pub is_minimal: bool,
}

/// The number of elements in a problem's largest tensor.
pub fn elements(problem: &Problem) -> usize {
    problem.tensors().unwrap_or_default().iter().map(|spec| spec.elements()).max().unwrap_or(0)
}

/// Whether `record` has the most serious failure of `original`, so that a NaN does not shrink to a rounding error.
/// A case that fails only because a tolerance no longer matches its shape does not fail in the same way.
fn fails_alike(original: &Record, record: &Record) -> bool {
    let Some(wanted) = causes::worst(original) else { return false };
    let way = |it: &Failure| (it.kind, it.output.clone(), it.cause.clone(), it.symptom.class(), it.grade);
    let is_alike = |it: &Failure| way(it) == way(wanted) && !is_far_smaller(&it.symptom, &wanted.symptom);
    record.tolerances == original.tolerances && record.failures.iter().any(is_alike)
}

/// A finite error is that of another bug if it is far smaller both in ULPs and beside the largest reference value.
fn is_far_smaller(symptom: &Symptom, original: &Symptom) -> bool {
    let (Symptom::Elements(now), Symptom::Elements(old)) = (symptom, original) else { return false };
    let has_fallen = |now: f64, old: f64| now * MOST_FALL < old;
    original.class() == SymptomClass::Finite
        && has_fallen(now.ulps, old.ulps)
        && now.relative.zip(old.relative).is_none_or(|(now, old)| has_fallen(now, old))
}

/// Takes the first simpler problem that still fails, again and again. `stepped` hears of each. `may_go_on` is given the
/// number of tries so far.
pub fn shrink(
    runner: &Runner,
    case: &Case,
    may_go_on: impl Fn(usize) -> bool,
    stepped: impl Fn(&Problem, &Case),
) -> Result<Shrunk> {
    let Some(problem) = case.stated() else { bail!("{} is a command test, which has no shape", case.id) };
    let ran = runner.examine_one(case);
    let original = ran.record.clone();
    match causes::worst(&original) {
        None if original.status.is_executed() => bail!("{} passes, so there is nothing to shrink", case.id),
        None => bail!("{} was not executed: {}", case.id, original.reason.unwrap_or_default()),
        Some(failure) if matches!(failure.kind, FailureKind::Compile | FailureKind::Unsupported) => {
            bail!("{} fails before it computes anything: {failure}", case.id)
        }
        Some(_) => stepped(problem, case),
    }

    let mut best = Shrunk { problem: problem.clone(), case: case.clone(), ran, tries: 1, is_minimal: false };
    let mut tried = HashSet::new();
    'search: loop {
        let from = best.problem.clone();
        for problem in StepKind::ALL.into_iter().flat_map(|step_kind| moves::simpler(&from, step_kind)) {
            if !may_go_on(best.tries) || interrupt::requested() {
                return Ok(best);
            }
            if !tried.insert(problem.clone()) {
                continue;
            }
            let case = case.posing(problem.clone());
            let ran = runner.examine_one(&case);
            best.tries += 1;
            if fails_alike(&original, &ran.record) {
                stepped(&problem, &case);
                best = Shrunk { problem, case, ran, ..best };
                continue 'search;
            }
        }
        return Ok(Shrunk { is_minimal: !interrupt::requested(), ..best });
    }
}
