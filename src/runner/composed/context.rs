//! Context-parallel attention. The tokens are cut into two chunks for each rank, and rank `r` has the queries of chunk
//! `r` and of the `r`th from the end, which evens out a causal mask.
//!
//! In `thd` each sequence is cut in that way, together with its gap, and a rank's tensors hold its chunk of every sequence.

use std::ops::Range;

use itertools::Itertools;
use te_check_references::ops::attention::{AttentionSettings, Format, Operand, Sequence};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::prefix_sums;
use te_check_references::ops::ranks::ranks;
use te_check_references::{Invalid, Problem, Role, Tensor, TensorSpec, Tensors};

use super::pieces::{cut, extended, join, reduce};
use super::{Halt, Series, shard_of};

struct Chunks<'a> {
    settings: AttentionSettings<'a>,
    inputs: &'a Tensors,
    specs: Vec<TensorSpec>,
    count: usize,
    /// Along the token axis, what is cut into chunks, and how many of its tokens are not padding. Only `thd` has several.
    stretches: Vec<(Range<usize>, usize)>,
    causal: bool,
}

/// What one launch on one rank gave.
struct Step {
    problem: Problem,
    sequences: Vec<Sequence>,
    outputs: Tensors,
}

impl<'a> Chunks<'a> {
    fn new(problem: &'a Problem, inputs: &'a Tensors) -> Result<Self, Invalid> {
        let settings = AttentionSettings::of(problem);
        let stretch = |it: Sequence| (it.queries.start..it.padding(Operand::Q).end, it.queries.len());
        let stretches = match settings.format {
            Format::Thd => settings.sequences(inputs).into_iter().map(stretch).collect(),
            _ => vec![(0..settings.sq, settings.sq)],
        };
        let (count, causal) = (2 * ranks(problem), problem[param::MASK] != "none");
        Ok(Self { settings, inputs, specs: problem.tensors()?, count, stretches, causal })
    }

    fn spec(&self, name: &str) -> &TensorSpec {
        self.specs.iter().find(|spec| spec.name == name).expect("a tensor of attention")
    }

    /// The axis of the tokens.
    fn axis(&self, name: &str) -> usize {
        let axes = self.spec(name).axes;
        axes.iter().position(|axis| ["token", "query"].contains(axis)).expect("it has tokens")
    }

    /// For each stretch, the tokens of these chunks, and how many of them are not padding.
    fn tokens(&self, chunks: &Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.stretches.iter().map(|(all, real)| {
            let [first, end] = [chunks.start, chunks.end].map(|chunk| chunk * all.len() / self.count);
            (all.start + first..all.start + end, real.saturating_sub(first).min(end - first))
        })
    }

    /// A rank's copy of one input, which has the `queries` or the `keys` chunks.
    fn input(&self, name: &str, queries: &Range<usize>, keys: &Range<usize>) -> Tensor {
        let of_keys = [tensor::K, tensor::V, tensor::CU_SEQLENS_KV, tensor::CU_SEQLENS_KV_PADDED].contains(&name);
        let tokens = self.tokens(if of_keys { keys } else { queries });
        match name {
            tensor::CU_SEQLENS_Q | tensor::CU_SEQLENS_KV => prefix_sums(&tokens.map(|(_, real)| real).collect_vec()),
            tensor::CU_SEQLENS_Q_PADDED | tensor::CU_SEQLENS_KV_PADDED => {
                prefix_sums(&tokens.map(|(all, _)| all.len()).collect_vec())
            }
            _ => join(
                &tokens.map(|(all, _)| cut(&self.inputs[name], self.axis(name), all)).collect_vec(),
                self.axis(name),
            ),
        }
    }

    /// Attends from one chunk to the keys of some, on that chunk's rank.
    fn run(&self, series: &mut Series, chunk: usize, keys: Range<usize>, mask: &'static str) -> Result<Step, Halt> {
        let size = self.settings.sq / self.count;
        let mut problem = shard_of(self.settings.problem, &[(dim::SQ, size), (dim::SK, keys.len() * size)])?;
        problem.set(param::MASK, mask)?;
        if !self.settings.backward {
            problem.set(param::INFERENCE, false)?;
        }
        let given = self.specs.iter().filter(|spec| spec.role == Role::In && self.inputs.contains_key(spec.name));
        let inputs =
            given.map(|spec| (spec.name.to_owned(), self.input(spec.name, &(chunk..chunk + 1), &keys))).collect();
        let outputs = series.run(Some(chunk.min(self.count - 1 - chunk)), &problem, &inputs)?;
        Ok(Step { sequences: AttentionSettings::of(&problem).sequences(&inputs), problem, outputs })
    }

    /// The part of each stretch in a tensor that holds so many chunks of every stretch.
    fn by_stretch(&self, part: &Tensor, axis: usize, chunks: usize) -> Vec<Tensor> {
        let place = |token: usize| token / self.count * chunks;
        self.stretches.iter().map(|(all, _)| cut(part, axis, place(all.start)..place(all.end))).collect()
    }

