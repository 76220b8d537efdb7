//! The errors of `dk` and `dv`, which are sums over the queries and over the heads of a group.

use super::figures::QueryFigures;
use super::gradients::{Delta, scaled_last};
use super::narrowing::Narrowing;
use super::sums::{Sums, Weights};
use crate::budget::Draws;
use crate::ops::attention::context::Context;
use crate::ops::attention::head::Head;
use crate::ops::attention::panel::Panel;
use crate::ops::attention::vectors::ExpectedVector;
use crate::simd::{sum_lanes, sum_pairs, vectorised};

/// Sums over a head's queries. They tell how many rounding errors in `dk` and `dv` are independent from key to key.
#[derive(Default)]
pub struct QueryNoise {
    queries: f64,
    pub any_undefined: bool,
    /// The queries whose `delta` has an error of its own.
    distinct_deltas: f64,
    /// The sum of [`Delta::coherence`].
    coherence: f64,
    /// The variance of all of `ds`: the part that comes from `delta`, and the rest.
    delta_variance: f64,
    other_variance: f64,
}

impl QueryNoise {
    /// Adds a block, in which the noise of `delta` is still the shared error of `ds`.
    pub fn add(&mut self, ds: &Weights, deltas: &[Delta]) {
        deltas.iter().for_each(|delta| self.add_query(delta));
        let shared = ds.shared.as_ref().map_or(&[][..], |shared| &shared.data);
        vectorised(
            #[inline(always)]
            || {
                self.delta_variance += sum_pairs(shared, shared, |a, b| a * b);
                self.other_variance += sum_lanes(&ds.variances.data);
            },
        );
    }

    fn add_query(&mut self, delta: &Delta) {
        self.queries += 1.0;
        self.any_undefined |= !delta.ball.is_defined();
        self.distinct_deltas += 1.0 - delta.like_neighbour;
        self.coherence += delta.coherence;
    }

    pub fn of_known(queries: impl Iterator<Item = QueryFigures>) -> Self {
        let mut noise = Self::default();
        for QueryFigures { delta, variances: [of_delta, other], .. } in queries {
            noise.add_query(&delta);
            (noise.delta_variance, noise.other_variance) =
                (noise.delta_variance + of_delta, noise.other_variance + other);
        }
        noise
    }

    /// What each of a sequence's keys is credited with: the part of the variance of `dk` that comes from `delta`, its number
    /// of draws of that, and the part of the roundings in `dv` that are its own.
    pub fn for_each_key(&self, keys: usize) -> [f64; 3] {
        // All keys see the same errors of `delta`, so they share those draws.
        let from_deltas = self.delta_variance / (self.delta_variance + self.other_variance + f64::MIN_POSITIVE);
        // When several keys have almost the same probability, their rounding errors are equal too, so they count as one
        // error. A key has about `coherence * keys` such twins, and in flat rows all keys are twins.
        let coherence = self.coherence / self.queries.max(1.0);
        [from_deltas, self.distinct_deltas / keys as f64, (1.0 - coherence).max(0.0) / (1.0 + coherence * keys as f64)]
    }
}

/// `dk` and `dv` of one head of `k` and `v`, or what some of its query heads and queries add to them.
pub struct KeyGradients {
    pub dk: Vec<ExpectedVector>,
    pub dv: Vec<ExpectedVector>,
}

impl KeyGradients {
    pub fn new(head: &Head, upstream: &Panel, [dk, dv]: [&Sums; 2], noise: &QueryNoise) -> Self {
        let (context, keys) = (head.context, dk.terms.len());
        let narrowing = Narrowing::new(context, 1.0);
        let channels = |sums: &Sums, key: usize, panel: &Panel| {
            scaled_last(sums.finish(key, panel, &context.cores, narrowing), !noise.any_undefined)
        };
        let [from_deltas, distinct_deltas, distinct] = noise.for_each_key(head.sequence.keys.len());
        let dk_row = |key: usize| ExpectedVector {
            channels: channels(dk, key, &head.q),
            draws: dk.terms[key].draws().mixed(from_deltas.max(dk.shared_fraction(key)), distinct_deltas),
        };
        let dv_row = |key: usize| {
            let draws = dv.terms[key].draws();
            ExpectedVector {
                channels: channels(dv, key, upstream),
                draws: Draws { count: distinct * draws.count, ..draws },
            }
        };
        Self { dk: (0..keys).map(dk_row).collect(), dv: (0..keys).map(dv_row).collect() }
    }

    fn rows(&mut self) -> impl Iterator<Item = &mut ExpectedVector> {
        self.dk.iter_mut().chain(&mut self.dv)
    }

    /// After a store in the inputs' type.
    pub fn stored(mut self, context: &Context) -> Self {
        let narrowing = Narrowing::between_steps(context);
        self.rows().flat_map(|row| &mut row.channels).for_each(|sum| *sum = narrowing.stored(*sum));
        self
    }

    pub fn add(mut self, mut other: Self) -> Self {
        for (row, part) in self.rows().zip(other.rows()) {
            row.channels.iter_mut().zip(&part.channels).for_each(|(sum, &part)| *sum = *sum + part);
            // The parts may have the same rounding errors, so their draws are not added up.
            let (count, typical) = (row.draws.count.max(part.draws.count), row.draws.typical.max(part.draws.typical));
            row.draws = Draws { count, typical };
        }
        self
    }
}
