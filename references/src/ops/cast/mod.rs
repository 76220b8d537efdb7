//! The last stage of every op that can quantize: scale, cast, the column-wise copy, amax and dbias.

pub(super) mod block_rule;
mod blocks;
mod group_scales;
pub(super) mod per_tensor;
mod stochastic;

use std::ops::Range;

use super::scaling::{Recipe, ScaleGrid, groups};
use super::{matrix_dims, refuse_any};
use crate::budget::{Ball, ColumnSums, Tile, for_bands, reduce_bands, spans};
use crate::fill::Random;
use crate::ops::keys::{param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Invalid, Param, Problem, Role, Tensor, TensorSpec, Tensors};

pub(super) const POW2: Param = param::POW2.declare("Round a computed f32 scale down to a power of two");
pub(super) const AMAX_EPSILON: Param =
    param::AMAX_EPSILON.declare_non_negative(0.0, "A floor on the amax that an f32 scale is computed from");
pub(super) const PARAMS: &[Param] = &[
    param::RECIPE.declare(
        &[
            "delayed",
            "current",
            "block_1x128",
            "block_128x128",
            "mxfp8",
            "nvfp4",
            "nvfp4_2d",
            "mxfp4",
            "mxfp8_2d",
            "nvfp4_by_row",
            "nvfp4_fnuz",
            "per_row",
        ],
        "How a quantized output is scaled",
    ),
    param::DIRECTION.declare(&["rowwise", "both", "colwise"], "Write the output, its transposed copy, or both"),
    POW2,
    AMAX_EPSILON,
    param::SCALE.declare(0.0, "The value of the delayed recipe's `scale` input; 0 draws it from 1 to 2"),
    param::SCALE_LAYOUT.declare(
        &["logical", "padded", "swizzled", "any"],
        "How MX and NVFP4 scales are stored; `any` leaves padded or swizzled to the backend",
    ),
    param::SCALE_ROUNDING.declare(
        &["usual", "ceil", "floor", "even"],
        "How an MX scale follows from its block's amax. `usual` is `ceil` for MXFP8, and for MXFP4 the OCP's `floor`",
    ),
];

/// The main output of an op, and its transposed copy.
#[derive(Clone, Copy)]
pub struct Names {
    pub rowwise: &'static str,
    pub colwise: &'static str,
}

pub const Y: Names = Names { rowwise: tensor::Y, colwise: tensor::Y_T };
pub const DX: Names = Names { rowwise: tensor::DX, colwise: tensor::DX_T };

/// What the values are, which decides what may happen to them before the cast.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Values {
    /// The inputs themselves, so even the sign of a zero is fixed.
    Inputs,
    /// MXFP8 first rounds these to the input's type.
    Activations,
    /// MXFP8 may or may not do so.
    Other,
}

/// The output stage of one problem, for a `[rows, cols]` matrix of f32 values.
pub(super) struct Cast<'a> {
    pub problem: &'a Problem,
    pub names: Names,
    pub rows: usize,
    pub cols: usize,
    pub values: Values,
}

/// The values before the cast, by row, first column and length.
pub(super) trait Source: Fn(usize, usize, usize) -> Tile + Sync {}

impl<F: Fn(usize, usize, usize) -> Tile + Sync> Source for F {}

/// One of the two copies.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Rowwise,
    Colwise,
}

impl Direction {
    pub fn of(problem: &Problem) -> &'static [Self] {
        match problem[param::DIRECTION] {
            "rowwise" => &[Self::Rowwise],
            "colwise" => &[Self::Colwise],
            _ => &[Self::Rowwise, Self::Colwise],
        }
    }

    /// The block scales of this copy.
    pub fn scales(self) -> &'static str {
        [tensor::SCALE_INV, tensor::SCALE_INV_T][self as usize]
    }

    /// The lines of this copy of a `[rows, cols]` matrix, and their length.
    pub fn oriented(self, rows: usize, cols: usize) -> (usize, usize) {
        if self == Self::Rowwise { (rows, cols) } else { (cols, rows) }
    }
}

impl<'a> Cast<'a> {
    /// For an output of the problem's own `rows` and `cols`.
    pub fn new(problem: &'a Problem, names: Names, values: Values) -> Self {
        let (rows, cols) = matrix_dims(problem);
        Self { problem, names, rows, cols, values }
    }

    fn dtype(&self) -> Dtype {
        self.problem.dtype(self.names.rowwise)
    }

    pub fn is_plain(&self) -> bool {
        self.dtype().bits() > 8
    }

    fn recipe(&self) -> Recipe {
        Recipe::of(self.problem)
    }

