//! Runs planned cases. Backends live in worker processes, so a crash or a hang costs one case.

mod arena;
mod command;
mod command_code;
mod composed;
mod evidence;
mod examine;
mod execute;
mod gpus;
pub mod interrupt;
mod invariance;
pub mod judgement;
mod judges;
pub mod memory;
mod pool;
pub mod probe;
mod protocol;
mod serve;
pub mod supervisor;
mod timing;
mod worker;
mod worker_group;

use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use te_check_references::{Mode, Problem};
use te_check_reports::{Record, Status};

pub use self::evidence::{Evidence, save_case_file};
pub use self::examine::ExecutedCase;
use self::execute::unexecuted;
pub use self::judges::{JudgeOn, Judges};
pub use self::memory::MemoryBudget;
pub use self::pool::Pool;
pub use self::serve::serve;
pub use self::supervisor::supervise;
pub use self::worker::Worker;
use crate::plan::{Case, Work, cost};
use crate::suite::Rules;

/// For a command test or a launch, where nothing sets another.
pub fn default_timeout(for_command: bool) -> Duration {
    Duration::from_secs(if for_command { 3600 } else { 30 })
}

pub struct Options {
    pub run_level: u32,
    /// For each launch or command, where the suites set none.
    pub timeout: Option<Duration>,
    pub repeat: u32,
    /// Problems and commands in flight at once.
    pub jobs: usize,
    pub emu_limit: usize,
    /// Whether failures are graded. A command that only asks whether a case fails saves that search.
    pub grades: bool,
    /// The user chose them by their ids or in a suite, and did not take the built-in tests.
    pub cases_are_named: bool,
}

pub struct Runner<'a> {
    pub options: Options,
    pub rules: &'a Rules,
    pub pool: Pool,
    pub memory: MemoryBudget,
    pub evidence: Evidence,
}

/// An entry of the queue: a command test, or the cases that pin to one problem.
struct Item<'a> {
    problem: Option<Problem>,
    cases: Vec<&'a Case>,
}

/// Problems of one form that each take less than this run one after another, so that a library compiles for them once.
const SHORT: Duration = Duration::from_millis(200);

impl Item<'_> {
    fn library_form(&self) -> Option<Problem> {
        let on_library = |case: &&Case| case.target.backend.spec().is_some_and(|spec| !spec.engine.is_hosted());
        self.problem.as_ref().filter(|_| self.cases.iter().any(on_library)).map(worker_group::without_fill)
    }
}

impl Runner<'_> {
    /// Hands `finished` a record for each case, as they come.
    pub fn run(&self, cases: &[&Case], mut finished: impl FnMut(Record)) {
        let problems = cases.iter().filter_map(|&case| Some((case.pinned()?, case))).into_group_map();
        let problems = problems.into_iter().map(|(problem, cases)| Item { problem: Some(problem), cases });
        let commands = cases.iter().filter(|case| matches!(case.work, Work::Command(_)));
        let commands = commands.map(|&case| Item { problem: None, cases: vec![case] });
        let time =
            |item: &Item| item.cases.iter().map(|case| cost::estimate(case, self.options.emu_limit)).sum::<Duration>();
        // The longest first, so that the run does not end waiting for one of them.
        let queue =
            problems.chain(commands).sorted_by_cached_key(|item| (Reverse(time(item)), item.cases[0].id.clone()));

        let (exclusive, shared): (Vec<_>, Vec<_>) = queue.partition(|item| item.cases[0].is_exclusive());
        let together = |a: &Item, b: &Item| {
            time(a) < SHORT && a.library_form().is_some_and(|without_fill| Some(without_fill) == b.library_form())
        };
        self.drain(&shared.chunk_by(together).collect_vec(), self.options.jobs, &mut finished);
        for item in exclusive {
            if item.problem.as_ref().is_none_or(|problem| problem.mode == Mode::Huge) {
                self.pool.vacate();
            }
            self.drain(&[&[item]], 1, &mut finished);
        }
    }

    /// A thread takes a whole batch of the queue.
    fn drain(&self, queue: &[&[Item]], jobs: usize, finished: impl FnMut(Record)) {
        let (next, (sender, receiver)) = (&AtomicUsize::new(0), mpsc::channel());
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, jobs.min(queue.len())) {
                scope.spawn(move || {
                    while let Some(batch) = queue.get(next.fetch_add(1, Ordering::Relaxed)) {
                        for record in batch.iter().flat_map(|item| self.execute_or_explain(item)) {
                            sender.send(record).expect("the receiver outlives the senders");
                        }
                    }
                });
            }
            receiver.iter().for_each(finished);
        });
    }

    fn execute_item(&self, Item { problem, cases }: &Item) -> Result<Vec<Record>> {
        ensure!(!interrupt::requested(), interrupt::REASON);
        match (&cases[0].work, problem) {
            (Work::Command(command), _) => Ok(vec![self.execute_command(cases[0], command)?]),
            (Work::Problem(stated), pinned) => self.execute(pinned.as_ref().unwrap_or(stated), cases),
        }
    }

    /// A bug in te-check itself costs these cases, and not the results of all the others.
    fn execute_or_explain(&self, item: &Item) -> Vec<Record> {
        let executed = catch_unwind(AssertUnwindSafe(|| self.execute_item(item)));
        executed.unwrap_or_else(|_| Err(anyhow!("te-check has a bug; the log has its message"))).unwrap_or_else(
            |error| item.cases.iter().map(|case| unexecuted(case, Status::NotRun, format!("{error:#}"))).collect(),
        )
    }
}
