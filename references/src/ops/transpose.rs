//! `transpose`: `y[j, i] = x[i, j]`.

use super::{BF16, BuiltIn, MATRIX, Traits, WIDE_OR_FP8, infer_matrix_dims, matrix_dims};
use crate::budget::{for_bands, spans};
use crate::ops::keys::tensor;
use crate::verdict::Comparison;
use crate::{Problem, Role, Slot, TensorSpec, Tensors};

pub(super) const TRANSPOSE: BuiltIn = BuiltIn {
    name: "transpose",
    traits: Traits::PLAIN,
    about: "Swaps rows and columns",
    dims: MATRIX,
    slots: &[Slot::fixed(tensor::X, WIDE_OR_FP8, BF16)],
    outputs: &[tensor::Y],
    param_groups: &[],
    tensors: |problem| {
        let ((rows, cols), dtype) = (matrix_dims(problem), problem.dtype(tensor::X));
        Ok(vec![
            TensorSpec::matrix(tensor::X, Role::In, dtype, rows, cols),
            TensorSpec::transpose_of(tensor::Y, dtype, rows, cols),
        ])
    },
    input: |problem, spec, _| problem.draw(spec, problem.fill),
    infer_settings: infer_matrix_dims,
    products: |_| 0,
    reference,
};

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (rows, cols) = matrix_dims(problem);
    for_bands(rows, cols, |rows| {
        let mut y = comparison.checker(&[tensor::Y]);
        spans(rows.start * cols..rows.end * cols)
            .for_each(|(at, len)| y.expect_copy(at, &inputs[tensor::X].tile(at, len)));
    });
}
