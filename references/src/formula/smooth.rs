//! Functions of single elements whose result changes continuously with their arguments.
//!
//! The samples of an argument are multiplied by the steepest slope that the function has within the argument's ball,
//! and not by the slope at its centre. So a ReLU just below zero still passes on the error that would lift it above.

use super::batch::Batch;
use super::evaluation::Reading;
use super::graph::Function;
use super::reader::Context;
use super::samples::{Noise, Samples};
use crate::budget::{Ball, Tile};
use crate::number::pow2;
use crate::simd::{count, greater, lesser, vectorised};

/// From here on, a value rounds to infinity in f32.
const F32_OVERFLOW: f64 = (2.0 - pow2(-24)) * pow2(127);
/// A ball's arithmetic is right only below this.
const MOST_TRACKED: f64 = pow2(250);

/// A function's results, with what is needed to sample their errors.
struct Results {
    balls: Tile,
    /// The part of each radius that the function itself adds, as the values of a tile.
    own: Tile,
    /// The slope by the first argument as the values of a tile, and that by the second as its radii.
    slopes: Tile,
}

/// For a function of one argument, `b` is `a` again.
pub(super) fn apply(context: &Context, function: Function, a: &Batch, b: &Batch) -> Batch {
    let (x, y, fast_math) = (&a.balls, &b.balls, context.evaluation.plan.precision.fast_math);
    let rising = |_| 1.0;
    let Results { mut balls, own, slopes } = match function {
        Function::Exact => return Batch::unsampled(x.map(|x| Ball::exact(x.value).undefined_if(!x.is_defined()))),
        Function::Neg => lossless(x, y, |x, _| (-x, [-1.0, 0.0])),
        Function::Abs => lossless(x, y, |x, _| (x.abs(), [1f64.copysign(x.value), 0.0])),
        Function::Max => lossless(x, y, |x, y| (x.max(y), slopes_of_max(x, y))),
        Function::Min => lossless(x, y, |x, y| (x.min(y), slopes_of_max(-x, -y))),
        Function::Add => arithmetic(context, x, y, |x, y| sum(x, y, 1.0)),
        Function::Sub => arithmetic(context, x, y, |x, y| sum(x, -y, -1.0)),
        Function::Mul => arithmetic(context, x, y, product),
        Function::Div => quotients(x, y),
        Function::Exp => unary(
            x,
            #[inline(always)]
            |x| x.exp(),
            rising,
        ),
        Function::Sqrt => unary(x, Ball::sqrt, rising),
        Function::Rsqrt => unary(x, Ball::rsqrt, |_| -1.0),
        Function::Sigmoid => unary(
            x,
            #[inline(always)]
            move |x| x.sigmoid(fast_math).value,
            rising,
        ),
        Function::Pow => powers(x, y),
        // These call a math library, so there is nothing to gain from a loop of their own.
        Function::Expm1 => library(x, &Ball::exp_m1, &rising),
        Function::Log => library(x, &Ball::ln, &rising),
        Function::Log1p => library(x, &Ball::ln_1p, &rising),
        Function::Sin => library(x, &|x| x.sin_cos()[0], &f64::cos),
        Function::Cos => library(x, &|x| x.sin_cos()[1], &|x| -x.sin()),
        Function::Atan => library(x, &Ball::atan, &rising),
        Function::Tanh => library(x, &|x| x.tanh(fast_math), &rising),
        Function::Erf => library(x, &Ball::erf, &rising),
        _ => unreachable!("{function:?} is not smooth"),
    };
    let is_special = |ball: Ball| !((ball.value.abs() < F32_OVERFLOW) & ball.is_defined());
    let is_unusual = |number: f64| number.is_nan() | (number.abs() >= F32_OVERFLOW);
    if vectorised(|| count(balls.values(), is_unusual) + count(balls.radii(), is_unusual)) > 0 {
        let settled = |i| settle(context, function, balls.at(i), x.at(i), y.at(i));
        balls = Tile::from_fn(balls.len(), |i| if is_special(balls.at(i)) { settled(i) } else { balls.at(i) });
    }
    let batch = Batch::unsampled(balls);
    if !context.wants_samples || batch.is_exact() {
        return batch;
    }

    let (noise, len, balls) = (context.step.noise(), batch.len(), &batch.balls);
    let sizes =
        Tile::of_values(len, |i| Noise::arithmetic_size(Ball { radius: own.at(i).value, ..balls.at(i) }).into());
    let bits = vectorised(|| context.places.bits(noise));
    let second_order = if function == Function::Mul { 1.0 } else { 0.0 };
    let mut batch = Batch::sampled(
        batch.balls,
        #[inline(always)]
        |i| {
            let (a, b, own) =
                (a.samples_at(i), b.samples_at(i), noise.of_arithmetic(bits[i], sizes.at(i).value as f32));
            let (by_a, by_b) = (slopes.at(i).value as f32, slopes.at(i).radius as f32);
            Samples::from_fn(|k| own.0[k] + (by_a + second_order * b.0[k]) * a.0[k] + by_b * b.0[k])
        },
    );
    batch.forget_samples_of_exact();
    batch
}

