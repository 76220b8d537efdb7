//! `--resume`: the journal from which an unfinished run goes on.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use te_check_reports::journal::{Header, Journal};
use te_check_reports::{Record, Run, Status, terminal};
use xxhash_rust::xxh3::xxh3_64;

use crate::plan::Plan;
use crate::runner::Options;
use crate::suite::Suites;

type Settings = BTreeMap<String, String>;

/// All that decides a record, so that one report never mixes two different runs.
pub fn settings(run: &Run, plan: &Plan, suites: &Suites, options: &Options) -> Settings {
    let hash = |text: String| format!("{:016x}", xxh3_64(text.as_bytes()));
    let settings = [
        ("te-check's version", run.tool.clone()),
        ("the selected cases", hash(plan.cases.iter().map(|case| &case.id).join(" "))),
        ("the suites", format!("{:016x}", suites.digest)),
        ("the kernels or libraries", hash(run.targets.iter().map(|target| format!("{:?}", target.versions)).join(" "))),
        ("the level", options.run_level.to_string()),
        ("--runner", run.runner.clone().unwrap_or_default()),
        ("--timeout", format!("{:?}", options.timeout)),
        ("--repeat", options.repeat.to_string()),
        ("--emu-limit", options.emu_limit.to_string()),
    ];
    settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The journal of the run at hand.
pub struct Ledger {
    journal: Journal,
    warned: bool,
}

impl Ledger {
    /// With `resume`, it also gives the records of the unfinished run, and when that `started`.
    pub fn open(out: &Path, started: &mut String, settings: Settings, resume: bool) -> Result<(Self, Vec<Record>)> {
        let mut journal = Journal::open(out)?;
        let records = match if resume { journal.recover()? } else { None } {
            Some((header, records)) => {
                let differing = settings.iter().filter(|&(name, value)| header.settings.get(name) != Some(value));
                let differing = differing.map(|(name, _)| name).join(", ");
                ensure!(
                    differing.is_empty(),
                    "cannot resume: the run in {} differs in {differing}; leave out --resume to start anew",
                    out.display()
                );
                *started = header.started;
                records
            }
            None => journal.begin(&Header { started: started.clone(), settings }).map(|()| Vec::new())?,
        };
        Ok((Self { journal, warned: false }, records))
    }

    /// A full disk does not stop the run: the log still gets the verdicts, and there may be room by the end.
    pub fn enter(&mut self, record: &Record) {
        if record.status != Status::NotRun
            && let Err(error) = self.journal.append(record)
            && !std::mem::replace(&mut self.warned, true)
        {
            terminal::complain(&format!("warning: {error}; --resume would run such cases again"));
        }
    }

    /// For when the reports hold every case.
    pub fn close(self) -> Result<()> {
        Ok(self.journal.remove()?)
    }
}
