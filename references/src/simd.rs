//! Runs plain loops with the widest vector instructions that the CPU has.

pub(crate) const CACHE_LINE: usize = 64;

/// Compiles `work` once per instruction set and picks one at run time.
///
/// Only code that is inlined into `work` gains, hence `#[inline(always)]` on the arithmetic that
/// loops call. Rust never fuses or reorders float operations, so every choice gives the same bits.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    vectorised_into(
        &mut (),
        #[inline(always)]
        |()| work(),
    )
}

/// [`vectorised`] for work that writes to `target`, which the compiler then knows to overlap nothing else.
#[inline(always)]
pub(crate) fn vectorised_into<T: ?Sized, R>(target: &mut T, work: impl FnOnce(&mut T) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,fma,lzcnt,popcnt")]
        fn v3<T: ?Sized, R>(target: &mut T, work: impl FnOnce(&mut T) -> R) -> R {
            work(target)
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt")]
        fn v4<T: ?Sized, R>(target: &mut T, work: impl FnOnce(&mut T) -> R) -> R {
            work(target)
        }
        match pulp::Arch::new() {
            // SAFETY: pulp has found the features of this level.
            pulp::Arch::V3(_) => return unsafe { v3(target, work) },
            // SAFETY: as above.
            pulp::Arch::V4(_) => return unsafe { v4(target, work) },
            _ => {}
        }
    }
    #[inline(never)]
    fn baseline<T: ?Sized, R>(target: &mut T, work: impl FnOnce(&mut T) -> R) -> R {
        work(target)
    }
    baseline(target, work)
}

/// Asks for the `bytes` from `start` on to be brought into the cache. They need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..bytes).step_by(CACHE_LINE) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch reads nothing, and faults on no address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_byte_add(offset).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}

/// The smaller number, or `b` if either is NaN: one instruction, unlike `f64::min`.
#[inline(always)]
pub(crate) fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// The larger number, or `b` if either is NaN.
#[inline(always)]
pub(crate) fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The magnitude, or 0 if it is not finite.
#[inline(always)]
pub(crate) fn finite_size(value: f64) -> f64 {
    if value.is_finite() { value.abs() } else { 0.0 }
}

/// -1, 1, or 0 for a zero or a NaN.
#[inline(always)]
pub(crate) fn sign(value: f64) -> f64 {
    if value.abs() > 0.0 { 1f64.copysign(value) } else { 0.0 }
}

/// Folds in eight independent lanes, which lets the compiler vectorise a float reduction.
#[inline(always)]
pub(crate) fn fold_lanes(values: &[f64], term: impl Fn(f64) -> f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let mut lanes = [0.0; 8];
    let (chunks, rest) = values.as_chunks::<8>();
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane = join(*lane, term(value));
        }
    }
    rest.iter().map(|&value| term(value)).chain(lanes).fold(0.0, join)
}

#[inline(always)]
pub(crate) fn sum_lanes(values: &[f64]) -> f64 {
    fold_lanes(values, |value| value, |a, b| a + b)
}

/// The sum of `term` over pairs, in eight lanes. The slices have one length.
#[inline(always)]
pub(crate) fn sum_pairs(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let (mut lanes, ((a_chunks, a_rest), (b_chunks, b_rest))) = ([0.0; 8], (a.as_chunks::<8>(), b.as_chunks::<8>()));
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..8 {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).chain(lanes).sum()
}

/// Several sums over pairs, each with the bits of [`sum_lanes`]. A CPU overlaps their chains of additions.
#[inline(always)]
pub(crate) fn sums_of_pairs<const N: usize>(a: &[f64], b: &[f64], terms: impl Fn(f64, f64) -> [f64; N]) -> [f64; N] {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let (mut lanes, mut sums) = ([[0.0; 8]; N], [0.0; N]);
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for (sum, lanes) in lanes.iter_mut().enumerate() {
            for lane in 0..8 {
                lanes[lane] += terms(a[lane], b[lane])[sum];
            }
        }
    }
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        sums.iter_mut().zip(terms(a, b)).for_each(|(sum, term)| *sum += term);
    }
    // Or the compiler would put the sums side by side in a vector, and not their lanes.
    let lanes = std::hint::black_box(lanes);
    for lane in 0..8 {
        sums.iter_mut().zip(&lanes).for_each(|(sum, lanes)| *sum += lanes[lane]);
    }
    sums
}

/// How many values are such.
#[inline(always)]
pub(crate) fn count(values: &[f64], is_such: impl Fn(f64) -> bool) -> usize {
    let mut count = 0;
    for &value in values {
        count += usize::from(is_such(value));
    }
    count
}

/// How many values equal the one that lies `distance` before them, and are not zero.
#[inline(always)]
pub(crate) fn count_repeats(values: &[f64], distance: usize) -> usize {
    let mut count = 0;
    for (&value, &before) in values[distance.min(values.len())..].iter().zip(values) {
        count += usize::from((value == before) & (value != 0.0));
    }
    count
}

/// Ignores NaN, and is minus infinity if nothing is left.
#[inline(always)]
pub(crate) fn largest(values: &[f64]) -> f64 {
    let mut lanes = [f64::NEG_INFINITY; 8];
    let (chunks, rest) = values.as_chunks::<8>();
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane = greater(value, *lane));
    }
    rest.iter().chain(&lanes).fold(f64::NEG_INFINITY, |top, &value| greater(value, top))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fill::Random;

    #[test]
    fn sums_taken_together_have_the_bits_of_sums_taken_apart() {
        for len in [0, 5, 8, 77, 256] {
            let [a, b] = [1, 2].map(|key| (0..len).map(|i| Random(key).between(i, -1e3, 1e3)).collect::<Vec<_>>());
            let apart = [sum_lanes(&a), fold_lanes(&a, f64::abs, |a, b| a + b), sum_lanes(&b)];
            assert_eq!(sums_of_pairs(&a, &b, |a, b| [a, a.abs(), b]).map(f64::to_bits), apart.map(f64::to_bits));
        }
    }
}
