//! `explore` finds a bug that lies beside a threshold, shrinks it, and repeats under its seed.

mod common;

use std::collections::HashSet;

use common::{Scratch, assert_mentions};
use itertools::Itertools;
use te_check_reports::Status;

/// It forgets the last column if `is_wrong`, which is Python. It refuses what would take it long.
fn transpose(is_wrong: &str) -> String {
    format!(
        "import te_check
def transpose(x, y, rows, cols, call):
    te_check.call.require(rows * cols < 20000 and call.dtypes['x'] == 'f32', 'too much for plain Python')
    for r, row in enumerate(x):
        for c, value in enumerate(row):
            y[c, r] = 0.0 if c + 1 == cols and ({is_wrong}) else value
"
    )
}

fn explore(scratch: &Scratch, flags: &str) -> common::Ran {
    scratch.write("suite.yaml", "tests: {op: transpose, dtype: f32, shape: 3x5}");
    scratch.run(&format!("explore --adapter kernel.py --arch cpu --suite suite.yaml {flags}"))
}

#[test]
fn a_bug_past_a_threshold_is_reported_once_with_an_entry_that_fails_again() {
    let scratch = Scratch::new();
    scratch.write("kernel.py", transpose("cols > 32"));
    scratch.write("suite.yaml", "tests: {op: transpose, dtype: f32, shape: 3x5}");
    scratch.run("run --adapter kernel.py --arch cpu --suite suite.yaml").expect(0);

    // The first round runs however short the time is, and shrinking gets a least time of its own.
    let stdout = explore(&scratch, "--seconds 4").expect(1).stdout;
    let failed = scratch.results().cases.into_iter().filter(|it| it.status == Status::Fail).collect_vec();
    assert_eq!(failed.len(), 1, "{stdout}");
    assert_mentions(&failed[0].case.id, &["transpose/f32/1x33/"]);
    let kept = stdout.split_once("add them to a suite:\n").unwrap().1;
    scratch.write("kept.yaml", kept).run("run --adapter kernel.py --arch cpu --suite kept.yaml").expect(1);
}

#[test]
fn a_seed_repeats_its_cases_and_shards_share_none() {
    let scratch = Scratch::new();
    scratch.write("kernel.py", transpose("False"));
    // Whether a case with a long axis runs depends on the clock, and so does the number of rounds.
    let drawn = |flags: &str| -> HashSet<String> {
        explore(&scratch, &format!("--seconds 1.5 --out te-check-results {flags}")).expect(0);
        let ids = scratch.results().cases.into_iter().map(|it| it.case.id);
        ids.filter(|id| id.split('/').nth(2).unwrap().split('x').all(|size| size.len() < 4)).collect()
    };
    let (alone, together) = (drawn("--seed 3 --jobs 1"), drawn("--seed 3 --jobs 2"));
    assert!(!alone.is_empty() && (alone.is_subset(&together) || together.is_subset(&alone)));
    let (first, second) = (drawn("--shard 1/2"), drawn("--shard 2/2"));
    assert!(!first.is_empty() && first.is_disjoint(&second));
}

#[test]
fn a_backend_that_takes_nothing_does_not_pass() {
    let scratch = Scratch::new();
    scratch.write("kernel.py", "def transpose(x, y):\n    raise NotImplementedError\n");
    explore(&scratch, "--seconds 0.1").expect(2);
}
