//! Works out the sizes and parameters of an attention problem from the tensors of a case file.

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
    infer_shape(problem, tensors)?;
    for (name, param) in [("mask", "mask_shape"), ("bias", "bias_shape")] {
        let Some(tensor) = tensors.get(name) else { continue };
        let has_axis = |back: usize| tensor.shape().iter().rev().nth(back).is_some_and(|&size| size > 1);
        problem.set_param(
            param,
            [["11ss", "1hss"], ["b1ss", "bhss"]][usize::from(has_axis(3))][usize::from(has_axis(2))],
        )?;
    }
    AttentionSettings::of(problem).check_lengths(tensors)
}

fn infer_shape(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let settings = AttentionSettings::of(problem);
    let sizes = |operand: Operand| {
        let name = settings.place(operand).name;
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
