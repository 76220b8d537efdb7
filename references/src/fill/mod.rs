//! Named ways to make input values. Each element is a function of a key and its own index alone.

mod random;
mod tabled;

use std::f64::consts::LN_2;

pub(crate) use self::random::Random;
use crate::number::elementary::exp;
use crate::number::pow2;
use crate::simd::vectorised_into;
use crate::{Dtype, Tensor, named_enum};

named_enum! {
    /// How a problem's input values are made, before they are encoded.
    pub enum Fill as "fill" {
        /// Mean 0, deviation 1.
        Normal = "normal",
        /// U(-2, 1), as in Transformer Engine's own tests.
        Uniform = "uniform",
        /// Mean 100 and deviation 1. In f32, rows also take deviations of 0.1 and 0.01.
        Offset = "offset",
        /// Normal, with one element in 500 made 20 times larger.
        Outliers = "outliers",
        /// Either sign, with magnitudes spread evenly over up to 48 binades.
        Wide = "wide",
        /// U(0.1, 2).
        Positive = "positive",
        /// U(-2, -0.1).
        Negative = "negative",
        /// One value throughout.
        Equal = "equal",
        /// -2, -1, 1 and 2, whose sums are exact in any order. With no zeros, every term counts.
        Integers = "integers",
        /// Small values, and in each row one large one that moves along from row to row.
        Spike = "spike",
        /// Normal, with rows of zeros and rows that hold NaN, infinities, -0 and the type's extremes.
        Special = "special",
        /// Every code of the type in turn. For f32: every bf16 code, and the f32 on either side of it.
        Bits = "bits",
        /// Normal, scaled down to the type's least normal values and below.
        Tiny = "tiny",
        Zeros = "zeros",
        /// Rows take turns near -200, -20,000 and -60,000. Exposes a maximum that starts from zero, and a
        /// finite number that stands in for minus infinity.
        FarNegative = "far_negative",
        /// Normal, with -inf in long leading runs, in trailing runs, scattered, or in all places but one.
        /// No row is all -inf. Exposes a running maximum that subtracts -inf from itself.
        MinusInf = "minus_inf",
        /// Each row climbs by 8, 40 or 200 from end to end. Exposes a stale running maximum.
        Rising = "rising",
        /// Normal, with every third row all NaN. Exposes a search in which no comparison succeeds.
        NanRows = "nan_rows",
        /// Normal, with NaN in whatever the op has to ignore, such as padding. Exposes a product with a weight of zero.
        Poisoned = "poisoned",
    }
}

impl Fill {
    /// The fill of a second operand, such as an upstream gradient. It keeps this fill's point, but is
    /// never so degenerate that it would hide the first operand.
    pub fn companion(self) -> Self {
        match self {
            Self::Offset | Self::Spike | Self::Special | Self::Bits | Self::Tiny | Self::Zeros => Self::Normal,
            Self::FarNegative | Self::MinusInf | Self::Rising | Self::NanRows | Self::Poisoned => Self::Normal,
            other => other,
        }
    }

    /// The fill of weights, such as gamma.
    pub fn weights(self) -> Self {
        if self == Self::Integers { self } else { Self::Uniform }
    }

