//! `quantize`: a cast, optionally of an activation's gradient and with its column sums.
//! `grouped_quantize`: the same cast for groups of rows, each as a tensor of its own.

use super::activation::Activation;
use super::cast::{self, Cast, Values};
use super::scaling::{GROUPS, Recipe, groups_input, groups_spec, infer_groups};
use super::{BuiltIn, FAST_MATH, MATRIX, NARROW, Traits, WIDE_X, infer_flag, infer_matrix_dims, matrix_dims};
use crate::budget::Ball;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const NVFP4: &[Param] = &[
    param::HADAMARD.declare("Apply the random Hadamard transform to NVFP4's column-wise copy"),
    param::STOCHASTIC.declare("Round NVFP4 data stochastically"),
];

pub(super) const QUANTIZE: BuiltIn = BuiltIn {
    name: "quantize",
    traits: Traits::PLAIN,
    about: "Scales and casts `x`, or with `dact` the gradient `dy * act'(x)`",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::fixed(tensor::Y, NARROW, DtypeChoice::E4m3)],
    outputs: &[
        tensor::Y,
        tensor::Y_T,
        tensor::AMAX,
        tensor::AMAX_T,
        tensor::SCALE_INV,
        tensor::SCALE_INV_T,
        tensor::SCALE_LAYOUT,
        tensor::DBIAS,
    ],
    param_groups: &[
        cast::PARAMS,
        &[
            param::DBIAS.declare("Also sum the columns, before the cast"),
            param::DACT.declare(&["none", "gelu", "qgelu", "silu", "relu", "srelu"], "The derivative to fuse in"),
            FAST_MATH,
        ],
        NVFP4,
    ],
    tensors,
    input,
    infer_settings: |problem, tensors| {
        infer_matrix_dims(problem, tensors)?;
        infer_flag(problem, tensors, param::DBIAS)?;
        cast::infer_settings(problem, tensors, cast::Y)
    },
    products: |_| 0,
    reference,
};

pub(super) const GROUPED_QUANTIZE: BuiltIn = BuiltIn {
    name: "grouped_quantize",
    about: "`quantize` for each group of rows. The groups' block scales lie back to back",
    outputs: &[
        tensor::Y,
        tensor::Y_T,
        tensor::AMAX,
        tensor::AMAX_T,
        tensor::SCALE_INV,
        tensor::SCALE_INV_T,
        tensor::SCALE_LAYOUT,
        tensor::LAYOUT_ALONE,
    ],
    param_groups: &[&[GROUPS], cast::PARAMS, NVFP4],
    tensors: |problem| {
        let groups = groups_spec(problem, dim::ROWS)?;
        let alone = TensorSpec {
            dtype: Dtype::I32,
            ..TensorSpec::per_group(tensor::LAYOUT_ALONE, Role::Out, groups.elements())
        };
        let mut all = tensors(problem)?;
        all.push(groups);
        all.extend((problem[param::SCALE_LAYOUT] == "any").then_some(alone.side()));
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
    problem.get(param::DACT).and_then(Activation::named)
}

fn stage(problem: &Problem) -> Cast<'_> {
    Cast::new(problem, cast::Y, if fused(problem).is_some() { Values::Activations } else { Values::Inputs })
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let ((rows, cols), dtype, nvfp4) = (matrix_dims(problem), problem.dtype(tensor::X), Recipe::of(problem).is_nvfp4());
    if let Some(option) = NVFP4.iter().find(|option| problem.flag(option.name) && !nvfp4) {
        return Err(Invalid(format!("`{}` is for the NVFP4 recipes", option.name)));
    }
    if problem[param::HADAMARD] && (dtype != Dtype::Bf16 || problem[param::DIRECTION] == "rowwise") {
        return Err(Invalid("`hadamard` needs a bf16 `x`, and a `direction` with the column-wise copy".to_owned()));
    }
    if nvfp4 && fused(problem).is_some() {
        return Err(Invalid("NVFP4 has no form with `dact`".to_owned()));
    }
    let mut own = vec![TensorSpec::matrix(tensor::X, Role::In, dtype, rows, cols)];
    own.extend(fused(problem).map(|_| TensorSpec::matrix(tensor::DY, Role::In, dtype, rows, cols)));
    own.extend(
        problem[param::STOCHASTIC].then(|| TensorSpec::flat(tensor::RNG_STATE, Role::In, Dtype::I64, 2).optional()),
    );
    let mut all = stage(problem).tensors(own)?;
    let dbias = problem.is_on(param::DBIAS);
    let summed = if fused(problem).is_some() { tensor::DY } else { tensor::X };
    all.extend(dbias.then(|| TensorSpec::per_column(tensor::DBIAS, Role::Out, dtype, cols).summing([(summed, 0)])));
    Ok(all)
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        tensor::GROUPS => groups_input(problem, spec),
        tensor::RNG_STATE => problem.rng_state(spec),
        _ => super::activation::input(problem, spec, earlier),
    }
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (x, cols, activation) = (&inputs[tensor::X], problem[dim::COLS], fused(problem));
    stage(problem).compare(inputs, comparison, |row, col, len| {
        let x = x.tile(row * cols + col, len);
        match activation {
            None => x,
            Some(act) => act
                .slope(&x, comparison.fast_math())
                .zip(&inputs[tensor::DY].tile(row * cols + col, len), Ball::then_times),
        }
    });
}
