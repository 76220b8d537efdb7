//! The hosted kernels as a backend: one launch plan per op, on any [`Device`].

mod arguments;
pub(super) mod cache;
mod ceiling;
mod huge;
mod launcher;
mod outside;
mod plans;
mod sources;
mod survey;
pub(super) mod toolchain;

use te_check_references::{HUGE_ELEMENTS, Mode};

pub use self::cache::folder as cache_folder;
pub use self::ceiling::Ceilings;
use self::launcher::{Launcher, Loaded};
pub use self::sources::Sources;
pub use self::survey::{PendingUnit, Survey, kernel_of};
use super::device::Device;
use super::staging::Staging;
use super::trials::Trial;
use super::{Backend, Computed, Description, Job, Stop};

pub struct Hosted {
    device: Box<dyn Device>,
    sources: Sources,
    loaded: Loaded,
    huge_elements: usize,
}

impl Hosted {
    pub fn new(device: Box<dyn Device>, sources: Sources) -> Self {
        Self { device, sources, loaded: Loaded::new(), huge_elements: HUGE_ELEMENTS }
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
        let huge = (job.problem.mode == Mode::Huge).then(|| job.problem.repeated(self.huge_elements));
        let (huge, mut failures) = (huge.transpose().map_err(|invalid| Stop::Unsupported(invalid.0))?, Vec::new());
        let mut computed = Staging::compute(&mut *self.device, job, trial, |staging, job| {
            let mut run = Launcher::new(job, staging, &self.sources, &mut self.loaded);
            match &huge {
                Some(huge) => huge::launch(&mut run, plan, huge).map(|found| failures = found),
                None => plan(&mut run, job.problem),
            }
        })?;
        computed.failures.extend(failures);
        Ok(computed)
    }
}

#[cfg(test)]
mod tests;
