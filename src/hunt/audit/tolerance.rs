//! How much of a tolerance the kernels need, and which bugs it would let through.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use te_check_references::verdict::SimulatedBug;
use te_check_references::{Candidate, Precision, Problem, Slack, Tensors};
use te_check_reports::Status;
use te_check_reports::text::plural;

use super::{Entry, Uses};
use crate::hunt::in_force::{number, values};
use crate::plan::Case;
use crate::runner::{ExecutedCase, Runner};
use crate::suite::{Rule, TOLERANCE_KEYS, Tolerance};

/// The worst of a few seeds is not the worst of all, so a tolerance may be this many times what they need.
const HEADROOM: f64 = 2.0;
/// The search for the needed part of a tolerance starts here, and ends within a third of a percent.
const LEAST_PART: f64 = 1e-45;
const HALVINGS: usize = 15;

#[derive(Clone, Default)]
pub struct Evidence {
    /// The least part of the rule's values with which everything passes, and who needs it.
    needed: f64,
    needed_by: String,
    /// Outputs that fail even with all of it, and that no policy excuses.
    beyond: usize,
    /// For each bug, the cases in which it would pass with every seed, and the first of them.
    blind: BTreeMap<SimulatedBug, (usize, String)>,
}

/// One rule on one output.
struct Use {
    rule: usize,
    output: &'static str,
    /// Its values that are in force there, and loosen the bound.
    loosened: Tolerance,
    /// The bugs that have passed with every seed so far, and whether the derived bound ever caught them.
    unnoticed: BTreeMap<SimulatedBug, bool>,
}

/// The uses of tolerances in one case, over its seeds.
pub struct ToleranceUses(Vec<Use>);

fn loosening(effect: &Tolerance, is_in_force: impl Fn(&str) -> bool) -> Tolerance {
    let neutral = values(Slack::default());
    std::array::from_fn(|at| effect[at].filter(|&value| value > neutral[at] && is_in_force(TOLERANCE_KEYS[at])))
}

/// `base`, with each of these values taken only this part of the way from its neutral one.
fn partly(base: Slack, loosened: &Tolerance, part: f64) -> Slack {
    let (base, neutral) = (values(base), values(Slack::default()));
    let [widen, atol, rtol, ulps] =
        std::array::from_fn(|at| loosened[at].map_or(base[at], |value| neutral[at] + (value - neutral[at]) * part));
    Slack { widen, atol, rtol, ulps }
}

struct Judge<'a> {
    problem: &'a Problem,
    inputs: &'a Tensors,
    precision: &'a Precision,
}

impl Judge<'_> {
    fn passes<const N: usize>(&self, outputs: &Tensors, name: &'static str, slacks: [Slack; N]) -> Result<[bool; N]> {
        let candidates =
            slacks.map(|slack| Candidate { outputs, precision: self.precision, slack: [(name, slack)].into() });
        let verdicts = te_check_references::judge(self.problem, self.inputs, &candidates)?;
        Ok(std::array::from_fn(|at| verdicts[at].outputs.iter().all(|it| it.name != name || it.fault.is_none())))
    }
}

impl ToleranceUses {
    pub fn new(rules: &[Rule<Tolerance>], uses: &Uses) -> Self {
        let uses = uses.iter().filter_map(|(rule, output, keys)| {
            let loosened = loosening(&rules[*rule].effect, |key| keys.contains(&key));
            let unnoticed = SimulatedBug::ALL.map(|simulated_bug| (simulated_bug, false)).into();
            Some(Use { rule: *rule, output: (*output)?, loosened, unnoticed }).filter(|_| loosened != [None; 4])
        });
        Self(uses.collect())
    }

