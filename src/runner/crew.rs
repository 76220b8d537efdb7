//! The workers of one backend on one GPU. One that imports a framework costs seconds and gigabytes, so another
//! starts only once cases have waited, in all, for as long as a start takes.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::worker::Worker;

pub struct Crew {
    start_up: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    idle: Vec<Worker>,
    /// Those that compute or are starting.
    busy: usize,
    /// Since the last start.
    waited: Duration,
}

/// A place among the busy workers.
pub struct Shift<'a>(&'a Crew);

impl Crew {
    pub fn new(first: Worker, start_up: Duration) -> Self {
        let state = State { idle: vec![first], busy: 0, waited: Duration::ZERO };
        Self { start_up, state: Mutex::new(state), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With no worker, the caller is to start one.
    pub fn hire(&self) -> (Shift<'_>, Option<Worker>) {
        let mut state = self.state();
        while state.idle.is_empty() && state.busy > 0 && state.waited < self.start_up {
            let (since, patience) = (Instant::now(), self.start_up - state.waited);
            state = self.changed.wait_timeout(state, patience).unwrap_or_else(PoisonError::into_inner).0;
            state.waited += since.elapsed();
        }
        if state.idle.is_empty() {
            state.waited = Duration::ZERO;
        }
        state.busy += 1;
        (Shift(self), state.idle.pop())
    }

    pub fn dismiss(&self) -> Vec<Worker> {
        std::mem::take(&mut self.state().idle)
    }
}

impl Shift<'_> {
    /// Keeps the worker for another case.
    pub fn end(self, worker: Worker) {
        self.0.state().idle.push(worker);
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        self.0.state().busy -= 1;
        self.0.changed.notify_all();
    }
}
