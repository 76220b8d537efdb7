//! From a selection to the cases that it names.

mod case;
mod targets;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use te_check_references::{DtypeChoice, Problem};

pub use self::case::{Case, Origin};
use self::targets::Targets;
pub use self::targets::{Presence, Target};
use crate::suite::{Backends, Glob, Suites, Test};

/// The level of a run that names none.
const EVERY_LEVEL: u32 = 99;
const MOST_CASES: usize = 2_000_000;

/// What the command line asks for. An empty list does not narrow anything.
#[derive(Default)]
pub struct Selection {
    pub level: Option<u32>,
    pub filters: Vec<Glob>,
    pub ids: Vec<String>,
    pub archs: Vec<String>,
    pub backends: Vec<String>,
    pub dtypes: Vec<DtypeChoice>,
    pub seed: Option<u64>,
}

pub struct Plan {
    /// The cases of one problem stand together.
    pub cases: Vec<Case>,
    /// Those that have a case.
    pub targets: Vec<Arc<Target>>,
    /// No GPU driver was found, so the run fell back to emulation.
    pub fell_back: bool,
}

impl Selection {
    pub fn run_level(&self) -> u32 {
        self.level.unwrap_or(EVERY_LEVEL)
    }

    /// Fails if it selects no case.
    pub fn plan(&self, suites: &Suites, presence: Presence) -> Result<Plan> {
        let mut targets = Targets::new(suites, presence);
        let origins = origins(suites);
        let candidates = if self.ids.is_empty() {
            self.cases_of_tests(suites, &origins, &targets.resolve(&self.archs, &self.backends)?)?
        } else {
            self.cases_of_ids(&origins, &mut targets)?
        };
        let cases = self.narrow(candidates)?;
        let used = cases.iter().map(|case| &case.target).unique_by(|target| Arc::as_ptr(target)).cloned().collect();
        Ok(Plan { cases, targets: used, fell_back: targets.fell_back })
    }

    fn cases_of_tests(&self, suites: &Suites, origins: &Origins, targets: &[Arc<Target>]) -> Result<Vec<Case>> {
        let takes = |test: &Test, target: &Target| match &test.backends {
            Backends::All => true,
            Backends::Default => target.backend == targets[0].backend,
            Backends::Named(names) => target.backend.names.iter().any(|name| names.contains(name)),
        };
        // For each problem, in order of first appearance, whether each target has it.
        let (mut problems, mut positions) = (Vec::<(&Problem, Vec<bool>)>::new(), HashMap::new());
        for test in suites.tests.iter().filter(|test| test.level <= self.run_level()) {
            for problem in &test.problems {
                let position = *positions.entry(problem).or_insert_with(|| {
                    problems.push((problem, vec![false; targets.len()]));
                    problems.len() - 1
                });
                problems[position].1.iter_mut().zip(targets).for_each(|(taken, target)| *taken |= takes(test, target));
            }
        }
        ensure!(
            !problems.is_empty(),
            "no case selected: the suites have no test at level {} or below",
            self.run_level()
        );
        ensure!(problems.len() * targets.len() <= MOST_CASES, "the selection has more than {MOST_CASES} cases");

        let mut cases = Vec::new();
        for (problem, taken) in problems {
            let seeded = Arc::new(problem.with_seed(self.seed.unwrap_or_default()));
            let targets = targets.iter().zip(taken).filter(|(_, taken)| *taken);
            cases.extend(targets.map(|(target, _)| Case::new(&seeded, target, &origins[problem])));
        }
        ensure!(!cases.is_empty(), "no case selected: each test's `backends` leaves out those of this run");
        Ok(cases)
    }

    /// An id needs no suite. `--arch`, `--backend` and `--seed` replace those parts of it.
    fn cases_of_ids(&self, origins: &Origins, targets: &mut Targets) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        for id in &self.ids {
            let (problem, arch, backend) = case::parse_id(id).with_context(|| format!("bad case id `{id}`"))?;
            let or_own =
                |given: &[String], own: &str| if given.is_empty() { vec![own.to_owned()] } else { given.to_vec() };
            let origin = origins.get(&problem.with_seed(0)).cloned().unwrap_or_default();
            let problem = Arc::new(problem.with_seed(self.seed.unwrap_or(problem.seed)));
            let targets = targets.resolve(&or_own(&self.archs, arch), &or_own(&self.backends, backend))?;
            cases.extend(targets.iter().map(|target| Case::new(&problem, target, &origin)));
        }
        Ok(cases.into_iter().unique_by(|case| case.id.clone()).collect())
    }

    fn narrow(&self, mut cases: Vec<Case>) -> Result<Vec<Case>> {
        let (total, example) = (cases.len(), cases[0].id.clone());
        if !self.filters.is_empty() {
            cases.retain(|case| case.names().any(|name| self.filters.iter().any(|filter| filter.matches(name))));
            if cases.is_empty() {
                let filters = self.filters.iter().map(|filter| format!("`{}`", filter.as_str())).join(", ");
                bail!(
                    "no case selected: --filter {filters} matches none of {total} cases. A filter is a glob that must \
                     match a whole op, test name, suite name or id, such as {example}"
                );
            }
        }
        if !self.dtypes.is_empty() {
            cases.retain(|case| {
                let mut dtypes = case.problem.dtypes().map(|(_, dtype)| dtype.resolve(case.target.arch.fp8));
                dtypes.any(|dtype| self.dtypes.iter().any(|wanted| wanted.covers(dtype)))
            });
            ensure!(!cases.is_empty(), "no case selected: none has --dtype {}", self.dtypes.iter().join(","));
        }
        Ok(cases)
    }
}

type Origins<'a> = HashMap<&'a Problem, Arc<Origin>>;

/// Taken from all tests, so that a case gets the same policies however it was selected.
fn origins(suites: &Suites) -> Origins<'_> {
    let mut origins = Origins::new();
    for test in suites.tests.iter().sorted_by_key(|test| test.level) {
        let own = Arc::new(Origin::of(test));
        for problem in &test.problems {
            origins.entry(problem).and_modify(|known| Arc::make_mut(known).absorb(&own)).or_insert_with(|| own.clone());
        }
    }
    origins
}
