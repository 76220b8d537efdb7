//! Reads a selector from YAML, and refuses the names that nothing has.

use std::collections::BTreeSet;

use te_check_references::names::UnknownName;
use te_check_references::{Op, ops};
use te_check_reports::COMMAND;

use super::{Condition, Selector, SettingCondition, Vocabulary};
use crate::arch::canonical_name;
use crate::suite::node::{Node, Read};
use crate::suite::pattern::{Glob, is_comparison};

const KEYS: &[&str] = &[
    "arch",
    "backend",
    "backend_version",
    "path",
    "test",
    "op",
    "dtype",
    "shape",
    "params",
    "fill",
    "layout",
    "mode",
    "output",
    "scope",
    "run_level",
    "not",
];

impl Vocabulary {
    /// A glob, or the name of an op or of an op's output.
    fn of_op<'a>(&self, node: &Node, what: &str, valid: impl Iterator<Item = &'a str>) -> Read<Glob> {
        if self.any_op { node.parse() } else { known(node, what, valid) }
    }
}

impl Selector {
    pub fn read_when(node: &Node, names: &Vocabulary) -> Read<Self> {
        node.fields(KEYS)?;
        let ops = &reached_ops(Some(node), names)?;

        let condition = |(key, value): &(Node, Node)| {
            let setting =
                |read: &dyn Fn(&Node) -> Read<SettingCondition>| any(value, |node| read(node).map(Condition::Setting));
            match key.text()? {
                "arch" => setting(&|node| arch(node, names)),
                "backend" => setting(&|node| known(node, "backend", &names.backends).map(SettingCondition::Backend)),
                "backend_version" => setting(&|node| node.parse().map(SettingCondition::BackendVersion)),
                "path" => setting(&|node| node.parse().map(SettingCondition::Path)),
                "test" => setting(&|node| known(node, "test", &names.tests).map(SettingCondition::Test)),
                "output" => setting(&|node| names.of_op(node, "output", outputs(ops)).map(SettingCondition::Output)),
                "scope" => setting(&|node| node.parse().map(SettingCondition::Scope)),
                "run_level" => setting(&|node| node.parse().map(SettingCondition::RunLevel)),
                "op" => any(value, |node| node.parse().map(Condition::Op)),
                "dtype" if names.any_op && value.is_map() => all(value, ops, any_slot),
                "not" => {
                    Ok(Condition::Not(Box::new(any(value, |node| Self::read_when(node, names).map(Condition::All))?)))
                }
                _ => problem_condition(key, value, ops),
            }
        };
        node.entries()?.iter().map(condition).collect::<Read<_>>().map(Self)
    }

    /// One or more outputs of the ops that `when` can reach.
    pub fn read_outputs(node: &Node, when: Option<&Node>, names: &Vocabulary) -> Read<Self> {
        let ops = reached_ops(when, names)?;
        let output = |node: &Node| names.of_op(node, "output", outputs(&ops)).map(SettingCondition::Output);
        Ok(Self(vec![any(node, |node| output(node).map(Condition::Setting))?]))
    }

    /// An entry of `exclude`, whose keys may be the op's own parameters, dimensions and dtype keys.
    pub fn read_exclusion(node: &Node, op: &'static dyn Op) -> Read<Self> {
        let condition = |(key, value): &(Node, Node)| match key.text()? {
            name if op.has_param(name) => param(key, value, &[op]),
            name if op.dims().contains(&name) => dim(key, value, &[op]),
            name if op.has_slot(name) => slot(key, value, &[op]),
            _ => problem_condition(key, value, &[op]),
        };
        let own = op
            .params()
            .map(|param| param.name)
            .chain(op.dims().iter().copied())
            .chain(op.slots().iter().map(|slot| slot.name));
        node.fields(&own.chain(["dtype", "shape", "params", "fill", "layout", "mode"]).collect::<Vec<_>>())?;
        node.entries()?.iter().map(condition).collect::<Read<_>>().map(Self)
    }
}

/// The ops that a selector can reach, in which its parameters, outputs and the like are looked up.
fn reached_ops(when: Option<&Node>, names: &Vocabulary) -> Read<Vec<&'static dyn Op>> {
    let globs = when
        .and_then(|when| when.get("op"))
        .map(|op| op.each(|node| names.of_op(node, "op", ops::all().into_iter().map(|op| op.name()).chain([COMMAND]))))
        .transpose()?;
    let reached = |op: &&dyn Op| globs.iter().flatten().any(|glob| glob.matches(op.name()));
    let reached: Vec<_> = ops::all().into_iter().filter(reached).collect();
    Ok(if reached.is_empty() { ops::all() } else { reached })
}

fn any(node: &Node, read: impl FnMut(&Node) -> Read<Condition>) -> Read<Condition> {
    node.each(read).map(Condition::Any)
}

