//! The reference of `attention_fwd`.

use super::context::Context;
use super::error::output::{OutputRow, outputs, probability_weights};
use super::error::softmax::SoftmaxErrors;
use super::exact::{self, Dropout, Softmax};
use super::head::{Block, Head, map_blocks};
use super::settings::{AttentionSettings, Operand};
use super::{dropout, padding};
use crate::budget::{Ball, Draws, Noisy, Tile, spans};
use crate::ops::cast::per_tensor::{Amax, scaled};
use crate::verdict::Comparison;
use crate::{Problem, Tensors};

pub(super) fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let settings = AttentionSettings::of(problem);
    for context in Context::of_candidates(settings, inputs, comparison) {
        let amax = map_blocks(&context, compare_block).fold(Amax::default(), Amax::merge);
        padding::compare(&context, Operand::O, "o");
        padding::compare_lse(&context);
        for own in &context.comparisons {
            amax.compare(own, "amax", 0);
            dropout::compare(settings, inputs, own);
        }
    }
}

/// Compares `lse` and `o` of one block. If `o` is FP8, it returns the block's amax.
fn compare_block(head: &Head, block: &Block) -> Amax {
    let context = head.context;
    let softmax = exact::softmax(head, block);
    let errors = SoftmaxErrors::new(head, block, &softmax);
    let Softmax { p, rows: normalisers, .. } = softmax;
    let weights = probability_weights(context, Dropout::new(head, block).applied_to(p), &errors);
    let mut o = outputs(head, block, &weights, &normalisers, &errors);

    // For a query that sees no key, libraries give minus infinity, plus infinity or 0.
    let lse = Tile::from_fn(normalisers.len(), |row| errors.rows[row].lse.undefined_if(normalisers[row].total == 0.0));
    context.checkers("lse").iter_mut().for_each(|checker| checker.expect(head.lse_index(block.queries.start), &lse));

    // A backend that draws its own dropout mask and does not return it cannot be judged on `o`.
    if context.settings.draws_dropout() && context.keep.is_none() {
        o.iter_mut().for_each(|row| row.channels.fill(Noisy::UNDEFINED));
    }
    if context.settings.problem.dtype("o").bits() == 8 {
        return compare_fp8_output(head, block, &o);
    }
    compare_output(head, block, &o);
    Amax::default()
}

fn compare_output(head: &Head, block: &Block, o: &[OutputRow]) {
    let (mut checkers, q) = (head.context.checkers("o"), head.q.values());
    for (query, OutputRow { channels, terms }) in block.queries.clone().zip(o) {
        // A query that equals the one before it has the same rounding errors, so it adds no independent ones.
        let repeated = query > 0 && q.row(query) == q.row(query - 1);
        let draws = if repeated { Draws { count: 0.0, ..terms.draws() } } else { terms.draws() };
        let start = head.context.vector_start(Operand::O, head.sequence, query, head.index);
        checkers.iter_mut().for_each(|checker| checker.expect_drawn(start, channels, draws));
    }
}

fn compare_fp8_output(head: &Head, block: &Block, o: &[OutputRow]) -> Amax {
    let context = head.context;
    let (dtype, scale) = (context.settings.problem.dtype("o"), Ball::exact(context.fp8_scale("o_scale")));
    let (mut checkers, mut amax) = (context.checkers("o"), Amax::default());
    for (query, row) in block.queries.clone().zip(o) {
        let start = context.vector_start(Operand::O, head.sequence, query, head.index);
        for (channel, len) in spans(0..row.channels.len()) {
            let unscaled = Tile::from_fn(len, |i| row.channels[channel + i].bounded());
            amax.add(&unscaled);
            let cast = scaled(&unscaled, |_| scale, dtype);
            checkers.iter_mut().for_each(|checker| checker.expect(start + channel, &cast));
        }
    }
    amax
}
