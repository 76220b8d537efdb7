//! The reference of `attention_bwd`.

use std::ops::Range;

use super::bias_gradient::BiasGradient;
use super::context::{Context, StoredP};
use super::error::gradients::{Delta, Steps, for_sums_over_queries, scaled_last, score_gradient_weights};
use super::error::key_gradients::{KeyGradients, QueryNoise};
use super::error::narrowing::Narrowing;
use super::error::output::{outputs, probability_weights};
use super::error::softmax::SoftmaxErrors;
use super::error::sums::{Sums, Weights};
use super::exact::{self, Dropout, Softmax};
use super::head::{Block, Group, Head, map_groups};
use super::padding;
use super::panel::Panel;
use super::settings::{AttentionSettings, Operand};
use super::sink_gradient::SinkGradient;
use super::vectors::{ExpectedVector, Vectors, compare_amax};
use crate::verdict::Comparison;
use crate::{Problem, Tensors};

pub(super) fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let settings = AttentionSettings::of(problem);
    if settings.is_fp8() || comparison.per_candidate().all(|own| !own.precision().second_look) {
        return compare_with(settings, inputs, comparison, StoredP::No);
    }
    for own in comparison.per_candidate() {
        let passes = |&stored_p: &StoredP| own.rehearse(|own| compare_with(settings, inputs, own, stored_p)).passed();
        compare_with(settings, inputs, &own, [StoredP::Yes].into_iter().find(passes).unwrap_or(StoredP::No));
    }
}

fn compare_with(settings: AttentionSettings, inputs: &Tensors, comparison: &Comparison, stored_p: StoredP) {
    for mut context in Context::of_candidates(settings, inputs, comparison) {
        if context.stored_p != StoredP::Unknown {
            context.stored_p = stored_p;
        }
        let pass = Pass::new(&context);
        map_groups(&context, pass.is_parallel(), |group| pass.compare_group(group));
        for operand in [Operand::Q, Operand::K, Operand::V] {
            padding::compare(&context, operand, settings.place(operand).gradient);
        }
        if let Some(dbias) = pass.dbias {
            dbias.compare(&context);
        }
        if let Some(dsinks) = pass.dsinks {
            dsinks.compare(&context);
        }
        compare_amax(&context);
    }
}

pub(super) struct Pass<'a> {
    context: &'a Context<'a>,
    dbias: Option<BiasGradient>,
    dsinks: Option<SinkGradient>,
}

