//! A declared op, as the rest of te-check sees it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value as Json, json};
use te_check_references::case_file::{self, CaseFile, FormulaCase};
use te_check_references::device::Lender;
use te_check_references::names::interned;
use te_check_references::verdict::Comparison;
use te_check_references::{
    Candidate, Dtype, DtypeChoice, Fill, Fp8Flavour, Invalid, Layout, Mode, Op, Param, Precision, Problem, Role, Slot,
    TensorSpec, Tensors, Verdict, formula,
};

use super::tracer::Tracer;
use super::{Declaration, Described, Filled, Parameter, ProblemDescription};
use crate::arch::CPU;

const FOLLOWING: &[DtypeChoice] =
    &[DtypeChoice::Pinned(Dtype::F32), DtypeChoice::Pinned(Dtype::F16), DtypeChoice::Pinned(Dtype::Bf16)];
/// A verdict, its grade and its case file all need the same trace, and several problems are in flight.
const KEPT_TRACES: usize = 8;

/// One call's formula. There are several where Python branched on a tie, one for each way of breaking it.
type Traces = Arc<Vec<FormulaCase>>;

pub struct DeclaredOp {
    pub(super) declaration: Declaration,
    tracer: &'static Tracer,
    name: &'static str,
    dims: &'static [&'static str],
    slots: &'static [Slot],
    outputs: &'static [&'static str],
    params: &'static [&'static [Param]],
    descriptions: Mutex<HashMap<String, Result<ProblemDescription, Invalid>>>,
    /// By a hash of the problem and its inputs.
    traces: Mutex<VecDeque<(Vec<u64>, Traces)>>,
}

fn names(all: &[String]) -> &'static [&'static str] {
    all.iter().map(|name| interned(name)).collect_vec().leak()
}

fn invalid(error: anyhow::Error) -> Invalid {
    Invalid(format!("{error:#}"))
}

/// The inputs that follow the case's dtype come first, since the first slot is the one that a bare dtype sets.
fn slots(filled: &[Filled]) -> Vec<Slot> {
    let floats = filled.iter().filter(|input| input.dtype.is_none_or(|dtype| !dtype.is_integer()));
    let slot = |(position, input): (usize, &Filled)| match (interned(&input.name), input.dtype) {
        (name, None) if position > 0 => Slot::following(name, FOLLOWING),
        (name, None) => Slot::fixed(name, FOLLOWING, DtypeChoice::Pinned(Dtype::Bf16)),
        (name, Some(dtype)) => Slot::fixed(name, vec![DtypeChoice::Pinned(dtype)].leak(), DtypeChoice::Pinned(dtype)),
    };
    let slots = floats.sorted_by_key(|input| input.dtype.is_some()).enumerate().map(slot).collect_vec();
    // Functions that make inputs can still ask for the case's dtype.
    if slots.is_empty() { vec![Slot::fixed("dtype", FOLLOWING, DtypeChoice::Pinned(Dtype::Bf16))] } else { slots }
}

fn param(Parameter { name, default, choices }: &Parameter) -> Param {
    let name = interned(name);
    match (default.as_bool(), default.as_i64(), default.as_f64()) {
        (Some(on), ..) => Param { default: te_check_references::Value::Flag(on), ..Param::flag(name, "") },
        (_, Some(whole), _) => Param::integer(name, whole, i64::MIN, i64::MAX, ""),
        (.., Some(real)) => Param::real(name, real, ""),
        _ => Param::choice(name, names(choices), ""),
    }
}

impl DeclaredOp {
    pub(super) fn new(declaration: Declaration, tracer: &'static Tracer) -> Self {
        let signature = &declaration.signature;
        Self {
            tracer,
            name: interned(&signature.name),
            dims: names(&signature.dims),
            slots: slots(&signature.filled).leak(),
            outputs: names(&signature.outputs),
            params: vec![&*signature.params.iter().map(param).collect_vec().leak()].leak(),
            descriptions: Mutex::default(),
            traces: Mutex::default(),
            declaration,
        }
    }

