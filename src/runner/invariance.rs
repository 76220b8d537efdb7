//! `mode: batch_invariant`: computes smaller batches too, and compares their bits with those of the whole.

use anyhow::Result;
use te_check_references::{Batch, Mode, Problem, Tensors};
use te_check_reports::{Failure, FailureKind, Symptom};

use super::worker::Attempt;
use crate::backend::Stop;

/// The attempt on the whole problem, with a failure for each output that depends on the batch.
pub fn compute(
    problem: &Problem,
    inputs: &Tensors,
    compute: impl Fn(&Problem, &Tensors) -> Result<Attempt>,
) -> Result<Attempt> {
    let mut whole = compute(&problem.with_mode(Mode::Eager), inputs)?;
    let Ok(computed) = &mut whole.outcome else { return Ok(whole) };
    let (mut refusal, mut is_compared) = ("it has no part to compare with".to_owned(), false);
    for batch in problem.batches(inputs)? {
        let part = compute(&batch.problem, &batch.inputs(inputs)?)?;
        whole.seconds += part.seconds;
        let mut failures = match part.outcome {
            Ok(own) => [own.failures, differences(&batch, &computed.outputs, &own.outputs)].concat(),
            Err(Stop::Failed(failure)) => {
                vec![Failure { message: format!("{}\nfor {}", failure.message, batch.label), ..*failure }]
            }
            Err(Stop::Unsupported(why)) => {
                refusal = format!("it takes no smaller batch: {why}");
                continue;
            }
            Err(stop) => return Ok(Attempt { outcome: Err(stop), ..whole }),
        };
        is_compared |= batch.problem != problem.with_mode(Mode::Eager) || !failures.is_empty();
        failures.retain(|new| !computed.failures.iter().any(|old| (old.kind, &old.output) == (new.kind, &new.output)));
        computed.failures.extend(failures);
    }
    Ok(if is_compared { whole } else { Attempt { outcome: Err(Stop::Unsupported(refusal)), ..whole } })
}

fn differences(batch: &Batch, whole: &Tensors, own: &Tensors) -> Vec<Failure> {
    let differ = |(name, alone): (&String, &te_check_references::Tensor)| {
        let together = batch.part_of(name, whole.get(name)?)?;
        let mut differing = (0..alone.len()).filter(|&i| alone.code(i) != together.code(i));
        let (first, elements) = (differing.next()?, alone.len());
        let (differing, [here, there]) = (1 + differing.count(), [alone, &together].map(|it| it.value(first) as f32));
        let message = format!(
            "the result depends on the rest of the batch\n{} gives other bits in {differing} of {elements} elements, \
             first {:?}: {here:?}, and {there:?} in the whole batch",
            batch.label,
            alone.position(first)
        );
        let symptom = Symptom::Varies { differing, elements };
        Some(Failure::new(FailureKind::Nondeterministic, Some(name), message).with_symptom(symptom))
    };
    own.iter().filter_map(differ).collect()
}
