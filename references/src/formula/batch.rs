//! Elements of a step: a few that are being worked on, and all of them where the step is kept in memory.

use std::ops::Range;

use rayon::prelude::*;

use super::samples::{Noise, Samples, narrowed};
use crate::budget::{Ball, Tile};
use crate::simd::{count, vectorised, vectorised_into};

/// The most elements in a [`Batch`]. The samples of a formula's batches fit the second-level cache.
pub(super) const BATCH: usize = 128;

/// Cuts `range` into pieces that fit a batch.
pub(super) fn batches(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    pieces(range, BATCH)
}

pub(super) fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(most).map(move |start| start..range.end.min(start + most))
}

/// For a loop over elements whose body works on their samples. The compiler then vectorises over the samples. Left to
/// itself it vectorises over the elements, with gathers that are ten times as slow.
#[inline(always)]
pub(super) fn one_by_one(range: Range<usize>) -> impl Iterator<Item = usize> {
    range.map(std::hint::black_box)
}

/// The flat positions of a batch's elements.
#[derive(Clone)]
pub(super) enum Places {
    Run(Range<usize>),
    Listed(Vec<usize>),
}

impl Places {
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Listed(list) => list.len(),
        }
    }

    #[inline(always)]
    pub fn at(&self, i: usize) -> usize {
        match self {
            Self::Run(run) => run.start + i,
            Self::Listed(list) => list[i],
        }
    }

    /// The random bits of each element.
    #[inline(always)]
    pub fn bits(&self, noise: &Noise) -> [u32; BATCH] {
        let mut bits = [0; BATCH];
        match self {
            Self::Run(run) => bits.iter_mut().zip(run.clone()).for_each(|(bits, place)| *bits = noise.bits(place)),
            Self::Listed(list) => bits.iter_mut().zip(list).for_each(|(bits, &place)| *bits = noise.bits(place)),
        }
        bits
    }
}

/// One element's exact value, its worst-case error, and samples of its error.
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub ball: Ball,
    pub samples: Samples,
}

impl Element {
    pub const UNDEFINED: Self = Self { ball: Ball::UNDEFINED, samples: Samples::ZERO };

    pub const fn exact(value: f64) -> Self {
        Self { ball: Ball::exact(value), samples: Samples::ZERO }
    }

    /// An element that is `chosen` in exact arithmetic, but is `alternative(k)` in sample `k`.
    pub fn either(chosen: Ball, alternative: impl Fn(usize) -> (Ball, f32)) -> Self {
        let mut either = Self { ball: chosen, samples: Samples::ZERO };
        for (k, sample) in either.samples.0.iter_mut().enumerate() {
            let (other, error) = alternative(k);
            let is_same = other.value == chosen.value || (other.value.is_nan() && chosen.value.is_nan());
            let distance = if is_same { 0.0 } else { other.value - chosen.value };
            if !(distance.is_finite() && other.is_defined() && chosen.is_defined()) {
                return Self::UNDEFINED;
            }
            either.ball.radius = either.ball.radius.max(distance.abs() + other.radius);
            *sample = distance as f32 + error;
        }
        either
    }
}

#[derive(Clone)]
pub(super) struct Batch {
    pub balls: Tile,
    /// Empty if all are zero, or if they were not asked for. If all elements have the same, there is only one.
    pub samples: Vec<Samples>,
}

impl Batch {
    pub fn unsampled(balls: Tile) -> Self {
        Self { balls, samples: Vec::new() }
    }

    /// Fills in `samples(i)` for each element.
    #[inline(always)]
    pub fn sampled(balls: Tile, samples: impl Fn(usize) -> Samples) -> Self {
        let (len, mut all) = (balls.len(), Vec::with_capacity(balls.len()));
        vectorised_into(
            &mut all,
            #[inline(always)]
            move |all| {
                for i in one_by_one(0..len) {
                    all.push(samples(i));
                }
            },
        );
        Self { balls, samples: all }
    }

    pub fn of_elements(elements: &[Element]) -> Self {
        let is_exact = elements.iter().all(|element| element.ball.radius == 0.0);
        let samples = if is_exact { Vec::new() } else { elements.iter().map(|element| element.samples).collect() };
        Self { balls: Tile::from_fn(elements.len(), |i| elements[i].ball), samples }
    }

    pub fn len(&self) -> usize {
        self.balls.len()
    }

    pub fn is_exact(&self) -> bool {
        vectorised(|| count(self.balls.radii(), |radius| radius != 0.0)) == 0
    }

    #[inline(always)]
    pub fn samples_at(&self, i: usize) -> &Samples {
        self.samples.get(i).or(self.samples.first()).unwrap_or(&Samples::ZERO)
    }

    pub fn at(&self, i: usize) -> Element {
        Element { ball: self.balls.at(i), samples: *self.samples_at(i) }
    }

    /// The RMS of each element's samples, as the values of a tile. It is [`Samples::rms`] in loops that vectorise.
    pub fn rms(&self) -> Tile {
        let (len, balls) = (self.len(), &self.balls);
        if self.samples.is_empty() {
            return Tile::zeros(len);
        }
        let per_scales = Tile::of_values(len, |i| Samples::per_scale(balls.at(i).radius).into());
        let mut squares = [[0.0; 8]; BATCH];
        vectorised_into(
            &mut squares,
            #[inline(always)]
            |all| {
                for i in one_by_one(0..len) {
                    all[i] = self.samples_at(i).squares(per_scales.at(i).value as f32);
                }
            },
        );
        Tile::of_values(len, |i| Samples::root_of_mean(squares[i % BATCH], per_scales.at(i).value as f32))
    }

