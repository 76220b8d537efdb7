//! Moves tokens into rows that are ordered by expert, and back.

use super::TOP_K;
pub use super::routes::Shapes;
use crate::budget::{Ball, Sum, Tile, for_bands, spans};
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{BF16, BuiltIn, Traits, WIDE, WIDE_OR_FP8, WIDE_X, infer_flag, required};
use crate::verdict::Comparison;
use crate::{Dtype, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const ROUTING: &[Param] = &[
    TOP_K,
    param::EXPERTS.declare(8, 1, 1 << 16, "How many experts there are"),
    param::DROPPED.declare(0, 0, i32::MAX as i64, "How many slots have the index -1, and so get no row"),
    param::OUT_ROWS.declare(-1, -1, i32::MAX as i64, "Only this many rows are kept; -1 keeps all"),
];
const ALIGN: Param =
    param::ALIGN.declare(1, 1, 1 << 10, "Each expert's rows start at a multiple of this. Rows without a slot are zero");
const WEIGHTED: &[&[Param]] = &[ROUTING, &[param::PROBS.declare("Weigh each slot by the input of this name"), ALIGN]];
const DY: &[Slot] = &[Slot::fixed(tensor::DY, WIDE, BF16)];

pub(in crate::ops) const PERMUTE: BuiltIn = BuiltIn {
    name: "permute",
    // Routing gives each token a row of its own, so it is the columns that can repeat.
    traits: Traits { repeats_along: Some(dim::COLS), ..Traits::PLAIN },
    about: "Copies each token to a row for each expert in `indices`, in order of expert and then of token",
    dims: &[dim::TOKENS.name(), dim::COLS.name()],
    slots: &[Slot::fixed(tensor::X, WIDE_OR_FP8, BF16)],
    outputs: &[tensor::Y, tensor::ROW_MAP, tensor::PERMUTED_PROBS],
    param_groups: &[ROUTING, &[param::PROBS.declare("Also move each slot's probability to its row"), ALIGN]],
    tensors: |problem| {
        let shapes = Shapes::new(problem)?;
        let indices = TensorSpec { dtype: Dtype::I32, ..shapes.by_slot(tensor::INDICES, Role::In) };
        let mut tensors = vec![
            shapes.tokens(tensor::X, Role::In),
            indices,
            shapes.rows(tensor::Y, Role::Out),
            shapes.map(Role::Out).side(),
        ];
        if problem[param::PROBS] {
            tensors.extend([shapes.by_slot(tensor::PROBS, Role::In), shapes.by_row(tensor::PERMUTED_PROBS, Role::Out)]);
        }
        Ok(tensors)
    },
    input,
    infer_settings: infer_permute,
    products: |_| 0,
    reference: permute,
};

pub(in crate::ops) const PERMUTE_BACKWARD: BuiltIn = BuiltIn {
    name: "permute_bwd",
    traits: Traits { is_backward: true, ..PERMUTE.traits },
    about: "The gradient of `permute`: each token's sum of its rows, in f32",
    slots: DY,
    outputs: &[tensor::DX, tensor::DPROBS],
    tensors: |problem| {
        let shapes = Shapes::new(problem)?;
        let mut tensors =
            vec![shapes.rows(tensor::DY, Role::In), shapes.map(Role::In), shapes.tokens(tensor::DX, Role::Out)];
        if problem[param::PROBS] {
            tensors
                .extend([shapes.by_row(tensor::DPERMUTED_PROBS, Role::In), shapes.by_slot(tensor::DPROBS, Role::Out)]);
        }
        Ok(tensors)
    },
    infer_settings: |problem, tensors| infer_map(problem, tensors, required(tensors, tensor::DY)?),
    reference: gather,
    ..PERMUTE
};

pub(in crate::ops) const UNPERMUTE: BuiltIn = BuiltIn {
    name: "unpermute",
    traits: PERMUTE.traits,
    about: "Each token's sum of its rows, in f32. `row_map[slot, token]` is a row, or -1 for none",
    slots: &[WIDE_X],
    outputs: &[tensor::Y],
    param_groups: WEIGHTED,
    tensors: |problem| {
        let shapes = Shapes::new(problem)?;
        let mut tensors = vec![shapes.rows(tensor::X, Role::In), shapes.map(Role::In)];
        tensors.extend(problem[param::PROBS].then(|| shapes.by_slot(tensor::PROBS, Role::In)));
        tensors.push(shapes.tokens(tensor::Y, Role::Out));
        Ok(tensors)
    },
    infer_settings: |problem, tensors| infer_map(problem, tensors, required(tensors, tensor::X)?),
    ..PERMUTE_BACKWARD
};

pub(in crate::ops) const UNPERMUTE_BACKWARD: BuiltIn = BuiltIn {
    name: "unpermute_bwd",
    traits: PERMUTE_BACKWARD.traits,
    about: "The gradients of `unpermute`",
    slots: DY,
    outputs: &[tensor::DX, tensor::DPROBS],
    tensors: |problem| {
        let shapes = Shapes::new(problem)?;
        let mut tensors =
            vec![shapes.tokens(tensor::DY, Role::In), shapes.map(Role::In), shapes.rows(tensor::DX, Role::Out)];
        if problem[param::PROBS] {
            tensors.push(shapes.rows(tensor::X, Role::In));
            tensors.extend([shapes.by_slot(tensor::PROBS, Role::In), shapes.by_slot(tensor::DPROBS, Role::Out)]);
        }
        Ok(tensors)
    },
    infer_settings: |problem, tensors| {
        infer_map(problem, tensors, tensors.get(tensor::DX).map_or_else(|| required(tensors, tensor::X), Ok)?)
    },
    reference: scatter,
    ..UNPERMUTE
};

/// Each token takes a run of experts from a random start, so loads differ. The first token is the first to lose
/// its slots, and the other dropped ones are at random.
fn drawn_indices(problem: &Problem) -> Tensor {
    let (Shapes { tokens, top_k, .. }, experts) = (Shapes::of(problem), problem[param::EXPERTS] as usize);
    let (starts, losses) = (Random(problem.key(tensor::INDICES)), Random(problem.key("dropped")));
    let mut indices: Vec<_> = (0..tokens * top_k)
        .map(|slot| ((starts.below(slot / top_k, experts) + slot % top_k) % experts) as f64)
        .collect();
    let mut by_chance: Vec<_> = (0..indices.len()).collect();
    by_chance.sort_by_cached_key(|&slot| if slot < top_k { 0 } else { losses.bits(slot) });
    by_chance.iter().take(problem[param::DROPPED] as usize).for_each(|&slot| indices[slot] = -1.0);
    Tensor::from_fn(Dtype::I32, &[tokens, top_k], |slot| indices[slot])
}

/// Under the fill `poisoned`, a slot without a row has NaN for its weight, and a token without any row is all NaN.
/// So is a row of padding.
fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let (shapes, tensor) = (Shapes::of(problem), unpoisoned(problem, spec));
    if problem.fill != Fill::Poisoned || spec.dtype == Dtype::I32 {
        return tensor;
    }
    let row_map = shapes.row_map(&drawn_indices(problem));
    if spec.axes[0] != "token" {
        let (slots, width) = (shapes.slots_of_rows(&row_map), spec.shape.get(1).copied().unwrap_or(1));
        return tensor.with_nan_where(|i| slots[i / width].is_none());
    }
    let rows = shapes.rows_of_slots(&row_map);
    let slots_of = |i: usize| {
        if spec.name == tensor::PROBS { &rows[i..=i] } else { &rows[i / shapes.cols * shapes.top_k..][..shapes.top_k] }
    };
    tensor.with_nan_where(|i| slots_of(i).iter().all(Option::is_none))
}

