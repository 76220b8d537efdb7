//! `te-check check` on many files: folders, the suites' rules, the order of the verdicts, and the reports.

mod common;

use common::{Scratch, assert_mentions};
use serde_json::json;
use te_check_references::case_file::{CaseFile, FormulaCase};
use te_check_references::formula::Checked;
use te_check_references::{Dtype, Tensor, Tensors};
use te_check_reports::{Status, files};

/// `x` counts from 1, and `y` is `x` but for its last element, which is `factor` times that.
fn tensors(factor: f64) -> Tensors {
    let tensor =
        |last: f64| Tensor::from_fn(Dtype::F32, &[4, 8], |i| (i + 1) as f64 * if i == 31 { last } else { 1.0 });
    [("x".to_owned(), tensor(1.0)), ("y".to_owned(), tensor(factor))].into()
}

fn relu(factor: f64, notes: &[(&str, &str)]) -> Vec<u8> {
    let problem = "activation_fwd/f32/4x8/act=relu/normal/s0".parse().unwrap();
    CaseFile { problem, arch: None, tensors: tensors(factor) }.to_bytes(notes)
}

fn formula(factor: f64) -> Vec<u8> {
    let graph = json!({"version": 1, "name": "magnitude",
        "nodes": [{"op": {"input": "x"}, "shape": [4, 8], "dtype": "f32"},
                  {"op": {"map": "abs"}, "args": [0], "shape": [4, 8], "dtype": "f32"}],
        "outputs": [{"name": "y", "node": 1, "shape": [4, 8], "dtype": "f32"}]});
    let tensors = tensors(factor);
    let formula = Checked::parse(&graph.to_string(), &tensors).unwrap();
    FormulaCase { formula, arch: None, device: None, tensors }.to_bytes(&[])
}

fn verdicts(stdout: &str) -> Vec<&str> {
    let is_verdict = |line: &&str| ["PASS ", "FAIL ", "KNOWN "].iter().any(|word| line.starts_with(word));
    stdout.lines().filter(is_verdict).map(|line| line.split(':').next().unwrap()).collect()
}

#[test]
fn a_folder_is_judged_with_the_worst_first_and_a_summary() {
    let scratch = Scratch::new();
    for (name, factor) in [("a", 1.0), ("b", 1.001), ("deep/c", f64::NAN), ("d", 2.0), (".hidden/e", 2.0)] {
        scratch.write(&format!("dump/{name}.safetensors"), relu(factor, &[]));
    }
    let stdout = scratch.write("dump/notes.txt", "").run("check dump --out out").expect(1).stdout;
    let order = ["FAIL dump/deep/c", "FAIL dump/d", "FAIL dump/b", "PASS dump/a"].map(|it| format!("{it}.safetensors"));
    assert_eq!(verdicts(&stdout), order);
    assert_mentions(&stdout, &["FAILED: 1 pass, 3 fail", "from case files"]);

    let cases = files::read(&scratch.path("out")).unwrap().cases;
    assert_eq!((&*cases[1].case.id, cases[1].outputs[0].hash.len()), ("b.safetensors/any/file", 16));
    scratch.run(cases[1].repeat.as_ref().unwrap().strip_prefix("te-check ").unwrap()).expect(1);
    for report in ["junit.xml", "summary.md", "report.html"] {
        assert_mentions(&scratch.read(&format!("out/{report}")), &["deep/c.safetensors"]);
    }
    assert_mentions(&scratch.run("check dump --baseline out").expect(0).stdout, &["1 pass, 3 known"]);
    scratch.write("dump/a.safetensors", relu(2.0, &[])).run("check dump --baseline out").expect(1);
}

#[test]
fn many_files_get_one_block_for_each_cause_and_a_line_for_each_other_failure() {
    let scratch = Scratch::new();
    for at in 0..30 {
        scratch.write(&format!("dump/{at}.safetensors"), relu(if at < 3 { 2.0 + at as f64 } else { 1.0 }, &[]));
    }
    let stdout = scratch.run("check dump").expect(1).stdout;
    assert_eq!(verdicts(&stdout), [2, 1, 0].map(|at| format!("FAIL dump/{at}.safetensors")));
    assert_eq!(stdout.matches("of its budget").count(), 1, "{stdout}");
    assert_eq!(verdicts(&scratch.run("check dump --all").expect(1).stdout).len(), 30);
}

