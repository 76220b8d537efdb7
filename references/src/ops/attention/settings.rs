//! What an attention problem's settings come to: sizes, sequences, and the keys that each query sees.

use std::ops::Range;

use crate::ops::keys::param;
use crate::ops::ranks::{parts, ranks};
use crate::{Dtype, Problem, Tensors, named_enum};

pub(super) const PREFIX_SUMS: [&str; 2] = ["cu_seqlens_q", "cu_seqlens_kv"];
/// With `gaps`, the same sums over the lengths with their padding.
pub(super) const PADDED_SUMS: [&str; 2] = ["cu_seqlens_q_padded", "cu_seqlens_kv_padded"];

named_enum! {
    pub enum Format as "format" {
        Bshd = "bshd",
        Sbhd = "sbhd",
        Bhsd = "bhsd",
        Thd = "thd",
    }
}

/// A tensor with a vector for each token and head. It may be one part of a packed tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    Q,
    K,
    V,
    O,
}

impl Operand {
    /// Whether it has a vector for each key, and not for each query.
    pub(super) fn is_on_key_side(self) -> bool {
        matches!(self, Self::K | Self::V)
    }
}

#[derive(Clone, Copy)]
pub struct AttentionSettings<'a> {
    pub problem: &'a Problem,
    pub backward: bool,
    pub format: Format,
    pub batch: usize,
    pub sq: usize,
    pub sk: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub d: usize,
    pub d_v: usize,
    /// How far before and after the diagonal a query sees. A causal mask sees nothing after it.
    pub window: [Option<usize>; 2],
    /// The diagonal ends at a sequence's last query and key, and does not start at its first.
    pub bottom_right: bool,
}

/// The tokens that attend to each other.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// Along the tensors' batch axis, which `thd` lacks.
    pub batch: usize,
    pub queries: Range<usize>,
    pub keys: Range<usize>,
    /// Its number in the batch.
    pub index: usize,
    /// Where the padding after its queries ends, and that after its keys.
    ends: [usize; 2],
}

impl Sequence {
    /// The tokens for which this operand has a vector.
    pub(super) fn tokens(&self, operand: Operand) -> Range<usize> {
        if operand.is_on_key_side() { self.keys.clone() } else { self.queries.clone() }
    }

    /// The tokens after those, which are padding.
    pub fn padding(&self, operand: Operand) -> Range<usize> {
        self.tokens(operand).end..self.ends[usize::from(operand.is_on_key_side())]
    }
}

impl<'a> AttentionSettings<'a> {
    pub fn of(problem: &'a Problem) -> Self {
        let [batch, sq, sk, heads, d] = ["batch", "sq", "sk", "heads", "d"].map(|dim| problem.dim(dim));
        let size = |name: &str| usize::try_from(problem.number(name) as i64).ok();
        let or = |name: &str, default: usize| size(name).filter(|&size| size > 0).unwrap_or(default);
        let mask = problem.choice("mask");
        Self {
            problem,
            backward: problem.op.traits().is_backward,
            format: problem.choice("format").parse().expect("the choices are the formats"),
            batch,
            sq,
            sk,
            heads,
            kv_heads: or("kv_heads", heads),
            d,
            d_v: or("d_v", d),
            window: [size("window_left"), if mask.starts_with("causal") { Some(0) } else { size("window_right") }],
            bottom_right: mask == "causal_bottom_right" || problem.flag("bottom_right"),
        }
    }

    pub fn scale(self) -> f64 {
        Some(self.problem.number("scale")).filter(|&scale| scale != 0.0).unwrap_or((self.d as f64).sqrt().recip())
    }

    /// The query heads that share a head of `k` and `v`.
    pub fn group(self) -> usize {
        self.heads / self.kv_heads.max(1)
    }

    /// The size of the tensors' batch axis.
    pub fn stored_batch(self) -> usize {
        if self.format == Format::Thd { 1 } else { self.batch }
    }

    pub fn has_lengths(self) -> bool {
        self.format == Format::Thd || self.problem.choice("lengths") != "full" || self.is_paged()
    }

    pub fn is_paged(self) -> bool {
        self.problem.get(param::PAGE_SIZE).is_some_and(|size| size > 0)
    }