/// Decides a result that is NaN, infinite, undefined or beyond the range of f32.
fn settle(context: &Context, function: Function, result: Ball, x: Ball, y: Ball) -> Ball {
    let is_fused = context.evaluation.reading == Reading::Fused;
    let is_zero = |ball: Ball| ball == Ball::exact(0.0);
    let value = result.value;
    if value.is_nan() || (value.is_finite() && value.abs() >= F32_OVERFLOW) {
        context.evaluation.met_special_value();
    }
    match function {
        _ if !(x.is_defined() && y.is_defined()) => Ball::UNDEFINED,
        Function::Mul if is_fused && (is_zero(x) || is_zero(y)) => Ball::exact(0.0),
        Function::Max | Function::Min if is_fused && x.value.is_nan() != y.value.is_nan() => {
            if x.value.is_nan() {
                y
            } else {
                x
            }
        }
        // Infinity less infinity, or over infinity: kernels guard against it, each in its own way.
        _ if is_fused && value.is_nan() && x.value.is_infinite() && y.value.is_infinite() => Ball::UNDEFINED,
        Function::Div if is_zero(y) && !x.may_cross(0.0) => Ball::exact(value),
        Function::Mul | Function::Div if value.is_infinite() && (x.may_cross(0.0) || y.may_cross(0.0)) => {
            Ball::UNDEFINED
        }
        _ if value.is_nan() && (x.value.is_nan() || y.value.is_nan()) => Ball::exact(value),
        _ if !result.is_defined() => Ball::UNDEFINED,
        _ if !value.is_finite() => Ball::exact(value),
        _ if !is_fused => Ball::exact(f64::INFINITY.copysign(value)),
        _ => result.undefined_if(value.abs() > MOST_TRACKED),
    }
}

/// A function that adds no error. It gives its result and its slopes.
#[inline(always)]
fn lossless(x: &Tile, y: &Tile, function: impl Fn(Ball, Ball) -> (Ball, [f64; 2]) + Copy) -> Results {
    let slopes = Tile::from_fn(x.len(), move |i| as_pair(function(x.at(i), y.at(i)).1));
    Results { balls: x.zip(y, move |x, y| function(x, y).0), own: Tile::zeros(x.len()), slopes }
}

#[inline(always)]
fn as_pair([value, radius]: [f64; 2]) -> Ball {
    Ball { value, radius }
}

/// The samples come from the argument whose error can raise the maximum most.
#[inline(always)]
fn slopes_of_max(x: Ball, y: Ball) -> [f64; 2] {
    let top = greater(x.value, y.value);
    let (by_x, by_y) = (x.reach_above(top), y.reach_above(top));
    let slope = |reach: f64, radius: f64| if reach > 0.0 { lesser(reach / radius, 1.0) } else { 0.0 };
    if by_y > by_x { [0.0, slope(by_y, y.radius)] } else { [slope(by_x, x.radius), 0.0] }
}

/// The result of an addition or a multiplication before it is rounded.
#[derive(Clone, Copy)]
struct Unrounded {
    ball: Ball,
    slopes: [f64; 2],
    /// Whether f32 holds the result whenever it holds the arguments.
    is_lossless: bool,
}

#[inline(always)]
fn sum(x: Ball, y: Ball, slope_of_y: f64) -> Unrounded {
    let is_zero = |ball: Ball| (ball.value == 0.0) & (ball.radius == 0.0);
    let ball = Ball { value: x.value + y.value, radius: x.radius + y.radius };
    Unrounded { ball, slopes: [1.0, slope_of_y], is_lossless: is_zero(x) | is_zero(y) }
}

