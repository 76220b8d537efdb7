//! The error of rounding a value to the inputs' type, as a kernel must before it hands a weight to a matrix core.

use crate::budget::{Ball, MEAN_STEP, Noisy, TINY};
use crate::device::{Args, Word};
use crate::ops::attention::context::Context;
use crate::simd::{greater, lesser};
use crate::{Dtype, args};

/// The variance of a rounding error, in squared steps. The error is uniform over one step.
pub const ROUNDING_VARIANCE: f64 = 1.0 / 12.0;

#[derive(Clone, Copy)]
pub struct Narrowing {
    /// The step at the bottom of a binade, where it is largest, relative to the value: 2^-7 for bf16.
    pub relative: f64,
    /// The step between subnormal values.
    least_step: f64,
    /// A smaller value may become zero.
    vanishes: f64,
    /// A larger one overflows.
    pub largest: f64,
}

impl Word for Narrowing {
    fn append_to(&self, args: &mut Args) {
        args![self.relative, self.least_step, self.vanishes, self.largest].append_to(args);
    }
}

impl Narrowing {
    /// `unit` is the true value that a stored 1 stands for, where a kernel may round before it applies a factor.
    pub fn new(context: &Context, unit: f64) -> Self {
        Self::of(context, context.settings.problem.dtype("q"), unit)
    }

    /// For values that a kernel keeps between its steps. FP8 kernels keep them in 16 bits or more.
    pub fn between_steps(context: &Context) -> Self {
        if context.settings.is_fp8() { Self::of(context, Dtype::Bf16, 1.0) } else { Self::new(context, 1.0) }
    }

    /// For the probabilities after dropout. FP8 ones are multiplied by `p_scale` before they are rounded, and the dropout
    /// factor may come after.
    pub fn of_probabilities(context: &Context) -> Self {
        let settings = context.settings;
        let unit = if settings.is_fp8() { settings.problem.number("p_scale").recip() } else { 1.0 };
        Self::new(context, unit / (1.0 - settings.dropout()))
    }

    /// For `scale * ds`.
    pub fn of_score_gradients(context: &Context) -> Self {
        let (settings, problem) = (context.settings, context.settings.problem);
        match settings.is_fp8() {
            true => Self::of(context, problem.dtype("upstream"), problem.number("ds_scale").recip()),
            // The scale and the dropout factor may be applied after the rounding.
            false => Self::new(context, settings.scale().abs().max(1.0) / (1.0 - settings.dropout())),
        }
    }

    pub fn of(context: &Context, dtype: Dtype, unit: f64) -> Self {
        let format = dtype.format().expect("attention has floating-point types");
        let least = if context.flushes() { format.least_normal() } else { format.ulp(0.0) };
        Self {
            relative: format.ulp(1.0),
            least_step: format.ulp(0.0) * unit,
            vanishes: least.max(TINY) * unit,
            largest: format.max() * unit,
        }
    }

    /// The step of a weight of this size, or 0 if the weight may vanish.
    ///
    /// A kernel may scale the weight before it rounds, so the step is that of the worst place in a binade. The verdict
    /// multiplies it by [`MEAN_STEP`] to get a typical step. A subnormal's step is known, so it is divided by that here.
    #[inline(always)]
    pub fn step(self, size: f64) -> f64 {
        if size < self.vanishes { 0.0 } else { greater(size * self.relative, self.least_step / MEAN_STEP) }
    }

    /// The variance that goes with [`Self::step`].
    #[inline(always)]
    pub fn variance(self, size: f64) -> f64 {
        self.step(size).powi(2) * ROUNDING_VARIANCE
    }

    /// [`Self::step`] for a result that is stored unscaled. Its true step is known, and is divided by [`MEAN_STEP`].
    #[inline(always)]
    pub fn known_step(self, size: f64) -> f64 {
        let binade = f64::from_bits(size.to_bits() >> 52 << 52);
        if size < self.vanishes {
            0.0
        } else {
            self.step(binade.max(self.vanishes)).max(binade * self.relative / MEAN_STEP)
        }
    }

    /// The whole of a weight that may vanish, and otherwise 0. Such losses all have one sign, so they go into a radius.
    #[inline(always)]
    pub fn loss(self, size: f64) -> f64 {
        if size < self.vanishes { size } else { 0.0 }
    }

    /// The radius of a weight of this size after it is rounded, from its radius before.
    #[inline(always)]
    pub fn rounded_radius(self, size: f64, radius: f64) -> f64 {
        // Among the subnormals, the rounding can double an error that is smaller than a step.
        radius + self.loss(size) + lesser(radius, self.least_step)
    }

    /// A partial result that may be stored in the narrow type before it is added to the others.
    pub fn stored(self, part: Noisy) -> Noisy {
        let size = part.ball.value.abs() + part.noise;
        let ball = Ball { radius: part.ball.radius + self.loss(size), ..part.ball };
        let noise = part.noise.hypot(self.known_step(size) * ROUNDING_VARIANCE.sqrt());
        Noisy { ball: ball.undefined_if(size + ball.radius > self.largest), noise }
    }
}
