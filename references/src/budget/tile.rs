//! Short runs of balls, and the ways to walk a matrix in them.

use std::ops::Range;

use super::Ball;
use crate::simd::vectorised;

/// The most elements in a [`Tile`]. A formula's handful of tiles stays in the first-level cache.
pub const TILE: usize = 256;

/// Consecutive elements of one row, laid out so that a formula over them vectorises.
///
/// Tiles are moved often. Without the alignment, neighbours would lie a page and 8 bytes apart, and some CPUs copy
/// between such addresses many times more slowly.
#[derive(Clone)]
#[repr(align(64))]
pub struct Tile {
    len: usize,
    value: [f64; TILE],
    radius: [f64; TILE],
}

impl Tile {
    /// Evaluates `formula` at each position. Mark the closure `#[inline(always)]` if it is long, and `move` if it
    /// reads a captured number under a condition: such a read through a reference keeps the loop from vectorising.
    #[inline(always)]
    pub fn from_fn(len: usize, formula: impl Fn(usize) -> Ball) -> Self {
        assert!(len <= TILE);
        vectorised(
            #[inline(always)]
            move || {
                // Made in here, the tile is known to overlap nothing that `formula` reads.
                let mut tile = Self { len, value: [0.0; TILE], radius: [0.0; TILE] };
                // The `min` lets the compiler drop the bounds checks of `at`.
                for i in 0..len.min(TILE) {
                    Ball { value: tile.value[i], radius: tile.radius[i] } = formula(i);
                }
                tile
            },
        )
    }

    /// Exact values, written by `fill`.
    #[inline(always)]
    pub(crate) fn exact(len: usize, fill: impl FnOnce(&mut [f64])) -> Self {
        let mut tile = Self { len, value: [0.0; TILE], radius: [0.0; TILE] };
        fill(&mut tile.value[..len]);
        tile
    }

    #[inline(always)]
    pub fn map(&self, formula: impl Fn(Ball) -> Ball) -> Self {
        Self::from_fn(
            self.len,
            #[inline(always)]
            move |i| formula(self.at(i)),
        )
    }

    #[inline(always)]
    pub fn zip(&self, other: &Self, formula: impl Fn(Ball, Ball) -> Ball) -> Self {
        Self::from_fn(
            self.len,
            #[inline(always)]
            move |i| formula(self.at(i), other.at(i)),
        )
    }

    #[inline(always)]
    pub fn at(&self, i: usize) -> Ball {
        Ball { value: self.value[i], radius: self.radius[i] }
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        &self.value[..self.len]
    }

    #[inline(always)]
    pub fn radii(&self) -> &[f64] {
        &self.radius[..self.len]
    }
}

/// Cuts `range` into pieces that fit a tile, each as its start and length.
pub fn spans(range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let end = range.end;
    range.step_by(TILE).map(move |start| (start, TILE.min(end - start)))
}

/// Runs `work` on bands of rows in parallel.
pub fn for_bands(rows: usize, cols: usize, work: impl Fn(Range<usize>) + Sync) {
    reduce_bands(0..rows, cols, &work, &|(), ()| ());
}

/// Runs `work` on bands of rows in parallel and merges the results in order.
///
/// The bands depend on the shape alone, so the result is the same on any number of threads.
pub fn reduce_bands<T: Send>(
    rows: Range<usize>,
    cols: usize,
    work: &(dyn Fn(Range<usize>) -> T + Sync),
    merge: &(dyn Fn(T, T) -> T + Sync),
) -> T {
    const BAND_ELEMENTS: usize = 1 << 16;
    const BAND_ROWS: usize = 8;
    if rows.len() <= BAND_ROWS || rows.len() * cols <= BAND_ELEMENTS {
        return work(rows);
    }
    let middle = rows.start + rows.len() / 2;
    let (first, second) = rayon::join(
        || reduce_bands(rows.start..middle, cols, work, merge),
        || reduce_bands(middle..rows.end, cols, work, merge),
    );
    merge(first, second)
}
