//! Matrix products: their values, and the balls around them. `sample_product.rs` adds the samples.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::batch::{Element, Kept, Places, batches, filled, pieces};
use super::evaluation::{Detail, Evaluation, Reading, TASK};
use super::excerpt::Crossing;
use super::plan::{Plan, Step};
use super::sample_product;
use super::samples::{Noise, Samples};
use super::sums::Magnitudes;
use crate::budget::{Accumulation, Ball, Dot, Line, TILE};
use crate::matrix::{Factor, Matrix, Term};
use crate::simd::{count, count_repeats, fold_lanes, greater, vectorised};
use crate::{Dtype, FloatFormat};

/// The products after which an FP8 matrix core's sum moves to an f32 accumulator.
const SPLIT_RUN: usize = 128;
/// The rows of the result in one task, and the part of their length that is in memory at a time.
const HEIGHT: usize = 512;
const DEPTH: usize = 256;
/// An operand that takes more steps than this is held in memory.
const MOST_DEPTH_READ_AGAIN: usize = 3;

/// The sizes of `[batch, m, length]` times the transpose of `[batch, n, length]`.
#[derive(Clone, Copy)]
pub(super) struct Sizes<'a> {
    pub batch: usize,
    /// `m` and `n`.
    pub lines: [usize; 2],
    pub length: usize,
    /// Set if these are only some lines of a larger product.
    crossing: Option<&'a Crossing>,
}

impl Sizes<'_> {
    /// The place of a line's first element in its operand.
    pub fn line_start(&self, side: usize, batch: usize, line: usize) -> usize {
        self.crossing.map_or(batch * self.lines[side] + line, |crossing| crossing.lines[side][line]) * self.length
    }

    fn len(&self) -> usize {
        self.batch * self.lines[0] * self.lines[1]
    }

    /// The place in the whole product of an element of this one.
    fn place(&self, slot: usize) -> usize {
        self.crossing.map_or(slot, |crossing| crossing.place(slot))
    }
}

pub(super) fn product(evaluation: &Evaluation, index: usize, shape: &[usize], length: usize, fp8: bool) -> Kept {
    let lines = [shape[1], shape[2]];
    let Some(chosen) = evaluation.chosen(index) else {
        return multiply(evaluation, index, Sizes { batch: shape[0], lines, length, crossing: None }, fp8);
    };
    let of_crossing = |crossing: &Crossing| {
        let lines = crossing.lines.each_ref().map(Vec::len);
        multiply(evaluation, index, Sizes { batch: 1, lines, length, crossing: Some(crossing) }, fp8)
    };
    let (balls, samples): (Vec<_>, Vec<_>) =
        Crossing::covering(chosen, lines).par_iter().map(of_crossing).map(|part| (part.balls, part.samples)).unzip();
    Kept { balls: balls.concat(), samples: samples.concat() }
}

/// The ways in which a kernel may add up a product of this length.
pub(super) fn accumulations<'a>(plan: &'a Plan, length: usize, fp8: bool) -> Vec<Accumulation<'a>> {
    let mut classes = match plan.formula.operands {
        Some(dtype) => vec![dtype.name()],
        None if fp8 => vec![Dtype::Bf16.name()],
        None if plan.uses_tf32 => vec!["tf32"],
        None => vec![],
    };
    classes.extend(fp8.then_some("fp8"));
    let cores =
        plan.precision.matrix_cores.iter().filter(|core| core.inputs.iter().any(|input| classes.contains(input)));
    // An FP8 core moves its sum to f32 now and then. The other cores keep theirs to the end.
    let accumulation = |of_fp8: bool| Accumulation {
        length,
        cores: cores.clone().filter(|core| core.inputs.contains(&"fp8") == of_fp8).collect(),
        run: if of_fp8 && !plan.fast_accumulation { SPLIT_RUN } else { length },
        block_scaled: of_fp8,
        tf32: false,
    };
    [accumulation(false)].into_iter().chain(fp8.then(|| accumulation(true))).collect()
}

