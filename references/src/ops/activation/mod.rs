//! `activation_fwd` and `activation_bwd`. A gated row is `[a, b]`, and gives `act(a) * b`.

mod functions;

pub use self::functions::Activation;
use self::functions::Clamp;
use super::cast::{self, Cast, Values};
use super::scaling::Recipe;
use super::{
    BuiltIn, FAST_MATH, MATRIX, Traits, WIDE_OR_FP8, WIDE_X, infer_flag, infer_matrix_dims, is_stated, matrix_dims,
};
use crate::budget::{Ball, Sum, Tile, Unary, for_bands};
use crate::definition::Separable;
use crate::device::{Halt, Screen};
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(super) const ACTS: &[&str] = &[
    "gelu",
    "qgelu",
    "silu",
    "relu",
    "srelu",
    "geglu",
    "qgeglu",
    "swiglu",
    "reglu",
    "sreglu",
    "gelu_erf",
    "geglu_erf",
    "glu",
    "clamped_swiglu",
];
const CLAMP: &[Param] = &[
    param::LIMIT.declare_non_negative(7.0, "In `clamped_swiglu`, the most that either half may be"),
    param::ALPHA.declare_non_negative(1.702, "In `clamped_swiglu`, multiplies the argument of the sigmoid"),
    param::LINEAR_OFFSET.declare(1.0, "In `clamped_swiglu`, is added to the second half after the clamp"),
];
const PARAMS: &[&[Param]] = &[
    &[param::ACT.declare(ACTS, "The function. `gelu` is the tanh form, and `glu` gates with a sigmoid"), FAST_MATH],
    cast::PARAMS,
    CLAMP,
    &[param::ROW_SCALES.declare("Multiply each row by the input of this name, such as a router's probabilities")],
];

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "activation_fwd",
    traits: Traits { screen: Some(screen), ..Traits::PLAIN },
    about: "`act(x)`. A gated `x` has `2 * cols` columns, and its first half goes through the function",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::following(tensor::Y, WIDE_OR_FP8)],
    outputs: &[tensor::Y, tensor::Y_T, tensor::AMAX, tensor::SCALE_INV, tensor::SCALE_INV_T, tensor::SCALE_LAYOUT],
    param_groups: PARAMS,
    tensors: |problem| Cast::new(problem, cast::Y, Values::Activations).tensors(input_specs(problem)?),
    input,
    infer_settings: |problem, tensors| infer_settings(problem, tensors, cast::Y),
    products: |_| 0,
    reference: forward,
};

pub(super) const BACKWARD: BuiltIn = BuiltIn {
    name: "activation_bwd",
    traits: Traits { screen: Some(screen), ..Traits::BACKWARD },
    about: "The gradient of `activation_fwd`, from its input",
    dims: MATRIX,
    slots: &[WIDE_X, Slot::following(tensor::DX, WIDE_OR_FP8)],
    outputs: &[
        tensor::DX,
        tensor::DX_T,
        tensor::AMAX,
        tensor::SCALE_INV,
        tensor::SCALE_INV_T,
        tensor::SCALE_LAYOUT,
        tensor::DROW_SCALES,
    ],
    param_groups: PARAMS,
    tensors: |problem| {
        let (rows, cols) = matrix_dims(problem);
        let dy = TensorSpec::matrix(tensor::DY, Role::In, problem.dtype(tensor::X), rows, cols);
        let block = Recipe::of(problem).block().filter(|_| Recipe::of(problem) != Recipe::PerRow);
        if let Some(block) = block.filter(|block| Activation::of(problem).1 && cols % block != 0) {
            return Err(Invalid(format!(
                "no block may span both halves of a gated `dx`, so `cols` must be a multiple of {block}"
            )));
        }
        let mut tensors = backward_cast(problem).tensors([input_specs(problem)?, vec![dy]].concat())?;
        let dscales = TensorSpec::per_row(tensor::DROW_SCALES, Role::Out, Dtype::F32, rows).summing([(tensor::DY, 1)]);
        tensors.extend(problem[param::ROW_SCALES].then_some(dscales));
        tensors.iter_mut().filter(|spec| spec.name == tensor::DX).for_each(|dx| dx.gated = Activation::of(problem).1);
        Ok(tensors)
    },
    input,
    infer_settings: |problem, tensors| infer_settings(problem, tensors, cast::DX),
    products: |_| 0,
    reference: backward,
};

