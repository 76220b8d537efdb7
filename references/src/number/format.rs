//! One table-driven codec for every float format. It rounds from f64 in a single step.

use crate::simd::{greater, lesser};

const F64_EXPONENT: u64 = 0x7FF << 52;

/// 2 to the power `exponent`, for exponents of normal f64 values.
pub(crate) const fn pow2(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// Exact, and far faster than a division.
#[inline(always)]
pub(crate) fn reciprocal_of_pow2(power: f64) -> f64 {
    f64::from_bits(2 * 1f64.to_bits() - power.to_bits())
}

/// What a format spends its odd codes on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Specials {
    /// The top exponent holds the infinities and NaNs.
    Ieee,
    /// No infinity; all ones is NaN.
    TopNan,
    /// No infinity and no -0, whose code is NaN.
    NegativeZeroNan,
    /// No sign, no zero and no subnormals; all ones is NaN.
    ExponentOnly,
    /// Every code is a number.
    None,
}

/// A binary float format. Those of 8 bits or fewer saturate; wider ones overflow to infinity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FloatFormat {
    bits: u32,
    fraction_bits: u32,
    /// The exponent of the least normal value.
    least_exponent: i32,
    max: f64,
    specials: Specials,
}

impl FloatFormat {
    pub const F32: Self = Self::new(32, 23, -126, f32::MAX as f64, Specials::Ieee);
    pub const F16: Self = Self::new(16, 10, -14, 65504.0, Specials::Ieee);
    pub const BF16: Self = Self::new(16, 7, -126, 255.0 * pow2(120), Specials::Ieee);
    pub const TF32: Self = Self::F16.with_range_of_f32();
    pub const E4M3_OCP: Self = Self::new(8, 3, -6, 448.0, Specials::TopNan);
    pub const E5M2_OCP: Self = Self::new(8, 2, -14, 57344.0, Specials::Ieee);
    pub const E4M3_FNUZ: Self = Self::new(8, 3, -7, 240.0, Specials::NegativeZeroNan);
    pub const E5M2_FNUZ: Self = Self::new(8, 2, -15, 57344.0, Specials::NegativeZeroNan);
    pub const E8M0: Self = Self::new(8, 0, -127, pow2(127), Specials::ExponentOnly);
    pub const E2M1: Self = Self::new(4, 1, 0, 6.0, Specials::None);

    const fn new(bits: u32, fraction_bits: u32, least_exponent: i32, max: f64, specials: Specials) -> Self {
        Self { bits, fraction_bits, least_exponent, max, specials }
    }

    /// The same precision with an 8-bit exponent, which is what a well-chosen scale gives a narrow format.
    pub const fn with_range_of_f32(self) -> Self {
        let max = (2.0 - pow2(-(self.fraction_bits as i32))) * pow2(127);
        Self::new(9 + self.fraction_bits, self.fraction_bits, -126, max, Specials::Ieee)
    }

    /// The fields of `Format` in `kernels/numbers.h`, but for its maximum.
    pub(crate) fn fields(&self) -> [i64; 4] {
        [self.bits.into(), self.fraction_bits.into(), self.least_exponent.into(), self.specials as i64]
    }

    pub(crate) fn has_infinity(&self) -> bool {
        self.specials == Specials::Ieee
    }

    pub const fn bits(&self) -> u32 {
        self.bits
    }

    pub const fn fraction_bits(&self) -> u32 {
        self.fraction_bits
    }

    /// The largest finite value.
    pub const fn max(&self) -> f64 {
        self.max
    }

    pub const fn least_normal(&self) -> f64 {
        pow2(self.least_exponent)
    }

    /// What a magnitude beyond [`Self::max`] becomes.
    #[inline(always)]
    pub(crate) const fn overflow(&self) -> f64 {
        if self.bits <= 8 { self.max } else { f64::INFINITY }
    }

    /// Whether producers agree on the sign of a zero. For E2M1 they do not.
    pub(crate) fn keeps_sign_of_zero(&self) -> bool {
        matches!(self.specials, Specials::Ieee | Specials::TopNan)
    }

    /// The distance between neighbouring values around `x`.
    #[inline(always)]
    pub fn ulp(&self, x: f64) -> f64 {
        let binade = f64::from_bits(lesser(x.abs(), self.max).to_bits() & F64_EXPONENT);
        greater(binade, self.least_normal()) * pow2(-(self.fraction_bits as i32))
    }

    /// The nearest value of this format, ties to even. E8M0 drops the sign, and its ties go up.
    #[inline(always)]
    pub fn round(&self, x: f64) -> f64 {
        // Adding 2^52 ULPs pushes everything below one ULP out of an f64.
        let shifter = self.ulp(x) * pow2(52);
        let near = (x.abs() + shifter) - shifter;
        let near = if near > self.max { self.overflow() } else { near };
        let unsigned = self.specials == Specials::ExponentOnly;
        if unsigned { greater(self.least_normal(), near) } else { near.copysign(x) }
    }

    /// The code of [`Self::round`]. A format with no NaN encodes one as its maximum, as hardware does.
    #[inline(always)]
    pub fn encode(&self, x: f64) -> u32 {
        let near = self.round(x);
        let sign_bit = 1u64 << (self.bits - 1);
        let ulp = self.ulp(near);
        let shifter = ulp * pow2(52);
        let significand = (lesser(near.abs(), self.max) + shifter).to_bits() - shifter.to_bits();
        let binade = (ulp.to_bits() - self.ulp(0.0).to_bits()) >> 52;
        let magnitude = significand + (binade << self.fraction_bits) + u64::from(near.is_infinite());
        let sign = if near.is_sign_negative() { sign_bit } else { 0 };
        let code = match self.specials {
            Specials::NegativeZeroNan if x.is_nan() => sign_bit,
            Specials::NegativeZeroNan if magnitude == 0 => 0,
            Specials::ExponentOnly if x.is_nan() => 0xFF,
            Specials::ExponentOnly => magnitude - 1,
            _ if x.is_nan() => sign_bit - 1,
            _ => sign | magnitude,
        };
        code as u32
    }

    pub fn decode(&self, code: u32) -> f64 {
        if self.specials == Specials::ExponentOnly {
            return if code == 0xFF { f64::NAN } else { pow2(code as i32 + self.least_exponent) };
        }
        let sign_bit = 1 << (self.bits - 1);
        let (exponent, fraction) = ((code % sign_bit) >> self.fraction_bits, code % (1 << self.fraction_bits));
        let significand = fraction + (u32::from(exponent > 0) << self.fraction_bits);
        let scale = exponent.max(1) as i32 - 1 + self.least_exponent - self.fraction_bits as i32;
        let magnitude = match f64::from(significand) * pow2(scale) {
            _ if self.specials == Specials::NegativeZeroNan && code == sign_bit => f64::NAN,
            finite if finite <= self.max => finite,
            _ if self.specials == Specials::Ieee && fraction == 0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if code & sign_bit == 0 { magnitude } else { -magnitude }
    }
}
