//! The running figures of one output. Sums are in fixed point, so they do not depend on thread order.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::capture::Captured;
use super::diagnosis::WrongElements;
use super::element::SHARE_CAP;
use super::error_map::ErrorCounts;
use super::outcome::{Fault, OutputVerdict};
use super::output::Output;
use crate::budget::Draws;
use crate::number::pow2;
use crate::simd::{finite_size, fold_lanes, greater, vectorised};

const FIXED_ONE: f64 = pow2(32);
/// Fewer noisy elements than this say too little about their spread and bias.
const LEAST_NOISY: usize = 256;
/// The predicted noise is an upper estimate, so this leaves room for sampling error alone.
const SPREAD_LIMIT: f64 = 1.25;
/// Where the independent roundings are counted: the room for the model's own error, and for chance.
const DRAWN_SPREAD_FLOOR: f64 = 1.03;
const SPREAD_STANDARD_ERRORS: f64 = 4.0;
const LEAST_DRAWS: f64 = 1e-6;
/// The bias that errors shared between neighbouring elements can give, in standard deviations.
const BIAS_FLOOR: f64 = 0.15;
const BIAS_STANDARD_ERRORS: f64 = 5.0;

/// The errors of an output's noisy elements taken together, each over its predicted deviation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics {
    pub elements: usize,
    /// Their RMS.
    pub spread: f64,
    pub spread_limit: f64,
    /// Their mean, which is negative toward zero.
    pub bias: f64,
    pub bias_limit: f64,
}

/// Sums over the noisy elements of one tile, in standard deviations.
#[derive(Clone, Copy, Default)]
pub(crate) struct NoiseSums {
    pub elements: usize,
    pub errors: f64,
    pub squares: f64,
    pub radii: f64,
    /// The variance that chance gives `squares`.
    pub chance: f64,
}

/// The elements that have been compared, by what their reference is.
#[derive(Clone, Copy, Default)]
pub(super) struct ElementCounts {
    pub compared: usize,
    pub undefined: usize,
    /// Elements whose reference is not zero, those among them for which zero would fail, and those among these whose
    /// reference is finite. Counting may stop at the first of the last.
    pub nonzero: usize,
    pub reject_zero: usize,
    pub finite_reject_zero: usize,
}

#[derive(Default)]
pub(super) struct Tally {
    counts: ElementCounts,
    /// The largest finite magnitude in the reference.
    largest: f64,
    squared_ulps: i128,
    pub share: f64,
    /// The share that other checkers had found when this one began, if they had also found that zero would fail.
    /// It depends on timing, and so may only decide between ways that give the same bits.
    pub earlier_share: Option<f64>,
    pub misses: Option<Box<WrongElements>>,
    /// Where the misses lie, and where the noisy elements that are far off.
    pub missed: Option<Box<ErrorCounts>>,
    pub far: Option<Box<ErrorCounts>>,
    pub captured: Captured,
    /// Errors in standard deviations, positive away from zero.
    noisy: usize,
    noise_sum: i128,
    noise_squares: i128,
    /// The radii in the same unit: bias that the arithmetic itself may have.
    radius_sum: i128,
    /// The independent roundings behind each element that is now being compared, if they are counted.
    draws_each: Option<Draws>,
    /// The variance that chance gives the sum of the squares, where they are.
    chance: Option<i128>,
    /// The spread and the bias, if the reference worked them out itself.
    pub stated: Option<Statistics>,
    pub rule_share: Option<f64>,
    broken_rule: Option<String>,
}

/// The tally of a whole output, into which each thread merges its own.
#[derive(Default)]
pub(super) struct SharedTally(Mutex<Tally>);

impl SharedTally {
    pub fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn fixed(x: f64) -> i128 {
    // The wide conversion is a library call.
    if x.abs() < pow2(30) { ((x * FIXED_ONE) as i64).into() } else { (x * FIXED_ONE) as i128 }
}

fn mean(sum: i128, count: usize) -> f64 {
    sum as f64 / FIXED_ONE / count.max(1) as f64
}

impl Tally {
    /// An empty one, which is to be merged into this.
    pub fn part(&self) -> Self {
        Self { earlier_share: self.rejects_zero().then_some(self.share), ..Self::default() }
    }

    pub fn count(&mut self, counts: ElementCounts, squared_ulps: f64) {
        self.counts.compared += counts.compared;
        self.counts.undefined += counts.undefined;
        self.counts.finite_reject_zero += counts.finite_reject_zero;
        self.counts.nonzero += counts.nonzero;
        self.counts.reject_zero += counts.reject_zero;
        self.squared_ulps += fixed(squared_ulps);
    }

    /// Counts elements that a shortcut has passed, given their exact values.
    pub fn count_plain(&mut self, values: &[f64], squared_ulps: f64) {
        self.count(ElementCounts { compared: values.len(), ..ElementCounts::default() }, squared_ulps);
        vectorised(
            #[inline(always)]
            || self.note_sizes(values),
        );
    }

    #[inline(always)]
    pub fn note_sizes(&mut self, values: &[f64]) {
        self.largest = greater(self.largest, fold_lanes(values, finite_size, greater));
    }

    pub fn begin_draws(&mut self, draws: Draws, elements: usize) {
        self.draws_each =
            Some(Draws { count: (draws.count / elements.max(1) as f64).clamp(LEAST_DRAWS, 1.0), ..draws });
    }

    /// Those of each element that is now being compared. Where they are not counted, its noise is its own.
    pub fn draws(&self) -> Draws {
        self.draws_each.unwrap_or(Draws { count: 1.0, typical: 1.0 })
    }

