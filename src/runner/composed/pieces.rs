//! What the host does in place of a collective: it cuts, joins and reduces tensors whose elements are whole bytes.

use std::ops::Range;

use te_check_references::{Tensor, TensorSpec};

/// The bytes of one step along `axis`, and how many times the axis repeats.
fn strides(tensor: &Tensor, axis: usize) -> (usize, usize) {
    (tensor.dtype().bytes(tensor.shape()[axis + 1..].iter().product()), tensor.shape()[..axis].iter().product())
}

pub fn cut(tensor: &Tensor, axis: usize, range: Range<usize>) -> Tensor {
    let ((step, repeats), mut shape) = (strides(tensor, axis), tensor.shape().to_vec());
    let whole = std::mem::replace(&mut shape[axis], range.len());
    let runs = (0..repeats).map(|outer| &tensor.bytes()[(outer * whole + range.start) * step..][..range.len() * step]);
    Tensor::from_bytes(tensor.dtype(), &shape, runs.collect::<Vec<_>>().concat())
}

/// There is at least one part.
pub fn join(parts: &[Tensor], axis: usize) -> Tensor {
    let ((step, repeats), mut shape) = (strides(&parts[0], axis), parts[0].shape().to_vec());
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    let runs = (0..repeats).flat_map(|outer| {
        parts.iter().map(move |part| &part.bytes()[outer * part.shape()[axis] * step..][..part.shape()[axis] * step])
    });
    Tensor::from_bytes(parts[0].dtype(), &shape, runs.collect::<Vec<_>>().concat())
}

/// The tensor with zeros after it, up to `size` along `axis`.
pub fn extended(tensor: &Tensor, axis: usize, size: usize) -> Tensor {
    let mut shape = tensor.shape().to_vec();
    shape[axis] = size - shape[axis];
    join(&[tensor.clone(), Tensor::from_codes(tensor.dtype(), &shape, |_| 0)], axis)
}

/// Element by element, in f32 and in the parts' order, with one rounding at the end.
pub fn reduce(parts: &[Tensor], spec: &TensorSpec, join: fn(f32, f32) -> f32) -> Tensor {
    let value = |i: usize| parts.iter().map(|part| part.value(i) as f32).reduce(join).unwrap_or(0.0).into();
    Tensor::from_fn(spec.dtype, &spec.shape, value)
}
