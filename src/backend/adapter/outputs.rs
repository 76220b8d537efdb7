//! Which outputs an adapter gave. The buffers decide: an output that it wrote is judged, whatever it says.

use itertools::Itertools;
use te_check_references::names::nearest;
use te_check_references::{Op, Role, Tensor, TensorSpec, Tensors};

use crate::backend::trials::Poison;

/// Whether the output is as it was before the adapter ran. One with no elements never counts as untouched.
pub fn is_untouched(spec: &TensorSpec, output: &Tensor, inputs: &Tensors, poison: Poison) -> bool {
    match spec.role {
        _ if output.bytes().is_empty() => false,
        Role::Updates(input) => inputs.get(input).is_some_and(|input| input.bytes() == output.bytes()),
        Role::Zeroed => holds_only(output, 0),
        Role::In | Role::Out => holds_only(output, poison.code(spec.dtype)),
    }
}

pub fn holds_only(tensor: &Tensor, code: u64) -> bool {
    (0..tensor.len()).all(|i| tensor.code(i) == code)
}

/// Whether a kernel may well write just what the buffer held: zero to an `amax`, or the only NaN of an FP8 format.
pub fn may_be_rewritten(spec: &TensorSpec) -> bool {
    spec.role == Role::Zeroed || (spec.role == Role::Out && spec.dtype.bits() <= 8)
}

/// What to say if one of the returned `keys` is no output of the op, and so may be a missing output misspelt.
pub fn unknown_key(op: &dyn Op, keys: &[String], missing: &[String]) -> Option<String> {
    let key = keys.iter().find(|key| !op.outputs().contains(&key.as_str()))?;
    let meant = nearest(key, missing.iter().map(String::as_str)).or(missing.first().map(String::as_str))?;
    let missing = missing.iter().map(|name| format!("`{name}`")).join(", ");
    Some(format!(
        "returned `{key}`, which is no output of {}, and left out {missing}; did you mean `{meant}`?",
        op.name()
    ))
}
