//! Level 1 of the built-in suites catches each class of bug that has shipped in softmax, RoPE, cross entropy,
//! attention, MoE and multi-tensor kernels.

mod common;

use common::{Scratch, assert_mentions};
use te_check_reports::FailureKind::{self, Memory, Mismatch, Nondeterministic};

/// The tests that match `filter` fail in this way once `old` has become `new`.
#[track_caller]
fn assert_caught(filter: &str, (file, old, new): (&str, &str, &str), kind: FailureKind, mentions: &[&str]) {
    let scratch = Scratch::new();
    scratch.patch_kernel(file, old, new);
    let ran = scratch.run(&format!("run --level 1 --backend emu --arch sm90 --kernels kernels {filter}")).expect(1);
    assert!(scratch.results().cases.iter().any(|case| case.kind == Some(kind)), "{}", ran.stdout);
    assert_mentions(&ran.stdout, mentions);
}

#[test]
fn softmax_with_a_finite_stand_in_for_minus_infinity() {
    let patch =
        ("softmax.cu", "|| run.hidden.code(i) ? minus_infinity()", "? minus_infinity() : run.hidden.code(i) ? -5e4f");
    assert_caught("--filter softmax-far-negative", patch, Mismatch, &["mask=arbitrary/far_negative"]);
}

#[test]
fn softmax_with_its_scale_rounded_to_the_dtype() {
    let patch = ("softmax.cu", "value(i) * scale", "value(i) * In::from(scale).to_float()");
    assert_caught("--filter softmax_fwd/bf16/2x2x8x136*", patch, Mismatch, &["scale=0.3"]);
}

#[test]
fn softmax_backward_that_drops_the_rows_of_a_partial_group() {
    let patch = ("common/kept_rows.h", "index < shape.rows ?", "index < shape.rows / 4 * 4 ?");
    assert_caught("--filter softmax_bwd/bf16/1x1x6x256*", patch, Mismatch, &["never written"]);
}

#[test]
fn rope_that_takes_heads_to_be_packed() {
    let patch = ("rope.cu", ": matrix.at(head, channel);", ": matrix.data + head * dim + channel;");
    assert_caught("--filter rope-strides", patch, Memory, &["layout=padded", "mismatch in y"]);
}

#[test]
fn rope_backward_with_the_sine_of_the_wrong_member() {
    let (old, new) = (
        "[member ^ args.backward][pair / kRun].item[pair % kRun] = (",
        "[member][pair / kRun].item[pair % kRun] = (1 - 2 * args.backward) * (",
    );
    assert_caught("--filter rope_bwd/bf16/19x*", ("rope.cu", old, new), Mismatch, &["angles=random"]);
}

#[test]
fn cross_entropy_that_subtracts_minus_infinity_from_itself() {
    let patch = ("common/exponentials.h", "top == minus_infinity() ? 0.0f : top", "top");
    assert_caught("--filter cross-entropy-leading-infinities", patch, Mismatch, &["NaN"]);
}

#[test]
fn cross_entropy_that_counts_ignored_rows_or_takes_the_first_dloss() {
    for patch in [
        ("cross_entropy.cu", "args.target[row] != args.ignore_index;", "1;"),
        ("common/cross_entropy.h", "dloss_per_row ? row : 0", "0"),
    ] {
        assert_caught("--filter cross_entropy/bf16/7x5*", patch, Mismatch, &["dlogits"]);
    }
}

#[test]
fn a_router_that_finds_no_expert_among_nan_or_below_zero() {
    for (new, fill) in [("rank;", "nan_rows"), ("fmaxf(rank, -1e4f);", "far_negative")] {
        assert_caught(
            "--filter router-fills",
            ("router.cu", "fmaxf(rank, minus_infinity());", new),
            Mismatch,
            &["routing_map", fill],
        );
    }
}

#[test]
fn permute_that_takes_a_dropped_slot_for_a_row() {
    let patch = ("permute.cu", "if (row >= 0) store_run", "store_run");
    assert_caught("--filter permute/*dropped*", patch, Memory, &["memory in y"]);
}

#[test]
fn permute_whose_counts_are_cleared_without_a_barrier() {
    let patch =
        ("permute.cu", "__syncthreads();\n    const int expert = slots.expert", "const int expert = slots.expert");
    assert_caught("--filter permute/bf16/150x29/top_k=3/*", patch, Nondeterministic, &["permute"]);
}

#[test]
fn a_list_in_which_an_empty_tensor_takes_a_block() {
    let patch = (
        "common/batch.h",
        "while (first[tensor + 1].block <= blockIdx.x)",
        "while (first[tensor].block < blockIdx.x && first[tensor + 1].block <= blockIdx.x)",
    );
    assert_caught("--filter scale/f32/*", patch, Mismatch, &["never written"]);
}

#[test]
fn adam_with_eps_inside_the_root() {
    let patch = ("optimizers.cu", "second.correction) + args.eps)", "second.correction + args.eps))");
    assert_caught("--filter adam/f32*", patch, Mismatch, &["p_out"]);
}

#[test]
fn attention_that_multiplies_hidden_keys_by_zero() {
    let patch =
        ("attention_forward.cu", "tiles.v, left, d_v", "tiles.v, clamped(scores.keys.tokens - start, 0, kKeys), d_v");
    assert_caught("--filter 'attention_fwd/*lengths=ragged/poisoned*'", patch, Mismatch, &["NaN"]);
}
