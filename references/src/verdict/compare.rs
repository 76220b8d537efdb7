//! Compares one tile of an output with its intervals. Every comparison is written so that NaN fails.

use std::f64::consts::PI;

use super::diagnosis::Miss;
use super::sheet::Output;
use super::tally::Tally;
use super::{SHARE_CAP, Slack};
use crate::FloatFormat;
use crate::budget::{Ball, SIGMAS, TILE, Tile};
use crate::simd::{fold_lanes, greater, lesser, sum_lanes, vectorised};

/// The least share of an element that fails, so that it never prints as 1.
const LEAST_FAILING_SHARE: f64 = 1.001;
/// A noisy element that is off by more than this shows on the map of a fault of spread or bias.
const FAR_SIGMAS: f64 = 2.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Making {
    /// Computed and rounded. Either zero will do.
    Computed,
    /// Rounded by a recipe that also fixes the sign of a zero.
    Cast,
    /// Not rounded at all, so an FP8 infinity stays one.
    Copied,
}

pub(super) struct Expected<'a> {
    pub balls: &'a Tile,
    /// One standard deviation for each ball, as the values of a tile.
    pub noise: Option<&'a Tile>,
    pub making: Making,
}

/// How an output's type rounds.
trait Grid: Copy {
    fn round(self, x: f64) -> f64;
    fn ulp(self, x: f64) -> f64;
    fn overflow(self) -> f64;
}

impl Grid for FloatFormat {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        FloatFormat::round(&self, x)
    }

    #[inline(always)]
    fn ulp(self, x: f64) -> f64 {
        FloatFormat::ulp(&self, x)
    }

    #[inline(always)]
    fn overflow(self) -> f64 {
        FloatFormat::overflow(&self)
    }
}

/// For a format with no sign. An interval that reaches below zero starts at its least value.
#[derive(Clone, Copy)]
struct Unsigned(FloatFormat);

impl Grid for Unsigned {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        FloatFormat::round(&self.0, if x < 0.0 { 0.0 } else { x })
    }

    #[inline(always)]
    fn ulp(self, x: f64) -> f64 {
        FloatFormat::ulp(&self.0, x)
    }

    #[inline(always)]
    fn overflow(self) -> f64 {
        FloatFormat::overflow(&self.0)
    }
}

/// For integers, and for values that are moved as they are.
#[derive(Clone, Copy)]
struct Unrounded(Option<FloatFormat>);

impl Grid for Unrounded {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        x
    }

    #[inline(always)]
    fn ulp(self, x: f64) -> f64 {
        self.0.map_or(1.0, |format| format.ulp(x))
    }

    #[inline(always)]
    fn overflow(self) -> f64 {
        f64::INFINITY
    }
}

pub(super) fn compare(output: &Output, start: usize, expected: &Expected, tally: &mut Tally) {
    let format = output.tensor.dtype().format();
    let signed = expected.making != Making::Computed && format.is_some_and(|format| format.keeps_sign_of_zero());
    match format {
        Some(FloatFormat::E8M0) if expected.making != Making::Copied => {
            compare_on(Unsigned(FloatFormat::E8M0), signed, output, start, expected, tally);
        }
        Some(format) if expected.making != Making::Copied => compare_on(format, signed, output, start, expected, tally),
        _ => compare_on(Unrounded(format), signed, output, start, expected, tally),
    }
}

#[inline(always)]
fn reach(grid: impl Grid, slack: Slack, ball: Ball, noise: f64) -> f64 {
    let relative = slack.rtol * lesser(ball.value.abs(), f64::from(f32::MAX)) + slack.ulps * grid.ulp(ball.value);
    (ball.radius + SIGMAS * noise) * slack.widen + slack.atol + relative
}

