//! A build of Transformer Engine as a backend, through the C API of its `libtransformer_engine.so`.

mod api;
mod arguments;
mod buffers;
mod call;
mod coverage;
mod errors;
mod installation;
mod library;
mod plans;
mod release;
mod run;
mod stubs;
mod substitutes;
mod tensors;

use te_check_references::{Layout, Mode};

pub use self::coverage::{Uncalled, uncalled};
use self::errors::require;
use self::installation::Installation;
pub use self::installation::LIBRARY_VARIABLE;
use self::library::Library;
pub use self::release::VERSION_VARIABLE;
use self::run::Run;
use super::hosted::Hosted;
use super::trials::Trial;
use super::{Backend, Computed, Description, Job, Sources, Stop, open_gpu};

pub struct Te {
    /// The GPU, with the built-in kernels that `mode: huge` needs.
    hosted: Hosted,
    library: Library,
    /// Whether the device still worked after the last case.
    sound: bool,
}

impl Te {
    /// # Safety
    /// This may set an environment variable, so no other thread may be using the environment.
    pub unsafe fn open(gpu: usize) -> anyhow::Result<Self> {
        let installation = Installation::find(None)?;
        let release = release::detect(&installation)?;
        // SAFETY: the caller vouches for the threads so far, and the GPU driver has yet to start its own.
        unsafe { installation.point_at_headers() };
        // The library comes first, so that te-check uses the HIP runtime that it was linked against.
        let loaded = installation.load()?;
        let hosted = Hosted::new(open_gpu(installation.vendor, gpu)?, Sources::built_in());
        Ok(Self { hosted, library: Library::new(installation, loaded, release, gpu), sound: true })
    }
}

pub fn has_op(op: &str) -> bool {
    plans::find(op).is_some()
}

impl Backend for Te {
    fn describe(&self) -> Description {
        let mut description = self.hosted.device.describe();
        description.version = self.library.release.version.clone();
        description.versions.extend(self.library.versions());
        description
    }

    fn notes(&self) -> Vec<String> {
        let note =
            |name| format!("no installed library has {name}, so a case in which Transformer Engine calls it crashes");
        self.library.stubbed.iter().map(note).collect()
    }

    fn survives(&self) -> bool {
        self.sound
    }

    fn controls_order(&self) -> bool {
        false
    }

    fn compute(&mut self, job: &Job, trial: Trial) -> Result<Computed, Stop> {
        let op = job.problem.op.name();
        let plan =
            plans::find(op).ok_or_else(|| Stop::Unsupported(format!("the C API has no entry point for {op}")))?;
        require(job.problem.layout == Layout::Contiguous, "the C API takes only contiguous, aligned tensors")?;
        plans::require_known_form(job.problem)?;
        let mut substitutes = Default::default();
        let computed = self.hosted.compute_with(job, trial, |launcher, problem| {
            let job = Job { problem, ..*launcher.job };
            let mut run = Run::new(&job, launcher.staging, &self.library)?;
            plan(&mut run, problem)?;
            substitutes = run.substitutes;
            Ok(())
        });
        // A launch that was turned down harms nothing. A fault in a kernel stays with the context.
        self.sound =
            self.hosted.device.finish("the case").is_ok() && job.problem.mode != Mode::Graph && job.samples == 0;
        let mut computed = computed?;
        substitutes.restore(&mut computed.outputs);
        Ok(computed)
    }
}
