//! Reading and writing at computed positions. A position that comes from a tie may be any of several, which its
//! samples list.

use std::rc::Rc;

use rayon::prelude::*;

use super::batch::{BATCH, Batch, Element, Kept, Places, batches};
use super::evaluation::{Detail, Evaluation};
use super::reader::Context;
use super::samples::SAMPLES;
use super::sums::Terms;
use crate::budget::Ball;

/// The position as an index into `len` elements, if it is one.
fn index_of(position: f64, len: usize) -> Option<usize> {
    (0.0..len as f64).contains(&position).then_some(position as usize)
}

/// The position in each sample, if all are known and within `len` elements.
fn alternatives(position: &Element, len: usize) -> Option<Vec<usize>> {
    let sampled = |&error: &f32| index_of(position.ball.value + f64::from(error).round(), len);
    position.samples.0.iter().map(sampled).collect::<Option<_>>().filter(|_| position.ball.is_defined())
}

pub(super) fn gather(context: &Context, positions: &Batch, detail: Detail) -> Rc<Batch> {
    let (evaluation, source) = (context.evaluation, context.step.args[0]);
    let len = evaluation.plan.steps[source].len;
    let indices: Vec<_> = positions.balls.values().iter().map(|&position| index_of(position, len)).collect();
    let chosen =
        evaluation.read(source, &Places::Listed(indices.iter().map(|index| index.unwrap_or(0)).collect()), detail);
    if positions.is_exact() && indices.iter().all(Option::is_some) {
        return chosen;
    }
    let element = |i: usize| {
        let position = positions.at(i);
        match alternatives(&position, len).filter(|_| indices[i].is_some()) {
            None => Element::UNDEFINED,
            Some(_) if position.ball.radius == 0.0 => chosen.at(i),
            Some(places) => {
                let others = evaluation.read(source, &Places::Listed(places), detail);
                Element::either(chosen.balls.at(i), |k| (others.balls.at(k), others.samples_at(k).0[k]))
            }
        }
    };
    Rc::new(Batch::of_elements(&(0..positions.len()).map(element).collect::<Vec<_>>()))
}

/// One element of the values that may be written to one place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Write {
    target: usize,
    value: usize,
    /// Whether it goes there in exact arithmetic.
    is_chosen: bool,
    /// A bit for each sample in which it goes there.
    samples: u32,
}

impl Write {
    fn is_certain(self) -> bool {
        self.is_chosen && self.samples == u32::MAX
    }

    fn is_in(self, sample: usize) -> bool {
        self.samples >> sample & 1 == 1
    }
}

pub(super) fn scatter(evaluation: &mut Evaluation, index: usize, adds: bool) -> Kept {
    let step = &evaluation.plan.steps[index];
    let (base, values) = (step.args[0], step.args[2]);
    let (writes, undefined) = writes(evaluation, step.args[1], step.len);
    let groups: Vec<_> = writes.chunk_by(|a, b| a.target == b.target).collect();
    let shared = &*evaluation;
    let write_some = |groups: &[&[Write]]| {
        let targets = Places::Listed(groups.iter().map(|group| group[0].target).collect());
        let olds = shared.read(base, &targets, shared.detail);
        let places: Vec<_> = groups.iter().flat_map(|group| group.iter().map(|write| write.value)).collect();
        let mut news = places.chunks(BATCH).flat_map(|places| {
            let batch = shared.read(values, &Places::Listed(places.to_vec()), shared.detail);
            (0..places.len()).map(move |i| batch.at(i))
        });
        let result = |(i, group): (usize, &&[Write])| {
            let writes: Vec<_> = group.iter().copied().zip(news.by_ref()).collect();
            if adds { added(shared, index, olds.at(i), &writes) } else { replaced(olds.at(i), &writes) }
        };
        groups.iter().enumerate().map(result).collect::<Vec<_>>()
    };
    let results: Vec<_> = groups.par_chunks(BATCH).with_min_len(16).map(write_some).collect();

    // A loop that fills a tensor piece by piece reuses its memory, since nothing reads the earlier state again.
    let is_sampled = evaluation.detail == Detail::Samples && evaluation.plan.keeps_samples(step);
    let is_last_use = evaluation.plan.steps[base].needed_until == index;
    let reusable = evaluation.kept[base].take_if(|kept| is_last_use && kept.samples.is_empty() != is_sampled);
    let mut result = reusable.unwrap_or_else(|| evaluation.copy(base, evaluation.room_for(index)));
    let mut slots = result.slots();
    groups.iter().zip(results.iter().flatten()).for_each(|(group, element)| slots.set(group[0].target, element));
    let mut done = 0;
    for [first, end] in undefined {
        (first.max(done)..end).for_each(|target| slots.set(target, &Element::UNDEFINED));
        done = done.max(end);
    }
    result
}

