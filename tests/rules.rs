//! Tolerances and policies, mostly on a kernel whose result is 1% too large.

mod common;

use common::{STORE, Scratch, assert_mentions};
use te_check_reports::{FailureKind, Record, Status};

const SCALING: &str = "values[i] *= scale_inv;";
const TEST: &str = "tests: {name: probe, op: dequantize, dtype: {y: f32}, shape: 4x40, fill: positive}";

fn judged(patch: &str, rules: &str, arguments: &str) -> (Scratch, Record) {
    let scratch = Scratch::new();
    scratch.patch_kernel("quantize.cu", SCALING, patch);
    let ran = scratch.run_suite(&format!("{TEST}\n{rules}"), &format!("--kernels kernels {arguments}"));
    assert!(scratch.path("te-check-results").exists(), "{}", ran.stderr);
    let record = scratch.record("dequantize");
    let code = match record.status {
        Status::Fail => 1,
        Status::Skipped => 2,
        _ => 0,
    };
    ran.expect(code);
    (scratch, record)
}

fn status(rules: &str, arguments: &str) -> Status {
    judged("values[i] *= scale_inv * 1.01f;", rules, arguments).1.status
}

#[test]
fn a_tolerance_adds_exactly_what_it_says() {
    for (tolerance, expected) in [
        ("rtol: 0.011", Status::Pass),
        ("rtol: 0.009", Status::Fail),
        ("atol: 0.05", Status::Pass),
        ("atol: 0.001", Status::Fail),
        ("ulps: 170000", Status::Pass),
        ("ulps: 80000", Status::Fail),
        // The recipe is exact, so there is nothing to widen.
        ("widen: 1e9", Status::Fail),
    ] {
        assert_eq!(status(&format!("tolerances: {{{tolerance}, reason: r}}"), ""), expected, "{tolerance}");
    }
}

#[test]
fn each_selector_can_match_and_miss() {
    for (key, matching, missing) in [
        ("arch", "sm_90", "sm80"),
        ("arch", "'sm*'", "'gfx9*'"),
        ("arch", "'>=sm89'", "['>=sm100', '<=gfx950']"),
        ("backend", "emu", "cuda"),
        ("backend_version", "'>=1.10'", "'<1.10'"),
        ("test", "probe", "'other*'"),
        ("op", "'*quantize'", "'attention*'"),
        ("dtype", "e4m3", "e4m3fnuz"),
        ("dtype", "{y: float32}", "{x: f32}"),
        ("shape", "{rows: 4, cols: '>32,<64'}", "{rows: 4, cols: '>40'}"),
        ("shape", "4x40", "40x4"),
        ("shape", "{cols: '%8'}", "{cols: '%16'}"),
        ("params", "{recipe: 'ten*'}", "{recipe: '*fp8'}"),
        ("params", "{scale_inv: 0.0}", "{scale_inv: '>0'}"),
        ("fill", "[normal, positive]", "normal"),
        ("layout", "contiguous", "padded"),
        ("output", "y", "dgamma"),
        ("scope", "sgpu", "mgpu"),
        ("run_level", "'<=3'", "1"),
        ("not", "{arch: sm80}", "[{arch: sm80}, {fill: positive}]"),
    ] {
        let with = |value| {
            status(&format!("policies: {{when: {{{key}: {value}}}, ignore: mismatch, reason: r}}"), "--level 2")
        };
        assert_eq!((with(matching), with(missing)), (Status::Ignored, Status::Fail), "{key}: {matching} and {missing}");
    }
}

#[test]
fn a_run_with_no_level_counts_as_level_99() {
    assert_eq!(status("policies: {when: {run_level: '<=3'}, ignore: mismatch, reason: r}", ""), Status::Fail);
}

#[test]
fn for_each_setting_the_last_rule_wins() {
    assert_eq!(status("tolerances: [{rtol: 0.1, reason: a}, {rtol: 0, reason: b}]", ""), Status::Fail);
    assert_eq!(status("tolerances: [{rtol: 0.1, reason: a}, {atol: 0, reason: b}]", ""), Status::Pass);
    assert_eq!(status("policies: [{ignore: mismatch, reason: a}, {ignore: [], reason: b}]", ""), Status::Fail);
    assert_eq!(status("policies: [{ignore: mismatch, reason: a}, {retries: 1, reason: b}]", ""), Status::Ignored);
    assert_eq!(status("policies: [{skip: true, reason: a}]", ""), Status::Skipped);
    assert_eq!(
        status("policies: [{skip: true, expect: mismatch, reason: a}, {require: pass, reason: b}]", ""),
        Status::Fail
    );
}

