//! Why a case's bounds are what they are.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use te_check_references::Slack;
use te_check_references::budget::SIGMAS;
use te_check_references::verdict::{Inspection, Statistics, Terms, inspect, short};
use te_check_reports::text::{one_line, plural};
use te_check_reports::{Execution, OutputFigures, Record};

use super::in_force::{self, Effect, Keys, number, title};
use crate::arch::Arch;
use crate::plan::Case;
use crate::runner::judgement::CaseRules;
use crate::runner::{ExecutedCase, Runner};
use crate::suite::{Rule, TOLERANCE_KEYS};

/// A term's name, its value, and a remark.
type Row = [String; 3];

pub fn explain(runner: &Runner, case: &Case, ran: &ExecutedCase) -> Result<String> {
    let (problem, record) = (case.pinned(), &ran.record);
    let case_rules = runner.case_rules(case, problem.as_ref()).on_path(record.path.as_deref());
    let (mut inspections, mut slack) = (Vec::new(), BTreeMap::new());
    if let (Some(problem), Some(outputs)) = (&problem, &ran.outputs) {
        let allowance = case_rules.allowance(case.target.arch(), outputs);
        inspections = inspect(problem, &ran.inputs, &allowance.candidate(outputs))?;
        slack = allowance.slack;
    }
    Ok(explain_outputs(record, &inspections, &slack, case.target.arch(), &case_rules))
}

/// The record, the terms of each output's bound, and the rules that apply.
pub fn explain_outputs(
    record: &Record,
    inspections: &[Inspection],
    slack: &BTreeMap<&'static str, Slack>,
    arch: &Arch,
    case_rules: &CaseRules,
) -> String {
    let mut blocks = vec![heading(record)];
    for (inspection, figures) in inspections.iter().zip(&record.outputs) {
        blocks.push(output(
            inspection,
            figures,
            slack.get(inspection.name).copied().unwrap_or_default(),
            arch,
            case_rules,
        ));
    }
    let names = in_force::outputs(case_rules).into_iter().map(Some).collect_vec();
    let with_none = [None].into_iter().chain(names.iter().copied()).collect_vec();
    let mut rules = listing(&case_rules.rules.tolerances, case_rules, &names);
    rules.extend(listing(&case_rules.rules.policies, case_rules, &with_none));
    if case_rules.problem.is_some() {
        let entitlement = case_rules.precision(arch).1;
        rules.extend(
            entitlement
                .into_iter()
                .map(|reason| format!("the backend's declared precision\n  reason: {}", one_line(reason))),
        );
    }
    blocks.push(if rules.is_empty() { "No tolerance or policy applies.".to_owned() } else { rules.join("\n") });
    blocks.join("\n\n")
}

fn heading(record: &Record) -> String {
    let verb = if record.case.execution == Execution::Emulated { "emulated on" } else { "run on" };
    let mut lines = vec![format!("{} {}", record.status.name().to_uppercase(), record.case.id)];
    lines.extend(record.device.iter().map(|device| format!("{verb} {device}")));
    lines.extend(record.reason.iter().map(|reason| one_line(reason)));
    lines.extend(record.warnings.iter().map(|warning| format!("warning: {}", one_line(warning))));
    lines.extend(record.details().lines().map(str::to_owned));
    lines.join("\n  ")
}

fn output(
    inspection: &Inspection,
    figures: &OutputFigures,
    slack: Slack,
    arch: &Arch,
    case_rules: &CaseRules,
) -> String {
    let OutputFigures { name, dtype, share, rms_ulps, .. } = figures;
    let undefined = if figures.undefined > 0 { format!(", {} undefined", figures.undefined) } else { String::new() };
    let elements = plural(figures.elements, "element");
    let mut lines =
        vec![format!("{name} ({dtype}, {elements}{undefined}): share {share:.3}, RMS error {rms_ulps:.3} ULP")];
    let mut rows = Vec::new();
    if let Some(terms) = &inspection.worst {
        rows.push(row(&format!("exact value at {:?}", terms.index), short(terms.exact), "the worst element"));
        rows.extend(budget(terms, arch));
        rows.extend(exceptions(terms, slack, name, case_rules));
        rows.extend(outcome(terms, dtype));
    }
    rows.extend(inspection.statistics.iter().flat_map(statistics));
    rows.extend(
        inspection.rule_share.map(|share| row("share of a rule", format!("{share:.3}"), "one that is no interval")),
    );
    let width = rows.iter().map(|row| row[0].len()).max().unwrap_or(0);
    lines.extend(
        rows.iter().map(|[name, value, remark]| format!("{name:width$}  {value:14} {remark}").trim_end().to_owned()),
    );
    lines.join("\n  ")
}

fn row(name: &str, value: String, remark: &str) -> Row {
    [name.to_owned(), value, remark.to_owned()]
}

