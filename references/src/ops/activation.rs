//! `activation_fwd` and `activation_bwd`. A gated row is `[a, b]`, and gives `act(a) * b`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::cast::{self, Cast, Values};
use super::scaling::Recipe;
use super::{BuiltIn, FAST_MATH, MATRIX, Traits, WIDE_OR_FP8, WIDE_X, infer_matrix_dims, matrix_dims};
use crate::budget::{Ball, Sigmoid, Tile, Unary};
use crate::ops::keys::{dim, param, tensor};
use crate::simd::{greater, lesser};
use crate::verdict::Comparison;
use crate::{Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors, named_enum};

/// The plain forms in the order of [`Activation::ALL`], then their gated forms.
pub(super) const ACTS: &[&str] =
    &["gelu", "qgelu", "silu", "relu", "srelu", "geglu", "qgeglu", "swiglu", "reglu", "sreglu"];
const PARAMS: &[&[Param]] = &[&[param::ACT.declare(ACTS, "The function"), FAST_MATH], cast::PARAMS];

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "activation_fwd",
    traits: Traits::PLAIN,
    about: "`act(x)`. A gated `x` has `2 * cols` columns, and its first half goes through the function",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::following(tensor::Y, WIDE_OR_FP8)],
    outputs: &[tensor::Y, tensor::Y_T, tensor::AMAX, tensor::SCALE_INV, tensor::SCALE_INV_T, tensor::SCALE_LAYOUT],
    param_groups: PARAMS,
    tensors: |problem| Cast::new(problem, cast::Y, Values::Activations).tensors(vec![x_spec(problem)]),
    input,
    infer_settings: |problem, tensors| infer_settings(problem, tensors, cast::Y),
    products: |_| 0,
    reference: forward,
};

pub(super) const BACKWARD: BuiltIn = BuiltIn {
    name: "activation_bwd",
    traits: Traits::BACKWARD,
    about: "The gradient of `activation_fwd`, from its input",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::following(tensor::DX, WIDE_OR_FP8)],
    outputs: &[tensor::DX, tensor::DX_T, tensor::AMAX, tensor::SCALE_INV, tensor::SCALE_INV_T, tensor::SCALE_LAYOUT],
    param_groups: PARAMS,
    tensors: |problem| {
        let (rows, cols) = matrix_dims(problem);
        let dy = TensorSpec::matrix(tensor::DY, Role::In, problem.dtype(tensor::X), rows, cols);
        if let Some(block) = Recipe::of(problem).block().filter(|block| Activation::of(problem).1 && cols % block != 0)
        {
            return Err(Invalid(format!(
                "no block may span both halves of a gated `dx`, so `cols` must be a multiple of {block}"
            )));
        }
        let mut tensors = backward_cast(problem).tensors(vec![x_spec(problem), dy])?;
        tensors.iter_mut().filter(|spec| spec.name == tensor::DX).for_each(|dx| dx.gated = Activation::of(problem).1);
        Ok(tensors)
    },
    input,
    infer_settings: |problem, tensors| infer_settings(problem, tensors, cast::DX),
    products: |_| 0,
    reference: backward,
};

named_enum! {
    pub enum Activation as "activation" {
        /// The tanh form.
        Gelu = "gelu",
        QuickGelu = "qgelu",
        Silu = "silu",
        Relu = "relu",
        SquaredRelu = "srelu",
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
        let index = ACTS.iter().position(|&act| act == problem[param::ACT]).expect("a declared choice");
        (Self::ALL[index % Self::ALL.len()], index >= Self::ALL.len())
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
        }
    }
}

fn x_width(problem: &Problem) -> usize {
    problem[dim::COLS] * if Activation::of(problem).1 { 2 } else { 1 }
}

fn x_spec(problem: &Problem) -> TensorSpec {
    let x = TensorSpec::matrix(tensor::X, Role::In, problem.dtype(tensor::X), problem[dim::ROWS], x_width(problem));
    TensorSpec { gated: Activation::of(problem).1, ..x }
}

fn backward_cast(problem: &Problem) -> Cast<'_> {
    Cast { cols: x_width(problem), ..Cast::new(problem, cast::DX, Values::Activations) }
}

pub(super) fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    match spec.name {
        tensor::X => problem.draw(spec, problem.fill),
        tensor::DY => problem.draw(spec, problem.fill.companion()),
        _ => cast::scale_input(problem, spec),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors, names: cast::Names) -> Result<(), Invalid> {
    infer_matrix_dims(problem, tensors)?;
    if Activation::of(problem).1 {
        problem.set(dim::COLS, problem[dim::COLS] / 2)?;
    }
    cast::infer_settings(problem, tensors, names)
}

fn forward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (act, gated) = Activation::of(problem);
    let (x, cols, width) = (&inputs[tensor::X], problem[dim::COLS], x_width(problem));
    let applied = Unary::new(x, problem[dim::ROWS] * cols, |x| act.apply(x, comparison.fast_math()));
    Cast::new(problem, cast::Y, Values::Activations).compare(inputs, comparison, |row, col, len| {
        let y = applied.tile(row * width + col, len);
        if gated { y.zip(&x.tile(row * width + cols + col, len), Ball::then_times) } else { y }
    });
}

fn backward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (act, gated) = Activation::of(problem);
    let (cols, width, fast_math) = (problem[dim::COLS], x_width(problem), comparison.fast_math());
    let x = |row: usize, col: usize, len| inputs[tensor::X].tile(row * width + col, len);
    let dy = |row: usize, col: usize, len| inputs[tensor::DY].tile(row * cols + col, len);
    let uses = inputs[tensor::DY].len();
    let slope = Unary::new(&inputs[tensor::X], uses, |x| act.slope(x, fast_math));
    let applied = Unary::new(&inputs[tensor::X], if gated { uses } else { 0 }, |x| act.apply(x, fast_math));
    let da = |row: usize, col: usize, len| {
        let da = slope.tile(row * width + col, len).zip(&dy(row, col, len), Ball::then_times);
        // Autodiff takes `dy * b` first. It selects that where ReLU's slope is 0, and otherwise multiplies it into
        // terms of either sign, whose infinities may cancel.
        let times_b = |da: Ball, b: Ball| {
            da.then_times(b).undefined_if(b.value.is_infinite() | (b.value.is_nan() & (da.value == 0.0)))
        };
        if gated { da.zip(&x(row, cols + col, len), times_b) } else { da }
    };
    let db =
        |row: usize, col: usize, len| applied.tile(row * width + col, len).zip(&dy(row, col, len), Ball::then_times);
    backward_cast(problem).compare(inputs, comparison, |row, col, len| match cols.saturating_sub(col) {
        0 => db(row, col - cols, len),
        left if left >= len => da(row, col, len),
        left => {
            let (da, db) = (da(row, col, left), db(row, 0, len - left));
            Tile::from_fn(len, |i| if i < left { da.at(i) } else { db.at(i - left) })
        }
    });
}
