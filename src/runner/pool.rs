//! The workers and GPUs of a run. A worker lives for many cases, and is replaced when it crashes or hangs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;
use te_check_references::ops::ranks::ranks;
use te_check_reports::FailureKind;
use te_check_reports::code::{Code, Tested};

use super::composed::HOST_EXCHANGE;
use super::gpus::{Claim, Gpus, Lease};
use super::judges::{JudgeOn, Judges};
use super::probe::Probe;
use super::worker::{Attempt, Request, Worker};
use super::worker_group::WorkerGroup;
use crate::backend::{Description, Stop};
use crate::plan::{Case, Plan, Target, Work, placed};

/// A backend's name and a GPU, or none for the CPU.
type Place = (String, Option<usize>);

pub struct Pool {
    pub gpus: Gpus,
    pub judges: Judges,
    kernels: Option<PathBuf>,
    descriptions: HashMap<Place, Description>,
    worker_groups: HashMap<Place, WorkerGroup>,
    notes: Vec<String>,
    /// By the backend's name.
    defined_ops: HashMap<String, Vec<String>>,
    /// All that any worker has loaded, by arch and backend.
    loaded: Mutex<BTreeMap<(String, String), BTreeSet<Code>>>,
    /// By arch, or why there is none.
    probes: HashMap<String, Result<Probe>>,
}

fn places(target: &Target) -> impl Iterator<Item = Place> {
    let gpus = target.gpus.iter().copied().map(Some).pad_using(1, |_| None);
    gpus.map(|gpu| (target.backend.name().to_owned(), gpu))
}

impl Pool {
    /// Starts a worker for each backend and GPU that has problems, so that one that cannot work is an error up front.
    pub fn open(
        plan: &Plan,
        kernels: Option<PathBuf>,
        probe: Option<&[String]>,
        slots: usize,
        judge_on: JudgeOn,
    ) -> Result<Self> {
        let (descriptions, worker_groups, notes, defined_ops, loaded, probes) = Default::default();
        let mut pool = Self {
            gpus: Gpus::new(slots),
            judges: Judges::new(judge_on, false),
            kernels,
            descriptions,
            worker_groups,
            notes,
            defined_ops,
            loaded,
            probes,
        };
        let sharded = plan.cases.iter().any(|case| matches!(&case.work, Work::Problem(problem) if ranks(problem) > 1));
        pool.notes.extend(sharded.then(|| HOST_EXCHANGE.to_owned()));
        let computing = plan.cases.iter().filter(|case| case.stated().is_some()).map(|case| &case.target);
        let computing = computing.unique_by(|target| Arc::as_ptr(target)).collect_vec();
        let wanted = computing.iter().flat_map(|&target| places(target).map(move |place| (target, place)));
        let wanted = wanted.unique_by(|(_, place)| place.clone()).collect_vec();
        let start = |(target, place): &(&Arc<Target>, Place)| {
            let clock = Instant::now();
            Ok((pool.start(target, place.1)?, clock.elapsed()))
        };
        let workers = wanted.par_iter().map(start).collect::<Result<Vec<_>>>()?;
        for ((target, place), (mut worker, start_up)) in wanted.into_iter().zip(workers) {
            pool.notes.extend(worker.notes.iter().map(|note| format!("{}: {note}", target.backend.name())));
            pool.descriptions.insert(place.clone(), worker.description.clone());
            pool.defined_ops.insert(place.0.clone(), worker.defined_ops.clone());
            // Two archs that one backend emulates share their workers.
            let sharing = computing.iter().filter(|other| places(other).contains(&place));
            sharing.for_each(|target| pool.note_loaded(target.arch_name(), &place.0, worker.loaded.clone()));
            worker.loaded.clear();
            pool.worker_groups.insert(place, WorkerGroup::new(worker, start_up));
        }

        for target in computing.into_iter().chain(&plan.targets).filter(|target| !target.gpus.is_empty()) {
            let has_workers = pool.descriptions(target).next().is_some();
            pool.probes
                .entry(target.arch_name().to_owned())
                .or_insert_with(|| Probe::choose(target, probe, has_workers));
        }
        Ok(pool)
    }

    fn start(&self, target: &Target, gpu: Option<usize>) -> Result<Worker> {
        let gpu = gpu.unwrap_or_default();
        let backend = target.backend.spec().map(|spec| placed(spec, target.arch(), gpu)).context("it computes no op");
        let worker = backend.and_then(|backend| Worker::start(&backend, gpu, self.kernels.as_deref()));
        worker.with_context(|| format!("the backend {} cannot start", target.backend.name()))
    }