fn screen(problem: &Problem, inputs: &Tensors, own: &Comparison, screen: &Screen) -> Result<(), Halt> {
    let by_row = [tensor::Y, tensor::DX, tensor::DROW_SCALES].map(|name| (name, &[dim::ROWS][..]));
    Separable::plain(problem, &by_row)?.screen(problem, inputs, own, screen)
}

fn x_width(problem: &Problem) -> usize {
    problem[dim::COLS] * if Activation::of(problem).1 { 2 } else { 1 }
}

/// The inputs that both directions have.
fn input_specs(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    if let Some(param) = CLAMP.iter().find(|param| is_stated(problem, param.name) && Clamp::of(problem).is_none()) {
        return Err(Invalid(format!("`{}` is for the activation clamped_swiglu", param.name)));
    }
    let x = TensorSpec::matrix(tensor::X, Role::In, problem.dtype(tensor::X), problem[dim::ROWS], x_width(problem));
    let scales = TensorSpec::per_row(tensor::ROW_SCALES, Role::In, Dtype::F32, problem[dim::ROWS]);
    let x = TensorSpec { gated: Activation::of(problem).1, ..x };
    Ok([x].into_iter().chain(problem[param::ROW_SCALES].then_some(scales)).collect())
}

fn backward_cast(problem: &Problem) -> Cast<'_> {
    Cast { cols: x_width(problem), ..Cast::new(problem, cast::DX, Values::Activations) }
}

pub(super) fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    match spec.name {
        tensor::X => problem.draw_later(spec, problem.fill),
        tensor::DY => problem.draw_later(spec, problem.fill.companion()),
        tensor::ROW_SCALES => problem.draw(spec, Fill::Positive),
        _ => cast::scale_input(problem, spec),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors, names: cast::Names) -> Result<(), Invalid> {
    infer_matrix_dims(problem, tensors)?;
    infer_flag(problem, tensors, param::ROW_SCALES)?;
    if Activation::of(problem).1 {
        problem.set(dim::COLS, problem[dim::COLS] / 2)?;
    }
    cast::infer_settings(problem, tensors, names)
}

/// What both directions compute from `x` and `row_scales`, a tile at a time.
struct Halves<'a> {
    problem: &'a Problem,
    inputs: &'a Tensors,
    clamp: Option<Clamp>,
    fast_math: bool,
    gated: bool,
    act: Activation,
    cols: usize,
}

impl<'a> Halves<'a> {
    fn new(problem: &'a Problem, inputs: &'a Tensors, comparison: &Comparison) -> Self {
        let ((act, gated), cols) = (Activation::of(problem), problem[dim::COLS]);
        Self { problem, inputs, clamp: Clamp::of(problem), fast_math: comparison.fast_math(), gated, act, cols }
    }

    fn apply(&self, a: &Tile) -> Tile {
        self.clamp.map_or_else(|| self.act.apply(a, self.fast_math), |clamp| clamp.apply(a, self.fast_math))
    }

    fn slope(&self, a: &Tile) -> Tile {
        self.clamp.map_or_else(|| self.act.slope(a, self.fast_math), |clamp| clamp.slope(a, self.fast_math))
    }

    /// Where an element of the first half lies in `x`.
    fn place(&self, row: usize, col: usize) -> usize {
        row * self.cols * (1 + usize::from(self.gated)) + col
    }

    /// The second half, as it is stored.
    fn b(&self, row: usize, col: usize, len: usize) -> Tile {
        self.inputs[tensor::X].tile(self.place(row, col) + self.cols, len)
    }

