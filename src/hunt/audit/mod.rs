//! Judges the tolerances and policies themselves, by what the cases under them do over many seeds.

mod policy;
mod tolerance;

use anyhow::{Result, bail};
use itertools::Itertools;
use te_check_reports::terminal::Progress;
use te_check_reports::text::{one_line, plural};
use te_check_reports::{Execution, Status};

use super::in_force::{self, Effect, Keys, title};
use crate::arch::CPU;
use crate::plan::Case;
use crate::runner::Runner;
use crate::runner::judgement::CaseRules;
use crate::suite::{Rule, Setting, Suites, Test};

/// What the audit says about one rule.
pub struct Entry {
    title: String,
    reason: String,
    /// Any of these flags it.
    findings: Vec<String>,
    remarks: Vec<String>,
    was_tried: bool,
}

/// How much evidence there is on one rule.
#[derive(Clone, Default)]
struct Reach {
    /// Selected cases that it matches, and those in which it also decides something.
    matched: usize,
    decided: usize,
    /// Executions of the latter.
    runs: usize,
    emulated: usize,
}

/// The rules that decide something in a case: the rule's position, an output, and the keys that it decides there.
type Uses = Vec<(usize, Option<&'static str>, Keys)>;

fn uses<T: Effect>(rules: &[Rule<T>], case_rules: &CaseRules, for_outputs_alone: bool, reach: &mut [Reach]) -> Uses {
    let outputs = in_force::outputs(case_rules).into_iter().map(Some).chain((!for_outputs_alone).then_some(None));
    let at_output =
        |output| in_force::matching(rules, case_rules, output).into_iter().map(move |(at, keys)| (at, output, keys));
    let mut uses = outputs.flat_map(at_output).collect_vec();
    deciding(&uses).for_each(|at| reach[at].matched += 1);
    uses.retain(|(_, _, keys)| !keys.is_empty());
    deciding(&uses).for_each(|at| reach[at].decided += 1);
    uses
}

/// The implementation that a library takes for the case, if a rule may hang on it. Only a run can tell.
fn path_if_needed(runner: &Runner, case: &Case) -> Option<String> {
    let problem = case.pinned()?;
    let case_rules = runner.case_rules(case, Some(&problem));
    let outputs = in_force::outputs(&case_rules).into_iter().map(Some).chain([None]);
    let selectors = runner.rules.tolerances.iter().map(|rule| &rule.when);
    let selectors = selectors.chain(runner.rules.policies.iter().map(|rule| &rule.when));
    let is_open = selectors
        .filter(|when| when.names_a_path())
        .cartesian_product(outputs)
        .any(|(when, output)| when.may_match(Some(&problem), Some(&Setting { output, ..case_rules.setting })));
    if is_open { runner.examine_one(case).record.path } else { None }
}

fn deciding(uses: &Uses) -> impl Iterator<Item = usize> {
    uses.iter().map(|(at, ..)| *at).unique()
}

/// Runs each case that a rule applies to with `seeds` seeds, from its own on.
pub fn audit<'a>(runner: &Runner, suites: &Suites, cases: &'a [Case], seeds: u64) -> Result<Vec<Entry>> {
    let (tolerances, policies) = (&runner.rules.tolerances, &runner.rules.policies);
    let mut reach = [tolerances.len(), policies.len()].map(|count| vec![Reach::default(); count]);
    let mut widths = vec![tolerance::Evidence::default(); tolerances.len()];
    let mut conduct = vec![policy::Evidence::default(); policies.len()];
    let with_uses = |case: &'a Case| {
        let (problem, path) = (case.pinned(), path_if_needed(runner, case));
        let case_rules = runner.case_rules(case, problem.as_ref()).on_path(path.as_deref());
        (case, [uses(tolerances, &case_rules, true, &mut reach[0]), uses(policies, &case_rules, false, &mut reach[1])])
    };
    let ruled = cases.iter().map(with_uses).filter(|(_, uses)| uses.iter().any(|it| !it.is_empty())).collect_vec();

    let seeds_of = |case: &Case| if case.stated().is_some() { seeds } else { 1 };
    let mut progress = Progress::new(ruled.iter().map(|(case, _)| seeds_of(case) as usize).sum());
    for (case, uses) in &ruled {
        let mut tolerance_uses = tolerance::ToleranceUses::new(tolerances, &uses[0]);
        let reseeded = |offset| {
            case.stated().map_or((*case).clone(), |it| case.posing(it.with_seed(it.seed.wrapping_add(offset))))
        };
        for batch in &(0..seeds_of(case)).map(reseeded).chunks(runner.options.jobs) {
            let batch = batch.collect_vec();
            for (case, ran) in batch.iter().zip(runner.examine(&batch)) {
                let record = &ran.record;
                if record.status == Status::NotRun {
                    bail!("{} was not run: {}", case.id, record.reason.as_deref().unwrap_or_default());
                }
                progress.finished(record);
                // A tolerance is tried only by numbers.
                let tried = [ran.outputs.is_some(), record.status.is_executed()];
                for side in (0..2).filter(|&side| tried[side]) {
                    for at in deciding(&uses[side]) {
                        reach[side][at].runs += 1;
                        reach[side][at].emulated += usize::from(record.case.execution == Execution::Emulated);
                    }
                }
                tolerance_uses.note_run(runner, case, &ran, &mut widths)?;
                policy::note_run(&uses[1], record, &mut conduct);
            }
        }
        tolerance_uses.close(&case.id, &mut widths);
    }

    let mut entries = Vec::new();
    for expired in &runner.rules.expired {
        let findings = vec![format!("expired on {}, and no longer applies", expired.last)];
        let (title, reason) = (format!("{} at {}", expired.noun, expired.place), expired.reason.clone());
        entries.push(Entry { title, reason, findings, remarks: Vec::new(), was_tried: false });
    }
    for ((rule, reach), evidence) in tolerances.iter().zip(&reach[0]).zip(&widths) {
        entries.extend(entry(rule, reach, suites).map(|entry| evidence.judge(rule, entry)));
    }
    for ((rule, reach), evidence) in policies.iter().zip(&reach[1]).zip(&conduct) {
        entries.extend(entry(rule, reach, suites).map(|entry| evidence.judge(rule, runner, entry)));
    }
    Ok(entries)
}

