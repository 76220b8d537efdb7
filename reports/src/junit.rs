//! `junit.xml`, in the form that Jenkins, GitLab and the GitHub actions all read: flat suites, unique
//! names, a time on every node, and at most one outcome in a case. The most serious failures come first.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::{
    Case, Changes, FailureKind, Record, Results, Status, Subtest, SubtestStatus, causes, matrix, remarks, text,
};

/// Readers fail on huge text nodes and files.
const MOST_DETAIL_BYTES: usize = 4_000;
const MOST_MESSAGE_BYTES: usize = 300;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Success,
    Skipped,
    Failure,
    Error,
}

/// A `testcase`. Each is made only when it is written, since a run may have hundreds of thousands.
struct Test {
    name: String,
    class: String,
    seconds: f64,
    outcome: Outcome,
    kind: &'static str,
    message: String,
    details: String,
    /// Its `system-out`.
    notes: String,
}

pub fn write(results: &Results, out: &mut impl Write) -> io::Result<()> {
    write_report(&results.cases.iter().collect::<Vec<_>>(), &tests_of_the_run(results), results.run.seconds, out)
}

pub fn render(results: &Results) -> String {
    text::written(|out| write(results, out))
}

pub(crate) fn render_records(records: &[&Record], seconds: f64) -> String {
    text::written(|out| write_report(records, &[], seconds, out))
}

/// What fails a run although no case failed. Otherwise a reader of this file alone would take the run for a pass.
fn tests_of_the_run(results: &Results) -> Vec<Test> {
    let test = |outcome, kind, message: String, details: String| Test {
        name: text::shortened(&message, MOST_MESSAGE_BYTES),
        class: "te-check.run".to_owned(),
        seconds: 0.0,
        outcome,
        kind,
        message,
        details: text::shortened(&details, MOST_DETAIL_BYTES),
        notes: String::new(),
    };
    let gaps = remarks::gaps(results).into_iter().zip(&results.run.missing);
    let gaps = gaps.map(|(line, gap)| Test {
        message: gap.message.clone(),
        ..test(Outcome::Error, "missing", line, gap.message.clone())
    });
    let losses = results.run.baseline.iter().flat_map(Changes::losses);
    gaps.chain(losses.map(|(title, ids)| test(Outcome::Failure, "baseline", title, ids.join("\n")))).collect()
}

fn write_report(records: &[&Record], of_the_run: &[Test], seconds: f64, out: &mut impl Write) -> io::Result<()> {
    let (mut suites, mut uses) = (BTreeMap::<_, Vec<&Record>>::new(), HashMap::<_, usize>::new());
    for record in records {
        // Jenkins discards a suite whose name it has seen, so the name holds the arch.
        suites.entry(format!("{} on {}", record.case.subject(), matrix::column_name(record))).or_default().push(record);
        *uses.entry(&record.case.id).or_default() += 1;
    }
    let mut suites: Vec<_> = suites.into_iter().collect();
    suites.iter_mut().for_each(|(_, records)| records.sort_by(|a, b| causes::by_seriousness(a, b)));
    suites.sort_by(|(_, a), (_, b)| causes::by_seriousness(a[0], b[0]));

    let mut xml = Writer::new_with_indent(out, b' ', 4);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let run_outcomes = || of_the_run.iter().map(|test| test.outcome);
    write_group(&mut xml, ["testsuites", "te-check"], outcomes(records).chain(run_outcomes()), seconds, |xml| {
        for (name, records) in &suites {
            let seconds = records.iter().map(|record| record.seconds).sum();
            write_group(xml, ["testsuite", name], outcomes(records), seconds, |xml| {
                records.iter().try_for_each(|record| write_record(xml, record, uses[&record.case.id] > 1))
            })?;
        }
        if of_the_run.is_empty() {
            return Ok(());
        }
        write_group(xml, ["testsuite", "the whole run"], run_outcomes(), 0.0, |xml| {
            of_the_run.iter().try_for_each(|test| write_test(xml, test))
        })
    })?;
    xml.get_mut().write_all(b"\n")
}

fn write_group<W: Write>(
    xml: &mut Writer<W>,
    [tag, name]: [&str; 2],
    outcomes: impl Iterator<Item = Outcome>,
    seconds: f64,
    content: impl FnOnce(&mut Writer<W>) -> io::Result<()>,
) -> io::Result<()> {
    let mut counts = [0usize; 4];
    outcomes.for_each(|outcome| counts[outcome as usize] += 1);
    let count = |outcome: Outcome| counts[outcome as usize].to_string();
    let attributes = [
        ("name", text::one_line(name)),
        ("tests", counts.iter().sum::<usize>().to_string()),
        ("skipped", count(Outcome::Skipped)),
        ("failures", count(Outcome::Failure)),
        ("errors", count(Outcome::Error)),
        ("time", time(seconds)),
    ];
    let attributes = attributes.iter().map(|(key, value)| (*key, value.as_str()));
    xml.create_element(tag).with_attributes(attributes).write_inner_content(content).map(drop)
}

