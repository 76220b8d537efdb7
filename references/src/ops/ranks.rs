//! The parameter of the ops that can be sharded. The reference stays that of the whole problem.

use crate::{Param, Problem};

pub(super) const RANKS: Param = Param::integer("ranks", 1, 1, 64, "The ranks that the work is sharded over");

/// 1 for an op that cannot be sharded.
pub fn ranks(problem: &Problem) -> usize {
    problem.op.param(RANKS.name).map_or(1, |_| problem.number(RANKS.name) as usize)
}
