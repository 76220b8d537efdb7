//! Weighted sums of a head's vectors, where the weights have errors of their own and are rounded to a narrow type.
//!
//! `o = p @ v`, `dv = p^T @ do`, `dq = ds @ k` and `dk = ds^T @ q` are all of this kind.

use std::ops::Range;

use super::narrowing::{Narrowing, ROUNDING_VARIANCE};
use super::terms::Terms;
use crate::MatrixCore;
use crate::budget::{Accumulation, Ball, Dot, Line, Noisy, NoisyTile, spans};
use crate::matrix::{Left, Matrix, Term};
use crate::ops::attention::head::Block;
use crate::ops::attention::panel::Panel;
use crate::simd::{lesser, vectorised};

/// The weights of a block with their errors, their own rounding included.
pub struct Weights {
    pub values: Matrix,
    /// Bounds on the error that may have one sign throughout.
    pub radii: Matrix,
    /// The variances of the error that is independent from weight to weight.
    pub variances: Matrix,
    /// Where one random error moves all the weights of a sum: how far one standard deviation of it moves each.
    pub shared: Option<Matrix>,
    pub narrowing: Narrowing,
}

/// Sums that grow as blocks of weights arrive. Each matrix has a row for each sum and a column for each channel.
pub struct Sums {
    total: Matrix,
    /// The sum of the terms' magnitudes.
    size: Matrix,
    radius: Matrix,
    variance: Matrix,
    shared: Matrix,
    pub terms: Vec<Terms>,
    /// For sums over the queries, the key of the first.
    first_key: usize,
}

impl Sums {
    pub fn new(rows: usize, width: usize) -> Self {
        let [total, size, radius, variance, shared] = std::array::from_fn(|_| Matrix::zeros(rows, width));
        Self { total, size, radius, variance, shared, terms: vec![Terms::default(); rows], first_key: 0 }
    }

    /// A sum over the queries for each of these keys.
    pub fn for_keys(keys: Range<usize>, width: usize) -> Self {
        Self { first_key: keys.start, ..Self::new(keys.len(), width) }
    }

    /// `weights @ panel`, with a sum for each query of the block. Only those of the block's keys count that lie in `keys`.
    pub fn over_keys(weights: &Weights, panel: &Panel, block: &Block, keys: &Range<usize>) -> Self {
        let [first, end] = [keys.start, keys.end].map(|key| key.clamp(block.keys.start, block.keys.end));
        let columns = first - block.keys.start..end - block.keys.start;
        let mut sums = Self::new(block.queries.len(), panel.values().cols);
        for (row, terms) in sums.terms.iter_mut().enumerate() {
            let (line, narrowing) = (&weights.values.row(row)[columns.clone()], weights.narrowing);
            *terms = vectorised(
                #[inline(always)]
                move || Terms::along(line, narrowing),
            );
        }
        sums.add(0, weights, |plane| plane.whole().columns(columns.clone()), panel, first..end);
        sums
    }

    /// Adds `weights^T @ panel` to the sums of the block's keys.
    pub fn add_over_queries(&mut self, weights: &Weights, panel: &Panel, block: &Block) {
        let (none, narrowing) = (vec![0.0; weights.values.cols], weights.narrowing);
        let first = block.keys.start - self.first_key;
        for row in 0..weights.values.rows {
            let before = if row == 0 { &none } else { weights.values.row(row - 1) };
            let keys = self.terms[first..].iter_mut().zip(weights.values.row(row)).zip(before);
            vectorised(
                #[inline(always)]
                move || {
                    for ((terms, &weight), &before) in keys {
                        terms.add(Terms::of(weight, before, narrowing));
                    }
                },
            );
        }
        self.add(first, weights, |plane| plane.whole().transposed(), panel, block.queries.clone());
    }

    /// Adds `view(weights) @ panel[tokens]` to the sums from `first` on.
    fn add(
        &mut self,
        first: usize,
        weights: &Weights,
        view: impl Fn(&Matrix) -> Left,
        panel: &Panel,
        tokens: Range<usize>,
    ) {
        let (vectors, sizes) = (|term| panel.factor.rows(term, tokens.clone()), view(&weights.values).of(Term::Size));
        self.total.add_product(first, &view(&weights.values), &vectors(Term::Value));
        self.size.add_product(first, &sizes, &vectors(Term::Size));
        self.radius.add_product(first, &view(&weights.radii), &vectors(Term::Size));
        self.variance.add_product(first, &view(&weights.variances), &vectors(Term::Square));
        if let Some(shared) = &weights.shared {
            self.shared.add_product(first, &view(shared), &vectors(Term::Value));
        }
        if let Some(flushed) = &panel.flushed {
            self.radius.add_product(first, &sizes, &flushed.rows(Term::Size, tokens.clone()));
        }
    }

    /// The fraction of a sum's variance that comes from the one error that all its weights share.
    pub fn shared_fraction(&self, row: usize) -> f64 {
        let shared = self.shared.row(row).iter().map(|shared| shared * shared).sum::<f64>();
        if shared > 0.0 { shared / (shared + self.variance.row(row).iter().sum::<f64>()) } else { 0.0 }
    }

    /// The channels of one sum, with the error of the additions themselves in f32 or on these cores.
    pub fn finish(&self, row: usize, panel: &Panel, cores: &[&MatrixCore], narrowing: Narrowing) -> Vec<Noisy> {
        let terms = self.terms[row];
        let (length, coherence) = (terms.count as usize, terms.coherence());
        let accumulation =
            Accumulation { length, cores: cores.to_vec(), run: length, block_scaled: false, tf32: false };
        let lines = [coherence, panel.repeats_over_tokens].map(|repeats| Line { repeats, ..Line::default() });
        let (flat_radius, class_variance) = (terms.flat_radius(), terms.class_variance());
        // The variance holds the square of each term times that of a rounding, so it bounds the sum of the squares.
        let squares_per_variance = (narrowing.relative.powi(2) * ROUNDING_VARIANCE).recip();

        let mut channels = Vec::with_capacity(self.total.cols);
        for (col, len) in spans(0..self.total.cols) {
            let [total, size, radius, variance, shared] =
                [&self.total, &self.size, &self.radius, &self.variance, &self.shared]
                    .map(|sums| &sums.row(row)[col..col + len]);
            let NoisyTile { balls: added, .. } = accumulation.budgets(
                len,
                #[inline(always)]
                move |i| {
                    let (total, size) = (total[i], size[i]);
                    let squares = lesser(variance[i] * squares_per_variance, size * size);
                    // Terms of one sign outnumber the others as far as the sum fails to cancel, give or take chance.
                    let surplus = terms.count * lesser(total.abs() / size, 1.0) + terms.count.sqrt();
                    (Dot { total, size, squares, surplus, flush_loss: 0.0 }, lines[0], lines[1])
                },
            );
            let of_additions = added.padded().1;
            let sums = NoisyTile::from_fn(
                len,
                #[inline(always)]
                move |i| {
                    let (total, empty) = (total[i], (size[i] == 0.0) & (radius[i] == 0.0) & (variance[i] == 0.0));
                    let radius = of_additions[i] + radius[i] + flat_radius * total.abs();
                    let noise = (variance[i] + shared[i] * shared[i] + class_variance * total * total).sqrt();
                    Noisy { ball: if empty { Ball::exact(0.0) } else { Ball { value: total, radius } }, noise }
                },
            );
            channels.extend((0..len).map(|i| sums.at(i)));
        }
        channels
    }
}
