//! `attention_fwd` and `attention_bwd`: `o = dropout(softmax(scale * q @ k^T + bias)) @ v`, over the visible keys.
//!
//! `docs/attention.md` explains the bound. To read the code, begin with [`exact`], which has the mathematics and nothing
//! else. [`error`] says how far a right kernel may be from each of its steps, and [`head`] cuts the work into blocks.
//! [`forward`] and [`backward`] put these three together and compare the outputs. [`device`] does the same on a GPU.

mod backward;
mod batches;
mod bias_gradient;
mod cache;
mod cache_copy;
mod context;
mod device;
mod dropout;
mod error;
mod exact;
mod forward;
mod head;
mod infer;
mod inputs;
mod largest_score;
mod padding;
mod paging;
mod panel;
mod place;
mod poison;
mod saved;
mod settings;
mod sink_gradient;
mod tensors;
mod vectors;

pub use self::cache::Cache;
pub(super) use self::cache_copy::KV_CACHE_COPY;
use self::infer::infer_settings;
pub use self::place::Place;
pub use self::settings::{AttentionSettings, Format, Operand, Sequence};
use super::{BF16, BuiltIn, F16, F32, SecondLook, Sharding, Traits, WIDE, WIDE_OR_FP8, ranks::RANKS};
use crate::{DtypeChoice, Param, Problem, Slot, Tensors};

const MOST: i64 = i32::MAX as i64;
/// Which of batch and heads a tensor over the scores has. A 1 is shared by all.
const SCORE_SHAPES: &[&str] = &["1hss", "b1ss", "11ss", "bhss"];

const SHARED: &[Param] = &[
    Param::integer(
        "kv_heads",
        0,
        0,
        MOST,
        "Heads of `k` and `v`, each shared by neighbouring query heads; 0 means `heads`",
    ),
    Param::integer("d_v", 0, 0, MOST, "The width of `v` and `o`; 0 means `d`"),
    Param::real("scale", 0.0, "Multiplies the products; 0 means 1/sqrt(d)"),
    Param::choice(
        "mask",
        &["none", "causal", "causal_bottom_right", "arbitrary"],
        "Which keys are hidden. An arbitrary mask is the input `mask`, which hides where it is not 0",
    ),
    Param::choice("mask_shape", &["b1ss", "1hss", "11ss", "bhss"], "The shape of an arbitrary mask"),
    Param::integer("window_left", -1, -1, MOST, "Keys that are visible before the diagonal; -1 means all"),
    Param::integer("window_right", -1, -1, MOST, "Keys that are visible after the diagonal; -1 means all"),
    Param::flag(
        "bottom_right",
        "The diagonal of a window and of ALiBi ends at the last key, as in `causal_bottom_right`",
    ),
    Param::choice("bias_type", &["none", "post_scale", "alibi"], "What is added to the scaled products"),
    Param::choice("bias_shape", SCORE_SHAPES, "The shape of a post-scale `bias`"),
    Param::choice(
        "format",
        &["bshd", "sbhd", "bhsd", "thd"],
        "The order of batch, sequence and head. In `thd` the sequences lie back to back, and `sq` and `sk` count all tokens",
    ),
    Param::choice(
        "packing",
        &["separate", "3hd", "h3d", "2hd", "h2d"],
        "With a 3, `qkv` holds q, k and v along an axis before or after the heads. With a 2, `kv` holds k and v",
    ),
    Param::choice(
        "lengths",
        &["full", "ragged", "with_empty"],
        "The sequences' lengths, which `cu_seqlens_q` and `cu_seqlens_kv` give as prefix sums. What lies beyond is padding",
    ),
    Param::non_negative("dropout", 0.0, "The chance that a probability is dropped, where `keep` is 0"),
];

const SOFTMAX: &[Param] = &[
    Param::non_negative(
        "softcap",
        0.0,
        "Turns each scaled product `s` into `softcap * tanh(s / softcap)`, before the bias; 0 means no cap",
    ),
    Param::choice(
        "sink",
        &["none", "off_by_one", "learnable"],
        "One more logit in each softmax, which has no value: 0, or the head's entry in the input `sinks`. `lse` includes it",
    ),
    Param::flag(
        "gaps",
        "In `thd`, padding follows each sequence, and `cu_seqlens_q_padded` and `cu_seqlens_kv_padded` say where they start",
    ),
];
const P_SCALE: Param =
    Param::non_negative("p_scale", 128.0, "With FP8 inputs, multiplies the probabilities before their cast to FP8");

