//! The runner's handle on one worker process: it starts it, holds it to deadlines, and ends it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use te_check_references::device::{Halt, Session};
use te_check_references::{Problem, Role, TensorSpec, Tensors};
use te_check_reports::code::Code;
use te_check_reports::{Failure, FailureKind};

use super::arena::Arena;
use super::interrupt;
use super::protocol::{self, Answer, Compute, Open, Opened, Order, Reply};
use crate::arch::Hardware;
use crate::backend::adapter::declared;
use crate::backend::timing::Times;
use crate::backend::{Activity, BackendSpec, Computed, DEADLINE_SIGNAL, Description, Engine, Stop};
use crate::log::{scratch_log, tail};
use crate::shared_memory::SharedMemory;

/// For what is not the kernel's doing: starting, compiling, and moving inputs to the device.
const SET_UP_LIMIT: Duration = Duration::from_secs(300);
/// For a worker to say where it is stuck, or to exit.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(3);
/// How soon a wait notices an interrupt or its deadline.
const TICK: Duration = Duration::from_millis(50);

pub struct Worker {
    pub description: Description,
    pub notes: Vec<String>,
    pub defined_ops: Vec<String>,
    /// The code that it has loaded, until the pool takes note of it.
    pub loaded: Vec<Code>,
    engine: Engine,
    child: Child,
    replies: BufReader<UnixStream>,
    /// A reply that has not arrived in full.
    partial: Vec<u8>,
    pub(super) arena: Arena,
    /// What the process printed.
    log: File,
    /// False once it crashed or hung, after which its device may be in any state.
    pub healthy: bool,
}

pub struct Request<'a> {
    pub problem: &'a Problem,
    pub inputs: &'a Tensors,
    pub hardware: &'a Hardware,
    pub rounds: u32,
    /// How often to time it, in place of the rounds.
    pub samples: u32,
    /// For each launch.
    pub timeout: Duration,
    /// Set if the device may fill and check the buffers that have at least so many bytes.
    pub device_staging: Option<usize>,
}

/// One try at a case.
pub struct Attempt {
    pub outcome: Result<Computed, Stop>,
    pub kernels: Vec<String>,
    /// Which of its implementations a library took.
    pub path: Option<String>,
    pub times: Option<Times>,
    pub device: String,
    /// What the device got wrong in filling or checking the buffers.
    pub doubt: Option<Halt>,
    pub seconds: f64,
}

enum NoReply {
    Late,
    Gone,
    Interrupted,
}

/// A hidden command of te-check, in a process group of its own, so that Ctrl-C reaches the runner alone.
pub(super) fn this_program(subcommand: &str) -> Command {
    // By this name it is the same program even if the file has been rebuilt since the run began.
    let mut command = Command::new(format!("/proc/{}/exe", std::process::id()));
    command.arg0("te-check").arg(subcommand).process_group(0);
    command
}

impl Worker {
    pub fn start(backend: &BackendSpec, gpu: usize, kernels: Option<&Path>) -> Result<Self> {
        Self::start_as(backend, gpu, kernels, false)
    }

    /// One that takes [orders](Self::order), and never runs a kernel under test.
    pub(super) fn start_judge(backend: &BackendSpec, gpu: usize) -> Result<Self> {
        Self::start_as(backend, gpu, None, true)
    }

