//! Turns the elements that missed their intervals into words: where they lie, and how they are wrong.

use std::fmt;

use super::element::{ComparedElement, SHARE_CAP};
use super::output::{Output, locate, position};
use crate::{Dtype, Fp8Flavour};

/// Fewer misses than this can share a direction or a period by chance.
const ENOUGH_FOR_A_PATTERN: usize = 8;

/// The elements of one output that lie outside their intervals.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub wrong: usize,
    pub elements: usize,
    /// The worst element's place, the value it has, its exact value and the interval it had to lie in.
    pub index: Vec<usize>,
    pub got: f64,
    pub expected: f64,
    pub allowed: [f64; 2],
    /// Such as "only the last 13 columns".
    pub place: Option<String>,
    /// Such as "never written" or "2.0 times the reference".
    pub manner: Option<String>,
    pub groups: Groups,
    /// The largest error among the finite wrong elements, in ULPs of the output at that element.
    pub ulps: f64,
    /// The same elements' largest error, over the largest finite magnitude in the reference.
    pub relative: f64,
}

/// The wrong elements by what they hold. Each is in one group.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Groups {
    /// NaN or infinite.
    pub nan: usize,
    /// They still hold the poison that the output was filled with, or the input that the output updates.
    pub unwritten: usize,
    /// Finite, where the reference is NaN or infinite.
    pub lost_nan: usize,
    pub finite: usize,
    /// All the `finite` ones are zero.
    pub zeroed: bool,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {} elements are wrong", self.wrong, self.elements)?;
        for pattern in [&self.place, &self.manner].into_iter().flatten() {
            write!(f, "; {pattern}")?;
        }
        let [got, expected, low, high] = [self.got, self.expected, self.allowed[0], self.allowed[1]].map(short);
        write!(f, "\nworst at {:?}: got {got}, expected {expected}, allowed [{low}, {high}]", self.index)
    }
}

/// The shortest text that tells f32 values apart.
pub fn short(x: f64) -> String {
    let narrow = x as f32;
    if narrow.is_finite() == x.is_finite() { format!("{narrow:?}") } else { format!("{x:.6e}") }
}

/// Things that can be true of a miss.
#[derive(Clone, Copy)]
enum Pattern {
    Poison,
    Nan,
    Infinite,
    Zero,
    NanLost,
    SignOfZero,
    SignFlipped,
    TowardZero,
    AwayFromZero,
    /// It is finite, and so is its error.
    Finite,
    FiniteZero,
    /// It holds the input that the output updates.
    Unchanged,
    NextValue,
}

const PATTERNS: usize = Pattern::NextValue as usize + 1;

#[derive(Default)]
pub(super) struct WrongElements {
    count: usize,
    worst: Option<ComparedElement>,
    /// For each axis, a bit for each index along it that has a miss.
    touched: Vec<Vec<u64>>,
    patterns: [usize; PATTERNS],
    /// The factors that would explain every miss so far.
    ratios: Option<[f64; 2]>,
    /// The largest finite error, and the largest in ULPs.
    error: f64,
    ulps: f64,
}

impl WrongElements {
    pub fn add(&mut self, output: &Output, miss: ComparedElement) {
        if self.touched.is_empty() {
            self.touched = output.spec.shape.iter().map(|size| vec![0; size.div_ceil(64)]).collect();
        }
        locate(output, miss.index, |axis, index| self.touched[axis][index / 64] |= 1 << (index % 64));

        let ComparedElement { got, expected, reach, ulp, allowed: [low, high], .. } = miss;
        let dtype = output.tensor.dtype();
        let code = output.tensor.code(miss.index);
        let poisoned = code == dtype.poison();
        // The poison of an integer type is a finite number.
        let finite = miss.error.is_finite() && !(poisoned && has_own_poison(dtype));
        if finite {
            (self.error, self.ulps) = (self.error.max(miss.error), self.ulps.max(miss.ulps));
        }
        for (which, holds) in [
            (Pattern::Poison, poisoned),
            (Pattern::Finite, finite),
            (Pattern::FiniteZero, finite && got == 0.0),
            (Pattern::Unchanged, output.before.as_ref().is_some_and(|it| it.code(miss.index) == code)),
            (Pattern::Nan, got.is_nan()),
            (Pattern::Infinite, got.is_infinite()),
            (Pattern::Zero, got == 0.0),
            (Pattern::NanLost, expected.is_nan()),
            (Pattern::SignOfZero, got == 0.0 && low == 0.0),
            (Pattern::SignFlipped, low <= -got && -got <= high),
            (Pattern::TowardZero, got.abs() < expected.abs()),
            (Pattern::AwayFromZero, got.abs() > expected.abs()),
            (Pattern::NextValue, low - 2.0 * ulp < got && got < high + 2.0 * ulp),
        ] {
            self.patterns[which as usize] += usize::from(holds);
        }
        let (ratio, play) = (got / expected, (ulp / 2.0 + reach * (got / expected).abs()) / expected.abs());
        self.narrow(if ratio.is_finite() { [ratio - play, ratio + play] } else { [1.0, -1.0] });
        self.consider(miss);
        self.count += 1;
    }

