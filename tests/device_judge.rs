//! Judging on a device gives the CPU's verdicts, and a device that is wrong is noticed. The device here is emulated.

mod common;

use common::{STORE, Scratch, assert_mentions, finish};
use te_check_reports::{Record, Results, Status};

const GEMM: &str = "{op: gemm, dtype: bf16, shape: 200x64x230}";
const ATTENTION: &str = "{op: attention_fwd, shape: 1x70x70x2x32, params: {mask: causal, kv_heads: 1}}";
const GRADIENTS: &str = "{op: attention_bwd, shape: 1x70x70x2x32, params: {mask: causal, kv_heads: 1}}";

/// `fault` is a file of the judge's kernels, a text in it and its replacement.
fn run(scratch: &Scratch, tests: &str, options: &str, fault: &[&str]) -> (String, Results) {
    scratch.write("suite.yaml", format!("tests: [{tests}]"));
    let mut command = scratch.command(&format!("run --suite suite.yaml --backend emu {options}"));
    (finish(command.env("TE_CHECK_FAULT_IN_JUDGE", fault.join("\n"))).stdout, scratch.results())
}

/// The records with `--judge device`, which must have the verdicts and the outputs of those with `--judge cpu`.
#[track_caller]
fn same_on_both(scratch: &Scratch, tests: &str, options: &str) -> Vec<Record> {
    let [(_, cpu), (said, device)] =
        ["cpu", "device"].map(|judge| run(scratch, tests, &format!("{options} --judge {judge}"), &[]));
    assert!(!said.contains("disagree") && !cpu.cases.is_empty(), "{said}");
    for (cpu, device) in cpu.cases.iter().zip(&device.cases) {
        let id = &cpu.case.id;
        assert_eq!(cpu.judged_on.as_deref(), Some("cpu"));
        assert_eq!((cpu.status, &cpu.failures, &cpu.warnings), (device.status, &device.failures, &device.warnings));
        for (cpu, device) in cpu.outputs.iter().zip(&device.outputs) {
            assert_eq!((&cpu.hash, cpu.elements, cpu.undefined), (&device.hash, device.elements, device.undefined));
            assert!((cpu.share - device.share).abs() < 0.05, "{id}: shares of {} and {}", cpu.share, device.share);
        }
    }
    device.cases
}

#[track_caller]
fn assert_device_passes(tests: &str, arch: &str) {
    for record in same_on_both(&Scratch::new(), tests, &format!("--arch {arch}")) {
        let found = (record.status, record.judged_on.as_deref(), record.why_on_cpu);
        assert_eq!(found, (Status::Pass, Some("emu"), None), "{}", record.case.id);
    }
}

#[test]
fn products_get_the_same_verdicts() {
    let grouped = "{op: grouped_gemm, dtype: bf16, shape: 70x40x33, params: {groups: 30+0+40, epilogue: dbias}}";
    let scaled = "{op: gemm, dtype: e4m3, shape: 40x256x136, params: {recipe: block_128x128, trans_b: true}}";
    let idle_expert =
        "{op: grouped_gemm, dtype: bf16, shape: 33x70x40, params: {groups: 30+0+40, split: k, trans_a: true}}";
    assert_device_passes(&[GEMM, grouped, scaled, idle_expert].join(","), "sm90");
}

#[test]
fn attention_gets_the_same_verdicts() {
    let packed = "{op: [attention_fwd, attention_bwd], shape: 3x40x40x2x32, params: {format: thd, lengths: ragged}}";
    assert_device_passes(&[ATTENTION, GRADIENTS, packed].join(","), "sm90");
}

#[test]
fn row_wise_ops_get_the_same_verdicts() {
    assert_device_passes("{op: [layernorm_fwd, rmsnorm_bwd, activation_fwd, cross_entropy], shape: 40x300}", "sm90");
}

/// There the definition gives 0 in f64, and the tuned reference still has a value.
#[test]
fn the_far_tail_of_an_activation_is_no_disagreement() {
    let gelu = "{op: moe_mlp_fwd, shape: 64x136x72, params: {groups: 64+0+33+31}, fill: outliers}";
    let sigmoid = "{op: activation_bwd, shape: 33x136, params: {act: glu}, fill: wide}";
    same_on_both(&Scratch::new(), &[gelu, sigmoid].join(","), "--arch sm90");
}

#[test]
fn a_wave_of_64_lanes_judges_alike() {
    assert_device_passes(GEMM, "gfx942");
}

