//! Other people's kernels, in a process that speaks the protocol of `docs/adapters.md`.

pub mod declared;
mod exchange;
mod libraries;
mod loaded;
mod messages;
mod outputs;
mod process;
mod program;

use std::cell::RefCell;
use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use te_check_references::names::nearest;
use te_check_references::{Mode, Problem, TensorSpec, ops};
use te_check_reports::FailureKind;
use te_check_reports::code::Code;

use self::exchange::Exchange;
pub use self::libraries::has_op;
use self::messages::{Done, Greeting, PROTOCOL, Reply, Request};
use self::process::Process;
use self::program::Program;
pub use self::program::{PATH_VARIABLE, python_package};
use super::staging::Staging;
use super::trials::{Poison, Trial};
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
    left_out: Option<(Problem, Vec<String>)>,
    /// The first case of an op may load further libraries.
    ops_run: HashSet<&'static str>,
    /// It may own the files that the process runs from.
    program: Program,
}

impl Adapter {
    pub fn open(engine: Engine) -> Result<Self> {
        let mut program = Program::find(engine)?;
        let mut process = Process::start(&mut program)?;
        let arch = std::env::var(ARCH_VARIABLE).unwrap_or_else(|_| CPU.to_owned());
        let ops = ops::built_in().iter().map(|op| op.name()).collect();
        let declared = declared::declarations().into_iter().map(|declaration| declaration.signature.name).collect();
        process.send(&Request::Open { protocol: PROTOCOL, arch: &arch, ops, declared });
        let mut greeting = match process.receive().map_err(|why| anyhow!(why))? {
            Reply::Ready(greeting) => greeting,
            Reply::Error { message, .. } | Reply::Unsupported { reason: message } => bail!(message),
            _ => bail!("{} did not answer `open` with `ready`", program.name),
        };
        let (name, protocol) = (&program.name, greeting.protocol);
        ensure!(protocol == PROTOCOL, "{name} speaks protocol {protocol}, and this te-check speaks {PROTOCOL}");
        ensure!(greeting.gpu || arch == CPU, "{name} computes on the CPU, and not on {arch}; give --arch {CPU}");
        ensure!(!greeting.gpu || arch != CPU, "{name} computes on a GPU, but the run's arch is {CPU}");
        let memory = RefCell::new(SharedMemory::new().context("cannot make shared memory")?);
        let listed = greeting.ops.clone().unwrap_or_default();
        for unknown in listed.iter().filter(|name| ops::find(name).is_err()) {
            let meant = nearest(unknown, ops::all().into_iter().map(|op| op.name()))
                .filter(|op| !listed.iter().any(|it| it == op));
            greeting.misspelt.extend(meant.map(|op| (op.to_owned(), unknown.clone())));
        }
        process.loaded.add_libraries(process.id());
        if !program.is_python {
            process.loaded.add_scripts(process.id());
        }
        Ok(Self { process: RefCell::new(process), memory, greeting, left_out: None, ops_run: HashSet::new(), program })
    }

    /// Has the adapter compute the job once. The outputs in `poisoned` start as poison, even if they should as zeros.
    fn launch(&self, job: &Job, trial: Trial, poisoned: &[&str]) -> Result<(Computed, Done), Stop> {
        let exchange = Exchange::new(&self.process, &self.memory, job.announce);
        let computed = Staging::compute(&mut &exchange, &Job { samples: 0, ..*job }, trial, |staging, untimed| {
            poisoned.iter().try_for_each(|name| staging.poison(name))?;
            exchange.call(staging, untimed)?;
            if job.samples > 0 { exchange.time(job.samples) } else { Ok(()) }
        })?;
        Ok((computed, exchange.done.take()))
    }

