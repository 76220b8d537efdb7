//! The inner loops of a matrix product, in f64 or f32.
//!
//! A library's product would pack both operands on every call, and add up in an order that follows the CPU's caches.
//! Here an operand is packed once for many products, and the order follows the shapes alone.

use std::array::from_fn;
use std::ops::Range;

use pulp::bytemuck::{Pod, Zeroable, cast_slice};
use pulp::{Arch, Simd, WithSimd};

use crate::simd::{CACHE_LINE, prefetch};

/// The most terms that are added in registers. A strip of this depth stays in the first-level cache.
pub const DEPTH: usize = 256;

/// A run of one row of the left operand. The slack keeps the rows in different sets of the cache.
pub type Run<T> = [T; DEPTH + 16];

pub trait Real: Pod + Into<f64> {
    type Vector<S: Simd>: Pod;

    fn narrowed(value: f64) -> Self;

    /// `a * b + sum`, fused where the CPU can.
    fn add_product<S: Simd>(simd: S, a: Self, b: Self::Vector<S>, sum: Self::Vector<S>) -> Self::Vector<S>;
}

impl Real for f64 {
    type Vector<S: Simd> = S::f64s;

    #[inline(always)]
    fn narrowed(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn add_product<S: Simd>(simd: S, a: Self, b: S::f64s, sum: S::f64s) -> S::f64s {
        simd.mul_add_e_f64s(simd.splat_f64s(a), b, sum)
    }
}

impl Real for f32 {
    type Vector<S: Simd> = S::f32s;

    #[inline(always)]
    fn narrowed(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn add_product<S: Simd>(simd: S, a: Self, b: S::f32s, sum: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(simd.splat_f32s(a), b, sum)
    }
}

/// The right operand, cut into strips of two vectors' width. Each strip lies in one piece, row after row.
pub struct Strips<T> {
    depth: usize,
    data: Vec<T>,
    /// The first element that starts a cache line.
    start: usize,
}

impl<T: Real> Strips<T> {
    /// From a row-major matrix with `cols` columns, or from its transpose.
    pub fn new(values: &[f64], cols: usize, transposed: bool, scale: f64) -> Self {
        Arch::new().dispatch(Packing { values, cols, transposed, scale, real: std::marker::PhantomData })
    }

    /// Adds `scale * left @ self[depth, cols]` to `sums`, whose rows are as long as `cols`.
    pub fn multiply(&self, sums: &mut [f64], scale: f64, left: &[Run<T>], depth: Range<usize>, cols: Range<usize>) {
        Arch::new().dispatch(Product { sums, scale, left, right: self, depth, cols });
    }
}

#[inline(always)]
fn width<T: Real, S: Simd>() -> usize {
    2 * size_of::<T::Vector<S>>() / size_of::<T>()
}

struct Packing<'a, T> {
    values: &'a [f64],
    cols: usize,
    transposed: bool,
    scale: f64,
    real: std::marker::PhantomData<T>,
}

impl<T: Real> WithSimd for Packing<'_, T> {
    type Output = Strips<T>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Strips<T> {
        let (Self { values, cols, transposed, scale, .. }, width) = (self, width::<T, S>());
        let rows = values.len() / cols;
        let (depth, across) = if transposed { (cols, rows) } else { (rows, cols) };
        let mut data = vec![T::zeroed(); depth * across.next_multiple_of(width) + CACHE_LINE];
        let start = data.as_ptr().align_offset(CACHE_LINE).min(CACHE_LINE);
        for (row, line) in values.chunks_exact(cols).enumerate() {
            if transposed {
                let strip = &mut data[start + row / width * width * depth..][..width * depth];
                for (slots, &value) in strip.chunks_exact_mut(width).zip(line) {
                    slots[row % width] = T::narrowed(value * scale);
                }
            } else {
                for (strip, part) in line.chunks(width).enumerate() {
                    let slots = &mut data[start + (strip * depth + row) * width..][..width];
                    slots.iter_mut().zip(part).for_each(|(slot, &value)| *slot = T::narrowed(value * scale));
                }
            }
        }
        Strips { depth, data, start }
    }
}

struct Product<'a, T> {
    sums: &'a mut [f64],
    scale: f64,
    left: &'a [Run<T>],
    right: &'a Strips<T>,
    depth: Range<usize>,
    cols: Range<usize>,
}

impl<T: Real> WithSimd for Product<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let width = width::<T, S>();
        for strip in self.cols.start / width..self.cols.end.div_ceil(width) {
            let mut row = 0;
            while row < self.left.len() {
                // Six rows of two vectors leave four of AVX2's registers for the operands.
                row += match self.left.len() - row {
                    6.. => self.add_block::<S, 6>(simd, row, strip),
                    4.. => self.add_block::<S, 4>(simd, row, strip),
                    _ => self.add_block::<S, 1>(simd, row, strip),
                };
            }
        }
    }
}

impl<T: Real> Product<'_, T> {
    /// Does `ROWS` rows of one strip, and returns their number.
    #[inline(always)]
    fn add_block<S: Simd, const ROWS: usize>(&mut self, simd: S, first: usize, strip: usize) -> usize {
        let (width, Strips { depth, data, start }) = (width::<T, S>(), self.right);
        let right = &data[start + (strip * depth + self.depth.start) * width..][..self.depth.len().min(DEPTH) * width];
        let left: &[Run<T>; ROWS] = self.left[first..].first_chunk().expect("as many rows are left");
        let (from, to) = (self.cols.start.max(strip * width), self.cols.end.min((strip + 1) * width));
        let (scale, cols) = (self.scale, self.cols.len());
        for row in first..first + ROWS {
            prefetch(self.sums.as_ptr().wrapping_add(row * cols + from - self.cols.start), width * size_of::<f64>());
        }
        let mut block = [[T::Vector::<S>::zeroed(); 2]; ROWS];
        for (k, &[low, high]) in (0..DEPTH).zip(cast_slice::<T, [T::Vector<S>; 2]>(right)) {
            for (sums, left) in block.iter_mut().zip(left) {
                *sums = [T::add_product(simd, left[k], low, sums[0]), T::add_product(simd, left[k], high, sums[1])];
            }
        }

        // A copy, so that the loop above has no array whose address is taken.
        let block: [_; ROWS] = from_fn(|row| block[row]);
        let add = |sums: &mut [f64], parts: &[T]| {
            sums.iter_mut().zip(parts).for_each(|(sum, &part)| *sum += scale * part.into());
        };
        for (row, parts) in (first..).zip(&block) {
            let (sums, parts) = (&mut self.sums[row * cols + from - self.cols.start..], cast_slice::<_, T>(parts));
            if to - from == width {
                add(&mut sums[..width], parts)
            } else {
                add(&mut sums[..to - from], &parts[from % width..])
            }
        }
        ROWS
    }
}
