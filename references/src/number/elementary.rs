//! `exp` and `ln` without branches or library calls, so that they vectorise and give the same bits
//! on every host. Both are right to about 1e-13, a million times finer than f32.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use super::pow2;
use crate::simd::{greater, lesser};

/// Adding this rounds to an integer, and leaves that integer in the low bits.
pub(crate) const INTEGER_SHIFTER: f64 = 1.5 * pow2(52);

/// Arguments are clamped to ±700, beyond which f32 has long been zero or infinite.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    let x = lesser(700.0, greater(-700.0, x));
    let shifted = x * LOG2_E + INTEGER_SHIFTER;
    let r = x - (shifted - INTEGER_SHIFTER) * LN_2;
    // The Taylor series, in pairs of terms to shorten the chain of dependent operations.
    let (r2, r4) = (r * r, (r * r) * (r * r));
    let low = (1.0 + r) + r2 * (1.0 / 2.0 + r * (1.0 / 6.0));
    let middle = (1.0 / 24.0 + r * (1.0 / 120.0)) + r2 * (1.0 / 720.0 + r * (1.0 / 5040.0));
    let high = (1.0 / 40320.0 + r * (1.0 / 362880.0)) + r2 * (1.0 / 3628800.0 + r * (1.0 / 39916800.0));
    (low + r4 * (middle + r4 * high)) * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// For positive normal arguments.
#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    let biased = (x * SQRT_2).to_bits() >> 52;
    let exponent = f64::from_bits(INTEGER_SHIFTER.to_bits() + biased) - (INTEGER_SHIFTER + 1023.0);
    let near_one = x * f64::from_bits((2046 - biased) << 52);
    let s = (near_one - 1.0) / (near_one + 1.0);
    let series = [15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(0.0, |sum, odd| sum * (s * s) + 1.0 / odd);
    2.0 * s * series + exponent * LN_2
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn agree_with_the_standard_library() {
        for step in -69_000..69_000 {
            let x = f64::from(step) * 0.010_07;
            assert_relative_eq!(exp(x), x.exp(), epsilon = 0.0, max_relative = 2e-13);
            assert_relative_eq!(ln(x.exp()), x, epsilon = 1e-15, max_relative = 2e-13);
        }
        assert!(exp(f64::NAN).is_nan());
    }
}
