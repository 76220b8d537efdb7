//! The operands of a GEMM as lines along k.

use std::ops::Range;

use rayon::prelude::*;

use super::{GemmSettings, GroupProduct, Side};
use crate::budget::Line;
use crate::matrix::Matrix;
use crate::ops::scaling::ScaleGrid;
use crate::simd::{count, count_repeats, finite_size, fold_lanes, greater, vectorised};
use crate::{Dtype, Tensor, Tensors};

/// Of a line's finite magnitudes. It bounds the sums over that line's products with any other.
#[derive(Clone, Copy)]
pub struct Moments {
    pub mean: f64,
    /// The norms of their deviations from the mean, and of their squares.
    pub deviations: f64,
    pub squares: f64,
}

/// One operand of all members, with k along its rows.
pub struct Operand<'a> {
    side: Side,
    settings: GemmSettings<'a>,
    k_major: bool,
    data: Tensor,
    /// The block scales, and for each group where its grid starts.
    scales: Option<(&'a Tensor, Vec<(usize, ScaleGrid)>)>,
}

impl<'a> Operand<'a> {
    pub fn new(settings: GemmSettings<'a>, inputs: &'a Tensors, side: Side) -> Self {
        let (stored, copies, lines) = (&inputs[side.name()], settings.copies(side), settings.lines(side));
        let data = if settings.is_k_major(side) {
            stored.clone()
        } else {
            stored.reshaped(&[copies * settings.k, lines]).transposed()
        };
        Self {
            side,
            settings,
            k_major: settings.is_k_major(side),
            data,
            scales: settings.grid(side).map(|_| {
                let grids = settings.group_products().into_iter().filter_map(|group| settings.group_grid(side, &group));
                (&inputs[side.scales()], grids.collect())
            }),
        }
    }

    /// Fills `values` from one line of a member, starting at `k`, with block scales applied.
    pub fn read(&self, group: &GroupProduct, line: usize, k: usize, values: &mut [f64]) {
        let Self { side, settings, .. } = *self;
        let copy = if side == Side::B { group.b_copy } else { 0 };
        let stacked_line = copy * settings.lines(side) + line;
        // Transposing a stack of matrices puts them side by side.
        let start = if self.k_major { stacked_line } else { line * settings.copies(side) + copy } * settings.k;
        self.data.prefetch(start + k + 4 * settings.k, values.len());
        self.data.decode(start + k, values);
        if let (Some((scales, grids)), Some(block)) = (&self.scales, settings.recipe.block()) {
            let (first, grid) = grids[group.index];
            for (values, k) in values.chunks_mut(block).zip((k - group.depth.start..).step_by(block)) {
                let scale = scales.value(first + grid.offset_for(stacked_line, k));
                values.iter_mut().for_each(|value| *value *= scale);
            }
        }
    }

    /// What the budget needs to know of each of these lines.
    pub fn summaries(&self, group: &GroupProduct, lines: Range<usize>) -> (Vec<Line>, Vec<Moments>) {
        let summary = |values: &mut Vec<f64>, line: usize| {
            self.read(group, line, group.depth.start, values);
            vectorised(
                #[inline(always)]
                || summarise(values),
            )
        };
        let least = (1 << 12) / group.depth.len().max(1) + 1;
        lines.into_par_iter().with_min_len(least).map_init(|| vec![0.0; group.depth.len()], summary).unzip()
    }

    /// A row for each of these lines.
    pub fn panel(&self, group: &GroupProduct, lines: &Range<usize>, depth: &Range<usize>) -> Matrix {
        let mut panel = Matrix::zeros(lines.len(), depth.len());
        lines.clone().enumerate().for_each(|(row, line)| self.read(group, line, depth.start, panel.row_mut(row)));
        panel
    }

    /// Puts zeros in place of subnormals. E2M1's only one is 0.5, which is normal in every type that it is widened to.
    pub fn flush(&self, values: &mut [f64]) {
        if self.data.dtype() == Dtype::E2m1 {
            return;
        }
        let least_normal = self.data.dtype().format().expect("operands are floats").least_normal();
        values.iter_mut().for_each(|value| *value = if value.abs() < least_normal { 0.0 } else { *value });
    }
}

#[inline(always)]
fn summarise(values: &[f64]) -> (Line, Moments) {
    let length = values.len().max(1) as f64;
    let line = Line {
        largest: fold_lanes(values, finite_size, greater),
        all_integers: count(values, |value| value.fract() != 0.0) == 0,
        fits_tf32: count(values, |value| (value as f32).to_bits() & ((1 << 13) - 1) != 0) == 0,
        repeats: count_repeats(values, 1) as f64 / length,
    };
    let mean = fold_lanes(values, finite_size, |a, b| a + b) / length;
    let deviations = fold_lanes(values, |value| (finite_size(value) - mean).powi(2), |a, b| a + b).sqrt();
    let squares = fold_lanes(values, |value| finite_size(value).powi(4), |a, b| a + b).sqrt();
    (line, Moments { mean, deviations, squares })
}
