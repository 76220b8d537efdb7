//! `dbias`: the sum of `ds` over the batches and heads that share a bias.

use std::sync::{Mutex, PoisonError};

use super::context::Context;
use super::error::gradients::Delta;
use super::error::sums::Weights;
use super::head::{Block, Head};
use crate::budget::{Ball, Draws, Noisy};

pub struct BiasGradient(Mutex<Vec<Noisy>>);

impl BiasGradient {
    /// Zeros, if the problem has a bias.
    pub fn new(context: &Context) -> Option<Self> {
        let has_bias = context.settings.problem.choice("bias_type") == "post_scale";
        has_bias.then(|| Self(Mutex::new(vec![Noisy::default(); context.inputs["bias"].len()])))
    }

    /// Adds one block. The variances of `scaled_ds` must include the noise of `delta`.
    pub fn add(&self, head: &Head, block: &Block, scaled_ds: &Weights, deltas: &[Delta]) {
        let mut dbias = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let unscale = Ball::constant(head.context.settings.scale().recip());
        for (row, (query, delta)) in block.queries.clone().zip(deltas).enumerate() {
            let [values, radii, variances] =
                [&scaled_ds.values, &scaled_ds.radii, &scaled_ds.variances].map(|plane| plane.row(row));
            let sums = &mut dbias[head.score_index("bias", query, block.keys.start)..][..block.keys.len()];
            for (key, sum) in sums.iter_mut().enumerate() {
                let ball = Ball { value: values[key], radius: radii[key] }.undefined_if(!delta.ball.is_defined());
                *sum = *sum + Noisy { ball, noise: variances[key].sqrt() } * unscale;
            }
        }
    }

    pub fn compare(self, context: &Context) {
        let (dbias, keys) = (self.0.into_inner().unwrap_or_else(PoisonError::into_inner), context.settings.sk);
        for mut checker in context.checkers("dbias") {
            for (row, sums) in dbias.chunks(keys.max(1)).enumerate() {
                // A whole row shares the error of its `delta`, so it counts as one draw.
                checker.expect_drawn(row * keys, sums, Draws::spread(1.0));
            }
        }
    }
}
