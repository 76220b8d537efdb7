//! `diff`, `shrink` and `explain`.

mod common;

use common::{STORE, Scratch, assert_mentions};
use te_check_references::Problem;

/// The lines of one section of a diff.
fn section(stdout: &str, title: &str) -> String {
    let lines = stdout.lines().skip_while(|line| !line.starts_with(title)).skip(1);
    lines.take_while(|line| line.starts_with(' ')).collect::<Vec<_>>().join("\n")
}

#[test]
fn diff_tells_a_reordering_from_a_loss_of_accuracy_and_from_a_break() {
    let scratch = Scratch::new();
    let script = format!("{}/examples/regression/history.sh", env!("CARGO_MANIFEST_DIR"));
    common::finish(std::process::Command::new(script).arg(scratch.path("repo"))).expect(0);
    for (commit, code) in [("c1", 0), ("c11", 0), ("c14", 0), ("c30", 1)] {
        let mut checkout = std::process::Command::new("git");
        common::finish(checkout.args(["checkout", "-q", commit]).current_dir(scratch.path("repo"))).expect(0);
        let run = format!("run --suite repo/suite.yaml --kernels repo/kernels --backend emu --out {commit}");
        scratch.run(&run).expect(code);
    }
    assert_mentions(&scratch.run("diff c1 c1").expect(0).stdout, &["in 8 cases compared: no change"]);

    let reordered = scratch.run("diff c1 c11").expect(0).stdout;
    assert!(section(&reordered, "bits changed").contains("f32/64x4096") && !reordered.contains("grew"), "{reordered}");
    let drifted = scratch.run("diff c11/results.json c14").expect(0).stdout;
    assert_mentions(&section(&drifted, "error grew"), &["f32/64x4096", "f32/48x12289", "x), RMS"]);
    assert!(!scratch.run("diff c11 c14 --factor 1000").expect(0).stdout.contains("grew"));
    let broken = scratch.run("diff c1 c30").expect(1).stdout;
    assert_mentions(&section(&broken, "newly failing: 4 cases"), &["only the last column (12288)", "(was pass)"]);
    assert_mentions(&scratch.run("diff c30 c1").expect(0).stdout, &["fixed: 4 cases", "error shrank"]);
    assert_mentions(&scratch.run("diff c30 c30").expect(0).stdout, &["still failing: 4 cases"]);

    let archs = scratch.run("diff c1 --old sm90 --new gfx942/emu").expect(0).stdout;
    assert_mentions(&archs, &["sm90/emu (emulated)", "gfx942/emu (emulated)", "in 4 cases compared"]);
    assert!(!archs.contains("further from the reference"), "{archs}");
    let moved = scratch.run("diff c1 c30 --old sm90 --new gfx942").expect(1).stdout;
    assert_mentions(&moved, &["failing on gfx942/emu (emulated): 2", "further from the reference on gfx942"]);
    scratch.run("merge c1 --expect linux-h100 --out part").expect(2);
    for (arguments, cause) in [
        ("c1 part", "part is incomplete"),
        ("c1 absent", "cannot read absent"),
        ("c1 --old sm90 --new sm80", "it has sm90/emu"),
    ] {
        assert_mentions(&scratch.run(&format!("diff {arguments}")).expect(2).stderr, &[cause]);
    }
}

fn shrunk(scratch: &Scratch, arguments: &str) -> (String, Problem) {
    let stdout = scratch.run(&format!("shrink {arguments} --kernels kernels")).expect(0).stdout;
    let problem = stdout.lines().last().unwrap().strip_suffix("/sm90/emu").unwrap().parse().unwrap();
    (stdout, problem)
}

#[test]
fn shrink_takes_a_tail_bug_from_2048x12289_to_under_1000_elements() {
    let scratch = Scratch::new();
    // It needs a second row, and a tail in a later tile than the first.
    let bug = format!("if (row > 0 && corner.col > 0 && args.cols - col < kWide) values[0] *= 2; {STORE}");
    scratch.patch_kernel("quantize.cu", STORE, &bug);
    let id = "dequantize/e4m3/2048x12289/layout=padded/uniform/s5/sm90/emu";
    assert_mentions(&scratch.run(&format!("shrink {id} --kernels kernels")).expect(2).stderr, &["--emu-limit"]);
    let (stdout, problem) = shrunk(&scratch, &format!("{id} --emu-limit 60000000"));
    assert_eq!(problem.to_string(), "dequantize/e4m3,y=bf16/2x257/equal/s0", "{stdout}");

    let field = |name: &str| stdout.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
    for again in [field("repeat: te-check ").to_owned(), format!("check {}", field("case file: "))] {
        assert_mentions(&scratch.run(&again).expect(1).stdout, &["the last column (256)", "2.0 times the reference"]);
    }
    let passing = "shrink dequantize/e4m3/2x256/normal/s0/sm90/emu --kernels kernels";
    assert_mentions(&scratch.run(passing).expect(2).stderr, &["nothing to shrink"]);
}

