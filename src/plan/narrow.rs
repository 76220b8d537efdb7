//! Narrows the cases by scope, filter and dtype. Each thing that the user named must be left with a case.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use te_check_references::names::nearest;
use te_check_references::{DtypeChoice, ops};

use super::{Case, Selection};
use crate::arch::canonical_name;
use crate::suite::{Glob, Suites};

impl Selection {
    pub(super) fn narrow(&self, mut cases: Vec<Case>, suites: &Suites) -> Result<Vec<Case>> {
        if !self.scopes.is_empty() {
            cases.retain(|case| self.scopes.contains(&case.origin.scope));
            ensure!(!cases.is_empty(), "no case selected: none has the scope {}", self.scopes.iter().join(" or "));
        }
        if let Some(filter) = self.unmatched(&self.filters, |filter| cases.iter().any(|case| case.matches(filter))) {
            bail!(
                "the filter `{}` matches none of {} cases{}\nA filter is a glob that must match a whole op, test name, \
                 suite name, tag or id, such as {}",
                filter.as_str(),
                cases.len(),
                hint(filter, suites),
                cases[0].id
            );
        }
        cases.retain(|case| self.filters.is_empty() || self.filters.iter().any(|filter| case.matches(filter)));

        if let Some(dtype) = self.unmatched(&self.dtypes, |dtype| cases.iter().any(|case| has_dtype(case, dtype))) {
            let present = cases.iter().filter_map(Case::stated).flat_map(|problem| problem.dtypes());
            let present = present.map(|(_, dtype)| dtype.to_string()).unique().sorted().join(", ");
            bail!("of the selected cases, none has --dtype {dtype}; their dtypes are: {present}");
        }
        cases.retain(|case| self.dtypes.is_empty() || self.dtypes.iter().any(|dtype| has_dtype(case, dtype)));
        if let Some(filter) = self.unmatched(&self.filters, |filter| cases.iter().any(|case| case.matches(filter))) {
            bail!("the filter `{}` matches no case with --dtype {}", filter.as_str(), self.dtypes.iter().join(","));
        }

        let why = "its `ops`, the tests' `backends` or the other options leave it out";
        let has_case = |name: &String| cases.iter().any(|case| case.target.backend.name() == name);
        if let Some(backend) = self.backends.iter().find(|name| !has_case(name)) {
            bail!("no case selected for the backend {backend}: {why}");
        }
        let has_case = |name: &String| cases.iter().any(|case| case.target.arch_name() == canonical_name(name));
        if let Some(arch) = self.archs.iter().find(|name| !has_case(name)) {
            bail!("no case selected for the arch {arch}: the other options leave it out");
        }
        Ok(cases)
    }

    /// The first item that has no case. A rerun needs a case for only one of them.
    fn unmatched<'a, T>(&self, items: &'a [T], has_case: impl Fn(&T) -> bool) -> Option<&'a T> {
        items.iter().find(|item| !has_case(item)).filter(|_| !(self.is_rerun && items.iter().any(&has_case)))
    }
}

fn has_dtype(case: &Case, wanted: &DtypeChoice) -> bool {
    let mut dtypes = case.stated().into_iter().flat_map(|problem| problem.dtypes());
    dtypes.any(|(_, dtype)| wanted.covers(dtype.resolve(case.target.arch().fp8)))
}

/// What the user probably meant by a filter that matches no case.
fn hint(filter: &Glob, suites: &Suites) -> String {
    let tests = suites.tests.iter().flat_map(|test| {
        let command = test.command.as_ref().map(|command| command.name.as_str());
        [Some(test.suite.as_str()), test.name.as_deref(), command].into_iter().flatten()
    });
    let names = ops::all().into_iter().map(|op| op.name()).chain(tests).unique().collect_vec();
    if let Some(name) = names.iter().find(|name| filter.matches(name)) {
        return format!("; `{name}` has no case at this level and scope, in these suites and on these backends");
    }
    let near = nearest(&filter.as_str().replace('*', ""), names);
    near.map_or(String::new(), |name| format!("; did you mean `{name}`?"))
}
