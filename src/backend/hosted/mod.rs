//! The hosted kernels as a backend: one launch plan per op, on any [`Device`].

mod arguments;
pub(super) mod cache;
mod ceiling;
mod huge;
mod launcher;
mod matrix_steps;
mod outside;
mod plans;
mod sources;
mod survey;
pub(super) mod toolchain;

use te_check_references::{HUGE_ELEMENTS, Mode, Problem};

pub use self::cache::folder as cache_folder;
pub use self::ceiling::Ceilings;
pub use self::huge::odd_copy;
use self::launcher::{Launcher, Loaded};
pub use self::matrix_steps::{Instruction, MatrixSteps, Step};
pub use self::sources::Sources;
pub use self::survey::{PendingUnit, Survey, kernel_of};
use super::device::Device;
use super::staging::Staging;
use super::trials::Trial;
use super::{Backend, Computed, Description, Job, Stop};

pub struct Hosted {
    pub(super) device: Box<dyn Device>,
    sources: Sources,
    loaded: Loaded,
    huge_elements: usize,
}

impl Hosted {
    pub fn new(device: Box<dyn Device>, sources: Sources) -> Self {
        Self { device, sources, loaded: Loaded::new(), huge_elements: HUGE_ELEMENTS }
    }

    /// Stages the job, and has `plan` launch the problem that it is given, which for `mode: huge` is a larger one.
    pub(super) fn compute_with(
        &mut self,
        job: &Job,
        trial: Trial,
        mut plan: impl FnMut(&mut Launcher, &Problem) -> Result<(), Stop>,
    ) -> Result<Computed, Stop> {
        let huge = (job.problem.mode == Mode::Huge).then(|| job.problem.repeated(self.huge_elements));
        let (huge, mut failures) = (huge.transpose().map_err(|invalid| Stop::Unsupported(invalid.0))?, Vec::new());
        let mut computed = Staging::compute(&mut *self.device, job, trial, |staging, job| {
            let mut run = Launcher::new(job, staging, &self.sources, &mut self.loaded);
            match &huge {
                Some(huge) => huge::launch(&mut run, &mut plan, huge).map(|found| failures = found),
                None => plan(&mut run, job.problem),
            }
        })?;
        computed.failures.extend(failures);
        Ok(computed)
    }
}

pub fn has_op(op: &str) -> bool {
    plans::find(op).is_some()
}

impl Backend for Hosted {
    fn describe(&self) -> Description {
        let mut description = self.device.describe();
        description.versions.insert("kernels".to_owned(), self.sources.label());
        description
    }

    fn controls_order(&self) -> bool {
        self.device.controls_order()
    }

    fn compute(&mut self, job: &Job, trial: Trial) -> Result<Computed, Stop> {
        let op = job.problem.op.name();
        let plan = plans::find(op).ok_or_else(|| Stop::Unsupported(format!("{op} has no hosted kernel")))?;
        self.compute_with(job, trial, plan)
    }
}

#[cfg(test)]
mod tests;
