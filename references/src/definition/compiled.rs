//! A definition as the formula of one case, with what the case's rules allow.

use super::compiler::{Compiler, Part};
use super::source::Definition;
use crate::formula::{Checked, Further};
use crate::{
    Concession, Dtype, Invalid, Precision, Problem, Role, Rounding, RoundingMode, Tensor, TensorSpec, Tensors,
    case_file,
};

/// One case of an op that has a definition.
#[derive(Clone)]
pub(super) struct Case<'a> {
    pub definition: &'static Definition,
    pub problem: &'a Problem,
    /// The tensors that the case has, with the dtypes that they really have.
    pub specs: Vec<TensorSpec>,
    /// What the definition reads: the inputs, and what the kernel returned for the `exact` outputs.
    pub tensors: Tensors,
    /// If set, the formula is that of a kernel which makes the mistake with this description.
    pub mistake: Option<&'static str>,
}

pub(super) struct Compiled {
    pub formula: Checked,
    /// What each source of the formula is.
    pub parts: Vec<Part>,
}

impl<'a> Case<'a> {
    pub fn new(
        definition: &'static Definition,
        problem: &'a Problem,
        inputs: &Tensors,
        returned: impl Fn(&str) -> Option<Tensor>,
    ) -> Result<Self, Invalid> {
        let (mut specs, mut tensors) = (problem.tensors()?, Tensors::new());
        let unlisted = case_file::operand_scales(problem).filter(|&name| specs.iter().all(|spec| spec.name != name));
        specs.extend(unlisted.map(|name| TensorSpec::scalar(name, Role::In)).collect::<Vec<_>>());
        specs.retain_mut(|spec| {
            let is_input = spec.role == Role::In;
            let Some(tensor) = (if is_input { inputs.get(spec.name).cloned() } else { returned(spec.name) }) else {
                return !is_input;
            };
            spec.dtype = tensor.dtype();
            if is_input || definition.is_exact(spec.name) {
                spec.role = Role::In;
                tensors.insert(spec.name.to_owned(), tensor);
            }
            true
        });
        Ok(Self { definition, problem, specs, tensors, mistake: None })
    }

    /// The outputs that the engine can judge. A quantized output is not among them, since its recipe judges it.
    pub fn judged_outputs(&self) -> impl Iterator<Item = &TensorSpec> {
        let quantized = self.quantized_output().map(|spec| spec.name);
        let has_step =
            |spec: &TensorSpec| self.definition.step(spec.name).is_some() && !self.definition.is_exact(spec.name);
        self.specs.iter().filter(move |spec| spec.role != Role::In && has_step(spec) && Some(spec.name) != quantized)
    }

    /// The output whose step is `quantize(...)`, if it has 8 bits or fewer. Only its transposed copy may be asked for.
    pub fn quantized_output(&self) -> Option<TensorSpec> {
        let name = self.definition.quantized_step().filter(|&name| !self.definition.is_exact(name))?;
        let is_copy =
            |spec: &&TensorSpec| spec.role != Role::In && spec.name.strip_suffix("_t").unwrap_or(spec.name) == name;
        let spec = self.specs.iter().find(is_copy).filter(|_| self.problem.dtype(name).bits() <= 8)?;
        Some(TensorSpec { name, ..spec.clone() })
    }

    pub fn compile(&self, outputs: &[&TensorSpec], precision: &Precision) -> Result<Compiled, Invalid> {
        let (formula, parts) =
            Compiler::new(self.definition, self.problem, &self.specs).with_mistake(self.mistake).formula(outputs)?;
        let mut compiled = Compiled { formula: Checked::new(formula, &self.tensors)?, parts };
        let mut own = Precision { matrix_cores: precision.matrix_cores.clone(), ..Precision::default() };
        let mut roundings = precision.roundings.clone();
        for accepted in &self.definition.accepted {
            let is_asked =
                precision.gives_up(accepted.concession) || self.problem.has_flag_on(accepted.concession.name());
            if is_asked && Compiler::new(self.definition, self.problem, &self.specs).holds(&accepted.condition)? {
                own.give_up(accepted.concession);
                roundings.extend(accepted.steps.iter().map(|step| Rounding::of(step)));
            }
        }
        let mut allowed: Vec<_> =
            roundings.iter().filter_map(|it| further(it, self.problem, &compiled.parts)).collect();
        let splits = !self.problem.op.has_param("split_accumulator") || self.problem.flag("split_accumulator");
        allowed.extend((!splits).then_some(Further::FastAccumulation));
        let given = &mut compiled.formula.given;
        given.inner_sums = (0..compiled.parts.len()).filter(|&it| matches!(compiled.parts[it], Part::Sum(_))).collect();
        (given.precision, given.allowed) = (Some(own), allowed);
        Ok(compiled)
    }

