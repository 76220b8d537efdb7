//! Delayed and current scaling: one scale for a whole tensor, or for each group.

use std::ops::Range;

use super::{Cast, Source};
use crate::budget::{Ball, Tile, reduce_bands, spans};
use crate::ops::in_f32;
use crate::ops::keys::{param, tensor};
use crate::ops::scaling::Recipe;
use crate::simd::{fold_lanes, greater, vectorised};
use crate::verdict::Comparison;
use crate::{Dtype, Fp8Flavour, Problem, Tensors};

/// The least and the most that the largest magnitude can be. NaNs do not count.
#[derive(Clone, Copy, Default)]
pub struct Amax {
    pub low: f64,
    pub high: f64,
}

impl Amax {
    #[inline(always)]
    pub fn of(ball: Ball) -> Self {
        let (low, high) = (greater(ball.value.abs() - ball.radius, 0.0), greater(ball.value.abs() + ball.radius, 0.0));
        if ball.is_defined() { Self { low, high } } else { Self { low: 0.0, high: f64::INFINITY } }
    }

    pub fn add(&mut self, values: &Tile) {
        let bounds = values.map(|ball| Ball { value: Self::of(ball).low, radius: Self::of(ball).high });
        let largest = |values: &[f64]| vectorised(|| fold_lanes(values, |value| value, greater));
        *self = self.merge(Self { low: largest(bounds.values()), high: largest(bounds.radii()) });
    }

    #[inline(always)]
    pub fn merge(self, other: Self) -> Self {
        Self { low: greater(self.low, other.low), high: greater(self.high, other.high) }
    }

    /// Compares one element of the output `name`, and gives the amax that a candidate's scale must come
    /// from: the allowed one nearest to what it returned.
    pub fn compare(self, own: &Comparison, name: &str, index: usize) -> Self {
        let (low, high) = (in_f32(self.low), in_f32(self.high));
        let Some(returned) = own.returned(name) else { return Self { low, high } };
        let nearest = returned.value(index).max(low).min(high);
        let expected = if high.is_finite() { Ball::spanning(self.low, self.high) } else { Ball::exact(nearest) };
        own.checker(&[name]).expect(index, &Tile::from_fn(1, |_| expected));
        Self { low: nearest, high: nearest }
    }
}

pub(super) fn compare(cast: &Cast, inputs: &Tensors, comparison: &Comparison, source: &impl Source) {
    for (group, rows) in cast.groups().into_iter().enumerate() {
        // Compares the data under one scale, and gathers the amax on the way.
        let compare_data = |comparison: &Comparison, scale: Ball| {
            comparison.checker(&[tensor::SCALE_INV]).expect(group, &Tile::from_fn(1, |_| reciprocal(scale)));
            let band = |rows: Range<usize>| {
                let mut amax = Amax::default();
                cast.walk(comparison, rows, |row, col, len| {
                    let values = source(row, col, len);
                    amax.add(&values);
                    scaled(&values, |_| scale, cast.dtype())
                });
                amax
            };
            reduce_bands(rows.clone(), cast.cols, &band, &Amax::merge)
        };
        if cast.recipe() == Recipe::Delayed {
            let stated = Some(in_f32(cast.problem[param::SCALE])).filter(|&scale| scale != 0.0).unwrap_or(1.0);
            let amax = compare_data(
                comparison,
                Ball::exact(inputs.get(tensor::SCALE).map_or(stated, |scale| scale.value(group))),
            );
            comparison.per_candidate().for_each(|own| _ = amax.compare(&own, tensor::AMAX, group));
            continue;
        }
        let band = |rows: Range<usize>| {
            let mut amax = Amax::default();
            rows.for_each(|row| spans(0..cast.cols).for_each(|(col, len)| amax.add(&source(row, col, len))));
            amax
        };
        let amax = reduce_bands(rows.clone(), cast.cols, &band, &Amax::merge);
        let scales: Vec<_> = comparison
            .per_candidate()
            .map(|own| {
                scale_range(cast.problem, cast.dtype(), amax.compare(&own, tensor::AMAX, group), f32::MAX.into())
            })
            .collect();
        // A fused op's amax is itself rounded, so candidates may differ in their scales.
        if scales.iter().all(|&scale| scale == scales[0]) {
            compare_data(comparison, scales[0]);
        } else {
            comparison.per_candidate().zip(scales).for_each(|(own, scale)| _ = compare_data(&own, scale));
        }
    }
}

/// Every scale that maps such an amax to the format's maximum. `cap` replaces one that overflows.
pub fn scale_range(problem: &Problem, dtype: Dtype, amax: Amax, cap: f64) -> Ball {
    let floor = in_f32(problem[param::AMAX_EPSILON]);
    let [low, high] = [amax.low, amax.high].map(|amax| in_f32(amax).max(floor));
    let scale = |amax: f64| {
        if amax == 0.0 || amax.is_infinite() {
            return 1.0;
        }
        let scale = in_f32(dtype.max_value() / amax);
        let scale = if scale.is_infinite() { cap } else { scale } as f32;
        if problem[param::POW2] { f32::from_bits(scale.to_bits() & 0xFF80_0000) } else { scale }.into()
    };
    // The rule jumps to 1 at both ends.
    Ball::hull(Ball::exact(scale(high)), Ball::exact(scale(low)))
        .undefined_if(low != high && (low == 0.0 || high.is_infinite()))
}

/// A correctly rounded reciprocal, once the output's own rounding is applied.
pub fn reciprocal(scale: Ball) -> Ball {
    let inverse = Ball::spanning(1.0 / (scale.value + scale.radius), 1.0 / (scale.value - scale.radius));
    if scale.value.is_nan() { scale } else { inverse.undefined_if(!scale.is_defined()) }
}

/// What goes into the cast to `dtype`. An exact value is multiplied in f32, as the recipes say.
#[inline(always)]
pub fn scaled(values: &Tile, scale: impl Fn(usize) -> Ball, dtype: Dtype) -> Tile {
    let fnuz = dtype.fp8_flavour() == Some(Fp8Flavour::Fnuz);
    let nan = if dtype == Dtype::E2m1 { dtype.max_value() } else { f64::NAN };
    Tile::from_fn(
        values.values().len(),
        #[inline(always)]
        |i| {
            let (value, scale) = (values.at(i), scale(i));
            let exact = (value.radius == 0.0) & (scale.radius == 0.0);
            let product = if exact { Ball::exact(in_f32(value.value * scale.value)) } else { value.then_times(scale) };
            let product = Ball { value: if product.value.is_nan() { nan } else { product.value }, ..product };
            // FNUZ casts differ on infinity: some saturate, and some give NaN.
            product.undefined_if(fnuz & in_f32(product.value).is_infinite())
        },
    )
}
