//! The options that say how cases are computed, shared by every command that computes them.

use std::num::{NonZeroU8, NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use itertools::Itertools;

use super::selection::{DEFAULT_EMU_LIMIT, SelectionArgs};
use super::variables;
use crate::backend::Sources;
use crate::plan::{Case, Plan, Presence, Selection};
use crate::runner::{Evidence, JudgeOn, MemoryBudget, Options, Pool, Runner, interrupt};
use crate::suite::{self, RunnerType, Suites};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Execution")]
pub struct ExecutionArgs {
    /// Launch each case at least 2N times. All launches must give the same bits, except in outputs summed with atomics
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,

    /// The time limit of one launch, unless a policy or a test sets another [default: 30, or 3600 for a command test]
    #[arg(long, value_name = "SECONDS", value_parser = suite::seconds)]
    timeout: Option<Duration>,

    /// A modified copy of te-check's kernels/ folder, for cuda, hip and emu to compile in place of the built-in kernels
    #[arg(long, value_name = "DIR")]
    pub kernels: Option<PathBuf>,

    /// How many problems and command tests are worked on at once [default: the number of cores or of GPUs, whichever is
    /// larger]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// How many worker processes use one GPU at once. More workers help if cases wait for a compiler [default: half the
    /// number of cores per GPU, but from 4 to 8]
    #[arg(long, value_name = "N")]
    gpu_workers: Option<NonZeroU8>,

    /// Judge by each op's definition, as `te-check ops OP` prints it, and not by its faster reference. It is a way to check
    /// a verdict that you doubt
    #[arg(long)]
    pub no_fast_paths: bool,

    #[command(flatten)]
    judge: JudgeArg,

    #[command(flatten)]
    pub selection: SelectionArgs,
}

#[derive(Clone, Copy, clap::Args)]
pub struct JudgeArg {
    /// Where outputs are compared with their bounds. A GPU is far faster on large cases. The CPU checks a sample of its
    /// work and judges every failure itself, so the verdicts are the same [default: TE_CHECK_JUDGE, or else auto]
    #[arg(long, value_name = "WHERE")]
    judge: Option<JudgeOn>,
}

impl JudgeArg {
    pub fn choice(self) -> Result<JudgeOn> {
        let of_variable = |text: String| {
            JudgeOn::from_str(text.trim(), true)
                .map_err(|_| anyhow!("TE_CHECK_JUDGE must be auto, cpu or device, not `{text}`"))
        };
        self.judge.map_or_else(|| variables::get("TE_CHECK_JUDGE").map_or(Ok(JudgeOn::Auto), of_variable), Ok)
    }

    /// For the command that repeats a case.
    pub fn option(self) -> Option<(&'static str, String)> {
        let name = self.choice().ok().filter(|&choice| choice != JudgeOn::Auto)?.to_possible_value()?;
        Some(("--judge", name.get_name().to_owned()))
    }
}

/// What a command needs to compute cases, short of the workers.
pub struct Prepared {
    pub suites: Suites,
    pub selection: Selection,
    pub plan: Plan,
}

/// Hides the options that choose among several cases, for a command that takes one.
pub fn for_one_case(arg: clap::Arg) -> clap::Arg {
    let hidden = ["filter", "case", "dtype", "scope", "shard", "jobs", "gpu_workers"].contains(&arg.get_id().as_str());
    if hidden { arg.hide(true) } else { arg }
}

impl ExecutionArgs {
    /// # Safety
    /// This sets environment variables, so the process must have no other thread yet.
    pub unsafe fn prepare(&self) -> Result<Prepared> {
        // SAFETY: the caller vouches that there is no other thread.
        let (mut suites, selection) = unsafe { self.selection.load() }?;
        suites.rules.no_fast_paths = self.no_fast_paths;
        let plan = selection.plan(&suites, Presence::Required)?;
        Ok(Prepared { suites, selection, plan })
    }

    /// For a command that takes one case.
    ///
    /// # Safety
    /// This sets environment variables, so the process must have no other thread yet.
    pub unsafe fn prepare_one(&self) -> Result<Prepared> {
        // SAFETY: the caller vouches that there is no other thread.
        let prepared = unsafe { self.prepare() }?;
        let ids = prepared.plan.cases.iter().map(|case| &case.id).collect_vec();
        ensure!(ids.len() == 1, "this takes one case, and the options name {}: {}", ids.len(), ids.iter().join(", "));
        Ok(prepared)
    }

    /// A runner whose cases can be examined. `out` gets the logs of command tests.
    pub fn examiner<'a>(&self, Prepared { suites, selection, plan }: &'a Prepared, out: &Path) -> Result<Runner<'a>> {
        let mut runner = self.runner(selection, suites, plan, out)?;
        runner.options.grades = false;
        Ok(Runner { evidence: runner.evidence.in_memory(), ..runner })
    }

    /// An [examiner](Self::examiner) of other kernels.
    pub fn examiner_of<'a>(&self, kernels: &Path, prepared: &'a Prepared, out: &Path) -> Result<Runner<'a>> {
        Self { kernels: Some(kernels.to_owned()), ..self.clone() }.examiner(prepared, out)
    }

    /// Starts the workers. From here on, Ctrl-C only asks for an end.
    pub fn runner<'a>(&self, selection: &Selection, suites: &'a Suites, plan: &Plan, out: &Path) -> Result<Runner<'a>> {
        self.kernels.as_deref().map(Sources::from_folder).transpose()?;
        let is_hosted = |case: &Case| case.target.backend.spec().is_some_and(|spec| spec.engine.is_hosted());
        ensure!(
            self.kernels.is_none() || selection.is_rerun || plan.cases.iter().chain(&plan.elsewhere).any(is_hosted),
            "--kernels would never be compiled, because this run has none of the backends cuda, hip and emu"
        );
        interrupt::catch()?;
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let gpus = plan.targets.iter().flat_map(|target| &target.gpus).unique().count();
        let gpu_workers = self.gpu_workers.map_or((cores / 2 / gpus.max(1)).clamp(4, 8), |count| count.get().into());
        let probe = selection.runner.as_ref().and_then(|runner| runner.probe.as_deref());
        Ok(Runner {
            options: Options {
                run_level: selection.run_level(),
                timeout: self.timeout,
                repeat: self.repeat.get(),
                jobs: self.jobs.map_or(cores.max(gpus), NonZeroUsize::get),
                emu_limit: selection.emu_limit,
                grades: true,
                cases_are_named: !selection.ids.is_empty() || !suites.tests_are_built_in,
            },
            rules: &suites.rules,
            pool: Pool::open(plan, self.kernels.clone(), probe, gpu_workers, self.judge.choice()?)?,
            memory: MemoryBudget::of_this_machine(),
            evidence: Evidence::new(out.to_owned(), &self.repeat_options(selection), self.timeout),
        })
    }

    /// The options that change what a case computes or how it is judged.
    fn repeat_options(&self, selection: &Selection) -> Vec<String> {
        let suites = &self.selection.suite;
        let mut options: Vec<_> = suites.iter().map(|suite| ("--suite", suite.display().to_string())).collect();
        // A user's rules may select by the run's level, and a runner's backends depend on it.
        let runner = selection.runner.as_ref().filter(|runner| !runner.env.is_empty());
        let level = selection.level.filter(|_| !suites.is_empty() || runner.is_some());
        options.extend(level.map(|level| ("--level", level.to_string())));
        if let Some(runner) = runner {
            options.push(("--runner", runner.name.clone()));
        }
        let runners =
            self.selection.runners.iter().filter(|file| runner.is_some() || RunnerType::defines_backends(file));
        options.extend(runners.map(|file| ("--runners", file.display().to_string())));
        options.extend(self.selection.te_lib.iter().map(|library| ("--te-lib", library.display().to_string())));
        options.extend(self.selection.te_version.iter().map(|version| ("--te-version", version.clone())));
        options.extend(self.kernels.iter().map(|kernels| ("--kernels", kernels.display().to_string())));
        options.extend((self.repeat.get() > 1).then(|| ("--repeat", self.repeat.to_string())));
        options.extend(
            (selection.emu_limit != DEFAULT_EMU_LIMIT).then(|| ("--emu-limit", selection.emu_limit.to_string())),
        );
        options.extend(self.judge.option());
        let flags = self.no_fast_paths.then(|| "--no-fast-paths".to_owned());
        options.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]).chain(flags).collect()
    }
}
