//! LayerNorm and RMSNorm, forward and backward. RMSNorm is LayerNorm without `mu` and `beta`.

use std::cell::Cell;
use std::ops::Range;

use rayon::prelude::*;

use super::cast::{self, Cast, Values};
use super::ranks::{RANKS, check_shardable, parts, ranks};
use super::{BuiltIn, MATRIX, Sharding, Traits, WIDE, WIDE_OR_FP8, WIDE_X, infer_flag, infer_matrix_dims, matrix_dims};
use crate::budget::{Ball, ColumnSums, Sketch, Sum, TILE, Tile, UNIT_ROUNDOFF, for_bands, reduce_bands, spans};
use crate::ops::keys::{dim, param, tensor};
use crate::simd::{largest, vectorised};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const DEFAULT_EPS: f64 = 1e-5;
const ZERO_CENTERED: Param = param::ZERO_CENTERED_GAMMA.declare("Use `1 + gamma`, added in f32");
const FORWARD_PARAMS: &[&[Param]] = &[
    &[
        param::EPS.declare_non_negative(DEFAULT_EPS, "Added to the variance, inside the root"),
        ZERO_CENTERED,
        param::AMAX.declare("With a plain output, also give the amax of `y` as it was stored"),
    ],
    cast::PARAMS,
];

pub(super) const LAYERNORM_FWD: BuiltIn = BuiltIn {
    name: "layernorm_fwd",
    traits: Traits::PLAIN,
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
    ],
    param_groups: FORWARD_PARAMS,
    tensors: forward_tensors,
    input,
    infer_settings: |problem, tensors| {
        infer_matrix_dims(problem, tensors)?;
        if Cast::new(problem, cast::Y, Values::Other).is_plain() {
            infer_flag(problem, tensors, param::AMAX)?;
        }
        cast::infer_settings(problem, tensors, cast::Y)
    },
    products: |_| 0,
    reference: forward,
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
    ],
    ..LAYERNORM_FWD
};

pub(super) const LAYERNORM_BWD: BuiltIn = BuiltIn {
    name: "layernorm_bwd",
    traits: Traits { sharding: Some(Sharding::Along(dim::ROWS)), ..Traits::BACKWARD },
    about: "The gradients of `layernorm_fwd`, from the statistics passed in",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::following(tensor::GAMMA, WIDE), Slot::following(tensor::DY, WIDE)],
    outputs: &[tensor::DX, tensor::DGAMMA, tensor::DBETA],
    param_groups: &[&[
        ZERO_CENTERED,
        param::EPS.declare_non_negative(DEFAULT_EPS, "Goes into the `rsigma` input"),
        RANKS,
    ]],
    tensors: backward_tensors,
    input,
    infer_settings: infer_matrix_dims,
    products: |_| 0,
    reference: backward,
};

pub(super) const RMSNORM_BWD: BuiltIn = BuiltIn {
    name: "rmsnorm_bwd",
    about: "The gradients of `rmsnorm_fwd`, from the statistics passed in",
    outputs: &[tensor::DX, tensor::DGAMMA],
    ..LAYERNORM_BWD
};

fn is_layernorm(problem: &Problem) -> bool {
    [LAYERNORM_FWD.name, LAYERNORM_BWD.name].contains(&problem.op.name())
}

/// Drops what RMSNorm lacks.
fn for_this_norm(problem: &Problem, mut tensors: Vec<TensorSpec>) -> Result<Vec<TensorSpec>, Invalid> {
    if problem[dim::COLS] == 0 {
        return Err(Invalid("a norm needs at least 1 column".to_owned()));
    }
    tensors.retain(|spec| is_layernorm(problem) || ![tensor::MU, tensor::BETA, tensor::DBETA].contains(&spec.name));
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
    ];
    for_this_norm(problem, tensors)
}

fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        tensor::X => problem.draw(spec, problem.fill),
        tensor::DY => problem.draw(spec, problem.fill.companion()),
        tensor::GAMMA | tensor::BETA => problem.draw(spec, problem.fill.weights()),
        // Whole statistics keep every term of `dgamma` whole, and so its sums exact.
        tensor::MU if problem.fill == Fill::Integers => problem.draw(spec, Fill::Integers),
        tensor::RSIGMA if problem.fill == Fill::Integers => {
            Tensor::from_fn(spec.dtype, &spec.shape, |row| [1.0, 2.0][row % 2])
        }
        tensor::MU | tensor::RSIGMA => {
            let rows = statistics(&earlier[tensor::X], problem, problem[param::EPS]);
            let pick = |row: usize| if spec.name == tensor::MU { rows[row].mu } else { rows[row].rsigma };
            Tensor::from_fn(spec.dtype, &spec.shape, |row| pick(row).value)
        }
        _ => cast::scale_input(problem, spec),
    }
}

