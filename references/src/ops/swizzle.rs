//! Block scales on their way to and from the layout that block-scaled matrix cores read.

use super::scaling::{Recipe, ScaleGrid, ScaleLayout};
use super::{BuiltIn, F32, MATRIX, Traits, matrix_dims};
use crate::budget::Ball;
use crate::fill::Random;
use crate::number::pow2;
use crate::ops::keys::{param, tensor};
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
    tensors: |problem| Ok(tensors(problem, TO_SWIZZLED)),
    input: |problem, spec, _| input(problem, spec, ScaleLayout::Padded),
    // The padding hides the shape, so a case file states it in `params`.
    infer_settings: |_, _| Ok(()),
    products: |_| 0,
    reference: |problem, inputs, comparison| compare_moved(problem, inputs, comparison, TO_SWIZZLED),
};

pub(super) const UNSWIZZLE_SCALES: BuiltIn = BuiltIn {
    name: "unswizzle_scales",
    about: "The inverse of `swizzle_scales`. The padding of `y` may hold anything",
    tensors: |problem| Ok(tensors(problem, FROM_SWIZZLED)),
    input: |problem, spec, _| input(problem, spec, ScaleLayout::Swizzled),
    reference: |problem, inputs, comparison| compare_moved(problem, inputs, comparison, FROM_SWIZZLED),
    ..SWIZZLE_SCALES
};

pub(super) const BLOCK_SCALES_TO_MXFP8: BuiltIn = BuiltIn {
    name: "block_scales_to_mxfp8",
    about: "Repeats the power-of-two f32 scales of a `rows` x `cols` matrix as swizzled MXFP8 scales. The padding may hold anything",
    slots: &[Slot::fixed(tensor::X, &[F32], F32)],
    param_groups: &[&[param::RECIPE.declare(&["block_1x128", "block_128x128"], "The blocks that `x` has a scale for")]],
    tensors: |problem| {
        let [x, y] = converted_grids(problem);
        let y = TensorSpec { has_padding: true, ..y.spec(tensor::Y, Role::Out, Dtype::E8m0) };
        Ok(vec![x.spec(tensor::X, Role::In, Dtype::F32), y])
    },
    input: |problem, spec, _| {
        let random = Random(problem.key(spec.name));
        // One in five is the least scale. It is subnormal, so it has a bit outside its exponent.
        Tensor::from_fn(spec.dtype, &spec.shape, |i| pow2((random.below(i, 317) as i32 - 189).max(-127)))
    },
    reference: |problem, inputs, comparison| {
        let [x, y] = converted_grids(problem);
        let mut expected = vec![Ball::UNDEFINED; y.stored_len()];
        for (i, place) in y.offsets().enumerate() {
            expected[place] = Ball::exact(inputs[tensor::X].value(x.offset_for(i / y.blocks, i % y.blocks * 32)));
        }
        comparison.expect(tensor::Y, expected.len(), |i| expected[i]);
    },
    ..SWIZZLE_SCALES
};

/// The layouts of `x` and `y`.
type Move = [ScaleLayout; 2];
const TO_SWIZZLED: Move = [ScaleLayout::Padded, ScaleLayout::Swizzled];
const FROM_SWIZZLED: Move = [ScaleLayout::Swizzled, ScaleLayout::Padded];

fn grid(problem: &Problem, layout: ScaleLayout) -> ScaleGrid {
    let (rows, cols) = matrix_dims(problem);
    ScaleGrid::new(Recipe::Mxfp8, layout, rows, cols * 32)
}

/// Those of `x` and `y` in `block_scales_to_mxfp8`.
fn converted_grids(problem: &Problem) -> [ScaleGrid; 2] {
    let (rows, cols) = matrix_dims(problem);
    [(Recipe::of(problem), ScaleLayout::Logical), (Recipe::Mxfp8, ScaleLayout::Swizzled)]
        .map(|(recipe, layout)| ScaleGrid::new(recipe, layout, rows, cols))
}

fn tensors(problem: &Problem, [from, to]: Move) -> Vec<TensorSpec> {
    let spec = |name, role, layout| grid(problem, layout).spec(name, role, problem.dtype(tensor::X));
    let y = TensorSpec { has_padding: to == ScaleLayout::Padded, ..spec(tensor::Y, Role::Out, to) };
    vec![spec(tensor::X, Role::In, from), y]
}

/// Random codes that are finite and not zero in either type, whatever the fill, and NaN in the padding.
fn input(problem: &Problem, spec: &TensorSpec, layout: ScaleLayout) -> Tensor {
    let (random, mut codes) = (Random(problem.key(spec.name)), vec![spec.dtype.poison(); spec.elements()]);
    grid(problem, layout).offsets().for_each(|i| codes[i] = 1 + random.bits(i) % 126);
    Tensor::from_codes(spec.dtype, &spec.shape, |i| codes[i])
}

fn compare_moved(problem: &Problem, inputs: &Tensors, comparison: &Comparison, layouts: Move) {
    let [x, y] = layouts.map(|layout| grid(problem, layout));
    let zero_byte = problem.dtype(tensor::X).format().expect("scales are floats").decode(0);
    let mut expected = vec![Ball::exact(zero_byte).undefined_if(y.layout == ScaleLayout::Padded); y.stored_len()];
    x.offsets().zip(y.offsets()).for_each(|(from, to)| expected[to] = Ball::exact(inputs[tensor::X].value(from)));
    comparison.expect(tensor::Y, expected.len(), |i| expected[i]);
}
