//! What was asked for and not judged is never a pass, and what nobody asked for is no failure.

mod common;

use common::transpose::RIGHT;
use common::{STORE, Scratch, assert_mentions};
use te_check_reports::{GapKind, Status};

const NORM: &str = "def norm(x, gamma, eps):
    rsigma = [(sum(v * v for v in row) / len(row) + eps) ** -0.5 for row in x]
    return [[v * scale * g for v, g in zip(row, gamma)] for row, scale in zip(x, rsigma)], rsigma
def put(tensor, values):
    for index in tensor.indices():
        tensor[index] = values[index[0]] if len(index) == 1 else values[index[0]][index[1]]
";
const NORM_CASE: &str = "--case rmsnorm_fwd/f32/2x5/normal/s0/cpu/adapter";
/// Its tests are the built-in ones.
const LEVEL_1: &str = "run --adapter a.py --arch cpu --level 1 -j 1";
/// One glob for the ops that start with these letters, among them transpose, the norms, scale and linear_fwd.
const SOME_OPS: &str = "'[tlrs][acimr][aynse]*'";

/// A right transpose that leaves the larger cases of level 1 alone, since plain Python is slow.
fn small_transpose() -> String {
    RIGHT.replacen('\n', "\n    if x.shape[0] > 100 or x.dtype == 'bf16': raise NotImplementedError\n", 1)
}

fn rmsnorm(arguments: &str, body: &str) -> Scratch {
    let head = format!("def rmsnorm_fwd(x, gamma, eps{arguments}):\n    y, rsigma = norm(x, gamma, eps)");
    Scratch::with_adapter(&format!("{NORM}{head}\n    {body}\n"))
}

#[test]
fn a_main_output_or_a_misspelt_key_is_missed_and_a_side_output_may_be_left_out() {
    for (body, cause) in [
        ("return {'out': y, 'rsigma': rsigma}", "returned `out`, which is no output of rmsnorm_fwd"),
        ("return {'y': y, 'rsigm': rsigma}", "did you mean `rsigma`?"),
        ("return {'y': None, 'rsigma': rsigma}", "a main output is missing: `y`"),
        ("pass", "a main output is missing: `y`"),
    ] {
        let scratch = rmsnorm("", body);
        assert_mentions(&scratch.run_adapter(NORM_CASE).expect(2).stderr, &[cause]);
        assert_mentions(&scratch.run("merge te-check-results --out m").expect(2).stderr, &[cause]);
    }
    rmsnorm("", "return {'y': y, 'rsigma': rsigma, 'workspace': 0}").run_adapter(NORM_CASE).expect(0);
    let scratch = rmsnorm("", "return y");
    scratch.run_adapter(NORM_CASE).expect(0);
    assert_eq!(scratch.record("rmsnorm").left_out, ["rsigma"]);
}

#[test]
fn an_output_is_judged_however_it_reached_its_buffer() {
    for (arguments, way) in [
        (", call", "put(call.tensors['y'], y); put(call.tensors['rsigma'], rsigma)"),
        (", **others", "put(others['rsigma'], rsigma); return y"),
        ("", "import collections; return collections.namedtuple('Out', 'rsigma y')(rsigma, y)"),
    ] {
        let scratch = rmsnorm(arguments, way);
        scratch.run_adapter(NORM_CASE).expect(0);
        assert_eq!(scratch.record("rmsnorm").outputs.len(), 2, "{way}");
        let wrong = rmsnorm(arguments, &format!("rsigma[1] *= 2; {way}"));
        assert_mentions(&wrong.run_adapter(NORM_CASE).expect(1).stdout, &["mismatch in rsigma"]);
    }
}

#[test]
fn a_zero_that_is_stored_over_a_zero_is_judged() {
    let source =
        |store: &str| format!("def scale(x, y, sizes, call):\n    for i in x.indices(): y[i] = x[i]\n    {store}\n");
    let case = "--case scale/f32/3/sizes=64/special/s0/cpu/adapter";
    Scratch::with_adapter(&source("pass")).run_adapter(case).expect(0);
    let ran = Scratch::with_adapter(&source("call.tensors['found_inf'][0] = 0")).run_adapter(case).expect(1);
    assert_mentions(&ran.stdout, &["mismatch in found_inf"]);
}

