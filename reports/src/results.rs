//! A whole run: its settings, where it ran, and every record.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::asked::Asked;
use crate::code::Tested;
use crate::{Changes, Execution, Record, Selected, Status};

/// The version of the `results.json` format.
pub const VERSION: u32 = 1;

/// The reason of a case that Ctrl-C or SIGTERM kept from running.
pub const INTERRUPTED: &str = "the run was interrupted";

pub(crate) fn is_interruption(status: Status, reason: Option<&str>) -> bool {
    status == Status::NotRun && reason.is_some_and(|reason| reason.ends_with(INTERRUPTED))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub version: u32,
    #[serde(flatten)]
    pub run: Run,
    pub cases: Vec<Record>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The version of te-check.
    pub tool: String,
    /// RFC 3339, in UTC.
    pub started: String,
    pub seconds: f64,
    pub seed: u64,
    pub level: Option<u32>,
    pub targets: Vec<Target>,
    /// What the options selected. A merge has that of each of its runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selected: Vec<Selected>,
    /// The code behind the targets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tested: Vec<Tested>,
    /// What was asked for and not judged, and in a shard what other shards may have judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asked: Vec<Asked>,
    /// Things to know about the run as a whole, such as an expired policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardMark>,
    /// It took only the failures of an earlier run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rerun: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Changes>,
    /// The runs that were merged into this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// What makes the run incomplete, besides the cases that were not run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Gap>,
}

/// Something that a run or a merge lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    #[serde(flatten)]
    pub kind: GapKind,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum GapKind {
    Shard,
    Runner {
        runner: String,
    },
    /// A folder that was given, and held nothing that could be read.
    Folder,
    /// A backend, a filter, an op or a case that was asked for, and of which nothing was executed.
    Unjudged,
    /// The cases were not all computed by the same code.
    Code,
    /// A step, a module or an op of a watched program was asked for and not judged. No other rank makes up for that.
    Watched,
}

impl GapKind {
    /// Whether it is a part that a merge lacked.
    pub fn is_of_a_part(&self) -> bool {
        matches!(self, Self::Shard | Self::Runner { .. } | Self::Folder)
    }
}

/// Which share of a selection a run took.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardMark {
    /// From 1.
    pub index: u32,
    pub count: u32,
    /// A hash of the cases of all shards and of where each went, so it is the same in all of them.
    pub plan: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub runner: Option<String>,
    pub shard: Option<ShardMark>,
    pub seconds: f64,
}

/// One arch and backend, and what stood behind it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub arch: String,
    pub backend: String,
    pub execution: Execution,
    pub devices: Vec<String>,
    /// Of drivers, compilers, libraries and the kernel sources.
    pub versions: BTreeMap<String, String>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = match self.execution {
            Execution::File => return write!(f, "{}/{}: from case files", self.arch, self.backend),
            Execution::Hardware | Execution::Cpu => "on",
            Execution::Emulated => "emulated on",
        };
        let versions: Vec<_> = self.versions.iter().map(|(name, version)| format!("{name} {version}")).collect();
        write!(f, "{}/{}: {verb} {}", self.arch, self.backend, self.devices.join(", "))?;
        if versions.is_empty() { Ok(()) } else { write!(f, " ({})", versions.join(", ")) }
    }
}

/// What a run amounts to. Its number is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    NothingFailed = 0,
    Failed = 1,
    /// Cases were not run, none was executed, or the run has a [`Gap`].
    Incomplete = 2,
}

/// Cases by status.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts([usize; Status::ALL.len()]);

impl Counts {
    pub fn add(&mut self, status: Status) {
        self.0[status as usize] += 1;
    }

    pub fn of(&self, status: Status) -> usize {
        self.0[status as usize]
    }

    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }

    pub fn executed(&self) -> usize {
        Status::ALL.iter().filter(|status| status.is_executed()).map(|&status| self.of(status)).sum()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let present = Status::ALL.into_iter().filter(|&status| self.of(status) > 0);
        let parts: Vec<_> = present.map(|status| format!("{} {}", self.of(status), status.name())).collect();
        if parts.is_empty() { f.write_str("no cases") } else { f.write_str(&parts.join(", ")) }
    }
}

impl Results {
    pub fn new(run: Run, cases: Vec<Record>) -> Self {
        Self { version: VERSION, run, cases }
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.cases.iter().for_each(|record| counts.add(record.status));
        counts
    }

    pub fn was_interrupted(&self) -> bool {
        self.cases.iter().any(|record| is_interruption(record.status, record.reason.as_deref()))
    }

    pub fn outcome(&self) -> Outcome {
        let counts = self.counts();
        match () {
            () if counts.of(Status::NotRun) > 0 || counts.executed() == 0 => Outcome::Incomplete,
            () if !self.run.missing.is_empty() => Outcome::Incomplete,
            () if counts.of(Status::Fail) > 0 => Outcome::Failed,
            () if self.run.baseline.as_ref().is_some_and(Changes::has_loss) => Outcome::Failed,
            () => Outcome::NothingFailed,
        }
    }

    /// One line with the outcome, the counts, and how much of it ran on hardware.
    pub fn headline(&self) -> String {
        let word = match self.outcome() {
            Outcome::NothingFailed => "PASSED",
            Outcome::Failed => "FAILED",
            Outcome::Incomplete => "INCOMPLETE",
        };
        let counts = self.counts();
        let executed = || self.cases.iter().filter(|record| record.status.is_executed());
        let places = [Execution::Hardware, Execution::Emulated, Execution::Cpu];
        let place = match places.map(|place| executed().filter(|record| record.case.execution == place).count()) {
            [0, 0, 0] if counts.executed() > 0 => "from case files".to_owned(),
            [0, 0, 0] => "no case was executed".to_owned(),
            [hardware, emulated, cpu] if hardware + emulated + cpu < counts.executed() => {
                let saved = counts.executed() - hardware - emulated - cpu;
                format!("{hardware} on hardware, {emulated} emulated, {cpu} on the CPU, {saved} from case files")
            }
            [_, 0, 0] => "on hardware".to_owned(),
            [0, _, 0] => "all emulated, none on hardware".to_owned(),
            [0, 0, _] => "all on the CPU, none on a GPU".to_owned(),
            [hardware, emulated, 0] => format!("{hardware} on hardware, {emulated} emulated"),
            [hardware, emulated, cpu] => format!("{hardware} on hardware, {emulated} emulated, {cpu} on the CPU"),
        };
        let widened = match self.cases.iter().filter(|record| !record.tolerances.is_empty()).count() {
            0 => String::new(),
            count => format!("; {count} under a tolerance exception"),
        };
        let lost: String = self.run.baseline.iter().map(Changes::headline).collect();
        format!("{word}: {counts} in {:.1} s ({place}){widened}{lost}", self.run.seconds)
    }
}
