//! What the verdict offers to a [device's screening](crate::device): a way to judge one tile on the CPU, and a way to enter
//! the figures of an output that has passed.

use std::sync::PoisonError;

use super::capture::Capture;
use super::comparison::{CandidateOutputs, Comparison};
use super::output::Output;
use super::tally::{ElementCounts, NoiseSums, Statistics, Tally};
use crate::budget::Ball;
use crate::device::{Halt, Screen};
use crate::problem::Window;
use crate::{Role, TensorSpec};

/// Where a candidate's outputs were judged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JudgedOn {
    /// The [name](crate::device::Lender::name) of the device, if it judged them, or those of some stages of a layer.
    pub device: Option<&'static str>,
    /// Why the CPU judged all of them, or a stage's, although they were large enough for the device.
    pub why_on_cpu: Option<Halt>,
}

/// What the CPU finds in one tile.
pub(crate) struct Rejudged {
    /// Each element's exact value, and how far from it a result may be.
    pub balls: Vec<Ball>,
    pub share: f64,
    /// Zero would fail somewhere.
    pub rejects_zero: bool,
    /// The sum of the noisy elements' squared errors, in standard deviations.
    pub squared_deviations: f64,
}

/// The figures of an output in which every element passes.
pub(crate) struct Cleared {
    pub elements: usize,
    pub undefined: usize,
    /// The elements whose reference is not zero, and those for which zero would fail.
    pub nonzero: usize,
    pub reject_zero: usize,
    pub squared_ulps: f64,
    pub share: f64,
    pub noise: NoiseSums,
    /// The spread and the bias of a formula's output, which do not follow from `noise`.
    pub stated: Option<Statistics>,
}

impl Cleared {
    fn tally(&self) -> Tally {
        let (&Self { elements: compared, undefined, nonzero, reject_zero, .. }, mut tally) = (self, Tally::default());
        let counts = ElementCounts { compared, undefined, nonzero, reject_zero, finite_reject_zero: reject_zero };
        tally.count(counts, self.squared_ulps);
        tally.add_drawn_noise(self.noise);
        (tally.share, tally.stated) = (self.share, self.stated);
        tally
    }

    /// Whether the spread and the bias each stay below this part of their limit.
    pub fn has_statistics_below(&self, share: f64) -> bool {
        let are_below = |it: Statistics| it.spread < share * it.spread_limit && it.bias.abs() < share * it.bias_limit;
        self.tally().statistics().is_none_or(are_below)
    }
}

impl Comparison<'_> {
    /// Has `screen` try each candidate, if there is a device and it takes this much work. Returns the comparison of those
    /// that are left for the CPU, if any are.
    pub(crate) fn left_by_device(
        &self,
        work: impl FnOnce() -> usize,
        screen: impl Fn(&Comparison, &Screen) -> Result<(), Halt>,
    ) -> Option<Self> {
        let mut rest = self.clone().on(None);
        let Some(device) = self.screen.filter(|device| device.lender.takes(work())) else { return Some(rest) };
        let is_left = |own: &Comparison| {
            if own.precision().second_look {
                return true;
            }
            let halt = screen(own, &device).inspect_err(|halt| device.report(halt)).err();
            let mut judged_on = own.only().judged_on.lock().unwrap_or_else(PoisonError::into_inner);
            judged_on.device = judged_on.device.or(halt.is_none().then(|| device.lender.name()));
            judged_on.why_on_cpu = judged_on.why_on_cpu.take().filter(Halt::casts_doubt).or(halt.clone());
            halt.is_some()
        };
        rest.entries = self.per_candidate().filter(is_left).map(|own| own.only()).collect();
        (!rest.entries.is_empty()).then_some(rest)
    }

    /// Judges one tile of an output, for a comparison from [`Self::per_candidate`]. `reference` sees that tile alone, as an
    /// output of the same name.
    pub(crate) fn rejudge(&self, name: &'static str, tile: Window, reference: impl FnOnce(&Comparison)) -> Rejudged {
        let (whole, _) = self.output(self.only(), name).expect("the device has compared this output");
        let spec = TensorSpec::matrix(name, Role::Out, whole.tensor.dtype(), tile.rows, tile.cols);
        let tensor = tile.of(&whole.tensor, &spec.shape);
        let output = Output { spec, tensor, before: None, slack: whole.slack, capture: Capture::Balls };
        let entry = CandidateOutputs::of(self.precision().clone(), vec![output]);
        reference(&Comparison::new(vec![&entry]));
        let mut tally = entry.tallies[0].lock();
        let (share, rejects_zero, squared_deviations) = (tally.share, tally.rejects_zero(), tally.squared_deviations());
        Rejudged { balls: tally.captured.take_balls(), share, rejects_zero, squared_deviations }
    }

    /// Enters a whole output, for a comparison from [`Self::per_candidate`].
    pub(crate) fn enter_cleared(&self, name: &str, cleared: &Cleared) {
        self.output(self.only(), name).inspect(|(_, tally)| tally.lock().merge(cleared.tally()));
    }
}
