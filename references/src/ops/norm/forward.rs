//! The reference of a norm's forward pass.

use std::cell::Cell;

use rayon::prelude::*;

use super::{applied_gamma, averaged, is_layernorm};
use crate::budget::{Ball, Sketch, Sum, TILE, Tile, UNIT_ROUNDOFF, for_bands, spans};
use crate::ops::cast::{self, Cast, Values};
use crate::ops::keys::{param, tensor};
use crate::ops::{in_f32, matrix_dims};
use crate::simd::{largest, vectorised};
use crate::verdict::Comparison;
use crate::{Dtype, Problem, Tensor, Tensors};

#[derive(Clone, Copy)]
pub struct Statistics {
    pub mu: Ball,
    pub rsigma: Ball,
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

pub fn statistics(x: &Tensor, problem: &Problem, eps: f64) -> Vec<Statistics> {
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
        let variance = averaged(problem, &squares) + Ball { value: 0.0, radius: mu.radius * mu.radius };
        // Given an infinity, one way of summing squares gives infinity and another NaN.
        let rsigma = variance.rsqrt_after_adding(eps).undefined_if(variance.value.is_infinite());
        Statistics { mu, rsigma, widest: widest.get().sqrt() }
    };
    (0..rows).into_par_iter().with_min_len((1 << 14) / cols + 1).map(of_row).collect()
}

pub fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let x = &inputs[tensor::X];
    let Some(residual) = inputs.get(tensor::RESIDUAL) else { return compare_norm(problem, inputs, x, comparison) };
    let sum = |i| in_f32(x.value(i) + residual.value(i));
    comparison.expect(tensor::RESIDUAL_OUT, x.len(), |i| Ball::exact(sum(i)).or_flushed());
    // Some kernels normalise the sum as they stored it, and others the f32 that they still hold. A kernel that fits
    // neither is compared with the one that it is closer to.
    let [stored, held] = [x.dtype(), Dtype::F32].map(|dtype| Tensor::from_fn(dtype, x.shape(), sum));
    for own in comparison.per_candidate() {
        let distance = |sum: &Tensor| {
            let rehearsal = own.rehearse(|own| compare_norm(problem, inputs, sum, own));
            let failed = rehearsal.outputs.iter().filter(|(verdict, _)| verdict.fault.is_some());
            failed.map(|(verdict, _)| verdict.share.max(1.0)).fold(0.0, f64::max)
        };
        let from_stored = if x.dtype() == Dtype::F32 { 0.0 } else { distance(&stored) };
        let is_held = from_stored > 0.0 && distance(&held) < from_stored;
        compare_norm(problem, inputs, if is_held { &held } else { &stored }, &own);
    }
}

/// Compares the norm of `x`, which stands in for the input of that name.
fn compare_norm(problem: &Problem, inputs: &Tensors, x: &Tensor, comparison: &Comparison) {
    let (rows, cols) = matrix_dims(problem);
    let beta = |(col, len)| inputs.get(tensor::BETA).map_or_else(|| Tile::zeros(len), |beta| beta.tile(col, len));
    let beta: Vec<_> = spans(0..cols).map(beta).collect();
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
