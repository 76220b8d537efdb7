//! The two ways in which Adam stores weights other than by plain rounding: in FP8, and as bf16 with a remainder.

use std::borrow::Cow;

use super::{parameters, ranges};
use crate::budget::{Ball, Tile, spans};
use crate::ops::cast::per_tensor::{Amax, reciprocal, scaled};
use crate::ops::in_f32;
use crate::ops::keys::tensor;
use crate::verdict::Comparison;
use crate::{Dtype, Problem, Tensor, Tensors};

/// The bits of an f32 as those of the nearest bf16, with ties away from zero, and the signed remainder.
pub fn split(value: f64) -> (u64, i16) {
    let bits = (value as f32).to_bits();
    ((bits.wrapping_add(0x8000) >> 16).into(), bits as i16)
}

/// The inverse of [`split`], for one element of each list.
fn joined(rounded: &Tensor, remainders: &Tensor, index: usize) -> f64 {
    f32::from_bits(((rounded.code(index) as u32) << 16).wrapping_add_signed(remainders.value(index) as i32)).into()
}

/// The weights that a step starts from, at their full precision.
pub fn full_weights<'a>(problem: &Problem, inputs: &'a Tensors) -> Cow<'a, Tensor> {
    let p = parameters(problem, inputs);
    match inputs.get(tensor::REMAINDER) {
        Some(remainders) => Cow::Owned(Tensor::from_fn(Dtype::F32, p.shape(), |i| joined(p, remainders, i))),
        None => Cow::Borrowed(p),
    }
}

/// Compares `p_out` and `remainder_out` with the f32 that they stand for. Where that lies outside what `stepped` allows, both are
/// compared with the nearest allowed f32.
pub fn compare_split(own: &Comparison, start: usize, stepped: &Tile) {
    let (Some(rounded), Some(remainders)) = (own.returned(tensor::P_OUT), own.returned(tensor::REMAINDER_OUT)) else {
        own.checker(&[tensor::REMAINDER_OUT]).expect(start, &stepped.map(|_| Ball::UNDEFINED));
        return own.checker(&[tensor::P_OUT]).expect(start, stepped);
    };
    let halves = |i: usize| {
        let ball = stepped.at(i);
        if !ball.is_defined() || !ball.value.is_finite() || ball.may_overflow() {
            return [ball, Ball::UNDEFINED];
        }
        let [least, most] = [ball.value - ball.radius, ball.value + ball.radius].map(in_f32);
        let got = joined(rounded, remainders, start + i);
        let (high, low) = split(if (least..=most).contains(&got) { got } else { got.max(least).min(most) });
        [Ball::exact(f32::from_bits((high as u32) << 16).into()), Ball::exact(low.into())]
    };
    for (half, name) in [tensor::P_OUT, tensor::REMAINDER_OUT].into_iter().enumerate() {
        own.checker(&[name]).expect(start, &Tile::from_fn(stepped.len(), |i| halves(i)[half]));
    }
}

/// FP8 weights are the cast of the `master_out` that the kernel returned, with a scale and an amax for each tensor.
pub fn compare_fp8(problem: &Problem, inputs: &Tensors, own: &Comparison) {
    let (master, dtype) = (own.returned(tensor::MASTER_OUT), problem.dtype(tensor::P));
    let mut p_out = own.checker(&[tensor::P_OUT]);
    for (index, range) in ranges(problem).into_iter().enumerate() {
        let (scale, mut amax) = (Ball::exact(inputs[tensor::SCALE].value(index)), Amax::default());
        // A kernel has no block for an empty tensor, and so need not write its `scale_inv`.
        let scale_inv = reciprocal(scale).undefined_if(range.is_empty());
        for (start, len) in spans(range) {
            let values =
                master.map_or_else(|| Tile::from_fn(len, |_| Ball::UNDEFINED), |master| master.tile(start, len));
            amax.add(&values);
            p_out.expect(start, &scaled(&values, |_| scale, dtype));
        }
        amax.compare(own, tensor::AMAX, index);
        own.checker(&[tensor::SCALE_INV]).expect(index, &Tile::from_fn(1, |_| scale_inv));
    }
}
