//! Sums, running sums and running products.

use std::ops::Range;

use rayon::prelude::*;

use super::batch::{Batch, Element, Kept, Places, batches, one_by_one, pieces};
use super::evaluation::{Detail, Evaluation, TASK};
use super::plan::Step;
use super::samples::{Noise, Samples};
use crate::FloatFormat;
use crate::budget::{Ball, MEAN_STEP, Sum, Tile};
use crate::number::pow2;
use crate::simd::{count_repeats, finite_size, sums_of_pairs, vectorised_into};

/// A running total that is stored in a narrow type up to `times` times.
#[derive(Clone, Copy)]
pub(super) struct NarrowTotal {
    pub format: FloatFormat,
    pub times: usize,
    /// Whether errors that lean one way are allowed too. They would explain any wrong factor, so grading leaves them out.
    pub may_lean: bool,
}

/// What the error of a [`NarrowTotal`] depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct Magnitudes {
    pub terms: usize,
    /// The sums of the terms' magnitudes and of their squares.
    pub size: f64,
    pub squares: f64,
    /// The terms that equal the one before.
    pub repeats: usize,
}

impl Magnitudes {
    fn merge(self, more: Self) -> Self {
        Self {
            terms: self.terms + more.terms,
            size: self.size + more.size,
            squares: self.squares + more.squares,
            repeats: self.repeats + more.repeats,
        }
    }
}

impl NarrowTotal {
    /// Adds the errors of all but the last store, which is the rounding of the result.
    pub fn add_errors(self, sum: &mut Element, of: Magnitudes, noise: &Noise, place: usize) {
        let stores = self.times.min(of.terms).saturating_sub(1) as f64;
        let (total, unit) = (finite_size(sum.ball.value), pow2(-1 - self.format.fraction_bits() as i32));
        if stores == 0.0 || of.size == 0.0 || !sum.ball.value.is_finite() {
            return;
        }
        // No partial sum exceeds the terms of one sign. A typical one is part of the total, plus a random walk.
        let (largest, typical) = ((of.size + total) / 2.0, ((total * total + of.squares) / 2.0).sqrt());
        let subnormal = self.format.ulp(0.0) / 2.0;
        let rms = (stores / 3.0).sqrt() * (MEAN_STEP * unit * typical + subnormal);
        // Equal terms round alike, and terms below half a step of the total are lost whole. Both add up in a line.
        let in_line = total * (unit * stores.min(of.repeats as f64) / 2.0 + (unit * stores).powi(2)).min(1.0);
        let in_line =
            Noise::arithmetic_size(Ball { value: sum.ball.value, radius: if self.may_lean { in_line } else { 0.0 } });
        sum.ball.radius += stores * (unit * largest + subnormal);
        sum.samples.add(&Noise::scattered(noise.bits(!place), rms as f32));
        sum.samples.add(&noise.of_arithmetic(noise.bits(place), in_line));
    }
}

/// The terms of one sum so far.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    values: Sum,
    radius: f64,
    samples: Samples,
    magnitudes: Magnitudes,
}

impl Terms {
    pub fn new(length: usize) -> Self {
        Self { values: Sum::new(length), radius: 0.0, samples: Samples::ZERO, magnitudes: Magnitudes::default() }
    }

    /// Adds these elements of `batch`.
    pub fn add(&mut self, step: &Step, batch: &Batch, part: Range<usize>) {
        let (values, radii) = (&batch.balls.values()[part.clone()], &batch.balls.radii()[part.clone()]);
        self.values.add(&Tile::exact(values.len(), |copy| copy.copy_from_slice(values)));
        let [radius, size, squares] = vectorised_into(
            &mut self.samples,
            #[inline(always)]
            |samples| {
                for i in one_by_one(if batch.samples.is_empty() { 0..0 } else { part }) {
                    samples.add(batch.samples_at(i));
                }
                sums_of_pairs(values, radii, |value, radius| [radius, finite_size(value), finite_size(value).powi(2)])
            },
        );
        let repeats = if step.narrow_total.is_some() { count_repeats(values, 1) } else { 0 };
        let magnitudes = Magnitudes { terms: values.len(), size, squares, repeats };
        (self.radius, self.magnitudes) = (self.radius + radius, self.magnitudes.merge(magnitudes));
    }

    fn merge(mut self, other: Self) -> Self {
        self.samples.add(&other.samples);
        let magnitudes = self.magnitudes.merge(other.magnitudes);
        Self { values: self.values.merge(other.values), radius: self.radius + other.radius, magnitudes, ..self }
    }

    /// The sum, as the element at `place` of `step`.
    pub fn total(&self, step: &Step, place: usize) -> Element {
        let own = self.values.total();
        let own = if step.is_integer || !own.value.is_finite() { Ball::exact(own.value) } else { own };
        if !(own.is_defined() && self.radius.is_finite()) {
            return Element::UNDEFINED;
        }
        if !own.value.is_finite() {
            return Element::exact(own.value);
        }
        let noise = step.noise();
        let mut sum =
            Element { ball: Ball { value: own.value, radius: own.radius + self.radius }, samples: self.samples };
        sum.samples.add(&noise.of_arithmetic(noise.bits(place), Noise::arithmetic_size(own)));
        step.narrow_total.inspect(|narrow| narrow.add_errors(&mut sum, self.magnitudes, noise, place));
        sum
    }
}

