//! The largest elements of a row and their positions: `max`, `argmax`, `topk` and `sort`.
//!
//! Elements whose balls overlap are tied, and a kernel may rank them in any order.

use std::cmp::Ordering;

use super::batch::{Element, Kept, Places, batches};
use super::evaluation::{Detail, Evaluation, Reading, TASK};
use super::samples::{SAMPLES, Samples};
use crate::Tensor;
use crate::budget::Ball;

/// The elements of one row that may be among its `count` largest.
struct Contenders {
    /// Each with its position in the row, in falling order of their values.
    sorted: Vec<(usize, Ball)>,
    /// For each rank, the least and the most that the element of that rank may be.
    bounds: Vec<[f64; 2]>,
    widest: f64,
    /// The row has an undefined element, which may have any rank.
    is_undefined: bool,
}

fn falling(a: f64, b: f64) -> Ordering {
    b.partial_cmp(&a).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

/// The ends of a ball. A NaN ranks above everything, as in PyTorch.
fn ends(ball: Ball) -> [f64; 2] {
    if ball.value.is_nan() { [f64::INFINITY; 2] } else { [ball.value - ball.radius, ball.value + ball.radius] }
}

impl Contenders {
    fn of(evaluation: &Evaluation, source: usize, row: usize, length: usize, count: usize) -> Self {
        let mut sorted = Vec::with_capacity(length);
        for run in batches(0..length) {
            let places = Places::Run(row * length + run.start..row * length + run.end);
            let batch = evaluation.read(source, &places, Detail::Ball);
            sorted.extend(run.enumerate().map(|(i, position)| (position, batch.balls.at(i))));
        }
        let is_undefined = sorted.iter().any(|(_, ball)| !ball.is_defined());
        let numbers = sorted.iter().filter(|(_, ball)| !ball.value.is_nan()).count();
        if numbers < length {
            evaluation.met_special_value();
            if evaluation.reading == Reading::Fused && numbers >= count {
                sorted.retain(|(_, ball)| !ball.value.is_nan());
            }
        }
        let mut lows: Vec<_> = sorted.iter().map(|&(_, ball)| ends(ball)[0]).collect();
        let cut = *lows.select_nth_unstable_by(count - 1, |&a, &b| falling(a, b)).1;
        sorted.retain(|&(_, ball)| is_undefined || ends(ball)[1] >= cut);
        sorted.sort_by(|a, b| falling(a.1.value, b.1.value));
        let [lows, highs] = [0, 1].map(|end| {
            let mut all: Vec<_> = sorted.iter().map(|&(_, ball)| ends(ball)[end]).collect();
            all.sort_unstable_by(|&a, &b| falling(a, b));
            all
        });
        let widest = sorted.iter().map(|(_, ball)| ball.radius).fold(0.0, f64::max);
        Self { bounds: (0..count).map(|rank| [lows[rank], highs[rank]]).collect(), sorted, widest, is_undefined }
    }

    /// The elements that may have this rank, in falling order.
    fn candidates(&self, rank: usize) -> impl Iterator<Item = (usize, Ball)> {
        let [least, most] = self.bounds[rank];
        let first = self.sorted.partition_point(|&(_, ball)| ends(Ball::exact(ball.value))[0] - self.widest > most);
        let near =
            self.sorted[first.min(rank)..].iter().take_while(move |(_, ball)| !(ball.value + self.widest).lt(&least));
        near.copied().filter(move |&(_, ball)| ends(ball)[0] <= most && least <= ends(ball)[1])
    }

    /// Whether a kernel may give these positions. Unless they are `sorted`, their order does not matter.
    fn allow(&self, positions: &[f64], sorted: bool) -> bool {
        let mut by_position = self.sorted.clone();
        by_position.sort_unstable_by_key(|&(position, _)| position);
        let mut chosen = Vec::new();
        for &position in positions {
            match by_position.binary_search_by(|&(own, _)| (own as f64).total_cmp(&position)) {
                Ok(found) if !by_position[found].1.radius.is_nan() => {
                    // Marks it as taken, so that no position counts twice.
                    chosen.push(std::mem::replace(&mut by_position[found].1, Ball { value: 0.0, radius: f64::NAN }));
                }
                _ => return false,
            }
        }
        if !sorted {
            chosen.sort_by(|a, b| falling(a.value, b.value));
        }
        // Each chosen element must be able to lie above all that come after it, and above all that were left out.
        let left_out = by_position.iter().filter(|(_, ball)| !ball.radius.is_nan());
        let mut below = left_out.map(|&(_, ball)| ends(ball)[0]).fold(f64::NEG_INFINITY, f64::max);
        self.is_undefined
            || chosen.iter().rev().all(|&ball| {
                let [low, high] = ends(ball);
                let fits = high >= below;
                below = if sorted { below.max(low) } else { below };
                fits
            })
    }
}

/// Fills a step that has `count` elements for each row of its first argument.
fn for_rows(
    evaluation: &Evaluation,
    index: usize,
    [length, count]: [usize; 2],
    of_row: &(dyn Fn(usize, &Contenders) -> Vec<Element> + Sync),
) -> Kept {
    let (source, mut result) = (evaluation.plan.steps[index].args[0], evaluation.room_for(index));
    result.fill(count * TASK.div_ceil(length), &|first, mut slots| {
        for start in (0..slots.balls.len()).step_by(count) {
            let row = evaluation.place(index, first + start) / count;
            let elements = of_row(row, &Contenders::of(evaluation, source, row, length, count));
            elements.iter().enumerate().for_each(|(rank, element)| slots.set(start + rank, element));
        }
    });
    result
}

pub(super) fn largest(evaluation: &Evaluation, index: usize, length: usize, count: usize) -> Kept {
    let source = evaluation.plan.steps[index].args[0];
    for_rows(evaluation, index, [length, count], &|row, contenders| {
        let element = |rank: usize| {
            let (own, Ball { value, .. }) = contenders.sorted[rank];
            let [least, most] = contenders.bounds[rank];
            let radius = if value.is_finite() { (most - value).max(value - least) } else { 0.0 };
            if contenders.is_undefined || radius == 0.0 {
                return if contenders.is_undefined { Element::UNDEFINED } else { Element::exact(value) };
            }
            // The samples are those of the element of this rank, unless a rival's error is clearly larger.
            let rivals = contenders
                .candidates(rank)
                .take(SAMPLES)
                .filter(|(_, ball)| ball.radius > 2.0 * contenders.sorted[rank].1.radius);
            let position =
                rivals.max_by(|a, b| a.1.radius.total_cmp(&b.1.radius)).map_or(own, |(position, _)| position);
            let place = row * length + position;
            let samples = *evaluation.read(source, &Places::Run(place..place + 1), Detail::Samples).samples_at(0);
            Element { ball: Ball { value, radius }, samples }
        };
        (0..count).map(element).collect()
    })
}

pub(super) fn ranks(evaluation: &Evaluation, index: usize, length: usize, count: usize, sorted: bool) -> Kept {
    let returned = returned_ranks(evaluation, index);
    for_rows(evaluation, index, [length, count], &|row, contenders| {
        let places = row * count..(row + 1) * count;
        let own = returned.map(|tensor| places.clone().map(|place| tensor.value(place)).collect::<Vec<_>>());
        if let Some(own) = own.as_ref().filter(|own| contenders.allow(own, sorted)) {
            return own.iter().map(|&position| Element::exact(position)).collect();
        }
        // The trace may have branched on the traced call's choice, so that one is the centre if it is allowed.
        let read = |run| evaluation.read(evaluation.plan.steps[index].args[1], &Places::Run(run), Detail::Value);
        let mut centre: Vec<_> = batches(places).flat_map(|run| read(run).balls.values().to_vec()).collect();
        if !contenders.allow(&centre, sorted) {
            centre = contenders.sorted[..count].iter().map(|&(position, _)| position as f64).collect();
        }
        if own.is_some() {
            return centre.into_iter().map(Element::exact).collect();
        }
        // Where the order is free, each position is compared with those of the rank that its value has.
        let rank_of = |position: f64| contenders.sorted.iter().position(|&(own, _)| own as f64 == position);
        let element = |(rank, &position): (usize, &f64)| {
            let rank = if sorted { rank } else { rank_of(position).map_or(rank, |rank| rank.min(count - 1)) };
            let tied: Vec<_> =
                contenders.candidates(rank).take(SAMPLES + 1).map(|(position, _)| position as f64).collect();
            if contenders.is_undefined || tied.len() > SAMPLES {
                let radius = position.max((length - 1) as f64 - position);
                return Element { ball: Ball { value: position, radius }, samples: Samples::UNKNOWN };
            }
            // Sample k moves each tied element k places on, so that every order within a tie is a permutation.
            let first = tied.iter().position(|&tied| tied == position).unwrap_or(0);
            Element::either(Ball::exact(position), |k| (Ball::exact(tied[(first + k) % tied.len()]), 0.0))
        };
        centre.iter().enumerate().map(element).collect()
    })
}

/// The output that holds this step's positions, if the formula returns them.
fn returned_ranks<'a>(evaluation: &Evaluation<'a>, index: usize) -> Option<&'a Tensor> {
    let plan = evaluation.plan;
    let uncast = |mut step: usize| {
        while plan.steps[step].is_cast() && plan.steps[plan.steps[step].args[0]].len == plan.steps[step].len {
            step = plan.steps[step].args[0];
        }
        step
    };
    let (output, _) = plan.formula.outputs.iter().zip(&plan.outputs).find(|&(_, &step)| uncast(step) == index)?;
    evaluation.returned.get(&output.name)
}
