//! What the suites' rules mean for one case, and how a verdict becomes a record.

use std::collections::BTreeMap;

use itertools::Itertools;
use te_check_references::device::Halt;
use te_check_references::verdict::{self, ErrorMap, Fault, Groups, JudgedOn, OutputVerdict};
use te_check_references::{
    Candidate, Concession, Precision, PrecisionRule, Problem, Role, Slack, TensorSpec, Tensors, Verdict,
};
use te_check_reports::{
    Errors, Failure, FailureKind, Grade, JUDGED_ON_CPU, Number, OutputFigures, Record, Status, Symptom, SymptomClass,
    Worst, WrongElements,
};

use crate::arch::Arch;
use crate::suite::{Excuse, Limit, Rules, Setting, Treatment};

/// The rules as they apply to one case.
pub struct CaseRules<'a> {
    pub rules: &'a Rules,
    /// A command test has none.
    pub problem: Option<&'a Problem>,
    pub setting: Setting<'a>,
}

/// What the arch and the rules allow one backend's outputs, beyond correctly rounded f32 arithmetic.
pub struct Allowance {
    pub precision: Precision,
    pub slack: BTreeMap<&'static str, Slack>,
    /// The reasons of the rules that widen a bound.
    reasons: Vec<String>,
}

impl Allowance {
    /// Adds what a case file allows itself.
    pub fn allow(&mut self, rule: &PrecisionRule) {
        self.precision.allow(rule);
        self.reasons.push(format!("the case file's own `precision`, {rule}"));
    }

    pub fn candidate<'a>(&'a self, outputs: &'a Tensors) -> Candidate<'a> {
        Candidate { outputs, precision: &self.precision, slack: self.slack.clone() }
    }
}

/// The outputs of a problem that are not among `outputs`.
pub fn left_out(problem: &Problem, outputs: &Tensors) -> impl Iterator<Item = TensorSpec> {
    let specs = problem.tensors().unwrap_or_default();
    specs.into_iter().filter(|spec| spec.role != Role::In && !outputs.contains_key(spec.name))
}

impl<'a> CaseRules<'a> {
    /// The first half of judging, for a run and for a case file alike: what the verdict must allow for.
    pub fn allowance(&self, arch: &Arch, outputs: &Tensors) -> Allowance {
        let ((slack, mut reasons), (precision, conceded)) = (self.slack(outputs), self.precision(arch));
        reasons.extend(conceded.into_iter().map(str::to_owned));
        Allowance { precision, slack, reasons }
    }

    /// The second half: enters the verdict into a record that holds what the guards saw, and sets its status.
    /// `grade` is a search, so it is called only for a failure that no rule excuses.
    pub fn conclude(
        &self,
        record: &mut Record,
        mut verdict: Verdict,
        allowance: &Allowance,
        outputs: &Tensors,
        grade: impl FnOnce(&mut Verdict),
    ) {
        record.tolerances = allowance.reasons.clone();
        enter_verdict(record, &verdict, outputs);
        let absent = self.problem.into_iter().flat_map(|problem| left_out(problem, outputs));
        record.left_out = absent.map(|spec| spec.name.to_owned()).collect();
        self.settle(record);
        if record.failures.iter().any(|failure| failure.kind == FailureKind::Mismatch && failure.excuse.is_none()) {
            grade(&mut verdict);
            enter_grade(record, verdict, &allowance.precision);
        }
    }

    /// Once a library has said which of its implementations it took.
    pub fn on_path(self, path: Option<&'a str>) -> Self {
        Self { setting: Setting { path, ..self.setting }, ..self }
    }

