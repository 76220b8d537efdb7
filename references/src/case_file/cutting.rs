//! Cuts a case file down without running its kernel again, for `shrink`.
//!
//! Half of the rows of a norm are a norm of their own, and the recorded outputs of those rows still belong to them. Half
//! of its columns are not. So every half is tried, and is kept only if its exact values are the same half of the whole's.

use std::collections::BTreeMap;
use std::ops::Range;

use super::axes::sliced;
use super::{AnyCase, CaseFile, FormulaCase};
use crate::formula::{Checked, Formula, Primitive};
use crate::verdict::exact_values;
use crate::{Candidate, Dtype, Precision, Role, Tensor, Tensors};

/// Exact values in f64 may differ by this part, because a smaller problem sums in another order.
const SAME: f64 = 1e-9;
/// Each choice of inputs to cut is tried, for a formula that has at most so many which might be.
const MOST_CUT_INPUTS: usize = 6;

/// A smaller case, and for each tensor that was cut, its axis and the range that is kept.
struct Cut(AnyCase, BTreeMap<String, (usize, Range<usize>)>);

fn halves(size: usize) -> impl Iterator<Item = Range<usize>> {
    [0..size / 2, size / 2..size].into_iter().filter(move |_| size > 1)
}

impl AnyCase {
    pub fn tensors(&self) -> &Tensors {
        match self {
            Self::Op(file) => &file.tensors,
            Self::Formula(case) => &case.tensors,
        }
    }

    /// The smaller cases that keep a part of the output `failed` as it is. Another output that a cut changes, such as a
    /// sum over the rows, gets its exact values.
    pub fn parts<'a>(&'a self, failed: &'a str) -> impl Iterator<Item = Self> + 'a {
        let whole = self.exact_outputs();
        let cuts: Box<dyn Iterator<Item = Cut>> = match self {
            Self::Op(file) => Box::new(cuts_of_op(file)),
            Self::Formula(case) => Box::new(cuts_of_formula(case, failed)),
        };
        cuts.filter_map(move |Cut(mut part, cut)| {
            for (name, exact) in part.exact_outputs() {
                let before = whole.get(&name)?;
                let before = cut.get(&name).map_or(before.clone(), |(axis, kept)| sliced(before, *axis, kept.clone()));
                let agrees = |i: usize| {
                    let (a, b) = (before.value(i), exact.value(i));
                    a == b || (a - b).abs() <= SAME * a.abs() || (a.is_nan() && b.is_nan())
                };
                if before.len() != exact.len() || !(0..exact.len()).all(agrees) {
                    let (Self::Op(CaseFile { tensors, .. }) | Self::Formula(FormulaCase { tensors, .. })) = &mut part;
                    let own = tensors.get_mut(&name).filter(|_| name != failed)?;
                    *own = Tensor::from_fn(own.dtype(), own.shape(), |i| exact.value(i));
                }
            }
            Some(part)
        })
    }

    /// In f64. It is empty if they cannot be worked out.
    fn exact_outputs(&self) -> Tensors {
        let in_f64 = |shape: &[usize], values: &[f64]| Tensor::from_fn(Dtype::F64, shape, |i| values[i]);
        match self {
            Self::Op(CaseFile { problem, tensors, .. }) => {
                let candidate =
                    Candidate { outputs: tensors, precision: &Precision::default(), slack: BTreeMap::new() };
                let specs = problem.tensors().unwrap_or_default().into_iter();
                let exact = specs.filter(|spec| spec.role != Role::In && tensors.contains_key(spec.name)).map(|spec| {
                    let values = exact_values(problem, tensors, &candidate, spec.name).ok()?;
                    let walked: Vec<_> = spec.shape.iter().rev().copied().collect();
                    let exact = if spec.transposed {
                        in_f64(&walked, &values).transposed()
                    } else {
                        in_f64(&spec.shape, &values)
                    };
                    Some((spec.name.to_owned(), exact))
                });
                exact.collect::<Option<_>>().unwrap_or_default()
            }
            Self::Formula(FormulaCase { formula, tensors, .. }) => {
                let outputs = formula.formula().outputs.iter().zip(formula.values(tensors, &[]));
                let values = |balls: Vec<crate::budget::Ball>| balls.iter().map(|ball| ball.value).collect::<Vec<_>>();
                outputs.map(|(output, balls)| (output.name.clone(), in_f64(&output.shape, &values(balls)))).collect()
            }
        }
    }
}

