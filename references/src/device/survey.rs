//! What the device finds when it compares every element of an output: totals, and a figure for each tile.

use super::session::THREADS;
use super::{Args, Buffer, Halt, Kernel, Screen, Session};
use crate::budget::Ball;
use crate::fill::Random;
use crate::problem::Window;
use crate::verdict::{Comparison, NoiseSums, Statistics};
use crate::{Dtype, FloatFormat, Slack, args};

/// The tiles of an output that the CPU judges again in any case: those that the seed picks, and those that come closest
/// to failing.
const PICKED: usize = 16;
const CLOSEST: usize = 8;
/// The threads that take one tile.
const LANES: usize = 32;
/// `Words` in `kernels/element.h`.
pub(crate) const WORDS: usize = 80;

/// How `Compare` in `kernels/compare.cu` gets each element's bound.
pub(crate) struct Bounds {
    /// Its template argument, and the code that defines it.
    pub class: &'static str,
    pub generated: String,
    pub samples: usize,
    pub words: Args,
    /// Some part of them is a matrix product.
    pub has_products: bool,
}

/// A block of an output that was compared in one go, cut into tiles.
pub(super) struct Region {
    window: Window,
    tile: [usize; 2],
    /// For each tile, the largest part of its bound that an element needs.
    pub needs: Vec<f32>,
    pub squared_deviations: Vec<f32>,
    /// Some tiles, each with the value and the reach of its elements.
    pub sample: Vec<(usize, Vec<Ball>)>,
}

impl Region {
    fn across(&self) -> usize {
        self.window.cols.div_ceil(self.tile[1])
    }

    /// The rows and the columns of a tile, counted within the region.
    pub fn ranges(&self, tile: usize) -> [std::ops::Range<usize>; 2] {
        let (first, ends) = ([tile / self.across(), tile % self.across()], [self.window.rows, self.window.cols]);
        [0, 1].map(|axis| first[axis] * self.tile[axis]..ends[axis].min((first[axis] + 1) * self.tile[axis]))
    }

    pub fn window(&self, tile: usize) -> Window {
        let [rows, cols] = self.ranges(tile);
        self.window.part(rows, cols)
    }
}

/// The sums that each block of `Compare` leaves, in its order.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub compared: usize,
    pub padding: usize,
    pub nonzero: usize,
    pub reject_zero: usize,
    pub squared_ulps: f64,
    pub noise: NoiseSums,
    /// For a formula, the sum of each imagined kernel's errors, and then those of their squares.
    pub imagined: Vec<f64>,
}

impl Totals {
    const FIELDS: usize = 10;

    fn add(&mut self, sums: &[f64]) {
        let (own, imagined) = sums.split_at(Self::FIELDS);
        let counts = [&mut self.compared, &mut self.padding, &mut self.nonzero, &mut self.reject_zero];
        counts.into_iter().zip(own).for_each(|(count, &sum)| *count = count.saturating_add(sum as usize));
        self.squared_ulps += own[4];
        let NoiseSums { elements, errors, squares, radii, chance } = &mut self.noise;
        *elements = elements.saturating_add(own[5] as usize);
        [errors, squares, radii, chance].into_iter().zip(&own[6..]).for_each(|(total, sum)| *total += sum);
        self.imagined.resize(imagined.len(), 0.0);
        self.imagined.iter_mut().zip(imagined).for_each(|(total, sum)| *total += sum);
    }
}

pub(crate) struct Survey {
    pub name: &'static str,
    pub(super) len: usize,
    pub(super) regions: Vec<Region>,
    pub totals: Totals,
    /// The spread and the bias, where they do not follow from the totals' noise alone.
    pub stated: Option<Statistics>,
    /// The device bounds it by the op's definition, and the CPU by a tuned reference, which may know a narrower bound.
    pub is_by_definition: bool,
    pub(super) has_products: bool,
    got: Buffer,
    dtype: Dtype,
    format: FloatFormat,
    slack: Slack,
    random: Random,
}

impl Survey {
    /// Declines an output that the device has no rules for.
    pub fn check(name: &str, own: &Comparison) -> Result<FloatFormat, Halt> {
        let format = own.returned(name).and_then(|got| got.dtype().format()).filter(|format| format.bits() > 8);
        format.ok_or_else(|| Halt::declined(format!("`{name}` is not a float of 16 or 32 bits")))
    }

