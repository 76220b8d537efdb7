//! `suggested.yaml`: the `precision` rules under which the imprecise cases of a run would pass.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::files::{FileError, write_atomically};
use crate::ownership::free_name;
use crate::{Record, Results, Status, text};

pub const SUGGESTED: &str = "suggested.yaml";
const REASON: &str = "Suggested by te-check for";

/// The keys of a `precision` rule, as a suite has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suggestion {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gives_up: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Value>,
}

impl Suggestion {
    fn add(&mut self, other: &Self) {
        fn add_new<T: Clone + PartialEq>(own: &mut Vec<T>, others: &[T]) {
            others.iter().for_each(|other| own.extend((!own.contains(other)).then(|| other.clone())));
        }
        add_new(&mut self.gives_up, &other.gives_up);
        add_new(&mut self.rounds, &other.rounds);
    }
}

/// One rule for each op, dtype and backend.
fn rules(results: &Results) -> Vec<Value> {
    let mut groups: BTreeMap<_, (Suggestion, Vec<&Record>)> = BTreeMap::new();
    for record in results.cases.iter().filter(|record| record.status == Status::Fail) {
        let Some(suggestion) = &record.suggestion else { continue };
        let group =
            groups.entry((&record.case.op, &record.case.backend, Vec::from_iter(&record.case.dtypes))).or_default();
        group.0.add(suggestion);
        group.1.push(record);
    }
    let rule = |(suggestion, records): (Suggestion, Vec<&Record>)| {
        let case = &records[0].case;
        let mut rule = json!({"when": {"op": case.op, "dtype": case.dtypes, "backend": case.backend}});
        if case.backend == crate::NO_BACKEND {
            rule["when"].as_object_mut().map(|when| when.shift_remove("backend"));
        }
        json!(suggestion).as_object().into_iter().flatten().for_each(|(key, value)| rule[key] = value.clone());
        rule["reason"] = format!("{REASON} {}, such as {}", text::plural(records.len(), "case"), case.id).into();
        rule
    };
    groups.into_values().map(rule).collect()
}

/// The first line of a file whose other lines are `body`. It tells whether a person has edited them.
fn first_line(body: &str) -> String {
    format!(
        "# Written by te-check, which replaces this file unless it is edited ({:08x}).\n",
        xxhash_rust::xxh3::xxh3_64(body.as_bytes()) >> 32
    )
}

/// Writes the file if any case has a suggestion, and returns its name. One that was edited, or whose rules this run
/// used, is kept, and the new one gets another name.
pub fn write(folder: &Path, results: &Results) -> Result<Option<String>, FileError> {
    let rules = rules(results);
    if rules.is_empty() {
        return Ok(None);
    }
    let body = "# Each rule allows exactly the roundings that explain some failures. Keep a rule if its roundings are intended,\n\
                # write down why under `reason`, and pass the file to --suite. `te-check ops OP` prints an op's steps.\n"
        .to_owned()
        + &serde_yaml::to_string(&json!({"precision": rules})).expect("JSON is YAML");
    let is_in_use = results.cases.iter().flat_map(|record| &record.tolerances).any(|reason| reason.starts_with(REASON));
    let is_unedited = |text: String| text.split_once('\n').is_some_and(|(_, body)| text.starts_with(&first_line(body)));
    let may_replace = |name: &str| !is_in_use && std::fs::read_to_string(folder.join(name)).is_ok_and(is_unedited);
    let name = free_name(folder, SUGGESTED, may_replace);
    write_atomically(&folder.join(&name), (first_line(&body) + &body).as_bytes()).map(|()| Some(name))
}
