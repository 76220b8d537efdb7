//! `precision`, `tolerances` and `policies`. For each setting, the last rule that matches and sets it wins, except
//! that excuses with a `symptom` add up, because one case can show several known faults. So do `rounds`.

use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use te_check_references::{Precision, PrecisionRule, Problem, Slack, definition, names};
use te_check_reports::FailureKind;

use super::excuse::Limit;
use super::node::{Fields, Node, Read};
use super::precision::{self, Allowed, PRECISION_KEYS};
use super::selector::{Selector, Setting, Vocabulary};
use super::yaml::Document;

pub const TOLERANCE_KEYS: &[&str] = &["widen", "atol", "rtol", "ulps"];
const POLICY_KEYS: &[&str] = &["ignore", "expect", "symptom", "skip", "retries", "timeout", "require"];

/// An exception, with the cases it applies to and why.
pub struct Rule<T> {
    pub when: Selector,
    pub reason: String,
    pub expires: Option<Date>,
    origin: (Arc<Document>, usize),
    pub effect: T,
}

/// `widen`, `atol`, `rtol` and `ulps`.
pub type Tolerance = [Option<f64>; 4];

pub struct Policy {
    pub ignore: Option<Vec<FailureKind>>,
    pub expect: Option<Vec<FailureKind>>,
    /// What `ignore` and `expect` are limited to. With none, they excuse every failure of their kinds.
    pub symptom: Vec<Limit>,
    pub skip: Option<bool>,
    pub retries: Option<u32>,
    pub timeout: Option<Duration>,
    pub require_pass: bool,
}

pub struct Expired {
    pub noun: &'static str,
    pub place: String,
    pub last: Date,
    pub reason: String,
}

/// An `ignore` or an `expect` that is in force.
#[derive(Clone, Copy)]
pub struct Excuse<'a> {
    pub kinds: &'a [FailureKind],
    /// Empty if the rule has no limit.
    pub symptom: &'a [Limit],
    pub reason: &'a str,
}

impl<'a> Excuse<'a> {
    /// An excuse with limits joins the earlier ones that have limits too. In every other case, the later one wins.
    fn join(self, earlier: &mut Vec<Self>) {
        earlier.retain(|it| !it.symptom.is_empty() && !self.symptom.is_empty());
        earlier.push(self);
    }
}

/// What the policies say about one case, with the reason of the rule that said it.
#[derive(Default)]
pub struct Treatment<'a> {
    pub ignore: Vec<Excuse<'a>>,
    pub expect: Vec<Excuse<'a>>,
    pub skip: Option<&'a str>,
    pub retries: u32,
    pub timeout: Option<Duration>,
    pub require_pass: Option<&'a str>,
}

#[derive(Default)]
pub struct Rules {
    precision: Vec<Rule<Allowed>>,
    pub tolerances: Vec<Rule<Tolerance>>,
    pub policies: Vec<Rule<Policy>>,
    pub expired: Vec<Expired>,
    /// No policy skips a case.
    pub tries_skipped: bool,
    /// Every op is judged by its definition.
    pub no_fast_paths: bool,
}

impl Rules {
    /// Adds one file's rules. Those in an arch's file apply to that arch alone.
    pub fn read(&mut self, file: Fields, document: &Arc<Document>, arch: Option<&str>, names: &Vocabulary) -> Read<()> {
        for node in file.list("precision") {
            let allowed = |fields: Fields, when: &Selector| precision::read(fields, node, when, names);
            self.precision.push(Rule::read(node, document, arch, names, PRECISION_KEYS, allowed)?);
        }
        for node in file.list("tolerances") {
            self.tolerances
                .push(Rule::read(node, document, arch, names, TOLERANCE_KEYS, |fields, _| tolerance(fields))?);
        }
        for node in file.list("policies") {
            self.policies
                .push(Rule::read(node, document, arch, names, POLICY_KEYS, |fields, _| policy(fields, node, names))?);
        }
        Ok(())
    }

    /// Drops the rules whose last day is past, and says so for each.
    pub fn retire(&mut self, today: Date) -> Vec<String> {
        fn retire<T>(rules: &mut Vec<Rule<T>>, noun: &'static str, today: Date) -> Vec<Expired> {
            let expired = rules.extract_if(.., |rule| rule.expires.is_some_and(|last| last < today));
            let note = |rule: Rule<T>| Expired {
                noun,
                place: rule.place(),
                last: rule.expires.unwrap_or_default(),
                reason: rule.reason,
            };
            expired.map(note).collect()
        }
        self.expired = retire(&mut self.tolerances, "tolerance", today);
        self.expired.extend(retire(&mut self.precision, "precision rule", today));
        self.expired.extend(retire(&mut self.policies, "policy", today));
        let note = |Expired { noun, place, last, reason }: &Expired| {
            format!("the {noun} at {place} expired on {last} and no longer applies: {reason}")
        };
        self.expired.iter().map(note).collect()
    }

    /// Adds what the rules allow to an arch's precision, and gives the reasons of those that change anything.
    pub fn precision(&self, arch: &Precision, problem: Option<&Problem>, setting: &Setting) -> (Precision, Vec<&str>) {
        let (mut conceded, mut rounded) = (None, Vec::new());
        for Rule { effect, reason, .. } in matching(&self.precision, problem, setting) {
            if let Some(gives_up) = effect.gives_up.clone() {
                conceded = Some((PrecisionRule { gives_up, rounds: Vec::new() }, reason.as_str()));
            }
            match effect.rounds.clone() {
                Some(rounds) if rounds.is_empty() => rounded.clear(),
                Some(rounds) => rounded.push((PrecisionRule { gives_up: Vec::new(), rounds }, reason.as_str())),
                None => {}
            }
        }
        let (mut precision, mut reasons) =
            (Precision { no_fast_paths: self.no_fast_paths, ..arch.clone() }, Vec::new());
        for (rule, reason) in conceded.into_iter().chain(rounded) {
            if problem.is_some_and(|problem| definition::has_effect(&rule, problem)) {
                precision.allow(&rule);
                reasons.extend((!reasons.contains(&reason)).then_some(reason));
            }
        }
        (precision, reasons)
    }