#[test]
fn a_program_cannot_omit_an_output_that_it_wrote() {
    let scratch = Scratch::new();
    let program = r#"#!/usr/bin/env python3
import json, sys
sys.stdin.readline()
print('{"reply": "ready", "protocol": 1, "device": "a script"}', flush=True)
for line in sys.stdin:
    request = json.loads(line)
    with open(request["memory"]["path"], "r+b") as memory:
        for tensor, size in zip(request["tensors"][-2:], [40, 8]):
            memory.seek(tensor["offset"])
            memory.write(bytes(size))
    print('{"reply": "done", "omitted": ["rsigma"]}', flush=True)
"#;
    scratch.write_program("kernel", program).run(&format!("run --adapter kernel {NORM_CASE}")).expect(1);
    assert!(scratch.record("rmsnorm").failures.iter().any(|failure| failure.output.as_deref() == Some("rsigma")));
}

#[test]
fn every_filter_dtype_and_backend_must_select_a_case() {
    let scratch = Scratch::new();
    for (variables, flags, cause) in [
        ("", "--filter rmsnorm_fwd layer_norm_fwd", "did you mean `layernorm_fwd`?"),
        ("TEST_FILTER='rmsnorm_fwd zzz*'", "", "the filter `zzz*` matches none"),
        ("", "--filter rmsnorm_fwd bench", "`bench` has no case at this level"),
        ("", "--filter rmsnorm_bwd --dtype bf16,e8m0", "none has --dtype e8m0"),
        ("", "--filter rmsnorm_bwd amax_update --dtype bf16", "`amax_update` matches no case with --dtype bf16"),
        ("", "--filter rmsnorm_fwd --backend torch-flash", "no case selected for the backend torch-flash"),
    ] {
        let ran = scratch.run_with(variables, &format!("list --level 1 --arch sm90 --backend emu {flags}"));
        assert_mentions(&ran.expect(2).stderr, &[cause]);
    }
}

#[test]
fn kernels_that_no_backend_compiles_are_refused() {
    let ran = Scratch::with_adapter(RIGHT).patch_kernel("quantize.cu", STORE, STORE).run_adapter("--kernels kernels");
    assert_mentions(&ran.expect(2).stderr, &["--kernels would never be compiled"]);
}

#[test]
fn an_op_that_was_named_defined_or_nearly_spelt_must_run() {
    for (more, filters, cause) in [
        ("", "rope_fwd", "the op rope_fwd on adapter was not judged: the adapter a.py has no"),
        ("", "'rope*'", "the filter `rope*` was not judged"),
        ("def layernorm_fwd(x, gama, beta): pass", "", "did you mean `gamma`?"),
        ("def layer_norm_forward(x): pass", "", "`layer_norm_forward`, which is no op; did you mean `layernorm_fwd`?"),
        ("def rmsnrom_fwd(x): pass", "", "did you mean `rmsnorm_fwd`?"),
        ("rmsnorm_fwd = None", "", "sets `rmsnorm_fwd` to None"),
        ("def linear_fwd(x): pass", "", "never calls a function for the whole layer"),
    ] {
        let scratch = Scratch::with_adapter(&(small_transpose() + more));
        assert_mentions(&scratch.run(&format!("{LEVEL_1} --filter {SOME_OPS} {filters}")).expect(2).stderr, &[cause]);
        assert_eq!(scratch.results().run.missing.iter().map(|gap| &gap.kind).collect::<Vec<_>>(), [&GapKind::Unjudged]);
        assert_mentions(&scratch.read("te-check-results/junit.xml"), &["was not judged"]);
    }
}

#[test]
fn helpers_and_ops_that_an_adapter_lacks_are_no_gap() {
    let helpers = "def scale(a, b): return a * b
def layer_norm_fwd(a): return a
def _rmsnorm_fwd(a): pass
def transpose_ref(a): return layer_norm_fwd(scale(a, 1))
class Adam: pass
";
    Scratch::with_adapter(&(small_transpose() + helpers)).run(&format!("{LEVEL_1} --filter {SOME_OPS}")).expect(0);
}

