//! From a selection to the cases that it names.

mod case;
pub mod cost;
pub mod machine;
mod narrow;
mod shard;
pub mod slurm;
mod targets;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use te_check_references::names::UnknownName;
use te_check_references::{DtypeChoice, Problem};
use te_check_reports::ShardMark;

use self::case::Named;
pub use self::case::{Case, Origin, Work, describe_problem};
pub use self::shard::Shard;
use self::targets::Targets;
pub use self::targets::{Presence, Target, placed};
use crate::arch::canonical_name;
use crate::suite::{Backends, Glob, RunnerType, Scope, Suites, Test};

/// The level of a run that names none.
pub const EVERY_LEVEL: u32 = 99;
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
    pub scopes: Vec<Scope>,
    pub seed: Option<u64>,
    pub runner: Option<RunnerType>,
    pub shard: Option<Shard>,
    pub emu_limit: usize,
    /// The ids are the failures of an earlier run, so one of several filters may well match none of them.
    pub is_rerun: bool,
}

pub struct Plan {
    /// The cases of one problem stand together, unless ids name them in another order.
    pub cases: Vec<Case>,
    /// Those that have a case.
    pub targets: Vec<Arc<Target>>,
    /// No GPU driver was found, so the run fell back to emulation.
    pub fell_back: bool,
    pub shard: Option<ShardMark>,
    /// The cases that went to other shards.
    pub elsewhere: Vec<Case>,
}

impl Selection {
    pub fn run_level(&self) -> u32 {
        self.level.unwrap_or(EVERY_LEVEL)
    }

    /// Fails if it selects no case, though one shard of it may be empty.
    pub fn plan(&self, suites: &Suites, presence: Presence) -> Result<Plan> {
        let mut targets = Targets::new(suites, presence);
        let origins = origins(suites);
        let of_runner = |runner: &RunnerType| {
            targets.of_runner(runner, self.run_level()).with_context(|| format!("the runner {}", runner.name))
        };
        let offered = self.runner.as_ref().map(of_runner).transpose()?;
        let mut candidates = match &offered {
            _ if !self.ids.is_empty() => self.cases_of_ids(suites, &origins, &mut targets)?,
            Some(offered) => self.cases_of_tests(suites, &origins, offered)?,
            None => self.cases_of_tests(suites, &origins, &targets.resolve(&self.archs, &self.backends)?)?,
        };
        if let Some(offered) = &offered {
            self.keep_to_runner(&mut candidates, offered)?;
        }
        let mut cases = self.narrow(candidates, suites)?;

        let (own, shard) = self.shard.map(|shard| shard.split(&cases, self.emu_limit, suites.digest)).unzip();
        let mut own = own.into_iter().flatten();
        let elsewhere = cases.extract_if(.., |_| own.next() == Some(false)).collect();
        let used = cases.iter().map(|case| &case.target).unique_by(|target| Arc::as_ptr(target)).cloned().collect();
        Ok(Plan { cases, targets: used, fell_back: targets.fell_back, shard, elsewhere })
    }

    /// Under a runner, `--arch` and `--backend` choose among its targets, and cannot add one.
    fn keep_to_runner(&self, cases: &mut Vec<Case>, offered: &[Arc<Target>]) -> Result<()> {
        let names = offered.iter().map(|target| format!("{}/{}", target.arch_name(), target.backend.name())).join(", ");
        let archs = self.archs.iter().map(|arch| canonical_name(arch)).collect_vec();
        let has =
            |name: &&String| offered.iter().any(|it| [it.arch_name(), it.backend.name()].contains(&name.as_str()));
        if let Some(other) = archs.iter().chain(&self.backends).find(|name| !has(name)) {
            bail!("at level {} the runner has {names}, and no `{other}`", self.run_level());
        }
        let allows = |given: &[String], name: &str| given.is_empty() || given.iter().any(|given| given == name);
        cases.retain(|Case { target, .. }| {
            offered.iter().any(|offered| Arc::ptr_eq(offered, target))
                && allows(&archs, target.arch_name())
                && allows(&self.backends, target.backend.name())
        });
        ensure!(!cases.is_empty(), "no case selected: none is for the runner, which has {names}");
        Ok(())
    }

