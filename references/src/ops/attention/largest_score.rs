//! The output `max_logit`: the largest score of each query, or of each head.

use super::context::Context;
use super::error::softmax::SoftmaxErrors;
use super::exact::Normaliser;
use super::head::{Block, Head};
use super::padding;
use crate::budget::{Ball, Tile};
use crate::ops::keys::{param, tensor};

/// A head, and the largest score that some of its queries have. `None` if none of them sees a key.
pub type OfBlock = (usize, Option<Ball>);

pub fn compare_block(head: &Head, block: &Block, normalisers: &[Normaliser], errors: &SoftmaxErrors) -> OfBlock {
    let kind = head.context.settings.problem[param::MAX_LOGIT];
    if kind == "per_query" {
        let (start, largest) =
            (head.lse_index(block.queries.start), Tile::from_fn(errors.rows.len(), |row| errors.rows[row].largest));
        head.context.checkers(tensor::MAX_LOGIT).iter_mut().for_each(|checker| checker.expect(start, &largest));
    }
    let seeing =
        normalisers.iter().zip(&errors.rows).filter(|(row, _)| kind == "per_head" && row.largest != f64::NEG_INFINITY);
    (head.index, seeing.map(|(_, errors)| errors.largest).reduce(larger))
}

fn larger(a: Ball, b: Ball) -> Ball {
    if a.is_defined() && b.is_defined() { a.max(b) } else { Ball::UNDEFINED }
}

/// What is left once every block has been compared.
pub fn compare_rest(context: &Context, blocks: &[OfBlock]) {
    if context.settings.problem[param::MAX_LOGIT] != "per_head" {
        return padding::compare_statistic(context, tensor::MAX_LOGIT);
    }
    let mut heads: Vec<Option<Ball>> = vec![None; context.settings.heads];
    blocks.iter().for_each(|&(head, largest)| heads[head] = heads[head].into_iter().chain(largest).reduce(larger));
    for own in &context.comparisons {
        own.expect(tensor::MAX_LOGIT, heads.len(), |head| heads[head].unwrap_or(Ball::UNDEFINED));
    }
}
