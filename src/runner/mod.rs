//! Runs planned cases. Backends live in worker processes, so a crash or a hang costs one case.

mod arena;
mod evidence;
mod execute;
pub mod interrupt;
pub mod judgement;
mod memory;
mod pool;
mod protocol;
mod serve;
mod worker;

use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::anyhow;
use itertools::Itertools;
use te_check_references::Problem;
use te_check_reports::{Record, Status};

pub use self::evidence::Evidence;
use self::execute::{Size, unexecuted};
pub use self::memory::MemoryBudget;
pub use self::pool::Pool;
pub use self::serve::serve;
pub use self::worker::{Request, Worker};
use crate::plan::Case;
use crate::suite::Rules;

pub struct Options {
    pub run_level: u32,
    /// For each launch, where no policy sets one.
    pub timeout: Duration,
    pub repeat: u32,
    /// Problems in flight at once.
    pub jobs: usize,
    pub emu_limit: usize,
}

pub struct Runner<'a> {
    pub options: Options,
    pub rules: &'a Rules,
    pub pool: Pool,
    pub memory: MemoryBudget,
    pub evidence: Evidence,
}

impl Runner<'_> {
    /// A record for each case, in their order. `finished` sees each one as it comes.
    pub fn run(&self, cases: &[Case], mut finished: impl FnMut(&Record)) -> Vec<Record> {
        let by_problem = cases.iter().enumerate().map(|(index, case)| (case.pinned(), index)).into_group_map();
        // The largest first, so that the run does not end waiting for one of them.
        let queue: Vec<(Problem, Vec<usize>)> = by_problem
            .into_iter()
            .sorted_by_cached_key(|(problem, indices)| (Reverse(Size::of(problem)), indices[0]))
            .collect();

        let (next, (sender, receiver)) = (AtomicUsize::new(0), mpsc::channel());
        let mut records = Vec::with_capacity(cases.len());
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, self.options.jobs.min(queue.len())) {
                let (queue, next) = (&queue, &next);
                scope.spawn(move || {
                    while let Some((problem, indices)) = queue.get(next.fetch_add(1, Ordering::Relaxed)) {
                        let group: Vec<_> = indices.iter().map(|&index| &cases[index]).collect();
                        for numbered in indices.iter().copied().zip(self.execute_or_explain(problem, &group)) {
                            sender.send(numbered).expect("the receiver outlives the senders");
                        }
                    }
                });
            }
            records.extend(receiver.iter().inspect(|(_, record)| finished(record)));
        });
        records.sort_by_key(|(index, _)| *index);
        records.into_iter().map(|(_, record)| record).collect()
    }

    /// A bug in te-check itself costs these cases, and not the results of all the others.
    fn execute_or_explain(&self, problem: &Problem, cases: &[&Case]) -> Vec<Record> {
        let executed = catch_unwind(AssertUnwindSafe(|| self.execute(problem, cases)));
        executed.unwrap_or_else(|_| Err(anyhow!("te-check has a bug; the log has its message"))).unwrap_or_else(
            |error| cases.iter().map(|case| unexecuted(case, Status::NotRun, format!("{error:#}"))).collect(),
        )
    }
}