    pub fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
            return;
        }
        self.count += other.count;
        (self.error, self.ulps) = (self.error.max(other.error), self.ulps.max(other.ulps));
        self.touched
            .iter_mut()
            .flatten()
            .zip(other.touched.iter().flatten())
            .for_each(|(mine, theirs)| *mine |= theirs);
        self.patterns.iter_mut().zip(other.patterns).for_each(|(mine, theirs)| *mine += theirs);
        other.ratios.into_iter().for_each(|ratios| self.narrow(ratios));
        other.worst.into_iter().for_each(|miss| self.consider(miss));
    }

    fn narrow(&mut self, [low, high]: [f64; 2]) {
        self.ratios = Some(self.ratios.map_or([low, high], |[least, most]| [least.max(low), most.min(high)]));
    }

    /// Among equal shares the first element wins, whichever thread found it.
    fn consider(&mut self, miss: ComparedElement) {
        if self.worst.is_none_or(|worst| (miss.share, worst.index) > (worst.share, miss.index)) {
            self.worst = Some(miss);
        }
    }

    fn groups(&self, dtype: Dtype) -> Groups {
        let [poisoned, nan, infinite, finite] = [Pattern::Poison, Pattern::Nan, Pattern::Infinite, Pattern::Finite]
            .map(|which| self.patterns[which as usize]);
        if poisoned == self.count || self.patterns[Pattern::Unchanged as usize] == self.count {
            return Groups { unwritten: self.count, ..Groups::default() };
        }
        let zeroed = finite > 0 && self.patterns[Pattern::FiniteZero as usize] == finite;
        let unwritten = if has_own_poison(dtype) { poisoned } else { 0 };
        let nan = nan + infinite - if dtype.format().is_some() { unwritten } else { 0 };
        Groups { nan, unwritten, lost_nan: self.count - nan - unwritten - finite, finite, zeroed }
    }

    /// `largest` is the largest finite magnitude in the reference.
    pub fn describe(&self, output: &Output, largest: f64) -> Mismatch {
        let groups = self.groups(output.tensor.dtype());
        let [error, ulps] = if groups.finite > 0 { [self.error, self.ulps] } else { [0.0; 2] };
        let worst = self.worst.expect("misses are made by adding one");
        let axes = output.spec.axes.iter().zip(&output.spec.shape).zip(&self.touched);
        let places: Vec<_> = axes.filter_map(|((noun, &size), bits)| place(noun, size, bits, self.count)).collect();
        Mismatch {
            wrong: self.count,
            elements: output.tensor.len(),
            index: position(output, worst.index),
            got: worst.got,
            expected: worst.expected,
            allowed: worst.allowed,
            place: (!places.is_empty()).then(|| format!("only {}", places.join(" and "))),
            groups,
            ulps,
            relative: if error > 0.0 { (error / largest).min(SHARE_CAP) } else { 0.0 },
            manner: self.manner(output.tensor.dtype()),
        }
    }

    fn manner(&self, dtype: Dtype) -> Option<String> {
        let all = |which: Pattern| self.patterns[which as usize] == self.count;
        let many = self.count >= ENOUGH_FOR_A_PATTERN;
        let poisoned = self.patterns[Pattern::Poison as usize];
        let text = match () {
            // The one NaN of FNUZ is its poison too.
            () if all(Pattern::Poison) && dtype.fp8_flavour() == Some(Fp8Flavour::Fnuz) => "NaN or never written",
            () if all(Pattern::Poison) && dtype.bits() >= 8 => "never written",
            () if poisoned > 0 && dtype.bits() > 8 => return Some(format!("{poisoned} of them never written")),
            () if all(Pattern::Unchanged) => "never updated",
            () if all(Pattern::Nan) => "NaN",
            () if all(Pattern::Infinite) => "infinite",
            () if all(Pattern::NanLost) => "a number where NaN is due",
            () if all(Pattern::SignOfZero) => "zero with the wrong sign",
            () if all(Pattern::Zero) => "zero",
            () if all(Pattern::SignFlipped) => "the sign is flipped",
            () if all(Pattern::NextValue) && many && all(Pattern::TowardZero) => "all toward zero, by one step",
            () if all(Pattern::NextValue) && many && all(Pattern::AwayFromZero) => "all away from zero, by one step",
            () if all(Pattern::NextValue) => "off by one step",
            () => match self.ratios {
                Some([low, high]) if low <= high && (high - low).is_finite() && (many || self.count == 1) => {
                    return Some(format!("{:?} times the reference", simplest(low, high)));
                }
                _ if many && all(Pattern::TowardZero) => "all toward zero",
                _ if many && all(Pattern::AwayFromZero) => "all away from zero",
                _ => return None,
            },
        };
        Some(text.to_owned())
    }
}

