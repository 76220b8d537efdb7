//! The right operand of products, which keeps each packed form that they ask for.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use super::kernel::Strips;
use super::{Matrix, Term};
use crate::number::pow2;
use crate::simd::{fold_lanes, greater, vectorised};

/// In f32, the left operand keeps to this range, and the right one is scaled into the next. No product of the two
/// is then subnormal, and no run of them overflows.
pub(super) const LEAST_LEFT: f64 = pow2(-90);
pub(super) const MOST_LEFT: f64 = pow2(48);
const LEAST_RIGHT: f64 = pow2(-36);
const MOST_RIGHT: f64 = pow2(70);

pub struct Factor {
    pub values: Matrix,
    /// By term, and by whether it is transposed.
    packed: [[Packed; 2]; 4],
}

#[derive(Default)]
struct Packed {
    fine: OnceLock<Strips<f64>>,
    /// With what a 1 stands for. There is none if the elements span too many binades.
    coarse: OnceLock<Option<(Strips<f32>, f64)>>,
}

/// A part of a [`Factor`], as a product takes it.
pub struct Right<'a> {
    factor: &'a Factor,
    term: Term,
    transposed: bool,
    pub(super) depth: Range<usize>,
    pub(super) cols: Range<usize>,
}

impl Factor {
    pub fn new(values: Matrix) -> Self {
        Self { values, packed: Default::default() }
    }

    /// These rows as they are.
    pub fn rows(&self, term: Term, rows: Range<usize>) -> Right<'_> {
        Right { factor: self, term, transposed: false, depth: rows, cols: 0..self.values.cols }
    }

    /// These rows as columns.
    pub fn columns(&self, term: Term, rows: Range<usize>) -> Right<'_> {
        Right { factor: self, term, transposed: true, depth: 0..self.values.cols, cols: rows }
    }
}

impl Right<'_> {
    fn packed(&self) -> &Packed {
        &self.factor.packed[self.term as usize][usize::from(self.transposed)]
    }

    fn terms(&self) -> Cow<'_, [f64]> {
        let mut terms = Cow::from(&self.factor.values.data);
        if self.term != Term::Value {
            self.term.apply(terms.to_mut());
        }
        terms
    }

    pub(super) fn fine(&self) -> &Strips<f64> {
        self.packed().fine.get_or_init(|| Strips::new(&self.terms(), self.factor.values.cols, self.transposed, 1.0))
    }

    pub(super) fn coarse(&self) -> Option<&(Strips<f32>, f64)> {
        let pack = || {
            let terms = self.terms();
            let unit = vectorised(
                #[inline(always)]
                || {
                    let largest = greater(fold_lanes(&terms, f64::abs, greater), pow2(-900));
                    let unit = f64::from_bits(largest.to_bits() >> 52 << 52) * (2.0 / MOST_RIGHT);
                    let lost = terms.iter().filter(|term| (**term != 0.0) & (term.abs() < unit * LEAST_RIGHT));
                    (lost.count() == 0).then_some(unit)
                },
            )?;
            Some((Strips::new(&terms, self.factor.values.cols, self.transposed, unit.recip()), unit))
        };
        if self.term == Term::Value { None } else { self.packed().coarse.get_or_init(pack).as_ref() }
    }
}