    /// The dtype of an operand. [`Operand::O`] stands for `do` in the backward pass.
    pub fn dtype(self, operand: Operand) -> Dtype {
        self.problem.dtype(match (operand, self.backward) {
            (Operand::K | Operand::V, false) => "cache",
            (Operand::O, false) => "o",
            (Operand::O, true) => "upstream",
            _ => "q",
        })
    }

    pub(super) fn softcap(self) -> Option<f64> {
        Some(self.problem[param::SOFTCAP]).filter(|&cap| cap > 0.0)
    }

    pub fn is_fp8(self) -> bool {
        self.problem.dtype("q").bits() == 8
    }

    /// Whether `k` and `v` are FP8 under a 16-bit `q`.
    pub(super) fn has_fp8_cache(self) -> bool {
        self.dtype(Operand::V) != self.dtype(Operand::Q)
    }

    pub fn dropout(self) -> f64 {
        self.problem.number("dropout")
    }

    /// The backend draws `keep`.
    pub fn draws_dropout(self) -> bool {
        !self.backward && self.dropout() > 0.0 && self.problem.choice("dropout_mask") == "returned"
    }

    pub(super) fn products(self) -> usize {
        let per_score = if self.backward { 4 * self.d + 3 * self.d_v } else { self.d + self.d_v };
        let all =
            [self.stored_batch(), self.heads, self.sq, self.sk].into_iter().fold(per_score, usize::saturating_mul);
        if self.format == Format::Thd { all.div_ceil(self.batch.max(1)) } else { all }
    }

    pub fn sequences(self, inputs: &Tensors) -> Vec<Sequence> {
        // A sequence's tokens on one side, and where its padding ends.
        let span = |index: usize, side: usize, tokens: usize| {
            let Some(sums) = inputs.get(PREFIX_SUMS[side]).filter(|_| self.has_lengths()) else {
                return (0..tokens, tokens);
            };
            let length = (sums.value(index + 1) - sums.value(index)) as usize;
            if self.format != Format::Thd {
                return (0..length.min(tokens), tokens);
            }
            let places = inputs.get(PADDED_SUMS[side]).unwrap_or(sums);
            let [start, end] = [index, index + 1].map(|i| tokens.min(places.value(i) as usize));
            (start..end.min(start + length), end)
        };
        let sequence = |index: usize| {
            let [(queries, query_end), (keys, key_end)] = [span(index, 0, self.sq), span(index, 1, self.sk)];
            Sequence { batch: index % self.stored_batch(), queries, keys, index, ends: [query_end, key_end] }
        };
        (0..self.batch).map(sequence).collect()
    }

    /// The key on a query's diagonal. Both count from the start of their sequence.
    pub(super) fn diagonal(self, sequence: &Sequence, query: usize) -> i64 {
        query as i64 + if self.bottom_right { sequence.keys.len() as i64 - sequence.queries.len() as i64 } else { 0 }
    }

    /// The keys that any of these queries sees, before an arbitrary mask.
    pub(super) fn band(self, sequence: &Sequence, queries: Range<usize>) -> Range<usize> {
        let keys = sequence.keys.len() as i64;
        let first =
            self.window[0].map_or(0, |left| self.diagonal(sequence, queries.start) - left as i64).clamp(0, keys);
        let end = self.window[1].map_or(keys, |right| self.diagonal(sequence, queries.end) + right as i64);
        first as usize..end.clamp(first, keys) as usize
    }

    /// The pieces of a sequence whose results may each be rounded before they are added: two for each rank. They divide the
    /// sequence together with its padding, so the last ones may be short or empty.
    pub fn chunks(self, sequence: &Sequence, operand: Operand) -> impl Iterator<Item = Range<usize>> + use<> {
        let (tokens, count) = (sequence.tokens(operand).len(), 2 * ranks(self.problem));
        let parts = parts(tokens + sequence.padding(operand).len(), if count > 2 { count } else { 1 });
        parts.map(move |part| part.start.min(tokens)..part.end.min(tokens))
    }
}

/// The slopes of the ALiBi paper, extended to any number of heads as Transformer Engine does.
pub(super) fn standard_slope(head: usize, heads: usize) -> f64 {
    let power = 1 << heads.ilog2();
    let eighths = if head < power { (head + 1) as f64 } else { (head - power) as f64 + 0.5 };
    crate::number::elementary::exp(-8.0 * eighths / power as f64 * std::f64::consts::LN_2)
}
