//! The parameter of the ops that can be sharded. The reference stays that of the whole problem.

use std::ops::Range;

use crate::ops::keys::param;
use crate::{Dim, Invalid, Param, Problem};

pub(super) const RANKS: Param = param::RANKS.declare(1, 1, 64, "The ranks that the work is sharded over");

/// 1 for an op that cannot be sharded.
pub fn ranks(problem: &Problem) -> usize {
    problem.get(param::RANKS).map_or(1, |ranks| ranks as usize)
}

/// `0..size` in `count` consecutive parts, as even as they can be.
pub fn parts(size: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).map(move |part| part * size / count..(part + 1) * size / count)
}

/// Refuses a problem in which a rank would get nothing of `dim`.
pub(super) fn check_shardable(problem: &Problem, dim: Dim) -> Result<(), Invalid> {
    match ranks(problem) {
        ranks @ 2.. if problem[dim] < ranks => {
            Err(Invalid(format!("`{dim}` must be at least `ranks`, which is {ranks}")))
        }
        _ => Ok(()),
    }
}
