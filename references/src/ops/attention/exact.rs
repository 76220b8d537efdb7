//! The mathematics of attention for one block of queries, in f64. Nothing here knows about rounding errors.
//!
//! ```text
//! scores = scale * q @ k^T + addends        dp    = do @ v^T
//! p      = softmax(scores)                  delta = sum(o * do)
//! lse    = log(sum(exp(scores)))            ds    = p * (dropout * dp - delta)
//! o      = (dropout * p) @ v                dv    = (dropout * p)^T @ do
//!                                           dq    = scale * ds @ k,   dk = scale * ds^T @ q,   dbias = ds
//! ```
//!
//! A soft cap puts `cap * tanh(. / cap)` around `scale * q @ k^T`, and its slope then multiplies `ds` in `dq` and `dk`. A sink is one
//! more score in each softmax, which has no row of `v`. Its gradient is the sum over the queries of `-exp(sink - lse) * delta`.

use std::ops::Range;

use super::context::Context;
use super::head::{Block, Head};
use super::panel::Panel;
use super::settings::standard_slope;
use crate::matrix::{Matrix, Term};
use crate::number::elementary::{exp, ln};
use crate::simd::{count, largest, sum_lanes, vectorised};

/// A key whose score lies this far below the largest of its row has a weight of 0. The least positive f32 is 2^-149,
/// which is exp(-103.3).
pub const NEGLIGIBLE: f64 = 110.0;

/// The steps from `q` and `k` to the probabilities, each as a matrix over the block.
pub struct Softmax {
    /// `q @ k^T`, before the scale.
    pub products: Matrix,
    /// Minus infinity where a key is hidden.
    pub scores: Matrix,
    pub p: Matrix,
    pub rows: Vec<Normaliser>,
}

/// What turns the scores of one query into probabilities: `p = exp(score - top) / total`.
#[derive(Clone, Copy)]
pub struct Normaliser {
    /// The largest score, the sink included. It is minus infinity if there is none, and NaN if a score is NaN or plus infinity.
    pub top: f64,
    /// The same without the sink.
    pub largest: f64,
    /// The probability of the sink.
    pub of_sink: f64,
    /// It is 0 unless `top` is finite, and then `p` is 0 too.
    pub total: f64,
}

impl Normaliser {
    pub fn lse(self) -> f64 {
        if self.top.is_finite() { self.top + ln(self.total) } else { f64::NEG_INFINITY }
    }
}

/// `a @ b^T` over a block, where `a` has a vector for each query and `b` has one for each key.
pub fn products(a: &Panel, b: &Panel, block: &Block) -> Matrix {
    Matrix::product(&a.values().view(block.queries.clone()), &b.factor.columns(Term::Value, block.keys.clone()))
}

/// What multiplies `q @ k^T`: the scale, and the FP8 scales of both.
pub fn score_factor(context: &Context) -> f64 {
    context.settings.scale() * context.pending_scale("q_scale_inv") * context.pending_scale("k_scale_inv")
}

pub fn alibi_slope(Context { settings, inputs, .. }: &Context, head: usize) -> Option<f64> {
    (settings.problem.choice("bias_type") == "alibi").then(|| match inputs.get("alibi_slopes") {
        Some(slopes) => slopes.value(head),
        None => standard_slope(head, settings.heads),
    })
}

/// Writes what is added to the scaled products of one query: its bias, or minus infinity where a key is hidden.
fn write_addends(head: &Head, query: usize, keys: &Range<usize>, addends: &mut [f64]) {
    let Context { settings, inputs, .. } = head.context;
    if let Some(slope) = alibi_slope(head.context, head.index) {
        let diagonal = settings.diagonal(head.sequence, query);
        for (addend, key) in addends.iter_mut().zip(keys.clone()) {
            *addend = -slope * (diagonal - key as i64).abs() as f64;
        }
    } else if settings.problem.choice("bias_type") == "post_scale" {
        inputs["bias"].decode(head.score_index("bias", query, keys.start), addends);
    } else {
        addends.fill(0.0);
    }

    if settings.problem.choice("mask") == "arbitrary" {
        let mask = &inputs["mask"];
        for (addend, index) in addends.iter_mut().zip(head.score_index("mask", query, keys.start)..) {
            *addend = if mask.value(index) == 0.0 { *addend } else { f64::NEG_INFINITY };
        }
    }
    let (visible, column) =
        (settings.band(head.sequence, query..query + 1), |key: usize| key.clamp(keys.start, keys.end) - keys.start);
    addends[..column(visible.start)].fill(f64::NEG_INFINITY);
    addends[column(visible.end)..].fill(f64::NEG_INFINITY);
}

/// For each key, whether any query of the head sees it.
pub fn seen_keys(head: &Head) -> Vec<bool> {
    let keys = 0..head.sequence.keys.len();
    let (mut seen, mut addends) = (vec![false; keys.len()], vec![0.0; keys.len()]);
    for query in 0..head.sequence.queries.len() {
        write_addends(head, query, &keys, &mut addends);
        seen.iter_mut().zip(&addends).for_each(|(seen, &addend)| *seen |= addend != f64::NEG_INFINITY);
    }
    seen
}

