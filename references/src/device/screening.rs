//! The CPU's part in a device's verdict: it judges some tiles again, checks the device against them, and settles the tiles
//! that come close to failing.

use std::ops::Range;

use super::survey::Survey;
use super::{Halt, Lender, Session, borrow};
use crate::budget::Ball;
use crate::number::pow2;
use crate::problem::Window;
use crate::verdict::{Cleared, Comparison, Rejudged};

/// The two exact values of an element may differ by this part of its bound. Sums in f64 differ by far less.
const VALUE_TOLERANCE: f64 = pow2(-10);
/// The same for an element that has no error, as a part of its value.
const EXACT_TOLERANCE: f64 = pow2(-40);
/// Values below this count as zero, since each side cuts off the tails of its functions somewhere below.
const NEGLIGIBLE: f64 = pow2(-200);
/// The device's typical bound may be this many times the CPU's.
const MOST_TYPICAL_RATIO: f64 = 16.0;
/// Covers the errors of a bound that comes from products in bf16, in elements outside the sample.
const MARGIN_OF_PRODUCTS: f64 = 1.02;
/// The sums of squared deviations may differ by this part, and by so much for elements that only one side counts as noisy.
const DEVIATION_TOLERANCE: [f64; 2] = [0.1, 20.0];
/// With more tiles that come close, the CPU judges everything.
const MOST_CLOSE: usize = 256;
/// And it does if the spread or the bias reaches this part of its limit.
const CLOSE_STATISTICS: f64 = 0.99;

/// A device that may judge a candidate.
#[derive(Clone, Copy)]
pub(crate) struct Screen<'a> {
    pub lender: &'a dyn Lender,
    /// Picks the tiles that the CPU judges again.
    pub seed: u64,
}

/// A tile for the CPU to judge.
pub(crate) struct Tile {
    pub output: &'static str,
    pub window: Window,
    /// Counts the calls of [`Survey::add`] for this output. The rows and the columns count within that call's block.
    pub region: usize,
    pub ranges: [Range<usize>; 2],
}

type Rejudge<'a> = &'a dyn Fn(&[Tile]) -> Result<Vec<Rejudged>, Halt>;

impl Screen<'_> {
    pub fn borrow<T>(&self, work: impl FnMut(&mut Session) -> Result<T, Halt>) -> Result<T, Halt> {
        borrow(self.lender, work)
    }

    pub fn report(&self, halt: &Halt) {
        if halt.casts_doubt() {
            self.lender.distrust(halt);
        }
    }

    /// Enters the figures of all these outputs if every one passes, and otherwise nothing.
    pub fn settle(own: &Comparison, surveys: &[Survey], rejudge: Rejudge) -> Result<(), Halt> {
        let sample: Vec<_> =
            surveys.iter().flat_map(|survey| survey.sampled().map(|it| survey.tile(it.place))).collect();
        let mut rejudged = &rejudge(&sample)?[..];
        let mut all = Vec::new();
        for survey in surveys {
            let own = rejudged.split_off(..survey.sampled().count()).expect("a result for each tile");
            all.push(survey.cross_check(own).map(|worst_ratio| (survey, own, worst_ratio))?);
        }

        let clear = |(survey, sample, worst_ratio): (&Survey, &[Rejudged], f64)| {
            let mut cleared = survey.cleared(sample)?;
            let close = survey.close_tiles(worst_ratio);
            if cleared.share <= 1.0 && (1..=MOST_CLOSE).contains(&close.len()) {
                cleared.share = rejudge(&close)?.iter().map(|it| it.share).fold(cleared.share, f64::max);
            }
            let why = match () {
                () if cleared.share > 1.0 => "has an element that fails",
                () if close.len() > MOST_CLOSE => "has many elements that come close to failing",
                () if !cleared.has_statistics_below(CLOSE_STATISTICS) => {
                    "has a spread or a bias near its limit, or beyond"
                }
                () => return Ok(cleared),
            };
            Err(Halt::declined(format!("`{}` {why}", survey.name)))
        };
        let cleared = all.into_iter().map(clear).collect::<Result<Vec<_>, _>>()?;
        surveys.iter().zip(&cleared).for_each(|(survey, cleared)| own.enter_cleared(survey.name, cleared));
        Ok(())
    }
}

/// The largest share that the CPU may find in a tile with this need.
fn most_share(need: f64, worst_ratio: f64) -> f64 {
    (need + VALUE_TOLERANCE) * worst_ratio
}

/// What the device found in a tile of the sample.
struct Sampled<'a> {
    /// Its region, and its number there.
    place: [usize; 2],
    balls: &'a [Ball],
    need: f64,
    squared_deviations: f64,
}

