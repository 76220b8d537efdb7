//! The inputs of attention. A fill goes where it has a point, and the scores stay in a range where a bound means something.

use super::poison;
use super::saved::saved;
use super::settings::{AttentionSettings, Format, Operand, PREFIX_SUMS, standard_slope};
use crate::fill::Random;
use crate::ops::cast;
use crate::{Dtype, Fill, Problem, Tensor, TensorSpec, Tensors};

pub(super) fn make(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let (settings, tensor) = (AttentionSettings::of(problem), unpoisoned(problem, spec, earlier));
    if problem.fill != Fill::Poisoned {
        return tensor;
    }
    let lengths = PREFIX_SUMS.map(|name| (name.to_owned(), prefix_sums(settings, name))).into();
    let first = settings.first_operands().find(|&operand| settings.place(operand).name == spec.name);
    match (spec.name, first) {
        (_, Some(first)) => poison::vectors(settings, &lengths, &tensor, settings.companions(first)),
        ("o" | "do", _) => poison::vectors(settings, &lengths, &tensor, &[Operand::O]),
        ("lse", _) => poison::lse(settings, &lengths, &tensor),
        _ => tensor,
    }
}

fn prefix_sums(settings: AttentionSettings, name: &str) -> Tensor {
    // Self-attention has the same sequences on both sides.
    let lengths = lengths(settings, name == "cu_seqlens_kv" && settings.sq != settings.sk);
    let sums: Vec<_> = lengths.iter().scan(0, |sum, length| Some(std::mem::replace(sum, *sum + length))).collect();
    Tensor::from_fn(Dtype::I32, &[settings.batch + 1], |i| {
        sums.get(i).copied().unwrap_or_else(|| lengths.iter().sum()) as f64
    })
}

/// An input before it is poisoned.
fn unpoisoned(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let (settings, random) = (AttentionSettings::of(problem), Random(problem.key(spec.name)));
    let values = |value: &(dyn Fn(usize) -> f64 + Sync)| Tensor::from_fn(spec.dtype, &spec.shape, value);
    match spec.name {
        "do" => problem.draw(spec, problem.fill.companion()),
        "o" | "lse" => saved(settings, earlier, spec),
        "bias" => problem.draw(spec, if problem.fill == Fill::MinusInf { problem.fill } else { Fill::Normal }),
        "alibi_slopes" => values(&|head| standard_slope(head, settings.heads)),
        "mask" => values(&|i| {
            let is_unused = problem.fill == Fill::Poisoned && poison::is_hidden_from_all(i % settings.sk);
            (is_unused || is_hidden(random, i / settings.sk, i % settings.sk, settings.sk)).into()
        }),
        "keep" => values(&|i| (random.between(i, 0.0, 1.0) >= settings.dropout()).into()),
        "rng_state" => problem.rng_state(spec),
        "o_scale" => cast::scale_input(problem, spec),
        "q_scale_inv" | "k_scale_inv" | "v_scale_inv" => values(&|i| random.between(i, 0.5, 1.25)),
        "cu_seqlens_q" | "cu_seqlens_kv" => prefix_sums(settings, spec.name),
        name => {
            let first = settings.first_operands().find(|&operand| settings.place(operand).name == name);
            operands(settings, spec, first.expect("every other input is listed"))
        }
    }
}

fn fill_of(fill: Fill, operand: Operand) -> Fill {
    match (fill, operand) {
        (Fill::Negative, Operand::Q) => Fill::Positive,
        (Fill::Offset | Fill::Wide | Fill::Tiny, Operand::Q | Operand::K) => Fill::Normal,
        (Fill::FarNegative | Fill::Rising | Fill::MinusInf, _) => Fill::Normal,
        (Fill::Special | Fill::NanRows | Fill::Bits | Fill::Zeros, Operand::K | Operand::V)
        | (Fill::Spike, Operand::Q) => Fill::Normal,
        _ => fill,
    }
}

/// The first channel of `q` and `k`, for the fills that describe scores.
fn steering(settings: AttentionSettings, operand: Operand, row: usize) -> Option<f64> {
    let tokens = if operand == Operand::Q { settings.sq } else { settings.sk };
    let token = row / settings.place(operand).token % tokens;
    match (settings.problem.fill, operand) {
        (Fill::FarNegative, Operand::Q) => Some([1.0, 80.0, 240.0][token % 3]),
        (Fill::FarNegative, Operand::K) => Some(-240.0),
        (Fill::Rising, Operand::Q) => Some([0.25, 1.25, 6.25][token % 3] / settings.scale()),
        (Fill::Rising, Operand::K) => Some(32.0 * token as f64 / tokens as f64),
        _ => None,
    }
}

/// The tensor that `first` opens, whose rows may belong to several operands.
fn operands(settings: AttentionSettings, spec: &TensorSpec, first: Operand) -> Tensor {
    let (fill, width) = (settings.problem.fill, settings.width(first));
    let draw = |operand| settings.problem.draw(spec, fill_of(fill, operand));
    if spec.name.len() == 1 && !matches!(fill, Fill::FarNegative | Fill::Rising) {
        return draw(first);
    }
    let (drawn, format) = ([Operand::Q, Operand::K, Operand::V].map(draw), spec.dtype.format().expect("a float"));
    let row = |row| {
        let owner = settings.owner(first, row);
        (owner as usize, steering(settings, owner, row).map(|value| u64::from(format.encode(value))))
    };
    let rows: Vec<_> = (0..spec.elements() / width).map(row).collect();
    Tensor::from_codes(spec.dtype, &spec.shape, |i| {
        let (owner, steered) = rows[i / width];
        steered.filter(|_| i % width == 0).unwrap_or_else(|| drawn[owner].code(i))
    })
}

/// A third of the keys are hidden. Some rows see nothing, and some nothing but their last keys.
fn is_hidden(random: Random, row: usize, key: usize, keys: usize) -> bool {
    match row % 7 {
        2 => true,
        5 => key + 3 < keys,
        _ => random.between(row * keys + key, 0.0, 3.0) < 1.0,
    }
}

/// With `of_keys`, other lengths than the queries', which are empty in other places.
fn lengths(settings: AttentionSettings, of_keys: bool) -> Vec<usize> {
    let (tokens, kind) = (if of_keys { settings.sk } else { settings.sq }, settings.problem.choice("lengths"));
    let random = Random(settings.problem.key(if of_keys { "key lengths" } else { "query lengths" }));
    let empty = |index: usize| match settings.batch - 1 {
        _ if kind != "with_empty" => false,
        0 => false,
        last if of_keys => index == 1 && last > 1,
        last => index == 0 || (last > 1 && index == last) || (last > 3 && index == last / 2),
    };
    let fraction = |index| {
        if empty(index) {
            0.0
        } else if kind == "full" {
            1.0
        } else {
            random.between(index, 0.02, 1.0)
        }
    };
    let fractions: Vec<f64> = (0..settings.batch).map(fraction).collect();
    if settings.format != Format::Thd {
        let longest = fractions.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        // One sequence fills the tensor, unless it is the only one.
        let longest = if settings.batch == 1 { 1.0 } else { longest };
        return fractions.iter().map(|fraction| (fraction / longest * tokens as f64).ceil() as usize).collect();
    }
    let (total, mut before, mut used) = (fractions.iter().sum::<f64>(), 0.0, 0);
    let length = |fraction: &f64| {
        before += fraction;
        let end = (before / total * tokens as f64).round() as usize;
        end - std::mem::replace(&mut used, end)
    };
    fractions.iter().map(length).collect()
}
