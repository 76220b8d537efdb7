//! `symptom`: the limits of what an `expect` or an `ignore` excuses.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use te_check_references::Problem;
use te_check_reports::{MOST_ULPS, Symptom, SymptomClass, WrongElements};

use super::node::{Node, Read};
use super::selector::{Selector, Setting, Vocabulary};

/// The keys that allow a number of elements.
pub const AMOUNT_KEYS: [&str; 6] = ["nan", "unwritten", "lost_nan", "zero", "finite", "varies"];
/// The keys that allow a size.
pub const SIZE_KEYS: [&str; 5] = ["ulps", "relative", "spread", "bias", "property"];

/// How many of an output's elements may be affected.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Elements(usize),
    Percent(f64),
}

impl Amount {
    const ALL: Self = Self::Percent(100.0);

    /// A percentage is rounded up, so that it allows at least one element of a small output.
    fn allows(self, count: usize, elements: usize) -> bool {
        match self {
            Self::Elements(most) => count <= most,
            Self::Percent(percent) => count as f64 <= (elements as f64 * percent / 100.0).ceil(),
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|it| 0.0 < *it && *it <= 100.0).map(Self::Percent),
            None if text == "all" => Some(Self::ALL),
            None => text.parse().ok().filter(|count| *count > 0).map(Self::Elements),
        };
        amount.ok_or_else(|| {
            format!("expected a number of elements from 1, a percentage such as 25%, or `all`, found `{text}`")
        })
    }
}

/// One entry of a policy's `symptom`: what the failures of some outputs may look like.
#[derive(Debug)]
pub struct Limit {
    when: Selector,
    outputs: Option<Selector>,
    nan: Option<Amount>,
    unwritten: Option<Amount>,
    lost_nan: Option<Amount>,
    zero: Option<Amount>,
    finite: Option<Amount>,
    varies: Option<Amount>,
    ulps: Option<f64>,
    relative: Option<f64>,
    spread: Option<f64>,
    bias: Option<f64>,
    property: Option<f64>,
    /// An error must contain one of these.
    errors: Vec<String>,
    /// The entry without its `when`, as YAML.
    text: String,
}

impl Limit {
    /// `rule` is the policy that holds the entry. Its `op` tells which outputs there are.
    pub(super) fn read(node: &Node, rule: &Node, names: &Vocabulary) -> Read<Self> {
        let effects = [&AMOUNT_KEYS[..], &SIZE_KEYS, &["error"]].concat();
        if !node.is_map() {
            return Err(node.error("expected a mapping such as {output: dx, nan: 25%} or {output: y, ulps: 4}"));
        }
        let fields = node.fields(&[&["output", "when"], &effects[..]].concat())?;
        if !effects.iter().any(|key| node.get(key).is_some()) {
            return Err(node.error(format_args!("this symptom allows nothing; give it one of: {}", effects.join(", "))));
        }
        let amount = |key| fields.optional(key, Node::parse);
        let size =
            |key| fields.optional(key, |it| it.value("a finite number above 0", |x: &f64| x.is_finite() && *x > 0.0));
        let (ulps, relative) = (size("ulps")?, size("relative")?);
        if let Some(node) = node.get("ulps").filter(|_| ulps >= Some(MOST_ULPS)) {
            return Err(node.error("ULPs are counted up to a million, so this is no limit; use `relative` instead"));
        }
        let is_sized = ulps.or(relative).is_some();
        if let Some(node) = node.get("finite").filter(|_| !is_sized) {
            return Err(node.error("`finite` needs the size of the errors too; add `ulps` or `relative`"));
        }
        let words = |node: &Node| node.value("words from the error", |text: &String| !text.is_empty());
        let shown = node.entries()?.iter().filter(|(key, _)| key.text().is_ok_and(|key| key != "when"));
        let mut shown = shown.map(|(key, value)| {
            let values = value.items().iter().filter_map(|item| item.text().ok()).join(" or ");
            format!("{}: {values}", key.text().unwrap_or_default())
        });
        Ok(Self {
            when: fields.optional("when", |when| Selector::read_when(when, names))?.unwrap_or_default(),
            outputs: fields.optional("output", |outputs| Selector::read_outputs(outputs, rule.get("when"), names))?,
            nan: amount("nan")?,
            unwritten: amount("unwritten")?,
            lost_nan: amount("lost_nan")?,
            zero: amount("zero")?,
            finite: amount("finite")?.or(is_sized.then_some(Amount::ALL)),
            varies: amount("varies")?,
            ulps,
            relative,
            spread: size("spread")?,
            bias: size("bias")?,
            property: size("property")?,
            errors: fields.optional("error", |errors| errors.each(words))?.unwrap_or_default(),
            text: format!("{{{}}}", shown.join(", ")),
        })
    }

