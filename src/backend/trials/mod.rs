//! Computes a job several times, under conditions that must not matter, and says why if one does.

mod envelope;

use std::collections::BTreeMap;

use te_check_references::{Dtype, Mode, Tensor, Tensors};
use te_check_reports::{Failure, FailureKind, Symptom, WrongElements};

use self::envelope::Envelope;
use super::{Backend, Computed, Job, Stop};
use crate::bulk;

/// What memory holds where nothing has been written yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Poison {
    /// Spreads through arithmetic.
    Nan,
    /// Survives a maximum or a comparison, which drop a NaN.
    Finite,
}

impl Poison {
    pub const FINITE_BYTE: u8 = 0x4B;

    /// One element of an output.
    pub fn code(self, dtype: Dtype) -> u64 {
        match self {
            Self::Nan => dtype.poison(),
            Self::Finite => u64::from_le_bytes([Self::FINITE_BYTE; 8]) >> (64 - dtype.bits()),
        }
    }
}

/// The order in which blocks, warps and lanes take their turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Forward,
    Reversed,
    Shuffled(u32),
    /// Forward, with memory accesses recorded. A race between two of them stops the launch.
    Traced,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    pub poison: Poison,
    pub order: Order,
}

pub const FIRST: Trial = Trial { poison: Poison::Nan, order: Order::Forward };

/// A race on hardware shows by chance, and so needs many more runs than one whose order is chosen.
pub fn least_rounds(mode: Mode, controls_order: bool) -> u32 {
    match mode {
        Mode::Repeat if controls_order => 3,
        Mode::Repeat => 100,
        Mode::Eager | Mode::Graph | Mode::Huge | Mode::BitAccurate | Mode::BatchInvariant => 1,
    }
}

/// Returns the first trial's outputs, and the worst of all trials for one with atomics. Each of the `rounds`
/// uses both poisons.
pub fn run(backend: &mut dyn Backend, job: &Job, rounds: u32) -> Result<Computed, Stop> {
    if job.samples > 0 {
        return backend.compute(job, FIRST);
    }
    let rounds = rounds.max(least_rounds(job.problem.mode, backend.controls_order()));
    let mut first = backend.compute(job, FIRST)?;
    let specs = job.problem.tensors().unwrap_or_default();
    let padded = |output: Option<&str>| specs.iter().any(|spec| spec.has_padding && Some(spec.name) == output);
    let atomic = specs.iter().filter(|spec| spec.atomic).filter_map(|spec| first.outputs.get_key_value(spec.name));
    let mut envelopes: BTreeMap<_, _> = atomic.map(|(name, tensor)| (name.clone(), Envelope::of(tensor))).collect();
    let mut later = vec![Trial { poison: Poison::Finite, order: Order::Reversed }];
    later.extend(backend.controls_order().then_some(Trial { order: Order::Shuffled(0), ..FIRST }));
    let repeats = (1..rounds).flat_map(|round| {
        [(Poison::Nan, 0), (Poison::Finite, 1)]
            .map(|(poison, half)| Trial { poison, order: Order::Shuffled(2 * round + half) })
    });

    for trial in later.into_iter().chain(repeats) {
        let other = backend.compute(job, trial)?;
        let mut seen = other.failures;
        let changes = changes(&first.outputs, &other.outputs);
        seen.extend(unwritten(&changes).filter(|failure| !padded(failure.output.as_deref())));
        envelopes.iter_mut().for_each(|(name, envelope)| envelope.add(&other.outputs[name]));
        let difference = difference(job, &changes);
        if let Some(difference) = &difference {
            first.failures.insert(0, explain(backend, job, &first.outputs, trial, difference)?);
        }
        seen.retain(|new| !first.failures.iter().any(|old| (old.kind, &old.output) == (new.kind, &new.output)));
        first.failures.extend(seen);
        if difference.is_some() {
            break;
        }
    }
    first.outputs.extend(envelopes.into_iter().map(|(name, envelope)| (name, envelope.outliers())));
    Ok(first)
}

/// An output's name, and its bits in two trials that differ.
type Change<'a> = (&'a str, &'a Tensor, &'a Tensor);

