//! Shortcuts for elements that plainly pass and cannot raise their output's share. Nearly all elements are such.

use super::candidate::Slack;
use super::capture::Capture;
use super::element::squared_ulps;
use super::grid::Grid;
use super::output::Output;
use super::tally::Tally;
use crate::FloatFormat;
use crate::budget::{SIGMAS, Sketch, TILE, Tile};
use crate::simd::{sum_lanes, vectorised};

/// Keeps a shortcut off the edge of an interval, where the last bits of its ends decide.
const MOST_SHARE: f64 = 0.999;

/// What lets an element pass plainly.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// It uses less than this share of its budget. For a type that does not saturate.
    Near { share: f64 },
    /// It is correctly rounded, and with `signed` so is the sign of a zero. This suits casts, which are full of ties.
    Rounded { signed: bool },
}

/// The share up to which an element changes nothing, or `None` if this output takes no shortcuts.
pub(super) fn harmless_share(output: &Output, tally: &Tally) -> Option<f64> {
    let has_sign = output.tensor.dtype().format() != Some(FloatFormat::E8M0);
    (has_sign && output.capture == Capture::Nothing && output.slack == Slack::default())
        .then(|| tally.share.min(MOST_SHARE))
}

/// Whether `got` is beyond the rounding of `value` by less than `room`.
#[inline(always)]
fn is_near(grid: impl Grid, got: f64, value: f64, room: f64) -> bool {
    (got - value).abs() - grid.leeway(got, value) < room
}

/// The sum of the squares, if each is flagged as that of a plain pass.
#[inline(always)]
fn sum(len: usize, squares: impl Fn(usize) -> (f64, bool)) -> Option<f64> {
    let squares = Tile::of_values(
        len,
        #[inline(always)]
        move |i| if let (square, true) = squares(i) { square } else { f64::NAN },
    );
    let sum = vectorised(
        #[inline(always)]
        || sum_lanes(squares.values()),
    );
    (!sum.is_nan()).then_some(sum)
}

/// The sum of a tile's squared errors in ULPs, if that is all that it adds to the figures.
pub(super) fn passing(grid: impl Grid, rule: Rule, [got, balls]: [&Tile; 2], noise: &[f64; TILE]) -> Option<f64> {
    let (len, got, (values, radii)) = (balls.len(), got.padded().0, balls.padded());
    match rule {
        Rule::Near { share } => sum(
            len,
            #[inline(always)]
            move |i| {
                let (reach, error) = (radii[i] + SIGMAS * noise[i], (got[i] - values[i]).abs());
                let plain = is_near(grid, got[i], values[i], share * reach) & (reach < f64::INFINITY);
                (squared_ulps(grid, values[i], radii[i], error), plain)
            },
        ),
        Rule::Rounded { signed } => sum(
            len,
            #[inline(always)]
            move |i| {
                let (nearest, rounded) = (grid.saturated(values[i]), grid.round(values[i]));
                let (reach, error) = (radii[i] + SIGMAS * noise[i], (got[i] - nearest).abs());
                let equal = (got[i] == rounded) & (!signed | (got[i].to_bits() == rounded.to_bits()));
                (squared_ulps(grid, nearest, radii[i], error), equal & (error + reach < f64::INFINITY))
            },
        ),
    }
}

/// [`passing`] for a tile whose true radii are not known.
pub(super) fn sketched(output: &Output, tally: &Tally, start: usize, sketch: &Sketch) -> Option<f64> {
    let format = output.tensor.dtype().format().filter(|format| format.bits() > 8)?;
    let earlier = tally.earlier_share.or(tally.rejects_zero().then_some(0.0))?;
    let share = harmless_share(output, tally)?.max(earlier.min(MOST_SHARE));
    let (got, floor) = (output.tensor.tile(start, sketch.balls.len()), sketch.floor);
    let (len, got, (values, radii)) = (got.len(), got.padded().0, sketch.balls.padded());
    sum(
        len,
        #[inline(always)]
        move |i| {
            let plain = is_near(format, got[i], values[i], share * radii[i]) & (values[i].abs() > floor);
            (squared_ulps(format, values[i], 0.0, (got[i] - values[i]).abs()), plain)
        },
    )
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
