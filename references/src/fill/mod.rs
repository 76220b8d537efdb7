//! Named ways to make input values. Each element is a function of a key and its own index alone.

mod draw;
mod random;
mod tabled;

use serde::{Deserialize, Serialize};

pub use self::draw::Draw;
pub(crate) use self::random::Random;
use crate::{Dtype, Tensor, named_enum};

named_enum! {
    /// How a problem's input values are made, before they are encoded.
    #[derive(Serialize, Deserialize)]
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
        Tensor::deferred(Draw::new(self, key, dtype, shape), shape).made()
    }
}
