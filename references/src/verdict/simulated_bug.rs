//! Outputs as common kernel bugs would leave them, to learn whether a bound still notices.

use super::candidate::Candidate;
use super::inspect::exact_values;
use crate::{Dtype, FloatFormat, Invalid, Mode, Problem, Role, Tensor, TensorSpec, Tensors};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SimulatedBug {
    Zeros,
    /// The last element of each row is zero.
    LastColumn,
    /// The inputs end one short along the dimension that the output sums over.
    LastTerm,
    /// The exact values are cut toward zero: to bf16 for an f32 output, and otherwise to the output's type.
    Truncated,
}

impl SimulatedBug {
    pub const ALL: [Self; 4] = [Self::Zeros, Self::LastColumn, Self::LastTerm, Self::Truncated];

    /// The candidate's output `name` with this bug, unless it cannot have it.
    pub fn of(
        self,
        problem: &Problem,
        inputs: &Tensors,
        candidate: &Candidate,
        name: &str,
    ) -> Result<Option<Tensor>, Invalid> {
        let specs = problem.tensors()?;
        let spec = specs.iter().find(|spec| spec.name == name && spec.role != Role::In);
        let (Some(spec), Some(honest)) = (spec, candidate.outputs.get(name)) else { return Ok(None) };
        let dtype = honest.dtype();
        let walked = |values: Vec<f64>| {
            let shape: Vec<_> =
                if spec.transposed { spec.shape.iter().rev().copied().collect() } else { spec.shape.clone() };
            let tensor = Tensor::from_fn(dtype, &shape, |i| values[i]);
            if spec.transposed { tensor.transposed() } else { tensor }
        };
        Ok(match self {
            Self::Zeros => Some(Tensor::from_fn(dtype, &spec.shape, |_| 0.0)),
            Self::LastColumn => spec
                .shape
                .last()
                .filter(|&&cols| cols > 1)
                .map(|_| without_last(honest, &spec.shape, spec.shape.len() - 1)),
            Self::LastTerm => match shortened(problem, &specs, spec, inputs) {
                Some(inputs) => Some(walked(exact_values(problem, &inputs, candidate, name)?)),
                None => None,
            },
            Self::Truncated => match if dtype == Dtype::F32 { Some(FloatFormat::BF16) } else { dtype.format() } {
                Some(format) => {
                    let cut = |x: f64| (x / format.ulp(x)).trunc() * format.ulp(x);
                    Some(walked(exact_values(problem, inputs, candidate, name)?.into_iter().map(cut).collect()))
                }
                None => None,
            },
        })
    }
}

/// With zeros at the last index along `axis`.
fn without_last(tensor: &Tensor, shape: &[usize], axis: usize) -> Tensor {
    let stride: usize = shape[axis + 1..].iter().product();
    let is_last = |i: usize| i / stride % shape[axis] == shape[axis] - 1;
    Tensor::from_codes(tensor.dtype(), shape, |i| if is_last(i) { 0 } else { tensor.code(i) })
}

/// The inputs without the last term of the sum that `output` is, or `None` if it is not a sum over inputs.
fn shortened(problem: &Problem, specs: &[TensorSpec], output: &TensorSpec, inputs: &Tensors) -> Option<Tensors> {
    let terms = if output.terms.is_empty() { reduced_axes(problem, specs, output)? } else { output.terms.clone() };
    // In a layer, the terms may be the outputs of an earlier stage.
    let cut = |&(name, axis): &(&str, usize)| {
        let spec = specs.iter().find(|spec| spec.name == name && spec.role == Role::In && spec.shape[axis] > 1)?;
        Some((name.to_owned(), without_last(inputs.get(name)?, &spec.shape, axis)))
    };
    let cut: Vec<_> = terms.iter().filter_map(cut).collect();
    (!cut.is_empty()).then(|| inputs.clone().into_iter().chain(cut).collect())
}

/// For an output that does not declare its terms: the inputs' axes along the longest dimension that the output lacks.
///
/// Two dimensions may have the same size, so the op is asked which axes grow when a dimension is doubled.
fn reduced_axes(problem: &Problem, specs: &[TensorSpec], output: &TensorSpec) -> Option<Vec<(&'static str, usize)>> {
    let along = |(dim, size): (&str, usize)| {
        let mut doubled = problem.clone();
        doubled.mode = Mode::Eager;
        let larger = doubled.set_dim(dim, 2 * size).and_then(|()| doubled.tensors()).ok()?;
        let axis = |spec: &TensorSpec| spec.grown_axis(larger.iter().find(|other| other.name == spec.name)?);
        let matrices =
            specs.iter().filter(|it| it.role == Role::In && it.shape.len() > 1 && it.dtype.format().is_some());
        let axes: Vec<_> = matrices.filter_map(|spec| Some((spec.name, axis(spec)?))).collect();
        (axis(output).is_none() && !axes.is_empty()).then_some((size, axes))
    };
    problem.dims().filter(|&(_, size)| size > 1).filter_map(along).max_by_key(|(size, _)| *size).map(|(_, axes)| axes)
}