fn unpoisoned(problem: &Problem, spec: &TensorSpec) -> Tensor {
    match spec.name {
        tensor::INDICES => drawn_indices(problem),
        tensor::ROW_MAP => Shapes::of(problem).row_map(&drawn_indices(problem)),
        tensor::PROBS => {
            problem.draw(spec, if problem.fill == Fill::Integers { Fill::Integers } else { Fill::Positive })
        }
        name if name == problem.op.slots()[0].name => problem.draw(spec, problem.fill),
        _ => problem.draw(spec, problem.fill.companion()),
    }
}

fn infer_permute(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let ((tokens, cols), indices) =
        (required(tensors, tensor::X)?.rows_and_cols(), required(tensors, tensor::INDICES)?);
    problem.set(dim::TOKENS, tokens)?;
    problem.set(dim::COLS, cols)?;
    problem.set(param::TOP_K, (indices.len() / tokens.max(1)).max(1) as i64)?;
    infer_flag(problem, tensors, param::PROBS)?;
    if let Some(y) = tensors.get(tensor::Y).filter(|_| problem[param::ALIGN] > 1) {
        problem.set(param::OUT_ROWS, y.rows_and_cols().0 as i64)?;
    }
    problem.set(param::DROPPED, (0..indices.len()).filter(|&slot| indices.value(slot) < 0.0).count() as i64)
}

fn infer_map(problem: &mut Problem, tensors: &Tensors, permuted: &Tensor) -> Result<(), Invalid> {
    let (row_map, (rows, cols)) = (required(tensors, "row_map")?, permuted.rows_and_cols());
    let (top_k, tokens) = row_map.rows_and_cols();
    problem.set(dim::TOKENS, tokens)?;
    problem.set(dim::COLS, cols)?;
    problem.set(param::TOP_K, top_k as i64)?;
    problem.set(param::OUT_ROWS, rows as i64)?;
    check_map(row_map, rows)?;
    if tensors.contains_key(tensor::DPERMUTED_PROBS) {
        problem.set(param::PROBS, true)?;
    }
    infer_flag(problem, tensors, param::PROBS)
}

