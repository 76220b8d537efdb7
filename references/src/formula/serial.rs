//! Sums that a kernel takes one term after another in f32.
//!
//! The bound of a sum assumes that its rounding errors add up like a random walk. In a serial sum they need not: once the
//! total is large, every small term is lost, and all in one direction. A bound wide enough for that would hide bugs in
//! other kernels. So after a near miss the usual serial orders are computed, and the same bound is moved to each result.

use super::batch::{Kept, Places, batches};
use super::evaluation::{Detail, Evaluation, TASK};

/// The numbers of accumulators that are tried: a plain loop, and loops that are unrolled or vectorised.
pub(crate) const LANES: [usize; 6] = [1, 2, 4, 8, 16, 32];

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
