//! Rotary position embedding, of one tensor or of packed q, k and v. Backward is the transpose of forward.

mod positions;
mod rotation;

use std::f64::consts::LN_10;

use self::positions::Positions;
use self::rotation::Rotation;
use super::{BF16, BuiltIn, Traits, WIDE, WIDE_X, infer_flag, required};
use crate::fill::Random;
use crate::number::elementary::exp;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const TABLE: &[Param] = &[
    param::INTERLEAVED.declare("Pair neighbouring channels, and not the two halves"),
    param::ROTARY.declare(0, 0, 1 << 20, "How many leading channels rotate; the rest are copied. 0 means all"),
    param::START_POSITIONS.declare("Add the input of this name to each sequence's positions"),
    param::POSITIONS.declare(0, 0, 1 << 31, "The rows of `freqs`; 0 takes enough"),
];
const FURTHER: &[Param] = &[
    param::ANGLES.declare(
        &["standard", "random"],
        "Goes into `freqs`: base 10,000, or for each channel its own angle of up to 100,000",
    ),
    param::CP_RANKS.declare(
        1,
        1,
        64,
        "Context parallelism: each sequence is cut into two chunks for each of this many ranks",
    ),
    param::CP_RANK.declare(
        0,
        0,
        63,
        "The tensors hold the chunk of this number, and the one of this number from the end",
    ),
];

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "rope_fwd",
    traits: Traits::PLAIN,
    about: "Rotates pairs of channels by the angles in `freqs`, which has one for each position and channel",
    dims: &[dim::SEQ.name(), dim::BATCH.name(), dim::HEADS.name(), dim::DIM.name()],
    slots: &[WIDE_X],
    outputs: &[tensor::Y],
    param_groups: &[
        TABLE,
        &[param::FORMAT.declare(
            &["sbhd", "bshd", "thd"],
            "The order of the axes. In `thd` the sequences lie back to back, `seq` counts all tokens, and `cu_seqlens` sums the lengths over all ranks",
        )],
        FURTHER,
    ],
    tensors,
    input,
    infer_settings,
    products: |_| 0,
    reference,
};

pub(super) const BACKWARD: BuiltIn = BuiltIn {
    name: "rope_bwd",
    traits: Traits::BACKWARD,
    about: "The gradient of `rope_fwd`",
    slots: &[Slot::fixed(tensor::DY, WIDE, BF16)],
    outputs: &[tensor::DX],
    ..FORWARD
};

pub(super) const QKV_FORWARD: BuiltIn = BuiltIn {
    name: "qkv_rope_fwd",
    about: "Splits `qkv`, and rotates q by `freqs` and k by `k_freqs`. Each of its heads holds `q_per_kv` queries, a key and a value",
    slots: &[Slot::fixed(tensor::QKV, WIDE, BF16)],
    outputs: &[tensor::Q, tensor::K, tensor::V],
    param_groups: &[
        &[param::Q_PER_KV.declare(1, 1, 1 << 10, "The query heads that share a head of k and v")],
        TABLE,
        &[param::FORMAT.declare(&["sbhd", "bshd"], "The order of the axes")],
        FURTHER,
    ],
    ..FORWARD
};

pub(super) const QKV_BACKWARD: BuiltIn = BuiltIn {
    name: "qkv_rope_bwd",
    traits: Traits::BACKWARD,
    about: "The gradient of `qkv_rope_fwd`",
    slots: &[Slot::fixed(tensor::DQ, WIDE, BF16)],
    outputs: &[tensor::DQKV],
    ..QKV_FORWARD
};

