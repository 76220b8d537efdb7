//! The names that frameworks give to ops and their settings, and what a case file must say in their place.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};

use super::gaps::is_slip;
use crate::names::UnknownName;
use crate::{Invalid, Op, ParamKind, Problem, ops};

/// An op, and what frameworks call it. The names are in lower case, without punctuation.
const OPS: &[(&str, &[&str])] = &[
    ("gemm", &["matmul", "mm", "bmm", "addmm", "baddbmm", "scaledmm", "dot"]),
    ("linear_fwd", &["linear", "dense"]),
    ("layernorm_fwd", &["layernorm", "nativelayernorm", "ln"]),
    ("rmsnorm_fwd", &["rmsnorm"]),
    ("attention_fwd", &["attention", "sdpa", "scaleddotproductattention", "flashattention", "flashattn", "mha"]),
    ("rope_fwd", &["rope", "rotary", "rotaryembedding", "applyrotaryposemb", "applyrotaryemb"]),
    ("softmax_fwd", &["softmax"]),
    ("adam", &["adamw"]),
];

/// A parameter, and what frameworks call it. A name may stand for different parameters in different ops.
const PARAMS: &[(&str, &[&str])] = &[
    ("eps", &["epsilon", "variance_epsilon", "layer_norm_eps", "layer_norm_epsilon", "rms_norm_eps", "norm_eps"]),
    ("scale", &["softmax_scale", "sm_scale", "scaling", "attn_scale", "scale_factor"]),
    ("dropout", &["dropout_p", "attention_dropout", "attn_dropout", "dropout_rate"]),
    ("softcap", &["soft_cap", "logits_soft_cap", "attn_logit_softcapping"]),
    ("page_size", &["block_size"]),
    ("limit", &["swiglu_limit"]),
    ("format", &["layout", "qkv_format", "tensor_format", "tensor_layout"]),
    ("mask", &["attn_mask_type", "mask_type"]),
    ("act", &["activation", "hidden_act", "act_fn", "activation_function"]),
    ("norm", &["normalization"]),
    ("trans_a", &["transa", "transpose_a"]),
    ("trans_b", &["transb", "transpose_b"]),
    ("tf32", &["allow_tf32"]),
    ("rotary", &["rotary_dim", "rotary_ndims"]),
    ("interleaved", &["rotary_interleaved"]),
    ("zero_centered_gamma", &["zero_centered"]),
    ("top_k", &["topk", "num_experts_per_tok"]),
    ("lr", &["learning_rate"]),
    ("weight_decay", &["wd"]),
    ("decoupled", &["adam_w_mode", "decoupled_weight_decay"]),
];

/// A value of a parameter, and what frameworks call it.
const VALUES: &[(&str, &str, &[&str])] = &[
    ("act", "gelu", &["gelu_new", "gelu_pytorch_tanh", "gelu_tanh", "gelu_fast"]),
    ("act", "silu", &["swish"]),
    ("act", "qgelu", &["quick_gelu"]),
    ("act", "srelu", &["relu2", "squared_relu"]),
    ("mask", "causal", &["true", "padding_causal"]),
    ("mask", "none", &["false", "no_mask"]),
    ("format", "bhsd", &["bhtd", "bhld", "bhnd", "hnd"]),
    ("format", "bshd", &["bthd", "blhd", "nhd"]),
];

/// Settings that the tensors' shapes already say.
const FROM_SHAPES: &[&str] =
    &["enable_gqa", "normalized_shape", "hidden_size", "head_dim", "num_heads", "num_kv_heads"];

fn letters(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

pub(super) fn missing_op(metadata: &BTreeMap<String, String>) -> Invalid {
    let near = metadata.keys().find(|key| ["op", "opname", "operation", "operator"].contains(&&*letters(key)));
    let remedy = near.map_or(String::new(), |key| format!("; write `op` in place of `{}`", key.escape_debug()));
    Invalid(format!("its metadata has no `op`, and no `formula`{remedy}"))
}

pub(super) fn find_op(name: &str) -> Result<&'static dyn Op, Invalid> {
    ops::find(name.trim()).map_err(|unknown| {
        // Such as `torch.nn.functional.layer_norm` or `aten::bmm`.
        let last = name.rsplit(['.', ':']).next().unwrap_or(name);
        let activation =
            ops::find("activation_fwd").ok().and_then(|op| setting(op, "act", &last.to_lowercase().into()));
        let remedy = match (OPS.iter().find(|(_, others)| others.contains(&&*letters(last))), activation) {
            (Some((op, _)), _) => format!("`{op}`"),
            (None, Some(params)) => format!("`activation_fwd`, with `params` {params}"),
            (None, None) => return unknown.into(),
        };
        Invalid(format!("unknown op `{}`; write {remedy}", name.escape_debug()))
    })
}

pub(super) fn parse_params(text: &str) -> Result<Map<String, Json>, Invalid> {
    if text.trim().is_empty() {
        return Ok(Map::new());
    }
    serde_json::from_str(text).map_err(|error| {
        let remedy = match ["'", "True", "False", "None"].iter().any(|python| text.contains(python)) {
            true => "write it with `json.dumps`, and not with `str`",
            false => r#"write it like {"eps": 1e-6, "mask": "causal"}"#,
        };
        Invalid(format!("`params` is not a JSON object: {error}; {remedy}"))
    })
}

