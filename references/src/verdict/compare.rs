//! Compares one tile of an output with its intervals. Every comparison is written so that NaN fails.

use super::candidate::Slack;
use super::element::{ComparedElement, SHARE_CAP, reach, squared_ulps};
use super::grid::{Grid, Unrounded, Unsigned};
use super::output::Output;
use super::quick::Rule;
use super::tally::{ElementCounts, Tally};
use super::{noise, quick};
use crate::FloatFormat;
use crate::budget::{Ball, TILE, Tile};
use crate::number::pow2;
use crate::simd::{fold_lanes, greater, lesser, sum_lanes, vectorised_into};

/// The least share of an element that fails, so that it never prints as 1.
const LEAST_FAILING_SHARE: f64 = 1.001;
/// The reference is computed in f64, whose rounding errors are this fraction of those of f32. Where terms cancel
/// exactly, they are all that is left of it, and it counts as zero.
const REFERENCE_ERROR: f64 = pow2(-29);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueOrigin {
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
    pub origin: ValueOrigin,
}

pub(super) fn compare(output: &Output, start: usize, expected: &Expected, tally: &mut Tally) {
    let format = output.tensor.dtype().format();
    let signed = expected.origin != ValueOrigin::Computed && format.is_some_and(|format| format.keeps_sign_of_zero());
    match format {
        Some(FloatFormat::E8M0) if expected.origin != ValueOrigin::Copied => {
            compare_on(Unsigned(FloatFormat::E8M0), signed, output, start, expected, tally);
        }
        Some(format) if expected.origin != ValueOrigin::Copied => {
            compare_on(format, signed, output, start, expected, tally)
        }
        _ => compare_on(Unrounded(format), signed, output, start, expected, tally),
    }
}

fn compare_on(grid: impl Grid, signed: bool, output: &Output, start: usize, expected: &Expected, tally: &mut Tally) {
    static NO_NOISE: [f64; TILE] = [0.0; TILE];
    let (balls, slack, len) = (expected.balls, output.slack, expected.balls.len());
    let (got, noise) = (output.tensor.tile(start, len), expected.noise.map_or(&NO_NOISE, |noise| noise.padded().0));
    let element = |i: usize, share: f64, squared_ulps: f64| {
        let (Ball { value, radius }, reach) = (balls.at(i), reach(grid, slack, balls.at(i), noise[i]));
        ComparedElement {
            index: start + i,
            got: got.at(i).value,
            expected: value,
            allowed: [grid.round(value - reach), grid.round(value + reach)],
            radius,
            noise: noise[i],
            reach,
            ulp: grid.ulp(got.at(i).value),
            step: grid.ulp(value),
            error: (got.at(i).value - grid.saturated(value)).abs(),
            ulps: squared_ulps.sqrt(),
            share,
        }
    };

    let harmless = quick::harmless_share(output, tally).filter(|_| tally.rejects_zero());
    let rule = |share| match expected.origin == ValueOrigin::Computed && output.tensor.dtype().bits() > 8 {
        true => Rule::Near { share },
        false => Rule::Rounded { signed },
    };
    if let Some(squared_ulps) = harmless.and_then(|share| quick::passing(grid, rule(share), [&got, balls], noise)) {
        tally.count_plain(balls.values(), squared_ulps);
    } else {
        let mut figures = [[0.0; TILE]; 2];
        let worst = in_full(grid, signed, slack, [&got, balls], noise, &mut figures, tally);
        let ([shares, squares], share) = (&figures, tally.share.max(worst));
        let element = |i: usize| element(i, shares[i], squares[i]);
        tally.share = share;
        tally.captured.note(output.capture, start, (0..len).map(element));
        for miss in (0..if worst > 1.0 { len } else { 0 }).filter(|&i| shares[i] > 1.0).map(element) {
            tally.missed.get_or_insert_default().add(output, &miss);
            tally.misses.get_or_insert_default().add(output, miss);
        }
    }
    if expected.noise.is_some() {
        for i in noise::enter(grid, slack, [&got, balls], noise, tally) {
            let Ball { value, radius } = balls.at(i);
            let squared_ulps = squared_ulps(grid, value, radius, (got.at(i).value - value).abs());
            tally.far.get_or_insert_default().add(output, &element(i, 0.0, squared_ulps));
        }
    }
}

/// Counts the elements, writes each one's share and squared ULPs to `figures`, and returns the largest share.
fn in_full(
    grid: impl Grid,
    signed: bool,
    slack: Slack,
    [got, balls]: [&Tile; 2],
    noise: &[f64; TILE],
    figures: &mut [[f64; TILE]; 2],
    tally: &mut Tally,
) -> f64 {
    let (len, got, (values, radii)) = (balls.len().min(TILE), got.padded().0, balls.padded());
    vectorised_into(
        figures,
        #[inline(always)]
        move |[shares, squares]| {
            let (mut undefined, mut finite_reject_zero, mut nonzero, mut reject_zero) = (0, 0, 0, 0);
            let mut sizes = [0.0; TILE];
            for i in 0..len {
                let (ball, got) = (Ball { value: values[i], radius: radii[i] }, got[i]);
                let reach = reach(grid, slack, ball, noise[i]);
                let (low, high) = (grid.round(ball.value - reach), grid.round(ball.value + reach));
                let wrong_zero = signed & (reach == 0.0) & (got.to_bits() != low.to_bits());
                let both_nan = got.is_nan() & ball.value.is_nan();
                let inside = ((low <= got) & (got <= high) & !wrong_zero) | both_nan | !ball.is_defined();

                let nearest = grid.saturated(ball.value);
                let error = (got - nearest).abs();
                let beyond_rounding = (error - grid.ulp(got) / 2.0) / reach;
                // A NaN quotient is an exact match where the element passes, and a miss where it fails.
                let passing = lesser(greater(beyond_rounding, 0.0), 1.0);
                let failing = greater(LEAST_FAILING_SHARE, lesser(beyond_rounding, SHARE_CAP));
                let failing = if reach == 0.0 { SHARE_CAP } else { failing };
                let measurable = ball.is_defined() & (error < f64::INFINITY);
                shares[i] = if inside { if measurable { passing } else { 0.0 } } else { failing };
                squares[i] = if measurable | !inside { squared_ulps(grid, nearest, ball.radius, error) } else { 0.0 };

                undefined += usize::from(!ball.is_defined());
                sizes[i] = if ball.is_defined() { ball.value } else { 0.0 };
                let is_zero = ball.value.abs() <= REFERENCE_ERROR * (ball.radius + noise[i]);
                nonzero += usize::from(!is_zero | !ball.is_defined());
                let rejects_zero = ball.is_defined() & !((low <= 0.0) & (0.0 <= high));
                reject_zero += usize::from(rejects_zero);
                finite_reject_zero += usize::from(rejects_zero & ball.value.is_finite());
            }
            tally.count(
                ElementCounts { compared: len, undefined, nonzero, reject_zero, finite_reject_zero },
                sum_lanes(&squares[..len]),
            );
            tally.note_sizes(&sizes[..len]);
            fold_lanes(&shares[..len], |share| share, greater)
        },
    )
}
