//! Decides, for each output of a case, whether the tuned reference or the definition judges it.
//!
//! The tuned reference goes first, as a rehearsal. An output that passes there keeps that verdict. One that fails, and
//! depends on a step that a rule lets round, is judged by the definition with that rounding.

use super::compiled::{Case, Compiled, further};
use crate::budget::{Ball, Tile};
use crate::formula::{self, Checked, Fallback, Further, LANES};
use crate::ops::SecondLook;
use crate::verdict::{Comparison, Rehearsal, serial_share};
use crate::{Invalid, Problem, TensorSpec, Tensors};

/// The most memory that the engine may take for one case. A run does not budget for it.
const MOST_BYTES: usize = 2 << 30;

pub(super) type FastPath<'a> = &'a (dyn Fn(&Comparison) + Sync);

pub(crate) fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison, fast_path: FastPath) {
    let tries_orders =
        |own: &Comparison| own.precision().second_look && problem.op.traits().second_look == SecondLook::SerialSums;
    let needs_definition =
        |own: &Comparison| own.precision().no_fast_paths || !own.precision().roundings.is_empty() || tries_orders(own);
    // A layer's stages are ops, and come here by themselves.
    let definition = super::of(problem.op).filter(|definition| definition.stages.is_empty());
    let Some(definition) = definition.filter(|_| comparison.per_candidate().any(|own| needs_definition(&own))) else {
        return fast_path(comparison);
    };
    for own in comparison.per_candidate() {
        let compare_own = || {
            let case = Case::new(definition, problem, inputs, |name| own.returned(name).cloned())?;
            let tuned = own.rehearse_with_balls(fast_path);
            let pass = Pass { case, own: &own, fast_path, tuned };
            Ok::<_, Invalid>((tries_orders(&own) && pass.as_serial_sums()?) || pass.by_definition()?)
        };
        let is_compared = needs_definition(&own)
            && compare_own().unwrap_or_else(|why| {
                own.note(format!("only the tuned reference judged it, with no rounding of any step, because {why}"));
                false
            });
        if !is_compared {
            fast_path(&own);
        }
    }
}

struct Pass<'a> {
    case: Case<'a>,
    own: &'a Comparison<'a>,
    fast_path: FastPath<'a>,
    tuned: Rehearsal,
}

/// The formula of these outputs, if it is not too large.
pub(super) fn compile(case: &Case, outputs: &[&TensorSpec], precision: &crate::Precision) -> Result<Compiled, Invalid> {
    let compiled = case.compile(outputs, precision)?;
    match compiled.formula.peak_bytes() {
        ..=MOST_BYTES => Ok(compiled),
        _ => Err(Invalid(format!("its definition would need more than {} GiB of memory", MOST_BYTES >> 30))),
    }
}

/// Lets the formula fall back on what the tuned reference expects.
pub(super) fn add_fallbacks(formula: &mut Checked, tuned: &Rehearsal, is_trusted: bool) {
    let fallback = |balls: &Vec<Ball>| Fallback { balls: balls.clone(), is_trusted };
    formula.given.fallbacks = tuned.outputs.iter().map(|(verdict, balls)| (verdict.name, fallback(balls))).collect();
}