    /// Copies the output to the device. Nothing is compared yet.
    pub fn new(session: &mut Session, name: &'static str, own: &Comparison, screen: &Screen) -> Result<Self, Halt> {
        let (format, tensor) = (Self::check(name, own)?, own.returned(name).expect("it has a format"));
        Ok(Self {
            name,
            len: tensor.len(),
            regions: Vec::new(),
            totals: Totals::default(),
            stated: None,
            is_by_definition: false,
            has_products: false,
            got: session.upload(tensor.bytes())?,
            dtype: tensor.dtype(),
            format,
            slack: own.slack(name),
            random: Random(xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), screen.seed)),
        })
    }

    /// Compares one block of the output with `bounds`, which has an element for each of the block's. It declines as soon
    /// as the device cannot tell whether an element passes.
    pub fn add(
        &mut self,
        session: &mut Session,
        bounds: &Bounds,
        window: Window,
        tile: [usize; 2],
    ) -> Result<(), Halt> {
        Halt::decline_any([(window.len() > u32::MAX as usize, "an output has more than 2^32 elements")])?;
        let mut region = Region { window, tile, needs: Vec::new(), squared_deviations: Vec::new(), sample: Vec::new() };
        let all = self.compare(session, bounds, &region, None, None)?;
        all.totals.chunks(Totals::FIELDS + 2 * bounds.samples).for_each(|sums| self.totals.add(sums));
        (region.needs, region.squared_deviations) = all.figures.as_chunks().0.iter().map(|&[a, b]| (a, b)).unzip();
        if !region.needs.iter().all(|need| need.is_finite()) {
            return Err(Halt::declined(format!("`{}` or its bound has a NaN or an overflow", self.name)));
        }

        let chosen = self.choose(&region);
        let details = self.compare(session, bounds, &region, Some(&chosen), None)?.details;
        for (&index, details) in chosen.iter().zip(details.as_chunks().0.chunks(tile[0] * tile[1])) {
            let own = region.window(index);
            let rows = details.chunks(tile[1]).take(own.rows).flat_map(|row| &row[..own.cols]);
            region.sample.push((index, rows.map(|&[value, radius]| Ball { value, radius }).collect()));
        }
        self.require_planted_error_found(session, bounds, &region)?;
        self.has_products |= bounds.has_products;
        self.regions.push(region);
        Ok(())
    }

    /// The region's part of the tiles that the CPU judges again. The last tile is among them, since it may be ragged.
    fn choose(&self, region: &Region) -> Vec<usize> {
        let (tiles, part) = (region.needs.len(), |all: usize| (all * region.window.len()).div_ceil(self.len));
        let mut by_need: Vec<_> = (0..tiles).collect();
        let closest = part(CLOSEST).min(tiles);
        by_need
            .select_nth_unstable_by(closest - 1, |&a, &b| region.needs[b].total_cmp(&region.needs[a]).then(a.cmp(&b)));
        let picked = (0..part(PICKED)).map(|turn| self.random.below(self.regions.len() * PICKED + turn, tiles));
        let mut chosen: Vec<_> = picked.chain(by_need[..closest].iter().copied()).chain([tiles - 1]).collect();
        chosen.sort_unstable();
        chosen.dedup();
        chosen
    }

    /// A comparison that could not fail would clear anything, so the device is shown one element that must fail.
    fn require_planted_error_found(&self, session: &mut Session, bounds: &Bounds, region: &Region) -> Result<(), Halt> {
        let mut firsts = region.sample.iter().map(|(tile, balls)| (*tile, balls[0]));
        let Some((tile, Ball { value, radius })) = firsts.find(|(_, ball)| ball.is_defined() && ball.value.is_finite())
        else {
            return Ok(());
        };
        let Slack { widen, atol, rtol, ulps } = self.slack;
        let allowed = radius * widen + atol + rtol * value.abs() + (ulps + 1.0) * self.format.ulp(value);
        let [rows, cols] = region.ranges(tile);
        let planted = (rows.start * region.window.cols + cols.start, value + 2.0 * allowed);
        match self.compare(session, bounds, region, Some(&[tile]), Some(planted))?.figures[0] > 1.0 {
            true => Ok(()),
            false => Err(Halt::Disagrees(format!("it passes an error that was planted in `{}`", self.name))),
        }
    }

    /// One launch, over all tiles or over those that are `listed`. `planted` is a place, and what stands in for its element.
    fn compare(
        &self,
        session: &mut Session,
        bounds: &Bounds,
        region: &Region,
        listed: Option<&[usize]>,
        planted: Option<(usize, f64)>,
    ) -> Result<Compared, Halt> {
        let (Region { window, tile, .. }, Bounds { class, generated, samples, words, .. }) = (region, bounds);
        let tiles = listed.map_or(window.rows.div_ceil(tile[0]) * region.across(), <[usize]>::len);
        let kernel = Kernel::new("compare.cu", &format!("Compare<{class}>")).with(*samples, generated);
        session.scoped(|session| {
            let blocks = session.blocks_for((tiles * LANES).next_multiple_of(THREADS));
            let list = listed.map(|listed| session.upload(&args![*listed].0)).transpose()?;
            let details = session.allocate_if::<[f64; 2]>(listed.is_some(), tiles * tile[0] * tile[1])?;
            let figures = session.allocate::<[f32; 2]>(tiles)?;
            let totals = session.allocate::<f64>(blocks * (Totals::FIELDS + 2 * samples))?;
            let got =
                args![self.got.address + self.dtype.bytes(window.start) as u64, window.stride, self.format, self.slack];
            let (place, value) = planted.unwrap_or((usize::MAX, 0.0));
            let tiling = args![window.rows, window.cols, *tile, tiles, list, details, place, value];
            session.launch(&kernel, blocks, args![words.clone().padded(WORDS), got, tiling, figures, totals])?;
            Ok(Compared {
                figures: session.read(figures, f32::from_le_bytes)?,
                totals: if listed.is_none() { session.read(totals, f64::from_le_bytes)? } else { Vec::new() },
                details: details
                    .map(|details| session.read(details, f64::from_le_bytes))
                    .transpose()?
                    .unwrap_or_default(),
            })
        })
    }
}

struct Compared {
    figures: Vec<f32>,
    totals: Vec<f64>,
    details: Vec<f64>,
}
