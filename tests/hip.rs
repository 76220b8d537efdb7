//! The `hip` backend's whole path, against a stand-in runtime that runs kernels on the CPU. No AMD GPU is involved.

mod common;

use common::hip::{GFX942, GFX950, machine};
use common::{Ran, STORE, Scratch, assert_mentions, finish};
use itertools::Itertools;
use te_check_reports::FailureKind::{self, Compile, Crash, Memory, Mismatch, Timeout};
use te_check_reports::Status;

const DEQUANTIZE: &str = "tests: {op: dequantize, shape: 20x77}";

fn run(scratch: &Scratch, gpus: &[&str], variables: &str, suite: &str, arguments: &str) -> Ran {
    let variables = format!("{} STAND_IN_LOG=calls {variables}", machine(gpus));
    scratch.write("suite.yaml", suite).run_with(&variables, &format!("run --suite suite.yaml {arguments}"))
}

/// The GPU of each call of that function.
fn calls(scratch: &Scratch, function: &str) -> Vec<String> {
    let log = scratch.read("calls");
    log.lines().filter_map(|line| line.strip_prefix(&format!("{function} ")).map(str::to_owned)).collect()
}

#[test]
fn it_is_the_default_and_gives_the_bits_that_emu_gives() {
    let suite = "tests:
  - {op: layernorm_bwd, shape: 5x1100, layout: unaligned}
  - {op: gemm, dtype: {a: e4m3, b: e5m2, d: bf16}, shape: 20x70x33}
  - {op: quantize, shape: [9x40, 0x40], params: {recipe: current}, mode: [eager, graph]}";
    let scratch = Scratch::new();
    let ran = run(&scratch, &[GFX942], "", suite, "").expect(0);
    assert_mentions(
        &ran.stdout,
        &["gfx942/hip", "Stand-in (GPU 0)", "hip 6.3.1", "gfx942:sramecc+:xnack-", "hiprtc 6"],
    );
    assert_eq!(scratch.record("gemm").case.dtypes["a"], "e4m3fnuz");
    let count = |function| calls(&scratch, function).len();
    assert!(count("hipGraphLaunch") > 0);
    assert_eq!(count("hipMalloc"), count("hipFree"));
    assert_eq!([count("hipGraphDestroy"), count("hipGraphExecDestroy")], [count("hipGraphInstantiate"); 2]);

    let outputs = || scratch.results().cases.into_iter().map(|record| (record.status, record.outputs)).collect_vec();
    let on_hip = outputs();
    scratch.run("run --suite suite.yaml --backend emu --arch gfx942").expect(0);
    assert_eq!((on_hip.len(), on_hip), (6, outputs()));
}

#[test]
fn each_gpu_runs_as_its_own_arch_and_masks_choose_among_them() {
    let (scratch, gpus) = (Scratch::new(), [GFX942, GFX950, GFX942]);
    run(&scratch, &gpus, "", DEQUANTIZE, "").expect(0);
    assert_eq!(scratch.record("gfx950").case.dtypes["x"], "e4m3fn");
    assert_eq!(scratch.record("gfx942").case.dtypes["x"], "e4m3fnuz");
    assert_eq!(calls(&scratch, "hipSetDevice").into_iter().sorted().dedup().join(" "), "0 1 2");

    let scratch = Scratch::new();
    run(&scratch, &gpus, "HIP_VISIBLE_DEVICES=2,1", DEQUANTIZE, "--arch gfx942:sramecc+:xnack-").expect(0);
    assert_eq!(calls(&scratch, "hipModuleLaunchKernel").into_iter().dedup().join(" "), "2");
    let ran = run(&scratch, &gpus, "HIP_VISIBLE_DEVICES=0", DEQUANTIZE, "--arch gfx950").expect(2);
    assert_mentions(&ran.stderr, &["this machine has gfx942"]);
}

#[test]
fn a_command_gets_its_gpu_from_within_cudas_mask_which_hip_also_obeys() {
    let scratch = Scratch::new();
    scratch.write("suite.yaml", "tests: {name: mask, command: [sh, -c, 'test $HIP_VISIBLE_DEVICES = 2']}");
    let mut command = scratch.command("run --suite suite.yaml");
    let variables = shlex::split(&machine(&[GFX942; 3])).unwrap();
    command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
    finish(command.env_remove("HIP_VISIBLE_DEVICES").env("CUDA_VISIBLE_DEVICES", "2")).expect(0);
}

