//! One head's vectors, decoded for matrix products.

use crate::Tensor;
use crate::matrix::{Factor, Matrix};
use crate::simd::{count, count_repeats, vectorised};

/// One head's vectors of one sequence, a row for each token.
pub struct Panel {
    /// With zeros in place of what is not finite.
    pub factor: Factor,
    /// The sizes of the subnormal values, if a matrix core flushes them and there are any.
    pub flushed: Option<Factor>,
    /// For each token, whether all its channels are finite.
    pub finite: Vec<bool>,
    /// The token and channel of each value that is not finite.
    pub special_values: Vec<(usize, usize)>,
    /// The fraction of the values that equal the one in the channel before.
    pub repeats_in_token: f64,
    /// The fraction of the values that equal the one in the token before.
    pub repeats_over_tokens: f64,
}

impl Panel {
    /// Decodes these rows of the tensor. `flushes` says whether a matrix core may read subnormal values as zero.
    /// Each value is multiplied by `factor`.
    pub fn new(
        tensor: &Tensor,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
        width: usize,
        flushes: bool,
        factor: f64,
    ) -> Self {
        let mut values = Matrix::zeros(rows.len(), width);
        let mut finite = Vec::with_capacity(values.rows);
        let mut special_values = Vec::new();
        let mut ahead = rows.clone().skip(4);
        for (token, row) in rows.enumerate() {
            ahead.next().into_iter().for_each(|row| tensor.prefetch(row * width, width));
            let line = values.row_mut(token);
            tensor.decode(row * width, line);
            let not_finite = vectorised(
                #[inline(always)]
                || count(line, |value| !value.is_finite()),
            );
            finite.push(not_finite == 0);
            if not_finite > 0 {
                for (channel, value) in line.iter_mut().enumerate().filter(|(_, value)| !value.is_finite()) {
                    special_values.push((token, channel));
                    *value = 0.0;
                }
            }
        }
        let repeats = |distance: usize| {
            let repeats = vectorised(
                #[inline(always)]
                || count_repeats(&values.data, distance),
            );
            repeats as f64 / values.data.len().saturating_sub(distance).max(1) as f64
        };
        let least_normal = tensor.dtype().format().map_or(0.0, |format| format.least_normal());
        let flushed =
            flushes.then(|| values.map(|value| if value.abs() < least_normal { (value * factor).abs() } else { 0.0 }));
        Self {
            flushed: flushed.filter(|flushed| flushed.data.iter().any(|&size| size > 0.0)).map(Factor::new),
            repeats_in_token: repeats(1),
            repeats_over_tokens: repeats(width),
            finite,
            special_values,
            factor: Factor::new(if factor == 1.0 { values } else { values.map(|value| value * factor) }),
        }
    }

    pub fn values(&self) -> &Matrix {
        &self.factor.values
    }

    pub fn is_finite(&self) -> bool {
        self.special_values.is_empty()
    }
}
