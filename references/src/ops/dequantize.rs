//! `dequantize`: FP8 times its inverse scale, in f32, rounded to a wide type.

use super::{BF16, FP8, MATRIX, Op, WIDE, adopt_matrix, cast, in_f32, matrix_dims};
use crate::budget::{Ball, reduce_bands, spans};
use crate::verdict::Sheet;
use crate::{DtypeChoice, Param, Problem, Role, Slot, TensorSpec, Tensors};

pub(super) const DEQUANTIZE: Op = Op {
    name: "dequantize",
    about: "Multiplies `x` by `scale_inv`",
    dims: MATRIX,
    slots: &[
        Slot { name: "x", dtypes: FP8, default: Some(DtypeChoice::E4m3) },
        Slot { name: "y", dtypes: WIDE, default: Some(BF16) },
    ],
    outputs: &["y"],
    param_groups: &[&[Param::real("scale_inv", 0.0, "The value of the `scale_inv` input; 0 draws it from 1 to 2")]],
    tensors: |problem| {
        let (rows, cols) = matrix_dims(problem);
        Ok(vec![
            TensorSpec::matrix("x", Role::In, problem.dtype("x"), rows, cols),
            TensorSpec::scalar("scale_inv", Role::In),
            TensorSpec::matrix("y", Role::Out, problem.dtype("y"), rows, cols),
        ])
    },
    input: |problem, spec, _| match spec.name {
        "x" => problem.draw(spec, problem.fill),
        _ => cast::scale_input(problem, spec),
    },
    adopt: adopt_matrix,
    reference,
};

fn reference(problem: &Problem, inputs: &Tensors, sheet: &Sheet) {
    let ((rows, cols), scale_inv) = (matrix_dims(problem), inputs["scale_inv"].value(0));
    let band = |rows: std::ops::Range<usize>| {
        let mut y = sheet.marker(&["y"]);
        for (start, len) in spans(rows.start * cols..rows.end * cols) {
            y.expect_signed(start, &inputs["x"].tile(start, len).map(|x| Ball::exact(in_f32(x.value * scale_inv))));
        }
    };
    reduce_bands(0..rows, cols, &band, &|(), ()| ());
}