    fn question(&self, question: &str, problem: &Problem) -> Json {
        let dtypes = problem.dtypes().map(|(slot, _)| (slot.to_owned(), problem.dtype(slot).name().into()));
        json!({
            "question": question,
            "op": self.name,
            "shape": problem.dims().map(|(dim, size)| (dim.to_owned(), size.into())).collect::<Map<_, _>>(),
            "dtypes": dtypes.collect::<Map<_, _>>(),
            "params": problem.params().map(|(param, value)| (param.name.to_owned(), value.to_json())).collect::<Map<_, _>>(),
            "seed": problem.key("") >> 1,
        })
    }

    /// With `most_work`, a problem is refused if its steps have more elements than that.
    pub fn describe(&self, problem: &Problem, most_work: Option<usize>) -> Result<ProblemDescription, Invalid> {
        let mut plain = problem.pinned(Fp8Flavour::Ocp);
        (plain.fill, plain.layout, plain.mode) = (Fill::Normal, Layout::Contiguous, Mode::Eager);
        let key = if self.declaration.signature.has_makers { plain } else { plain.with_seed(0) }.to_string();
        let descriptions = || self.descriptions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = descriptions().get(&key) {
            return known.clone();
        }
        let mut question = self.question("describe", problem);
        question["most_work"] = most_work.into();
        let described =
            self.tracer.ask(question).map(|it| ProblemDescription { key: key.clone(), ..it }).map_err(invalid);
        if described.is_ok() || most_work.is_none() {
            descriptions().insert(key, described.clone());
        }
        described
    }

    pub(super) fn remember(&self, description: ProblemDescription) {
        self.descriptions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(description.key.clone(), Ok(description));
    }

    /// Hands the tracer these tensors in a file, and reads the files that it names in its answer.
    fn exchange(&self, mut question: Json, tensors: &Tensors) -> Result<Vec<bytes::Bytes>> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("inputs.safetensors");
        std::fs::write(&path, case_file::tensors_to_bytes(tensors))?;
        question["path"] = serde_json::to_value(path)?;
        self.tracer.ask::<Vec<String>>(question)?.iter().map(|path| Ok(std::fs::read(path)?.into())).collect()
    }

    fn traces(&self, problem: &Problem, inputs: &Tensors, on_cpu: bool) -> Result<Traces, Invalid> {
        let mut question = self.question("trace", problem);
        question["on_cpu"] = on_cpu.into();
        let of_problem = xxhash_rust::xxh3::xxh3_64(question.to_string().as_bytes());
        let key = inputs.values().map(|tensor| tensor.hash()).chain([of_problem]).collect_vec();
        let kept = || self.traces.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, traces)) = kept().iter().find(|(known, _)| *known == key) {
            return Ok(traces.clone());
        }
        let files = self.exchange(question, inputs).map_err(invalid)?;
        let traces: Traces = Arc::new(files.into_iter().map(FormulaCase::parse).try_collect()?);
        let mut kept = kept();
        kept.truncate(KEPT_TRACES - 1);
        kept.push_front((key, traces.clone()));
        Ok(traces)
    }
}

/// Every GPU arch has matrix cores.
fn is_cpu(precision: &Precision) -> bool {
    precision.matrix_cores.is_empty()
}

/// The trace under whose tie-break the candidate passes, or else the first.
fn best<'a>(traces: &'a [FormulaCase], candidate: &Candidate) -> &'a FormulaCase {
    let passes = |case: &&FormulaCase| case.formula.judge(&case.tensors, candidate).is_ok_and(|it| it.passed());
    traces.iter().filter(|_| traces.len() > 1).find(passes).unwrap_or(&traces[0])
}

