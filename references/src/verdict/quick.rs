//! Shortcuts for elements that plainly pass and cannot raise their output's share. Nearly all elements are such.

use super::Slack;
use super::compare::squared_ulps;
use super::grid::Grid;
use super::inspect::Watch;
use super::sheet::Output;
use super::tally::Tally;
use crate::FloatFormat;
use crate::budget::{Ball, SIGMAS, TILE, Tile};
use crate::simd::{sum_lanes, vectorised};

/// Keeps a shortcut off the edge of an interval, where the last bits of its ends decide.
const MOST_SHARE: f64 = 0.999;

/// The share up to which an element changes nothing, or `None` if this output takes no shortcuts.
pub(super) fn harmless_share(output: &Output, tally: &Tally) -> Option<f64> {
    let has_sign = output.tensor.dtype().format() != Some(FloatFormat::E8M0);
    (has_sign && output.watch == Watch::Nothing && output.slack == Slack::default())
        .then(|| tally.share.min(MOST_SHARE))
}

/// Whether `got` is correctly rounded, or is beyond that by less than `room`.
#[inline(always)]
fn is_near(grid: impl Grid, got: f64, value: f64, room: f64) -> bool {
    (got.to_bits() == grid.round(value).to_bits()) | ((got - value).abs() - grid.leeway(got, value) < room)
}

/// The sum of a tile's squared errors in ULPs, if that is all that it adds to the figures.
/// With `signed`, only the correctly rounded bits will do.
pub(super) fn passing(
    grid: impl Grid,
    signed: bool,
    share: f64,
    got: &Tile,
    balls: &Tile,
    noise: &[f64; TILE],
) -> Option<f64> {
    let (len, got, values, radii) = (balls.len(), got.padded().0, balls.padded().0, balls.padded().1);
    let share = if signed { f64::NAN } else { share };
    let squares = Tile::of_values(
        len,
        #[inline(always)]
        move |i| {
            let (ball, got) = (Ball { value: values[i], radius: radii[i] }, got[i]);
            let (reach, error) = (ball.radius + SIGMAS * noise[i], (got - grid.saturated(ball.value)).abs());
            let plain = is_near(grid, got, ball.value, share * reach) & (error + reach < f64::INFINITY);
            squared_ulps(grid, ball, error) + if plain { 0.0 } else { f64::NAN }
        },
    );
    let sum = vectorised(
        #[inline(always)]
        || sum_lanes(squares.values()),
    );
    (!sum.is_nan()).then_some(sum)
}

/// Flags the elements whose verdict or figures depend on where their radius lies between `inner` and `outer`.
pub(super) fn flag_open(output: &Output, tally: &Tally, start: usize, [inner, outer]: [&Tile; 2], open: &mut [bool]) {
    let (Some(share), Some(format)) = (harmless_share(output, tally), output.tensor.dtype().format()) else {
        return open.fill(true);
    };
    let got = output.tensor.tile(start, open.len());
    let (got, (values, least), most) = (got.padded().0, inner.padded(), outer.padded().1);
    vectorised(
        #[inline(always)]
        move || {
            for (i, open) in (0..TILE).zip(open) {
                // A radius that reaches zero counts in the ULPs, and in whether the output is vacuous.
                let clear = most[i] + format.least_normal() < values[i].abs();
                let settled = clear & is_near(format, got[i], values[i], share * least[i]);
                *open |= !(settled | (least[i] == most[i]));
            }
        },
    );
}