#[test]
fn a_broken_kernel_costs_its_own_case() {
    let stray = format!("{STORE} *args.y.at(args.rows, 0) = Out::from(1);");
    let greedy = format!("__shared__ volatile u8 big[70000]; big[threadIdx.x] = 1; {STORE}");
    let bugs: [(&str, FailureKind, &str); 6] = [
        (&format!("values[0] += 1; {STORE}"), Mismatch, "column 0 of every 16"),
        (&stray, Memory, "past the end"),
        ("no_such_function();", Compile, "no_such_function"),
        (&greedy, Compile, "bytes of shared memory, and gfx942 has 65536"),
        // A real runtime answers a stray access by aborting the process.
        ("__builtin_abort();", Crash, "SIGABRT"),
        ("for (volatile int spin = 1; spin;) {}", Timeout, "did not finish within 2 s"),
    ];
    for (statement, kind, mention) in bugs {
        let scratch = Scratch::new();
        scratch.patch_kernel("quantize.cu", STORE, statement);
        let suite = "tests: [{op: dequantize, shape: 20x77}, {op: transpose, shape: 3x5}]";
        let timeout = if kind == Timeout { 2 } else { 60 };
        let ran = run(&scratch, &[GFX942], "", suite, &format!("--kernels kernels -j 1 --timeout {timeout}")).expect(1);
        assert_eq!(scratch.record("dequantize").kind, Some(kind), "{}", ran.stdout);
        assert_eq!(scratch.record("transpose").status, Status::Pass);
        assert_mentions(&ran.stdout, &[mention]);
    }
}

#[test]
fn one_worker_probes_the_gpu_after_every_crash() {
    let (scratch, suite) = (Scratch::new(), "tests: {op: dequantize, shape: [20x77, 21x77, 22x77]}");
    scratch.patch_kernel("quantize.cu", STORE, "__builtin_abort();");
    let ran = run(&scratch, &[GFX942], "", suite, "--kernels kernels -j 1").expect(1);
    assert_mentions(&ran.stdout, &["3 fail"]);
    assert_eq!(calls(&scratch, "hipStreamCreateWithFlags").len(), 3 + 1);
}

#[test]
fn each_error_of_the_runtime_is_named_even_one_that_hip_sys_lacks() {
    let failures = [
        ("hipMalloc=2", "allocating `x` failed with hipErrorOutOfMemory (2)"),
        ("hipMemcpyAsync=1", "a copy to the GPU failed with hipErrorInvalidValue (1)"),
        ("hipStreamSynchronize=700", "hipErrorIllegalAddress (700)"),
        ("hipModuleLoadData=1", "loading Dequantize<"),
        ("hipModuleLaunchKernel=915", "(quantize.cu) failed with hipErrorUnknown (915)"),
        ("hipFree=700", "freeing memory failed"),
        ("hipGraphInstantiate=1", "capturing a graph failed"),
        ("hipGraphLaunch=700", "replaying the graph failed"),
    ];
    for (failure, mention) in failures {
        let (scratch, suite) = (Scratch::new(), "tests: {op: dequantize, shape: 20x77, mode: graph}");
        let ran = run(&scratch, &[GFX942], &format!("STAND_IN_FAIL={failure}"), suite, "").expect(1);
        assert_eq!(scratch.record("dequantize").kind, Some(Crash));
        assert_mentions(&ran.stdout, &[mention]);
    }
}

#[test]
fn a_runtime_that_fails_is_no_reason_to_emulate() {
    let scratch = Scratch::new();
    let ran = run(&scratch, &[GFX942], "STAND_IN_FAIL=hipGetDeviceCount=35", DEQUANTIZE, "").expect(2);
    assert_mentions(&ran.stderr, &["the HIP runtime failed with", "(35)"]);
    assert_mentions(&run(&scratch, &[], "", DEQUANTIZE, "--backend hip").expect(2).stderr, &["no AMD GPU was found"]);
}

#[test]
fn an_unknown_gpu_is_measured_until_it_has_a_file() {
    let (scratch, gpus) = (Scratch::new(), ["gfx1100/32/65536"]);
    let suite = "tests: {op: gemm, shape: 20x70x33}";
    let profile = "{arch: gfx1100, vendor: amd, warp: 32, shared_memory: 65536, fp8: ocp}";
    assert_mentions(
        &run(&scratch, &gpus, "", suite, "").expect(0).stdout,
        &["has no arch file", "plain f32 sums", &profile[..profile.len() - 1]],
    );
    run(&scratch, &gpus, "", suite, &format!("--case {}", scratch.record("gfx1100/hip").case.id)).expect(0);

    scratch.write("right.yaml", profile).write("wrong.yaml", profile.replace("32", "64"));
    assert!(!run(&scratch, &gpus, "", suite, "--suite right.yaml").expect(0).stdout.contains("no arch file"));
    let ran = run(&scratch, &gpus, "", suite, "--suite wrong.yaml").expect(1);
    assert_mentions(&ran.stdout, &["says `warp: 64`, but that GPU's warps have 32 lanes"]);
}

#[test]
fn hiprtc_is_not_given_an_arch_that_would_crash_it() {
    let ran = run(&Scratch::new(), &["gfx999/64/65536"], "", DEQUANTIZE, "").expect(2);
    assert_mentions(&ran.stderr, &["nothing here compiles for gfx999", "it does not know gfx999"]);
}

#[test]
fn an_unknown_gpu_with_matrix_cores_is_given_them() {
    let ran = run(&Scratch::new(), &["gfx941/64/65536"], "", "tests: {op: gemm, shape: 20x70x33}", "").expect(0);
    assert_mentions(&ran.stdout, &["gfx941 has no arch file, so te-check measured its matrix cores", "mfma"]);
}
