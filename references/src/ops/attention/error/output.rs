//! The errors of `o`, and of the probabilities that weigh `v` in `o` and `do` in `dv`.

use super::narrowing::Narrowing;
use super::softmax::{RowErrors, SoftmaxErrors, variance_within};
use super::sums::{Sums, Weights};
use super::terms::Terms;
use crate::budget::{Ball, Noisy};
use crate::matrix::Matrix;
use crate::ops::attention::context::Context;
use crate::ops::attention::exact::Normaliser;
use crate::ops::attention::head::{Block, Head};
use crate::ops::attention::settings::Operand;
use crate::simd::vectorised;

/// An error in a score changes its weight and the sum of the weights, so it moves `o` along `v - o`. The square of that
/// is at most `2 v^2 + 2 o^2`. The first part is charged to the weight, and the second to the sum.
const SQUARE_OF_DIFFERENCE: f64 = 2.0;

/// One query's row of `o`.
#[derive(Clone)]
pub struct OutputRow {
    pub channels: Vec<Noisy>,
    /// Of its weights. With `ranks`, of the chunk that has the most independent roundings.
    pub terms: Terms,
}

/// Adds their errors to the probabilities after dropout.
pub fn probability_weights(context: &Context, kept_p: Matrix, errors: &SoftmaxErrors) -> Weights {
    let (settings, narrowing) = (context.settings, Narrowing::of_probabilities(context));
    let [mut radii, mut variances] = [(); 2].map(|()| Matrix::zeros(kept_p.rows, kept_p.cols));
    for (row, of_row) in errors.rows.iter().enumerate() {
        let recomputation = if settings.backward { of_row.recomputation_error } else { 0.0 };
        let inputs = kept_p.row(row).iter().zip(errors.systematic.row(row)).zip(errors.random.row(row));
        let keys = radii.row_mut(row).iter_mut().zip(variances.row_mut(row)).zip(inputs);
        vectorised(
            #[inline(always)]
            move || {
                for ((radius, variance), ((&p, systematic), random)) in keys {
                    *radius = narrowing.rounded_radius(p, p * (systematic + recomputation));
                    *variance = SQUARE_OF_DIFFERENCE * variance_within(p * random) + narrowing.variance(p);
                }
            },
        );
    }
    Weights { values: kept_p, radii, variances, shared: None, narrowing }
}

/// `o` for each query of a block.
pub fn outputs(
    head: &Head,
    block: &Block,
    weights: &Weights,
    normalisers: &[Normaliser],
    errors: &SoftmaxErrors,
) -> Vec<OutputRow> {
    let context = head.context;
    let of_chunk = |keys| -> Vec<OutputRow> {
        let sums = Sums::over_keys(weights, head.v, block, &keys);
        let channels = |row| sums.finish(row, head.v, &context.cores, weights.narrowing);
        sums.terms.iter().enumerate().map(|(row, &terms)| OutputRow { channels: channels(row), terms }).collect()
    };
    let mut chunks: Vec<_> = context.settings.chunks(head.sequence, Operand::K).map(of_chunk).collect();
    let merges = chunks.len() - 1;
    let mut rows = if merges == 0 { chunks.remove(0) } else { merged(&chunks, Narrowing::new(context, 1.0)) };

    let v_scale = Ball::constant(context.pending_scale("v_scale_inv"));
    for ((row, normaliser), &errors) in rows.iter_mut().zip(normalisers).zip(&errors.rows) {
        charge_normalisation(&mut row.channels, normaliser.total, errors, merges, v_scale);
        head.spoilt_channels.iter().for_each(|&channel| row.channels[channel] = Noisy::UNDEFINED);
    }
    rows
}

/// The sum of the chunks' results, each of which may be rounded on its way between ranks.
fn merged(chunks: &[Vec<OutputRow>], narrowing: Narrowing) -> Vec<OutputRow> {
    let zeros =
        |row: &OutputRow| OutputRow { channels: vec![Noisy::default(); row.channels.len()], terms: Terms::default() };
    let mut rows: Vec<_> = chunks[0].iter().map(zeros).collect();
    for chunk in chunks {
        for (row, part) in rows.iter_mut().zip(chunk) {
            row.channels.iter_mut().zip(&part.channels).for_each(|(sum, &part)| *sum = *sum + narrowing.stored(part));
            if part.terms.draws().count > row.terms.draws().count {
                row.terms = part.terms;
            }
        }
    }
    rows
}

/// Adds the error of dividing by `total`, the sum of the weights, and multiplies by the FP8 scale of `v`.
fn charge_normalisation(channels: &mut [Noisy], total: f64, errors: RowErrors, merges: usize, v_scale: Ball) {
    // A merge weighs a chunk by `exp(lse of the chunk - lse of the row)`, which has the errors of both.
    let relative = errors.total_error + merges.min(2) as f64 * errors.recomputation_error;
    vectorised(
        #[inline(always)]
        move || {
            for o in channels {
                let size = o.ball.value.abs();
                let ball = Ball { radius: o.ball.radius + size * relative, ..o.ball };
                // The division comes last, so the sum may overflow before it.
                let overflows = (size + ball.radius) * total > f32::MAX.into();
                let noise = (o.noise.powi(2) + SQUARE_OF_DIFFERENCE * errors.total_variance * size * size).sqrt();
                *o = Noisy { ball: ball.undefined_if(!errors.lse.is_defined() | overflows), noise } * v_scale;
            }
        },
    );
}
