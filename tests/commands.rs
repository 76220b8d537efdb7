//! `run`, `list`, `check` and `doctor`: their exit codes, and what they print and write.

mod common;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use common::{STORE, Scratch, assert_mentions, finish};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use te_check_references::case_file::CaseFile;
use te_check_references::{Dtype, Problem, Tensor, ops};
use te_check_reports::Status;

const SMALL: &str = "transpose/bf16/3x5/normal/s0/sm90/emu";

#[test]
fn level_1_passes_as_each_warp_width_with_no_exception_or_warning() {
    let scratch = Scratch::new();
    let ran = scratch.run("run --level 1 --backend emu").expect(0);
    assert_mentions(ran.stdout.lines().next().unwrap(), &["emulating sm90 and gfx942"]);
    assert_mentions(&ran.stdout, &["PASSED", "none on hardware"]);
    for record in scratch.results().cases {
        assert!(
            record.status == Status::Pass && record.tolerances.is_empty() && record.warnings.is_empty(),
            "{record:?}"
        );
    }
}

#[test]
fn every_op_has_cases_at_each_level_and_declares_its_outputs() {
    let cases = common::cases_of_every_op();
    for op in ops::built_in() {
        let own: Vec<_> = cases.iter().filter(|case| case["op"] == op.name()).collect();
        assert_eq!(
            own.iter().map(|case| case["level"].as_u64().unwrap()).collect::<BTreeSet<_>>(),
            [1, 2, 3].into(),
            "{op:?}"
        );
        let problems = own.iter().map(|case| common::problem_of(case));
        let tensors = problems.flat_map(|problem| problem.tensors().unwrap());
        let outputs: BTreeSet<_> =
            tensors.filter(|spec| spec.role != te_check_references::Role::In).map(|spec| spec.name).collect();
        assert_eq!(outputs, op.outputs().iter().copied().collect(), "{op:?}");
    }
}

#[test]
fn a_run_that_cannot_be_done_exits_2_with_the_cause_and_sets_the_last_results_aside() {
    let scratch = Scratch::new();
    scratch.write("file", "").run(&format!("run --case {SMALL}")).expect(0);
    let before = scratch.read("te-check-results/results.json");
    for (arguments, cause) in [
        ("--backend emu --filter 'nothing*'", "`nothing*` matches none"),
        ("--backend emu --filter transpose --dtype e8m0", "none has --dtype e8m0"),
        ("--backend emu --level 0", "no test at level 0"),
        ("--arch sm90 --backend cuda", "sm90 on cuda needs such a GPU"),
        ("--arch sm90", "--backend emu"),
        ("--backend cuda", "needs a GPU"),
        ("--arch gfx942 --backend cuda", "cannot run as gfx942"),
        ("--arch sm91 --backend emu", "unknown arch `sm91`"),
        ("--backend cudaa", "did you mean `cuda`"),
        ("--suite absent.yaml", "cannot read absent.yaml"),
        ("--backend emu --kernels absent", "cannot use the kernels in absent"),
        ("--backend emu --kernels .", "has no prelude/prelude.h"),
        ("--backend emu --out file/below", "cannot write to file/below"),
        ("--backend emu --timeout 0", "expected seconds"),
        ("--case transpose", "bad case id"),
        ("--case transpose/bf16/3/normal/s0/sm90/emu", "rows x cols"),
    ] {
        assert_mentions(&scratch.run(&format!("run {arguments}")).expect(2).stderr, &[cause]);
    }
    assert_eq!(scratch.read("te-check-results/results.json.previous"), before);
}

#[test]
fn a_run_that_executes_nothing_exits_2() {
    let scratch = Scratch::new();
    assert_mentions(
        &scratch.run(&format!("run --case {SMALL} --emu-limit 10")).expect(2).stderr,
        &["no case was executed", "--emu-limit"],
    );
    assert_eq!(scratch.record("transpose").status, Status::Skipped);
}

#[test]
fn results_hold_what_list_printed_and_depend_on_the_seed_but_not_on_the_threads() {
    let scratch = Scratch::new();
    let selection = "--case layernorm_bwd/f32/700x300/outliers/s5/gfx942/emu";
    let outputs = |arguments: &str, threads| {
        finish(scratch.command(&format!("run {selection} {arguments}")).env("RAYON_NUM_THREADS", threads)).expect(0);
        scratch.record("layernorm").outputs
    };
    assert_ne!(outputs("--seed 6", "1"), outputs("", "1"));
    assert_eq!(outputs("", "1"), outputs("--repeat 2", "7"));

    let listed: Value =
        serde_json::from_str(&scratch.run(&format!("list --json {selection}")).expect(0).stdout).unwrap();
    let results: Value = serde_json::from_str(&scratch.read("te-check-results/results.json")).unwrap();
    assert_eq!((&results["version"], &results["cases"][0]["execution"]), (&1.into(), &"emulated".into()));
    for (key, value) in listed[0].as_object().unwrap() {
        assert_eq!(&results["cases"][0][key], value, "{key}");
    }
}

