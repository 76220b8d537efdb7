//! Gives the threads of a grid their turns, and reports those that fail to meet where they must.
//!
//! Each warp runs on to its next barrier before another starts. That is the most lopsided order that
//! hardware could choose, so a missing barrier shows in the first order or in its reverse.

use te_check_reports::FailureKind;

use super::machine::{Pause, Threads};
use super::memory::Fenced;
use super::module::Module;
use super::{faults, races};
use crate::backend::Stop;
use crate::backend::trials::{Order, Poison, Trial};

/// `0..count` in the given order.
fn turns(count: u32, order: Order) -> Vec<u32> {
    let mut turns: Vec<u32> = (0..count).collect();
    match order {
        Order::Forward | Order::Traced => {}
        Order::Reversed => turns.reverse(),
        Order::Shuffled(seed) => {
            turns.sort_by_cached_key(|turn| xxhash_rust::xxh3::xxh3_64_with_seed(&turn.to_le_bytes(), seed.into()))
        }
    }
    turns
}

pub struct Grid<'a> {
    pub module: &'static Module,
    pub threads: &'a mut Threads,
    pub dynamic_shared: &'a mut Fenced,
    pub blocks: u32,
    pub block_size: u32,
    pub trial: Trial,
}

impl Grid<'_> {
    pub fn run(&mut self) -> Result<(), Stop> {
        let (order, warp) = (self.trial.order, self.module.warp);
        let (warps, lanes) = (turns(self.block_size.div_ceil(warp), order), turns(warp, order));
        let poison = if self.trial.poison == Poison::Nan { 0xFF } else { Poison::FINITE_BYTE };
        for (position, block) in turns(self.blocks, order).into_iter().enumerate() {
            self.dynamic_shared.bytes().fill(poison);
            self.threads.begin_block(self.module, block, poison);
            if order == Order::Traced {
                races::begin_block(self.module, position, self.dynamic_shared);
            }
            while self.run_to_barrier(&warps, &lanes)? != Pause::Finished {}
        }
        Ok(())
    }

    /// Runs every warp, and returns the barrier or the end at which they all met.
    fn run_to_barrier(&mut self, warps: &[u32], lanes: &[u32]) -> Result<Pause, Stop> {
        let first = self.run_warp(warps[0], lanes)?;
        for &warp in &warps[1..] {
            let other = self.run_warp(warp, lanes)?;
            if other.1 != first.1 {
                return Err(self.divergence(first, other));
            }
        }
        if self.trial.order == Order::Traced {
            races::pass_barrier(self.module)?;
        }
        Ok(first.1)
    }

    /// Returns where the warp stopped, with one of its threads.
    fn run_warp(&mut self, warp: u32, lanes: &[u32]) -> Result<(u32, Pause), Stop> {
        let (base, block_size) = (warp * self.module.warp, self.block_size);
        for round in 0.. {
            self.threads.begin_round(round);
            let mut first = None;
            for &lane in lanes.iter().filter(|&&lane| base + lane < block_size) {
                let this = (base + lane, self.threads.resume(self.module, base + lane, lane));
                if let Pause::Stopped(site) = this.1 {
                    let message = format!(
                        "{} {} at {site}\n{}",
                        self.module.label,
                        self.threads.reason(),
                        faults::position(self.module)
                    );
                    return Err(Stop::failed(FailureKind::Memory, message));
                }
                let first = *first.get_or_insert(this);
                if first.1 != this.1 {
                    return Err(self.divergence(first, this));
                }
            }
            let first = first.expect("a warp has a lane");
            faults::note_meeting(first.1);
            match first.1 {
                Pause::Exchange(site) if base + self.module.warp > block_size => {
                    let (label, size, lanes) = (&self.module.label, block_size - base, self.module.warp);
                    let message = format!("{label} shuffles at {site} in a warp that has {size} of {lanes} lanes");
                    return Err(Stop::failed(FailureKind::Crash, message));
                }
                Pause::Exchange(_) => {}
                _ => return Ok(first),
            }
        }
        unreachable!("the rounds do not run out")
    }

    /// On hardware this is undefined, and often a hang.
    fn divergence(&self, one: (u32, Pause), other: (u32, Pause)) -> Stop {
        let [one, other] = [one, other].map(|(thread, pause)| match pause {
            Pause::Barrier(site) => format!("thread {thread} waits at the barrier at {site}"),
            Pause::Exchange(site) => format!("thread {thread} waits for its {} lanes at {site}", self.module.warp),
            Pause::Finished | Pause::Stopped(_) => format!("thread {thread} has returned"),
        });
        let (label, (block, _)) = (&self.module.label, self.module.position());
        Stop::failed(FailureKind::Crash, format!("{label} diverged: {one}, while {other}\nin block {block}"))
    }
}
