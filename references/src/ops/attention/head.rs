//! One head of one sequence: its scores and probabilities, a block of queries at a time.

use std::ops::Range;

use super::inputs::standard_slope;
use super::panel::Panel;
use super::weights::Narrowing;
use super::{AttentionSettings, Operand, Sequence};
use crate::budget::{Accumulation, Ball, Dot, Line, UNIT_ROUNDOFF};
use crate::matrix::{Matrix, Term};
use crate::number::elementary::{exp, ln};
use crate::simd::{self, count_repeats, fold_lanes, greater, largest, sum_lanes, sum_pairs, vectorised};
use crate::verdict::Comparison;
use crate::{Dtype, MatrixCore, Precision, Tensor, Tensors};

/// The queries whose scores are held at once.
const BLOCK: usize = 64;
/// A key that lies this far below its row's largest score has a weight of 0 in f32.
const NEGLIGIBLE: f64 = 110.0;
/// Correct implementations disagree about a row in which a score that counts may be off by more.
const WIDEST_SCORE: f64 = 0.5;

/// What is the same for all heads, and for all candidates that one pass judges.
pub struct Context<'a> {
    pub settings: AttentionSettings<'a>,
    pub inputs: &'a Tensors,
    pub cores: Vec<&'a MatrixCore>,
    /// The scores and `dp` may be stored in the inputs' type between kernels.
    pub unfused: bool,
    pub keep: Option<&'a Tensor>,
    pub comparisons: Vec<Comparison<'a>>,
}

impl<'a> Context<'a> {
    pub fn new(settings: AttentionSettings<'a>, inputs: &'a Tensors, precision: Option<&'a Precision>) -> Self {
        // FP8 may also be decoded to bf16 first.
        let classes: &[&str] = match settings.problem.dtype("q") {
            Dtype::F32 => &[],
            Dtype::F16 => &["f16"],
            Dtype::Bf16 => &["bf16"],
            _ => &["fp8", "bf16"],
        };
        let cores = precision.iter().flat_map(|precision| &precision.matrix_cores);
        let cores = cores.filter(|core| core.inputs.iter().any(|input| classes.contains(input))).collect();
        let unfused = precision.is_some_and(|precision| precision.narrow_intermediate);
        let keep = inputs.get("keep").filter(|_| settings.dropout() > 0.0);
        Self { settings, inputs, cores, unfused, keep, comparisons: Vec::new() }
    }

    /// One for each set of candidates that share an arithmetic and a dropout mask.
    pub fn of_candidates(
        settings: AttentionSettings<'a>,
        inputs: &'a Tensors,
        comparison: &Comparison<'a>,
    ) -> Vec<Self> {
        let mut contexts: Vec<Self> = Vec::new();
        for own in comparison.per_candidate() {
            let mut context = Self::new(settings, inputs, Some(own.precision()));
            context.keep = if settings.draws_dropout() { own.returned("keep") } else { context.keep };
            let same = contexts.iter().position(|other| other.cores == context.cores && other.keep == context.keep);
            let index = same.unwrap_or_else(|| {
                contexts.push(context);
                contexts.len() - 1
            });
            contexts[index].comparisons.push(own);
        }
        contexts
    }

    /// Of weights in the inputs' type, where a stored 1 stands for `unit`.
    pub fn narrowing(&self, unit: f64) -> Narrowing {
        Narrowing::new(self.settings.problem.dtype("q").format().expect("a float"), self.flushes(), unit)
    }

    fn flushes(&self) -> bool {
        self.cores.iter().any(|core| core.flushes)
    }

    pub fn scale_inv(&self, name: &str) -> f64 {
        self.inputs.get(name).filter(|_| self.settings.is_fp8()).map_or(1.0, |scale| scale.value(0))
    }