fn write_record(xml: &mut Writer<impl Write>, record: &Record, id_is_shared: bool) -> io::Result<()> {
    let name = match &record.runner {
        Some(runner) if id_is_shared => format!("{} on {runner}", record.case.id),
        _ => record.case.id.clone(),
    };
    write_test(xml, &case_test(record, &name))?;
    record.subtests.iter().try_for_each(|subtest| write_test(xml, &subtest_test(record, &name, subtest)))
}

fn write_test(xml: &mut Writer<impl Write>, test: &Test) -> io::Result<()> {
    let (name, class, time) = (text::printable(&test.name), text::printable(&test.class), time(test.seconds));
    let element = xml.create_element("testcase");
    let element = element.with_attributes([("name", &*name), ("classname", &*class), ("time", &*time)]);
    if test.outcome == Outcome::Success && test.notes.is_empty() {
        return element.write_empty().map(drop);
    }
    let content = |xml: &mut Writer<_>| {
        if let Some(tag) = [None, Some("skipped"), Some("failure"), Some("error")][test.outcome as usize] {
            let message = text::shortened(&text::one_line(&test.message), MOST_MESSAGE_BYTES);
            let outcome = xml.create_element(tag).with_attribute(("message", &*message));
            let outcome = outcome.with_attributes((!test.kind.is_empty()).then_some(("type", test.kind)));
            outcome.write_text_content(BytesText::new(&text::printable(&test.details)))?;
        }
        if !test.notes.is_empty() {
            xml.create_element("system-out").write_text_content(BytesText::new(&text::printable(&test.notes)))?;
        }
        Ok(())
    };
    element.write_inner_content(content).map(drop)
}

fn time(seconds: f64) -> String {
    format!("{:.3}", if seconds.is_finite() && seconds > 0.0 { seconds } else { 0.0 })
}

/// Jenkins splits it into package and class at its last dot.
fn class_name(case: &Case) -> String {
    format!("te-check.{}-{}.{}", case.arch, case.backend, case.subject())
}

fn outcomes<'a>(records: &'a [&Record]) -> impl Iterator<Item = Outcome> + 'a {
    records.iter().flat_map(|record| {
        record.subtests.iter().map(|subtest| subtest_outcome(record, subtest)).chain([case_outcome(record)])
    })
}

fn case_outcome(record: &Record) -> Outcome {
    match (record.status, causes::worst(record).map(|failure| failure.kind)) {
        (Status::Pass | Status::Flaky, _) => Outcome::Success,
        (Status::Fail, Some(FailureKind::Crash | FailureKind::Timeout | FailureKind::Compile))
        | (Status::NotRun, _) => Outcome::Error,
        (Status::Fail, _) => Outcome::Failure,
        (Status::Ignored | Status::Known | Status::Skipped | Status::Unsupported, _) => Outcome::Skipped,
    }
}

fn subtest_outcome(record: &Record, subtest: &Subtest) -> Outcome {
    match subtest.status {
        SubtestStatus::Pass => Outcome::Success,
        SubtestStatus::Fail if record.reason.is_none() => Outcome::Failure,
        SubtestStatus::Error if record.reason.is_none() => Outcome::Error,
        _ => Outcome::Skipped,
    }
}

fn subtest_test(record: &Record, parent: &str, subtest: &Subtest) -> Test {
    let excuse = record.reason.as_ref().filter(|_| subtest.failed());
    Test {
        name: format!("{parent}::{}", subtest.name),
        class: class_name(&record.case),
        seconds: subtest.seconds,
        outcome: subtest_outcome(record, subtest),
        kind: "",
        message: excuse.map_or(subtest.message.clone(), |reason| format!("{}: {reason}", record.status.name())),
        details: if subtest.details.is_empty() { &subtest.message } else { &subtest.details }.clone(),
        notes: String::new(),
    }
}

fn case_test(record: &Record, name: &str) -> Test {
    let (status, worst) = (record.status.name(), causes::worst(record));
    let message = match (&record.reason, worst) {
        (Some(reason), Some(failure)) => format!("{status}: [{}] {reason}", causes::label(failure)),
        (Some(reason), None) => format!("{status}: {reason}"),
        (None, failure) => failure.map(causes::headline).unwrap_or_default(),
    };
    let details = text::shortened(&record.details(), MOST_DETAIL_BYTES);
    let mut notes: Vec<_> = record.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    notes.extend(record.tolerances.iter().map(|reason| format!("tolerance: {reason}")));
    notes.extend((!record.left_out.is_empty()).then(|| format!("left out: {}", record.left_out.join(", "))));
    notes.extend(
        (record.status == Status::Flaky).then(|| format!("flaky: passed on attempt {}\n{details}", record.attempts)),
    );
    Test {
        name: name.to_owned(),
        class: class_name(&record.case),
        seconds: record.seconds,
        outcome: case_outcome(record),
        kind: worst.map_or(status, |failure| failure.kind.name()),
        details: if details.is_empty() { text::shortened(&message, MOST_DETAIL_BYTES) } else { details },
        message,
        notes: text::shortened(&notes.join("\n"), MOST_DETAIL_BYTES),
    }
}
