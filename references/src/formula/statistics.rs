//! The spread and the bias of a whole output. An error that is too small to show in any one element shows here.
//!
//! Each error is measured in its element's own deviation. The same figures are worked out for each of the 32 imagined
//! kernels, and those say how large a correct kernel's may be, however the elements' errors depend on each other.

use super::batch::{Batch, one_by_one};
use super::samples::{SAMPLES, Samples, nearest_whole};
use crate::budget::{Ball, TINY, Tile};
use crate::device::Totals;
use crate::simd::{count, greater, lesser, sums_of_pairs, vectorised, vectorised_into};
use crate::verdict::{SHARE_CAP, Statistics};
use crate::{FloatFormat, Slack};

/// Fewer noisy elements than this say too little.
const LEAST_NOISY: usize = 32;
/// An element counts if its RMS error is at least this part of its step. Below that its interval is sharper.
const LEAST_NOISE: f64 = 1.0 / 16.0;
/// How many standard deviations of the imagined kernels' figures a real kernel's may lie beyond their mean.
const DEVIATIONS: f64 = 7.0;
/// Room for the model's own error: rounding errors are not quite uniform, and an RMS of 32 samples is not exact.
const SPREAD_MARGIN: f64 = 1.1;
const BIAS_MARGIN: f64 = 0.25;

/// The sums of some errors and of their squares. An error is positive away from zero.
#[derive(Clone, Default)]
pub(super) struct Moments {
    elements: usize,
    real: [f64; 2],
    imagined: [[f64; SAMPLES]; 2],
}

/// An output's figures, with how much its bias varies among correct kernels.
#[derive(Clone, Copy)]
pub(super) struct Figures {
    pub statistics: Statistics,
    pub bias_deviation: f64,
}

impl Moments {
    pub fn of_device(Totals { noise, imagined, .. }: &Totals) -> Self {
        let imagined = [0, 1].map(|power| std::array::from_fn(|k| imagined[power * SAMPLES + k]));
        Self { elements: noise.elements, real: [noise.errors, noise.squares], imagined }
    }

    pub fn squared_deviations(&self) -> f64 {
        self.real[1]
    }

    /// Adds a batch, and returns each element's error in its deviations, or 0 if it does not count.
    /// `rms` holds the RMS of each element's samples.
    pub fn add(&mut self, batch: &Batch, rms: &Tile, got: &Tile, format: Option<FloatFormat>, slack: Slack) -> Tile {
        let (len, grid) = (batch.len(), format.unwrap_or(FloatFormat::F32));
        let (has_steps, balls) = (f64::from(u8::from(format.is_some())), &batch.balls);
        // Each element's step, and in the radius's place one over its deviation, with the value's sign. Both are 0 for
        // an element that does not count.
        let units = Tile::from_fn(
            len,
            #[inline(always)]
            move |i| {
                let (Ball { value, radius }, rms) = (balls.at(i), rms.at(i).value);
                let own_step = has_steps * grid.ulp(value);
                // A step far below the noise does not matter, and would leave the range of f32.
                let step = greater(own_step, rms * (1.0 / 1024.0));
                let is_noisy = (rms > LEAST_NOISE * own_step) & (rms < f64::INFINITY) & (step > TINY);
                let counts = is_noisy & got.at(i).value.is_finite() & (value.abs() + radius < grid.max());
                let per_deviation = (rms * rms + step * step * (1.0 / 12.0)).sqrt().recip().copysign(value);
                Ball { value: if counts { step } else { 0.0 }, radius: if counts { per_deviation } else { 0.0 } }
            },
        );
        let units = &units;
        let counted = vectorised(|| count(units.values(), |step| step != 0.0));
        if counted == 0 {
            return Tile::zeros(len);
        }
        let errors = Tile::of_values(
            len,
            #[inline(always)]
            move |i| {
                let (value, Ball { value: step, radius: per_deviation }) = (balls.at(i).value, units.at(i));
                let added = slack.atol + slack.rtol * value.abs() + slack.ulps * step;
                let error = (got.at(i).value - value) * per_deviation / (slack.widen + added * per_deviation.abs());
                if step != 0.0 { lesser(greater(error, -SHARE_CAP), SHARE_CAP) } else { 0.0 }
            },
        );
        // Where each value lies between two steps, and one over its step.
        let places = Tile::from_fn(
            len,
            #[inline(always)]
            move |i| {
                let (value, per_step) = (balls.at(i).value, units.at(i).value.recip());
                Ball { value: (value - grid.round(value)) * per_step, radius: per_step }
            },
        );
        let mut sums = [Samples::ZERO; 2];
        let [sum, squares] = vectorised_into(
            &mut sums,
            #[inline(always)]
            |[sum, squares]| {
                for i in one_by_one(0..len).filter(|&i| units.at(i).value != 0.0) {
                    let (place, per_step) = (places.at(i).value as f32, places.at(i).radius as f32);
                    let (samples, weight) = (batch.samples_at(i), (units.at(i).value * units.at(i).radius) as f32);
                    for k in 0..SAMPLES {
                        let rounded = (nearest_whole(place + samples.0[k] * per_step) - place) * weight;
                        (sum.0[k], squares.0[k]) = (sum.0[k] + rounded, squares.0[k] + rounded * rounded);
                    }
                }
                sums_of_pairs(errors.values(), errors.values(), |a, b| [a, a * b])
            },
        );
        (self.elements, self.real) = (self.elements + counted, [self.real[0] + sum, self.real[1] + squares]);
        for (totals, sums) in self.imagined.iter_mut().zip(sums) {
            totals.iter_mut().zip(sums.0).for_each(|(total, sum)| *total += f64::from(sum));
        }
        errors
    }

    pub fn merge(mut self, other: &Self) -> Self {
        self.elements += other.elements;
        let own = self.real.iter_mut().chain(self.imagined.as_flattened_mut());
        own.zip(other.real.iter().chain(other.imagined.as_flattened())).for_each(|(own, other)| *own += other);
        self
    }

    pub fn figures(&self) -> Option<Figures> {
        let count = self.elements as f64;
        let mean_and_deviation = |figures: [f64; SAMPLES]| {
            let mean = figures.iter().sum::<f64>() / SAMPLES as f64;
            (mean, (figures.iter().map(|figure| (figure - mean).powi(2)).sum::<f64>() / (SAMPLES - 1) as f64).sqrt())
        };
        let (bias, bias_deviation) = mean_and_deviation(self.imagined[0].map(|sum| sum / count));
        let (spread, spread_deviation) = mean_and_deviation(self.imagined[1].map(|squares| (squares / count).sqrt()));
        let statistics = Statistics {
            elements: self.elements,
            spread: (self.real[1] / count).sqrt() / spread,
            spread_limit: SPREAD_MARGIN + DEVIATIONS * spread_deviation / spread,
            bias: self.real[0] / count - bias,
            bias_limit: BIAS_MARGIN + DEVIATIONS * bias_deviation,
        };
        (self.elements >= LEAST_NOISY && spread > 0.0).then_some(Figures { statistics, bias_deviation })
    }
}
