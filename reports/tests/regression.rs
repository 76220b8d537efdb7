//! What counts as new. `--baseline` and `diff` must agree on every example.

use te_check_reports::diff::{Diff, Side};
use te_check_reports::{
    Baseline, Case, Failure, FailureKind, Outcome, OutputFigures, Record, Results, Run, Selected, Status, Subtest,
    SubtestStatus, Symptom, WrongElements, github, html, junit, markdown, merge, terminal,
};

fn output(name: &str) -> OutputFigures {
    let json = serde_json::json!({
        "name": name, "dtype": "bf16", "elements": 1000, "share": 0.5, "rms_ulps": 0.3, "hash": "0", "wrong": 0,
        "undefined": 0,
    });
    serde_json::from_value(json).unwrap()
}

fn passing(op: &str) -> Record {
    let case = Case {
        id: format!("{op}/bf16/8x125/normal/s0/sm90/emu"),
        op: op.into(),
        arch: "sm90".into(),
        backend: "emu".into(),
        dtype: "bf16".into(),
        suite: Some("norms".into()),
        level: Some(2),
        scope: "sgpu".into(),
        ..Case::default()
    };
    Record { outputs: vec![output("y"), output("rsigma")], ..Record::new(case, Status::Pass) }
}

fn pass() -> Record {
    passing("norm")
}

fn failing(wrong: WrongElements) -> Record {
    let mut record = Record { status: Status::Fail, ..pass() };
    record.outputs[0].rms_ulps += wrong.ulps * (wrong.finite as f64 / 1000.0).sqrt();
    let symptom = Symptom::Elements(WrongElements { elements: 1000, ..wrong });
    record.failures.push(Failure::new(FailureKind::Mismatch, Some("y"), "wrong").with_symptom(symptom));
    record
}

fn off(finite: usize, ulps: f64) -> Record {
    failing(WrongElements { finite, ulps, ..WrongElements::default() })
}

fn nan() -> Record {
    failing(WrongElements { nan: 1000, ..WrongElements::default() })
}

fn stopped(kind: FailureKind, error: &str) -> Record {
    Record { status: Status::Fail, outputs: Vec::new(), failures: vec![Failure::new(kind, None, error)], ..pass() }
}

fn excused(mut record: Record, limited: bool) -> Record {
    record.failures.iter_mut().for_each(|it| (it.excuse, it.limited) = (Some("a rule".into()), limited));
    Record { status: Status::Known, reason: Some("a rule".into()), ..record }
}

fn unexecuted(status: Status) -> Record {
    Record { status, reason: Some("not today".into()), outputs: Vec::new(), ..pass() }
}

fn changed(mut record: Record, change: impl FnOnce(&mut Record)) -> Record {
    change(&mut record);
    record
}

fn command(tests: &[(&str, SubtestStatus, &str)]) -> Record {
    let subtest = |&(name, status, message): &(&str, SubtestStatus, &str)| Subtest {
        name: name.into(),
        status,
        seconds: 0.0,
        message: message.into(),
        details: String::new(),
    };
    let subtests: Vec<_> = tests.iter().map(subtest).collect();
    let record = if subtests.iter().any(Subtest::failed) { stopped(FailureKind::Mismatch, "exit 1") } else { pass() };
    Record { subtests, outputs: Vec::new(), ..record }
}

fn selected() -> Selected {
    let one = |name: &str| [name.to_owned()].into();
    Selected { archs: one("sm90"), backends: one("emu"), suites: one("norms"), ..Selected::default() }
}

/// One case always passes, so that no run is empty.
fn results(records: impl IntoIterator<Item = Record>) -> Results {
    let run = Run { selected: vec![selected()], ..Run::default() };
    Results::new(run, records.into_iter().chain([passing("steady")]).collect())
}

fn held_against(old: &Results, new: &Results) -> Results {
    let (baseline, mut new) = (Baseline::new(old.clone()), new.clone());
    // A run settles each record as it comes, and then all of them again.
    new.cases.iter_mut().for_each(|record| baseline.excuse(record));
    baseline.apply(&mut new, |_| true);
    new
}

