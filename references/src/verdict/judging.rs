//! Runs a reference and judges candidates against it.

use super::candidate::Candidate;
use super::comparison::{CandidateOutputs, Comparison};
use super::outcome::Verdict;
use super::output::check_inputs;
use crate::device::{Lender, Screen};
use crate::ops::SecondLook;
use crate::{Invalid, Precision, Problem, Tensor, TensorSpec, Tensors};

/// Judges each candidate's outputs. The reference runs once for all that share an arithmetic.
///
/// Fails if a tensor is missing or has the wrong number of elements.
pub fn judge(problem: &Problem, inputs: &Tensors, candidates: &[Candidate]) -> Result<Vec<Verdict>, Invalid> {
    judge_on(None, problem, inputs, candidates)
}

/// [`judge`], with the help of a device if the problem is large. Whether an output passes does not depend on that.
pub fn judge_on(
    device: Option<&dyn Lender>,
    problem: &Problem,
    inputs: &Tensors,
    candidates: &[Candidate],
) -> Result<Vec<Verdict>, Invalid> {
    let screen = device.map(|lender| Screen { lender, seed: problem.key("rejudged tiles") });
    let judge_all = |all: &[Candidate]| {
        judge_fallibly(problem, inputs, all, &|own| problem.op.compare(problem, inputs, &own.clone().on(screen)))
    };
    let longest_sum = inputs.values().flat_map(Tensor::shape).copied().max().unwrap_or(0);
    let most_share = match problem.op.traits().second_look {
        SecondLook::SerialSums => serial_share(longest_sum),
        SecondLook::OtherModel => f64::INFINITY,
        SecondLook::None => 0.0,
    };
    let retry = |(verdict, candidate)| {
        after_second_look(verdict, most_share, candidate, |own| Ok(judge_all(std::slice::from_ref(own))?.remove(0)))
    };
    judge_all(candidates)?.into_iter().zip(candidates).map(retry).collect()
}

/// The largest share that a serial sum of this many terms can explain. It errs by at most n/2 roundings, and its bound
/// allows 2 * sqrt(n) of them.
pub(crate) fn serial_share(terms: usize) -> f64 {
    (terms as f64).sqrt()
}

/// Replaces a failure of at most this share with the verdict of a [second look](Precision::second_look), if that passes.
pub(crate) fn after_second_look(
    verdict: Verdict,
    most_share: f64,
    candidate: &Candidate,
    judge: impl FnOnce(&Candidate) -> Result<Verdict, Invalid>,
) -> Result<Verdict, Invalid> {
    if verdict.passed() || verdict.share() > most_share {
        return Ok(verdict);
    }
    let precision = Precision { second_look: true, ..candidate.precision.clone() };
    let second = judge(&Candidate { precision: &precision, slack: candidate.slack.clone(), ..*candidate })?;
    if !second.passed() {
        return Ok(verdict);
    }
    // Only the first look asks the device.
    Ok(Verdict { judged_on: verdict.judged_on, ..second })
}

/// [`judge`] with a reference of the caller's own.
pub fn judge_with(
    problem: &Problem,
    inputs: &Tensors,
    candidates: &[Candidate],
    reference: impl Fn(&Comparison),
) -> Result<Vec<Verdict>, Invalid> {
    judge_fallibly(problem, inputs, candidates, &|comparison| {
        reference(comparison);
        Ok(())
    })
}

fn judge_fallibly(
    problem: &Problem,
    inputs: &Tensors,
    candidates: &[Candidate],
    reference: &dyn Fn(&Comparison) -> Result<(), Invalid>,
) -> Result<Vec<Verdict>, Invalid> {
    let specs = problem.tensors()?;
    check_inputs(&specs, inputs)?;
    let entries = candidates
        .iter()
        .map(|candidate| CandidateOutputs::new(&specs, inputs, candidate, problem.has_flag_on("fast_math")));
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    let arithmetic = |precision: &Precision| (precision.fast_math, precision.narrow_intermediate);
    for shared in [(false, false), (false, true), (true, false), (true, true)] {
        let alike: Vec<_> = entries.iter().filter(|entry| arithmetic(&entry.precision) == shared).collect();
        if !alike.is_empty() {
            reference(&Comparison::new(alike))?;
        }
    }
    Ok(entries.into_iter().map(CandidateOutputs::verdict).collect())
}

/// Judges the outputs that `specs` describes, where there is a reference but no problem.
pub(crate) fn judge_outputs(
    specs: &[TensorSpec],
    candidate: &Candidate,
    device: Option<&dyn Lender>,
    reference: impl FnOnce(&Comparison),
) -> Result<Verdict, Invalid> {
    let entry = CandidateOutputs::new(specs, &Tensors::new(), candidate, false)?;
    reference(&Comparison::new(vec![&entry]).on(device.map(|lender| Screen { lender, seed: 0 })));
    Ok(entry.verdict())
}
