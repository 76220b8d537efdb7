//! The suite format: what it plans, the forms that people write it in, and its error messages.

mod common;

use std::fmt::Write;

use common::{Scratch, assert_mentions};

fn ids(suite: &str, arguments: &str) -> String {
    Scratch::new().write("s.yaml", suite).run(&format!("list --suite s.yaml {arguments}")).expect(0).stdout
}

const SM90: &str = "--backend emu --arch sm90";

#[test]
fn every_list_is_an_axis() {
    let suite = "
tests:
  - op: layernorm_fwd
    dtype: [f32, {x: f16, y: [e4m3, e5m2fnuz]}]
    shape: [{rows: [1, 2], cols: 8}, 3x9]
    params: {eps: 1e-5, zero_centered_gamma: [false, true]}
    exclude: [{zero_centered_gamma: true, y: [e4m3, f32]}, {rows: 2, dtype: f16}]
  - {op: transpose, level: 2, shape: 4x5, fill: [normal, bits], layout: [contiguous, padded]}
  - {op: transpose, level: 2, shape: 4x5, dtype: bf16}
  - {op: transpose, level: 3, shape: 6x7}";
    insta::assert_snapshot!(ids(suite, &format!("{SM90} --level 2 --seed 7")));
}

#[test]
fn a_file_means_the_same_however_it_is_written() {
    let clean = "suite: s\ntests:\n  - op: rmsnorm_fwd\n    dtype: [bf16, f32]\n    shape: [{rows: 2, cols: 8}]\n    params: {eps: [0.000001]}\n";
    let merged = "x-a: &a {op: transpose, params: {eps: 1e-6}}\nx-b: &b {<<: *a, op: rmsnorm_fwd}\n\
                  tests: {<<: [*b, {shape: 2x8}], dtype: [bf16, f32]}";
    for variant in [
        format!("\u{feff}{clean}"),
        format!("\u{feff}---\n{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("[0.000001]", "'1e-6'").replace("rows: 2", "rows: \"2\""),
        clean.replace("bf16, f32", "BF16, fp32"),
        clean.replace("bf16, f32", "bfloat16, torch.float32"),
        merged.to_owned(),
    ] {
        assert_eq!(ids(&variant, SM90), ids(clean, SM90), "{variant}");
    }
}

#[test]
fn a_file_with_no_tests_keeps_the_built_in_ones() {
    let built_in = Scratch::new().run(&format!("list {SM90}")).expect(0).stdout;
    assert_eq!(ids("policies: {retries: 1, reason: r}", SM90), built_in);
}

#[test]
fn a_test_can_keep_to_some_backends() {
    let suite = "
backends: {other: {base: emu, env: {A: 0}}}
tests:
  - {op: transpose, shape: 1x1, backends: default}
  - {op: transpose, shape: 2x2, backends: [other]}
  - {op: transpose, shape: 3x3}";
    let listed =
        ids(suite, "--arch sm90 --backend emu,other").replace("transpose/bf16/", "").replace("/normal/s0/sm90", "");
    assert_eq!(listed, "1x1/emu\n2x2/other\n3x3/emu\n3x3/other\n");
}

#[test]
fn a_backend_gets_its_environment() {
    let scratch = Scratch::new();
    scratch.write("s.yaml", "backends: {odd: {base: emu, env: {CXX: no-such-compiler}}}");
    assert_mentions(&scratch.run("run --suite s.yaml --backend odd").expect(2).stderr, &["odd", "no-such-compiler"]);
}

#[test]
fn errors_give_the_place_and_the_nearest_name() {
    let test = |rest: &str| format!("tests:\n  - op: layernorm_fwd\n    shape: 2x8\n    {rest}");
    let symptom = |text: &str| format!("policies:\n  - expect: mismatch\n    symptom: {text}\n    reason: r");
    let when = |selector: &str| format!("policies:\n  - skip: true\n    reason: r\n    when:\n      {selector}");
    let mut report = String::new();
    for suite in [
        "test: []".to_owned(),
        String::new(),
        "tests: [a".to_owned(),
        "tests: {op: layernorm, shape: 2x8}".to_owned(),
        "tests: {op: transpose}".to_owned(),
        "tests: {op: transpose, shape: {rows: 2, col: 8}}".to_owned(),
        "tests: {op: transpose, shape: {rows: -2, cols: 8}}".to_owned(),
        "tests: {op: transpose, shape: 99999999999x99999999999}".to_owned(),
        test("levle: 1"),
        test("shape: 3x8"),
        test("level: 0"),
        test("dtype: bf61"),
        test("dtype: []"),
        test("dtype: {gamma: e4m3}"),
        test("params: {esp: 1}"),
        test("params: {eps: .nan}"),
        test("params: {direction: both}"),
        test("fill: outlier"),
        test("exclude: {zero_centred_gamma: true}"),
        test("exclude: {rows: 2}"),
        test("backends: [emul]"),
        "x-base: &base\n  fil: normal\ntests: {<<: *base, op: transpose, shape: 1x1}".to_owned(),
        "tests: {command: pytest -q}".to_owned(),
        "tests: {command: []}".to_owned(),
        "tests: {command: [pytest, {junit}]}".to_owned(),
        "tests: {command: [pytest], timout: 5}".to_owned(),
        "tests: {comand: [pytest]}".to_owned(),
        "tests: [{name: a/b, command: [x]}, {name: a.b, command: [y]}]".to_owned(),
        "tolerances: {widen: 4}".to_owned(),
        "tolerances: {reason: r}".to_owned(),
        "tolerances: {atol: -1, reason: r}".to_owned(),
        "policies: {ignore: [timeouts], reason: r}".to_owned(),
        "policies: {skip: true, reason: r, expires: soon}".to_owned(),
        "policies: {skip: true, symptom: {nan: all}, reason: r}".to_owned(),
        symptom("nan"),
        symptom("[]"),
        symptom("{output: dx}"),
        symptom("{output: dgama, nan: all}"),
        symptom("{ulp: 4}"),
        symptom("{nan: 0.25}"),
        symptom("{finite: 10%}"),
        symptom("{ulps: 1e7}"),
        symptom("{relative: .inf}"),
        symptom("{error: ''}"),
        when("arch: sm99"),
        when("arch: >=sm100"),
        when("arch: !=sm100"),
        when("run_level: >9"),
        when("{op: rmsnorm_bwd, output: dbeta}"),
        "{arch: x1, vendor: amd, warp: 48, shared_memory: 1, fp8: ocp}".to_owned(),
    ] {
        let ran = Scratch::new().write("s.yaml", &suite).run("list --suite s.yaml").expect(2);
        // The lists of valid names grow with the product.
        let lines = ran.stderr.lines().map(|line| line.split(" Valid: ").next().unwrap());
        writeln!(report, "{}\n", lines.collect::<Vec<_>>().join("\n")).unwrap();
    }
    insta::assert_snapshot!(report);
}

#[test]
fn a_pasted_character_that_spoils_a_line_is_named() {
    for (suite, cause) in [
        ("tests:\n\t- op: transpose\n", "has a tab"),
        ("suite:\u{A0}mine\ndescription:\u{A0}a: b\n", "no-break space"),
        ("```yaml\ntests: {op: transpose}\n```\n", "Markdown fence"),
    ] {
        let ran = Scratch::new().write("suite.yaml", suite).run("list --suite suite.yaml --backend emu").expect(2);
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    }
}