pub fn softmax(head: &Head, block: &Block) -> Softmax {
    let (products, factor) = (products(&head.q, head.k, block), score_factor(head.context));
    let [mut scores, mut p] = [(); 2].map(|()| Matrix::zeros(products.rows, products.cols));
    let (mut addends, mut rows) = (vec![0.0; products.cols], Vec::new());
    let capped =
        head.context.settings.softcap().map(|cap| products.map(|product| cap * (product * factor / cap).tanh()));
    let (scaled, factor) = capped.as_ref().map_or((&products, factor), |capped| (capped, 1.0));
    let sink = head.context.sink(head.index);
    for (row, query) in block.queries.clone().enumerate() {
        write_addends(head, query, &block.keys, &mut addends);
        rows.push(vectorised(
            #[inline(always)]
            || {
                for ((score, product), addend) in scores.row_mut(row).iter_mut().zip(scaled.row(row)).zip(&addends) {
                    *score = product * factor + addend;
                }
                let Some(known) = block.known.as_ref().map(|known| known[row].normaliser) else {
                    return normalise(scores.row(row), sink, p.row_mut(row));
                };
                write_weights(scores.row(row), known.top, p.row_mut(row));
                p.row_mut(row).iter_mut().for_each(|p| *p /= known.total);
                known
            },
        ));
    }
    Softmax { products, scores, p, rows }
}

/// Writes the softmax of one row of scores to `p`, which holds zeros.
#[inline(always)]
fn normalise(scores: &[f64], sink: Option<f64>, p: &mut [f64]) -> Normaliser {
    let largest =
        if count(scores, |score| score.is_nan() | (score == f64::INFINITY)) > 0 { f64::NAN } else { largest(scores) };
    let top = match sink {
        Some(sink) if sink.is_nan() || sink == f64::INFINITY => f64::NAN,
        Some(sink) if sink > largest => sink,
        _ => largest,
    };
    if !top.is_finite() {
        return Normaliser { top, largest, of_sink: 0.0, total: 0.0 };
    }
    write_weights(scores, top, p);
    let of_sink = sink.filter(|&sink| sink > top - NEGLIGIBLE).map_or(0.0, |sink| exp(sink - top));
    let total = sum_lanes(p) + of_sink;
    p.iter_mut().for_each(|p| *p /= total);
    Normaliser { top, largest, of_sink: of_sink / total, total }
}

#[inline(always)]
fn write_weights(scores: &[f64], top: f64, weights: &mut [f64]) {
    for (own, &score) in weights.iter_mut().zip(scores) {
        let weight = exp(score - top);
        *own = if score > top - NEGLIGIBLE || score == top { weight } else { 0.0 };
    }
}

/// The slope of the soft cap at each scaled product, if there is a cap.
pub fn cap_slopes(context: &Context, products: &Matrix) -> Option<Matrix> {
    let factor = score_factor(context);
    context.settings.softcap().map(|cap| products.map(|product| 1.0 - (product * factor / cap).tanh().powi(2)))
}

/// What multiplies each probability: 0 where it is dropped, and `1 / (1 - dropout)` where it is kept.
pub struct Dropout {
    /// Without dropout, a single row of ones serves all queries.
    factors: Matrix,
}

impl Dropout {
    pub fn new(head: &Head, block: &Block) -> Self {
        let Some(keep) = head.context.keep else {
            return Self { factors: Matrix::zeros(1, block.keys.len()).map(|_| 1.0) };
        };
        let mut mask = Matrix::zeros(block.queries.len(), block.keys.len());
        for (row, query) in block.queries.clone().enumerate() {
            keep.decode(head.score_index("keep", query, block.keys.start), mask.row_mut(row));
        }
        let factor = (1.0 - head.context.settings.dropout()).recip();
        Self { factors: mask.map(|kept| if kept == 0.0 { 0.0 } else { factor }) }
    }

    pub fn row(&self, row: usize) -> &[f64] {
        self.factors.row(row.min(self.factors.rows - 1))
    }

    pub fn applied_to(&self, mut p: Matrix) -> Matrix {
        for row in 0..p.rows {
            p.row_mut(row).iter_mut().zip(self.row(row)).for_each(|(p, factor)| *p *= factor);
        }
        p
    }
}

/// `o`, from the probabilities after dropout.
pub fn output(head: &Head, block: &Block, kept_p: &Matrix) -> Matrix {
    Matrix::product(&kept_p.whole(), &head.v.factor.rows(Term::Value, block.keys.clone()))
}

/// `delta` of one query, from its rows of `o` and `do`.
pub fn delta(o: impl Iterator<Item = f64>, upstream: &[f64]) -> f64 {
    o.zip(upstream).map(|(o, upstream)| o * upstream).sum()
}

/// `scale * ds`, which weighs `k` in `dq` and `q` in `dk`.
pub fn scaled_score_gradients(scale: f64, p: &Matrix, dp: &Matrix, dropout: &Dropout, deltas: &[f64]) -> Matrix {
    let mut ds = Matrix::zeros(p.rows, p.cols);
    for (row, &delta) in deltas.iter().enumerate() {
        let keys = ds.row_mut(row).iter_mut().zip(p.row(row)).zip(dp.row(row)).zip(dropout.row(row));
        vectorised(
            #[inline(always)]
            move || keys.for_each(|(((ds, p), dp), factor)| *ds = scale * p * (factor * dp - delta)),
        );
    }
    ds
}