/// `{param: value}` in the op's own spelling, if it can take that.
fn setting(op: &dyn Op, param: &str, value: &Json) -> Option<Json> {
    let declared = op.params().find(|declared| declared.name == param)?;
    let text = super::container::as_text(value).to_lowercase();
    let known = VALUES.iter().find(|(own, _, others)| *own == param && others.contains(&&*text));
    let value = declared.parse(&text).ok().or_else(|| declared.parse(known?.1).ok())?;
    Some(json!({param: value.to_json()}))
}

/// The `params` that say what a framework's setting says. They are empty where it needs none.
fn translated(op: &dyn Op, name: &str, value: &Json) -> Option<Json> {
    let name = &*name.to_lowercase();
    let flag = || {
        super::container::as_text(value).to_lowercase().replace('1', "true").replace('0', "false").parse::<bool>().ok()
    };
    let pair = |[first, second]: [&str; 2]| {
        let [one, other] = value.as_array().and_then(|values| values.first_chunk::<2>())?;
        let (one, other) = (setting(op, first, one)?, setting(op, second, other)?);
        Some(json!({first: one[first], second: other[second]}))
    };
    match name {
        "is_causal" | "causal" => setting(op, "mask", &flag()?.into()),
        "is_neox" | "is_neox_style" => setting(op, "interleaved", &(!flag()?).into()),
        "approximate" if value == "tanh" => setting(op, "act", &"gelu".into()),
        "approximate" if value == "none" => setting(op, "act", &"gelu_erf".into()),
        "window_size" => pair(["window_left", "window_right"]),
        // A window of n tokens has the query's own key and n - 1 before it.
        "sliding_window" => setting(op, "window_left", &(value.as_i64()? - 1).into()),
        "betas" => pair(["beta1", "beta2"]),
        _ if op.has_param(name) => setting(op, name, value),
        _ => PARAMS.iter().filter(|(_, others)| others.contains(&name)).find_map(|(own, _)| setting(op, own, value)),
    }
}

/// What to write in place of an entry of `params` that the op refused, if it is a framework's spelling.
pub(super) fn advise(op: &dyn Op, name: &str, value: &Json) -> Option<Invalid> {
    let given = format!("{} does not take {}", op.name(), json!({name: value}));
    let is_last_axis = ["dim", "axis"].contains(&name);
    Some(Invalid(match translated(op, name, value) {
        Some(params) => format!("{given}; write {params} in `params`"),
        None if FROM_SHAPES.contains(&name) => format!("{given}; leave it out, since the tensors' shapes say it"),
        None if is_last_axis => {
            format!("{given}; it works along the last axis, so move that axis there and leave this out")
        }
        None if name == "bias" && value.is_boolean() => {
            format!("{given}; leave it out, and save the bias if there is one")
        }
        None => return None,
    }))
}

/// Metadata may hold any notes, but a setting that stands there would silently take its default.
pub(super) fn check_note(problem: &Problem, key: &str, text: &str) -> Result<(), Invalid> {
    const KEYS: [&str; 3] = ["op", "params", "arch"];
    let is_like = |valid: &&str| {
        is_slip(key, valid) || (valid.len() > 2 && key.to_lowercase().starts_with(valid.trim_end_matches('s')))
    };
    if !KEYS.contains(&key) && KEYS.iter().any(is_like) {
        return Err(UnknownName::new("metadata key", &key.escape_debug().to_string(), KEYS).into());
    }
    // Python writes a pair as `(4, 0)`. PyTorch's writers add `format: pt`, which is no value of the parameter `format`.
    let value = serde_json::from_str(&text.replace('(', "[").replace(')', "]")).unwrap_or_else(|_| text.into());
    match misplaced(problem, key, &value) {
        Some(params) => Err(Invalid(format!(
            "its metadata sets `{}` to {}, but a parameter counts only inside `params`; write {params} there",
            key.escape_debug(),
            text.escape_debug()
        ))),
        None => Ok(()),
    }
}

/// The `params` that a setting elsewhere in the file stands for, unless the problem has them already.
fn misplaced(problem: &Problem, name: &str, value: &Json) -> Option<Json> {
    let params = translated(problem.op, name, value)?;
    let differs = |(name, value): (&String, &Json)| {
        let (own, kind) = (problem.param(name), problem.op.param(name).map(|(_, param)| param.kind));
        match (own.number().zip(value.as_f64()), kind) {
            // A tensor holds the number as f32.
            (Some((own, given)), _) => own as f32 != given as f32,
            // A mask tensor, or a window, may say more than a note that the kernel is or is not causal.
            (None, Ok(ParamKind::Choice(_))) if name == "mask" && own.to_string() != "none" => {
                value == "none" && own.to_string().starts_with("causal")
            }
            _ => own.to_json() != *value,
        }
    };
    params.as_object()?.iter().any(differs).then_some(params)
}
