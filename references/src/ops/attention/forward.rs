//! The reference of `attention_fwd`.

use std::cell::LazyCell;
use std::ops::Range;

use rayon::prelude::*;

use super::head::{Context, Head, Softmax, blocks};
use super::panel::Panel;
use super::weights::{Sums, Terms, Weights};
use super::{AttentionSettings, Format, Operand, Sequence, dropout};
use crate::budget::{Ball, Draws, Noisy, Tile, spans};
use crate::matrix::{Matrix, Term};
use crate::ops::cast::per_tensor::{Amax, scaled};
use crate::simd::vectorised;
use crate::verdict::{Checker, Comparison};
use crate::{Problem, Tensor, TensorSpec, Tensors};

pub(super) const UNDEFINED: Noisy = Noisy { ball: Ball::UNDEFINED, noise: 0.0 };

impl Context<'_> {
    /// Runs `work` in parallel for each head of `k` and `v` in each sequence, with a way to make its query heads.
    pub(super) fn map_groups<T: Send>(&self, work: impl Fn(&Group) -> T + Sync, parallel: bool) -> Vec<T> {
        let sequences = self.settings.sequences(self.inputs);
        let one = |task: usize| {
            let (sequence, index) = (&sequences[task / self.settings.kv_heads], task % self.settings.kv_heads);
            let [k, v] = [Operand::K, Operand::V].map(|operand| self.panel(operand, sequence, index));
            work(&Group { context: self, sequence, index, k, v })
        };
        let tasks = 0..sequences.len() * self.settings.kv_heads;
        if parallel { tasks.into_par_iter().map(one).collect() } else { tasks.map(one).collect() }
    }

    /// Runs `work` in parallel for each block of queries of each head.
    fn map_blocks<T: Send>(&self, work: impl Fn(&Head, Range<usize>) -> T + Sync) -> impl Iterator<Item = T> {
        let of_head = |head: Head| {
            let blocks: Vec<_> = blocks(0..head.sequence.queries.len()).collect();
            blocks.into_par_iter().map(|queries| work(&head, queries)).collect::<Vec<_>>()
        };
        let of_group = |group: &Group| group.heads().flat_map(|index| of_head(group.head(index))).collect::<Vec<_>>();
        self.map_groups(of_group, true).into_iter().flatten()
    }

    pub(super) fn checkers(&self, name: &str) -> Vec<Checker<'_>> {
        self.comparisons.iter().map(|own| own.checker(&[name])).collect()
    }

    /// The tokens of each batch that belong to no sequence, on the side of this operand.
    pub(super) fn padding(&self, operand: Operand) -> Vec<(usize, usize)> {
        let of_keys = matches!(operand, Operand::K | Operand::V);
        let end = |sequence: &Sequence| if of_keys { sequence.keys.end } else { sequence.queries.end };
        let (sequences, tokens) =
            (self.settings.sequences(self.inputs), if of_keys { self.settings.sk } else { self.settings.sq });
        let last_of_batch = &sequences[self.settings.batch - self.settings.stored_batch()..];
        last_of_batch.iter().flat_map(|sequence| (end(sequence)..tokens).map(|token| (sequence.batch, token))).collect()
    }

    /// Padding gets zeros. Beyond the last of packed sequences, a kernel has no business.
    pub(super) fn compare_padding(&self, operand: Operand, name: &str) {
        let (settings, place, mut checkers) = (self.settings, self.settings.place(operand), self.checkers(name));
        let heads = if matches!(operand, Operand::K | Operand::V) { settings.kv_heads } else { settings.heads };
        let expected = if settings.format == Format::Thd { UNDEFINED } else { Noisy::default() };
        // An empty tensor's width is bounded by nothing, so the line is made for the first row that needs it.
        let line = LazyCell::new(|| vec![expected; settings.width(operand)]);
        for (batch, token) in self.padding(operand) {
            for head in 0..heads {
                checkers
                    .iter_mut()
                    .for_each(|checker| checker.expect_noisy(place.row(batch, token, head) * line.len(), &line));
            }
        }
    }
}

/// A head of `k` and `v`, in one sequence.
pub(super) struct Group<'a> {
    pub context: &'a Context<'a>,
    pub sequence: &'a Sequence,
    pub index: usize,
    pub k: Panel,
    pub v: Panel,
}