#[track_caller]
fn is_regression(old: &Results, new: &Results) -> bool {
    let by_baseline = held_against(old, new).outcome() == Outcome::Failed;
    assert_eq!(Diff::new(&Side::whole(old), &Side::whole(new), 2.0).unwrap().has_regression(), by_baseline);
    by_baseline
}

#[test]
fn a_failure_is_new_if_its_symptom_changed_or_it_grew() {
    let crash = |error| stopped(FailureKind::Crash, error);
    let race =
        || changed(pass(), |it| it.failures.push(Failure::new(FailureKind::Nondeterministic, Some("y"), "race")));
    for (old, new, is_new, why) in [
        (off(1, 3.0), off(1, 3.0), false, "the same"),
        (off(10, 3.0), off(12, 4.0), false, "about the same"),
        (off(900, 300.0), off(1, 2.0), false, "smaller"),
        (nan(), nan(), false, "the same NaN"),
        (off(1, 3.0), nan(), true, "NaN"),
        (nan(), off(1, 3.0), true, "another symptom, even a milder one"),
        (off(1, 3.0), off(1, 300.0), true, "larger"),
        (off(1, 3.0), off(1000, 3.0), true, "more elements"),
        (crash("a trap in block 3"), crash("a trap in block 7"), false, "the same error"),
        (crash("a trap in block 3"), crash("an illegal address"), true, "another error"),
        (excused(off(1, 3.0), false), excused(off(1, 3.0), false), false, "the same, under a rule"),
        (excused(off(1, 3.0), false), excused(nan(), false), true, "NaN under a rule without limits"),
        (excused(off(1, 3.0), true), excused(off(1, 300.0), true), true, "growth within a rule's limits"),
        (excused(off(1, 3.0), false), off(1, 3.0), true, "its rule is gone"),
        (off(1, 3.0), excused(off(1, 3.0), false), false, "it got a rule"),
        (pass(), excused(off(1, 3.0), false), false, "a small failure under a rule"),
        (pass(), excused(off(1000, 128.0), false), true, "a large one"),
        (pass(), excused(nan(), false), true, "from passing to NaN under a rule without limits"),
        (pass(), excused(nan(), true), false, "a rule describes that NaN"),
        (pass(), excused(race(), false), false, "a race that a rule forgives"),
        (unexecuted(Status::Skipped), excused(nan(), false), false, "there is nothing to compare with"),
    ] {
        assert_eq!(is_regression(&results([old]), &results([new])), is_new, "{why}");
    }
}

#[test]
fn a_failure_that_loses_its_excuse_says_why() {
    let now = held_against(&results([excused(off(1, 3.0), false)]), &results([excused(nan(), false)]));
    let details = now.cases[0].details();
    assert_eq!(details.matches("in the baseline: off by up to 3 ULPs").count(), 1, "{details}");
    assert_eq!(details.matches("does not excuse it: a rule").count(), 1, "{details}");
}

#[test]
fn a_failure_cannot_grow_step_by_step_through_a_chain_of_baselines() {
    let second = held_against(&results([off(1, 10.0)]), &results([off(1, 17.0)]));
    assert_eq!(second.outcome(), Outcome::NothingFailed);
    assert!(!is_regression(&second, &results([off(1, 19.0)])));
    assert!(is_regression(&second, &results([off(1, 29.0)])));
    // Once it is much smaller, that is its size.
    let mended = held_against(&second, &results([off(1, 2.0)]));
    assert!(is_regression(&mended, &results([off(1, 10.0)])));
}

#[test]
fn what_passed_must_still_be_judged() {
    let vacuous = || changed(pass(), |it| it.warnings.push("vacuous: `y` would also pass as all zeros".into()));
    let without_rsigma = |record| changed(record, |it| it.outputs.truncate(1));
    for (old, new, is_lost, why) in [
        (pass(), unexecuted(Status::Unsupported), true, "unsupported"),
        (pass(), unexecuted(Status::Skipped), true, "skipped"),
        (pass(), without_rsigma(pass()), true, "an output is left out"),
        (pass(), vacuous(), true, "vacuous"),
        (pass(), changed(pass(), |it| it.outputs[0].undefined = 1000), true, "undefined"),
        (pass(), excused(stopped(FailureKind::Crash, "a trap"), false), true, "behind an excused crash"),
        (off(1, 3.0), without_rsigma(off(1, 3.0)), true, "the output that passed beside a failure"),
        (off(1, 3.0), unexecuted(Status::Skipped), true, "the same, with its whole case"),
        (without_rsigma(off(1, 3.0)), unexecuted(Status::Skipped), false, "nothing had passed"),
        (vacuous(), vacuous(), false, "it was vacuous before"),
        (without_rsigma(pass()), pass(), false, "more is judged"),
        (unexecuted(Status::Skipped), unexecuted(Status::Unsupported), false, "it was not judged before"),
    ] {
        assert_eq!(is_regression(&results([old]), &results([new])), is_lost, "{why}");
    }
}

