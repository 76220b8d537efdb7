//! Hands the bounds of a formula's outputs to the verdict.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use rayon::prelude::*;

use super::Checked;
use super::batch::{BATCH, Batch, Places, batches, pieces};
use super::evaluation::{Detail, Evaluation, Reading, TASK};
use super::further::Further;
use super::given::Fallback;
use super::samples::narrowed;
use super::serial::LANES;
use super::statistics::{Figures, Moments};
use crate::budget::{Ball, Tile};
use crate::device::Screen;
use crate::number::pow2;
use crate::simd::{count, vectorised};
use crate::verdict::{Checker, Comparison};
use crate::{Tensor, Tensors};

/// An element that is off by more deviations than this shows on the map of a fault of spread or bias.
const FAR: f64 = 2.0;
/// A value this far below its radius is zero but for the rounding of f64. An output of such values is not vacuous.
const NEGLIGIBLE: f64 = pow2(-20);
/// In an output with more elements, the spread and the bias may be taken over one batch in this many. It is a prime, so
/// that those batches keep to no pattern of tiles.
const ALL_SAMPLED: usize = 1 << 20;
const SAMPLED_ONE_IN: usize = 11;
/// A formula has several steps for each element of its tensors, by which the work of a built-in op is counted.
const COST_PER_WORK: usize = 4;

/// Compares every output of each candidate with the formula.
pub fn compare(formula: &Checked, inputs: &Tensors, comparison: &Comparison) {
    let screen = |own: &Comparison, device: &Screen| super::device::screen(formula, inputs, own, device);
    let Some(comparison) = comparison.left_by_device(|| formula.cost() / COST_PER_WORK, screen) else { return };
    for own in comparison.per_candidate() {
        let passes =
            |further: &&[Further]| own.rehearse(|own| drop(compare_allowing(formula, inputs, own, further))).passed();
        let orders = LANES.map(|lanes| [Further::SerialSums { lanes }]);
        let looks = own.precision().second_look && formula.longest_sum() > 1;
        let order = orders.iter().map(|order| &order[..]).filter(|_| looks).find(passes);
        compare_allowing(formula, inputs, &own, order.unwrap_or_default());
    }
}

/// Compares one candidate's outputs as if the formula also allowed `further`, and returns the figures of each.
pub(super) fn compare_allowing(
    formula: &Checked,
    inputs: &Tensors,
    comparison: &Comparison,
    further: &[Further],
) -> Vec<Option<Figures>> {
    let outputs = &formula.formula.outputs;
    let returned: Tensors =
        outputs.iter().filter_map(|it| Some((it.name.clone(), comparison.returned(&it.name)?.clone()))).collect();
    let plan = formula.plan(comparison.precision(), further, |name| returned.get(name).map(Tensor::dtype));
    let evaluate = |reading| Evaluation::new(&plan, [inputs, &returned], reading, Detail::Samples);
    let (as_written, fused) = (evaluate(Reading::AsWritten), OnceLock::new());
    let compare_output = |(name, step): (&str, usize)| {
        let (got, fallback) = (returned.get(name)?, formula.given.fallbacks.get(name));
        let output = OutputComparison { evaluation: &as_written, comparison, name, step, got, fallback };
        let (moments, failed) = output.compare_what_passes();
        // The other reading takes as long again, so it is tried only where it can help.
        let fused = (!failed.is_empty() && as_written.readings_may_differ())
            .then(|| fused.get_or_init(|| evaluate(Reading::Fused)));
        output.compare_rest(&failed, fused);
        let figures = moments.figures()?;
        let statistics = figures.statistics;
        comparison.checker(&[name]).enter_statistics(statistics);
        let fails = statistics.spread > statistics.spread_limit || statistics.bias.abs() > statistics.bias_limit;
        if fails && failed.is_empty() && further.is_empty() {
            output.map_far_elements();
        }
        Some(figures)
    };
    outputs.iter().map(|output| &*output.name).zip(plan.outputs.iter().copied()).map(compare_output).collect()
}

