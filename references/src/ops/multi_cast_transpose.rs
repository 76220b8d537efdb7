//! `multi_cast_transpose`: delayed scaling with the transposed copy, for a list of matrices at once.

use super::cast::per_tensor::{Amax, reciprocal, scaled};
use super::scaling::infer_sizes;
use super::{BuiltIn, FP8, WIDE_X, activation, required};
use crate::budget::{Ball, Tile, spans};
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const MOST_TENSORS: usize = 1 << 16;

pub(super) const MULTI_CAST_TRANSPOSE: BuiltIn = BuiltIn {
    name: "multi_cast_transpose",
    about: "Casts and transposes a list of matrices that lie back to back, each with its own scale",
    dims: &["tensors"],
    slots: &[WIDE_X, Slot::fixed("y", FP8, DtypeChoice::E4m3)],
    outputs: &["y", "y_t", "amax", "scale_inv"],
    param_groups: &[&[
        Param::sizes("rows", "The rows of each matrix, as in `1+768+0`; the list repeats as needed"),
        Param::sizes("cols", "The columns, likewise"),
        Param::real("scale", 0.0, "The value of every `scale`; 0 draws each from 1 to 2"),
    ]],
    tensors,
    input: |problem, spec, earlier| match spec.name {
        "shapes" => {
            let shapes = shapes(problem);
            Tensor::from_fn(spec.dtype, &spec.shape, |i| [shapes[i / 2].0, shapes[i / 2].1][i % 2] as f64)
        }
        _ => activation::input(problem, spec, earlier),
    },
    infer_settings: |problem, tensors| {
        let shapes = required(tensors, "shapes")?;
        problem.set_dim("tensors", shapes.len() / 2)?;
        infer_sizes(problem, "rows", (0..shapes.len() / 2).map(|i| shapes.value(2 * i)))?;
        infer_sizes(problem, "cols", (0..shapes.len() / 2).map(|i| shapes.value(2 * i + 1)))
    },
    products: |_| 0,
    reference,
};

/// The rows and columns of each matrix.
pub fn shapes(problem: &Problem) -> Vec<(usize, usize)> {
    let [rows, cols] = ["rows", "cols"].map(|name| problem.sizes(name).iter().copied().cycle());
    rows.zip(cols).take(problem.dim("tensors")).collect()
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let count = problem.dim("tensors");
    if count > MOST_TENSORS {
        return Err(Invalid(format!("`tensors` may be at most {MOST_TENSORS}")));
    }
    let elements =
        shapes(problem).iter().fold(0usize, |sum, (rows, cols)| sum.saturating_add(rows.saturating_mul(*cols)));
    Ok(vec![
        TensorSpec::flat("x", Role::In, problem.dtype("x"), elements),
        TensorSpec::flat("shapes", Role::In, Dtype::I64, 2 * count),
        TensorSpec::per_group("scale", Role::In, count),
        TensorSpec::flat("y", Role::Out, problem.dtype("y"), elements),
        TensorSpec::flat("y_t", Role::Out, problem.dtype("y"), elements),
        TensorSpec::per_group("amax", Role::Zeroed, count).side(),
        TensorSpec::per_group("scale_inv", Role::Out, count).side(),
    ])
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (x, dtype, mut start) = (&inputs["x"], problem.dtype("y"), 0);
    let (mut y, mut y_t) = (comparison.checker(&["y"]), comparison.checker(&["y_t"]));
    for (index, (rows, cols)) in shapes(problem).into_iter().enumerate() {
        let (scale, mut amax) = (Ball::exact(inputs["scale"].value(index)), Amax::default());
        for (at, len) in spans(0..rows * cols) {
            let values = x.tile(start + at, len);
            let turned = Tile::from_fn(len, |i| Ball::exact(x.value(start + (at + i) % rows * cols + (at + i) / rows)));
            amax.add(&values);
            y.expect_cast(start + at, &scaled(&values, |_| scale, dtype), true);
            y_t.expect_cast(start + at, &scaled(&turned, |_| scale, dtype), true);
        }
        comparison.per_candidate().for_each(|own| _ = amax.compare(&own, "amax", index));
        comparison.checker(&["scale_inv"]).expect(index, &Tile::from_fn(1, |_| reciprocal(scale)));
        start += rows * cols;
    }
}
