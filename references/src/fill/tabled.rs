//! Normal draws in bf16, from a table. The top bits of a random number settle the code of 49 draws in 50.

use std::sync::LazyLock;

use super::random::{Random, normal_size};
use crate::Dtype;
use crate::budget::TILE;
use crate::number::FloatFormat;
use crate::simd::vectorised_into;

const TOP_BITS: u32 = 16;
const ENTRIES: usize = 1 << TOP_BITS;
/// The formula rises steadily but for its rounding errors, which are far below this.
const MARGIN: f64 = 1e-6;
/// The code of a NaN.
const UNSETTLED: u16 = 0x7FFF;
const LANES: usize = 8;
const _: () = assert!(TILE <= 256, "a place in a tile is kept in a byte");

static CODES: LazyLock<Box<[u16; ENTRIES]>> = LazyLock::new(|| {
    let code = |edge: usize, factor: f64| FloatFormat::BF16.encode(factor * normal_size(edge as f64 / ENTRIES as f64));
    Box::new(std::array::from_fn(|entry| match (code(entry, 1.0 - MARGIN), code(entry + 1, 1.0 + MARGIN)) {
        (least, most) if least == most => least as u16,
        _ => UNSETTLED,
    }))
});

/// Whether such a tensor is large enough to be worth making the table.
pub fn pays(dtype: Dtype, shape: &[usize]) -> bool {
    dtype == Dtype::Bf16 && shape.iter().product::<usize>() >= 16 * ENTRIES
}

/// The codes of up to [`TILE`] elements from `start` on.
pub fn normal(random: Random, start: usize, codes: &mut [u64]) {
    let table: &[u16; ENTRIES] = &CODES;
    vectorised_into(
        codes,
        #[inline(always)]
        move |codes| {
            codes.iter_mut().enumerate().for_each(|(i, code)| *code = random.bits(start + i));
            // With no branch for the unsettled ones, whose long formulas a CPU can then overlap.
            let (mut open, mut count) = ([0u8; TILE], 0);
            for (i, code) in codes.iter_mut().enumerate() {
                let entry = table[(*code >> (64 - TOP_BITS)) as usize];
                *code = *code << 15 | u64::from(entry);
                open[count % TILE] = i as u8;
                count += usize::from(entry == UNSETTLED);
            }
            for batch in open[..count].chunks(LANES) {
                let mut draws = [0.0; LANES];
                for (u, &i) in draws.iter_mut().zip(batch) {
                    *u = random.between(start + usize::from(i), 0.0, 1.0);
                }
                for draw in &mut draws {
                    *draw = FloatFormat::BF16.round(normal_size(*draw));
                }
                for (&size, &i) in draws.iter().zip(batch) {
                    codes[usize::from(i)] ^= u64::from(u32::from(UNSETTLED) ^ (size as f32).to_bits() >> 16);
                }
            }
        },
    );
}
