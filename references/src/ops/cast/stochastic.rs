//! Stochastic rounding to E2M1. The random bits are the kernel's own, so only their effect is judged.
//!
//! Each result must be one of its two neighbours, and must go up as often as its place between them
//! says. The mean alone cannot tell, because rounding to nearest is unbiased on smooth data too. So
//! the mean is also taken within each half and quarter of the way between neighbours.

use crate::FloatFormat;
use crate::budget::{Ball, Tile};

const FORMAT: FloatFormat = FloatFormat::E2M1;
/// Eight random bits for each element resolve a probability this finely.
const RESOLUTION: f64 = 1.0 / 256.0;
/// The logarithm of the odds against a false alarm in one class, which are 10^9 to one.
const LOG_ODDS: f64 = 21.4;

type Class = (&'static str, fn(place: f64, negative: bool) -> bool);

const CLASSES: [Class; 9] = [
    ("in all", |_, _| true),
    ("that are positive", |_, negative| !negative),
    ("that are negative", |_, negative| negative),
    ("nearer to their smaller neighbour", |place, _| place < 0.5),
    ("nearer to their larger neighbour", |place, _| place >= 0.5),
    ("in the first quarter between their neighbours", |place, _| place < 0.25),
    ("in the second quarter between their neighbours", |place, _| (0.25..0.5).contains(&place)),
    ("in the third quarter between their neighbours", |place, _| (0.5..0.75).contains(&place)),
    ("in the last quarter between their neighbours", |place, _| place >= 0.75),
];

#[derive(Clone, Copy, Default)]
struct Count {
    elements: f64,
    went_up: f64,
    expected: f64,
    variance: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Roundings([Count; CLASSES.len()]);

fn floor(x: f64) -> f64 {
    FORMAT.round((x / FORMAT.ulp(x)).floor() * FORMAT.ulp(x))
}

fn ceiling(x: f64) -> f64 {
    -floor(-x)
}

impl Roundings {
    /// Counts how `scaled` was rounded to `got`, and gives the interval of each element's neighbours.
    pub fn add(&mut self, scaled: &Tile, got: &Tile) -> Tile {
        for (i, &got) in got.values().iter().enumerate() {
            let (ball, size) = (scaled.at(i), scaled.at(i).value.abs());
            let (below, above) = (floor(size), ceiling(size));
            if ball.radius == 0.0 && below < above {
                let place = (size - below) / (above - below);
                for (count, _) in
                    self.0.iter_mut().zip(CLASSES).filter(|(_, (_, holds))| holds(place, ball.value < 0.0))
                {
                    count.elements += 1.0;
                    count.went_up += f64::from(got.abs() == above);
                    count.expected += place;
                    count.variance += place * (1.0 - place);
                }
            }
        }
        scaled.map(|ball| {
            Ball::spanning(floor(ball.value - ball.radius), ceiling(ball.value + ball.radius))
                .undefined_if(!ball.is_defined())
        })
    }

    pub fn merge(mut self, other: Self) -> Self {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            mine.elements += theirs.elements;
            mine.went_up += theirs.went_up;
            mine.expected += theirs.expected;
            mine.variance += theirs.variance;
        }
        self
    }

    /// The largest share of its limit that a class's excess reaches, and that class in words.
    pub fn worst(&self) -> (f64, String) {
        let share = |count: &Count| {
            // Bernstein's inequality, which also holds for a handful of elements.
            let chance = LOG_ODDS / 3.0 + (LOG_ODDS * LOG_ODDS / 9.0 + 2.0 * LOG_ODDS * count.variance).sqrt();
            (count.went_up - count.expected).abs() / (chance + count.elements * RESOLUTION)
        };
        let (count, (class, _)) =
            self.0.iter().zip(CLASSES).max_by(|a, b| share(a.0).total_cmp(&share(b.0))).expect("there are classes");
        let Count { elements, went_up, expected, .. } = count;
        let words = format!(
            "the rounding is not stochastic\nof {elements} elements {class}, {went_up} went away from zero, where about {expected:.0} should"
        );
        (share(count), words)
    }
}
