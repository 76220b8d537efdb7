//! `dsinks`: for each head, the sum over its queries of `-delta` times the probability of the sink.

use std::sync::{Mutex, PoisonError};

use super::context::Context;
use super::error::gradients::Delta;
use super::error::softmax::{SoftmaxErrors, sink_probability};
use super::exact::Normaliser;
use super::head::{Block, Head};
use crate::budget::{Draws, Noisy};
use crate::ops::keys::{param, tensor};

/// Each query's term, in the order of `lse`, with the part of its noise that it shares with its neighbour.
pub struct SinkGradient(Mutex<Vec<(Noisy, f64)>>);

impl SinkGradient {
    /// Zeros, if the problem has learnable sinks.
    pub fn new(context: &Context) -> Option<Self> {
        let settings = context.settings;
        let queries = settings.stored_batch() * settings.heads * settings.sq;
        (settings.problem[param::SINK] == "learnable").then(|| Self(Mutex::new(vec![Default::default(); queries])))
    }

    pub fn add(
        &self,
        head: &Head,
        block: &Block,
        normalisers: &[Normaliser],
        errors: &SoftmaxErrors,
        deltas: &[Delta],
    ) {
        let mut terms = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (row, term) in terms[head.lse_index(block.queries.start)..][..deltas.len()].iter_mut().enumerate() {
            let Delta { ball, noise, like_neighbour, .. } = deltas[row];
            let own = Noisy { ball: -ball, noise } * sink_probability(normalisers[row], errors.rows[row]);
            *term = (if ball.is_defined() { own } else { Noisy::UNDEFINED }, like_neighbour.sqrt() * own.noise);
        }
    }

    pub fn compare(self, context: &Context) {
        let (terms, settings) = (self.0.into_inner().unwrap_or_else(PoisonError::into_inner), context.settings);
        for head in 0..settings.heads {
            let of_batch = |batch| &terms[settings.lse_index(batch, head, 0)..][..settings.sq];
            let (own, shared): (Vec<_>, Vec<_>) = (0..settings.stored_batch()).flat_map(of_batch).copied().unzip();
            let sum = Noisy::sum(&own);
            let sum = Noisy { noise: sum.noise.hypot(shared.iter().sum()), ..sum };
            for mut checker in context.checkers(tensor::DSINKS) {
                checker.expect_drawn(head, &[sum], Draws::spread(1.0));
            }
        }
    }
}
