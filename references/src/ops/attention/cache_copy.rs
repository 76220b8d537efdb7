//! `kv_cache_copy`: appends the keys and values of new tokens to each sequence's pages.

use super::cache::{self, Cache};
use crate::budget::{Ball, for_bands, spans};
use crate::fill::Random;
use crate::ops::cast::per_tensor::scaled;
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{BF16, BuiltIn, Traits, WIDE_OR_FP8, prefix_sums, refuse_any, required};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(in crate::ops) const KV_CACHE_COPY: BuiltIn = BuiltIn {
    name: "kv_cache_copy",
    traits: Traits::PLAIN,
    about: "Writes each sequence's new `k` and `v` at its end in the paged caches. `cu_seqlens_q` sums the new tokens, and `cu_seqlens_kv` all tokens. An FP8 cache of 16-bit inputs is scaled by `k_scale` and `v_scale`",
    dims: &["batch", "sq", "sk", "heads", "d"],
    slots: &[Slot::fixed(tensor::K, WIDE_OR_FP8, BF16), Slot::following(tensor::K_CACHE, WIDE_OR_FP8)],
    outputs: &[tensor::K_CACHE_OUT, tensor::V_CACHE_OUT],
    param_groups: &[
        &[
            param::PAGE_SIZE.declare(16, 1, 1 << 20, "The tokens of a page"),
            param::D_V.declare(0, 0, i32::MAX as i64, "The width of `v`; 0 means `d`"),
            param::FORMAT.declare(
                &["bshd", "sbhd", "thd"],
                "The axes of `k` and `v`. In `thd`, `sq` counts the new tokens of all sequences. `sk` is always the most that one sequence has",
            ),
        ],
        cache::SIZES,
    ],
    tensors,
    input,
    infer_settings,
    products: |_| 0,
    reference,
};

/// For the keys and for the values: the new tensor, its scale, the cache, and the cache afterwards.
const SIDES: [[&str; 4]; 2] = [
    [tensor::K, tensor::K_SCALE, tensor::K_CACHE, tensor::K_CACHE_OUT],
    [tensor::V, tensor::V_SCALE, tensor::V_CACHE, tensor::V_CACHE_OUT],
];

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let [batch, sq, sk, heads, d] = [dim::BATCH, dim::SQ, dim::SK, dim::HEADS, dim::D].map(|dim| problem[dim]);
    let (cache, [new, cached]) = (Cache::of(problem), [tensor::K, tensor::K_CACHE].map(|slot| problem.dtype(slot)));
    cache.check()?;
    refuse_any([
        (
            cached != new && (cached.bits() != 8 || new.bits() == 8),
            "`k_cache` must have the dtype of `k`, or be FP8 under a wider `k`",
        ),
        (!(1..=1 << 24).contains(&batch), "`batch` must be from 1 to 2^24"),
        (sk > cache.capacity(), "`pages_per_sequence` leaves no room for `sk` tokens"),
    ])?;
    let (tokens, axes): (_, &[_]) = match problem[param::FORMAT] {
        "bshd" => (vec![batch, sq], &["batch", "token", "head", "channel"]),
        "sbhd" => (vec![sq, batch], &["token", "batch", "head", "channel"]),
        _ => (vec![sq], &["token", "head", "channel"]),
    };
    let sums = [tensor::CU_SEQLENS_Q, tensor::CU_SEQLENS_KV]
        .map(|name| TensorSpec::flat(name, Role::In, Dtype::I32, batch + 1));
    let mut tensors = [&sums[..], &[cache.table_spec()]].concat();
    let d_v = Some(problem[param::D_V] as usize).filter(|&width| width > 0).unwrap_or(d);
    for ([source, scale, before, after], width) in SIDES.into_iter().zip([d, d_v]) {
        tensors.push(TensorSpec::shaped(source, Role::In, new, &[&tokens[..], &[heads, width]].concat(), axes));
        tensors.extend((cached != new).then(|| TensorSpec::scalar(scale, Role::In)));
        tensors.extend([
            cache.spec(before, Role::In, cached, width),
            cache.spec(after, Role::Updates(before), cached, width),
        ]);
    }
    Ok(tensors)
}

/// Each sequence's new tokens, and all its tokens. The first is as long as it can be, and the second gets nothing new.
fn drawn_lengths(problem: &Problem) -> [Vec<usize>; 2] {
    let (cache, random, is_thd) = (Cache::of(problem), Random(problem.key("lengths")), problem[param::FORMAT] == "thd");
    let (batch, mut free_pages, mut free_tokens) = (problem[dim::BATCH], cache.pages, problem[dim::SQ]);
    let lengths = |sequence: usize| {
        let room = problem[dim::SK].min(free_pages * cache.page_size);
        let most = room.min(free_tokens);
        let new = match sequence {
            1 if batch > 2 => 0,
            _ if sequence == if is_thd { batch - 1 } else { 0 } => most,
            _ => random.below(2 * sequence, most + 1),
        };
        let all = if sequence == 0 { room } else { new + random.below(2 * sequence + 1, room - new + 1) };
        free_pages -= all.div_ceil(cache.page_size);
        free_tokens -= if is_thd { new } else { 0 };
        (new, all)
    };
    (0..batch).map(lengths).unzip::<_, _, Vec<_>, Vec<_>>().into()
}

