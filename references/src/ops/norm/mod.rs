//! LayerNorm and RMSNorm, forward and backward. RMSNorm is LayerNorm without `mu` and `beta`.

mod backward;
mod forward;

use self::forward::statistics;
use super::cast::{self, Cast, Values};
use super::ranks::{RANKS, check_shardable, ranks};
use super::{
    BuiltIn, MATRIX, Sharding, Traits, WIDE, WIDE_OR_FP8, WIDE_X, infer_flag, infer_matrix_dims, matrix_dims,
    refuse_any,
};
use crate::budget::{Ball, Sum, Tile, spans};
use crate::definition::Separable;
use crate::device::{Halt, Screen};
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const DEFAULT_EPS: f64 = 1e-5;
const ZERO_CENTERED: Param = param::ZERO_CENTERED_GAMMA.declare("Use `1 + gamma`, added in f32");
const FORWARD: &[Param] = &[
    param::EPS.declare_non_negative(DEFAULT_EPS, "Added to the variance, inside the root"),
    ZERO_CENTERED,
    param::AMAX.declare("With a plain output, also give the amax of `y` as it was stored"),
];
const BACKWARD: &[Param] =
    &[ZERO_CENTERED, param::EPS.declare_non_negative(DEFAULT_EPS, "Goes into the `rsigma` input"), RANKS];
const ADD_BEFORE: Param = param::RESIDUAL
    .declare("Normalise `residual_out`, the sum of `x` and the input `residual`, before or after it is rounded");
const ADD_AFTER: Param = param::RESIDUAL.declare("Add the input `dresidual` to `dx`");
const NO_BETA: Param = param::NO_BETA.declare("The norm has no `beta`");
const L2: Param = param::L2.declare("L2 normalisation: divide by the root of the sum of the squares, with no `gamma`");

pub(super) const LAYERNORM_FWD: BuiltIn = BuiltIn {
    name: "layernorm_fwd",
    traits: Traits { screen: Some(screen), ..Traits::PLAIN },
    about: "`(x - mu) * rsigma * gamma + beta`, by row",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::following(tensor::GAMMA, WIDE), Slot::following(tensor::Y, WIDE_OR_FP8)],
    outputs: &[
        tensor::Y,
        tensor::Y_T,
        tensor::AMAX,
        tensor::SCALE_INV,
        tensor::SCALE_INV_T,
        tensor::SCALE_LAYOUT,
        tensor::MU,
        tensor::RSIGMA,
        tensor::RESIDUAL_OUT,
    ],
    param_groups: &[FORWARD, cast::PARAMS, &[ADD_BEFORE, NO_BETA]],
    tensors: forward_tensors,
    input,
    infer_settings: |problem, tensors| {
        infer_matrix_dims(problem, tensors)?;
        infer_flag(problem, tensors, param::RESIDUAL)?;
        if Cast::new(problem, cast::Y, Values::Other).is_plain() {
            infer_flag(problem, tensors, param::AMAX)?;
        }
        cast::infer_settings(problem, tensors, cast::Y)
    },
    products: |_| 0,
    reference: forward::compare,
};

pub(super) const RMSNORM_FWD: BuiltIn = BuiltIn {
    name: "rmsnorm_fwd",
    about: "`x * rsigma * gamma`, by row",
    outputs: &[
        tensor::Y,
        tensor::Y_T,
        tensor::AMAX,
        tensor::SCALE_INV,
        tensor::SCALE_INV_T,
        tensor::SCALE_LAYOUT,
        tensor::RSIGMA,
        tensor::RESIDUAL_OUT,
    ],
    param_groups: &[FORWARD, cast::PARAMS, &[ADD_BEFORE, L2]],
    ..LAYERNORM_FWD
};

pub(super) const LAYERNORM_BWD: BuiltIn = BuiltIn {
    name: "layernorm_bwd",
    traits: Traits { sharding: Some(Sharding::Along(dim::ROWS)), screen: Some(screen), ..Traits::BACKWARD },
    about: "The gradients of `layernorm_fwd`, from the statistics passed in",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::following(tensor::GAMMA, WIDE), Slot::following(tensor::DY, WIDE)],
    outputs: &[tensor::DX, tensor::DGAMMA, tensor::DBETA],
    param_groups: &[BACKWARD, &[ADD_AFTER, NO_BETA]],
    tensors: backward_tensors,
    input,
    infer_settings: |problem, tensors| {
        if tensors.contains_key(tensor::DRESIDUAL) {
            problem.set(param::RESIDUAL, true)?;
        }
        infer_matrix_dims(problem, tensors)
    },
    products: |_| 0,
    reference: backward::compare,
};

pub(super) const RMSNORM_BWD: BuiltIn = BuiltIn {
    name: "rmsnorm_bwd",
    about: "The gradients of `rmsnorm_fwd`, from the statistics passed in",
    outputs: &[tensor::DX, tensor::DGAMMA],
    param_groups: &[BACKWARD, &[ADD_AFTER, L2]],
    ..LAYERNORM_BWD
};

fn screen(problem: &Problem, inputs: &Tensors, own: &Comparison, screen: &Screen) -> Result<(), Halt> {
    Halt::decline_any([
        (ranks(problem) > 1, "its sums are taken rank by rank"),
        (inputs.contains_key(tensor::RESIDUAL), "it may normalise `residual_out` before or after its rounding"),
    ])?;
    let by_row = [tensor::Y, tensor::MU, tensor::RSIGMA, tensor::DX].map(|name| (name, &[dim::ROWS][..]));
    let by_column = [tensor::DGAMMA, tensor::DBETA].map(|name| (name, &[dim::COLS][..]));
    Separable::plain(problem, &[&by_row[..], &by_column].concat())?.screen(problem, inputs, own, screen)
}

