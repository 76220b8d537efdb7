//! The errors of `delta` and of `ds = p * (dropout * dp - delta)`.

use super::narrowing::{Narrowing, ROUNDING_VARIANCE};
use super::output::OutputRow;
use super::products::ProductError;
use super::softmax::{SoftmaxErrors, variance_within};
use super::sums::Weights;
use crate::FloatFormat;
use crate::budget::{Ball, Noisy, UNIT_ROUNDOFF};
use crate::matrix::Matrix;
use crate::ops::attention::context::StoredP;
use crate::ops::attention::exact::Dropout;
use crate::ops::attention::head::{Block, Head};
use crate::ops::attention::panel::Panel;
use crate::simd::{fold_lanes, greater, sum_pairs, vectorised, vectorised_into};

/// The f32 roundings of `scale * ds`: the dropout factor, the subtraction, and the multiplications by `p` and the scale.
const DS_ROUNDINGS: f64 = 4.0;
/// Unfused kernels store `dp` in the inputs' type, and then its product with `p`.
pub const UNFUSED_STORES: f64 = 2.0;
/// Two values of `o` count as having the same rounding error if they differ by less than this fraction of a step. The
/// correlation of their errors, 1 - 6x(1 - x) at a distance of x steps, has fallen to zero by then.
const ALIKE_OUTPUTS: f64 = 1.0 / 4.0;

/// One query's `delta`. A kernel forms it from the rounded `o`, so it is far noisier than the `dp` beside it.
#[derive(Clone, Copy)]
pub struct Delta {
    /// It is undefined if the query's gradients are.
    pub ball: Ball,
    pub noise: f64,
    /// The fraction of the channels of `o` that round like those of the neighbouring query.
    pub like_neighbour: f64,
    /// The chance that two of the query's probabilities have the same rounding error.
    pub coherence: f64,
}

/// The steps of one block that `ds` is made from.
pub struct Steps<'a> {
    pub p: &'a Matrix,
    pub p_errors: &'a SoftmaxErrors,
    pub dropout: &'a Dropout,
    /// The probabilities after dropout.
    pub kept_p: &'a Weights,
    pub o: &'a [OutputRow],
    /// `do`.
    pub upstream: &'a Panel,
    pub dp: &'a Matrix,
    pub deltas: &'a [f64],
    /// Those of the soft cap, if they multiply `ds`.
    pub slopes: Option<&'a Matrix>,
}

/// What the errors of all rows of a head depend on.
#[derive(Clone, Copy)]
struct Model {
    scale: f64,
    dp_error: ProductError,
    /// How often `dp` may be rounded to the inputs' type.
    dp_stores: f64,
    stored_p: StoredP,
    format: FloatFormat,
    /// For `p` and `dp`, for `scale * ds`, and for `o` in units of `o_unit`.
    narrowing: Narrowing,
    ds_narrowing: Narrowing,
    o_narrowing: Narrowing,
    o_unit: f64,
    /// The reciprocal of the soft cap, or 0.
    per_cap: f64,
}

/// Adds its errors to `scale * ds`. The noise of `delta` becomes the error that the weights of a row share.
pub fn score_gradient_weights(head: &Head, block: &Block, steps: &Steps, scaled_ds: Matrix) -> (Weights, Vec<Delta>) {
    let (context, scale) = (head.context, head.context.settings.scale());
    let (problem, is_fp8) = (context.settings.problem, context.settings.is_fp8());
    let model = Model {
        scale,
        dp_error: ProductError::new(context, steps.upstream, head.v),
        dp_stores: if context.unfused { UNFUSED_STORES } else { 0.0 },
        stored_p: context.stored_p,
        format: context.settings.problem.dtype("q").format().expect("`q` has a floating-point type"),
        narrowing: Narrowing::between_steps(context),
        ds_narrowing: Narrowing::of_score_gradients(context),
        o_narrowing: Narrowing::of(context, problem.dtype("saved"), 1.0),
        o_unit: context.fp8_scale("o_scale_inv").abs(),
        per_cap: steps.slopes.and(context.settings.softcap()).map_or(0.0, f64::recip),
    };
    let dp_bounds = model.dp_error.bounds(steps.upstream, head.v, block);
    let [mut radii, mut variances, mut shared] = [(); 3].map(|()| Matrix::zeros(scaled_ds.rows, scaled_ds.cols));
    let (mut deltas, ones) = (Vec::new(), vec![1.0; scaled_ds.cols]);
    for (row, query) in block.queries.clone().enumerate() {
        let delta = block.known.as_ref().map(|known| known[row].delta).unwrap_or_else(|| {
            let of_o = model.delta_from_o(steps, row, steps.upstream.values().row(query));
            model.with_probability_errors(of_o, steps, row, dp_bounds.row(row))
        });
        let errors = [&mut radii, &mut variances, &mut shared].map(|plane| plane.row_mut(row));
        let slopes = steps.slopes.map_or(&ones[..], |slopes| slopes.row(row));
        model.write_ds_errors(steps, row, [scaled_ds.row(row), dp_bounds.row(row), slopes], delta, errors);

        // `ds` must fit the narrow type both with and without the scale.
        let largest = vectorised(
            #[inline(always)]
            || fold_lanes(scaled_ds.row(row), f64::abs, |largest, size| greater(size, largest)),
        );
        let limit = if is_fp8 { model.ds_narrowing.largest } else { model.narrowing.largest * scale.abs().min(1.0) };
        let overflows = largest > limit;
        let undefined = overflows || !steps.upstream.finite[query] || !steps.p_errors.rows[row].lse.is_defined();
        deltas.push(Delta { ball: delta.ball.undefined_if(undefined), ..delta });
    }
    (Weights { values: scaled_ds, radii, variances, shared: Some(shared), narrowing: model.ds_narrowing }, deltas)
}

