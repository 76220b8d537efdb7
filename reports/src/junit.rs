//! `junit.xml`, in the form that Jenkins, GitLab and the GitHub actions all read: flat suites, unique
//! names, a time on every node, and at most one outcome in a case.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::{Case, FailureKind, Record, Results, Status, Subtest, SubtestStatus, matrix, text};

/// Readers fail on huge text nodes and files.
const MOST_DETAIL_BYTES: usize = 4_000;
const MOST_MESSAGE_BYTES: usize = 300;

pub fn render(results: &Results) -> String {
    let mut report = report(&results.cases.iter().collect::<Vec<_>>(), results.run.seconds);
    if !results.run.missing.is_empty() {
        // Otherwise a reader of this file alone would take half a run for a pass.
        let gaps = results.run.missing.iter().map(|gap| {
            let (gap, mut status) = (text::one_line(&gap.message), TestCaseStatus::non_success(NonSuccessKind::Error));
            status.set_type("missing").set_message(&gap).set_description(&gap);
            let mut test = TestCase::new(format!("missing: {gap}"), status);
            test.set_classname("te-check.merge").set_time(Duration::ZERO);
            test
        });
        let mut suite = TestSuite::new("merge");
        suite.set_time(Duration::ZERO).add_test_cases(gaps);
        report.add_test_suite(suite);
    }
    report.to_string().expect("writing XML to memory")
}

pub(crate) fn render_records(records: &[&Record], seconds: f64) -> String {
    report(records, seconds).to_string().expect("writing XML to memory")
}

fn report(records: &[&Record], seconds: f64) -> Report {
    let (mut suites, mut uses) = (BTreeMap::<_, Vec<&Record>>::new(), HashMap::<_, usize>::new());
    for record in records {
        // Jenkins discards a suite whose name it has seen, so the name holds the arch.
        suites.entry(format!("{} on {}", record.case.subject(), matrix::column_name(record))).or_default().push(record);
        *uses.entry(&record.case.id).or_default() += 1;
    }
    let mut report = Report::new("te-check");
    report.set_time(duration(seconds));
    for (name, records) in suites {
        let mut suite = TestSuite::new(name);
        suite.set_time(duration(records.iter().map(|record| record.seconds).sum()));
        for record in records {
            let name = match &record.runner {
                Some(runner) if uses[&record.case.id] > 1 => format!("{} on {runner}", record.case.id),
                _ => record.case.id.clone(),
            };
            suite.add_test_case(test_case(record, &name));
            suite.add_test_cases(record.subtests.iter().map(|subtest| subtest_case(record, &name, subtest)));
        }
        report.add_test_suite(suite);
    }
    report
}

/// Jenkins splits it into package and class at its last dot.
fn class_name(case: &Case) -> String {
    format!("te-check.{}-{}.{}", case.arch, case.backend, case.subject())
}

fn subtest_case(record: &Record, parent: &str, subtest: &Subtest) -> TestCase {
    let excuse = record.reason.as_ref().filter(|_| subtest.failed());
    let mut status = match subtest.status {
        SubtestStatus::Pass => TestCaseStatus::success(),
        SubtestStatus::Fail if excuse.is_none() => TestCaseStatus::non_success(NonSuccessKind::Failure),
        SubtestStatus::Error if excuse.is_none() => TestCaseStatus::non_success(NonSuccessKind::Error),
        _ => TestCaseStatus::skipped(),
    };
    let message = excuse.map_or(subtest.message.clone(), |reason| format!("{}: {reason}", record.status.name()));
    let details = if subtest.details.is_empty() { &subtest.message } else { &subtest.details };
    status.set_message(text::shortened(&text::one_line(&message), MOST_MESSAGE_BYTES));
    status.set_description(text::printable(details));
    let mut test = TestCase::new(format!("{parent}::{}", subtest.name), status);
    test.set_classname(class_name(&record.case)).set_time(duration(subtest.seconds));
    test
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn test_case(record: &Record, name: &str) -> TestCase {
    let mut status = match (record.status, record.kind) {
        (Status::Pass | Status::Flaky, _) => TestCaseStatus::success(),
        (Status::Fail, Some(FailureKind::Crash | FailureKind::Timeout | FailureKind::Compile))
        | (Status::NotRun, _) => TestCaseStatus::non_success(NonSuccessKind::Error),
        (Status::Fail, _) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        (Status::Ignored | Status::Known | Status::Skipped | Status::Unsupported, _) => TestCaseStatus::skipped(),
    };
    let message = match (&record.reason, record.failures.first()) {
        (Some(reason), _) => format!("{}: {reason}", record.status.name()),
        (None, Some(failure)) => failure.summary(),
        (None, None) => String::new(),
    };
    let message = text::shortened(&text::one_line(&message), MOST_MESSAGE_BYTES);
    let details = text::shortened(&record.details(), MOST_DETAIL_BYTES);
    status.set_type(record.kind.map_or(record.status.name(), FailureKind::name));
    status.set_description(if details.is_empty() { &message } else { &details }).set_message(message);

    let mut test = TestCase::new(name, status);
    test.set_classname(class_name(&record.case)).set_time(duration(record.seconds));
    let mut notes: Vec<_> = record.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    notes.extend(record.tolerances.iter().map(|reason| format!("tolerance: {reason}")));
    notes.extend(
        (record.status == Status::Flaky).then(|| format!("flaky: passed on attempt {}\n{details}", record.attempts)),
    );
    if !notes.is_empty() {
        test.set_system_out(text::shortened(&text::printable(&notes.join("\n")), MOST_DETAIL_BYTES));
    }
    test
}
