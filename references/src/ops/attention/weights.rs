//! Sums of a head's vectors, under weights that carry errors of their own and pass through a narrow type.
//!
//! `p @ v`, `p^T @ do`, `ds @ k` and `ds^T @ q` are all of this kind.

use std::f64::consts::{LN_2, PI};
use std::ops::Range;

use super::panel::Panel;
use crate::budget::{Accumulation, Ball, Dot, Draws, Line, MEAN_STEP, Noisy, NoisyTile, TINY, spans};
use crate::matrix::{Left, Matrix, Term};
use crate::simd::{greater, lesser, sum_lanes, vectorised};
use crate::{FloatFormat, MatrixCore};

/// Weights that differ by less than this part of a step round alike.
const ALIKE: f64 = 1.0 / 16.0;
/// The weights whose terms are taken side by side.
const RUN: usize = 64;

/// The rounding of a weight on its way into a matrix core. Its binade is unknown, since it may be scaled before or after.
#[derive(Clone, Copy)]
pub struct Narrowing {
    /// The largest step, as a part of the value.
    pub relative: f64,
    least_step: f64,
    /// A smaller weight may become zero.
    vanishes: f64,
}

impl Narrowing {
    /// `unit` is what a stored 1 stands for.
    pub fn new(format: FloatFormat, flushes: bool, unit: f64) -> Self {
        let least = if flushes { format.least_normal() } else { format.ulp(0.0) };
        Self { relative: format.ulp(1.0), least_step: format.ulp(0.0) * unit, vanishes: least.max(TINY) * unit }
    }

    /// The step of a weight whose rounding is random, and otherwise 0. That of subnormals is known, so it is stated
    /// such that the typical step is the true one.
    #[inline(always)]
    pub fn step(self, size: f64) -> f64 {
        if size < self.vanishes { 0.0 } else { greater(size * self.relative, self.least_step / MEAN_STEP) }
    }

    /// [`Self::step`] of a result that is stored as it is. Its binade is known, so the typical step is the true one.
    #[inline(always)]
    pub fn known_step(self, size: f64) -> f64 {
        let binade = f64::from_bits(size.to_bits() >> 52 << 52);
        if size < self.vanishes {
            0.0
        } else {
            self.step(binade.max(self.vanishes)).max(binade * self.relative / MEAN_STEP)
        }
    }

    /// What a weight loses that is too small for that. Such losses all have one sign.
    #[inline(always)]
    pub fn loss(self, size: f64) -> f64 {
        if size < self.vanishes { size } else { 0.0 }
    }
}

/// A row for each query and a column for each key.
pub struct Weights {
    pub values: Matrix,
    /// Error that may have one sign throughout.
    pub radii: Matrix,
    /// Of error that is independent from weight to weight.
    pub variances: Matrix,
    /// One deviation of error that is one draw for all the terms of a sum.
    pub shared: Option<Matrix>,
    pub narrowing: Narrowing,
}

impl Weights {
    /// Charges each weight's own rounding.
    pub fn new(values: Matrix, mut radii: Matrix, mut variances: Matrix, narrowing: Narrowing) -> Self {
        let errors = radii.data.iter_mut().zip(&mut variances.data).zip(&values.data);
        vectorised(
            #[inline(always)]
            move || {
                for ((radius, variance), value) in errors {
                    *variance += narrowing.step(value.abs()).powi(2) * (1.0 / 12.0);
                    *radius += narrowing.loss(value.abs()) + lesser(*radius, narrowing.least_step);
                }
            },
        );
        Self { values, radii, variances, shared: None, narrowing }
    }
}

/// The weights of one sum, taken together.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    count: f64,
    mass: f64,
    squares: f64,
    steps: f64,
    /// The mass of those that round like the one before them, and of those that have one before them.
    alike: f64,
    paired: f64,
}

