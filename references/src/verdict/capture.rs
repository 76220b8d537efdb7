//! The single elements that `explain` and `audit` ask a pass of the reference to keep.

use super::element::ComparedElement;

/// What a pass of the reference keeps of an output, beyond its figures.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Capture {
    #[default]
    Nothing,
    Worst,
    At(usize),
    /// The exact value of every element.
    Values,
}

#[derive(Default)]
pub(super) struct Captured {
    pub element: Option<ComparedElement>,
    /// Runs of values, each with its start.
    pub values: Vec<(usize, Vec<f64>)>,
}

impl Captured {
    /// `tile` holds consecutive elements from `start` on.
    pub fn note(&mut self, capture: Capture, start: usize, tile: impl Iterator<Item = ComparedElement>) {
        match capture {
            Capture::Nothing => {}
            Capture::Worst => tile.for_each(|element| self.consider(element)),
            Capture::At(index) => tile.filter(|element| element.index == index).for_each(|it| self.consider(it)),
            Capture::Values => {
                let value =
                    |element: ComparedElement| if element.radius.is_finite() { element.expected } else { element.got };
                self.values.push((start, tile.map(value).collect()));
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.element.into_iter().for_each(|element| self.consider(element));
        self.values.extend(other.values);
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