#[inline(always)]
fn product(x: Ball, y: Ball) -> Unrounded {
    let is_power_of_two =
        |ball: Ball| (f64::from_bits(ball.value.to_bits() >> 52 << 52) == ball.value) & (ball.radius == 0.0);
    let ball = Ball { value: x.value * y.value, radius: x.size() * y.radius + (y.size() + y.radius) * x.radius };
    Unrounded { ball, slopes: [y.value, x.value], is_lossless: is_power_of_two(x) | is_power_of_two(y) }
}

#[inline(always)]
fn arithmetic(context: &Context, x: &Tile, y: &Tile, function: impl Fn(Ball, Ball) -> Unrounded + Copy) -> Results {
    let rounding = |i| {
        let Unrounded { ball, is_lossless, .. } = function(x.at(i), y.at(i));
        let (flushed, rounded) = (Ball::exact(ball.value).or_flushed().radius, ball.rounded().radius - ball.radius);
        if is_lossless { flushed } else { rounded }
    };
    let own = if context.step.is_integer { Tile::zeros(x.len()) } else { Tile::of_values(x.len(), rounding) };
    let rounded = |i| {
        let ball = function(x.at(i), y.at(i)).ball;
        Ball { value: ball.value, radius: ball.radius + own.at(i).value }
    };
    let len = if context.wants_samples { x.len() } else { 0 };
    let slopes = Tile::from_fn(len, move |i| as_pair(function(x.at(i), y.at(i)).slopes));
    Results { balls: Tile::from_fn(x.len(), rounded), slopes, own }
}

fn quotients(x: &Tile, y: &Tile) -> Results {
    let balls = x.zip(y, |x, y| x / y);
    let by_x = Tile::of_values(x.len(), |i| (y.at(i).value.abs() - y.at(i).radius).recip().copysign(y.at(i).value));
    let by_y = Tile::of_values(x.len(), |i| -balls.at(i).value * by_x.at(i).value);
    let own = Tile::of_values(x.len(), |i| (Ball::exact(balls.at(i).value) / 1.0).radius);
    Results { balls, own, slopes: by_x.zip(&by_y, |by_x, by_y| as_pair([by_x.value, by_y.value])) }
}

/// The slope at which an argument's radius becomes what the result's radius gains from it.
#[inline(always)]
fn secant(argument: Ball, radius: f64, own: f64, direction: f64) -> f64 {
    if argument.radius > 0.0 { (greater(radius - own, 0.0) / argument.radius).copysign(direction) } else { 0.0 }
}

/// `direction` has the sign of the function's slope.
#[inline(always)]
fn unary(x: &Tile, function: impl Fn(Ball) -> Ball + Copy, direction: impl Fn(f64) -> f64) -> Results {
    let (balls, len) = (x.map(function), x.len());
    let is_exact = vectorised(|| count(x.radii(), |radius| radius != 0.0)) == 0;
    let own = match is_exact {
        true => Tile::of_values(len, |i| balls.at(i).radius),
        false => Tile::of_values(
            len,
            #[inline(always)]
            move |i| function(Ball::exact(x.at(i).value)).radius,
        ),
    };
    let slope =
        Tile::of_values(len, |i| secant(x.at(i), balls.at(i).radius, own.at(i).value, direction(x.at(i).value)));
    Results { balls, own, slopes: slope }
}

fn library(x: &Tile, function: &dyn Fn(Ball) -> Ball, direction: &dyn Fn(f64) -> f64) -> Results {
    unary(x, function, direction)
}

fn powers(x: &Tile, y: &Tile) -> Results {
    let centre = |ball: Ball| Ball::exact(ball.value);
    let (balls, own) = (x.zip(y, Ball::pow), Tile::of_values(x.len(), |i| centre(x.at(i)).pow(centre(y.at(i))).radius));
    let slope = |arg: usize| {
        Tile::of_values(x.len(), |i| {
            let (x, y, value) = (x.at(i), y.at(i), balls.at(i).value);
            match arg {
                0 => secant(x, x.pow(centre(y)).radius, own.at(i).value, y.value * value * x.value),
                _ => secant(y, centre(x).pow(y).radius, own.at(i).value, value * x.value.abs().ln()),
            }
        })
    };
    Results { slopes: slope(0).zip(&slope(1), |by_x, by_y| as_pair([by_x.value, by_y.value])), balls, own }
}