const Q: Slot = Slot::fixed("q", &[F32, F16, BF16, DtypeChoice::E4m3], BF16);
const O: Slot = Slot { if_narrow: Some(BF16), ..Slot::following("o", WIDE_OR_FP8) };
const BIAS: Slot = Slot { if_narrow: Some(BF16), ..Slot::following("bias", WIDE) };

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "attention_fwd",
    traits: Traits {
        batches: Some(batches::batches),
        sharding: Some(Sharding::Context),
        needed_products: Some(needed_products),
        second_look: SecondLook::None,
        screen: Some(device::screen),
        ..Traits::PLAIN
    },
    about: "`dropout(softmax(scale * q @ k^T + bias)) @ v`. A query that is padding, or sees no key, gives zeros and any `lse`. The dtype key `cache` is for `k` and `v`",
    dims: &["batch", "sq", "sk", "heads", "d"],
    slots: &[Q, O, BIAS, Slot::following("cache", WIDE_OR_FP8)],
    outputs: &["o", "lse", "keep", "amax", "max_logit"],
    param_groups: &[
        SHARED,
        &[
            Param::choice(
                "dropout_mask",
                &["given", "returned"],
                "Whether `keep` is an input, or is drawn from `rng_state`",
            ),
            Param::flag("inference", "There is no `lse`"),
            P_SCALE,
            Param::real("o_scale", 0.0, "The value of an FP8 output's `o_scale` input; 0 draws it from 1 to 2"),
            RANKS,
        ],
        SOFTMAX,
        &[
            Param::choice(
                "max_logit",
                &["none", "per_query", "per_head"],
                "Also give the largest score of a visible key, as the optimizer MuonClip needs it",
            ),
            Param::integer(
                "page_size",
                0,
                0,
                1 << 20,
                "`k` and `v` are pages of this many tokens, and `page_table` lists each sequence's; 0 means no pages",
            ),
        ],
        cache::SIZES,
    ],
    tensors: |problem| AttentionSettings::of(problem).tensors(),
    input: inputs::make,
    infer_settings,
    products: |problem| AttentionSettings::of(problem).products(),
    reference: forward::compare,
};

pub(super) const BACKWARD: BuiltIn = BuiltIn {
    name: "attention_bwd",
    traits: Traits {
        is_backward: true,
        second_look: SecondLook::OtherModel,
        device_inputs: Some(device::saved),
        ..FORWARD.traits
    },
    about: "The gradients of `attention_fwd`. They are judged on `q`, `k`, `v` and `do` alone, so a case file may leave out `o` and `lse`. With FP8, the dtype key `upstream` is for `do` and `saved` for `o`",
    slots: &[
        Q,
        BIAS,
        Slot { if_narrow: Some(DtypeChoice::E5m2), ..Slot::following("upstream", WIDE_OR_FP8) },
        Slot::following("saved", WIDE_OR_FP8),
        Slot { name: "gradients", ..O },
    ],
    outputs: &["dq", "dk", "dv", "dqkv", "dkv", "dbias", "dsinks", "amax"],
    param_groups: &[
        SHARED,
        &[Param::flag("deterministic", "The gradients must have the same bits on every run"), RANKS],
        SOFTMAX,
        &[
            P_SCALE,
            Param::non_negative(
                "ds_scale",
                64.0,
                "With FP8 inputs, multiplies `scale * ds` before its cast to the dtype of `do`",
            ),
        ],
    ],
    reference: backward::compare,
    ..FORWARD
};

/// Those of the scores inside the causal mask and the window. The backward makes five products.
fn needed_products(problem: &Problem, inputs: &Tensors) -> usize {
    let settings = AttentionSettings::of(problem);
    let scores = |sequence: &Sequence| -> usize {
        (0..sequence.queries.len()).map(|query| settings.band(sequence, query..query + 1).len()).sum()
    };
    let per_score = if settings.backward { 3 * settings.d + 2 * settings.d_v } else { settings.d + settings.d_v };
    settings.sequences(inputs).iter().map(scores).sum::<usize>() * settings.heads * per_score
}