#[test]
fn failures_with_one_cause_are_printed_once() {
    let scratch = Scratch::new();
    scratch.patch_kernel("quantize.cu", STORE, &format!("values[0] += 1; {STORE}"));
    let ran = scratch
        .run_suite("tests: {op: dequantize, shape: {rows: [3, 4, 5], cols: [70, 77]}}", "--kernels kernels")
        .expect(1);
    assert_eq!(ran.stdout.matches("repeat: ").count(), 1);
    assert_mentions(&ran.stdout, &["fail: 6 cases", "column 0 of every 16"]);
}

#[test]
fn list_needs_no_gpu() {
    let listed = Scratch::new().run("list --level 1 --arch sm100 --backend cuda --filter amax_update").expect(0).stdout;
    assert!(listed.lines().all(|id| id.starts_with("amax_update/") && id.ends_with("/sm100/cuda")), "{listed}");
}

#[test]
fn a_damaged_cache_entry_is_rebuilt() {
    let scratch = Scratch::new();
    let run = || {
        finish(scratch.command(&format!("run --case {SMALL}")).env("TE_CHECK_CACHE", scratch.path("cache"))).expect(0)
    };
    run();
    let entry = scratch
        .path("cache")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.is_file())
        .unwrap();
    std::fs::write(&entry, &std::fs::read(&entry).unwrap()[..1000]).unwrap();
    run();
    assert!(entry.metadata().unwrap().len() > 1000);
}

#[test]
fn sigterm_still_writes_the_reports() {
    let scratch = Scratch::new();
    scratch.patch_kernel(
        "transpose.cu",
        "const int col = Tiling::col();",
        "const int col = 0; for (volatile int spin = 1; spin;) {}",
    );
    let mut child = scratch
        .command(&format!("run --case {SMALL} --kernels kernels"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(2));
    assert_eq!(scratch.record("transpose").status, Status::NotRun);
}

#[test]
fn check_exits_0_1_or_2() {
    let scratch = Scratch::new();
    let problem: Problem = "transpose/f32/2x3/normal/s0".parse().unwrap();
    let file = |y: &dyn Fn(&Tensor) -> Tensor| {
        let mut tensors = problem.inputs().unwrap();
        tensors.insert("y".to_owned(), y(&tensors["x"]));
        CaseFile { problem: problem.clone(), arch: None, tensors }.to_bytes(&[])
    };
    scratch.write("right", file(&Tensor::transposed)).write("wrong", file(&|x| x.reshaped(&[3, 2])));
    scratch.write("misshapen", file(&|_| Tensor::from_fn(Dtype::F32, &[2, 2], |_| 0.0))).write("empty", "");

    assert_mentions(&scratch.run("check right").expect(0).stdout, &["PASS right: transpose f32 2x3"]);
    assert_mentions(
        &scratch.run("check right wrong").expect(1).stdout,
        &["PASS right", "FAIL wrong", "4 of 6 elements"],
    );
    let ran = scratch.run("check absent misshapen empty wrong").expect(2);
    assert_mentions(&ran.stderr, &["absent: No such file", "`y` has shape [2, 2]", "not a safetensors file"]);
    assert_mentions(&ran.stdout, &["FAIL wrong"]);
}

#[test]
fn check_takes_an_arch_by_its_own_name_first_and_quotes_a_strange_one_harmlessly() {
    let scratch = Scratch::new();
    let problem: Problem = "transpose/f32/2x3/normal/s0".parse().unwrap();
    let check = |arch: &str| {
        let mut tensors = problem.inputs().unwrap();
        tensors.insert("y".to_owned(), tensors["x"].transposed());
        let file = CaseFile { problem: problem.clone(), arch: Some(arch.to_owned()), tensors };
        scratch.write("case", file.to_bytes(&[])).run("check case --suite arch.yaml")
    };
    scratch.write("arch.yaml", "{arch: sm121a, vendor: nvidia, warp: 32, shared_memory: 65536, fp8: ocp}");
    check("sm121a").expect(0);
    check("sm_90a").expect(0);
    let complaint = check("##[error]").expect(2).stderr;
    assert!(complaint.contains("unknown arch") && !complaint.contains("##["), "{complaint}");
}

#[test]
fn doctor_says_what_works_and_what_to_install() {
    let scratch = Scratch::new();
    assert_mentions(&scratch.run("doctor").expect(0).stdout, &["emu      works", "cuda     missing"]);
    let bare = finish(scratch.command("doctor").env("PATH", "").env_remove("CXX")).expect(2);
    assert_mentions(&bare.stdout, &["emu      missing", "install g++"]);
}
