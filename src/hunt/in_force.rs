//! Which rule decides each setting of a case.

use itertools::Itertools;
use te_check_references::Slack;

use crate::runner::judgement::CaseRules;
use crate::suite::{Policy, Rule, Setting, TOLERANCE_KEYS, Tolerance};

pub type Keys = Vec<&'static str>;

/// What a tolerance or a policy sets.
pub trait Effect {
    const NOUN: &str;

    /// Each key with its value, as YAML.
    fn settings(&self) -> Vec<(&'static str, String)>;

    fn cancels_earlier(&self) -> bool {
        false
    }

    /// Whether its `key` stays in force beside that of a later rule.
    fn adds_to(&self, _later: &Self, _key: &str) -> bool {
        false
    }
}

impl Effect for Tolerance {
    const NOUN: &str = "tolerance";

    fn settings(&self) -> Vec<(&'static str, String)> {
        TOLERANCE_KEYS.iter().zip(self).filter_map(|(&key, value)| Some((key, number((*value)?)))).collect()
    }
}

impl Effect for Policy {
    const NOUN: &str = "policy";

    fn settings(&self) -> Vec<(&'static str, String)> {
        let kinds =
            |kinds: &Vec<_>| format!("[{}]", kinds.iter().copied().map(te_check_reports::FailureKind::name).join(", "));
        let settings = [
            ("ignore", self.ignore.as_ref().map(kinds)),
            ("expect", self.expect.as_ref().map(kinds)),
            ("symptom", (!self.symptom.is_empty()).then(|| format!("[{}]", self.symptom.iter().join(", ")))),
            ("skip", self.skip.map(|skip| skip.to_string())),
            ("retries", self.retries.map(|retries| retries.to_string())),
            ("timeout", self.timeout.map(|timeout| number(timeout.as_secs_f64()))),
            ("require", self.require_pass.then(|| "pass".to_owned())),
        ];
        settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    fn cancels_earlier(&self) -> bool {
        self.require_pass
    }

    fn adds_to(&self, later: &Self, key: &str) -> bool {
        let both_are_limited = !self.symptom.is_empty() && !later.symptom.is_empty();
        key == "symptom" || (both_are_limited && matches!(key, "ignore" | "expect"))
    }
}

pub fn number(x: f64) -> String {
    te_check_references::Value::Real(x).to_string()
}

/// In the order of [`TOLERANCE_KEYS`].
pub fn values(Slack { widen, atol, rtol, ulps }: Slack) -> [f64; 4] {
    [widen, atol, rtol, ulps]
}

/// Such as `tolerance at my.yaml:7 (atol: 0.55)`.
pub fn title<T: Effect>(rule: &Rule<T>) -> String {
    let settings = rule.effect.settings().iter().map(|(key, value)| format!("{key}: {value}")).join(", ");
    format!("{} at {} ({settings})", T::NOUN, rule.place())
}

/// The position of each rule that matches, in their order, with those of its keys that no later rule overrides.
pub fn matching<T: Effect>(rules: &[Rule<T>], case_rules: &CaseRules, output: Option<&str>) -> Vec<(usize, Keys)> {
    let setting = Setting { output, ..case_rules.setting };
    let (mut found, mut set_later, mut cancelled) = (Vec::new(), Vec::new(), false);
    for (at, rule) in
        rules.iter().enumerate().rev().filter(|(_, it)| it.when.matches(case_rules.problem, Some(&setting)))
    {
        let keys = rule.effect.settings().into_iter().map(|(key, _)| key).collect_vec();
        let is_overridden = |key| set_later.iter().any(|&(set, later)| set == key && !rule.effect.adds_to(later, key));
        let mut own = keys.iter().copied().filter(|&key| !cancelled && !is_overridden(key)).collect_vec();
        // A `symptom` is in force for as long as the excuse that it limits.
        if !own.iter().any(|key| matches!(*key, "ignore" | "expect")) {
            own.retain(|&key| key != "symptom");
        }
        set_later.extend(keys.into_iter().map(|key| (key, &rule.effect)));
        cancelled |= rule.effect.cancels_earlier();
        found.push((at, own));
    }
    found.reverse();
    found
}

/// The names of the case's outputs. A command test has none.
pub fn outputs(case_rules: &CaseRules) -> Vec<&'static str> {
    let specs = case_rules.problem.iter().flat_map(|problem| problem.tensors().unwrap_or_default());
    specs.filter(|spec| spec.role != te_check_references::Role::In).map(|spec| spec.name).collect()
}
