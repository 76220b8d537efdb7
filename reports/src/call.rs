//! Where and when a call took place in a program that `te_check.watch` followed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Record, Status};

/// The `plan` of a [`crate::ShardMark`] whose shards are the ranks of a distributed job.
pub const RANKS: &str = "ranks";

/// A record stands for one place in the step. It tells of the first call there that failed, or else of the worst one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// The module's path, or the parameter's in the optimizer. It is empty for the model itself, and outside it.
    pub module: String,
    /// `forward`, `recompute`, `backward` or `optimizer`.
    pub phase: String,
    /// From 0.
    pub step: u64,
    /// Its place among the calls of a step, from 1.
    pub order: u64,
    /// How many calls the record stands for.
    pub calls: u64,
    /// Their names, dtypes and shapes.
    pub tensors: String,
}

impl Call {
    /// The path up to its first number, such as `model.layers.3`. A module outside the numbered ones is its own layer.
    pub fn layer(&self) -> &str {
        let is_number = |part: &str| part.parse::<u64>().is_ok();
        let ends = self.module.match_indices('.').map(|(at, _)| at).chain([self.module.len()]);
        let mut prefixes = ends.map(|end| &self.module[..end]);
        let numbered = prefixes.find(|prefix| prefix.rsplit('.').next().is_some_and(is_number));
        let owner = self.module.rsplit_once('.').filter(|_| self.phase == "optimizer").map(|(module, _)| module);
        numbered.or(owner).unwrap_or(&self.module)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "step {}", self.step)?;
        if self.tensors.is_empty() { Ok(()) } else { write!(f, ", on {}", self.tensors) }
    }
}

impl Record {
    /// Sorts watched calls in the order of execution. Only a failure belongs to one step, and all else to the first.
    pub fn moment(&self) -> Option<(u64, u64)> {
        self.call.as_ref().map(|call| (if self.status == Status::Fail { call.step } else { 0 }, call.order))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_ends_at_the_first_number() {
        let layer = |module: &str, phase: &str| {
            Call { module: module.to_owned(), phase: phase.to_owned(), ..Call::default() }.layer().to_owned()
        };
        assert_eq!(layer("model.layers.12.mlp.experts.3", "forward"), "model.layers.12");
        assert_eq!(layer("7", "backward"), "7");
        assert_eq!(layer("model.norm", "forward"), "model.norm");
        assert_eq!(layer("model.norm.weight", "optimizer"), "model.norm");
        assert_eq!(layer("", "forward"), "");
    }
}
