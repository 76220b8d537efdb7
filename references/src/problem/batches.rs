//! `mode: batch_invariant`: smaller batches of a problem, whose rows must come out with the bits that they have in the whole.

use std::collections::BTreeMap;

use super::{Dim, Invalid, Mode, Problem, Role, TensorSpec};
use crate::ops::keys::dim;
use crate::{Tensor, Tensors};

/// Some of a problem's rows or sequences, as a problem of their own.
pub struct Batch {
    /// Such as `row 7 alone`.
    pub label: String,
    pub problem: Problem,
    /// By tensor, the axes that are cut, each with the indices that are kept.
    pub(crate) cuts: BTreeMap<&'static str, Vec<(usize, Vec<usize>)>>,
    /// The inputs that are not cut from the whole problem's.
    pub(crate) own_inputs: Tensors,
}

impl Batch {
    /// Its part of one of the whole problem's tensors. A tensor that all rows share, or add to, has no such part.
    pub fn part_of(&self, name: &str, whole: &Tensor) -> Option<Tensor> {
        let cut = |tensor: Tensor, (axis, kept): &(usize, Vec<usize>)| {
            let (inner, mut shape) = (tensor.shape()[axis + 1..].iter().product::<usize>(), tensor.shape().to_vec());
            let size = std::mem::replace(&mut shape[*axis], kept.len());
            let source = |i: usize| (i / inner / kept.len() * size + kept[i / inner % kept.len()]) * inner + i % inner;
            Tensor::from_codes(tensor.dtype(), &shape, |i| tensor.code(source(i)))
        };
        Some(self.cuts.get(name)?.iter().fold(whole.clone(), cut))
    }

    pub fn inputs(&self, whole: &Tensors) -> Result<Tensors, Invalid> {
        let input = |TensorSpec { name, .. }| {
            let own = self.own_inputs.get(name).cloned();
            (name.to_owned(), own.or_else(|| self.part_of(name, &whole[name])).unwrap_or_else(|| whole[name].clone()))
        };
        Ok(self.problem.tensors()?.into_iter().filter(|spec| spec.role == Role::In).map(input).collect())
    }
}

impl Problem {
    pub fn with_mode(&self, mode: Mode) -> Self {
        Self { mode, ..self.clone() }
    }

    fn batch_dim(&self) -> Dim {
        if self.has(dim::BATCH) { dim::BATCH } else { Dim::new(self.op.dims()[0]) }
    }

    fn with_batch(&self, size: usize) -> Result<Self, Invalid> {
        let mut problem = self.with_mode(Mode::Eager);
        problem.set(self.batch_dim(), size).map(|()| problem)
    }

    /// The tensors that have an entry for each member of the batch, each with its axis.
    pub(super) fn batched_tensors(&self) -> Result<Vec<(TensorSpec, usize)>, Invalid> {
        let (dim, size) = (self.batch_dim(), self[self.batch_dim()]);
        let refuse = |why: String| Invalid(format!("`mode: batch_invariant` runs parts of this problem, but {why}"));
        if size < 2 {
            return Err(refuse(format!("its `{dim}` is {size}")));
        }
        if self.op.traits().batches.is_some() {
            return Ok(Vec::new());
        }
        let (single, mut batched) = (self.with_batch(1)?.tensors().map_err(|why| refuse(why.0))?, Vec::new());
        for (single, whole) in single.into_iter().zip(self.with_batch(size)?.tensors()?) {
            match single.grown_axis(&whole) {
                Some(axis) if (single.shape[axis], whole.elements()) == (1, size * single.elements()) => {
                    batched.push((whole, axis));
                }
                Some(_) if whole.role == Role::In => {
                    return Err(refuse(format!("`{}` does not divide by `{dim}`", whole.name)));
                }
                _ => {}
            }
        }
        let has_output = batched.iter().any(|(spec, _)| spec.is_main_output());
        if has_output { Ok(batched) } else { Err(refuse(format!("no output has an entry for each of its `{dim}`"))) }
    }

    /// The batches that `mode: batch_invariant` compares with the whole: a few members alone, half of them, and all of them
    /// with each in another place.
    pub fn batches(&self, inputs: &Tensors) -> Result<Vec<Batch>, Invalid> {
        if let Some(own) = self.op.traits().batches {
            return own(&self.with_mode(Mode::Eager), inputs);
        }
        let (tensors, dim, size) = (self.batched_tensors()?, self.batch_dim(), self[self.batch_dim()]);
        let alone = std::collections::BTreeSet::from([0, size / 2, size - 1]);
        let alone = alone.into_iter().map(|index| (format!("index {index} of `{dim}` alone"), vec![index]));
        let half = (format!("indices 1 to {} of `{dim}` alone", size / 2), (1..=size / 2).collect());
        let turned = (format!("`{dim}` with its first index moved to the end"), (1..size).chain([0]).collect());
        let batch = |(label, kept): (String, Vec<usize>)| {
            let cuts = tensors.iter().map(|(spec, axis)| (spec.name, vec![(*axis, kept.clone())])).collect();
            Ok(Batch { label, problem: self.with_batch(kept.len())?, cuts, own_inputs: Tensors::new() })
        };
        alone.chain([half, turned]).map(batch).collect()
    }
}
