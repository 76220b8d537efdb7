//! Functions whose result jumps at a threshold: comparisons, rounding to a grid, and choosing between two values.
//!
//! Where an argument's error can cross the threshold, a kernel may be on either side. The ball then holds both sides,
//! and so do the samples, however unlikely the crossing is.

use super::batch::{Batch, Element};
use super::further::Applied;
use super::graph::Function;
use super::reader::Context;
use super::samples::{SAMPLES, Samples};
use crate::budget::{Ball, Tile};
use crate::simd::vectorised;

/// At least this many samples take the other side. Their RMS is then a quarter of the jump, so the jump is in reach.
const LEAST_CROSSING: usize = 2;

/// For a function of one argument, `b` is `a` again.
pub(super) fn apply(context: &Context, function: Function, a: &Batch, b: &Batch) -> Batch {
    let truth = |holds: bool| f64::from(u8::from(holds));
    let on_bits = |operation: fn(i64, i64) -> i64| move |x: f64, y: f64| operation(x as i64, y as i64) as f64;
    match function {
        Function::Floor => of_one(context, a, &f64::floor),
        Function::Trunc => of_one(context, a, &f64::trunc),
        Function::Round => of_one(context, a, &f64::round_ties_even),
        Function::Less => compare(context, a, b, &|difference| truth(difference < 0.0)),
        Function::LessEqual => compare(context, a, b, &|difference| truth(difference <= 0.0)),
        Function::Equal => compare(context, a, b, &|difference| truth(difference == 0.0)),
        Function::FloorDiv => of_integers(a, b, &|x, y| (x / y).floor()),
        Function::BitAnd => of_integers(a, b, &on_bits(|x, y| x & y)),
        Function::BitOr => of_integers(a, b, &on_bits(|x, y| x | y)),
        Function::BitXor => of_integers(a, b, &on_bits(|x, y| x ^ y)),
        _ => unreachable!("{function:?} is not discrete"),
    }
}

pub(super) fn round(context: &Context, a: &Batch, applied: Applied) -> Batch {
    of_one(context, a, &|x| applied.of(x))
}

/// `b` where `condition` is not zero, and `c` elsewhere.
pub(super) fn select(condition: &Batch, b: &Batch, c: &Batch) -> Batch {
    let side = |truth: f64| if truth != 0.0 { b } else { c };
    if condition.is_exact() {
        let truths = condition.balls.values();
        let balls = Tile::from_fn(truths.len(), |i| if truths[i] != 0.0 { b.balls.at(i) } else { c.balls.at(i) });
        return match b.samples.is_empty() && c.samples.is_empty() {
            true => Batch::unsampled(balls),
            false => Batch::sampled(balls, |i| *side(truths[i]).samples_at(i)),
        };
    }
    let element = |i: usize| {
        let Element { ball: truth, samples } = condition.at(i);
        let in_sample = |k: usize| {
            // Where the condition has no samples, both sides take turns.
            let has_samples = truth.is_defined() && samples.0[k].is_finite();
            let side = side(if has_samples { truth.value + f64::from(samples.0[k]) } else { (k % 2) as f64 });
            (side.balls.at(i), side.samples_at(i).0[k])
        };
        let chosen = side(truth.value).at(i);
        if truth.radius == 0.0 { chosen } else { Element::either(chosen.ball, in_sample) }
    };
    Batch::of_elements(&(0..condition.len()).map(element).collect::<Vec<_>>())
}

/// Applies `test` to `a - b`. An error that both share cancels, so `x == x.max()` is certain for the largest element.
fn compare(context: &Context, a: &Batch, b: &Batch, test: &dyn Fn(f64) -> f64) -> Batch {
    let difference = |a: Ball, b: Ball| Ball {
        value: if a.value == b.value { 0.0 } else { a.value - b.value },
        radius: a.radius + b.radius,
    };
    let balls = a.balls.zip(&b.balls, difference);
    let differences = match a.samples.is_empty() && b.samples.is_empty() {
        true => Batch::unsampled(balls),
        false => Batch::sampled(balls, |i| Samples::from_fn(|k| a.samples_at(i).0[k] - b.samples_at(i).0[k])),
    };
    of_one(context, &differences, test)
}

/// `function` is monotonic, except perhaps at zero.
fn of_one(context: &Context, a: &Batch, function: &dyn Fn(f64) -> f64) -> Batch {
    let values = Tile::of_values(a.len(), |i| function(a.balls.at(i).value));
    if a.is_exact() || !context.wants_samples {
        return Batch::unsampled(values);
    }
    let element = |i: usize| {
        let (samples, value) = (a.samples_at(i), values.at(i).value);
        let others = |x: Ball| {
            let ends = [x.value - x.radius, x.value + x.radius, if x.may_cross(0.0) { 0.0 } else { x.value }];
            ends.map(function).into_iter().filter(move |&end| end != value)
        };
        let x = a.balls.at(i);
        if !x.is_defined() {
            return Element::UNDEFINED;
        }
        if !x.value.is_finite() || others(x).next().is_none() || samples.0 == Samples::ZERO.0 {
            return Element::exact(value);
        }
        let x = vectorised(|| samples.narrowed(x));
        let others: Vec<_> = others(x).collect();
        let Some(radius) = others.iter().map(|other| (other - value).abs()).reduce(f64::max) else {
            return Element::exact(value);
        };
        let mut errors = Samples::from_fn(|k| {
            let error = f64::from(samples.0[k]).clamp(-x.radius, x.radius);
            if error.is_nan() { f32::NAN } else { (function(x.value + error) - value) as f32 }
        });
        // Each side that too few samples have reached gets some more.
        let first = context.step.noise().bits(context.places.at(i)) as usize;
        for (side, &other) in others.iter().enumerate() {
            let jump = (other - value) as f32;
            if errors.0.iter().filter(|&&error| error * jump > 0.0).count() < LEAST_CROSSING {
                (0..LEAST_CROSSING).for_each(|k| errors.0[(first + side * LEAST_CROSSING + k) % SAMPLES] = jump);
            }
        }
        if radius.is_finite() { Element { ball: Ball { value, radius }, samples: errors } } else { Element::UNDEFINED }
    };
    Batch::of_elements(&(0..a.len()).map(element).collect::<Vec<_>>())
}

/// The samples of an integer list its alternatives, so the function is applied to each.
fn of_integers(a: &Batch, b: &Batch, function: &dyn Fn(f64, f64) -> f64) -> Batch {
    let element = |i: usize| {
        let (x, y) = (a.at(i), b.at(i));
        let value = function(x.ball.value, y.ball.value);
        let sampled = |of: &Element, k: usize| of.ball.value + f64::from(of.samples.0[k]);
        match x.ball.radius + y.ball.radius {
            0.0 => Element::exact(value),
            f64::INFINITY => Element::UNDEFINED,
            _ if !(x.samples.are_known() && y.samples.are_known()) => Element::UNDEFINED,
            _ => Element::either(Ball::exact(value), |k| (Ball::exact(function(sampled(&x, k), sampled(&y, k))), 0.0)),
        }
    };
    Batch::of_elements(&(0..a.len()).map(element).collect::<Vec<_>>())
}
