//! A built-in op on a [device](crate::device), which computes the op's definition a part at a time. The CPU judges a tile
//! again by cutting out a small problem, and giving that to the tuned reference.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::compiled::Case;
use crate::device::{Halt, Screen, Session, Survey, Tile};
use crate::formula::Input;
use crate::problem::{Excerpt, Window};
use crate::verdict::Comparison;
use crate::{Dim, Draw, Fill, MatrixCore, Precision, Problem, Role, Tensor, TensorSpec, Tensors};

/// A part begins at a multiple of this, so that it splits no block that shares a scale.
const ALIGNMENT: usize = 128;
/// Larger parts would be no faster.
const MOST_PART_BYTES: usize = 8 << 30;
const MOST_PART_ELEMENTS: usize = 1 << 30;
/// The side of a tile that can be cut along both its axes.
const TILE: usize = 32;
/// The length of a tile of a vector. Each of its elements is a sum that the CPU must take.
const SUMS_IN_A_TILE: usize = 4;

/// A problem whose outputs can be computed in parts that do not depend on each other.
pub(crate) struct Separable<'a> {
    /// The problems that it consists of: itself, or its groups.
    pub members: Vec<Excerpt>,
    /// The outputs that the device takes, each with the dimensions along which it can be cut: that of its first axis, and
    /// perhaps that of its second.
    pub outputs: &'a [(&'static str, &'a [Dim])],
    /// The cores that its products may use, with the names of inputs under which a formula finds them.
    pub cores: Vec<MatrixCore>,
}

impl<'a> Separable<'a> {
    /// For an op that has no groups and no matrix product.
    pub fn plain(problem: &Problem, outputs: &'a [(&'static str, &'a [Dim])]) -> Result<Self, Halt> {
        Ok(Self { members: vec![Excerpt::new(problem, |_| 0)?], outputs, cores: Vec::new() })
    }

