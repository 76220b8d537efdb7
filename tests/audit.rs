//! `audit` flags each way in which an exception can be wrong, and lets a right one be.

mod common;

use common::{Ran, STORE, Scratch, assert_mentions};

const DEQUANTIZE: &str = "tests: [{op: dequantize, dtype: {y: f32}, shape: 20x77}]";

fn audit(scratch: &Scratch, suite: &str, flags: &str) -> Ran {
    let ran = scratch.write("s.yaml", suite).run(&format!("audit --suite s.yaml --backend emu --arch sm90 {flags}"));
    assert_eq!(scratch.read("s.yaml"), suite);
    ran
}

/// What is said about the rule with this reason.
#[track_caller]
fn entry(stdout: &str, reason: &str) -> String {
    let entries = stdout.replace("\n  ", " | ");
    let found = entries.lines().find(|line| format!("{line} |").contains(&format!("reason: {reason} |")));
    found.unwrap_or_else(|| panic!("no `{reason}` in:\n{stdout}")).to_owned()
}

#[test]
fn an_atol_on_a_bias_gradient_and_a_huge_rtol_are_flagged_with_what_they_let_through() {
    let suite = "
tests:
  - {op: layernorm_bwd, dtype: [f32, bf16], shape: 71x229}
  - {op: quantize, shape: 40x64, params: {dbias: true}, fill: [normal, tiny]}
  - {op: activation_fwd, shape: 8x64}
  - {op: transpose, shape: 5x9}
tolerances:
  - {when: {output: dbeta}, atol: 0.55, reason: beta}
  - {when: {output: dbias}, atol: 0.55, reason: bias}
  - {when: {op: [activation_fwd, transpose]}, rtol: 15, reason: here}
  - {when: {arch: gfx950}, rtol: 15, reason: elsewhere}
  - {when: {output: dgamma}, atol: 12, reason: gamma}";
    let stdout = audit(&Scratch::new(), suite, "--seeds 3").expect(1).stdout;
    let beta = entry(&stdout, "beta");
    assert_mentions(&beta, &["FLAGGED tolerance at s.yaml:8 (atol: 0.55)", "2 cases, tried in 6 runs, all emulated"]);
    assert_mentions(&beta, &["no longer needed", "truncation in place of rounding would pass in 2 cases"]);
    assert!(!beta.contains("zeros") && !beta.contains("tail"), "{beta}");
    let bias = ["all zeros would pass in 1 case, such as `dbias` of", "/tiny/"];
    assert_mentions(&entry(&stdout, "bias"), &bias);
    let gamma = entry(&stdout, "gamma");
    assert!(gamma.contains("a sum without its last term") && !gamma.contains("all zeros"), "{gamma}");
    assert_mentions(&entry(&stdout, "here"), &["all zeros would pass in 2 cases", "a last column of zeros"]);
    assert_mentions(&entry(&stdout, "elsewhere"), &["FLAGGED", "no selected case", "all zeros would pass"]);
}

#[test]
fn the_smallest_value_that_passes_does_and_a_smaller_one_does_not() {
    let scratch = Scratch::new();
    scratch.patch_kernel("norm.cu", "* scale * weights[i]", "* scale * weights[i] * 1.00003f");
    let with = |values: &str, flags: &str| {
        audit(
            &scratch,
            &format!("tests: [{{op: rmsnorm_fwd, dtype: f32, shape: 20x77}}]\ntolerances: [{{{values}, reason: r}}]"),
            &format!("--kernels kernels {flags}"),
        )
    };
    for (key, wide) in [("rtol", "0.001"), ("atol", "0.002"), ("ulps", "5000"), ("widen", "9000")] {
        let stdout = with(&format!("{key}: {wide}"), "").expect(1).stdout;
        let lead = format!("wider than needed: the smallest value that passes is `{key}: ");
        let least: f64 = stdout.split(&lead).nth(1).expect(&stdout).split('`').next().unwrap().parse().unwrap();
        assert!(key != "rtol" || (2.8e-5..=3.1e-5).contains(&least), "{stdout}");
        assert_mentions(&with(&format!("{key}: {least}"), "").expect(0).stdout, &["1 sound"]);
        assert_mentions(&with(&format!("{key}: {}", least * 0.88), "").expect(1).stdout, &["not enough"]);
    }
}