type KeyedReader = fn(&Node, &Node, &[&'static dyn Op]) -> Read<Condition>;

fn all(node: &Node, ops: &[&'static dyn Op], read: KeyedReader) -> Read<Condition> {
    let conditions = node.entries()?.iter().map(|(key, value)| read(key, value, ops));
    Ok(Condition::All(Selector(conditions.collect::<Read<_>>()?)))
}

fn problem_condition(key: &Node, value: &Node, ops: &[&'static dyn Op]) -> Read<Condition> {
    any(value, |node| match key.text()? {
        "dtype" if node.is_map() => all(node, ops, slot),
        "dtype" => Ok(Condition::Dtype(None, node.parse()?)),
        "shape" if node.is_map() => all(node, ops, dim),
        "shape" => node.parse().map(Condition::Shape),
        "params" => all(node, ops, param),
        "fill" => node.parse().map(Condition::Fill),
        "layout" => node.parse().map(Condition::Layout),
        "mode" => node.parse().map(Condition::Mode),
        other => Err(key.error(UnknownName::new("key", other, KEYS))),
    })
}

/// A glob, or one of the `valid` names.
fn known<S: AsRef<str>>(node: &Node, what: &str, valid: impl IntoIterator<Item = S>) -> Read<Glob> {
    check_known(node, node.parse()?, what, valid)
}

fn check_known<S: AsRef<str>>(node: &Node, glob: Glob, what: &str, valid: impl IntoIterator<Item = S>) -> Read<Glob> {
    let valid: BTreeSet<String> = valid.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if glob.is_literal() && !valid.contains(glob.as_str()) {
        return Err(node.error(UnknownName::new(what, glob.as_str(), valid)));
    }
    Ok(glob)
}

fn exactly<'a>(key: &Node, what: &str, valid: impl Iterator<Item = &'a str>) -> Read<String> {
    let (name, valid) = (key.text()?, valid.collect::<BTreeSet<_>>());
    if valid.contains(name) { Ok(name.to_owned()) } else { Err(key.error(UnknownName::new(what, name, valid))) }
}

fn arch(node: &Node, names: &Vocabulary) -> Read<SettingCondition> {
    if is_comparison(node.text()?) || node.text()?.is_empty() {
        return node.parse().map(SettingCondition::ArchWithin);
    }
    let glob = node.read(|text| canonical_name(text).parse())?;
    check_known(node, glob, "arch", &names.archs).map(SettingCondition::Arch)
}

fn outputs(ops: &[&'static dyn Op]) -> impl Iterator<Item = &'static str> {
    ops.iter().flat_map(|op| op.outputs().iter().copied())
}

fn slot(key: &Node, value: &Node, ops: &[&'static dyn Op]) -> Read<Condition> {
    exactly(key, "dtype key", ops.iter().flat_map(|op| op.slots()).map(|slot| slot.name))?;
    any_slot(key, value, ops)
}

fn any_slot(key: &Node, value: &Node, _: &[&'static dyn Op]) -> Read<Condition> {
    let name = key.text()?.to_owned();
    any(value, |node| Ok(Condition::Dtype(Some(name.clone()), node.parse()?)))
}

fn dim(key: &Node, value: &Node, ops: &[&'static dyn Op]) -> Read<Condition> {
    let name = exactly(key, "dimension", ops.iter().flat_map(|op| op.dims().iter().copied()))?;
    any(value, |node| match node.text()?.strip_prefix('%').map(str::parse) {
        Some(Ok(factor)) => Ok(Condition::DimMultiple(name.clone(), factor)),
        Some(Err(_)) => Err(node.error("expected a whole number from 1 after the `%`")),
        None => {
            let other = node.text()?.strip_prefix('>');
            match ops.iter().flat_map(|op| op.dims()).find(|&&dim| Some(dim) == other) {
                Some(other) => Ok(Condition::DimAbove(name.clone(), other)),
                None => Ok(Condition::Dim(name.clone(), node.parse()?)),
            }
        }
    })
}

fn param(key: &Node, value: &Node, ops: &[&'static dyn Op]) -> Read<Condition> {
    let params = || ops.iter().flat_map(|op| op.params());
    let name = exactly(key, "parameter", params().map(|param| param.name))?;
    any(value, |node| {
        if is_comparison(node.text()?) {
            return Ok(Condition::ParamWithin(name.clone(), node.parse()?));
        }
        if node.text()?.contains('*') {
            return Ok(Condition::ParamLike(name.clone(), node.parse()?));
        }
        // Ops may differ in the values that a parameter of this name takes.
        let readings =
            |text: &str| params().filter(|param| param.name == name).map(|param| param.parse(text)).reduce(Result::or);
        Ok(Condition::ParamIs(name.clone(), node.read(|text| readings(text).expect("the name is known"))?))
    })
}
