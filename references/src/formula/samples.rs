//! Samples of an element's rounding error.
//!
//! Sample 7 of every element belongs to one imagined kernel, and sample 8 to another. Each step passes the samples of
//! its arguments on and adds errors of its own, so an error that reaches an element along two paths adds up or cancels
//! as it would in a real kernel. The random numbers depend only on the step and the element's position.

use std::array::from_fn;

use crate::budget::{Ball, TINY};
use crate::fill::Random;
use crate::simd::{greater, lesser};

pub(crate) const SAMPLES: usize = 32;

/// How many times the RMS of its samples an error may be. Student's t with 32 degrees of freedom exceeds 9 about once
/// in 4 * 10^9 draws.
pub(super) const REACH: f64 = 9.0;

/// An f32 operation's error is sampled in two parts, as fractions of the most that it may be. One part differs from
/// element to element; a uniform error has an RMS of 0.58, or less where the limit is that of the worst binade.
const SCATTERED: f64 = 0.5;
/// The other part leans the same way in all elements, as that of an approximate instruction or a truncation does.
const COMMON: f32 = 0.35;

/// Adding this rounds an f32 below 2^22 to a whole number.
const WHOLE_SHIFTER: f32 = 1.5 * (1 << 23) as f32;

/// Each is an imagined kernel's result less the exact value.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Samples(pub [f32; SAMPLES]);

impl Samples {
    pub const ZERO: Self = Self([0.0; SAMPLES]);
    /// The errors could not be sampled, so the ball alone bounds them.
    pub const UNKNOWN: Self = Self([f32::NAN; SAMPLES]);

    #[inline(always)]
    pub fn from_fn(sample: impl Fn(usize) -> f32) -> Self {
        let mut samples = Self::ZERO;
        for (k, slot) in samples.0.iter_mut().enumerate() {
            *slot = sample(k);
        }
        samples
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        *self = Self::from_fn(|k| self.0[k] + other.0[k]);
    }

    pub fn are_known(&self) -> bool {
        self.0.iter().all(|sample| sample.is_finite())
    }

    /// Their RMS. `scale` is about their size, and keeps their squares within the range of f32.
    #[inline(always)]
    pub fn rms(&self, scale: f64) -> f64 {
        let per_scale = Self::per_scale(scale);
        Self::root_of_mean(self.squares(per_scale), per_scale)
    }

    #[inline(always)]
    pub fn per_scale(scale: f64) -> f32 {
        (lesser(greater(scale, TINY), TINY.recip()) as f32).recip()
    }

    /// Eight partial sums of the squares of the scaled samples.
    #[inline(always)]
    pub fn squares(&self, per_scale: f32) -> [f32; 8] {
        let square = |k: usize| (self.0[k] * per_scale) * (self.0[k] * per_scale);
        let mut sums = [0.0; 8];
        for (k, sum) in sums.iter_mut().enumerate() {
            *sum = (square(k) + square(k + 8)) + (square(k + 16) + square(k + 24));
        }
        sums
    }

    #[inline(always)]
    pub fn root_of_mean([a, b, c, d, e, f, g, h]: [f32; 8], per_scale: f32) -> f64 {
        (((((a + b) + (c + d)) + ((e + f) + (g + h))) * (1.0 / SAMPLES as f32)).sqrt() / per_scale).into()
    }

    /// `ball`, narrowed to what these samples of its error allow.
    #[inline(always)]
    pub fn narrowed(&self, ball: Ball) -> Ball {
        narrowed(ball, self.rms(ball.radius))
    }
}

/// `ball`, narrowed to what an error of this RMS allows. An RMS that is NaN changes nothing.
#[inline(always)]
pub(super) fn narrowed(ball: Ball, rms: f64) -> Ball {
    Ball { value: ball.value, radius: lesser(REACH * rms + TINY, ball.radius) }.undefined_if(!ball.is_defined())
}

#[inline(always)]
pub(super) fn nearest_whole(x: f32) -> f32 {
    (x + WHOLE_SHIFTER) - WHOLE_SHIFTER
}