impl Model {
    #[inline(always)]
    fn dp_radius(self, dp: f64, bound: f64) -> f64 {
        bound + self.dp_error.shrinkage * dp.abs()
    }

    #[inline(always)]
    fn dp_variance(self, dp: f64) -> f64 {
        self.dp_stores * self.narrowing.variance(dp.abs())
    }

    /// What storing a probability adds to its variance, if it has this relative error before.
    #[inline(always)]
    fn variance_of_storing(self, p: f64, error: f64) -> f64 {
        match self.stored_p {
            StoredP::No => 0.0,
            StoredP::Unknown => self.narrowing.variance(p),
            // The reference has rounded it too. Near a tie the kernel may have gone the other way, half of the time.
            StoredP::Yes => (self.format.round(p * (1.0 + error)) - self.format.round(p * (1.0 - error))).powi(2) / 2.0,
        }
    }

    /// `delta` with the errors of the sum `sum(o * do)` and of the rounding of `o`.
    fn delta_from_o(self, steps: &Steps, row: usize, upstream: &[f64]) -> Delta {
        let OutputRow { channels, terms } = &steps.o[row];
        let neighbour = &steps.o[if row == 0 { 1.min(steps.o.len() - 1) } else { row - 1 }].channels;
        let (value, coherence) = (steps.deltas[row], terms.coherence());
        let of_sum = self.dp_error.per_size + self.dp_error.shrinkage;
        let (mut radius, mut variance, mut alike) = (0.0, 0.0, 0.0);
        for ((o, neighbour), upstream) in channels.iter().zip(neighbour).zip(upstream) {
            let size = o.ball.value.abs();
            let step = self.o_narrowing.known_step((size + o.noise) / self.o_unit) * self.o_unit;
            let loss = self.o_narrowing.loss(size / self.o_unit) * self.o_unit;
            // In a flat row the errors of all channels of `o` have one sign, and rounding `o` may double them. In other
            // rows they are independent.
            radius += upstream.abs() * (of_sum * size + loss + 2.0 * coherence * o.ball.radius);
            variance += upstream.powi(2) * (step * step * ROUNDING_VARIANCE + variance_within(o.ball.radius));
            alike += f64::from((o.ball.value - neighbour.ball.value).abs() < ALIKE_OUTPUTS * step);
        }
        variance += terms.class_variance() * value * value;
        let most = self.o_narrowing.largest * self.o_unit;
        let defined = channels.iter().all(|o| o.ball.is_defined() && o.ball.value.abs() <= most);
        let (ball, noise) = if defined { (Ball { value, radius }, variance.sqrt()) } else { (Ball::UNDEFINED, 0.0) };
        Delta { ball, noise, like_neighbour: alike / channels.len() as f64, coherence }
    }

    /// `delta` is also `sum(kept_p * dp)`. So the errors of the probabilities reach it, whether a kernel sums it in that
    /// way or takes it from `o`.
    fn with_probability_errors(self, delta: Delta, steps: &Steps, row: usize, dp_bounds: &[f64]) -> Delta {
        let Weights { values, radii, variances, .. } = steps.kept_p;
        let [p, p_radii, p_variances, dp] = [values, radii, variances, steps.dp].map(|plane| plane.row(row));
        let (radius, variance) = vectorised(
            #[inline(always)]
            move || {
                let radius = sum_pairs(p_radii, dp, |radius, dp| radius * dp.abs())
                    + sum_pairs(p, dp_bounds, |p, bound| p * bound)
                    + sum_pairs(p, dp, |p, dp| p * self.dp_radius(dp, 0.0));
                let of_stores =
                    if self.dp_stores > 0.0 { sum_pairs(p, dp, |p, dp| p * p * self.dp_variance(dp)) } else { 0.0 };
                (radius, sum_pairs(p_variances, dp, |variance, dp| variance * dp * dp) + of_stores)
            },
        );
        let ball = Ball { radius: delta.ball.radius + radius, ..delta.ball };
        Delta { ball, noise: (delta.noise.powi(2) + variance).sqrt(), ..delta }
    }

