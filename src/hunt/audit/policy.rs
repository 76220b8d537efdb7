//! Whether what a policy excuses still happens.

use std::collections::BTreeSet;

use itertools::Itertools;
use te_check_reports::{COMMAND, FailureKind, Record, Status};

use super::{Entry, Uses};
use crate::runner::{Runner, default_timeout};
use crate::suite::{Policy, Rule};

#[derive(Clone, Default)]
pub struct Evidence {
    /// The keys that it decided in some run.
    in_force: BTreeSet<&'static str>,
    /// The failures that occurred where it decided a key.
    failures: BTreeSet<(&'static str, FailureKind)>,
    was_flaky: bool,
    has_commands: bool,
    longest_seconds: f64,
}

pub fn hear(uses: &Uses, record: &Record, all: &mut [Evidence]) {
    for (rule, output, keys) in uses.iter().filter(|_| record.status.is_executed()) {
        let evidence = &mut all[*rule];
        let kinds = record.failures.iter().filter(|failure| failure.output.as_deref() == *output || output.is_none());
        evidence.failures.extend(keys.iter().copied().cartesian_product(kinds.map(|it| it.kind).collect_vec()));
        evidence.in_force.extend(keys);
        evidence.was_flaky |= record.status == Status::Flaky;
        evidence.has_commands |= record.case.op == COMMAND;
        evidence.longest_seconds = evidence.longest_seconds.max(record.seconds);
    }
}

impl Evidence {
    pub fn judge(&self, rule: &Rule<Policy>, runner: &Runner, mut entry: Entry) -> Entry {
        let policy = &rule.effect;
        let decides = |key| self.in_force.contains(key);
        let mut flag = |finding: String| entry.findings.push(finding);
        for (key, kinds) in [("ignore", &policy.ignore), ("expect", &policy.expect)] {
            let kinds = kinds.iter().flatten().filter(|_| decides(key));
            let (seen, unseen): (Vec<FailureKind>, Vec<_>) =
                kinds.partition(|&&kind| self.failures.contains(&(key, kind)));
            let names = |kinds: &[FailureKind]| kinds.iter().map(|kind| kind.name()).join(", ");
            match (&seen[..], &unseen[..]) {
                (_, []) => {}
                ([], _) => flag(format!("no longer needed: no run had a failure of the kind {}", names(&unseen))),
                _ => flag(format!("wider than needed: `{key}: [{}]` is enough", names(&seen))),
            }
        }
        if decides("ignore") && !self.has_commands && policy.ignore.iter().flatten().contains(&FailureKind::Mismatch) {
            flag("all zeros would pass, as would any wrong number; `expect` marks a known bug".to_owned());
        }
        if decides("skip") && policy.skip == Some(true) && !self.failures.iter().any(|(key, _)| *key == "skip") {
            flag("no longer needed: the cases that it skips pass".to_owned());
        }
        if decides("retries") && policy.retries > Some(0) && !self.was_flaky {
            flag("no longer needed: no run passed on a retry".to_owned());
        }
        let usual = runner.options.timeout.unwrap_or(default_timeout(self.has_commands));
        if decides("timeout") && policy.timeout > Some(usual) && self.longest_seconds < usual.as_secs_f64() / 2.0 {
            let (longest, usual) = (self.longest_seconds, usual.as_secs_f64());
            flag(format!("no longer needed: the longest run took {longest:.1} s, and without it a run has {usual} s"));
        }
        if policy.skip == Some(true) && !runner.rules.tries_skipped {
            entry.remarks.push("--try-skipped runs the cases that it skips".to_owned());
        }
        entry
    }
}
