//! Copies of a tensor along other axes: broadcast, with two axes swapped, or cut to a range.

use std::ops::Range;

use crate::Tensor;

/// The distance in elements between neighbours along each axis of a row-major tensor.
pub(super) fn strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|after| shape[after..].iter().product()).collect()
}

fn copied(tensor: &Tensor, shape: &[usize], strides: &[usize], offset: usize) -> Tensor {
    Tensor::from_codes(tensor.dtype(), shape, |mut flat| {
        let mut source = offset;
        for (size, stride) in shape.iter().zip(strides).rev() {
            (source, flat) = (source + flat % size * stride, flat / size);
        }
        tensor.code(source)
    })
}

/// The strides with which a tensor of shape `from` is read as one of shape `to`, if NumPy's rules let it broadcast.
pub(super) fn broadcast_strides(from: &[usize], to: &[usize]) -> Option<Vec<usize>> {
    let (surplus, from) = from.split_at(from.len().saturating_sub(to.len()));
    let from = [&vec![1; to.len() - from.len()], from].concat();
    let stride = |((&own, stride), &size): ((&usize, usize), &usize)| match own {
        1 => Some(0),
        _ => (own == size).then_some(stride),
    };
    let strides = from.iter().zip(strides(&from)).zip(to).map(stride).collect::<Option<_>>();
    strides.filter(|_| surplus.iter().all(|&size| size == 1))
}

/// A small file can ask for a huge copy. One of more elements than this is not made.
const MOST_BROADCAST: usize = 1 << 31;

pub(super) fn broadcast(tensor: &Tensor, shape: &[usize]) -> Option<Tensor> {
    let strides = broadcast_strides(tensor.shape(), shape)?;
    match shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size))? {
        len if len == tensor.len() => Some(tensor.reshaped(shape)),
        ..=MOST_BROADCAST => Some(copied(tensor, shape, &strides, 0)),
        _ => None,
    }
}

/// Swaps two axes, which count back from the last: 0 and 1 transpose each matrix. `None` if it has too few.
pub(super) fn swapped(tensor: &Tensor, one: usize, other: usize) -> Option<Tensor> {
    let (mut shape, mut strides) = (tensor.shape().to_vec(), strides(tensor.shape()));
    let (one, other) = (shape.len().checked_sub(one + 1)?, shape.len().checked_sub(other + 1)?);
    shape.swap(one, other);
    strides.swap(one, other);
    Some(copied(tensor, &shape, &strides, 0))
}

/// Keeps a range along one axis.
pub(super) fn sliced(tensor: &Tensor, axis: usize, range: Range<usize>) -> Tensor {
    let (mut shape, strides) = (tensor.shape().to_vec(), strides(tensor.shape()));
    shape[axis] = range.len();
    copied(tensor, &shape, &strides, range.start * strides[axis])
}
