//! Small dense f64 matrices, and one head's vectors decoded into them.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use crate::Tensor;

/// Row-major.
#[derive(Clone)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub data: Vec<f64>,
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

    pub fn view(&self, rows: Range<usize>) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.data[rows.start * self.cols..rows.end * self.cols], rows.len(), self.cols)
    }

    pub fn whole(&self) -> MatRef<'_, f64> {
        self.view(0..self.rows)
    }

    /// Adds `a @ b` to the rows from `first` on.
    pub fn add_product(&mut self, first: usize, a: MatRef<f64>, b: MatRef<f64>) {
        let sums = &mut self.data[first * self.cols..][..a.nrows() * self.cols];
        matmul(MatMut::from_row_major_slice_mut(sums, a.nrows(), self.cols), Accum::Add, a, b, 1.0, Par::Seq);
    }

    pub fn product(a: MatRef<f64>, b: MatRef<f64>) -> Self {
        let mut product = Self::zeros(a.nrows(), b.ncols());
        product.add_product(0, a, b);
        product
    }

    fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self { data: self.data.iter().copied().map(function).collect(), ..*self }
    }
}

/// One head's vectors of one sequence, a row for each token.
pub struct Panel {
    /// With zeros in place of what is not finite.
    pub values: Matrix,
    pub sizes: Matrix,
    pub squares: Matrix,
    /// The sizes of the subnormal values, if a matrix core flushes them and there are any.
    pub flushed: Option<Matrix>,
    /// By token.
    pub finite: Vec<bool>,
    /// The part of the values that equal their neighbour in the same token, and in the token before.
    pub repeats_in_token: f64,
    pub repeats_over_tokens: f64,
}

impl Panel {
    /// From these rows of the tensor.
    pub fn new(tensor: &Tensor, rows: impl ExactSizeIterator<Item = usize>, width: usize, flushes: bool) -> Self {
        let mut values = Matrix::zeros(rows.len(), width);
        let mut finite = Vec::with_capacity(values.rows);
        for (token, row) in rows.enumerate() {
            let line = values.row_mut(token);
            tensor.decode(row * width, line);
            finite.push(line.iter().all(|value| value.is_finite()));
            line.iter_mut().filter(|value| !value.is_finite()).for_each(|value| *value = 0.0);
        }
        let repeats = |distance: usize| {
            let pairs = values.data.iter().zip(values.data.iter().skip(distance));
            pairs.filter(|(a, b)| a == b && **a != 0.0).count() as f64
                / values.data.len().saturating_sub(distance).max(1) as f64
        };
        let sizes = values.map(f64::abs);
        let least_normal = tensor.dtype().format().map_or(0.0, |format| format.least_normal());
        let flushed = flushes.then(|| sizes.map(|size| if size < least_normal { size } else { 0.0 }));
        Self {
            flushed: flushed.filter(|flushed| flushed.data.iter().any(|&size| size > 0.0)),
            squares: values.map(|value| value * value),
            repeats_in_token: repeats(1),
            repeats_over_tokens: repeats(width),
            sizes,
            finite,
            values,
        }
    }

    pub fn is_finite(&self) -> bool {
        self.finite.iter().all(|&finite| finite)
    }
}