impl<'a> Pass<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, dbias: BiasGradient::new(context), dsinks: SinkGradient::new(context) }
    }

    /// Heads add to `dbias` one after another, so that its last bits do not depend on the threads.
    fn is_parallel(&self) -> bool {
        self.dbias.is_none()
    }

    /// Compares `dq` of each query head of a group, and the group's `dk` and `dv`.
    fn compare_group(&self, group: &Group) {
        let (context, sequence) = (self.context, group.sequence);
        let mut chunks: Vec<_> = context.settings.chunks(sequence, Operand::Q).collect();
        chunks.truncate(chunks.iter().filter(|chunk| !chunk.is_empty()).count().max(1));
        let parts = chunks.iter().map(|queries| self.compare_heads(group, group.heads(), queries));
        // With `ranks`, each chunk's part may be rounded on its way between them.
        let parts = parts.map(|part| if chunks.len() > 1 { part.stored(context) } else { part });
        let KeyGradients { dk, dv } = parts.reduce(KeyGradients::add).expect("there is a chunk");
        for (operand, rows) in [(Operand::K, dk), (Operand::V, dv)] {
            let mut vectors = Vectors::new(context, context.settings.place(operand).gradient);
            for (key, row) in rows.iter().enumerate() {
                vectors.expect(context.vector_start(operand, sequence, key, group.index), row);
            }
        }
    }

    /// [`Self::compare_head`] for several heads, which are halved so that they can run in parallel.
    fn compare_heads(&self, group: &Group, heads: Range<usize>, queries: &Range<usize>) -> KeyGradients {
        if heads.len() == 1 {
            let part = self.compare_head(&group.head(heads.start), queries);
            // In GQA, FlashAttention stores each head's part before it adds them.
            return if group.heads().len() > 1 { part.stored(self.context) } else { part };
        }
        let middle = heads.start + heads.len() / 2;
        let [first, second] =
            [heads.start..middle, middle..heads.end].map(|half| move || self.compare_heads(group, half, queries));
        let (first, second) = if self.is_parallel() { rayon::join(first, second) } else { (first(), second()) };
        first.add(second)
    }

    /// Compares `dq` of these queries, and returns what they add to `dk` and `dv`.
    fn compare_head(&self, head: &Head, queries: &Range<usize>) -> KeyGradients {
        let (settings, keys) = (self.context.settings, head.sequence.keys.len());
        let upstream = self.context.panel(Operand::O, head.sequence, head.index);
        let (mut dk, mut dv) = (Sums::for_keys(0..keys, settings.d), Sums::for_keys(0..keys, settings.d_v));
        let mut query_noise = QueryNoise::default();
        for block in head.blocks(queries.clone()) {
            let (kept_p, ds, deltas) = self.weights(head, &block, &upstream, true);
            dv.add_over_queries(&kept_p, &upstream, &block);
            self.compare_dq(head, &block, &ds, &deltas);

            query_noise.add(&ds, &deltas);
            let ds = for_sums_over_queries(ds, &deltas);
            dk.add_over_queries(&ds, &head.q, &block);
            match &self.dbias {
                // The bias is added after the cap, so its gradient lacks the cap's slope.
                Some(dbias) if settings.softcap().is_some() => {
                    let (_, ds, deltas) = self.weights(head, &block, &upstream, false);
                    dbias.add(head, &block, &for_sums_over_queries(ds, &deltas), &deltas);
                }
                Some(dbias) => dbias.add(head, &block, &ds, &deltas),
                None => {}
            }
        }
        KeyGradients::new(head, &upstream, [&dk, &dv], &query_noise)
    }

    fn compare_dq(&self, head: &Head, block: &Block, ds: &Weights, deltas: &[Delta]) {
        let mut vectors = Vectors::new(self.context, self.context.settings.place(Operand::Q).gradient);
        for (query, vector) in block.queries.clone().zip(self.dq(head, block, ds, deltas)) {
            vectors.expect(self.context.vector_start(Operand::Q, head.sequence, query, head.index), &vector);
        }
    }

    /// For each query of the block.
    pub fn dq(&self, head: &Head, block: &Block, ds: &Weights, deltas: &[Delta]) -> Vec<ExpectedVector> {
        let (dq, narrowing) = (Sums::over_keys(ds, head.k, block, &block.keys), Narrowing::new(self.context, 1.0));
        let vector = |(row, delta): (usize, &Delta)| ExpectedVector {
            channels: scaled_last(dq.finish(row, head.k, &self.context.cores, narrowing), delta.ball.is_defined()),
            // The error of `delta` is a single draw, and not even that if the neighbouring query has the same one.
            draws: dq.terms[row].draws().mixed(dq.shared_fraction(row), 1.0 - delta.like_neighbour),
        };
        deltas.iter().enumerate().map(vector).collect()
    }

    /// The probabilities after dropout, `scale * ds` and `delta` of one block, each with its errors. With `through_cap`, `ds`
    /// is the gradient of the scores before a soft cap.
    pub fn weights(
        &self,
        head: &Head,
        block: &Block,
        upstream: &Panel,
        through_cap: bool,
    ) -> (Weights, Weights, Vec<Delta>) {
        let (p, normalisers, p_errors, slopes) = {
            let softmax = exact::softmax(head, block);
            let errors = SoftmaxErrors::new(head, block, &softmax);
            let Softmax { p, rows, products, .. } = softmax;
            (p, rows, errors, exact::cap_slopes(head.context, &products).filter(|_| through_cap))
        };
        let dropout = Dropout::new(head, block);
        let kept_p = probability_weights(head.context, dropout.applied_to(p.clone()), &p_errors);
        let o = if block.known.is_some() { Vec::new() } else { outputs(head, block, &kept_p, &normalisers, &p_errors) };

        let dp = exact::products(upstream, head.v, block);
        let delta = |(row, query): (usize, usize)| match &block.known {
            Some(known) => known[row].delta.ball.value,
            None => exact::delta(o[row].channels.iter().map(|o| o.ball.value), upstream.values().row(query)),
        };
        let deltas: Vec<_> = block.queries.clone().enumerate().map(delta).collect();
        let format = head.context.settings.problem.dtype("q").format().expect("`q` has a floating-point type");
        let stored = (head.context.stored_p == StoredP::Yes).then(|| p.clone().map(|p| format.round(p)));
        let mut scaled_ds = exact::scaled_score_gradients(
            head.context.settings.scale(),
            stored.as_ref().unwrap_or(&p),
            &dp,
            &dropout,
            &deltas,
        );
        if let Some(slopes) = &slopes {
            scaled_ds.data.iter_mut().zip(&slopes.data).for_each(|(ds, slope)| *ds *= slope);
        }
        let steps = Steps {
            slopes: slopes.as_ref(),
            p: &p,
            p_errors: &p_errors,
            dropout: &dropout,
            kept_p: &kept_p,
            o: &o,
            upstream,
            dp: &dp,
            deltas: &deltas,
        };
        let (ds, deltas) = score_gradient_weights(head, block, &steps, scaled_ds);
        if let Some(dsinks) = self.dsinks.as_ref().filter(|_| through_cap) {
            dsinks.add(head, block, &normalisers, &p_errors, &deltas);
        }
        (kept_p, ds, deltas)
    }
}
