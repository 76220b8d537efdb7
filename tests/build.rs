//! `te-check build`. The tests that need real compilers are ignored by default, and ci/check-compilers.sh runs them.

mod common;

use common::{Ran, STORE, Scratch, assert_mentions};
use itertools::Itertools;
use serde_json::Value;

/// One for each compiler: hipRTC 6.3 does not know gfx950.
const ARCHS: &str = "sm90,gfx942,gfx950";

fn build(scratch: &Scratch, test: &str, arguments: &str) -> Ran {
    scratch.write("suite.yaml", format!("tests: {test}")).run(&format!("build --suite suite.yaml {arguments}"))
}

/// For each arch, what `pick` takes from its instances.
fn by_arch<T>(ran: &Ran, pick: impl Fn(&[Value]) -> T) -> Vec<T> {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(report["execution"], "compiled-only");
    report["archs"].as_array().unwrap().iter().map(|arch| pick(arch["instances"].as_array().unwrap())).collect()
}

#[test]
fn a_build_that_cannot_be_done_says_why() {
    let scratch = Scratch::new();
    let refusal = |variables, arguments| scratch.run_with(variables, &format!("build {arguments}")).expect(2).stderr;
    assert_mentions(&refusal("TE_CHECK_NVRTC=.", "--arch sm90"), &["TE_CHECK_NVRTC is .", "no libnvrtc"]);
    assert_mentions(&refusal("", "--arch gfx924"), &["gfx924", "gfx942"]);
    assert_mentions(&refusal("", "--arch sm90 --filter nothing"), &["the filter `nothing` matches none"]);
}

#[test]
fn the_newest_clang_on_the_path_is_taken_where_hiprtc_does_not_know_the_arch() {
    let scratch = Scratch::new();
    for (name, version) in
        [("a/clang", "14.0.6"), ("b/clang-9", "9.0.1"), ("b/clang-21", "21.1.0"), ("b/clang-tidy", "99")]
    {
        let script =
            format!("#!/bin/sh\n[ $1 = -dumpversion ] && echo {version} && exit\necho 'error: no' >&2; exit 1");
        scratch.write_program(name, script);
    }
    scratch.write("new.yaml", "{arch: gfx999, vendor: amd, warp: 64, shared_memory: 65536, fp8: ocp}");
    let refusal = |path| scratch.run_with(path, "build --suite new.yaml --arch gfx999 --level 1").expect(2).stderr;
    assert_mentions(&refusal("PATH=a:b"), &["nothing here compiles for gfx999", "clang 21.1.0 said `no`"]);
    assert_mentions(&refusal("PATH=c"), &["no clang is on the PATH", "apt install"]);
}

#[test]
#[ignore = "needs NVRTC, hipRTC and clang"]
fn it_finds_every_instance_of_a_plan_without_making_its_tensors() {
    let scratch = Scratch::new();
    let test = "{op: layernorm_bwd, dtype: [bf16, f32], shape: 4000000x16001}";
    let names = |instances: &[Value]| {
        instances.iter().map(|it| it["kernel"].as_str().unwrap().split('<').next().unwrap()).join(" ")
    };
    let all = build(&scratch, test, &format!("--arch {ARCHS} --json")).expect(0);
    assert_mentions(&all.stderr, &["sm90, by nvrtc", "gfx942, by hiprtc", "gfx950, by clang", "nothing was run"]);
    let twice = "ColumnSums ColumnSums NormInputGradient NormInputGradient NormWeightGradients NormWeightGradients";
    assert_eq!(by_arch(&all, names), [twice; 3]);
    let sample = build(&scratch, test, &format!("--arch {ARCHS} --json --sample")).expect(0);
    assert_eq!(by_arch(&sample, names), ["ColumnSums NormInputGradient NormWeightGradients"; 3]);
}

