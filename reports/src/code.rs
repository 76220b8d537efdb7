//! The code that a run tested, and whether two runs tested the same.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Gap, GapKind};

/// One file, Python package or set of kernel sources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Code {
    /// The same on every machine, such as the name of a Python module.
    pub name: String,
    pub hash: String,
    /// Where it was on the machine that ran it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// It was compiled or installed for one type of machine, so another arch or runner may have a different one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub built: bool,
}

/// The code behind one arch and backend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tested {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    pub arch: String,
    pub backend: String,
    pub code: BTreeSet<Code>,
}

impl Tested {
    pub fn has_target_of(&self, other: &Self) -> bool {
        let same_runner = self.runner == other.runner || self.runner.is_none() || other.runner.is_none();
        same_runner && (&self.arch, &self.backend) == (&other.arch, &other.backend)
    }

    fn by_name(&self) -> BTreeMap<&str, Vec<&Code>> {
        let mut named = BTreeMap::<_, Vec<_>>::new();
        self.code.iter().for_each(|code| named.entry(code.name.as_str()).or_default().push(code));
        named
    }

    /// The names of the code that both have, and that should be the same in both but is not.
    ///
    /// Source files must agree everywhere, unless two backends each have a file of their own under one name.
    fn differences<'a>(&'a self, other: &Self) -> Vec<&'a str> {
        let theirs = other.by_name();
        let must_agree = |a: &Code, b: &Code| {
            self.has_target_of(other) || (!a.built && !b.built && (self.backend == other.backend || a.path == b.path))
        };
        // A name may stand for several files, of which one run loaded more than the other.
        let has_all = |all: &[&Code], some: &[&Code]| some.iter().all(|a| all.iter().any(|b| a.hash == b.hash));
        let differs = |ours: &[&Code], theirs: &[&Code]| {
            must_agree(ours[0], theirs[0]) && !has_all(ours, theirs) && !has_all(theirs, ours)
        };
        let ours = self.by_name().into_iter();
        ours.filter(|(name, ours)| theirs.get(name).is_some_and(|theirs| differs(ours, theirs)))
            .map(|(name, _)| name)
            .collect()
    }

    /// The names of the code that was loaded twice from one place, with different contents.
    fn changed_meanwhile(&self) -> Vec<&str> {
        let changed = |all: &[&Code]| all.iter().any(|a| all.iter().any(|b| a.path == b.path && a.hash != b.hash));
        self.by_name().into_iter().filter(|(_, all)| changed(all)).map(|(name, _)| name).collect()
    }
}

/// The names of the code in which two runs differ.
pub fn differences<'a>(one: &'a [Tested], other: &[Tested]) -> BTreeSet<&'a str> {
    one.iter().flat_map(|one| other.iter().flat_map(move |other| one.differences(other))).collect()
}

/// A gap if a worker that started later, as after a crash, loaded other code than the first did.
pub fn changed_during_run(tested: &[Tested]) -> Option<Gap> {
    let names = listed(tested.iter().flat_map(Tested::changed_meanwhile));
    let message =
        format!("the code of {names} changed during the run, so its cases tested different code; run it again");
    (!names.is_empty()).then_some(Gap { kind: GapKind::Code, message })
}

/// Such as "`a.py`, `kern` and 3 more".
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_NAMED: usize = 8;
    let names: BTreeSet<_> = names.into_iter().collect();
    let named: Vec<_> = names.iter().take(MOST_NAMED).map(|name| format!("`{name}`")).collect();
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
