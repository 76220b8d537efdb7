//! Every report leads with what is serious, and no limit on its length cuts off a NaN.

use te_check_reports::diff::{Diff, Side};
use te_check_reports::{
    Case, Failure, FailureKind, Grade, Record, Results, Run, Status, Symptom, WrongElements, github, html, junit,
    markdown, terminal,
};

fn record(op: &str, name: &str, status: Status, failures: Vec<Failure>) -> Record {
    let (id, op) = (format!("{op}/{name}/sm90/emu"), op.to_owned());
    let case = Case { id, op, arch: "sm90".into(), backend: "emu".into(), ..Case::default() };
    Record { failures, ..Record::new(case, status) }
}

/// All of these have the same `cause`, as mismatches do.
fn mismatch(output: &str, message: &str, wrong: WrongElements) -> Failure {
    let symptom = Symptom::Elements(WrongElements { elements: 100, ..wrong });
    let failure = Failure::new(FailureKind::Mismatch, Some(output), message).with_symptom(symptom);
    Failure { cause: "outside the interval".to_owned(), ..failure }
}

fn off(ulps: f64, message: &str) -> Failure {
    mismatch("y", message, WrongElements { finite: 1, ulps, ..WrongElements::default() })
}

fn nan(output: &str) -> Failure {
    mismatch(output, "poisoned", WrongElements { nan: 100, ..WrongElements::default() })
}

fn reports(results: &Results) -> [String; 5] {
    let annotations = |results: &Results| github::annotations(results).join("\n");
    [terminal::summary, markdown::render, junit::render, html::render, annotations].map(|render| render(results))
}

fn run(records: impl IntoIterator<Item = Record>) -> Results {
    Results::new(Run::default(), records.into_iter().collect())
}

#[test]
fn causes_are_split_by_symptom_and_sorted_under_their_worst_case() {
    let fail = |name, failures| record("norm", name, Status::Fail, failures);
    let results = run([
        fail("a", vec![Failure { grade: Some(Grade::Imprecise), ..off(900.0, "one more rounding") }]),
        fail("b", vec![off(1.0, "off by one step")]),
        fail("c", vec![off(128.0, "twice the reference")]),
        fail("d", vec![off(1.0, "off by one step"), nan("rsigma")]),
        fail("e", vec![nan("y")]),
        fail("f", vec![Failure::new(FailureKind::Crash, None, "a trap")]),
    ]);
    for report in reports(&results) {
        let places = ["f", "d", "e", "c", "a"].map(|name| report.find(&format!("norm/{name}/")).unwrap());
        assert!(places.is_sorted() && report.contains("up to 128 ULPs"), "{report}");
    }
    let summary = terminal::summary(&results);
    let causes: Vec<_> = summary.lines().filter_map(|line| line.strip_prefix("  ")).collect();
    let expected = [
        "crash: a trap",
        "[NaN or infinite] mismatch in rsigma: poisoned",
        "[NaN or infinite] mismatch in y: poisoned",
        "[up to 128 ULPs] mismatch in y: twice the reference",
        "[imprecise, up to 900 ULPs] mismatch in y: one more rounding",
    ];
    assert_eq!(causes, expected);
}

#[test]
fn no_limit_cuts_off_a_nan() {
    let crash = || Failure::new(FailureKind::Crash, None, format!("a trap\n{}", "long ".repeat(2000)));
    let crashes = (0..300).map(|op| record(&format!("op{op}"), "a", Status::Fail, vec![crash()]));
    let results = run(crashes.chain([record("late", "a", Status::Fail, vec![nan("dgamma")])]));
    let passing = run(results.cases.iter().map(|it| Record::new(it.case.clone(), Status::Pass)));
    let diff = Diff::new(&Side::whole(&passing), &Side::whole(&results), 2.0).unwrap().render(10);
    for report in reports(&results).iter().chain([&diff]) {
        assert!(report.lines().any(|line| line.contains("dgamma") && line.contains("NaN or infinite")), "{report}");
    }
}

#[test]
fn the_log_shows_what_each_rule_excused() {
    let known = |name, reason: &str, failure: Failure| {
        let failure = Failure { excuse: Some(reason.to_owned()), ..failure };
        Record { reason: Some(reason.to_owned()), ..record("norm", name, Status::Known, vec![failure]) }
    };
    let many = (0..60).map(|rule| known("x", &format!("rule {rule}"), Failure::new(FailureKind::Crash, None, "trap")));
    let own = [known("a", "mine", off(2.0, "")), known("b", "mine", off(37.0, "")), known("c", "mine", nan("dgamma"))];
    let summary = terminal::summary(&run(many.chain(own)));
    let line =
        "known: mine (3 cases, such as norm/c/sm90/emu): norm dgamma: NaN or infinite (1); norm y: up to 37 ULPs (2)";
    assert!(summary.lines().any(|it| it == line), "{summary}");
}

#[test]
fn ops_that_an_adapter_lacks_take_one_line_and_left_out_outputs_show() {
    let lacking = (0..38).map(|op| Record {
        reason: Some(format!("mine.py has no op{op}")),
        ..record(&format!("op{op}"), "a", Status::Unsupported, Vec::new())
    });
    let own = Record { left_out: vec!["rsigma".to_owned()], ..record("norm", "a", Status::Pass, Vec::new()) };
    let results = run(lacking.chain([own]));
    for report in [terminal::summary(&results), markdown::render(&results)] {
        assert_eq!(report.lines().filter(|line| line.contains("op0") || line.contains("op37")).count(), 1, "{report}");
        assert!(report.contains("38 other ops") && report.contains("1 pass (rsigma left out)"), "{report}");
    }
}
