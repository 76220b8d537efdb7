//! Grades a failure of a built-in op, and finds the `precision` rule that would allow an imprecise result.

use super::comparing::{add_fallbacks, compile};
use super::compiled::{Case, Compiled, narrow_dtype};
use super::compiler::Part;
use crate::formula::{self, Further};
use crate::verdict::{Comparison, Fault, Grade, judge_outputs};
use crate::{
    Candidate, Concession, Dtype, Invalid, Precision, PrecisionRule, Problem, Role, Rounding, RoundingMode, TensorSpec,
    Tensors, Verdict, judge,
};

/// No search explains an error that is this part of the output's largest value.
const HOPELESS: f64 = 0.25;
/// A formula that costs more is not graded, because a run may have hundreds of failures. It is about a second a trial.
const MOST_COST: usize = 1 << 26;
/// The same for [`Problem::cost`], where each trial runs the whole verdict.
const MOST_PROBLEM_COST: usize = 1 << 20;

/// What explains a failure, and the rule that allows it if a rule can.
type Found = (Grade, Option<PrecisionRule>);

/// A failure that is too large to search stays without a grade.
pub(crate) fn grade(problem: &Problem, inputs: &Tensors, candidate: &Candidate, verdict: &mut Verdict) {
    if let (false, Ok(found)) = (verdict.passed(), explain(problem, inputs, candidate, verdict)) {
        let (grade, rule) = found.unzip();
        (verdict.grade, verdict.suggestion) = (Some(grade.unwrap_or(Grade::Wrong)), rule.flatten());
    }
}

fn explain(
    problem: &Problem,
    inputs: &Tensors,
    candidate: &Candidate,
    verdict: &Verdict,
) -> Result<Option<Found>, Invalid> {
    let definition = super::of(problem.op).ok_or_else(|| Invalid("it has no definition".to_owned()))?;
    if verdict.passed() || verdict.has_wrong_special_values() {
        return Ok(None);
    }
    if let Some(stages) = problem.op.traits().stages {
        return explain_stages(&stages(problem)?, inputs, candidate);
    }
    let case = Case::new(definition, problem, inputs, |name| candidate.outputs.get(name).cloned())?;
    let failed: Vec<_> = verdict.outputs.iter().filter(|output| output.fault.is_some()).collect();
    let judged: Vec<_> = case.judged_outputs().filter(|spec| failed.iter().any(|it| it.name == spec.name)).collect();
    let allows = |rule: &PrecisionRule| {
        let mut precision = candidate.precision.clone();
        precision.allow(rule);
        let candidate = Candidate { precision: &precision, slack: candidate.slack.clone(), ..*candidate };
        judge(problem, inputs, &[candidate]).is_ok_and(|verdicts| verdicts[0].passed())
    };
    if failed.len() > judged.len() {
        let Some(quantized) = case.quantized_output() else { return Ok(None) };
        let rule = rules_for_quantized(&case, &quantized, candidate.precision)?.into_iter().find(allows);
        return Ok(rule.map(|rule| {
            (Grade::Imprecise("passes if one value is rounded before it is quantized".to_owned()), Some(rule))
        }));
    }
    if let Some(mistake) = mistake_made(&case, &judged, candidate) {
        return Ok(Some((Grade::Mistaken(mistake.to_owned()), None)));
    }
    if failed.iter().any(|output| matches!(&output.fault, Some(Fault::Interval(it)) if it.relative > HOPELESS)) {
        return Ok(None);
    }

    let Compiled { mut formula, parts } = compile(&case, &judged, candidate.precision)?;
    if formula.cost() > MOST_COST {
        return Err(Invalid("it is too large to grade".to_owned()));
    }
    // The engine's own bound is the starting point, and falls back on the tuned reference as it does under a rule.
    let plain = Precision {
        roundings: Vec::new(),
        no_fast_paths: false,
        fast_math: candidate.precision.fast_math || problem.has_flag_on("fast_math"),
        ..candidate.precision.clone()
    };
    let rehearse = |own: &Comparison| {
        let tuned = own.rehearse_with_balls(|own| drop(problem.op.compare(problem, inputs, own)));
        add_fallbacks(&mut formula, &tuned, !candidate.precision.no_fast_paths);
    };
    Comparison::of(
        &case.problem.tensors()?,
        inputs,
        &Candidate { precision: &plain, slack: candidate.slack.clone(), ..*candidate },
        rehearse,
    )?;
    let specs: Vec<_> = judged.into_iter().cloned().collect();
    let in_order = specs.iter().filter_map(|spec| failed.iter().find(|output| output.name == spec.name));
    let failed = Verdict { outputs: in_order.map(|&output| output.clone()).collect(), ..verdict.clone() };
    let Some(explanation) = formula.explain(&case.tensors, &specs, candidate, &failed) else { return Ok(None) };
    let rule = rule_for(&explanation.further, &case, &parts, &specs).filter(allows);
    Ok(Some((Grade::Imprecise(explanation.text), rule)))
}

