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

#[cfg(test)]
mod tests {
    use te_check_references::Problem;

    use super::*;
    use crate::backend::emu::Emu;
    use crate::backend::trials::{Order, Poison};
    use crate::suite::Suites;

    /// The zeros that a plan writes, if it takes their number from its input on the host.
    fn zeros_and_first_input(mode: &str) -> [usize; 2] {
        let problem: Problem = format!("transpose/bf16/16x16/mode={mode}/normal/s0").parse().unwrap();
        let (inputs, arch) = (problem.inputs().unwrap(), Suites::load_archs(&[]).unwrap().arch("sm90").unwrap());
        let count = |job: &Job| usize::from(job.inputs["x"].bytes()[0]);
        let job = Job { problem: &problem, inputs: &inputs, hardware: &arch.hardware, announce: &|_| {} };
        let (sources, mut loaded, trial) =
            (Sources::built_in(), Loaded::new(), Trial { poison: Poison::Finite, order: Order::Forward });
        let computed = Staging::compute(&mut Emu::open().unwrap(), &job, trial, |staging, job| {
            let y = staging.view("y");
            plans::clear(&mut Launcher { job, staging, sources: &sources, loaded: &mut loaded }, y, count(job))
        });
        [computed.ok().unwrap().outputs["y"].bytes().iter().filter(|&&byte| byte == 0).count(), count(&job)]
    }

    #[test]
    fn a_host_read_in_the_launch_path_goes_stale_in_a_graph() {
        let ([eager, wanted], [replayed, _]) = (zeros_and_first_input("eager"), zeros_and_first_input("graph"));
        assert!(eager == wanted && replayed != wanted, "{eager} and {replayed} zeros, where {wanted} are wanted");
    }
}
