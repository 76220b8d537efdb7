//! How each block recipe turns a block's amax into the scale that it stores and the one that it applies.

use super::Cast;
use super::per_tensor::{Amax, reciprocal, scale_range};
use crate::budget::Ball;
use crate::number::pow2;
use crate::ops::in_f32;
use crate::ops::keys::{param, tensor};
use crate::{Dtype, FloatFormat};

const FLOAT_MAX: f64 = f32::MAX as f64;

#[derive(Clone, Copy, Default)]
pub struct BlockScale {
    /// What `scale_inv` must hold.
    pub stored: Ball,
    /// What the block's values are multiplied by.
    pub applied: Ball,
}

/// Where the amax leaves a choice of scales, the data is judged by the allowed one nearest to `returned`.
/// `tensor` is the amax of the whole tensor or of the block's line, which only NVFP4 uses.
pub fn block_scale(cast: &Cast, block: Amax, tensor: Amax, returned: Option<f64>) -> BlockScale {
    let (low, high) = (in_f32(block.low), in_f32(block.high));
    let choose = |least: f64, most: f64, applied: &dyn Fn(f64) -> f64| {
        let (least, most) = returned.map_or((least, most), |got| (got.max(least).min(most), got.max(least).min(most)));
        BlockScale { stored: Ball::spanning(least, most), applied: Ball::spanning(applied(most), applied(least)) }
    };
    let (recipe, unknown) = (cast.recipe(), BlockScale { stored: Ball::UNDEFINED, applied: Ball::UNDEFINED });
    match recipe {
        _ if recipe.is_mx() => match (cast.problem[param::SCALE_ROUNDING], recipe.is_fp4()) {
            ("ceil", _) | ("usual", false) => {
                choose(ceiling_scale(low, cast.dtype()), ceiling_scale(high, cast.dtype()), &f64::recip)
            }
            // The OCP's rule takes a logarithm, and libraries differ on what it makes of infinity and of zero.
            _ if high.is_infinite() => unknown,
            (rule, _) => {
                let stored = |amax| floor_scale(amax, cast.dtype(), rule == "even");
                choose(stored(low), if low == 0.0 { pow2(127) } else { stored(high) }, &f64::recip)
            }
        },
        _ if recipe.is_nvfp4() && tensor.low != tensor.high => unknown,
        _ if recipe.is_nvfp4() => {
            let format = recipe.scale_dtype().format().expect("scales are floats");
            let usable = tensor.low > 0.0 && tensor.low.is_finite();
            let global = if usable { in_f32(recipe.nvfp4_range() / tensor.low).min(FLOAT_MAX) } else { 1.0 };
            // Transformer Engine has used both orders, and they can round to different scales.
            let orders = |amax: f64| [amax * in_f32(global * in_f32(1.0 / 6.0)), in_f32(amax / 6.0) * global];
            let stored = |amax: f64| orders(amax).map(|scale| format.round(in_f32(scale)));
            let applied = |stored: f64| in_f32(1.0 / in_f32(stored * in_f32(1.0 / global))).min(FLOAT_MAX);
            choose(stored(low)[0].min(stored(low)[1]), stored(high)[0].max(stored(high)[1]), &applied)
        }
        _ => {
            let applied = scale_range(cast.problem, cast.dtype(), block, cast.problem.dtype(tensor::X).max_value());
            let stored = reciprocal(applied);
            match returned {
                Some(_) if applied.radius == 0.0 || !applied.is_defined() => BlockScale { stored, applied },
                Some(_) if cast.problem[param::POW2] => {
                    let ends = [applied.value + applied.radius, applied.value - applied.radius].map(f64::recip);
                    let nearest = FloatFormat::E8M0.round(choose(ends[0], ends[1], &f64::recip).stored.value);
                    BlockScale { stored: Ball::exact(nearest), applied: Ball::exact(nearest.recip()) }
                }
                _ => BlockScale { stored, applied },
            }
        }
    }
}

/// The MX scale under which no element of the block saturates.
pub fn ceiling_scale(amax: f64, dtype: Dtype) -> f64 {
    power_of_two_above(in_f32(amax * in_f32(1.0 / dtype.max_value())))
}

/// The MX scale that moves the amax into the format's top binade, so that the largest elements may saturate. With
/// `rounds_first`, the amax is first rounded to the format's precision.
fn floor_scale(amax: f64, dtype: Dtype, rounds_first: bool) -> f64 {
    let binade = |x: f64| f64::from_bits(x.to_bits() >> 52 << 52);
    let half_step = binade(amax) * pow2(-1 - dtype.format().expect("a float").fraction_bits() as i32);
    let amax = if rounds_first { amax + half_step } else { amax };
    (binade(amax) / binade(dtype.max_value())).clamp(pow2(-127), pow2(127))
}

/// The least value of E8M0 that is not below `x`, or its maximum.
fn power_of_two_above(x: f64) -> f64 {
    let x = x.clamp(pow2(-127), pow2(127));
    f64::from_bits((x.to_bits() + (1 << 52) - 1) & !((1 << 52) - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mxfp4_exponents_follow_their_rule() {
        let amaxes = [2.75, 3.25, 3.5, 4.0, 6.0, 6.5, 7.0];
        assert_eq!(amaxes.map(|amax| floor_scale(amax, Dtype::E2m1, false)), [0.5, 0.5, 0.5, 1.0, 1.0, 1.0, 1.0]);
        assert_eq!(amaxes.map(|amax| floor_scale(amax, Dtype::E2m1, true)), [0.5, 0.5, 1.0, 1.0, 1.0, 1.0, 2.0]);
        assert_eq!(amaxes.map(|amax| ceiling_scale(amax, Dtype::E2m1)), [0.5, 1.0, 1.0, 1.0, 1.0, 2.0, 2.0]);
    }

    #[test]
    fn mxfp8_exponents_round_up() {
        let byte =
            |amax: f32| FloatFormat::E8M0.encode(power_of_two_above(f64::from(amax * f32::from_bits(0x3B12_4925))));
        assert_eq!([1.0, 448.0, 448f32.next_up(), 896.0, 0.0, f32::INFINITY].map(byte), [119, 127, 128, 128, 0, 254]);
    }
}
