//! The worker process. It opens one backend and computes cases until the runner hangs up.
//!
//! Its standard input is the socket to the runner. Standard output is not, because libraries print there.

use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};
use te_check_references::{Problem, Tensor};

use super::arena::Arena;
use super::protocol::{self, Compute, Open, Opened, Reply};
use crate::backend::adapter::declared;
use crate::backend::judge::JudgeKernels;
use crate::backend::{self, Computed, DeviceStaging, Job, code, trials};
use crate::shared_memory::SharedMemory;

/// How long an idle worker gets to close its backend, which lets a profiler or a sanitizer finish.
const GRACE: Duration = Duration::from_secs(2);

static RUNNER: OnceLock<UnixStream> = OnceLock::new();

pub(super) fn reply(message: &Reply) {
    // If the runner is gone, the watchdog is about to end this process.
    let _ = RUNNER.get().map(|runner| protocol::send(runner, message));
}

pub fn serve() -> Result<()> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().context("only `te-check run` can start a worker")?;
    let runner = RUNNER.get_or_init(|| socket);
    std::thread::spawn(|| watchdog(runner));
    backend::report_faults(|failure| reply(&Reply::Dying(failure)));

    let mut requests = BufReader::new(runner).lines();
    let open: Open = serde_json::from_str(&requests.next().context("the runner said nothing")??)?;
    let mut arena = Arena(SharedMemory::open(&open.arena).context("cannot open the memory shared with the runner")?);
    if open.judges {
        return super::judges::serve(&open, runner, requests, arena);
    }
    open.declared.into_iter().try_for_each(declared::register)?;
    // SAFETY: the only other thread is the watchdog, which never reads the environment.
    let mut opened = unsafe { open.engine.open(open.gpu, open.kernels.as_deref()) };
    let described = opened.as_mut().map(|backend| {
        let description = backend.describe();
        let loaded = if open.engine.is_adapter() { backend.take_loaded() } else { code::described(&description) };
        Opened { description, notes: backend.notes(), defined_ops: backend.defined_ops(), loaded }
    });
    reply(&Reply::Opened(described.map_err(|error| format!("{error:#}"))));
    let mut backend = opened?;

    let kernels = RefCell::new(JudgeKernels::default());
    for request in requests {
        let request: Compute = serde_json::from_str(&request?)?;
        request.description.into_iter().for_each(declared::remember);
        let problem = Problem::parse_request(&request.problem)?;
        let (drawn, specs): (Vec<_>, Vec<_>) =
            problem.tensors()?.into_iter().partition(|spec| request.drawn.contains_key(spec.name));
        // SAFETY: the request began this worker's turn. The inputs are dropped below, before the reply that ends it, and
        // a backend keeps nothing of a job.
        let mut inputs = unsafe { arena.inputs(&specs) }?;
        inputs.extend(drawn.iter().map(|it| (it.name.to_owned(), Tensor::deferred(request.drawn[it.name], &it.shape))));
        let announce = |activity| reply(&Reply::Started(activity));
        let (hardware, samples) = (&request.hardware, request.samples);
        let staging = request.device_staging.map(|least| DeviceStaging::new(&kernels, hardware, least, &announce));
        let (announce, device_staging) = (&announce, staging.as_ref());
        let job = Job { problem: &problem, inputs: &inputs, hardware, samples, announce, device_staging };
        let computed = trials::run(&mut *backend, &job, request.rounds);
        drop(inputs);
        if let loaded @ [_, ..] = &backend.take_loaded()[..] {
            reply(&Reply::Loaded(loaded.to_vec()));
        }
        match computed {
            Ok(Computed { outputs, failures }) => {
                // SAFETY: the runner waits for the reply below, and the inputs are gone.
                unsafe { arena.put(&specs, &outputs) }?;
                reply(&Reply::Computed { outputs: outputs.into_keys().collect(), failures });
            }
            Err(stop) => reply(&Reply::Stopped { stop, survived: backend.survives() }),
        }
    }
    Ok(())
}

/// Ends this process and its compilers once the runner is gone, even while a kernel loops for ever.
fn watchdog(runner: &UnixStream) {
    while poll(&mut [PollFd::new(runner, PollFlags::RDHUP)], None).is_err() {}
    std::thread::sleep(GRACE);
    if getpgrp() == getpid() {
        let _ = kill_current_process_group(Signal::KILL);
    }
    std::process::exit(1);
}