/// The kernel's outputs have the same hashes only if the device drew the same inputs.
#[test]
fn the_device_draws_the_bits_of_every_fill() {
    let fills = "normal, uniform, offset, outliers, wide, positive, negative, equal, integers, spike, special, tiny, \
                 zeros, far_negative, minus_inf, rising, nan_rows";
    let test = format!("{{op: transpose, dtype: [f32, bf16, f16, e4m3], shape: 37x101, fill: [{fills}]}}");
    assert_eq!(same_on_both(&Scratch::new(), &test, "--arch sm90").len(), 4 * 17);
}

#[test]
fn what_the_device_does_not_take_is_judged_on_the_cpu_with_a_reason() {
    let test = "{op: gemm, dtype: bf16, shape: 20x64x20, fill: special}";
    let (said, results) = run(&Scratch::new(), test, "--arch sm90 --judge device", &[]);
    assert_eq!((results.cases[0].status, results.cases[0].judged_on.as_deref()), (Status::Pass, Some("cpu")));
    assert_mentions(&said, &["judged on the CPU: `d` or its bound has a NaN or an overflow"]);
}

#[test]
fn by_default_nothing_is_emulated_for_judging() {
    let (_, results) = run(&Scratch::new(), GEMM, "--arch sm90", &[]);
    assert_eq!((results.cases[0].judged_on.as_deref(), &results.cases[0].why_on_cpu), (Some("cpu"), &None));
}

fn with_one_wrong_product() -> Scratch {
    let (scratch, store) = (Scratch::new(), "store(d.at(row, col), values, count);");
    let wrong = format!("if (row == 77 && col == 0) values[1] *= 1.02f; {store}");
    scratch.patch_kernel("common/gemm_epilogue.h", store, &wrong);
    scratch
}

#[test]
fn one_wrong_element_fails_as_on_the_cpu_and_even_if_the_device_is_blind() {
    let (scratch, options) = (with_one_wrong_product(), "--arch sm90 --kernels kernels");
    let failures = same_on_both(&scratch, GEMM, options).remove(0).failures;
    assert_mentions(&failures[0].message, &["1 of 46000 elements", "[77, 1]"]);

    let blind = ["compare.cu", "most = greater(need(got, value, reach, format), most);", ""];
    let (said, results) = run(&scratch, GEMM, &format!("{options} --judge device"), &blind);
    assert_mentions(&said, &["the CPU took over judging", "passes an error that was planted in `d`"]);
    assert_eq!(results.cases[0].failures, failures);

    // A bound that is too wide must not let it through either.
    let lax = ["steps.cu", "const double radius = own +", "const double radius = 1e4 * own +"];
    let (said, results) = run(&scratch, GEMM, &format!("{options} --judge device"), &lax);
    assert_eq!(results.cases[0].failures, failures, "{said}");
}

#[test]
fn the_device_finds_what_a_kernel_must_not_write() {
    let strays = [
        ("*args.y.at(args.rows, 0) = Out::from(1);", "past the end"),
        ("if (row == 2 && col == 16) ((u8*)args.x.at(row, col))[3] ^= 1;", "row 2, column 19"),
    ];
    for (stray, words) in strays {
        let scratch = Scratch::new();
        scratch.patch_kernel("quantize.cu", STORE, &format!("{STORE} {stray}"));
        let records = same_on_both(&scratch, "{op: dequantize, shape: 20x77}", "--arch sm90 --kernels kernels");
        assert_mentions(&records[0].failures[0].message, &[words]);
    }
}

#[test]
fn a_fault_in_the_devices_judge_is_noticed() {
    let faults = [
        (GEMM, ["products.cu", "+= a * b[j];", "+= a * b[j] * (1.0 + 1e-6);"], "by the device, and"),
        (GEMM, ["compare.cu", "i < in_tile &&", "i + 1 < in_tile &&"], "the device compared"),
        (GEMM, ["fill.h", "kA = 0.147", "kA = 0.146"], "has the bits"),
        (GEMM, ["guards.cu", "sums[1] += (", "sums[1] += 0 & ("], "its check of the guards misses a change"),
        (ATTENTION, ["attention.cu", "diagonal + band.after + 1", "diagonal + band.after + 2"], "in `o`, element"),
        (GRADIENTS, ["attention.cu", "* (dp - own.delta.value) * score", "* dp * score"], "in `dq`"),
    ];
    for (test, fault, words) in &faults {
        let (said, results) = run(&Scratch::new(), test, "--arch sm90 --judge device", fault);
        assert_mentions(&said, &["the CPU took over judging", "the device and the CPU disagree", words]);
        assert_eq!((results.cases[0].status, results.cases[0].judged_on.as_deref()), (Status::Pass, Some("cpu")));
    }
}
