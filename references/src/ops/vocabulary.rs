//! The two steps that each rank of a vocabulary-parallel `cross_entropy` takes, before and after they exchange statistics.
//!
//! The steps are posed to backends like ops, but no suite can name them: what is judged is their merged result.

use std::ops::Range;

use super::cross_entropy::{CROSS_ENTROPY, PARAMS};
use super::ranks::RANKS;
use super::{BuiltIn, Op, Traits};
use crate::budget::Ball;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Problem, Role, TensorSpec, Tensors};

/// For each row: the largest logit, the sum of `exp(logit - largest)`, the target's logit or 0, and the sum of the logits.
pub const STATISTICS: usize = 4;
const MOST: i64 = 1 << 36;

pub const SUMMARY: BuiltIn = BuiltIn {
    name: "cross_entropy_summary",
    traits: Traits::PLAIN,
    about: "The statistics of one rank's `classes` logits, which start at `first_class`",
    outputs: &[tensor::STATISTICS],
    param_groups: &[
        PARAMS,
        &[RANKS, param::FIRST_CLASS.declare(0, 0, MOST, ""), param::CLASSES.declare(1, 1, MOST, "")],
    ],
    tensors: |problem| {
        let mut specs = shard_tensors(problem)?;
        specs.retain(|spec| [tensor::LOGITS, tensor::TARGET].contains(&spec.name));
        specs.push(TensorSpec::flat(tensor::STATISTICS, Role::Out, Dtype::F32, problem[dim::ROWS] * STATISTICS));
        Ok(specs)
    },
    reference: no_verdict,
    ..CROSS_ENTROPY
};

pub const FINISH: BuiltIn = BuiltIn {
    name: "cross_entropy_finish",
    about: "The loss, and the gradient of one rank's logits, from the statistics of all ranks",
    outputs: CROSS_ENTROPY.outputs,
    tensors: |problem| {
        let len = super::ranks::ranks(problem) * problem[dim::ROWS] * STATISTICS;
        Ok([shard_tensors(problem)?, vec![TensorSpec::flat(tensor::STATISTICS, Role::In, Dtype::F32, len)]].concat())
    },
    input: |problem, spec, earlier| match spec.name {
        tensor::STATISTICS => problem.draw(spec, Fill::Positive),
        _ => (CROSS_ENTROPY.input)(problem, spec, earlier),
    },
    ..SUMMARY
};

pub(crate) static STEPS: &[&dyn Op] = &[&SUMMARY, &FINISH];

/// One rank's step of `whole`.
pub fn step(op: &'static dyn Op, whole: &Problem, classes: Range<usize>) -> Result<Problem, Invalid> {
    let mut step = whole.part(op);
    step.set_shape(&whole.shape_label())?;
    whole.dtypes().try_for_each(|(slot, dtype)| step.set_dtype(Some(slot), dtype))?;
    whole.params().try_for_each(|(param, value)| step.set_param(param.name, &value.to_string()))?;
    step.set(param::FIRST_CLASS, classes.start as i64)?;
    step.set(param::CLASSES, classes.len() as i64)?;
    Ok(step)
}

fn shard_tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let mut specs = (CROSS_ENTROPY.tensors)(problem)?;
    specs
        .iter_mut()
        .filter_map(|spec| spec.shape.get_mut(1))
        .for_each(|vocab| *vocab = problem[param::CLASSES] as usize);
    Ok(specs)
}

fn no_verdict(problem: &Problem, _: &Tensors, comparison: &Comparison) {
    problem
        .tensors()
        .iter()
        .flatten()
        .for_each(|spec| comparison.expect(spec.name, spec.elements(), |_| Ball::UNDEFINED));
}