/// The writes in the order of their targets, and the ranges of targets that a write of unknown position may hit.
fn writes(evaluation: &Evaluation, positions: usize, len: usize) -> (Vec<Write>, Vec<[usize; 2]>) {
    let (mut writes, mut undefined) = (Vec::new(), Vec::new());
    for run in batches(0..evaluation.plan.steps[positions].len) {
        let batch = evaluation.read(positions, &Places::Run(run.clone()), evaluation.detail);
        for (i, value) in run.enumerate() {
            let Ball { value: position, radius } = batch.balls.at(i);
            let chosen = index_of(position, len);
            if radius == 0.0 {
                writes.extend(chosen.map(|target| Write { target, value, is_chosen: true, samples: u32::MAX }));
            } else if let Some(targets) = alternatives(&batch.at(i), len) {
                let mut distinct: Vec<_> = targets.iter().copied().chain(chosen).collect();
                distinct.sort_unstable();
                distinct.dedup();
                writes.extend(distinct.into_iter().map(|target| {
                    let samples = (0..SAMPLES).filter(|&k| targets[k] == target).map(|k| 1 << k).sum();
                    Write { target, value, is_chosen: chosen == Some(target), samples }
                }));
            } else {
                undefined.push([position - radius, position + radius + 1.0].map(|end| (end as usize).min(len)));
            }
        }
    }
    writes.par_sort_unstable();
    undefined.sort_unstable();
    (writes, undefined)
}

/// If several values are written to one place, any of them may come last.
fn replaced(old: Element, writes: &[(Write, Element)]) -> Element {
    match writes {
        [(write, new)] if write.is_certain() => return *new,
        _ if writes.len() > SAMPLES && writes.iter().any(|(_, new)| new.ball != writes[0].1.ball) => {
            return Element::UNDEFINED;
        }
        _ => {}
    }
    let chosen = writes.iter().rfind(|(write, _)| write.is_chosen).map_or(&old, |(_, new)| new);
    Element::either(chosen.ball, |k| {
        let present = || writes.iter().filter(|(write, _)| write.is_in(k));
        let last = present().nth(k % present().count().max(1)).map_or(&old, |(_, new)| new);
        (last.ball, last.samples.0[k])
    })
}

fn added(evaluation: &Evaluation, index: usize, old: Element, writes: &[(Write, Element)]) -> Element {
    let step = &evaluation.plan.steps[index];
    // A term that may go elsewhere is its value or zero.
    let term = |&(write, new): &(Write, Element)| match write.is_certain() {
        true => new,
        false => {
            let or_zero = |is_there: bool| if is_there { new } else { Element::exact(0.0) };
            Element::either(or_zero(write.is_chosen).ball, |k| {
                (or_zero(write.is_in(k)).ball, or_zero(write.is_in(k)).samples.0[k])
            })
        }
    };
    let is_zero = old.ball == Ball::exact(0.0);
    let elements: Vec<_> = (!is_zero).then_some(old).into_iter().chain(writes.iter().map(term)).collect();
    if let [only] = elements[..] {
        return only;
    }
    let mut terms = Terms::new(elements.len());
    elements.chunks(BATCH).for_each(|some| terms.add(step, &Batch::of_elements(some), 0..some.len()));
    terms.total(step, writes[0].0.target)
}