/// Whether no kernel computes the poison of this type. Types of 8 bits or fewer have no code to spare.
fn has_own_poison(dtype: Dtype) -> bool {
    dtype.bits() > 8
}

/// The number in `low..=high` with the fewest digits.
fn simplest(low: f64, high: f64) -> f64 {
    let middle = (low + high) / 2.0;
    let mut candidates = (0..8).filter_map(|digits| format!("{middle:.digits$e}").parse().ok());
    candidates.find(|x| (low..=high).contains(x)).unwrap_or(middle)
}

/// The part of an axis that the misses keep to, if they keep to one.
fn place(noun: &str, size: usize, bits: &[u64], misses: usize) -> Option<String> {
    let nouns = match noun.strip_suffix('y') {
        Some(stem) if stem.ends_with('r') => format!("{stem}ies"),
        _ if noun.ends_with("ch") || noun.ends_with('s') => format!("{noun}es"),
        _ => format!("{noun}s"),
    };
    let touched: Vec<usize> = (0..size).filter(|i| bits[i / 64] >> (i % 64) & 1 == 1).collect();
    let (&first, &last) = (touched.first()?, touched.last()?);
    let span = last - first + 1;
    // A few scattered misses always keep to a few rows and columns, which says nothing.
    if touched.len() == size || (misses > 1 && misses == touched.len() && misses < 4 && span > misses) {
        return None;
    }
    if span == 1 {
        return Some(if last + 1 == size { format!("the last {noun} ({last})") } else { format!("{noun} {first}") });
    }
    if span < size && (span == touched.len() || (span * 2 <= size && misses >= ENOUGH_FOR_A_PATTERN)) {
        return Some(match (first, size - 1 - last) {
            (_, 0) => format!("the last {span} {nouns}"),
            (0, _) => format!("the first {span} {nouns}"),
            _ => format!("{nouns} {first} to {last}"),
        });
    }
    // Of the periods within which the misses keep to one part, the one least likely by chance.
    let by_period = (1..=12).map(|power| 1usize << power).filter(|&period| period < span).map(|period| {
        let offsets = touched.iter().map(|index| index % period);
        let (low, high) = offsets.fold((period, 0), |(low, high), offset| (low.min(offset), high.max(offset)));
        ((high - low + 1) as f64 / period as f64, period, low, high)
    });
    let narrowest = by_period.min_by(|a, b| a.0.total_cmp(&b.0));
    match narrowest.filter(|&(part, ..)| part <= 0.5 && part.powf(touched.len() as f64 - 1.0) < 1e-3) {
        Some((_, period, low, high)) if low == high => Some(format!("{noun} {low} of every {period}")),
        Some((_, period, low, high)) => Some(format!("{nouns} {low} to {high} of every {period}")),
        None if touched.len() > 4 => None,
        None => Some(format!("{nouns} {}", touched.iter().map(usize::to_string).collect::<Vec<_>>().join(", "))),
    }
}