    /// For [`Operand::O`], the upstream gradient.
    pub fn panel(&self, operand: Operand, sequence: &Sequence, head: usize) -> Panel {
        let place = self.settings.place(operand);
        let tokens = if matches!(operand, Operand::K | Operand::V) { &sequence.keys } else { &sequence.queries };
        let tensor = &self.inputs[if operand == Operand::O { place.gradient } else { place.name }];
        let rows = tokens.clone().map(|token| place.row(sequence.batch, token, head));
        Panel::new(tensor, rows, self.settings.width(operand), self.flushes())
    }

    /// How far the product of a token of each may be off: per unit of the sum of the terms' sizes, and of its own size.
    pub fn product_error(&self, a: &Panel, b: &Panel) -> [f64; 2] {
        let length = a.values().cols;
        let accumulation =
            Accumulation { length, cores: self.cores.clone(), run: length, block_scaled: false, tf32: false };
        let [a, b] = [a, b].map(|panel| Line { repeats: panel.repeats_in_token, ..Line::default() });
        let dot = |total: f64| Dot { total, size: 1.0, squares: 1.0, surplus: total * length as f64, flush_loss: 0.0 };
        let budgets = accumulation.budgets(2, |i| (dot(i as f64), a, b)).balls;
        [budgets.at(0).radius, budgets.at(1).radius - budgets.at(0).radius]
    }

    /// The products of these tokens of `a` and `b`, and the part of their error that follows the terms' sizes.
    pub fn products(&self, a: &Panel, rows: &Range<usize>, b: &Panel, cols: &Range<usize>) -> [Matrix; 2] {
        let [per_size, _] = self.product_error(a, b);
        let sizes = a.values().view(rows.clone()).of(Term::Size);
        let mut errors = Matrix::product(&sizes.clone().times(per_size), &b.factor.columns(Term::Size, cols.clone()));
        if let Some(flushed) = &a.flushed {
            errors.add_product(0, &flushed.values.view(rows.clone()), &b.factor.columns(Term::Size, cols.clone()));
        }
        if let Some(flushed) = &b.flushed {
            errors.add_product(0, &sizes, &flushed.columns(Term::Size, cols.clone()));
        }
        [Matrix::product(&a.values().view(rows.clone()), &b.factor.columns(Term::Value, cols.clone())), errors]
    }
}

pub fn blocks(queries: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    queries.clone().step_by(BLOCK).map(move |first| first..queries.end.min(first + BLOCK))
}

pub struct Head<'a> {
    pub context: &'a Context<'a>,
    pub sequence: &'a Sequence,
    pub index: usize,
    pub q: Panel,
    pub k: &'a Panel,
    pub v: &'a Panel,
}

/// The probabilities of a block of queries, over the keys that any of them sees. Hidden ones are 0.
pub struct Softmax {
    pub keys: Range<usize>,
    pub p: Matrix,
    /// Relative errors of `p`: a bound on what is independent from key to key, and one on what is not.
    pub random: Matrix,
    pub systematic: Matrix,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, Default)]
pub struct Row {
    /// Minus infinity if no key is visible.
    pub lse: Ball,
    /// The sum of the weights when the largest is 1.
    pub total: f64,
    /// The relative error of that sum, and the variance of its random part.
    pub total_error: f64,
    pub total_variance: f64,
    /// The relative error of `exp(score - lse)` beyond that of the weights and their sum.
    pub recomputed_error: f64,
}

impl Softmax {
    /// `p` and its systematic and random errors, which leave it.
    pub fn take_planes(&mut self) -> [Matrix; 3] {
        [&mut self.p, &mut self.systematic, &mut self.random].map(std::mem::take)
    }

    pub fn planes(&self) -> [Matrix; 3] {
        [&self.p, &self.systematic, &self.random].map(Matrix::clone)
    }
}

