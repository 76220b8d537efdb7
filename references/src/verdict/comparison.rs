//! Where a reference writes what it expects, and every candidate is marked against it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::compare::{Expected, ValueOrigin, compare};
use super::inspect::Capture;
use super::tally::Tally;
use super::{Candidate, Slack, Verdict, quick};
use crate::budget::{Ball, Draws, Noisy, NoisyTile, Sketch, TILE, Tile, spans};
use crate::{Dtype, Invalid, Precision, Role, Tensor, TensorSpec, Tensors};

/// One candidate under judgement.
pub(super) struct CandidateOutputs {
    pub precision: Precision,
    pub outputs: Vec<Output>,
}

/// One returned tensor under judgement.
pub(super) struct Output {
    pub spec: TensorSpec,
    /// In the order that the reference walks it.
    pub tensor: Tensor,
    /// What the buffer held before the call, for an output that updates an input in place.
    pub before: Option<Tensor>,
    pub slack: Slack,
    pub capture: Capture,
    tally: Mutex<Tally>,
}

impl Output {
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn check_inputs(specs: &[TensorSpec], inputs: &Tensors) -> Result<(), Invalid> {
    specs.iter().filter(|spec| spec.role == Role::In).try_for_each(|spec| match inputs.get(spec.name) {
        Some(tensor) => check_shape(spec, tensor),
        None if spec.optional => Ok(()),
        None => Err(Invalid(format!("the input `{}` is missing", spec.name))),
    })
}

/// Leading dimensions may be grouped in any way, as long as the elements fall in the same places.
fn check_shape(spec: &TensorSpec, tensor: &Tensor) -> Result<(), Invalid> {
    let is_line = spec.shape.iter().filter(|&&size| size != 1).count() <= 1;
    let end = |shape: &[usize]| if spec.transposed { shape.first().copied() } else { shape.last().copied() };
    if tensor.len() == spec.elements() && (is_line || end(tensor.shape()) == end(&spec.shape)) {
        return Ok(());
    }
    Err(Invalid(format!("`{}` has shape {:?}, where {:?} is needed", spec.name, tensor.shape(), spec.shape)))
}

impl CandidateOutputs {
    /// `fast_math` is whether the problem itself allows that.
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
                tally: Mutex::default(),
            });
        }
        let mut precision = candidate.precision.clone();
        precision.fast_math |= fast_math;
        Ok(Self { precision, outputs })
    }

    pub fn verdict(self) -> Verdict {
        Verdict { outputs: self.outputs.iter().map(|output| output.tally().verdict(output)).collect(), grade: None }
    }

    fn output(&self, name: &str) -> Option<&Output> {
        self.outputs.iter().find(|output| output.spec.name == name)
    }
}

/// The candidates that one pass of a reference judges. It must mark each element exactly once.
pub struct Comparison<'a> {
    entries: Vec<&'a CandidateOutputs>,
    /// The reference's name for a tensor, and the candidates', where they differ.
    names: &'a [(&'static str, &'static str)],
}

impl<'a> Comparison<'a> {
    pub(super) fn new(entries: Vec<&'a CandidateOutputs>) -> Self {
        Self { entries, names: &[] }
    }

    /// The sheet for a stage of a layer, which sees the named outputs alone.
    pub(crate) fn renamed(&self, names: &'a [(&'static str, &'static str)]) -> Self {
        Self { entries: self.entries.clone(), names }
    }

    pub(super) fn output(&self, entry: &'a CandidateOutputs, name: &str) -> Option<&'a Output> {
        entry.output(if self.names.is_empty() { name } else { self.names.iter().find(|(own, _)| *own == name)?.1 })
    }

    /// Equal for all candidates on a sheet.
    pub fn fast_math(&self) -> bool {
        self.entries[0].precision.fast_math
    }

    /// Equal for all candidates on a sheet.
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

    /// A sheet for each candidate, for expectations that depend on its outputs or its arch.
    pub fn per_candidate(&self) -> impl Iterator<Item = Comparison<'a>> {
        self.entries.iter().map(|&entry| Self { entries: vec![entry], names: self.names })
    }

