//! The reference of `attention_bwd`. With `delta = sum(o * do)` and `ds = p * (do @ v^T - delta)`:
//! `dv = p^T @ do`, `dq = scale * ds @ k`, `dk = scale * ds^T @ q` and `dbias = ds`.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::forward::{Group, UNDEFINED, outputs, weights};
use super::head::{Context, Head, Softmax, blocks};
use super::panel::Panel;
use super::weights::{Sums, Terms, Weights};
use super::{AttentionSettings, Operand};
use crate::budget::{Ball, Draws, Noisy, UNIT_ROUNDOFF};
use crate::matrix::Matrix;
use crate::simd::{fold_lanes, greater, sum_lanes, sum_pairs, vectorised};
use crate::verdict::Comparison;
use crate::{Problem, Tensors};

/// One query's `delta`. A kernel forms it from a rounded `o`, so it is far noisier than the products beside it.
#[derive(Clone, Copy)]
struct Delta {
    ball: Ball,
    noise: f64,
    /// The part of `o` that lies so near the last query's that it rounds alike.
    shared: f64,
    /// The chance that the weights of two of its keys round alike.
    coherence: f64,
}

/// `dk` and `dv` of one head, from some of the queries.
struct KeyGradients {
    sums: [Vec<Noisy>; 2],
    /// For each key.
    draws: [Vec<Draws>; 2],
}

impl KeyGradients {
    fn stored(mut self, context: &Context) -> Self {
        self.sums.iter_mut().flatten().for_each(|sum| *sum = context.stored(*sum));
        self
    }

    fn add(mut self, other: Self) -> Self {
        self.sums.iter_mut().flatten().zip(other.sums.iter().flatten()).for_each(|(sum, &part)| *sum = *sum + part);
        for (draws, other) in self.draws.iter_mut().flatten().zip(other.draws.iter().flatten()) {
            *draws = Draws { count: draws.count.max(other.count), typical: draws.typical.max(other.typical) };
        }
        self
    }
}

pub(super) fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let settings = AttentionSettings::of(problem);
    for context in Context::of_candidates(settings, inputs, comparison) {
        let has_bias = problem.choice("bias_type") == "post_scale";
        let dbias = has_bias.then(|| Mutex::new(vec![Noisy::default(); inputs["bias"].len()]));
        let pass = Pass { context: &context, dbias };
        // Heads add to `dbias` one after another, so that its last bits do not depend on threads.
        context.map_groups(|group| pass.compare_group(group), !has_bias);
        for operand in [Operand::Q, Operand::K, Operand::V] {
            context.compare_padding(operand, settings.place(operand).gradient);
        }
        if let Some(dbias) = pass.dbias {
            let dbias = dbias.into_inner().unwrap_or_else(PoisonError::into_inner);
            for mut checker in context.checkers("dbias") {
                dbias
                    .chunks(settings.sk.max(1))
                    .enumerate()
                    .for_each(|(row, line)| checker.expect_drawn(row * settings.sk, line, Draws::spread(1.0)));
            }
        }
    }
}

struct Pass<'a> {
    context: &'a Context<'a>,
    dbias: Option<Mutex<Vec<Noisy>>>,
}

