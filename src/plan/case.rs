//! A problem on one arch and backend. Its id is the problem's, then `/arch/backend`.

use std::sync::Arc;

use anyhow::{Context, Result};
use te_check_references::Problem;
use te_check_reports as reports;

use super::Target;
use crate::suite::{Scope, Test};

#[derive(Clone)]
pub struct Case {
    pub id: String,
    /// As the suite states it. [`Self::pinned`] is what runs.
    pub problem: Arc<Problem>,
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

/// The problem, the arch and the backend.
pub(super) fn parse_id(id: &str) -> Result<(Problem, &str, &str)> {
    let shape = "expected op/dtypes/shape[/params]/fill/s<seed>/arch/backend, as `te-check list` prints it";
    let parts = id.rsplit_once('/').and_then(|(rest, backend)| Some((rest.rsplit_once('/')?, backend)));
    let ((problem, arch), backend) =
        parts.filter(|((problem, _), _)| problem.matches('/').count() >= 4).context(shape)?;
    Ok((problem.parse()?, arch, backend))
}

impl Case {
    pub(super) fn new(problem: &Arc<Problem>, target: &Arc<Target>, origin: &Arc<Origin>) -> Self {
        let id = format!("{problem}/{}/{}", target.arch.name(), target.backend.name());
        Self { id, problem: problem.clone(), target: target.clone(), origin: origin.clone() }
    }

    /// The problem with this arch's FP8 flavour.
    pub fn pinned(&self) -> Problem {
        self.problem.pinned(self.target.arch.fp8)
    }

    /// What a filter is matched against.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        [&self.id, self.problem.op.name]
            .into_iter()
            .chain(self.origin.tests.iter().chain(&self.origin.suites).map(String::as_str))
    }

    pub fn describe(&self) -> reports::Case {
        let (problem, target) = (&self.problem, &self.target);
        let dtypes =
            problem.dtypes().map(|(slot, dtype)| (slot.to_owned(), dtype.resolve(target.arch.fp8).to_string()));
        reports::Case {
            id: self.id.clone(),
            op: problem.op.name.to_owned(),
            arch: target.arch.name().to_owned(),
            backend: target.backend.name().to_owned(),
            dtype: problem.dtype_label(),
            dtypes: dtypes.collect(),
            shape: problem.dims().map(|(dim, size)| (dim.to_owned(), size.into())).collect(),
            params: problem.params().map(|(param, value)| (param.name.to_owned(), value.to_json())).collect(),
            fill: problem.fill.to_string(),
            layout: problem.layout.to_string(),
            seed: problem.seed,
            execution: target.backend.engine.execution(),
            suite: self.origin.suites.first().cloned(),
            test: self.origin.tests.first().cloned(),
            level: self.origin.level,
            scope: self.origin.scope.to_string(),
        }
    }
}
