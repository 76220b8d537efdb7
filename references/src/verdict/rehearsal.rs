//! A trial pass of a reference, which leaves the candidate's verdict untouched.

use super::capture::Capture;
use super::comparison::{CandidateOutputs, Comparison};
use super::outcome::OutputVerdict;
use super::output::Output;
use crate::budget::Ball;
use crate::{Candidate, Invalid, TensorSpec, Tensors};

/// The verdict on each output that the reference judged, under the reference's own name for it.
pub(crate) struct Rehearsal {
    pub outputs: Vec<(OutputVerdict, Vec<Ball>)>,
    /// An output was also judged by its spread and bias, which its balls do not tell.
    pub has_statistics: bool,
}

impl Rehearsal {
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(|(verdict, _)| verdict.fault.is_none())
    }
}

impl Comparison<'_> {
    /// Hands `rehearse` a comparison of one candidate, which gives no verdict.
    pub(crate) fn of(
        specs: &[TensorSpec],
        inputs: &Tensors,
        candidate: &Candidate,
        rehearse: impl FnOnce(&Comparison),
    ) -> Result<(), Invalid> {
        CandidateOutputs::new(specs, inputs, candidate, false).map(|entry| rehearse(&Comparison::new(vec![&entry])))
    }

    /// For a comparison from [`Self::per_candidate`]. The result has no balls.
    pub(crate) fn rehearse(&self, reference: impl FnOnce(&Comparison)) -> Rehearsal {
        self.rehearse_capturing(Capture::Nothing, reference)
    }

    /// [`Self::rehearse`], which also keeps what the reference expects of each element.
    pub(crate) fn rehearse_with_balls(&self, reference: impl FnOnce(&Comparison)) -> Rehearsal {
        self.rehearse_capturing(Capture::Balls, reference)
    }

    fn rehearse_capturing(&self, capture: Capture, reference: impl FnOnce(&Comparison)) -> Rehearsal {
        let entry = self.only();
        let own_name = |outer: &'static str| match self.names {
            [] => Some(outer),
            names => names.iter().find(|(_, name)| *name == outer).map(|(own, _)| *own),
        };
        let copy = |output: &Output| {
            let mut copy = Output { capture, ..output.clone() };
            copy.spec.name = own_name(output.spec.name)?;
            Some(copy)
        };
        let copy = CandidateOutputs::of(entry.precision.clone(), entry.outputs.iter().filter_map(copy).collect());
        reference(&Comparison::new(vec![&copy]).muting(self.muted));
        // A layer's stage also sees the outputs of earlier stages, which are its inputs and which it does not judge.
        let judged = copy.outputs.iter().zip(&copy.tallies).filter(|(_, tally)| tally.lock().has_compared());
        let result = |(output, tally): (&Output, &super::tally::SharedTally)| {
            let mut tally = tally.lock();
            (tally.verdict(output), tally.captured.take_balls())
        };
        let has_statistics = copy.tallies.iter().any(|tally| tally.lock().statistics().is_some());
        Rehearsal { outputs: judged.map(result).collect(), has_statistics }
    }
}