    fn cases_of_tests(&self, suites: &Suites, origins: &Origins, targets: &[Arc<Target>]) -> Result<Vec<Case>> {
        let takes = |test: &Test, target: &Target| {
            let able = |target: &Target| test.command.is_some() || target.computes_ops();
            able(target)
                && match &test.backends {
                    Backends::All => true,
                    Backends::Default => {
                        targets.iter().find(|it| able(it)).is_some_and(|it| it.backend == target.backend)
                    }
                    Backends::Named(names) => target.backend.names.iter().any(|name| names.contains(name)),
                }
        };
        let tests = suites.tests.iter().filter(|test| test.level <= self.run_level()).collect_vec();
        ensure!(!tests.is_empty(), "no case selected: the suites have no test at level {} or below", self.run_level());
        // For each problem, in order of first appearance, whether each target has it.
        let (mut problems, mut positions) = (Vec::<(&Problem, Vec<bool>)>::new(), HashMap::new());
        for test in &tests {
            for problem in &test.problems {
                let position = *positions.entry(problem).or_insert_with(|| {
                    problems.push((problem, vec![false; targets.len()]));
                    problems.len() - 1
                });
                for (taken, target) in problems[position].1.iter_mut().zip(targets) {
                    *taken |= takes(test, target) && target.backend.is_planned_for(problem.op.name());
                }
            }
        }
        ensure!(problems.len() * targets.len() <= MOST_CASES, "the selection has more than {MOST_CASES} cases");

        let mut cases = Vec::new();
        for (problem, taken) in problems {
            let seeded = Work::Problem(Arc::new(problem.with_seed(self.seed.unwrap_or_default())));
            let targets = targets.iter().zip(taken).filter(|(_, taken)| *taken);
            cases.extend(targets.map(|(target, _)| Case::new(&seeded, target, &origins[problem])));
        }
        for (test, command) in tests.iter().filter_map(|test| Some((test, test.command.clone()?))) {
            let (work, origin) = (Work::Command(command), Arc::new(Origin::of(test)));
            let targets = targets.iter().filter(|target| takes(test, target));
            cases.extend(targets.map(|target| Case::new(&work, target, &origin)));
        }
        ensure!(
            !cases.is_empty(),
            "no case selected: each test's `backends` leaves out those of this run, or it is an op and they have no `base`"
        );
        Ok(cases)
    }

    /// A problem's id needs no suite. `--arch`, `--backend` and `--seed` replace those parts of it.
    fn cases_of_ids(&self, suites: &Suites, origins: &Origins, targets: &mut Targets) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        for id in &self.ids {
            let (named, arch, backend) = case::parse_id(id).with_context(|| format!("bad case id `{id}`"))?;
            let or_own =
                |given: &[String], own: &str| if given.is_empty() { vec![own.to_owned()] } else { given.to_vec() };
            let (work, origin) = match named {
                Named::Command(name) => {
                    command_test(suites, name).with_context(|| format!("`{id}` needs its --suite"))?
                }
                Named::Problem(problem) => (
                    Work::Problem(Arc::new(problem.with_seed(self.seed.unwrap_or(problem.seed)))),
                    origins.get(&problem.with_seed(0)).cloned().unwrap_or_default(),
                ),
            };
            let targets = targets.resolve(&or_own(&self.archs, arch), &or_own(&self.backends, backend))?;
            if let Some(unable) = targets.iter().find(|it| matches!(work, Work::Problem(_)) && !it.computes_ops()) {
                bail!("the backend {} has no `base`, so it takes command tests alone", unable.backend.name());
            }
            cases.extend(targets.iter().map(|target| Case::new(&work, target, &origin)));
        }
        Ok(cases.into_iter().unique_by(|case| case.id.clone()).collect())
    }
}

fn command_test(suites: &Suites, name: &str) -> Result<(Work, Arc<Origin>), UnknownName> {
    let commands = || suites.tests.iter().filter_map(|test| Some((test, test.command.as_ref()?)));
    let found = commands().find(|(_, command)| command.name == name);
    found
        .map(|(test, command)| (Work::Command(command.clone()), Arc::new(Origin::of(test))))
        .ok_or_else(|| UnknownName::new("command test", name, commands().map(|(_, command)| &command.name)))
}

/// The tests that plan one problem. To look up many, [`origins`] is quicker.
pub fn origin_of(problem: &Problem, suites: &Suites) -> Arc<Origin> {
    let problem = problem.with_seed(0);
    let tests = suites.tests.iter().filter(|test| test.problems.contains(&problem)).sorted_by_key(|test| test.level);
    let absorb = |mut all: Origin, own: Origin| {
        all.absorb(&own);
        all
    };
    Arc::new(tests.map(Origin::of).reduce(absorb).unwrap_or_default())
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
