//! The last stage of every op that can write FP8: scale, cast, the transposed copy, amax and dbias.

mod per_tensor;

use std::ops::Range;

use super::matrix_dims;
use crate::budget::{ColumnSums, Tile, reduce_bands, spans};
use crate::fill::Random;
use crate::verdict::Sheet;
use crate::{Dtype, Invalid, Param, Problem, Role, Tensor, TensorSpec, Tensors};

pub(super) const PARAMS: &[Param] = &[
    Param::choice("recipe", &["delayed", "current"], "How an FP8 output is scaled"),
    Param::choice("direction", &["rowwise", "both", "colwise"], "Write the output, its transposed copy, or both"),
    Param::flag("pow2", "Round a computed scale down to a power of two"),
    Param::non_negative("amax_epsilon", 0.0, "A floor on the amax that a scale is computed from"),
    Param::real("scale", 0.0, "The value of the delayed recipe's `scale` input; 0 draws it from 1 to 2"),
];

/// The main output of an op, and its transposed copy.
#[derive(Clone, Copy)]
pub struct Names {
    pub rowwise: &'static str,
    pub colwise: &'static str,
}

pub const Y: Names = Names { rowwise: "y", colwise: "y_t" };
pub const DX: Names = Names { rowwise: "dx", colwise: "dx_t" };

/// The output stage of one problem, for a `[rows, cols]` matrix of f32 values.
pub(super) struct Cast<'a> {
    pub problem: &'a Problem,
    pub names: Names,
    pub rows: usize,
    pub cols: usize,
    /// The values are the inputs themselves, so even the sign of a zero is fixed.
    pub pure: bool,
}

/// The values before the cast, by row, first column and length.
pub(super) trait Source: Fn(usize, usize, usize) -> Tile + Sync {}

impl<F: Fn(usize, usize, usize) -> Tile + Sync> Source for F {}

impl<'a> Cast<'a> {
    /// For an output of the problem's own `rows` and `cols`.
    pub fn new(problem: &'a Problem, names: Names) -> Self {
        let (rows, cols) = matrix_dims(problem);
        Self { problem, names, rows, cols, pure: false }
    }

    fn dtype(&self) -> Dtype {
        self.problem.dtype(self.names.rowwise)
    }

    pub fn is_plain(&self) -> bool {
        self.dtype().bits() > 8
    }

    /// Appends this stage's tensors to the op's own.
    pub fn tensors(&self, mut tensors: Vec<TensorSpec>) -> Result<Vec<TensorSpec>, Invalid> {
        let Self { problem, names, rows, cols, .. } = *self;
        if let Some(param) = PARAMS.iter().find(|param| self.is_plain() && problem.param(param.name) != param.default) {
            return Err(Invalid(format!("`{}` needs an FP8 `{}`, not {}", param.name, names.rowwise, self.dtype())));
        }
        if problem.choice("direction") != "colwise" {
            tensors.push(TensorSpec::matrix(names.rowwise, Role::Out, self.dtype(), rows, cols));
        }
        if problem.choice("direction") != "rowwise" {
            tensors.push(TensorSpec::transpose_of(names.colwise, self.dtype(), rows, cols));
        }
        if !self.is_plain() {
            tensors.extend((problem.choice("recipe") == "delayed").then(|| TensorSpec::scalar("scale", Role::In)));
            tensors.extend([TensorSpec::scalar("amax", Role::Zeroed), TensorSpec::scalar("scale_inv", Role::Out)]);
        }
        Ok(tensors)
    }

    /// Marks this stage's outputs, and `dbias` where a candidate holds it.
    pub fn mark(&self, inputs: &Tensors, sheet: &Sheet, source: impl Source) {
        if self.is_plain() {
            self.walk(sheet, &source, Some(&|values| values), || (), |(), _| (), |(), ()| ());
        } else {
            per_tensor::mark(self, inputs, sheet, &source);
        }
        if !sheet.marker(&["dbias"]).is_idle() {
            let band = |rows: Range<usize>| {
                let mut sums = ColumnSums::new(self.rows, self.cols);
                rows.for_each(|row| spans(0..self.cols).for_each(|(col, len)| sums.add(col, &source(row, col, len))));
                sums
            };
            let sums = reduce_bands(0..self.rows, self.cols, &band, &ColumnSums::merge);
            sheet.expect("dbias", self.cols, |col| sums.total(col));
        }
    }

    /// One pass over the values. It gathers something from them, and given `scaled`, marks the data.
    fn walk<T: Send>(
        &self,
        sheet: &Sheet,
        source: &impl Source,
        scaled: Option<&(dyn Fn(Tile) -> Tile + Sync)>,
        start: impl Fn() -> T + Sync,
        gather: impl Fn(&mut T, &Tile) + Sync,
        merge: impl Fn(T, T) -> T + Sync,
    ) -> T {
        let band = |rows: Range<usize>| {
            let (mut gathered, mut marker) = (start(), sheet.marker(&[self.names.rowwise, self.names.colwise]));
            for row in rows {
                for (col, len) in spans(0..self.cols) {
                    let values = source(row, col, len);
                    gather(&mut gathered, &values);
                    match scaled {
                        Some(scaled) if self.pure => marker.expect_signed(row * self.cols + col, &scaled(values)),
                        Some(scaled) => marker.expect(row * self.cols + col, &scaled(values)),
                        None => {}
                    }
                }
            }
            gathered
        };
        reduce_bands(0..self.rows, self.cols, &band, &merge)
    }
}

/// A one-element input whose value is the parameter of the same name, or is drawn if that is 0.
pub(super) fn scale_input(problem: &Problem, spec: &TensorSpec) -> Tensor {
    let stated = problem.number(spec.name);
    let random = Random(problem.key(spec.name));
    Tensor::from_fn(spec.dtype, &spec.shape, |i| if stated == 0.0 { random.between(i, 1.0, 2.0) } else { stated })
}

/// Sets `direction` by which outputs a case file holds.
pub(super) fn adopt(problem: &mut Problem, tensors: &Tensors, names: Names) -> Result<(), Invalid> {
    if tensors.contains_key(names.colwise) { problem.set_param("direction", "both") } else { Ok(()) }
}