    /// Whether it speaks of this case, and of `setting.output`.
    pub fn applies(&self, problem: Option<&Problem>, setting: &Setting) -> bool {
        self.outputs.iter().chain([&self.when]).all(|selector| selector.matches(problem, Some(setting)))
    }

    /// Whether it allows the part of `symptom` that has this class. Wrong elements can be of several classes at once.
    pub fn allows(&self, symptom: &Symptom, class: SymptomClass) -> bool {
        let within = |times: f64, limit: Option<f64>| limit.is_some_and(|limit| times <= limit);
        match symptom {
            Symptom::Elements(wrong) => self.allows_elements(wrong, class),
            Symptom::Spread { times } => within(*times, self.spread),
            Symptom::Bias { times } => within(*times, self.bias),
            Symptom::Property { times, .. } => within(*times, self.property),
            Symptom::Varies { differing, elements } => self.varies.is_some_and(|it| it.allows(*differing, *elements)),
            Symptom::Error { error } => self.errors.iter().any(|words| error.contains(words)),
            Symptom::Unrecorded => false,
        }
    }

    fn allows_elements(&self, wrong: &WrongElements, class: SymptomClass) -> bool {
        let allows = |amount: Option<Amount>, count| amount.is_some_and(|it| it.allows(count, wrong.elements));
        match class {
            SymptomClass::Nan => allows(self.nan, wrong.nan),
            SymptomClass::Unwritten => allows(self.unwritten, wrong.unwritten),
            SymptomClass::LostNan => allows(self.lost_nan, wrong.lost_nan),
            _ if wrong.zeroed && allows(self.zero, wrong.finite) => true,
            // An output of zeros can be few ULPs from its reference, so only `zero` allows one.
            _ if wrong.zeroed && 2 * wrong.finite > wrong.elements => false,
            _ => {
                allows(self.finite, wrong.finite)
                    && self.ulps.is_none_or(|most| wrong.ulps <= most)
                    && self.relative.is_none_or(|most| wrong.relative.is_some_and(|relative| relative <= most))
            }
        }
    }

    /// Whether its limits on finite errors let an output be twice its value, which is a relative error of 1.
    pub fn allows_twice_the_value(&self) -> bool {
        self.finite == Some(Amount::ALL) && self.ulps.is_none() && self.relative >= Some(1.0)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use te_check_references::ops;
    use te_check_reports::FailureKind;

    use super::*;
    use crate::suite::{Scope, Suites};

    fn setting(output: &str) -> Setting<'_> {
        Setting {
            arch: "sm90",
            backends: &[],
            backend_version: "",
            path: None,
            tests: &[],
            scope: Scope::ALL[0],
            run_level: 1,
            output: Some(output),
        }
    }

    #[test]
    fn every_built_in_excuse_names_its_outputs_and_its_symptom() {
        let policies = Suites::load(&[]).unwrap().rules.policies;
        let excuses = policies.iter().filter(|rule| rule.effect.expect.is_some() || rule.effect.ignore.is_some());
        assert!(excuses.clone().count() > 50);
        let every_output = ops::all().into_iter().flat_map(|op| op.outputs()).unique().collect_vec();
        for rule in excuses {
            let (place, limits) = (rule.place(), &rule.effect.symptom);
            for kind in rule.effect.expect.iter().chain(&rule.effect.ignore).flatten() {
                let is_error = matches!(kind, FailureKind::Crash | FailureKind::Compile);
                assert!(limits.iter().any(|limit| limit.errors.is_empty() != is_error), "{place} has no {kind:?}");
            }
            for limit in limits.iter().filter(|limit| limit.errors.is_empty()) {
                let outputs = limit.outputs.as_ref().unwrap_or_else(|| panic!("{place} names no output"));
                let named = every_output.iter().filter(|output| outputs.matches(None, Some(&setting(output))));
                assert!((1..=6).contains(&named.count()), "{place} must list its outputs");
            }
        }
    }

    #[test]
    fn a_percentage_allows_one_element_of_a_small_output() {
        let amount = |text: &str| text.parse::<Amount>().unwrap();
        assert!(amount("1%").allows(1, 7) && !amount("1%").allows(2, 7));
        assert!(amount("25%").allows(25, 100) && !amount("25%").allows(26, 100));
        assert!(amount("3").allows(3, 1000) && !amount("3").allows(4, 1000) && amount("all").allows(9, 9));
        assert!(["0", "-1", "101%", "0%", "NaN%", "1.5", ""].iter().all(|text| text.parse::<Amount>().is_err()));
    }
}