    /// Whether this concession changes what the case allows.
    pub fn accepts(&self, concession: Concession) -> bool {
        let holds = |condition| Compiler::new(self.definition, self.problem, &self.specs).holds(condition) == Ok(true);
        let before_cast = self.definition.quantized_step().is_some_and(|name| self.problem.dtype(name).bits() <= 8);
        (concession == Concession::NarrowIntermediate && before_cast && narrow_dtype(self.problem).is_some())
            || self.definition.accepted.iter().any(|it| it.concession == concession && holds(&it.condition))
    }
}

/// The dtype that a step is rounded to where its rule names none.
pub(super) fn narrow_dtype(problem: &Problem) -> Option<Dtype> {
    problem.op.slots().iter().map(|slot| problem.dtype(slot.name)).find(|dtype| dtype.bits() == 16)
}

/// A rule's rounding in the engine's terms, if the formula has that step.
pub(super) fn further(rounding: &Rounding, problem: &Problem, parts: &[Part]) -> Option<Further> {
    let (step, dtype) = (rounding.step.clone(), rounding.to.or_else(|| narrow_dtype(problem))?);
    let part = if rounding.partial_sums.is_some() { Part::Sum(step) } else { Part::Value(step) };
    let source = parts.iter().position(|own| *own == part)?;
    Some(match (rounding.partial_sums, rounding.mode) {
        (Some(times), _) => Further::NarrowTotal { source, dtype, times, may_lean: true },
        (_, Some(RoundingMode::Scaled)) => Further::RoundedScaled { source, dtype },
        (_, mode) => Further::Optional { source, dtype, truncates: mode == Some(RoundingMode::Truncate) },
    })
}

/// The outputs that the op's definition gives, each computed exactly and rounded once. It leaves out a quantized output,
/// and those that have no step. A step in `roundings` is really rounded, as a kernel would round it, and an op
/// that is fixed bit for bit has each step rounded to f32.
pub fn evaluate(problem: &Problem, inputs: &Tensors, roundings: &[Rounding]) -> Result<Tensors, Invalid> {
    let definition =
        super::of(problem.op).ok_or_else(|| Invalid(format!("{} has no definition", problem.op.name())))?;
    let case = Case::new(definition, problem, inputs, |_| None)?;
    let is_quantized = |name| definition.quantized_step() == Some(name) && problem.dtype(name).bits() <= 8;
    let has_value = |spec: &&TensorSpec| definition.step(spec.name).is_some() && !is_quantized(spec.name);
    let outputs: Vec<_> = case.specs.iter().filter(|spec| spec.role != Role::In).filter(has_value).collect();
    if outputs.is_empty() {
        return Ok(Tensors::new());
    }
    let Compiled { formula, parts } = case.compile(&outputs, &Precision::default())?;
    let applied = |rounding| match further(rounding, problem, &parts)? {
        Further::Optional { source, dtype, .. } => Some(Further::Rounded { source, dtype }),
        _ => None,
    };
    let mut further: Vec<_> = roundings.iter().filter_map(applied).collect();
    if outputs.iter().all(|spec| definition.is_exact(spec.name)) {
        further.extend((0..parts.len()).map(|source| Further::Rounded { source, dtype: Dtype::F32 }));
    }
    let values = formula.values(&case.tensors, &further);
    let tensor = |(spec, balls): (&&TensorSpec, Vec<crate::budget::Ball>)| {
        (spec.name.to_owned(), Tensor::from_fn(spec.dtype, &spec.shape, |i| balls[i].value))
    };
    Ok(outputs.iter().zip(values).map(tensor).collect())
}

/// A tensor as its definition declares it. A size is `None` if the settings alone do not give it.
pub type DeclaredShape = (&'static str, Vec<Option<usize>>);

/// The tensors that the definition's `input` and `output` lines give this problem.
pub fn declared_shapes(definition: &'static Definition, problem: &Problem) -> Result<Vec<DeclaredShape>, Invalid> {
    let (mut compiler, mut shapes) = (Compiler::new(definition, problem, &[]), Vec::new());
    for declared in &definition.tensors {
        if compiler.holds(&declared.condition)? {
            let sizes = declared.shape.iter().map(|size| compiler.constant(size).ok().map(|size| size as usize));
            shapes.push((&*declared.name, sizes.collect()));
        }
    }
    Ok(shapes)
}