impl Head<'_> {
    /// Where a query's entry for one of its sequence's keys lies in `mask`, `bias` or `keep`.
    pub fn score_index(&self, name: &'static str, query: usize, key: usize) -> usize {
        let (settings, sequence) = (self.context.settings, self.sequence);
        settings.score_place(name).row(sequence.batch, sequence.queries.start + query, self.index) * settings.sk
            + sequence.keys.start
            + key
    }

    /// What multiplies each probability of a block: 0 where it is dropped. Without dropout there is nothing.
    pub fn dropout(&self, queries: &Range<usize>, keys: &Range<usize>) -> Option<Matrix> {
        let (keep, factor) = (self.context.keep?, (1.0 - self.context.settings.dropout()).recip());
        let mut factors = Matrix::zeros(queries.len(), keys.len());
        for (row, query) in queries.clone().enumerate() {
            keep.decode(self.score_index("keep", query, keys.start), factors.row_mut(row));
        }
        factors.data.iter_mut().for_each(|kept| *kept = if *kept == 0.0 { 0.0 } else { factor });
        Some(factors)
    }

    /// What is added to a query's scaled products: minus infinity where the key is hidden. It returns the size of the
    /// numbers that an implementation may pass through on the way.
    fn addends(&self, query: usize, keys: &Range<usize>, addends: &mut [f64]) -> f64 {
        let Context { settings, inputs, .. } = self.context;
        let mut passed = 0.0;
        match settings.problem.choice("bias_type") {
            "post_scale" => inputs["bias"].decode(self.score_index("bias", query, keys.start), addends),
            "alibi" => {
                let slope = inputs
                    .get("alibi_slopes")
                    .map_or_else(|| standard_slope(self.index, settings.heads), |slopes| slopes.value(self.index));
                let diagonal = settings.diagonal(self.sequence, query);
                addends
                    .iter_mut()
                    .zip(keys.clone())
                    .for_each(|(addend, key)| *addend = -slope * (diagonal - key as i64).abs() as f64);
                // Under a causal mask, `slope * key` gives the same probabilities.
                passed = slope.abs() * self.sequence.keys.len() as f64;
            }
            _ => addends.fill(0.0),
        }
        if settings.problem.choice("mask") == "arbitrary" {
            let (mask, first) = (&inputs["mask"], self.score_index("mask", query, keys.start));
            addends
                .iter_mut()
                .zip(first..)
                .filter(|&(_, i)| mask.value(i) != 0.0)
                .for_each(|(addend, _)| *addend = f64::NEG_INFINITY);
        }
        let seen = settings.band(self.sequence, query..query + 1);
        addends[..seen.start.clamp(keys.start, keys.end) - keys.start].fill(f64::NEG_INFINITY);
        addends[seen.end.clamp(keys.start, keys.end) - keys.start..].fill(f64::NEG_INFINITY);
        passed
    }

    pub fn softmax(&self, queries: &Range<usize>) -> Softmax {
        let context = self.context;
        let keys = context.settings.band(self.sequence, queries.clone());
        let factor = context.settings.scale() * context.scale_inv("q_scale_inv") * context.scale_inv("k_scale_inv");
        let [mut p, mut random] = context.products(&self.q, queries, self.k, &keys);
        let [_, shrinkage] = context.product_error(&self.q, self.k);
        let mut systematic = Matrix::zeros(p.rows, p.cols);
        // Even a hidden key's NaN spreads, because it is multiplied by 0.
        let finite = self.k.is_finite() && self.v.is_finite();
        // Three deviations of a rounding, whose own is a step over the root of 12.
        let stored = if context.unfused { context.narrowing(1.0).relative * 3.0 / 12f64.sqrt() } else { 0.0 };
        let mut products = vec![0.0; p.cols];
        let row = |(row, query): (usize, usize)| {
            let passed = self.addends(query, &keys, systematic.row_mut(row));
            let lines = [p.row_mut(row), random.row_mut(row), systematic.row_mut(row), &mut products];
            let row = vectorised(
                #[inline(always)]
                || softmax_row(lines, factor, shrinkage, passed, stored),
            );
            Row { lse: row.lse.undefined_if(!finite || !self.q.finite[query]), ..row }
        };
        let rows = queries.clone().enumerate().map(row).collect();
        Softmax { keys, p, random, systematic, rows }
    }
}

