//! The workers of one backend on one GPU. One that imports a framework costs seconds and gigabytes, so another
//! starts only once cases have waited, in all, for as long as a start takes.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use te_check_references::{Fill, Problem};

use super::worker::Worker;

/// The problem without its fill. A library that compiles for each shape does so once for all problems of a form.
pub fn without_fill(problem: &Problem) -> Problem {
    let mut without_fill = problem.clone();
    without_fill.fill = Fill::Normal;
    without_fill
}

pub struct WorkerGroup {
    start_up: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// Each with the form that it computed last, and the one that has waited longest first.
    idle: Vec<(Option<Problem>, Worker)>,
    /// Those that compute or are starting.
    busy: usize,
    /// Since the last start.
    waited: Duration,
}

/// A place among the busy workers.
pub struct BusySlot<'a>(&'a WorkerGroup, Problem);

impl WorkerGroup {
    pub fn new(first: Worker, start_up: Duration) -> Self {
        let state = State { idle: vec![(None, first)], busy: 0, waited: Duration::ZERO };
        Self { start_up, state: Mutex::new(state), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With no worker, the caller is to start one.
    pub fn hire(&self, problem: &Problem) -> (BusySlot<'_>, Option<Worker>) {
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
        let without_fill = without_fill(problem);
        let best = state.idle.iter().position(|(last, _)| last.as_ref() == Some(&without_fill)).unwrap_or(0);
        let worker = (best < state.idle.len()).then(|| state.idle.remove(best).1);
        (BusySlot(self, without_fill), worker)
    }

    pub fn dismiss(&self) -> Vec<Worker> {
        self.state().idle.drain(..).map(|(_, worker)| worker).collect()
    }
}

impl BusySlot<'_> {
    /// Keeps the worker for another case.
    pub fn end(self, worker: Worker) {
        self.0.state().idle.push((Some(self.1.clone()), worker));
    }
}

impl Drop for BusySlot<'_> {
    fn drop(&mut self) {
        self.0.state().busy -= 1;
        self.0.changed.notify_all();
    }
}