fn changes<'a>(first: &'a Tensors, other: &'a Tensors) -> Vec<Change<'a>> {
    let pairs = first.iter().map(|(name, tensor)| (name.as_str(), tensor, &other[name]));
    pairs.filter(|(_, first, other)| !bulk::equal(first.bytes(), other.bytes())).collect()
}

/// The elements at which two trials disagree, each with whether both left their poison there.
fn disagreements<'a>(first: &'a Tensor, other: &'a Tensor) -> impl Iterator<Item = (usize, bool)> + 'a {
    let poisons = (Poison::Nan.code(first.dtype()), Poison::Finite.code(first.dtype()));
    (0..first.len())
        .filter(|&i| first.code(i) != other.code(i))
        .map(move |i| (i, (first.code(i), other.code(i)) == poisons))
}

/// The verdict sees most of these too, but not where NaN is the right answer.
fn unwritten(changes: &[Change]) -> impl Iterator<Item = Failure> {
    changes.iter().filter_map(|&(name, tensor, other)| {
        let mut left = disagreements(tensor, other).filter(|&(_, unwritten)| unwritten);
        let (index, _) = left.next()?;
        let wrong = WrongElements { elements: tensor.len(), unwritten: 1 + left.count(), ..WrongElements::default() };
        let message = format!("{} elements were never written, first {:?}", wrong.unwritten, tensor.position(index));
        Some(Failure::new(FailureKind::Mismatch, Some(name), message).with_symptom(Symptom::Elements(wrong)))
    })
}

struct Difference {
    output: String,
    figures: String,
    symptom: Symptom,
}

fn difference(job: &Job, changes: &[Change]) -> Option<Difference> {
    let specs = job.problem.tensors().unwrap_or_default();
    let is_atomic = |name: &str| specs.iter().any(|spec| spec.atomic && spec.name == name);
    changes.iter().filter(|(name, ..)| !is_atomic(name)).find_map(|&(name, tensor, other)| {
        let mut changed = disagreements(tensor, other).filter(|&(_, unwritten)| !unwritten);
        let (index, _) = changed.next()?;
        let (count, place) = (1 + changed.count(), tensor.position(index));
        let (before, after) = (tensor.value(index) as f32, other.value(index) as f32);
        let figures =
            format!("{count} of {} elements differ, first {place:?}: {before:?}, then {after:?}", tensor.len());
        let symptom = Symptom::Varies { differing: count, elements: tensor.len() };
        Some(Difference { output: name.to_owned(), figures, symptom })
    })
}

/// Varies one condition at a time to find the one that the outputs depend on.
fn explain(
    backend: &mut dyn Backend,
    job: &Job,
    first: &Tensors,
    trial: Trial,
    found: &Difference,
) -> Result<Failure, Stop> {
    let failure = |kind, cause: &str| {
        Failure::new(kind, Some(&found.output), format!("{cause}\n{}", found.figures))
            .with_symptom(found.symptom.clone())
    };
    let cause = if backend.controls_order() {
        match backend.compute(job, Trial { order: Order::Traced, ..FIRST }) {
            Err(Stop::Failed(race)) if race.kind == FailureKind::Nondeterministic => {
                return Ok(failure(race.kind, &race.message));
            }
            _ => {
                "the result depends on the order in which threads run: do two of them write the same element, as with a wrong \
                 offset or stride, or is a barrier missing?"
            }
        }
    } else {
        "the same inputs gave different results: a race? The same case on `--backend emu` may name the lines"
    };
    let mut outputs = |trial| backend.compute(job, trial).map(|computed| computed.outputs);
    let repoisoned = Trial { poison: trial.poison, ..FIRST };
    let changed = outputs(repoisoned)?;
    let reordered = outputs(Trial { order: trial.order, ..FIRST })?;
    let same = |one: &Tensors, other: &Tensors| difference(job, &changes(one, other)).is_none();
    if !same(first, &changed) && same(first, &reordered) && same(&changed, &outputs(repoisoned)?) {
        let cause = "the result depends on memory that nothing wrote: an output, a workspace, shared memory or padding";
        return Ok(failure(FailureKind::Memory, cause));
    }
    Ok(failure(FailureKind::Nondeterministic, cause))
}
