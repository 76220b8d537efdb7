//! What users stored with the first release opens whole. The files in `samples/` are never regenerated: a new format
//! version gets new ones beside them.

mod common;

use common::{Scratch, assert_mentions};
use itertools::Itertools;
use serde_json::Value;
use te_check_reports::files;

fn sample(name: &str) -> String {
    format!("{}/tests/samples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The paths of what `old` has and `new` lacks or has changed.
fn lost(old: &Value, new: &Value, path: &str) -> Vec<String> {
    match old {
        Value::Object(entries) => {
            entries.iter().flat_map(|(key, old)| lost(old, &new[key], &format!("{path}/{key}"))).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(i, old)| lost(old, &new[i], &format!("{path}/{i}"))).collect()
        }
        _ => Vec::from_iter((old != new).then(|| path.to_owned())),
    }
}

#[test]
fn results_of_version_1_lose_nothing() {
    let stored: Value = serde_json::from_str(&std::fs::read_to_string(sample("results-1.json")).unwrap()).unwrap();
    let read = serde_json::to_value(files::read(sample("results-1.json").as_ref()).unwrap()).unwrap();
    assert_eq!(lost(&stored, &read, ""), [""; 0]);
    assert_eq!(lost(&stored["cases"][0], &read["cases"][1], "").first().map(String::as_str), Some("/id"));
}

#[test]
fn the_suite_plans_the_cases_that_it_planned_then() {
    let listed = Scratch::new()
        .run(&format!("list --suite {} --backend emu --arch sm90", sample("suite-1.yaml")))
        .expect(0)
        .stdout;
    let then = files::read(sample("results-1.json").as_ref()).unwrap().cases;
    assert_eq!(listed.lines().collect_vec(), then.iter().map(|record| &record.case.id).collect_vec());
}

#[test]
fn the_case_file_gets_the_verdict_that_it_got_then() {
    let ran = Scratch::new().run(&format!("check {}", sample("case-1.safetensors"))).expect(1);
    assert_mentions(&ran.stdout, &["39 of 231 elements are wrong", "only the last 13 columns"]);
}
