//! The workers of a run. Each lives for many cases, and is replaced when it crashes or hangs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;

use super::worker::{Attempt, Request, Worker};
use crate::backend::{BackendSpec, Description};
use crate::plan::Target;

/// Several workers share a GPU, so that one compiles or copies while another runs.
const WORKERS_PER_GPU: usize = 4;

/// A place for one worker, which is started when first needed.
struct Seat {
    backend: Arc<BackendSpec>,
    gpu: usize,
    worker: Option<Worker>,
}

pub struct Pool {
    kernels: Option<PathBuf>,
    descriptions: HashMap<(String, usize), Description>,
    free: Mutex<Vec<Seat>>,
    freed: Condvar,
}

/// An emulated target has one "GPU".
fn gpus(target: &Target) -> &[usize] {
    if target.gpus.is_empty() { &[0] } else { &target.gpus }
}

impl Pool {
    /// Starts a worker for each backend and GPU, so that one that cannot work is an error up front.
    pub fn open(targets: &[Arc<Target>], jobs: usize, kernels: Option<PathBuf>) -> Result<Self> {
        let places = targets.iter().flat_map(|target| gpus(target).iter().map(move |&gpu| (target, gpu)));
        let places: Vec<_> = places.unique_by(|(target, gpu)| (target.backend.name(), *gpu)).collect();
        let start = |&(target, gpu): &(&Arc<Target>, usize)| {
            let worker = Worker::start(&target.backend, gpu, kernels.as_deref());
            worker.with_context(|| format!("the backend {} cannot start", target.backend.name()))
        };
        let workers = places.par_iter().map(start).collect::<Result<Vec<_>>>()?;

        let (mut free, mut descriptions) = (Vec::new(), HashMap::new());
        for ((target, gpu), worker) in places.into_iter().zip(workers) {
            descriptions.insert((target.backend.name().to_owned(), gpu), worker.description.clone());
            let count = if target.gpus.is_empty() { jobs } else { jobs.min(WORKERS_PER_GPU) };
            let workers = std::iter::once(Some(worker)).chain(std::iter::repeat_with(|| None)).take(count);
            free.extend(workers.map(|worker| Seat { backend: target.backend.clone(), gpu, worker }));
        }
        Ok(Self { kernels, descriptions, free: Mutex::new(free), freed: Condvar::new() })
    }

    /// One for each of the target's devices.
    pub fn descriptions<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Description> {
        gpus(target).iter().map(|&gpu| &self.descriptions[&(target.backend.name().to_owned(), gpu)])
    }

    /// Waits for a worker that can run the target, and has it compute the request.
    pub fn compute(&self, target: &Target, request: &Request) -> Result<Attempt> {
        let mut lease = self.lease(target);
        let seat = lease.seat.as_mut().expect("held until the lease is dropped");
        let worker = match &mut seat.worker {
            Some(worker) => worker,
            empty => empty.insert(
                Worker::start(&seat.backend, seat.gpu, self.kernels.as_deref()).context("cannot start a new worker")?,
            ),
        };
        worker.compute(request)
    }

    fn lease(&self, target: &Target) -> Lease<'_> {
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let fitting = free
                .iter()
                .enumerate()
                .filter(|(_, seat)| seat.backend == target.backend && gpus(target).contains(&seat.gpu));
            if let Some((best, _)) = fitting.min_by_key(|(_, seat)| seat.worker.is_none()) {
                return Lease { pool: self, seat: Some(free.remove(best)) };
            }
            free = self.freed.wait(free).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Closing a GPU context takes a moment, so all workers do it at once.
        self.free.get_mut().unwrap_or_else(PoisonError::into_inner).par_drain(..).for_each(drop);
    }
}

struct Lease<'a> {
    pool: &'a Pool,
    seat: Option<Seat>,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some(mut seat) = self.seat.take() {
            seat.worker.take_if(|worker| !worker.healthy);
            self.pool.free.lock().unwrap_or_else(PoisonError::into_inner).push(seat);
            self.pool.freed.notify_all();
        }
    }
}
