//! The budget of a sum taken in f32, in any order.

use super::ball::{EXACT_INTEGERS, is_integer};
use super::{Ball, TINY, Tile, UNIT_ROUNDOFF, spans};
use crate::simd::{count, finite_size, lesser, sums_of_pairs, vectorised};

/// The terms of one sum, as far as its budget depends on them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    /// How many terms there will be in all.
    length: usize,
    total: f64,
    /// The sum of the finite terms' magnitudes.
    size: f64,
    radius: f64,
    /// Some term is not an integer.
    has_fraction: bool,
    /// Terms that equal the one before and have enough bits to be rounded when added.
    repeats: f64,
}

impl Sum {
    pub fn new(length: usize) -> Self {
        Self { length, ..Self::default() }
    }

    /// From sums over the terms that were taken elsewhere. `equal` is the part that repeat their predecessor.
    #[inline(always)]
    pub(crate) fn summarised(length: usize, total: f64, size: f64, integers: bool, equal: f64) -> Self {
        Self { length, total, size, radius: 0.0, has_fraction: !integers, repeats: equal * length as f64 }
    }

    pub fn of(length: usize, term: impl Fn(usize) -> Ball) -> Self {
        Self::over(length, |start, len| Tile::from_fn(len, |i| term(start + i)))
    }

    /// The sum of the tiles that `terms(start, len)` gives for `0..length`.
    pub fn over(length: usize, terms: impl Fn(usize, usize) -> Tile) -> Self {
        let mut sum = Self::new(length);
        spans(0..length).for_each(|(start, len)| sum.add(&terms(start, len)));
        sum
    }

    /// Element by element, the sum of a few tiles in any order. With none it is zero.
    pub fn of_tiles(len: usize, tiles: impl Iterator<Item = Tile>) -> Tile {
        let zeros = || Tile::from_fn(len, |_| Ball::exact(0.0));
        let (mut total, mut sizes, mut count) = (zeros(), zeros(), 0usize);
        for tile in tiles {
            total =
                total.zip(&tile, |sum, term| Ball { value: sum.value + term.value, radius: sum.radius + term.radius });
            // The magnitudes, with the count of terms that are no integers in the radius's place.
            sizes = sizes.zip(&tile, |sum, term| Ball {
                value: sum.value + finite_size(term.value),
                radius: sum.radius + if is_integer(term.value) { 0.0 } else { 1.0 },
            });
            count += 1;
        }
        // So few roundings are charged in full.
        let roundings = count.saturating_sub(1) as f64;
        total.zip(
            &sizes,
            #[inline(always)]
            move |total, Ball { value: size, radius: fractions }| {
                let exact = (total.radius == 0.0) & (fractions == 0.0) & (size < EXACT_INTEGERS);
                let largest_partial = (size + finite_size(total.value)) / 2.0;
                let rounding = roundings * UNIT_ROUNDOFF * largest_partial + lesser(size, 2.0 * count as f64 * TINY);
                Ball { value: total.value, radius: if exact { 0.0 } else { total.radius + rounding } }
                    .undefined_if(!total.value.is_nan() & (size > f64::from(f32::MAX)))
            },
        )
    }

    pub fn add(&mut self, terms: &Tile) {
        let (values, mask) = (terms.values(), rounding_bits(self.length));
        vectorised(
            #[inline(always)]
            || {
                let [total, size, radius] = sums_of_pairs(values, terms.radii(), |a, b| [a, finite_size(a), b]);
                self.total += total;
                self.size += size;
                self.radius += radius;
                self.has_fraction = self.has_fraction || count(values, |value| !is_integer(value)) > 0;
                let pairs = values.iter().skip(1).zip(values);
                self.repeats += pairs.filter(|&(&value, &before)| is_repeat(value, before, mask)).count() as f64;
            },
        );
    }

    /// Takes in the terms of `part`. The length stays this sum's own.
    pub fn merge(self, part: Self) -> Self {
        Self {
            length: self.length,
            total: self.total + part.total,
            size: self.size + part.size,
            radius: self.radius + part.radius,
            has_fraction: self.has_fraction || part.has_fraction,
            repeats: self.repeats + part.repeats,
        }
    }

