//! The options that choose cases, shared by every command that takes them.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use te_check_references::DtypeChoice;

use super::variables;
use crate::backend::{Engine, adapter, te};
use crate::plan::{EVERY_LEVEL, Selection, Shard, slurm};
use crate::suite::{Glob, RunnerType, Scope, Suites};

pub const DEFAULT_EMU_LIMIT: usize = 8_000_000;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionArgs {
    /// Select the tests of this level and below. Level 1 is for every push, 2 for pull requests, and 3 for nightly runs
    /// [default: $TEST_LEVEL, or all]
    #[arg(long, value_name = "N")]
    pub level: Option<u32>,

    /// Your own suites, as YAML files or folders. Their tests replace the built-in tests. Their archs, backends and
    /// rules are added to the built-in ones
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub suite: Vec<PathBuf>,

    /// Select the cases whose op, test name, suite name, tag or id matches one of these globs. A glob that matches no
    /// case is an error [default: $TEST_FILTER]
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    filter: Vec<Glob>,

    /// Select exactly these case ids, as `list` and every failure print them. They need not be in any suite
    #[arg(long, value_name = "ID", num_args = 1..)]
    pub case: Vec<String>,

    /// The GPU architectures to test, such as sm90,gfx942 [default: those of the GPUs found, or sm90,gfx942 for emu]
    #[arg(long, value_name = "A,..", value_delimiter = ',')]
    pub arch: Vec<String>,

    /// The code to test: te-check's own kernels (cuda, hip, or emu, which runs them on the CPU), or a library such as
    /// te, torch or jax [default: cuda or hip, or emu if there is no GPU driver]
    #[arg(long, value_name = "B,..", value_delimiter = ',')]
    pub backend: Vec<String>,

    /// Test your own kernels, as the backend `adapter`. PATH is a Python file with a function for each op, or a program
    /// that speaks the adapter protocol
    #[arg(long, value_name = "PATH")]
    pub adapter: Option<PathBuf>,

    /// The libtransformer_engine.so that the backend `te` loads, or its folder [default: the library that pip installed]
    #[arg(long, value_name = "PATH")]
    pub te_lib: Option<PathBuf>,

    /// The release of that library, such as 2.10. A library with no headers beside it needs this [default: the version
    /// of its Python package or source tree]
    #[arg(long, value_name = "VERSION")]
    pub te_version: Option<String>,

    /// Select the cases that use one of these dtypes, such as bf16,e4m3
    #[arg(long, value_name = "D,..", value_delimiter = ',')]
    dtype: Vec<DtypeChoice>,

    /// The seed of the random inputs [default: 0, or the seed in the case id]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Select the tests for one GPU (sgpu) or those for several (mgpu) [default: $TEST_SGPU and $TEST_MGPU, or both]
    #[arg(long, value_name = "S,..", value_delimiter = ',')]
    scope: Vec<Scope>,

    /// A type of CI machine, such as linux-h100. Use its backends and environment, and exit 2 if its GPUs are absent
    #[arg(long, value_name = "NAME")]
    runner: Option<Glob>,

    /// A YAML file that defines the runners, in place of the built-in ones
    #[arg(long, value_name = "FILE")]
    pub runners: Option<PathBuf>,

    /// Split the selection into N parts of about equal cost, and select part I, counting from 1 [default: the part of
    /// this Slurm task, or everything]
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,

    /// On emu, skip the cases that cost more than this. The cost is the number of tensor elements, plus one for every 16
    /// multiplications in matrix products
    #[arg(long, value_name = "COST", default_value_t = DEFAULT_EMU_LIMIT)]
    emu_limit: usize,
}

impl SelectionArgs {
    /// Loads the suites, and says which of their cases the options choose.
    ///
    /// It also puts `--adapter`, `--te-lib`, `--te-version` and the runner's `env` into this process's environment.
    /// Passing them to the workers alone would not do, since the GPU driver reads them in this process too.
    ///
    /// # Safety
    /// The process must have no other thread yet.
    pub unsafe fn load(&self) -> Result<(Suites, Selection)> {
        // SAFETY: the caller vouches for the same.
        unsafe { self.load_with_default_tests_to(EVERY_LEVEL) }
    }

