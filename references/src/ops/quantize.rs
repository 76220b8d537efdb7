//! `quantize`: a cast, optionally of an activation's gradient and with its column sums.
//! `grouped_quantize`: the same cast for groups of rows, each as a tensor of its own.

use super::activation::Activation;
use super::cast::{self, Cast, Values};
use super::scaling::{GROUPS, ON_DEVICE, Recipe, groups, groups_input, groups_spec, infer_groups};
use super::{
    BuiltIn, FAST_MATH, MATRIX, NARROW, Traits, WIDE_X, infer_flag, infer_matrix_dims, matrix_dims, refuse_any,
};
use crate::budget::Ball;
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const NVFP4: &[Param] = &[
    param::HADAMARD.declare("Apply the random Hadamard transform to NVFP4's column-wise copy"),
    param::STOCHASTIC.declare("Round NVFP4 data stochastically"),
];

const DBIAS: Param = param::DBIAS.declare("Also sum the columns, before the cast");
/// Each output that `noop` leaves alone, with the input that holds what was in its buffer.
const KEPT: [(&str, &str); 6] = [
    (tensor::Y, "old_y"),
    (tensor::Y_T, "old_y_t"),
    (tensor::AMAX, "old_amax"),
    (tensor::AMAX_T, "old_amax_t"),
    (tensor::SCALE_INV, "old_scale_inv"),
    (tensor::SCALE_INV_T, "old_scale_inv_t"),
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
            DBIAS,
            param::DACT.declare(&["none", "gelu", "qgelu", "silu", "relu", "srelu"], "The derivative to fuse in"),
            FAST_MATH,
        ],
        NVFP4,
        &[param::NOOP.declare(
            &["none", "off", "on"],
            "The f32 input of this name. If it is on, the outputs keep what the inputs `old_y`, `old_amax` and so on hold",
        )],
    ],
    tensors: |problem| with_noop(problem, tensors(problem)?),
    input,
    infer_settings: |problem, tensors| {
        infer_matrix_dims(problem, tensors)?;
        infer_flag(problem, tensors, param::DBIAS)?;
        if let Some(flag) = tensors.get(tensor::NOOP).filter(|flag| !flag.is_empty()) {
            problem.set(param::NOOP, if flag.value(0) == 1.0 { "on" } else { "off" })?;
        }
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
        tensor::DBIAS,
    ],
    param_groups: &[&[GROUPS], cast::PARAMS, NVFP4, &[DBIAS, ON_DEVICE]],
    tensors: |problem| {
        refuse_any([(Recipe::of(problem) == Recipe::Nvfp4ByRow, "groups cannot take the recipe nvfp4_by_row")])?;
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
        infer_flag(problem, tensors, param::DBIAS)?;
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
    refuse_any([
        (nvfp4 && fused(problem).is_some(), "NVFP4 has no form with `dact`"),
        (Recipe::of(problem) == Recipe::Mxfp4 && fused(problem).is_some(), "MXFP4 has no form with `dact`"),
    ])?;
    let mut own = vec![TensorSpec::matrix(tensor::X, Role::In, dtype, rows, cols)];
    own.extend(fused(problem).map(|_| TensorSpec::matrix(tensor::DY, Role::In, dtype, rows, cols)));
    own.extend(
        problem[param::STOCHASTIC].then(|| TensorSpec::flat(tensor::RNG_STATE, Role::In, Dtype::I64, 2).optional()),
    );
    let mut all = stage(problem).tensors(own)?;
    let dbias = problem.is_on(param::DBIAS);
    let summed = if fused(problem).is_some() { tensor::DY } else { tensor::X };
    let sums = groups(problem, rows).len() * cols;
    all.extend(dbias.then(|| TensorSpec::per_column(tensor::DBIAS, Role::Out, dtype, sums).summing([(summed, 0)])));
    Ok(all)
}

/// Adds the flag. If it is on, each output starts with known contents.
fn with_noop(problem: &Problem, mut tensors: Vec<TensorSpec>) -> Result<Vec<TensorSpec>, Invalid> {
    if problem[param::NOOP] == "none" {
        return Ok(tensors);
    }
    let is_plain = !problem[param::DBIAS] && fused(problem).is_none() && problem[param::SCALE_LAYOUT] == "logical";
    refuse_any([(!is_plain, "`noop` takes no `dbias`, `dact` or `scale_layout`")])?;
    let mut added = vec![TensorSpec::scalar(tensor::NOOP, Role::In)];
    for (output, old) in KEPT.into_iter().filter(|_| problem[param::NOOP] == "on") {
        for spec in tensors.iter_mut().filter(|spec| spec.name == output) {
            (spec.role, spec.transposed) = (Role::Updates(old), false);
            added.push(TensorSpec { name: old, role: Role::In, side: false, ..spec.clone() });
        }
    }
    Ok([added, tensors].concat())
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        tensor::GROUPS => groups_input(problem, spec),
        tensor::RNG_STATE => problem.rng_state(spec),
        tensor::NOOP => Tensor::from_fn(spec.dtype, &spec.shape, |_| (problem[param::NOOP] == "on").into()),
        name if KEPT.iter().any(|(_, old)| *old == name) => {
            let random = Random(problem.key(name));
            Tensor::from_fn(spec.dtype, &spec.shape, |i| random.between(i, 0.5, 2.0))
        }
        _ => super::activation::input(problem, spec, earlier),
    }
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    if problem.get(param::NOOP) == Some("on") {
        for (output, old) in KEPT.into_iter().filter_map(|(output, old)| Some((output, inputs.get(old)?))) {
            comparison.expect(output, old.len(), |i| Ball::exact(old.value(i)));
        }
        return;
    }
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