impl Pass<'_> {
    fn compare_group(&self, group: &Group) {
        let (context, settings, sequence) = (self.context, self.context.settings, group.sequence);
        let chunks: Vec<_> = settings.chunks(sequence.queries.len()).collect();
        let parts = chunks.iter().map(|chunk| self.over_heads(group, group.heads(), chunk));
        let parts = parts.map(|part| if chunks.len() > 1 { part.stored(context) } else { part });
        let KeyGradients { sums, draws } = parts.reduce(KeyGradients::add).expect("there is a chunk");
        for ((operand, sums), draws) in [Operand::K, Operand::V].into_iter().zip(sums).zip(draws) {
            let (place, width) = (settings.place(operand), settings.width(operand));
            for mut checker in context.checkers(place.gradient) {
                for (key, (line, &draws)) in sums.chunks(width).zip(&draws).enumerate() {
                    checker.expect_drawn(
                        place.row(sequence.batch, sequence.keys.start + key, group.index) * width,
                        line,
                        draws,
                    );
                }
            }
        }
    }

    /// Each head's share may be rounded before the group's are added.
    fn over_heads(&self, group: &Group, heads: Range<usize>, queries: &Range<usize>) -> KeyGradients {
        if heads.len() == 1 {
            let own = self.compare_head(&group.head(heads.start), queries);
            return if group.heads().len() > 1 { own.stored(self.context) } else { own };
        }
        let middle = heads.start + heads.len() / 2;
        let [first, second] =
            [heads.start..middle, middle..heads.end].map(|half| move || self.over_heads(group, half, queries));
        let (first, second) = if self.dbias.is_some() { (first(), second()) } else { rayon::join(first, second) };
        first.add(second)
    }

    /// Compares `dq` of these queries, and gives what they add to `dk` and `dv`.
    fn compare_head(&self, head: &Head, queries: &Range<usize>) -> KeyGradients {
        let (context, settings, sequence) = (self.context, self.context.settings, head.sequence);
        let (upstream, keys) = (context.panel(Operand::O, sequence, head.index), sequence.keys.len());
        let (mut dk, mut dv) = (Sums::new(keys, settings.d), Sums::new(keys, settings.d_v));
        let (place, narrowing) = (settings.place(Operand::Q), context.narrowing(1.0));
        let (mut checkers, mut defined, mut deltas_drawn) = (context.checkers(place.gradient), true, 0.0);

        // Of all of `ds`: the variance that comes from `delta`, and the whole.
        let (mut of_deltas, mut of_all) = (0.0, f64::MIN_POSITIVE);
        let mut coherence = 0.0;

        for block in blocks(queries.clone()) {
            let softmax = head.softmax(&block);
            let dropout = head.dropout(&block, &softmax.keys);
            let p = weights(context, softmax.planes(), dropout.as_ref(), |row| softmax.rows[row].recomputed_error);
            dv.add_over_queries(softmax.keys.start, &p, &upstream, block.clone());

            let (mut ds, deltas) = score_gradients(head, &block, &softmax, dropout.as_ref(), &p, &upstream);
            let mut dq = Sums::new(block.len(), settings.d);
            dq.add_over_keys(&ds, 0..softmax.keys.len(), head.k, softmax.keys.start);
            for (row, delta) in deltas.iter().enumerate() {
                let sums = dq.row(row, head.k, &context.cores, narrowing).into_iter();
                let line: Vec<_> =
                    sums.map(|sum| if delta.ball.is_defined() { scaled_last(sum) } else { UNDEFINED }).collect();
                let start =
                    place.row(sequence.batch, sequence.queries.start + block.start + row, head.index) * settings.d;
                let draws = dq.terms[row].draws().mixed(dq.shared_part(row), 1.0 - delta.shared);
                checkers.iter_mut().for_each(|checker| checker.expect_drawn(start, &line, draws));
                defined &= delta.ball.is_defined();
                deltas_drawn += 1.0 - delta.shared;
                coherence += delta.coherence / queries.len() as f64;
            }

            // From query to query, the noise of `delta` is independent, but for the part that they share.
            let shared = ds.shared.as_mut().expect("`ds` has the noise of `delta`");
            for (row, delta) in deltas.iter().enumerate() {
                let (variances, shared, part) = (ds.variances.row_mut(row), shared.row_mut(row), delta.shared.sqrt());
                vectorised(
                    #[inline(always)]
                    || {
                        of_deltas += sum_pairs(shared, shared, |a, b| a * b);
                        for (variance, shared) in variances.iter_mut().zip(shared) {
                            *variance += *shared * *shared;
                            *shared *= part;
                        }
                        of_all += sum_lanes(variances);
                    },
                );
            }
            dk.add_over_queries(softmax.keys.start, &ds, &head.q, block.clone());
            self.add_to_dbias(head, &block, &softmax.keys, &ds, &deltas);
        }

        let finish = |sums: &Sums, panel: &Panel| {
            let all = (0..keys).flat_map(|key| sums.row(key, panel, &context.cores, narrowing));
            all.map(|sum| if defined { scaled_last(sum) } else { UNDEFINED }).collect()
        };
        let of_dk = |key: usize| {
            dk.terms[key].draws().mixed((of_deltas / of_all).max(dk.shared_part(key)), deltas_drawn / keys as f64)
        };
        // Keys whose weights are alike have the same roundings. In flat rows that is all of them.
        let distinct = (1.0 - coherence).max(0.0) / (1.0 + coherence * keys as f64);
        let of_dv = |terms: &Terms| Draws { count: distinct * terms.draws().count, ..terms.draws() };
        let draws = [(0..keys).map(of_dk).collect(), dv.terms.iter().map(of_dv).collect()];
        KeyGradients { sums: [finish(&dk, &head.q), finish(&dv, &upstream)], draws }
    }

    fn add_to_dbias(&self, head: &Head, queries: &Range<usize>, keys: &Range<usize>, ds: &Weights, deltas: &[Delta]) {
        let Some(dbias) = &self.dbias else { return };
        let (mut dbias, unscale) = (
            dbias.lock().unwrap_or_else(PoisonError::into_inner),
            Ball::constant(self.context.settings.scale().recip()),
        );
        for (row, query) in queries.clone().enumerate() {
            let sums = &mut dbias[head.score_index("bias", query, keys.start)..][..keys.len()];
            for (i, sum) in (row * keys.len()..).zip(sums) {
                let ball = Ball { value: ds.values.data[i], radius: ds.radii.data[i] }
                    .undefined_if(!deltas[row].ball.is_defined());
                *sum = *sum + Noisy { ball, noise: ds.variances.data[i].sqrt() } * unscale;
            }
        }
    }
}

