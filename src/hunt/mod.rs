//! Following a failure to its cause: `bisect`, `shrink`, `explain` and `audit`. None of them knows any one op.

pub mod audit;
pub mod bisect;
pub mod explain;
pub mod explore;
mod in_force;
pub mod shrink;