    /// The whole tensor, from one part for each chunk.
    fn joined(&self, name: &str, parts: &[Tensor]) -> Tensor {
        let pieces = parts.iter().map(|part| self.by_stretch(part, self.axis(name), 1)).collect_vec();
        let in_order =
            (0..self.stretches.len()).flat_map(|stretch| pieces.iter().map(move |part| part[stretch].clone()));
        join(&in_order.collect_vec(), self.axis(name))
    }
}

/// The keys go round in a ring, a chunk at a time, and the partial results are merged by their log-sum-exps.
pub(super) fn forward(series: &mut Series, problem: &Problem, inputs: &Tensors) -> Result<Tensors, Halt> {
    let chunks = Chunks::new(problem, inputs)?;
    let mut merged = [Vec::new(), Vec::new()];
    for chunk in 0..chunks.count {
        let seen = (0..chunks.count).filter(|&other| !chunks.causal || other <= chunk);
        let mask = |other| if chunks.causal && other == chunk { "causal" } else { "none" };
        let steps: Vec<_> = seen.map(|other| chunks.run(series, chunk, other..other + 1, mask(other))).try_collect()?;
        merged.iter_mut().zip(merge(&steps)).for_each(|(parts, part)| parts.push(part));
    }
    let wanted = [tensor::O, tensor::LSE]
        .into_iter()
        .zip(merged)
        .filter(|(name, _)| *name == tensor::O || !problem[param::INFERENCE]);
    Ok(wanted.map(|(name, parts)| (name.to_owned(), chunks.joined(name, &parts))).collect())
}

/// `o` and `lse` of one chunk of queries, in f32 from its steps'. A step in which a query has no keys has any `lse` for it, and
/// must have zeros in `o`. So that `o` is added as it is.
fn merge(steps: &[Step]) -> [Tensor; 2] {
    let (settings, [o, lse]) =
        (AttentionSettings::of(&steps[0].problem), [tensor::O, tensor::LSE].map(|name| &steps[0].outputs[name]));
    let step_lse = |step: &Step, query: usize| {
        let attends = |it: &Sequence| it.queries.contains(&(query % settings.sq)) && !it.keys.is_empty();
        step.sequences.iter().any(attends).then(|| step.outputs[tensor::LSE].value(query) as f32)
    };
    let lse = Tensor::from_fn(lse.dtype(), lse.shape(), |query| {
        let all = || steps.iter().filter_map(|step| step_lse(step, query));
        let top = all().fold(f32::NEG_INFINITY, f32::max);
        (top + all().map(|lse| (lse - top).exp()).sum::<f32>().ln()).into()
    });
    let mut queries = vec![0; lse.len()];
    for (query, (batch, head, token)) in
        itertools::iproduct!(0..settings.stored_batch(), 0..settings.heads, 0..settings.sq).enumerate()
    {
        queries[settings.place(Operand::O).row(batch, token, head)] = query;
    }
    let weight = |step: &Step, query| step_lse(step, query).map_or(1.0, |own| (own - lse.value(query) as f32).exp());
    let o = Tensor::from_fn(o.dtype(), o.shape(), |i| {
        let term = |step: &Step| step.outputs[tensor::O].value(i) as f32 * weight(step, queries[i / settings.d_v]);
        steps.iter().map(term).sum::<f32>().into()
    });
    [o, lse]
}

/// Each rank gathers the keys that its queries see, and the gradients of those keys are summed over the ranks.
pub(super) fn backward(series: &mut Series, problem: &Problem, inputs: &Tensors) -> Result<Tensors, Halt> {
    let chunks = Chunks::new(problem, inputs)?;
    let (seen, mask) = (
        |chunk| if chunks.causal { chunk + 1 } else { chunks.count },
        if chunks.causal { "causal_bottom_right" } else { "none" },
    );
    let steps: Vec<_> = (0..chunks.count).map(|chunk| chunks.run(series, chunk, 0..seen(chunk), mask)).try_collect()?;
    let merged = |name: &str| {
        let (parts, axis) = (steps.iter().map(|step| step.outputs[name].clone()), chunks.axis(name));
        if name == tensor::DQ {
            return chunks.joined(name, &parts.collect_vec());
        }
        let whole = |(chunk, part): (usize, Tensor)| {
            let pieces = chunks.by_stretch(&part, axis, seen(chunk)).into_iter().zip(&chunks.stretches);
            join(&pieces.map(|(piece, (all, _))| extended(&piece, axis, all.len())).collect_vec(), axis)
        };
        reduce(&parts.enumerate().map(whole).collect_vec(), chunks.spec(name), |a, b| a + b)
    };
    Ok([tensor::DQ, tensor::DK, tensor::DV].map(|name| (name.to_owned(), merged(name))).into())
}
