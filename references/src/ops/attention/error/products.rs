//! The error of the products over channels, `q @ k^T` and `do @ v^T`, in f32 or on matrix cores.

use crate::budget::{Accumulation, Dot, Line};
use crate::matrix::{Matrix, Term};
use crate::ops::attention::context::Context;
use crate::ops::attention::head::Block;
use crate::ops::attention::panel::Panel;

/// A dot product of `a` and `b` is off by at most `per_size * sum(|a * b|) + shrinkage * |sum(a * b)|`.
#[derive(Clone, Copy)]
pub struct ProductError {
    pub per_size: f64,
    /// A matrix core truncates, so this part pulls every product toward zero by about the same fraction.
    pub shrinkage: f64,
}

impl ProductError {
    /// Takes the bound of a GEMM at its two extremes, a sum that cancels wholly and one whose terms all have one sign,
    /// and draws a line between them. That saves working out the whole bound for each score.
    pub fn new(context: &Context, a: &Panel, b: &Panel) -> Self {
        Self::of(context, a.values().cols, [a.repeats_in_token, b.repeats_in_token])
    }

    /// The same, given each operand's [`Panel::repeats_in_token`].
    pub fn of(context: &Context, length: usize, repeats: [f64; 2]) -> Self {
        let accumulation =
            Accumulation { length, cores: context.cores.clone(), run: length, block_scaled: false, tf32: false };
        let [a, b] = repeats.map(|repeats| Line { repeats, ..Line::default() });
        let dot = |total: f64| Dot { total, size: 1.0, squares: 1.0, surplus: total * length as f64, flush_loss: 0.0 };
        let extremes = accumulation.budgets(2, |total| (dot(total as f64), a, b)).balls;
        let [cancelling, same_sign] = [0, 1].map(|total| extremes.at(total).radius);
        Self { per_size: cancelling, shrinkage: same_sign - cancelling }
    }

    /// The bound on each product of a block, without the shrinkage. It includes what flushed subnormal inputs lose.
    pub fn bounds(self, a: &Panel, b: &Panel, block: &Block) -> Matrix {
        let a_sizes = a.values().view(block.queries.clone()).of(Term::Size);
        let b_sizes = b.factor.columns(Term::Size, block.keys.clone());
        let mut bounds = Matrix::product(&a_sizes.clone().times(self.per_size), &b_sizes);
        if let Some(flushed) = &a.flushed {
            bounds.add_product(0, &flushed.values.view(block.queries.clone()), &b_sizes);
        }
        if let Some(flushed) = &b.flushed {
            bounds.add_product(0, &a_sizes, &flushed.columns(Term::Size, block.keys.clone()));
        }
        bounds
    }
}
