//! The roundings to a narrow type that a formula allows. A kernel may make them, or keep more bits.
//!
//! A kernel may also make such a rounding before or after it applies a factor, as FlashAttention rounds its weights
//! before it normalises them. So the error is bounded relative to the value, wherever in its binade that lies.

use std::rc::Rc;

use super::batch::{Batch, Element};
use super::evaluation::Reading;
use super::further::Applied;
use super::reader::Context;
use super::samples::{Noise, Samples};
use crate::budget::{Ball, MEAN_STEP, Tile};
use crate::number::{pow2, reciprocal_of_pow2};
use crate::simd::{count, greater, lesser, vectorised};
use crate::{Dtype, FloatFormat};

/// A float passes unchanged, since the plan adds its rounding. An integer wraps around.
pub(super) fn cast(batch: Rc<Batch>, dtype: Dtype) -> Rc<Batch> {
    let Some((least, span)) = dtype.integer_range().map(|[least, most]| (least, most - least + 1.0)) else {
        return batch;
    };
    let wrapped = |Ball { value, radius }: Ball| {
        let turns =
            |value: f64| if (least..least + span).contains(&value) { 0.0 } else { ((value - least) / span).floor() };
        let is_certain = value.is_finite() && turns(value - radius) == turns(value + radius);
        // A ball is symmetric, so one at the end of the range reaches past it although its value may not.
        if is_certain || turns(value) == 0.0 {
            Ball { value: value - turns(value) * span, radius }
        } else {
            Ball::UNDEFINED
        }
    };
    Rc::new(Batch { balls: batch.balls.map(wrapped), samples: batch.samples.clone() })
}

pub(super) fn may_round(context: &Context, batch: Rc<Batch>, format: FloatFormat) -> Rc<Batch> {
    let (x, len, epsilon) = (&batch.balls, batch.len(), pow2(-(format.fraction_bits() as i32)));
    let most = Tile::of_values(
        len,
        #[inline(always)]
        move |i| {
            let Ball { value, radius } = x.at(i);
            let is_held = ((radius == 0.0) & (format.round(value) == value)) | !value.is_finite();
            // Among the subnormal values the step stops shrinking, but no value loses more than itself.
            let size = value.abs() + radius;
            if is_held { 0.0 } else { lesser(greater(epsilon * size, format.ulp(0.0)) / 2.0, size) }
        },
    );
    if vectorised(|| count(most.values(), |most| most != 0.0)) == 0 {
        return batch;
    }
    let mut balls = Tile::from_fn(len, |i| Ball { value: x.at(i).value, radius: x.at(i).radius + most.at(i).value });
    let limit = format.max() + format.ulp(format.max()) / 2.0;
    let overflows = |ball: Ball| ball.value.is_finite() & ball.is_defined() & (ball.value.abs() >= limit);
    if vectorised(|| count(x.values(), |value| value.abs() >= format.max())) > 0 {
        balls =
            Tile::from_fn(
                len,
                |i| if overflows(x.at(i)) { overflowed(context, balls.at(i), format) } else { balls.at(i) },
            );
    }
    if !context.wants_samples {
        return Rc::new(Batch::unsampled(balls));
    }

    // The RMS error is that of the value's own step, or of the mean step over a binade if that is larger.
    let sizes = Tile::from_fn(
        len,
        #[inline(always)]
        |i| {
            let Ball { value, radius } = x.at(i);
            let (own_step, size) = (format.ulp(value), value.abs() + radius / 4.0);
            let rms = lesser(greater(own_step, MEAN_STEP * epsilon * size) / 12f64.sqrt(), most.at(i).value);
            let steps = lesser(value.abs() * reciprocal_of_pow2(own_step), 2.0 / epsilon);
            Ball { value: rms.copysign(value), radius: steps }
        },
    );
    let noise = context.step.noise();
    let bits = vectorised(|| context.places.bits(noise));
    let mut rounded = Batch::sampled(
        balls,
        #[inline(always)]
        |i| {
            let Ball { value: rms, radius: steps } = sizes.at(i);
            let mut samples = noise.of_rounding(bits[i], rms as f32, steps as f32);
            samples.add(batch.samples_at(i));
            samples
        },
    );
    rounded.forget_samples_of_exact();
    Rc::new(rounded)
}