impl Terms {
    #[inline(always)]
    fn of(weight: f64, before: f64, narrowing: Narrowing) -> Self {
        let (size, before) = (weight.abs(), before.abs());
        let step = narrowing.step(size);
        Self {
            count: if size > 0.0 { 1.0 } else { 0.0 },
            mass: size,
            squares: size * size,
            steps: step,
            alike: if (size - before).abs() < ALIKE * step { size } else { 0.0 },
            paired: if before > 0.0 { size } else { 0.0 },
        }
    }

    /// Of consecutive weights.
    #[inline(always)]
    fn along(weights: &[f64], narrowing: Narrowing) -> Self {
        let Some((&first, later)) = weights.split_first() else { return Self::default() };
        let mut terms = Self::of(first, 0.0, narrowing);
        // Each field is summed in as many lanes.
        let mut fields = [[0.0; RUN]; 6];
        for (weights, before) in later.chunks(RUN).zip(weights.chunks(RUN)) {
            for (i, (&weight, &before)) in (0..RUN).zip(weights.iter().zip(before)) {
                let Self { count, mass, squares, steps, alike, paired } = Self::of(weight, before, narrowing);
                let [counts, masses, all_squares, all_steps, all_alike, all_paired] = &mut fields;
                counts[i] += count;
                masses[i] += mass;
                all_squares[i] += squares;
                all_steps[i] += steps;
                all_alike[i] += alike;
                all_paired[i] += paired;
            }
        }
        let [count, mass, squares, steps, alike, paired] = fields.each_ref().map(|lanes| sum_lanes(lanes));
        terms.add(Self { count, mass, squares, steps, alike, paired });
        terms
    }

    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.mass += other.mass;
        self.squares += other.squares;
        self.steps += other.steps;
        self.alike += other.alike;
        self.paired += other.paired;
    }

    /// The chance that two terms share their rounding error.
    pub fn coherence(self) -> f64 {
        if self.paired > 0.0 { self.alike / self.paired } else { 0.0 }
    }

    /// The mean step, as a part of the weights.
    pub fn step(self) -> f64 {
        if self.mass > 0.0 { self.steps / self.mass } else { 0.0 }
    }

    pub fn draws(self) -> Draws {
        if self.squares == 0.0 {
            return Draws::spread(0.0);
        }
        // Weights that vary by less than a binade may all lie at its bottom. This is how much of that a lognormal keeps.
        let effective = self.mass * self.mass / self.squares;
        let bunched = (effective / self.count).powf(2.0 * (PI / LN_2).powi(2)).min(1.0);
        let typical = (MEAN_STEP.powi(2) + (1.0 - MEAN_STEP.powi(2)) * bunched).sqrt();
        Draws { count: effective.min(self.coherence().recip()), typical }
    }
}

/// Sums that grow as blocks of weights arrive, a row for each.
pub struct Sums {
    total: Matrix,
    size: Matrix,
    radius: Matrix,
    variance: Matrix,
    shared: Matrix,
    pub terms: Vec<Terms>,
}

impl Sums {
    pub fn new(rows: usize, width: usize) -> Self {
        let [total, size, radius, variance, shared] = std::array::from_fn(|_| Matrix::zeros(rows, width));
        Self { total, size, radius, variance, shared, terms: vec![Terms::default(); rows] }
    }

    /// Adds `weights[.., columns] @ panel[first + columns]`.
    pub fn add_over_keys(&mut self, weights: &Weights, columns: Range<usize>, panel: &Panel, first: usize) {
        for (row, terms) in self.terms.iter_mut().enumerate() {
            let (line, narrowing) = (&weights.values.row(row)[columns.clone()], weights.narrowing);
            terms.add(vectorised(
                #[inline(always)]
                move || Terms::along(line, narrowing),
            ));
        }
        let tokens = first + columns.start..first + columns.end;
        self.add(0, weights, |plane| plane.whole().columns(columns.clone()), panel, tokens);
    }

