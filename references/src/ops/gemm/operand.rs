//! The operands of a GEMM as lines along k, and the sums over the products of a tile of them.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::{Form, Member, Side};
use crate::budget::{Dot, Line};
use crate::ops::scaling::ScaleGrid;
use crate::{Tensor, Tensors};

/// The length of k that is decoded at once. A tile's panels then stay in the cache.
const PANEL_DEPTH: usize = 256;

/// One operand of all members, with k along its rows.
pub struct Operand<'a> {
    side: Side,
    form: Form<'a>,
    data: Tensor,
    scales: Option<(&'a Tensor, ScaleGrid)>,
}

impl<'a> Operand<'a> {
    pub fn new(form: Form<'a>, inputs: &'a Tensors, side: Side) -> Self {
        let (stored, copies, lines) = (&inputs[side.name()], form.copies(side), form.lines(side));
        let data = if form.is_k_major(side) {
            stored.clone()
        } else {
            stored.reshaped(&[copies * form.k, lines]).transposed()
        };
        Self { side, form, data, scales: form.grid(side).map(|grid| (&inputs[side.scales()], grid)) }
    }

    /// Fills `values` from one line of a member, starting at `k`, with block scales applied.
    pub fn read(&self, member: &Member, line: usize, k: usize, values: &mut [f64]) {
        let Self { side, form, .. } = *self;
        let copy = if side == Side::B { member.b_copy } else { 0 };
        let stacked_line = copy * form.lines(side) + line;
        // Transposing a stack of matrices puts them side by side.
        let start = if form.is_k_major(side) { stacked_line } else { line * form.copies(side) + copy } * form.k;
        self.data.decode(start + k, values);
        if let (Some((scales, grid)), Some(block)) = (self.scales, form.recipe.block()) {
            for (values, k) in values.chunks_mut(block).zip((k..).step_by(block)) {
                let scale = scales.value(grid.offset_for(stacked_line, k));
                values.iter_mut().for_each(|value| *value *= scale);
            }
        }
    }

    /// What the budget needs to know of each of these lines.
    pub fn summaries(&self, member: &Member, lines: Range<usize>) -> Vec<Line> {
        let summary = |values: &mut Vec<f64>, line: usize| {
            self.read(member, line, member.depth.start, values);
            let sizes = values.iter().filter(|value| value.is_finite()).map(|value| value.abs());
            let repeats = values.windows(2).filter(|pair| pair[0] == pair[1] && pair[0] != 0.0).count();
            Line {
                largest: sizes.fold(0.0, f64::max),
                all_integers: values.iter().all(|value| value.fract() == 0.0),
                fits_tf32: values.iter().all(|&value| (value as f32).to_bits().trailing_zeros() >= 13),
                repeats: repeats as f64 / values.len().max(1) as f64,
            }
        };
        lines.into_par_iter().map_init(|| vec![0.0; member.depth.len()], summary).collect()
    }

    fn flushed(&self, values: &[f64]) -> Vec<f64> {
        let least_normal = self.data.dtype().format().expect("operands are floats").least_normal();
        values.iter().map(|&value| if value.abs() < least_normal { 0.0 } else { value }).collect()
    }

    /// The values of a panel, their finite magnitudes, the squares of those, and their signs.
    fn panels(&self, member: &Member, lines: &Range<usize>, k: usize, depth: usize) -> ([Vec<f64>; 3], Vec<f32>) {
        let mut values = vec![0.0; lines.len() * depth];
        values.chunks_mut(depth).zip(lines.clone()).for_each(|(values, line)| self.read(member, line, k, values));
        let sizes: Vec<_> = values.iter().map(|value| if value.is_finite() { value.abs() } else { 0.0 }).collect();
        let squares = sizes.iter().map(|size| size * size).collect();
        let signs = values.iter().map(|&value| f32::from(value > 0.0) - f32::from(value < 0.0)).collect();
        ([values, sizes, squares], signs)
    }
}

/// `sums += a * b^T`, for row-major panels of this depth.
fn accumulate<T: faer::traits::ComplexField + From<f32>>(sums: &mut [T], a: &[T], b: &[T], depth: usize) {
    let (rows, cols) = (a.len() / depth, b.len() / depth);
    let (a, b) = (MatRef::from_row_major_slice(a, rows, depth), MatRef::from_column_major_slice(b, depth, cols));
    matmul(MatMut::from_row_major_slice_mut(sums, rows, cols), Accum::Add, a, b, T::from(1.0), Par::Seq);
}

/// The products of each of `rows` with each of `cols`, row by row.
pub fn dots(
    operands: &[Operand; 2],
    member: &Member,
    rows: &Range<usize>,
    cols: &Range<usize>,
    flushing: bool,
) -> Vec<Dot> {
    let len = rows.len() * cols.len();
    let (mut sums, mut surplus) = ([vec![0.0; len], vec![0.0; len], vec![0.0; len]], vec![0.0; len]);
    let mut flushed = vec![0.0; if flushing { len } else { 0 }];
    for k in member.depth.clone().step_by(PANEL_DEPTH) {
        let depth = PANEL_DEPTH.min(member.depth.end - k);
        let (a, a_signs) = operands[0].panels(member, rows, k, depth);
        let (b, b_signs) = operands[1].panels(member, cols, k, depth);
        sums.iter_mut().zip(a.iter().zip(&b)).for_each(|(sums, (a, b))| accumulate(sums, a, b, depth));
        accumulate(&mut surplus, &a_signs, &b_signs, depth);
        if flushing {
            accumulate(&mut flushed, &operands[0].flushed(&a[0]), &operands[1].flushed(&b[0]), depth);
        }
    }
    let dot = |i: usize| {
        let flush_loss = flushed.get(i).map_or(0.0, |flushed| (sums[0][i] - flushed).abs().max(0.0));
        Dot { total: sums[0][i], size: sums[1][i], squares: sums[2][i], surplus: surplus[i].into(), flush_loss }
    };
    (0..len).map(dot).collect()
}
