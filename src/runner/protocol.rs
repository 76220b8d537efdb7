//! What the runner and its workers say to each other: a line of JSON a message, with tensors in the arena.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use te_check_references::Draw;
use te_check_references::device::{Buffer, Capacity, Halt, Kernel};
use te_check_reports::Failure;
use te_check_reports::code::Code;

use crate::arch::Hardware;
use crate::backend::adapter::declared::{Declaration, ProblemDescription};
use crate::backend::{Activity, Description, Engine, Stop};

/// The runner's first message.
#[derive(Serialize, Deserialize)]
pub struct Open {
    pub engine: Engine,
    pub gpu: usize,
    pub kernels: Option<PathBuf>,
    /// The worker opens the engine's device for the judge, and takes an [`Order`] in place of each [`Compute`].
    pub judges: bool,
    pub arena: PathBuf,
    /// The ops that adapters have declared, which the worker registers too.
    pub declared: Vec<Declaration>,
}

/// Each later one. The inputs are in the arena, but for those that are drawn.
#[derive(Serialize, Deserialize)]
pub struct Compute {
    /// The id of the problem, with its FP8 flavour pinned.
    pub problem: String,
    /// For a declared op, what the worker would otherwise have to ask its formula.
    pub description: Option<ProblemDescription>,
    pub hardware: Hardware,
    pub rounds: u32,
    pub samples: u32,
    /// Set if the device fills and checks the buffers that have at least so many bytes.
    pub device_staging: Option<usize>,
    /// The recipes of the inputs that the device draws.
    pub drawn: BTreeMap<String, Draw>,
}

/// A call of [`te_check_references::device::Device`]. A buffer's bytes pass through the start of the arena.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Starts a loan, whose kernels are compiled for this arch.
    Begin(Hardware),
    Allocate(usize),
    FreeFrom(Buffer),
    Write(Buffer),
    Read(Buffer),
    Launch {
        kernel: Kernel,
        blocks: usize,
        args: Vec<u8>,
    },
    /// Ends a loan. The worker may keep the freed memory for a moment, in case another loan follows.
    End {
        keeps_memory: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Capacity(Capacity),
    Buffer(Buffer),
    Done,
}

/// What a worker says once its backend is open.
#[derive(Default, Serialize, Deserialize)]
pub struct Opened {
    pub description: Description,
    pub notes: Vec<String>,
    pub defined_ops: Vec<String>,
    pub loaded: Vec<Code>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Opened(Result<Opened, String>),
    /// The backend has loaded more code.
    Loaded(Vec<Code>),
    Started(Activity),
    /// The named outputs are in the arena. The failures are those that the guards saw.
    Computed {
        outputs: Vec<String>,
        failures: Vec<Failure>,
    },
    /// `survived` if the backend can go on even after a crash.
    Stopped {
        stop: Stop,
        survived: bool,
    },
    Answered(Result<Answer, Halt>),
    /// The worker is about to end.
    Dying(Failure),
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}
