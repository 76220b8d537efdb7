//! What editors and shells are given: help, completions and the schema.

mod common;

use std::collections::BTreeSet;

use common::{Scratch, assert_mentions};
use serde_json::Value;

fn commands() -> Vec<String> {
    let help = Scratch::new().run("--help").expect(0).stdout;
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help").map(str::to_owned).collect()
}

#[test]
fn every_help_has_an_example_of_its_own_command() {
    assert!(commands().len() > 10);
    for command in commands() {
        let help = Scratch::new().run(&format!("{command} --help")).expect(0).stdout;
        assert_mentions(
            help.split_once("Example").map_or("", |(_, examples)| examples),
            &[&format!("te-check {command}")],
        );
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let scratch = Scratch::new();
    scratch.write("te-check.bash", scratch.run("completions bash").expect(0).stdout);
    let complete = |words: &str| {
        let script = format!(
            "source te-check.bash; COMP_WORDS=(te-check {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             $(complete -p te-check | grep -o '_te[a-z_-]*' | head -1) te-check \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        common::finish(std::process::Command::new("bash").args(["-c", &script]).current_dir(scratch.path(""))).stdout
    };
    assert_eq!([complete("bis"), complete("run --lev"), complete("work")], ["bisect\n", "--level\n", "\n"]);
}

#[test]
fn the_committed_schema_is_current() {
    let (path, schema) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/docs/suite.schema.json"), Scratch::new().run("schema").expect(0).stdout);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &schema).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == schema, "run: te-check schema > docs/suite.schema.json");
}

#[test]
fn the_schema_has_the_keys_that_the_reader_takes() {
    let schema: Value = serde_json::from_str(&Scratch::new().run("schema").expect(0).stdout).unwrap();
    let arch = "arch: a1, vendor: amd, warp: 64, shared_memory: 1, fp8: ocp";
    for (suite, pointer) in [
        (format!("{{{arch}, backends: {{}}, zzzzzz: 1}}"), ""),
        (format!("{{{arch}, matrix_cores: {{zzzzzz: 1}}}}"), "/properties/matrix_cores/anyOf/0"),
        ("tests: {zzzzzz: 1}".to_owned(), "/definitions/op_test"),
        ("tests: {command: [x], zzzzzz: 1}".to_owned(), "/definitions/command_test"),
        ("backends: {b: {zzzzzz: 1}}".to_owned(), "/definitions/backend"),
        ("precision: {zzzzzz: 1}".to_owned(), "/properties/precision/anyOf/0"),
        ("tolerances: {zzzzzz: 1}".to_owned(), "/properties/tolerances/anyOf/0"),
        ("policies: {zzzzzz: 1}".to_owned(), "/properties/policies/anyOf/0"),
        ("policies: {skip: true, when: {zzzzzz: 1}}".to_owned(), "/definitions/when"),
    ] {
        let error = Scratch::new().write("s.yaml", &suite).run("list --suite s.yaml").expect(2).stderr;
        let mut taken: BTreeSet<_> =
            error.split_once("valid: ").unwrap().1.lines().next().unwrap().split(", ").collect();
        if pointer.ends_with("op_test") {
            taken.remove("command");
        }
        let offered = schema.pointer(pointer).unwrap()["properties"].as_object().unwrap().keys();
        assert_eq!(offered.map(String::as_str).collect::<BTreeSet<_>>(), taken, "{suite}");
    }
}