#[derive(Clone, Copy)]
struct Statistics {
    mu: Ball,
    rsigma: Ball,
    /// The largest distance of an element from `mu`.
    widest: f64,
}

impl Statistics {
    #[inline(always)]
    fn normalised(self, x: f64) -> Ball {
        (Ball::exact(x) - self.mu) * self.rsigma
    }
}

#[inline(always)]
fn affine(normalised: Ball, gamma: Ball, beta: f64) -> Ball {
    normalised * gamma + Ball::exact(beta)
}

fn statistics(x: &Tensor, problem: &Problem, eps: f64) -> Vec<Statistics> {
    let ((rows, cols), centred) = (matrix_dims(problem), is_layernorm(problem));
    let of_row = |row: usize| {
        let x = |col: usize, len| x.tile(row * cols + col, len);
        let mu = if centred { Sum::over(cols, x).mean() } else { Ball::exact(0.0) };
        // A running mean is subtracted with an error of about one ULP of `x`.
        let drift = if centred { 2.0 * UNIT_ROUNDOFF } else { 0.0 };
        let widest = Cell::new(0f64);
        let squares = Sum::over(cols, |col, len| {
            let deviations = x(col, len).map(
                #[inline(always)]
                move |x| Ball { value: x.value, radius: drift * x.size() } - Ball::exact(mu.value),
            );
            let squares = deviations.map(|deviation| deviation * deviation);
            widest.set(widest.get().max(vectorised(
                #[inline(always)]
                || largest(squares.values()),
            )));
            squares
        });
        // An error in the mean shifts every element alike, so it reaches the variance only as its square.
        let variance = squares.mean() + Ball { value: 0.0, radius: mu.radius * mu.radius };
        // Given an infinity, one way of summing squares gives infinity and another NaN.
        let rsigma = variance.rsqrt_after_adding(eps).undefined_if(variance.value.is_infinite());
        Statistics { mu, rsigma, widest: widest.get().sqrt() }
    };
    (0..rows).into_par_iter().with_min_len((1 << 14) / cols + 1).map(of_row).collect()
}

/// Gamma as it is applied, a tile for each span of columns.
fn applied_gamma(problem: &Problem, inputs: &Tensors) -> Vec<Tile> {
    let centred = problem[param::ZERO_CENTERED_GAMMA];
    let tiles = spans(0..problem[dim::COLS]).map(|(col, len)| inputs[tensor::GAMMA].tile(col, len));
    tiles.map(|gamma| if centred { gamma.map(|gamma| gamma + Ball::exact(1.0)) } else { gamma }).collect()
}

