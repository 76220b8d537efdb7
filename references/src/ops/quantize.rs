//! `quantize`: a cast to FP8, optionally of an activation's gradient and with its column sums.

use super::activation::Activation;
use super::cast::{self, Cast};
use super::{FAST_MATH, FP8, MATRIX, Op, WIDE_X, adopt_flag, adopt_matrix, matrix_dims};
use crate::budget::Ball;
use crate::verdict::Sheet;
use crate::{DtypeChoice, Invalid, Param, Problem, Role, Slot, TensorSpec, Tensors};

pub(super) const QUANTIZE: Op = Op {
    name: "quantize",
    about: "Scales and casts `x`, or with `dact` the gradient `dy * act'(x)`",
    dims: MATRIX,
    slots: &[WIDE_X, Slot { name: "y", dtypes: FP8, default: Some(DtypeChoice::E4m3) }],
    outputs: &["y", "y_t", "amax", "scale_inv", "dbias"],
    param_groups: &[
        cast::PARAMS,
        &[
            Param::flag("dbias", "Also sum the columns, before the cast"),
            Param::choice("dact", &["none", "gelu", "qgelu", "silu", "relu", "srelu"], "The derivative to fuse in"),
            FAST_MATH,
        ],
    ],
    tensors,
    input: super::activation::input,
    adopt: |problem, tensors| {
        adopt_matrix(problem, tensors)?;
        adopt_flag(problem, tensors, "dbias")?;
        cast::adopt(problem, tensors, cast::Y)
    },
    reference,
};

fn fused(problem: &Problem) -> Option<Activation> {
    problem.choice("dact").parse().ok()
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let ((rows, cols), dtype) = (matrix_dims(problem), problem.dtype("x"));
    let mut own = vec![TensorSpec::matrix("x", Role::In, dtype, rows, cols)];
    own.extend(fused(problem).map(|_| TensorSpec::matrix("dy", Role::In, dtype, rows, cols)));
    let mut all = Cast::new(problem, cast::Y).tensors(own)?;
    all.extend(problem.flag("dbias").then(|| TensorSpec::per_column("dbias", Role::Out, dtype, cols)));
    Ok(all)
}

fn reference(problem: &Problem, inputs: &Tensors, sheet: &Sheet) {
    let (x, cols, activation) = (&inputs["x"], problem.dim("cols"), fused(problem));
    let cast = Cast { pure: activation.is_none(), ..Cast::new(problem, cast::Y) };
    cast.mark(inputs, sheet, |row, col, len| {
        let x = x.tile(row * cols + col, len);
        match activation {
            None => x,
            Some(act) => {
                act.slope(&x, sheet.fast_math()).zip(&inputs["dy"].tile(row * cols + col, len), Ball::then_times)
            }
        }
    });
}
