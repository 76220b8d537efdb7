//! Restates a file in its op's own terms, where frameworks keep the same tensors in another form.

use super::axes::broadcast;
use super::draft::Draft;
use super::{batched, masks, rotation};
use crate::{Invalid, Tensor};

/// Each bias that a layer may lack: the op, the bias, its gradient, and the weight that has a row for each of its elements.
const BIASES: &[(&str, &str, &str, &str)] = &[
    ("layernorm_fwd", "beta", "dbeta", "gamma"),
    ("layernorm_bwd", "beta", "dbeta", "gamma"),
    ("linear_fwd", "beta", "dbeta", "gamma"),
    ("linear_bwd", "beta", "dbeta", "gamma"),
    ("linear_fwd", "bias", "dbias", "weight"),
    ("linear_bwd", "bias", "dbias", "weight"),
    ("layernorm_mlp_fwd", "beta", "dbeta", "gamma"),
    ("layernorm_mlp_fwd", "b1", "db1", "w1"),
    ("layernorm_mlp_fwd", "b2", "db2", "w2"),
    ("layernorm_mlp_bwd", "beta", "dbeta", "gamma"),
    ("layernorm_mlp_bwd", "b1", "db1", "w1"),
    ("layernorm_mlp_bwd", "b2", "db2", "w2"),
    // An additive mask is a bias that takes no gradient.
    ("attention_bwd", "bias", "dbias", ""),
];

/// Returns the main outputs that the file rightly lacks.
pub(super) fn apply(draft: &mut Draft) -> Result<Vec<&'static str>, Invalid> {
    match draft.op.name() {
        "gemm" => {
            batched::stack(draft)?;
            broadcast_addend(draft);
        }
        "attention_fwd" | "attention_bwd" => masks::of_attention(draft)?,
        "softmax_fwd" => masks::of_softmax(draft)?,
        "rope_fwd" | "rope_bwd" => rotation::restate(draft)?,
        _ => {}
    }
    let mut absent = without_biases(draft)?;
    // With frozen weights, as in LoRA, a norm's backward pass has no gradient of any weight.
    if ["layernorm_bwd", "rmsnorm_bwd"].contains(&draft.op.name()) && !draft.has("dgamma") && !draft.has("dbeta") {
        draft.notes.retain(|note| !note.contains("`dbeta`"));
        draft.notes.push("it has no `dgamma`, so only `dx` is judged, as for frozen weights".to_owned());
        absent.push("dgamma");
    }
    // A file of cross entropy without `dloss` is of the forward pass alone.
    absent.extend((draft.op.name() == "cross_entropy" && !draft.has("dloss")).then_some("dlogits"));
    Ok(absent)
}

/// `torch.addmm` broadcasts `c`.
fn broadcast_addend(draft: &mut Draft) {
    let (c, d) = (draft.tensors.get("c"), draft.tensors.get("d"));
    let expanded = c.zip(d).filter(|(c, d)| c.len() < d.len()).and_then(|(c, d)| broadcast(c, d.shape()));
    draft.tensors.extend(expanded.map(|c| ("c".to_owned(), c)));
}

/// A bias that is left out is zero. One that may be there under another name is not, or a kernel that ignores it would pass.
fn without_biases(draft: &mut Draft) -> Result<Vec<&'static str>, Invalid> {
    let mut without_gradient = Vec::new();
    for &(_, bias, gradient, weight) in BIASES.iter().filter(|(op, ..)| *op == draft.op.name()) {
        if weight.is_empty() {
            let is_additive_mask = |it: &Tensor| (0..it.len()).any(|i| masks::hides(it.value(i)));
            if draft.tensors.get(bias).is_some_and(is_additive_mask) && !draft.has(gradient) {
                without_gradient.push(gradient);
                draft
                    .notes
                    .push(format!("it has no `{gradient}`, so `{bias}` is judged as a mask that takes no gradient"));
            }
            continue;
        }
        let (Some(weight), Some(x), false) = (draft.tensors.get(weight), draft.tensors.get("x"), draft.has(bias))
        else {
            continue;
        };
        let (len, dtype) =
            if bias == "beta" { (weight.len(), weight.dtype()) } else { (weight.rows_and_cols().0, x.dtype()) };
        let specs = draft.stated()?.tensors().unwrap_or_default();
        let is_known = |name: &str| specs.iter().any(|spec| spec.name == name) || draft.op.outputs().contains(&name);
        let stray = draft.tensors.iter().find(|(name, it)| it.len() == len && len > 1 && !is_known(name));
        let is_input = specs.iter().any(|spec| spec.name == bias);
        if is_input && let Some((name, _)) = stray {
            let name = name.escape_debug();
            return Err(Invalid(format!("the input `{bias}` is missing; if it is `{name}`, call it `{bias}`")));
        }
        let is_optional = is_input || !draft.op.name().starts_with("layernorm_mlp");
        if is_optional && specs.iter().any(|spec| spec.name == gradient) && !draft.has(gradient) {
            without_gradient.push(gradient);
            draft.notes.push(format!("it has no `{gradient}`, so it is judged as a layer with no `{bias}`"));
        } else if is_input {
            draft.notes.push(format!("it has no `{bias}`, so it is judged with a `{bias}` of zero"));
        }
        if is_input {
            draft.tensors.insert(bias.to_owned(), Tensor::from_fn(dtype, &[len], |_| 0.0));
        }
    }
    Ok(without_gradient)
}
