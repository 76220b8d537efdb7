//! `dequantize`: a quantized matrix times its inverse scales, in f32, rounded to a wide type.

use super::scaling::{Recipe, STORED_LAYOUT, STORED_RECIPE, ScaleGrid};
use super::{BF16, BuiltIn, MATRIX, NARROW, Traits, WIDE, cast, in_f32, infer_matrix_dims, matrix_dims};
use crate::budget::{Ball, Tile, for_bands, spans};
use crate::ops::keys::{param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Fill, Invalid, Problem, Role, Slot, TensorSpec, Tensors};

pub(super) const DEQUANTIZE: BuiltIn = BuiltIn {
    name: "dequantize",
    traits: Traits::PLAIN,
    about: "Multiplies `x` by `scale_inv`. The shape is that of `x`, whose blocks run along its rows",
    dims: MATRIX,
    slots: &[Slot::fixed(tensor::X, NARROW, DtypeChoice::E4m3), Slot::fixed(tensor::Y, WIDE, BF16)],
    outputs: &[tensor::Y],
    param_groups: &[&[
        param::SCALE_INV.declare(0.0, "The value of a per-tensor `scale_inv` input; 0 draws it from 1 to 2"),
        STORED_RECIPE,
        STORED_LAYOUT,
        param::DIRECTION
            .declare(&["rowwise", "colwise"], "With `colwise`, `x` is a transposed copy and `y` is turned back"),
    ]],
    tensors,
    input: |problem, spec, _| match (spec.name, grid(problem)) {
        (tensor::X, _) => problem.draw(spec, problem.fill),
        (tensor::AMAX, _) => problem.draw(spec, Fill::Positive),
        (_, Some(grid)) => grid.draw(problem, spec),
        (_, None) => cast::scale_input(problem, spec),
    },
    infer_settings: infer_matrix_dims,
    products: |_| 0,
    reference,
};

fn grid(problem: &Problem) -> Option<ScaleGrid> {
    let ((rows, cols), recipe) = (matrix_dims(problem), Recipe::of(problem));
    recipe.block().map(|_| ScaleGrid::stated(problem, recipe, rows, cols))
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let ((rows, cols), recipe) = (matrix_dims(problem), Recipe::of(problem));
    recipe.check(problem, tensor::X, problem.dtype(tensor::X))?;
    recipe.check_length(tensor::X, cols, "columns")?;
    let scales = grid(problem).map(|grid| grid.spec(tensor::SCALE_INV, Role::In, recipe.scale_dtype()));
    let mut tensors = vec![
        TensorSpec::matrix(tensor::X, Role::In, problem.dtype(tensor::X), rows, cols),
        scales.unwrap_or_else(|| TensorSpec::scalar(tensor::SCALE_INV, Role::In)),
    ];
    tensors.extend(match recipe {
        Recipe::Nvfp4ByRow => Some(TensorSpec::per_row(tensor::AMAX, Role::In, Dtype::F32, rows)),
        _ => recipe.is_nvfp4().then(|| TensorSpec::scalar(tensor::AMAX, Role::In)),
    });
    tensors.push(match problem[param::DIRECTION] {
        "rowwise" => TensorSpec::matrix(tensor::Y, Role::Out, problem.dtype(tensor::Y), rows, cols),
        _ => TensorSpec::transpose_of(tensor::Y, problem.dtype(tensor::Y), rows, cols),
    });
    Ok(tensors)
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let ((rows, cols), recipe, grid) = (matrix_dims(problem), Recipe::of(problem), grid(problem));
    let scale = |row: usize, col: usize| {
        let stored = inputs[tensor::SCALE_INV].value(grid.map_or(0, |grid| grid.offset_for(row, col)));
        if recipe.is_nvfp4() {
            let amax = inputs[tensor::AMAX].value(if recipe == Recipe::Nvfp4ByRow { row } else { 0 });
            in_f32(in_f32(stored * amax) * in_f32(1.0 / recipe.nvfp4_range()))
        } else {
            stored
        }
    };
    for_bands(rows, cols, |rows| {
        let mut y = comparison.checker(&[tensor::Y]);
        for row in rows {
            for (col, len) in spans(0..cols) {
                let (x, block) =
                    (inputs[tensor::X].tile(row * cols + col, len), recipe.block().unwrap_or(len.next_power_of_two()));
                let scales: Vec<_> = (col..col + len).step_by(block).map(|col| scale(row, col)).collect();
                let products = Tile::from_fn(len, |i| Ball::exact(in_f32(x.at(i).value * scales[i >> block.ilog2()])));
                y.expect_cast(row * cols + col, &products, !recipe.is_fp4());
            }
        }
    });
}
