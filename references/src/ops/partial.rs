//! `partial_amax` and `partial_cast`: the two halves of a block cast, for a rank that holds only a slice of a weight.
//!
//! A sharded optimizer keeps `length` consecutive elements of the flattened `rows` x `cols` matrix, from `start` on. Each
//! rank finds its amax of every block, the ranks agree on the scales, and each casts its own slice.

use super::cast::per_tensor::scaled;
use super::{BuiltIn, F32, FP8, MATRIX, Traits, WIDE, matrix_dims, required};
use crate::budget::{Ball, spans};
use crate::fill::Random;
use crate::number::pow2;
use crate::ops::keys::{param, tensor};
use crate::{Dtype, DtypeChoice, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec};

const MOST: i64 = 1 << 36;
const SLICE: &[Param] = &[
    param::START.declare(0, 0, MOST, "The place of the first element of `x` in the flattened matrix"),
    param::LENGTH.declare(0, 0, MOST, "The elements of `x`; 0 means all from `start` on"),
    param::BLOCK_ROWS.declare(128, 1, 1 << 16, "The height of a block"),
    param::BLOCK_COLS.declare(128, 1, 1 << 16, "The width of a block"),
];
const X: Slot = Slot::fixed(tensor::X, WIDE, F32);

pub(super) const AMAX: BuiltIn = BuiltIn {
    name: "partial_amax",
    traits: Traits::PLAIN,
    about: "The amax of each block of a matrix, over the slice `x` of its elements. A block outside the slice gets 0",
    dims: MATRIX,
    slots: &[X, Slot::following(tensor::AMAX, WIDE)],
    outputs: &[tensor::AMAX],
    param_groups: &[SLICE],
    tensors: |problem| {
        let (slice, dtype) = (Slice::new(problem)?, problem.dtype(tensor::AMAX));
        Ok(vec![slice.elements(problem, tensor::X, Role::In), slice.blocks(tensor::AMAX, Role::Zeroed, dtype)])
    },
    input,
    // A slice does not show the shape of its matrix, so a case file states that in `params`.
    infer_settings: |problem, tensors| problem.set(param::LENGTH, required(tensors, tensor::X)?.len() as i64),
    products: |_| 0,
    reference: |problem, inputs, comparison| {
        let (slice, x) = (Slice::of(problem), &inputs[tensor::X]);
        let mut amaxes = vec![0f64; slice.grid[0] * slice.grid[1]];
        for i in 0..x.len() {
            let amax = &mut amaxes[slice.block_of(i)];
            *amax = amax.max(x.value(i).abs());
        }
        comparison.expect(tensor::AMAX, amaxes.len(), |block| Ball::exact(amaxes[block]));
    },
};

pub(super) const CAST: BuiltIn = BuiltIn {
    name: "partial_cast",
    about: "Multiplies each element of the slice `x` by the `scale` of its block of the matrix, and casts it",
    slots: &[X, Slot::fixed(tensor::Y, FP8, DtypeChoice::E4m3)],
    outputs: &[tensor::Y],
    param_groups: &[SLICE, &[param::POW2.declare("The scales are powers of two, as in MXFP8")]],
    tensors: |problem| {
        let slice = Slice::new(problem)?;
        let [x, y] =
            [(tensor::X, Role::In), (tensor::Y, Role::Out)].map(|(name, role)| slice.elements(problem, name, role));
        Ok(vec![x, slice.blocks(tensor::SCALE, Role::In, Dtype::F32), y])
    },
    reference: |problem, inputs, comparison| {
        let (slice, mut y) = (Slice::of(problem), comparison.checker(&[tensor::Y]));
        for (start, len) in spans(0..slice.length) {
            let scale = |i| Ball::exact(inputs[tensor::SCALE].value(slice.block_of(start + i)));
            y.expect_cast(start, &scaled(&inputs[tensor::X].tile(start, len), scale, problem.dtype(tensor::Y)), true);
        }
    },
    ..AMAX
};

/// The part of the matrix that `x` holds, and the blocks of the whole matrix.
#[derive(Clone, Copy)]
pub struct Slice {
    pub start: usize,
    pub length: usize,
    pub cols: usize,
    /// The rows and columns of a block.
    pub block: [usize; 2],
    /// The rows and columns of blocks.
    pub grid: [usize; 2],
}

impl Slice {
    fn new(problem: &Problem) -> Result<Self, Invalid> {
        let ((rows, cols), keys) =
            (matrix_dims(problem), [param::START, param::LENGTH, param::BLOCK_ROWS, param::BLOCK_COLS]);
        let ([start, length, high, wide], elements) =
            (keys.map(|key| problem[key] as usize), rows.saturating_mul(cols));
        if start + length > elements {
            return Err(Invalid(format!(
                "the slice ends at {}, but a {rows}x{cols} matrix has {elements} elements",
                start + length
            )));
        }
        let length = if length == 0 { elements - start } else { length };
        Ok(Self { start, length, cols, block: [high, wide], grid: [rows.div_ceil(high), cols.div_ceil(wide)] })
    }

    /// For a problem whose tensors were listed before.
    pub fn of(problem: &Problem) -> Self {
        Self::new(problem).expect("its settings fit together")
    }

    fn block_of(self, index: usize) -> usize {
        let place = self.start + index;
        place / self.cols / self.block[0] * self.grid[1] + place % self.cols / self.block[1]
    }

    fn elements(self, problem: &Problem, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec::flat(name, role, problem.dtype(name), self.length)
    }

    fn blocks(self, name: &'static str, role: Role, dtype: Dtype) -> TensorSpec {
        TensorSpec::shaped(name, role, dtype, &self.grid, &["row of blocks", "block"])
    }
}

fn input(problem: &Problem, spec: &TensorSpec, _: &crate::Tensors) -> Tensor {
    let random = Random(problem.key(spec.name));
    if spec.name == tensor::SCALE {
        let fraction = |i| if problem[param::POW2] { 1.0 } else { random.between(i, 1.0, 2.0) };
        return Tensor::from_fn(spec.dtype, &spec.shape, |i| pow2((random.bits(i) >> 32) as i32 & 7) * fraction(i));
    }
    // Fills vary by row, so the slice is cut from the whole matrix.
    let ((rows, cols), start) = (matrix_dims(problem), Slice::of(problem).start);
    let whole = problem.fill.tensor(random.0, spec.dtype, &[rows, cols]);
    Tensor::from_codes(spec.dtype, &spec.shape, |i| whole.code(start + i))
}
