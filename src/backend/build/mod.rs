//! Compiles the hosted kernels for GPUs that need not be present. Nothing is run.

mod usage;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rayon::prelude::*;
use te_check_references::{Problem, device};
use te_check_reports::{Failure, FailureKind};

pub use self::usage::Usage;
use super::cuda::Nvrtc;
use super::device::{Kernel, Unit};
use super::hosted::{PendingUnit, Survey, kernel_of};
use super::{Sources, Stop, hip, judge};
use crate::arch::{Arch, Hardware, Vendor};

enum Compiler {
    Nvidia(Nvrtc),
    Amd(hip::Compiler),
}

/// One kernel, for one list of template arguments.
pub struct Instance {
    /// Such as `Quantize (quantize.cu)`.
    pub kernel: String,
    /// Such as `Quantize<bf16, e4m3fn> (quantize.cu)`.
    pub label: String,
    /// `None` if it did not compile.
    pub usage: Option<Usage>,
    pub failure: Option<Failure>,
}

/// The kernels of some problems, for one arch.
pub struct Build<'a> {
    pub hardware: &'a Hardware,
    compiler: Compiler,
    survey: Survey<'a>,
    wanted: Vec<PendingUnit>,
    pub instances: Vec<Instance>,
}

impl<'a> Build<'a> {
    /// Fails if nothing here compiles for the arch. A `sample` is the first instance of each kernel.
    pub fn new(arch: &'a Arch, sources: &'a Sources, problems: Vec<Problem>, sample: bool) -> Result<Self> {
        let compiler = match arch.vendor {
            Vendor::Nvidia => Compiler::Nvidia(Nvrtc::for_absent(arch.name())?),
            Vendor::Amd => Compiler::Amd(hip::Compiler::find(arch.name(), None)?),
            Vendor::Cpu => bail!("the arch {} is no GPU, so there is nothing to compile for it", arch.name()),
        };
        let survey = Survey::new(sources, &arch.hardware, problems, sample);
        Ok(Self { hardware: &arch.hardware, compiler, survey, wanted: Vec::new(), instances: Vec::new() })
    }

    /// The kernels that judge large cases.
    pub fn of_judge(arch: &'a Arch, sources: &'a Sources) -> Result<Self> {
        let units = device::catalogue().iter().map(|kernel| judge::pending_unit(kernel, &arch.hardware)).try_collect();
        Ok(Self { wanted: units.map_err(anyhow::Error::msg)?, ..Self::new(arch, sources, Vec::new(), false)? })
    }

    /// Its name and its version.
    pub fn compiler(&self) -> (&str, &str) {
        match &self.compiler {
            Compiler::Nvidia(nvrtc) => ("nvrtc", &nvrtc.version),
            Compiler::Amd(compiler) => (compiler.family, &compiler.version),
        }
    }

    /// Compiles every instance, on the threads of the current pool.
    pub fn run(&mut self) {
        loop {
            self.wanted.extend(self.survey.advance());
            if self.wanted.is_empty() {
                break;
            }
            let (compiler, hardware, wanted) = (&self.compiler, self.hardware, std::mem::take(&mut self.wanted));
            let compile = |wanted: &PendingUnit| compiler.compile(&wanted.unit(hardware));
            let compiled: Vec<_> = wanted.par_iter().with_max_len(1).map(compile).collect();
            for (wanted, compiled) in wanted.iter().zip(compiled) {
                compiled.iter().for_each(|&(kernel, _)| self.survey.learn(wanted, kernel));
                let usage = compiled.as_ref().ok().map(|&(_, usage)| usage);
                let fits = compiled.and_then(|(_, usage)| wanted.unit(hardware).check_shared(usage.shared_bytes));
                let failure = fits.err().map(|stop| match stop {
                    Stop::Failed(failure) => *failure,
                    Stop::Unsupported(why) | Stop::Skipped(why) => Failure::new(FailureKind::Unsupported, None, why),
                });
                let label = wanted.label.clone();
                self.instances.push(Instance { kernel: kernel_of(&label), label, usage, failure });
            }
        }
        self.instances.sort_by(|one, other| (&one.kernel, &one.label).cmp(&(&other.kernel, &other.label)));
    }

    /// Those of the instances, then those that the launch plans found.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.instances.iter().filter_map(|instance| instance.failure.as_ref()).chain(&self.survey.failures)
    }
}

impl Compiler {
    fn compile(&self, unit: &Unit) -> Result<(Kernel, Usage), Stop> {
        let unreadable = |error: anyhow::Error| Stop::failed(FailureKind::Compile, format!("{error:#}"));
        let context = || format!("cannot read what {} was compiled to", unit.label);
        let (binary, usage) = match self {
            Self::Nvidia(nvrtc) => {
                let (cubin, log) = nvrtc.compile(unit)?;
                unit.check_warp(32)?;
                (cubin, Usage::of_ptxas(&log).with_context(context).map_err(unreadable)?)
            }
            Self::Amd(compiler) => {
                let code_object = compiler.compile(unit)?;
                let (usage, warp) = Usage::of_code_object(&code_object).with_context(context).map_err(unreadable)?;
                unit.check_warp(warp)?;
                (code_object, usage)
            }
        };
        let description = usage::description(&binary).with_context(context).map_err(unreadable)?;
        let kernel = Kernel::from_bytes(0, unit.label, description)?;
        Ok((kernel, Usage { shared_bytes: usage.shared_bytes + kernel.dynamic_shared_bytes as usize, ..usage }))
    }
}
