//! Keeps the problems that are in flight together within the host's memory.

use std::sync::{Condvar, Mutex, PoisonError};

use rustix::process::{Resource, getrlimit};

pub struct MemoryBudget {
    pub total: usize,
    free: Mutex<usize>,
    freed: Condvar,
}

pub struct Reservation<'a> {
    budget: &'a MemoryBudget,
    bytes: usize,
}

impl MemoryBudget {
    /// Three quarters of the machine's memory, of its container's, or of what `ulimit` leaves the process.
    pub fn of_this_machine() -> Self {
        let info = rustix::system::sysinfo();
        let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        let limits = limits.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
        let of_process = [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current);
        let limits = limits.chain(of_process.map(|bytes| bytes as usize));
        let total = limits.fold(info.totalram as usize * info.mem_unit as usize, usize::min) / 4 * 3;
        Self { total, free: Mutex::new(total), freed: Condvar::new() }
    }

    /// Waits until that much is free, or all of it.
    pub fn reserve(&self, bytes: usize) -> Reservation<'_> {
        let bytes = bytes.min(self.total);
        let free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        *self.freed.wait_while(free, |free| *free < bytes).unwrap_or_else(PoisonError::into_inner) -= bytes;
        Reservation { budget: self, bytes }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.budget.free.lock().unwrap_or_else(PoisonError::into_inner) += self.bytes;
        self.budget.freed.notify_all();
    }
}