    fn data(&self, direction: Direction) -> &'static str {
        [self.names.rowwise, self.names.colwise][direction as usize]
    }

    /// Each group of rows is quantized as a tensor of its own.
    fn groups(&self) -> Vec<Range<usize>> {
        groups(self.problem, self.rows)
    }

    /// Each group's block scales. They are stored back to back.
    fn grids(&self, direction: Direction) -> Vec<ScaleGrid> {
        let shapes = self.groups().into_iter().map(|rows| direction.oriented(rows.len(), self.cols));
        shapes.map(|(lines, length)| ScaleGrid::stated(self.problem, self.recipe(), lines, length)).collect()
    }

    /// Appends this stage's tensors to the op's own.
    pub fn tensors(&self, mut tensors: Vec<TensorSpec>) -> Result<Vec<TensorSpec>, Invalid> {
        let Self { problem, names, rows, cols, .. } = *self;
        if let Some(param) = PARAMS.iter().find(|param| self.is_plain() && problem.param(param.name) != param.default) {
            return Err(Invalid(format!("`{}` needs an FP8 `{}`, not {}", param.name, names.rowwise, self.dtype())));
        }
        self.recipe().check(problem, names.rowwise, self.dtype())?;
        refuse_any([(
            problem[param::SCALE_ROUNDING] != "usual" && !self.recipe().is_mx(),
            "`scale_rounding` is for the MX recipes",
        )])?;
        tensors.extend(Direction::of(problem).iter().map(|direction| match direction {
            Direction::Rowwise => TensorSpec::matrix(names.rowwise, Role::Out, self.dtype(), rows, cols),
            Direction::Colwise => TensorSpec::transpose_of(names.colwise, self.dtype(), rows, cols),
        }));
        if self.recipe().block().is_some() {
            tensors.extend(blocks::tensors(self)?);
        } else if !self.is_plain() {
            let delayed = self.recipe() == Recipe::Delayed;
            tensors.extend(delayed.then(|| self.per_group(tensor::SCALE, Role::In).optional()));
            // With delayed scaling the caller knows the scale. Otherwise the data means nothing without `scale_inv`.
            let scale_inv = TensorSpec { side: delayed, ..self.per_group(tensor::SCALE_INV, Role::Out) };
            tensors.extend([self.per_group(tensor::AMAX, Role::Zeroed).side(), scale_inv]);
        }
        Ok(tensors)
    }

    fn per_group(&self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec::per_group(name, role, self.groups().len())
    }

    /// Compares this stage's outputs, and `dbias` where a candidate holds it.
    pub fn compare(&self, inputs: &Tensors, comparison: &Comparison, source: impl Source) {
        let narrowed = comparison.narrowing(self.problem.dtype(tensor::X));
        let plain = self.is_plain();
        let source = |row, col, len| match plain {
            true => source(row, col, len),
            false => narrowed(comparison.before_cast(row * self.cols + col, source(row, col, len))),
        };
        if plain {
            for_bands(self.rows, self.cols, |rows| self.walk(comparison, rows, &source));
        } else if self.recipe().block().is_some() {
            blocks::compare(self, comparison, &|row, col, len| self.before_block_cast(source(row, col, len)));
        } else {
            per_tensor::compare(self, inputs, comparison, &source);
        }
        if !comparison.checker(&[tensor::DBIAS]).is_idle() {
            let sums_of = |group: Range<usize>| {
                let band = |rows: Range<usize>| {
                    let mut sums = ColumnSums::new(group.len(), self.cols);
                    rows.for_each(|row| {
                        spans(0..self.cols).for_each(|(col, len)| sums.add(col, &source(row, col, len)))
                    });
                    sums
                };
                reduce_bands(group.clone(), self.cols, &band, &ColumnSums::merge)
            };
            let sums: Vec<_> = self.groups().into_iter().map(sums_of).collect();
            comparison.expect(tensor::DBIAS, sums.len() * self.cols, |i| sums[i / self.cols].total(i % self.cols));
        }
    }

    /// Compares these rows of both copies with what goes into the cast.
    fn walk(&self, comparison: &Comparison, rows: Range<usize>, mut scaled: impl FnMut(usize, usize, usize) -> Tile) {
        let mut checker = comparison.checker(&[self.names.rowwise, self.names.colwise]);
        for row in rows {
            for (col, len) in spans(0..self.cols) {
                checker.expect_cast(row * self.cols + col, &scaled(row, col, len), self.values == Values::Inputs);
            }
        }
    }

    fn before_block_cast(&self, values: Tile) -> Tile {
        let format = self.problem.dtype(tensor::X).format().expect("inputs are floats");
        match self.values {
            Values::Activations if self.recipe().is_mx() => values.map(|value| value.rounded_to(format)),
            Values::Other if self.recipe().is_mx() => values.map(|value| Ball::hull(value, value.rounded_to(format))),
            _ => values,
        }
    }
}

/// An input whose values are the parameter of the same name, or are drawn if that is 0.
pub(super) fn scale_input(problem: &Problem, spec: &TensorSpec) -> Tensor {
    let stated = problem.number(spec.name);
    let random = Random(problem.key(spec.name));
    Tensor::from_fn(spec.dtype, &spec.shape, |i| if stated == 0.0 { random.between(i, 1.0, 2.0) } else { stated })
}

/// Sets `direction` by which outputs a case file holds.
pub(super) fn infer_settings(problem: &mut Problem, tensors: &Tensors, names: Names) -> Result<(), Invalid> {
    let implied = tensors.contains_key(names.colwise) && problem[param::DIRECTION] == "rowwise";
    if implied { problem.set(param::DIRECTION, "both") } else { Ok(()) }
}
