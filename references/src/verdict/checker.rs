//! The part of a comparison that one thread makes.

use super::compare::{Expected, ValueOrigin, compare};
use super::output::Output;
use super::quick;
use super::tally::{SharedTally, Tally};
use crate::budget::{Draws, Noisy, NoisyTile, Sketch, TILE, Tile, spans};

/// Compares runs of elements, addressed by flat index. What it finds is added to the outputs' tallies when it is dropped.
pub struct Checker<'a> {
    /// Each output, with this checker's own tally of it.
    pub(super) parts: Vec<(&'a Output, Tally)>,
    /// For each part, the tally of the whole output.
    totals: Vec<&'a SharedTally>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(outputs: impl Iterator<Item = (&'a Output, &'a SharedTally)>) -> Self {
        let (parts, totals) = outputs.map(|(output, total)| ((output, total.lock().part()), total)).unzip();
        Self { parts, totals }
    }

    /// Whether no candidate holds these outputs, so that the reference need not compute them.
    pub fn is_idle(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn expect(&mut self, start: usize, balls: &Tile) {
        self.compare(start, &Expected { balls, noise: None, origin: ValueOrigin::Computed });
    }

    /// [`Self::expect`], with no call of `balls` if the sketch settles every element.
    pub fn expect_sketched(&mut self, start: usize, sketch: Option<Sketch>, balls: impl FnOnce() -> Tile) {
        let settle = |sketch: &Sketch| {
            let squares = self.parts.iter().map(|(output, tally)| quick::sketched(output, tally, start, sketch));
            squares.collect::<Option<Vec<_>>>()
        };
        let (Some(sketch), Some(squares)) = (&sketch, sketch.as_ref().and_then(settle)) else {
            return self.expect(start, &balls());
        };
        let values = sketch.balls.values();
        self.parts.iter_mut().zip(squares).for_each(|((_, tally), squares)| tally.count_plain(values, squares));
    }

    /// With `signed_zeros`, the recipe fixes every bit: where the radius is zero, so is the sign of a zero.
    pub fn expect_cast(&mut self, start: usize, balls: &Tile, signed_zeros: bool) {
        self.compare(
            start,
            &Expected {
                balls,
                noise: None,
                origin: if signed_zeros { ValueOrigin::Cast } else { ValueOrigin::Computed },
            },
        );
    }

    /// For values that are moved, and not cast.
    pub fn expect_copy(&mut self, start: usize, balls: &Tile) {
        self.compare(start, &Expected { balls, noise: None, origin: ValueOrigin::Copied });
    }

    /// Also enters the elements into the spread and the bias of their tensor.
    pub fn expect_noisy(&mut self, start: usize, expected: &[Noisy]) {
        for (first, len) in spans(0..expected.len()) {
            self.expect_noisy_tile(start + first, &NoisyTile::of(&expected[first..first + len]));
        }
    }

    pub fn expect_noisy_tile(&mut self, start: usize, NoisyTile { balls, noise }: &NoisyTile) {
        self.compare(start, &Expected { balls, noise: Some(noise), origin: ValueOrigin::Computed });
    }

    /// For a reference that knows the values, and knows that each radius lies between two `bounds`: the places whose
    /// radius it must work out. For the others, [`Self::expect`] gives the same figures with the inner bound.
    pub fn open_places(&self, start: usize, bounds: [&Tile; 2]) -> Vec<usize> {
        let open = &mut [false; TILE][..bounds[0].len()];
        self.parts.iter().for_each(|(output, tally)| quick::flag_open(output, tally, start, bounds, open));
        (0..open.len()).filter(|&i| open[i]).collect()
    }

    /// [`Self::expect_noisy`] for noise from narrow weights, where these elements share the `draws`.
    /// Knowing that, the limit on the spread can be as tight as chance allows.
    pub fn expect_drawn(&mut self, start: usize, expected: &[Noisy], draws: Draws) {
        self.parts.iter_mut().for_each(|(_, tally)| tally.begin_draws(draws, expected.len()));
        self.expect_noisy(start, expected);
    }

    /// Enters a rule that is no interval, by the share of its limit that was reached. Above 1 it fails with `why`.
    pub fn measure(&mut self, share: f64, why: &str) {
        self.parts.iter_mut().for_each(|(_, tally)| tally.measure(share, why));
    }

    fn compare(&mut self, start: usize, expected: &Expected) {
        self.parts.iter_mut().for_each(|(output, tally)| compare(output, start, expected, tally));
    }
}

impl Drop for Checker<'_> {
    fn drop(&mut self) {
        for ((_, part), total) in self.parts.drain(..).zip(&self.totals) {
            total.lock().merge(part);
        }
    }
}