#[test]
fn rules_that_are_unused_or_expired_are_flagged_and_those_of_other_jobs_are_not() {
    let rules = "
tolerances:
  - {when: {op: gemm}, ulps: 1, reason: no such test}
  - {when: {arch: 'gfx7*'}, ulps: 1, reason: no such arch}
  - {when: {arch: gfx942, run_level: '>=3', not: {backend_version: '>=9'}}, ulps: 1, reason: another job}
  - {ulps: 2, reason: shadowed}
  - {ulps: 0, reason: strict}
  - {atol: 1, reason: old, expires: 2020-01-01}";
    let scratch = Scratch::new();
    let stdout = audit(&scratch, &format!("{DEQUANTIZE}{rules}"), "--seeds 1").expect(1).stdout;
    for (reason, words) in [
        ("no such test", "unused: it matches no case"),
        ("no such arch", "unused: it matches no case"),
        ("another job", "NOT TRIED"),
        ("shadowed", "later rules override it"),
        ("strict", "SOUND"),
        ("old", "expired on 2020-01-01"),
    ] {
        assert_mentions(&entry(&stdout, reason), &[words]);
    }
    assert_mentions(&audit(&scratch, DEQUANTIZE, "").expect(0).stdout, &["0 rules"]);
}

#[test]
fn a_policy_is_held_against_what_happens() {
    let suite = "
tests:
  - {name: broken, op: dequantize, shape: 3x5}
  - {name: hidden, op: dequantize, shape: 3x6}
  - {name: unsafe, op: dequantize, shape: 3x7}
  - {name: vague, op: dequantize, shape: 3x8}
  - {name: open, op: dequantize, shape: 3x4}
  - {name: wide, op: dequantize, shape: 3x3}
  - {name: fixed, op: transpose, shape: 3x5}
  - {name: shunned, op: transpose, shape: 3x6}
  - {name: shaky, command: [sh, -c, 'test -e tried || ! touch tried']}
policies:
  - {when: {test: broken}, expect: [mismatch], symptom: {output: y, finite: 3, relative: 1000}, reason: known}
  - {when: {test: hidden}, ignore: [mismatch], reason: hidden}
  - {when: {test: vague}, expect: [mismatch, crash], reason: vague}
  - {when: {test: open}, expect: [mismatch], reason: open}
  - {when: {test: wide}, expect: [mismatch], symptom: {relative: 1000}, reason: wide}
  - {when: {test: fixed}, ignore: [timeout], retries: 2, timeout: 9000, reason: fixed}
  - {when: {test: unsafe}, skip: true, reason: unsafe}
  - {when: {test: shunned}, skip: true, reason: shunned}
  - {when: {test: shaky}, retries: 1, reason: shaky}";
    let scratch = Scratch::new();
    scratch.patch_kernel("quantize.cu", STORE, &format!("values[0] += 1; {STORE}"));
    let stdout = audit(&scratch, suite, "--kernels kernels --seeds 2 --timeout 4000 --try-skipped").expect(1).stdout;
    for (reason, words) in [
        ("known", &["SOUND"][..]),
        ("hidden", &["all zeros would pass"]),
        ("open", &["no limit: all zeros would pass, as would NaN", "failure in `y` was: off by"]),
        ("wide", &["twice the value would pass under {relative: 1000}"]),
        ("vague", &["`expect: [mismatch]` is enough"]),
        ("fixed", &["of the kind timeout", "passed on a retry", "the longest run took"]),
        ("unsafe", &["SOUND"]),
        ("shunned", &["the cases that it skips pass"]),
        ("shaky", &["SOUND"]),
    ] {
        assert_mentions(&entry(&stdout, reason), words);
    }
    let stdout = audit(&scratch, suite, "--filter shunned").expect(0).stdout;
    assert_mentions(&entry(&stdout, "shunned"), &["NOT TRIED", "--try-skipped"]);
}

#[test]
fn a_rule_on_a_library_path_is_tried_where_that_path_is_taken() {
    let adapter = "
def transpose(x, y, rows, cols, call):
    call.path = 'tiled' if rows > 2 else 'plain'
    for at in range(rows * cols):
        y[at % cols, at // cols] = x[at // cols, at % cols]";
    let suite = "tests: [{op: transpose, shape: [2x3, 4x3]}]\ntolerances: [{when: {path: tiled}, ulps: 1, reason: r}]";
    let scratch = Scratch::new();
    scratch.write("a.py", adapter).write("s.yaml", suite);
    let stdout = scratch.run("audit --suite s.yaml --adapter a.py --arch cpu --seeds 2").expect(1).stdout;
    assert_mentions(&entry(&stdout, "r"), &["1 case, tried in 2 runs", "no longer needed"]);
}
