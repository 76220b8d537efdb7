//! An op that is nothing but its definition. The file's `about`, `shape`, `param`, `input` and `output` lines declare it.

use super::compiled::{Case, Compiled};
use super::compiler::Compiler;
use super::expression::Expression;
use super::source::{Declared, Definition};
use crate::device::Lender;
use crate::formula::{self, axis_names};
use crate::names::interned;
use crate::ops::Traits;
use crate::verdict::Comparison;
use crate::{Candidate, Dtype, DtypeChoice, Invalid, Op, Param, Problem, Role, Slot, TensorSpec, Tensors, Verdict};

const FLOATS: &[DtypeChoice] =
    &[DtypeChoice::Pinned(Dtype::F32), DtypeChoice::Pinned(Dtype::F16), DtypeChoice::Pinned(Dtype::Bf16)];

pub struct PlainOp {
    name: &'static str,
    definition: &'static Definition,
    dims: &'static [&'static str],
    slots: &'static [Slot],
    outputs: &'static [&'static str],
    params: &'static [&'static [Param]],
}

fn param((name, default, about): &'static (String, Expression, String)) -> Result<Param, Invalid> {
    let choice = |text: &'static Expression| if let Expression::Text(text) = text { Some(&**text) } else { None };
    match default {
        Expression::Number(number) => Some(Param::real(name, *number, about)),
        Expression::Unary("-", it) if let Expression::Number(number) = **it => Some(Param::real(name, -number, about)),
        Expression::Name(word) if word == "false" => Some(Param::flag(name, about)),
        Expression::Among(first, all) if Some(&**first) == all.first() => {
            all.iter().map(choice).collect::<Option<Vec<_>>>().map(|all| Param::choice(name, all.leak(), about))
        }
        _ => None,
    }
    .ok_or_else(|| {
        Invalid(format!(r#"the default of `{name}` must be a number, `false`, or like `"a" in ["a", "b"]`"#))
    })
}

impl PlainOp {
    pub fn new(name: &str, definition: &'static Definition) -> Result<Self, Invalid> {
        let (header, tensors) = (&definition.header, &definition.tensors);
        let slot = |(position, tensor): (usize, &'static Declared)| match position {
            0 => Slot::fixed(&tensor.name, FLOATS, DtypeChoice::Pinned(Dtype::Bf16)),
            _ => Slot::following(&tensor.name, FLOATS),
        };
        let slots: Vec<_> = tensors.iter().filter(|tensor| tensor.dtype.is_none()).enumerate().map(slot).collect();
        let outputs: Vec<_> = tensors.iter().filter(|tensor| !tensor.is_input).map(|tensor| &*tensor.name).collect();
        if slots.is_empty() || outputs.is_empty() || header.about.is_empty() {
            return Err(Invalid("it needs an `about` line, an output, and a tensor with no fixed dtype".to_owned()));
        }
        if let Some(output) = outputs.iter().find(|output| definition.step(output).is_none()) {
            return Err(Invalid(format!("no step computes the output `{output}`")));
        }
        let params = header.params.iter().map(param).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            name: interned(name),
            definition,
            dims: header.dims.iter().map(String::as_str).collect::<Vec<_>>().leak(),
            slots: slots.leak(),
            outputs: outputs.leak(),
            params: vec![&*params.leak()].leak(),
        })
    }
}

impl Op for PlainOp {
    fn name(&self) -> &'static str {
        self.name
    }

    fn about(&self) -> &'static str {
        &self.definition.header.about
    }

    fn traits(&self) -> Traits {
        Traits { is_backward: self.name.ends_with("_bwd"), ..Traits::PLAIN }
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
        self.params
    }

    fn tensors(&self, problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
        let (mut compiler, mut specs) = (Compiler::new(self.definition, problem, &[]), Vec::new());
        for (condition, message) in &self.definition.header.requirements {
            if compiler.constant(condition)? == 0.0 {
                return Err(Invalid(message.clone()));
            }
        }
        for Declared { name, is_input, shape, dtype, condition } in &self.definition.tensors {
            if compiler.holds(condition)? {
                let shape = shape.iter().map(|size| Ok(compiler.constant(size)? as usize));
                let shape = shape.collect::<Result<Vec<_>, Invalid>>()?;
                let shape = if shape.is_empty() { vec![1] } else { shape };
                let (role, dtype) =
                    (if *is_input { Role::In } else { Role::Out }, dtype.unwrap_or_else(|| problem.dtype(name)));
                specs.push(TensorSpec::shaped(name, role, dtype, &shape, axis_names(shape.len())));
            }
        }
        Ok(specs)
    }

    /// The first input has the case's fill. A later vector is filled as weights are, and any other as a gradient is.
    fn inputs(&self, problem: &Problem, specs: &[TensorSpec], _: Option<&dyn Lender>) -> Result<Tensors, Invalid> {
        let draw = |(position, spec): (usize, &TensorSpec)| {
            let later = if spec.shape.len() == 1 { problem.fill.weights() } else { problem.fill.companion() };
            (spec.name.to_owned(), problem.draw(spec, if position == 0 { problem.fill } else { later }))
        };
        Ok(specs.iter().filter(|spec| spec.role == Role::In).enumerate().map(draw).collect())
    }

    fn products(&self, problem: &Problem) -> usize {
        let specs = self.tensors(problem).unwrap_or_default();
        let outputs: Vec<_> = specs.iter().filter(|spec| spec.role != Role::In).collect();
        Compiler::new(self.definition, problem, &specs).formula(&outputs).map_or(0, |(formula, _)| formula.products())
    }

    fn compare(&self, problem: &Problem, inputs: &Tensors, comparison: &Comparison) -> Result<(), Invalid> {
        for own in comparison.per_candidate() {
            let case = Case::new(self.definition, problem, inputs, |name| own.returned(name).cloned())?;
            let Compiled { formula, .. } = case.compile(&case.judged_outputs().collect::<Vec<_>>(), own.precision())?;
            formula::compare(&formula, &case.tensors, &own);
        }
        Ok(())
    }

    fn grade(&self, problem: &Problem, inputs: &Tensors, candidate: &Candidate, verdict: &mut Verdict) {
        super::grade(problem, inputs, candidate, verdict);
    }

    /// A dimension comes from the first input that has it as an axis. Extra leading axes count towards the first.
    fn infer_settings(&self, problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
        for declared in self.definition.tensors.iter().rev() {
            let Some(shape) = tensors.get(&declared.name).map(|tensor| tensor.shape()) else { continue };
            let (leading, others) =
                shape.split_at((shape.len() + 1).saturating_sub(declared.shape.len()).min(shape.len()));
            for (axis, size) in declared.shape.iter().zip([leading.iter().product()].iter().chain(others)) {
                if let Expression::Name(dim) = axis
                    && self.dims.contains(&&**dim)
                {
                    problem.set_dim(dim, *size)?;
                }
            }
        }
        Ok(())
    }
}
