//! An adapter's process. The runner holds its worker to deadlines, and ends both by their process group.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::loaded::Loaded;
use super::messages::{Reply, Request};
use super::program::Program;
use crate::log::{scratch_log, tail};

const MOST_LINE_BYTES: u64 = 1 << 20;
const MOST_QUOTED_CHARS: usize = 200;
/// For a process to exit once it has closed its output, or has found its input closed.
const GRACE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(10);

pub struct Process {
    /// For messages.
    pub name: String,
    /// False once it died, broke the protocol or lost its device.
    pub is_sound: bool,
    pub loaded: Loaded,
    child: Child,
    replies: BufReader<ChildStdout>,
    /// Its standard error.
    log: File,
}

impl Process {
    pub fn start(program: &mut Program) -> Result<Self> {
        let (log, loaded) = (scratch_log()?, Loaded::new(program.file.as_deref()));
        let command = program.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let mut child = command.spawn().map_err(|error| anyhow!(program.why_not_started(&error)))?;
        let replies = BufReader::new(child.stdout.take().expect("a pipe was asked for"));
        Ok(Self { name: program.name.clone(), is_sound: true, loaded, child, replies, log })
    }

    /// A process that is gone shows when its reply is read.
    pub fn send(&mut self, request: &Request) {
        let line = serde_json::to_string(request).expect("a request is plain data") + "\n";
        let _ = self.child.stdin.as_mut().map(|requests| requests.write_all(line.as_bytes()));
    }

    /// The error is a message for the user.
    pub fn receive(&mut self) -> Result<Reply, String> {
        loop {
            match self.receive_any()? {
                Reply::Loaded { files } => files.into_iter().for_each(|file| self.loaded.add(file)),
                reply => return Ok(reply),
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn receive_any(&mut self) -> Result<Reply, String> {
        let mut line = Vec::new();
        if self.await_output() {
            let _ = (&mut self.replies).take(MOST_LINE_BYTES).read_until(b'\n', &mut line);
        }
        let complaint = match serde_json::from_slice(&line) {
            Ok(reply) => return Ok(reply),
            Err(_) if line.is_empty() => match self.await_exit() {
                Some(status) => format!("ended without an answer, with {status}"),
                None => "closed its standard output without an answer".to_owned(),
            },
            Err(error) => {
                let quoted: String =
                    String::from_utf8_lossy(&line).trim_end().chars().take(MOST_QUOTED_CHARS).collect();
                let hint = if error.is_data() { error.to_string() } else { "print to standard error".to_owned() };
                format!("wrote a line that is no message of the adapter protocol\nthe line is {quoted:?}; {hint}")
            }
        };
        self.is_sound = false;
        Err(format!("{} {complaint}\n{}", self.name, tail(&self.log)).trim_end().to_owned())
    }

    /// False if it ended first. Its children may hold the pipe open, so that there is no end of file to wait for.
    fn await_output(&mut self) -> bool {
        let tick = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        let mut ended = false;
        while self.replies.buffer().is_empty()
            && !matches!(poll(&mut [PollFd::new(self.replies.get_ref(), PollFlags::IN)], Some(&tick)), Ok(1..))
        {
            if ended {
                return false;
            }
            ended = !matches!(self.child.try_wait(), Ok(None));
        }
        true
    }

    fn await_exit(&mut self) -> Option<ExitStatus> {
        (0..GRACE.as_millis() / TICK.as_millis()).find_map(|_| {
            std::thread::sleep(TICK);
            self.child.try_wait().ok()?
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.stdin = None;
        if !self.is_sound || self.await_exit().is_none() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
