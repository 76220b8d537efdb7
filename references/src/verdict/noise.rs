//! Measures the errors of a tile's noisy elements in their predicted deviations, for the spread and the bias.

use std::f64::consts::PI;

use super::candidate::Slack;
use super::element::{SHARE_CAP, reach};
use super::grid::Grid;
use super::tally::{NoiseSums, Tally};
use crate::budget::{Ball, TILE, Tile};
use crate::number::elementary::exp;
use crate::simd::{fold_lanes, greater, lesser, sum_lanes, vectorised_into};

/// A noisy element that is off by more than this shows on the map of a fault of spread or bias.
const FAR_SIGMAS: f64 = 2.0;
/// Beyond this exponent, nothing of the exact value's rounding is left.
const UNSETTLED: f64 = 60.0;

/// Enters the elements whose noise exceeds their radius, and gives the places of those that are far off.
pub(super) fn enter(
    grid: impl Grid,
    slack: Slack,
    [got, balls]: [&Tile; 2],
    noise: &[f64; TILE],
    tally: &mut Tally,
) -> impl Iterator<Item = usize> + 'static {
    let (len, got, (values, radii), draws) = (balls.len().min(TILE), got.padded().0, balls.padded(), tally.draws());
    let mut terms = [[0.0; TILE]; 5];
    let sums = vectorised_into(
        &mut terms,
        #[inline(always)]
        move |[counted, errors, roundings, reaches, chances]| {
            for i in 0..len {
                let (value, radius, error) = (values[i], radii[i], got[i] - values[i]);
                let counts = (noise[i] > radius) & error.is_finite() & (value.abs() < grid.overflow());
                // The stated noise is that of the worst binade.
                let (noise, step) = (draws.typical * noise[i], grid.ulp(value));
                // Noise that is small beside a step leaves the rounding of the exact value, which is known.
                let blur = 2.0 * (PI * noise / step).powi(2);
                let settled = exp(-lesser(blur, UNSETTLED));
                let (rounding, uniform) = (grid.round(value) - value, step * step * (1.0 / 12.0));
                let own = uniform + settled * greater(rounding * rounding - uniform, 0.0);
                let derived = (noise * noise + radius * radius + own).sqrt();
                let per_sigma = (derived * slack.widen + reach(grid, slack, Ball::exact(value), 0.0)).recip();
                let away = per_sigma.copysign(value);
                // A square of normal noise has a variance of 2. What elements share does not average out among them.
                let chance = 2.0 * (1.0 + (noise * per_sigma).powi(4) * (1.0 / draws.count - 1.0));
                let kept = |term: f64| if counts & !term.is_nan() { term } else { 0.0 };
                counted[i] = kept(1.0);
                errors[i] = lesser(SHARE_CAP, greater(-SHARE_CAP, kept(error * away)));
                roundings[i] = kept(settled * rounding * away);
                reaches[i] = kept(radius * per_sigma);
                chances[i] = kept(chance);
            }
            NoiseSums {
                elements: sum_lanes(&counted[..len]) as usize,
                // What the rounding of the exact value puts in is no bias.
                errors: sum_lanes(&errors[..len]) - sum_lanes(&roundings[..len]),
                squares: fold_lanes(&errors[..len], |error| error * error, |a, b| a + b),
                radii: sum_lanes(&reaches[..len]),
                chance: sum_lanes(&chances[..len]),
            }
        },
    );
    tally.add_noise(sums);
    let errors = terms[1];
    (0..len).filter(move |&i| errors[i].abs() > FAR_SIGMAS)
}
