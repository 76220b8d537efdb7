//! Elementary functions of a [`Ball`], charged at the accuracy that GPU math libraries document.
//! Each takes any ball: wide, negative, infinite, NaN or undefined.

use std::f64::consts::{FRAC_2_SQRT_PI, LOG2_E, PI};

use super::{Ball, UNIT_ROUNDOFF};
use crate::number::elementary::{INTEGER_SHIFTER, exp};
use crate::number::pow2;
use crate::simd::{finite_size, greater, lesser};

/// CUDA documents 2 ULP for `tanhf` and `rsqrtf`; the half is the rounding of the result.
const LIBRARY_ULPS: f64 = 2.5;
/// The relative error of the `tanh.approx` instruction.
const FAST_TANH_ERROR: f64 = pow2(-11);
/// The absolute error of the usual polynomial for `erf`: 1.5e-7 in exact arithmetic, and about 5e-7 when it is evaluated in f32.
const POLYNOMIAL_ERF_ERROR: f64 = 6e-7;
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

    /// `exp(self) - 1`, with no loss near zero.
    pub fn exp_m1(self) -> Self {
        let inherited = (self.value + self.radius).exp() * -(-self.radius).exp_m1();
        self.giving(self.value.exp_m1(), inherited).within_ulps(LIBRARY_ULPS + 1.2 * self.value.clamp(0.0, FLAT))
    }

    /// Allows `__logf`, which is right to 3 ULP, and near 1 to an absolute 2^-21. Undefined if `self` may be on either
    /// side of zero.
    pub fn ln(self) -> Self {
        let inherited = self.radius / (self.value - self.radius);
        self.giving(self.value.ln(), inherited + pow2(-21)).within_ulps(3.0).undefined_if(self.may_cross(0.0))
    }

    /// `ln(1 + self)`, with no loss near zero.
    pub fn ln_1p(self) -> Self {
        let inherited = self.radius / (1.0 + self.value - self.radius);
        self.giving(self.value.ln_1p(), inherited).within_ulps(3.0).undefined_if(self.may_cross(-1.0))
    }

    /// Allows `x * rsqrtf(x)`. An argument that may be on either side of zero is taken not to be negative.
    #[inline(always)]
    pub fn sqrt(self) -> Self {
        let value = if (self.value < 0.0) & self.may_cross(0.0) { 0.0 } else { self.value.sqrt() };
        let radius = lesser(self.radius / value, self.radius.sqrt());
        let radius = lesser(self.radius / (value + greater(value - radius, 0.0)), radius);
        self.giving(value, radius).within_ulps(LIBRARY_ULPS)
    }

    /// `1 / sqrt(self)`. Undefined if `self` may be on either side of zero.
    #[inline(always)]
    pub fn rsqrt(self) -> Self {
        let (value, least) = (self.value.sqrt().recip(), self.value - self.radius);
        let inherited = if self.value.is_finite() { value * self.radius / (2.0 * least) } else { 0.0 };
        self.giving(value, inherited).within_ulps(LIBRARY_ULPS).undefined_if(self.may_cross(0.0))
    }

    /// Allows `__powf`, which is `exp2(exponent * log2(self))`.
    pub fn pow(self, exponent: Self) -> Self {
        let value = self.value.powf(exponent.value);
        // The power is monotonic in each argument, except around a base of zero, where its size is least.
        let ends = |ball: Self| [ball.value - ball.radius, ball.value + ball.radius];
        let corners = ends(self).into_iter().flat_map(|base| ends(exponent).map(|exponent| base.powf(exponent)));
        let inherited = corners.fold(0.0, |most, corner| greater((corner - value).abs(), most));
        let inherited = if self.may_cross(0.0) { greater(value.abs(), inherited) } else { inherited };
        let ulps = 4.0 + 2.0 * finite_size(value.abs().ln());
        let has_pole = self.may_cross(0.0) & ((exponent.value < 0.0) | value.is_nan());
        self.giving(value, inherited).within_ulps(ulps).undefined_if(has_pole | !exponent.is_defined())
    }

    /// The sine and the cosine of an angle of any size. The approximate instructions are not allowed.
    pub fn sin_cos(self) -> [Self; 2] {
        let (sin, cos) = self.value.sin_cos();
        let inherited = |slope: f64| lesser(self.radius * (slope.abs() + self.radius / 2.0), 2.0);
        [(sin, cos), (cos, sin)].map(|(value, slope)| self.giving(value, inherited(slope)).within_ulps(LIBRARY_ULPS))
    }

    pub fn atan(self) -> Self {
        let inherited = lesser(self.radius / (1.0 + self.least_size().powi(2)), PI);
        self.giving(self.value.atan(), inherited).within_ulps(LIBRARY_ULPS)
    }

    /// With `fast_math`, it may come from the approximate instruction.
    pub fn tanh(self, fast_math: bool) -> Self {
        // The slope, 1 / cosh^2, is steepest at the end that is nearest to zero.
        let decay = exp(-2.0 * self.least_size());
        let inherited = lesser(self.radius * 4.0 * decay / (1.0 + decay).powi(2), 2.0);
        let ulps = if fast_math { FAST_TANH_ERROR / (2.0 * UNIT_ROUNDOFF) } else { LIBRARY_ULPS };
        self.giving(self.value.tanh(), inherited).within_ulps(ulps)
    }

    /// Allows the polynomial of Abramowitz and Stegun, which vectorised CPU libraries use.
    pub fn erf(self) -> Self {
        let inherited = lesser(self.radius * FRAC_2_SQRT_PI * exp(-self.least_size().powi(2)), 2.0);
        self.giving(libm::erf(self.value), inherited + POLYNOMIAL_ERF_ERROR).within_ulps(LIBRARY_ULPS)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self { value: self.value.abs(), radius: self.radius }
    }

    /// The larger of the two, or NaN if either is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        let value = if other.value.is_nan() { other.value } else { greater(other.value, self.value) };
        let radius = greater(self.reach_above(value), other.reach_above(value));
        self.giving(value, radius).undefined_if(!other.is_defined())
    }

    /// The smaller of the two, or NaN if either is NaN.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        -(-self).max(-other)
    }

    /// How far above `level` this may lie. It is negative if this is surely below.
    #[inline(always)]
    pub(crate) fn reach_above(self, level: f64) -> f64 {
        self.radius - (level - self.value)
    }

    /// Whether rounding errors can put this on either side of `level`.
    #[inline(always)]
    pub(crate) fn may_cross(self, level: f64) -> bool {
        (self.radius > 0.0) & ((self.value - level).abs() <= self.radius)
    }

    /// The smallest magnitude in the ball.
    #[inline(always)]
    fn least_size(self) -> f64 {
        greater(self.value.abs() - self.radius, 0.0)
    }

    /// A function's result for this argument. A NaN or an infinity is matched as such, so it needs no radius.
    #[inline(always)]
    fn giving(self, value: f64, radius: f64) -> Self {
        Self { value, radius: if value.is_finite() { radius } else { 0.0 } }.undefined_if(!self.is_defined())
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
