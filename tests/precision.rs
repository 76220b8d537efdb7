//! `precision` rules that name steps, the grades of a run, `suggested.yaml`, and ops that are only a definition.

mod common;

use common::{Scratch, assert_mentions};
use te_check_references::case_file::CaseFile;
use te_check_references::{Problem, Rounding, definition};
use te_check_reports::{Grade, Status};

/// A case file of a kernel that rounds these steps.
fn rounded(id: &str, steps: &[&str], notes: &[(&str, &str)]) -> Vec<u8> {
    let problem: Problem = format!("{id}/normal/s0").parse().unwrap();
    let mut tensors = problem.inputs().unwrap();
    let roundings: Vec<_> = steps.iter().map(|step| Rounding::of(step)).collect();
    tensors.extend(definition::evaluate(&problem, &tensors, &roundings).unwrap());
    CaseFile { problem, arch: None, tensors }.to_bytes(notes)
}

const NORM: &str = "rmsnorm_fwd/bf16/8x576";

#[test]
fn check_grades_a_rounding_and_passes_it_under_the_rule_that_it_suggests() {
    let scratch = Scratch::new();
    scratch.write("dump/norm.safetensors", rounded(NORM, &["normalised"], &[]));
    scratch.write("dump/rope.safetensors", rounded("rope_fwd/bf16/8x1x2x64", &["cosine", "sine"], &[]));
    let stdout = scratch.run("check dump --out out").expect(1).stdout;
    assert_mentions(&stdout, &["imprecise: passes if `normalised`", "rounds: [normalised]", "out/suggested.yaml"]);
    let suggested = scratch.read("out/suggested.yaml");
    assert_mentions(&scratch.run("check dump --suite out/suggested.yaml --out out").expect(0).stdout, &["2 pass"]);

    // A file whose rules are in use, or that was edited, is not replaced.
    scratch.write("dump/act.safetensors", rounded("activation_fwd/bf16/8x512/act=swiglu", &["activated"], &[]));
    scratch.run("check dump --suite out/suggested.yaml --out out").expect(1);
    assert_eq!(scratch.read("out/suggested.yaml"), suggested);
    assert_mentions(&scratch.read("out/suggested.2.yaml"), &["activated"]);
    let edited = suggested.replace("Suggested by te-check", "Mine");
    scratch.write("out/suggested.yaml", &edited).run("check dump --out out").expect(1);
    assert_eq!(scratch.read("out/suggested.yaml"), edited);
}

