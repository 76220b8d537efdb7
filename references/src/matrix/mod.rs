//! Dense f64 matrices and their products, on one thread.

mod factor;
mod kernel;

use std::ops::Range;

pub use self::factor::{Factor, Right};
use self::kernel::{DEPTH, Real, Run};
use crate::simd::{finite_size, sign, vectorised, vectorised_into};

/// The rows of the left operand that stay in the second-level cache together.
const BAND: usize = 96;

/// Row-major.
#[derive(Clone, Default)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub data: Vec<f64>,
}

/// What a product takes of each element.
#[derive(Clone, Copy, PartialEq)]
pub enum Term {
    Value,
    /// The magnitude, or 0 if it is not finite.
    Size,
    /// The square of that.
    Square,
    Sign,
}

impl Term {
    fn apply(self, values: &mut [f64]) {
        vectorised(
            #[inline(always)]
            || match self {
                Self::Value => {}
                Self::Size => values.iter_mut().for_each(|value| *value = finite_size(*value)),
                Self::Square => values.iter_mut().for_each(|value| *value = finite_size(*value).powi(2)),
                Self::Sign => values.iter_mut().for_each(|value| *value = sign(*value)),
            },
        );
    }
}

/// The left operand of a product: a part of a matrix, or its transpose.
#[derive(Clone)]
pub struct Left<'a> {
    matrix: &'a Matrix,
    rows: Range<usize>,
    cols: Range<usize>,
    transposed: bool,
    term: Term,
    scale: f64,
}

impl Left<'_> {
    pub fn columns(self, cols: Range<usize>) -> Self {
        Self { cols, ..self }
    }

    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    pub fn of(self, term: Term) -> Self {
        Self { term, ..self }
    }

    pub fn times(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    fn shape(&self) -> (usize, usize) {
        if self.transposed { (self.cols.len(), self.rows.len()) } else { (self.rows.len(), self.cols.len()) }
    }

    /// Fills a run for each row from `first` on.
    fn read(&self, first: usize, depth: &Range<usize>, runs: &mut [Run<f64>]) {
        if self.transposed {
            for (k, row) in depth.clone().enumerate() {
                let line = &self.matrix.row(self.rows.start + row)[self.cols.start + first..];
                runs.iter_mut().zip(line).for_each(|(run, &value)| run[k] = value);
            }
        }
        for (row, run) in (self.rows.start + first..).zip(runs) {
            if !self.transposed {
                run[..depth.len()].copy_from_slice(&self.matrix.row(row)[self.cols.start..][depth.clone()]);
            }
            self.term.apply(&mut run[..depth.len()]);
        }
    }
}

impl Matrix {
    pub fn zeros(rows: usize, cols: usize) -> Self {
        Self { rows, cols, data: vec![0.0; rows * cols] }
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.data[row * self.cols..][..self.cols]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.data[row * self.cols..][..self.cols]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self { data: self.data.iter().copied().map(function).collect(), ..*self }
    }

    pub fn view(&self, rows: Range<usize>) -> Left<'_> {
        Left { matrix: self, rows, cols: 0..self.cols, transposed: false, term: Term::Value, scale: 1.0 }
    }

    pub fn whole(&self) -> Left<'_> {
        self.view(0..self.rows)
    }

    pub fn product(left: &Left, right: &Right) -> Self {
        let mut product = Self::zeros(left.shape().0, right.cols.len());
        product.add_product(0, left, right);
        product
    }

    /// Adds `left @ right` to the rows from `first` on.
    ///
    /// Values are multiplied in f64. Any other [`Term`] of `right` is for a budget, which needs six digits at most,
    /// so it is multiplied in f32 wherever that has the range. Sums of whole numbers below 2^24 stay exact.
    pub fn add_product(&mut self, first: usize, left: &Left, right: &Right) {
        let (rows, length) = left.shape();
        assert_eq!((length, self.cols), (right.depth.len(), right.cols.len()), "the shapes of a product");
        if rows * length * self.cols == 0 {
            return;
        }
        let coarse = right.coarse();
        let mut runs = vec![[0.0; _]; rows.min(BAND)];
        let mut narrow = vec![[0.0; _]; if coarse.is_some() { runs.len() } else { 0 }];
        for band in (0..rows).step_by(BAND) {
            let count = BAND.min(rows - band);
            let (sums, runs) = (&mut self.data[(first + band) * self.cols..][..count * self.cols], &mut runs[..count]);
            for depth in (0..length).step_by(DEPTH).map(|k| k..length.min(k + DEPTH)) {
                left.read(band, &depth, runs);
                let (cols, within) =
                    (right.cols.clone(), right.depth.start + depth.start..right.depth.start + depth.end);
                match coarse.filter(|_| narrowed(runs, depth.len(), &mut narrow)) {
                    Some((strips, unit)) => strips.multiply(sums, left.scale * unit, &narrow[..count], within, cols),
                    None => right.fine().multiply(sums, left.scale, runs, within, cols),
                }
            }
        }
    }
}

