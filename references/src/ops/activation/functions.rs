//! The activation functions and their derivatives, with the errors that a right kernel may have in each.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::budget::{Ball, Sigmoid, Tile};
use crate::ops::in_f32;
use crate::ops::keys::param;
use crate::simd::{greater, lesser};
use crate::{Problem, named_enum};

named_enum! {
    pub enum Activation as "activation" {
        /// The tanh form.
        Gelu = "gelu",
        QuickGelu = "qgelu",
        Silu = "silu",
        Relu = "relu",
        SquaredRelu = "srelu",
        ErfGelu = "gelu_erf",
        Sigmoid = "sigmoid",
    }
}

const ONE: Ball = Ball::exact(1.0);
const SQRT_2_OVER_PI: Ball = Ball::constant(FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
const GELU_CUBIC: f64 = 0.044715;
/// Beyond this, GELU's tanh is ±1 to a hundred digits, and its cubic must not be left to overflow.
const GELU_FLAT: f64 = 16.0;
/// GELU is at most 0.1701 below ReLU, and the approximate `tanh` adds up to 0.0014.
const GELU_DIP: f64 = 0.172;
const QUICK_GELU_SLOPE: Ball = Ball::constant(1.702);

/// Each smooth activation is `x * s`, with `s` a sigmoid of something. This is GELU's `s`.
#[inline(always)]
fn gelu_gate(x: Ball, fast_math: bool) -> Sigmoid {
    (x * SQRT_2_OVER_PI * (x * x * Ball::constant(GELU_CUBIC) + ONE)).shifted_tanh(fast_math)
}

/// The product counts the radius of `x` in both factors. Where that is wide, GELU's nearness to ReLU bounds it better.
#[inline(always)]
fn gelu(x: Ball, fast_math: bool) -> Ball {
    let Ball { value, radius } = gated_by(x, gelu_gate(x.clamped(GELU_FLAT), fast_math));
    let through_relu = lesser(greater(x.value + x.radius, 0.0), x.radius);
    let by_relu = Ball { value, radius: through_relu + GELU_DIP }.within_ulps(0.5);
    Ball { value, radius: if x.value.is_finite() { lesser(by_relu.radius, radius) } else { radius } }
}

/// What the erf form of GELU multiplies `x` by.
fn normal_distribution(x: Ball) -> Ball {
    ((x * Ball::constant(FRAC_1_SQRT_2)).erf() + ONE) * Ball::exact(0.5)
}

/// At minus infinity the formula is infinity times zero: libraries give either NaN or the limit.
#[inline(always)]
fn gated_by(x: Ball, gate: Sigmoid) -> Ball {
    (x * gate.value).undefined_if(x.value == f64::NEG_INFINITY)
}

/// The derivative of `x * sigmoid(u)`, given `x` times the derivative of `u`.
#[inline(always)]
fn gated_slope(x: Ball, gate: Sigmoid, x_du: Ball) -> Ball {
    (gate.value + x_du * gate.value * gate.complement).undefined_if(x.value.is_infinite())
}

/// `positive` above zero, else zero. At NaN, libraries give either zero or NaN.
#[inline(always)]
fn above_zero(x: Ball, positive: Ball) -> Ball {
    if x.value > 0.0 { positive } else { Ball::exact(0.0).undefined_if(x.value.is_nan()) }
}

impl Activation {
    /// The function that an activation op's `act` names, and whether it is gated.
    pub fn of(problem: &Problem) -> (Self, bool) {
        match problem[param::ACT] {
            "geglu" => (Self::Gelu, true),
            "qgeglu" | "clamped_swiglu" => (Self::QuickGelu, true),
            "swiglu" => (Self::Silu, true),
            "reglu" => (Self::Relu, true),
            "sreglu" => (Self::SquaredRelu, true),
            "geglu_erf" => (Self::ErfGelu, true),
            "glu" => (Self::Sigmoid, true),
            plain => (Self::named(plain).expect("a declared choice"), false),
        }
    }

    /// ReLU and its square take exact arguments only.
    pub fn apply(self, x: &Tile, fast_math: bool) -> Tile {
        match self {
            Self::Gelu => x.map(
                #[inline(always)]
                |x| gelu(x, fast_math),
            ),
            Self::QuickGelu => x.map(
                #[inline(always)]
                |x| gated_by(x, (x * QUICK_GELU_SLOPE).sigmoid(fast_math)),
            ),
            Self::Silu => x.map(
                #[inline(always)]
                |x| gated_by(x, x.sigmoid(fast_math)),
            ),
            Self::Relu => x.map(|x| above_zero(x, x)),
            Self::SquaredRelu => x.map(|x| above_zero(x, x * x)),
            Self::ErfGelu => x.map(|x| (x * normal_distribution(x)).undefined_if(x.value.is_infinite())),
            Self::Sigmoid => x.map(|x| x.sigmoid(fast_math).value),
        }
    }

    /// The derivative of [`Self::apply`].
    pub fn slope(self, x: &Tile, fast_math: bool) -> Tile {
        match self {
            Self::Gelu => x.map(
                #[inline(always)]
                |x| {
                    let near = x.clamped(GELU_FLAT);
                    let du = SQRT_2_OVER_PI * (near * near * Ball::constant(3.0 * GELU_CUBIC) + ONE);
                    gated_slope(x, gelu_gate(near, fast_math), (near + near) * du)
                },
            ),
            Self::QuickGelu => x.map(
                #[inline(always)]
                |x| gated_slope(x, (x * QUICK_GELU_SLOPE).sigmoid(fast_math), x * QUICK_GELU_SLOPE),
            ),
            Self::Silu => x.map(
                #[inline(always)]
                |x| gated_slope(x, x.sigmoid(fast_math), x),
            ),
            Self::Relu => x.map(|x| above_zero(x, ONE)),
            Self::SquaredRelu => x.map(|x| above_zero(x, x + x)),
            Self::ErfGelu => x.map(|x| {
                let near = x.clamped(GELU_FLAT);
                let density = (near * near * Ball::exact(-0.5)).exp() * SQRT_2_OVER_PI * Ball::exact(0.5);
                (normal_distribution(x) + near * density).undefined_if(x.value.is_infinite())
            }),
            Self::Sigmoid => x.map(|x| x.sigmoid(fast_math).value * x.sigmoid(fast_math).complement),
        }
    }
}

/// The constants of clamped SwiGLU, which is `c * sigmoid(alpha * c) * (clamp(b) + offset)` with `c = min(a, limit)`.
#[derive(Clone, Copy)]
pub struct Clamp {
    limit: Ball,
    alpha: Ball,
    offset: Ball,
}

impl Clamp {
    pub fn of(problem: &Problem) -> Option<Self> {
        (problem[param::ACT] == "clamped_swiglu").then(|| {
            let [limit, alpha, offset] =
                [param::LIMIT, param::ALPHA, param::LINEAR_OFFSET].map(|key| Ball::parameter(problem[key]));
            Self { limit, alpha, offset }
        })
    }

    /// Whether the clamp changes this value. The limit itself is left alone, and so has a gradient.
    pub fn is_beyond(self, value: f64) -> bool {
        value > in_f32(self.limit.value)
    }

    /// `fminf` turns a NaN into the limit, and PyTorch's `clamp` keeps it.
    fn capped(self, x: Ball) -> Ball {
        if self.is_beyond(x.value) { self.limit } else { x.undefined_if(x.value.is_nan()) }
    }

    pub fn apply(self, a: &Tile, fast_math: bool) -> Tile {
        a.map(|a| self.capped(a)).map(|c| gated_by(c, (c * self.alpha).sigmoid(fast_math)))
    }

    pub fn slope(self, a: &Tile, fast_math: bool) -> Tile {
        a.map(|a| match self.capped(a) {
            _ if self.is_beyond(a.value) => Ball::exact(0.0),
            c => gated_slope(c, (c * self.alpha).sigmoid(fast_math), c * self.alpha),
        })
    }

    /// What multiplies the activation.
    pub fn linear(self, b: &Tile) -> Tile {
        b.map(|b| -self.capped(-self.capped(b)) + self.offset)
    }
}
