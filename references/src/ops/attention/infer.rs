//! Works out the sizes and parameters of an attention problem from the tensors of a case file.

use super::cache::Cache;
use super::settings::{AttentionSettings, Operand};
use crate::ops::required;
use crate::{DtypeChoice, Invalid, Problem, Tensors};

pub(super) fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let has = |name: &str| tensors.contains_key(name);
    let mut imply = |param: &str, implied: bool, value: &str| {
        let unstated = problem.op.param(param).is_ok_and(|(_, declared)| declared.default == problem.param(param));
        if implied && unstated { problem.set_param(param, value) } else { Ok(()) }
    };
    imply("packing", has("qkv"), "3hd")?;
    imply("packing", has("kv"), "2hd")?;
    imply("mask", has("mask"), "arbitrary")?;
    imply("bias_type", has("bias"), "post_scale")?;
    imply("bias_type", has("alibi_slopes"), "alibi")?;
    imply("lengths", has("cu_seqlens_q") || has("cu_seqlens_kv"), "ragged")?;
    imply("dropout_mask", has("rng_state"), "returned")?;
    imply("gaps", has("cu_seqlens_q_padded") || has("cu_seqlens_kv_padded"), "true")?;
    imply("sink", has("sinks"), "learnable")?;
    let axes = tensors.get("max_logit").map(|largest| largest.shape().len());
    imply("max_logit", axes.is_some(), if axes == Some(1) { "per_head" } else { "per_query" })?;
    infer_shape(problem, tensors)?;
    infer_narrow_dtypes(problem, tensors)?;
    for (name, param) in [("mask", "mask_shape"), ("bias", "bias_shape")] {
        let Some(tensor) = tensors.get(name) else { continue };
        let has_axis = |back: usize| tensor.shape().iter().rev().nth(back).is_some_and(|&size| size > 1);
        problem.set_param(
            param,
            [["11ss", "1hss"], ["b1ss", "bhss"]][usize::from(has_axis(3))][usize::from(has_axis(2))],
        )?;
    }
    let settings = AttentionSettings::of(problem);
    settings.check_lengths(tensors)?;
    if !settings.is_paged() {
        return Ok(());
    }
    let sums = required(tensors, "cu_seqlens_kv")?;
    let lengths = (1..sums.len()).map(|i| (sums.value(i) - sums.value(i - 1)) as usize);
    Cache::of(problem).check_table(required(tensors, "page_table")?, lengths)
}

/// The dtype keys that only FP8 sets apart from `q`.
fn infer_narrow_dtypes(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let is_fp8 = problem.dtype("q").bits() == 8;
    for (slot, name) in [("cache", "k"), ("upstream", "do"), ("saved", "o"), ("gradients", "dq"), ("gradients", "dqkv")]
    {
        let dtype = tensors.get(name).map(|tensor| tensor.dtype());
        if let Some(dtype) = dtype.filter(|dtype| problem.op.has_slot(slot) && (is_fp8 || dtype.bits() == 8)) {
            problem.set_dtype(Some(slot), DtypeChoice::Pinned(dtype))?;
        }
    }
    Ok(())
}

/// The sizes that `k` or `v` would have without pages. `sk` is the least that holds the keys, unless the file states more.
fn sizes_of_cache(problem: &mut Problem, tensors: &Tensors, name: &str) -> Result<[Option<usize>; 4], Invalid> {
    let sums = required(tensors, "cu_seqlens_kv")?;
    let start = |i: usize| if problem.choice("format") == "thd" { 0.0 } else { sums.value(i - 1) };
    let sk = (1..sums.len()).map(|i| (sums.value(i) - start(i)) as usize).fold(problem.dim("sk"), usize::max);
    problem.set_dim("sk", sk)?;
    let [heads, width] = Cache::infer(problem, tensors, name)?;
    Ok([None, Some(sk), Some(heads), Some(width)])
}

fn infer_shape(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let stated = problem.clone();
    let (settings, is_paged) =
        (AttentionSettings::of(&stated), tensors.contains_key("page_table") && stated.op.has_param("page_size"));
    let mut sizes = |operand: Operand| {
        let name = settings.place(operand).name;
        if is_paged && operand.is_on_key_side() {
            return sizes_of_cache(problem, tensors, name);
        }
        let (shape, axes) = (required(tensors, name)?.shape(), settings.axes(operand));
        if shape.len() != axes.len() {
            return Err(Invalid(format!("`{name}` has shape {shape:?}, where [{}] is needed", axes.join(", "))));
        }
        let size = |axis| axes.iter().position(|&name| name == axis).map(|index| shape[index]);
        Ok(["batch", "token", "head", "channel"].map(size))
    };
    let ([batch, sq, heads, d], [_, sk, kv_heads, _], [.., d_v]) =
        (sizes(Operand::Q)?, sizes(Operand::K)?, sizes(Operand::V)?);
    let dtype = tensors[settings.place(Operand::Q).name].dtype();
    let batch = batch.map_or_else(|| required(tensors, "cu_seqlens_q").map(|sums| sums.len().saturating_sub(1)), Ok)?;
    problem.set_dtype(Some("q"), DtypeChoice::Pinned(dtype))?;
    for (dim, size) in [("batch", Some(batch)), ("sq", sq), ("sk", sk), ("heads", heads), ("d", d)] {
        problem.set_dim(dim, size.unwrap_or(1))?;
    }
    problem.set_param("kv_heads", &kv_heads.filter(|_| kv_heads != heads).unwrap_or(0).to_string())?;
    problem.set_param("d_v", &d_v.filter(|_| d_v != d).unwrap_or(0).to_string())
}