#[test]
fn the_ops_and_sizes_of_a_users_suite_must_run_unless_the_user_skips_them() {
    let scratch = Scratch::with_adapter(RIGHT);
    let suite = "tests: [{op: transpose, dtype: f32, shape: 2x3}, {op: rmsnorm_fwd, shape: 2x3}]";
    let ran = scratch.write("s.yaml", suite).run_adapter("").expect(2);
    assert_mentions(&ran.stderr, &["the op rmsnorm_fwd of the suite was not judged"]);
    let policy = "policies: {when: {op: rmsnorm_fwd}, skip: true, reason: not ported yet}";
    scratch.write("s.yaml", format!("{suite}\n{policy}")).run_adapter("").expect(0);

    let large = "tests: {op: transpose, shape: [3x5, 4096x4096]}";
    assert_mentions(&scratch.run_suite(large, "").expect(2).stderr, &["4096x4096", "--emu-limit"]);
    scratch.run_suite(large, "--emu-limit 1000").expect(0);
    assert_eq!(scratch.record("4096x4096").status, Status::Skipped);
}

#[test]
fn a_backend_must_execute_a_case_in_some_shard() {
    let refusing = |condition: &str| {
        let refusal =
            format!("\n    if 'SECOND' in os.environ and {condition}: raise NotImplementedError('not built')\n");
        let scratch = Scratch::with_adapter(&format!("import os\n{}", RIGHT.replacen('\n', &refusal, 1)));
        scratch.write("b.yaml", "backends: {second: {adapter: a.py, env: {SECOND: 1}}}");
        for shard in ["1/2", "2/2"] {
            scratch
                .run_adapter(&format!("--suite b.yaml --backend second --shard {shard} --out parts/{{shard}}"))
                .expect(0);
        }
        scratch
    };
    refusing("x.shape[0] == 2").run("merge parts --out m").expect(0);
    let (scratch, cause) = (refusing("True"), "the backend second on cpu was not judged: not built");
    assert_mentions(&scratch.run("merge parts --out m").expect(2).stderr, &[cause]);
    assert_mentions(&scratch.run("merge m --out again").expect(2).stderr, &[cause]);
    assert_mentions(&scratch.run_adapter("--suite b.yaml --backend second").expect(2).stderr, &[cause]);
    scratch.run("diff te-check-results te-check-results").expect(2);
}

#[test]
fn an_expected_runner_must_execute_a_case() {
    let scratch = Scratch::with_adapter(RIGHT);
    scratch.write("idle.py", "def transpose(x): raise NotImplementedError");
    let runners = "backends: {one: {adapter: a.py}, two: {adapter: idle.py}}
runners: {busy: {arch: cpu, backends: one}, idle: {arch: cpu, backends: two}}";
    scratch.write("r.yaml", runners);
    for (runner, code) in [("busy", 0), ("idle", 2)] {
        scratch
            .run(&format!("run --suite s.yaml --runners r.yaml --runner {runner} --out parts/{runner}"))
            .expect(code);
    }
    let ran = scratch.run("merge parts --out m --expect busy,idle").expect(2);
    assert_mentions(&ran.stderr, &["the runner idle executed no case"]);
}

#[test]
fn a_rerun_that_passes_does_not_make_up_for_what_its_run_left_out() {
    let shaky = "import os\ndef rmsnorm_fwd(x, weight): pass\n".to_owned() + RIGHT + "    os.stat('calm')\n";
    let scratch = Scratch::with_adapter(&shaky);
    scratch.write("s.yaml", "tests: {op: [transpose, rmsnorm_fwd], dtype: f32, shape: 2x3}").run_adapter("").expect(2);
    let ran = scratch.write("calm", "").run_adapter("--rerun-failed").expect(2);
    assert_mentions(&ran.stdout, &["1 pass", "the op rmsnorm_fwd on adapter was not judged"]);
}