    /// What the candidate returned, on a sheet from [`Self::per_candidate`]. A transposed output comes turned back.
    pub fn returned(&self, name: &str) -> Option<&'a Tensor> {
        self.output(self.only(), name).map(|output| &output.tensor)
    }

    /// The candidate's precision, on a sheet from [`Self::per_candidate`].
    pub fn precision(&self) -> &'a Precision {
        &self.only().precision
    }

    pub(super) fn only(&self) -> &'a CandidateOutputs {
        assert_eq!(self.entries.len(), 1, "ask a sheet from `per_candidate` about one candidate");
        self.entries[0]
    }

    /// A marker for the named outputs, which all expect the same values. Make one per thread.
    pub fn checker(&self, names: &[&str]) -> Checker<'a> {
        let outputs = self.entries.iter().flat_map(|entry| names.iter().filter_map(|name| self.output(entry, name)));
        Checker { parts: outputs.map(|output| (output, output.tally().part())).collect() }
    }

    /// Marks a whole output that is small enough for one thread.
    pub fn expect(&self, name: &str, len: usize, expected: impl Fn(usize) -> Ball) {
        let mut checker = self.checker(&[name]);
        if !checker.is_idle() {
            spans(0..len).for_each(|(start, len)| checker.expect(start, &Tile::from_fn(len, |i| expected(start + i))));
        }
    }
}

/// Marks runs of elements, addressed by flat index. Its marks reach the sheet when it is dropped.
pub struct Checker<'a> {
    pub(super) parts: Vec<(&'a Output, Tally)>,
}

impl Checker<'_> {
    /// No candidate holds these outputs.
    pub fn is_idle(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn expect(&mut self, start: usize, balls: &Tile) {
        self.compare(start, &Expected { balls, noise: None, origin: ValueOrigin::Computed });
    }

    /// [`Self::expect`], with no call of `balls` if the sketch settles every element.
    pub fn expect_sketched(&mut self, start: usize, sketch: Option<Sketch>, balls: impl FnOnce() -> Tile) {
        let settle = |sketch: &Sketch| {
            let squares = self.parts.iter().map(|(output, tally)| quick::sketched(output, tally, start, sketch));
            squares.collect::<Option<Vec<_>>>()
        };
        let (Some(sketch), Some(squares)) = (&sketch, sketch.as_ref().and_then(settle)) else {
            return self.expect(start, &balls());
        };
        let values = sketch.balls.values();
        self.parts.iter_mut().zip(squares).for_each(|((_, tally), squares)| tally.count_plain(values, squares));
    }

    /// With `signed_zeros`, the recipe fixes every bit: where the radius is zero, so is the sign of a zero.
    pub fn expect_cast(&mut self, start: usize, balls: &Tile, signed_zeros: bool) {
        self.compare(
            start,
            &Expected {
                balls,
                noise: None,
                origin: if signed_zeros { ValueOrigin::Cast } else { ValueOrigin::Computed },
            },
        );
    }

    /// For values that are moved, and not cast.
    pub fn expect_copy(&mut self, start: usize, balls: &Tile) {
        self.compare(start, &Expected { balls, noise: None, origin: ValueOrigin::Copied });
    }

    /// Also enters the elements into the spread and the bias of their tensor.
    pub fn expect_noisy(&mut self, start: usize, expected: &[Noisy]) {
        for (first, len) in spans(0..expected.len()) {
            self.expect_noisy_tile(start + first, &NoisyTile::of(&expected[first..first + len]));
        }
    }

    pub fn expect_noisy_tile(&mut self, start: usize, NoisyTile { balls, noise }: &NoisyTile) {
        self.compare(start, &Expected { balls, noise: Some(noise), origin: ValueOrigin::Computed });
    }

    /// For a reference that knows the values, and knows that each radius lies between two `bounds`: the places whose
    /// radius it must work out. For the others, [`Self::expect`] gives the same figures with the inner bound.
    pub fn open_places(&self, start: usize, bounds: [&Tile; 2]) -> Vec<usize> {
        let open = &mut [false; TILE][..bounds[0].len()];
        self.parts.iter().for_each(|(output, tally)| quick::flag_open(output, tally, start, bounds, open));
        (0..open.len()).filter(|&i| open[i]).collect()
    }

    /// [`Self::expect_noisy`] for noise from narrow weights, where these elements share the `draws`.
    /// Knowing that, the limit on the spread can be as tight as chance allows.
    pub fn expect_drawn(&mut self, start: usize, expected: &[Noisy], draws: Draws) {
        self.parts.iter_mut().for_each(|(_, tally)| tally.begin_draws(draws, expected.len()));
        self.expect_noisy(start, expected);
    }

    /// Enters a rule that is no interval, by the share of its limit that was reached. Above 1 it fails with `why`.
    pub fn measure(&mut self, share: f64, why: &str) {
        self.parts.iter_mut().for_each(|(_, tally)| tally.measure(share, why));
    }

    fn compare(&mut self, start: usize, expected: &Expected) {
        self.parts.iter_mut().for_each(|(output, tally)| compare(output, start, expected, tally));
    }
}

impl Drop for Checker<'_> {
    fn drop(&mut self) {
        for (output, tally) in self.parts.drain(..) {
            output.tally().merge(tally);
        }
    }
}