#[test]
fn a_case_file_can_carry_its_own_rule() {
    let check = |rule: &str, code| {
        let file = rounded(NORM, &["normalised"], &[("precision", rule)]);
        let ran = Scratch::new().write("a.safetensors", file).run("check a.safetensors").expect(code);
        ran.stdout + &ran.stderr
    };
    assert_mentions(&check(r#"{"rounds": ["normalised"]}"#, 0), &["own `precision`, rounds: [normalised]"]);
    check(r#"{"rounds": [{"step": "normalised", "to": "f16"}]}"#, 1);
    check("bf16", 1);
    assert_mentions(&check(r#"{"rounds": ["normalized"]}"#, 2), &["did you mean `normalised`"]);
    assert_mentions(&check(r#"{"gives_up": ["tf32"]}"#, 2), &["no effect on rmsnorm_fwd"]);
    assert_mentions(&check(r#"{"round": []}"#, 2), &["unknown field `round`"]);
}

#[test]
fn a_run_grades_a_kernel_that_rounds_and_its_suggested_rule_hides_no_other_fault() {
    let adapter = |count: &str| {
        format!(
            "import math, struct\n\
             def bf16(x):\n    bits = struct.unpack('I', struct.pack('f', x))[0]\n    \
             return struct.unpack('f', struct.pack('I', (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000))[0]\n\
             def rmsnorm_fwd(x, gamma, eps):\n    \
             scales = [1 / math.sqrt(sum(v * v for v in row) / ({count}) + eps) for row in x]\n    \
             return {{'y': [[bf16(v * s) * g for v, g in zip(row, gamma)] for row, s in zip(x, scales)]}}\n"
        )
    };
    let scratch = Scratch::new();
    let run = "run --adapter a.py --case rmsnorm_fwd/bf16/4x4096/normal/s0/cpu/adapter";
    scratch.write("a.py", adapter("len(row)")).run(run).expect(1);
    assert_eq!(scratch.record("rmsnorm").failures[0].grade, Some(Grade::Imprecise));
    scratch.write("rules.yaml", scratch.read("te-check-results/suggested.yaml"));
    scratch.run(&format!("{run} --suite rules.yaml")).expect(0);
    scratch.write("a.py", adapter("len(row) - 1")).run(&format!("{run} --suite rules.yaml")).expect(1);
    assert_eq!(scratch.record("rmsnorm").failures[0].grade, Some(Grade::Wrong));
}

#[test]
fn a_rule_that_would_change_nothing_is_refused() {
    for (rule, message) in [
        ("when: {op: rope_fwd}, gives_up: narrow_intermediate", "no effect on rope_fwd"),
        ("when: {op: rmsnorm_fwd}, gives_up: narrow_intermediate", "only on its FP8 and FP4 outputs"),
        ("when: {op: [gemm, softmax_fwd]}, gives_up: tf32", "this rule has no effect on softmax_fwd"),
        (
            "when: {op: rmsnorm_fwd}, rounds: normalized",
            "unknown step of rmsnorm_fwd `normalized`; did you mean `normalised`",
        ),
        ("when: {op: rmsnorm_fwd}, rounds: {step: normalised, partial_sums: 4}", "with a sum"),
        ("when: {op: rmsnorm_fwd}, rounds: {step: normalised, to: f32}", "at most 16 bits"),
        ("when: {op: transpose}, rounds: y", "no step of transpose can be rounded"),
        ("rounds: nothing_at_all", "unknown step"),
    ] {
        let suite = format!("precision:\n  - {{{rule}, reason: mine}}");
        let ran = Scratch::new().write("s.yaml", suite).run("list --suite s.yaml --backend emu").expect(2);
        assert_mentions(&ran.stderr, &["s.yaml:2", message]);
    }
}

#[test]
fn a_rule_is_reported_only_for_the_cases_that_it_changes() {
    let scratch = Scratch::new();
    let suite = "precision:
  - {when: {backend: emu}, gives_up: [narrow_intermediate, fast_math], reason: everywhere}
  - {when: {op: 'rmsnorm_*'}, rounds: normalised, reason: like Llama}
tests:
  - {op: rmsnorm_fwd, dtype: [f32, bf16, {x: bf16, y: e4m3}], shape: 4x64, level: 1}";
    scratch.run_suite(suite, "--backend emu --arch sm90").expect(0);
    let reasons = |part: &str| scratch.record(part).tolerances.join(", ");
    assert_eq!(["/f32/", "/bf16/", "y=e4m3"].map(reasons), ["", "like Llama", "everywhere, like Llama"]);
}

#[test]
fn the_hosted_kernels_pass_with_no_fast_path() {
    let scratch = Scratch::new();
    scratch.run("run --level 1 --backend emu --arch sm90 --no-fast-paths").expect(0);
    assert!(scratch.results().cases.iter().all(|record| record.status == Status::Pass && record.warnings.is_empty()));
}

#[test]
fn ops_prints_a_definition_with_its_shapes() {
    let scratch = Scratch::new();
    let stdout = scratch.run("ops rmsnorm_fwd").expect(0).stdout;
    assert_mentions(
        &stdout,
        &["input x[rows, cols], gamma[cols]", "normalised[r, c] = source(r, c) * rsigma[r]", "eps = "],
    );
    assert_mentions(&scratch.run("ops rmsnorm").expect(2).stderr, &["unknown op `rmsnorm`"]);
}

#[test]
fn an_op_with_no_rust_code_judges_an_adapter() {
    let adapter = |sign: &str| {
        format!(
            "def apply_rotary_fwd(x, cos, sin):\n    \
             def row(x, cos, sin):\n        half = len(cos) // 2\n        \
             other = [{sign}v for v in x[half:2 * half]] + list(x[:half])\n        \
             return [v * c + o * s for v, o, c, s in zip(x, other, cos, sin)] + list(x[2 * half:])\n    \
             return {{'y': list(map(row, x, cos, sin))}}\n"
        )
    };
    let (scratch, run) = (Scratch::new(), "run --adapter a.py --level 1 --filter apply_rotary_fwd");
    assert_mentions(&scratch.write("a.py", adapter("-")).run(run).expect(0).stdout, &["4 pass"]);
    assert_mentions(&scratch.write("a.py", adapter("+")).run(run).expect(1).stdout, &["4 fail"]);
}
