//! The tests inside a command test, read from the JUnit that it wrote.

use std::collections::HashSet;

use roxmltree::{Document, Node};
use serde::{Deserialize, Serialize};

use crate::text;

const MOST_NAME_BYTES: usize = 500;
const MOST_TEXT_BYTES: usize = 4_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubtestStatus {
    Pass,
    Fail,
    Error,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subtest {
    /// `class::name`, unique within its command.
    pub name: String,
    pub status: SubtestStatus,
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub details: String,
}

impl Subtest {
    pub fn failed(&self) -> bool {
        matches!(self.status, SubtestStatus::Fail | SubtestStatus::Error)
    }

    /// Every `testcase` of a JUnit file, however its suites nest, and every suite that failed outside its tests.
    pub fn parse_all(xml: &str) -> Result<Vec<Self>, String> {
        // Test runners let a program's colour codes through, which XML forbids.
        let xml = text::printable(xml.trim_start_matches('\u{feff}'));
        let document = Document::parse(&xml).map_err(|error| error.to_string())?;
        let root = document.root_element().tag_name().name();
        if !matches!(root, "testsuites" | "testsuite") {
            return Err(format!("its root is <{root}>, not <testsuites> or <testsuite>"));
        }
        // When it is stopped, pytest leaves a `testcase` with no name and no outcome for the test that was running.
        let is_test = |test: &Self| !test.name.is_empty() || test.status != SubtestStatus::Pass;
        let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
        let mut subtests: Vec<_> = cases.map(Self::read).filter(is_test).collect();
        let suites = document.descendants().filter(|node| matches!(node.tag_name().name(), "testsuites" | "testsuite"));
        subtests.extend(suites.clone().map(Self::read).filter(Self::failed));
        if !subtests.iter().any(Self::failed) {
            subtests.extend(suites.clone().find_map(Self::counted_failure));
        }
        let mut taken = HashSet::new();
        for (position, subtest) in subtests.iter_mut().enumerate() {
            while !taken.insert(subtest.name.clone()) {
                subtest.name += &format!(" #{}", position + 1);
            }
        }
        Ok(subtests)
    }

    /// Stands for the failures that a suite counts, where no test shows them.
    fn counted_failure(suite: Node) -> Option<Self> {
        let count = |key| suite.attribute(key)?.trim().parse::<u64>().ok().filter(|&count| count > 0);
        let (key, count) = ["failures", "errors"].into_iter().find_map(|key| Some((key, count(key)?)))?;
        let message = format!("its suite has {key}=\"{count}\", although no test in it is marked as failed");
        Some(Self { status: SubtestStatus::Error, message, ..Self::read(suite) })
    }

    fn read(node: Node) -> Self {
        let outcomes =
            [("failure", SubtestStatus::Fail), ("error", SubtestStatus::Error), ("skipped", SubtestStatus::Skipped)];
        let outcome = outcomes
            .into_iter()
            .find_map(|(tag, status)| Some((node.children().find(|child| child.has_tag_name(tag))?, status)));
        // GoogleTest and CTest may give the outcome in an attribute alone.
        let stated = match node.attribute("status") {
            Some("notrun" | "disabled" | "skipped") => SubtestStatus::Skipped,
            Some("fail" | "failed") => SubtestStatus::Fail,
            _ => SubtestStatus::Pass,
        };
        let kept = |text: Option<&str>| text::shortened(text.unwrap_or_default().trim(), MOST_TEXT_BYTES);
        let parts = ["classname", "name"].into_iter().filter_map(|key| node.attribute(key));
        let name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("::");
        let seconds = node.attribute("time").and_then(|time| time.parse().ok());
        Self {
            name: text::shortened(&text::one_line(&name), MOST_NAME_BYTES),
            status: outcome.map_or(stated, |(_, status)| status),
            seconds: seconds.filter(|seconds: &f64| seconds.is_finite() && *seconds > 0.0).unwrap_or_default(),
            message: kept(outcome.and_then(|(element, _)| element.attribute("message"))),
            details: kept(outcome.and_then(|(element, _)| element.text())),
        }
    }
}
