//! `when` and `exclude`: conditions on a case, all of which must hold. A list means any of its items.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use te_check_references::names::UnknownName;
use te_check_references::{DtypeChoice, Fill, Layout, Mode, Op, Problem, Value, ops};
use te_check_reports::COMMAND;

use super::node::{Node, Read};
use super::pattern::{Bounds, Generation, Glob, Version, is_comparison};
use super::test::Scope;
use crate::arch::canonical_name;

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

/// The names that a selector may use, beyond those of the ops.
#[derive(Default)]
pub struct Vocabulary {
    pub archs: BTreeSet<String>,
    pub backends: BTreeSet<String>,
    pub tests: BTreeSet<String>,
}

/// Where and how a problem is run.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub arch: &'a str,
    /// The backend's name, then those of the backends that it is based on.
    pub backends: &'a [String],
    pub backend_version: &'a str,
    /// Which of its implementations a library took, once it has run. Several are joined by `, `.
    pub path: Option<&'a str>,
    /// The names of the tests that plan the case.
    pub tests: &'a [String],
    pub scope: Scope,
    pub run_level: u32,
    /// The output that is being judged, or that failed.
    pub output: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Selector(Vec<Condition>);

#[derive(Debug)]
enum Condition {
    Any(Vec<Condition>),
    All(Selector),
    Not(Box<Condition>),
    Op(Glob),
    /// In the named slot, or in any.
    Dtype(Option<String>, DtypeChoice),
    Dim(String, Bounds<f64>),
    DimMultiple(String, NonZeroUsize),
    /// The first is the larger.
    DimAbove(String, &'static str),
    Shape(Glob),
    ParamIs(String, Value),
    ParamWithin(String, Bounds<f64>),
    ParamLike(String, Glob),
    Fill(Fill),
    Layout(Layout),
    Mode(Mode),
    Setting(SettingCondition),
}

#[derive(Debug)]
enum SettingCondition {
    Arch(Glob),
    ArchWithin(Bounds<Generation>),
    Backend(Glob),
    BackendVersion(Bounds<Version>),
    Path(Glob),
    Test(Glob),
    Output(Glob),
    Scope(Scope),
    RunLevel(Bounds<f64>),
}

impl Selector {
    /// With no `setting`, only conditions on the problem can hold. A command test has no `problem`.
    pub fn matches(&self, problem: Option<&Problem>, setting: Option<&Setting>) -> bool {
        self.0.iter().all(|condition| condition.holds(problem, setting))
    }

    /// Whether it matches for some version and path of the backend and some level of the run. With no `setting`, for some setting.
    pub fn may_match(&self, problem: Option<&Problem>, setting: Option<&Setting>) -> bool {
        self.0.iter().all(|condition| condition.may_be(true, problem, setting))
    }

    pub fn names_a_path(&self) -> bool {
        fn names(condition: &Condition) -> bool {
            match condition {
                Condition::Any(parts) | Condition::All(Selector(parts)) => parts.iter().any(names),
                Condition::Not(condition) => names(condition),
                other => matches!(other, Condition::Setting(SettingCondition::Path(_))),
            }
        }
        self.0.iter().any(names)
    }

    /// Narrows this to the arch of that name.
    pub fn on_arch(mut self, arch: &str) -> Self {
        self.0.push(Condition::Setting(SettingCondition::Arch(arch.parse().expect("a word is a glob"))));
        self
    }

