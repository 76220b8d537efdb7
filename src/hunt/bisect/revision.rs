//! Tries what is checked out: builds it, runs the case, and makes sure that the build is what ran.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use te_check_reports::{FailureKind, Record, Status};

use super::Repository;
use crate::backend::Sources;
use crate::plan::Case;
use crate::runner::supervisor::{self, Ending};
use crate::runner::{Runner, interrupt};

/// How one commit did. What keeps every commit from being tested is an error instead.
#[derive(Clone)]
pub enum Trial {
    Ran(Box<Record>),
    Untestable(String),
}

pub struct Build {
    /// For `sh -c`.
    pub command: String,
    pub limit: Duration,
}

pub struct Revision<'a> {
    pub tree: &'a Repository,
    pub build: Option<Build>,
    /// Hosted kernels in the tree.
    pub kernels: Option<PathBuf>,
    /// The adapters and libraries that the backend is given.
    pub loads: Vec<PathBuf>,
}

/// Seconds and nanoseconds by the file system's clock, which a copy that keeps its times cannot set back.
fn changed(metadata: &std::fs::Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

impl Revision<'_> {
    /// `open` starts the backend anew, so that nothing of another commit stays loaded.
    pub fn attempt<'a>(&self, case: &Case, open: impl Fn() -> Result<Runner<'a>>, log_path: &Path) -> Result<Trial> {
        let mut log = File::create(log_path).with_context(|| format!("cannot write {}", log_path.display()))?;
        let started = changed(&tempfile::tempfile()?.metadata()?);
        let trial = match self.prepare(&log)? {
            Some(why) => Trial::Untestable(why),
            None => self.run(case, open, started)?,
        };
        let ending = match &trial {
            Trial::Ran(record) => format!("{} {}\n{}", record.status.name(), case.id, record.details()),
            Trial::Untestable(why) => why.clone(),
        };
        writeln!(log, "te-check: {}", ending.trim_end())?;
        Ok(match trial {
            Trial::Untestable(why) => Trial::Untestable(why.lines().take(2).collect::<Vec<_>>().join(" ")),
            ran => ran,
        })
    }

    /// Why the commit cannot be run, if it cannot.
    fn prepare(&self, log: &File) -> Result<Option<String>> {
        if self.tree.0.join(".gitmodules").exists() && !self.tree.update_submodules(log)? {
            return Ok(Some("its submodules cannot be updated".to_owned()));
        }
        let own: Vec<_> = self.loads.iter().filter(|path| path.starts_with(&self.tree.0)).collect();
        if let Some(build) = &self.build
            && let Some(why) = self.build(build, &own, log)?
        {
            return Ok(Some(why));
        }
        for path in own {
            let Ok(real) = path.canonicalize() else { return Ok(Some(format!("it has no {}", self.name(path)))) };
            ensure!(real.is_file(), "{} is a folder; name the file that the build makes", self.name(path));
            ensure!(
                real.starts_with(&self.tree.0),
                "{} leads out of the checkout, to {}",
                self.name(path),
                real.display()
            );
        }
        Ok(self
            .kernels
            .as_deref()
            .and_then(|kernels| Sources::from_folder(kernels).err())
            .map(|why| format!("{why:#}")))
    }

    fn name<'p>(&self, path: &'p Path) -> std::path::Display<'p> {
        path.strip_prefix(&self.tree.0).unwrap_or(path).display()
    }

    /// What an earlier build made is out of the way meanwhile, so that it cannot pass for this one's.
    fn build(&self, build: &Build, products: &[&PathBuf], log: &File) -> Result<Option<String>> {
        let earlier = products.iter().filter_map(|path| path.canonicalize().ok());
        let earlier =
            earlier.filter(|real| real.is_file() && real.starts_with(&self.tree.0) && !self.tree.tracks(real));
        let moved: Vec<_> = earlier.map(|real| (real.with_added_extension("earlier"), real)).collect();
        for (aside, real) in &moved {
            std::fs::rename(real, aside).with_context(|| format!("cannot move {} aside", real.display()))?;
        }
        let arguments = ["sh", "-c", &build.command].map(str::to_owned);
        let ending = supervisor::run(&arguments, |command| _ = command.current_dir(&self.tree.0), log, build.limit);
        let absent = products.iter().find(|path| !path.exists());
        for (aside, real) in &moved {
            // The build may have removed the whole folder.
            let _ = if real.exists() { std::fs::remove_file(aside) } else { std::fs::rename(aside, real) };
        }
        Ok(match ending? {
            Ending::Exited(0) => absent.map(|path| format!("the build did not make {}", self.name(path))),
            ending => Some(format!("the build {ending}")),
        })
    }

    fn run<'a>(&self, case: &Case, open: impl Fn() -> Result<Runner<'a>>, started: (i64, i64)) -> Result<Trial> {
        let runner = match open() {
            Ok(runner) => runner,
            // Hosted kernels play no part in starting a backend, but a library does.
            Err(why) if self.kernels.is_none() && !interrupt::requested() => {
                return Ok(Trial::Untestable(format!("{why:#}")));
            }
            Err(why) => return Err(why),
        };
        // A worker that crashes takes its list with it, and another may load libraries only for the case.
        let mut loaded = loaded_libraries();
        let record = runner.examine_one(case).record;
        loaded.extend(loaded_libraries());
        // A crash on a GPU that then fails its probe says nothing about the commit.
        if let Some(fault) = runner.pool.gpus.faults().into_iter().next() {
            bail!(fault);
        }
        if self.build.is_some() {
            self.refuse_stand_ins(&self.tree.0, &loaded, started)?;
        }
        let reason = record.reason.clone().unwrap_or_default();
        let unfit =
            record.failures.iter().find(|it| matches!(it.kind, FailureKind::Compile | FailureKind::Unsupported));
        Ok(match (record.status, unfit) {
            (Status::NotRun | Status::Skipped, _) => bail!("{} was not executed: {reason}", case.id),
            (Status::Unsupported, _) => Trial::Untestable(format!("unsupported: {reason}")),
            (_, Some(failure)) => Trial::Untestable(failure.to_string()),
            (_, None) => Trial::Ran(Box::new(record)),
        })
    }

    /// Fails if an older library from elsewhere was loaded in place of one in `folder`. An installed copy that
    /// shadows the build would make every commit look alike.
    fn refuse_stand_ins(&self, folder: &Path, loaded: &BTreeSet<PathBuf>, started: (i64, i64)) -> Result<()> {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let own = entry.path();
            if entry.file_type()?.is_dir() {
                self.refuse_stand_ins(&own, loaded, started)?;
                continue;
            }
            let namesakes: Vec<_> = loaded.iter().filter(|path| path.file_name() == own.file_name()).collect();
            let is_this_build = |path: &&PathBuf| {
                path.starts_with(&self.tree.0)
                    || path.metadata().is_ok_and(|metadata| changed(&metadata) >= started)
                    || std::fs::read(path).ok() == std::fs::read(&own).ok()
            };
            if let Some(other) = namesakes.first().filter(|_| !namesakes.iter().any(is_this_build)) {
                bail!("the backend loaded {}, and not the {} that was just built", other.display(), self.name(&own));
            }
        }
        Ok(())
    }
}

/// The files whose code is mapped into the workers, and into the programs that they started.
fn loaded_libraries() -> BTreeSet<PathBuf> {
    let maps = supervisor::descendants().into_iter().map(|pid| format!("/proc/{}/maps", pid.as_raw_pid()));
    let maps: String = maps.filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    let files = maps.lines().filter(|line| line.contains(" r-xp ")).filter_map(|line| Some(&line[line.find('/')?..]));
    files.filter(|file| file.contains(".so")).map(PathBuf::from).collect()
}
