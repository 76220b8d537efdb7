//! Ops on a list of tensors at once. The tensors of a list lie back to back, in one flat tensor.

pub(super) mod adam;
pub(super) mod l2norm;
pub(super) mod scale;
pub(super) mod scales_from_amax;
pub(super) mod sgd;
mod stored_weights;

use std::ops::Range;

use super::scaling::infer_sizes;
use super::{F32, WIDE, infer_flag, required};
use crate::budget::{TILE, Tile, for_bands, spans};
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const MOST_TENSORS: usize = 1 << 16;
const DIMS: &[&str] = &[dim::TENSORS.name()];
const SIZES: Param = param::SIZES.declare("The elements of each tensor, as in `768+0+1`; the list repeats as needed");

const OPTIMIZER_SLOTS: &[Slot] =
    &[Slot::fixed(tensor::P, WIDE, F32), Slot::following(tensor::G, WIDE), Slot::fixed(tensor::M, WIDE, F32)];
const LEARNING_RATE: Param = param::LR.declare_non_negative(1e-3, "The learning rate");
const WEIGHT_DECAY: Param = param::WEIGHT_DECAY.declare_non_negative(0.0, "Times the parameter, added to the gradient");
const MASTER: Param = param::MASTER.declare("Update the f32 input of this name; `p_out` is its rounded copy");

/// Where each tensor lies in its list.
pub fn ranges(problem: &Problem) -> Vec<Range<usize>> {
    let sizes = problem[param::SIZES].iter().cycle().take(problem[dim::TENSORS]);
    sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end)).collect()
}

/// Makes the list `times` as long, by adding to its largest tensor. An elementwise op does not see where tensors end.
pub(crate) fn lengthen_largest(problem: &mut Problem, times: usize) -> Result<(), Invalid> {
    let added = elements(problem)? * (times - 1);
    let mut sizes: Vec<_> = ranges(problem).iter().map(Range::len).collect();
    sizes.iter_mut().max().into_iter().for_each(|largest| *largest += added);
    problem.set_param(param::SIZES.name(), &sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("+"))
}

fn elements(problem: &Problem) -> Result<usize, Invalid> {
    if problem[dim::TENSORS] > MOST_TENSORS {
        return Err(Invalid(format!("`tensors` may be at most {MOST_TENSORS}")));
    }
    Ok(ranges(problem).last().map_or(0, |last| last.end))
}

/// A case file holds one tensor, unless its parameters give the sizes.
fn infer_list(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let length = required(tensors, problem.op.slots()[0].name)?.len();
    if problem[dim::TENSORS] != 1 {
        return Ok(());
    }
    match problem[param::SIZES] {
        [1] => infer_sizes(problem, param::SIZES, [length as f64].into_iter()),
        [first, ..] if *first == length && tensors.get(tensor::NORMS).is_none_or(|norms| norms.len() == 1) => Ok(()),
        sizes => problem.set(dim::TENSORS, sizes.len()),
    }
}

/// Sets a parameter from the input of the same name, if a case file has that.
fn infer_number(problem: &mut Problem, tensors: &Tensors, name: &str) -> Result<(), Invalid> {
    let given = tensors.get(name).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.value(0));
    // A parameter that rounds to the input's value stays as it was written, and so does the case's id.
    match given.filter(|&given| given != super::in_f32(problem.number(name))) {
        Some(given) => problem.set_param(name, &given.to_string()),
        None => Ok(()),
    }
}

fn infer_optimizer(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    infer_flag(problem, tensors, param::MASTER)?;
    infer_list(problem, tensors)
}

/// One i32 that is set to 1, or left at 0.
fn found_inf() -> TensorSpec {
    TensorSpec::flat(tensor::FOUND_INF, Role::Zeroed, Dtype::I32, 1).side()
}

/// The lists of an optimizer. Each of `moments` is the name of an input, and of the output that updates it.
fn optimizer_tensors(problem: &Problem, moments: &[(&'static str, &'static str)]) -> Result<Vec<TensorSpec>, Invalid> {
    let length = elements(problem)?;
    let master = problem[param::MASTER].then_some(((tensor::MASTER, tensor::MASTER_OUT), Dtype::F32));
    let moments = moments.iter().map(|&names| (names, problem.dtype(tensor::M)));
    let updated = master.into_iter().chain([((tensor::P, tensor::P_OUT), problem.dtype(tensor::P))]).chain(moments);
    let mut tensors = vec![TensorSpec::flat(tensor::G, Role::In, problem.dtype(tensor::G), length)];
    for ((input, output), dtype) in updated {
        tensors.push(TensorSpec::flat(input, Role::In, dtype, length));
        tensors.push(TensorSpec::flat(output, Role::Updates(input), dtype, length));
    }
    Ok(tensors)
}

/// Fills vary by row, so a list is drawn as rows of a prime length.
fn draw_list(problem: &Problem, spec: &TensorSpec, fill: Fill) -> Tensor {
    const ROW: usize = 61;
    let rows = fill.tensor(problem.key(spec.name), spec.dtype, &[spec.elements().div_ceil(ROW), ROW]);
    Tensor::from_bytes(spec.dtype, &spec.shape, rows.bytes()[..spec.bytes()].to_vec())
}

fn optimizer_input(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    // The moments of a vanishing gradient vanish too.
    let moments =
        if [Fill::Zeros, Fill::Tiny].contains(&problem.fill) { problem.fill } else { problem.fill.companion() };
    let derived = |source: &Tensor, formula: fn(f64) -> f64| {
        Tensor::from_runs(spec.dtype, &spec.shape, |start, run| {
            source.decode(start, run);
            run.iter_mut().for_each(|value| *value = formula(*value));
        })
    };
    match spec.name {
        tensor::G => draw_list(problem, spec, problem.fill),
        tensor::P if problem[param::MASTER] => derived(&earlier[tensor::MASTER], |master| master),
        tensor::P | tensor::MASTER => draw_list(problem, spec, Fill::Normal),
        tensor::V => derived(&draw_list(problem, spec, moments), |root| root * root),
        _ => draw_list(problem, spec, moments),
    }
}

/// Compares lists in parallel. `formula(start, len)` gives a tile for each group of outputs that expect the same.
fn compare_lists<const N: usize>(
    comparison: &Comparison,
    length: usize,
    outputs: [&[&str]; N],
    formula: impl Fn(usize, usize) -> [Tile; N] + Sync,
) {
    for_bands(length.div_ceil(TILE), TILE, |band| {
        let mut checkers = outputs.map(|names| comparison.checker(names));
        for (start, len) in spans(band.start * TILE..length.min(band.end * TILE)) {
            checkers.iter_mut().zip(&formula(start, len)).for_each(|(checker, tile)| checker.expect(start, tile));
        }
    });
}

/// The list that an optimizer takes its parameters from.
fn parameters<'a>(problem: &Problem, inputs: &'a Tensors) -> &'a Tensor {
    &inputs[if problem[param::MASTER] { tensor::MASTER } else { tensor::P }]
}