/// The scale and the dropout factor may be applied after the sum.
fn scaled_last(sum: Noisy) -> Noisy {
    Noisy { ball: sum.ball.within_ulps(2.0), ..sum }
}

/// `scale * ds` for a block, with the noise of `delta` as its shared part.
fn score_gradients(
    head: &Head,
    queries: &Range<usize>,
    softmax: &Softmax,
    dropout: Option<&Matrix>,
    kept: &Weights,
    upstream: &Panel,
) -> (Weights, Vec<Delta>) {
    let (context, settings) = (head.context, head.context.settings);
    let [mut values, mut radii] = context.products(upstream, queries, head.v, &softmax.keys);
    let [per_size, shrinkage] = context.product_error(upstream, head.v);
    let [mut variances, mut shared] = [(); 2].map(|()| Matrix::zeros(values.rows, values.cols));
    let (o, scale, narrowing) = (outputs(head, softmax, kept), settings.scale(), context.narrowing(1.0));
    let (mut deltas, undropped, unfused) = (Vec::new(), vec![1.0; values.cols], context.unfused);
    let mut scratch = [(); 2].map(|()| vec![0.0; values.cols]);

    for (row, query) in queries.clone().enumerate() {
        let neighbour = &o[if row == 0 { 1.min(o.len() - 1) } else { row - 1 }].0;
        let mut delta = delta(context, &o[row], neighbour, upstream.values().row(query), per_size + shrinkage);
        let (dp, dp_radii, variances, shared) =
            (values.row_mut(row), radii.row_mut(row), variances.row_mut(row), shared.row_mut(row));
        let (kept, kept_radii, kept_variances) = (kept.values.row(row), kept.radii.row(row), kept.variances.row(row));
        let (p, systematic, random) = (softmax.p.row(row), softmax.systematic.row(row), softmax.random.row(row));
        let (factors, recomputed) =
            (dropout.map_or(&undropped[..], |it| it.row(row)), softmax.rows[row].recomputed_error);
        let ([first, second], len) = (scratch.each_mut().map(Vec::as_mut_slice), dp.len());
        // Between unfused kernels, `dp` is stored, and so is its product with `p`.
        let stores = move |dp: f64| if unfused { narrowing.step(dp.abs()).powi(2) * (2.0 / 12.0) } else { 0.0 };

        // The roundings of `p` reach `delta` through `o`. It may also be summed as `p * dp`.
        let (of_weights, of_products) = vectorised(
            #[inline(always)]
            || {
                let (dp, dp_radii, of_weights, of_products) = (&*dp, &mut *dp_radii, &mut *first, &mut *second);
                let (kept, kept_radii, kept_variances, shrinkage, stores) =
                    (kept, kept_radii, kept_variances, shrinkage, stores);
                for key in 0..len {
                    dp_radii[key] += shrinkage * dp[key].abs();
                    of_weights[key] = kept_variances[key] * dp[key].powi(2) + kept[key].powi(2) * stores(dp[key]);
                    of_products[key] = kept[key] * dp_radii[key] + kept_radii[key] * dp[key].abs();
                }
                (sum_lanes(of_weights), sum_lanes(of_products))
            },
        );
        (delta.noise, delta.ball.radius) = ((delta.noise.powi(2) + of_weights).sqrt(), delta.ball.radius + of_products);

        let largest = vectorised(
            #[inline(always)]
            move || {
                for key in 0..len {
                    let (p, factor) = (p[key], factors[key]);
                    let difference = factor * dp[key] - delta.ball.value;
                    let (size, error) = (difference.abs(), factor * dp_radii[key] + delta.ball.radius);
                    let relative = systematic[key] + recomputed + 4.0 * UNIT_ROUNDOFF;
                    let of_stores = (scale * p * factor).powi(2) * stores(dp[key]);
                    dp[key] = scale * p * difference;
                    // `p` may itself pass through the narrow type first, where f16 loses the small ones.
                    let radius = scale.abs() * (p * (error + relative * size) + narrowing.loss(p) * size);
                    dp_radii[key] = if delta.ball.is_defined() { radius } else { 0.0 };
                    let of_p = narrowing.step(p).powi(2) * (1.0 / 12.0) + (p * random[key]).powi(2) * (1.0 / 9.0);
                    variances[key] = of_stores + (scale * size).powi(2) * of_p;
                    shared[key] = scale * p * delta.noise;
                    first[key] = p * size;
                }
                fold_lanes(first, |size| size, |largest, size| greater(size, largest))
            },
        );
        let overflows = largest * scale.abs().max(1.0) > settings.problem.dtype("q").max_value();
        delta.ball =
            delta.ball.undefined_if(overflows || !upstream.finite[query] || !softmax.rows[row].lse.is_defined());
        deltas.push(delta);
    }
    let narrowing = context.narrowing(scale.abs().max(1.0) / (1.0 - settings.dropout()));
    (Weights { shared: Some(shared), ..Weights::new(values, radii, variances, narrowing) }, deltas)
}