    /// The sum. It is exact if the terms are exact integers whose every partial sum f32 holds.
    #[inline(always)]
    pub fn total(&self) -> Ball {
        let exact = self.radius == 0.0 && !self.has_fraction && self.size < EXACT_INTEGERS;
        if exact { Ball::exact(self.total) } else { self.rounded_total() }
    }

    /// The mean. It is never exact, because a running mean rounds even on integers.
    pub fn mean(&self) -> Ball {
        self.rounded_total() / self.length as f64
    }

    #[inline(always)]
    fn rounded_total(&self) -> Ball {
        let length = self.length as f64;
        // No order reaches beyond the sum of the terms of one sign.
        let largest_partial = (self.size + finite_size(self.total)) / 2.0;
        // Independent roundings add up like a random walk; those of equal terms add up in a line.
        let roundings = 2.0 * length.sqrt() + self.repeats / 2.0;
        let flushed = self.size.min(length * TINY);
        let radius = self.radius + roundings * UNIT_ROUNDOFF * largest_partial + flushed;
        let may_overflow = !self.total.is_nan() && self.size > f64::from(f32::MAX);
        Ball { value: self.total, radius }.undefined_if(may_overflow)
    }
}

/// The bits of an f64 term that f32 may lose once `length` such terms have been added.
pub(crate) fn rounding_bits(length: usize) -> u64 {
    let growth = length.next_power_of_two().ilog2();
    (1 << (52 - 23u32.saturating_sub(growth))) - 1
}

#[inline(always)]
fn is_repeat(value: f64, before: f64, rounding_bits: u64) -> bool {
    (value == before) & (value.to_bits() & rounding_bits != 0)
}

/// One [`Sum`] per column, fed a row at a time.
pub struct ColumnSums {
    rows: usize,
    total: Vec<f64>,
    size: Vec<f64>,
    radius: Vec<f64>,
    fractions: Vec<f64>,
    repeats: Vec<f64>,
    previous: Vec<f64>,
}

impl ColumnSums {
    /// `rows` is the length of the whole sums, also where this holds only a band of them.
    pub fn new(rows: usize, cols: usize) -> Self {
        let [total, size, radius, fractions, repeats, previous] = std::array::from_fn(|_| vec![0.0; cols]);
        Self { rows, total, size, radius, fractions, repeats, previous }
    }

    /// Adds one term to each of the columns from `col` on.
    pub fn add(&mut self, col: usize, terms: &Tile) {
        let (values, mask) = (terms.values(), rounding_bits(self.rows));
        vectorised(
            #[inline(always)]
            || {
                self.total[col..].iter_mut().zip(values).for_each(|(sum, &value)| *sum += value);
                self.size[col..].iter_mut().zip(values).for_each(|(sum, &value)| *sum += finite_size(value));
                self.radius[col..].iter_mut().zip(terms.radii()).for_each(|(sum, &radius)| *sum += radius);
                for (count, &value) in self.fractions[col..].iter_mut().zip(values) {
                    *count += if is_integer(value) { 0.0 } else { 1.0 };
                }
                for ((count, before), &value) in
                    self.repeats[col..].iter_mut().zip(&mut self.previous[col..]).zip(values)
                {
                    *count += if is_repeat(value, *before, mask) { 1.0 } else { 0.0 };
                    *before = value;
                }
            },
        );
    }

    pub fn merge(mut self, other: Self) -> Self {
        for (mine, theirs) in [
            (&mut self.total, other.total),
            (&mut self.size, other.size),
            (&mut self.radius, other.radius),
            (&mut self.fractions, other.fractions),
            (&mut self.repeats, other.repeats),
        ] {
            mine.iter_mut().zip(theirs).for_each(|(sum, part)| *sum += part);
        }
        self
    }

    pub fn total(&self, col: usize) -> Ball {
        let (total, size, radius) = (self.total[col], self.size[col], self.radius[col]);
        Sum {
            length: self.rows,
            total,
            size,
            radius,
            has_fraction: self.fractions[col] > 0.0,
            repeats: self.repeats[col],
        }
        .total()
    }
}