    pub fn note_run(&mut self, runner: &Runner, case: &Case, ran: &ExecutedCase, all: &mut [Evidence]) -> Result<()> {
        let (Some(problem), Some(outputs)) = (&case.pinned(), &ran.outputs) else { return Ok(()) };
        let case_rules = runner.case_rules(case, Some(problem)).on_path(ran.record.path.as_deref());
        let judge = Judge { problem, inputs: &ran.inputs, precision: &case_rules.precision(case.target.arch()).0 };
        let (slack, _) = case_rules.slack(outputs);
        for Use { rule, output, loosened, unnoticed } in &mut self.0 {
            let (Some(&whole), evidence) = (slack.get(output), &mut all[*rule]) else { continue };
            let with = |part| partly(whole, loosened, part);
            match judge.passes(outputs, output, [with(evidence.needed), whole])? {
                [true, _] => {}
                [false, false] => evidence.beyond += usize::from(ran.record.status == Status::Fail),
                [false, true] => {
                    let (mut low, mut high) = (evidence.needed.max(LEAST_PART), 1.0);
                    for _ in 0..HALVINGS {
                        let middle = (low * high).sqrt();
                        *if judge.passes(outputs, output, [with(middle)])?[0] { &mut high } else { &mut low } = middle;
                    }
                    (evidence.needed, evidence.needed_by) = (high, format!("`{output}` of {}", case.id));
                }
            }

            // The rule is tried alone, so that it is not blamed for what another lets through.
            let slacks = [partly(Slack::default(), loosened, 1.0), Slack::default()];
            let honest = Candidate { outputs, precision: judge.precision, slack: BTreeMap::new() };
            for (simulated_bug, was_caught) in std::mem::take(unnoticed) {
                let Some(buggy) = simulated_bug.of(problem, judge.inputs, &honest, output)? else { continue };
                let mut outputs = outputs.clone();
                outputs.insert((*output).to_owned(), buggy);
                let [with_rule, without] = judge.passes(&outputs, output, slacks)?;
                unnoticed.extend(with_rule.then_some((simulated_bug, was_caught || !without)));
            }
        }
        Ok(())
    }

    pub fn close(self, id: &str, all: &mut [Evidence]) {
        let blind = self
            .0
            .iter()
            .flat_map(|it| it.unnoticed.iter().filter(|(_, caught)| **caught).map(move |(bug, _)| (it, *bug)));
        for (it, simulated_bug) in blind.unique_by(|(it, simulated_bug)| (it.rule, *simulated_bug as usize)) {
            all[it.rule].blind.entry(simulated_bug).or_insert_with(|| (0, format!("`{}` of {id}", it.output))).0 += 1;
        }
    }
}

/// To two digits.
fn rounded_up(x: f64) -> f64 {
    if x == 0.0 {
        return x;
    }
    let exponent = x.log10().floor() as i32 - 1;
    format!("{}e{exponent}", (x / 10f64.powi(exponent)).ceil()).parse().unwrap_or(x)
}

impl Evidence {
    pub fn judge(&self, rule: &Rule<Tolerance>, mut entry: Entry) -> Entry {
        let loosened = loosening(&rule.effect, |_| true);
        let least = values(partly(Slack::default(), &loosened, self.needed));
        let keys =
            (0..4).filter_map(|at| Some((TOLERANCE_KEYS[at], loosened[at]?, rounded_up(least[at])))).collect_vec();
        let smallest = keys.iter().map(|(key, own, least)| format!("{key}: {}", number(least.min(*own)))).join(", ");
        let smallest = format!("the smallest value that passes is `{smallest}`, for {}", self.needed_by);
        match self.needed {
            _ if !entry.was_tried || keys.is_empty() => {}
            _ if self.beyond > 0 => {
                entry.findings.push(format!("not enough: {} failed", plural(self.beyond, "output")))
            }
            0.0 => entry.findings.push("no longer needed: whatever passes with it passes without".to_owned()),
            _ if keys.iter().any(|(_, own, least)| *own > HEADROOM * least) => {
                entry.findings.push(format!("wider than needed: {smallest}"));
            }
            _ => entry.remarks.push(smallest),
        }

        // This needs no case to show it, so it holds for a rule on an absent GPU too.
        if partly(Slack::default(), &loosened, 1.0).rtol >= 1.0 && !self.blind.contains_key(&SimulatedBug::Zeros) {
            entry.findings.push("all zeros would pass, as under any rtol of 1 or more".to_owned());
        }
        for (simulated_bug, (cases, example)) in &self.blind {
            let bug = match simulated_bug {
                SimulatedBug::Zeros => "all zeros",
                SimulatedBug::LastColumn => "a dropped tail (a last column of zeros)",
                SimulatedBug::LastTerm => "a dropped tail (a sum without its last term)",
                SimulatedBug::Truncated => "truncation in place of rounding",
            };
            entry.findings.push(format!("{bug} would pass in {}, such as {example}", plural(*cases, "case")));
        }
        entry
    }
}
