//! What makes a commit bad.

use anyhow::{Result, bail};
use itertools::Itertools;
use te_check_reports::{Failure, Record, causes, diff, growth};

use super::Trial;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    /// The case fails, even if a policy excuses that
    Fail,
    /// An output's bits differ from those at the good commit
    Bits,
    /// An output's error is --factor times that at the good commit, or the case has a failure that is new or worse
    Growth,
    /// The case passes. This finds the commit that fixed a fault, so --good is the older commit, at which it fails
    Fix,
}

pub struct Criterion {
    pub by: By,
    pub factor: f64,
    /// Outputs that may be summed with atomics. Their bits say nothing.
    pub unsteady: Vec<&'static str>,
}

/// Each with its reason.
pub enum Mark {
    Good(String),
    Bad(String),
    Skip(String),
}

impl Mark {
    /// As git calls it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Good(_) => "good",
            Self::Bad(_) => "bad",
            Self::Skip(_) => "skip",
        }
    }

    pub fn why(&self) -> &str {
        let (Self::Good(why) | Self::Bad(why) | Self::Skip(why)) = self;
        why
    }
}

fn worst_failure(record: &Record) -> Option<String> {
    causes::worst(record).map(Failure::summary)
}

/// The most serious failure of `record` that `good` lacks, or has with another symptom or at a much smaller size.
fn new_failure(good: &Record, record: &Record) -> Option<String> {
    let new = record.failures.iter().filter(|now| !good.failures.iter().any(|old| old.covers(now)));
    new.min_by(|a, b| a.by_seriousness(b)).map(Failure::summary)
}

impl Criterion {
    pub fn accept_as_good(&self, record: &Record) -> Result<()> {
        match worst_failure(record) {
            Some(_) if self.by == By::Fix => Ok(()),
            None if self.by == By::Fix => bail!("it passes there, and with --by fix it must fail"),
            Some(failure) if record.outputs.is_empty() => bail!(failure),
            Some(failure) if self.by == By::Fail => bail!("{failure}; --by growth finds where a failure became worse"),
            _ if self.by != By::Fail && record.outputs.is_empty() => bail!("it has no outputs to compare with"),
            _ => Ok(()),
        }
    }

    /// Whether a commit is judged by comparison with the good one.
    pub fn compares(&self) -> bool {
        matches!(self.by, By::Bits | By::Growth)
    }

    pub fn mark(&self, good: Option<&Record>, trial: &Trial) -> Mark {
        let record = match trial {
            Trial::Ran(record) => record,
            Trial::Untestable(why) => return Mark::Skip(why.clone()),
        };
        let failure = worst_failure(record);
        let symptom = match good.filter(|_| self.compares()) {
            None if self.by == By::Fix => failure.is_none().then(|| "it passes".to_owned()),
            None => failure.clone(),
            // A crash hides whether the numbers had changed.
            Some(_) if record.outputs.is_empty() => return Mark::Skip(failure.unwrap_or_default()),
            Some(good) if self.by == By::Bits => self.changed_bits(good, record),
            Some(good) => (growth::between(good, record, self.factor).map(|growth| growth.to_string()))
                .or_else(|| new_failure(good, record)),
        };
        let passing = || format!("it passes with a share of {:.3}", record.share().unwrap_or_default());
        symptom.map_or_else(|| Mark::Good(failure.unwrap_or_else(passing)), Mark::Bad)
    }

    fn changed_bits(&self, good: &Record, record: &Record) -> Option<String> {
        let names =
            diff::changed_bits(good, record).into_iter().filter(|name| !self.unsteady.contains(name)).join(", ");
        (!names.is_empty()).then(|| format!("the bits of {names} differ"))
    }

    /// For a bad end that is not bad by this criterion: one by which it is.
    pub fn hint(&self, good: &Record, bad: &Record) -> &'static str {
        match () {
            () if self.by == By::Fix => "; with --by fix it must pass there",
            () if good.failures.is_empty() && !bad.failures.is_empty() => "; --by fail would follow its failure",
            () if growth::between(good, bad, self.factor).is_some() => "; its error grew, which --by growth follows",
            () if self.changed_bits(good, bad).is_some() => "; its bits changed, which --by bits follows",
            () => "; both ends give the same bits",
        }
    }
}