    /// An op that an adapter declares gets no default tests above this level. Planning them runs its formula.
    ///
    /// # Safety
    /// As for [`Self::load`].
    pub unsafe fn load_with_default_tests_to(&self, most_level: u32) -> Result<(Suites, Selection)> {
        let paths = RunnerType::with_definitions(&self.suite, self.runners.as_deref());
        let selection = self.selection(&paths)?;
        let adapter = self.adapter.clone().or_else(|| variables::get(adapter::PATH_VARIABLE).map(PathBuf::from));
        let runner_env = selection.runner.as_ref().map(|runner| runner.env.clone()).unwrap_or_default();
        let of_runner = runner_env.iter().map(|(variable, value)| (variable.as_str(), value.as_ref()));
        for (variable, value) in self.variables().chain(of_runner) {
            // SAFETY: the caller vouches that there is no other thread, and so far only YAML has been read.
            unsafe { std::env::set_var(variable, value) };
        }
        let level = if self.case.is_empty() { selection.level.unwrap_or(EVERY_LEVEL).min(most_level) } else { 0 };
        // An adapter may need the runner's environment in order to start and declare its ops.
        Ok((Suites::load_with(&paths, adapter.as_deref(), &runner_env, level)?, selection))
    }

    /// Flags win over variables. `paths` are the files that may define the runner's arch and backends.
    fn selection(&self, paths: &[PathBuf]) -> Result<Selection> {
        // Whoever names cases wants those, in whatever job or shell.
        let open = self.case.is_empty();
        let slurm = || slurm::shard(variables::get).context("cannot tell this Slurm task's shard, so give --shard I/N");
        Ok(Selection {
            level: variables::level(self.level)?,
            filters: if open && self.filter.is_empty() { variables::filters()? } else { self.filter.clone() },
            scopes: if open && self.scope.is_empty() { variables::scopes() } else { self.scope.clone() },
            shard: if open && self.shard.is_none() { slurm()? } else { self.shard },
            ids: self.case.clone(),
            archs: self.arch.clone(),
            backends: self.backends(),
            dtypes: self.dtype.clone(),
            seed: self.seed,
            emu_limit: self.emu_limit,
            is_rerun: false,
            runner: self.runner.as_ref().map(|name| self.runner_named(name, paths)).transpose()?,
        })
    }

    /// The files of other people's code that the options name.
    pub fn loads(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.adapter.iter_mut().chain(&mut self.te_lib)
    }

    /// The environment variables through which the options reach the backends.
    fn variables(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        let values = [
            (adapter::PATH_VARIABLE, self.adapter.as_ref().map(|path| path.as_os_str())),
            (te::LIBRARY_VARIABLE, self.te_lib.as_ref().map(|path| path.as_os_str())),
            (te::VERSION_VARIABLE, self.te_version.as_ref().map(OsStr::new)),
        ];
        values.into_iter().filter_map(|(variable, value)| Some((variable, value?)))
    }

    /// Those of `--backend`, then that of `--adapter`, and then `te` if `--te-lib` is all that says what to run on.
    fn backends(&self) -> Vec<String> {
        let unsaid = self.backend.is_empty() && self.runner.is_none() && self.case.is_empty();
        let adapter = self.adapter.as_ref().map(|_| Engine::Adapter.to_string());
        let te = self.te_lib.as_ref().filter(|_| unsaid).map(|_| Engine::Te.to_string());
        self.backend.iter().cloned().chain(adapter).chain(te).collect()
    }

    fn runner_named(&self, name: &Glob, paths: &[PathBuf]) -> Result<RunnerType> {
        let definitions = Suites::load_archs(paths)?;
        ensure!(name.is_literal(), "--runner takes one name, not the glob `{}`", name.as_str());
        Ok(RunnerType::load(self.runners.as_deref(), std::slice::from_ref(name), &definitions)?.remove(0))
    }
}