fn compare_on(grid: impl Grid, signed: bool, output: &Output, start: usize, expected: &Expected, tally: &mut Tally) {
    static NO_NOISE: [f64; TILE] = [0.0; TILE];
    let (balls, slack) = (expected.balls, output.slack);
    let len = balls.values().len().min(TILE);
    let noise = &expected.noise.map_or(&NO_NOISE[..], Tile::values)[..len];
    let (mut got, mut shares, mut squared_ulps) = ([0.0; TILE], [0.0; TILE], [0.0; TILE]);
    output.tensor.decode(start, &mut got[..len]);

    let worst = vectorised(
        #[inline(always)]
        || {
            let (mut undefined, mut nonzero, mut reject_zero) = (0, 0, 0);
            for i in 0..len {
                let (ball, got) = (balls.at(i), got[i]);
                let reach = reach(grid, slack, ball, noise[i]);
                let (low, high) = (grid.round(ball.value - reach), grid.round(ball.value + reach));
                let wrong_zero = signed & (reach == 0.0) & (got.to_bits() != low.to_bits());
                let both_nan = got.is_nan() & ball.value.is_nan();
                let inside = ((low <= got) & (got <= high) & !wrong_zero) | both_nan | !ball.is_defined();

                let nearest = lesser(grid.overflow(), greater(-grid.overflow(), ball.value));
                let error = (got - nearest).abs();
                let beyond_rounding = (error - grid.ulp(got) / 2.0) / reach;
                // A NaN quotient is an exact match where the element passes, and a miss where it fails.
                let passing = lesser(greater(beyond_rounding, 0.0), 1.0);
                let failing = greater(LEAST_FAILING_SHARE, lesser(beyond_rounding, SHARE_CAP));
                let failing = if reach == 0.0 { SHARE_CAP } else { failing };
                let measurable = ball.is_defined() & (error < f64::INFINITY);
                shares[i] = if inside { if measurable { passing } else { 0.0 } } else { failing };
                // Near a cancellation an ULP of the value means nothing, so the reach stands in for it.
                let ulps = lesser(error / grid.ulp(greater(ball.radius, nearest.abs())), SHARE_CAP);
                squared_ulps[i] = if measurable | !inside { ulps * ulps } else { 0.0 };

                undefined += usize::from(!ball.is_defined());
                nonzero += usize::from((ball.value != 0.0) | !ball.is_defined());
                reject_zero += usize::from(ball.is_defined() & !((low <= 0.0) & (0.0 <= high)));
            }
            tally.count(len, undefined, nonzero, reject_zero, sum_lanes(&squared_ulps[..len]));
            fold_lanes(&shares[..len], |share| share, greater)
        },
    );
    tally.share = tally.share.max(worst);

    let element = |i: usize| {
        let (Ball { value, radius }, reach) = (balls.at(i), reach(grid, slack, balls.at(i), noise[i]));
        Miss {
            index: start + i,
            got: got[i],
            expected: value,
            allowed: [grid.round(value - reach), grid.round(value + reach)],
            radius,
            noise: noise[i],
            reach,
            ulp: grid.ulp(got[i]),
            step: grid.ulp(value),
            ulps: squared_ulps[i].sqrt(),
            share: shares[i],
        }
    };
    tally.seen.note(output.watch, start, (0..len).map(element));
    if worst > 1.0 {
        for miss in (0..len).filter(|&i| shares[i] > 1.0).map(element) {
            tally.missed.get_or_insert_default().add(output, &miss);
            tally.misses.get_or_insert_default().add(output, miss);
        }
    }
    if expected.noise.is_some() {
        for i in 0..len {
            let (ball, error) = (balls.at(i), got[i] - balls.at(i).value);
            if noise[i] > ball.radius && error.is_finite() && ball.value.abs() < grid.overflow() {
                let (noise, step) = (tally.typical(noise[i]), grid.ulp(ball.value));
                // Noise that is small beside a step leaves the rounding of the exact value, which is known.
                let settled = (-2.0 * (PI * noise / step).powi(2)).exp();
                let rounding = grid.round(ball.value) - ball.value;
                let own = step * step / 12.0 + settled * (rounding * rounding - step * step / 12.0).max(0.0);
                let derived = (noise * noise + ball.radius.powi(2) + own).sqrt();
                let sigma = derived * slack.widen + reach(grid, slack, Ball::exact(ball.value), 0.0);
                let away = ball.value.signum() / sigma;
                tally.add_noise(error * away, ball.radius / sigma, (noise / sigma).powi(2));
                tally.add_settled(settled * rounding * away);
                if error.abs() > FAR_SIGMAS * sigma {
                    tally.far.get_or_insert_default().add(output, &element(i));
                }
            }
        }
    }
}