/// For each row of the new tensors, the row of the caches that it goes to. Padding goes nowhere.
fn targets(problem: &Problem, inputs: &Tensors) -> Vec<Option<usize>> {
    let ([batch, sq, heads], cache) = ([dim::BATCH, dim::SQ, dim::HEADS].map(|dim| problem[dim]), Cache::of(problem));
    let mut targets = vec![None; heads * sq * if problem[param::FORMAT] == "thd" { 1 } else { batch }];
    for (sequence, (new, all)) in
        lengths(inputs, tensor::CU_SEQLENS_Q).zip(lengths(inputs, tensor::CU_SEQLENS_KV)).enumerate()
    {
        for (step, head) in (0..new).flat_map(|step| (0..heads).map(move |head| (step, head))) {
            let token = match problem[param::FORMAT] {
                "bshd" => sequence * sq + step,
                "sbhd" => step * batch + sequence,
                _ => inputs[tensor::CU_SEQLENS_Q].value(sequence) as usize + step,
            };
            targets[token * heads + head] =
                Some(cache.row(&inputs[tensor::PAGE_TABLE], sequence, all - new + step, head));
        }
    }
    targets
}

fn lengths<'a>(inputs: &'a Tensors, name: &str) -> impl Iterator<Item = usize> + use<'a> {
    let sums = &inputs[name];
    (1..sums.len()).map(|i| (sums.value(i) - sums.value(i - 1)) as usize)
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        tensor::CU_SEQLENS_Q => prefix_sums(&drawn_lengths(problem)[0]),
        tensor::CU_SEQLENS_KV => prefix_sums(&drawn_lengths(problem)[1]),
        tensor::PAGE_TABLE => Cache::of(problem).drawn_table(problem, &drawn_lengths(problem)[1]),
        tensor::K_SCALE | tensor::V_SCALE => {
            Tensor::from_fn(spec.dtype, &spec.shape, |i| Random(problem.key(spec.name)).between(i, 4.0, 16.0))
        }
        tensor::K_CACHE | tensor::V_CACHE => problem.draw(spec, Fill::Normal),
        _ => {
            let (targets, width) = (targets(problem, earlier), spec.shape[spec.shape.len() - 1]);
            let drawn = problem.draw(spec, problem.fill);
            if problem.fill == Fill::Poisoned { drawn.with_nan_where(|i| targets[i / width].is_none()) } else { drawn }
        }
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let sq = match (required(tensors, tensor::K)?.shape(), problem[param::FORMAT]) {
        (&[tokens, _, _], _) => problem.set(param::FORMAT, "thd").map(|()| tokens)?,
        (&[sq, _, _, _], "sbhd") | (&[_, sq, _, _], "bshd") => sq,
        (shape, format) => {
            return Err(Invalid(format!("`k` has shape {shape:?}, which is not that of the format {format}")));
        }
    };
    let sums = [required(tensors, tensor::CU_SEQLENS_Q)?, required(tensors, tensor::CU_SEQLENS_KV)?];
    let longest = lengths(tensors, tensor::CU_SEQLENS_KV).max().unwrap_or(0);
    problem.set(dim::SK, problem[dim::SK].max(longest))?;
    let ([heads, d], d_v) =
        (Cache::infer(problem, tensors, tensor::K_CACHE)?, required(tensors, tensor::V)?.rows_and_cols().1);
    [(dim::SQ, sq), (dim::HEADS, heads), (dim::D, d)].into_iter().try_for_each(|(dim, size)| problem.set(dim, size))?;
    problem.set(param::D_V, if d_v == d { 0 } else { d_v as i64 })?;

    let rises = |sums: &Tensor| {
        sums.len() == problem[dim::BATCH] + 1
            && sums.value(0) == 0.0
            && (1..sums.len()).all(|i| sums.value(i) >= sums.value(i - 1))
    };
    refuse_any([(
        !sums.into_iter().all(rises),
        "`cu_seqlens_q` and `cu_seqlens_kv` must rise from 0, with an entry for each row of `page_table`",
    )])?;
    let mut pairs = lengths(tensors, tensor::CU_SEQLENS_Q).zip(lengths(tensors, tensor::CU_SEQLENS_KV));
    let overruns = problem[param::FORMAT] == "thd" && sums[0].value(problem[dim::BATCH]) > sq as f64;
    refuse_any([(
        overruns || pairs.any(|(new, all)| new > sq.min(all)),
        "`cu_seqlens_q` counts more new tokens than `k` or `cu_seqlens_kv` has",
    )])?;
    Cache::of(problem).check_table(&tensors[tensor::PAGE_TABLE], lengths(tensors, tensor::CU_SEQLENS_KV))
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let cache = Cache::of(problem);
    let mut sources = vec![None; cache.pages * cache.page_size * cache.heads];
    targets(problem, inputs)
        .into_iter()
        .enumerate()
        .for_each(|(row, target)| target.into_iter().for_each(|to| sources[to] = Some(row)));
    for [new, scale, before, after] in SIDES {
        let (width, scale) =
            (inputs[before].rows_and_cols().1, inputs.get(scale).map(|scale| Ball::exact(scale.value(0))));
        for_bands(sources.len(), width, |band| {
            let mut checker = comparison.checker(&[after]);
            for (row, (col, len)) in band.flat_map(|row| spans(0..width).map(move |span| (row, span))) {
                let start = row * width + col;
                match (sources[row].map(|source| inputs[new].tile(source * width + col, len)), scale) {
                    (Some(values), Some(scale)) => {
                        checker.expect_cast(start, &scaled(&values, |_| scale, inputs[before].dtype()), true)
                    }
                    (Some(values), None) => checker.expect_copy(start, &values),
                    (None, _) => checker.expect_copy(start, &inputs[before].tile(start, len)),
                }
            }
        });
    }
}
