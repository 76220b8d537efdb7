//! One element of an output beside its allowed interval, and the arithmetic that gives that interval.

use super::candidate::Slack;
use super::grid::Grid;
use crate::budget::{Ball, SIGMAS};
use crate::number::reciprocal_of_pow2;
use crate::simd::{greater, lesser};

/// The largest share of budget that is reported. A NaN and a missed exact value both get this share.
pub const SHARE_CAP: f64 = 1e6;

/// One element with its allowed interval. Usually only the elements outside their intervals are kept.
#[derive(Clone, Copy, Default)]
pub(super) struct ComparedElement {
    /// Flat, in the order that the reference walks the output.
    pub index: usize,
    pub got: f64,
    pub expected: f64,
    pub allowed: [f64; 2],
    pub radius: f64,
    pub noise: f64,
    pub reach: f64,
    /// The output type's step at `got`, and at `expected`.
    pub ulp: f64,
    pub step: f64,
    /// The distance from `got` to `expected`, or to the limit at which the output's type saturates.
    pub error: f64,
    /// That error in ULPs, as the RMS counts it.
    pub ulps: f64,
    pub share: f64,
}

/// How far a result may lie from the exact value before it is rounded to the output type.
#[inline(always)]
pub(super) fn reach(grid: impl Grid, slack: Slack, ball: Ball, noise: f64) -> f64 {
    let relative = slack.rtol * lesser(ball.value.abs(), f64::from(f32::MAX)) + slack.ulps * grid.ulp(ball.value);
    (ball.radius + SIGMAS * noise) * slack.widen + slack.atol + relative
}

/// An element's part in the RMS error. `nearest` is its value, or the limit at which that saturates.
#[inline(always)]
pub(super) fn squared_ulps(grid: impl Grid, nearest: f64, radius: f64, error: f64) -> f64 {
    // Near a cancellation an ULP of the value means nothing, so the reach stands in for it.
    lesser(error * reciprocal_of_pow2(grid.ulp(greater(radius, nearest.abs()))), SHARE_CAP).powi(2)
}
