//! The hosted kernels as a backend: one launch plan per op, on any [`Device`].

mod arguments;
pub(super) mod cache;
mod launcher;
mod plans;
mod sources;
mod survey;

pub use self::cache::folder as cache_folder;
use self::launcher::{Launcher, Loaded};
pub use self::sources::Sources;
pub use self::survey::{Survey, Wanted, kernel_of};
use super::device::Device;
use super::staging::Staging;
use super::trials::Trial;
use super::{Backend, Computed, Description, Job, Stop};

pub struct Hosted {
    device: Box<dyn Device>,
    sources: Sources,
    loaded: Loaded,
}

impl Hosted {
    pub fn new(device: Box<dyn Device>, sources: Sources) -> Self {
        Self { device, sources, loaded: Loaded::new() }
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
        let op = job.problem.op.name;
        let plan = plans::find(op).ok_or_else(|| Stop::Unsupported(format!("{op} has no hosted kernel")))?;
        Staging::compute(&mut *self.device, job, trial, |staging, job| {
            plan(&mut Launcher { job, staging, sources: &self.sources, loaded: &mut self.loaded }, job.problem)
        })
    }
}