    /// One for each of the target's devices, if it has workers.
    pub fn descriptions<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Description> {
        places(target).filter_map(|place| self.descriptions.get(&place))
    }

    /// The ops that the target's adapter defines or nearly spells, if it is a user's.
    pub fn defined_ops(&self, target: &Target) -> &[String] {
        self.defined_ops.get(target.backend.name()).map_or(&[], Vec::as_slice)
    }

    pub fn note_loaded(&self, arch: &str, backend: &str, code: impl IntoIterator<Item = Code>) {
        let mut code = code.into_iter().peekable();
        if code.peek().is_some() {
            let key = (arch.to_owned(), backend.to_owned());
            self.loaded.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().extend(code);
        }
    }

    /// A count that grows whenever [`Self::tested`] does.
    pub fn loaded_count(&self) -> usize {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner).values().map(BTreeSet::len).sum()
    }

    /// The code behind each target so far.
    pub fn tested(&self, runner: Option<&str>) -> Vec<Tested> {
        let loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let tested = |((arch, backend), code)| Tested { runner: runner.map(str::to_owned), arch, backend, code };
        loaded.into_iter().map(tested).collect()
    }

    /// Waits for a GPU that can run the case, and has a worker there compute the request. Ranks take the GPUs in turn.
    pub fn compute(&self, case: &Case, rank: Option<usize>, request: &Request) -> Result<Attempt> {
        loop {
            let sound = self.gpus.sound(&case.target.gpus);
            let own = rank.and_then(|rank| sound.get(rank % sound.len().max(1)));
            let lease = self.gpus.lease(own.map_or(&case.target.gpus, std::slice::from_ref), Claim::Slot)?;
            let place = (case.target.backend.name().to_owned(), lease.ordinals.first().copied());
            let (busy_slot, idle) = self.worker_groups[&place].hire(request.problem);
            let mut worker = match idle.map_or_else(|| self.start(&case.target, place.1), Ok) {
                Ok(worker) => worker,
                Err(error) if self.probe_afresh(&lease, case) => return Err(error),
                // The case has not had its turn, and another GPU may take it.
                Err(_) => continue,
            };
            let attempt = worker.compute(request)?;
            self.note_loaded(case.target.arch_name(), &place.0, worker.loaded.drain(..));
            if worker.healthy {
                busy_slot.end(worker);
                return Ok(attempt);
            }
            // Ending the process is what frees a GPU from a kernel that hangs.
            drop((worker, busy_slot));
            if matches!(&attempt.outcome, Err(Stop::Failed(failure)) if casts_doubt(failure.kind)) {
                self.probe(&lease, case);
            }
            return Ok(attempt);
        }
    }

    /// Probes the GPUs on which `case` went wrong, and tells whether all of them stay in the pool.
    fn probe(&self, lease: &Lease, case: &Case) -> bool {
        let Some(Ok(probe)) = self.probes.get(case.target.arch_name()) else { return true };
        lease.probe(&case.id, |gpu| probe.run(case.target.arch(), gpu))
    }

    /// The same with a new worker, and none is kept: a GPU may serve its contexts and yet refuse another.
    pub(super) fn probe_afresh(&self, lease: &Lease, case: &Case) -> bool {
        drop(self.witnesses());
        let all_stay = self.probe(lease, case);
        drop(self.witnesses());
        all_stay
    }

    fn witnesses(&self) -> Vec<Worker> {
        self.probes.values().flatten().flat_map(Probe::dismiss).collect()
    }

    /// Ends the idle workers, which hold memory on their GPUs.
    pub fn vacate(&self) {
        // Closing a GPU context takes a moment, so all workers do it at once.
        let workers = self
            .worker_groups
            .values()
            .flat_map(WorkerGroup::dismiss)
            .chain(self.witnesses())
            .chain(self.judges.dismiss())
            .collect_vec();
        workers.into_par_iter().for_each(drop);
    }

    /// What the reports must say about the backends and the GPUs.
    pub fn notes(&self) -> Vec<String> {
        let unprobed = self.probes.iter().filter_map(|(arch, probe)| {
            let why = probe.as_ref().err()?;
            Some(format!("the {arch} GPUs are not probed after a crash, unless a runner has a `probe`: {why:#}"))
        });
        self.notes
            .iter()
            .unique()
            .cloned()
            .chain(unprobed.sorted())
            .chain(self.gpus.faults())
            .chain(self.judges.notes())
            .collect()
    }
}

/// Whether such a failure may be the GPU's, or may have broken it.
fn casts_doubt(kind: FailureKind) -> bool {
    matches!(kind, FailureKind::Crash | FailureKind::Timeout)
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.vacate();
    }
}
