//! Reads a `precision` rule, and refuses one that would change nothing for the ops that it names.

use itertools::Itertools;
use te_check_references::definition::{self, Acceptance};
use te_check_references::names::UnknownName;
use te_check_references::{Concession, Op, PrecisionRule, Problem, Rounding, ops};

use super::node::{Fields, Node, Read};
use super::selector::{Selector, Vocabulary};

pub const PRECISION_KEYS: &[&str] = &["gives_up", "rounds"];
pub const ROUNDING_KEYS: &[&str] = &["step", "to", "mode", "partial_sums"];

/// A key that a rule leaves out is `None`. An empty list takes back what earlier rules allowed.
pub struct Allowed {
    pub gives_up: Option<Vec<Concession>>,
    pub rounds: Option<Vec<Rounding>>,
}

/// `rule` is the node of the whole rule, and `when` is its selector.
pub fn read(fields: Fields, rule: &Node, when: &Selector, names: &Vocabulary) -> Read<Allowed> {
    let selected = ops::all().into_iter().filter(|&op| when.may_select(op)).collect_vec();
    // The ops of formulas in case files are not known yet.
    let is_open = names.any_op && (selected.is_empty() || !when.names_ops());
    let concession = |node: &Node| {
        let concession = node.parse()?;
        match is_open || selected.iter().any(|&op| accepts(op, concession, when)) {
            true => Ok(concession),
            false => Err(node.error(no_effect(&format!("`{concession}`"), selected.first().copied()))),
        }
    };
    let rounding = |node: &Node| {
        let rounding = rounding(node)?;
        check_step(&rounding, &selected).map(|()| rounding).map_err(|why| node.error(why))
    };
    let allowed = Allowed {
        gives_up: fields.optional("gives_up", |list| list.items().iter().map(concession).collect())?,
        rounds: fields.optional("rounds", |list| list.items().iter().map(rounding).collect())?,
    };
    let (gives_up, rounds) = (allowed.gives_up.iter().flatten(), allowed.rounds.iter().flatten());
    let is_affected = |&op: &&'static dyn Op| {
        gives_up.clone().any(|&concession| accepts(op, concession, when)) || rounds.clone().any(|it| has_step(op, it))
    };
    let takes_back = gives_up.clone().count() + rounds.clone().count() == 0;
    match selected.iter().find(|op| when.names_ops() && !takes_back && !is_affected(op)) {
        Some(&op) => Err(rule.error(no_effect("this rule", Some(op)))),
        None => Ok(allowed),
    }
}

fn rounding(node: &Node) -> Read<Rounding> {
    if !node.is_map() {
        return Ok(Rounding::of(node.text()?));
    }
    let fields = node.fields(ROUNDING_KEYS)?;
    Ok(Rounding {
        step: fields.required("step")?.text()?.to_owned(),
        to: fields.optional("to", Node::parse)?,
        mode: fields.optional("mode", Node::parse)?,
        partial_sums: fields.optional("partial_sums", Node::count)?,
    })
}

fn accepts(op: &'static dyn Op, concession: Concession, when: &Selector) -> bool {
    match definition::acceptance(op, concession) {
        Acceptance::Never => false,
        // A rule that also selects the op's plain output was written in the belief that it changes that.
        Acceptance::IfQuantized => {
            let (plain, rule) = (Problem::new(op), PrecisionRule { gives_up: vec![concession], rounds: Vec::new() });
            !when.names_ops() || !when.may_match(Some(&plain), None) || definition::has_effect(&rule, &plain)
        }
        Acceptance::Sometimes => true,
    }
}

fn has_step(op: &dyn Op, rounding: &Rounding) -> bool {
    definition::step_names(op, rounding.partial_sums.is_some()).contains(&&*rounding.step)
}

/// Refuses a rounding that none of these ops can make.
pub fn check_step(rounding: &Rounding, ops: &[&'static dyn Op]) -> Result<(), String> {
    if let Some(objection) = rounding.objection() {
        return Err(objection.to_owned());
    }
    if ops.iter().any(|&op| has_step(op, rounding)) {
        return Ok(());
    }
    let with_sums = rounding.partial_sums.is_some();
    let valid = ops.iter().flat_map(|&op| definition::step_names(op, with_sums)).unique().collect_vec();
    let of = if let [op] = ops { format!(" of {}", op.name()) } else { String::new() };
    Err(match () {
        () if !valid.is_empty() => {
            let what = format_args!("step{of}{}", if with_sums { " with a sum" } else { "" });
            UnknownName::new(what, &rounding.step.escape_debug().to_string(), valid).to_string()
        }
        () if ops.iter().any(|op| op.is_built_in()) => format!("no step{of} can be rounded in this way"),
        () => "`rounds` is for built-in ops; a formula says itself where it rounds, as with `.to(x.dtype)`".to_owned(),
    })
}

fn no_effect(what: &str, op: Option<&dyn Op>) -> String {
    let Some(op) = op else { return format!("{what} has no effect, because the rule selects no op") };
    let quantized = match definition::acceptance(op, Concession::NarrowIntermediate) {
        Acceptance::IfQuantized => {
            " `narrow_intermediate` acts only on its FP8 and FP4 outputs, which `dtype` can select."
        }
        _ => "",
    };
    let steps = match definition::step_names(op, false).is_empty() {
        true => String::new(),
        false => format!(" `rounds` lets a step round, and `te-check ops {}` prints the steps.", op.name()),
    };
    format!("{what} has no effect on {}.{quantized}{steps}", op.name())
}
