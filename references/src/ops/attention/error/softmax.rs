//! The errors of the probabilities and of `lse` that f32 arithmetic causes, before any rounding to a narrow type.
//!
//! A score that is off by a small `e` changes its weight `exp(score - top)` by the fraction `e`. So the absolute errors of
//! the scores are relative errors of the probabilities. Each count below is in roundings to f32, of relative size [`U`].
//! An ULP is two of them.

use super::narrowing::{Narrowing, ROUNDING_VARIANCE};
use super::products::ProductError;
use crate::budget::{Ball, TINY, UNIT_ROUNDOFF as U};
use crate::matrix::Matrix;
use crate::number::elementary::ln;
use crate::ops::attention::context::Context;
use crate::ops::attention::exact::{self, NEGLIGIBLE, Normaliser, Softmax};
use crate::ops::attention::head::{Block, Head};
use crate::ops::keys::param;
use crate::simd::{count_repeats, fold_lanes, greater, sum_pairs, sums_of_pairs, vectorised};

/// Of the scaled product: the scale is rounded to f32, may be merged with log2(e) or the FP8 scales, and is applied.
const PRODUCT_ROUNDINGS: f64 = 3.0;
/// Of the score: the bias is added, and the sum may be converted to base 2.
const SCORE_ROUNDINGS: f64 = 2.0;
/// Of ALiBi's `slope * key`, which a causal kernel may add in place of `-slope * distance`: the product, and the addition.
const ALIBI_ROUNDINGS: f64 = 2.0;

/// Of a capped score, besides the error of `tanh` itself: the division by the cap is two, and the multiplication by it one.
const CAP_ROUNDINGS: f64 = 3.0;
/// A product whose bound is above this may overflow on the way.
const OVERFLOWING_BOUND: f64 = f32::MAX as f64 * U / 2.0;

/// Of a weight: 2 ULP for `exp2`, 2 ULP for the `exp2` that rescales it when the running maximum moves, and one
/// multiplication each by that factor and by the dropout factor or `p_scale`.
const WEIGHT_ROUNDINGS: f64 = 4.0 + 4.0 + 2.0;
/// Of `top - score`: the subtraction, the constant log2(e), and the multiplication by it.
const DISTANCE_ROUNDINGS: f64 = 3.0;
/// Of `top`: a kernel that computes `score * c - top * c` rounds `top * c` for the weight, and again for the old and the
/// new maximum when it rescales.
const TOP_ROUNDINGS: f64 = 3.0;
/// Of the division by the sum of the weights: 1 ULP for a reciprocal, and the multiplication by it.
const DIVISION_ROUNDINGS: f64 = 2.0 + 1.0;

/// `__logf` is right to 2^-21 near 1, which is 8 roundings, and to 3 ULP elsewhere.
const LOG_ROUNDINGS_NEAR_ONE: f64 = 8.0;
const LOG_ROUNDINGS: f64 = 6.0;
/// Of each of `top` and `lse` in `lse = top + log(total)`: one for its own multiplication or addition, and one for the
/// conversion back from base 2.
const LSE_ROUNDINGS: f64 = 2.0;
/// Of `lse` in the backward pass's `exp(score - lse)`: the constant log2(e), the multiplication by it, and the subtraction.
const RECOMPUTATION_ROUNDINGS: f64 = 3.0;

/// A bound on a random error is taken as this many standard deviations. It is a sum of worst cases, which several
/// independent roundings must all reach at once.
const SIGMAS_IN_BOUND: f64 = 3.0;
/// Right kernels disagree about a row in which a score that counts may be off by more than this. Up to here,
/// `e * (1 + e)` bounds `exp(e) - 1` with room to spare.
const WIDEST_SCORE_ERROR: f64 = 0.5;

/// The variance of a random error with this bound.
#[inline(always)]
pub fn variance_within(bound: f64) -> f64 {
    bound * bound * (1.0 / (SIGMAS_IN_BOUND * SIGMAS_IN_BOUND))
}

/// Bounds on the relative error of each probability of a block.
pub struct SoftmaxErrors {
    /// The part that is independent from key to key.
    pub random: Matrix,
    /// The part that may have one sign for all keys.
    pub systematic: Matrix,
    pub rows: Vec<RowErrors>,
}

/// The errors that all probabilities of one query share.
#[derive(Clone, Copy, Default)]
pub struct RowErrors {
    pub lse: Ball,
    /// The largest score. It is worked out only if the problem has the output `max_logit`.
    pub largest: Ball,
    /// The relative error of dividing by the sum of the weights: a bound on its systematic part, and the variance of the rest.
    pub total_error: f64,
    pub total_variance: f64,
    /// The further relative error of probabilities that are recomputed as `exp(score - lse)`.
    pub recomputation_error: f64,
}

/// The probability of the sink, as the backward pass recomputes it from `lse`.
pub fn sink_probability(normaliser: Normaliser, errors: RowErrors) -> Ball {
    let p = normaliser.of_sink;
    let distance = if p > 0.0 { -ln(p) } else { 0.0 };
    let roundings = WEIGHT_ROUNDINGS + DISTANCE_ROUNDINGS * distance;
    Ball { value: p, radius: p * (errors.recomputation_error + U * roundings) + TINY }
}

