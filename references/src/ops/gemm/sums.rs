//! The sums over the products of a block of a GEMM's lines. Only their totals are always taken.
//!
//! A budget also needs sums of magnitudes, squares and signs, which together cost more than the totals. They come
//! in three grades: bounds from each line's moments, single sums where those leave a doubt, and whole products.

use std::cell::OnceCell;
use std::ops::Range;

use super::GroupProduct;
use super::operand::{Moments, Operand};
use crate::budget::{Dot, TILE, Tile};
use crate::matrix::{Factor, Left, Matrix, Term};
use crate::simd::{finite_size, greater, sign, sum_pairs, vectorised};

/// The length of k that is decoded at once.
const PANEL_DEPTH: usize = 256;
/// Keeps a bound clear of the roundings in it, and of those in the sums that it bounds.
const MARGIN: f64 = 1e-4;

/// For each of a run of elements, the fields of a [`Dot`] beyond its total.
pub struct Extras {
    size: Tile,
    squares: Tile,
    surplus: Tile,
    flush_loss: Tile,
}

impl Extras {
    #[inline(always)]
    pub fn dots<'a>(&'a self, totals: &'a Tile) -> impl Fn(usize) -> Dot + Copy + 'a {
        let [total, size, squares, surplus, flush_loss] =
            [totals, &self.size, &self.squares, &self.surplus, &self.flush_loss].map(|tile| tile.padded().0);
        #[inline(always)]
        move |i| Dot {
            total: total[i],
            size: size[i],
            squares: squares[i],
            surplus: surplus[i],
            flush_loss: flush_loss[i],
        }
    }

    /// Below and above the true ones, by the Cauchy-Schwarz inequality, for a core that does not flush.
    pub fn bounds(length: usize, a: Moments, b: &[Moments]) -> [Self; 2] {
        let (len, length) = (b.len(), length as f64);
        let size = |side: f64| {
            Tile::of_values(len, move |i| {
                let (centre, play) = (length * a.mean * b[i].mean, a.deviations * b[i].deviations);
                greater(centre + side * (play + MARGIN * (centre + play)), 0.0)
            })
        };
        let (least, all) = (size(-1.0), |value: f64| Tile::of_values(len, move |_| value));
        let (sizes, per_term) = (least.padded().0, length.recip());
        let squares = Tile::of_values(len, move |i| sizes[i] * sizes[i] * per_term);
        let most_squares = Tile::of_values(len, move |i| (1.0 + MARGIN) * a.squares * b[i].squares);
        [
            Self { size: least, squares, surplus: all(0.0), flush_loss: all(0.0) },
            Self { size: size(1.0), squares: most_squares, surplus: all(length), flush_loss: all(0.0) },
        ]
    }
}

/// Some rows of `a` with at most [`TILE`] columns of `b`.
pub struct Block<'a> {
    operands: &'a [Operand<'a>; 2],
    group: &'a GroupProduct,
    rows: Range<usize>,
    pub cols: Range<usize>,
    /// Whether a core flushes subnormals.
    pub flushing: bool,
    totals: Matrix,
    /// Of sizes, squares and signs, and the totals without subnormals.
    products: OnceCell<[Matrix; 4]>,
}

impl<'a> Block<'a> {
    pub fn new(
        operands: &'a [Operand<'a>; 2],
        group: &'a GroupProduct,
        rows: Range<usize>,
        cols: Range<usize>,
        flushing: bool,
    ) -> Self {
        assert!(cols.len() <= TILE);
        let mut totals = Matrix::zeros(rows.len(), cols.len());
        let mut block =
            Self { operands, group, rows, cols, flushing, totals: Matrix::default(), products: OnceCell::new() };
        block.add_products(&mut [(&mut totals, Term::Value)], false);
        block.totals = totals;
        block
    }

    /// Adds the products of each term to its sums. With `flushed`, subnormal operands count as zero.
    fn add_products(&self, sums: &mut [(&mut Matrix, Term)], flushed: bool) {
        let (group, [a, b]) = (self.group, self.operands);
        let rows = |row: usize, k: usize, values: &mut [f64]| {
            a.read(group, row, k, values);
            if flushed {
                a.flush(values);
            }
        };
        for depth in group.depth.clone().step_by(PANEL_DEPTH).map(|k| k..group.depth.end.min(k + PANEL_DEPTH)) {
            let mut panel = b.panel(group, &self.cols, &depth);
            if flushed {
                b.flush(&mut panel.data);
            }
            let (left, right) = (Left::new(&rows, self.rows.clone(), depth), Factor::new(panel));
            for (sums, term) in &mut *sums {
                sums.add_product(0, &left.clone().of(*term), &right.columns(*term, 0..self.cols.len()));
            }
        }
    }

    fn tile(&self, sums: &Matrix, row: usize) -> Tile {
        Tile::exact(self.cols.len(), |values| values.copy_from_slice(sums.row(row - self.rows.start)))
    }

    pub fn totals(&self, row: usize) -> Tile {
        self.tile(&self.totals, row)
    }

    /// Whether [`Self::extras`] is cheap by now.
    pub fn has_products(&self) -> bool {
        self.products.get().is_some()
    }

    /// The first call takes the products for the whole block.
    pub fn extras(&self, row: usize) -> Extras {
        let [size, squares, surplus, flushed] = self.products.get_or_init(|| {
            let mut sums = [(); 4].map(|()| Matrix::zeros(self.rows.len(), self.cols.len()));
            let [size, squares, surplus, flushed] = &mut sums;
            self.add_products(&mut [(size, Term::Size), (squares, Term::Square), (surplus, Term::Sign)], false);
            if self.flushing {
                self.add_products(&mut [(flushed, Term::Value)], true);
            }
            sums
        });
        let [size, squares, surplus, flushed] = [size, squares, surplus, flushed].map(|sums| self.tile(sums, row));
        let (totals, flushing) = (self.totals.row(row - self.rows.start), self.flushing);
        let loss = |i: usize| if flushing { greater((totals[i] - flushed.at(i).value).abs(), 0.0) } else { 0.0 };
        Extras { size, squares, surplus, flush_loss: Tile::of_values(totals.len(), loss) }
    }

    /// Replaces the extras at these places of a row by the true ones, for a core that does not flush.
    pub fn refine(&self, row: usize, places: &[usize], extras: &mut Extras) {
        let (group, [a, b]) = (self.group, self.operands);
        let (a, mut column) = (a.panel(group, &(row..row + 1), &group.depth), vec![0.0; group.depth.len()]);
        let a = a.row(0);
        for &place in places {
            b.read(group, self.cols.start + place, group.depth.start, &mut column);
            let sums = vectorised(
                #[inline(always)]
                || {
                    [
                        sum_pairs(a, &column, |a, b| finite_size(a * b)),
                        sum_pairs(a, &column, |a, b| finite_size(a * b).powi(2)),
                        sum_pairs(a, &column, |a, b| sign(a * b)),
                    ]
                },
            );
            for (tile, sum) in [&mut extras.size, &mut extras.squares, &mut extras.surplus].into_iter().zip(sums) {
                tile.values_mut()[place] = sum;
            }
        }
    }
}
