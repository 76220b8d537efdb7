//! Hands out the GPUs of the machine, and keeps those that broke out of the pool.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::interrupt;

#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// A worker's share of one GPU.
    Slot,
    /// One GPU, alone.
    Whole,
    /// Every GPU that is left.
    All,
}

#[derive(Default)]
struct State {
    /// Of its shares.
    taken: usize,
    /// Claims to the whole of it that wait. Shares queue behind them.
    reserved: usize,
    probes: usize,
    /// Why it left the pool.
    fault: Option<String>,
}

pub struct Gpus {
    /// Several workers share a GPU, so that one compiles or copies while another runs.
    slots: usize,
    states: Mutex<BTreeMap<usize, State>>,
    changed: Condvar,
}

pub struct Lease<'a> {
    gpus: &'a Gpus,
    pub ordinals: Vec<usize>,
    slots: usize,
}

impl Gpus {
    pub fn new(slots: usize) -> Self {
        Self { slots, states: Mutex::default(), changed: Condvar::new() }
    }

    fn states(&self) -> MutexGuard<'_, BTreeMap<usize, State>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, ordinals: &[usize], change: impl Fn(&mut State)) {
        let mut states = self.states();
        ordinals.iter().for_each(|&ordinal| change(states.entry(ordinal).or_default()));
        self.changed.notify_all();
    }

    /// Those that have not left the pool.
    pub fn sound(&self, ordinals: &[usize]) -> Vec<usize> {
        let states = self.states();
        ordinals
            .iter()
            .copied()
            .filter(|ordinal| states.get(ordinal).is_none_or(|state| state.fault.is_none()))
            .collect()
    }

    /// Waits for the least busy of `fitting`. Work that needs no GPU gets none, at once.
    pub fn lease(&self, fitting: &[usize], claim: Claim) -> Result<Lease<'_>> {
        let (slots, reserves) = if claim == Claim::Slot { (1, 0) } else { (self.slots, 1) };
        self.update(fitting, |state| state.reserved += reserves);
        let mut states = self.states();
        let ordinals = loop {
            let sound = fitting.iter().copied().filter(|ordinal| states[ordinal].fault.is_none()).collect_vec();
            let free = |ordinal: &usize| {
                let state = &states[ordinal];
                state.taken + slots <= self.slots && state.probes == 0 && (reserves > 0 || state.reserved == 0)
            };
            if sound.is_empty() || (claim == Claim::All && sound.iter().all(free)) {
                break sound;
            }
            let best = sound.into_iter().filter(free).min_by_key(|ordinal| states[ordinal].taken);
            match best.filter(|_| claim != Claim::All) {
                Some(best) => break vec![best],
                None => states = self.changed.wait(states).unwrap_or_else(PoisonError::into_inner),
            }
        };
        ordinals.iter().for_each(|&ordinal| states.entry(ordinal).or_default().taken += slots);
        drop(states);
        self.update(fitting, |state| state.reserved -= reserves);

        let lease = Lease { gpus: self, ordinals, slots };
        ensure!(!interrupt::requested(), interrupt::REASON);
        ensure!(fitting.is_empty() || !lease.ordinals.is_empty(), "every GPU that can run it has left the pool");
        Ok(lease)
    }

    /// A line for each GPU that left the pool.
    pub fn faults(&self) -> Vec<String> {
        let line = |(ordinal, state): (&usize, &State)| {
            Some(format!("GPU {ordinal} left the pool, as it failed the probe {}", state.fault.as_ref()?))
        };
        self.states().iter().filter_map(line).collect()
    }
}

impl Lease<'_> {
    /// Probes the leased GPUs, which get no new work meanwhile. Tells whether all of them stay.
    pub fn probe(&self, after: &str, probe: impl Fn(usize) -> Result<()>) -> bool {
        self.gpus.update(&self.ordinals, |state| state.probes += 1);
        let mut all_stay = true;
        for &ordinal in &self.ordinals {
            // A probe that was cut short says nothing about the GPU.
            let fault = probe(ordinal).err().filter(|_| !interrupt::requested());
            let fault = fault.map(|error| format!("after {after}: {error:#}"));
            all_stay &= fault.is_none();
            self.gpus.update(&[ordinal], |state| {
                state.probes -= 1;
                state.fault = state.fault.take().or(fault.clone());
            });
        }
        all_stay
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.gpus.update(&self.ordinals, |state| state.taken -= self.slots);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use anyhow::bail;

    use super::*;

    const WORKERS_PER_GPU: usize = 3;

    #[test]
    fn slots_spread_over_the_gpus() {
        let gpus = Gpus::new(WORKERS_PER_GPU);
        let leases: Vec<_> = (0..6).map(|_| gpus.lease(&[0, 1, 2], Claim::Slot).unwrap()).collect();
        assert_eq!(leases.iter().map(|lease| lease.ordinals[0]).collect_vec(), [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn only_a_gpu_that_fails_its_probe_leaves() {
        let gpus = Gpus::new(WORKERS_PER_GPU);
        let lease = |claim| gpus.lease(&[0, 1], claim);
        assert!(lease(Claim::Slot).unwrap().probe("a", |_| Ok(())));
        assert!(!lease(Claim::All).unwrap().probe("b", |gpu| if gpu == 0 { bail!("dead") } else { Ok(()) }));
        assert_eq!(gpus.faults(), ["GPU 0 left the pool, as it failed the probe after b: dead"]);
        assert_eq!(lease(Claim::All).unwrap().ordinals, [1]);
        lease(Claim::Slot).unwrap().probe("c", |_| bail!("dead"));
        assert!(lease(Claim::Whole).is_err());
    }

    #[test]
    fn a_whole_gpu_is_never_shared() {
        let (gpus, loads) = (Gpus::new(WORKERS_PER_GPU), [0, 0].map(AtomicUsize::new));
        let contend = |claim| {
            for _ in 0..300 {
                let lease = gpus.lease(&[0, 1], claim).unwrap();
                let weight = if claim == Claim::Slot { 1 } else { WORKERS_PER_GPU };
                let held = || lease.ordinals.iter().map(|&gpu| &loads[gpu]);
                assert!(held().all(|load| load.fetch_add(weight, Ordering::SeqCst) + weight <= WORKERS_PER_GPU));
                std::thread::yield_now();
                held().for_each(|load| _ = load.fetch_sub(weight, Ordering::SeqCst));
            }
        };
        std::thread::scope(|scope| {
            for claim in [[Claim::Slot; 3], [Claim::Slot; 3], [Claim::Whole, Claim::Whole, Claim::All]].concat() {
                scope.spawn(move || contend(claim));
            }
        });
    }
}
