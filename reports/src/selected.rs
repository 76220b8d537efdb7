//! What a run's options selected. It tells a case that went missing from one that was never asked for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{COMMAND, Case, Run};

/// The selection of one run, before it was split into shards. An empty list of filters, dtypes or scopes takes all.
/// A run of cases that were named by their ids has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Selected {
    pub level: Option<u32>,
    pub seed: u64,
    pub runner: Option<String>,
    /// The archs and backends that had cases.
    pub archs: BTreeSet<String>,
    pub backends: BTreeSet<String>,
    /// The values of `--backend`.
    pub named_backends: BTreeSet<String>,
    /// The suites that had tests.
    pub suites: BTreeSet<String>,
    /// Those of them in which a test keeps to some backends.
    pub suites_with_backends: BTreeSet<String>,
    /// The values of `--suite`.
    pub suite_paths: BTreeSet<String>,
    pub filters: BTreeSet<String>,
    pub dtypes: BTreeSet<String>,
    pub scopes: BTreeSet<String>,
}

impl Selected {
    /// The selections of the runs in a merge. The shards of one run have the same.
    pub(crate) fn joined(runs: &[&Run]) -> Vec<Self> {
        runs.iter().flat_map(|run| &run.selected).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// Whether this selection asks for `case`, which an earlier run executed on `runner` under the selections `before`.
    ///
    /// Each option must either match the case or be no narrower than it was. The second way catches what the record
    /// cannot show, such as a suite that was deleted from a folder, or a backend that was dropped from a runner.
    pub(crate) fn covers(&self, case: &Case, runner: Option<&str>, before: &[Self]) -> bool {
        let was = |holds: &dyn Fn(&Self) -> bool| {
            let own = before.iter().filter(|it| it.runner.as_deref() == runner && it.archs.contains(&case.arch));
            let mut own = own.peekable();
            own.peek().is_some() && own.all(holds)
        };
        let allows = |option: fn(&Self) -> &BTreeSet<String>, matches: &dyn Fn(&str) -> bool| {
            option(self).is_empty()
                || option(self).iter().any(|value| matches(value))
                || was(&|old| !option(old).is_empty() && option(old).is_subset(option(self)))
        };
        let same_backends = |old: &Self| {
            (&old.named_backends, &old.runner, old.level) == (&self.named_backends, &self.runner, self.level)
        };
        let same_suites = |old: &Self| {
            old.suite_paths.is_empty() == self.suite_paths.is_empty() && old.suite_paths.is_subset(&self.suite_paths)
        };
        // A record names the first test that has its problem. If that test keeps to other backends, the case came from
        // a second test, which a lower level or fewer suites may leave out.
        let origin_is_unsure = case.suite.as_ref().is_some_and(|suite| self.suites_with_backends.contains(suite));
        self.archs.contains(&case.arch)
            && (!origin_is_unsure || was(&|old| same_backends(old) && same_suites(old)))
            && self.runner.as_deref().zip(runner).is_none_or(|(own, other)| own == other)
            && (self.backends.contains(&case.backend)
                || self.named_backends.contains(&case.backend)
                || was(&same_backends))
            && case.level.is_some_and(|level| self.level.is_none_or(|most| level <= most))
            && (case.op == COMMAND || case.seed == self.seed)
            && (case.suite.as_ref().is_some_and(|suite| self.suites.contains(suite)) || was(&same_suites))
            && allows(|it| &it.scopes, &|scope| scope == case.scope)
            && allows(|it| &it.dtypes, &|dtype| case.dtype.split([',', '=']).any(|own| own == dtype))
            && allows(|it| &it.filters, &|filter| matches_filter(case, filter))
    }
}

fn matches_filter(case: &Case, filter: &str) -> bool {
    let Ok(pattern) = glob::Pattern::new(filter) else { return false };
    let tag = case.tag();
    let names = [&case.id, &case.op, &tag].into_iter().chain(&case.suite).chain(&case.test).map(String::as_str);
    names.chain([case.subject()]).any(|name| pattern.matches(name))
}