fn multiply(evaluation: &Evaluation, index: usize, sizes: Sizes, fp8: bool) -> Kept {
    let (plan, step) = (evaluation.plan, &evaluation.plan.steps[index]);
    let accumulations = accumulations(plan, sizes.length, fp8);
    let flushes = accumulations.iter().flat_map(|it| &it.cores).any(|core| core.flushes);
    let product = Product {
        evaluation,
        step,
        sizes,
        accumulations,
        flushed: plan.formula.operands.and_then(Dtype::format).filter(|_| flushes),
        has_errors: Default::default(),
        held: [0, 1].map(|side| {
            let is_read_often = sizes.lines[1 - side] > [TILE, HEIGHT][side] && sizes.crossing.is_none();
            (is_read_often && plan.steps[step.args[side]].depth > MOST_DEPTH_READ_AGAIN)
                .then(|| evaluation.copy(step.args[side], Kept::zeros(plan.steps[step.args[side]].len, false)))
        }),
    };

    let result = Mutex::new(Kept::zeros(sizes.len(), false));
    let own = Mutex::new(Vec::new());
    let [m, n] = sizes.lines;
    let tiles = pieces(0..m, HEIGHT).flat_map(|rows| pieces(0..n, TILE).map(move |cols| [rows.clone(), cols]));
    let tasks: Vec<_> = (0..sizes.batch).flat_map(|batch| tiles.clone().map(move |tile| (batch, tile))).collect();
    tasks.into_par_iter().for_each(|(batch, [rows, cols])| {
        let sums = product.sums(batch, [&rows, &cols]);
        for (i, row) in rows.enumerate() {
            let (first, elements) = ((batch * m + row) * n + cols.start, product.finish_row(&sums, i));
            let balls = &mut result.lock().expect("no task panics").balls[first..][..cols.len()];
            balls.iter_mut().zip(&elements).for_each(|(ball, element)| *ball = element.ball);
            if sums.inherited.is_some() || step.narrow_total.is_some() {
                own.lock().expect("no task panics").push((first, elements.iter().map(|it| it.own).collect::<Vec<_>>()));
            }
        }
    });
    let mut result = result.into_inner().expect("no task panics");
    let own = own.into_inner().expect("no task panics");
    // The crossings of one step must all have samples, or none.
    let has_samples = !own.is_empty() || (sizes.crossing.is_some() && plan.keeps_samples(step));
    if evaluation.detail == Detail::Samples && has_samples {
        product.add_samples(&mut result, own);
    }
    plan.serial_lanes.inspect(|&lanes| super::serial::move_products(evaluation, index, sizes, lanes, &mut result));
    result
}

struct Product<'a> {
    evaluation: &'a Evaluation<'a>,
    step: &'a Step<'a>,
    sizes: Sizes<'a>,
    /// The kernel may add in any of these ways.
    accumulations: Vec<Accumulation<'a>>,
    /// The operands' format, if a matrix core may read its subnormal values as zero.
    flushed: Option<FloatFormat>,
    /// Whether each operand turned out to have errors.
    has_errors: [AtomicBool; 2],
    /// The balls of an operand that is costly to compute, and that every tile of the other operand's lines reads again.
    held: [Option<Kept>; 2],
}

/// What a tile of the result is made from. A sum that nothing needs is one row of zeros.
struct Sums {
    total: Matrix,
    size: Matrix,
    squares: Matrix,
    surplus: Matrix,
    flush_loss: Matrix,
    /// The worst case of the operands' errors.
    inherited: Option<Matrix>,
    /// The sum of the terms that are not finite, with an infinite radius if any is undefined.
    special: Option<Vec<Ball>>,
    lines: [Vec<Line>; 2],
}

struct Finished {
    ball: Ball,
    own: OwnError,
}

/// What the product's own errors are sampled from.
#[derive(Clone, Copy)]
struct OwnError {
    of_arithmetic: f32,
    size: f32,
    root_of_squares: f32,
}

/// A stretch of some lines of an operand. Elements that are not finite, or are undefined, are zero in the matrices.
struct Stretch {
    values: Matrix,
    radii: Option<Matrix>,
    /// Those elements, each with its line and its place in the stretch.
    special: Vec<(usize, usize, Ball)>,
}

