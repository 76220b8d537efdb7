//! What the outputs must hold at tokens that belong to no sequence.

use std::cell::LazyCell;

use super::context::Context;
use super::settings::{Format, Operand};
use crate::budget::{Ball, Noisy, Tile};

/// The batch, token and head of each vector of this operand that is padding, and whether a kernel must write it. In `thd` it need
/// not write beyond the last sequence and its gap.
fn padded_vectors(context: &Context, operand: Operand) -> impl Iterator<Item = ([usize; 3], bool)> {
    let settings = context.settings;
    let (tokens, heads) =
        if operand.is_on_key_side() { (settings.sk, settings.kv_heads) } else { (settings.sq, settings.heads) };
    let gaps = context.sequences.iter().map(move |sequence| (sequence.batch, sequence.padding(operand), true));
    let last = context.sequences.last().filter(|_| settings.format == Format::Thd);
    let stretches = gaps.chain(last.map(|last| (0, last.padding(operand).end..tokens, false)));
    stretches.flat_map(move |(batch, tokens, is_due)| {
        tokens.flat_map(move |token| (0..heads).map(move |head| ([batch, token, head], is_due)))
    })
}

/// The output `name`, which is laid out like `operand`, must be zero in the padding.
pub fn compare(context: &Context, operand: Operand, name: &str) {
    let (settings, mut checkers) = (context.settings, context.checkers(name));
    let (place, width) = (settings.place(operand), settings.width(operand));
    // The width of an empty tensor can be huge, so the vectors are made only once they are needed.
    let vectors = LazyCell::new(|| [Noisy::UNDEFINED, Noisy::default()].map(|expected| vec![expected; width]));
    for ([batch, token, head], is_due) in padded_vectors(context, operand) {
        let start = place.row(batch, token, head) * width;
        checkers.iter_mut().for_each(|checker| checker.expect_noisy(start, &vectors[usize::from(is_due)]));
    }
}

/// An output with one number for each query, such as `lse`, may hold anything in the padding.
pub fn compare_statistic(context: &Context, name: &str) {
    let (mut checkers, anything) = (context.checkers(name), Tile::from_fn(1, |_| Ball::UNDEFINED));
    for ([batch, token, head], _) in padded_vectors(context, Operand::O) {
        let index = context.settings.lse_index(batch, head, token);
        checkers.iter_mut().for_each(|checker| checker.expect(index, &anything));
    }
}
