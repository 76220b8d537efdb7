//! Elementary functions of a [`Ball`], charged at the accuracy that GPU math libraries document.

use std::f64::consts::LOG2_E;

use super::{Ball, UNIT_ROUNDOFF};
use crate::number::elementary::{INTEGER_SHIFTER, exp};
use crate::number::pow2;
use crate::simd::{greater, lesser};

/// CUDA documents 2 ULP for `tanhf` and `rsqrtf`; the half is the rounding of the result.
const LIBRARY_ULPS: f64 = 2.5;
/// The relative error of the `tanh.approx` instruction.
const FAST_TANH_ERROR: f64 = pow2(-11);
/// Nearer than this to its limit, `tanh` rounds to the limit itself with room to spare.
const SATURATED: f64 = pow2(-30);
/// Beyond this, the sigmoid is 0 or 1 to far more than the range of f32.
const FLAT: f64 = 300.0;

/// `1 / (1 + exp(-x))` and one minus it.
#[derive(Clone, Copy, Debug)]
pub struct Sigmoid {
    pub value: Ball,
    pub complement: Ball,
}

/// A power of two that is at least `exp(x)`, for `x` from -600 to 600.
#[inline(always)]
fn above_exp(x: f64) -> f64 {
    f64::from_bits((lesser(x, 600.0) * LOG2_E + INTEGER_SHIFTER).to_bits().wrapping_add(1024) << 52)
}

impl Ball {
    /// Allows `__expf`, which is right to 2 + 1.17|x| ULP. At minus infinity it is exactly zero.
    #[inline(always)]
    pub fn exp(self) -> Self {
        self.exp_given(exp(self.value))
    }

    /// [`Self::exp`] with the exponential of the value at hand. In two loops, they are faster than in one.
    #[inline(always)]
    pub(super) fn exp_given(self, exponential: f64) -> Self {
        let reach = self.radius + 2.0 * UNIT_ROUNDOFF * 1.2 * self.size();
        let value = if self.value < -FLAT { 0.0 } else { exponential };
        let radius = if reach <= 1.0 { value * reach * (1.0 + reach) } else { above_exp(self.value + reach) };
        let radius = if self.value + reach > -FLAT { radius } else { 0.0 };
        Self { value, radius }.within_ulps(2.0).undefined_if(!self.is_defined())
    }

    /// Allows `__logf`, which is right to 3 ULP, and near 1 to an absolute 2^-21.
    pub fn ln(self) -> Self {
        if !self.value.is_finite() {
            return self;
        }
        let (value, least) = (self.value.ln(), self.value - self.radius);
        Self { value, radius: self.radius / least + pow2(-21) }.within_ulps(3.0).undefined_if(least <= 0.0)
    }

    /// For a `self` that no evaluation can make negative. Allows `x * rsqrtf(x)`.
    #[inline(always)]
    pub fn sqrt(self) -> Self {
        let value = self.value.sqrt();
        let radius = lesser(self.radius / value, self.radius.sqrt());
        let radius = lesser(self.radius / (value + greater(value - radius, 0.0)), radius);
        Self { value, radius: if value.is_finite() { radius } else { 0.0 } }
            .within_ulps(LIBRARY_ULPS)
            .undefined_if(!self.is_defined())
    }

    /// The sine and cosine of an exact angle, however large. The approximate instructions are not allowed.
    pub fn sin_cos(angle: f64) -> [Self; 2] {
        <[f64; 2]>::from(angle.sin_cos()).map(|value| Self::exact(value).within_ulps(LIBRARY_ULPS))
    }

    /// The sigmoid as computed from `exp`, or with `fast_math` from the approximate `tanh`.
    #[inline(always)]
    pub fn sigmoid(self, fast_math: bool) -> Sigmoid {
        self.sigmoid_with(if fast_math { FAST_TANH_ERROR } else { 0.0 })
    }

    /// `(1 + tanh(x)) / 2`, which is the sigmoid of `2x` and may be computed either way.
    #[inline(always)]
    pub fn shifted_tanh(self, fast_math: bool) -> Sigmoid {
        let doubled = Self { value: 2.0 * self.value, radius: 2.0 * self.radius };
        doubled.sigmoid_with(if fast_math { FAST_TANH_ERROR } else { 2.0 * UNIT_ROUNDOFF * LIBRARY_ULPS })
    }

    #[inline(always)]
    fn sigmoid_with(self, tanh_error: f64) -> Sigmoid {
        let x = self.clamped(FLAT);
        let decay = exp(-x.value.abs());
        let large = 1.0 / (1.0 + decay);
        let small = decay * large;
        let (value, complement) = if x.value < 0.0 { (small, large) } else { (large, small) };

        // The slope is `large * small`, and changes by at most `exp(r)` over a distance `r`.
        // For a wide ball the exponents are added first, since the slope at its centre may underflow.
        let r = x.radius;
        let inherited =
            if r <= 1.0 { large * small * (r * (1.0 + r)) } else { lesser(above_exp(r - x.value.abs()), 1.0) };
        // `__expf` is right to 2 + 1.17|x| ULP; the addition and an approximate division add 3.
        let by_exp = Self::exact(value).within_ulps(5.0 + 1.2 * greater(-x.value, 0.0)).radius;
        let by_tanh = lesser(large - small, 1.0) * tanh_error / 2.0 + UNIT_ROUNDOFF * value;
        // Next to its limit, `tanh` gives the limit itself. So does a sum with 1 of next to nothing.
        let saturated = ((tanh_error > 0.0) & (small < SATURATED)) | (x.value >= FLAT);
        let own = if saturated { small * (1.0 + FAST_TANH_ERROR) } else { greater(by_tanh, by_exp) };
        let radius = if x.is_defined() { inherited + own } else { f64::INFINITY };
        let radius = if x.value.is_nan() { 0.0 } else { radius };
        Sigmoid { value: Self { value, radius }, complement: Self { value: complement, radius }.within_ulps(0.5) }
    }

    /// `1 / sqrt(self + eps)`, for a `self` that no evaluation can make negative.
    pub fn rsqrt_after_adding(self, eps: f64) -> Self {
        if self.value.is_nan() {
            return self;
        }
        let sum = self + Self::constant(eps);
        let least = (sum.value - sum.radius).max(eps * (1.0 - 2.0 * UNIT_ROUNDOFF)).max(0.0);
        let value = sum.value.sqrt().recip();
        let radius = (least.sqrt().recip() - value).max(value - (sum.value + sum.radius).sqrt().recip());
        Self { value, radius }.within_ulps(LIBRARY_ULPS).undefined_if(!sum.is_defined() || least == 0.0)
    }
}
