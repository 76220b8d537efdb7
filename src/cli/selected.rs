//! The selection as results record it.

use std::collections::BTreeSet;
use std::path::{Component, PathBuf};

use te_check_reports::Selected;

use crate::plan::{Plan, Selection};
use crate::suite::{Backends, Suites};

/// Empty for a run of cases that were named by their ids, since it asks for nothing beyond them.
pub fn describe(suite_paths: &[PathBuf], selection: &Selection, suites: &Suites, plan: &Plan) -> Vec<Selected> {
    fn texts(values: impl IntoIterator<Item = impl ToString>) -> BTreeSet<String> {
        values.into_iter().map(|value| value.to_string()).collect()
    }

    if !selection.ids.is_empty() {
        return Vec::new();
    }
    // `./suites/` and `suites` are one folder.
    let plain = |path: &PathBuf| path.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>();
    vec![Selected {
        level: selection.level,
        seed: selection.seed.unwrap_or_default(),
        runner: selection.runner.as_ref().map(|runner| runner.name.clone()),
        archs: texts(plan.targets.iter().map(|target| target.arch_name())),
        backends: texts(plan.targets.iter().map(|target| target.backend.name())),
        named_backends: texts(&selection.backends),
        suites: texts(suites.tests.iter().map(|test| &test.suite)),
        suites_with_backends: texts(
            suites.tests.iter().filter(|test| !matches!(test.backends, Backends::All)).map(|test| &test.suite),
        ),
        suite_paths: suite_paths.iter().map(|path| plain(path).display().to_string()).collect(),
        filters: texts(selection.filters.iter().map(|filter| filter.as_str())),
        dtypes: texts(&selection.dtypes),
        scopes: texts(&selection.scopes),
    }]
}
