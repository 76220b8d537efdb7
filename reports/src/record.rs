//! What is known about one case. These types are the format of `results.json`.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Call, Errors, Subtest, Symptom, SymptomClass};

/// The `op` of a command test.
pub const COMMAND: &str = "command";
/// The [`Record::judged_on`] of a case that no device judged.
pub const JUDGED_ON_CPU: &str = "cpu";

/// A case before it has run, as `list --json` prints it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub id: String,
    pub op: String,
    pub arch: String,
    pub backend: String,
    /// The dtypes as the id states them.
    pub dtype: String,
    /// The dtypes that ran, by tensor, with the FP8 flavour spelled out.
    pub dtypes: BTreeMap<String, String>,
    pub shape: serde_json::Map<String, serde_json::Value>,
    pub params: serde_json::Map<String, serde_json::Value>,
    pub fill: String,
    pub layout: String,
    #[serde(default)]
    pub mode: String,
    pub seed: u64,
    pub execution: Execution,
    /// The suite and test that planned it. A case named by its id alone has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suite: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level: Option<u32>,
    pub scope: String,
    /// The arguments of a command test, as its suite states them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
}

impl Case {
    /// What reports group it under: its op, or the name of a command test.
    pub fn subject(&self) -> &str {
        self.id.split('/').nth(1).filter(|_| self.op == COMMAND).unwrap_or(&self.op)
    }

    /// Its id without the arch and the backend.
    pub fn problem(&self) -> &str {
        self.id.rsplitn(3, '/').last().unwrap_or_default()
    }

    /// A command test's name, or another case's suite, and then its backend. It can stand in a file's name.
    pub fn tag(&self) -> String {
        let stem = self.suite.as_deref().filter(|_| self.op != COMMAND).unwrap_or(self.subject());
        format!("{}.{}", stem.replace(['/', '\0'], "."), self.backend)
    }
}

/// What computes a case. An emulated pass says nothing about hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Execution {
    Hardware,
    #[default]
    Emulated,
    /// An adapter or a command test that was given no GPU.
    Cpu,
    /// The outputs were read from a case file.
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pass,
    Fail,
    /// It failed in a way that a policy forgives.
    Ignored,
    /// It failed as a policy expects.
    Known,
    /// It failed, then passed on a retry.
    Flaky,
    Skipped,
    Unsupported,
    NotRun,
}

impl Status {
    pub const ALL: [Self; 8] = [
        Self::Pass,
        Self::Fail,
        Self::Ignored,
        Self::Known,
        Self::Flaky,
        Self::Skipped,
        Self::Unsupported,
        Self::NotRun,
    ];

    pub fn name(self) -> &'static str {
        ["pass", "fail", "ignored", "known", "flaky", "skipped", "unsupported", "not_run"][self as usize]
    }

    /// Whether a backend tried the case.
    pub fn is_executed(self) -> bool {
        !matches!(self, Self::Skipped | Self::Unsupported | Self::NotRun)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Mismatch,
    Memory,
    Nondeterministic,
    Crash,
    Timeout,
    Compile,
    Unsupported,
}

impl FailureKind {
    pub const ALL: [Self; 7] = [
        Self::Mismatch,
        Self::Memory,
        Self::Nondeterministic,
        Self::Crash,
        Self::Timeout,
        Self::Compile,
        Self::Unsupported,
    ];

    pub fn name(self) -> &'static str {
        ["mismatch", "memory", "nondeterministic", "crash", "timeout", "compile", "unsupported"][self as usize]
    }
}

/// Whether further roundings explain a mismatch. Both grades fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// Named roundings that the formula does not have explain it.
    Imprecise,
    /// Nothing that was found explains it.
    Wrong,
}

