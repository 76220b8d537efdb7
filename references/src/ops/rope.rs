//! Rotary position embedding. Backward is the transpose of forward.

use std::f64::consts::LN_10;

use super::{BF16, BuiltIn, Traits, WIDE, WIDE_X, infer_flag, required};
use crate::budget::{Ball, TILE, Tile, for_bands, spans};
use crate::fill::Random;
use crate::number::elementary::exp;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Invalid, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "rope_fwd",
    traits: Traits::PLAIN,
    about: "Rotates pairs of channels by the angles in `freqs`, which has one for each position and channel",
    dims: &[dim::SEQ.name(), dim::BATCH.name(), dim::HEADS.name(), dim::DIM.name()],
    slots: &[WIDE_X],
    outputs: &[tensor::Y],
    param_groups: &[&[
        param::INTERLEAVED.declare("Pair neighbouring channels, and not the two halves"),
        param::ROTARY.declare(0, 0, 1 << 20, "How many leading channels rotate; the rest are copied. 0 means all"),
        param::START_POSITIONS.declare("Add the input of this name to each sequence's positions"),
        param::POSITIONS.declare(0, 0, 1 << 31, "The rows of `freqs`; 0 takes enough"),
        param::FORMAT.declare(&["sbhd", "bshd"], "The order of the axes"),
        param::ANGLES.declare(
            &["standard", "random"],
            "Goes into `freqs`: base 10,000, or for each channel its own angle of up to 100,000",
        ),
    ]],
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

/// How many channels rotate.
pub(crate) fn rotary(problem: &Problem) -> usize {
    match problem[param::ROTARY] as usize {
        0 => problem[dim::DIM],
        channels => channels,
    }
}

/// The rows of `freqs`.
pub fn positions(problem: &Problem) -> usize {
    match problem[param::POSITIONS] as usize {
        0 if problem[param::START_POSITIONS] => 2 * problem[dim::SEQ] + 37,
        0 => problem[dim::SEQ],
        rows => rows,
    }
}

fn is_batch_first(problem: &Problem) -> bool {
    problem[param::FORMAT] == "bshd"
}

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let [seq, batch, heads, dim] = [dim::SEQ, dim::BATCH, dim::HEADS, dim::DIM].map(|name| problem[name]);
    let (rotary, positions, source) = (rotary(problem), positions(problem), problem.op.slots()[0].name);
    if rotary % 2 != 0 || rotary > dim {
        return Err(Invalid(format!("{rotary} of {dim} channels cannot rotate: it must be an even number of them")));
    }
    if positions < seq {
        return Err(Invalid(format!("`freqs` has {positions} positions, too few for a sequence of {seq}")));
    }
    let (shape, axes): (_, &[_]) = match is_batch_first(problem) {
        true => ([batch, seq, heads, dim], &["batch", "position", "head", "channel"]),
        false => ([seq, batch, heads, dim], &["position", "batch", "head", "channel"]),
    };
    let data = |name, role| TensorSpec::shaped(name, role, problem.dtype(source), &shape, axes);
    let mut tensors =
        vec![data(source, Role::In), TensorSpec::matrix(tensor::FREQS, Role::In, Dtype::F32, positions, rotary)];
    tensors.extend(
        problem[param::START_POSITIONS].then(|| TensorSpec::flat(tensor::START_POSITIONS, Role::In, Dtype::I32, batch)),
    );
    tensors.push(data(problem.op.outputs()[0], Role::Out));
    Ok(tensors)
}

fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let (random, rotary, interleaved) = (Random(problem.key(spec.name)), rotary(problem), problem[param::INTERLEAVED]);
    match spec.name {
        tensor::FREQS if problem[param::ANGLES] == "random" => {
            Tensor::from_fn(spec.dtype, &spec.shape, |i| random.between(i, -1.0, 1.0) * [4.0, 1e3, 1e5][i / rotary % 3])
        }
        tensor::FREQS => Tensor::from_fn(spec.dtype, &spec.shape, |i| {
            let pair = if interleaved { i % rotary / 2 } else { i % (rotary / 2) };
            (i / rotary) as f64 * exp(-4.0 * LN_10 * (2 * pair) as f64 / rotary as f64)
        }),
        tensor::START_POSITIONS => {
            // The first sequence reaches the last row of `freqs`.
            let room = positions(problem) - problem[dim::SEQ];
            Tensor::from_codes(spec.dtype, &spec.shape, |i| if i == 0 { room } else { random.below(i, room) } as u64)
        }
        _ => problem.draw(spec, problem.fill),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let source = problem.op.slots()[0].name;
    let [seq, batch, heads, dim] = match *required(tensors, source)?.shape() {
        [batch, seq, heads, dim] if is_batch_first(problem) => [seq, batch, heads, dim],
        [seq, batch, heads, dim] => [seq, batch, heads, dim],
        [seq, heads, dim] => [seq, 1, heads, dim],
        [seq, dim] => [seq, 1, 1, dim],
        ref shape => return Err(Invalid(format!("`{source}` has shape {shape:?}, where 2 to 4 axes are needed"))),
    };
    problem.op.dims().iter().zip([seq, batch, heads, dim]).try_for_each(|(name, size)| problem.set_dim(name, size))?;
    let (positions, rotary) = required(tensors, tensor::FREQS)?.rows_and_cols();
    problem.set(param::POSITIONS, positions as i64)?;
    problem.set(param::ROTARY, rotary as i64)?;
    let starts =
        tensors.get(tensor::START_POSITIONS).into_iter().flat_map(|starts| (0..starts.len()).map(|i| starts.value(i)));
    if let Some(start) = starts.into_iter().find(|&start| !(0.0..=positions as f64 - seq as f64).contains(&start)) {
        return Err(Invalid(format!(
            "`start_positions` has {start}, but `freqs` has {positions} rows for a sequence of {seq}"
        )));
    }
    infer_flag(problem, tensors, param::START_POSITIONS)
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let [seq, batch, heads, dim] = [dim::SEQ, dim::BATCH, dim::HEADS, dim::DIM].map(|name| problem[name]);
    let (x, freqs, rotary) = (&inputs[problem.op.slots()[0].name], &inputs[tensor::FREQS], rotary(problem));
    let starts = problem[param::START_POSITIONS].then(|| &inputs[tensor::START_POSITIONS]);
    let (forward, batch_first) = (!problem.op.traits().is_backward, is_batch_first(problem));
    let distance = if problem[param::INTERLEAVED] { 1 } else { rotary / 2 };
    let leads = |channel: usize| (channel / distance).is_multiple_of(2);
    let partner: Vec<_> = (0..rotary).map(|c| if leads(c) { c + distance } else { c - distance }).collect();

    for_bands(seq * batch, heads * dim, |band| {
        let (mut out, mut head) = (comparison.checker(problem.op.outputs()), vec![0.0; dim]);
        for token in band {
            let (step, sequence) =
                if batch_first { (token % seq, token / seq) } else { (token / batch, token % batch) };
            let position = step + starts.map_or(0, |starts| starts.value(sequence) as usize);
            let turns: Vec<_> =
                (0..rotary).map(|c| Ball::exact(freqs.value(position * rotary + c)).sin_cos()).collect();
            // What a channel takes from its partner, in the forward pass.
            let across = |c: usize| if leads(c) { -turns[c][0] } else { turns[c][0] };
            let factors = |(first, len): (usize, usize)| {
                let across = Tile::from_fn(len, |i| across(if forward { first + i } else { partner[first + i] }));
                (Tile::from_fn(len, |i| turns[first + i][1]), across)
            };
            let factors: Vec<_> = spans(0..rotary).map(factors).collect();

            for start in (token * heads..(token + 1) * heads).map(|row| row * dim) {
                x.decode(start, &mut head);
                for (first, len) in spans(0..rotary) {
                    let ((cos, across), own) = (&factors[first / TILE], x.tile(start + first, len));
                    let other = Tile::from_fn(len, |i| Ball::exact(head[partner[first + i]]));
                    let rotated = Tile::from_fn(
                        len,
                        #[inline(always)]
                        |i| own.at(i) * cos.at(i) + other.at(i) * across.at(i),
                    );
                    out.expect(start + first, &rotated);
                }
                spans(start + rotary..start + dim).for_each(|(at, len)| out.expect(at, &x.tile(at, len)));
            }
        }
    });
}
