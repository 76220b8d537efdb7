//! A problem or a command test on one arch and backend. Its id is the problem's, or `command/name`, then
//! `/arch/backend`.

use std::sync::Arc;

use anyhow::{Context, Result};
use te_check_references::{Fp8Flavour, Mode, Problem};
use te_check_reports::{self as reports, COMMAND};

use super::Target;
use crate::suite::{CommandTest, Glob, Scope, Test};

#[derive(Clone)]
pub enum Work {
    /// As the suite states it. [`Case::pinned`] is what runs.
    Problem(Arc<Problem>),
    Command(Arc<CommandTest>),
}

#[derive(Clone)]
pub struct Case {
    pub id: String,
    pub work: Work,
    pub target: Arc<Target>,
    pub origin: Arc<Origin>,
}

/// The tests that plan a problem, lowest level first. A problem named by its id alone may have none.
#[derive(Clone)]
pub struct Origin {
    pub suites: Vec<String>,
    pub tests: Vec<String>,
    pub level: Option<u32>,
    pub scope: Scope,
}

impl Default for Origin {
    fn default() -> Self {
        Self { suites: Vec::new(), tests: Vec::new(), level: None, scope: Scope::SingleGpu }
    }
}

impl Origin {
    pub(super) fn of(test: &Test) -> Self {
        let (suites, tests) = (vec![test.suite.clone()], test.name.iter().cloned().collect());
        Self { suites, tests, level: Some(test.level), scope: test.scope }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        for (mine, theirs) in [(&mut self.suites, &other.suites), (&mut self.tests, &other.tests)] {
            let new: Vec<_> = theirs.iter().filter(|name| !mine.contains(name)).cloned().collect();
            mine.extend(new);
        }
    }
}

/// What an id names.
pub(super) enum Named<'a> {
    Problem(Problem),
    Command(&'a str),
}

/// The work, the arch and the backend.
pub(super) fn parse_id(id: &str) -> Result<(Named<'_>, &str, &str)> {
    if let [COMMAND, name, arch, backend] = id.split('/').collect::<Vec<_>>()[..] {
        return Ok((Named::Command(name), arch, backend));
    }
    let shape = "expected op/dtypes/shape[/params]/fill/s<seed>/arch/backend, as `te-check list` prints it";
    let parts = id.rsplit_once('/').and_then(|(rest, backend)| Some((rest.rsplit_once('/')?, backend)));
    let ((problem, arch), backend) =
        parts.filter(|((problem, _), _)| problem.matches('/').count() >= 4).context(shape)?;
    Ok((Named::Problem(problem.parse()?), arch, backend))
}

impl Case {
    pub(super) fn new(work: &Work, target: &Arc<Target>, origin: &Arc<Origin>) -> Self {
        let (arch, backend) = (target.arch_name(), target.backend.name());
        let id = match work {
            Work::Problem(problem) => format!("{problem}/{arch}/{backend}"),
            Work::Command(command) => format!("{COMMAND}/{}/{arch}/{backend}", command.name),
        };
        Self { id, work: work.clone(), target: target.clone(), origin: origin.clone() }
    }

    /// Another problem on the same target, under the rules of the same tests.
    pub fn posing(&self, problem: Problem) -> Self {
        Self::new(&Work::Problem(Arc::new(problem)), &self.target, &self.origin)
    }

    /// The problem as its id states it. A command test has none.
    pub fn stated(&self) -> Option<&Problem> {
        let Work::Problem(problem) = &self.work else { return None };
        Some(problem)
    }

    /// The problem with this arch's FP8 flavour.
    pub fn pinned(&self) -> Option<Problem> {
        Some(self.stated()?.pinned(self.target.arch().fp8))
    }

    /// Whether nothing else may run on the machine meanwhile.
    pub fn is_exclusive(&self) -> bool {
        self.origin.scope == Scope::MultiGpu
            || match &self.work {
                Work::Command(command) => command.exclusive,
                Work::Problem(problem) => problem.mode == Mode::Huge,
            }
    }

    /// Whether it matches the id, the op, a test's or suite's name, or the tag.
    pub fn matches(&self, filter: &Glob) -> bool {
        let (op, stems) = match &self.work {
            Work::Problem(problem) => (problem.op.name(), &self.origin.suites[..]),
            Work::Command(command) => (COMMAND, std::slice::from_ref(&command.name)),
        };
        let names = [&self.id].into_iter().chain(&self.origin.tests).chain(&self.origin.suites).chain(stems);
        names.map(String::as_str).chain([op]).any(|name| filter.matches(name))
            || stems.iter().any(|stem| filter.matches(&format!("{stem}.{}", self.target.backend.name())))
    }

    pub fn describe(&self) -> reports::Case {
        let work = match &self.work {
            Work::Problem(problem) => describe_problem(problem, self.target.arch().fp8),
            Work::Command(command) => {
                reports::Case { op: COMMAND.to_owned(), command: command.arguments.clone(), ..Default::default() }
            }
        };
        reports::Case {
            id: self.id.clone(),
            arch: self.target.arch_name().to_owned(),
            backend: self.target.backend.name().to_owned(),
            execution: self.target.execution(),
            suite: self.origin.suites.first().cloned(),
            test: self.origin.tests.first().cloned(),
            level: self.origin.level,
            scope: self.origin.scope.to_string(),
            ..work
        }
    }
}

/// The fields of a case that its problem decides.
pub fn describe_problem(problem: &Problem, flavour: Fp8Flavour) -> reports::Case {
    reports::Case {
        op: problem.op.name().to_owned(),
        dtype: problem.dtype_label(),
        dtypes: problem.dtypes().map(|(slot, dtype)| (slot.to_owned(), dtype.resolve(flavour).to_string())).collect(),
        shape: problem.dims().map(|(dim, size)| (dim.to_owned(), size.into())).collect(),
        params: problem.params().map(|(param, value)| (param.name.to_owned(), value.to_json())).collect(),
        fill: problem.fill.to_string(),
        layout: problem.layout.to_string(),
        mode: problem.mode.to_string(),
        seed: problem.seed,
        ..Default::default()
    }
}
