//! Masks and biases over the scores, in the shapes and dtypes in which frameworks pass them.

use super::axes::broadcast;
use super::draft::Draft;
use crate::{Dtype, Invalid, Tensor};

/// An additive mask hides a key with a number such as -10,000 or -inf.
pub(super) fn hides(added: f64) -> bool {
    added <= -1000.0
}

/// Makes `mask` one byte for each entry, which is 1 where a key is hidden.
fn to_flags(draft: &mut Draft) -> Result<(), Invalid> {
    let Some(mask) = draft.tensors.get("mask").filter(|mask| mask.dtype() != Dtype::U8) else { return Ok(()) };
    let is_flag = |value: f64| value == 0.0 || value == 1.0 || hides(value) || mask.dtype().is_integer();
    if let Some(value) = (0..mask.len()).map(|i| mask.value(i)).find(|&value| !is_flag(value)) {
        let remedy = if draft.op.has_slot("bias") { "call it `bias`" } else { "add it to `x`" };
        return Err(Invalid(format!(
            "`mask` holds {}, but a mask only hides keys; if it is added to the scores, {remedy}",
            value as f32
        )));
    }
    let flags = Tensor::from_codes(Dtype::U8, mask.shape(), |i| (mask.value(i) != 0.0).into());
    draft.tensors.insert("mask".to_owned(), flags);
    Ok(())
}

/// Gives a tensor this shape, if it broadcasts to it.
fn expand(draft: &mut Draft, name: &str, shape: &[usize]) {
    if let Some(expanded) = draft.tensors.get(name).and_then(|tensor| broadcast(tensor, shape)) {
        draft.tensors.insert(name.to_owned(), expanded);
    }
}

/// A padding mask is often `[batch, keys]`. Where it can also be `[queries, keys]`, it is that, as in PyTorch.
fn place_padding_mask(draft: &mut Draft, [batch, queries, keys]: [usize; 3]) {
    if let Some(mask) = draft.tensors.get_mut("mask").filter(|it| it.shape() == [batch, keys] && batch != queries) {
        *mask = mask.reshaped(&[batch, 1, 1, keys]);
    }
}

pub(super) fn of_attention(draft: &mut Draft) -> Result<(), Invalid> {
    to_flags(draft)?;
    let stated = draft.stated()?;
    if draft.has("mask") && stated.choice("mask").starts_with("causal") && stated.number("window_right") <= 0.0 {
        // A window that ends at the diagonal hides the same keys, and can stand beside a mask.
        draft.set("bottom_right", stated.flag("bottom_right") || stated.choice("mask") == "causal_bottom_right");
        draft.set("window_right", 0);
        draft.set("mask", "arbitrary");
    }
    let problem = draft.inferred()?;
    place_padding_mask(draft, ["batch", "sq", "sk"].map(|dim| problem.dim(dim)));
    for spec in draft.inferred()?.tensors()? {
        // The gradient of a bias that is shared by queries or keys is a sum, which the op does not have.
        if spec.name == "mask" || (spec.name == "bias" && !draft.has("dbias")) {
            expand(draft, spec.name, &spec.shape);
        }
    }
    Ok(())
}

pub(super) fn of_softmax(draft: &mut Draft) -> Result<(), Invalid> {
    to_flags(draft)?;
    let Some(shape) = draft.tensors.get("x").map(|x| x.shape().to_vec()).filter(|_| draft.has("mask")) else {
        return Ok(());
    };
    if let [batch, _, queries, keys] = shape[..] {
        place_padding_mask(draft, [batch, queries, keys]);
    }
    let causal = Some(draft.stated()?.choice("mask")).filter(|mask| mask.starts_with("causal"));
    if causal.is_some() || draft.inferred().is_err() {
        expand(draft, "mask", &shape);
    }
    if let (Some(causal), &[.., queries, keys]) = (causal, &shape[..])
        && let Some(mask) = draft.tensors.get_mut("mask").filter(|mask| mask.shape() == shape)
    {
        let shift = if causal == "causal" { 0 } else { keys as isize - queries as isize };
        let is_later = |i: usize| (i % keys) as isize > (i / keys % queries) as isize + shift;
        *mask = Tensor::from_codes(Dtype::U8, &shape, |i| (mask.code(i) != 0 || is_later(i)).into());
        draft.set("mask", "arbitrary");
    }
    Ok(())
}
