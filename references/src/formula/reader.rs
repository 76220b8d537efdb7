//! Reads a batch of any step's elements, and computes on the way whatever is not kept in memory.

use std::rc::Rc;

use super::batch::{Batch, Element, Places, with_own_errors};
use super::evaluation::{Detail, Evaluation};
use super::graph::{Function, Primitive};
use super::plan::{Action, Step};
use super::{discrete, indexing, rounding, smooth};
use crate::Dtype;
use crate::budget::{Ball, Tile};

/// What a step needs in order to compute a batch.
pub(super) struct Context<'a> {
    pub evaluation: &'a Evaluation<'a>,
    pub step: &'a Step<'a>,
    pub places: &'a Places,
    pub wants_samples: bool,
}

/// Reads steps at one set of places, and each shared step only once.
struct Reader<'a> {
    evaluation: &'a Evaluation<'a>,
    places: &'a Places,
    detail: Detail,
    shared: Vec<(usize, Rc<Batch>)>,
}

impl Evaluation<'_> {
    pub fn read(&self, step: usize, places: &Places, detail: Detail) -> Rc<Batch> {
        Reader {
            evaluation: self,
            places,
            detail: if detail < self.detail { detail } else { self.detail },
            shared: Vec::new(),
        }
        .read(step)
    }
}

