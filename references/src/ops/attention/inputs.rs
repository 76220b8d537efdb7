//! The inputs of attention. A fill goes where it has a point, and the scores stay in a range where a bound means something.

use super::cache::Cache;
use super::saved::saved;
use super::settings::{AttentionSettings, Format, Operand, PADDED_SUMS, PREFIX_SUMS, standard_slope};
use super::{paging, poison};
use crate::fill::Random;
use crate::ops::keys::param;
use crate::ops::ranks::ranks;
use crate::ops::{cast, prefix_sums};
use crate::{Fill, Problem, Role, Tensor, TensorSpec, Tensors, all_made};

pub(super) fn make(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let settings = AttentionSettings::of(problem);
    match spec.name {
        name @ ("k" | "v") if settings.is_paged() => {
            let operand = if name == "k" { Operand::K } else { Operand::V };
            let dense = unpaged(settings, &settings.spec(operand, name, Role::In, spec.dtype), earlier);
            paging::paged(settings, &layout(settings), operand, &dense.made(), spec)
        }
        _ => unpaged(settings, spec, earlier),
    }
}

fn unpaged(settings: AttentionSettings, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let tensor = unpoisoned(settings.problem, spec, earlier);
    if settings.problem.fill != Fill::Poisoned {
        return tensor;
    }
    let tensor = tensor.made();
    let (lengths, first) =
        (layout(settings), settings.first_operands().find(|&it| settings.place(it).name == spec.name));
    match (spec.name, first) {
        (_, Some(first)) => poison::vectors(settings, &lengths, &tensor, settings.companions(first)),
        ("o" | "do", _) => poison::vectors(settings, &lengths, &tensor, &[Operand::O]),
        ("lse", _) => poison::lse(settings, &lengths, &tensor),
        _ => tensor,
    }
}

/// The inputs that say where the sequences lie: the prefix sums, and the page table.
fn layout(settings: AttentionSettings) -> Tensors {
    let (mut tensors, has_gaps) = (Tensors::new(), settings.problem[param::GAPS]);
    for side in 0..2 {
        // Self-attention has the same sequences on both sides.
        let mut lengths = lengths(settings, side == 1 && settings.sq != settings.sk);
        if has_gaps {
            tensors.insert(PADDED_SUMS[side].to_owned(), prefix_sums(&lengths));
            // Every third sequence has no gap, and the others one of up to half of their room.
            let random = Random(settings.problem.key("gaps"));
            for (index, length) in lengths.iter_mut().enumerate().filter(|(index, _)| index % 3 != 2) {
                *length -= (*length as f64 * random.between(index, 0.01, 0.5)).ceil() as usize;
            }
        }
        if side == 1 && settings.is_paged() {
            let cache = Cache::of(settings.problem);
            lengths.iter_mut().for_each(|length| *length = cache.capacity().min(*length));
            tensors.insert("page_table".to_owned(), cache.drawn_table(settings.problem, &lengths));
        }
        tensors.insert(PREFIX_SUMS[side].to_owned(), prefix_sums(&lengths));
    }
    tensors
}

/// An input before it is poisoned.
fn unpoisoned(problem: &Problem, spec: &TensorSpec, earlier: &Tensors) -> Tensor {
    let (settings, random) = (AttentionSettings::of(problem), Random(problem.key(spec.name)));
    let values = |value: &(dyn Fn(usize) -> f64 + Sync)| Tensor::from_fn(spec.dtype, &spec.shape, value);
    match spec.name {
        "do" => problem.draw_later(spec, problem.fill.companion()),
        "o" | "lse" => saved(settings, &all_made(earlier), spec),
        "bias" => problem.draw(spec, if problem.fill == Fill::MinusInf { problem.fill } else { Fill::Normal }),
        "alibi_slopes" => values(&|head| standard_slope(head, settings.heads)),
        "mask" => values(&|i| {
            let is_unused = problem.fill == Fill::Poisoned && poison::is_hidden_from_all(i % settings.sk);
            (is_unused || is_hidden(random, i / settings.sk, i % settings.sk, settings.sk)).into()
        }),
        "keep" => values(&|i| (random.between(i, 0.0, 1.0) >= settings.dropout()).into()),
        "rng_state" => problem.rng_state(spec),
        "o_scale" => cast::scale_input(problem, spec),
        "q_scale_inv" | "k_scale_inv" | "v_scale_inv" | "do_scale_inv" => values(&|i| random.between(i, 0.5, 1.25)),
        // It is above that of `v`, so that no mean of values saturates.
        "o_scale_inv" => values(&|i| random.between(i, 1.25, 2.0)),
        "dq_scale" => values(&|i| random.between(i, 2.0, 8.0)),
        // From a sink that takes little of a short row's weight, to one that takes much of a long row's.
        "sinks" => values(&|head| random.between(head, -1.0, 7.0)),
        name if name.starts_with("cu_seqlens") || name == "page_table" => layout(settings)[name].clone(),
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
    if spec.name.len() == 1 && !matches!(fill, Fill::FarNegative | Fill::Rising) {
        return settings.problem.draw_later(spec, fill_of(fill, first));
    }
    let draw = |operand| settings.problem.draw(spec, fill_of(fill, operand));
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
    // With `ranks`, each sequence is cut into two chunks for each of them.
    let unit = if ranks(settings.problem) > 1 { 2 * ranks(settings.problem) } else { 1 };
    let length = |fraction: &f64| {
        before += fraction;
        let end = (before / total * (tokens / unit) as f64).round() as usize * unit;
        end - std::mem::replace(&mut used, end)
    };
    fractions.iter().map(length).collect()
}
