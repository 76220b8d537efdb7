//! The budget of one element of a matrix product, on ordinary f32 units or on matrix cores.

use super::{Ball, Noisy, NoisyTile, SIGMAS, Sum, Tile, UNIT_ROUNDOFF};
use crate::number::pow2;
use crate::simd::{finite_size, greater, lesser};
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
    /// The budgets of `len` products, each given by its sums and its two lines. A budget never shrinks when `size`,
    /// `squares`, `flush_loss` or the magnitude of `surplus` grows.
    #[inline(always)]
    pub fn budgets(&self, len: usize, product: impl Fn(usize) -> (Dot, Line, Line) + Copy) -> NoisyTile {
        let plan = Plan { length: self.length, run: self.run, block_scaled: self.block_scaled, tf32: self.tf32 };
        let mut lost = Tile::zeros(len);
        for core in &self.cores {
            let (worst, flushes, truncates) = (lost.padded().0, core.flushes, core.rounding != CoreRounding::Nearest);
            let (products, quantum) = (core.products as f64, pow2(-(core.fraction_bits as i32)));
            lost = Tile::of_values(
                len,
                #[inline(always)]
                move |i| {
                    let (dot, a, b) = product(i);
                    let cut = plan.truncation(products, quantum, dot, a.repeats * b.repeats);
                    greater(if flushes { dot.flush_loss } else { 0.0 } + if truncates { cut } else { 0.0 }, worst[i])
                },
            );
        }
        let exact_below =
            self.cores.iter().map(|core| pow2(core.fraction_bits as i32 + 1)).fold(f64::INFINITY, f64::min);
        let lost = lost.padded().0;
        let balls = Tile::from_fn(
            len,
            #[inline(always)]
            move |i| plan.budget(product(i), lost[i], exact_below).ball,
        );
        let noise = |i| plan.budget(product(i), lost[i], exact_below).noise;
        NoisyTile { balls, noise: if self.tf32 { Tile::of_values(len, noise) } else { Tile::zeros(len) } }
    }
}

/// An [`Accumulation`] without its cores, for a loop to keep in registers.
#[derive(Clone, Copy)]
struct Plan {
    length: usize,
    run: usize,
    block_scaled: bool,
    tf32: bool,
}

impl Plan {
    /// `on_cores` is the most that any core may lose.
    #[inline(always)]
    fn budget(self, (dot, a, b): (Dot, Line, Line), on_cores: f64, exact_below: f64) -> Noisy {
        let narrowed = self.tf32 & !(a.fits_tf32 & b.fits_tf32);
        let integers = a.all_integers & b.all_integers & !narrowed;
        let ball = Sum::summarised(self.length, dot.total, dot.size, integers, a.repeats * b.repeats).total();
        // A core adds integers exactly while a run's partial sums fit the bits that it keeps.
        let exact = (ball.radius == 0.0) & (lesser(self.run as f64 * a.largest * b.largest, dot.size) < exact_below);
        let (narrowed, overflows) = (narrowed & !exact, greater(a.largest, b.largest) >= TF32_OVERFLOW);

        // Each product may itself be rounded, and so may each scale's multiplication.
        let roundings = if self.block_scaled { 3.0 } else { 1.0 };
        let radius = ball.radius + (roundings * UNIT_ROUNDOFF * dot.size + on_cores);
        // Truncation shrinks each operand by half a step on average, and equal ones all by up to a whole one.
        let shrinkage = TF32_STEP * (1.0 + greater(a.repeats, b.repeats)) * finite_size(dot.total);
        let radius = if exact { 0.0 } else { radius + if narrowed { shrinkage } else { 0.0 } };
        Noisy {
            ball: Ball { radius, ..ball }.undefined_if(narrowed & overflows),
            noise: if narrowed { dot.squares.sqrt() * (TF32_STEP / 6f64.sqrt()) } else { 0.0 },
        }
    }

    /// A core aligns the `products` of a step and its running sum to the largest of them, and drops what
    /// falls off the end. That error has one sign, so it grows with the length and not with its root.
    #[inline(always)]
    fn truncation(self, products: f64, quantum: f64, dot: Dot, equal: f64) -> f64 {
        let (length, run) = (self.length.max(1) as f64, self.run.min(self.length).max(1) as f64);
        let (steps, total) = ((run / products).ceil(), finite_size(dot.total));
        // How far a partial sum strays: to the total, and a random walk around the way there.
        let partial = lesser((dot.size + total) / 2.0, total + 3.0 * dot.squares.sqrt());

        // A truncation loses half a unit on average, and those of equal terms all up to a whole one.
        let loss = (1.0 + equal) / 2.0;

        // Each step's sum is cut to what the core keeps, or to f32.
        let of_sums = steps * loss * quantum.max(2.0 * UNIT_ROUNDOFF) * partial;
        // Each product is cut too, but opposite signs cancel. The unit follows the running sum, which
        // starts each run at zero.
        let mean_unit = quantum * MEAN_BINADE * partial * (1.0 - 1.0 / steps) / 2.0;
        let of_surplus = (run / length) * dot.surplus.abs() * loss * mean_unit;
        // What is left of those that cancel is random, and so adds up in squares, over runs too.
        let typical = (total * total * (run / length / 3.0) + dot.squares / 2.0).sqrt();
        let of_the_rest = SIGMAS * (run / 3.0).sqrt() * quantum * MEAN_BINADE * typical;
        of_sums + of_surplus + of_the_rest
    }
}