    /// The exception for `setting.output`, and the reasons of the rules that widen its bound.
    pub fn slack(&self, problem: Option<&Problem>, setting: &Setting) -> (Slack, Vec<&str>) {
        let Slack { widen, atol, rtol, ulps } = Slack::default();
        let (neutral, mut reasons) = ([widen, atol, rtol, ulps], Vec::new());
        let matching: Vec<_> = matching(&self.tolerances, problem, setting).collect();
        let [widen, atol, rtol, ulps] = std::array::from_fn(|key| {
            let last = matching.iter().rev().find_map(|rule| Some((rule.effect[key]?, rule.reason.as_str())));
            reasons.extend(last.filter(|&(value, _)| value != neutral[key]).map(|(_, reason)| reason));
            last.map_or(neutral[key], |(value, _)| value)
        });
        (Slack { widen, atol, rtol, ulps }, reasons)
    }

    pub fn treatment(&self, problem: Option<&Problem>, setting: &Setting) -> Treatment<'_> {
        let mut treatment = Treatment::default();
        for Rule { effect, reason, .. } in matching(&self.policies, problem, setting) {
            if effect.require_pass {
                treatment = Treatment { require_pass: Some(reason), ..Treatment::default() };
            }
            for (kinds, earlier) in [(&effect.ignore, &mut treatment.ignore), (&effect.expect, &mut treatment.expect)] {
                if let Some(kinds) = kinds {
                    Excuse { kinds, symptom: &effect.symptom, reason }.join(earlier);
                }
            }
            treatment.skip = effect.skip.map_or(treatment.skip, |skip| (skip && !self.tries_skipped).then_some(reason));
            treatment.retries = effect.retries.unwrap_or(treatment.retries);
            treatment.timeout = effect.timeout.or(treatment.timeout);
        }
        treatment
    }
}

fn matching<'a, T>(
    rules: &'a [Rule<T>],
    problem: Option<&Problem>,
    setting: &Setting,
) -> impl Iterator<Item = &'a Rule<T>> {
    rules.iter().filter(move |rule| rule.when.matches(problem, Some(setting)))
}

impl<T> Rule<T> {
    /// `file:line`. It parses the file again.
    pub fn place(&self) -> String {
        self.origin.0.place(self.origin.1)
    }

    pub fn is_built_in(&self) -> bool {
        self.origin.0.name.starts_with(super::files::BUILT_IN)
    }

    fn read(
        node: &Node,
        document: &Arc<Document>,
        arch: Option<&str>,
        names: &Vocabulary,
        effect_keys: &[&str],
        effect: impl FnOnce(Fields, &Selector) -> Read<T>,
    ) -> Read<Self> {
        let fields = node.fields(&[&["when", "reason", "expires"], effect_keys].concat())?;
        if !effect_keys.iter().any(|key| node.get(key).is_some()) {
            return Err(node.error(format_args!("this rule does nothing; give it one of: {}", effect_keys.join(", "))));
        }
        let when = fields.optional("when", |when| Selector::read_when(when, names))?.unwrap_or_default();
        Ok(Self {
            effect: effect(fields, &when)?,
            when: if let Some(arch) = arch { when.on_arch(arch) } else { when },
            reason: fields.required("reason")?.value("a reason in words", |reason: &String| !reason.is_empty())?,
            expires: fields.optional("expires", |date| date.value("a date such as 2027-03-01", |_| true))?,
            origin: (Arc::clone(document), node.ordinal),
        })
    }
}

fn tolerance(fields: Fields) -> Read<Tolerance> {
    let number =
        |key| fields.optional(key, |node| node.value("a finite number from 0", |x: &f64| x.is_finite() && *x >= 0.0));
    let widen =
        fields.optional("widen", |node| node.value("a finite number above 0", |x: &f64| x.is_finite() && *x > 0.0))?;
    Ok([widen, number("atol")?, number("rtol")?, number("ulps")?])
}

fn policy(fields: Fields, rule: &Node, names: &Vocabulary) -> Read<Policy> {
    let kind = |name: &str| names::position("kind of failure", name, FailureKind::ALL.map(FailureKind::name));
    let kinds = |list: &Node| list.items().iter().map(|node| Ok(FailureKind::ALL[node.read(kind)?])).collect();
    let (ignore, expect): (Option<Vec<_>>, _) = (fields.optional("ignore", kinds)?, fields.optional("expect", kinds)?);
    let symptom = |node: &Node| match ignore.iter().chain(&expect).flatten().next() {
        Some(_) => node.each(|entry| Limit::read(entry, rule, names)),
        None => {
            Err(node.error("`symptom` limits an excuse, and this rule has none; add `expect: mismatch` or the like"))
        }
    };
    Ok(Policy {
        symptom: fields.optional("symptom", symptom)?.unwrap_or_default(),
        ignore,
        expect,
        skip: fields.optional("skip", Node::flag)?,
        retries: fields.optional("retries", Node::count)?,
        timeout: fields.optional("timeout", |node| node.read(seconds))?,
        require_pass: fields
            .optional("require", |node| node.value("`pass`", |text: &String| text == "pass"))?
            .is_some(),
    })
}

/// A deadline, in a policy or on the command line.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e7).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("expected seconds from 0.001 to 10000000, found `{text}`"))
}
