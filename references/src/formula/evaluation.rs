//! One pass over a formula, which computes the steps that are kept and frees each after its last use.

use std::sync::atomic::{AtomicBool, Ordering};

use super::batch::{Kept, Places, batches};
use super::graph::Primitive;
use super::plan::{Action, Plan};
use super::{indexing, product, ranking, sums};
use crate::Tensors;
use crate::budget::Ball;

/// About as many elements as are worth a task of their own.
pub(super) const TASK: usize = 1 << 14;

/// How overflow and NaN are treated. Correct kernels differ here, so an element may match either reading.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// As PyTorch runs the formula: a step overflows its dtype, and a NaN spreads through everything.
    AsWritten,
    /// As a fused kernel may run it: a step keeps more range, a term with a weight of zero is skipped, and a maximum
    /// ignores NaN.
    Fused,
}

/// How much of an element is computed.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Detail {
    /// The exact value alone.
    Value,
    Ball,
    Samples,
}

pub(super) struct Evaluation<'a> {
    pub plan: &'a Plan<'a>,
    pub inputs: &'a Tensors,
    /// What the kernel returned. Where it chose among tied elements, its choice is followed.
    pub returned: &'a Tensors,
    pub reading: Reading,
    pub detail: Detail,
    pub kept: Vec<Option<Kept>>,
    /// In an [excerpt](super::excerpt), the places of each kept step that are computed, in order. Otherwise it is empty.
    chosen: Vec<Vec<usize>>,
    readings_may_differ: AtomicBool,
}

impl<'a> Evaluation<'a> {
    pub fn new(plan: &'a Plan, tensors: [&'a Tensors; 2], reading: Reading, detail: Detail) -> Self {
        Self::of_chosen(plan, tensors, reading, detail, Vec::new())
    }

    pub fn of_chosen(
        plan: &'a Plan,
        [inputs, returned]: [&'a Tensors; 2],
        reading: Reading,
        detail: Detail,
        chosen: Vec<Vec<usize>>,
    ) -> Self {
        let (kept, readings_may_differ) = (vec![None; plan.steps.len()], AtomicBool::new(false));
        let mut evaluation = Self { plan, inputs, returned, reading, detail, kept, chosen, readings_may_differ };
        let mut freed_after = vec![Vec::new(); plan.steps.len()];
        for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.is_kept) {
            let mut kept = evaluation.keep(index);
            if detail == Detail::Value {
                kept.balls.iter_mut().for_each(|ball| *ball = Ball::exact(ball.value));
            }
            evaluation.kept[index] = Some(kept);
            freed_after.get_mut(step.needed_until).into_iter().for_each(|freed| freed.push(index));
            freed_after[index].iter().for_each(|&freed| evaluation.kept[freed] = None);
        }
        evaluation
    }

    /// Notes a NaN or an overflow.
    pub fn met_special_value(&self) {
        self.readings_may_differ.store(true, Ordering::Relaxed);
    }

    pub fn readings_may_differ(&self) -> bool {
        self.readings_may_differ.load(Ordering::Relaxed)
    }

    /// The places of a kept step that are computed, unless all are.
    pub fn chosen(&self, index: usize) -> Option<&[usize]> {
        self.chosen.get(index).map(Vec::as_slice)
    }

    /// The place of the element that a kept step holds in this slot.
    pub fn place(&self, index: usize, slot: usize) -> usize {
        self.chosen(index).map_or(slot, |chosen| chosen[slot])
    }

    fn slots(&self, index: usize) -> usize {
        self.chosen(index).map_or(self.plan.steps[index].len, <[usize]>::len)
    }

    /// Room for the elements of a step.
    pub fn room_for(&self, index: usize) -> Kept {
        let step = &self.plan.steps[index];
        Kept::zeros(self.slots(index), self.detail == Detail::Samples && self.plan.keeps_samples(step))
    }

    fn keep(&mut self, index: usize) -> Kept {
        let step = &self.plan.steps[index];
        let Action::Compute(node) = step.action else { return self.copy(index, self.room_for(index)) };
        match node.op {
            _ if self.slots(index) == 0 => Kept::default(),
            Primitive::Sum { length } => sums::sum(self, index, length),
            Primitive::RunningSum => sums::running_sum(self, index, node.last_axis()),
            Primitive::RunningProduct => sums::running_product(self, index, node.last_axis()),
            Primitive::Product { length, fp8 } => product::product(self, index, &node.shape, length, fp8),
            Primitive::Largest { length } => ranking::largest(self, index, length, node.last_axis()),
            Primitive::Ranks { length, sorted } => ranking::ranks(self, index, length, node.last_axis(), sorted),
            Primitive::Scatter => indexing::scatter(self, index, false),
            Primitive::ScatterAdd => indexing::scatter(self, index, true),
            _ => self.copy(index, self.room_for(index)),
        }
    }

    /// Fills `room` with the elements of a step.
    pub fn copy(&self, index: usize, mut room: Kept) -> Kept {
        let detail = if room.samples.is_empty() { Detail::Ball } else { Detail::Samples };
        room.fill(TASK, &|first, mut slots| {
            for run in batches(0..slots.balls.len()) {
                let own = first + run.start..first + run.end;
                let places =
                    self.chosen(index).map_or(Places::Run(own.clone()), |all| Places::Listed(all[own].to_vec()));
                slots.set_all(run, &self.read(index, &places, detail));
            }
        });
        room
    }
}