fn forward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (rows, cols) = matrix_dims(problem);
    let beta = |(col, len)| if is_layernorm(problem) { inputs[tensor::BETA].tile(col, len) } else { Tile::zeros(len) };
    let (x, beta): (_, Vec<_>) = (&inputs[tensor::X], spans(0..cols).map(beta).collect());
    let (statistics, gamma) = (statistics(x, problem, problem[param::EPS]), applied_gamma(problem, inputs));
    // Given an infinity, a plain mean is infinite and a running one NaN.
    comparison.expect(tensor::MU, rows, |row| statistics[row].mu.undefined_if(statistics[row].mu.value.is_infinite()));
    comparison.expect(tensor::RSIGMA, rows, |row| statistics[row].rsigma);

    let y = |row: usize, col: usize, len| {
        let (row, x) = (statistics[row], x.tile(row * cols + col, len));
        // Two short loops are faster than a long one.
        let normalised = x.map(
            #[inline(always)]
            move |x| row.normalised(x.value),
        );
        let (gamma, beta) = (&gamma[col / TILE], beta[col / TILE].padded().0);
        Tile::from_fn(
            len,
            #[inline(always)]
            |i| affine(normalised.at(i), gamma.at(i), beta[i]),
        )
    };
    let cast = Cast::new(problem, cast::Y, Values::Other);
    if problem.dtype(tensor::Y).bits() == 16 {
        // Nearly all such elements are correctly rounded, and so need no radius. None has a larger one than the
        // farthest element would get from the largest weights.
        let most =
            |tiles: &[Tile], of: fn(&Tile) -> &[f64]| tiles.iter().flat_map(of).fold(0.0, |most, x| x.abs().max(most));
        let most_gamma = Ball { value: most(&gamma, Tile::values), radius: most(&gamma, Tile::radii) };
        let most_beta = most(&beta, Tile::values);
        for_bands(rows, cols, |band| {
            let mut checker = comparison.checker(&[tensor::Y]);
            for (row, own) in band.map(|row| (row, statistics[row])) {
                let floor = 2.0 * affine(own.normalised(own.mu.value + own.widest), most_gamma, most_beta).radius;
                for ((col, len), (gamma, beta)) in spans(0..cols).zip(gamma.iter().zip(&beta)) {
                    let x = x.tile(row * cols + col, len);
                    let [x, gamma, beta] = [&x, gamma, beta].map(|tile| tile.padded().0);
                    let balls = Tile::of_values(
                        len,
                        #[inline(always)]
                        move |i| affine(own.normalised(x[i]), Ball::exact(gamma[i]), beta[i]).value,
                    );
                    checker.expect_sketched(row * cols + col, Some(Sketch { balls, floor }), || y(row, col, len));
                }
            }
        });
    } else {
        cast.compare(inputs, comparison, y);
    }
    if cast.is_plain() && problem[param::AMAX] {
        for own in comparison.per_candidate() {
            let largest = |y: &Tensor| Ball::exact((0..y.len()).map(|i| y.value(i).abs()).fold(0.0, f64::max));
            own.expect(tensor::AMAX, 1, |_| own.returned(tensor::Y).map_or(Ball::UNDEFINED, largest));
        }
    }
}

fn backward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let ((rows, cols), centred) = (matrix_dims(problem), is_layernorm(problem));
    let gamma = applied_gamma(problem, inputs);
    let band = |band: Range<usize>| {
        let mut dx = comparison.checker(&[tensor::DX]);
        let (mut dgamma, mut dbeta) = (ColumnSums::new(rows, cols), ColumnSums::new(rows, cols));
        let mut terms = Vec::new();
        for row in band {
            let mu = Ball::exact(if centred { inputs[tensor::MU].value(row) } else { 0.0 });
            let rsigma = Ball::exact(inputs[tensor::RSIGMA].value(row));
            let (mut along, mut level) = (Sum::new(cols), Sum::new(cols));
            terms.clear();
            for ((col, len), gamma) in spans(0..cols).zip(&gamma) {
                let dy = inputs[tensor::DY].tile(row * cols + col, len);
                let normalised = inputs[tensor::X].tile(row * cols + col, len).map(|x| (x - mu) * rsigma);
                let weighted = dy.zip(gamma, |dy, gamma| dy * gamma);
                along.add(&weighted.zip(&normalised, |w, n| w * n));
                level.add(&weighted);
                dgamma.add(col, &dy.zip(&normalised, |dy, n| dy * n));
                dbeta.add(col, &dy);
                terms.push((weighted, normalised));
            }
            let (along, level) = (along.mean(), if centred { level.mean() } else { Ball::exact(0.0) });
            for ((col, _), (weighted, normalised)) in spans(0..cols).zip(&terms) {
                let gradient = weighted.zip(
                    normalised,
                    #[inline(always)]
                    |w, n| (w - n * along - level) * rsigma,
                );
                dx.expect(row * cols + col, &gradient);
            }
        }
        (dgamma, dbeta)
    };
    let of_rank = |rows| reduce_bands(rows, cols, &band, &|a, b| (a.0.merge(b.0), a.1.merge(b.1)));
    let (dgamma, dbeta): (Vec<_>, Vec<_>) = parts(rows, ranks(problem)).map(of_rank).unzip();
    let format = problem.dtype(tensor::GAMMA).format().expect("weights are floats");
    for (name, sums) in [(tensor::DGAMMA, dgamma), (tensor::DBETA, dbeta)] {
        comparison.expect(name, cols, |col| match &sums[..] {
            [whole] => whole.total(col),
            // Each rank stores its sum before they are added.
            _ => {
                let added =
                    |stored: &dyn Fn(Ball) -> Ball| Sum::of(sums.len(), |rank| stored(sums[rank].total(col))).total();
                added(&|sum| sum).hull(added(&|sum| sum.rounded_to(format)))
            }
        });
    }
}
