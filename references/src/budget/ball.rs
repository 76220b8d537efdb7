//! An exact value with the distance that correct f32 arithmetic can stray from it.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::FloatFormat;
use crate::number::elementary::INTEGER_SHIFTER;
use crate::number::pow2;
use crate::simd::lesser;

/// The relative error of one f32 rounding.
pub const UNIT_ROUNDOFF: f64 = pow2(-24);
/// Anything smaller may be flushed to zero.
pub const TINY: f64 = pow2(-126);
/// f32 holds every integer below this.
pub(super) const EXACT_INTEGERS: f64 = pow2(24);

/// Every correct f32 evaluation lies within `radius` of `value`.
///
/// Each operator charges one f32 rounding. A value that is NaN or infinite must be matched as such.
/// A radius that is not finite means [`Ball::UNDEFINED`], and spreads to whatever depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ball {
    pub value: f64,
    pub radius: f64,
}

impl Ball {
    /// Correct implementations disagree here, so any result passes. Verdicts count such elements.
    pub const UNDEFINED: Self = Self { value: 0.0, radius: f64::INFINITY };

    #[inline(always)]
    pub const fn exact(value: f64) -> Self {
        Self { value, radius: 0.0 }
    }

    /// A real number that kernels hold as an f32.
    #[inline(always)]
    pub const fn constant(value: f64) -> Self {
        Self { value, radius: UNIT_ROUNDOFF * value.abs() }
    }

    /// A parameter that kernels use as it is or rounded to f32. It is exact if f32 holds it.
    pub fn parameter(value: f64) -> Self {
        Self { value, radius: (f64::from(value as f32) - value).abs() }.or_flushed()
    }

    /// An input of a kernel that may be built to read subnormal f32 operands as zero. What such an
    /// operand is multiplied by scales the loss, so flushing results alone does not cover it.
    #[inline(always)]
    pub fn or_flushed(self) -> Self {
        let size = self.value.abs();
        Self { value: self.value, radius: self.radius + if size < TINY { size } else { 0.0 } }
    }

    /// Whether this is finite, but f32 may not hold it.
    #[inline(always)]
    pub fn may_overflow(self) -> bool {
        self.value.is_finite() & (self.value.abs() + self.radius > f64::from(f32::MAX))
    }

    /// The smallest ball that holds `low..=high`.
    pub fn spanning(low: f64, high: f64) -> Self {
        if low == high { Self::exact(low) } else { Self { value: (low + high) / 2.0, radius: (high - low) / 2.0 } }
    }

    /// The smallest ball that holds both.
    pub fn hull(self, other: Self) -> Self {
        let low = (self.value - self.radius).min(other.value - other.radius);
        Self::between(low, (self.value + self.radius).max(other.value + other.radius), self)
            .undefined_if(!other.is_defined())
    }

    /// Whatever this may become when it is stored in `format`.
    pub fn rounded_to(self, format: FloatFormat) -> Self {
        Self::between(format.round(self.value - self.radius), format.round(self.value + self.radius), self)
    }

    /// [`Self::spanning`] for ends that came from `origin`, and may be NaN or infinite.
    fn between(low: f64, high: f64, origin: Self) -> Self {
        if origin.value.is_nan() { origin } else { Self::spanning(low, high).undefined_if(!origin.is_defined()) }
    }

    #[inline(always)]
    pub fn is_defined(self) -> bool {
        self.radius < f64::INFINITY
    }

    #[inline(always)]
    pub fn undefined_if(self, condition: bool) -> Self {
        Self { value: self.value, radius: if condition { f64::INFINITY } else { self.radius } }
    }

    /// `|value|`, capped far beyond f32's range so that an infinity or a NaN leaves radii finite.
    #[inline(always)]
    pub(crate) fn size(self) -> f64 {
        lesser(self.value.abs(), pow2(260))
    }

    /// Charges an operation that is right to `ulps` units in the last place, and may flush to zero.
    #[inline(always)]
    pub fn within_ulps(self, ulps: f64) -> Self {
        let largest = self.size() + self.radius;
        Self { value: self.value, radius: self.radius + 2.0 * UNIT_ROUNDOFF * ulps * largest + lesser(largest, TINY) }
    }

    /// Charges one rounding, unless exact operands gave an integer that f32 holds.
    #[inline(always)]
    pub(crate) fn rounded(self) -> Self {
        let exact = (self.radius == 0.0) & is_integer(self.value) & (self.value.abs() < EXACT_INTEGERS);
        Self { value: self.value, radius: if exact { 0.0 } else { self.within_ulps(0.5).radius } }
    }

    /// The product, where `self` is an intermediate result. It is undefined if `self` overflowed f32,
    /// or if `factor` is infinite and `self` may have rounded to zero.
    #[inline(always)]
    pub fn then_times(self, factor: Self) -> Self {
        let may_vanish = (self.radius > 0.0) & (self.value.abs() <= self.radius);
        (self * factor).undefined_if(self.may_overflow() | (may_vanish & factor.value.is_infinite()))
    }

    /// Replaces a ball that lies wholly beyond `±limit` by that limit, for functions that are flat there.
    #[inline(always)]
    pub fn clamped(self, limit: f64) -> Self {
        let beyond = self.value.abs() - self.radius > limit;
        Self {
            value: if beyond { limit.copysign(self.value) } else { self.value },
            radius: if beyond { 0.0 } else { self.radius },
        }
    }
}

#[inline(always)]
pub(super) fn is_integer(value: f64) -> bool {
    (value + INTEGER_SHIFTER) - INTEGER_SHIFTER == value
}

impl Neg for Ball {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self { value: -self.value, radius: self.radius }
    }
}

impl Add for Ball {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, radius: self.radius + other.radius }.rounded()
    }
}

impl Sub for Ball {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Ball {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let radius = self.size() * other.radius + (other.size() + other.radius) * self.radius;
        Self { value: self.value * other.value, radius }.rounded()
    }
}

/// Division by an exact number. It may be a multiplication by an approximate reciprocal.
impl Div<f64> for Ball {
    type Output = Self;

    #[inline(always)]
    fn div(self, divisor: f64) -> Self {
        Self { value: self.value / divisor, radius: self.radius / divisor.abs() }.within_ulps(2.5)
    }
}

/// Undefined where the divisor may be zero.
impl Div for Ball {
    type Output = Self;

    #[inline(always)]
    fn div(self, divisor: Self) -> Self {
        let (quotient, least) = (Self::exact(self.value / divisor.value), divisor.value.abs() - divisor.radius);
        let radius = (self.radius + quotient.size() * divisor.radius) / least;
        Self { value: quotient.value, radius: if divisor.value.is_finite() { radius } else { 0.0 } }
            .within_ulps(2.5)
            .undefined_if((least <= 0.0) | !self.is_defined() | !divisor.is_defined())
    }
}