impl Product<'_> {
    fn read(
        &self,
        side: usize,
        batch: usize,
        lines: &Range<usize>,
        depth: &Range<usize>,
        facts: &mut [Line],
    ) -> Stretch {
        let zeros = || Matrix::zeros(lines.len(), depth.len());
        let mut stretch = Stretch { values: zeros(), radii: None, special: Vec::new() };
        for (i, (line, facts)) in lines.clone().zip(facts).enumerate() {
            let start = self.sizes.line_start(side, batch, line) + depth.start;
            for run in batches(0..depth.len()) {
                let places = Places::Run(start + run.start..start + run.end);
                let batch = match &self.held[side] {
                    Some(held) => Rc::new(held.read(&places, None, None)),
                    None => self.evaluation.read(self.step.args[side], &places, Detail::Ball),
                };
                stretch.values.row_mut(i)[run.clone()].copy_from_slice(batch.balls.values());
                if !batch.is_exact() {
                    stretch.radii.get_or_insert_with(zeros).row_mut(i)[run].copy_from_slice(batch.balls.radii());
                }
            }
            let (values, mut radii) = (stretch.values.row_mut(i), stretch.radii.as_mut().map(|radii| radii.row_mut(i)));
            let not_finite = |values: &[f64]| vectorised(|| count(values, |value| !value.is_finite()));
            if not_finite(values) + radii.as_deref().map_or(0, not_finite) > 0 {
                for (k, value) in values.iter_mut().enumerate() {
                    let ball = Ball { value: *value, radius: radii.as_ref().map_or(0.0, |radii| radii[k]) };
                    if !(ball.value.is_finite() && ball.is_defined()) {
                        stretch.special.push((i, k, ball));
                        *value = 0.0;
                        radii.iter_mut().for_each(|radii| radii[k] = 0.0);
                    }
                }
            }
            vectorised(
                #[inline(always)]
                || {
                    facts.largest = greater(fold_lanes(values, f64::abs, greater), facts.largest);
                    facts.all_integers = facts.all_integers && count(values, |value| value != value.floor()) == 0;
                    facts.repeats += count_repeats(values, 1) as f64 / self.sizes.length as f64;
                },
            );
        }
        self.has_errors[side].fetch_or(stretch.radii.is_some(), Ordering::Relaxed);
        stretch
    }

    fn sums(&self, batch: usize, [rows, cols]: [&Range<usize>; 2]) -> Sums {
        let zeros = || Matrix::zeros(rows.len(), cols.len());
        let unused = || Matrix::zeros(1, cols.len());
        let has_cores = self.accumulations.iter().any(|accumulation| !accumulation.cores.is_empty());
        let needs_squares = has_cores || self.step.narrow_total.is_some();
        let line = Line { all_integers: true, ..Line::default() };
        let mut sums = Sums {
            total: zeros(),
            size: zeros(),
            squares: if needs_squares { zeros() } else { unused() },
            surplus: if needs_squares { zeros() } else { unused() },
            flush_loss: if self.flushed.is_some() { zeros() } else { unused() },
            inherited: None,
            special: None,
            lines: [vec![line; rows.len()], vec![line; cols.len()]],
        };
        for depth in pieces(0..self.sizes.length, DEPTH) {
            let a = self.read(0, batch, rows, &depth, &mut sums.lines[0]);
            let b = self.read(1, batch, cols, &depth, &mut sums.lines[1]);
            self.add_special_terms(&mut sums.special, [&a, &b]);
            let (right, right_radii) = (Factor::new(b.values), b.radii.map(Factor::new));
            let add = |sum: &mut Matrix, left: &Matrix, right: &Factor, term: Term| {
                sum.add_product(0, &left.whole().of(term), &right.columns(term, 0..cols.len()));
            };
            add(&mut sums.total, &a.values, &right, Term::Value);
            if self.evaluation.detail == Detail::Value {
                continue;
            }
            add(&mut sums.size, &a.values, &right, Term::Size);
            if needs_squares {
                add(&mut sums.squares, &a.values, &right, Term::Square);
                add(&mut sums.surplus, &a.values, &right, Term::Sign);
            }
            if let Some(format) = self.flushed {
                let subnormal =
                    |of: &Matrix| of.map(|value| if value.abs() < format.least_normal() { value } else { 0.0 });
                add(&mut sums.flush_loss, &subnormal(&a.values), &right, Term::Size);
                add(&mut sums.flush_loss, &a.values, &Factor::new(subnormal(&right.values)), Term::Size);
            }
            let pairs = [
                (a.radii.as_ref(), Some(&right)),
                (Some(&a.values), right_radii.as_ref()),
                (a.radii.as_ref(), right_radii.as_ref()),
            ];
            for (left, right) in pairs.into_iter().filter_map(|(left, right)| left.zip(right)) {
                add(sums.inherited.get_or_insert_with(zeros), left, right, Term::Size);
            }
        }
        sums
    }

    /// A NaN or an infinity times a weight of zero is NaN as the formula is written, but a kernel may skip that term.
    fn add_special_terms(&self, sums: &mut Option<Vec<Ball>>, stretches: [&Stretch; 2]) {
        let [rows, cols] = stretches.map(|stretch| stretch.values.rows);
        for (side, own) in stretches.into_iter().enumerate().filter(|(_, own)| !own.special.is_empty()) {
            self.evaluation.met_special_value();
            let (sums, other) = (sums.get_or_insert_with(|| vec![Ball::exact(0.0); rows * cols]), stretches[1 - side]);
            for (&(line, k, special), other_line) in
                own.special.iter().flat_map(|it| (0..other.values.rows).map(move |line| (it, line)))
            {
                let weight = match other.special.binary_search_by_key(&(other_line, k), |&(line, k, _)| (line, k)) {
                    Ok(found) => other.special[found].2,
                    Err(_) => Ball {
                        value: other.values.row(other_line)[k],
                        radius: other.radii.as_ref().map_or(0.0, |radii| radii.row(other_line)[k]),
                    },
                };
                let sum = &mut sums[if side == 0 { line * cols + other_line } else { other_line * cols + line }];
                if !(weight == Ball::exact(0.0) && self.evaluation.reading == Reading::Fused) {
                    let is_open = !special.is_defined() || (special.value.is_infinite() && weight.may_cross(0.0));
                    *sum = Ball { value: sum.value + special.value * weight.value, ..*sum }.undefined_if(is_open);
                }
            }
        }
    }

    fn finish_row(&self, sums: &Sums, row: usize) -> Vec<Finished> {
        let all = [&sums.total, &sums.size, &sums.squares, &sums.surplus, &sums.flush_loss];
        let [total, size, squares, surplus, flush_loss] = all.map(|matrix| matrix.row(row.min(matrix.rows - 1)));
        let (a, b) = (sums.lines[0][row], &sums.lines[1]);
        let dot = move |i: usize| Dot {
            total: total[i],
            size: size[i],
            squares: squares[i],
            surplus: surplus[i],
            flush_loss: flush_loss[i],
        };
        let budgets = self.accumulations.iter().map(|accumulation| {
            accumulation.budgets(
                b.len(),
                #[inline(always)]
                move |i| (dot(i), a, b[i]),
            )
        });
        let budgets: Vec<_> = budgets.collect();
        let finish = |i: usize| {
            let own = budgets.iter().map(|budget| budget.balls.at(i).radius).fold(0.0, f64::max);
            let own = if self.step.is_integer { 0.0 } else { own };
            let radius = own + sums.inherited.as_ref().map_or(0.0, |inherited| inherited.row(row)[i]);
            let special = sums.special.as_ref().map(|special| special[row * b.len() + i]);
            let ball =
                special.filter(|&special| special != Ball::exact(0.0)).unwrap_or(Ball { value: total[i], radius });
            let own = Noise::arithmetic_size(Ball { value: total[i], radius: own });
            Finished {
                ball,
                own: OwnError { of_arithmetic: own, size: size[i] as f32, root_of_squares: squares[i].sqrt() as f32 },
            }
        };
        (0..b.len()).map(finish).collect()
    }

    /// `own` has the rows of the tiles that inherit errors, each with its first place. In all other tiles, the whole
    /// radius is the product's own.
    fn add_samples(&self, result: &mut Kept, mut own: Vec<(usize, Vec<OwnError>)>) {
        own.sort_unstable_by_key(|&(first, _)| first);
        result.samples = filled(Samples::ZERO, self.sizes.len());
        for side in (0..2).filter(|&side| self.has_errors[side].load(Ordering::Relaxed)) {
            sample_product::add(self.evaluation, self.step, self.sizes, side, &mut result.samples);
        }
        let noise = self.step.noise();
        result.fill(TASK, &|first, mut slots| {
            let mut rows = own[own.partition_point(|(start, row)| start + row.len() <= first)..].iter().peekable();
            for (i, place) in (first..first + slots.balls.len()).enumerate() {
                rows.next_if(|(start, row)| start + row.len() <= place);
                let own = rows.peek().and_then(|(start, row)| row.get(place.checked_sub(*start)?));
                let mut element = Element { ball: slots.balls[i], samples: slots.samples[i] };
                let size = own.map_or_else(|| Noise::arithmetic_size(element.ball), |own| own.of_arithmetic);
                element.samples.add(&noise.of_arithmetic(noise.bits(self.sizes.place(place)), size));
                if let (Some(narrow), Some(own)) = (self.step.narrow_total, own) {
                    let (size, squares) = (own.size.into(), f64::from(own.root_of_squares).powi(2));
                    narrow.add_errors(
                        &mut element,
                        Magnitudes { terms: self.sizes.length, size, squares, repeats: 0 },
                        noise,
                        place,
                    );
                }
                if element.ball.radius == 0.0 {
                    element.samples = Samples::ZERO;
                }
                slots.set(i, &element);
            }
        });
    }
}
