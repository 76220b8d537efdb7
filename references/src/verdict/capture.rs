//! The single elements that `explain` and `audit` ask a pass of the reference to keep.

use super::element::ComparedElement;
use crate::budget::{Ball, SIGMAS};

/// What a pass of the reference keeps of an output, beyond its figures.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Capture {
    #[default]
    Nothing,
    Worst,
    At(usize),
    /// The exact value of every element, and how far from it a result may be.
    Balls,
}

#[derive(Default)]
pub(super) struct Captured {
    pub element: Option<ComparedElement>,
    /// Runs of balls, each with its start.
    runs: Vec<(usize, Vec<Ball>)>,
}

impl Captured {
    /// `tile` holds consecutive elements from `start` on.
    pub fn note(&mut self, capture: Capture, start: usize, tile: impl Iterator<Item = ComparedElement>) {
        match capture {
            Capture::Nothing => {}
            Capture::Worst => tile.for_each(|element| self.consider(element)),
            Capture::At(index) => tile.filter(|element| element.index == index).for_each(|it| self.consider(it)),
            Capture::Balls => {
                let ball = |it: ComparedElement| Ball { value: it.expected, radius: it.radius + SIGMAS * it.noise };
                self.runs.push((start, tile.map(ball).collect()));
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.element.into_iter().for_each(|element| self.consider(element));
        self.runs.extend(other.runs);
    }

    /// All that [`Capture::Balls`] kept, in order.
    pub fn take_balls(&mut self) -> Vec<Ball> {
        self.runs.sort_by_key(|(start, _)| *start);
        self.runs.drain(..).flat_map(|(_, balls)| balls).collect()
    }

    /// A failure's worst element is the one that its message names. Correctly rounded ones all have a share of 0,
    /// so among those that pass, the error decides.
    fn consider(&mut self, element: ComparedElement) {
        let rank = |it: &ComparedElement| (it.radius.is_finite(), it.share, if it.share > 1.0 { 0.0 } else { it.ulps });
        if self.element.is_none_or(|worst| (rank(&element), worst.index) > (rank(&worst), element.index)) {
            self.element = Some(element);
        }
    }
}
