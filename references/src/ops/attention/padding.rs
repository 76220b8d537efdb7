//! What the outputs must hold at tokens that belong to no sequence.

use std::cell::LazyCell;

use super::context::Context;
use super::settings::{Format, Operand, Sequence};
use crate::budget::{Ball, Noisy, Tile};

/// The batch, token and head of each vector of this operand that is padding.
fn padded_vectors(context: &Context, operand: Operand) -> impl Iterator<Item = (usize, usize, usize)> {
    let settings = context.settings;
    let (tokens, heads) =
        if operand.is_on_key_side() { (settings.sk, settings.kv_heads) } else { (settings.sq, settings.heads) };
    let after = move |sequence: &Sequence| {
        let batch = sequence.batch;
        (sequence.tokens(operand).end..tokens).flat_map(move |token| (0..heads).map(move |head| (batch, token, head)))
    };
    // In `thd`, all sequences lie in one batch, and only the last has padding after it.
    context.sequences[settings.batch - settings.stored_batch()..].iter().flat_map(after)
}

/// The output `name`, which is laid out like `operand`, must be zero in the padding. In `thd` it may hold anything there,
/// because a kernel need not write beyond the last sequence.
pub fn compare(context: &Context, operand: Operand, name: &str) {
    let (settings, mut checkers) = (context.settings, context.checkers(name));
    let expected = Noisy { ball: Ball::exact(0.0).undefined_if(settings.format == Format::Thd), noise: 0.0 };
    // The width of an empty tensor can be huge, so the vector is made only once it is needed.
    let (place, vector) = (settings.place(operand), LazyCell::new(|| vec![expected; settings.width(operand)]));
    for (batch, token, head) in padded_vectors(context, operand) {
        let start = place.row(batch, token, head) * vector.len();
        checkers.iter_mut().for_each(|checker| checker.expect_noisy(start, &vector));
    }
}

/// `lse` may hold anything in the padding.
pub fn compare_lse(context: &Context) {
    let (mut checkers, anything) = (context.checkers("lse"), Tile::from_fn(1, |_| Ball::UNDEFINED));
    for (batch, token, head) in padded_vectors(context, Operand::O) {
        let index = context.settings.lse_index(batch, head, token);
        checkers.iter_mut().for_each(|checker| checker.expect(index, &anything));
    }
}
