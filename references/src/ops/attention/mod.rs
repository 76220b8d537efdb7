//! `attention_fwd` and `attention_bwd`: `o = dropout(softmax(scale * q @ k^T + bias)) @ v`, over the visible keys.

mod backward;
mod dropout;
mod forward;
mod head;
mod inputs;
mod panel;
mod place;
mod settings;
mod weights;

pub use self::place::{Format, Operand, Place};
pub use self::settings::{AttentionSettings, Sequence};
use super::{BF16, BuiltIn, F16, F32, Sharding, Traits, WIDE, WIDE_OR_FP8, ranks::RANKS, required};
use crate::{DtypeChoice, Invalid, Param, Problem, Slot, Tensors};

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

const O: Slot = Slot { if_narrow: Some(BF16), ..Slot::following("o", WIDE_OR_FP8) };
const BIAS: Slot = Slot { if_narrow: Some(BF16), ..Slot::following("bias", WIDE) };

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "attention_fwd",
    traits: Traits { sharding: Some(Sharding::Context), needed_products: Some(needed_products), ..Traits::PLAIN },
    about: "`dropout(softmax(scale * q @ k^T + bias)) @ v`. A query that is padding, or sees no key, gives zeros and any `lse`",
    dims: &["batch", "sq", "sk", "heads", "d"],
    slots: &[Slot::fixed("q", &[F32, F16, BF16, DtypeChoice::E4m3], BF16), O, BIAS],
    outputs: &["o", "lse", "keep", "amax"],
    param_groups: &[
        SHARED,
        &[
            Param::choice(
                "dropout_mask",
                &["given", "returned"],
                "Whether `keep` is an input, or is drawn from `rng_state`",
            ),
            Param::flag("inference", "There is no `lse`"),
            Param::non_negative(
                "p_scale",
                128.0,
                "With FP8 inputs, multiplies the probabilities before their cast to FP8",
            ),
            Param::real("o_scale", 0.0, "The value of an FP8 output's `o_scale` input; 0 draws it from 1 to 2"),
            RANKS,
        ],
    ],
    tensors: |problem| AttentionSettings::of(problem).tensors(),
    input: inputs::make,
    infer_settings,
    products: |problem| AttentionSettings::of(problem).products(),
    reference: forward::compare,
};

pub(super) const BACKWARD: BuiltIn = BuiltIn {
    name: "attention_bwd",
    traits: Traits { is_backward: true, ..FORWARD.traits },
    about: "The gradients of `attention_fwd`. They are judged on `q`, `k`, `v` and `do` alone, so a case file may leave out `o` and `lse`",
    slots: &[Slot::fixed("q", WIDE, BF16), Slot::following("bias", WIDE)],
    outputs: &["dq", "dk", "dv", "dqkv", "dkv", "dbias"],
    param_groups: &[
        SHARED,
        &[Param::flag("deterministic", "The gradients must have the same bits on every run"), RANKS],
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

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let has = |name: &str| tensors.contains_key(name);
    let mut imply = |param: &str, implied: bool, value: &str| {
        let unstated = problem.op.param(param).is_ok_and(|(_, declared)| declared.default == problem.param(param));
        if implied && unstated { problem.set_param(param, value) } else { Ok(()) }
    };
    imply("packing", has("qkv"), "3hd")?;
    imply("packing", has("kv"), "2hd")?;
    imply("mask", has("mask"), "arbitrary")?;
    imply("bias_type", has("bias"), "post_scale")?;
    imply("bias_type", has("alibi_slopes"), "alibi")?;
    imply("lengths", has("cu_seqlens_q") || has("cu_seqlens_kv"), "ragged")?;
    imply("dropout_mask", has("rng_state"), "returned")?;
    infer_shape(problem, tensors)?;
    for (name, param) in [("mask", "mask_shape"), ("bias", "bias_shape")] {
        let Some(tensor) = tensors.get(name) else { continue };
        let has_axis = |back: usize| tensor.shape().iter().rev().nth(back).is_some_and(|&size| size > 1);
        problem.set_param(
            param,
            [["11ss", "1hss"], ["b1ss", "bhss"]][usize::from(has_axis(3))][usize::from(has_axis(2))],
        )?;
    }
    AttentionSettings::of(problem).check_lengths(tensors)
}

fn infer_shape(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let settings = AttentionSettings::of(problem);
    let sizes = |operand: Operand| {
        let name = settings.place(operand).name;
        let (shape, axes) = (required(tensors, name)?.shape(), settings.axes(operand));
        if shape.len() != axes.len() {
            return Err(Invalid(format!("`{name}` has shape {shape:?}, where [{}] is needed", axes.join(", "))));
        }
        let size = |axis| axes.iter().position(|&name| name == axis).map(|index| shape[index]);
        Ok(["batch", "token", "head", "channel"].map(size))
    };
    let ([batch, sq, heads, d], [_, sk, kv_heads, _], [.., d_v]) =
        (sizes(Operand::Q)?, sizes(Operand::K)?, sizes(Operand::V)?);
    let dtype = tensors[settings.place(Operand::Q).name].dtype();
    let batch = batch.map_or_else(|| required(tensors, "cu_seqlens_q").map(|sums| sums.len().saturating_sub(1)), Ok)?;
    problem.set_dtype(Some("q"), DtypeChoice::Pinned(dtype))?;
    for (dim, size) in [("batch", Some(batch)), ("sq", sq), ("sk", sk), ("heads", heads), ("d", d)] {
        problem.set_dim(dim, size.unwrap_or(1))?;
    }
    problem.set_param("kv_heads", &kv_heads.filter(|_| kv_heads != heads).unwrap_or(0).to_string())?;
    problem.set_param("d_v", &d_v.filter(|_| d_v != d).unwrap_or(0).to_string())
}