/// Refuses a map that does not give each slot a row of its own or none.
pub(in crate::ops) fn check_map(row_map: &Tensor, rows: usize) -> Result<(), Invalid> {
    let mut taken = vec![false; rows];
    for row in (0..row_map.len()).map(|i| row_map.value(i)).filter(|&row| row != -1.0) {
        match taken.get_mut(row as usize).filter(|taken| row >= 0.0 && !**taken) {
            Some(taken) => *taken = true,
            None => {
                return Err(Invalid(format!(
                    "`row_map` has {row}, which is named twice or is none of the {rows} rows"
                )));
            }
        }
    }
    Ok(())
}

fn permute(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let shapes @ Shapes { top_k, rows, cols, .. } = Shapes::of(problem);
    let row_map = shapes.row_map(&inputs[tensor::INDICES]);
    let slots = shapes.slots_of_rows(&row_map);
    if let Some(probs) = inputs.get(tensor::PROBS) {
        comparison
            .expect(tensor::PERMUTED_PROBS, rows, |row| Ball::exact(slots[row].map_or(0.0, |slot| probs.value(slot))));
    }
    comparison.expect(tensor::ROW_MAP, row_map.len(), |i| Ball::exact(row_map.value(i)));
    for_bands(rows, cols, |band| {
        let mut y = comparison.checker(&[tensor::Y]);
        for row in band {
            for (col, len) in spans(0..cols) {
                let token = |slot| inputs[tensor::X].tile(slot / top_k * cols + col, len);
                y.expect_copy(row * cols + col, &slots[row].map_or_else(|| Tile::zeros(len), token));
            }
        }
    });
}

/// `values` times a slot's weight, if there are weights.
fn weighted(values: Tile, probs: Option<&Tensor>, slot: usize) -> Tile {
    let Some(weight) = probs.map(|probs| Ball::exact(probs.value(slot))) else { return values };
    values.map(
        #[inline(always)]
        |value| value * weight,
    )
}

fn gather(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let shapes @ Shapes { tokens, top_k, cols, .. } = Shapes::of(problem);
    let (source, rows) = (&inputs[problem.op.slots()[0].name], shapes.rows_of_slots(&inputs[tensor::ROW_MAP]));
    let probs = inputs.get(tensor::PROBS);
    if let Some(moved) = inputs.get(tensor::DPERMUTED_PROBS) {
        comparison
            .expect(tensor::DPROBS, rows.len(), |slot| Ball::exact(rows[slot].map_or(0.0, |row| moved.value(row))));
    }
    for_bands(tokens, top_k * cols, |band| {
        let mut out = comparison.checker(&problem.op.outputs()[..1]);
        for token in band {
            for (col, len) in spans(0..cols) {
                let term = |slot: usize| Some(weighted(source.tile(rows[slot]? * cols + col, len), probs, slot));
                out.expect(
                    token * cols + col,
                    &Sum::of_tiles(len, (token * top_k..(token + 1) * top_k).filter_map(term)),
                );
            }
        }
    });
}

fn scatter(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let shapes @ Shapes { tokens, top_k, cols, .. } = Shapes::of(problem);
    let (dy, rows) = (&inputs[tensor::DY], shapes.rows_of_slots(&inputs[tensor::ROW_MAP]));
    let probs = problem[param::PROBS].then(|| &inputs[tensor::PROBS]);
    for_bands(tokens * top_k, cols, |band| {
        let (mut dx, mut dprobs) = (comparison.checker(&[tensor::DX]), comparison.checker(&[tensor::DPROBS]));
        for slot in band {
            let mut dot = Sum::new(cols);
            for (row, (col, len)) in rows[slot].into_iter().flat_map(|row| spans(0..cols).map(move |span| (row, span)))
            {
                let dy = dy.tile(slot / top_k * cols + col, len);
                if !dprobs.is_idle() {
                    dot.add(&dy.zip(&inputs[tensor::X].tile(row * cols + col, len), |dy, x| dy * x));
                }
                dx.expect(row * cols + col, &weighted(dy, probs, slot));
            }
            dprobs.expect(slot, &Tile::from_fn(1, |_| dot.total()));
        }
    });
    // Padding is zero. Without `align`, a case file may still have rows that belong to no slot, and those may hold anything.
    let (slots, mut dx) = (shapes.slots_of_rows(&inputs[tensor::ROW_MAP]), comparison.checker(&[tensor::DX]));
    let unowned = Ball::exact(0.0).undefined_if(shapes.align == 1);
    for row in (0..shapes.rows).filter(|&row| slots[row].is_none()) {
        spans(row * cols..(row + 1) * cols).for_each(|(at, len)| dx.expect(at, &Tile::from_fn(len, |_| unowned)));
    }
}