/// One thing that went wrong. A case may have several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The tensor concerned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    pub message: String,
    /// The message without its figures. Failures of one op with the same cause are printed once.
    pub cause: String,
    #[serde(default)]
    pub symptom: Symptom,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grade: Option<Grade>,
    /// The reason of the policy that ignores or expects it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excuse: Option<String>,
    /// That policy states the symptom and its size, and so would not excuse another failure of this kind.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub limited: bool,
}

impl Failure {
    /// Takes the cause and the symptom from the message's first line.
    pub fn new(kind: FailureKind, output: Option<&str>, message: impl Into<String>) -> Self {
        let message = message.into();
        let cause = crate::text::without_figures(message.lines().next().unwrap_or_default());
        let symptom = Symptom::error(&message);
        Self {
            kind,
            output: output.map(str::to_owned),
            message,
            cause,
            symptom,
            grade: None,
            excuse: None,
            limited: false,
        }
    }

    pub fn with_symptom(self, symptom: Symptom) -> Self {
        Self { symptom, ..self }
    }

    /// Whether `new`, from a later run of the same case, is this failure again and has not grown well past its size.
    pub fn covers(&self, new: &Self) -> bool {
        let turned_wrong = (self.grade, new.grade) == (Some(Grade::Imprecise), Some(Grade::Wrong));
        (self.kind, &self.output) == (new.kind, &new.output) && !turned_wrong && self.symptom.covers(&new.symptom)
    }

    /// Sorts the more serious failure first: crashes, NaNs and other errors, then by the class of the symptom, and
    /// within a class by its size. An `imprecise` mismatch comes after all others.
    pub fn by_seriousness(&self, other: &Self) -> Ordering {
        let rank = |it: &Self| {
            let class = it.symptom.class();
            (it.grade == Some(Grade::Imprecise), it.kind != FailureKind::Crash, class != SymptomClass::Nan, class)
        };
        // A size in ULPs has a cap, which every gross error in f32 reaches.
        let relative =
            |it: &Self| if let Symptom::Elements(wrong) = &it.symptom { wrong.relative.unwrap_or(0.0) } else { 0.0 };
        let by_size = other.symptom.size().total_cmp(&self.symptom.size());
        rank(self).cmp(&rank(other)).then(by_size).then(relative(other).total_cmp(&relative(self)))
    }

    /// Its kind, its output and the first line of its message.
    pub fn summary(&self) -> String {
        self.to_string().lines().next().map(crate::text::one_line).unwrap_or_default()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.output {
            Some(output) => write!(f, "{} in {output}: {}", self.kind.name(), self.message),
            None => write!(f, "{}: {}", self.kind.name(), self.message),
        }
    }
}

/// A float that survives JSON: NaN and the infinities are written as strings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "serde_json::Value", try_from = "serde_json::Value")]
pub struct Number(pub f64);

impl From<Number> for serde_json::Value {
    fn from(Number(number): Number) -> Self {
        if number.is_finite() { number.into() } else { number.to_string().into() }
    }
}

impl TryFrom<serde_json::Value> for Number {
    type Error = String;

    fn try_from(json: serde_json::Value) -> Result<Self, String> {
        json.as_f64().or_else(|| json.as_str()?.parse().ok()).map(Self).ok_or_else(|| format!("{json} is not a number"))
    }
}