#[test]
#[ignore = "needs NVRTC, hipRTC and clang"]
fn shared_memory_counts_static_and_dynamic_against_each_archs_limit() {
    let scratch = Scratch::new();
    let entry = "__shared__ volatile u32 big[8192]; big[threadIdx.x] = 1; const GemmJob job = find_job(args);";
    scratch.patch_kernel("gemm.cu", "const GemmJob job = find_job(args);", entry);
    let (test, arguments) = ("{op: gemm, shape: 9x9x9}", format!("--arch {ARCHS} --kernels kernels"));
    let ran = build(&scratch, test, &format!("{arguments} --json")).expect(1);
    let figures = by_arch(&ran, |it| (it[0]["usage"]["shared_bytes"].as_u64().unwrap(), it[0]["ok"] == true));
    assert_eq!(figures, [(32768 + 98304, true), (32768 + 40960, false), (32768 + 73728, true)]);
    assert_mentions(&build(&scratch, test, &arguments).expect(1).stdout, &["73728 of 65536", "gfx942 has 65536"]);
}

#[test]
#[ignore = "needs NVRTC, hipRTC and clang"]
fn spills_are_reported_and_are_no_failure() {
    let figures = |ran: Ran| {
        by_arch(&ran.expect(0), |it| ["registers", "spilled_bytes"].map(|key| it[0]["usage"][key].as_u64().unwrap()))
    };
    let (scratch, test) = (Scratch::new(), "{op: dequantize, shape: 9x9}");
    let lean = figures(build(&scratch, test, &format!("--arch {ARCHS} --json")));
    let hoard = format!(
        "volatile u32* const cell = (volatile u32*)args.y.at(row, col); u32 kept[600]; \
         TE_UNROLL for (int i = 0; i < 600; ++i) kept[i] = *cell; TE_UNROLL for (int i = 0; i < 600; ++i) *cell = kept[i]; {STORE}"
    );
    scratch.patch_kernel("quantize.cu", STORE, &hoard);
    let greedy = figures(build(&scratch, test, &format!("--arch {ARCHS} --json --kernels kernels")));
    for (lean, greedy) in lean.into_iter().zip(greedy) {
        assert!(0 < lean[0] && lean[0] < greedy[0] && lean[1] == 0 && greedy[1] > 0, "{lean:?} {greedy:?}");
    }
}

#[test]
#[ignore = "needs NVRTC, hipRTC and clang"]
fn a_kernel_that_does_not_compile_or_fit_its_plan_fails_for_each_compiler() {
    let bugs = [
        (STORE, "no_such_function();", "no_such_function"),
        ("const float* amax;", "const float* amax; i64 extra;", "does not fit the launch plan"),
    ];
    for (old, new, mention) in bugs {
        let scratch = Scratch::new();
        scratch.patch_kernel("quantize.cu", old, new);
        let ran =
            build(&scratch, "{op: dequantize, shape: 9x9}", &format!("--arch {ARCHS} --kernels kernels")).expect(1);
        for arch in ARCHS.split(',') {
            let line = ran.stdout.lines().find(|line| line.starts_with(&format!("FAIL {arch}:")));
            assert_mentions(line.unwrap_or(&ran.stdout), &[mention, "quantize.cu"]);
        }
    }
}

#[test]
#[ignore = "needs NVRTC, hipRTC and clang"]
fn a_new_arch_is_one_file_and_the_compiler_checks_what_it_claims() {
    let archs = [
        ("sm75", "vendor: nvidia, warp: 32", 0, "BUILT"),
        ("sm86", "vendor: nvidia, warp: 32, features: [mma, fp8]", 1, "e4m3"),
        ("sm999", "vendor: nvidia, warp: 32", 2, "does not compile for sm999"),
        ("gfx1100", "vendor: amd, warp: 32", 0, "BUILT"),
        ("gfx1100", "vendor: amd, warp: 64", 1, "warps have 32 lanes"),
        ("gfx90a", "vendor: amd, warp: 64, features: [mfma, fp8]", 1, "fp8"),
        ("gfx999", "vendor: amd, warp: 64", 2, "it does not know gfx999"),
    ];
    for (name, keys, code, mention) in archs {
        let scratch = Scratch::new();
        scratch.write("arch.yaml", format!("{{arch: {name}, {keys}, shared_memory: 65536, fp8: ocp}}"));
        let ran =
            build(&scratch, "{op: gemm, dtype: e4m3, shape: 9x16x9}", &format!("--suite arch.yaml --arch {name}"));
        let ran = ran.expect(code);
        assert_mentions(&(ran.stdout + &ran.stderr), &[mention]);
    }
}