/// The first of the definition's mistakes with which the outputs that failed would pass.
fn mistake_made(case: &Case, failed: &[&TensorSpec], candidate: &Candidate) -> Option<&'static str> {
    let specs: Vec<_> = failed.iter().copied().cloned().collect();
    let passes = |mistake| {
        let formula = compile(&Case { mistake, ..case.clone() }, failed, candidate.precision).ok()?.formula;
        let compare = |own: &Comparison| formula::compare(&formula, &case.tensors, own);
        (formula.cost() <= MOST_COST)
            .then(|| judge_outputs(&specs, candidate, None, compare).is_ok_and(|it| it.passed()))
    };
    let mut mistakes = case.definition.mistakes.iter().map(|(description, _)| &**description);
    // A mistake that makes no difference to this case explains nothing.
    mistakes.find(|&mistake| passes(Some(mistake)) == Some(true)).filter(|_| passes(None) == Some(false))
}

/// A layer is imprecise if each of its stages that fails is.
fn explain_stages(
    stages: &[crate::ops::layers::Stage],
    inputs: &Tensors,
    candidate: &Candidate,
) -> Result<Option<Found>, Invalid> {
    let (mut texts, mut joined) = (Vec::new(), Some(PrecisionRule::default()));
    for stage in stages {
        let Ok(own_inputs) = stage.inputs(|name| inputs.get(name).or(candidate.outputs.get(name)).cloned()) else {
            continue;
        };
        let outputs = || stage.tensors().filter(|(spec, _)| spec.role != Role::In);
        let slack = outputs().filter_map(|(spec, outer)| Some((spec.name, *candidate.slack.get(outer)?))).collect();
        let returned =
            |(spec, outer): (&TensorSpec, _)| Some((spec.name.to_owned(), candidate.outputs.get(outer)?.clone()));
        let own =
            Candidate { outputs: &outputs().filter_map(returned).collect(), precision: candidate.precision, slack };
        let verdict = judge(&stage.problem, &own_inputs, std::slice::from_ref(&own))?.remove(0);
        if !verdict.passed() {
            let (text, rule) = match explain(&stage.problem, &own_inputs, &own, &verdict)? {
                Some((Grade::Imprecise(text), rule)) => (text, rule),
                wrong => return Ok(wrong),
            };
            texts.push(format!("the stage {} {text}", stage.problem.op.name()));
            joined = joined.zip(rule).map(|(joined, rule)| joined.joined(rule));
        }
    }
    Ok((!texts.is_empty()).then(|| (Grade::Imprecise(texts.join("; ")), joined)))
}

/// One bit of a quantized output says too little to fit roundings to, so each single one is simply tried.
fn rules_for_quantized(case: &Case, output: &TensorSpec, precision: &Precision) -> Result<Vec<PrecisionRule>, Invalid> {
    if case.problem.cost() > MOST_PROBLEM_COST {
        return Err(Invalid("it is too large to grade".to_owned()));
    }
    let concessions = Concession::ALL.iter().filter(|&&it| case.accepts(it) && !precision.gives_up(it));
    let concessions = concessions.map(|&it| PrecisionRule { gives_up: vec![it], rounds: Vec::new() });
    let parts = case.compile(&[output], precision)?.parts;
    let steps = parts.iter().rev().filter(|_| narrow_dtype(case.problem).is_some()).filter_map(|part| match part {
        Part::Value(step) => Some(PrecisionRule { gives_up: Vec::new(), rounds: vec![Rounding::of(step)] }),
        Part::Sum(_) => None,
    });
    Ok(concessions.chain(steps).collect())
}

/// The rule that says what the search found, if a rule can say it.
fn rule_for(found: &[Further], case: &Case, parts: &[Part], failed: &[TensorSpec]) -> Option<PrecisionRule> {
    let rounding = |step: &str, dtype: Dtype| Rounding {
        to: Some(dtype).filter(|&dtype| Some(dtype) != narrow_dtype(case.problem)),
        ..Rounding::of(step)
    };
    let of = |source: usize, dtype| {
        let (Part::Value(step) | Part::Sum(step)) = &parts[source];
        rounding(step, dtype)
    };
    let mut rule = PrecisionRule::default();
    for &further in found {
        let (mut gives_up, mut rounds) = (Vec::new(), Vec::new());
        match further {
            Further::Rounded { source, dtype } => rounds.push(of(source, dtype)),
            Further::RoundedScaled { source, dtype } => {
                rounds.push(Rounding { mode: Some(RoundingMode::Scaled), ..of(source, dtype) });
            }
            Further::NarrowTotal { source, dtype, times, .. } => {
                rounds.push(Rounding { partial_sums: Some(times), ..of(source, dtype) });
            }
            Further::TruncatedOutputs => rounds.extend(
                failed.iter().map(|it| Rounding { mode: Some(RoundingMode::Truncate), ..rounding(it.name, it.dtype) }),
            ),
            Further::Tf32 { .. } => gives_up.push(Concession::Tf32),
            Further::FastMath => gives_up.push(Concession::FastMath),
            _ => return None,
        }
        rule = rule.joined(PrecisionRule { gives_up, rounds });
    }
    // In the order of the definition.
    rule.rounds.sort_by_key(|rounding| case.definition.steps.iter().position(|step| step.name == rounding.step));
    rule.rounds.iter().all(|rounding| rounding.objection().is_none()).then_some(rule)
}
