//! `when` and `exclude`: conditions on a case, all of which must hold. A list means any of its items.

mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use te_check_references::{DtypeChoice, Fill, Layout, Mode, Op, Problem, Value};
use te_check_reports::COMMAND;

use super::pattern::{Bounds, Generation, Glob, Version};
use super::scope::Scope;

/// The names that a selector may use, beyond those of the ops.
#[derive(Default)]
pub struct Vocabulary {
    pub archs: BTreeSet<String>,
    pub backends: BTreeSet<String>,
    pub tests: BTreeSet<String>,
    /// Rules may name ops, outputs and dtype keys that no registered op has, because formulas in case files have them.
    pub any_op: bool,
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

    /// Whether it matches for some version and path of the backend and some level of the run. With no `setting`, for
    /// some setting.
    pub fn may_match(&self, problem: Option<&Problem>, setting: Option<&Setting>) -> bool {
        self.0.iter().all(|condition| condition.may_be(true, problem, setting))
    }

    /// Whether it can match some problem of this op, as far as its conditions on the op's name say.
    pub fn may_select(&self, op: &dyn Op) -> bool {
        fn may_be(condition: &Condition, wanted: bool, op: &str) -> bool {
            let may = |part: &Condition| may_be(part, wanted, op);
            match (condition, wanted) {
                (Condition::Any(parts), true) | (Condition::All(Selector(parts)), false) => parts.iter().any(may),
                (Condition::Any(parts), false) | (Condition::All(Selector(parts)), true) => parts.iter().all(may),
                (Condition::Not(condition), _) => may_be(condition, !wanted, op),
                (Condition::Op(glob), _) => glob.matches(op) == wanted,
                _ => true,
            }
        }
        self.0.iter().all(|condition| may_be(condition, true, op.name()))
    }

    /// Whether it has the key `op`, other than under `not` or as `*`.
    pub fn names_ops(&self) -> bool {
        fn names(condition: &Condition) -> bool {
            match condition {
                Condition::Any(parts) => parts.iter().any(names),
                other => matches!(other, Condition::Op(glob) if !glob.matches("")),
            }
        }
        self.0.iter().any(names)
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
}

impl Condition {
    fn holds(&self, problem: Option<&Problem>, setting: Option<&Setting>) -> bool {
        match self {
            Self::Any(conditions) => conditions.iter().any(|condition| condition.holds(problem, setting)),
            Self::All(selector) => selector.matches(problem, setting),
            Self::Not(condition) => !condition.holds(problem, setting),
            Self::Op(glob) => glob.matches(problem.map_or(COMMAND, |problem| problem.op.name())),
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