pub(super) fn sum(evaluation: &Evaluation, index: usize, length: usize) -> Kept {
    let (step, mut sums) = (&evaluation.plan.steps[index], evaluation.room_for(index));
    let detail = if evaluation.plan.keeps_samples(step) { Detail::Samples } else { Detail::Ball };
    let read = |run: Range<usize>| evaluation.read(step.args[0], &Places::Run(run), detail);
    if length > TASK || evaluation.chosen(index).is_some() {
        let add_piece = |piece: Range<usize>| {
            let mut terms = Terms::new(length);
            batches(piece).for_each(|run| terms.add(step, &read(run.clone()), 0..run.len()));
            terms
        };
        sums.fill(1, &|slot, mut slots| {
            let row = evaluation.place(index, slot);
            let pieces: Vec<_> = pieces(row * length..(row + 1) * length, TASK).collect();
            let parts: Vec<_> = pieces.into_par_iter().map(add_piece).collect();
            slots.set(0, &parts.into_iter().fold(Terms::new(length), Terms::merge).total(step, row));
        });
    } else if let Some(rows) = TASK.checked_div(length) {
        sums.fill(rows, &|first, mut slots| {
            let mut terms = Terms::new(length);
            // A batch may hold the end of one row and several more.
            for run in batches(first * length..(first + slots.balls.len()) * length) {
                let batch = read(run.clone());
                for row in run.start / length..run.end.div_ceil(length) {
                    let (start, end) = (run.start.max(row * length), run.end.min((row + 1) * length));
                    terms.add(step, &batch, start - run.start..end - run.start);
                    if end == (row + 1) * length {
                        slots.set(row - first, &std::mem::replace(&mut terms, Terms::new(length)).total(step, row));
                    }
                }
            }
        });
    }
    if let Some(lanes) = evaluation.plan.serial_lanes.filter(|_| !step.is_integer) {
        super::serial::move_sums(evaluation, index, length, lanes, &mut sums);
    }
    sums
}

/// Calls `next` on each element of each row in turn, with its place and with that row's state.
fn scan<State>(
    evaluation: &Evaluation,
    index: usize,
    length: usize,
    start: impl Fn() -> State + Sync,
    next: impl Fn(&mut State, Element, usize) -> Element + Sync,
) -> Kept {
    let mut results = evaluation.room_for(index);
    results.fill(length * TASK.div_ceil(length), &|first, mut slots| {
        let mut state = start();
        for run in batches(first..first + slots.balls.len()) {
            let batch =
                evaluation.read(evaluation.plan.steps[index].args[0], &Places::Run(run.clone()), evaluation.detail);
            for (i, place) in run.enumerate() {
                if place % length == 0 {
                    state = start();
                }
                slots.set(place - first, &next(&mut state, batch.at(i), place));
            }
        }
    });
    results
}

pub(super) fn running_sum(evaluation: &Evaluation, index: usize, length: usize) -> Kept {
    #[derive(Clone, Copy)]
    struct State {
        total: Element,
        size: f64,
        repeats: f64,
        last: f64,
        has_fraction: bool,
    }
    let step = &evaluation.plan.steps[index];
    let start = || State { total: Element::exact(0.0), size: 0.0, repeats: 0.0, last: 0.0, has_fraction: false };
    scan(evaluation, index, length, start, |state, Element { ball: term, samples }, place| {
        let total = &mut state.total;
        total.ball = Ball { value: total.ball.value + term.value, radius: total.ball.radius + term.radius };
        total.samples.add(&samples);
        state.size += finite_size(term.value);
        state.repeats += f64::from(u8::from(term.value == state.last && term.value != 0.0));
        state.has_fraction |= term.value.fract() != 0.0;
        state.last = term.value;
        let terms = place % length + 1;
        let values =
            Sum::summarised(terms, total.ball.value, state.size, !state.has_fraction, state.repeats / terms as f64);
        Terms { values, radius: total.ball.radius, samples: total.samples, magnitudes: Magnitudes::default() }
            .total(step, place)
    })
}

pub(super) fn running_product(evaluation: &Evaluation, index: usize, length: usize) -> Kept {
    let step = &evaluation.plan.steps[index];
    let multiply = |product: &mut Element, factor: Element, place: usize| {
        let (x, y, noise) = (product.ball, factor.ball, step.noise());
        let own =
            if step.is_integer { Ball::exact(x.value * y.value) } else { Ball::exact(x.value) * Ball::exact(y.value) };
        let own_samples = noise.of_arithmetic(noise.bits(place), Noise::arithmetic_size(own));
        let (a, b) = (product.samples.0, factor.samples.0);
        let samples = Samples::from_fn(|k| own_samples.0[k] + (y.value as f32 + b[k]) * a[k] + x.value as f32 * b[k]);
        let radius = own.radius + x.size() * y.radius + (y.size() + y.radius) * x.radius;
        let ball = Ball { value: own.value, radius };
        *product = match () {
            // Whether a product overflows on the way depends on its order.
            () if !ball.is_defined() || ball.may_overflow() => Element::UNDEFINED,
            () if !ball.value.is_finite() => Element::exact(ball.value),
            () => Element { ball, samples },
        };
        *product
    };
    scan(evaluation, index, length, || Element::exact(1.0), multiply)
}