    pub fn screen(&self, problem: &Problem, inputs: &Tensors, own: &Comparison, screen: &Screen) -> Result<(), Halt> {
        let specs = problem.tensors()?;
        for spec in specs.iter().filter(|spec| spec.role != Role::In && own.returned(spec.name).is_some()) {
            Survey::check(spec.name, own)?;
            if spec.elements() == 0 || self.outputs.iter().all(|(name, _)| *name != spec.name) {
                return Err(Halt::declined(format!("the device does not judge `{}` here", spec.name)));
            }
        }
        let is_judged =
            |name: &str| specs.iter().any(|it| it.name == name && it.role != Role::In) && own.returned(name).is_some();
        let outputs: Vec<_> = self.outputs.iter().copied().filter(|(name, _)| is_judged(name)).collect();
        // A case file's inputs come with its outputs.
        let inputs: Tensors = inputs.clone().into_iter().filter(|(name, _)| !is_judged(name)).collect();
        let precision = Precision { matrix_cores: self.cores.clone(), ..own.precision().clone() };
        let pass = Pass { inputs: &inputs, own, precision: Precision { roundings: Vec::new(), ..precision } };

        // For each output, the part that each of its regions comes from.
        let mut parts: BTreeMap<&str, Vec<Excerpt>> = BTreeMap::new();
        let surveys = screen.borrow(|session| {
            let place = |(name, tensor): (&'_ String, _)| Ok((name.clone(), session.tensor(tensor)?.address));
            let addresses = inputs.iter().map(place).collect::<Result<BTreeMap<_, _>, Halt>>()?;
            let surveys = outputs.iter().map(|(name, _)| Survey::new(session, name, own, screen));
            let mut surveys = surveys.collect::<Result<Vec<_>, _>>()?;
            surveys.iter_mut().for_each(|survey| survey.is_by_definition = true);
            let mut left = &mut surveys[..];
            // Outputs that are cut alike share their steps.
            for alike in outputs.chunk_by(|a, b| a.1 == b.1) {
                let (surveys, dims) = (left.split_off_mut(..alike.len()).expect("one for each output"), alike[0].1);
                for member in &self.members {
                    for part in cut(member.clone(), dims, (session.room() / 2).min(MOST_PART_BYTES))? {
                        session.scoped(|session| pass.survey(session, &addresses, &part, dims, surveys))?;
                        alike.iter().for_each(|(name, _)| parts.entry(name).or_default().push(part.clone()));
                    }
                }
            }
            Ok(surveys)
        })?;

        let rejudge = |tile: &Tile| {
            let dims = outputs.iter().find(|(name, _)| *name == tile.output).expect("a surveyed output").1;
            let part = &parts[tile.output][tile.region];
            let ranges = &tile.ranges[2 - part.tensors[tile.output].0.shape.len()..];
            let small =
                dims.iter().zip(ranges).try_fold(part.clone(), |it, (&dim, range)| it.cut(dim, range.clone()))?;
            let (problem, inputs) = (&small.problem, small.copied(&inputs));
            Ok(own
                .rejudge(tile.output, tile.window, |own| problem.op.compare(problem, &inputs, own).expect("built in")))
        };
        Screen::settle(own, &surveys, &|tiles| tiles.par_iter().with_max_len(1).map(rejudge).collect())
    }
}

/// Halves a problem until each part needs at most so much memory beside its tensors, or cannot be halved.
fn cut(whole: Excerpt, dims: &[Dim], most_bytes: usize) -> Result<Vec<Excerpt>, Halt> {
    let (specs, problem) = (|| whole.tensors.values().map(|(spec, _)| spec), &whole.problem);
    // A product holds its operands and its result in f64, with the terms of their bounds.
    let per_element = |spec: &TensorSpec| if spec.role == Role::In { 16 } else { 32 };
    let bytes = specs().map(|spec| spec.elements() * per_element(spec)).sum::<usize>();
    let is_small = (bytes <= most_bytes || !problem.has_matrix_products())
        && specs().all(|spec| spec.elements() <= MOST_PART_ELEMENTS);
    let longest = dims.iter().copied().max_by_key(|&dim| problem[dim]).filter(|&dim| problem[dim] > ALIGNMENT);
    let Some(dim) = longest.filter(|_| !is_small) else { return Ok(vec![whole]) };
    let middle = (problem[dim] / 2).next_multiple_of(ALIGNMENT);
    let halves = [0..middle, middle..problem[dim]].map(|half| cut(whole.cut(dim, half)?, dims, most_bytes));
    Ok(halves.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

struct Pass<'a> {
    inputs: &'a Tensors,
    own: &'a Comparison<'a>,
    precision: Precision,
}

impl Pass<'_> {
    /// Compares one part of some outputs. `addresses` are those of the whole inputs.
    fn survey(
        &self,
        session: &mut Session,
        addresses: &BTreeMap<String, u64>,
        part: &Excerpt,
        dims: &[Dim],
        surveys: &mut [Survey],
    ) -> Result<(), Halt> {
        let (mut placed, mut shapes) = (BTreeMap::new(), Tensors::new());
        for (name, tensor) in self.inputs {
            let whole = || (tensor.shape(), Window::whole(tensor.rows_and_cols()));
            let (shape, window) = part.tensors.get(name.as_str()).map_or_else(whole, |(spec, it)| (&spec.shape, *it));
            placed.insert(name.as_str(), Input { address: addresses[name], window });
            // Compiling a definition reads only the dtypes and the sizes of its inputs.
            shapes.insert(name.clone(), Tensor::deferred(Draw::new(Fill::Zeros, 0, tensor.dtype(), shape), shape));
        }
        let definition = super::of(part.problem.op).expect("a built-in op has a definition");
        let case = Case::new(definition, &part.problem, &shapes, |_| None)?;
        let specs: Vec<_> = surveys.iter().map(|survey| &part.tensors[survey.name].0).collect();
        let all = case.compile(&specs, &self.precision)?.formula.balls_on_device(session, &placed, self.own)?;
        for ((survey, bounds), spec) in surveys.iter_mut().zip(&all).zip(specs) {
            let tile = match (&spec.shape[..], dims) {
                ([_], _) => [1, SUMS_IN_A_TILE],
                (&[_, cols], [_]) => [(TILE * TILE / cols).max(1), cols],
                _ => [TILE; 2],
            };
            survey.add(session, bounds, part.window(spec.name), tile)?;
        }
        Ok(())
    }
}
