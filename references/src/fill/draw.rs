//! The recipe of a tensor's values, from which any run of them can be worked out. `kernels/fill.h` is its twin.

use std::f64::consts::LN_2;

use serde::{Deserialize, Serialize};

use super::{Fill, Random, tabled};
use crate::Dtype;
use crate::budget::TILE;
use crate::number::elementary::exp;
use crate::number::pow2;
use crate::simd::vectorised_into;
use crate::tensor::encode_run;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    pub(crate) fill: Fill,
    pub(crate) key: u64,
    pub(crate) dtype: Dtype,
    /// The length of the rows that some fills shape.
    pub(crate) cols: usize,
    is_tabled: bool,
}

impl Draw {
    pub(crate) fn new(fill: Fill, key: u64, dtype: Dtype, shape: &[usize]) -> Self {
        let cols = shape.last().map_or(1, |&cols| cols.max(1));
        Self { fill, key, dtype, cols, is_tabled: tabled::pays(dtype, shape) }
    }

    /// Whether a device can work out the same bits.
    pub fn is_portable(&self) -> bool {
        self.fill != Fill::Bits && self.dtype.format().is_some()
    }

    /// The least and the largest binade of `wide`, and the factor of `tiny`. Both FP8 flavours take the same figures, so
    /// that values do not depend on the arch.
    pub(crate) fn range(&self) -> [f64; 3] {
        match self.dtype {
            Dtype::F32 | Dtype::Bf16 => [-24.0, 24.0, pow2(-124)],
            Dtype::F16 => [-18.0, 7.0, pow2(-14)],
            _ => [-9.0, 7.0, pow2(-6)],
        }
    }

    /// The codes of up to [`TILE`] elements from `start` on.
    pub(crate) fn codes(&self, start: usize, codes: &mut [u64]) {
        let mut each = |code: &dyn Fn(usize) -> u64| codes.iter_mut().zip(start..).for_each(|(own, i)| *own = code(i));
        match self.fill {
            Fill::Bits if self.dtype == Dtype::F32 => {
                each(&|i| ((i as u64) << 16).wrapping_add([0, 1, u64::MAX][(i >> 16) % 3]));
            }
            Fill::Bits => each(&|i| i as u64),
            Fill::Zeros => codes.fill(0),
            Fill::Normal | Fill::Poisoned if self.is_tabled => tabled::normal(Random(self.key), start, codes),
            _ => {
                let values = &mut [0.0; TILE][..codes.len()];
                self.values(start, values);
                encode_run(self.dtype, values, codes);
            }
        }
    }

    fn values(&self, start: usize, run: &mut [f64]) {
        let (Self { dtype, cols, .. }, random, [least, most, tiny]) = (*self, Random(self.key), self.range());
        let run = Run { random, start, values: run };
        match self.fill {
            // Each op puts in the NaNs of `poisoned` itself.
            Fill::Normal | Fill::Poisoned => random.normals(start, run.values),
            Fill::Uniform => run.set(|i| random.between(i, -2.0, 1.0)),
            Fill::Offset if dtype == Dtype::F32 => {
                run.shape_normal(|i, normal| 100.0 + normal * [1.0, 0.1, 0.01][i / cols % 3]);
            }
            Fill::Offset => run.shape_normal(|_, normal| 100.0 + normal),
            Fill::Outliers => run.shape_normal(|i, normal| {
                normal * if random.other().between(i, 0.0, 500.0) < 1.0 { 20.0 } else { 1.0 }
            }),
            Fill::Wide => run.set(|i| random.sign(i) * exp(LN_2 * random.between(i, least, most))),
            Fill::Positive => run.set(|i| random.between(i, 0.1, 2.0)),
            Fill::Negative => run.set(|i| -random.between(i, 0.1, 2.0)),
            Fill::Equal => run.set(|_| random.between(0, 0.1, 2.0)),
            Fill::Integers => run.set(|i| random.sign(i) * if random.bits(i) & 2 == 0 { 1.0 } else { 2.0 }),
            Fill::Spike => run.shape_normal(|i, normal| {
                let (row, col) = (i / cols, i % cols);
                // A step of 9 moves to the next lane and the next element of an 8-wide load at once.
                let place = cols - 1 - row * 9 % cols;
                if col == place { random.sign(i) * random.between(i, 50.0, 100.0) } else { normal / 8.0 }
            }),
            Fill::Special => run.shape_normal(|i, normal| special(random, normal, dtype, i / cols, i % cols, cols)),
            Fill::Tiny => run.shape_normal(|_, normal| normal * tiny),
            Fill::FarNegative => run.shape_normal(|i, normal| [-200.0, -2e4, -6e4][i / cols % 3] + 2.0 * normal),
            Fill::MinusInf => {
                run.shape_normal(
                    |i, normal| if is_kept(random, i / cols, i % cols, cols) { normal } else { f64::NEG_INFINITY },
                )
            }
            Fill::Rising => run.shape_normal(|i, normal| {
                [8.0, 40.0, 200.0][i / cols % 3] * (i % cols) as f64 / cols as f64 + normal / 4.0
            }),
            Fill::NanRows => run.shape_normal(|i, normal| if i / cols % 3 == 1 { f64::NAN } else { normal }),
            Fill::Bits | Fill::Zeros => unreachable!("they are drawn as codes"),
        }
    }
}

