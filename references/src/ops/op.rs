//! What an op must provide, and the form in which the built-in ones do.

use std::fmt;

use super::Traits;
use crate::case_file::CaseFile;
use crate::device::{Halt, Lender, Screen};
use crate::names::{self, UnknownName};
use crate::verdict::Comparison;
use crate::{
    Candidate, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors, Verdict, all_made, definition,
};

/// One operation and direction.
pub trait Op: Sync + 'static {
    fn name(&self) -> &'static str;
    fn about(&self) -> &'static str;
    fn dims(&self) -> &'static [&'static str];
    /// There is at least one, and the first has a default.
    fn slots(&self) -> &'static [Slot];
    /// Every output that some problem of this op has.
    fn outputs(&self) -> &'static [&'static str];
    /// In groups, so that ops can share them. Ids list parameters in this order.
    fn param_groups(&self) -> &'static [&'static [Param]];

    /// Lists the tensors, or says why the problem's settings do not fit together.
    fn tensors(&self, problem: &Problem) -> Result<Vec<TensorSpec>, Invalid>;
    /// Makes the inputs among `specs`. They have the same bits with a device as without.
    fn inputs(&self, problem: &Problem, specs: &[TensorSpec], device: Option<&dyn Lender>) -> Result<Tensors, Invalid>;
    /// The multiplications in its matrix products.
    fn products(&self, problem: &Problem) -> usize;
    /// Tells `comparison` what every output must be, given the inputs.
    fn compare(&self, problem: &Problem, inputs: &Tensors, comparison: &Comparison) -> Result<(), Invalid>;

    fn traits(&self) -> Traits {
        Traits::PLAIN
    }

    /// Adds the grade to a verdict that failed, if the op can tell an imprecise result from a wrong one.
    fn grade(&self, _problem: &Problem, _inputs: &Tensors, _candidate: &Candidate, _verdict: &mut Verdict) {}

    /// The case file of these inputs and outputs. `notes` go into its metadata.
    fn case_file(&self, case: &CaseFile, notes: &[(&str, &str)]) -> Result<Vec<u8>, Invalid> {
        Ok(case.to_bytes(notes))
    }

    /// Sets the shape, and the parameters that tensors imply, from a case file that names this op.
    fn infer_settings(&self, _problem: &mut Problem, _tensors: &Tensors) -> Result<(), Invalid> {
        Err(Invalid(format!("a case file of {} must hold its formula", self.name())))
    }
}

impl dyn Op {
    pub fn params(&self) -> impl Iterator<Item = &'static Param> + Clone + use<> {
        self.param_groups().iter().copied().flatten()
    }

    pub fn has_param(&self, name: &str) -> bool {
        self.params().any(|param| param.name == name)
    }

    pub fn has_slot(&self, name: &str) -> bool {
        self.slots().iter().any(|slot| slot.name == name)
    }

    /// A parameter and its position. The error, with its suggestion, is slow to make.
    pub fn param(&self, name: &str) -> Result<(usize, &'static Param), UnknownName> {
        self.params().enumerate().find(|(_, param)| param.name == name).ok_or_else(|| {
            UnknownName::new(format_args!("parameter of {}", self.name()), name, self.params().map(|param| param.name))
        })
    }

    pub fn slot(&self, name: &str) -> Result<usize, UnknownName> {
        names::position(format_args!("dtype key of {}", self.name()), name, self.slots().iter().map(|slot| slot.name))
    }

    pub fn is_built_in(&self) -> bool {
        super::built_in().iter().chain(super::vocabulary::STEPS).any(|op| op.name() == self.name())
    }
}

impl PartialEq for dyn Op {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for dyn Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An op whose reference is written in Rust. Each field is the method of [`Op`] with that name, unless it says otherwise.
pub struct BuiltIn {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) traits: Traits,
    pub(crate) dims: &'static [&'static str],
    pub(crate) slots: &'static [Slot],
    pub(crate) outputs: &'static [&'static str],
    pub(crate) param_groups: &'static [&'static [Param]],
    pub(crate) tensors: fn(&Problem) -> Result<Vec<TensorSpec>, Invalid>,
    /// Makes one input, given those listed before it.
    pub(crate) input: fn(&Problem, &TensorSpec, &Tensors) -> Tensor,
    pub(crate) infer_settings: fn(&mut Problem, &Tensors) -> Result<(), Invalid>,
    pub(crate) products: fn(&Problem) -> usize,
    /// The tuned reference, which is a fast path beside the op's [definition].
    pub(crate) reference: fn(&Problem, &Tensors, &Comparison),
}

impl Op for BuiltIn {
    fn name(&self) -> &'static str {
        self.name
    }

    fn about(&self) -> &'static str {
        self.about
    }

    fn traits(&self) -> Traits {
        self.traits
    }

    fn dims(&self) -> &'static [&'static str] {
        self.dims
    }

    fn slots(&self) -> &'static [Slot] {
        self.slots
    }

    fn outputs(&self) -> &'static [&'static str] {
        self.outputs
    }

    fn param_groups(&self) -> &'static [&'static [Param]] {
        self.param_groups
    }

    fn tensors(&self, problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
        (self.tensors)(problem)
    }

    fn inputs(&self, problem: &Problem, specs: &[TensorSpec], device: Option<&dyn Lender>) -> Result<Tensors, Invalid> {
        let mut inputs = Tensors::new();
        for spec in specs.iter().filter(|spec| spec.role == Role::In) {
            if let Some((make, device)) = self.traits.device_inputs.zip(device) {
                inputs.extend(make(problem, spec, &inputs, device));
            }
            if !inputs.contains_key(spec.name) {
                inputs.insert(spec.name.to_owned(), (self.input)(problem, spec, &inputs));
            }
        }
        Ok(inputs)
    }

    fn products(&self, problem: &Problem) -> usize {
        (self.products)(problem)
    }

    fn compare(&self, problem: &Problem, inputs: &Tensors, comparison: &Comparison) -> Result<(), Invalid> {
        let screen = |own: &Comparison, device: &Screen| match self.traits.screen {
            Some(screen) if !own.precision().no_fast_paths => screen(problem, inputs, own, device),
            Some(_) => Err(Halt::declined("the device stands in for a fast path")),
            None => Err(Halt::declined("the device does not judge this kind of op")),
        };
        // A layer's stages come here by themselves.
        let rest = match self.traits.stages {
            Some(_) => Some(comparison.clone()),
            None => comparison.left_by_device(|| problem.work(), screen),
        };
        if let Some(rest) = rest {
            let inputs = &all_made(inputs);
            definition::compare(problem, inputs, &rest, &|own| (self.reference)(problem, inputs, own));
        }
        Ok(())
    }

    fn grade(&self, problem: &Problem, inputs: &Tensors, candidate: &Candidate, verdict: &mut Verdict) {
        definition::grade(problem, &all_made(inputs), candidate, verdict);
    }

    fn infer_settings(&self, problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
        (self.infer_settings)(problem, tensors)
    }
}
