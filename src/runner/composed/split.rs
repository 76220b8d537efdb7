//! Shards an op along one of its dimensions: the rows of a sequence-parallel norm, or a stage of a tensor-parallel MLP.
//!
//! The op's tensors say which axis of each is cut, which have gated halves, and which outputs are sums over the ranks.
//! Two cases are handled here by name: a GEMM that is cut along `k`, and the amax of a cast.

use std::ops::Range;

use itertools::Itertools;
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::ranks::parts;
use te_check_references::{Dim, Dtype, DtypeChoice, Invalid, Problem, Role, Tensor, TensorSpec, Tensors};
use te_check_reports::{Failure, FailureKind};

use super::pieces::{cut, join, reduce};
use super::{Halt, Series, shard_of};
use crate::backend::Stop;

/// One tensor of the whole problem, and how the ranks share it.
struct ShardedTensor {
    spec: TensorSpec,
    /// The axis that follows the sharded dimension. Without one, each rank has all of it.
    axis: Option<usize>,
    /// The axis has this many equal sections, of each of which a rank has a part.
    sections: usize,
}

impl ShardedTensor {
    fn all(problem: &Problem, dim: Dim, ranks: usize) -> Result<Vec<Self>, Invalid> {
        let larger = shard_of(problem, &[(dim, ranks * problem[dim])])?.tensors()?;
        let sharded = |(spec, larger): (TensorSpec, TensorSpec)| Self {
            axis: spec.grown_axis(&larger),
            sections: if spec.gated { 2 } else { 1 },
            spec,
        };
        Ok(problem.tensors()?.into_iter().zip(larger).map(sharded).collect())
    }

    /// One rank's part, given its range of a dimension of this size.
    fn part(&self, tensor: &Tensor, range: &Range<usize>, size: usize) -> Tensor {
        let Some(axis) = self.axis else { return tensor.clone() };
        let section = self.spec.shape[axis] / self.sections;
        let of_section = |index| {
            cut(
                tensor,
                axis,
                index * section + range.start * section / size..index * section + range.end * section / size,
            )
        };
        join(&(0..self.sections).map(of_section).collect_vec(), axis)
    }

    fn joined(&self, parts: &[Tensor], axis: usize) -> Tensor {
        let sections = (0..self.sections).cartesian_product(parts).map(|(index, part)| {
            let section = part.shape()[axis] / self.sections;
            cut(part, axis, index * section..(index + 1) * section)
        });
        join(&sections.collect_vec(), axis)
    }
}

pub(super) fn along(
    series: &mut Series,
    problem: &Problem,
    inputs: &Tensors,
    dim: Dim,
    ranks: usize,
) -> Result<Tensors, Halt> {
    let sharded = ShardedTensor::all(problem, dim, ranks)?;
    let mut given = run_ranks(series, problem, inputs, &sharded, dim, ranks)?;
    if problem.has(param::AMAX_EPSILON) && problem[param::RECIPE] == "current" {
        // The ranks agree on one amax, and each takes it as the floor of its own.
        let (mut agreed, amax) =
            (problem.clone(), given.iter().map(|outputs| outputs[tensor::AMAX].value(0)).fold(0.0, f64::max));
        // No parameter takes an infinity, and that refusal must not pass a wrong amax off as unsupported.
        let is_finite = |tensor: &Tensor| (0..tensor.len()).all(|i| tensor.value(i).is_finite());
        if amax.is_infinite() && inputs.values().all(is_finite) {
            let rank = given.iter().position(|outputs| outputs[tensor::AMAX].value(0) == amax);
            let failure = Failure::new(FailureKind::Mismatch, Some(tensor::AMAX), "it is infinite, and no input is");
            return Err(Halt::Stopped(Stop::Failed(series.placed(rank, &failure).into())));
        }
        agreed.set(param::AMAX_EPSILON, amax)?;
        given = run_ranks(series, &agreed, inputs, &sharded, dim, ranks)?;
    }
    let is_cut =
        |&(input, axis): &(&str, usize)| sharded.iter().any(|it| it.spec.name == input && it.axis == Some(axis));
    let merge = |sharded: &ShardedTensor| {
        let (spec, parts) =
            (&sharded.spec, given.iter().map(|outputs| outputs[sharded.spec.name].clone()).collect_vec());
        let merged = match (sharded.axis, spec.name) {
            (Some(axis), _) => sharded.joined(&parts, axis),
            (None, tensor::AMAX) => reduce(&parts, spec, f32::max),
            (None, _) if spec.terms.iter().any(is_cut) => reduce(&parts, spec, |a, b| a + b),
            (None, name) => agreed(series, name, parts),
        };
        (spec.name.to_owned(), merged)
    };
    Ok(sharded.iter().filter(|sharded| sharded.spec.role != Role::In).map(merge).collect())
}

fn run_ranks(
    series: &mut Series,
    problem: &Problem,
    inputs: &Tensors,
    sharded: &[ShardedTensor],
    dim: Dim,
    ranks: usize,
) -> Result<Vec<Tensors>, Halt> {
    let run = |(rank, range): (usize, Range<usize>)| {
        let mut shard = shard_of(problem, &[(dim, range.len())])?;
        if dim == dim::K {
            // Partial products stay in f32, and only the first has the bias.
            shard.set_dtype(Some(tensor::D), DtypeChoice::Pinned(Dtype::F32))?;
            shard.set(param::EPILOGUE, if rank == 0 { problem[param::EPILOGUE] } else { "none" })?;
        }
        let input = |spec: &TensorSpec| {
            let part = sharded.iter().find(|sharded| sharded.spec.name == spec.name)?.part(
                inputs.get(spec.name)?,
                &range,
                problem[dim],
            );
            let widened = if part.dtype() == spec.dtype {
                part
            } else {
                Tensor::from_fn(spec.dtype, &spec.shape, |i| part.value(i))
            };
            Some((spec.name.to_owned(), widened))
        };
        series.run(Some(rank), &shard, &shard.tensors()?.iter().filter_map(input).collect())
    };
    parts(problem[dim], ranks).enumerate().map(run).collect()
}

/// An output that every rank computes in full. The first rank's is judged, and the others must equal it.
pub(super) fn agreed(series: &mut Series, name: &str, mut parts: Vec<Tensor>) -> Tensor {
    if let Some(rank) = parts.iter().position(|part| *part != parts[0]) {
        series.fail(Some(rank), &Failure::new(FailureKind::Mismatch, Some(name), "it differs from that of rank 0"));
    }
    parts.swap_remove(0)
}