#[test]
fn what_could_not_be_judged_is_in_the_reports_and_no_green_ones_are_left() {
    let scratch = Scratch::new();
    scratch
        .write("dump/a.safetensors", relu(1.0, &[]))
        .write("empty/notes.txt", "")
        .run("check dump --out out")
        .expect(0);
    assert_mentions(&scratch.run("check dump empty").expect(2).stderr, &["the folder empty has no .safetensors file"]);
    for arguments in ["empty", "dump --suite absent.yaml", "dump --arch sm9", "dump --no-such-flag"] {
        scratch.run("check dump --out out").expect(0);
        scratch.run(&format!("check {arguments} --out out")).expect(2);
        assert!(files::read(&scratch.path("out")).is_err(), "{arguments}");
    }
    scratch.write("dump/b.safetensors", "cut").run("check dump --out out").expect(2);
    let statuses: Vec<_> = files::read(&scratch.path("out")).unwrap().cases.iter().map(|it| it.status).collect();
    assert_eq!(statuses, [Status::Pass, Status::NotRun]);
}

#[test]
fn rules_apply_to_ops_and_to_formulas() {
    for (op, file) in [("activation_fwd", relu(1.01, &[])), ("magnitude", formula(1.01))] {
        let scratch = Scratch::new();
        scratch.write("case", file).run("check case").expect(1);
        let with = |kind: &str, when: &str, effect: &str| {
            let suite = format!("{kind}: {{when: {{op: {op}, {when}}}, {effect}, reason: Stated here}}");
            scratch.write("rules.yaml", suite).run("check case --suite rules.yaml")
        };
        let widened = with("tolerances", "output: y, dtype: {x: f32}, shape: {cols: 8}", "rtol: 0.02").expect(0);
        assert_mentions(&widened.stdout, &["tolerance: Stated here", "1 under a tolerance exception"]);
        with("tolerances", "output: y", "rtol: 0.005").expect(1);
        for other in ["dtype: bf16", "shape: {cols: 9}", "arch: sm90", "backend: torch"] {
            with("tolerances", other, "rtol: 0.02").expect(1);
        }
        scratch.run("check case --suite rules.yaml --backend torch-math").expect(0);

        let known = with("policies", "", "expect: mismatch, symptom: {output: y, relative: 0.02}").expect(0);
        assert_mentions(&known.stdout, &["KNOWN case", "excused: Stated here"]);
        with("policies", "", "expect: mismatch, symptom: {output: y, nan: all}").expect(1);
        assert_mentions(&with("policies", "", "skip: true").expect(2).stdout, &["SKIPPED case"]);
    }
}

#[test]
fn a_precision_rule_applies_and_a_misspelt_op_is_refused() {
    // 1 + 2^-12 is 1 in TF32.
    let number = |value: f64| Tensor::from_fn(Dtype::F32, &[1, 1], move |_| value);
    let tensors = [("a", 1.0 + 2f64.powi(-12)), ("b", 1.0), ("d", 1.0)].map(|(name, it)| (name.to_owned(), number(it)));
    let file = CaseFile { problem: "gemm/f32/1x1x1/normal/s0".parse().unwrap(), arch: None, tensors: tensors.into() };
    let scratch = Scratch::new();
    scratch.write("case", file.to_bytes(&[])).run("check case").expect(1);
    let with = |op: &str| {
        let suite = format!("precision: {{when: {{op: {op}}}, gives_up: tf32, reason: Meant}}");
        scratch.write("rules.yaml", suite).run("check case --suite rules.yaml")
    };
    with("gemm").expect(0);
    assert_mentions(&with("gem").expect(2).stderr, &["did you mean `gemm`?"]);
}

#[test]
fn a_file_that_run_saved_meets_the_rules_that_its_case_meets() {
    let scratch = Scratch::new();
    let adapter = common::transpose::RIGHT.replace("= x[", "= 2 * x[");
    let id = "transpose/f32/4x8/uniform/s3/cpu/adapter";
    scratch.write("adapter.py", adapter).run(&format!("run --case {id} --adapter adapter.py")).expect(1);
    let ran = scratch.record("transpose");
    for (when, code) in [("backend: adapter, arch: cpu, fill: uniform", 0), ("backend: emu", 1), ("fill: normal", 1)] {
        scratch.write("rules.yaml", format!("policies: {{when: {{{when}}}, expect: mismatch, reason: Known}}"));
        scratch.run(&format!("run --case {id} --adapter adapter.py --suite rules.yaml --out again")).expect(code);
        scratch.run("check te-check-results --suite rules.yaml").expect(code);
    }
    // New reports in the run's own folder keep the case files that they judged.
    scratch.run("check te-check-results --out te-check-results").expect(1);
    let checked = scratch.record("transpose");
    assert_eq!((checked.failures, checked.outputs), (ran.failures, ran.outputs));
    assert!(scratch.path("te-check-results").join(ran.case_file.unwrap()).exists());
}
