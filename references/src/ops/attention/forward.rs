//! The reference of `attention_fwd`.

use super::context::Context;
use super::error::output::{OutputRow, outputs, probability_weights};
use super::error::softmax::SoftmaxErrors;
use super::exact::{self, Dropout, Normaliser, Softmax};
use super::head::{Block, Head, map_blocks};
use super::settings::{AttentionSettings, Operand};
use super::vectors::{ExpectedVector, Vectors, compare_amax};
use super::{dropout, largest_score, padding, paging};
use crate::budget::{Draws, Noisy, Tile};
use crate::verdict::Comparison;
use crate::{Problem, Tensors};

pub(super) fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let settings = AttentionSettings::of(problem);
    let unpaged = settings.is_paged().then(|| paging::unpaged(settings, inputs));
    let inputs = unpaged.as_ref().unwrap_or(inputs);
    for context in Context::of_candidates(settings, inputs, comparison) {
        largest_score::compare_rest(&context, &map_blocks(&context, compare_block).collect::<Vec<_>>());
        padding::compare(&context, Operand::O, "o");
        padding::compare_statistic(&context, "lse");
        compare_amax(&context);
        context.comparisons.iter().for_each(|own| dropout::compare(settings, inputs, own));
    }
}

/// Compares the outputs of one block.
fn compare_block(head: &Head, block: &Block) -> largest_score::OfBlock {
    let (context, Expected { o, lse, normalisers, errors }) = (head.context, expected(head, block));
    context.checkers("lse").iter_mut().for_each(|checker| checker.expect(head.lse_index(block.queries.start), &lse));
    let mut vectors = Vectors::new(context, "o");
    for (query, vector) in block.queries.clone().zip(&o) {
        vectors.expect(context.vector_start(Operand::O, head.sequence, query, head.index), vector);
    }
    largest_score::compare_block(head, block, &normalisers, &errors)
}

/// What the outputs of a block must be, with an entry for each of its queries.
pub(super) struct Expected {
    pub o: Vec<ExpectedVector>,
    pub lse: Tile,
    normalisers: Vec<Normaliser>,
    errors: SoftmaxErrors,
}

pub(super) fn expected(head: &Head, block: &Block) -> Expected {
    let context = head.context;
    let softmax = exact::softmax(head, block);
    let errors = SoftmaxErrors::new(head, block, &softmax);
    let Softmax { p, rows: normalisers, .. } = softmax;
    let weights = probability_weights(context, Dropout::new(head, block).applied_to(p), &errors);
    let mut o = outputs(head, block, &weights, &normalisers, &errors);

    // For a query that sees no key, libraries give minus infinity, plus infinity, 0 or the sink.
    let sees_nothing = |row: usize| normalisers[row].total == 0.0 || normalisers[row].largest == f64::NEG_INFINITY;
    let lse = Tile::from_fn(normalisers.len(), |row| errors.rows[row].lse.undefined_if(sees_nothing(row)));

    // A backend that draws its own dropout mask and does not return it cannot be judged on `o`.
    if context.settings.draws_dropout() && context.keep.is_none() {
        o.iter_mut().for_each(|row| row.channels.fill(Noisy::UNDEFINED));
    }
    let (has_fp8_cache, q) = (context.settings.has_fp8_cache(), head.q.values());
    let with_draws = |(query, OutputRow { channels, terms }): (usize, OutputRow)| {
        // A query that equals the one before it has the same rounding errors, so it adds no independent ones.
        let repeated = query > 0 && q.row(query) == q.row(query - 1);
        // Nor does one that takes a single row of an FP8 cache, whose few fractions times one scale round in only a few ways.
        let copies_fp8 = has_fp8_cache && terms.draws().count < 2.0;
        let draws = if repeated || copies_fp8 { Draws { count: 0.0, ..terms.draws() } } else { terms.draws() };
        ExpectedVector { channels, draws }
    };
    Expected { o: block.queries.clone().zip(o).map(with_draws).collect(), lse, normalisers, errors }
}