/// Heads that move from an input to an output, and turn on the way.
pub struct Heads {
    pub from: HeadPlace,
    pub to: HeadPlace,
    /// How many lie side by side in a row of a packed tensor.
    pub count: usize,
    /// The table of their angles. Values have none, and are only copied.
    pub freqs: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub struct HeadPlace {
    pub name: &'static str,
    /// In a packed tensor, how many heads of a row come before these.
    pub packed_after: Option<usize>,
}

/// All that a problem moves.
pub fn heads(problem: &Problem) -> Vec<Heads> {
    let plain = |name| HeadPlace { name, packed_after: None };
    let Some(queries) = problem.get(param::Q_PER_KV).map(|count| count as usize) else {
        let (from, to) = (plain(problem.op.slots()[0].name), plain(problem.op.outputs()[0]));
        return vec![Heads { from, to, count: 1, freqs: Some(tensor::FREQS) }];
    };
    let parts = [
        ([tensor::Q, tensor::DQ], 0, queries, Some(tensor::FREQS)),
        ([tensor::K, tensor::DK], queries, 1, Some(tensor::K_FREQS)),
        ([tensor::V, tensor::DV], queries + 1, 1, None),
    ];
    let part = |([output, gradient], before, count, freqs): ([&'static str; 2], _, _, _)| {
        let packed = |name| HeadPlace { name, packed_after: Some(before) };
        match problem.op.traits().is_backward {
            false => Heads { from: packed(tensor::QKV), to: plain(output), count, freqs },
            true => Heads { from: plain(gradient), to: packed(tensor::DQKV), count, freqs },
        }
    };
    parts.into_iter().map(part).collect()
}

/// How many channels rotate.
fn rotary(problem: &Problem) -> usize {
    match problem[param::ROTARY] as usize {
        0 => problem[dim::DIM],
        channels => channels,
    }
}

/// The channels in a row of a packed tensor.
fn packed_width(problem: &Problem) -> usize {
    (problem[param::Q_PER_KV] as usize + 2) * problem[dim::DIM]
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let [seq, batch, heads, dim] = [dim::SEQ, dim::BATCH, dim::HEADS, dim::DIM].map(|name| problem[name]);
    let (rotary, positions, dtype) =
        (rotary(problem), Positions::of(problem), problem.dtype(problem.op.slots()[0].name));
    if rotary % 2 != 0 || rotary > dim {
        return Err(Invalid(format!("{rotary} of {dim} channels cannot rotate: it must be an even number of them")));
    }
    positions.check()?;
    let (tokens, axes): (_, &[_]) = match problem[param::FORMAT] {
        "bshd" => (vec![batch, seq], &["batch", "position", "head", "channel"]),
        "sbhd" => (vec![seq, batch], &["position", "batch", "head", "channel"]),
        _ => (vec![seq], &["token", "head", "channel"]),
    };
    let (moves, mut tensors) = (self::heads(problem), Vec::<TensorSpec>::new());
    for role in [Role::In, Role::Out] {
        for heads_moved in &moves {
            let place = if role == Role::In { heads_moved.from } else { heads_moved.to };
            let last = place.packed_after.map_or([heads * heads_moved.count, dim], |_| [heads, packed_width(problem)]);
            if tensors.iter().all(|spec| spec.name != place.name) {
                tensors.push(TensorSpec::shaped(place.name, role, dtype, &[&tokens[..], &last].concat(), axes));
            }
        }
        if role == Role::In {
            let table = |name| TensorSpec::matrix(name, Role::In, Dtype::F32, positions.rows, rotary);
            tensors.extend(moves.iter().filter_map(|it| it.freqs).map(table).chain(positions.specs()));
        }
    }
    Ok(tensors)
}

fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let (random, rotary, interleaved) = (Random(problem.key(spec.name)), rotary(problem), problem[param::INTERLEAVED]);
    match spec.name {
        tensor::FREQS | tensor::K_FREQS if problem[param::ANGLES] == "random" => {
            Tensor::from_fn(spec.dtype, &spec.shape, |i| random.between(i, -1.0, 1.0) * [4.0, 1e3, 1e5][i / rotary % 3])
        }
        tensor::FREQS | tensor::K_FREQS => Tensor::from_fn(spec.dtype, &spec.shape, |i| {
            let pair = if interleaved { i % rotary / 2 } else { i % (rotary / 2) };
            // The keys' positions are shifted, so that a kernel which takes the wrong table fails.
            let position = i / rotary + usize::from(spec.name == tensor::K_FREQS);
            position as f64 * exp(-4.0 * LN_10 * (2 * pair) as f64 / rotary as f64)
        }),
        tensor::START_POSITIONS => Positions::of(problem).drawn_starts(spec),
        tensor::CU_SEQLENS => Positions::of(problem).drawn_sums(),
        _ => problem.draw(spec, problem.fill),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let source = if tensors.contains_key(tensor::DK) { tensor::DK } else { problem.op.slots()[0].name };
    let sums = tensors.get(tensor::CU_SEQLENS);
    let [seq, batch, heads, mut dim] = match (required(tensors, source)?.shape(), sums) {
        (&[seq, heads, dim], Some(sums)) => [seq, sums.len().saturating_sub(1), heads, dim],
        (&[batch, seq, heads, dim], _) if problem[param::FORMAT] == "bshd" => [seq, batch, heads, dim],
        (&[seq, batch, heads, dim], _) => [seq, batch, heads, dim],
        (&[seq, heads, dim], _) => [seq, 1, heads, dim],
        (&[seq, dim], _) => [seq, 1, 1, dim],
        (shape, _) => return Err(Invalid(format!("`{source}` has shape {shape:?}, where 2 to 4 axes are needed"))),
    };
    if sums.is_some() {
        problem.set(param::FORMAT, "thd")?;
    }
    let shared = |(q, k): (&str, &str)| tensors.get(q)?.len().checked_div(tensors.get(k)?.len());
    if let Some(queries) = [(tensor::Q, tensor::K), (tensor::DQ, tensor::DK)].into_iter().find_map(shared) {
        problem.set(param::Q_PER_KV, queries as i64)?;
    }
    if source == tensor::QKV {
        dim /= problem[param::Q_PER_KV] as usize + 2;
    }
    problem.op.dims().iter().zip([seq, batch, heads, dim]).try_for_each(|(name, size)| problem.set_dim(name, size))?;
    let (positions, rotary) = required(tensors, tensor::FREQS)?.rows_and_cols();
    problem.set(param::POSITIONS, positions as i64)?;
    problem.set(param::ROTARY, rotary as i64)?;
    infer_flag(problem, tensors, param::START_POSITIONS)?;
    Positions::of(problem).check_given(tensors)
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let positions = Positions::of(problem).of_tokens(inputs);
    heads(problem).iter().for_each(|heads| Rotation { problem, inputs, heads }.compare(&positions, comparison));
}
