//! Takes the cases of one problem from inputs to records. Inputs and reference are shared among them.

use std::time::Instant;

use anyhow::Result;
use itertools::Itertools;
use te_check_references::device::Lender;
use te_check_references::{Mode, Problem, TensorSpec, Tensors, judge_on};
use te_check_reports::{Execution, Record, Status};

use super::judgement::{CaseRules, enter_hashes, left_out};
use super::judges::Judge;
use super::worker::{Attempt, Request};
use super::{Runner, composed, default_timeout, invariance};
use crate::backend::Stop;
use crate::plan::Case;
use crate::plan::cost::Size;
use crate::suite::{Selector, Setting};

pub fn unexecuted(case: &Case, status: Status, reason: String) -> Record {
    Record { reason: Some(reason), ..Record::new(case.describe(), status) }
}

/// Such as "`rsigma` of rmsnorm_fwd, which torch does not give".
fn not_given(specs: impl Iterator<Item = TensorSpec>, problem: &Problem, case: &Case) -> Option<String> {
    let (names, backend) = (specs.map(|spec| format!("`{}`", spec.name)).join(", "), case.target.backend.name());
    (!names.is_empty()).then(|| format!("{names} of {}, which {backend} does not give", problem.op.name()))
}

impl Runner<'_> {
    /// A record for each case, in their order. `problem` is what all of them pin to.
    pub(super) fn execute(&self, problem: &Problem, cases: &[&Case]) -> Result<Vec<Record>> {
        let size = Size::of(problem);
        let skips: Vec<_> = cases.iter().map(|case| self.reason_to_skip(case, problem, size)).collect();
        let live: Vec<_> = cases.iter().zip(&skips).filter(|(_, skip)| skip.is_none()).map(|(&case, _)| case).collect();
        let mut records =
            if live.is_empty() { Vec::new() } else { self.run_with_retries(problem, size, &live)? }.into_iter();
        let record = |(case, skip): (&&Case, Option<(Status, String)>)| match skip {
            Some((status, reason)) => unexecuted(case, status, reason),
            None => records.next().expect("a record for each live case"),
        };
        Ok(cases.iter().zip(skips).map(record).collect())
    }

    pub fn case_rules<'a>(&'a self, case: &'a Case, problem: Option<&'a Problem>) -> CaseRules<'a> {
        let setting = Setting {
            arch: case.target.arch_name(),
            backends: &case.target.backend.names,
            backend_version: self.pool.descriptions(&case.target).next().map_or("", |description| &description.version),
            path: None,
            tests: &case.origin.tests,
            scope: case.origin.scope,
            run_level: self.options.run_level,
            output: None,
        };
        CaseRules { rules: self.rules, problem, setting }
    }

    /// Whether the selector matches a case of an op.
    pub fn selects(&self, selector: &Selector, case: &Case) -> bool {
        case.pinned().is_some_and(|problem| {
            selector.matches(Some(&problem), Some(&self.case_rules(case, Some(&problem)).setting))
        })
    }

    /// A case that the machine is too small for is `not_run`, since nobody chose to leave it out.
    fn reason_to_skip(&self, case: &Case, problem: &Problem, size: Size) -> Option<(Status, String)> {
        let gibibytes = |bytes: usize| bytes as f64 / f64::from(1 << 30);
        if let Some(reason) = self.case_rules(case, Some(problem)).treatment(None).skip {
            Some((Status::Skipped, reason.to_owned()))
        } else if let Some(needed) = self.host_bytes_of_copies(case, problem).filter(|&it| it > self.memory.total) {
            let status = if self.options.cases_are_named { Status::NotRun } else { Status::Skipped };
            Some((status, format!("on the CPU, `mode: huge` needs {:.0} GiB of host memory for it", gibibytes(needed))))
        } else if size.too_large_for(case, self.options.emu_limit) {
            let limit = self.options.emu_limit;
            Some((
                Status::Skipped,
                format!("too large to emulate: its cost is above {limit}, which --emu-limit raises"),
            ))
        } else if size.host_bytes(1) > self.memory.total {
            let (needed, available) = (gibibytes(size.host_bytes(1)), gibibytes(self.memory.total));
            Some((Status::NotRun, format!("it needs {needed:.1} GiB of host memory, and a run may use {available:.1}")))
        } else {
            None
        }
    }

    /// A built-in suite's huge cases are meant for GPUs. The CPU takes them only with room for a reference implementation,
    /// which keeps several f32 copies of each tensor.
    fn host_bytes_of_copies(&self, case: &Case, problem: &Problem) -> Option<usize> {
        let bytes = problem.huge().filter(|_| case.target.execution() == Execution::Cpu)?.bytes();
        Some(if self.options.cases_are_named { bytes + bytes / 2 } else { 8 * bytes })
    }

    fn run_with_retries(&self, problem: &Problem, size: Size, cases: &[&Case]) -> Result<Vec<Record>> {
        let _reserved = self.memory.reserve(size.host_bytes(cases.len()));
        let on_gpu = cases.iter().find(|case| !case.target.gpus.is_empty());
        let judge = self.pool.judges.for_target(&on_gpu.unwrap_or(&cases[0]).target, &self.pool.gpus);
        let inputs = problem.inputs_on(Some(&judge))?;
        let mut records = self.attempt(problem, &inputs, cases, &judge)?;
        for (case, record) in cases.iter().zip(&mut records) {
            self.retry(case, Some(problem), record, || Ok(self.attempt(problem, &inputs, &[case], &judge)?.remove(0)));
        }
        Ok(records)
    }

    /// Tries a failed case as often as the policies allow. If it cannot be tried again, its failure stands.
    pub(super) fn retry(
        &self,
        case: &Case,
        problem: Option<&Problem>,
        record: &mut Record,
        attempt: impl Fn() -> Result<Record>,
    ) {
        let failed_output = record.failures.first().and_then(|failure| failure.output.as_deref());
        let retries = self.case_rules(case, problem).treatment(failed_output).retries;
        while record.status == Status::Fail && record.attempts <= retries {
            let Some(again) = attempt().ok().filter(|again| again.status != Status::NotRun) else { break };
            record.attempts += 1;
            record.seconds += again.seconds;
            if again.status == Status::Pass {
                record.passed_later(again);
            }
        }
    }

    /// Has the case's backend compute the problem, or time it if `samples` is not 0.
    pub(super) fn compute(&self, case: &Case, problem: &Problem, inputs: &Tensors, samples: u32) -> Result<Attempt> {
        if problem.mode == Mode::BatchInvariant && samples == 0 {
            return invariance::compute(problem, inputs, |problem, inputs| self.compute(case, problem, inputs, 0));
        }
        let timeout = self.case_rules(case, Some(problem)).treatment(None).timeout;
        // An adapter makes and compares the copies of a huge case within the time of its launch.
        let usual = default_timeout(false) * if problem.mode == Mode::Huge { 10 } else { 1 };
        let timeout = timeout.or(self.options.timeout).unwrap_or(usual);
        let (hardware, rounds) = (&case.target.arch().hardware, self.options.repeat);
        let judge = self.pool.judges.for_target(&case.target, &self.pool.gpus);
        composed::compute(problem, inputs, &|rank, problem, inputs| {
            let device_staging = judge.device_staging();
            let request = Request { problem, inputs, hardware, rounds, samples, timeout, device_staging };
            let mut attempt = self.pool.compute(case, rank, &request)?;
            attempt.doubt.iter().for_each(|halt| judge.distrust(halt));
            let judged = attempt.outcome.as_ref().ok().filter(|_| samples == 0);
            let missing =
                judged.into_iter().flat_map(|it| left_out(problem, &it.outputs)).filter(TensorSpec::is_main_output);
            if let Some(missing) = not_given(missing, problem, case) {
                attempt.outcome = Err(Stop::Skipped(format!("a main output is missing: {missing}")));
            }
            Ok(attempt)
        })
    }

    /// Computes each case once, and judges all their outputs in one pass of the reference.
    fn attempt(&self, problem: &Problem, inputs: &Tensors, cases: &[&Case], judge: &Judge) -> Result<Vec<Record>> {
        let attempts: Vec<_> = cases.iter().map(|case| self.compute(case, problem, inputs, 0)).collect();

        let started = Instant::now();
        let paths = attempts.iter().map(|attempt| attempt.as_ref().ok()?.path.clone()).collect_vec();
        let case_rules = |at: usize| self.case_rules(cases[at], Some(problem)).on_path(paths[at].as_deref());
        let allowed = attempts.iter().enumerate().filter_map(|(at, attempt)| {
            let outputs = &attempt.as_ref().ok()?.outcome.as_ref().ok()?.outputs;
            Some((case_rules(at).allowance(cases[at].target.arch(), outputs), outputs))
        });
        let (allowances, outputs): (Vec<_>, Vec<_>) = allowed.unzip();
        let candidates = allowances.iter().zip(outputs).map(|(it, outputs)| it.candidate(outputs)).collect_vec();
        let mut verdicts = judge_on(Some(judge), problem, inputs, &candidates)?.into_iter().zip(&allowances);
        let judging = started.elapsed().as_secs_f64() / cases.len() as f64;

        let record = |(at, attempt): (usize, Result<Attempt>)| {
            let (case, case_rules) = (cases[at], case_rules(at));
            let Attempt { outcome, kernels, path, device, seconds, .. } = match attempt {
                Ok(attempt) => attempt,
                Err(error) => return unexecuted(case, Status::NotRun, format!("{error:#}")),
            };
            let mut record = Record::new(case.describe(), Status::Fail);
            (record.device, record.attempts, record.seconds) = (Some(device), 1, seconds + judging);
            record.path = path;
            match &outcome {
                Ok(computed) => {
                    let (verdict, allowance) = verdicts.next().expect("a verdict for each candidate");
                    record.failures = computed.failures.clone();
                    case_rules.conclude(&mut record, verdict, allowance, &computed.outputs, |verdict| {
                        if self.options.grades {
                            problem.op.grade(problem, inputs, &allowance.candidate(&computed.outputs), verdict);
                        }
                    });
                    enter_hashes(&mut record, &computed.outputs);
                    let unjudged = not_given(left_out(problem, &computed.outputs), problem, case);
                    record.warnings.extend(unjudged.map(|outputs| format!("not judged: {outputs}")));
                }
                Err(Stop::Failed(failure)) => {
                    record.failures.push((**failure).clone());
                    case_rules.settle(&mut record);
                }
                Err(Stop::Skipped(why)) => return unexecuted(case, Status::NotRun, why.clone()),
                Err(Stop::Unsupported(why)) => case_rules.unsupported(&mut record, why.clone()),
            }
            if !record.failures.is_empty() {
                record.kernels = kernels;
            }
            let outputs = outcome.as_ref().ok().map(|computed| &computed.outputs);
            self.evidence.attach(&mut record, problem, case_rules.setting.backend_version, inputs, outputs);
            record
        };
        Ok(attempts.into_iter().enumerate().map(record).collect())
    }
}
