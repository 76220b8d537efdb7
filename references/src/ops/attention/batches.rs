//! Each sequence of a batch as a problem of its own, with no padding, for `mode: batch_invariant`.

use super::cache::Cache;
use super::settings::{AttentionSettings, Format, PREFIX_SUMS, Sequence};
use crate::ops::keys::{dim, param};
use crate::{Batch, Dtype, Invalid, Problem, Role, Tensor, TensorSpec, Tensors};

const MOST_SEQUENCES: usize = 8;
/// The tensors whose tokens are keys.
const OF_KEYS: [&str; 6] = ["k", "v", "kv", "dk", "dv", "dkv"];

pub(super) fn batches(problem: &Problem, inputs: &Tensors) -> Result<Vec<Batch>, Invalid> {
    let (settings, specs) = (AttentionSettings::of(problem), problem.tensors()?);
    let alone = |(index, sequence): (usize, Sequence)| {
        let lengths = [sequence.queries.len(), sequence.keys.len()];
        let mut own = problem.clone();
        own.set_shape(&format!("1x{}x{}x{}x{}", lengths[0], lengths[1], problem[dim::HEADS], settings.d))?;
        own.set(param::LENGTHS, "full")?;
        own.set(param::GAPS, false)?;
        if settings.is_paged() {
            let cache = Cache::of(problem);
            own.set(param::PAGES, cache.pages as i64)?;
            own.set(param::PAGES_PER_SEQUENCE, cache.pages_per_sequence as i64)?;
        }
        let cuts_of = |spec: &TensorSpec| {
            let kept = |(axis, name): (usize, &&str)| match *name {
                "batch" => Some((axis, vec![sequence.batch.min(spec.shape[axis] - 1)])),
                "sequence" => Some((axis, vec![sequence.index])),
                "token" if OF_KEYS.contains(&spec.name) => Some((axis, sequence.keys.clone().collect())),
                "key" => Some((axis, sequence.keys.clone().collect())),
                "token" | "query" => Some((axis, sequence.queries.clone().collect())),
                _ => None,
            };
            // The gradient of a bias that the batch shares is a sum over it.
            let is_summed =
                spec.role != Role::In && spec.name == "dbias" && spec.shape[0] == 1 && settings.format != Format::Thd;
            let cuts: Vec<_> = spec.axes.iter().enumerate().filter_map(kept).collect();
            (!cuts.is_empty() && !is_summed).then_some((spec.name, cuts))
        };
        let sums = |(name, length): (&str, usize)| {
            (name.to_owned(), Tensor::from_fn(Dtype::I32, &[2], |i| (i * length) as f64))
        };
        Ok(Batch {
            label: format!("sequence {index} alone"),
            problem: own,
            cuts: specs.iter().filter_map(cuts_of).collect(),
            own_inputs: PREFIX_SUMS.into_iter().zip(lengths).map(sums).collect(),
        })
    };
    let sequences = settings.sequences(inputs).into_iter().enumerate();
    let sequences: Vec<_> = sequences.filter(|(_, it)| !it.queries.is_empty() && !it.keys.is_empty()).collect();
    let step = sequences.len().div_ceil(MOST_SEQUENCES).max(1);
    sequences.into_iter().rev().step_by(step).map(alone).collect()
}