    /// The second half, as it multiplies the first.
    fn linear(&self, row: usize, col: usize, len: usize) -> Tile {
        match (self.clamp, self.b(row, col, len)) {
            (Some(clamp), b) => clamp.linear(&b),
            (None, b) => b,
        }
    }

    /// The output before `row_scales`, from the activated first half.
    fn gate(&self, activated: Tile, row: usize, col: usize, len: usize) -> Tile {
        if self.gated { activated.zip(&self.linear(row, col, len), Ball::then_times) } else { activated }
    }

    fn scaled(&self, values: Tile, row: usize) -> Tile {
        let Some(scales) = self.inputs.get(tensor::ROW_SCALES) else { return values };
        let scale = Ball::exact(scales.value(row));
        values.map(|value| value.then_times(scale))
    }

    fn elements(&self) -> usize {
        self.problem[dim::ROWS] * self.cols
    }
}

fn forward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let halves = Halves::new(problem, inputs, comparison);
    let applied = Unary::new(&inputs[tensor::X], halves.elements(), |a| halves.apply(a));
    Cast::new(problem, cast::Y, Values::Activations).compare(inputs, comparison, |row, col, len| {
        halves.scaled(halves.gate(applied.tile(halves.place(row, col), len), row, col, len), row)
    });
}

fn backward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let halves @ Halves { cols, gated, .. } = &Halves::new(problem, inputs, comparison);
    let (x, cols, has_scales) = (&inputs[tensor::X], *cols, problem[param::ROW_SCALES]);
    let dy = |row: usize, col: usize, len| inputs[tensor::DY].tile(row * cols + col, len);
    let slope = Unary::new(x, halves.elements(), |a| halves.slope(a));
    let applied = Unary::new(x, if *gated || has_scales { halves.elements() } else { 0 }, |a| halves.apply(a));
    let da = |row: usize, col: usize, len| {
        let da = slope.tile(halves.place(row, col), len).zip(&dy(row, col, len), Ball::then_times);
        // Autodiff takes `dy * b` first. It selects that where ReLU's slope is 0, and otherwise multiplies it into
        // terms of either sign, whose infinities may cancel.
        let times_b = |da: Ball, b: Ball| {
            da.then_times(b).undefined_if(b.value.is_infinite() | (b.value.is_nan() & (da.value == 0.0)))
        };
        halves.scaled(if *gated { da.zip(&halves.linear(row, col, len), times_b) } else { da }, row)
    };
    let db = |row: usize, col: usize, len| {
        let db = applied.tile(halves.place(row, col), len).zip(&dy(row, col, len), Ball::then_times);
        let db = halves.scaled(db, row);
        let Some(clamp) = halves.clamp else { return db };
        // Beyond the clamp a kernel selects zero or multiplies by it, which differs only where `db` is not finite.
        db.zip(&halves.b(row, col, len), |db, b| match clamp.is_beyond(b.value.abs()) {
            true => Ball::exact(0.0).undefined_if(!db.is_defined() || !db.value.is_finite() || db.may_overflow()),
            false => db.undefined_if(b.value.is_nan()),
        })
    };
    backward_cast(problem).compare(inputs, comparison, |row, col, len| match cols.saturating_sub(col) {
        0 => db(row, col - cols, len),
        left if left >= len => da(row, col, len),
        left => {
            let (da, db) = (da(row, col, left), db(row, 0, len - left));
            Tile::from_fn(len, |i| if i < left { da.at(i) } else { db.at(i - left) })
        }
    });
    for_bands(if has_scales { problem[dim::ROWS] } else { 0 }, cols, |rows| {
        let mut checker = comparison.checker(&[tensor::DROW_SCALES]);
        for row in rows {
            let terms = |col, len| {
                let y = halves.gate(applied.tile(halves.place(row, col), len), row, col, len);
                y.zip(&dy(row, col, len), Ball::then_times)
            };
            let total = Sum::over(cols, terms).total();
            checker.expect(row, &Tile::from_fn(1, |_| total));
        }
    });
}