/// The element that is furthest outside its interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worst {
    pub index: Vec<usize>,
    pub got: Number,
    pub expected: Number,
    pub allowed: [Number; 2],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputFigures {
    pub name: String,
    pub dtype: String,
    pub elements: usize,
    /// The share of budget: above 1 fails.
    pub share: f64,
    pub rms_ulps: f64,
    /// XXH3-64 of the bytes, in hex.
    pub hash: String,
    /// Elements outside their intervals.
    pub wrong: usize,
    /// Elements for which any result passes.
    pub undefined: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst: Option<Worst>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<Box<Errors>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
// The derived code becomes two plain functions, which the implementations below call.
#[serde(remote = "Self")]
pub struct Record {
    #[serde(flatten)]
    pub case: Case,
    pub status: Status,
    /// The kind of the first failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<FailureKind>,
    /// Why the case was skipped, unsupported, not run, ignored or known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Those that no policy excuses come first. A flaky case keeps those of its failed attempt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The reasons of the exceptions that widened its bound.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerances: Vec<String>,
    /// For an imprecise case, what a `precision` rule must allow for it to pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<Box<crate::suggestions::Suggestion>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<OutputFigures>,
    /// The op's side outputs that the backend did not return, and that were therefore not judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// Where its outputs were compared with their bounds: `cpu`, `gpu`, or `emu` for an emulated GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judged_on: Option<String>,
    /// Why the CPU judged it, or some stage of it, although it was large enough for the GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_on_cpu: Option<String>,
    /// The kernels that a failed case launched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<String>,
    /// Which of its implementations a library took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub attempts: u32,
    pub seconds: f64,
    /// The command that runs a failed case again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<String>,
    /// Its saved inputs and outputs, relative to the results folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case_file: Option<String>,
    /// What a command test printed, relative to the results folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// From the JUnit that a command test wrote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subtests: Vec<Subtest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    /// Where and when it took place, if `te_check.watch` saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// Derives the symptoms of failures that were stored without one.
impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut record = Self::deserialize(deserializer)?;
        for failure in record.failures.iter_mut().filter(|failure| failure.symptom == Symptom::Unrecorded) {
            let figures = record.outputs.iter().find(|figures| Some(&figures.name) == failure.output.as_ref());
            failure.symptom = Symptom::derived(failure, figures);
        }
        Ok(record)
    }
}

impl Record {
    pub fn new(case: Case, status: Status) -> Self {
        Self {
            case,
            status,
            kind: None,
            reason: None,
            failures: Vec::new(),
            warnings: Vec::new(),
            tolerances: Vec::new(),
            suggestion: None,
            outputs: Vec::new(),
            left_out: Vec::new(),
            device: None,
            judged_on: None,
            why_on_cpu: None,
            kernels: Vec::new(),
            path: None,
            attempts: 0,
            seconds: 0.0,
            repeat: None,
            case_file: None,
            log: None,
            subtests: Vec::new(),
            runner: None,
            call: None,
        }
    }

    /// Makes a failed case flaky. It keeps its failures, and takes the figures of the pass.
    pub fn passed_later(&mut self, pass: Self) {
        (self.status, self.outputs, self.subtests) = (Status::Flaky, pass.outputs, pass.subtests);
    }

    /// The largest share of budget among its outputs.
    pub fn share(&self) -> Option<f64> {
        self.outputs.iter().map(|output| output.share).reduce(f64::max)
    }

    /// Everything that went wrong and how to repeat it, as plain lines.
    pub fn details(&self) -> String {
        let mut lines = Vec::new();
        for failure in &self.failures {
            lines.push(failure.to_string().replace('\n', "\n  "));
            let has_figures = !matches!(failure.symptom, Symptom::Error { .. } | Symptom::Property { .. });
            lines.extend(has_figures.then(|| format!("  symptom: {}", failure.symptom)));
            lines.extend(failure.excuse.iter().map(|excuse| format!("  excused: {excuse}")));
        }
        lines.extend(self.call.iter().filter(|_| !self.failures.is_empty()).map(|call| format!("call: {call}")));
        lines.extend((!self.kernels.is_empty()).then(|| format!("kernels: {}", self.kernels.join(", "))));
        lines.extend(self.path.iter().filter(|_| !self.failures.is_empty()).map(|path| format!("path: {path}")));
        lines.extend(self.repeat.iter().map(|command| format!("repeat: {command}")));
        lines.extend(self.case_file.iter().map(|file| format!("case file: {file}")));
        lines.extend(self.log.iter().filter(|_| !self.failures.is_empty()).map(|file| format!("log: {file}")));
        crate::text::printable(&lines.join("\n"))
    }
}
