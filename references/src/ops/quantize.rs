//! `quantize`: a cast, optionally of an activation's gradient and with its column sums.
//! `grouped_quantize`: the same cast for groups of rows, each as a tensor of its own.

use super::activation::Activation;
use super::cast::{self, Cast, Values};
use super::scaling::{GROUPS, Recipe, groups_input, groups_spec, infer_groups};
use super::{BuiltIn, FAST_MATH, MATRIX, NARROW, WIDE_X, infer_flag, infer_matrix_dims, matrix_dims};
use crate::budget::Ball;
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const NVFP4: &[Param] = &[
    Param::flag("hadamard", "Apply the random Hadamard transform to NVFP4's column-wise copy"),
    Param::flag("stochastic", "Round NVFP4 data stochastically"),
];

pub(super) const QUANTIZE: BuiltIn = BuiltIn {
    name: "quantize",
    about: "Scales and casts `x`, or with `dact` the gradient `dy * act'(x)`",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::fixed("y", NARROW, DtypeChoice::E4m3)],
    outputs: &["y", "y_t", "amax", "amax_t", "scale_inv", "scale_inv_t", "scale_layout", "dbias"],
    param_groups: &[
        cast::PARAMS,
        &[
            Param::flag("dbias", "Also sum the columns, before the cast"),
            Param::choice("dact", &["none", "gelu", "qgelu", "silu", "relu", "srelu"], "The derivative to fuse in"),
            FAST_MATH,
        ],
        NVFP4,
    ],
    tensors,
    input,
    infer_settings: |problem, tensors| {
        infer_matrix_dims(problem, tensors)?;
        infer_flag(problem, tensors, "dbias")?;
        cast::infer_settings(problem, tensors, cast::Y)
    },
    products: |_| 0,
    reference,
};

pub(super) const GROUPED_QUANTIZE: BuiltIn = BuiltIn {
    name: "grouped_quantize",
    about: "`quantize` for each group of rows. The groups' block scales lie back to back",
    outputs: &["y", "y_t", "amax", "amax_t", "scale_inv", "scale_inv_t", "scale_layout", "layout_alone"],
    param_groups: &[&[GROUPS], cast::PARAMS, NVFP4],
    tensors: |problem| {
        let groups = groups_spec(problem, "rows")?;
        let alone =
            TensorSpec { dtype: Dtype::I32, ..TensorSpec::per_group("layout_alone", Role::Out, groups.elements()) };
        let mut all = tensors(problem)?;
        all.push(groups);
        all.extend((problem.choice("scale_layout") == "any").then_some(alone.side()));
        Ok(all)
    },
    infer_settings: |problem, tensors| {
        infer_groups(problem, tensors)?;
        infer_matrix_dims(problem, tensors)?;
        cast::infer_settings(problem, tensors, cast::Y)
    },
    ..QUANTIZE
};

fn fused(problem: &Problem) -> Option<Activation> {
    problem.op.has_param("dact").then(|| problem.choice("dact")).and_then(Activation::named)
}

fn stage(problem: &Problem) -> Cast<'_> {
    Cast::new(problem, cast::Y, if fused(problem).is_some() { Values::Activations } else { Values::Inputs })
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let ((rows, cols), dtype, nvfp4) = (matrix_dims(problem), problem.dtype("x"), Recipe::of(problem).is_nvfp4());
    if let Some(option) = NVFP4.iter().find(|option| problem.flag(option.name) && !nvfp4) {
        return Err(Invalid(format!("`{}` is for the NVFP4 recipes", option.name)));
    }
    if problem.flag("hadamard") && (dtype != Dtype::Bf16 || problem.choice("direction") == "rowwise") {
        return Err(Invalid("`hadamard` needs a bf16 `x`, and a `direction` with the column-wise copy".to_owned()));
    }
    if nvfp4 && fused(problem).is_some() {
        return Err(Invalid("NVFP4 has no form with `dact`".to_owned()));
    }
    let mut own = vec![TensorSpec::matrix("x", Role::In, dtype, rows, cols)];
    own.extend(fused(problem).map(|_| TensorSpec::matrix("dy", Role::In, dtype, rows, cols)));
    own.extend(problem.flag("stochastic").then(|| TensorSpec::flat("rng_state", Role::In, Dtype::I64, 2).optional()));
    let mut all = stage(problem).tensors(own)?;
    let dbias = problem.has_flag_on("dbias");
    all.extend(dbias.then(|| TensorSpec::per_column("dbias", Role::Out, dtype, cols)));
    Ok(all)
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        "groups" => groups_input(problem, spec),
        "rng_state" => problem.rng_state(spec),
        _ => super::activation::input(problem, spec, earlier),
    }
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (x, cols, activation) = (&inputs["x"], problem.dim("cols"), fused(problem));
    stage(problem).compare(inputs, comparison, |row, col, len| {
        let x = x.tile(row * cols + col, len);
        match activation {
            None => x,
            Some(act) => {
                act.slope(&x, comparison.fast_math()).zip(&inputs["dy"].tile(row * cols + col, len), Ball::then_times)
            }
        }
    });
}