/// Each half of each dimension.
fn cuts_of_op(file: &CaseFile) -> impl Iterator<Item = Cut> {
    let choices = file.problem.dims().flat_map(|(dim, size)| halves(size).map(move |kept| (dim, size, kept)));
    choices.filter_map(|(dim, size, kept)| {
        let (mut problem, mut tensors, mut cut) = (file.problem.clone(), Tensors::new(), BTreeMap::new());
        problem.set_dim(dim, kept.len()).ok()?;
        for (whole, part) in file.problem.tensors().ok()?.iter().zip(problem.tensors().ok()?) {
            let Some(tensor) = file.tensors.get(whole.name).filter(|it| it.len() == whole.elements()) else { continue };
            let mut tensor = tensor.reshaped(&whole.shape);
            if let Some(axis) = part.grown_axis(whole) {
                let each = whole.shape[axis] / size;
                tensor = sliced(&tensor, axis, each * kept.start..each * kept.end);
                cut.insert(whole.name.to_owned(), (axis, each * kept.start..each * kept.end));
            }
            (tensor.shape() == part.shape).then(|| tensors.insert(whole.name.to_owned(), tensor))?;
        }
        Some(Cut(AnyCase::Op(CaseFile { problem, arch: file.arch.clone(), tensors }), cut))
    })
}

/// The outermost axis that is longer than 1. Cutting it leaves every stride as it is.
fn outermost(shape: &[usize]) -> Option<usize> {
    shape.iter().position(|&size| size > 1)
}

/// Each half of the failed output's outermost axis, with each choice of the inputs that have such an axis too.
fn cuts_of_formula<'a>(case: &'a FormulaCase, failed: &str) -> impl Iterator<Item = Cut> + use<'a> {
    let length = |name: &str| outermost(case.tensors[name].shape()).map_or(0, |axis| case.tensors[name].shape()[axis]);
    let size = length(failed);
    let inputs =
        case.formula.formula().inputs().filter(|name| size > 1 && length(name) > 0 && length(name) % size == 0);
    let inputs: Vec<_> = inputs.take(MOST_CUT_INPUTS).collect();
    let choices =
        (1..1usize << inputs.len()).rev().flat_map(move |choice| halves(size).map(move |kept| (choice, kept)));
    choices.filter_map(move |(choice, kept)| {
        let chosen: Vec<_> = (0..inputs.len()).filter(|bit| choice >> bit & 1 == 1).map(|bit| inputs[bit]).collect();
        let formula = with_fewer_rows(case.formula.formula(), &chosen, size, kept.len())?;
        let (mut tensors, mut cut) = (case.tensors.clone(), BTreeMap::new());
        let outputs =
            formula.outputs.iter().filter(|it| it.shape != case.tensors[&it.name].shape()).map(|it| &*it.name);
        for name in chosen.into_iter().chain(outputs) {
            let (tensor, axis) = (&case.tensors[name], outermost(case.tensors[name].shape())?);
            let each = tensor.shape()[axis] / size;
            tensors.insert(name.to_owned(), sliced(tensor, axis, each * kept.start..each * kept.end));
            cut.insert(name.to_owned(), (axis, each * kept.start..each * kept.end));
        }
        let formula = Checked::new(formula, &tensors).ok()?;
        formula.output_specs(&tensors).ok()?;
        Some(Cut(AnyCase::Formula(FormulaCase { formula, tensors, ..case.clone() }), cut))
    })
}

/// The formula with `kept` of each `size` rows in these inputs, and in every step that has their rows.
fn with_fewer_rows(formula: &Formula, inputs: &[&str], size: usize, kept: usize) -> Option<Formula> {
    let (mut formula, mut is_cut) = (formula.clone(), Vec::<bool>::new());
    let shorten = |shape: &mut [usize]| {
        let axis = outermost(shape).filter(|&axis| shape[axis].is_multiple_of(size))?;
        shape[axis] = shape[axis] / size * kept;
        Some(())
    };
    for index in 0..formula.nodes.len() {
        let follows = |node: &crate::formula::Node| node.args.iter().any(|&arg| is_cut[arg]);
        let mut node = formula.nodes[index].clone();
        let has_rows = matches!(&node.op, Primitive::Input(name) if inputs.contains(&&**name)) || follows(&node);
        let is_shortened = has_rows && shorten(&mut node.shape).is_some();
        if let (true, Primitive::Map(_) | Primitive::Product { .. }) = (is_shortened, &node.op) {
            // A weight that is broadcast over the rows must follow them. Other steps may still read it whole.
            for &arg in node.args.iter().filter(|&&arg| !is_cut[arg]) {
                let other = &mut formula.nodes[arg];
                if matches!(&other.op, Primitive::View { strides, .. } if outermost(&other.shape).is_some_and(|axis| strides[axis] == 0))
                    && (matches!(node.op, Primitive::Product { .. })
                        || other.shape.iter().product::<usize>() > node.shape.iter().product())
                {
                    shorten(&mut other.shape)?;
                }
            }
        }
        if let (true, Primitive::Join { rows }) = (is_shortened, &mut node.op) {
            *rows = *rows / size * kept;
        }
        formula.nodes[index] = node;
        is_cut.push(is_shortened);
    }
    for output in formula.outputs.iter_mut().filter(|output| is_cut[output.node]) {
        shorten(&mut output.shape)?;
    }
    Some(formula)
}
