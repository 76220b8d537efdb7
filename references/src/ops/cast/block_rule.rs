//! How each block recipe turns a block's amax into the scale that it stores and the one that it applies.

use super::Cast;
use super::per_tensor::{Amax, reciprocal, scale_range};
use crate::FloatFormat;
use crate::budget::Ball;
use crate::number::pow2;
use crate::ops::in_f32;
use crate::ops::keys::{param, tensor};
use crate::ops::scaling::{NVFP4_RANGE, Recipe};

const FLOAT_MAX: f64 = f32::MAX as f64;

#[derive(Clone, Copy, Default)]
pub struct BlockScale {
    /// What `scale_inv` must hold.
    pub stored: Ball,
    /// What the block's values are multiplied by.
    pub applied: Ball,
}

/// Where the amax leaves a choice of scales, the data is judged by the allowed one nearest to `returned`.
/// `tensor` is the amax of the whole tensor, which only NVFP4 uses.
pub fn block_scale(cast: &Cast, block: Amax, tensor: Amax, returned: Option<f64>) -> BlockScale {
    let (low, high) = (in_f32(block.low), in_f32(block.high));
    let choose = |least: f64, most: f64, applied: &dyn Fn(f64) -> f64| {
        let (least, most) = returned.map_or((least, most), |got| (got.max(least).min(most), got.max(least).min(most)));
        BlockScale { stored: Ball::spanning(least, most), applied: Ball::spanning(applied(most), applied(least)) }
    };
    match cast.recipe() {
        Recipe::Mxfp8 => {
            let inverse_max = in_f32(1.0 / cast.dtype().max_value());
            let stored = |amax: f64| power_of_two_above(in_f32(amax * inverse_max));
            choose(stored(low), stored(high), &f64::recip)
        }
        Recipe::Nvfp4 | Recipe::Nvfp4Tiles if tensor.low != tensor.high => {
            BlockScale { stored: Ball::UNDEFINED, applied: Ball::UNDEFINED }
        }
        Recipe::Nvfp4 | Recipe::Nvfp4Tiles => {
            let usable = tensor.low > 0.0 && tensor.low.is_finite();
            let global = if usable { in_f32(NVFP4_RANGE / tensor.low).min(FLOAT_MAX) } else { 1.0 };
            // Transformer Engine has used both orders, and they can round to different scales.
            let orders = |amax: f64| [amax * in_f32(global * in_f32(1.0 / 6.0)), in_f32(amax / 6.0) * global];
            let stored = |amax: f64| orders(amax).map(|scale| FloatFormat::E4M3_OCP.round(in_f32(scale)));
            let applied = |stored: f64| in_f32(1.0 / in_f32(stored * in_f32(1.0 / global))).min(FLOAT_MAX);
            choose(stored(low)[0].min(stored(low)[1]), stored(high)[0].max(stored(high)[1]), &applied)
        }
        _ => {
            let applied = scale_range(cast, block, cast.problem.dtype(tensor::X).max_value());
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

/// The least value of E8M0 that is not below `x`, or its maximum.
fn power_of_two_above(x: f64) -> f64 {
    let x = x.clamp(pow2(-127), pow2(127));
    f64::from_bits((x.to_bits() + (1 << 52) - 1) & !((1 << 52) - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mxfp8_exponents_round_up() {
        let byte =
            |amax: f32| FloatFormat::E8M0.encode(power_of_two_above(f64::from(amax * f32::from_bits(0x3B12_4925))));
        assert_eq!([1.0, 448.0, 448f32.next_up(), 896.0, 0.0, f32::INFINITY].map(byte), [119, 127, 128, 128, 0, 254]);
    }
}