    /// Such samples may be an infinite slope times zero, which must not spoil the samples of a later sum.
    pub fn forget_samples_of_exact(&mut self) {
        if vectorised(|| count(self.balls.radii(), |radius| radius == 0.0)) == 0 {
            return;
        }
        for (samples, &radius) in self.samples.iter_mut().zip(self.balls.radii()) {
            if radius == 0.0 {
                *samples = Samples::ZERO;
            }
        }
    }

    /// Its first element, `len` times.
    pub fn repeated(&self, len: usize) -> Self {
        let ball = self.balls.at(0);
        Self { balls: Tile::from_fn(len, |_| ball), samples: self.samples.iter().take(1).copied().collect() }
    }
}

/// All elements of a step.
#[derive(Clone, Default)]
pub(super) struct Kept {
    pub balls: Vec<Ball>,
    /// Empty if the step inherits no error. Its samples then follow from its radii, and are made when they are read.
    pub samples: Vec<Samples>,
}

/// Consecutive elements of a [`Kept`] that is being filled.
pub(super) struct Slots<'a> {
    pub balls: &'a mut [Ball],
    pub samples: &'a mut [Samples],
}

impl Slots<'_> {
    #[inline(always)]
    pub fn set(&mut self, i: usize, element: &Element) {
        self.balls[i] = element.ball;
        if let Some(samples) = self.samples.get_mut(i) {
            (self.balls[i], *samples) = (element.samples.narrowed(element.ball), element.samples);
        }
    }

    pub fn set_all(&mut self, run: Range<usize>, batch: &Batch) {
        let rms = (!self.samples.is_empty()).then(|| batch.rms());
        for (i, ball) in self.balls[run.clone()].iter_mut().enumerate() {
            *ball = rms.as_ref().map_or(batch.balls.at(i), |rms| narrowed(batch.balls.at(i), rms.at(i).value));
        }
        self.samples
            .iter_mut()
            .skip(run.start)
            .zip(0..run.len())
            .for_each(|(samples, i)| *samples = *batch.samples_at(i));
    }
}

impl Kept {
    pub fn zeros(len: usize, sampled: bool) -> Self {
        Self { balls: filled(Ball::exact(0.0), len), samples: filled(Samples::ZERO, if sampled { len } else { 0 }) }
    }

    /// Calls `fill` in parallel on pieces of `piece` elements, each with the position of its first.
    pub fn fill(&mut self, piece: usize, fill: &(dyn Fn(usize, Slots) + Sync)) {
        let piece = piece.max(1);
        let balls = self.balls.par_chunks_mut(piece).enumerate();
        if self.samples.is_empty() {
            balls.for_each(|(index, balls)| fill(index * piece, Slots { balls, samples: &mut [] }));
        } else {
            let both = balls.zip(self.samples.par_chunks_mut(piece));
            both.for_each(|((index, balls), samples)| fill(index * piece, Slots { balls, samples }));
        }
    }

    pub fn slots(&mut self) -> Slots<'_> {
        Slots { balls: &mut self.balls, samples: &mut self.samples }
    }

    /// If it holds only the elements at the `chosen` places, `places` must be among those.
    pub fn read(&self, places: &Places, chosen: Option<&[usize]>, noise: Option<&Noise>) -> Batch {
        let slot = |chosen: &[usize], i| chosen.binary_search(&places.at(i)).expect("an excerpt holds what it reads");
        let found = chosen.map(|chosen| Places::Listed((0..places.len()).map(|i| slot(chosen, i)).collect()));
        let slots = found.as_ref().unwrap_or(places);
        let batch = Batch::unsampled(match slots {
            Places::Run(run) => {
                let balls = &self.balls[run.clone()];
                Tile::from_fn(balls.len(), |i| balls[i])
            }
            Places::Listed(list) => Tile::from_fn(list.len(), |i| self.balls[list[i]]),
        });
        match noise {
            Some(_) if batch.is_exact() => batch,
            Some(noise) if self.samples.is_empty() => with_own_errors(batch.balls, places, noise),
            Some(_) => Batch::sampled(batch.balls, |i| self.samples[slots.at(i)]),
            None => batch,
        }
    }
}

/// Samples balls whose whole radius is the error of one f32 operation.
pub(super) fn with_own_errors(balls: Tile, places: &Places, noise: &Noise) -> Batch {
    let sizes = Tile::of_values(balls.len(), |i| Noise::arithmetic_size(balls.at(i)).into());
    let bits = vectorised(|| places.bits(noise));
    Batch::sampled(
        balls,
        #[inline(always)]
        |i| noise.of_arithmetic(bits[i], sizes.at(i).value as f32),
    )
}

/// `vec![value; len]`, with the page faults spread over the threads.
pub(super) fn filled<T: Clone + Send>(value: T, len: usize) -> Vec<T> {
    if len < 1 << 14 { vec![value; len] } else { rayon::iter::repeat_n(value, len).collect() }
}
