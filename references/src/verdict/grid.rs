//! How an output's type rounds.

use crate::FloatFormat;
use crate::number::pow2;
use crate::simd::{greater, lesser};

pub(super) trait Grid: Copy {
    fn round(self, x: f64) -> f64;
    fn ulp(self, x: f64) -> f64;
    fn overflow(self) -> f64;

    /// A distance toward `value` within which everything rounds to `got`, with no tie.
    #[inline(always)]
    fn leeway(self, _got: f64, _value: f64) -> f64 {
        0.0
    }

    /// `value`, or the limit at which the type saturates.
    #[inline(always)]
    fn saturated(self, value: f64) -> f64 {
        lesser(self.overflow(), greater(-self.overflow(), value))
    }
}

impl Grid for FloatFormat {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        FloatFormat::round(&self, x)
    }

    #[inline(always)]
    fn ulp(self, x: f64) -> f64 {
        FloatFormat::ulp(&self, x)
    }

    #[inline(always)]
    fn overflow(self) -> f64 {
        FloatFormat::overflow(&self)
    }

    #[inline(always)]
    fn leeway(self, got: f64, value: f64) -> f64 {
        // Below a power of two, the step is half as large.
        let along = f64::from_bits(value.to_bits() ^ (got.to_bits() & (1 << 63)));
        FloatFormat::ulp(&self, greater(lesser(along, got.abs()), 0.0)) * (0.5 - pow2(-27))
    }
}

/// For a format with no sign. An interval that reaches below zero starts at its least value.
#[derive(Clone, Copy)]
pub(super) struct Unsigned(pub FloatFormat);

impl Grid for Unsigned {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        FloatFormat::round(&self.0, if x < 0.0 { 0.0 } else { x })
    }

    #[inline(always)]
    fn ulp(self, x: f64) -> f64 {
        FloatFormat::ulp(&self.0, x)
    }

    #[inline(always)]
    fn overflow(self) -> f64 {
        FloatFormat::overflow(&self.0)
    }
}

/// For integers, and for values that are moved as they are.
#[derive(Clone, Copy)]
pub(super) struct Unrounded(pub Option<FloatFormat>);

impl Grid for Unrounded {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        x
    }

    #[inline(always)]
    fn ulp(self, x: f64) -> f64 {
        self.0.map_or(1.0, |format| format.ulp(x))
    }

    #[inline(always)]
    fn overflow(self) -> f64 {
        f64::INFINITY
    }
}