    pub fn read_when(node: &Node, names: &Vocabulary) -> Read<Self> {
        node.fields(KEYS)?;
        // Parameters and the like are looked up in the ops that this selector can reach.
        let globs = node
            .get("op")
            .map(|op| op.each(|node| known(node, "op", ops::ALL.iter().map(|op| op.name).chain([COMMAND]))))
            .transpose()?;
        let reached = |op: &&Op| globs.iter().flatten().any(|glob| glob.matches(op.name));
        let reached: Vec<_> = ops::ALL.iter().copied().filter(reached).collect();
        let ops = if reached.is_empty() { ops::ALL } else { &reached };

        let condition = |(key, value): &(Node, Node)| {
            let setting =
                |read: &dyn Fn(&Node) -> Read<SettingCondition>| any(value, |node| read(node).map(Condition::Setting));
            match key.text()? {
                "arch" => setting(&|node| arch(node, names)),
                "backend" => setting(&|node| known(node, "backend", &names.backends).map(SettingCondition::Backend)),
                "backend_version" => setting(&|node| node.parse().map(SettingCondition::BackendVersion)),
                "path" => setting(&|node| node.parse().map(SettingCondition::Path)),
                "test" => setting(&|node| known(node, "test", &names.tests).map(SettingCondition::Test)),
                "output" => setting(&|node| known(node, "output", outputs(ops)).map(SettingCondition::Output)),
                "scope" => setting(&|node| node.parse().map(SettingCondition::Scope)),
                "run_level" => setting(&|node| node.parse().map(SettingCondition::RunLevel)),
                "op" => any(value, |node| node.parse().map(Condition::Op)),
                "not" => {
                    Ok(Condition::Not(Box::new(any(value, |node| Self::read_when(node, names).map(Condition::All))?)))
                }
                _ => problem_condition(key, value, ops),
            }
        };
        node.entries()?.iter().map(condition).collect::<Read<_>>().map(Self)
    }

