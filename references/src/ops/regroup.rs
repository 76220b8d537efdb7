//! Ops that move groups of rows as they are: padding each group, taking the padding away, and putting groups in another order.

use super::scaling::{GROUPS, groups, groups_input, groups_spec, infer_groups};
use super::{BF16, BuiltIn, MATRIX, Traits, WIDE_OR_FP8, infer_flag, matrix_dims, required, shuffled};
use crate::budget::{Ball, Tile, for_bands, spans};
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(super) const PAD_GROUPS: BuiltIn = BuiltIn {
    name: "pad_groups",
    traits: Traits { repeats_along: Some(dim::COLS), ..Traits::PLAIN },
    about: "Adds rows of zeros after each group of rows, up to a multiple of `align`",
    dims: MATRIX,
    slots: &[Slot::fixed(tensor::X, WIDE_OR_FP8, BF16)],
    outputs: &[tensor::Y],
    param_groups: &[&[GROUPS, param::ALIGN.declare(16, 1, 1 << 16, "A padded group has a multiple of this many rows")]],
    tensors,
    input,
    infer_settings,
    products: |_| 0,
    reference,
};

pub(super) const UNPAD_GROUPS: BuiltIn = BuiltIn {
    name: "unpad_groups",
    traits: Traits { is_backward: true, ..PAD_GROUPS.traits },
    about: "The inverse of `pad_groups`, and its gradient. `rows` and `groups` count the rows without padding",
    ..PAD_GROUPS
};

pub(super) const SORT_CHUNKS: BuiltIn = BuiltIn {
    name: "sort_chunks",
    about: "Puts groups of rows in another order: the `i`th group of `y` is group `order[i]` of `x`",
    outputs: &[tensor::Y, tensor::PERMUTED_PROBS],
    param_groups: &[&[GROUPS, param::PROBS.declare("Also move one f32 probability with each row")]],
    ..PAD_GROUPS
};

pub(super) const SORT_CHUNKS_BACKWARD: BuiltIn = BuiltIn {
    name: "sort_chunks_bwd",
    traits: UNPAD_GROUPS.traits,
    about: "The gradient of `sort_chunks`, which puts the groups back",
    slots: &[Slot::fixed(tensor::DY, WIDE_OR_FP8, BF16)],
    outputs: &[tensor::DX, tensor::DPROBS],
    ..SORT_CHUNKS
};

/// The rows that each group has once it is padded.
pub fn padded_sizes(problem: &Problem) -> Vec<usize> {
    let align = problem.get(param::ALIGN).unwrap_or(1) as usize;
    problem[param::GROUPS].iter().map(|size| size.next_multiple_of(align)).collect()
}

/// The input and the output of the rows, and then those of the probabilities if the problem has any.
pub fn moved(problem: &Problem) -> Vec<[&'static str; 2]> {
    let (outputs, is_backward) = (problem.op.outputs(), problem.op.traits().is_backward);
    let probs = problem
        .is_on(param::PROBS)
        .then(|| [if is_backward { tensor::DPERMUTED_PROBS } else { tensor::PROBS }, outputs[1]]);
    [[problem.op.slots()[0].name, outputs[0]]].into_iter().chain(probs).collect()
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let ((rows, cols), names) = (matrix_dims(problem), moved(problem));
    let mut heights = [rows, padded_sizes(problem).iter().sum()];
    heights.rotate_left(problem.op.traits().is_backward.into());
    let mut tensors = vec![groups_spec(problem, dim::ROWS)?];
    let order = TensorSpec::flat(tensor::ORDER, Role::In, Dtype::I64, problem[param::GROUPS].len());
    tensors.extend(problem.has(param::PROBS).then_some(order));
    for (side, role) in [Role::In, Role::Out].into_iter().enumerate() {
        tensors.push(TensorSpec::matrix(names[0][side], role, problem.dtype(names[0][0]), heights[side], cols));
        tensors.extend(names.get(1).map(|probs| TensorSpec::per_row(probs[side], role, Dtype::F32, rows)));
    }
    Ok(tensors)
}

/// For each row after padding or sorting, the row that it was before.
fn origins(problem: &Problem, inputs: &Tensors) -> Vec<Option<usize>> {
    let (ranges, sizes) = (groups(problem, problem[dim::ROWS]), padded_sizes(problem));
    let order = (0..ranges.len()).map(|i| inputs.get(tensor::ORDER).map_or(i, |order| order.value(i) as usize));
    order.flat_map(|group| ranges[group].clone().map(Some).chain(std::iter::repeat(None)).take(sizes[group])).collect()
}

/// Under the fill `poisoned`, the padding that `unpad_groups` drops is NaN.
fn input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    match spec.name {
        tensor::GROUPS => groups_input(problem, spec),
        tensor::ORDER => {
            let order = shuffled(problem.key(spec.name), spec.elements());
            Tensor::from_fn(spec.dtype, &spec.shape, |i| order[i] as f64)
        }
        tensor::PROBS | tensor::DPERMUTED_PROBS => problem.draw(spec, Fill::Positive),
        _ if problem.fill == Fill::Poisoned && problem.op.traits().is_backward => {
            let origins = origins(problem, earlier);
            problem.draw(spec, problem.fill).with_nan_where(|i| origins[i / spec.shape[1]].is_none())
        }
        _ => problem.draw(spec, problem.fill),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    infer_groups(problem, tensors)?;
    problem.set(dim::ROWS, problem[param::GROUPS].iter().sum())?;
    problem.set(dim::COLS, required(tensors, problem.op.slots()[0].name)?.rows_and_cols().1)?;
    if !problem.has(param::PROBS) {
        return Ok(());
    }
    let (order, count) = (required(tensors, tensor::ORDER)?, problem[param::GROUPS].len());
    if let Some(missing) = (0..count).find(|&group| (0..order.len()).all(|i| order.value(i) != group as f64)) {
        return Err(Invalid(format!("`order` must name each of the {count} groups once, but lacks {missing}")));
    }
    if tensors.contains_key(tensor::DPERMUTED_PROBS) {
        problem.set(param::PROBS, true)?;
    }
    infer_flag(problem, tensors, param::PROBS)
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let mut sources = origins(problem, inputs);
    if problem.op.traits().is_backward {
        let moved = std::mem::replace(&mut sources, vec![None; problem[dim::ROWS]]);
        moved
            .iter()
            .enumerate()
            .for_each(|(row, origin)| origin.iter().for_each(|&origin| sources[origin] = Some(row)));
    }
    for ([from, to], width) in moved(problem).into_iter().zip([problem[dim::COLS], 1]) {
        for_bands(sources.len(), width, |band| {
            let mut checker = comparison.checker(&[to]);
            for (row, (col, len)) in band.flat_map(|row| spans(0..width).map(move |span| (row, span))) {
                let zeros = || Tile::from_fn(len, |_| Ball::exact(0.0));
                let values = sources[row].map_or_else(zeros, |source| inputs[from].tile(source * width + col, len));
                checker.expect_copy(row * width + col, &values);
            }
        });
    }
}