impl Group<'_> {
    pub fn heads(&self) -> Range<usize> {
        self.index * self.context.settings.group()..(self.index + 1) * self.context.settings.group()
    }

    pub fn head(&self, index: usize) -> Head<'_> {
        let Self { context, sequence, k, v, .. } = self;
        Head { context, sequence, index, q: context.panel(Operand::Q, sequence, index), k, v }
    }
}

/// The weights of `v`, from the planes of a softmax. `extra` is a further relative error of each row.
pub(super) fn weights(
    context: &Context,
    [mut values, mut radii, mut variances]: [Matrix; 3],
    dropout: Option<&Matrix>,
    extra: impl Fn(usize) -> f64,
) -> Weights {
    dropout
        .iter()
        .for_each(|factors| values.data.iter_mut().zip(&factors.data).for_each(|(value, factor)| *value *= factor));
    for row in 0..values.rows {
        let (extra, errors) = (extra(row), radii.row_mut(row).iter_mut().zip(variances.row_mut(row)));
        let elements = values.row(row).iter().zip(errors);
        vectorised(
            #[inline(always)]
            move || {
                for (value, (radius, variance)) in elements {
                    *radius = value * (*radius + extra);
                    // A bound is 3 deviations. An error moves the sum by `v - o`, whose square is at most twice theirs.
                    *variance = (2.0 / 9.0) * (value * *variance).powi(2);
                }
            },
        );
    }
    let settings = context.settings;
    let unit = if settings.is_fp8() { settings.problem.number("p_scale").recip() } else { 1.0 };
    Weights::new(values, radii, variances, context.narrowing(unit / (1.0 - settings.dropout())))
}

/// `o` for a block of queries, with the weights of each row taken together.
pub(super) fn outputs(head: &Head, softmax: &Softmax, weights: &Weights) -> Vec<(Vec<Noisy>, Terms)> {
    let (context, settings, keys) = (head.context, head.context.settings, &softmax.keys);
    let mut rows = vec![(vec![Noisy::default(); settings.d_v], Terms::default()); softmax.rows.len()];
    let chunks: Vec<_> = settings.chunks(head.sequence.keys.len()).collect();
    for chunk in &chunks {
        let columns =
            chunk.start.clamp(keys.start, keys.end) - keys.start..chunk.end.clamp(keys.start, keys.end) - keys.start;
        let mut sums = Sums::new(rows.len(), settings.d_v);
        sums.add_over_keys(weights, columns, head.v, keys.start);
        for (row, (line, terms)) in rows.iter_mut().enumerate() {
            let parts = sums.row(row, head.v, &context.cores, weights.narrowing);
            if chunks.len() > 1 {
                line.iter_mut().zip(parts).for_each(|(sum, part)| *sum = *sum + context.stored(part));
            } else {
                *line = parts;
            }
            *terms = if sums.terms[row].draws().count > terms.draws().count { sums.terms[row] } else { *terms };
        }
    }
    let scale_inv = Ball::constant(context.scale_inv("v_scale_inv"));
    for ((line, _), row) in rows.iter_mut().zip(&softmax.rows) {
        // Each merge of two chunks weighs them by the exponential of a difference of log-sum-exps.
        let error = row.total_error + (chunks.len() - 1).min(2) as f64 * row.recomputed_error;
        let row = *row;
        vectorised(
            #[inline(always)]
            move || {
                for o in line {
                    let size = o.ball.value.abs();
                    let ball = Ball { radius: o.ball.radius + size * error, ..o.ball };
                    // The division comes last, so the sum may overflow before it.
                    let overflows = (size + ball.radius) * row.total > f32::MAX.into();
                    let noise = (o.noise.powi(2) + 2.0 * row.total_variance * size * size).sqrt();
                    *o = Noisy { ball: ball.undefined_if(!row.lse.is_defined() | overflows), noise } * scale_inv;
                }
            },
        );
    }
    rows
}

impl Context<'_> {
    /// A partial result that may be rounded to the inputs' type before it is added to the others.
    pub(super) fn stored(&self, part: Noisy) -> Noisy {
        let (narrowing, size) = (self.narrowing(1.0), part.ball.value.abs() + part.noise);
        let ball = Ball { radius: part.ball.radius + narrowing.loss(size), ..part.ball };
        let overflows = size + ball.radius > self.settings.problem.dtype("q").max_value();
        Noisy { ball: ball.undefined_if(overflows), noise: part.noise.hypot(narrowing.known_step(size) / 12f64.sqrt()) }
    }
}

