//! Each kind of kernel bug fails with its own kind and a message that locates it, and costs only its own cases.

mod common;

use common::{STORE, Scratch, assert_mentions};
use te_check_reports::FailureKind::{self, Compile, Crash, Memory, Mismatch, Nondeterministic, Timeout};
use te_check_reports::Status;

const DEQUANTIZE: &str = "{op: dequantize, shape: 20x77}";
const WIDE_NORM: &str = "{op: layernorm_fwd, shape: 3x1100}";
/// It runs after the broken case, which is larger, in what remains of the same worker.
const BYSTANDER: &str = "{op: transpose, shape: 3x5}";

#[track_caller]
fn assert_caught(test: &str, (file, old, new): (&str, &str, &str), kind: FailureKind, mentions: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let deadline = if kind == Timeout { 1 } else { 60 };
    scratch.patch_kernel(file, old, new);
    let ran = scratch
        .run_suite(&format!("tests: [{test}, {BYSTANDER}]"), &format!("--kernels kernels -j 1 --timeout {deadline}"));
    let (ran, results) = (ran.expect(1), scratch.results());
    assert_eq!((results.cases[0].status, results.cases[0].kind), (Status::Fail, Some(kind)), "{}", ran.stdout);
    assert_eq!(results.cases[1].status, Status::Pass);
    assert_mentions(&ran.stdout, mentions);
    scratch
}