    fn start_as(backend: &BackendSpec, gpu: usize, kernels: Option<&Path>, judges: bool) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TICK))?;
        let (arena, log) = (Arena(SharedMemory::new()?), scratch_log()?);
        let child = this_program("worker")
            .envs(&backend.env)
            .stdin(OwnedFd::from(theirs))
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn()
            .context("cannot start a worker process")?;
        let (engine, replies, description) = (backend.engine, BufReader::new(ours), Description::default());
        let mut worker = Self {
            description,
            notes: Vec::new(),
            defined_ops: Vec::new(),
            loaded: Vec::new(),
            engine,
            child,
            replies,
            partial: Vec::new(),
            arena,
            log,
            healthy: false,
        };

        let open = Open {
            engine,
            gpu,
            kernels: kernels.map(Path::to_owned),
            judges,
            arena: worker.arena.0.path(),
            declared: if judges { Vec::new() } else { declared::declarations() },
        };
        protocol::send(worker.replies.get_ref(), &open)?;
        match worker.receive(SET_UP_LIMIT) {
            Ok(Reply::Opened(opened)) => {
                Opened {
                    description: worker.description,
                    notes: worker.notes,
                    defined_ops: worker.defined_ops,
                    loaded: worker.loaded,
                } = opened.map_err(|why| anyhow!(why))?;
            }
            Err(NoReply::Interrupted) => bail!(interrupt::REASON),
            Err(NoReply::Late) => bail!("its worker did not start within {} s", SET_UP_LIMIT.as_secs()),
            _ => bail!("{}", worker.obituary()),
        }
        worker.healthy = true;
        Ok(worker)
    }

    /// An error means that the case could not be tried, through no fault of the backend.
    pub fn compute(&mut self, request: &Request) -> Result<Attempt> {
        let (started, mut specs) = (Instant::now(), request.problem.tensors()?);
        // An adapter has its tensors in its own process, which te-check's kernels cannot reach.
        let device_staging = request.device_staging.filter(|_| !self.engine.is_adapter());
        let recipe = |spec: &TensorSpec| {
            let input = request.inputs.get(spec.name).filter(|it| spec.role == Role::In && Session::can_draw(it))?;
            Some((
                spec.name.to_owned(),
                input.draw().filter(|_| device_staging.is_some_and(|least| spec.bytes() >= least))?,
            ))
        };
        let drawn: BTreeMap<_, _> = specs.iter().filter_map(recipe).collect();
        specs.retain(|spec| !drawn.contains_key(spec.name));
        // SAFETY: the worker waits for its next message, and the runner takes no views.
        unsafe { self.arena.put(&specs, request.inputs) }.context("cannot share the inputs with the worker")?;
        self.healthy = false;
        let message = Compute {
            problem: request.problem.to_string(),
            description: declared::description_of(request.problem),
            hardware: request.hardware.clone(),
            rounds: request.rounds,
            samples: request.samples,
            device_staging,
            drawn,
        };
        // A worker that is gone shows when its reply is read.
        let _ = protocol::send(self.replies.get_ref(), &message);

        let (mut activity, mut kernels, mut path, mut times, mut doubt) = (None, Vec::new(), None, None, None);
        let outcome = loop {
            let running = matches!(activity, Some(Activity::Running(_)));
            match self.receive(if running { request.timeout } else { SET_UP_LIMIT }) {
                Ok(Reply::Loaded(code)) => self.loaded.extend(code),
                Ok(Reply::Started(Activity::Took(taken))) => path = Some(taken),
                Ok(Reply::Started(Activity::Timed(taken))) => times = Some(taken),
                Ok(Reply::Started(Activity::Doubted(halt))) => doubt = Some(halt),
                Ok(Reply::Started(next)) => {
                    if let Activity::Running(kernel) = &next
                        && !kernels.contains(kernel)
                    {
                        kernels.push(kernel.clone());
                    }
                    activity = (!matches!(next, Activity::Copying)).then_some(next);
                }
                Ok(Reply::Computed { outputs, failures }) => {
                    // SAFETY: this reply ended the worker's turn.
                    let outputs =
                        unsafe { self.arena.outputs(&specs, &outputs) }.context("cannot read the worker's outputs")?;
                    // A stray write may have hit more than the guards.
                    self.healthy = failures.iter().all(|failure| failure.kind != FailureKind::Memory);
                    break Ok(Computed { outputs, failures });
                }
                Ok(Reply::Stopped { stop, survived }) => {
                    self.healthy =
                        survived || !matches!(&stop, Stop::Failed(failure) if failure.kind == FailureKind::Crash);
                    break Err(stop);
                }
                Ok(Reply::Dying(failure)) => break Err(Stop::Failed(failure.into())),
                Err(NoReply::Late) => break Err(Stop::Failed(self.late(activity, request.timeout).into())),
                Err(NoReply::Interrupted) => bail!(interrupt::REASON),
                Ok(Reply::Opened(_) | Reply::Answered(_)) | Err(NoReply::Gone) => {
                    break Err(Stop::failed(FailureKind::Crash, self.obituary()));
                }
            }
        };
        // A scheduler signals the workers and their compilers too, which is no fault of the case.
        if outcome.is_err() && interrupt::requested() {
            bail!(interrupt::REASON);
        }
        Ok(Attempt {
            outcome,
            kernels,
            path,
            times,
            doubt,
            device: self.description.device.clone(),
            seconds: started.elapsed().as_secs_f64(),
        })
    }

    /// For a judge. After a halt that casts doubt, it is of no more use.
    pub(super) fn order(&mut self, order: &Order) -> Result<Answer, Halt> {
        if !std::mem::take(&mut self.healthy) {
            return Err(Halt::declined("the judge's worker has ended"));
        }
        let _ = protocol::send(self.replies.get_ref(), order);
        let answer = match self.receive(SET_UP_LIMIT) {
            Ok(Reply::Answered(answer)) => answer,
            // A scheduler signals the workers too, which is no fault of the device.
            _ if interrupt::requested() => return Err(Halt::declined(interrupt::REASON)),
            Ok(Reply::Dying(failure)) => Err(Halt::Failed(failure.message)),
            Err(NoReply::Late) => Err(Halt::Failed(format!("it gave no answer within {} s", SET_UP_LIMIT.as_secs()))),
            _ => Err(Halt::Failed(self.obituary())),
        };
        self.healthy = !answer.as_ref().is_err_and(Halt::casts_doubt);
        answer
    }

    fn receive(&mut self, limit: Duration) -> Result<Reply, NoReply> {
        let deadline = Instant::now() + limit;
        loop {
            match self.replies.read_until(b'\n', &mut self.partial) {
                Ok(_) => return serde_json::from_slice(&std::mem::take(&mut self.partial)).map_err(|_| NoReply::Gone),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(NoReply::Gone),
                Err(_) if interrupt::requested() => return Err(NoReply::Interrupted),
                Err(_) if Instant::now() >= deadline => return Err(NoReply::Late),
                Err(_) => {}
            }
        }
    }

    fn late(&mut self, activity: Option<Activity>, timeout: Duration) -> Failure {
        let set_up = SET_UP_LIMIT.as_secs();
        let mut failure = match activity {
            Some(Activity::Running(kernel)) => Failure::new(
                FailureKind::Timeout,
                None,
                format!("{kernel} did not finish within {} s", timeout.as_secs_f64()),
            ),
            Some(Activity::Compiling(kernel)) => {
                Failure::new(FailureKind::Compile, None, format!("{kernel} did not compile within {set_up} s"))
            }
            _ => Failure::new(
                FailureKind::Timeout,
                None,
                format!("copying to or from the device took more than {set_up} s"),
            ),
        };
        let signal = Signal::from_named_raw(DEADLINE_SIGNAL).filter(|_| self.engine == Engine::Emu);
        if signal.is_some_and(|signal| kill_process(Pid::from_child(&self.child), signal).is_ok())
            && let Ok(Reply::Dying(whereabouts)) = self.receive(LAST_WORDS_LIMIT)
        {
            failure.message += &format!("\n{}", whereabouts.message.replace('\n', ", "));
        }
        failure
    }

    /// Ends the process group, and tells how the worker itself had ended and what it printed last.
    fn obituary(&mut self) -> String {
        // It closes its socket a moment before it can be waited for.
        std::thread::sleep(TICK);
        let status = self.kill().map_or_else(|error| error.to_string(), |status| status.to_string());
        format!("the worker process ended with {status}\n{}", tail(&self.log)).trim_end().to_owned()
    }

    fn kill(&mut self) -> io::Result<std::process::ExitStatus> {
        // Once it has been waited for, its id may belong to someone else.
        if let Some(status) = self.child.try_wait()? {
            return Ok(status);
        }
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.child.wait()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.healthy && self.replies.get_ref().shutdown(Shutdown::Write).is_ok() {
            let _ = self.receive(LAST_WORDS_LIMIT);
        }
        let _ = self.kill();
    }
}