fn lse_index(settings: AttentionSettings, batch: usize, head: usize, token: usize) -> usize {
    (batch * settings.heads + head) * settings.sq + token
}

fn compare_block(head: &Head, queries: Range<usize>) -> Amax {
    let (context, settings, sequence) = (head.context, head.context.settings, head.sequence);
    let mut softmax = head.softmax(&queries);
    let first = sequence.queries.start + queries.start;
    let lse = Tile::from_fn(queries.len(), |row| softmax.rows[row].lse.undefined_if(softmax.rows[row].total == 0.0));
    context
        .checkers("lse")
        .iter_mut()
        .for_each(|checker| checker.expect(lse_index(settings, sequence.batch, head.index, first), &lse));

    let weights = weights(context, softmax.take_planes(), head.dropout(&queries, &softmax.keys).as_ref(), |_| 0.0);
    let (mut checkers, mut amax, dtype) = (context.checkers("o"), Amax::default(), settings.problem.dtype("o"));
    let place = settings.place(Operand::O);
    let unjudgeable = settings.draws_dropout() && context.keep.is_none();
    for (row, (mut line, terms)) in outputs(head, &softmax, &weights).into_iter().enumerate() {
        let start = place.row(sequence.batch, first + row, head.index) * settings.d_v;
        line.iter_mut().filter(|_| unjudgeable).for_each(|o| *o = UNDEFINED);
        if dtype.bits() > 8 {
            let query = queries.start + row;
            let repeated = query > 0 && head.q.values().row(query) == head.q.values().row(query - 1);
            let draws = if repeated { Draws { count: 0.0, ..terms.draws() } } else { terms.draws() };
            checkers.iter_mut().for_each(|checker| checker.expect_drawn(start, &line, draws));
            continue;
        }
        for (col, len) in spans(0..settings.d_v) {
            let values = Tile::from_fn(len, |i| line[col + i].bounded());
            amax.add(&values);
            let values = scaled(&values, |_| Ball::exact(context.scale_inv("o_scale")), dtype);
            checkers.iter_mut().for_each(|checker| checker.expect(start + col, &values));
        }
    }
    amax
}

pub(super) fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let settings = AttentionSettings::of(problem);
    for context in Context::of_candidates(settings, inputs, comparison) {
        let amax = context.map_blocks(compare_block).fold(Amax::default(), Amax::merge);
        context.compare_padding(Operand::O, "o");
        let (mut checkers, anything) = (context.checkers("lse"), Tile::from_fn(1, |_| Ball::UNDEFINED));
        for ((batch, token), head) in
            context.padding(Operand::O).into_iter().flat_map(|place| (0..settings.heads).map(move |head| (place, head)))
        {
            checkers.iter_mut().for_each(|checker| checker.expect(lse_index(settings, batch, head, token), &anything));
        }
        for own in &context.comparisons {
            amax.compare(own, "amax", 0);
            dropout::compare(settings, inputs, own);
        }
    }
}

/// `o` or `lse`, correctly rounded, as the backward pass takes them.
pub(super) fn saved(settings: AttentionSettings, inputs: &Tensors, spec: &TensorSpec) -> Tensor {
    let block = |head: &Head, queries: Range<usize>| {
        let (mut softmax, sequence) = (head.softmax(&queries), head.sequence);
        let tokens = sequence.queries.start + queries.start..;
        if spec.name == "lse" {
            let entry = |(row, token): (&super::head::Row, usize)| {
                (lse_index(settings, sequence.batch, head.index, token), vec![row.lse.value])
            };
            return softmax.rows.iter().zip(tokens).map(entry).collect::<Vec<_>>();
        }
        if let Some(factors) = head.dropout(&queries, &softmax.keys) {
            softmax.p.data.iter_mut().zip(&factors.data).for_each(|(p, factor)| *p *= factor);
        }
        let o = Matrix::product(&softmax.p.whole(), &head.v.factor.rows(Term::Value, softmax.keys));
        let start = |token| settings.place(Operand::O).row(sequence.batch, token, head.index) * settings.d_v;
        (0..o.rows).zip(tokens).map(|(row, token)| (start(token), o.row(row).to_vec())).collect()
    };
    let mut values = vec![0.0; spec.elements()];
    for (start, run) in Context::new(settings, inputs, None).map_blocks(block).flatten() {
        values[start..start + run.len()].copy_from_slice(&run);
    }
    Tensor::from_fn(spec.dtype, &spec.shape, |i| values[i])
}
