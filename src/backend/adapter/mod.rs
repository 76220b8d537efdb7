//! Other people's kernels, in a process that speaks the protocol of `docs/adapters.md`.

mod exchange;
mod messages;
mod process;
mod program;

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow, bail, ensure};
use te_check_references::{Problem, ops};
use te_check_reports::FailureKind;

use self::exchange::Exchange;
use self::messages::{Greeting, PROTOCOL, Reply, Request};
use self::process::Process;
use self::program::Program;
pub use self::program::has_op;
pub use self::program::{PATH_VARIABLE, python_package};
use super::staging::Staging;
use super::trials::Trial;
use super::{Backend, Computed, Description, Engine, Job, Stop};
use crate::arch::CPU;
use crate::shared_memory::SharedMemory;

/// Tells a worker which arch its adapter is to compute on. A mask hides every GPU but the one meant.
pub const ARCH_VARIABLE: &str = "TE_CHECK_ARCH";

pub struct Adapter {
    process: RefCell<Process>,
    memory: RefCell<SharedMemory>,
    greeting: Greeting,
    /// The last problem, and the outputs that the adapter left out of it.
    omitted: Option<(Problem, Vec<String>)>,
    /// It may own the files that the process runs from.
    program: Program,
}

impl Adapter {
    pub fn open(engine: Engine) -> Result<Self> {
        let mut program = Program::find(engine)?;
        let mut process = Process::start(&mut program)?;
        let arch = std::env::var(ARCH_VARIABLE).unwrap_or_else(|_| CPU.to_owned());
        let ops = ops::ALL.iter().map(|op| op.name).collect();
        process.send(&Request::Open { protocol: PROTOCOL, arch: &arch, ops });
        let greeting = match process.receive().map_err(|why| anyhow!(why))? {
            Reply::Ready(greeting) => greeting,
            Reply::Error { message, .. } | Reply::Unsupported { reason: message } => bail!(message),
            _ => bail!("{} did not answer `open` with `ready`", program.name),
        };
        let (name, protocol) = (&program.name, greeting.protocol);
        ensure!(protocol == PROTOCOL, "{name} speaks protocol {protocol}, and this te-check speaks {PROTOCOL}");
        ensure!(greeting.gpu || arch == CPU, "{name} computes on the CPU, and not on {arch}; give --arch {CPU}");
        ensure!(!greeting.gpu || arch != CPU, "{name} computes on a GPU, but the run's arch is {CPU}");
        let memory = RefCell::new(SharedMemory::new().context("cannot make shared memory")?);
        Ok(Self { process: RefCell::new(process), memory, greeting, omitted: None, program })
    }
}

impl Backend for Adapter {
    fn describe(&self) -> Description {
        let Greeting { device, version, mut versions, .. } = self.greeting.clone();
        versions.extend(self.program.label.clone().map(|label| ("adapter".to_owned(), label)));
        Description { device, version, versions }
    }

    fn notes(&self) -> Vec<String> {
        self.greeting.notes.clone()
    }

    fn controls_order(&self) -> bool {
        false
    }

    fn survives(&self) -> bool {
        self.process.borrow().is_sound
    }

    fn compute(&mut self, job: &Job, trial: Trial) -> Result<Computed, Stop> {
        let (op, name) = (job.problem.op.name, &self.program.name);
        if self.greeting.ops.as_ref().is_some_and(|ops| !ops.iter().any(|own| own == op)) {
            return Err(Stop::Unsupported(format!("{name} has no {op}")));
        }
        if job.samples > 0 && !self.greeting.times {
            return Err(Stop::Unsupported(format!("{name} does not time its work")));
        }
        let exchange = Exchange::new(&self.process, &self.memory, job.announce);
        let mut computed = Staging::compute(&mut &exchange, &Job { samples: 0, ..*job }, trial, |staging, untimed| {
            exchange.call(staging, untimed)?;
            if job.samples > 0 { exchange.time(job.samples) } else { Ok(()) }
        })?;

        let omitted = exchange.omitted.take();
        let crash = |what: String| Err(Stop::failed(FailureKind::Crash, format!("{name} {what}")));
        if let Some(unknown) = omitted.iter().find(|&output| computed.outputs.remove(output).is_none()) {
            return crash(format!("omitted `{unknown}`, which is no output of this case"));
        }
        if computed.outputs.is_empty() {
            return crash(format!("gave none of the outputs: {}", omitted.join(", ")));
        }
        let earlier = self.omitted.replace((job.problem.clone(), omitted.clone()));
        if earlier.is_some_and(|(problem, earlier)| problem == *job.problem && earlier != omitted) {
            return crash("omitted other outputs than the last time that it computed this case".to_owned());
        }
        Ok(computed)
    }
}
