//! Whether what a policy excuses still happens.

use std::collections::BTreeSet;

use itertools::Itertools;
use te_check_reports::{COMMAND, Failure, FailureKind, Record, Status};

use super::{Entry, Uses};
use crate::runner::{Runner, default_timeout};
use crate::suite::{Policy, Rule};

/// These kinds say all that there is to say about a failure, so they need no `symptom`.
const WITHOUT_SYMPTOM: [FailureKind; 2] = [FailureKind::Timeout, FailureKind::Unsupported];

#[derive(Clone, Default)]
pub struct Evidence {
    /// The keys that it decided in some run.
    in_force: BTreeSet<&'static str>,
    /// The failures that occurred where it decided a key.
    failures: BTreeSet<(&'static str, FailureKind)>,
    was_flaky: bool,
    has_commands: bool,
    has_ops: bool,
    /// The most serious failure where it was in force.
    worst: Option<Failure>,
    longest_seconds: f64,
}

pub fn note_run(uses: &Uses, record: &Record, all: &mut [Evidence]) {
    for (rule, output, keys) in uses.iter().filter(|_| record.status.is_executed()) {
        let evidence = &mut all[*rule];
        let kinds = record.failures.iter().filter(|failure| failure.output.as_deref() == *output || output.is_none());
        evidence.failures.extend(keys.iter().copied().cartesian_product(kinds.map(|it| it.kind).collect_vec()));
        evidence.in_force.extend(keys);
        let excused = record.failures.iter().filter(|it| it.output.as_deref() == *output && it.excuse.is_some());
        evidence.worst = evidence.worst.iter().chain(excused).min_by(|a, b| a.by_seriousness(b)).cloned();
        evidence.has_ops |= record.case.op != COMMAND;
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
        // The tests of a command have no symptom, so a rule for commands alone needs none.
        let unlimited = policy.ignore.iter().chain(&policy.expect).flatten().filter(|_| policy.symptom.is_empty());
        let unlimited = unlimited.copied().filter(|kind| !WITHOUT_SYMPTOM.contains(kind)).unique().collect_vec();
        if !unlimited.is_empty() && self.has_ops {
            let hidden = match unlimited.contains(&FailureKind::Mismatch) {
                true => "all zeros would pass, as would NaN and any wrong number".to_owned(),
                false => {
                    format!("it excuses every failure of the kind {}", unlimited.iter().map(|it| it.name()).join(", "))
                }
            };
            let seen = self.worst.as_ref().map_or_else(String::new, |failure| {
                let place = failure.output.as_ref().map_or_else(String::new, |output| format!(" in `{output}`"));
                format!(". The most serious failure{place} was: {}", failure.symptom)
            });
            flag(format!("no limit: {hidden}. Add a `symptom`{seen}"));
        }
        // Some built-in faults are that large, and each was measured.
        let is_own = self.has_ops && !rule.is_built_in();
        for limit in policy.symptom.iter().filter(|limit| limit.allows_twice_the_value() && is_own) {
            flag(format!("too wide: twice the value would pass under {limit}, as under any `relative` of 1 or more"));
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
