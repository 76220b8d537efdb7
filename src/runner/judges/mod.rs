//! The devices that judge large cases. Each GPU has one worker for that, which starts when it is first needed. It is a
//! process of its own, so no kernel under test can reach its memory, and a GPU that hangs cannot hold up the run.

mod remote;
mod serve;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use te_check_references::Fp8Flavour;
use te_check_references::device::{Halt, Lender, Loan};

pub(super) use self::serve::serve;
use super::gpus::{Claim, Gpus};
use super::worker::Worker;
use crate::arch::{Arch, Hardware};
use crate::backend::{BackendSpec, Engine, find_gpus};
use crate::plan::{Target, placed};
use crate::suite::Suites;

/// With less [work](te_check_references::Problem::work), the CPU is done before a GPU's judge would have started.
const LEAST_WORK: usize = 1 << 26;
/// A smaller buffer is copied in less time than the launches that would replace the copy.
const LEAST_STAGED_BYTES: usize = 4 << 20;

/// Where cases are judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum JudgeOn {
    /// Large cases on the GPU, if there is one
    #[default]
    Auto,
    /// Everything on the CPU, which also makes the inputs and checks the guards
    Cpu,
    /// Cases of any size on the GPU. With no GPU, the judge's kernels are emulated
    Device,
}

/// A device that can judge.
#[derive(Clone)]
struct Seat {
    backend: BackendSpec,
    /// `None` if it is emulated.
    gpu: Option<usize>,
    hardware: Hardware,
}

#[derive(Default)]
struct State {
    worker: Mutex<Option<Worker>>,
    /// Why the device judges no more.
    retired: OnceLock<String>,
}

#[derive(Default)]
pub struct Judges {
    choice: JudgeOn,
    /// The caller's own program needs the GPU's memory between two verdicts.
    shares_gpu: bool,
    states: Mutex<BTreeMap<Option<usize>, Arc<State>>>,
    /// Counts the cases, so that they take the GPUs in turn.
    turn: AtomicUsize,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Judges {
    pub fn new(choice: JudgeOn, shares_gpu: bool) -> Self {
        Self { choice, shares_gpu, ..Self::default() }
    }

    /// The judge of one case of a run, on a GPU that can run the case.
    pub fn for_target<'a>(&'a self, target: &'a Target, gpus: &'a Gpus) -> Judge<'a> {
        let seat = move || {
            let sound = gpus.sound(&target.gpus);
            let gpu = sound.get(self.turn.fetch_add(1, Ordering::Relaxed) % sound.len().max(1));
            self.seat(target.arch(), gpu.copied())
        };
        Judge { judges: self, gpus: Some(gpus), find_seat: Box::new(seat), seat: OnceLock::new() }
    }

    /// The judge of a case file, on the machine's GPU with this ordinal, if there is one.
    pub fn for_file<'a>(&'a self, gpu: Option<usize>, suites: &'a Suites) -> Judge<'a> {
        let seat = move || match gpu.and_then(|ordinal| find_gpus().ok()?.get(ordinal).cloned()) {
            Some(found) => {
                let known = suites.archs.iter().find(|arch| arch.name() == found.arch);
                self.seat(&known.map_or_else(|| found.plain_arch(), |arch| Arch::clone(arch)), gpu)
            }
            None => self.seat(&Arch::cpu(), None),
        };
        Judge { judges: self, gpus: None, find_seat: Box::new(seat), seat: OnceLock::new() }
    }

    fn seat(&self, arch: &Arch, gpu: Option<usize>) -> Option<Seat> {
        let (engine, hardware) = match (Engine::native_to(arch), gpu) {
            (Some(engine), Some(_)) => (engine, arch.hardware.clone()),
            _ if self.choice != JudgeOn::Device => return None,
            (Some(_), None) => (Engine::Emu, arch.hardware.clone()),
            (None, _) => (Engine::Emu, Hardware::new("emulated", 32, 48 << 10, Fp8Flavour::Ocp, &[], &[])),
        };
        let gpu = gpu.filter(|_| engine != Engine::Emu);
        Some(Seat { backend: placed(BackendSpec::plain(engine), arch, gpu.unwrap_or_default()), gpu, hardware })
    }

    /// Hands over the workers, which hold memory on their GPUs.
    pub fn dismiss(&self) -> Vec<Worker> {
        locked(&self.states).values().filter_map(|state| locked(&state.worker).take()).collect()
    }

    /// What the reports must say: a line for each device that judges no more.
    pub fn notes(&self) -> Vec<String> {
        let line = |(gpu, state): (&Option<usize>, &Arc<State>)| {
            let device = gpu.map_or("the emulated device".to_owned(), |gpu| format!("GPU {gpu}"));
            Some(format!("the CPU took over judging from {device}, because {}", state.retired.get()?))
        };
        locked(&self.states).iter().filter_map(line).collect()
    }
}

/// The device for one case.
pub struct Judge<'a> {
    judges: &'a Judges,
    /// In a run, the GPUs that it shares with the workers and the command tests.
    gpus: Option<&'a Gpus>,
    /// Looking for GPUs takes a moment, which a small case is spared.
    find_seat: Box<dyn Fn() -> Option<Seat> + Sync + 'a>,
    seat: OnceLock<Option<Seat>>,
}

impl Judge<'_> {
    fn seat(&self) -> Option<(&Seat, Arc<State>)> {
        let find = || (self.judges.choice != JudgeOn::Cpu).then(&self.find_seat).flatten();
        let seat = self.seat.get_or_init(find).as_ref()?;
        Some((seat, locked(&self.judges.states).entry(seat.gpu).or_default().clone()))
    }

    fn is_in_use(&self) -> bool {
        self.seat().is_some_and(|(_, state)| state.retired.get().is_none())
    }

    /// Set if a worker's device may fill and check the buffers that have at least so many bytes.
    pub fn device_staging(&self) -> Option<usize> {
        self.is_in_use().then_some(if self.judges.choice == JudgeOn::Device { 0 } else { LEAST_STAGED_BYTES })
    }
}

impl Lender for Judge<'_> {
    fn name(&self) -> &'static str {
        if self.seat().is_some_and(|(seat, _)| seat.gpu.is_some()) { "gpu" } else { "emu" }
    }

    fn takes(&self, work: usize) -> bool {
        (work >= LEAST_WORK || self.judges.choice == JudgeOn::Device) && self.is_in_use()
    }

    fn lend(&self, work: Loan) -> Result<(), Halt> {
        let (seat, state) = self.seat().ok_or_else(|| Halt::declined("there is no device"))?;
        let mut slot = locked(&state.worker);
        state.retired.get().map_or(Ok(()), |_| Err(Halt::declined("the device judges no more")))?;
        let lease = self.gpus.zip(seat.gpu).map(|(gpus, gpu)| gpus.lease(&[gpu], Claim::Slot));
        let _lease = lease.transpose().map_err(|error| Halt::Declined(format!("{error:#}")))?;
        let mut worker =
            match slot.take().map_or_else(|| Worker::start_judge(&seat.backend, seat.gpu.unwrap_or_default()), Ok) {
                Ok(worker) => worker,
                Err(error) => {
                    let why = state.retired.get_or_init(|| format!("its judge cannot start: {error:#}"));
                    return Err(Halt::Declined(why.clone()));
                }
            };
        let result = remote::lend(&mut worker, &seat.hardware, !self.judges.shares_gpu, work);
        *slot = Some(worker).filter(|worker| worker.healthy);
        result
    }

    fn distrust(&self, halt: &Halt) {
        self.seat().inspect(|(_, state)| _ = state.retired.set(halt.to_string()));
    }
}