    /// Makes a tensor. Equal keys give equal values, and different keys unrelated ones.
    pub fn tensor(self, key: u64, dtype: Dtype, shape: &[usize]) -> Tensor {
        let random = Random(key);
        let cols = shape.last().map_or(1, |&cols| cols.max(1));
        // Both FP8 flavours take the same figures, so that values do not depend on the arch.
        let (least, most, tiny) = match dtype {
            Dtype::F32 | Dtype::Bf16 => (-24.0, 24.0, pow2(-124)),
            Dtype::F16 => (-18.0, 7.0, pow2(-14)),
            _ => (-9.0, 7.0, pow2(-6)),
        };
        match self {
            // Each op puts in the NaNs itself.
            Self::Poisoned => Self::Normal.tensor(key, dtype, shape),
            Self::Normal if tabled::pays(dtype, shape) => tabled::normal(random, shape),
            Self::Normal => shaped_normal(random, dtype, shape, |_, normal| normal),
            Self::Uniform => generate(dtype, shape, |i| random.between(i, -2.0, 1.0)),
            Self::Offset if dtype == Dtype::F32 => {
                shaped_normal(random, dtype, shape, |i, normal| 100.0 + normal * [1.0, 0.1, 0.01][i / cols % 3])
            }
            Self::Offset => shaped_normal(random, dtype, shape, |_, normal| 100.0 + normal),
            Self::Outliers => shaped_normal(random, dtype, shape, |i, normal| {
                normal * if random.other().between(i, 0.0, 500.0) < 1.0 { 20.0 } else { 1.0 }
            }),
            Self::Wide => generate(dtype, shape, |i| random.sign(i) * exp(LN_2 * random.between(i, least, most))),
            Self::Positive => generate(dtype, shape, |i| random.between(i, 0.1, 2.0)),
            Self::Negative => generate(dtype, shape, |i| -random.between(i, 0.1, 2.0)),
            Self::Equal => generate(dtype, shape, |_| random.between(0, 0.1, 2.0)),
            Self::Integers => {
                generate(dtype, shape, |i| random.sign(i) * if random.bits(i) & 2 == 0 { 1.0 } else { 2.0 })
            }
            Self::Spike => shaped_normal(random, dtype, shape, |i, normal| {
                let (row, col) = (i / cols, i % cols);
                // A step of 9 moves to the next lane and the next element of an 8-wide load at once.
                let place = cols - 1 - row * 9 % cols;
                if col == place { random.sign(i) * random.between(i, 50.0, 100.0) } else { normal / 8.0 }
            }),
            Self::Special => shaped_normal(random, dtype, shape, |i, normal| {
                special(random, normal, dtype, i / cols, i % cols, cols)
            }),
            Self::Bits if dtype == Dtype::F32 => {
                Tensor::from_codes(dtype, shape, |i| ((i as u64) << 16).wrapping_add([0, 1, u64::MAX][(i >> 16) % 3]))
            }
            Self::Bits => Tensor::from_codes(dtype, shape, |i| i as u64),
            Self::Tiny => shaped_normal(random, dtype, shape, |_, normal| normal * tiny),
            Self::Zeros => Tensor::from_codes(dtype, shape, |_| 0),
            Self::FarNegative => {
                shaped_normal(random, dtype, shape, |i, normal| [-200.0, -2e4, -6e4][i / cols % 3] + 2.0 * normal)
            }
            Self::MinusInf => shaped_normal(random, dtype, shape, |i, normal| {
                if is_kept(random, i / cols, i % cols, cols) { normal } else { f64::NEG_INFINITY }
            }),
            Self::Rising => shaped_normal(random, dtype, shape, |i, normal| {
                [8.0, 40.0, 200.0][i / cols % 3] * (i % cols) as f64 / cols as f64 + normal / 4.0
            }),
            Self::NanRows => {
                shaped_normal(random, dtype, shape, |i, normal| if i / cols % 3 == 1 { f64::NAN } else { normal })
            }
        }
    }
}

#[inline(always)]
fn generate(dtype: Dtype, shape: &[usize], value: impl Fn(usize) -> f64 + Sync) -> Tensor {
    Tensor::from_runs(dtype, shape, |start, run| {
        vectorised_into(
            run,
            #[inline(always)]
            |run| {
                for (i, slot) in run.iter_mut().enumerate() {
                    *slot = value(start + i);
                }
            },
        );
    })
}

/// `value` gets each index with its normal draw.
#[inline(always)]
fn shaped_normal(random: Random, dtype: Dtype, shape: &[usize], value: impl Fn(usize, f64) -> f64 + Sync) -> Tensor {
    Tensor::from_runs(dtype, shape, |start, run| {
        random.normals(start, run);
        vectorised_into(
            run,
            #[inline(always)]
            |run| {
                for (i, slot) in run.iter_mut().enumerate() {
                    *slot = value(start + i, *slot);
                }
            },
        );
    })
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
