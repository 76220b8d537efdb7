//! What work is expected to take. The queue, the shards and the emulator's limit all ask here.
//!
//! The figures are whole numbers that depend on the cases alone, so that every machine gets the same ones.

use std::time::Duration;

use te_check_references::{Mode, Problem, Role};

use super::{Case, Work};
use crate::backend::trials;

/// At worst a tensor is in the runner, the arena, a CPU backend's memory and three results that a worker compares.
const COPIES: usize = 6;

/// A fixed time for each case, and nanoseconds for each unit of cost.
const EMULATED: (Duration, u64) = (Duration::from_millis(5), 100);
const ON_HARDWARE: (Duration, u64) = (Duration::from_millis(5), 20);
/// Beyond this cost, a case on hardware has all cores or the GPU for its reference, and so many units take the time of one.
const LARGE: (u64, u64) = (1 << 26, 400);
/// A huge case never leaves the device, and takes the time of a new worker.
const HUGE: Duration = Duration::from_secs(2);

/// The size of a problem.
#[derive(Clone, Copy)]
pub struct Size {
    cost: usize,
    bytes: usize,
    output_bytes: usize,
}

impl Size {
    pub fn of(problem: &Problem) -> Self {
        let specs = problem.tensors().unwrap_or_default();
        let outputs = specs.iter().filter(|spec| spec.role != Role::In);
        Self {
            cost: problem.cost(),
            bytes: specs.iter().map(|spec| spec.bytes()).sum(),
            output_bytes: outputs.map(|spec| spec.bytes()).sum(),
        }
    }

    pub fn host_bytes(self, cases: usize) -> usize {
        COPIES * self.bytes + cases * self.output_bytes
    }

    pub fn is_above(self, emu_limit: usize) -> bool {
        self.cost > emu_limit
    }

    pub fn too_large_for(self, case: &Case, emu_limit: usize) -> bool {
        case.target.backend.emulates() && self.is_above(emu_limit)
    }
}

pub fn estimate(case: &Case, emu_limit: usize) -> Duration {
    let (size, mode) = match &case.work {
        Work::Command(command) => return command.estimate,
        Work::Problem(problem) => (Size::of(problem), problem.mode),
    };
    let (fixed, rate) = if case.target.backend.emulates() { EMULATED } else { ON_HARDWARE };
    let cost = if size.too_large_for(case, emu_limit) { 0 } else { size.cost as u64 };
    let beyond = if case.target.backend.emulates() { 0 } else { cost.saturating_sub(LARGE.0) };
    let cost = cost - beyond + beyond / LARGE.1;
    if mode == Mode::Huge && !case.target.backend.emulates() {
        return HUGE;
    }
    let rounds = trials::least_rounds(mode, case.target.backend.emulates());
    fixed + Duration::from_nanos(cost.saturating_mul(rate * u64::from(rounds)))
}
