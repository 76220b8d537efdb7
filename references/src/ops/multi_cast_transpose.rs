//! `multi_cast_transpose`: delayed scaling with the transposed copy, for a list of matrices at once.

use super::cast::per_tensor::{Amax, reciprocal, scaled};
use super::scaling::infer_sizes;
use super::{BuiltIn, FP8, Traits, WIDE_X, activation, required};
use crate::budget::{Ball, Tile, spans};
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Invalid, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const MOST_TENSORS: usize = 1 << 16;

pub(super) const MULTI_CAST_TRANSPOSE: BuiltIn = BuiltIn {
    name: "multi_cast_transpose",
    traits: Traits::PLAIN,
    about: "Casts and transposes a list of matrices that lie back to back, each with its own scale",
    dims: &[dim::TENSORS.name()],
    slots: &[WIDE_X, Slot::fixed(tensor::Y, FP8, DtypeChoice::E4m3)],
    outputs: &[tensor::Y, tensor::Y_T, tensor::AMAX, tensor::SCALE_INV],
    param_groups: &[&[
        param::ROWS.declare("The rows of each matrix, as in `1+768+0`; the list repeats as needed"),
        param::COLS.declare("The columns, likewise"),
        param::SCALE.declare(0.0, "The value of every `scale`; 0 draws each from 1 to 2"),
    ]],
    tensors,
    input: |problem, spec, earlier| match spec.name {
        tensor::SHAPES => {
            let shapes = shapes(problem);
            Tensor::from_fn(spec.dtype, &spec.shape, |i| [shapes[i / 2].0, shapes[i / 2].1][i % 2] as f64)
        }
        _ => activation::input(problem, spec, earlier),
    },
    infer_settings: |problem, tensors| {
        let shapes = required(tensors, tensor::SHAPES)?;
        problem.set(dim::TENSORS, shapes.len() / 2)?;
        infer_sizes(problem, param::ROWS, (0..shapes.len() / 2).map(|i| shapes.value(2 * i)))?;
        infer_sizes(problem, param::COLS, (0..shapes.len() / 2).map(|i| shapes.value(2 * i + 1)))
    },
    products: |_| 0,
    reference,
};

/// The rows and columns of each matrix.
pub fn shapes(problem: &Problem) -> Vec<(usize, usize)> {
    let [rows, cols] = [param::ROWS, param::COLS].map(|name| problem[name].iter().copied().cycle());
    rows.zip(cols).take(problem[dim::TENSORS]).collect()
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let count = problem[dim::TENSORS];
    if count > MOST_TENSORS {
        return Err(Invalid(format!("`tensors` may be at most {MOST_TENSORS}")));
    }
    let elements =
        shapes(problem).iter().fold(0usize, |sum, (rows, cols)| sum.saturating_add(rows.saturating_mul(*cols)));
    Ok(vec![
        TensorSpec::flat(tensor::X, Role::In, problem.dtype(tensor::X), elements),
        TensorSpec::flat(tensor::SHAPES, Role::In, Dtype::I64, 2 * count),
        TensorSpec::per_group(tensor::SCALE, Role::In, count),
        TensorSpec::flat(tensor::Y, Role::Out, problem.dtype(tensor::Y), elements),
        TensorSpec::flat(tensor::Y_T, Role::Out, problem.dtype(tensor::Y), elements),
        TensorSpec::per_group(tensor::AMAX, Role::Zeroed, count).side(),
        TensorSpec::per_group(tensor::SCALE_INV, Role::Out, count).side(),
    ])
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (x, dtype, mut start) = (&inputs[tensor::X], problem.dtype(tensor::Y), 0);
    let (mut y, mut y_t) = (comparison.checker(&[tensor::Y]), comparison.checker(&[tensor::Y_T]));
    for (index, (rows, cols)) in shapes(problem).into_iter().enumerate() {
        let (scale, mut amax) = (Ball::exact(inputs[tensor::SCALE].value(index)), Amax::default());
        for (at, len) in spans(0..rows * cols) {
            let values = x.tile(start + at, len);
            let turned = Tile::from_fn(len, |i| Ball::exact(x.value(start + (at + i) % rows * cols + (at + i) / rows)));
            amax.add(&values);
            y.expect_cast(start + at, &scaled(&values, |_| scale, dtype), true);
            y_t.expect_cast(start + at, &scaled(&turned, |_| scale, dtype), true);
        }
        comparison.per_candidate().for_each(|own| _ = amax.compare(&own, tensor::AMAX, index));
        comparison.checker(&[tensor::SCALE_INV]).expect(index, &Tile::from_fn(1, |_| reciprocal(scale)));
        start += rows * cols;
    }
}
