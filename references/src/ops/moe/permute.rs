//! Moves tokens into rows that are ordered by expert, and back.
//!
//! A token has `top_k` slots. Slot `s` of token `t` is number `t * top_k + s`, and `row_map[s, t]` is its row, or -1.

use super::{TOP_K, top_k};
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
const WEIGHTED: &[&[Param]] = &[ROUTING, &[param::PROBS.declare("Weigh each slot by the input of this name")]];
const DY: &[Slot] = &[Slot::fixed(tensor::DY, WIDE, BF16)];

pub(in crate::ops) const PERMUTE: BuiltIn = BuiltIn {
    name: "permute",
    // Routing gives each token a row of its own, so it is the columns that can repeat.
    traits: Traits { repeats_along: Some(dim::COLS), ..Traits::PLAIN },
    about: "Copies each token to a row for each expert in `indices`, in order of expert and then of token",
    dims: &[dim::TOKENS.name(), dim::COLS.name()],
    slots: &[Slot::fixed(tensor::X, WIDE_OR_FP8, BF16)],
    outputs: &[tensor::Y, tensor::ROW_MAP],
    param_groups: &[ROUTING],
    tensors: |problem| {
        let shapes = Shapes::new(problem)?;
        let indices = TensorSpec { dtype: Dtype::I32, ..shapes.by_slot(tensor::INDICES, Role::In) };
        Ok(vec![
            shapes.tokens(tensor::X, Role::In),
            indices,
            shapes.rows(tensor::Y, Role::Out),
            shapes.map(Role::Out).side(),
        ])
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
    outputs: &[tensor::DX],
    tensors: |problem| {
        let shapes = Shapes::new(problem)?;
        Ok(vec![shapes.rows(tensor::DY, Role::In), shapes.map(Role::In), shapes.tokens(tensor::DX, Role::Out)])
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

#[derive(Clone, Copy)]
pub struct Shapes {
    pub tokens: usize,
    pub top_k: usize,
    /// Of the permuted tensor.
    pub rows: usize,
    pub cols: usize,
    pub dtype: Dtype,
}

impl Shapes {
    pub fn new(problem: &Problem) -> Result<Self, Invalid> {
        let (tokens, top_k, dropped) = (problem[dim::TOKENS], top_k(problem), problem[param::DROPPED] as usize);
        let slots = tokens * top_k;
        if slots > i32::MAX as usize || dropped > slots {
            return Err(Invalid(format!(
                "`tokens * top_k` is {slots}, but must be from `dropped` ({dropped}) to 2^31 - 1"
            )));
        }
        let (routed, asked) = (slots - dropped, problem[param::OUT_ROWS]);
        let rows = if asked < 0 { routed } else { asked as usize };
        if rows > routed {
            return Err(Invalid(format!("there are {rows} permuted rows, but only {routed} slots are routed")));
        }
        Ok(Self { tokens, top_k, rows, cols: problem[dim::COLS], dtype: problem.dtype(problem.op.slots()[0].name) })
    }

    /// For a problem whose tensors were listed before.
    pub fn of(problem: &Problem) -> Self {
        Self::new(problem).expect("its settings fit together")
    }

    fn tokens(self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec { axes: &["token", "column"], ..TensorSpec::matrix(name, role, self.dtype, self.tokens, self.cols) }
    }

    fn rows(self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec::matrix(name, role, self.dtype, self.rows, self.cols)
    }

    fn by_slot(self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec { axes: &["token", "slot"], ..TensorSpec::matrix(name, role, Dtype::F32, self.tokens, self.top_k) }
    }

    fn map(self, role: Role) -> TensorSpec {
        TensorSpec {
            axes: &["slot", "token"],
            ..TensorSpec::matrix(tensor::ROW_MAP, role, Dtype::I32, self.top_k, self.tokens)
        }
    }

    /// The row of each slot, by its number.
    fn rows_of_slots(self, row_map: &Tensor) -> Vec<Option<usize>> {
        let row = |slot: usize| row_map.value(slot % self.top_k * self.tokens + slot / self.top_k);
        (0..self.tokens * self.top_k).map(|slot| (row(slot) >= 0.0).then(|| row(slot) as usize)).collect()
    }

    fn row_map(self, indices: &Tensor) -> Tensor {
        let mut map = vec![-1.0; self.top_k * self.tokens];
        for (row, slot) in sorted_slots(indices).into_iter().take(self.rows).enumerate() {
            map[slot % self.top_k * self.tokens + slot / self.top_k] = row as f64;
        }
        Tensor::from_fn(Dtype::I32, &[self.top_k, self.tokens], |i| map[i])
    }
}

/// The numbers of all slots, in the order of their rows. The dropped ones come last.
fn sorted_slots(indices: &Tensor) -> Vec<usize> {
    let mut slots: Vec<_> = (0..indices.len()).collect();
    slots.sort_by_cached_key(|&slot| indices.value(slot) as i64 as u64);
    slots
}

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
fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let (shapes, tensor) = (Shapes::of(problem), unpoisoned(problem, spec));
    if problem.fill != Fill::Poisoned || spec.dtype == Dtype::I32 || spec.axes[0] != "token" {
        return tensor;
    }
    let rows = shapes.rows_of_slots(&shapes.row_map(&drawn_indices(problem)));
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
    problem.set(param::DROPPED, (0..indices.len()).filter(|&slot| indices.value(slot) < 0.0).count() as i64)
}

fn infer_map(problem: &mut Problem, tensors: &Tensors, permuted: &Tensor) -> Result<(), Invalid> {
    let (row_map, (rows, cols)) = (required(tensors, "row_map")?, permuted.rows_and_cols());
    let (top_k, tokens) = row_map.rows_and_cols();
    problem.set(dim::TOKENS, tokens)?;
    problem.set(dim::COLS, cols)?;
    problem.set(param::TOP_K, top_k as i64)?;
    problem.set(param::OUT_ROWS, rows as i64)?;
    let mut taken = vec![false; rows.min(row_map.len())];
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
    if problem.has(param::PROBS) { infer_flag(problem, tensors, param::PROBS) } else { Ok(()) }
}

fn permute(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let shapes @ Shapes { top_k, rows, cols, .. } = Shapes::of(problem);
    let (slots, row_map) = (sorted_slots(&inputs[tensor::INDICES]), shapes.row_map(&inputs[tensor::INDICES]));
    comparison.expect(tensor::ROW_MAP, row_map.len(), |i| Ball::exact(row_map.value(i)));
    for_bands(rows, cols, |band| {
        let mut y = comparison.checker(&[tensor::Y]);
        for row in band {
            let source = slots[row] / top_k * cols;
            spans(0..cols)
                .for_each(|(col, len)| y.expect_copy(row * cols + col, &inputs[tensor::X].tile(source + col, len)));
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
    let probs = problem.is_on(param::PROBS).then(|| &inputs[tensor::PROBS]);
    for_bands(tokens, top_k * cols, |band| {
        let mut out = comparison.checker(problem.op.outputs());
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
    // A case file may have rows that belong to no slot.
    let (mut unowned, mut dx) = (vec![true; shapes.rows], comparison.checker(&[tensor::DX]));
    rows.iter().flatten().for_each(|&row| unowned[row] = false);
    for row in (0..shapes.rows).filter(|&row| unowned[row]) {
        spans(row * cols..(row + 1) * cols)
            .for_each(|(at, len)| dx.expect(at, &Tile::from_fn(len, |_| Ball::UNDEFINED)));
    }
}
