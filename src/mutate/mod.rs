//! Plants each fault of a catalogue in a copy of the hosted kernels, and finds the first case that catches it.

mod fixed;
mod report;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use te_check_reports::{Failure, FailureKind, Status};

use self::fixed::FixedRule;
pub use self::report::{line, summary};
use crate::backend::Sources;
use crate::plan::{Case, cost};
use crate::runner::{ExecutedCase, Runner, interrupt};
use crate::suite::Fault;

/// The most cases whose tensors are held at once.
const LARGEST_BATCH: usize = 32;

pub enum FaultOutcome {
    Caught(Box<Catch>),
    /// Through this many cases.
    Survived(usize),
    NotRun(String),
    NotRecreated(String),
}

pub struct Catch {
    pub case: String,
    pub level: Option<u32>,
    pub failure: Failure,
    /// With a comparison, the fixed tolerances that catch it too.
    pub also_by: Vec<FixedRule>,
}

pub struct FaultPlanter<'a> {
    pub sources: Sources,
    /// On the kernels as they are.
    pub sound: &'a Runner<'a>,
    /// Starts a runner on the kernels in a folder.
    pub open: &'a dyn Fn(&Path) -> Result<Runner<'a>>,
    pub cases: &'a [Case],
    /// Go on until every fixed tolerance has caught the fault too, or no case is left.
    pub compare: bool,
}

impl FaultPlanter<'_> {
    /// Fails if a patch no longer applies.
    pub fn planted(&self, fault: &Fault) -> Result<Sources> {
        let mut sources = self.sources.clone();
        let applied = fault.patches.iter().try_for_each(|patch| sources.replace(&patch.file, &patch.old, &patch.new));
        applied.map(|()| sources).with_context(|| format!("the fault {} no longer applies", fault.name))
    }

    pub fn try_fault(&self, fault: &Fault) -> Result<FaultOutcome> {
        if let Some(why) = &fault.why_not {
            return Ok(FaultOutcome::NotRecreated(why.clone()));
        }
        let reached = self.cases.iter().filter(|case| self.sound.selects(&fault.when, case));
        let effort = |case: &Case| (case.origin.level, cost::estimate(case, self.sound.options.emu_limit));
        let cases = reached.cloned().sorted_by_cached_key(effort).collect_vec();
        if cases.is_empty() {
            return Ok(FaultOutcome::NotRun("it needs an op, arch, backend or level that was not selected".to_owned()));
        }
        let folder = tempfile::tempdir()?;
        self.planted(fault)?.save(folder.path())?;
        let faulty = (self.open)(folder.path())?;

        let (mut catch, mut executed, mut excuse) = (None::<Catch>, 0, None);
        let (mut left, mut size) = (&cases[..], faulty.options.jobs.min(LARGEST_BATCH));
        while !left.is_empty()
            && catch.as_ref().is_none_or(|catch| self.compare && catch.also_by.len() < FixedRule::ALL.len())
        {
            // A hang costs a deadline for each case, and a huge case a whole GPU.
            let batch = left
                .split_off(..if left[0].is_exclusive() { 1 } else { size.min(left.len()) })
                .expect("within the list");
            size = (2 * size).min(LARGEST_BATCH);
            for (case, ran) in batch.iter().zip(faulty.examine(batch)) {
                ensure!(!interrupt::requested(), interrupt::REASON);
                executed += usize::from(ran.record.status.is_executed());
                match ran.record.status {
                    Status::Fail => self.note(fault, case, &ran, &mut catch)?,
                    Status::NotRun => bail!("{} was not run: {}", case.id, ran.record.reason.unwrap_or_default()),
                    _ => excuse = excuse.or(ran.record.reason),
                }
            }
        }
        Ok(match catch {
            Some(catch) => FaultOutcome::Caught(Box::new(catch)),
            None if executed == 0 => FaultOutcome::NotRun(excuse.unwrap_or_default()),
            None => FaultOutcome::Survived(executed),
        })
    }

    /// Enters a case that fails with the fault, if it passes without.
    fn note(&self, fault: &Fault, case: &Case, faulty: &ExecutedCase, catch: &mut Option<Catch>) -> Result<()> {
        let failure = &faulty.record.failures[0];
        ensure!(failure.kind != FailureKind::Compile, "the fault {} does not compile: {}", fault.name, failure.message);
        let pending =
            |rule: &&FixedRule| self.compare && catch.as_ref().is_none_or(|catch| !catch.also_by.contains(rule));
        let rules = FixedRule::ALL.iter().filter(pending).copied().collect_vec();
        if catch.is_some() && rules.is_empty() {
            return Ok(());
        }
        let sound = self.sound.examine_one(case);
        ensure!(sound.record.status == Status::Pass, "{} does not pass even without the fault {}", case.id, fault.name);
        let first =
            || Catch { case: case.id.clone(), level: case.origin.level, failure: failure.clone(), also_by: Vec::new() };
        catch
            .get_or_insert_with(first)
            .also_by
            .extend(rules.into_iter().filter(|rule| rule.catches(case, faulty, &sound)));
        Ok(())
    }
}
