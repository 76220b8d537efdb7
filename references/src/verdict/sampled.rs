//! What a reference needs in order to work out an output's spread and bias itself, from samples of its error.

use super::candidate::Slack;
use super::checker::Checker;
use super::comparison::Comparison;
use super::element::ComparedElement;
use super::tally::Statistics;

impl Comparison<'_> {
    /// The tolerance that a suite adds to an output, for a comparison from [`Self::per_candidate`].
    pub fn slack(&self, name: &str) -> Slack {
        self.output(self.only(), name).map_or_else(Slack::default, |(output, _)| output.slack)
    }
}

impl Checker<'_> {
    /// Enters the spread and the bias of the whole output.
    pub fn enter_statistics(&mut self, statistics: Statistics) {
        self.parts.iter_mut().for_each(|(_, tally)| tally.stated = Some(statistics));
    }

    /// Puts an element on the map of a fault of spread or bias.
    pub fn note_far(&mut self, index: usize, expected: f64) {
        for (output, tally) in &mut self.parts {
            let got = output.tensor.value(index);
            let step = output.tensor.dtype().format().map_or(1.0, |format| format.ulp(expected));
            let miss = ComparedElement {
                index,
                got,
                expected,
                ulps: (got - expected).abs() / step,
                ..ComparedElement::default()
            };
            tally.far.get_or_insert_default().add(output, &miss);
        }
    }
}
