//! Runs another program so that nothing of it outlives its deadline, or the run.
//!
//! A small process stands between the runner and the program. It adopts what the program leaves, such as the ranks
//! that a launcher detached with `setsid`, and ends them all once the runner hangs up or is killed.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use serde::{Deserialize, Serialize};

use super::worker::this_program;
use super::{interrupt, protocol};

/// Between SIGTERM and SIGKILL, and again before a process that is stuck in a driver is given up.
const GRACE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    Late(Duration),
    Unstarted(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signalled(signal) => write!(f, "ended with {}", std::process::ExitStatus::from_raw(*signal)),
            Self::Late(limit) => write!(f, "did not finish within {} s", limit.as_secs_f64()),
            Self::Unstarted(why) => write!(f, "cannot start: {why}"),
        }
    }
}

/// The runner's side. `prepare` sets the environment and the folder. An error is not the program's doing.
pub fn run(arguments: &[String], prepare: impl FnOnce(&mut Command), log: &File, limit: Duration) -> Result<Ending> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(TICK))?;
    let mut command = this_program("supervise");
    command.arg("--").args(arguments).stdin(OwnedFd::from(theirs)).stdout(log.try_clone()?).stderr(log.try_clone()?);
    prepare(&mut command);
    let mut supervisor = command.spawn().context("cannot start a process")?;
    // It holds the other end of the socket.
    drop(command);

    let (deadline, mut reply) = (Instant::now() + limit, Vec::new());
    let mut late = false;
    while ours.read_to_end(&mut reply).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        late = reply.is_empty() && Instant::now() >= deadline;
        if late || interrupt::requested() {
            break;
        }
    }
    let _ = ours.shutdown(Shutdown::Write);
    let status = supervisor.wait()?;
    let ending = if late { Some(Ending::Late(limit)) } else { serde_json::from_slice(&reply).ok() };
    if ending != Some(Ending::Exited(0)) {
        // A scheduler signals all processes of a job, and ours may be the last to hear.
        std::thread::sleep(TICK);
        ensure!(!interrupt::requested(), interrupt::REASON);
    }
    Ok(ending.unwrap_or(Ending::Signalled(status.signal().unwrap_or(Signal::TERM.as_raw()))))
}

/// The process in between. Its standard input is the socket to the runner.
pub fn supervise(arguments: &[String]) -> Result<()> {
    let mut runner = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    runner.set_read_timeout(Some(TICK)).context("only `te-check run` can start a supervisor")?;
    interrupt::catch()?;
    set_child_subreaper(Some(getpid()))?;
    let (program, arguments) = arguments.split_first().context("no program was given")?;

    let ending = match Command::new(program).args(arguments).stdin(Stdio::null()).process_group(0).spawn() {
        Err(error) => Some(Ending::Unstarted(error.to_string())),
        Ok(child) => loop {
            // Orphans are reaped too, since the program may be waiting for them to be gone.
            let mut ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?);
            if let Some((_, status)) = ended.find(|(pid, _)| *pid == Pid::from_child(&child)) {
                break status.exit_status().map(Ending::Exited).or(status.terminating_signal().map(Ending::Signalled));
            }
            if runner.read(&mut [0]).is_ok() || interrupt::requested() {
                break None;
            }
        },
    };
    if let Some(ending) = ending {
        // The runner may be gone.
        let _ = protocol::send(&runner, &ending);
    }
    end_descendants();
    Ok(())
}

fn end_descendants() {
    let signal_all = |signal| descendants().into_iter().for_each(|pid| _ = kill_process(pid, signal));
    let (started, mut asked) = (Instant::now(), false);
    // Every orphan becomes a child of this process, so with no child there is no descendant.
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        match started.elapsed() {
            _ if reaped.is_some() => continue,
            _ if !std::mem::replace(&mut asked, true) => signal_all(Signal::TERM),
            waited if waited < GRACE => {}
            waited if waited < 2 * GRACE => signal_all(Signal::KILL),
            _ => break,
        }
        std::thread::sleep(TICK);
    }
}

pub fn descendants() -> Vec<Pid> {
    let parent_and_pid = |entry: std::fs::DirEntry| {
        let pid: i32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // After the name, which may hold anything, come the state and the parent.
        Some((String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<i32>().ok()?, pid))
    };
    let mut children =
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parent_and_pid).into_group_map();
    let (mut found, mut parents) = (Vec::new(), vec![getpid().as_raw_pid()]);
    while let Some(parent) = parents.pop() {
        let own = children.remove(&parent).unwrap_or_default();
        found.extend(own.iter().filter_map(|&pid| Pid::from_raw(pid)));
        parents.extend(own);
    }
    found
}