    /// Adds `weights^T @ panel[queries]` to the sums from `first` on.
    pub fn add_over_queries(&mut self, first: usize, weights: &Weights, panel: &Panel, queries: Range<usize>) {
        let (none, narrowing) = (vec![0.0; weights.values.cols], weights.narrowing);
        for row in 0..weights.values.rows {
            let before = if row == 0 { &none } else { weights.values.row(row - 1) };
            let keys = self.terms[first..].iter_mut().zip(weights.values.row(row)).zip(before);
            vectorised(
                #[inline(always)]
                move || {
                    for ((terms, &weight), &before) in keys {
                        terms.add(Terms::of(weight, before, narrowing));
                    }
                },
            );
        }
        self.add(first, weights, |plane| plane.whole().transposed(), panel, queries);
    }

    fn add(
        &mut self,
        first: usize,
        weights: &Weights,
        view: impl Fn(&Matrix) -> Left,
        panel: &Panel,
        tokens: Range<usize>,
    ) {
        let (vectors, sizes) = (|term| panel.factor.rows(term, tokens.clone()), view(&weights.values).of(Term::Size));
        self.total.add_product(first, &view(&weights.values), &vectors(Term::Value));
        self.size.add_product(first, &sizes, &vectors(Term::Size));
        self.radius.add_product(first, &view(&weights.radii), &vectors(Term::Size));
        self.variance.add_product(first, &view(&weights.variances), &vectors(Term::Square));
        if let Some(shared) = &weights.shared {
            self.shared.add_product(first, &view(shared), &vectors(Term::Value));
        }
        if let Some(flushed) = &panel.flushed {
            self.radius.add_product(first, &sizes, &flushed.rows(Term::Size, tokens.clone()));
        }
    }

    /// The part of a row's variance that is one draw.
    pub fn shared_part(&self, row: usize) -> f64 {
        let shared = self.shared.row(row).iter().map(|shared| shared * shared).sum::<f64>();
        if shared > 0.0 { shared / (shared + self.variance.row(row).iter().sum::<f64>()) } else { 0.0 }
    }

    /// One row of sums, as these cores may have added them up.
    pub fn row(&self, row: usize, panel: &Panel, cores: &[&MatrixCore], narrowing: Narrowing) -> Vec<Noisy> {
        let terms = self.terms[row];
        let (length, coherence) = (terms.count as usize, terms.coherence());
        let accumulation =
            Accumulation { length, cores: cores.to_vec(), run: length, block_scaled: false, tf32: false };
        let lines = [coherence, panel.repeats_over_tokens].map(|repeats| Line { repeats, ..Line::default() });
        // Weights that are alike share one error: all of them in a flat row, and each class where there are few values.
        let (flat, classes) =
            (coherence * terms.step() / 2.0, coherence * (1.0 - coherence) * terms.step().powi(2) / 12.0);
        let mut line = Vec::with_capacity(self.total.cols);
        for (col, len) in spans(0..self.total.cols) {
            let [total, size, radius, variance, shared] =
                [&self.total, &self.size, &self.radius, &self.variance, &self.shared]
                    .map(|sums| &sums.row(row)[col..col + len]);
            let per_variance = 12.0 / narrowing.relative.powi(2);
            let NoisyTile { balls, .. } = accumulation.budgets(
                len,
                #[inline(always)]
                move |i| {
                    let (total, size) = (total[i], size[i]);
                    // The variance holds each product's square, times that of its relative step.
                    let squares = lesser(variance[i] * per_variance, size * size);
                    let surplus = terms.count * lesser(total.abs() / size, 1.0) + terms.count.sqrt();
                    (Dot { total, size, squares, surplus, flush_loss: 0.0 }, lines[0], lines[1])
                },
            );
            let summing = balls.padded().1;
            let sums = NoisyTile::from_fn(
                len,
                #[inline(always)]
                move |i| {
                    let (total, empty) = (total[i], (size[i] == 0.0) & (radius[i] == 0.0) & (variance[i] == 0.0));
                    let radius = summing[i] + radius[i] + flat * total.abs();
                    let noise = (variance[i] + shared[i] * shared[i] + classes * total * total).sqrt();
                    Noisy { ball: if empty { Ball::exact(0.0) } else { Ball { value: total, radius } }, noise }
                },
            );
            line.extend((0..len).map(|i| sums.at(i)));
        }
        line
    }
}
