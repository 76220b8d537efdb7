//! The budget of one element of a matrix product, on ordinary f32 units or on matrix cores.

use super::{Ball, Noisy, SIGMAS, Sum, UNIT_ROUNDOFF};
use crate::number::pow2;
use crate::{CoreRounding, MatrixCore};

/// On average, the power of two below a number is this part of it: 1 / (2 ln 2).
const MEAN_BINADE: f64 = 0.7213;
/// The step of TF32, relative to the bottom of a binade.
const TF32_STEP: f64 = pow2(-10);
/// From here on, an f32 operand that is rounded to TF32 becomes infinite.
const TF32_OVERFLOW: f64 = (2.0 - TF32_STEP / 2.0) * pow2(127);

/// What the budget needs to know of one row of `a`, or one column of `b`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    /// The largest finite magnitude.
    pub largest: f64,
    pub all_integers: bool,
    /// Nothing is lost by a conversion to TF32.
    pub fits_tf32: bool,
    /// The part of its elements that equal the one before and are not zero.
    pub repeats: f64,
}

/// The products of two lines, by their sum and further sums over them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dot {
    pub total: f64,
    /// Of the finite ones' magnitudes, and of their squares.
    pub size: f64,
    pub squares: f64,
    /// Positive ones less negative ones.
    pub surplus: f64,
    /// How far the total moves if subnormal operands count as zero. Only a core that flushes needs it.
    pub flush_loss: f64,
}

/// How the products may be added up.
#[derive(Clone, Debug)]
pub struct Accumulation<'a> {
    pub length: usize,
    /// The producer may use any of these, or none.
    pub cores: Vec<&'a MatrixCore>,
    /// The products after which a core's sum moves to an f32 accumulator, at the latest.
    pub run: usize,
    /// Each run is multiplied by two block scales on that move.
    pub block_scaled: bool,
    /// The operands may be rounded or truncated to TF32.
    pub tf32: bool,
}

impl Accumulation<'_> {
    #[inline]
    pub fn budget(&self, dot: Dot, a: &Line, b: &Line) -> Noisy {
        let narrowed = self.tf32 && !(a.fits_tf32 && b.fits_tf32);
        let equal = a.repeats * b.repeats;
        let sum =
            Sum::summarised(self.length, dot.total, dot.size, a.all_integers && b.all_integers && !narrowed, equal);
        let (mut ball, spread) = (sum.total(), dot.squares.sqrt());

        // A core adds integers exactly while a run's partial sums fit the bits that it keeps.
        let largest_run = dot.size.min(self.run as f64 * a.largest * b.largest);
        if ball.radius == 0.0 && self.cores.iter().all(|core| largest_run < pow2(core.fraction_bits as i32 + 1)) {
            return Noisy { ball, noise: 0.0 };
        }
        let total = if dot.total.is_finite() { dot.total.abs() } else { 0.0 };
        let on_core = |core: &&MatrixCore| {
            let flushed = if core.flushes { dot.flush_loss } else { 0.0 };
            flushed
                + if core.rounding == CoreRounding::Nearest {
                    0.0
                } else {
                    self.truncation(core, dot, total, spread, equal)
                }
        };
        // Each product may itself be rounded, and so may each scale's multiplication.
        let roundings = if self.block_scaled { 3.0 } else { 1.0 };
        ball.radius += roundings * UNIT_ROUNDOFF * dot.size + self.cores.iter().map(on_core).fold(0.0, f64::max);
        if !narrowed {
            return Noisy { ball, noise: 0.0 };
        }
        ball = ball.undefined_if(a.largest.max(b.largest) >= TF32_OVERFLOW);
        // Truncation shrinks each operand by half a step on average, and equal ones all by up to a whole one.
        let shrinkage = TF32_STEP * (1.0 + a.repeats.max(b.repeats)) * total;
        Noisy { ball: Ball { radius: ball.radius + shrinkage, ..ball }, noise: TF32_STEP * spread / 6f64.sqrt() }
    }

    /// A core aligns the products of a step and its running sum to the largest of them, and drops what
    /// falls off the end. That error has one sign, so it grows with the length and not with its root.
    #[inline]
    fn truncation(&self, core: &MatrixCore, dot: Dot, total: f64, spread: f64, equal: f64) -> f64 {
        let (length, run) = (self.length.max(1) as f64, self.run.min(self.length).max(1) as f64);
        let steps = (run / core.products as f64).ceil();
        let quantum = pow2(-(core.fraction_bits as i32));
        // How far a partial sum strays: to the total, and a random walk around the way there.
        let partial = ((dot.size + total) / 2.0).min(total + 3.0 * spread);

        // A truncation loses half a unit on average, and those of equal terms all up to a whole one.
        let loss = (1.0 + equal) / 2.0;

        // Each step's sum is cut to what the core keeps, or to f32.
        let of_sums = steps * loss * quantum.max(2.0 * UNIT_ROUNDOFF) * partial;
        // Each product is cut too, but opposite signs cancel. The unit follows the running sum, which
        // starts each run at zero.
        let mean_unit = quantum * MEAN_BINADE * partial * (1.0 - 1.0 / steps) / 2.0;
        let of_surplus = run * (dot.surplus.abs() / length) * loss * mean_unit;
        // What is left of those that cancel is random, and so adds up in squares, over runs too.
        let typical = (total * total * run / length / 3.0 + dot.squares / 2.0).sqrt();
        let of_the_rest = SIGMAS * (run / 3.0).sqrt() * quantum * MEAN_BINADE * typical;
        of_sums + of_surplus + of_the_rest
    }
}