impl Pass<'_> {
    /// The outputs for the engine, and the quantized one, that failed the tuned reference. With `all`, also the others.
    fn open_outputs(&self, all: bool) -> (Vec<&TensorSpec>, Option<TensorSpec>) {
        let open = self.tuned.outputs.iter().filter(|(verdict, _)| all || verdict.fault.is_some());
        let open: Vec<_> = open.map(|(verdict, _)| verdict.name).collect();
        let judged: Vec<_> = self.case.judged_outputs().filter(|spec| open.contains(&spec.name)).collect();
        // Whatever has no step, such as amax and the scales, belongs to the quantized output.
        let quantized = self.case.quantized_output().filter(|_| open.len() > judged.len());
        (judged, quantized)
    }

    /// Compares the outputs and returns true, unless the definition has nothing to add to the tuned reference.
    fn by_definition(&self) -> Result<bool, Invalid> {
        let (precision, case) = (self.own.precision(), &self.case);
        let (mut judged, mut quantized) = self.open_outputs(precision.no_fast_paths);
        if !precision.no_fast_paths {
            let is_rounded = |spec: &TensorSpec| {
                let Compiled { formula, parts } = case.compile(&[spec], precision).ok()?;
                let sources = precision.roundings.iter().filter_map(|it| further(it, case.problem, &parts)?.source());
                Some(formula.depends_on(spec.name, &sources.collect::<Vec<_>>()))
            };
            judged.retain(|spec| is_rounded(spec) != Some(false));
            quantized = quantized.filter(|spec| is_rounded(spec) != Some(false));
        }
        if judged.is_empty() && quantized.is_none() {
            return Ok(false);
        }
        let formula = (!judged.is_empty()).then(|| compile(case, &judged, precision)).transpose()?;
        let before_cast = quantized.map(|spec| compile(case, &[&spec], precision)).transpose()?;
        let before_cast = before_cast.map(|compiled| compiled.formula.bounds(&case.tensors).remove(0));
        let revise = |start: usize, tuned: Tile| {
            let Some(balls) = &before_cast else { return tuned };
            Tile::from_fn(tuned.len(), |i| match (tuned.at(i), balls[start + i]) {
                (tuned, own) if ![tuned, own].iter().all(|it| it.is_defined() && it.value.is_finite()) => tuned,
                // An exact zero keeps its sign.
                (tuned, own) if tuned.radius == 0.0 && own.radius == 0.0 && tuned.value == own.value => tuned,
                (_, own) if precision.no_fast_paths => own,
                (tuned, own) => tuned.hull(own),
            })
        };
        let muted: Vec<_> = judged.iter().map(|spec| spec.name).collect();
        (self.fast_path)(&self.own.muting(&muted).revising_cast(&revise));
        if let Some(Compiled { mut formula, .. }) = formula {
            add_fallbacks(&mut formula, &self.tuned, !precision.no_fast_paths);
            formula::compare(&formula, &case.tensors, self.own);
        }
        Ok(true)
    }

    /// Compares the outputs and returns true, if they all pass when the sums are taken in one of the usual serial orders.
    /// Each element keeps the radius that the tuned reference gave it, and only its centre moves.
    fn as_serial_sums(&self) -> Result<bool, Invalid> {
        let ((judged, quantized), tensors) = (self.open_outputs(false), &self.case.tensors);
        let outputs: Vec<_> = judged.iter().copied().chain(&quantized).collect();
        let Some(Ok(Compiled { formula, .. })) =
            (!outputs.is_empty()).then(|| compile(&self.case, &outputs, self.own.precision()))
        else {
            return Ok(false);
        };
        let share = self.tuned.outputs.iter().map(|(verdict, _)| verdict.share).fold(0.0, f64::max);
        if share > serial_share(formula.longest_sum()) || self.tuned.has_statistics {
            return Ok(false);
        }
        let (exact, muted) = (formula.values(tensors, &[]), judged.iter().map(|spec| spec.name).collect::<Vec<_>>());
        for lanes in LANES {
            let serial = formula.values(tensors, &[Further::SerialSums { lanes }]);
            let moved = |output: usize, place: usize, ball: Ball| {
                let shift = serial[output][place].value - exact[output][place].value;
                if shift.is_finite() && shift != 0.0 { Ball { value: ball.value + shift, ..ball } } else { ball }
            };
            let revise = |start, tuned: Tile| match quantized {
                Some(_) => Tile::from_fn(tuned.len(), |i| moved(judged.len(), start + i, tuned.at(i))),
                None => tuned,
            };
            let compare = |own: &Comparison| {
                (self.fast_path)(&own.muting(&muted).revising_cast(&revise));
                for (verdict, balls) in &self.tuned.outputs {
                    let Some(output) = muted.iter().position(|&name| name == verdict.name) else { continue };
                    own.expect(verdict.name, balls.len(), |place| moved(output, place, balls[place]));
                }
            };
            if self.own.rehearse(compare).passed() {
                compare(self.own);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