/// Without what the roundings of `p` add. `summing` is the error of the sum, as a part of its terms' sizes.
fn delta(
    context: &Context,
    (o, terms): &(Vec<Noisy>, Terms),
    neighbour: &[Noisy],
    upstream: &[f64],
    summing: f64,
) -> Delta {
    let (narrowing, coherence) = (context.narrowing(1.0), terms.coherence());
    let (mut value, mut radius, mut variance, mut alike) = (0.0, 0.0, 0.0, 0.0);
    for ((o, other), upstream) in o.iter().zip(neighbour).zip(upstream) {
        let (size, step) = (o.ball.value.abs(), narrowing.known_step(o.ball.value.abs() + o.noise));
        value += o.ball.value * upstream;
        // In a flat row all channels have one error, which rounding may double.
        radius += upstream.abs() * (summing * size + narrowing.loss(size) + 2.0 * coherence * o.ball.radius);
        variance += upstream.powi(2) * (step * step / 12.0 + (o.ball.radius / 3.0).powi(2));
        alike += f64::from((o.ball.value - other.ball.value).abs() < step / 4.0);
    }
    variance += coherence * (1.0 - coherence) * (terms.step() * value).powi(2) / 12.0;
    let defined = o.iter().all(|o| o.ball.is_defined());
    let (ball, noise) = if defined { (Ball { value, radius }, variance.sqrt()) } else { (Ball::UNDEFINED, 0.0) };
    Delta { ball, noise, shared: alike / o.len() as f64, coherence }
}