    /// `output` is the one that failed, if a failure is at issue.
    pub fn treatment(&self, output: Option<&str>) -> Treatment<'a> {
        self.rules.treatment(self.problem, &Setting { output, ..self.setting })
    }

    /// The exception for each of these outputs, and the reasons of those that widen a bound.
    pub fn slack(&self, outputs: &Tensors) -> (BTreeMap<&'static str, Slack>, Vec<String>) {
        let held =
            self.problem.iter().flat_map(|problem| problem.op.outputs()).filter(|&&name| outputs.contains_key(name));
        let (slack, reasons): (_, Vec<_>) = held
            .map(|&name| {
                let (slack, reasons) = self.rules.slack(self.problem, &Setting { output: Some(name), ..self.setting });
                ((name, slack), reasons)
            })
            .unzip();
        (slack, reasons.into_iter().flatten().unique().map(str::to_owned).collect())
    }

    /// That of `arch`, less what the backend is declared to give up, and the reasons for that.
    pub fn precision(&self, arch: &Arch) -> (Precision, Vec<&'a str>) {
        self.rules.precision(&arch.precision, self.problem, &self.setting)
    }

    pub fn unsupported(&self, record: &mut Record, why: String) {
        match self.treatment(None).require_pass {
            Some(reason) => {
                record.failures.push(Failure::new(
                    FailureKind::Unsupported,
                    None,
                    format!("{why}\na pass is required: {reason}"),
                ));
                self.settle(record);
            }
            None => (record.status, record.reason) = (Status::Unsupported, Some(why)),
        }
    }

    /// The entries of an excuse's `symptom` that speak of this case and this output.
    pub fn limits(&self, excuse: &Excuse<'a>, output: Option<&str>) -> Vec<&'a Limit> {
        let setting = Setting { output, ..self.setting };
        excuse.symptom.iter().filter(|limit| limit.applies(self.problem, &setting)).collect()
    }

    /// Whether an excuse covers the part of a failure that has this class.
    pub fn covers(&self, excuse: &Excuse<'a>, failure: &Failure, class: SymptomClass) -> bool {
        let limits = self.limits(excuse, failure.output.as_deref());
        excuse.kinds.contains(&failure.kind)
            && (excuse.symptom.is_empty() || limits.iter().any(|limit| limit.allows(&failure.symptom, class)))
    }

    /// Excuses a failure if every part of its symptom is covered, and says whether an `expect` did it.
    fn excuse(&self, failure: &mut Failure) -> bool {
        let Treatment { expect, ignore, .. } = self.treatment(failure.output.as_deref());
        let excuses = expect.iter().rev().map(|it| (it, true)).chain(ignore.iter().rev().map(|it| (it, false)));
        let covering = |class| excuses.clone().find(|(excuse, _)| self.covers(excuse, failure, class));
        if let Some(parts) = failure.symptom.classes().into_iter().map(covering).collect::<Option<Vec<_>>>() {
            failure.excuse = Some(parts[0].0.reason.to_owned());
            failure.limited = parts.iter().all(|(excuse, _)| !excuse.symptom.is_empty());
            return parts.iter().any(|&(_, is_expected)| is_expected);
        }
        for (excuse, _) in excuses.filter(|(excuse, _)| excuse.kinds.contains(&failure.kind)) {
            let limits = self.limits(excuse, failure.output.as_deref());
            if !limits.is_empty() {
                let limits = limits.iter().join(" and ");
                failure.message += &format!("\na policy excuses only {limits} here: {}", excuse.reason);
            }
        }
        false
    }

    /// Sets the status from the failures. A policy must excuse every one of them, or the case fails.
    pub fn settle(&self, record: &mut Record) {
        let mut expected = false;
        for failure in &mut record.failures {
            expected |= self.excuse(failure);
        }
        record.failures.sort_by_key(|failure| failure.excuse.is_some());
        record.kind = record.failures.first().map(|failure| failure.kind);
        record.reason = record.failures.first().and_then(|failure| failure.excuse.clone());
        record.status = match (record.kind, &record.reason) {
            // A tolerance that leaves nothing to judge is its author's choice, which `audit` flags.
            (None, _) if is_vacuous(record) && record.tolerances.is_empty() => Status::Skipped,
            (None, _) => Status::Pass,
            (Some(_), None) => Status::Fail,
            (Some(_), Some(_)) if expected => Status::Known,
            (Some(_), Some(_)) => Status::Ignored,
        };

        if record.status == Status::Skipped {
            record.reason = Some("nothing could be judged: every output would also pass as all zeros".to_owned());
        } else if record.status == Status::Pass {
            let outputs = record.outputs.iter().map(|output| Some(output.name.as_str())).chain([None]);
            let mut hopes = outputs.flat_map(|output| {
                let speaks_of_it = move |it: &Excuse<'a>| it.symptom.is_empty() || !self.limits(it, output).is_empty();
                self.treatment(output)
                    .expect
                    .into_iter()
                    .rev()
                    .filter(move |it| !it.kinds.is_empty() && speaks_of_it(it))
            });
            if let Some(Excuse { reason, .. }) = hopes.next() {
                record.warnings.push(format!("it passed, although a policy expects it to fail: {reason}"));
            }
        }
    }
}

fn vacuity_warning(output: &str) -> String {
    format!("vacuous: `{output}` would also pass as all zeros")
}

/// Whether a case has elements, and all of them are in vacuous outputs.
fn is_vacuous(record: &Record) -> bool {
    let mut outputs = record.outputs.iter().filter(|output| output.elements > 0).peekable();
    outputs.peek().is_some() && outputs.all(|output| record.warnings.contains(&vacuity_warning(&output.name)))
}

/// Adds a verdict's figures, failures and warnings to a record that holds what the guards saw.
fn enter_verdict(record: &mut Record, verdict: &Verdict, outputs: &Tensors) {
    record.warnings.extend(verdict.notes.iter().unique().cloned());
    let JudgedOn { device, why_on_cpu } = &verdict.judged_on;
    record.judged_on = Some(device.unwrap_or(JUDGED_ON_CPU).to_owned());
    record.why_on_cpu = why_on_cpu.as_ref().map(Halt::to_string);
    record.warnings.extend(
        why_on_cpu.iter().filter(|halt| halt.casts_doubt()).map(|halt| format!("judged on the CPU, because {halt}")),
    );
    for output in &verdict.outputs {
        if matches!(&output.fault, Some(Fault::Interval(mismatch)) if mismatch.groups.unwritten > 0) {
            // The guards' count of unwritten elements adds nothing to this.
            let unwritten = (SymptomClass::Unwritten, Some(output.name));
            record.failures.retain(|seen| (seen.symptom.class(), seen.output.as_deref()) != unwritten);
        }
        record.failures.extend(output.fault.iter().chain(&output.further_fault).map(|fault| mismatch(output, fault)));
        if output.vacuous {
            record.warnings.push(vacuity_warning(output.name));
        }
        record.outputs.push(figures(output, outputs));
    }
}