/// The bound on the relative error of storing a score in the inputs' type, or 0 if that is not allowed.
pub fn storage_error(context: &Context) -> f64 {
    let bound = SIGMAS_IN_BOUND * Narrowing::new(context, 1.0).relative * ROUNDING_VARIANCE.sqrt();
    if context.unfused { bound } else { 0.0 }
}

/// The relative error that a soft cap adds to a score.
pub fn cap_error(fast_math: bool) -> f64 {
    Ball::exact(1.0).tanh(fast_math).radius / 1f64.tanh() + U * CAP_ROUNDINGS
}

/// What the errors of all rows of a head depend on.
#[derive(Clone, Copy)]
struct Model {
    /// Multiplies the products.
    factor: f64,
    shrinkage: f64,
    /// The largest `slope * key` of ALiBi, or 0.
    alibi_size: f64,
    /// From [`storage_error`].
    storage: f64,
}

/// One query's row of each step of the softmax.
#[derive(Clone, Copy)]
struct Row<'a> {
    products: &'a [f64],
    scores: &'a [f64],
    p: &'a [f64],
    normaliser: Normaliser,
}

impl SoftmaxErrors {
    pub fn new(head: &Head, block: &Block, softmax: &Softmax) -> Self {
        let context = head.context;
        let product_error = ProductError::new(context, &head.q, head.k);
        let model = Model {
            factor: exact::score_factor(context),
            shrinkage: product_error.shrinkage,
            alibi_size: exact::alibi_slope(context, head.index)
                .map_or(0.0, |slope| slope.abs() * head.sequence.keys.len() as f64),
            storage: storage_error(context),
        };

        let mut product_bounds = product_error.bounds(&head.q, head.k, block);
        let capped = context
            .settings
            .softcap()
            .map(|cap| model.through_cap(cap, context.fast_math, &softmax.products, &mut product_bounds));
        let (products, wants_largest) = (
            capped.as_ref().unwrap_or(&softmax.products),
            context.settings.problem.get(param::MAX_LOGIT).is_some_and(|it| it != "none"),
        );
        let [mut random, mut systematic] = [(); 2].map(|()| Matrix::zeros(softmax.p.rows, softmax.p.cols));
        let mut rows = Vec::new();
        for (index, (query, &normaliser)) in block.queries.clone().zip(&softmax.rows).enumerate() {
            let [products, scores, p] = [products, &softmax.scores, &softmax.p].map(|step| step.row(index));
            let row = Row { products, scores, p, normaliser };
            if let Some(known) = block.known.as_ref().map(|known| known[index]) {
                model.write_random(row, product_bounds.row(index), random.row_mut(index));
                model.write_systematic(row, known.mean_product, systematic.row_mut(index));
                rows.push(known.errors);
                continue;
            }
            let errors = vectorised(
                #[inline(always)]
                || model.row_errors(row, product_bounds.row(index), random.row_mut(index), systematic.row_mut(index)),
            );
            let sees_special_key = || {
                block.keys.clone().zip(scores).any(|(key, &score)| !head.k.finite[key] && score != f64::NEG_INFINITY)
            };
            let is_spoilt = head.sees_special_value && (context.settings.backward || sees_special_key());
            let lse = errors.lse.undefined_if(is_spoilt || !head.q.finite[query]);
            let largest = if wants_largest { model.largest_score(row, random.row(index)) } else { Ball::UNDEFINED };
            rows.push(RowErrors { lse, largest: largest.undefined_if(!lse.is_defined()), ..errors });
        }
        Self { random, systematic, rows }
    }
}

impl Model {
    /// Restates the products and their bounds as they count after a soft cap. The cap passes an error on by its slope, taken where
    /// that is steepest within the error, and adds the error of `tanh`.
    fn through_cap(self, cap: f64, fast_math: bool, products: &Matrix, bounds: &mut Matrix) -> Matrix {
        let (mut weighed, per_cap) = (products.clone(), self.factor.abs() / cap);
        let of_tanh = cap_error(fast_math);
        for (product, bound) in weighed.data.iter_mut().zip(&mut bounds.data) {
            let least = (product.abs() * (1.0 - self.shrinkage - self.storage) - *bound).max(0.0);
            let (slope, capped) = (1.0 - (least * per_cap).tanh().powi(2), (product.abs() * per_cap).tanh());
            let own = if capped > 0.0 { of_tanh * capped / per_cap } else { 0.0 };
            *bound = if *bound > OVERFLOWING_BOUND { f64::INFINITY } else { *bound * slope + own };
            *product *= slope;
        }
        weighed
    }

    /// Any key whose score may come out highest can give the largest.
    fn largest_score(self, row: Row, random: &[f64]) -> Ball {
        let (largest, keys) = (row.normaliser.largest, row.scores.iter().zip(row.products).zip(random));
        let reach =
            keys.map(|((score, product), error)| score + error + self.shrinkage * (product * self.factor).abs());
        let radius = reach.fold(largest, f64::max) - largest;
        // A key far below the sink has no weight, and so its error was not worked out.
        let is_known = largest.is_finite() && largest > row.normaliser.top - NEGLIGIBLE;
        if is_known { Ball { value: largest, radius } } else { Ball::UNDEFINED }
    }