/// Compares a tile of an output, which is all that `comparison` holds of it. Returns the sum of its squared deviations.
pub(super) fn compare_tile(
    evaluation: &Evaluation,
    name: &str,
    step: usize,
    places: &[usize],
    comparison: &Comparison,
) -> f64 {
    let got = comparison.returned(name).expect("the tile");
    let output = OutputComparison { evaluation, comparison, name, step, got, fallback: None };
    let (mut checker, mut moments) = (comparison.checker(&[name]), Moments::default());
    for run in batches(0..places.len()) {
        let batch = evaluation.read(step, &Places::Listed(places[run.clone()].to_vec()), Detail::Samples);
        let (rms, own) = (batch.rms(), got.tile(run.start, run.len()));
        moments.add(&batch, &rms, &own, got.dtype().format(), comparison.slack(name));
        checker.expect(run.start, &output.own_bounds(&batch, &rms, &own));
    }
    moments.squared_deviations()
}

/// Gets a batch's places, its final balls, what the kernel returned, and each error in its deviations.
type Visit<'a> = &'a (dyn Fn(&mut Checker, Range<usize>, &Tile, &Tile, &[f64]) + Sync);

/// One output under judgement.
struct OutputComparison<'a> {
    evaluation: &'a Evaluation<'a>,
    comparison: &'a Comparison<'a>,
    name: &'a str,
    step: usize,
    got: &'a Tensor,
    fallback: Option<&'a Fallback>,
}

