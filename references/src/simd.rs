//! Runs plain loops with the widest vector instructions that the CPU has.

/// Compiles `work` once per instruction set and picks one at run time.
///
/// Only code that is inlined into `work` gains, hence `#[inline(always)]` on the arithmetic that
/// loops call. Rust never fuses or reorders float operations, so every choice gives the same bits.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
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