    /// Writes the two errors of each probability of a row, and returns the errors that they share.
    #[inline(always)]
    fn row_errors(self, row: Row, product_bounds: &[f64], random: &mut [f64], systematic: &mut [f64]) -> RowErrors {
        let Normaliser { top, total, of_sink, .. } = row.normaliser;
        if !top.is_finite() {
            return RowErrors {
                lse: Ball::exact(row.normaliser.lse()).undefined_if(top.is_nan()),
                ..RowErrors::default()
            };
        }
        let mean_product = self.factor * sum_pairs(row.p, row.products, |p, product| p * product);
        let keys = self.write_random(row, product_bounds, random) as f64;
        self.write_systematic(row, mean_product, systematic);

        // The sum of the weights has the bound of any f32 sum, in which equal terms share their error. Weights below half
        // an ULP of the sum are lost whole if they come after a key that dwarfs them.
        let equal = count_repeats(row.p, 1) as f64;
        let of_additions = U * (2.0 * keys.sqrt() + equal / 2.0);
        let absorbed = fold_lanes(row.p, |p| if p < U { p } else { 0.0 }, |a, b| a + b);
        // A sink does not shrink with the products, and may lie as far below the top as any key.
        let sink_error = U * (WEIGHT_ROUNDINGS + TOP_ROUNDINGS * top.abs()) + self.shrinkage * mean_product.abs();
        let of_sink =
            if of_sink > 0.0 { of_sink * (sink_error - U * DISTANCE_ROUNDINGS * ln(of_sink * total)) } else { 0.0 };
        let of_weights = sum_pairs(row.p, systematic, |p, error| p * error) + of_sink;
        let total_error = of_weights + absorbed + of_additions + U * DIVISION_ROUNDINGS;

        // The random errors move that sum too. Twice the root of their squared bounds is six standard deviations.
        let [worst, squares] = sums_of_pairs(row.p, random, |p, error| [p * error, (p * error).powi(2)]);
        let of_scores = worst.min(2.0 * squares.sqrt() + worst * equal / keys);
        // The shrinkage that all products share cancels in `p`, but not in `lse`.
        let of_shrinkage = self.shrinkage * mean_product.abs();
        let lse = row.normaliser.lse();
        let of_log = U * (LOG_ROUNDINGS_NEAR_ONE + LOG_ROUNDINGS * ln(total) + LSE_ROUNDINGS * (top.abs() + lse.abs()));
        let radius = total_error + of_scores + of_shrinkage + of_log;

        let too_wide = fold_lanes(random, |error| error, greater) > WIDEST_SCORE_ERROR;
        RowErrors {
            lse: Ball { value: lse, radius }.undefined_if(too_wide),
            largest: Ball::UNDEFINED,
            total_error,
            total_variance: variance_within(squares.sqrt()),
            // The backward pass forms the products anew, and they may shrink by another amount than those behind `lse`.
            recomputation_error: radius + of_shrinkage + U * RECOMPUTATION_ROUNDINGS * lse.abs(),
        }
    }

    /// Writes the errors that come from each score, and counts the keys whose weight may be above zero.
    #[inline(always)]
    fn write_random(self, row: Row, product_bounds: &[f64], random: &mut [f64]) -> usize {
        let mut keys = 0;
        for (((random, &score), product), bound) in
            random.iter_mut().zip(row.scores).zip(row.products).zip(product_bounds)
        {
            let scaled = product * self.factor;
            let roundings =
                PRODUCT_ROUNDINGS * scaled.abs() + SCORE_ROUNDINGS * score.abs() + ALIBI_ROUNDINGS * self.alibi_size;
            // Unfused kernels store the product, and store the score too if something is added.
            let stored = scaled.abs() + if score == scaled { 0.0 } else { score.abs() };
            let error = bound * self.factor.abs() + U * roundings + self.storage * stored;
            // For a hidden key the left side is NaN.
            let counts = score + error > row.normaliser.top - NEGLIGIBLE;
            *random = if counts { error * (1.0 + error) } else { 0.0 };
            keys += usize::from(counts);
        }
        keys
    }

    /// Writes the errors that come from the exponential and from truncating matrix cores.
    #[inline(always)]
    fn write_systematic(self, row: Row, mean_product: f64, systematic: &mut [f64]) {
        let top = row.normaliser.top;
        for (((systematic, &p), score), product) in systematic.iter_mut().zip(row.p).zip(row.scores).zip(row.products) {
            let roundings = WEIGHT_ROUNDINGS + DISTANCE_ROUNDINGS * (top - score) + TOP_ROUNDINGS * top.abs();
            // A core shrinks all products alike, and a softmax sees only the differences between them.
            let of_shrinkage = self.shrinkage * (product * self.factor - mean_product).abs();
            *systematic = if p > 0.0 { U * roundings + of_shrinkage } else { 0.0 };
        }
    }
}
