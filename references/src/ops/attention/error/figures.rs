//! What one query's whole row of scores comes to. Given that for every query, the gradients of one key follow from its own
//! column of scores.

use super::gradients::Delta;
use super::softmax::RowErrors;
use crate::budget::Ball;
use crate::ops::attention::exact::Normaliser;

#[derive(Clone, Copy)]
pub struct QueryFigures {
    pub normaliser: Normaliser,
    /// The mean of the scaled products, weighed by their probabilities.
    pub mean_product: f64,
    pub errors: RowErrors,
    pub delta: Delta,
    /// The variance of its row of `ds`: the part that comes from `delta`, and the rest.
    pub variances: [f64; 2],
}

impl QueryFigures {
    pub const FIELDS: usize = 15;

    /// From the fields of `Query` in `kernels/attention.cu`.
    pub fn of_device(fields: [f64; Self::FIELDS]) -> Self {
        let [top, total, mean_product, lse, lse_radius, total_error, total_variance, recomputation_error, rest @ ..] =
            fields;
        let [value, radius, noise, like_neighbour, coherence, variances @ ..] = rest;
        let lse = Ball { value: lse, radius: lse_radius };
        Self {
            normaliser: Normaliser { top, largest: top, of_sink: 0.0, total },
            mean_product,
            errors: RowErrors { lse, largest: Ball::UNDEFINED, total_error, total_variance, recomputation_error },
            delta: Delta { ball: Ball { value, radius }, noise, like_neighbour, coherence },
            variances,
        }
    }
}
