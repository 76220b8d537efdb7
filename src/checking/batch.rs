//! Judges many case files, several at a time, and gives each a record for the reports.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use te_check_references::case_file::SavedCase;
use te_check_reports::{Case, Execution, Record, Status};

use super::{Assumed, Judged, Origin, Source, judge};
use crate::runner::Judges;
use crate::runner::judgement::enter_hashes;
use crate::runner::memory::MemoryBudget;
use crate::suite::{Scope, Suites};

/// Each verdict is parallel in itself. A few files in flight keep the cores busy while small ones are opened and parsed.
const MOST_IN_FLIGHT: usize = 8;
/// What judging a file of an op may need, as a multiple of its size: a GEMM widens 16-bit operands to f64.
const MEMORY_PER_BYTE: usize = 6;

pub struct Batch<'a> {
    pub sources: &'a [Source],
    pub suites: &'a Suites,
    pub assumed: &'a Assumed,
    pub judges: &'a Judges,
    /// Whether records get the hashes of their outputs, which only stored results need.
    pub with_hashes: bool,
}

impl Batch<'_> {
    /// The verdicts in the order of the sources. `finished` hears of each as it comes.
    pub fn judge_all(&self, mut finished: impl FnMut(&Record)) -> Vec<Judged> {
        let (next, memory, (sender, receiver)) =
            (&AtomicUsize::new(0), &MemoryBudget::of_this_machine(), mpsc::channel());
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let mut all: Vec<(usize, Judged)> = std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, cores.min(MOST_IN_FLIGHT).min(self.sources.len())) {
                scope.spawn(move || {
                    let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                    for (at, source) in places.map_while(|at| Some((at, self.sources.get(at)?))) {
                        sender.send((at, self.judge_or_explain(source, memory))).expect("the receiver outlives it");
                    }
                });
            }
            receiver.iter().inspect(|(_, judged)| finished(&judged.record)).collect()
        });
        all.sort_by_key(|(at, _)| *at);
        all.into_iter().map(|(_, judged)| judged).collect()
    }

    /// A file that cannot be judged, or a bug in te-check itself, does not cost the verdicts on the other files.
    fn judge_or_explain(&self, source: &Source, memory: &MemoryBudget) -> Judged {
        let [arch, backend] = self.assumed.names().map(str::to_owned);
        let scope = Scope::SingleGpu.to_string();
        let mut case =
            Case { op: "unreadable".to_owned(), arch, backend, scope, execution: Execution::File, ..Case::default() };
        let judged = catch_unwind(AssertUnwindSafe(|| self.judge(source, memory, &mut case)));
        let mut judged = judged
            .unwrap_or_else(|_| Err(anyhow!("te-check has a bug; its message is above")))
            .unwrap_or_else(|error| Judged {
                problem: String::new(),
                record: Record::new(case.clone(), Status::NotRun),
                gaps: vec![format!("{error:#}")],
            });
        let (record, Case { arch, backend, execution, scope, .. }) = (&mut judged.record, case);
        record.case =
            Case { id: format!("{}/{arch}/{backend}", source.name), backend, execution, scope, ..record.case.clone() };
        if !judged.gaps.is_empty() && record.status != Status::Fail {
            (record.status, record.reason) = (Status::NotRun, Some(judged.gaps.join("; ")));
        }
        judged
    }

    /// Enters into `case` what is known about the file before its verdict, for the record of a file that gets none.
    fn judge(&self, source: &Source, memory: &MemoryBudget, case: &mut Case) -> Result<Judged> {
        // A formula's needs are known only from the open file. It is closed again for the wait, since mapped files
        // count against a limit on the address space.
        let working = if source.has_formula() { SavedCase::parse(source.read()?)?.working_bytes() } else { 0 };
        let _reserved = memory.reserve(source.bytes().saturating_mul(MEMORY_PER_BYTE).saturating_add(working));
        let clock = Instant::now();
        let saved = SavedCase::parse(source.read()?)?;
        let origin = Origin::of(&saved, self.assumed, self.suites)?;
        (case.op, case.arch) = (origin.problem.op.name().to_owned(), origin.arch_name.clone());
        (case.backend, case.execution) = (origin.backends[0].clone(), origin.execution);
        let mut judged = judge(&saved, &origin, self.suites, Some(&self.judges.for_file(Some(0), self.suites)))?;
        if self.with_hashes {
            enter_hashes(&mut judged.record, saved.tensors());
        }
        judged.record.seconds = clock.elapsed().as_secs_f64();
        Ok(judged)
    }
}
