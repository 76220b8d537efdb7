//! Every report, for a run that has every status and hostile text.

use std::collections::HashSet;

use te_check_reports::{
    Case, Execution, Failure, FailureKind, Number, Outcome, OutputFigures, Record, Results, Run, Status, Worst, files,
    github, junit, markdown, merge, terminal,
};

const HOSTILE: &str = "a <b> | ``` & \u{1b}[31m\u{8}\n::error x";

fn record(number: usize, status: Status) -> Record {
    let (id, op) = (format!("transpose/bf16/{number}x8/normal/s0/sm90/emu"), "transpose".to_owned());
    let case =
        Case { id, op, arch: "sm90".into(), backend: "emu".into(), execution: Execution::Emulated, ..Case::default() };
    let mut record = Record { seconds: 0.25, attempts: 1, ..Record::new(case, status) };
    if matches!(status, Status::Fail | Status::Ignored | Status::Known | Status::Flaky) {
        let kind = if number > 7 { FailureKind::Timeout } else { FailureKind::Mismatch };
        (record.kind, record.failures) =
            (Some(kind), vec![Failure::new(kind, Some("y"), format!("{number} wrong: {HOSTILE}"))]);
        record.repeat = Some(format!("te-check run --case {}", record.case.id));
    }
    match status {
        Status::Pass => record.warnings.push("vacuous".to_owned()),
        Status::Fail | Status::Flaky => {}
        _ => record.reason = Some(HOSTILE.to_owned()),
    }
    record
}

fn results(statuses: &[Status]) -> Results {
    let records = statuses.iter().enumerate().map(|(number, &status)| record(number, status));
    Results::new(Run { seconds: 2.0, ..Run::default() }, records.collect())
}

fn everything() -> Results {
    results(&[&Status::ALL[..], &[Status::Fail; 2]].concat())
}

#[test]
fn the_terminal_summary() {
    insta::assert_snapshot!(terminal::summary(&everything()));
}

#[test]
fn the_markdown_summary() {
    insta::assert_snapshot!(markdown::render(&everything()));
}

#[test]
fn junit_parses_with_unique_names_times_and_one_outcome_each() {
    let xml = junit::render(&everything());
    let document = roxmltree::Document::parse(&xml).unwrap();
    let mut timed = document.descendants().filter(|node| node.tag_name().name().starts_with("test"));
    assert!(timed.all(|node| node.has_attribute("time") && node.has_attribute("name")));

    let cases: Vec<_> = document.descendants().filter(|node| node.has_tag_name("testcase")).collect();
    assert_eq!(cases.iter().map(|case| case.attribute("name")).collect::<HashSet<_>>().len(), 10);
    let children = |case: &roxmltree::Node| case.children().map(|node| node.tag_name().name()).collect::<String>();
    let expected = "failure error error skipped skipped system-out system-out skipped skipped error";
    assert_eq!(cases.iter().map(children).collect::<Vec<_>>().join(" "), expected);
    assert!(cases[0].first_element_child().unwrap().text().unwrap().contains("a <b> | ``` &"));
}

#[test]
fn markdown_is_cut_to_fit_a_step_summary() {
    let mut results = results(&[Status::Fail; 400]);
    for (record, number) in results.cases.iter_mut().zip(0..) {
        record.failures[0].cause = format!("cause {number}");
        record.failures[0].message = "long ".repeat(4000);
    }
    let page = markdown::render(&results);
    assert!(page.len() < 1 << 20 && page.contains("Cut to fit") && page.contains("## Matrix"));
}

#[test]
fn the_outcome_follows_the_statuses() {
    use Status::*;
    for (statuses, outcome) in [
        (&[Pass, Ignored, Known, Flaky, Skipped, Unsupported][..], Outcome::NothingFailed),
        (&[Pass, Fail], Outcome::Failed),
        (&[Pass, Fail, NotRun], Outcome::Incomplete),
        (&[Skipped, Unsupported], Outcome::Incomplete),
    ] {
        assert_eq!(results(statuses).outcome(), outcome, "{statuses:?}");
    }
}

#[test]
fn results_read_back_and_replace_only_their_own_case_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = everything();
    let worst = Worst {
        index: vec![1],
        got: Number(f64::INFINITY),
        expected: Number(0.1),
        allowed: [Number(-f64::INFINITY), Number(0.2)],
    };
    let (name, dtype, hash) = ("y".to_owned(), "bf16".to_owned(), "00".to_owned());
    let figures = OutputFigures {
        name,
        dtype,
        hash,
        elements: 8,
        share: 1e6,
        rms_ulps: 0.3,
        wrong: 1,
        undefined: 0,
        worst: Some(worst),
        errors: None,
    };
    (first.cases[1].outputs, first.cases[1].case_file) = (vec![figures], Some("cases/old".to_owned()));
    for name in ["cases/old", "cases/kept by the user"] {
        files::write_atomically(&folder.path().join(name), b"").unwrap();
    }

    files::write_all(folder.path(), &first).unwrap();
    assert_eq!(files::read(&folder.path().join(files::RESULTS)).unwrap(), first);
    files::write_all(folder.path(), &everything()).unwrap();
    assert_eq!(["cases/old", "cases/kept by the user"].map(|name| folder.path().join(name).exists()), [false, true]);
}

#[test]
fn annotations_are_single_escaped_lines_within_githubs_limit() {
    insta::assert_snapshot!(github::annotations(&everything()).join("\n"));
    let mut many = results(&[Status::Fail; 30]);
    many.cases.iter_mut().for_each(|record| record.failures[0].cause = record.case.id.clone());
    let lines = github::annotations(&many);
    assert!(lines.len() == 10 && lines[9].ends_with("21 more are in the summary"), "{lines:?}");
}

#[test]
fn runners_of_one_arch_keep_apart_when_merged() {
    let part = |runner: &str, status| {
        let mut part = results(&[status]);
        part.cases[0].runner = Some(runner.to_owned());
        (runner.to_owned(), part)
    };
    let merged = merge(vec![part("h100", Status::Pass), part("h200", Status::Fail)], &[]).unwrap();
    assert!(markdown::render(&merged).contains("| transpose/bf16/0x8/normal/s0 | pass | fail |"));
    assert!(["h100", "h200"].iter().all(|runner| junit::render(&merged).contains(&format!("sm90/emu on {runner}\""))));
}

#[test]
fn a_failure_stands_unless_its_rerun_executed_it() {
    let after = |first, again| {
        let mut rerun = results(&[again]);
        rerun.run.rerun = true;
        merge(vec![("rerun".to_owned(), rerun), ("first".to_owned(), results(&[first]))], &[]).unwrap().cases[0].status
    };
    for again in [Status::Skipped, Status::Unsupported, Status::NotRun] {
        assert_eq!(after(Status::Fail, again), Status::Fail, "{again:?}");
    }
    assert_eq!(after(Status::Fail, Status::Known), Status::Known);
    assert_eq!(after(Status::NotRun, Status::Unsupported), Status::Unsupported);
}
