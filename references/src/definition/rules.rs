//! What a `precision` rule can mean for an op, so that one which would change nothing is refused or not reported.

use super::compiled::{Case, further};
use super::expression::Expression;
use super::source::Definition;
use crate::{Concession, Op, PrecisionRule, Problem, Role, Tensors, ops};

/// Whether a concession can change what an op allows.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Acceptance {
    Never,
    /// Only in the cases whose output has 8 bits or fewer.
    IfQuantized,
    Sometimes,
}

/// The op's definition, or those of a layer's stages.
fn definitions(op: &dyn Op) -> Vec<&'static Definition> {
    let of_stage = |name: &String| super::of(ops::find(name).ok()?);
    super::of(op).into_iter().flat_map(|own| own.stages.iter().filter_map(of_stage).chain([own])).collect()
}

pub fn acceptance(op: &dyn Op, concession: Concession) -> Acceptance {
    let is_narrow = concession == Concession::NarrowIntermediate;
    let of = |definition: &Definition| match () {
        () if definition.accepted.iter().any(|it| it.concession == concession) => Acceptance::Sometimes,
        () if is_narrow && definition.quantized_step().is_some() => Acceptance::IfQuantized,
        () => Acceptance::Never,
    };
    // A traced formula states its own roundings.
    let of_formula = if is_narrow { Acceptance::Never } else { Acceptance::Sometimes };
    definitions(op).into_iter().map(of).max().unwrap_or(of_formula)
}

/// The steps and inputs that a rule may round. With `with_sums`, only the steps that hold a sum.
pub fn step_names(op: &dyn Op, with_sums: bool) -> Vec<&'static str> {
    let mut names = Vec::new();
    for definition in definitions(op).into_iter().filter(|it| it.stages.is_empty()) {
        let is_judged = definition
            .tensors
            .iter()
            .any(|it| !it.is_input && !definition.is_exact(&it.name) && definition.step(&it.name).is_some());
        let steps = definition.steps.iter().filter(|step| !with_sums || has_sum(definition, &step.value));
        let inputs = definition.tensors.iter().filter(|tensor| tensor.is_input && !with_sums);
        let own = steps.map(|step| &*step.name).chain(inputs.map(|input| &*input.name));
        for name in own.filter(|name| is_judged && !definition.is_exact(name)) {
            names.extend((!names.contains(&name)).then_some(name));
        }
    }
    names
}

fn has_sum(definition: &Definition, expression: &Expression) -> bool {
    let any = |all: &[Expression]| all.iter().any(|part| has_sum(definition, part));
    let of_shorthand =
        |name: &str| definition.shorthands.iter().any(|it| it.name == name && has_sum(definition, &it.value));
    match expression {
        Expression::Reduction(name, _, args) => name != "max" || any(args),
        Expression::Call(name, args) => any(args) || of_shorthand(name),
        Expression::Unary(_, arg) => has_sum(definition, arg),
        Expression::Binary(_, args) => any(&args[..]),
        Expression::Choice(parts) => any(&parts[..]),
        _ => false,
    }
}

/// Whether the rule allows anything in this case that would not be allowed without it.
pub fn has_effect(rule: &PrecisionRule, problem: &Problem) -> bool {
    if let Some(stages) = problem.op.traits().stages {
        return stages(problem).unwrap_or_default().iter().any(|stage| has_effect(rule, &stage.problem));
    }
    let Some(definition) = super::of(problem.op) else {
        return rule.gives_up.iter().any(|&concession| acceptance(problem.op, concession) != Acceptance::Never);
    };
    let mut specs = problem.tensors().unwrap_or_default();
    // An output that the kernel draws, such as dropout's mask, is an input to the steps.
    for spec in specs.iter_mut().filter(|spec| definition.is_exact(spec.name) && definition.step(spec.name).is_none()) {
        spec.role = Role::In;
    }
    let case = Case { definition, problem, specs, tensors: Tensors::new(), mistake: None };
    let rounds_a_step = || {
        let quantized = case.quantized_output();
        let outputs: Vec<_> = case.judged_outputs().chain(&quantized).collect();
        let (_, parts) = super::compiler::Compiler::new(definition, problem, &case.specs).formula(&outputs).ok()?;
        Some(rule.rounds.iter().any(|rounding| further(rounding, problem, &parts).is_some()))
    };
    rule.gives_up.iter().any(|&concession| case.accepts(concession))
        || (!rule.rounds.is_empty() && rounds_a_step() == Some(true))
}