/// Consecutive values that are being drawn.
struct Run<'a> {
    random: Random,
    start: usize,
    values: &'a mut [f64],
}

impl Run<'_> {
    #[inline(always)]
    fn set(self, value: impl Fn(usize) -> f64) {
        self.map(move |i, _| value(i));
    }

    /// `value` gets each index with its normal draw.
    #[inline(always)]
    fn shape_normal(self, value: impl Fn(usize, f64) -> f64) {
        self.random.normals(self.start, self.values);
        self.map(value);
    }

    #[inline(always)]
    fn map(self, value: impl Fn(usize, f64) -> f64) {
        let start = self.start;
        vectorised_into(
            self.values,
            #[inline(always)]
            move |values| {
                for (i, slot) in values.iter_mut().enumerate() {
                    *slot = value(start + i, *slot);
                }
            },
        );
    }
}

/// Every other row is ordinary, to show that a special value does not leak into its neighbours.
fn special(random: Random, ordinary: f64, dtype: Dtype, row: usize, col: usize, cols: usize) -> f64 {
    let chosen = random.other().bits(row) as usize % cols == col;
    let least = dtype.format().map_or(0.0, |format| format.ulp(0.0));
    match row % 16 {
        1 if col + 1 == cols => f64::NAN,
        3 => 0.0,
        5 => [-0.0, least, ordinary, -least, 0.0][col % 5],
        7 if chosen => f64::NAN,
        9 if chosen => f64::INFINITY,
        11 if chosen => f64::NEG_INFINITY,
        13 if chosen => dtype.max_value().copysign(ordinary),
        15 => ordinary * 30.0,
        _ => ordinary,
    }
}

/// Where [`Fill::MinusInf`] keeps a finite value.
#[inline(always)]
fn is_kept(random: Random, row: usize, col: usize, cols: usize) -> bool {
    match row % 5 {
        0 => col == cols / 2,
        1 => col >= cols * 3 / 4,
        2 => col == 0 || random.other().bits(row * cols + col) & 1 == 0,
        3 => col + 1 == cols,
        _ => col <= cols / 3,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tensor;

    #[test]
    fn the_table_gives_the_bits_of_the_formula() {
        let shape = [4099, 4099];
        let tabled = Draw::new(Fill::Normal, 7, Dtype::Bf16, &shape);
        let [by_table, by_formula] =
            [tabled, Draw { is_tabled: false, ..tabled }].map(|it| Tensor::deferred(it, &shape));
        assert!(tabled.is_tabled && by_table == by_formula);
    }

    #[test]
    fn a_deferred_tensor_reads_like_a_made_one() {
        for (&fill, dtype) in Fill::ALL.iter().flat_map(|fill| [(fill, Dtype::F32), (fill, Dtype::E2m1)]) {
            let deferred = Tensor::deferred(Draw::new(fill, 7, dtype, &[19, 38]), &[19, 38]);
            let (made, mut runs) = (fill.tensor(7, dtype, &[19, 38]), [[0.0; 300]; 2]);
            deferred.decode(77, &mut runs[0]);
            made.decode(77, &mut runs[1]);
            assert_eq!(runs[0].map(f64::to_bits), runs[1].map(f64::to_bits), "{fill} {dtype}");
            assert!((0..made.len()).all(|i| deferred.code(i) == made.code(i)), "{fill} {dtype}");
        }
    }
}