/// Turns the products, their errors and the addends into `p` and its two errors, in their places. The fourth line
/// is scratch. `stored` is the relative error of keeping a score in a narrow type.
#[inline(always)]
fn softmax_row(lines: [&mut [f64]; 4], factor: f64, shrinkage: f64, passed: f64, stored: f64) -> Row {
    const U: f64 = UNIT_ROUNDOFF;
    let len = lines[0].len();
    let [p, random, systematic, scratch] = lines;
    let (random, scores, products) = (&mut random[..len], &mut systematic[..len], &mut scratch[..len]);
    for i in 0..len {
        products[i] = p[i] * factor;
        // It is stored once as a product, and again if something is added.
        let kept = products[i].abs() + if scores[i] == 0.0 { 0.0 } else { (scores[i] + products[i]).abs() };
        scores[i] += products[i];
        // The scale is rounded, and is applied and added to with a rounding each. So is the change to base 2.
        random[i] = random[i] * factor.abs() + U * (3.0 * products[i].abs() + 2.0 * scores[i].abs() + 2.0 * passed);
        random[i] += if stored > 0.0 { stored * kept } else { 0.0 };
    }
    let top = largest(scores);
    let mut wild = simd::count(scores, f64::is_nan) > 0 || top == f64::INFINITY;
    if wild || top == f64::NEG_INFINITY {
        [p, random, scores].into_iter().for_each(|line| line.fill(0.0));
        return Row { lse: Ball::exact(f64::NEG_INFINITY).undefined_if(wild), ..Row::default() };
    }
    let mut count = 0;
    for i in 0..len {
        let counts = scores[i] + random[i] > top - NEGLIGIBLE;
        let weight = exp(scores[i] - top);
        p[i] = if counts { weight } else { 0.0 };
        random[i] = if counts { random[i] * (1.0 + random[i]) } else { 0.0 };
        count += usize::from(counts);
    }
    wild |= fold_lanes(random, |error| error, greater) > WIDEST_SCORE;
    let total = sum_lanes(p);
    p.iter_mut().for_each(|p| *p /= total);
    let equal = count_repeats(p, 1) as f64;

    // A core shrinks all products alike, and a softmax sees that only in their differences.
    let centre = dot(p, products);
    for i in 0..len {
        let error = U * (10.0 + 3.0 * (top - scores[i]) + 3.0 * top.abs()) + shrinkage * (products[i] - centre).abs();
        scores[i] = if p[i] > 0.0 { error } else { 0.0 };
        products[i] = p[i] * random[i];
    }
    // Behind a key that dwarfs them, weights below half a step of the sum are lost whole.
    let absorbed = fold_lanes(p, |p| if p < U { p } else { 0.0 }, |a, b| a + b);
    let total_error = dot(p, scores) + absorbed + U * (2.0 * (count as f64).sqrt() + equal / 2.0 + 3.0);
    let (worst, squares) = (sum_lanes(products), dot(products, products));
    let of_scores = worst.min(2.0 * squares.sqrt() + worst * equal / count as f64);
    let lse = top + ln(total);
    // The fast logarithm is right to 2^-21 near 1, and to 3 ULP elsewhere.
    let radius = total_error
        + of_scores
        + shrinkage * centre.abs()
        + U * (8.0 + 6.0 * ln(total) + 2.0 * top.abs() + 2.0 * lse.abs());
    Row {
        lse: Ball { value: lse, radius }.undefined_if(wild),
        total,
        total_error,
        total_variance: squares / 9.0,
        recomputed_error: radius + shrinkage * centre.abs() + 3.0 * U * lse.abs(),
    }
}

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    sum_pairs(a, b, |a, b| a * b)
}
