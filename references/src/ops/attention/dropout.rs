//! Judges a dropout mask that the backend drew. Its bits are its own, so only their statistics can be wrong.

use super::settings::AttentionSettings;
use crate::Tensors;
use crate::budget::{Ball, SIGMAS, Tile, spans};
use crate::verdict::Comparison;

/// Counts, each with its expected rate.
#[derive(Clone, Copy, Default)]
struct Rate {
    hits: f64,
    tries: f64,
}

impl Rate {
    fn add(&mut self, hit: bool) {
        *self = Self { hits: self.hits + f64::from(hit), tries: self.tries + 1.0 };
    }

    /// The share of what chance allows. `slack` is a further error of the rate itself.
    fn share(self, rate: f64, slack: f64) -> f64 {
        // The constant covers the long tail of counts whose mean is small.
        let allowed = SIGMAS * (self.tries * rate * (1.0 - rate)).sqrt() + SIGMAS * SIGMAS / 3.0 + slack * self.tries;
        (self.hits - rate * self.tries).abs() / allowed
    }
}

pub(super) fn compare(settings: AttentionSettings, inputs: &Tensors, own: &Comparison) {
    let Some(keep) = own.returned("keep") else { return };
    // A kernel need not draw where nothing is visible.
    let mut visible = vec![false; keep.len()];
    for sequence in settings.sequences(inputs) {
        for (head, query) in
            (0..settings.heads).flat_map(|head| (0..sequence.queries.len()).map(move |query| (head, query)))
        {
            let row = settings.score_place("keep").row(sequence.batch, sequence.queries.start + query, head);
            visible[row * settings.sk + sequence.keys.start..][settings.band(&sequence, query..query + 1)].fill(true);
        }
    }
    let mut checker = own.checker(&["keep"]);
    for (start, len) in spans(0..keep.len()) {
        let bit = |i: usize| Ball::exact(keep.value(start + i).min(1.0)).undefined_if(!visible[start + i]);
        checker.expect(start, &Tile::from_fn(len, bit));
    }

    let strides = [
        ("key", 1),
        ("query", settings.sk),
        ("head", settings.sq * settings.sk),
        ("batch", settings.heads * settings.sq * settings.sk),
    ];
    let (mut dropped, mut agreements) = (Rate::default(), [Rate::default(); 4]);
    for index in (0..keep.len()).filter(|&index| visible[index]) {
        dropped.add(keep.code(index) == 0);
        for (agreement, (_, stride)) in agreements.iter_mut().zip(strides) {
            // Pairs do not overlap, so that they are independent.
            if index / stride % 2 == 1 && visible[index - stride] {
                agreement.add(keep.code(index) == keep.code(index - stride));
            }
        }
    }
    // Libraries compare one random byte with the probability.
    let (chance, slack) = (settings.dropout(), 1.0 / 256.0);
    let why =
        format!("{} of {} visible entries are dropped, where the chance is {chance}", dropped.hits, dropped.tries);
    checker.measure(dropped.share(chance, slack), &why);
    for (agreement, (axis, _)) in agreements.into_iter().zip(strides) {
        let why = format!(
            "the mask is not independent from one {axis} to the next: {} of {} pairs agree",
            agreement.hits, agreement.tries
        );
        checker.measure(agreement.share(1.0 - 2.0 * chance * (1.0 - chance), 2.0 * slack), &why);
    }
}