    /// Writes one row of the radii, the variances and the shared errors of `scale * ds`.
    fn write_ds_errors(
        self,
        steps: &Steps,
        row: usize,
        [scaled_ds, dp_bounds, slopes]: [&[f64]; 3],
        delta: Delta,
        [radii, variances, shared]: [&mut [f64]; 3],
    ) {
        let SoftmaxErrors { systematic, random, rows } = steps.p_errors;
        let [p, systematic, random, dp] = [steps.p, systematic, random, steps.dp].map(|plane| plane.row(row));
        let (dropout, of_row) = (steps.dropout.row(row), rows[row].recomputation_error + DS_ROUNDINGS * UNIT_ROUNDOFF);
        // The slope is `1 - tanh^2`, so it has twice the error of `tanh`, and two roundings of its own.
        let slope_error = if self.per_cap > 0.0 { 2.0 * (self.dp_error.shrinkage + UNIT_ROUNDOFF) } else { 0.0 };
        // The size of the factor beside `p`.
        let difference = move |key: usize| (dropout[key] * dp[key] - delta.ball.value).abs();
        vectorised_into(
            radii,
            #[inline(always)]
            move |radii| {
                for key in 0..radii.len() {
                    // `p` may itself pass through the narrow type first, where f16 loses the small ones.
                    let p_radius = p[key] * (systematic[key] + of_row) + self.narrowing.loss(p[key]);
                    let difference_radius = dropout[key] * self.dp_radius(dp[key], dp_bounds[key]) + delta.ball.radius;
                    let of_slope = p[key] * difference(key) * (slope_error + 2.0 * self.per_cap * random[key]);
                    let radius = self.scale.abs()
                        * (slopes[key] * (p[key] * difference_radius + p_radius * difference(key)) + of_slope);
                    let radius = if delta.ball.is_defined() { radius } else { 0.0 };
                    radii[key] = self.ds_narrowing.rounded_radius(scaled_ds[key].abs(), radius);
                }
            },
        );
        vectorised_into(
            variances,
            #[inline(always)]
            move |variances| {
                for key in 0..variances.len() {
                    let p_variance = self.variance_of_storing(p[key], systematic[key] + random[key] + of_row)
                        + variance_within(p[key] * random[key]);
                    let of_p = difference(key).powi(2) * p_variance;
                    let of_dp = (p[key] * dropout[key]).powi(2) * self.dp_variance(dp[key]);
                    let of_rounding = self.ds_narrowing.variance(scaled_ds[key].abs());
                    variances[key] = (self.scale * slopes[key]).powi(2) * (of_p + of_dp) + of_rounding;
                }
            },
        );
        shared
            .iter_mut()
            .zip(p)
            .zip(slopes)
            .for_each(|((shared, p), slope)| *shared = self.scale * p * slope * delta.noise);
    }
}

/// Restates the errors of `ds` for sums over the queries. Each query has its own `delta`, so the noise of `delta` is
/// independent from term to term in such a sum. It stays shared only as far as neighbouring queries have the same `o`.
pub fn for_sums_over_queries(mut ds: Weights, deltas: &[Delta]) -> Weights {
    let shared = ds.shared.as_mut().expect("`ds` has the noise of `delta`");
    for (row, delta) in deltas.iter().enumerate() {
        let keys = ds.variances.row_mut(row).iter_mut().zip(shared.row_mut(row));
        let still_shared = delta.like_neighbour.sqrt();
        vectorised(
            #[inline(always)]
            move || {
                for (variance, shared) in keys {
                    *variance += *shared * *shared;
                    *shared *= still_shared;
                }
            },
        );
    }
    ds
}

/// The channels of a gradient, which a kernel may multiply by the scale and the dropout factor after the sum. Each of
/// the two is rounded to f32 and then applied, which makes four roundings or 2 ULP.
pub fn scaled_last(mut channels: Vec<Noisy>, defined: bool) -> Vec<Noisy> {
    for sum in &mut channels {
        *sum = if defined { Noisy { ball: sum.ball.within_ulps(2.0), ..*sum } } else { Noisy::UNDEFINED };
    }
    channels
}