impl Reader<'_> {
    fn read(&mut self, index: usize) -> Rc<Batch> {
        if let Some((_, batch)) = self.shared.iter().find(|(known, _)| *known == index) {
            return batch.clone();
        }
        let step = &self.evaluation.plan.steps[index];
        let mut batch = match &self.evaluation.kept[index] {
            Some(kept) => {
                let noise = (self.detail == Detail::Samples).then(|| step.noise());
                Rc::new(kept.read(self.places, self.evaluation.chosen(index), noise))
            }
            None => self.compute(index, step),
        };
        if self.detail == Detail::Value && !batch.is_exact() {
            batch = Rc::new(Batch::unsampled(Tile::of_values(batch.len(), |i| batch.balls.at(i).value)));
        }
        if step.is_shared {
            self.shared.push((index, batch.clone()));
        }
        batch
    }

    fn read_at(&self, index: usize, places: &Places) -> Rc<Batch> {
        self.evaluation.read(index, places, self.detail)
    }

    /// One element of a step, as often as there are places.
    fn read_repeated(&self, index: usize, place: usize) -> Rc<Batch> {
        Rc::new(self.read_at(index, &Places::Run(place..place + 1)).repeated(self.places.len()))
    }

    fn compute(&mut self, index: usize, step: &Step) -> Rc<Batch> {
        let (evaluation, places, wants_samples) = (self.evaluation, self.places, self.detail == Detail::Samples);
        let context = Context { evaluation, step, places, wants_samples };
        // Whether a threshold may be crossed is decided from the samples, so these steps always need them.
        let decides_on_errors = step.deciding_args().iter().any(|&arg| evaluation.plan.steps[arg].is_inexact);
        if decides_on_errors && self.detail == Detail::Ball && evaluation.detail == Detail::Samples {
            return evaluation.read(index, places, Detail::Samples);
        }
        let node = match step.action {
            Action::Compute(node) => node,
            Action::MayRound(format) => return rounding::may_round(&context, self.read(step.args[0]), format),
            Action::MayApply(applied, turn) => {
                return Rc::new(rounding::may_apply(&context, &self.read(step.args[0]), applied, turn));
            }
            Action::MayUseTf32 => return Rc::new(rounding::may_use_tf32(&context, &self.read(step.args[0]))),
            Action::Round(applied) => return Rc::new(discrete::round(&context, &self.read(step.args[0]), applied)),
        };
        let held_in_f32 = |balls: Tile| {
            let batch =
                Batch::unsampled(balls.map(|ball| if ball.value.is_finite() { parameter(ball.value) } else { ball }));
            if wants_samples && !batch.is_exact() { with_own_errors(batch.balls, places, step.noise()) } else { batch }
        };
        let exact = |value: &dyn Fn(usize) -> f64| Tile::of_values(places.len(), |i| value(places.at(i)));
        Rc::new(match &node.op {
            Primitive::Input(name) => {
                let tensor = &evaluation.inputs[name];
                let values = match places {
                    Places::Run(run) => tensor.tile(run.start, run.len()),
                    Places::Listed(list) => Tile::of_values(list.len(), |i| tensor.value(list[i])),
                };
                if node.dtype == Dtype::F64 { held_in_f32(values) } else { Batch::unsampled(values) }
            }
            Primitive::Number(text) => {
                let number = text.parse().expect("a checked formula");
                if step.is_integer { Batch::unsampled(exact(&|_| number)) } else { held_in_f32(exact(&|_| number)) }
            }
            Primitive::Undefined => Batch::unsampled(Tile::from_fn(places.len(), |_| Ball::UNDEFINED)),
            Primitive::Positions => Batch::unsampled(exact(&|place| place as f64)),
            Primitive::View { strides, offset } => return self.view(step.args[0], &node.shape, strides, *offset),
            &Primitive::Join { rows } => return self.join(step, rows),
            Primitive::Gather => return indexing::gather(&context, &self.read(step.args[1]), self.detail),
            &Primitive::Map(function) => {
                let mut read = |&arg: &usize| match evaluation.plan.steps[arg].len == step.len {
                    true => self.read(arg),
                    false => self.read_repeated(arg, 0),
                };
                let args: Vec<_> = step.args.iter().map(&mut read).collect();
                let last = &args[args.len() - 1];
                match function {
                    Function::Where => discrete::select(&args[0], &args[1], last),
                    Function::Cast => return rounding::cast(args[0].clone(), node.dtype),
                    _ if function.is_discrete() => discrete::apply(&context, function, &args[0], last),
                    _ => smooth::apply(&context, function, &args[0], last),
                }
            }
            _ => unreachable!("the plan keeps every other primitive in memory"),
        })
    }

    fn view(&self, source: usize, shape: &[usize], strides: &[usize], offset: usize) -> Rc<Batch> {
        let axes = || shape.iter().zip(strides).rev().filter(|&(&size, _)| size > 1);
        let locate = |place: usize| place_in_view(shape, strides, offset, place);
        let run = match self.places {
            Places::Run(run) => run,
            Places::Listed(list) => {
                return self.read_at(source, &Places::Listed(list.iter().copied().map(locate).collect()));
            }
        };
        let (&width, &stride) = axes().next().unwrap_or((&1, &1));
        let mut list = Vec::with_capacity(run.len());
        while list.len() < run.len() {
            let place = run.start + list.len();
            let (first, count) = (locate(place), (width - place % width).min(run.end - place));
            match stride {
                0 if count == run.len() => return self.read_repeated(source, first),
                1 if count == run.len() => return self.read_at(source, &Places::Run(first..first + count)),
                _ => list.extend((0..count).map(|i| first + i * stride)),
            }
        }
        self.read_at(source, &Places::Listed(list))
    }

    fn join(&self, step: &Step, rows: usize) -> Rc<Batch> {
        let locate = |place: usize| place_in_join(step, rows, place);
        if let Places::Run(run) = self.places {
            let [(part, first), (last_part, last)] = [run.start, run.end - 1].map(locate);
            if part == last_part && last - first + 1 == run.len() {
                return self.read_at(step.args[part], &Places::Run(first..last + 1));
            }
        }
        let mut located: Vec<_> = (0..self.places.len()).map(|i| (locate(self.places.at(i)), i)).collect();
        located.sort_unstable();
        let mut elements = vec![Element::exact(0.0); located.len()];
        for group in located.chunk_by(|a, b| a.0.0 == b.0.0) {
            let places = Places::Listed(group.iter().map(|&((_, place), _)| place).collect());
            let batch = self.read_at(step.args[group[0].0.0], &places);
            group.iter().enumerate().for_each(|(from, &(_, to))| elements[to] = batch.at(from));
        }
        Rc::new(Batch::of_elements(&elements))
    }
}

/// Where an element of a view lies in the view's argument.
#[inline]
pub(super) fn place_in_view(shape: &[usize], strides: &[usize], offset: usize, place: usize) -> usize {
    let axes = shape.iter().zip(strides).rev().filter(|&(&size, _)| size > 1);
    axes.fold((offset, place), |(at, rest), (size, stride)| (at + rest % size * stride, rest / size)).0
}

/// The argument that holds an element of a join, and the element's place within that argument.
#[inline]
pub(super) fn place_in_join(step: &Step, rows: usize, place: usize) -> (usize, usize) {
    let (width, ends) = (step.len / rows, &step.part_ends);
    let (row, col) = (place / width, place % width);
    let part = ends.partition_point(|&end| end <= col);
    let start = if part == 0 { 0 } else { ends[part - 1] };
    (part, row * (ends[part] - start) + col - start)
}

/// A number that a kernel uses as it is or rounded to f32. One beyond the range of f32 overflows where it is used.
fn parameter(value: f64) -> Ball {
    if value.abs() <= f32::MAX.into() { Ball::parameter(value) } else { Ball::exact(value) }
}
