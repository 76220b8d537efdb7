//! One op of a layer, with the layer's names for its tensors.

use crate::budget::Ball;
use crate::ops::keys::tensor;
use crate::ops::moe::permute::{Shapes, check_map};
use crate::verdict::Comparison;
use crate::{Dim, Invalid, Problem, Role, Tensor, TensorSpec, Tensors};

pub struct Stage {
    pub problem: Problem,
    /// The dimension of `problem` that the layer's ranks divide among them, if any.
    pub sharded_by: Option<Dim>,
    /// An input whose matrices the layer holds side by side, as a grouped cast gives them, and this stage takes stacked by rows.
    pub(super) restacked: Option<&'static str>,
    specs: Vec<TensorSpec>,
    /// For each of `specs`, its own name and the layer's.
    names: Vec<(&'static str, &'static str)>,
}

impl Stage {
    /// `names` may have more than the problem's tensors.
    pub(super) fn new(
        problem: Problem,
        sharded_by: Option<Dim>,
        names: &[(&'static str, &'static str)],
    ) -> Result<Self, Invalid> {
        let specs = problem.tensors().map_err(|why| Invalid(format!("{why} (in its stage {})", problem.op.name())))?;
        let named =
            |spec: &TensorSpec| *names.iter().find(|(own, _)| *own == spec.name).expect("a layer names every tensor");
        Ok(Self { names: specs.iter().map(named).collect(), problem, sharded_by, restacked: None, specs })
    }

    /// Its tensors, each with the layer's name for it.
    pub fn tensors(&self) -> impl Iterator<Item = (&TensorSpec, &'static str)> {
        self.specs.iter().zip(self.names.iter().map(|&(_, outer)| outer))
    }

    /// The layer's name for the stage's tensor `own`.
    fn outer_name(&self, own: &str) -> &'static str {
        self.names.iter().find(|(name, _)| *name == own).expect("a tensor of this stage").1
    }

    /// The layer's name for its first output.
    pub fn name(&self) -> &'static str {
        self.tensors().find(|(spec, _)| spec.role != Role::In).expect("an op has an output").1
    }

    /// Its inputs under its own names, or the layer's name for one that `find` lacks or that is unusable.
    pub fn inputs(&self, find: impl Fn(&str) -> Option<Tensor>) -> Result<Tensors, &'static str> {
        let inputs = self.tensors().filter(|(spec, _)| spec.role == Role::In);
        let needed = inputs.filter(|(spec, outer)| spec.name != tensor::RNG_STATE || find(outer).is_some());
        let own =
            needed.map(|(spec, outer)| Ok((spec.name.to_owned(), self.as_taken(spec, find(outer).ok_or(outer)?))));
        let own: Tensors = own.collect::<Result<_, &str>>()?;
        // A faulty stage may have given a map that points outside the rows, which no later stage can be judged on.
        match own.get(tensor::ROW_MAP).map(|map| check_map(map, Shapes::of(&self.problem).rows)) {
            Some(Err(_)) => Err(self.outer_name(tensor::ROW_MAP)),
            _ => Ok(own),
        }
    }

    /// One of the layer's tensors, in the shape and order in which this stage takes it.
    fn as_taken(&self, spec: &TensorSpec, tensor: Tensor) -> Tensor {
        if self.restacked != Some(spec.name) {
            return if tensor.len() == spec.elements() { tensor.reshaped(&spec.shape) } else { tensor };
        }
        let ((height, all_cols), cols) = (tensor.rows_and_cols(), spec.shape[1]);
        let source = |i: usize| i / cols % height * all_cols + i / cols / height * cols + i % cols;
        Tensor::from_codes(tensor.dtype(), &spec.shape, |i| tensor.code(source(i)))
    }

    /// Judges one candidate's outputs of this stage. Without its inputs, nothing can be said of them.
    pub(super) fn compare(&self, own: &Comparison, find: impl Fn(&str) -> Option<Tensor>) {
        let mut outputs =
            self.tensors().filter(|(spec, outer)| spec.role != Role::In && own.returned(outer).is_some()).peekable();
        match (outputs.peek(), self.inputs(find)) {
            (Some(_), Ok(inputs)) => {
                self.problem
                    .op
                    .compare(&self.problem, &inputs, &own.renamed(&self.names))
                    .expect("a stage is built in");
            }
            _ => outputs.for_each(|(spec, outer)| own.expect(outer, spec.elements(), |_| Ball::UNDEFINED)),
        }
    }
}

/// What a layer gives to its caller.
const RESULTS: &[&str] = &["y", "dx", "dweight", "dbias", "dw1", "db1", "dw2", "db2", "dgamma", "dbeta", "dprobs"];

/// The layer's tensors: what no stage gives is an input. The main outputs are the layer's results and whatever a later
/// stage reads, since that stage cannot be judged without it.
pub(super) fn tensors(stages: &[Stage]) -> Vec<TensorSpec> {
    let mut all: Vec<TensorSpec> = Vec::new();
    for (stage, (spec, name)) in stages.iter().flat_map(|stage| stage.tensors().map(move |named| (stage, named))) {
        let is_input = spec.role == Role::In;
        match all.iter_mut().find(|known| known.name == name) {
            Some(known) => known.side &= !is_input,
            None => {
                let side = !is_input && !RESULTS.contains(&name);
                let terms = spec.terms.iter().map(|&(input, axis)| (stage.outer_name(input), axis)).collect();
                all.push(TensorSpec { name, optional: is_input, side, terms, ..spec.clone() });
            }
        }
    }
    all
}
