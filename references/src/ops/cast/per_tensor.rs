//! Delayed and current scaling: one scale for the whole tensor.

use super::{Cast, Source};
use crate::budget::{Ball, Tile};
use crate::ops::in_f32;
use crate::simd::{fold_lanes, greater, vectorised};
use crate::verdict::Sheet;
use crate::{Fp8Flavour, Tensors};

/// The least and the most that the largest magnitude can be. NaNs do not count.
#[derive(Clone, Copy, Default)]
struct Amax {
    low: f64,
    high: f64,
}

impl Amax {
    fn add(&mut self, values: &Tile) {
        let bounds = values.map(|ball| Ball {
            value: if ball.is_defined() { ball.value.abs() - ball.radius } else { 0.0 },
            radius: if ball.is_defined() { ball.value.abs() + ball.radius } else { f64::INFINITY },
        });
        let largest = |values: &[f64]| vectorised(|| fold_lanes(values, |value| greater(value, 0.0), greater));
        *self = self.merge(Self { low: largest(bounds.values()), high: largest(bounds.radii()) });
    }

    fn merge(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.max(other.high) }
    }

    /// The allowed amax that is nearest to what one candidate returned.
    fn nearest_returned(self, own: &Sheet) -> Option<f64> {
        own.returned("amax").map(|amax| amax.value(0).max(in_f32(self.low)).min(in_f32(self.high)))
    }

    fn mark(self, sheet: &Sheet) {
        for own in sheet.each() {
            let bounded = in_f32(self.high).is_finite();
            let nearest = || Ball::exact(self.nearest_returned(&own).unwrap_or_default());
            own.expect("amax", 1, |_| if bounded { Ball::spanning(self.low, self.high) } else { nearest() });
        }
    }
}

pub(super) fn mark(cast: &Cast, inputs: &Tensors, sheet: &Sheet, source: &impl Source) {
    if cast.problem.choice("recipe") == "delayed" {
        return mark_data(cast, sheet, source, Ball::exact(inputs["scale"].value(0))).mark(sheet);
    }
    let amax = cast.walk(sheet, source, None, Amax::default, Amax::add, Amax::merge);
    amax.mark(sheet);
    let scale = |amax| computed_scale(cast, amax, f32::MAX.into());
    if amax.low == amax.high {
        mark_data(cast, sheet, source, Ball::exact(scale(in_f32(amax.low))));
        return;
    }
    // A fused op's amax is itself rounded, and the data must fit the one that was returned.
    for own in sheet.each() {
        let (least, most) = (scale(in_f32(amax.high)), scale(in_f32(amax.low)));
        let either = Ball::spanning(least, most).undefined_if(amax.low == 0.0 || in_f32(amax.high).is_infinite());
        mark_data(cast, &own, source, amax.nearest_returned(&own).map_or(either, |amax| Ball::exact(scale(amax))));
    }
}

/// The scale that maps `amax` to the format's maximum. `cap` replaces one that overflows.
pub(super) fn computed_scale(cast: &Cast, amax: f64, cap: f64) -> f64 {
    let amax = amax.max(in_f32(cast.problem.number("amax_epsilon")));
    if amax == 0.0 || amax.is_infinite() {
        return 1.0;
    }
    let scale = in_f32(cast.dtype().max_value() / amax);
    let scale = if scale.is_infinite() { cap } else { scale } as f32;
    if cast.problem.flag("pow2") { f32::from_bits(scale.to_bits() & 0xFF80_0000) } else { scale }.into()
}

/// What goes into the cast. An exact value is multiplied in f32, as the recipe says.
#[inline(always)]
pub(super) fn scaled(value: Ball, scale: Ball, fnuz: bool) -> Ball {
    let exact = (value.radius == 0.0) & (scale.radius == 0.0);
    let product = if exact { Ball::exact(in_f32(value.value * scale.value)) } else { value.then_times(scale) };
    // FNUZ casts differ on infinity: some saturate, and some give NaN.
    product.undefined_if(fnuz & in_f32(product.value).is_infinite())
}

fn mark_data(cast: &Cast, sheet: &Sheet, source: &impl Source, scale: Ball) -> Amax {
    let inverse = Ball::spanning(1.0 / (scale.value + scale.radius), 1.0 / (scale.value - scale.radius));
    let inverse = if scale.value.is_nan() { scale } else { inverse };
    sheet.expect("scale_inv", 1, |_| inverse.undefined_if(!scale.is_defined()));
    let fnuz = cast.dtype().fp8_flavour() == Some(Fp8Flavour::Fnuz);
    let scale_tile = |values: Tile| {
        values.map(
            #[inline(always)]
            |value| scaled(value, scale, fnuz),
        )
    };
    cast.walk(sheet, source, Some(&scale_tile), Amax::default, Amax::add, Amax::merge)
}