#[test]
fn an_expected_failure_is_known_and_an_unexpected_pass_is_a_warning() {
    let rule = "policies: {expect: mismatch, reason: bug 7}";
    assert_eq!(status(rule, ""), Status::Known);
    let (scratch, record) = judged(SCALING, rule, "");
    assert_eq!(record.status, Status::Pass);
    for report in ["results.json", "junit.xml", "summary.md"] {
        assert_mentions(&scratch.read(&format!("te-check-results/{report}")), &["expects it to fail: bug 7"]);
    }
}

#[test]
fn a_symptom_limits_what_an_expect_excuses() {
    let scratch = Scratch::new();
    // The number of rows chooses the fault.
    let faults = "values[i] *= args.rows == 1 ? 1.01f * scale_inv : args.rows == 2 ? 2 * scale_inv : args.rows == 3 ? 0 \
                  : args.rows == 4 || (args.rows > 4 && i == 0) ? __builtin_nanf(\"\") : args.rows == 5 ? scale_inv : 1.01f * scale_inv;";
    scratch.patch_kernel("quantize.cu", SCALING, faults);
    let excused = |policies: &str| {
        let tests =
            "tests: {op: dequantize, dtype: {y: f32}, shape: {rows: [1, 2, 3, 4, 5, 6], cols: 64}, fill: positive}";
        scratch.run_suite(&format!("{tests}\npolicies: [{policies}]"), "--kernels kernels");
        let names = ["one percent", "twice", "zeros", "NaN", "some NaN", "some NaN and one percent"];
        let known =
            (1..).zip(names).filter(|(rows, _)| scratch.record(&format!("/{rows}x64/")).status == Status::Known);
        known.map(|(_, name)| name).collect::<Vec<_>>().join(", ")
    };
    let rule = |symptom: &str| format!("{{expect: mismatch, symptom: {symptom}, reason: bug 7}}");
    let (small, some_nan) = (rule("{output: y, relative: 0.02}"), rule("{output: y, nan: 30%}"));
    for (policies, expected) in [
        (rule("{ulps: 200000}"), "one percent"),
        (rule("{ulps: 1000}"), ""),
        (rule("{finite: 10, relative: 0.02}"), ""),
        (rule("{relative: 1.5}"), "one percent, twice"),
        (rule("{zero: all}"), "zeros"),
        (rule("{nan: all}"), "NaN, some NaN"),
        (rule("{output: dx, nan: all}"), ""),
        (rule("{when: {shape: {rows: 4}}, nan: all}"), "NaN"),
        (format!("{small}, {some_nan}"), "one percent, some NaN, some NaN and one percent"),
        (format!("{{expect: mismatch, reason: anything}}, {small}"), "one percent"),
        (format!("{small}, {{expect: [], reason: nothing}}"), ""),
        (some_nan, "some NaN"),
    ] {
        assert_eq!(excused(&policies), expected, "{policies}");
    }
    let (inside, outside) = (scratch.record("/5x64/"), scratch.record("/4x64/"));
    assert!(inside.failures[0].limited);
    assert_mentions(&outside.details(), &["NaN or infinite in 256 of 256", "only {output: y, nan: 30%} here: bug 7"]);
}

#[test]
fn an_expected_crash_names_its_error() {
    let status = |error| {
        let rule = format!("policies: {{expect: crash, symptom: {{error: {error}}}, reason: r}}");
        judged("__trap();", &rule, "").1.status
    };
    assert_eq!([status("trap"), status("misaligned")], [Status::Known, Status::Fail]);
}

#[test]
fn a_case_with_only_vacuous_outputs_is_not_a_pass() {
    let scratch = Scratch::new();
    // Averages of tiny values may be flushed to zero, and inference has no other output.
    let case = "attention_fwd/bf16/1x4x150x1x64/inference=true/tiny/s0/sm90/emu";
    scratch.run(&format!("run --case {case}")).expect(2);
    let record = scratch.record("attention_fwd");
    assert_eq!(record.status, Status::Skipped);
    assert_mentions(&record.reason.unwrap(), &["nothing could be judged"]);
}

