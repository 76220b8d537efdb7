//! Where a reference states what it expects, and the outputs of every candidate are compared with that.

use std::sync::{Mutex, PoisonError};

use super::candidate::Candidate;
use super::capture::Capture;
use super::checker::Checker;
use super::outcome::Verdict;
use super::output::{Output, check_shape};
use super::screened::JudgedOn;
use super::tally::SharedTally;
use crate::budget::{Ball, Tile, spans};
use crate::device::Screen;
use crate::{Dtype, Invalid, Precision, Role, Tensor, TensorSpec, Tensors};

/// One candidate under judgement.
pub(super) struct CandidateOutputs {
    pub precision: Precision,
    pub outputs: Vec<Output>,
    /// One for each output.
    pub tallies: Vec<SharedTally>,
    notes: Mutex<Vec<String>>,
    pub judged_on: Mutex<JudgedOn>,
}

impl CandidateOutputs {
    /// `fast_math` says whether the problem's own parameters allow approximate instructions.
    pub fn new(
        specs: &[TensorSpec],
        inputs: &Tensors,
        candidate: &Candidate,
        fast_math: bool,
    ) -> Result<Self, Invalid> {
        let mut outputs = Vec::new();
        for spec in specs.iter().filter(|spec| spec.role != Role::In) {
            let Some(tensor) = candidate.outputs.get(spec.name) else { continue };
            check_shape(spec, tensor)?;
            let tensor = tensor.reshaped(&spec.shape);
            let before = if let Role::Updates(input) = spec.role { inputs.get(input) } else { None };
            outputs.push(Output {
                before: before.filter(|it| (it.dtype(), it.len()) == (tensor.dtype(), tensor.len())).cloned(),
                spec: spec.clone(),
                tensor: if spec.transposed { tensor.transposed() } else { tensor },
                slack: candidate.slack.get(spec.name).copied().unwrap_or_default(),
                capture: Capture::Nothing,
            });
        }
        let mut precision = candidate.precision.clone();
        precision.fast_math |= fast_math;
        Ok(Self::of(precision, outputs))
    }

    pub fn of(precision: Precision, outputs: Vec<Output>) -> Self {
        let tallies = outputs.iter().map(|_| SharedTally::default()).collect();
        Self { precision, outputs, tallies, notes: Mutex::default(), judged_on: Mutex::default() }
    }

    pub fn verdict(self) -> Verdict {
        let outputs = self.outputs.iter().zip(&self.tallies).map(|(output, tally)| tally.lock().verdict(output));
        let (outputs, notes) = (outputs.collect(), self.notes.into_inner().unwrap_or_else(PoisonError::into_inner));
        let judged_on = self.judged_on.into_inner().unwrap_or_else(PoisonError::into_inner);
        Verdict { outputs, grade: None, suggestion: None, notes, judged_on }
    }

    fn output(&self, name: &str) -> Option<(&Output, &SharedTally)> {
        self.outputs.iter().zip(&self.tallies).find(|(output, _)| output.spec.name == name)
    }
}

/// The candidates that one pass of a reference judges. The reference must state what it expects of
/// each element exactly once.
#[derive(Clone)]
pub struct Comparison<'a> {
    pub(super) entries: Vec<&'a CandidateOutputs>,
    /// The reference's name for a tensor, and the candidates', where they differ.
    pub(super) names: &'a [(&'static str, &'static str)],
    /// The outputs that another reference judges. What this one expects of them is ignored.
    pub(super) muted: &'a [&'static str],
    before_cast: Option<BeforeCast<'a>>,
    /// What may judge large outputs in the CPU's place.
    pub(super) screen: Option<Screen<'a>>,
}

/// Revises the values that go into a quantized output, given the flat index of the first.
type BeforeCast<'a> = &'a (dyn Fn(usize, Tile) -> Tile + Sync);

impl<'a> Comparison<'a> {
    pub(super) fn new(entries: Vec<&'a CandidateOutputs>) -> Self {
        Self { entries, names: &[], muted: &[], before_cast: None, screen: None }
    }

