//! Attention kernels, layers and sharded forms: a broken kernel fails where it is wrong, and nowhere else.

mod common;

use common::{Scratch, assert_mentions};
use te_check_reports::FailureKind::{Memory, Mismatch};

/// The outputs that fail, and what was printed.
fn failing(test: &str, (file, old, new): (&str, &str, &str)) -> (Vec<String>, String, Scratch) {
    let scratch = Scratch::new();
    let ran =
        scratch.patch_kernel(file, old, new).run_suite(&format!("tests: [{test}]"), "--kernels kernels").expect(1);
    let failures = scratch.results().cases.remove(0).failures;
    (failures.into_iter().filter_map(|failure| failure.output).collect(), ran.stdout, scratch)
}

const WRONG_GELU: (&str, &str, &str) = ("common/activations.h", "0.044715f", "0.047415f");

#[test]
fn a_layer_blames_the_wrong_stage_alone_and_its_case_file_does_too() {
    let (outputs, _, scratch) = failing("{op: layernorm_mlp_fwd, shape: 40x72x56}", WRONG_GELU);
    assert_eq!(outputs, ["act"]);
    let file = scratch.record("layernorm_mlp").case_file.unwrap();
    assert_mentions(&scratch.run(&format!("check te-check-results/{file}")).expect(1).stdout, &["act"]);
}

#[test]
fn a_guard_names_its_stage_and_rank() {
    let stray = ("common/cast.h", "out_col(part) + col), run, count);", "out_col(part) + col), run, count + 1);");
    let (_, printed, scratch) =
        failing("{op: layernorm_mlp_fwd, shape: 8x72x54, layout: padded, params: {ranks: 2}}", stray);
    assert_eq!(scratch.record("layernorm_mlp").kind, Some(Memory));
    assert_mentions(&printed, &["stage act, rank 0: ", "through the host"]);
}

#[test]
fn smoothing_over_the_local_shard_alone_fails_only_with_ranks() {
    let local = ("cross_entropy.cu", "sum += part.sum_of_logits;", "sum = part.sum_of_logits;");
    let test = |ranks| {
        format!("{{op: cross_entropy, shape: 9x103, fill: uniform, params: {{label_smoothing: 0.1, ranks: {ranks}}}}}")
    };
    let (outputs, _, scratch) = failing(&test(2), local);
    assert_eq!(outputs, ["loss"]);
    scratch.run_suite(&format!("tests: [{}]", test(1)), "--kernels kernels").expect(0);
}

#[test]
fn a_wrong_log_sum_exp_spoils_the_merged_output() {
    let base_2 = ("attention_forward.cu", "logf(total)", "log2f(total)");
    let test = "{op: attention_fwd, shape: 1x80x80x1x64, params: {ranks: 2, inference: true}}";
    assert_eq!(failing(test, base_2).0, ["o"]);
}

#[test]
fn a_finite_stand_in_for_minus_infinity_needs_far_negative_scores() {
    let finite = ("attention_forward.cu", "top = minus_infinity();", "top = -5e3f;");
    let test = |fill| format!("{{op: attention_fwd, shape: 1x40x40x1x64, fill: {fill}}}");
    let (_, printed, scratch) = failing(&test("far_negative"), finite);
    assert_eq!(scratch.record("attention").kind, Some(Mismatch));
    assert_mentions(&printed, &["mismatch in o"]);
    scratch.run_suite(&format!("tests: [{}]", test("normal")), "--kernels kernels").expect(0);
}

#[test]
fn a_backward_that_forgets_a_head_of_the_group_fails_in_dk_and_dv() {
    let forgetful = ("attention_backward.cu", "(kOwnsKeys ? group : 1)", "1");
    assert_eq!(failing("{op: attention_bwd, shape: 1x40x40x2x64, params: {kv_heads: 1}}", forgetful).0, ["dk", "dv"]);
}

#[test]
fn an_infinite_amax_of_a_rank_fails_and_is_not_unsupported() {
    let infinite = ("common/cast.h", "tile.group, amax);", "tile.group, args.extent.cols == 9 ? 1 / 0.0f : amax);");
    let test = "{op: layernorm_mlp_fwd, dtype: e4m3, shape: 16x16x18, params: {ranks: 2, recipe: current}}";
    let (outputs, printed, _) = failing(test, infinite);
    assert_eq!(outputs, ["act_amax"]);
    assert_mentions(&printed, &["rank 0: it is infinite"]);
}
