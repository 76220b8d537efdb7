//! Who computes an op. Backends run inside worker processes, and know no YAML.

pub mod adapter;
pub mod build;
pub mod code;
mod cuda;
mod device;
mod emu;
mod environment;
mod gpu;
pub mod hip;
mod hosted;
pub mod judge;
mod parameters;
mod staging;
pub mod te;
pub mod timing;
pub mod trials;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use te_check_references::device::Halt;
use te_check_references::ops::layers;
use te_check_references::{Op, Problem, Tensors, named_enum};
use te_check_reports::code::Code;
use te_check_reports::{Failure, FailureKind};

pub use self::emu::{DEADLINE_SIGNAL, report_faults};
pub use self::gpu::{Gpu, NoGpu, find_gpus};
pub use self::hosted::{Ceilings, Instruction, MatrixSteps, Sources, Step, cache_folder};
pub use self::staging::DeviceStaging;
use self::timing::Times;
use self::trials::Trial;
use crate::arch::{Arch, Hardware, Vendor};

named_enum! {
    /// The code behind a backend.
    #[derive(Serialize, Deserialize)]
    pub enum Engine as "backend" {
        Cuda = "cuda",
        Hip = "hip",
        Emu = "emu",
        Te = "te",
        Torch = "torch",
        TeTorch = "te-torch",
        Jax = "jax",
        TeJax = "te-jax",
        /// A user's own.
        Adapter = "adapter",
    }
}

impl Engine {
    /// The engine that runs the hosted kernels on this arch's own hardware.
    pub fn native_to(arch: &Arch) -> Option<Self> {
        match arch.vendor {
            Vendor::Nvidia => Some(Self::Cuda),
            Vendor::Amd => Some(Self::Hip),
            Vendor::Cpu => None,
        }
    }

    /// Whether it is a process that speaks the adapter protocol. It then runs on any GPU, or on the CPU.
    pub fn is_adapter(self) -> bool {
        matches!(self, Self::Torch | Self::TeTorch | Self::TeJax | Self::Jax | Self::Adapter)
    }

    /// Whether it runs the kernels in `kernels/`.
    pub fn is_hosted(self) -> bool {
        self != Self::Te && !self.is_adapter()
    }

    pub fn runs(self, arch: &Arch) -> bool {
        matches!(self, Self::Emu | Self::Te) || self.is_adapter() || Self::native_to(arch) == Some(self)
    }

    /// Whether it has any form of the op. It has a layer if it has the stages. A user's adapter has yet to say.
    pub fn has_op(self, op: &'static dyn Op) -> bool {
        layers::plain_problems(&Problem::new(op)).iter().all(|plain| match self {
            Self::Cuda | Self::Hip | Self::Emu => hosted::has_op(plain.op.name()),
            Self::Te => te::has_op(plain.op.name()),
            Self::Torch | Self::TeTorch | Self::TeJax | Self::Jax | Self::Adapter => {
                adapter::has_op(self, plain.op.name())
            }
        })
    }

    /// `kernels` is a folder to use in place of the built-in sources.
    ///
    /// # Safety
    /// Opening `te` may set an environment variable, so no other thread may be using the environment.
    pub unsafe fn open(self, gpu: usize, kernels: Option<&Path>) -> anyhow::Result<Box<dyn Backend>> {
        let sources = Sources::load(kernels)?;
        Ok(match self {
            Self::Cuda => Box::new(hosted::Hosted::new(open_gpu(Vendor::Nvidia, gpu)?, sources)),
            Self::Hip => Box::new(hosted::Hosted::new(open_gpu(Vendor::Amd, gpu)?, sources)),
            Self::Emu => Box::new(hosted::Hosted::new(Box::new(emu::Emu::open()?), sources)),
            // SAFETY: the caller vouches for the other threads.
            Self::Te => Box::new(unsafe { te::Te::open(gpu) }?),
            Self::Torch | Self::TeTorch | Self::TeJax | Self::Jax | Self::Adapter => {
                Box::new(adapter::Adapter::open(self)?)
            }
        })
    }
}

/// One of this vendor's GPUs.
fn open_gpu(vendor: Vendor, gpu: usize) -> anyhow::Result<Box<dyn device::Device>> {
    if vendor == Vendor::Amd { hip::open(gpu) } else { Ok(Box::new(cuda::Cuda::open(gpu)?)) }
}

/// A backend as suites name it: an engine, and the environment of its workers.
#[derive(Clone, Debug, PartialEq)]
pub struct BackendSpec {
    pub name: String,
    pub engine: Engine,
    pub env: BTreeMap<String, String>,
}

impl BackendSpec {
    pub fn plain(engine: Engine) -> Self {
        Self { name: engine.to_string(), engine, env: BTreeMap::new() }
    }
}

/// What stands behind an open backend.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    pub device: String,
    /// The version that `backend_version` selects by.
    pub version: String,
    pub versions: BTreeMap<String, String>,
}

/// What a backend is about to do. A case's deadline covers running alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Activity {
    Compiling(String),
    Running(String),
    Copying,
    /// A library has finished, by this one of its implementations.
    Took(String),
    Timed(Times),
    /// The device got an input or a check of the guards wrong, and the host has taken that work over.
    Doubted(Halt),
}

pub struct Job<'a> {
    pub problem: &'a Problem,
    pub inputs: &'a Tensors,
    pub hardware: &'a Hardware,
    /// How often to time the work. If it is timed, its outputs mean nothing.
    pub samples: u32,
    pub announce: &'a dyn Fn(Activity),
    /// Set if the device may fill and check large buffers itself.
    pub device_staging: Option<&'a DeviceStaging<'a>>,
}

/// What came back from computing a job, and what the guards saw.
pub struct Computed {
    /// Those that a library does not give are left out, in every trial alike, and the record says so.
    pub outputs: Tensors,
    pub failures: Vec<Failure>,
}

/// Why nothing came back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stop {
    Unsupported(String),
    /// The backend has the op, but this machine lacks the room, or an output is missing. The case is `not_run`.
    Skipped(String),
    Failed(Box<Failure>),
}

impl Stop {
    pub fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(kind, None, message).into())
    }
}

pub trait Backend {
    fn describe(&self) -> Description;

    /// What the reports must say about it, such as what is not guarded.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// The ops that a user's adapter defines or nearly spells. Each of them must run if it is selected.
    fn defined_ops(&self) -> Vec<String> {
        Vec::new()
    }

    /// The code that it has loaded since it was last asked, beyond what its description names.
    fn take_loaded(&mut self) -> Vec<Code> {
        Vec::new()
    }

    /// Whether it can go on after the crash that it just reported.
    fn survives(&self) -> bool {
        false
    }

    /// Whether [`Trial::order`] decides how threads run. If not, the hardware does.
    fn controls_order(&self) -> bool;

    fn compute(&mut self, job: &Job, trial: Trial) -> Result<Computed, Stop>;
}