#[test]
fn the_tests_inside_a_command_count_like_cases() {
    use SubtestStatus::*;
    let old = results([command(&[("a", Pass, ""), ("b", Fail, "off by 0.1 in /tmp/x1")])]);
    for (tests, is_new) in [
        (&[("a", Pass, ""), ("b", Fail, "off by 0.2 in /tmp/y2")][..], false),
        (&[("a", Pass, ""), ("b", Pass, "")], false),
        (&[("a", Pass, ""), ("b", Fail, "off by nan in /tmp/x1")], true),
        (&[("a", Pass, ""), ("b", Error, "off by 0.1 in /tmp/x1")], true),
        (&[("a", Skipped, ""), ("b", Fail, "off by 0.1 in /tmp/x1")], true),
        (&[("b", Pass, "")], true),
    ] {
        assert_eq!(is_regression(&old, &results([command(tests)])), is_new, "{tests:?}");
    }
    let mut lower = results([command(&[("b", Pass, "")])]);
    lower.run.level = Some(1);
    assert!(!is_regression(&old, &lower));
}

#[test]
fn an_absent_case_is_lost_only_if_it_is_still_selected() {
    let one = |name: &str| [name.to_owned()].into();
    let other_backend = Selected { backends: one("torch"), ..selected() };
    let other_suite = Selected { suites: one("casts"), ..selected() };
    for (now, is_lost, why) in [
        (selected(), true, "the same selection"),
        (Selected { level: Some(2), ..selected() }, true, "its own level"),
        (Selected { filters: one("no*"), ..selected() }, true, "a filter that matches it"),
        (Selected { dtypes: one("bf16"), ..selected() }, true, "its own dtype"),
        (other_backend.clone(), true, "the same options, and its backend is gone"),
        (other_suite.clone(), true, "the same options, and its suite is gone"),
        (Selected { suites_with_backends: one("norms"), ..selected() }, true, "the same options"),
        (Selected { suites_with_backends: one("norms"), level: Some(2), ..selected() }, false, "a later test had it"),
        (Selected { level: Some(1), ..selected() }, false, "a lower level"),
        (Selected { filters: one("steady"), ..selected() }, false, "a filter"),
        (Selected { dtypes: one("f16"), ..selected() }, false, "another dtype"),
        (Selected { scopes: one("mgpu"), ..selected() }, false, "another scope"),
        (Selected { seed: 1, ..selected() }, false, "another seed"),
        (Selected { archs: one("gfx942"), ..selected() }, false, "another arch"),
        (Selected { named_backends: one("torch"), ..other_backend }, false, "another --backend"),
        (Selected { suite_paths: one("casts.yaml"), ..other_suite }, false, "another --suite"),
    ] {
        let mut new = results([]);
        new.run.selected = vec![now];
        assert_eq!(is_regression(&results([pass()]), &new), is_lost, "{why}");
    }
}

#[test]
fn every_report_shows_a_loss_and_so_does_a_merge_without_the_baseline() {
    let shard = held_against(&results([pass()]), &results([unexecuted(Status::Unsupported)]));
    let merged = merge(vec![("shard".to_owned(), shard)], &[]).unwrap();
    assert_eq!(merged.outcome(), Outcome::Failed);
    let annotations = github::annotations(&merged).join("\n");
    assert!(annotations.starts_with("::error") && junit::render(&merged).contains("failures=\"1\""));
    let reports = [terminal::summary, markdown::render, junit::render, html::render].map(|render| render(&merged));
    for report in reports.iter().chain([&annotations]) {
        assert!(report.contains("from passing to unsupported"), "{report}");
    }
}
