//! Runs a reference and judges candidates against it.

use super::candidate::Candidate;
use super::comparison::{CandidateOutputs, Comparison};
use super::outcome::Verdict;
use super::output::check_inputs;
use crate::{Invalid, Precision, Problem, TensorSpec, Tensors};

/// Judges each candidate's outputs. The reference runs once for all that share an arithmetic.
///
/// Fails if a tensor is missing or has the wrong number of elements.
pub fn judge(problem: &Problem, inputs: &Tensors, candidates: &[Candidate]) -> Result<Vec<Verdict>, Invalid> {
    judge_fallibly(problem, inputs, candidates, &|comparison| problem.op.compare(problem, inputs, comparison))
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