    /// Those of the `omitted` outputs that the adapter really did not write. They must be the same in every trial.
    fn left_out(
        &mut self,
        job: &Job,
        trial: Trial,
        computed: &Computed,
        omitted: &[String],
    ) -> Result<Vec<String>, Stop> {
        let crash = |what: String| Err(Stop::failed(FailureKind::Crash, format!("{} {what}", self.program.name)));
        if let Some(unknown) = omitted.iter().find(|&output| !computed.outputs.contains_key(output)) {
            return crash(format!("omitted `{unknown}`, which is no output of this case"));
        }
        let specs = if omitted.is_empty() { Vec::new() } else { job.problem.tensors().unwrap_or_default() };
        let mut untouched = specs.iter().filter(|spec| omitted.iter().any(|name| name == spec.name)).collect_vec();
        untouched.retain(|spec| outputs::is_untouched(spec, &computed.outputs[spec.name], job.inputs, trial.poison));

        if let Some((_, earlier)) = self.left_out.as_ref().filter(|(problem, _)| problem == job.problem) {
            let is_earlier = |spec: &TensorSpec| earlier.iter().any(|name| name == spec.name);
            untouched.retain(|spec| is_earlier(spec) || !outputs::may_be_rewritten(spec));
            if !untouched.iter().map(|spec| spec.name).eq(earlier) {
                return crash("left out other outputs than the last time that it computed this case".to_owned());
            }
            return Ok(earlier.clone());
        }
        // One more launch, on other contents, shows whether the kernel stored just what the buffer held.
        let doubtful =
            untouched.iter().filter(|spec| outputs::may_be_rewritten(spec)).map(|spec| spec.name).collect_vec();
        if !doubtful.is_empty() && job.problem.mode != Mode::Graph {
            let (again, _) = self.launch(job, Trial { poison: Poison::Finite, ..trial }, &doubtful)?;
            let kept_poison =
                |spec: &TensorSpec| outputs::holds_only(&again.outputs[spec.name], Poison::Finite.code(spec.dtype));
            untouched.retain(|spec| !doubtful.contains(&spec.name) || kept_poison(spec));
        }
        let names = untouched.iter().map(|spec| spec.name.to_owned()).collect_vec();
        self.left_out = Some((job.problem.clone(), names.clone()));
        Ok(names)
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

    fn defined_ops(&self) -> Vec<String> {
        let Greeting { ops, misspelt, used, .. } = &self.greeting;
        let is_meant = |name: &&String| {
            let is_layer = ops::find(name).is_ok_and(|op| op.traits().stages.is_some());
            // A helper that the file calls may happen to have the name of a layer, or a common word such as `scale`.
            let is_helper = used.contains(name) && (is_layer || !name.contains('_'));
            !is_helper && (self.program.is_python || !is_layer)
        };
        let defined = ops.iter().flatten().filter(is_meant).chain(misspelt.keys());
        defined.filter(|_| self.program.file.is_some()).cloned().collect()
    }

    fn take_loaded(&mut self) -> Vec<Code> {
        std::mem::take(&mut self.process.get_mut().loaded.news)
    }

    fn controls_order(&self) -> bool {
        false
    }

    fn survives(&self) -> bool {
        self.process.borrow().is_sound
    }

    fn compute(&mut self, job: &Job, trial: Trial) -> Result<Computed, Stop> {
        let (op, name) = (job.problem.op.name(), &self.program.name);
        if self.greeting.ops.as_ref().is_some_and(|ops| !ops.iter().any(|own| own == op)) {
            return Err(Stop::Unsupported(match self.greeting.misspelt.get(op) {
                Some(function) if function == op => format!("{name} sets `{op}` to None"),
                Some(function) => format!("{name} has `{function}`, which is no op; did you mean `{op}`?"),
                None => format!("{name} has no {op}"),
            }));
        }
        if job.samples > 0 && !self.greeting.times {
            return Err(Stop::Unsupported(format!("{name} does not time its work")));
        }
        let huge = job.problem.huge();
        if huge.is_some() && !self.greeting.huge {
            return Err(Stop::Unsupported(format!("{name} does not repeat its tensors, as `mode: huge` needs")));
        }
        let mut launched = self.launch(job, trial, &[]);
        if self.ops_run.insert(op) {
            let process = self.process.get_mut();
            process.loaded.add_libraries(process.id());
        }
        if let Ok((computed, done)) = &mut launched {
            let left_out = self.left_out(job, trial, computed, &done.omitted)?;
            if let Some(complaint) = outputs::unknown_key(job.problem.op, &done.keys, &left_out) {
                return Err(Stop::Skipped(format!("{} {complaint}", self.program.name)));
            }
            if let Some(huge) = &huge {
                let odd = huge.tensors.iter().filter_map(|(spec, _)| Some((spec, *done.odd_copies.get(spec.name)?)));
                computed.failures.extend(odd.map(|(spec, odd)| super::hosted::odd_copy(spec, odd, huge.copies)));
            }
            computed.outputs.retain(|name, _| !left_out.contains(name));
        }
        launched.map(|(computed, _)| computed)
    }
}
