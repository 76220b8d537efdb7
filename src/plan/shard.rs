//! Splits a selection among machines, each of which works out the same split alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;
use te_check_reports::ShardMark;
use xxhash_rust::xxh3::Xxh3;

use super::{Case, Work, cost};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub count: u32,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('/');
        let shard =
            parts.and_then(|(index, count)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? }));
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or_else(|| format!("expected I/N with I from 1 to N, such as 1/4, found `{text}`"))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl Shard {
    /// For the name of a folder or an artifact.
    pub fn word(self) -> String {
        format!("shard-{}-of-{}", self.index, self.count)
    }

    /// Whether each case is this shard's. The longest work left goes to the shard that has the least.
    ///
    /// `suites` is a hash of the suites, so that shards which ran under different rules do not belong together.
    pub(super) fn split(self, cases: &[Case], emu_limit: usize, suites: u64) -> (Vec<bool>, ShardMark) {
        // The cases of a problem share their inputs and reference, so they stay together.
        let key = |case: &Case| match &case.work {
            Work::Problem(problem) => problem.to_string(),
            Work::Command(_) => case.id.clone(),
        };
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        cases.iter().enumerate().for_each(|(at, case)| groups.entry(key(case)).or_default().push(at));
        let time = |group: &[usize]| group.iter().map(|&at| cost::estimate(&cases[at], emu_limit)).sum::<Duration>();
        let groups = groups.values().map(|group| (time(group), group)).sorted_by_key(|(time, _)| Reverse(*time));

        let mut loads: BinaryHeap<_> =
            (1..=self.count).take(cases.len()).map(|index| Reverse((Duration::ZERO, index))).collect();
        let (mut own, mut plan) = (vec![false; cases.len()], Xxh3::with_seed(suites));
        for (time, group) in groups {
            let Reverse((load, index)) = loads.pop().expect("each shard is put back");
            loads.push(Reverse((load.saturating_add(time), index)));
            for &at in group.iter().sorted_by_key(|&&at| &cases[at].id) {
                own[at] = index == self.index;
                plan.update(format!("{index} {}\n", cases[at].id).as_bytes());
            }
        }
        (own, ShardMark { index: self.index, count: self.count, plan: format!("{:016x}", plan.digest()) })
    }
}
