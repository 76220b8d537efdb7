//! Carries the samples of one operand of a matrix product into the result: 32 more products, in f32.

use std::ops::Range;
use std::sync::Mutex;

use pulp::bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::batch::{Places, batches, pieces};
use super::evaluation::{Detail, Evaluation};
use super::plan::Step;
use super::product::Sizes;
use super::samples::{SAMPLES, Samples};

/// The lines of the exact operand that are multiplied together. Their sums stay in registers.
const STRIP: usize = 12;
/// The lines of the sampled operand in one task, and the part of their length that stays in the cache.
const GROUP: usize = 12;
const DEPTH: usize = 256;

/// Adds the samples of the operand on `side`, times the values of the other operand, to `result`.
pub(super) fn add(evaluation: &Evaluation, step: &Step, sizes: Sizes, side: usize, result: &mut [Samples]) {
    let (Sizes { lines, length, .. }, other) = (sizes, 1 - side);
    let strips = lines[other].div_ceil(STRIP);
    result.par_chunks_mut(lines[0] * lines[1]).enumerate().for_each(|(batch, result)| {
        let read = |side: usize, line: usize, run: &Range<usize>, detail| {
            let start = sizes.line_start(side, batch, line);
            evaluation.read(step.args[side], &Places::Run(start + run.start..start + run.end), detail)
        };
        // The other operand's values, as strips of `[length][STRIP]`. What is not finite has no error to scale.
        let mut weights = vec![[0.0; STRIP]; strips * length];
        weights.par_chunks_mut(length).enumerate().for_each(|(strip, weights)| {
            for (column, line) in (strip * STRIP..lines[other]).take(STRIP).enumerate() {
                for run in batches(0..length) {
                    let batch = read(other, line, &run, Detail::Ball);
                    for (row, &value) in weights[run].iter_mut().zip(batch.balls.values()) {
                        row[column] = if value.is_finite() { value as f32 } else { 0.0 };
                    }
                }
            }
        });
        let result = Mutex::new(result);
        pieces(0..lines[side], GROUP).collect::<Vec<_>>().into_par_iter().for_each(|group| {
            let mut sums = vec![[Samples::ZERO; STRIP]; group.len() * strips];
            let mut samples = Vec::with_capacity(group.len() * DEPTH.min(length));
            for depth in pieces(0..length, DEPTH) {
                samples.clear();
                let mut has_samples = false;
                for (line, run) in group.clone().flat_map(|line| batches(depth.clone()).map(move |run| (line, run))) {
                    let batch = read(side, line, &run, Detail::Samples);
                    has_samples |= !batch.samples.is_empty();
                    // Only an undefined element has samples that mean nothing. One that is not finite has none.
                    let own =
                        |i: usize| if batch.balls.at(i).is_defined() { batch.samples_at(i) } else { &Samples::ZERO };
                    samples.extend((0..run.len()).map(own));
                }
                for (strip, sums) in sums.chunks_mut(group.len()).enumerate().filter(|_| has_samples) {
                    Arch::new().dispatch(Multiply {
                        sums,
                        samples: &samples,
                        weights: &weights[strip * length..][depth.clone()],
                    });
                }
            }
            let mut result = result.lock().expect("no task panics");
            for (i, line) in group.clone().enumerate() {
                for other_line in 0..lines[other] {
                    let (row, col) = if side == 0 { (line, other_line) } else { (other_line, line) };
                    result[row * lines[1] + col].add(&sums[other_line / STRIP * group.len() + i][other_line % STRIP]);
                }
            }
        });
    });
}

/// Adds each line of `samples` times `weights` to that line's `sums`.
struct Multiply<'a> {
    sums: &'a mut [[Samples; STRIP]],
    samples: &'a [Samples],
    weights: &'a [[f32; STRIP]],
}

impl WithSimd for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // With 32 registers a whole strip fits, and with 16 half of one.
        if S::REGISTER_COUNT >= 32 { self.multiply::<S, STRIP>(simd) } else { self.multiply::<S, { STRIP / 2 }>(simd) }
    }
}

impl Multiply<'_> {
    /// Works on two vectors of samples and `COLUMNS` columns at a time.
    #[inline(always)]
    fn multiply<S: Simd, const COLUMNS: usize>(self, simd: S) {
        let pairs = SAMPLES * size_of::<f32>() / size_of::<[S::f32s; 2]>();
        for (sums, line) in self.sums.iter_mut().zip(self.samples.chunks(self.weights.len())) {
            for (pair, part) in (0..pairs).flat_map(|pair| (0..STRIP / COLUMNS).map(move |part| (pair, part))) {
                let mut held = [[simd.splat_f32s(0.0); 2]; COLUMNS];
                for (samples, weights) in line.iter().zip(self.weights) {
                    let [first, second] = cast_slice::<f32, [S::f32s; 2]>(&samples.0)[pair];
                    for (held, &weight) in held.iter_mut().zip(&weights.as_chunks::<COLUMNS>().0[part]) {
                        let weight = simd.splat_f32s(weight);
                        *held = [simd.mul_add_f32s(weight, first, held[0]), simd.mul_add_f32s(weight, second, held[1])];
                    }
                }
                for (sum, held) in sums[part * COLUMNS..].iter_mut().zip(held) {
                    let sum = &mut cast_slice_mut::<f32, [S::f32s; 2]>(&mut sum.0)[pair];
                    *sum = [simd.add_f32s(sum[0], held[0]), simd.add_f32s(sum[1], held[1])];
                }
            }
        }
    }
}