impl Survey {
    fn sampled(&self) -> impl Iterator<Item = Sampled<'_>> {
        self.regions.iter().enumerate().flat_map(|(index, region)| {
            region.sample.iter().map(move |(tile, balls)| Sampled {
                place: [index, *tile],
                balls,
                need: region.needs[*tile].into(),
                squared_deviations: region.squared_deviations[*tile].into(),
            })
        })
    }

    fn tile(&self, [region, tile]: [usize; 2]) -> Tile {
        let own = &self.regions[region];
        Tile { output: self.name, window: own.window(tile), region, ranges: own.ranges(tile) }
    }

    /// Compares the device's findings in the sample with the CPU's. Returns how many times the CPU's bound the device's may
    /// be in any element: the largest such ratio in the sample, with as much again as that exceeds the typical one.
    fn cross_check(&self, rejudged: &[Rejudged]) -> Result<f64, Halt> {
        let disagree = |what: String| Err(Halt::Disagrees(format!("in `{}`, {what}", self.name)));
        if self.totals.compared != self.len {
            return disagree(format!("the device compared {} of {} elements", self.totals.compared, self.len));
        }
        let mut ratios = Vec::new();
        for (sampled, cpu) in self.sampled().zip(rejudged) {
            for (i, (device, cpu)) in sampled.balls.iter().zip(&cpu.balls).enumerate() {
                let place = self.tile(sampled.place).window.place(i);
                match (device.is_defined(), cpu.is_defined()) {
                    (false, false) => continue,
                    (false, true) => return disagree(format!("the device takes element {place} for padding")),
                    (true, false) => return Err(Halt::declined(format!("`{}` is not defined everywhere", self.name))),
                    (true, true) => {}
                }
                let tolerance = VALUE_TOLERANCE * cpu.radius.max(device.radius) + EXACT_TOLERANCE * cpu.value.abs();
                if !(device.value == cpu.value || (device.value - cpu.value).abs() <= tolerance + NEGLIGIBLE) {
                    let (there, here) = (device.value, cpu.value);
                    return disagree(format!(
                        "element {place} should be {there:e} by the device, and {here:e} by the CPU"
                    ));
                }
                ratios.extend((device.radius > 0.0).then(|| device.radius / cpu.radius));
            }
        }
        ratios.sort_unstable_by(f64::total_cmp);
        let [typical, largest] = [ratios.get(ratios.len() / 2), ratios.last()].map(|it| it.copied().unwrap_or(1.0));
        if typical > MOST_TYPICAL_RATIO && self.is_by_definition {
            return Err(Halt::declined(format!("the device has only a far wider bound for `{}`", self.name)));
        } else if typical > MOST_TYPICAL_RATIO {
            return disagree(format!("the device's bounds are {typical:.1} times the CPU's"));
        }
        let margin = if self.has_products { MARGIN_OF_PRODUCTS } else { 1.0 };
        let worst_ratio = margin * largest * largest / typical;

        let understated =
            |(device, cpu): &(Sampled, &Rejudged)| cpu.share.min(1.0) > most_share(device.need, worst_ratio);
        if let Some((device, cpu)) = self.sampled().zip(rejudged).find(understated) {
            return disagree(format!(
                "a tile has a share of {:.3} by the device, and {:.3} by the CPU",
                device.need, cpu.share
            ));
        }
        let by_device: f64 = self.sampled().map(|it| it.squared_deviations).sum();
        let by_cpu: f64 = rejudged.iter().map(|it| it.squared_deviations).sum();
        let all_pass = rejudged.iter().all(|it| it.share <= 1.0);
        if all_pass && (by_device - by_cpu).abs() > DEVIATION_TOLERANCE[0] * by_cpu + DEVIATION_TOLERANCE[1] {
            return disagree(format!(
                "the squared deviations add up to {by_device:.0} by the device, and {by_cpu:.0} by the CPU"
            ));
        }
        Ok(worst_ratio)
    }

    /// Those outside the sample in which an element might fail the CPU's bound. It lists one more than may be rejudged.
    fn close_tiles(&self, worst_ratio: f64) -> Vec<Tile> {
        let regions = self.regions.iter().enumerate();
        let close = regions.flat_map(|(index, region)| {
            let is_close = move |&tile: &usize| {
                most_share(region.needs[tile].into(), worst_ratio) > 1.0
                    && region.sample.iter().all(|(own, _)| *own != tile)
            };
            (0..region.needs.len()).filter(is_close).map(move |tile| [index, tile])
        });
        close.take(MOST_CLOSE + 1).map(|place| self.tile(place)).collect()
    }

    /// The output's figures, if no other tile has a larger share than the sample.
    fn cleared(&self, sample: &[Rejudged]) -> Result<Cleared, Halt> {
        let (totals, rejects_zero) = (&self.totals, sample.iter().any(|it| it.rejects_zero));
        // Whether an output is vacuous is for the CPU's bound to say.
        if totals.nonzero > 0 && !rejects_zero {
            return Err(Halt::declined(format!("`{}` might also pass as all zeros", self.name)));
        }
        Ok(Cleared {
            elements: self.len,
            undefined: totals.padding,
            nonzero: totals.nonzero,
            reject_zero: if rejects_zero { totals.reject_zero.max(1) } else { 0 },
            squared_ulps: totals.squared_ulps,
            share: sample.iter().map(|it| it.share).fold(0.0, f64::max),
            noise: totals.noise,
            stated: self.stated,
        })
    }
}