/// `file:line` of the first line that holds `text` in the unbroken kernels.
fn place(file: &str, text: &str) -> String {
    let source = std::fs::read_to_string(format!("{}/kernels/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    format!("{}:{}", file.rsplit('/').next().unwrap(), source.lines().position(|line| line.contains(text)).unwrap() + 1)
}

#[track_caller]
fn assert_planted_caught(statement: &str, kind: FailureKind, mentions: &[&str]) -> Scratch {
    assert_caught(DEQUANTIZE, ("quantize.cu", STORE, statement), kind, mentions)
}

#[test]
fn a_wrong_tail_is_placed_and_can_be_repeated_and_checked() {
    let doubled = format!("if (args.cols - col < kWide) for (float& value : values) value *= 2; {STORE}");
    let scratch = assert_planted_caught(
        &doubled,
        Mismatch,
        &["only the last 13 columns", "2.0 times the reference", "allowed ["],
    );
    let first = scratch.record("dequantize");

    let checked = scratch.run(&format!("check te-check-results/{}", first.case_file.as_ref().unwrap())).expect(1);
    assert_mentions(&checked.stdout, &["only the last 13 columns"]);
    scratch.run(first.repeat.as_ref().unwrap().strip_prefix("te-check ").unwrap()).expect(1);
    assert_eq!(scratch.record("dequantize").outputs, first.outputs);
}

#[test]
fn an_unwritten_column() {
    let short = "store(args.y.at(row, col), values, args.cols - col - 1);";
    assert_planted_caught(short, Mismatch, &["only the last column (76)", "never written"]);
}

#[test]
fn an_unwritten_element_whose_right_value_is_nan() {
    let lazy = "for (int i = 0; i < kWide && col + i < args.cols; ++i) \
                if (values[i] == values[i]) *args.y.at(row, col + i) = Out::from(values[i]);";
    let test = "{op: dequantize, shape: 2x256, fill: bits}";
    assert_caught(test, ("quantize.cu", STORE, lazy), Mismatch, &["4 elements were never written, first [0, 127]"]);
}

#[test]
fn a_stray_write_into_guard_bytes() {
    let stray = format!("{STORE} *args.y.at(args.rows, 0) = Out::from(1);");
    assert_planted_caught(&stray, Memory, &["memory in y", "past the end", "element 1 after the last", "Dequantize<"]);
}

#[test]
fn a_stray_write_beyond_the_guard_bytes() {
    let stray = format!("{STORE} *args.y.at(args.rows + 900, 0) = Out::from(1);");
    assert_planted_caught(
        &stray,
        Memory,
        &["memory in y", "wrote 138600 bytes past the end", &place("quantize.cu", STORE)],
    );
}

#[test]
fn a_stray_write_between_rows() {
    let patch = ("quantize.cu", STORE, "store(args.y.at(row, col), values, row == 4 ? kWide : args.cols - col);");
    assert_caught(
        "{op: dequantize, shape: 20x77, layout: padded}",
        patch,
        Memory,
        &["gap between rows", "end of row 4"],
    );
}

#[test]
fn a_stray_read_whose_value_is_dropped() {
    let stray = format!("{STORE} (void)((const volatile u8*)args.x.data)[-1];");
    assert_planted_caught(&stray, Memory, &["memory in x", "read 1 bytes before the start"]);
}

#[test]
fn an_overwritten_input() {
    let stray = format!("{STORE} if (row == 2 && col == 16) ((u8*)args.x.at(row, col))[3] ^= 1;");
    assert_planted_caught(&stray, Memory, &["memory in x", "overwritten", "row 2, column 19"]);
}

#[test]
fn a_misaligned_vector_access() {
    let patch = ("quantize.cu", STORE, "*(Pack<Out, kWide>*)args.y.at(row, col) = narrow<Out>(values);");
    assert_caught(
        "{op: dequantize, shape: 4x32, layout: unaligned}",
        patch,
        Memory,
        &["misaligned", &place("quantize.cu", STORE)],
    );
}

#[test]
fn an_index_past_a_shared_array() {
    let patch =
        ("prelude/reduce.h", "by_warp[threadIdx.x / kWarp] = value", "by_warp[threadIdx.x / kWarp + 1] = value");
    assert_caught(WIDE_NORM, patch, Memory, &["past the end of an array", &place(patch.0, patch.1)]);
}

#[test]
fn a_missing_barrier_names_both_lines() {
    let patch = ("prelude/reduce.h", "__syncthreads();\n    value = by_warp[first];", "\n    value = by_warp[first];");
    let (write, read) = (place(patch.0, "kWarp] = value"), place(patch.0, "value = by_warp[first]"));
    assert_caught(WIDE_NORM, patch, Nondeterministic, &["a race on shared memory", "no barrier", &write, &read]);
}

#[test]
fn a_missing_barrier_before_reuse() {
    let patch = ("prelude/reduce.h", "the same array.\n    __syncthreads();", "");
    assert_caught(WIDE_NORM, patch, Nondeterministic, &["a race on shared memory"]);
}

#[test]
fn a_result_that_depends_on_stale_memory() {
    let stale = format!("values[0] += 0 * args.y.at(row, col)->to_float(); {STORE}");
    assert_planted_caught(&stale, Memory, &["depends on memory that nothing wrote"]);
}

#[test]
fn a_divergent_barrier() {
    let mentions = ["diverged", "waits at the barrier at", &place("quantize.cu", STORE), "has returned"];
    assert_planted_caught(&format!("__syncthreads(); {STORE}"), Crash, &mentions);
}

#[test]
fn a_null_pointer() {
    assert_planted_caught(
        "*(volatile int*)nullptr = 1;",
        Crash,
        &["invalid address 0x0", &place("quantize.cu", STORE)],
    );
}

#[test]
fn a_trap() {
    assert_planted_caught(
        &format!("if (row == 17) __trap(); {STORE}"),
        Crash,
        &["hit a trap", "in block 1, thread 16"],
    );
}

#[test]
fn an_endless_loop() {
    let mentions = ["Dequantize<", "did not finish within 1 s", &place("quantize.cu", STORE), "--timeout 1"];
    assert_planted_caught("for (volatile int spin = 1; spin;) {}", Timeout, &mentions);
}

#[test]
fn a_syntax_error() {
    assert_planted_caught("no_such_function();", Compile, &[&place("quantize.cu", STORE), "no_such_function"]);
}

#[test]
fn arguments_that_no_longer_fit_the_plan() {
    let patch = ("quantize.cu", "const float* amax;", "const float* amax; i64 extra;");
    assert_caught(DEQUANTIZE, patch, Compile, &["does not fit the launch plan"]);
}

#[test]
fn more_shared_memory_than_the_arch_has() {
    let greedy = format!("__shared__ volatile u8 big[300000]; big[threadIdx.x] = 1; {STORE}");
    assert_planted_caught(&greedy, Compile, &["bytes of shared memory, and sm90 has 232448"]);
}

#[test]
fn one_dropped_product_in_16384_with_an_exact_fill() {
    // In row 5, whose terms are at k = 59, 123, and so on.
    let steps = ("common/gemm_steps.h", "if (done + kDepth < depth)", "stages[stage].a.item[5][9019 % kDepth]");
    let tile = |piece: usize| format!("feeds.stage(stage).a.piece[0][5][59 / {piece} ^ 5].item[59 % {piece}]");
    let (narrow, fp8) = (tile(8), tile(16));
    for ((file, next, element), settings) in [
        (("common/gemm_warpgroups.h", "if (kWide || feeds.first_line <", &*narrow), "dtype: bf16"),
        (("common/gemm_warpgroups.h", "Cores::begin(run);", &*fp8), "dtype: e4m3, params: {trans_b: true}"),
        (steps, "dtype: e4m3"),
        (steps, "dtype: e4m3, params: {split_accumulator: false}"),
    ] {
        let depth = if settings.contains("bf16") { "64" } else { "kDepth" };
        let drop = format!(
            "if (threadIdx.x == 0 && done == 9019 / {depth} * {depth}) {element} = {{}}; __syncthreads(); {next}"
        );
        let test = format!("{{op: gemm, shape: 64x16384x1, fill: integers, {settings}}}");
        assert_caught(&test, (file, next, &drop), Mismatch, &["1 of 64 elements are wrong", "only row 5"]);
    }
}

#[test]
fn a_copy_that_is_not_waited_for() {
    let patch = ("common/gemm_warpgroups.h", "wait<kAhead - 1>", "wait<kAhead>");
    assert_caught("{op: gemm, shape: 8x64x8}", patch, Mismatch, &["NaN"]);
}

#[test]
fn a_swizzle_that_is_not_the_hardwares() {
    assert_caught(
        "{op: gemm, shape: 8x64x8}",
        ("common/swizzled_tile.h", "^ threadIdx.x / kPieces)", "^ threadIdx.x / kPieces % 4)"),
        Mismatch,
        &[],
    );
}

#[test]
fn a_gemm_whose_tiles_do_not_fit_the_arch() {
    let scratch = Scratch::new();
    scratch
        .patch_kernel("common/gemm_steps.h", "? 128 : 64;", "? 256 : 128;")
        .write("suite.yaml", "tests: {op: gemm, dtype: f32, shape: 9x9x9}");
    let ran = scratch.run("run --suite suite.yaml --backend emu --arch sm90,sm120,gfx942 --kernels kernels").expect(1);
    assert_eq!(
        scratch.results().cases.iter().map(|record| record.kind).collect::<Vec<_>>(),
        [None, Some(Compile), Some(Compile)]
    );
    assert_mentions(
        &(ran.stdout + &scratch.read("te-check-results/results.json")),
        &["sm120 has 101376", "gfx942 has 65536"],
    );
}

#[test]
fn stochastic_rounding_that_is_not() {
    let test = "{op: quantize, dtype: e2m1, shape: 32x32, params: {recipe: nvfp4, stochastic: true}}";
    let draw = "((random >> 8 * i & 255) + 0.5f) / 256.0f < chance";
    for rule in ["0.5f < chance", "false", "(random >> 8 * i & 255) < 128 && chance > 0"] {
        assert_caught(test, ("common/nvfp4.h", draw, rule), Mismatch, &["the rounding is not stochastic"]);
    }
}

#[test]
fn scales_in_another_layout_than_the_one_reported() {
    let report = "*args.layout_report = static_cast<int>(args.layout)";
    let test = "{op: quantize, shape: 64x256, fill: wide, params: {recipe: mxfp8, scale_layout: any}}";
    assert_caught(
        test,
        ("common/cast_blocks.h", report, "*args.layout_report = 2"),
        Mismatch,
        &["mismatch in scale_inv"],
    );
}

#[test]
fn a_grouped_cast_that_reports_another_layout_than_a_single_one() {
    let report = "*args.layout_report = static_cast<int>(args.layout)";
    let test = "{op: grouped_quantize, shape: 9x64, params: {groups: 4+0+5, recipe: mxfp8, scale_layout: any}}";
    let patch = ("common/cast_blocks.h", report, "*args.layout_report = args.extent.groups ? 1 : 2");
    assert_caught(test, patch, Mismatch, &["mismatch in layout_alone"]);
}

#[test]
fn scale_padding_that_is_left_poisoned_or_copied() {
    let test = "{op: quantize, shape: 40x64, params: {recipe: mxfp8, scale_layout: swizzled}}";
    assert_caught(
        test,
        ("clear.cu", "if (corner.row < args.rows && first < args.cols)", "if (false)"),
        Mismatch,
        &["scale_inv", "never written"],
    );
    let patch = ("swizzle.cu", "source, line < args.lines ? args.blocks - corner.col : 0", "source, 4");
    assert_caught("{op: swizzle_scales, shape: 40x3}", patch, Mismatch, &["392 of 512 elements"]);
}

#[test]
fn a_kernel_that_assumes_nvidia_passes_as_sm90_and_fails_as_gfx942() {
    let scratch = Scratch::new();
    scratch.patch_kernel("prelude/reduce.h", "int kLanes = kWarp", "int kLanes = 32");
    scratch.patch_kernel("prelude/formats.h", "kFnuz ? 240.0f : 448.0f", "448.0f");
    scratch.write("suite.yaml", "tests: [{op: rmsnorm_fwd, shape: 4x4096}, {op: amax_update, shape: 1x4}]");
    scratch.run("run --suite suite.yaml --backend emu --kernels kernels").expect(1);
    for record in scratch.results().cases {
        assert_eq!(
            record.status,
            if record.case.arch == "sm90" { Status::Pass } else { Status::Fail },
            "{}",
            record.case.id
        );
    }
}