/// What can be said from where a rule applies. A built-in rule is left out where it does not.
fn entry<T: Effect>(rule: &Rule<T>, reach: &Reach, suites: &Suites) -> Option<Entry> {
    let (mut findings, mut remarks) = (Vec::new(), Vec::new());
    match *reach {
        Reach { matched: 0, .. } if rule.is_built_in() && (!suites.tests_are_built_in || can_match(rule, suites)) => {
            return None;
        }
        Reach { matched: 0, .. } if can_match(rule, suites) => remarks.push("it matches no selected case".to_owned()),
        Reach { matched: 0, .. } => {
            findings.push("unused: it matches no case of the suites, on any arch or backend".to_owned())
        }
        Reach { decided: 0, .. } => findings.push("unused: later rules override it in every selected case".to_owned()),
        Reach { runs: 0, decided, .. } => {
            remarks.push(format!("it applies to {}, with no result", plural(decided, "case")))
        }
        Reach { runs, decided, emulated, .. } => {
            let place = match emulated {
                0 => String::new(),
                _ if emulated == runs => ", all emulated".to_owned(),
                _ => format!(", {emulated} of them emulated"),
            };
            remarks.push(format!("it applies to {}, tried in {}{place}", plural(decided, "case"), plural(runs, "run")));
        }
    }
    Some(Entry { title: title(rule), reason: rule.reason.clone(), findings, remarks, was_tried: reach.runs > 0 })
}

/// Whether some job could meet the rule, whatever its level and its backend's version.
fn can_match<T>(rule: &Rule<T>, suites: &Suites) -> bool {
    let on_some_target = |test: &Test, problem: Option<&te_check_references::Problem>| {
        let archs = suites.archs.iter().map(|arch| arch.name()).chain([CPU]);
        let outputs = problem.iter().flat_map(|problem| problem.op.outputs()).copied().map(Some).chain([None]);
        itertools::iproduct!(archs, &suites.backends, outputs).any(|(arch, backend, output)| {
            let (backends, tests) = (&backend.names[..], test.name.as_slice());
            let setting = Setting {
                arch,
                backends,
                backend_version: "",
                path: None,
                tests,
                scope: test.scope,
                run_level: 0,
                output,
            };
            rule.when.may_match(problem, Some(&setting))
        })
    };
    suites.tests.iter().any(|test| {
        let pinned = test.problems.iter().cartesian_product(te_check_references::Fp8Flavour::ALL);
        let problems = pinned.map(|(problem, &flavour)| Some(problem.pinned(flavour)));
        let mut problems = problems.chain(test.command.iter().map(|_| None));
        problems.any(|problem| rule.when.may_match(problem.as_ref(), None) && on_some_target(test, problem.as_ref()))
    })
}

impl Entry {
    pub fn is_flagged(&self) -> bool {
        !self.findings.is_empty()
    }

    fn status_word(&self) -> &'static str {
        match self.was_tried {
            _ if self.is_flagged() => "flagged",
            true => "sound",
            false => "not tried",
        }
    }
}

/// The flagged rules come last, next to the closing line.
pub fn render(entries: &[Entry]) -> String {
    let block = |entry: &Entry| {
        let head = format!("{} {}", entry.status_word().to_uppercase(), entry.title);
        let lines = [head, format!("reason: {}", entry.reason)].into_iter().chain(entry.remarks.iter().cloned());
        lines
            .chain(entry.findings.iter().map(|finding| format!("- {finding}")))
            .map(|line| one_line(&line))
            .join("\n  ")
    };
    let counts = ["flagged", "sound", "not tried"]
        .map(|word| format!("{} {word}", entries.iter().filter(|entry| entry.status_word() == word).count()));
    let blocks = entries.iter().sorted_by_key(|entry| entry.is_flagged()).map(block);
    blocks.chain([format!("{}: {}", plural(entries.len(), "rule"), counts.join(", "))]).join("\n")
}