/// Apart from [`CaseRules::conclude`], because only a stored record needs them.
pub fn enter_hashes(record: &mut Record, outputs: &Tensors) {
    for figures in &mut record.outputs {
        figures.hash = format!("{:016x}", outputs[figures.name.as_str()].hash());
    }
}

/// `precision` is what the case was judged with.
fn enter_grade(record: &mut Record, verdict: Verdict, precision: &Precision) {
    // The last rule's `gives_up` replaces the earlier ones', so a suggested list must repeat what is in force.
    let in_force = Concession::ALL.iter().copied().filter(|&concession| precision.gives_up(concession));
    let rule = verdict.suggestion.map(|rule| match rule.gives_up.is_empty() {
        true => rule,
        false => PrecisionRule { gives_up: in_force.collect(), rounds: Vec::new() }.joined(rule),
    });
    let (grade, text) = match (verdict.grade, &rule) {
        (None, _) => return,
        (Some(verdict::Grade::Wrong), _) => {
            (Grade::Wrong, "wrong: no further rounding was found that explains it".into())
        }
        (Some(verdict::Grade::Mistaken(what)), _) => (Grade::Wrong, format!("wrong: the result is that of {what}")),
        (Some(verdict::Grade::Imprecise(why)), None) => (Grade::Imprecise, format!("imprecise: {why}")),
        (Some(verdict::Grade::Imprecise(why)), Some(rule)) => {
            (Grade::Imprecise, format!("imprecise: {why}\nif that is intended, add a `precision` rule with {rule}"))
        }
    };
    let is_judged = |name: &str| verdict.outputs.iter().any(|output| output.name == name && output.fault.is_some());
    let mismatches = record.failures.iter_mut().filter(|failure| failure.kind == FailureKind::Mismatch);
    for failure in mismatches.filter(|failure| failure.output.as_deref().is_some_and(is_judged)) {
        (failure.grade, failure.message) = (Some(grade), format!("{}\n{text}", failure.message));
    }
    record.suggestion = rule.and_then(|rule| serde_json::from_value(serde_json::json!(rule)).ok());
}

fn mismatch(output: &OutputVerdict, fault: &Fault) -> Failure {
    let symptom = match fault {
        Fault::Interval(mismatch) => {
            let Groups { nan, unwritten, lost_nan, finite, zeroed } = mismatch.groups;
            let (elements, ulps, relative) = (mismatch.elements, mismatch.ulps, Some(mismatch.relative));
            Symptom::Elements(WrongElements { elements, nan, unwritten, lost_nan, finite, zeroed, ulps, relative })
        }
        Fault::Spread(spread) => Symptom::Spread { times: *spread },
        Fault::Bias(bias) => Symptom::Bias { times: bias.abs() },
        Fault::Rule(rule) => Symptom::Property { property: rule.clone(), times: output.rule_share },
    };
    let mut failure = Failure::new(FailureKind::Mismatch, Some(output.name), fault.to_string()).with_symptom(symptom);
    if let Fault::Interval(mismatch) = fault {
        // Where the wrong elements lie varies with the shape, and the finer points of how with the values.
        let unwritten = mismatch.groups.unwritten == mismatch.wrong;
        failure.cause = if unwritten { "never written" } else { "outside the interval" }.to_owned();
    }
    failure
}

fn figures(output: &OutputVerdict, outputs: &Tensors) -> OutputFigures {
    let mismatch = match &output.fault {
        Some(Fault::Interval(mismatch)) => Some(mismatch),
        _ => None,
    };
    OutputFigures {
        name: output.name.to_owned(),
        dtype: outputs[output.name].dtype().to_string(),
        elements: output.elements,
        share: output.share,
        rms_ulps: output.rms_ulps,
        hash: String::new(),
        wrong: mismatch.map_or(0, |mismatch| mismatch.wrong),
        undefined: output.undefined,
        worst: mismatch.map(|mismatch| Worst {
            index: mismatch.index.clone(),
            got: Number(mismatch.got),
            expected: Number(mismatch.expected),
            allowed: mismatch.allowed.map(Number),
        }),
        errors: output.error_map.as_deref().map(errors),
    }
}

fn errors(error_map: &ErrorMap) -> Box<Errors> {
    let keyed = |counts: &BTreeMap<u32, usize>| counts.iter().map(|(size, &count)| (size.to_string(), count)).collect();
    Box::new(Errors {
        extent: error_map.extent,
        axes: error_map.axes.clone(),
        grid: error_map.grid,
        map: Errors::map_of(&error_map.density),
        toward_zero: keyed(&error_map.toward_zero),
        away_from_zero: keyed(&error_map.away_from_zero),
        not_finite: error_map.not_finite,
    })
}