/// A rounding that a `precision` rule names. Its error is known, so the result lies between the value and the rounded
/// value. That is far tighter than [`may_round`], and shows an error of a small part of one step.
/// `turn` counts the rule's roundings.
pub(super) fn may_apply(context: &Context, batch: &Batch, applied: Applied, turn: usize) -> Batch {
    /// The imagined kernels that make every such rounding, and those that make none.
    const ALWAYS: u32 = 0x00FF;
    const NEVER: u32 = 0xFF00;
    /// So many more take turns to make only one. Where two roundings cancel, no other kernel is sure to show either's
    /// error. The rest choose for each element.
    const SINGLE: usize = 6;
    let first_single = (ALWAYS | NEVER).count_ones();
    let (singles, own) = (((1 << SINGLE) - 1) << first_single, 1 << (turn % SINGLE) << first_single);
    let (noise, format) = (context.step.noise(), applied.format);
    let element = |i: usize| {
        let Element { ball, samples } = batch.at(i);
        if !(ball.is_defined() && ball.value.is_finite()) {
            return Element { ball, samples };
        }
        if ball.value.abs() >= format.max() + format.ulp(format.max()) / 2.0 {
            return Element { ball: overflowed(context, ball, format), samples };
        }
        let x = if batch.samples.is_empty() { ball } else { samples.narrowed(ball) };
        let (low, high) = (x.value - x.radius, x.value + x.radius);
        let either = Ball::spanning(low.min(applied.of(low)), high.max(applied.of(high)));
        if !either.value.is_finite() {
            return Element::UNDEFINED;
        }
        let rounds = noise.bits(context.places.at(i)) & !(NEVER | singles) | ALWAYS | own;
        let sample = |k: usize| {
            let own = x.value + f64::from(samples.0[k]);
            (if rounds >> k & 1 == 1 { applied.of(own) } else { own } - either.value) as f32
        };
        Element { ball: either, samples: if context.wants_samples { Samples::from_fn(sample) } else { Samples::ZERO } }
    };
    let rounded = Batch::of_elements(&(0..batch.len()).map(element).collect::<Vec<_>>());
    if context.wants_samples { rounded } else { Batch::unsampled(rounded.balls) }
}

/// PyTorch gives an infinity, or NaN in a format that has none. A kernel saturates FP8, and may keep a wider type.
fn overflowed(context: &Context, ball: Ball, format: FloatFormat) -> Ball {
    context.evaluation.met_special_value();
    match context.evaluation.reading {
        Reading::AsWritten if format.has_infinity() => Ball::exact(f64::INFINITY.copysign(ball.value)),
        Reading::AsWritten => Ball::exact(f64::NAN),
        Reading::Fused if format.bits() <= 8 => Ball::exact(format.round(ball.value)),
        Reading::Fused => ball,
    }
}

/// An operand may be rounded to TF32 or truncated, so its error may lean toward zero.
pub(super) fn may_use_tf32(context: &Context, batch: &Batch) -> Batch {
    let own = batch.balls.map(|Ball { value, radius }| {
        let is_held = (radius == 0.0 && FloatFormat::TF32.round(value) == value) || !value.is_finite();
        Ball { value, radius: if is_held { 0.0 } else { FloatFormat::TF32.ulp(value) } }
    });
    let balls = batch.balls.zip(&own, |x, own| Ball { value: x.value, radius: x.radius + own.radius });
    if !context.wants_samples {
        return Batch::unsampled(balls);
    }
    let noise = context.step.noise();
    let bits = context.places.bits(noise);
    Batch::sampled(balls, |i| {
        let own = noise.of_arithmetic(bits[i], Noise::arithmetic_size(own.at(i)));
        Samples::from_fn(|k| own.0[k] + batch.samples_at(i).0[k])
    })
}