#[test]
fn shrink_does_not_slip_to_another_bug_or_out_of_a_tolerance() {
    let scratch = Scratch::new();
    let bugs = format!("if (args.cols < 20) return; if (args.rows > 2) values[0] *= 2; {STORE}");
    scratch.patch_kernel("quantize.cu", STORE, &bugs);
    let id = "dequantize/e4m3/40x100/normal/s0/sm90/emu";
    assert_eq!(shrunk(&scratch, id).1.shape_label(), "3x20");
    scratch.write("t.yaml", "tolerances: [{when: {shape: {cols: '>=50'}}, ulps: 1, reason: r}]");
    assert_eq!(shrunk(&scratch, &format!("{id} --suite t.yaml")).1.shape_label(), "3x50");
    assert_mentions(&shrunk(&scratch, &format!("{id} --tries 2")).0, &["cut short (2 cases run)"]);
}

#[test]
fn shrink_keeps_a_nan_and_a_large_error_from_slipping_to_a_small_one() {
    for fault in ["float('nan')", "x[0, 0] * 3 + 1"] {
        let scratch = Scratch::new();
        let source = "def transpose(x, y):
    for r, row in enumerate(x):
        for c, v in enumerate(row):
            y[c, r] = v
    y[0, 0] = FAULT if len(x) > 4 else x[0, 0] * 1.000001
";
        scratch.write("kernel.py", source.replace("FAULT", fault));
        let ran = scratch.run("shrink transpose/f32/9x3/normal/s0/cpu/adapter --adapter kernel.py").expect(0);
        assert_mentions(ran.stdout.lines().last().unwrap(), &["/5x1/"]);
    }
}

/// The figure on the first line that starts with `term`.
#[track_caller]
fn term(stdout: &str, term: &str) -> f64 {
    let rest = stdout.lines().find_map(|line| line.trim().strip_prefix(term)).unwrap_or_else(|| panic!("{stdout}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn the_terms_that_explain_shows_add_up_to_the_reach_and_give_the_share() {
    let scratch = Scratch::new();
    let rules = "\
tolerances:
  - {when: {op: gemm}, atol: 9, widen: 2, reason: the broad one}
  - {when: {output: d}, atol: 0.01, rtol: 0.001, ulps: 4000, reason: the narrow one, expires: 2999-01-01}
  - {when: {op: transpose}, atol: 1, reason: for another op}
policies:
  - {when: {arch: sm90}, ignore: [timeout], reason: hangs under load}";
    let explain = |id: &str| scratch.write("r.yaml", rules).run(&format!("explain {id}")).expect(0).stdout;
    let stdout = explain("gemm/f32/64x256x64/tf32=true/normal/s0/sm90/emu --suite r.yaml");
    let terms =
        ["f32 arithmetic", "+ matrix cores", "+ noise", "+ widen: 2", "+ atol: 0.01", "+ rtol: 0.001", "+ ulps: 4000"];
    let (terms, reach) = (terms.map(|name| term(&stdout, name)), term(&stdout, "= reach"));
    assert!(terms.iter().all(|&it| it > 0.0) && (terms.iter().sum::<f64>() / reach - 1.0).abs() < 2e-3, "{stdout}");
    let share = (term(&stdout, "error") - term(&stdout, "rounding")) / reach;
    assert!(share > 0.01 && (share - term(&stdout, "share")).abs() < 2e-3, "{stdout}");
    assert!(term(&stdout, "spread") > 0.0 && !stdout.contains("another op"), "{stdout}");
    let rules = ["tolerance at r.yaml:2", "overrides its `atol`", "the narrow one", "2999-01-01", "policy at r.yaml:6"];
    assert_mentions(&stdout, &[&rules[..], &["emulated on", "limit 1.250", "hangs under load"]].concat());

    // Each entitlement shows only where it is due, and sm90 keeps fewer bits of FP8 products than sm100.
    let [hopper, blackwell] =
        ["sm90", "sm100"].map(|arch| explain(&format!("gemm/e4m3,d=f32/8x512x8/positive/s0/{arch}/emu")));
    assert!(term(&hopper, "+ matrix cores") > 100.0 * term(&blackwell, "+ matrix cores"));
    let fast = explain("activation_fwd/f32/8x64/fast_math=true/normal/s0/sm90/emu");
    assert!(term(&fast, "+ fast math") > 0.0 && !fast.contains("matrix cores") && !hopper.contains("fast math"));
    assert_mentions(&explain("transpose/bf16/0x4/normal/s0/sm90/emu"), &["0 elements", "No tolerance or policy"]);
}

#[test]
fn explain_takes_the_element_that_a_failure_names() {
    let scratch = Scratch::new();
    scratch.patch_kernel("quantize.cu", STORE, &format!("if (row == 3 && col == 16) values[2] += 1; {STORE}"));
    let stdout = scratch.run("explain dequantize/e4m3/5x40/normal/s0/sm90/emu --kernels kernels").expect(1).stdout;
    assert_mentions(&stdout, &["FAIL dequantize", "worst at [3, 18]", "exact value at [3, 18]"]);
    assert!((term(&stdout, "error") - 1.0).abs() < 0.05, "{stdout}");
}