    /// An entry of `exclude`, whose keys may be the op's own parameters, dimensions and dtype keys.
    pub fn read_exclusion(node: &Node, op: &'static Op) -> Read<Self> {
        let condition = |(key, value): &(Node, Node)| match key.text()? {
            name if op.has_param(name) => param(key, value, &[op]),
            name if op.dims.contains(&name) => dim(key, value, &[op]),
            name if op.has_slot(name) => slot(key, value, &[op]),
            _ => problem_condition(key, value, &[op]),
        };
        let own = op
            .params()
            .map(|param| param.name)
            .chain(op.dims.iter().copied())
            .chain(op.slots.iter().map(|slot| slot.name));
        node.fields(&own.chain(["dtype", "shape", "params", "fill", "layout", "mode"]).collect::<Vec<_>>())?;
        node.entries()?.iter().map(condition).collect::<Read<_>>().map(Self)
    }
}

fn any(node: &Node, read: impl FnMut(&Node) -> Read<Condition>) -> Read<Condition> {
    node.each(read).map(Condition::Any)
}

type KeyedReader = fn(&Node, &Node, &[&'static Op]) -> Read<Condition>;

fn all(node: &Node, ops: &[&'static Op], read: KeyedReader) -> Read<Condition> {
    let conditions = node.entries()?.iter().map(|(key, value)| read(key, value, ops));
    Ok(Condition::All(Selector(conditions.collect::<Read<_>>()?)))
}

fn problem_condition(key: &Node, value: &Node, ops: &[&'static Op]) -> Read<Condition> {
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

fn outputs(ops: &[&'static Op]) -> impl Iterator<Item = &'static str> {
    ops.iter().flat_map(|op| op.outputs.iter().copied())
}

fn slot(key: &Node, value: &Node, ops: &[&'static Op]) -> Read<Condition> {
    let name = exactly(key, "dtype key", ops.iter().flat_map(|op| op.slots).map(|slot| slot.name))?;
    any(value, |node| Ok(Condition::Dtype(Some(name.clone()), node.parse()?)))
}

fn dim(key: &Node, value: &Node, ops: &[&'static Op]) -> Read<Condition> {
    let name = exactly(key, "dimension", ops.iter().flat_map(|op| op.dims.iter().copied()))?;
    any(value, |node| match node.text()?.strip_prefix('%').map(str::parse) {
        Some(Ok(factor)) => Ok(Condition::DimMultiple(name.clone(), factor)),
        Some(Err(_)) => Err(node.error("expected a whole number from 1 after the `%`")),
        None => {
            let other = node.text()?.strip_prefix('>');
            match ops.iter().flat_map(|op| op.dims).find(|&&dim| Some(dim) == other) {
                Some(other) => Ok(Condition::DimAbove(name.clone(), other)),
                None => Ok(Condition::Dim(name.clone(), node.parse()?)),
            }
        }
    })
}

fn param(key: &Node, value: &Node, ops: &[&'static Op]) -> Read<Condition> {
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

impl Condition {
    fn holds(&self, problem: Option<&Problem>, setting: Option<&Setting>) -> bool {
        match self {
            Self::Any(conditions) => conditions.iter().any(|condition| condition.holds(problem, setting)),
            Self::All(selector) => selector.matches(problem, setting),
            Self::Not(condition) => !condition.holds(problem, setting),
            Self::Op(glob) => glob.matches(problem.map_or(COMMAND, |problem| problem.op.name)),
            Self::Setting(condition) => setting.is_some_and(|setting| condition.holds(setting)),
            _ => problem.is_some_and(|problem| self.holds_for(problem)),
        }
    }

    /// Whether it can come out as `wanted`, with what [`Selector::may_match`] leaves open.
    fn may_be(&self, wanted: bool, problem: Option<&Problem>, setting: Option<&Setting>) -> bool {
        let may = |condition: &Self| condition.may_be(wanted, problem, setting);
        match (self, wanted) {
            (Self::Any(parts), true) | (Self::All(Selector(parts)), false) => parts.iter().any(may),
            (Self::Any(parts), false) | (Self::All(Selector(parts)), true) => parts.iter().all(may),
            (Self::Not(condition), _) => condition.may_be(!wanted, problem, setting),
            (Self::Setting(SettingCondition::BackendVersion(_) | SettingCondition::RunLevel(_)), _) => true,
            (Self::Setting(SettingCondition::Path(_)), _) => true,
            (Self::Setting(_), _) if setting.is_none() => true,
            _ => self.holds(problem, setting) == wanted,
        }
    }

    /// The conditions that only a problem can meet.
    fn holds_for(&self, problem: &Problem) -> bool {
        let param = |name: &str| problem.params().find(|(param, _)| param.name == name).map(|(_, value)| value);
        match self {
            Self::Dtype(slot, wanted) => problem.dtypes().any(|(name, dtype)| {
                let covered = matches!(dtype, DtypeChoice::Pinned(pinned) if wanted.covers(pinned));
                slot.as_ref().is_none_or(|slot| slot == name) && (dtype == *wanted || covered)
            }),
            Self::Dim(name, bounds) => problem.dims().any(|(dim, size)| dim == name && bounds.hold_for(&(size as f64))),
            Self::DimMultiple(name, factor) => problem.dims().any(|(dim, size)| dim == name && size % *factor == 0),
            Self::DimAbove(name, other) => {
                let size = |name: &str| problem.dims().find(|&(dim, _)| dim == name).map(|(_, size)| size);
                size(name).zip(size(other)).is_some_and(|(size, other)| size > other)
            }
            Self::Shape(glob) => glob.matches(&problem.shape_label()),
            Self::ParamIs(name, value) => param(name) == Some(*value),
            Self::ParamWithin(name, bounds) => param(name).and_then(Value::number).is_some_and(|x| bounds.hold_for(&x)),
            Self::ParamLike(name, glob) => param(name).is_some_and(|value| glob.matches(&value.to_string())),
            Self::Fill(fill) => problem.fill == *fill,
            Self::Layout(layout) => problem.layout == *layout,
            Self::Mode(mode) => problem.mode == *mode,
            Self::Any(_) | Self::All(_) | Self::Not(_) | Self::Op(_) | Self::Setting(_) => false,
        }
    }
}

impl SettingCondition {
    fn holds(&self, setting: &Setting) -> bool {
        match self {
            Self::Arch(glob) => glob.matches(setting.arch),
            Self::ArchWithin(bounds) => setting.arch.parse().is_ok_and(|arch| bounds.hold_for(&arch)),
            Self::Backend(glob) => setting.backends.iter().any(|name| glob.matches(name)),
            Self::BackendVersion(bounds) => {
                setting.backend_version.parse().is_ok_and(|version| bounds.hold_for(&version))
            }
            Self::Path(glob) => setting.path.is_some_and(|paths| paths.split(", ").any(|path| glob.matches(path))),
            Self::Test(glob) => setting.tests.iter().any(|name| glob.matches(name)),
            Self::Output(glob) => setting.output.is_some_and(|output| glob.matches(output)),
            Self::Scope(scope) => setting.scope == *scope,
            Self::RunLevel(bounds) => bounds.hold_for(&setting.run_level.into()),
        }
    }
}
