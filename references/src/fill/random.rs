//! Random numbers that can be drawn in any order.

use std::f64::consts::PI;

use crate::budget::TILE;
use crate::number::elementary::ln;
use crate::simd::vectorised_into;

/// A counter-based generator: the SplitMix64 sequence, entered at any index.
#[derive(Clone, Copy)]
pub(crate) struct Random(pub u64);

impl Random {
    #[inline(always)]
    pub fn bits(self, index: usize) -> u64 {
        let z = self.0.wrapping_add((index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ (z >> 31)
    }

    /// An unrelated sequence.
    #[inline(always)]
    pub(super) fn other(self) -> Self {
        Self(self.bits(usize::MAX))
    }

    #[inline(always)]
    pub fn between(self, index: usize, low: f64, high: f64) -> f64 {
        let unit = f64::from_bits(1f64.to_bits() | self.bits(index) >> 12) - 1.0;
        low + unit * (high - low)
    }

    /// One of `0..count`, or 0 if there are none.
    pub fn below(self, index: usize, count: usize) -> usize {
        (self.bits(index) % count.max(1) as u64) as usize
    }

    /// From the lowest bit, which [`Self::between`] leaves unused.
    #[inline(always)]
    pub(super) fn sign(self, index: usize) -> f64 {
        f64::from_bits(1f64.to_bits() | self.bits(index) << 63)
    }

    /// Normal draws for up to [`TILE`] indices. As one loop, the chain of dependent steps would be too long for a CPU
    /// to overlap.
    pub(super) fn normals(self, start: usize, run: &mut [f64]) {
        vectorised_into(
            run,
            #[inline(always)]
            move |run| {
                let mut logs = [0.0; TILE];
                for (i, (sign, log)) in run.iter_mut().zip(&mut logs).enumerate() {
                    let u = self.between(start + i, 0.0, 1.0);
                    (*sign, *log) = (self.sign(start + i), 1.0 - u * u);
                }
                for log in &mut logs[..run.len()] {
                    *log = ln(*log);
                }
                for (value, &log) in run.iter_mut().zip(&logs) {
                    *value *= size_from_log(log);
                }
            },
        );
    }
}

/// The magnitude that a share `u` of normal draws stay below.
#[inline(always)]
pub(super) fn normal_size(u: f64) -> f64 {
    size_from_log(ln(1.0 - u * u))
}

/// By Winitzki's closed form for the inverse error function, which is right to 0.2%.
#[inline(always)]
fn size_from_log(log: f64) -> f64 {
    const A: f64 = 0.147;
    let t = 2.0 / (PI * A) + log / 2.0;
    (2.0 * ((t * t - log * (1.0 / A)).sqrt() - t).abs()).sqrt()
}
