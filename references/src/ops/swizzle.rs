//! `swizzle_scales`: padded block scales into the layout that block-scaled matrix cores read.

use super::scaling::{Recipe, ScaleGrid, ScaleLayout};
use super::{BuiltIn, MATRIX, Traits, matrix_dims};
use crate::budget::Ball;
use crate::fill::Random;
use crate::ops::keys::tensor;
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const E8M0: DtypeChoice = DtypeChoice::Pinned(Dtype::E8m0);

pub(super) const SWIZZLE_SCALES: BuiltIn = BuiltIn {
    name: "swizzle_scales",
    traits: Traits::PLAIN,
    about: "Moves a `rows` x `cols` grid of scales from the padded layout to the swizzled one, and zeroes the padding",
    dims: MATRIX,
    slots: &[Slot::fixed(tensor::X, &[E8M0, DtypeChoice::Pinned(Dtype::E4m3Ocp)], E8M0)],
    outputs: &[tensor::Y],
    param_groups: &[],
    tensors: |problem| {
        let [x, y] = [(tensor::X, Role::In, ScaleLayout::Padded), (tensor::Y, Role::Out, ScaleLayout::Swizzled)];
        Ok([x, y].map(|(name, role, layout)| grid(problem, layout).spec(name, role, problem.dtype(tensor::X))).into())
    },
    input,
    // The padding hides the shape, so a case file states it in `params`.
    infer_settings: |_, _| Ok(()),
    products: |_| 0,
    reference,
};

fn grid(problem: &Problem, layout: ScaleLayout) -> ScaleGrid {
    let (rows, cols) = matrix_dims(problem);
    ScaleGrid::new(Recipe::Mxfp8, layout, rows, cols * 32)
}

/// Random codes that are finite and not zero in either type, whatever the fill, and NaN in the padding.
fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let (random, grid) = (Random(problem.key(spec.name)), grid(problem, ScaleLayout::Padded));
    let width = grid.stored_shape().1;
    Tensor::from_codes(spec.dtype, &spec.shape, |i| {
        if i / width < grid.lines && i % width < grid.blocks { 1 + random.bits(i) % 126 } else { spec.dtype.poison() }
    })
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (padded, swizzled) = (grid(problem, ScaleLayout::Padded), grid(problem, ScaleLayout::Swizzled));
    let zero_byte = problem.dtype(tensor::X).format().expect("scales are floats").decode(0);
    let mut expected = vec![zero_byte; swizzled.stored_len()];
    padded.offsets().zip(swizzled.offsets()).for_each(|(from, to)| expected[to] = inputs[tensor::X].value(from));
    comparison.expect(tensor::Y, expected.len(), |i| Ball::exact(expected[i]));
}