#[test]
fn a_tolerance_that_hides_everything_is_called_vacuous() {
    let (_, record) = judged(SCALING, "tolerances: {rtol: 15, reason: too lazy}", "");
    assert_eq!(record.tolerances, ["too lazy"]);
    assert_mentions(&record.warnings[0], &["vacuous", "`y`"]);
}

#[test]
fn an_expired_rule_no_longer_applies_and_says_so() {
    assert_eq!(status("policies: {ignore: mismatch, reason: r, expires: 9999-01-01}", ""), Status::Ignored);
    let (scratch, record) =
        judged("values[i] = 0;", "policies: {ignore: mismatch, reason: r, expires: 2020-01-01}", "");
    assert_eq!(record.status, Status::Fail);
    assert_mentions(&scratch.results().run.notes[0], &["suite.yaml:2", "expired on 2020-01-01"]);
}

#[test]
fn every_failure_of_a_case_must_be_excused() {
    let stray_and_wrong = "values[i] = 7, *(u8*)args.x.data = 0;";
    let (_, record) = judged(stray_and_wrong, "policies: {ignore: memory, reason: r}", "");
    assert_eq!((record.status, record.kind), (Status::Fail, Some(FailureKind::Mismatch)));
    assert_eq!(record.failures[1].kind, FailureKind::Memory);
}

#[test]
fn a_pass_after_a_retry_is_flaky() {
    // The kernel fails in the first worker only, which it marks by making a folder.
    let scratch = Scratch::new();
    scratch.patch_kernel("quantize.cu", "// Casts to", "extern \"C\" int mkdir(const char*, int);\n// Casts to");
    scratch.patch_kernel("quantize.cu", SCALING, &format!("{{ if (mkdir(\"once\", 0700) == 0) __trap(); {SCALING} }}"));
    scratch.run_suite(&format!("{TEST}\npolicies: {{retries: 2, reason: r}}"), "--kernels kernels").expect(0);
    let record = scratch.record("dequantize");
    assert_eq!((record.status, record.attempts, record.kind), (Status::Flaky, 2, Some(FailureKind::Crash)));

    let (_, stubborn) = judged("values[i] = 0;", "policies: {retries: 2, reason: r}", "");
    assert_eq!((stubborn.status, stubborn.attempts), (Status::Fail, 3));
}

#[test]
fn a_new_arch_is_one_file_whose_rules_apply_to_it_alone() {
    let scratch = Scratch::new();
    let arch = "{arch: gfx1201, vendor: amd, warp: 32, shared_memory: 65536, fp8: ocp, policies: {expect: mismatch, reason: r}}";
    scratch
        .patch_kernel("quantize.cu", SCALING, "values[i] = 0;")
        .write("more/gfx1201.yml", arch)
        .write("more/test.yaml", TEST);
    scratch.run("run --suite more --backend emu --arch gfx1201,sm90 --kernels kernels").expect(1);
    assert_eq!((scratch.record("gfx1201").status, scratch.record("sm90").status), (Status::Known, Status::Fail));
}

#[test]
fn ignoring_timeouts_forgives_the_loop_and_not_the_wrong_column() {
    let scratch = Scratch::new();
    let bugs = format!("for (volatile int spin = args.rows == 21; spin;) {{}} if (col == 64) values[12] += 1; {STORE}");
    scratch.patch_kernel("quantize.cu", STORE, &bugs);
    let suite = "tests: {op: dequantize, shape: [20x77, 21x77]}
policies: {when: {op: dequantize}, ignore: [timeout], timeout: 1, reason: hangs under load}";

    scratch.run_suite(suite, "--kernels kernels").expect(1);
    let (wrong, hung) = (scratch.record("20x77"), scratch.record("21x77"));
    assert_eq!((wrong.status, wrong.kind), (Status::Fail, Some(FailureKind::Mismatch)));
    assert_eq!(
        (hung.status, hung.kind, hung.reason.as_deref()),
        (Status::Ignored, Some(FailureKind::Timeout), Some("hangs under load"))
    );
    scratch.run_suite(suite, "--kernels kernels --filter '*21x77*'").expect(0);
}

#[test]
fn a_tolerance_that_reaches_below_zero_does_not_fail_an_unsigned_scale() {
    let suite = "tests: [{op: swizzle_scales, shape: 5x7}]\ntolerances: [{rtol: 15, reason: r}]";
    Scratch::new().run_suite(suite, "").expect(0);
}
