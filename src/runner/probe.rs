//! Tells whether a GPU or a backend works.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use te_check_references::{Candidate, Problem};

use super::supervisor::{self, Ending};
use super::worker::{Request, Worker};
use crate::arch::Arch;
use crate::backend::{BackendSpec, Engine, Stop};
use crate::log::{scratch_log, tail};
use crate::plan::{Target, machine};

/// A small case that needs the compiler, a launch, shuffles and shared memory.
const PROBLEM: &str = "layernorm_fwd/bf16/3x1031/normal/s0";
const LAUNCH_LIMIT: Duration = Duration::from_secs(30);
const COMMAND_LIMIT: Duration = Duration::from_secs(120);

/// How the GPUs of a target are probed after a crash or a hang.
pub enum Probe {
    /// The runner's own.
    Command(Vec<String>),
    /// With the built-in kernels, since those under test may be what is broken.
    SmallCase(ProbeWorkers),
}

/// By GPU, the worker that passed its last probe. A GPU gets no work while it is probed, and a new worker takes seconds.
pub struct ProbeWorkers {
    backend: BackendSpec,
    idle: Mutex<HashMap<usize, Worker>>,
}

impl ProbeWorkers {
    fn new(backend: BackendSpec) -> Self {
        Self { backend, idle: Mutex::default() }
    }

    fn idle(&self) -> MutexGuard<'_, HashMap<usize, Worker>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A reset of the GPU ends a kept worker's context, so only a new one can condemn it.
    fn probe(&self, arch: &Arch, gpu: usize) -> Result<()> {
        let pass = |mut worker: Worker| small_case(&mut worker, arch, &self.backend.name).map(|()| worker);
        let kept = self.idle().remove(&gpu);
        let worker = match kept.map(pass) {
            Some(Ok(worker)) => worker,
            _ => pass(Worker::start(&self.backend, gpu, None)?)?,
        };
        // Another probe's worker takes a moment to end, for which the lock is not held.
        let surplus = self.idle().insert(gpu, worker);
        drop(surplus);
        Ok(())
    }
}

impl Probe {
    /// `own` is the runner's probe. An error says why the target's GPUs cannot be probed.
    pub fn choose(target: &Target, own: Option<&[String]>, has_workers: bool) -> Result<Self> {
        if let Some(arguments) = own {
            return Ok(Self::Command(arguments.to_vec()));
        }
        if let Some(backend) = target.backend.spec().filter(|backend| has_workers && backend.engine.is_hosted()) {
            return Ok(Self::SmallCase(ProbeWorkers::new(backend)));
        }
        let Some(engine) = Engine::native_to(target.arch()) else { bail!("this build has no backend for them") };
        // Command tests run without a kernel compiler, and its absence must not read as a broken GPU later.
        let backend = BackendSpec::plain(engine);
        Worker::start(&backend, target.gpus[0], None)?;
        Ok(Self::SmallCase(ProbeWorkers::new(backend)))
    }

    /// Hands over the workers that it keeps, so that the next probe has to start one.
    pub fn dismiss(&self) -> Vec<Worker> {
        match self {
            Self::SmallCase(workers) => std::mem::take(&mut *workers.idle()).into_values().collect(),
            Self::Command(_) => Vec::new(),
        }
    }

    pub fn run(&self, arch: &Arch, gpu: usize) -> Result<()> {
        match self {
            Self::SmallCase(workers) => workers.probe(arch, gpu),
            Self::Command(arguments) => {
                let log = scratch_log()?;
                let give_gpu = |command: &mut Command| _ = command.envs([machine::mask(arch.vendor, &[gpu])]);
                let ending = supervisor::run(arguments, give_gpu, &log, COMMAND_LIMIT)?;
                ensure!(ending == Ending::Exited(0), "`{}` {ending} {}", arguments[0], tail(&log));
                Ok(())
            }
        }
    }
}

/// Has the worker pass one case.
pub fn small_case(worker: &mut Worker, arch: &Arch, backend: &str) -> Result<()> {
    let problem: Problem = PROBLEM.parse()?;
    let inputs = problem.inputs()?;
    let request = Request {
        problem: &problem,
        inputs: &inputs,
        hardware: &arch.hardware,
        rounds: 1,
        samples: 0,
        timeout: LAUNCH_LIMIT,
        device_staging: None,
    };
    let computed = match worker.compute(&request)?.outcome {
        Ok(computed) => computed,
        Err(Stop::Failed(failure)) => bail!("a small case failed with {failure}"),
        Err(Stop::Unsupported(why) | Stop::Skipped(why)) => bail!("a small case is unsupported: {why}"),
    };
    let candidate = Candidate { outputs: &computed.outputs, precision: &arch.precision, slack: Default::default() };
    if !computed.failures.is_empty() || !te_check_references::judge(&problem, &inputs, &[candidate])?[0].passed() {
        bail!("a small case came out wrong; see `te-check run --case {PROBLEM}/{}/{backend}`", arch.name());
    }
    Ok(())
}
