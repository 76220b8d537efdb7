//! Compares an output a vector at a time. An FP8 output is scaled first, and its amax is gathered on the way.

use std::sync::PoisonError;

use super::context::Context;
use crate::Dtype;
use crate::budget::{Ball, Draws, Noisy, Tile, spans};
use crate::ops::cast::per_tensor::{Amax, scaled};
use crate::verdict::Checker;

/// What one token's vector of an output must be.
#[derive(Clone)]
pub struct ExpectedVector {
    pub channels: Vec<Noisy>,
    pub draws: Draws,
}

pub struct Vectors<'a> {
    context: &'a Context<'a>,
    checkers: Vec<Checker<'a>>,
    /// The dtype and the scale of an FP8 output.
    cast: Option<(Dtype, Ball)>,
    amax: Amax,
}

impl<'a> Vectors<'a> {
    pub fn new(context: &'a Context<'a>, name: &str) -> Self {
        let (slot, scale) = if context.settings.backward { ("gradients", "dq_scale") } else { ("o", "o_scale") };
        let dtype = context.settings.problem.dtype(slot);
        let cast = (dtype.bits() == 8).then(|| (dtype, Ball::exact(context.fp8_scale(scale))));
        Self { context, checkers: context.checkers(name), cast, amax: Amax::default() }
    }

    pub fn expect(&mut self, start: usize, ExpectedVector { channels, draws }: &ExpectedVector) {
        let Some((dtype, scale)) = self.cast else {
            return self.checkers.iter_mut().for_each(|checker| checker.expect_drawn(start, channels, *draws));
        };
        for (channel, len) in spans(0..channels.len()) {
            let unscaled = Tile::from_fn(len, |i| channels[channel + i].bounded());
            self.amax.add(&unscaled);
            let cast = scaled(&unscaled, |_| scale, dtype);
            self.checkers.iter_mut().for_each(|checker| checker.expect(start + channel, &cast));
        }
    }
}

impl Drop for Vectors<'_> {
    fn drop(&mut self) {
        let mut all = self.context.amax.lock().unwrap_or_else(PoisonError::into_inner);
        *all = all.merge(self.amax);
    }
}

/// Compares the amax of all vectors so far.
pub fn compare_amax(context: &Context) {
    let amax = *context.amax.lock().unwrap_or_else(PoisonError::into_inner);
    context.comparisons.iter().for_each(|own| _ = amax.compare(own, "amax", 0));
}
