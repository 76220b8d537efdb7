//! Cuts the work into heads and blocks of queries, so that no thread ever holds a whole matrix of scores.

use std::collections::BTreeSet;
use std::ops::Range;

use rayon::prelude::*;

use super::context::Context;
use super::error::figures::QueryFigures;
use super::exact;
use super::panel::Panel;
use super::settings::{Operand, Sequence};

/// The queries whose scores are held at once.
pub const BLOCK_QUERIES: usize = 64;

/// One head of `k` and `v` in one sequence. Several query heads share it in GQA.
pub struct Group<'a> {
    pub context: &'a Context<'a>,
    pub sequence: &'a Sequence,
    pub index: usize,
    k: Panel,
    v: Panel,
}

/// One query head in one sequence.
pub struct Head<'a> {
    pub context: &'a Context<'a>,
    pub sequence: &'a Sequence,
    pub index: usize,
    pub q: Panel,
    pub k: &'a Panel,
    pub v: &'a Panel,
    /// Some query sees a key whose `k` or `v` is not finite. In the backward pass, that reaches every gradient.
    pub sees_special_value: bool,
    /// The channels in which such a `v` is not finite. A kernel may multiply them by zero for the other queries too.
    pub spoilt_channels: BTreeSet<usize>,
}

/// Some queries, and the keys that any of them sees. Both count from the start of their sequence. A matrix over a block
/// has a row for each of these queries and a column for each of these keys.
pub struct Block {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
    /// For each query, what follows from its whole row. If that is known, the block may have only some of the row's keys.
    pub known: Option<Vec<QueryFigures>>,
}

impl<'a> Group<'a> {
    pub fn new(context: &'a Context<'a>, sequence: &'a Sequence, index: usize) -> Self {
        let [k, v] = [Operand::K, Operand::V].map(|operand| context.panel(operand, sequence, index));
        Self { context, sequence, index, k, v }
    }

    pub fn heads(&self) -> Range<usize> {
        self.index * self.context.settings.group()..(self.index + 1) * self.context.settings.group()
    }

    pub fn head(&self, index: usize) -> Head<'_> {
        let Self { context, sequence, k, v, .. } = self;
        let head = Head {
            context,
            sequence,
            index,
            q: context.panel(Operand::Q, sequence, index),
            k,
            v,
            sees_special_value: false,
            spoilt_channels: BTreeSet::new(),
        };
        if k.is_finite() && v.is_finite() {
            return head;
        }
        let seen = exact::seen_keys(&head);
        Head {
            sees_special_value: k.special_values.iter().chain(&v.special_values).any(|&(key, _)| seen[key]),
            spoilt_channels: v
                .special_values
                .iter()
                .filter(|&&(key, _)| seen[key])
                .map(|&(_, channel)| channel)
                .collect(),
            ..head
        }
    }
}

impl Head<'_> {
    pub fn blocks(&self, queries: Range<usize>) -> Vec<Block> {
        let block = |first: usize| self.block(first..queries.end.min(first + BLOCK_QUERIES));
        queries.clone().step_by(BLOCK_QUERIES).map(block).collect()
    }

    pub fn block(&self, queries: Range<usize>) -> Block {
        Block { keys: self.context.settings.band(self.sequence, queries.clone()), queries, known: None }
    }

    /// The index in `mask`, `bias` or `keep` of the entry for this query and key.
    pub fn score_index(&self, name: &'static str, query: usize, key: usize) -> usize {
        let (settings, sequence) = (self.context.settings, self.sequence);
        let row = settings.score_place(name).row(sequence.batch, sequence.queries.start + query, self.index);
        row * settings.sk + sequence.keys.start + key
    }

    pub fn lse_index(&self, query: usize) -> usize {
        self.context.settings.lse_index(self.sequence.batch, self.index, self.sequence.queries.start + query)
    }
}

/// Runs `work` for each group of each sequence.
pub fn map_groups<T: Send>(context: &Context, parallel: bool, work: impl Fn(&Group) -> T + Sync) -> Vec<T> {
    let kv_heads = context.settings.kv_heads;
    let one = |task: usize| work(&Group::new(context, &context.sequences[task / kv_heads], task % kv_heads));
    let tasks = 0..context.sequences.len() * kv_heads;
    if parallel { tasks.into_par_iter().map(one).collect() } else { tasks.map(one).collect() }
}

/// Runs `work` in parallel for each block of each head.
pub fn map_blocks<T: Send>(context: &Context, work: impl Fn(&Head, &Block) -> T + Sync) -> impl Iterator<Item = T> {
    let of_head = |head: Head| {
        head.blocks(0..head.sequence.queries.len()).par_iter().map(|block| work(&head, block)).collect::<Vec<_>>()
    };
    let of_group = |group: &Group| group.heads().flat_map(|index| of_head(group.head(index))).collect::<Vec<_>>();
    map_groups(context, true, of_group).into_iter().flatten()
}