fn is_layernorm(problem: &Problem) -> bool {
    [LAYERNORM_FWD.name, LAYERNORM_BWD.name].contains(&problem.op.name())
}

/// Drops what this kind of norm lacks.
fn for_this_norm(problem: &Problem, mut tensors: Vec<TensorSpec>) -> Result<Vec<TensorSpec>, Invalid> {
    let is_l2 = problem.is_on(param::L2);
    refuse_any([
        (problem[dim::COLS] == 0, "a norm needs at least 1 column"),
        (is_l2 && problem[param::ZERO_CENTERED_GAMMA], "`l2` has no `gamma` for `zero_centered_gamma`"),
    ])?;
    tensors.retain(|spec| match spec.name {
        tensor::MU => is_layernorm(problem),
        tensor::BETA | tensor::DBETA => is_layernorm(problem) && !problem[param::NO_BETA],
        tensor::GAMMA | tensor::DGAMMA => !is_l2,
        tensor::RESIDUAL | tensor::RESIDUAL_OUT | tensor::DRESIDUAL => problem[param::RESIDUAL],
        _ => true,
    });
    Ok(tensors)
}

fn forward_tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let ((rows, cols), cast) = (matrix_dims(problem), Cast::new(problem, cast::Y, Values::Other));
    let mut tensors = cast.tensors(vec![
        TensorSpec::matrix(tensor::X, Role::In, problem.dtype(tensor::X), rows, cols),
        TensorSpec::per_column(tensor::GAMMA, Role::In, problem.dtype(tensor::GAMMA), cols),
        TensorSpec::per_column(tensor::BETA, Role::In, problem.dtype(tensor::GAMMA), cols),
    ])?;
    tensors
        .extend([tensor::MU, tensor::RSIGMA].map(|name| TensorSpec::per_row(name, Role::Out, Dtype::F32, rows).side()));
    let like_x = |(name, role)| TensorSpec::matrix(name, role, problem.dtype(tensor::X), rows, cols);
    tensors.extend([(tensor::RESIDUAL, Role::In), (tensor::RESIDUAL_OUT, Role::Out)].map(like_x));
    tensors.extend((cast.is_plain() && problem[param::AMAX]).then(|| TensorSpec::scalar(tensor::AMAX, Role::Zeroed)));
    for_this_norm(problem, tensors)
}

fn backward_tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    check_shardable(problem, dim::ROWS)?;
    let ((rows, cols), weights) = (matrix_dims(problem), problem.dtype(tensor::GAMMA));
    let summed_rows = |name| TensorSpec::per_column(name, Role::Out, weights, cols).summing([(tensor::DY, 0)]);
    let tensors = vec![
        TensorSpec::matrix(tensor::DY, Role::In, problem.dtype(tensor::DY), rows, cols),
        TensorSpec::matrix(tensor::X, Role::In, problem.dtype(tensor::X), rows, cols),
        TensorSpec::per_column(tensor::GAMMA, Role::In, weights, cols),
        TensorSpec::per_row(tensor::MU, Role::In, Dtype::F32, rows),
        TensorSpec::per_row(tensor::RSIGMA, Role::In, Dtype::F32, rows),
        TensorSpec::matrix(tensor::DX, Role::Out, problem.dtype(tensor::X), rows, cols),
        summed_rows(tensor::DGAMMA),
        summed_rows(tensor::DBETA),
        TensorSpec::matrix(tensor::DRESIDUAL, Role::In, problem.dtype(tensor::X), rows, cols),
    ];
    for_this_norm(problem, tensors)
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        tensor::X => problem.draw_later(spec, problem.fill),
        tensor::DY | tensor::RESIDUAL | tensor::DRESIDUAL => problem.draw_later(spec, problem.fill.companion()),
        tensor::GAMMA | tensor::BETA => problem.draw(spec, problem.fill.weights()),
        // Whole statistics keep every term of `dgamma` whole, and so its sums exact.
        tensor::MU if problem.fill == Fill::Integers => problem.draw(spec, Fill::Integers),
        tensor::RSIGMA if problem.fill == Fill::Integers => {
            Tensor::from_fn(spec.dtype, &spec.shape, |row| [1.0, 2.0][row % 2])
        }
        tensor::MU | tensor::RSIGMA => {
            let rows = statistics(&earlier[tensor::X].made(), problem, problem[param::EPS]);
            let pick = |row: usize| if spec.name == tensor::MU { rows[row].mu } else { rows[row].rsigma };
            Tensor::from_fn(spec.dtype, &spec.shape, |row| pick(row).value)
        }
        _ => cast::scale_input(problem, spec),
    }
}

/// The mean of a row's terms. L2 normalisation takes their sum instead.
fn averaged(problem: &Problem, terms: &Sum) -> Ball {
    if problem.is_on(param::L2) { terms.total() } else { terms.mean() }
}

/// Gamma as it is applied, a tile for each span of columns.
fn applied_gamma(problem: &Problem, inputs: &Tensors) -> Vec<Tile> {
    let centred = problem[param::ZERO_CENTERED_GAMMA];
    let tile = |(col, len)| match inputs.get(tensor::GAMMA) {
        Some(gamma) if centred => gamma.tile(col, len).map(|gamma| gamma + Ball::exact(1.0)),
        Some(gamma) => gamma.tile(col, len),
        None => Tile::from_fn(len, |_| Ball::exact(1.0)),
    };
    spans(0..problem[dim::COLS]).map(tile).collect()
}
