//! `junit.xml`, in the form that Jenkins, GitLab and the GitHub actions all read: flat suites, unique
//! names, a time on every node, and at most one outcome in a case.

use std::collections::BTreeMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::{FailureKind, Record, Results, Status, matrix, text};

/// Readers fail on huge text nodes and files.
const MOST_DETAIL_BYTES: usize = 4_000;
const MOST_MESSAGE_BYTES: usize = 300;

pub fn render(results: &Results) -> String {
    let mut suites = BTreeMap::<_, Vec<&Record>>::new();
    for record in &results.cases {
        // Jenkins discards a suite whose name it has seen, so the name holds the arch.
        suites.entry(format!("{} on {}", record.case.op, matrix::target_name(&record.case))).or_default().push(record);
    }
    let mut report = Report::new("te-check");
    report.set_time(duration(results.run.seconds));
    for (name, records) in suites {
        let mut suite = TestSuite::new(name);
        suite.set_time(duration(records.iter().map(|record| record.seconds).sum()));
        suite.add_test_cases(records.into_iter().map(test_case));
        report.add_test_suite(suite);
    }
    report.to_string().expect("writing XML to memory")
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn test_case(record: &Record) -> TestCase {
    let mut status = match (record.status, record.kind) {
        (Status::Pass | Status::Flaky, _) => TestCaseStatus::success(),
        (Status::Fail, Some(FailureKind::Crash | FailureKind::Timeout | FailureKind::Compile))
        | (Status::NotRun, _) => TestCaseStatus::non_success(NonSuccessKind::Error),
        (Status::Fail, _) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        (Status::Ignored | Status::Known | Status::Skipped | Status::Unsupported, _) => TestCaseStatus::skipped(),
    };
    let message = match (&record.reason, record.failures.first()) {
        (Some(reason), _) => format!("{}: {reason}", record.status.name()),
        (None, Some(failure)) => failure.to_string().lines().next().unwrap_or_default().to_owned(),
        (None, None) => String::new(),
    };
    let message = text::shortened(&text::one_line(&message), MOST_MESSAGE_BYTES);
    let details = text::shortened(&record.details(), MOST_DETAIL_BYTES);
    status.set_type(record.kind.map_or(record.status.name(), FailureKind::name));
    status.set_description(if details.is_empty() { &message } else { &details }).set_message(message);

    let case = &record.case;
    let mut test = TestCase::new(&case.id, status);
    // Jenkins splits the class name into package and class at its last dot.
    test.set_classname(format!("te-check.{}-{}.{}", case.arch, case.backend, case.op))
        .set_time(duration(record.seconds));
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