fn amount(x: f64) -> String {
    if x == 0.0 { "0".to_owned() } else { format!("{x:.3e}") }
}

fn budget(terms: &Terms, arch: &Arch) -> Vec<Row> {
    let plain = terms.radius - terms.of_matrix_cores - terms.of_fast_math;
    let how = match terms {
        Terms { radius: 0.0, .. } => "every step is exact, or fixed by the recipe",
        Terms { noise: 0.0, .. } => "its roundings, in any order",
        _ => "its roundings, and what narrow operands lose with one sign",
    };
    let assumed = arch.precision.matrix_cores.iter().any(|core| core.assumed);
    let cores = format!("what those of {} drop{}", arch.name(), if assumed { " (assumed figures)" } else { "" });
    let further = [
        ("+ matrix cores", terms.of_matrix_cores, cores),
        ("+ fast math", terms.of_fast_math, "approximate instructions".to_owned()),
        (
            "+ noise",
            SIGMAS * terms.noise,
            format!("{SIGMAS} deviations of {}, from narrow operands", amount(terms.noise)),
        ),
    ];
    let present = further.into_iter().filter(|(_, value, _)| *value > 0.0);
    let further = present.map(|(name, value, remark)| row(name, amount(value), &remark));
    [row("  f32 arithmetic", amount(plain), how)].into_iter().chain(further).collect()
}

fn exceptions(terms: &Terms, slack: Slack, output: &str, case_rules: &CaseRules) -> Vec<Row> {
    let derived = terms.radius + SIGMAS * terms.noise;
    let added = [derived * (slack.widen - 1.0), slack.atol, slack.rtol * terms.exact.abs(), slack.ulps * terms.step];
    let rules = &case_rules.rules.tolerances;
    let deciding = in_force::matching(rules, case_rules, Some(output));
    let row = |(at, key): (usize, &&str)| {
        let rule = &rules[deciding.iter().find(|(_, keys)| keys.contains(key))?.0];
        Some(row(&format!("+ {key}: {}", number(in_force::values(slack)[at])), amount(added[at]), &rule.place()))
    };
    TOLERANCE_KEYS.iter().enumerate().filter_map(row).collect()
}

fn outcome(terms: &Terms, dtype: &str) -> [Row; 5] {
    let [low, high] = terms.allowed.map(short);
    let share = match terms.share {
        _ if terms.reach == 0.0 || !(terms.got - terms.exact).is_finite() => "it is either right or not",
        0.0 => "rounding alone explains the error",
        _ => "(error - rounding) / reach; above 1 fails",
    };
    [
        row("= reach", amount(terms.reach), &format!("rounded to {dtype}, it allows [{low}, {high}]")),
        row("got", short(terms.got), ""),
        row("error", amount((terms.got - terms.exact).abs()), ""),
        row("rounding", amount(terms.rounding), &format!("half a step of {dtype}")),
        row("share", format!("{:.3}", terms.share), share),
    ]
}

fn statistics(it: &Statistics) -> [Row; 2] {
    let lean = if it.bias < 0.0 { "toward" } else { "away from" };
    let over = format!("limit {:.3}: the RMS of {} errors, each over its deviation", it.spread_limit, it.elements);
    [
        row("spread", format!("{:.3}", it.spread), &over),
        row("bias", format!("{:.3}", it.bias.abs()), &format!("limit {:.3}: their mean, {lean} zero", it.bias_limit)),
    ]
}

/// Each rule that matches any of `outputs`, with what it decides there and why.
fn listing<T: Effect>(rules: &[Rule<T>], case_rules: &CaseRules, outputs: &[Option<&str>]) -> Vec<String> {
    let by_output = outputs.iter().flat_map(|&output| {
        in_force::matching(rules, case_rules, output).into_iter().map(move |(at, keys)| (at, (output, keys)))
    });
    let entry = |(at, matches): (usize, Vec<(_, Keys)>)| {
        let rule = &rules[at];
        let names = matches.iter().filter_map(|(output, _): &(Option<&str>, _)| *output).join(", ");
        let scope = if matches[0].0.is_none() { String::new() } else { format!(", on {names}") };
        let mut lines = vec![title(rule) + &scope, format!("reason: {}", one_line(&rule.reason))];
        lines.extend(rule.expires.map(|last| format!("expires: {last}")));
        for (key, _) in rule.effect.settings() {
            let lost = matches.iter().filter(|(_, keys)| !keys.contains(&key)).collect_vec();
            let names = lost.iter().filter_map(|(output, _)| *output).join(", ");
            let place = if lost.len() == matches.len() { String::new() } else { format!(" on {names}") };
            lines.extend((!lost.is_empty()).then(|| format!("a later rule overrides its `{key}`{place}")));
        }
        lines.join("\n  ")
    };
    by_output.into_group_map().into_iter().sorted_by_key(|(at, _)| *at).map(entry).collect()
}
