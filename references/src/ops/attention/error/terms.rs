//! Statistics of the weights of one sum. They tell how many independent rounding errors the sum has.

use std::f64::consts::{LN_2, PI};

use super::narrowing::{Narrowing, ROUNDING_VARIANCE};
use crate::budget::{Draws, MEAN_STEP};
use crate::simd::sum_lanes;

/// Two weights that differ by less than this fraction of a step count as having the same rounding error. At a distance
/// of x steps, the correlation of two rounding errors is 1 - 6x(1 - x), which is still 0.65 here.
const ALIKE: f64 = 1.0 / 16.0;
/// The weights are summed in this many lanes, so that the loop is vectorised.
const LANES: usize = 64;

/// Sums over the magnitudes of the weights.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// The weights that are not zero.
    pub count: f64,
    mass: f64,
    squares: f64,
    steps: f64,
    /// The mass of the weights that round like their predecessor.
    alike: f64,
    /// The mass of the weights that have a predecessor.
    paired: f64,
}

impl Terms {
    /// Of one weight, which follows `before`.
    #[inline(always)]
    pub fn of(weight: f64, before: f64, narrowing: Narrowing) -> Self {
        let (size, before) = (weight.abs(), before.abs());
        let step = narrowing.step(size);
        Self {
            count: if size > 0.0 { 1.0 } else { 0.0 },
            mass: size,
            squares: size * size,
            steps: step,
            alike: if (size - before).abs() < ALIKE * step { size } else { 0.0 },
            paired: if before > 0.0 { size } else { 0.0 },
        }
    }

    /// Of consecutive weights.
    #[inline(always)]
    pub fn along(weights: &[f64], narrowing: Narrowing) -> Self {
        let Some((&first, later)) = weights.split_first() else { return Self::default() };
        let mut terms = Self::of(first, 0.0, narrowing);
        let mut fields = [[0.0; LANES]; 6];
        for (weights, before) in later.chunks(LANES).zip(weights.chunks(LANES)) {
            for (i, (&weight, &before)) in (0..LANES).zip(weights.iter().zip(before)) {
                let Self { count, mass, squares, steps, alike, paired } = Self::of(weight, before, narrowing);
                let [counts, masses, all_squares, all_steps, all_alike, all_paired] = &mut fields;
                counts[i] += count;
                masses[i] += mass;
                all_squares[i] += squares;
                all_steps[i] += steps;
                all_alike[i] += alike;
                all_paired[i] += paired;
            }
        }
        let [count, mass, squares, steps, alike, paired] = fields.each_ref().map(|lanes| sum_lanes(lanes));
        terms.add(Self { count, mass, squares, steps, alike, paired });
        terms
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.mass += other.mass;
        self.squares += other.squares;
        self.steps += other.steps;
        self.alike += other.alike;
        self.paired += other.paired;
    }

    /// The chance that two weights have the same rounding error, estimated from neighbours. It is 1 in a flat row.
    pub fn coherence(self) -> f64 {
        if self.paired > 0.0 { self.alike / self.paired } else { 0.0 }
    }

    /// The mean step, relative to the weights.
    fn relative_step(self) -> f64 {
        if self.mass > 0.0 { self.steps / self.mass } else { 0.0 }
    }

    /// Equal weights have equal rounding errors, which scale the whole sum. In a flat row that is up to half a step,
    /// however long the row. This is the bound on that relative error.
    pub fn flat_radius(self) -> f64 {
        self.coherence() * self.relative_step() / 2.0
    }

    /// Weights that take only `1 / coherence` values scale the sum by the mean of that many independent errors. This is
    /// the variance of that relative error, without the part that [`Self::flat_radius`] covers.
    pub fn class_variance(self) -> f64 {
        self.coherence() * (1.0 - self.coherence()) * self.relative_step().powi(2) * ROUNDING_VARIANCE
    }

    pub fn draws(self) -> Draws {
        if self.squares == 0.0 {
            return Draws::spread(0.0);
        }
        // So many equal weights would have the same mass and the same sum of squares.
        let effective = self.mass * self.mass / self.squares;
        // Weights that are spread over many binades have the mean step. Weights that vary little may all lie at the bottom
        // of one binade, where the step is largest. `bunched` goes from 0 to 1 between the two. If the logarithms of the
        // weights are normal with variance s^2, then `effective / count` is exp(-s^2), and the first Fourier coefficient
        // of a weight's place in its binade, whose period is ln 2, is exp(-2 (pi / ln 2)^2 s^2).
        let bunched = (effective / self.count).powf(2.0 * (PI / LN_2).powi(2)).min(1.0);
        let typical = (MEAN_STEP.powi(2) + (1.0 - MEAN_STEP.powi(2)) * bunched).sqrt();
        Draws { count: effective.min(self.coherence().recip()), typical }
    }
}