impl OutputComparison<'_> {
    /// The final ball of each element from `start` on.
    fn bounds(&self, start: usize, batch: &Batch, rms: &Tile, got: &Tile) -> Tile {
        let own = self.own_bounds(batch, rms, got);
        let Some(fallback) = self.fallback else { return own };
        let others = Tile::from_fn(own.len(), |i| fallback.balls[start + i]);
        let [own_misses, other_misses] = [&own, &others].map(|bounds| self.misses(bounds, got));
        let passes_only_there = |i: usize| fallback.is_trusted && own_misses.at(i).value > other_misses.at(i).value;
        let falls_back = |i: usize| fallback.decides(start + i) || !own.at(i).is_defined() || passes_only_there(i);
        Tile::from_fn(own.len(), |i| if falls_back(i) { others.at(i) } else { own.at(i) })
    }

    fn own_bounds(&self, batch: &Batch, rms: &Tile, got: &Tile) -> Tile {
        // PyTorch casts what is beyond the range of FP8 to NaN or infinity, and kernels saturate it.
        let format = self.got.dtype().format().filter(|format| format.bits() <= 8);
        let overflow = format.map_or(f64::NAN, |format| format.max() + format.ulp(format.max()) / 2.0);
        Tile::from_fn(
            batch.len(),
            #[inline(always)]
            move |i| {
                let Ball { value, radius } = narrowed(batch.balls.at(i), rms.at(i).value);
                let is_negligible = (value.abs() < NEGLIGIBLE * radius) & (radius < f64::INFINITY);
                let overflows = (value.abs() + radius >= overflow) & !got.at(i).value.is_finite();
                Ball { value: if is_negligible { 0.0 } else { value }, radius }.undefined_if(overflows)
            },
        )
    }

    /// For each element, 1 if it lies outside its interval and otherwise 0.
    fn misses(&self, bounds: &Tile, got: &Tile) -> Tile {
        #[inline(always)]
        fn of_each(bounds: &Tile, got: &Tile, round: impl Fn(f64) -> f64) -> Tile {
            Tile::of_values(
                got.len(),
                #[inline(always)]
                move |i| {
                    let (ball, got) = (bounds.at(i), got.at(i).value);
                    let inside = (round(ball.value - ball.radius) <= got) & (got <= round(ball.value + ball.radius));
                    if inside | (got.is_nan() & ball.value.is_nan()) | !ball.is_defined() { 0.0 } else { 1.0 }
                },
            )
        }
        match self.got.dtype().format() {
            Some(format) => of_each(
                bounds,
                got,
                #[inline(always)]
                move |end| format.round(end),
            ),
            None => of_each(bounds, got, |end| end),
        }
    }

    /// Whether the output is large, and in the batches that are sampled, the samples narrow no ball. That is usual
    /// after the last sum of a formula. The other batches then take their balls as they are, which is much faster.
    fn balls_suffice(&self) -> bool {
        let is_tight = |run: Range<usize>| {
            let batch = self.evaluation.read(self.step, &Places::Run(run), Detail::Samples);
            let rms = batch.rms();
            (0..batch.len()).all(|i| narrowed(batch.balls.at(i), rms.at(i).value).radius >= batch.balls.at(i).radius)
        };
        let probed = || batches(0..self.got.len()).step_by(SAMPLED_ONE_IN * 3).collect::<Vec<_>>();
        self.got.len() > ALL_SAMPLED && probed().into_par_iter().all(is_tight)
    }

    fn sweep(&self, visit: Visit) -> Moments {
        let (format, slack, balls_suffice) =
            (self.got.dtype().format(), self.comparison.slack(self.name), self.balls_suffice());
        let sweep_piece = |piece: Range<usize>| {
            let (mut checker, mut moments) = (self.comparison.checker(&[self.name]), Moments::default());
            for run in batches(piece) {
                let (got, places) = (self.got.tile(run.start, run.len()), Places::Run(run.clone()));
                if balls_suffice && !(run.start / BATCH).is_multiple_of(SAMPLED_ONE_IN) {
                    let batch = self.evaluation.read(self.step, &places, Detail::Ball);
                    let unknown = Tile::of_values(run.len(), |_| f64::NAN);
                    visit(
                        &mut checker,
                        run.clone(),
                        &self.bounds(run.start, &batch, &unknown, &got),
                        &got,
                        &[0.0; BATCH],
                    );
                    continue;
                }
                let batch = self.evaluation.read(self.step, &places, Detail::Samples);
                let rms = batch.rms();
                let counted = |fallback: &Fallback| {
                    Tile::of_values(
                        run.len(),
                        |i| if fallback.decides(run.start + i) { f64::NAN } else { got.at(i).value },
                    )
                };
                let errors =
                    moments.add(&batch, &rms, self.fallback.map(counted).as_ref().unwrap_or(&got), format, slack);
                visit(&mut checker, run.clone(), &self.bounds(run.start, &batch, &rms, &got), &got, errors.values());
            }
            moments
        };
        let all: Vec<_> = pieces(0..self.got.len(), TASK).collect();
        all.into_par_iter().map(sweep_piece).collect::<Vec<_>>().iter().fold(Moments::default(), Moments::merge)
    }

    /// Returns the batches that hold a failing element, which are not compared yet.
    fn compare_what_passes(&self) -> (Moments, Vec<Range<usize>>) {
        let failed = Mutex::new(Vec::new());
        let moments = self.sweep(&|checker, run, bounds, got, _| {
            let misses = self.misses(bounds, got);
            if vectorised(|| count(misses.values(), |miss| miss != 0.0)) > 0 {
                failed.lock().expect("no task panics").push(run);
            } else {
                checker.expect(run.start, bounds);
            }
        });
        (moments, failed.into_inner().expect("no task panics"))
    }

    /// An element that fails the formula as written may pass the `fused` reading. If it fails both, its message is about
    /// the reading that has a number for it.
    fn compare_rest(&self, failed: &[Range<usize>], fused: Option<&Evaluation>) {
        failed.par_chunks(TASK / BATCH).for_each(|runs| {
            let mut checker = self.comparison.checker(&[self.name]);
            for run in runs {
                let got = self.got.tile(run.start, run.len());
                let bounds_in = |evaluation: &Evaluation| {
                    let batch = evaluation.read(self.step, &Places::Run(run.clone()), Detail::Samples);
                    self.bounds(run.start, &batch, &batch.rms(), &got)
                };
                let mut bounds = bounds_in(self.evaluation);
                if let Some(other) = fused.map(bounds_in) {
                    let [own_misses, other_misses] = [&bounds, &other].map(|bounds| self.misses(bounds, &got));
                    let is_better = |i: usize| {
                        let has_a_number = got.at(i).value.is_finite() && !bounds.at(i).value.is_finite();
                        own_misses.at(i).value == 1.0 && (other_misses.at(i).value == 0.0 || has_a_number)
                    };
                    bounds = Tile::from_fn(run.len(), |i| if is_better(i) { other.at(i) } else { bounds.at(i) });
                }
                checker.expect(run.start, &bounds);
            }
        });
    }

    fn map_far_elements(&self) {
        self.sweep(&|checker, run, bounds, _, errors| {
            let far = run.enumerate().filter(|&(i, _)| errors[i].abs() > FAR);
            far.for_each(|(i, place)| checker.note_far(place, bounds.at(i).value));
        });
    }
}
