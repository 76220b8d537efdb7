//! Sums that a kernel takes one term after another in f32.
//!
//! The bound of a sum assumes that its rounding errors add up like a random walk. In a serial sum they need not: once the
//! total is large, every small term is lost, and all in one direction. A bound wide enough for that would hide bugs in
//! other kernels. So after a near miss the usual serial orders are computed, and the same bound is moved to each result.

use rayon::prelude::*;

use super::batch::{Kept, Places, batches};
use super::evaluation::{Detail, Evaluation, TASK};
use super::product::Sizes;
use crate::simd::vectorised_into;

/// The numbers of accumulators that are tried: loops that are unrolled or vectorised, and a plain loop. The first is
/// that of PyTorch's 16-bit products on a CPU that has no instructions for them.
pub(crate) const LANES: [usize; 6] = [4, 1, 8, 16, 32, 2];
/// A product with more multiplications is not computed in each order.
const MOST_PRODUCTS: usize = 1 << 34;
/// The rows and columns of a product whose accumulators are in the cache together.
const ROWS: usize = 8;
const COLUMNS: usize = 64;

/// Replaces the value of each of a step's sums with what `lanes` accumulators give.
pub(super) fn move_sums(evaluation: &Evaluation, index: usize, length: usize, lanes: usize, sums: &mut Kept) {
    let terms = evaluation.plan.steps[index].args[0];
    sums.fill(TASK.div_ceil(length.max(1)), &|first, slots| {
        for (row, sum) in (first..).zip(slots.balls.iter_mut()) {
            let mut totals = vec![0f32; lanes];
            for run in batches(0..length) {
                let places = Places::Run(row * length + run.start..row * length + run.end);
                let batch = evaluation.read(terms, &places, Detail::Value);
                run.zip(batch.balls.values()).for_each(|(place, &term)| totals[place % lanes] += term as f32);
            }
            let total: f64 = totals.into_iter().map(f64::from).sum();
            if total.is_finite() && sum.value.is_finite() {
                sum.value = total;
            }
        }
    });
}

/// The same for the elements of a matrix product. Its multiplications are fused with the additions.
pub(super) fn move_products(evaluation: &Evaluation, index: usize, sizes: Sizes, lanes: usize, products: &mut Kept) {
    let Sizes { batch, lines: [m, n], length, .. } = sizes;
    if length <= lanes || (batch * m * n).saturating_mul(length) > MOST_PRODUCTS {
        return;
    }
    let line = |side: usize, line: usize| -> Vec<f32> {
        let read = |run| evaluation.read(evaluation.plan.steps[index].args[side], &Places::Run(run), Detail::Value);
        let values = |run| read(run).balls.values().iter().map(|&value| value as f32).collect::<Vec<_>>();
        batches(line * length..(line + 1) * length).flat_map(values).collect()
    };
    for (batch, results) in products.balls.chunks_mut(m * n).enumerate() {
        let left: Vec<_> = (0..m).into_par_iter().map(|row| line(0, batch * m + row)).collect();
        for first in (0..n).step_by(COLUMNS) {
            let (columns, mut right) = (COLUMNS.min(n - first), vec![[0f32; COLUMNS]; length]);
            let lines: Vec<_> = (0..columns).into_par_iter().map(|col| line(1, batch * n + first + col)).collect();
            for (term, values) in right.iter_mut().enumerate() {
                values.iter_mut().zip(&lines).for_each(|(value, line)| *value = line[term]);
            }
            results.par_chunks_mut(ROWS * n).zip(left.par_chunks(ROWS)).for_each(|(results, left)| {
                for (results, totals) in results.chunks_mut(n).zip(accumulate(left, &right, lanes).chunks(lanes)) {
                    for (col, result) in results[first..first + columns].iter_mut().enumerate() {
                        let total: f64 = totals.iter().map(|totals| f64::from(totals[col])).sum();
                        result.value = if total.is_finite() && result.value.is_finite() { total } else { result.value };
                    }
                }
            });
        }
    }
}

/// For each line of `left` in turn, its `lanes` accumulators of each column.
fn accumulate(left: &[Vec<f32>], right: &[[f32; COLUMNS]], lanes: usize) -> Vec<[f32; COLUMNS]> {
    let mut totals = vec![[0f32; COLUMNS]; left.len() * lanes];
    vectorised_into(
        &mut totals[..],
        #[inline(always)]
        |totals| {
            for (term, right) in right.iter().enumerate() {
                let lane = term % lanes;
                for (row, left) in left.iter().enumerate() {
                    let (left, own) = (left[term], &mut totals[row * lanes + lane]);
                    for col in 0..COLUMNS {
                        own[col] = left.mul_add(right[col], own[col]);
                    }
                }
            }
        },
    );
    totals
}