/// The random numbers of one step.
pub(super) struct Noise {
    random: Random,
    /// For each sample, how the errors of all elements lean. Their RMS is 1.
    common: Samples,
    /// For each sample, the grid on which values are rounded: how it is shifted, and how it is scaled.
    shifts: Samples,
    scales: Samples,
}

impl Noise {
    /// The samples below this one have independent rounding errors. The others round on a grid, so that equal values
    /// get equal errors. Neither kind will do alone: two close values mostly round alike, but now and then do not.
    const FIRST_ON_GRID: usize = 16;
    /// From this sample on the grid is also scaled, as it is in a kernel that rounds before it applies a factor.
    const FIRST_SCALED: usize = 24;

    pub fn new(step: usize) -> Self {
        let random = Random(Random(0).bits(step));
        let other = Random(random.bits(usize::MAX));
        // `count` evenly spaced numbers from 0 to 1, in a random order.
        let spaced = |count: usize, from: usize| {
            let mut order: [usize; SAMPLES] = from_fn(|k| k);
            (1..count).for_each(|k| order.swap(k, other.below(from + k, k + 1)));
            Samples::from_fn(|k| (order[k % count] as f32 + 0.5) / count as f32)
        };
        let (leans, shifts) = (spaced(SAMPLES, 0), spaced(Self::FIRST_SCALED - Self::FIRST_ON_GRID, 100));
        let is_scaled = |k: usize| k >= Self::FIRST_SCALED;
        Self {
            random,
            common: Samples::from_fn(|k| (leans.0[k] - 0.5) * 12f32.sqrt()),
            shifts: Samples::from_fn(
                |k| if is_scaled(k) { other.between(200 + k, 0.0, 1.0) as f32 } else { shifts.0[k] },
            ),
            scales: Samples::from_fn(|k| if is_scaled(k) { other.between(300 + k, 1.0, 2.0) as f32 } else { 1.0 }),
        }
    }

    /// The fields of `Noise` in `kernels/element.h`.
    pub fn fields(&self) -> (u64, [&[f32]; 3]) {
        (self.random.0, [&self.common.0, &self.shifts.0[Self::FIRST_ON_GRID..], &self.scales.0[Self::FIRST_ON_GRID..]])
    }

    /// A random bit for each sample of the element at `place`.
    #[inline(always)]
    pub fn bits(&self, place: usize) -> u32 {
        (self.random.bits(place) >> 32) as u32
    }

    /// Independent errors with this RMS.
    #[inline(always)]
    pub fn scattered(bits: u32, rms: f32) -> Samples {
        Samples::from_fn(|k| f32::from_bits(rms.to_bits() ^ ((bits << k) & (1 << 31))))
    }

    /// The size that [`Self::of_arithmetic`] takes for an operation whose error is at most `own.radius`.
    #[inline(always)]
    pub fn arithmetic_size(own: Ball) -> f32 {
        // A result that was flushed to zero keeps a sample, in case a later step multiplies it by a large factor.
        let size = if own.radius > 0.0 { greater(SCATTERED * own.radius, 2.0 * TINY) } else { 0.0 };
        size.copysign(own.value) as f32
    }

    /// The errors of f32 arithmetic.
    #[inline(always)]
    pub fn of_arithmetic(&self, bits: u32, size: f32) -> Samples {
        let (scattered, common) = (Self::scattered(bits, size), size * (COMMON / SCATTERED as f32));
        Samples::from_fn(|k| scattered.0[k] + common * self.common.0[k])
    }

    /// The errors of rounding a value that is `steps` steps of its format large. `rms` has the value's sign.
    #[inline(always)]
    pub fn of_rounding(&self, bits: u32, rms: f32, steps: f32) -> Samples {
        let (mut samples, step) = (Self::scattered(bits, rms), rms * 12f32.sqrt());
        for k in Self::FIRST_ON_GRID..SAMPLES {
            let on_grid = steps * self.scales.0[k] + self.shifts.0[k];
            samples.0[k] = (nearest_whole(on_grid) - on_grid) * step;
        }
        samples
    }
}
