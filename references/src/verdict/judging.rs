//! Runs a reference and judges candidates against it.

use super::candidate::Candidate;
use super::comparison::{CandidateOutputs, Comparison};
use super::outcome::Verdict;
use super::output::check_inputs;
use crate::{Invalid, Precision, Problem, Tensor, TensorSpec, Tensors};

/// Judges each candidate's outputs. The reference runs once for all that share an arithmetic.
///
/// Fails if a tensor is missing or has the wrong number of elements.
pub fn judge(problem: &Problem, inputs: &Tensors, candidates: &[Candidate]) -> Result<Vec<Verdict>, Invalid> {
    let judge_all =
        |all: &[Candidate]| judge_fallibly(problem, inputs, all, &|own| problem.op.compare(problem, inputs, own));
    let longest_sum = inputs.values().flat_map(Tensor::shape).copied().max().unwrap_or(0);
    let retry = |(verdict, candidate)| {
        or_serially(verdict, longest_sum, candidate, |own| Ok(judge_all(std::slice::from_ref(own))?.remove(0)))
    };
    judge_all(candidates)?.into_iter().zip(candidates).map(retry).collect()
}

/// Replaces a near miss with the verdict that also tries serial sums, if that one passes.
///
/// A serial sum of n terms errs by at most n/2 roundings, and its bound has 2 * sqrt(n) of them. So a share above
/// sqrt(n) is no near miss.
pub(crate) fn or_serially(
    verdict: Verdict,
    longest_sum: usize,
    candidate: &Candidate,
    judge: impl FnOnce(&Candidate) -> Result<Verdict, Invalid>,
) -> Result<Verdict, Invalid> {
    if verdict.passed() || verdict.share().powi(2) > longest_sum as f64 {
        return Ok(verdict);
    }
    let precision = Precision { serial_sums: true, ..candidate.precision.clone() };
    let serial = judge(&Candidate { precision: &precision, slack: candidate.slack.clone(), ..*candidate })?;
    Ok(if serial.passed() { serial } else { verdict })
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
    reference: impl FnOnce(&Comparison),
) -> Result<Verdict, Invalid> {
    let entry = CandidateOutputs::new(specs, &Tensors::new(), candidate, false)?;
    reference(&Comparison::new(vec![&entry]));
    Ok(entry.verdict())
}
