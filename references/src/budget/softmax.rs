//! The softmax of one row.

use std::cell::OnceCell;

use super::{Ball, Sketch, Sum, TILE, Tile, UNIT_ROUNDOFF, spans};
use crate::number::elementary::exp;
use crate::number::pow2;
use crate::simd::{fold_lanes, largest, sum_lanes, vectorised};

/// No usual implementation sums a row in fewer independent lanes than a 256-bit vector has.
pub const FEWEST_LANES: f64 = 8.0;
/// From here on, the rounding of a logit outweighs every other error.
const COARSE: f64 = pow2(12);
/// With no coarse logit and no more of them than this, a probability above the floor is far larger than its radius.
const MOST_SKETCHED: usize = 1 << 20;
const SKETCH_FLOOR: f64 = pow2(-100);

/// `exp(v - max v)` for each logit of a row, and their sum. One value serves row after row.
#[derive(Default)]
pub struct Softmax {
    length: usize,
    logits: Vec<Tile>,
    top: f64,
    exponentials: Vec<Tile>,
    /// The reciprocal of their sum, with the radius of the sum's own roundings alone, if the row can be sketched.
    rough_reciprocal: Option<Ball>,
    /// The exponentials and their sum with their radii, once those are needed.
    budgets: OnceCell<(Vec<Tile>, Ball)>,
}

impl Softmax {
    /// Takes the row whose exact logits, scaled already, `logits(start, len)` gives. A hidden one is -inf.
    ///
    /// A NaN makes the whole row NaN. Otherwise it is undefined if its largest logit is infinite.
    pub fn set(&mut self, length: usize, logits: impl Fn(usize, usize) -> Tile) {
        self.budgets.take();
        self.exponentials.clear();
        self.logits.clear();
        self.logits.extend(spans(0..length).map(|(start, len)| logits(start, len)));
        let top_of = |tile: &Tile| {
            vectorised(
                #[inline(always)]
                || largest(tile.values()),
            )
        };
        let top = self.logits.iter().map(top_of).fold(f64::NEG_INFINITY, f64::max);
        let mut total = 0.0;
        for tile in &self.logits {
            let logits = tile.padded().0;
            let exponentials = Tile::of_values(
                tile.len(),
                #[inline(always)]
                move |i| exp(logits[i] - top),
            );
            total += vectorised(
                #[inline(always)]
                || sum_lanes(exponentials.values()),
            );
            self.exponentials.push(exponentials);
        }
        let sketched = top.abs() < COARSE && length <= MOST_SKETCHED && !total.is_nan();
        self.rough_reciprocal =
            sketched.then(|| Ball::exact(1.0) / Sum::summarised(length, total, total, false, 0.0).total());
        (self.length, self.top) = (length, top);
    }

    fn budgets(&self) -> &(Vec<Tile>, Ball) {
        self.budgets.get_or_init(|| self.work_out())
    }

    fn work_out(&self) -> (Vec<Tile>, Ball) {
        let top = self.top;
        if top.abs() > f64::from(f32::MAX) {
            let has_nan = self.logits.iter().flat_map(Tile::values).any(|value| value.is_nan());
            return (Vec::new(), if has_nan { Ball::exact(f64::NAN) } else { Ball::UNDEFINED });
        }

        // Each logit is rounded once, when it is multiplied by the scale or by log2(e). A shift of the whole
        // row cancels, so the rounding of the largest may be charged to it or to all that differ from it.
        let (to_top, to_others) = if top.abs() < COARSE { (top.abs(), 0.0) } else { (0.0, top.abs()) };
        let (mut terms, mut total, mut dwarfed) = (Vec::new(), Sum::new(self.length), 0.0);
        for (logits, exponentials) in self.logits.iter().zip(&self.exponentials) {
            let tile = logits.zip(
                exponentials,
                #[inline(always)]
                move |logit, exponential| {
                    let below = Ball::exact(logit.value - top);
                    let scaled = if logit.value == top { to_top } else { logit.size() + to_others };
                    // The subtraction rounds, and the scale's own rounding acts on the difference alone.
                    Ball { value: below.value, radius: UNIT_ROUNDOFF * (scaled + 2.0 * below.size()) }
                        .exp_given(exponential.value)
                },
            );
            total.add(&tile);
            dwarfed += vectorised(
                #[inline(always)]
                || fold_lanes(tile.values(), |term| if term < UNIT_ROUNDOFF { term } else { 0.0 }, |a, b| a + b),
            );
            terms.push(tile);
        }
        // The lane that holds the largest term, 1, loses whole each later one that is below half its ULP.
        let total = total.total();
        (terms, Ball { value: total.value, radius: total.radius + dwarfed / FEWEST_LANES })
    }

    /// Whether the probabilities are numbers.
    pub fn is_regular(&self) -> bool {
        let is_number = |total: Ball| total.is_defined() && !total.value.is_nan();
        self.rough_reciprocal.is_some() || is_number(self.budgets().1)
    }

    /// The probabilities of the span that begins at `start`.
    pub fn probabilities(&self, start: usize) -> Tile {
        let (terms, total) = self.budgets();
        if !self.is_regular() {
            return self.logits[start / TILE].map(|_| *total);
        }
        let reciprocal = Ball::exact(1.0) / *total;
        terms[start / TILE].map(
            #[inline(always)]
            move |term| term * reciprocal,
        )
    }

    /// Of [`Self::probabilities`].
    pub fn sketch(&self, start: usize) -> Option<Sketch> {
        let Ball { value, radius } = self.rough_reciprocal?;
        let balls = self.exponentials[start / TILE]
            .map(move |term| Ball { value: term.value * value, radius: term.value * radius });
        Some(Sketch { balls, floor: SKETCH_FLOOR })
    }

    pub fn log_sum_exp(&self) -> Ball {
        let total = self.budgets().1;
        if self.is_regular() { Ball::exact(self.top) + total.ln() } else { total }
    }
}
