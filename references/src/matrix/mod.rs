//! Dense f64 matrices and their products, on one thread.

mod factor;
mod kernel;
mod left;

use std::cell::RefCell;
use std::ops::Range;

pub use self::factor::{Factor, Right};
use self::kernel::{DEPTH, Run};
pub use self::left::Left;
use crate::simd::{finite_size, sign, vectorised};

/// The rows of the left operand that stay in the second-level cache together.
const BAND: usize = 96;

type Band<T> = Vec<Run<T>>;

/// The lengths of the buffers that a thread keeps, and their number.
const KEPT_LENGTHS: Range<usize> = 1 << 14..1 << 20;
const MOST_KEPT: usize = 12;

thread_local! {
    /// The last one to be freed is likely to be in the cache still.
    static SPARE: RefCell<Vec<Vec<f64>>> = const { RefCell::new(Vec::new()) };
    /// A band of the left operand, in f64 and in f32.
    static RUNS: RefCell<(Band<f64>, Band<f32>)> = RefCell::new((vec![[0.0; _]; BAND], vec![[0.0; _]; BAND]));
}

/// Row-major.
#[derive(Default)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub data: Vec<f64>,
}

/// An empty one, for this many elements.
fn buffer(len: usize) -> Vec<f64> {
    let spare = KEPT_LENGTHS.contains(&len).then(|| SPARE.with_borrow_mut(Vec::pop)).flatten();
    spare.filter(|spare| spare.capacity() >= len).unwrap_or_else(|| Vec::with_capacity(len))
}

impl Clone for Matrix {
    fn clone(&self) -> Self {
        self.map(|value| value)
    }
}

impl Drop for Matrix {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| {
            if KEPT_LENGTHS.contains(&self.data.capacity()) && spare.len() < MOST_KEPT {
                self.data.clear();
                spare.push(std::mem::take(&mut self.data));
            }
        });
    }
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
    #[inline(always)]
    fn of(self, value: f64) -> f64 {
        match self {
            Self::Value => value,
            Self::Size => finite_size(value),
            Self::Square => finite_size(value).powi(2),
            Self::Sign => sign(value),
        }
    }

    /// Calls `work` with a constant, so that its loop is compiled for each term.
    #[inline(always)]
    fn fixed<R>(self, mut work: impl FnMut(Self) -> R) -> R {
        match self {
            Self::Value => work(Self::Value),
            Self::Size => work(Self::Size),
            Self::Square => work(Self::Square),
            Self::Sign => work(Self::Sign),
        }
    }

    fn apply(self, values: &mut [f64]) {
        if self != Self::Value {
            vectorised(
                #[inline(always)]
                || {
                    self.fixed(
                        #[inline(always)]
                        |term| values.iter_mut().for_each(|value| *value = term.of(*value)),
                    )
                },
            );
        }
    }
}

impl Matrix {
    pub fn zeros(rows: usize, cols: usize) -> Self {
        let mut data = buffer(rows * cols);
        data.resize(rows * cols, 0.0);
        Self { rows, cols, data }
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.data[row * self.cols..][..self.cols]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.data[row * self.cols..][..self.cols]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        let mut data = buffer(self.data.len());
        data.extend(self.data.iter().copied().map(function));
        Self { data, ..*self }
    }

    pub fn view(&self, rows: Range<usize>) -> Left<'_> {
        Left::new(self, rows, 0..self.cols)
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
        RUNS.with_borrow_mut(|(wide, narrow)| {
            for band in (0..rows).step_by(BAND) {
                let count = BAND.min(rows - band);
                let (wide, narrow) = (&mut wide[..count], &mut narrow[..count]);
                let sums = &mut self.data[(first + band) * self.cols..][..count * self.cols];
                for depth in (0..length).step_by(DEPTH).map(|k| k..length.min(k + DEPTH)) {
                    let (cols, within) =
                        (right.cols.clone(), right.depth.start + depth.start..right.depth.start + depth.end);
                    if let Some((strips, unit)) = coarse.filter(|_| left.read_narrow(band, &depth, narrow, wide)) {
                        strips.multiply(sums, left.scale * unit, narrow, within, cols);
                    } else {
                        left.read(band, &depth, wide);
                        right.fine().multiply(sums, left.scale, wide, within, cols);
                    }
                }
            }
        });
    }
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
