//! Context-parallel attention. The tokens are cut into two chunks for each rank, and rank `r` has the queries of chunk
//! `r` and of the `r`th from the end, which evens out a causal mask.

use std::ops::Range;

use itertools::Itertools;
use te_check_references::ops::attention::{AttentionSettings, Operand};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::{Invalid, Problem, Tensor, TensorSpec, Tensors};

use super::pieces::{cut, extended, join, reduce};
use super::{Halt, Series, shard_of};

struct Chunks<'a> {
    settings: AttentionSettings<'a>,
    inputs: &'a Tensors,
    specs: Vec<TensorSpec>,
    ranges: Vec<Range<usize>>,
    causal: bool,
}

impl<'a> Chunks<'a> {
    fn new(problem: &'a Problem, inputs: &'a Tensors) -> Result<Self, Invalid> {
        let settings = AttentionSettings::of(problem);
        let (ranges, causal) = (settings.chunks(settings.sq).collect(), problem[param::MASK] != "none");
        Ok(Self { settings, inputs, specs: problem.tensors()?, ranges, causal })
    }

    fn spec(&self, name: &str) -> &TensorSpec {
        self.specs.iter().find(|spec| spec.name == name).expect("a tensor of attention")
    }

    /// The axis of the tokens.
    fn axis(&self, name: &str) -> usize {
        let axes = self.spec(name).axes;
        axes.iter().position(|axis| ["token", "query"].contains(axis)).expect("it has tokens")
    }

    /// Attends from one chunk to some keys, on that chunk's rank.
    fn run(
        &self,
        series: &mut Series,
        chunk: usize,
        keys: Range<usize>,
        mask: &'static str,
    ) -> Result<(Problem, Tensors), Halt> {
        let queries = &self.ranges[chunk];
        let mut shard = shard_of(self.settings.problem, &[(dim::SQ, queries.len()), (dim::SK, keys.len())])?;
        shard.set(param::MASK, mask)?;
        if !self.settings.backward {
            shard.set(param::INFERENCE, false)?;
        }
        let own = |(name, tensor): (&String, &Tensor)| {
            (
                name.clone(),
                cut(
                    tensor,
                    self.axis(name),
                    if name == tensor::K || name == tensor::V { &keys } else { queries }.clone(),
                ),
            )
        };
        let outputs = series.run(
            Some(chunk.min(self.ranges.len() - 1 - chunk)),
            &shard,
            &self.inputs.iter().map(own).collect(),
        )?;
        Ok((shard, outputs))
    }
}

/// The keys go round in a ring, a chunk at a time, and the partial results are merged by their log-sum-exps.
pub(super) fn forward(series: &mut Series, problem: &Problem, inputs: &Tensors) -> Result<Tensors, Halt> {
    let chunks = Chunks::new(problem, inputs)?;
    let mut merged = [Vec::new(), Vec::new()];
    for chunk in 0..chunks.ranges.len() {
        let seen = chunks.ranges.iter().enumerate().filter(|&(other, _)| !chunks.causal || other <= chunk);
        let mask = |other| if chunks.causal && other == chunk { "causal" } else { "none" };
        let steps: Vec<_> =
            seen.map(|(other, keys)| chunks.run(series, chunk, keys.clone(), mask(other))).try_collect()?;
        merged.iter_mut().zip(merge(&steps)).for_each(|(parts, part)| parts.push(part));
    }
    let wanted = [tensor::O, tensor::LSE]
        .into_iter()
        .zip(merged)
        .filter(|(name, _)| *name == tensor::O || !problem[param::INFERENCE]);
    Ok(wanted.map(|(name, parts)| (name.to_owned(), join(&parts, chunks.axis(name)))).collect())
}

/// `o` and `lse` of one chunk of queries, in f32 from its steps'.
fn merge(steps: &[(Problem, Tensors)]) -> [Tensor; 2] {
    let (settings, [o, lse]) =
        (AttentionSettings::of(&steps[0].0), [tensor::O, tensor::LSE].map(|name| &steps[0].1[name]));
    let of_steps = |name: &'static str, i: usize| steps.iter().map(move |(_, outputs)| outputs[name].value(i) as f32);
    let lse = Tensor::from_fn(lse.dtype(), lse.shape(), |i| {
        let top = of_steps(tensor::LSE, i).fold(f32::NEG_INFINITY, f32::max);
        (top + of_steps(tensor::LSE, i).map(|lse| (lse - top).exp()).sum::<f32>().ln()).into()
    });
    let mut queries = vec![0; lse.len()];
    for (query, (batch, head, token)) in
        itertools::iproduct!(0..settings.batch, 0..settings.heads, 0..settings.sq).enumerate()
    {
        queries[settings.place(Operand::O).row(batch, token, head)] = query;
    }
    let o = Tensor::from_fn(o.dtype(), o.shape(), |i| {
        let query = queries[i / settings.d_v];
        let weights = of_steps(tensor::LSE, query).map(|step| (step - lse.value(query) as f32).exp());
        of_steps(tensor::O, i).zip(weights).map(|(o, weight)| o * weight).sum::<f32>().into()
    });
    [o, lse]
}

/// Each rank gathers the keys that its queries see, and the gradients of those keys are summed over the ranks.
pub(super) fn backward(series: &mut Series, problem: &Problem, inputs: &Tensors) -> Result<Tensors, Halt> {
    let chunks = Chunks::new(problem, inputs)?;
    let run = |(chunk, queries): (usize, &Range<usize>)| match chunks.causal {
        true => chunks.run(series, chunk, 0..queries.end, "causal_bottom_right"),
        false => chunks.run(series, chunk, 0..chunks.settings.sk, "none"),
    };
    let steps: Vec<_> = chunks.ranges.iter().enumerate().map(run).try_collect()?;
    let merged = |name: &str| {
        let (parts, axis) = (steps.iter().map(|(_, outputs)| outputs[name].clone()), chunks.axis(name));
        if name == tensor::DQ {
            return join(&parts.collect_vec(), axis);
        }
        reduce(&parts.map(|part| extended(&part, axis, chunks.settings.sk)).collect_vec(), chunks.spec(name), |a, b| {
            a + b
        })
    };
    Ok([tensor::DQ, tensor::DK, tensor::DV].map(|name| (name.to_owned(), merged(name))).into())
}
