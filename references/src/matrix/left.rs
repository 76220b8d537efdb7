//! The left operand of a product, which is read a band of rows at a time.

use std::ops::Range;

use super::factor::{LEAST_LEFT, MOST_LEFT};
use super::kernel::{Real, Run};
use super::{BAND, Matrix, Term};
use crate::simd::vectorised_into;

/// The left operand of a product: a part of what its source holds, or the transpose of that.
#[derive(Clone)]
pub struct Left<'a> {
    source: &'a dyn Rows,
    rows: Range<usize>,
    cols: Range<usize>,
    transposed: bool,
    term: Term,
    pub(super) scale: f64,
}

/// A matrix that is read in runs.
pub trait Rows {
    fn read(&self, row: usize, col: usize, values: &mut [f64]);

    /// A row that needs no reading.
    fn stored(&self, _row: usize) -> Option<&[f64]> {
        None
    }
}

impl Rows for Matrix {
    fn read(&self, row: usize, col: usize, values: &mut [f64]) {
        values.copy_from_slice(&self.row(row)[col..col + values.len()]);
    }

    fn stored(&self, row: usize) -> Option<&[f64]> {
        Some(self.row(row))
    }
}

impl<F: Fn(usize, usize, &mut [f64])> Rows for F {
    fn read(&self, row: usize, col: usize, values: &mut [f64]) {
        self(row, col, values);
    }
}

impl<'a> Left<'a> {
    pub fn new(source: &'a dyn Rows, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self { source, rows, cols, transposed: false, term: Term::Value, scale: 1.0 }
    }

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

    pub(super) fn shape(&self) -> (usize, usize) {
        if self.transposed { (self.cols.len(), self.rows.len()) } else { (self.rows.len(), self.cols.len()) }
    }

    /// Fills a run for each row from `first` on.
    pub(super) fn read(&self, first: usize, depth: &Range<usize>, runs: &mut [Run<f64>]) {
        if self.transposed {
            let line = &mut [0.0; BAND][..runs.len()];
            for (k, row) in depth.clone().enumerate() {
                self.source.read(self.rows.start + row, self.cols.start + first, line);
                runs.iter_mut().zip(&*line).for_each(|(run, &value)| run[k] = value);
            }
        }
        for (row, run) in (self.rows.start + first..).zip(runs) {
            if !self.transposed {
                self.source.read(row, self.cols.start + depth.start, &mut run[..depth.len()]);
            }
            self.term.apply(&mut run[..depth.len()]);
        }
    }

    /// [`Self::read`] into f32, by way of `scratch`. It stops at a number outside the range of a coarse product.
    pub(super) fn read_narrow(
        &self,
        first: usize,
        depth: &Range<usize>,
        runs: &mut [Run<f32>],
        scratch: &mut [Run<f64>],
    ) -> bool {
        if self.transposed {
            self.read(first, depth, scratch);
            return runs.iter_mut().zip(scratch).all(|(run, wide)| narrowed(&wide[..depth.len()], Term::Value, run));
        }
        let (col, scratch) = (self.cols.start + depth.start, &mut scratch[0][..depth.len()]);
        (self.rows.start + first..).zip(runs).all(|(row, run)| match self.source.stored(row) {
            Some(line) => narrowed(&line[col..col + depth.len()], self.term, run),
            None => {
                self.source.read(row, col, scratch);
                narrowed(scratch, self.term, run)
            }
        })
    }
}

/// Rounds the terms to f32, and tells whether they lie in the range that a coarse product needs.
fn narrowed(values: &[f64], term: Term, run: &mut Run<f32>) -> bool {
    vectorised_into(
        run,
        #[inline(always)]
        |run| {
            term.fixed(
                #[inline(always)]
                |term| {
                    let mut outside = 0u64;
                    for (narrow, &value) in run.iter_mut().zip(values) {
                        let value = term.of(value);
                        let inside = (value.abs() >= LEAST_LEFT) & (value.abs() <= MOST_LEFT);
                        outside += u64::from(!(inside | (value == 0.0)));
                        *narrow = f32::narrowed(value);
                    }
                    outside == 0
                },
            )
        },
    )
}