    pub(super) fn on(self, screen: Option<Screen<'a>>) -> Self {
        Self { screen, ..self }
    }

    /// The comparison for one stage of a layer. It sees only the named outputs, under the stage's names for them.
    pub(crate) fn renamed(&self, names: &'a [(&'static str, &'static str)]) -> Self {
        Self { names, ..self.clone() }
    }

    pub(crate) fn muting(&self, muted: &'a [&'static str]) -> Self {
        Self { muted, ..self.clone() }
    }

    pub(crate) fn revising_cast(&self, before_cast: BeforeCast<'a>) -> Self {
        Self { before_cast: Some(before_cast), ..self.clone() }
    }

    /// What goes into a quantized output from `start` on, given what the tuned reference has worked out.
    #[inline(always)]
    pub(crate) fn before_cast(&self, start: usize, values: Tile) -> Tile {
        match self.before_cast {
            Some(revise) => revise(start, values),
            None => values,
        }
    }

    /// Adds to the candidate's [`Verdict::notes`], for a comparison from [`Self::per_candidate`].
    pub(crate) fn note(&self, text: String) {
        self.only().notes.lock().unwrap_or_else(PoisonError::into_inner).push(text);
    }

    pub(super) fn output(&self, entry: &'a CandidateOutputs, name: &str) -> Option<(&'a Output, &'a SharedTally)> {
        entry.output(if self.names.is_empty() { name } else { self.names.iter().find(|(own, _)| *own == name)?.1 })
    }

    /// All candidates of one comparison have the same value of this.
    pub fn fast_math(&self) -> bool {
        self.entries[0].precision.fast_math
    }

    /// All candidates of one comparison have the same value of this.
    pub fn narrow_intermediate(&self) -> bool {
        self.entries[0].precision.narrow_intermediate
    }

    /// Maps an intermediate to what it may be after a store in `dtype`, where the candidates are allowed one.
    pub fn narrowing(&self, dtype: Dtype) -> impl Fn(Tile) -> Tile + Sync + use<> {
        let format = dtype.format().filter(|_| self.narrow_intermediate());
        move |tile| match format {
            Some(format) => tile.map(|ball| ball.hull(ball.rounded_to(format))),
            None => tile,
        }
    }

    /// A comparison for each candidate, for expectations that depend on its outputs or its arch.
    pub fn per_candidate(&self) -> impl Iterator<Item = Comparison<'a>> {
        self.entries.iter().map(|&entry| Self { entries: vec![entry], ..*self })
    }

    /// What the candidate returned, for a comparison from [`Self::per_candidate`]. An output that holds a transpose
    /// is transposed back.
    pub fn returned(&self, name: &str) -> Option<&'a Tensor> {
        self.output(self.only(), name).map(|(output, _)| &output.tensor)
    }

    /// The candidate's precision, for a comparison from [`Self::per_candidate`].
    pub fn precision(&self) -> &'a Precision {
        &self.only().precision
    }

    pub(super) fn only(&self) -> &'a CandidateOutputs {
        assert_eq!(self.entries.len(), 1, "ask a comparison from `per_candidate` about one candidate");
        self.entries[0]
    }

    /// A checker for the named outputs, which all expect the same values. Make one per thread.
    pub fn checker(&self, names: &[&str]) -> Checker<'a> {
        let names = || names.iter().filter(|name| !self.muted.contains(name));
        let outputs = self.entries.iter().flat_map(|entry| names().filter_map(|name| self.output(entry, name)));
        Checker::new(outputs)
    }

    /// Compares a whole output that is small enough for one thread.
    pub fn expect(&self, name: &str, len: usize, expected: impl Fn(usize) -> Ball) {
        let mut checker = self.checker(&[name]);
        if !checker.is_idle() {
            spans(0..len).for_each(|(start, len)| checker.expect(start, &Tile::from_fn(len, |i| expected(start + i))));
        }
    }
}
