//! Random error, from operands that may pass through a narrow type.

use std::ops::{Add, Mul};

use super::{Ball, Sum, Tile};

/// How many standard deviations of noise an element may be off.
pub const SIGMAS: f64 = 6.0;

/// The RMS step over a binade, as a part of the largest: the root of 3 / (8 ln 2).
pub const MEAN_STEP: f64 = 0.7356;

/// The roundings that some elements' noise comes from.
#[derive(Clone, Copy, Debug)]
pub struct Draws {
    /// How many are independent.
    pub count: f64,
    /// The deviation to expect of them, as a part of the stated noise, which is that of the worst binade.
    pub typical: f64,
}

impl Draws {
    /// Of values that are spread evenly over their binades.
    pub fn spread(count: f64) -> Self {
        Self { count, typical: MEAN_STEP }
    }

    /// When this `part` of the variance comes from `count` other draws instead.
    pub fn mixed(self, part: f64, count: f64) -> Self {
        let chance = |part: f64, count: f64| if part > 0.0 { part * part / count } else { 0.0 };
        Self { count: (chance(1.0 - part, self.count) + chance(part, count)).recip(), ..self }
    }
}

/// A [`Ball`] with further error that is random, so that it adds up in squares.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Noisy {
    pub ball: Ball,
    /// One standard deviation.
    pub noise: f64,
}

/// A tile of [`Noisy`].
pub struct NoisyTile {
    pub balls: Tile,
    /// As its values.
    pub noise: Tile,
}

impl NoisyTile {
    pub fn of(elements: &[Noisy]) -> Self {
        let len = elements.len();
        Self { balls: Tile::from_fn(len, |i| elements[i].ball), noise: Tile::of_values(len, |i| elements[i].noise) }
    }

    #[inline(always)]
    pub fn at(&self, i: usize) -> Noisy {
        Noisy { ball: self.balls.at(i), noise: self.noise.at(i).value }
    }

    /// Evaluates `formula` once for the balls and once for the noise. The compiler drops what each does not need.
    #[inline(always)]
    pub fn from_fn(len: usize, formula: impl Fn(usize) -> Noisy + Copy) -> Self {
        Self {
            balls: Tile::from_fn(
                len,
                #[inline(always)]
                move |i| formula(i).ball,
            ),
            noise: Tile::of_values(
                len,
                #[inline(always)]
                move |i| formula(i).noise,
            ),
        }
    }
}

impl Noisy {
    pub const UNDEFINED: Self = Self { ball: Ball::UNDEFINED, noise: 0.0 };

    /// The sum in any order, for terms whose noise is independent.
    pub fn sum(terms: &[Self]) -> Self {
        let ball = Sum::of(terms.len(), |i| terms[i].ball).total();
        Self { ball, noise: terms.iter().map(|term| term.noise * term.noise).sum::<f64>().sqrt() }
    }

    /// Gives up the statistics for a hard bound, before a step that is not linear.
    #[inline(always)]
    pub fn bounded(self) -> Ball {
        Ball { value: self.ball.value, radius: self.ball.radius + SIGMAS * self.noise }
    }
}

impl Add for Noisy {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { ball: self.ball + other.ball, noise: self.noise.hypot(other.noise) }
    }
}

impl Mul<Ball> for Noisy {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: Ball) -> Self {
        Self { ball: self.ball * factor, noise: self.noise * factor.size() }
    }
}