/// Rounds the runs to f32, and tells whether they lie in the range that a coarse product needs.
fn narrowed(runs: &[Run<f64>], len: usize, narrow: &mut [Run<f32>]) -> bool {
    vectorised_into(
        narrow,
        #[inline(always)]
        |narrow| {
            let mut outside = 0u64;
            for (narrow, run) in narrow.iter_mut().zip(runs) {
                for (narrow, &value) in narrow.iter_mut().zip(&run[..len]) {
                    let inside = (value.abs() >= factor::LEAST_LEFT) & (value.abs() <= factor::MOST_LEFT);
                    outside += u64::from(!(inside | (value == 0.0)));
                    *narrow = f32::narrowed(value);
                }
            }
            outside == 0
        },
    )
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::fill::Random;
    use crate::number::pow2;

    fn drawn(rows: usize, cols: usize, binades: Range<f64>) -> Matrix {
        let value = |i| Random(1).between(i, -1.0, 1.0) * Random(2).between(i, binades.start, binades.end).exp2();
        Matrix { rows, cols, data: (0..rows * cols).map(value).collect() }
    }

    #[test]
    fn products_agree_with_plain_loops_in_every_orientation_and_range() {
        let ranges = [0.0..1.0, -140.0..-130.0, 100.0..127.0, -120.0..120.0];
        for (case, binades) in ranges.iter().flat_map(|a| ranges.iter().map(move |b| [a, b])).enumerate() {
            let (rows, depth, cols) = ([107, 5, 1][case % 3], [300, 7][case / 8], 37);
            let (flip_a, flip_b) = (case & 1 == 1, case & 2 == 2);
            let shaped = |flip, rows, cols, of: usize| match flip {
                true => drawn(cols, rows, binades[of].clone()),
                false => drawn(rows, cols, binades[of].clone()),
            };
            let a = shaped(flip_a, rows, depth, 0);
            let b =
                Factor::new(if flip_b { shaped(true, depth, cols + 3, 1) } else { shaped(false, depth + 3, cols, 1) });
            for (term, digits) in [(Term::Value, 45), (Term::Size, 18), (Term::Square, 18), (Term::Sign, 60)] {
                let left = if flip_a { a.whole().transposed() } else { a.whole() }.of(term).times(0.5);
                let right = if flip_b { b.columns(term, 3..cols + 3) } else { b.rows(term, 3..depth + 3) };
                for (i, &got) in Matrix::product(&left, &right).data.iter().enumerate() {
                    let (row, col) = (i / cols, i % cols);
                    let terms = (0..depth).map(|k| {
                        let a = if flip_a { a.row(k)[row] } else { a.row(row)[k] };
                        let mut pair = [a, if flip_b { b.values.row(col + 3)[k] } else { b.values.row(k + 3)[col] }];
                        term.apply(&mut pair);
                        0.5 * pair[0] * pair[1]
                    });
                    let size: f64 = terms.clone().map(f64::abs).sum();
                    assert_relative_eq!(got, terms.sum(), epsilon = size * pow2(-digits), max_relative = 0.0);
                }
            }
        }
    }
}
