//! A tensor that a candidate returned, and the checks of the tensors' shapes that come before any comparison.

use super::candidate::Slack;
use super::capture::Capture;
use crate::{Invalid, Role, Tensor, TensorSpec, Tensors};

/// One returned tensor under judgement.
#[derive(Clone)]
pub(super) struct Output {
    pub spec: TensorSpec,
    /// In the order that the reference walks it.
    pub tensor: Tensor,
    /// What the buffer held before the call, for an output that updates an input in place.
    pub before: Option<Tensor>,
    pub slack: Slack,
    pub capture: Capture,
}

pub(super) fn check_inputs(specs: &[TensorSpec], inputs: &Tensors) -> Result<(), Invalid> {
    specs.iter().filter(|spec| spec.role == Role::In).try_for_each(|spec| match inputs.get(spec.name) {
        Some(tensor) => check_shape(spec, tensor),
        None if spec.optional => Ok(()),
        None => Err(Invalid(format!("the input `{}` is missing", spec.name))),
    })
}

/// Leading dimensions may be grouped in any way, as long as the elements fall in the same places.
pub(super) fn check_shape(spec: &TensorSpec, tensor: &Tensor) -> Result<(), Invalid> {
    let is_line = spec.shape.iter().filter(|&&size| size != 1).count() <= 1;
    let end = |shape: &[usize]| if spec.transposed { shape.first().copied() } else { shape.last().copied() };
    if tensor.len() == spec.elements() && (is_line || end(tensor.shape()) == end(&spec.shape)) {
        return Ok(());
    }
    Err(Invalid(format!("`{}` has shape {:?}, where {:?} is needed", spec.name, tensor.shape(), spec.shape)))
}

/// Calls `visit(axis, index)` for a flat index, in the output's own axes.
pub(super) fn locate(output: &Output, mut flat: usize, mut visit: impl FnMut(usize, usize)) {
    let rank = output.spec.shape.len();
    for (axis, &size) in output.tensor.shape().iter().enumerate().rev() {
        visit(if output.spec.transposed { rank - 1 - axis } else { axis }, flat % size);
        flat /= size;
    }
}

pub(super) fn position(output: &Output, flat: usize) -> Vec<usize> {
    let mut index = vec![0; output.spec.shape.len()];
    locate(output, flat, |axis, at| index[axis] = at);
    index
}

/// Of those among `specs` that are there.
pub(crate) fn check_shapes(specs: &[TensorSpec], tensors: &Tensors) -> Result<(), Invalid> {
    specs.iter().try_for_each(|spec| tensors.get(spec.name).map_or(Ok(()), |tensor| check_shape(spec, tensor)))
}