    pub fn has_compared(&self) -> bool {
        self.counts.compared > 0
    }

    /// Whether the output is known not to be vacuous.
    pub fn rejects_zero(&self) -> bool {
        self.counts.finite_reject_zero > 0
    }

    pub fn add_noise(&mut self, sums: NoiseSums) {
        if self.draws_each.is_some() && sums.elements > 0 {
            *self.chance.get_or_insert(0) += fixed(sums.chance);
        }
        self.noisy += sums.elements;
        self.radius_sum += fixed(sums.radii);
        self.noise_sum += fixed(sums.errors);
        self.noise_squares += fixed(sums.squares);
    }

    /// [`Self::add_noise`] for elements whose draws were counted elsewhere.
    pub fn add_drawn_noise(&mut self, sums: NoiseSums) {
        self.chance = self.chance.or((sums.elements > 0).then_some(0)).map(|chance| chance + fixed(sums.chance));
        self.add_noise(NoiseSums { chance: 0.0, ..sums });
    }

    /// The sum of the noisy elements' squared errors, in standard deviations.
    pub fn squared_deviations(&self) -> f64 {
        mean(self.noise_squares, 1)
    }

    pub fn measure(&mut self, share: f64, why: &str) {
        self.share = self.share.max(share.min(SHARE_CAP));
        self.rule_share = Some(self.rule_share.unwrap_or(0.0).max(share));
        if share > 1.0 {
            self.broken_rule = Some(why.to_owned());
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.count(other.counts, 0.0);
        self.largest = self.largest.max(other.largest);
        self.squared_ulps += other.squared_ulps;
        self.share = self.share.max(other.share);
        self.noisy += other.noisy;
        self.radius_sum += other.radius_sum;
        self.noise_sum += other.noise_sum;
        self.chance = self.chance.into_iter().chain(other.chance).reduce(|a, b| a + b);
        self.noise_squares += other.noise_squares;
        self.broken_rule = self.broken_rule.take().max(other.broken_rule);
        if let Some(misses) = other.misses {
            self.misses.get_or_insert_default().merge(*misses);
        }
        for (mine, theirs) in [(&mut self.missed, other.missed), (&mut self.far, other.far)] {
            theirs.iter().for_each(|theirs| mine.get_or_insert_default().merge(theirs));
        }
        self.rule_share = self.rule_share.into_iter().chain(other.rule_share).reduce(f64::max);
        self.stated = self.stated.or(other.stated);
        self.captured.merge(other.captured);
    }

    pub fn statistics(&self) -> Option<Statistics> {
        // As many independent elements would leave as much to chance.
        let independent = self.noisy as f64 * self.chance.map_or(1.0, |chance| 2.0 / mean(chance, self.noisy));
        let drawn_limit = DRAWN_SPREAD_FLOOR + SPREAD_STANDARD_ERRORS / (2.0 * independent).sqrt();
        let summed = (self.noisy >= LEAST_NOISY).then(|| Statistics {
            elements: self.noisy,
            spread: mean(self.noise_squares, self.noisy).sqrt(),
            spread_limit: if self.chance.is_some() { drawn_limit } else { SPREAD_LIMIT },
            bias: mean(self.noise_sum, self.noisy),
            bias_limit: BIAS_FLOOR + BIAS_STANDARD_ERRORS / independent.sqrt() + mean(self.radius_sum, self.noisy),
        });
        self.stated.or(summed)
    }

    pub fn verdict(&self, output: &Output) -> OutputVerdict {
        let elements = output.tensor.len();
        let ElementCounts { compared, undefined, nonzero, reject_zero, finite_reject_zero } = self.counts;
        assert_eq!(compared, elements, "the reference must compare each element of `{}` once", output.spec.name);

        let (spread, spread_share, bias, bias_share) = self.statistics().map_or_else(Default::default, |it| {
            (it.spread, it.spread / it.spread_limit, it.bias, it.bias.abs() / it.bias_limit)
        });
        let overall = match &self.broken_rule {
            Some(why) => Some(Fault::Rule(why.clone())),
            None if bias_share > 1.0 => Some(Fault::Bias(bias)),
            None if spread_share > 1.0 => Some(Fault::Spread(spread)),
            None => None,
        };
        let saturation = output.tensor.dtype().format().map_or(f64::INFINITY, |format| format.overflow());
        let (fault, further_fault) =
            match self.misses.as_ref().map(|it| it.describe(output, self.largest.min(saturation))) {
                Some(mismatch) => {
                    // Finite misses enter the overall figures too, which then say nothing new.
                    let further = overall.filter(|_| mismatch.groups.finite == 0);
                    (Some(Fault::Interval(Box::new(mismatch))), further)
                }
                None => (overall, None),
            };
        let error_map = match fault {
            Some(Fault::Interval(_)) => self.missed.as_ref(),
            Some(Fault::Bias(_) | Fault::Spread(_)) => self.far.as_ref(),
            Some(Fault::Rule(_)) | None => None,
        };
        OutputVerdict {
            name: output.spec.name,
            elements,
            share: self.share.max(spread_share).max(bias_share).min(SHARE_CAP),
            rms_ulps: mean(self.squared_ulps, elements - undefined).sqrt(),
            undefined,
            conclusive: finite_reject_zero > 0 || (elements > 0 && nonzero == 0),
            vacuous: nonzero > 0 && reject_zero == 0,
            fault,
            further_fault,
            rule_share: self.rule_share.unwrap_or(0.0).min(SHARE_CAP),
            error_map: error_map.map(|counts| Box::new(counts.describe(output))),
        }
    }
}
