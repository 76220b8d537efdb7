//! `--resume`: the journal from which an unfinished run goes on.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use te_check_reports::code::{self, Tested};
use te_check_reports::files::FileError;
use te_check_reports::folder::Folder;
use te_check_reports::journal::{Header, Journal, Recovered};
use te_check_reports::{Record, Run, Status, terminal};
use xxhash_rust::xxh3::xxh3_64;

use crate::backend::code::changed_on_disk;
use crate::plan::Plan;
use crate::runner::{Options, Runner};
use crate::suite::Suites;

type Settings = BTreeMap<String, String>;

/// All that decides a record besides the code, so that one report never mixes two different runs.
pub fn settings(run: &Run, plan: &Plan, suites: &Suites, options: &Options) -> Settings {
    let hash = |text: String| format!("{:016x}", xxh3_64(text.as_bytes()));
    // These three name a path, and the code that is there is compared by its contents.
    let versions = run.targets.iter().flat_map(|target| &target.versions);
    let versions =
        versions.filter(|(name, _)| !["adapter", "kernels", "te_lib"].contains(&name.as_str())).collect_vec();
    let settings = [
        ("te-check's version", run.tool.clone()),
        ("the selected cases", hash(plan.cases.iter().map(|case| &case.id).join(" "))),
        ("the suites", format!("{:016x}", suites.digest)),
        ("the versions of drivers or libraries", hash(format!("{versions:?}"))),
        ("--rerun-failed", run.rerun.to_string()),
        ("the level", options.run_level.to_string()),
        ("--runner", run.runner.clone().unwrap_or_default()),
        ("--timeout", format!("{:?}", options.timeout)),
        ("--repeat", options.repeat.to_string()),
        ("--emu-limit", options.emu_limit.to_string()),
    ];
    settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Writes the journal of the run at hand.
pub struct JournalWriter<'a> {
    journal: &'a mut Journal,
    runner: &'a Runner<'a>,
    /// The name of the run's CI runner.
    machine: Option<String>,
    /// The pool's count of loaded code when the journal last got it.
    code_written: Option<usize>,
    warned: bool,
}

impl<'a> JournalWriter<'a> {
    /// With `resume`, it also gives the records of the unfinished run, whose start and code `run` then takes over.
    pub fn open(
        folder: &'a mut Folder,
        runner: &'a Runner<'a>,
        run: &mut Run,
        settings: Settings,
        resume: bool,
    ) -> Result<(Self, Vec<Record>)> {
        let journal = &mut folder.journal;
        let records = match if resume { journal.recover()? } else { None } {
            Some(Recovered { header, tested, records }) => {
                let differing = settings.iter().filter(|&(name, value)| header.settings.get(name) != Some(value));
                let code = changed_code(&tested, &runner.pool.tested(run.runner.as_deref()));
                let differing = differing.map(|(name, _)| name.clone()).chain(code).join(", ");
                ensure!(
                    differing.is_empty(),
                    "cannot resume: the run in {} differs in {differing}; leave out --resume to start anew",
                    folder.path.display()
                );
                run.started = header.started;
                tested.into_iter().for_each(|it| runner.pool.note_loaded(&it.arch, &it.backend, it.code));
                records
            }
            None => {
                journal.begin(&Header { started: run.started.clone(), settings, rerun: run.rerun })?;
                Vec::new()
            }
        };
        Ok((Self { journal, runner, machine: run.runner.clone(), code_written: None, warned: false }, records))
    }

    /// A full disk does not stop the run: the log still gets the verdicts, and there may be room by the end.
    pub fn enter(&mut self, record: &Record) {
        if record.status != Status::NotRun
            && let Err(error) = self.enter_code().and_then(|()| self.journal.append(record))
            && !std::mem::replace(&mut self.warned, true)
        {
            terminal::complain(&format!("warning: {error}; --resume would run such cases again"));
        }
    }

    fn enter_code(&mut self) -> Result<(), FileError> {
        let count = Some(self.runner.pool.loaded_count());
        if self.code_written != count {
            self.journal.append_code(self.runner.pool.tested(self.machine.as_deref()))?;
            self.code_written = count;
        }
        Ok(())
    }
}

/// Names the code that is no longer what the unfinished run tested.
fn changed_code(then: &[Tested], now: &[Tested]) -> Option<String> {
    let pairs = then.iter().cartesian_product(now).filter(|(then, now)| then.has_target_of(now));
    let edited = pairs.flat_map(|(then, now)| changed_on_disk(&then.code, &now.code)).map(|(code, _)| &code.name[..]);
    let names = edited.chain(code::differences(then, now)).collect_vec();
    (!names.is_empty()).then(|| format!("the code of {}", code::listed(names)))
}
