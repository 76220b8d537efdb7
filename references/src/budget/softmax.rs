//! The softmax of one row.

use super::{Ball, Sum, TILE, Tile, UNIT_ROUNDOFF, spans};
use crate::number::elementary::exp;
use crate::number::pow2;
use crate::simd::{fold_lanes, largest, vectorised};

/// No usual implementation sums a row in fewer independent lanes than a 256-bit vector has.
pub const FEWEST_LANES: f64 = 8.0;
/// From here on, the rounding of a logit outweighs every other error.
const COARSE: f64 = pow2(12);

/// `exp(v - max v)` for each logit of a row, and their sum. One value serves row after row.
#[derive(Default)]
pub struct Softmax {
    terms: Vec<Tile>,
    top: f64,
    total: Ball,
}

impl Softmax {
    /// Takes the row whose exact logits, scaled already, `logits(start, len)` gives. A hidden one is -inf.
    ///
    /// A NaN makes the whole row NaN. Otherwise it is undefined if its largest logit is infinite.
    pub fn set(&mut self, length: usize, logits: impl Fn(usize, usize) -> Tile) {
        self.terms.clear();
        self.terms.extend(spans(0..length).map(|(start, len)| logits(start, len)));
        let top_of = |tile: &Tile| {
            vectorised(
                #[inline(always)]
                || largest(tile.values()),
            )
        };
        let top = self.terms.iter().map(top_of).fold(f64::NEG_INFINITY, f64::max);
        self.top = top;
        if top.abs() > f64::from(f32::MAX) {
            let has_nan = self.terms.iter().flat_map(Tile::values).any(|value| value.is_nan());
            self.total = if has_nan { Ball::exact(f64::NAN) } else { Ball::UNDEFINED };
            return;
        }

        // Each logit is rounded once, when it is multiplied by the scale or by log2(e). A shift of the whole
        // row cancels, so the rounding of the largest may be charged to it or to all that differ from it.
        let (to_top, to_others) = if top.abs() < COARSE { (top.abs(), 0.0) } else { (0.0, top.abs()) };
        let (mut total, mut dwarfed) = (Sum::new(length), 0.0);
        for tile in &mut self.terms {
            let logits = tile.padded().0;
            let exponentials = Tile::of_values(
                tile.len(),
                #[inline(always)]
                move |i| exp(logits[i] - top),
            );
            *tile = tile.zip(
                &exponentials,
                #[inline(always)]
                move |logit, exponential| {
                    let below = Ball::exact(logit.value - top);
                    let scaled = if logit.value == top { to_top } else { logit.size() + to_others };
                    // The subtraction rounds, and the scale's own rounding acts on the difference alone.
                    Ball { value: below.value, radius: UNIT_ROUNDOFF * (scaled + 2.0 * below.size()) }
                        .exp_given(exponential.value)
                },
            );
            total.add(tile);
            dwarfed += vectorised(
                #[inline(always)]
                || fold_lanes(tile.values(), |term| if term < UNIT_ROUNDOFF { term } else { 0.0 }, |a, b| a + b),
            );
        }
        // The lane that holds the largest term, 1, loses whole each later one that is below half its ULP.
        let total = total.total();
        self.total = Ball { value: total.value, radius: total.radius + dwarfed / FEWEST_LANES };
    }

    /// Whether the probabilities are numbers.
    pub fn is_regular(&self) -> bool {
        self.total.is_defined() && !self.total.value.is_nan()
    }

    /// The probabilities of the span that begins at `start`.
    pub fn probabilities(&self, start: usize) -> Tile {
        let terms = &self.terms[start / TILE];
        if !self.is_regular() {
            return terms.map(|_| self.total);
        }
        let reciprocal = Ball::exact(1.0) / self.total;
        terms.map(
            #[inline(always)]
            move |term| term * reciprocal,
        )
    }

    pub fn log_sum_exp(&self) -> Ball {
        if self.is_regular() { Ball::exact(self.top) + self.total.ln() } else { self.total }
    }
}