impl Op for DeclaredOp {
    fn name(&self) -> &'static str {
        self.name
    }

    fn about(&self) -> &'static str {
        interned(&self.declaration.signature.about)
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
        let spec = |Described { name, dtype, shape, is_input, updates }: &Described| {
            let role = updates
                .as_ref()
                .map_or(if *is_input { Role::In } else { Role::Out }, |input| Role::Updates(interned(input)));
            TensorSpec::shaped(interned(name), role, *dtype, shape, formula::axis_names(shape.len()))
        };
        Ok(self.describe(problem, None)?.tensors.iter().map(spec).collect())
    }

    fn inputs(&self, problem: &Problem, specs: &[TensorSpec], _: Option<&dyn Lender>) -> Result<Tensors, Invalid> {
        let signature = &self.declaration.signature;
        let filled =
            specs.iter().filter(|spec| signature.filled.iter().any(|input| input.name == spec.name)).collect_vec();
        // The first input takes the case's fill, and one with fewer axes is taken for a weight.
        let fill = |spec: &TensorSpec| match filled[0] {
            first if first.name == spec.name => problem.fill,
            first if spec.shape.len() < first.shape.len() => problem.fill.weights(),
            _ => problem.fill.companion(),
        };
        let draw =
            |spec: &TensorSpec| problem.draw(spec, if spec.dtype.is_integer() { Fill::Integers } else { fill(spec) });
        let mut inputs: Tensors = filled.iter().map(|spec| (spec.name.to_owned(), draw(spec))).collect();
        if signature.has_makers {
            for file in self.exchange(self.question("make", problem), &inputs).map_err(invalid)? {
                inputs.extend(case_file::tensors_of(file)?);
            }
        }
        let misfit = |spec: &&TensorSpec| {
            inputs.get(spec.name).is_some_and(|it| (it.dtype(), it.shape()) != (spec.dtype, &spec.shape))
        };
        match specs.iter().find(misfit) {
            Some(spec) => {
                Err(Invalid(format!("the shape or dtype of `{}` depends on the values of other inputs", spec.name)))
            }
            None => Ok(inputs),
        }
    }

    fn products(&self, problem: &Problem) -> usize {
        self.describe(problem, None).map_or(0, |description| description.products)
    }

    fn compare(&self, problem: &Problem, inputs: &Tensors, comparison: &Comparison) -> Result<(), Invalid> {
        for own in comparison.per_candidate() {
            let traces = self.traces(problem, inputs, is_cpu(own.precision()))?;
            let specs = problem.tensors()?;
            let outputs: Tensors =
                specs.iter().filter_map(|it| Some((it.name.to_owned(), own.returned(it.name)?.clone()))).collect();

            let case =
                best(&traces, &Candidate { outputs: &outputs, precision: own.precision(), slack: Default::default() });
            let traced = &case.formula.formula().outputs;
            if let Some((name, _)) =
                outputs.iter().find(|(name, got)| !traced.iter().any(|it| it.name == **name && it.shape == got.shape()))
            {
                return Err(Invalid(format!("the shape of `{name}` depends on the values of the inputs")));
            }
            formula::compare(&case.formula, &case.tensors, &own);
        }
        Ok(())
    }

    fn grade(&self, problem: &Problem, inputs: &Tensors, candidate: &Candidate, verdict: &mut Verdict) {
        if let Ok(traces) = self.traces(problem, inputs, is_cpu(candidate.precision)) {
            traces[0].formula.grade(&traces[0].tensors, candidate, verdict);
        }
    }

    fn case_file(&self, case: &CaseFile, notes: &[(&str, &str)]) -> Result<Vec<u8>, Invalid> {
        let specs = case.problem.tensors()?;
        let is_input = |name: &str| specs.iter().any(|spec| spec.name == name && spec.role == Role::In);
        let (inputs, outputs): (Tensors, Tensors) =
            case.tensors.clone().into_iter().partition(|(name, _)| is_input(name));
        let traces = self.traces(&case.problem, &inputs, case.arch.as_deref() == Some(CPU))?;
        let mut traced = FormulaCase { arch: case.arch.clone(), ..traces[0].clone() };
        traced.tensors.extend(outputs);
        Ok(traced.to_bytes(notes))
    }
}
