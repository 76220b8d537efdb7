//! Grades a failure: looks for a few further roundings under which the kernel would pass.
//!
//! Allowing an error anywhere would explain most small faults too. So a rounding is first really applied, and counts
//! only if the kernel's errors are the very ones that it causes. Roundings whose errors cannot be predicted come last,
//! and count only if the kernel's errors have their size and look random.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use super::Checked;
use super::batch::{BATCH, Places};
use super::comparison::compare_allowing;
use super::evaluation::{Detail, Evaluation, Reading};
use super::further::{Further, explanation};
use super::graph::{Function, Node, Primitive};
use super::plan::{allowed_rounding, can_be_rounded};
use super::statistics::Figures;
use crate::verdict::{Comparison, Statistics, judge_outputs};
use crate::{Candidate, Dtype, Tensor, TensorSpec, Tensors, Verdict};

/// The search stops after this much work, in the unit of [`Checked::cost`], which is some seconds. It is counted and
/// not timed, so that the grade is the same on every machine.
const EFFORT: usize = 1 << 30;
/// A built-in op gets this part of it, because one fault may fail hundreds of its cases.
const BUILT_IN_DISCOUNT: usize = 4;
const TRIALS: Range<usize> = 8..500;
/// Working out the values alone costs about this part of a whole trial.
const VALUES_PER_TRIAL: usize = 4;
/// The batches of each output on which candidates are compared.
const COMPARED_BATCHES: usize = 64;
/// The most roundings that are added one by one.
const MOST_ADDED: usize = 5;
/// A rounding is kept if it brings the misfit down to this part.
const PROGRESS: f64 = 0.97;
/// One that brings it down to this part is surely the kernel's, even if it does not explain everything.
const EVIDENT: f64 = 0.8;
/// How many times the errors of a formula in f32 may grow when it is rearranged. The least 16-bit rounding is 8,192 times.
const REARRANGED: f64 = 8.0;
/// Errors that cannot be predicted explain a kernel's only if those reach this part of their size.
const LEAST_SPREAD: f64 = 0.6;
/// They must also not lean one way by more than chance allows, which is this part of their size and this many of the
/// imagined kernels' standard deviations. A wrong factor leans by nearly all of its size.
const BIAS_MARGIN: f64 = 0.15;
const BIAS_DEVIATIONS: f64 = 2.5;
/// With few rows chance allows nearly anything, and the graver grade is then the safer one.
const MOST_BIAS: f64 = 0.35;

/// Further roundings under which a kernel passes.
pub(crate) struct Explanation {
    pub further: Vec<Further>,
    /// It starts with "passes if", or ends in a clause that does.
    pub text: String,
}

impl Checked {
    /// Explains a verdict that failed, if that can be done. `verdict` and `specs` have the formula's outputs.
    pub(crate) fn explain(
        &self,
        inputs: &Tensors,
        specs: &[TensorSpec],
        candidate: &Candidate,
        verdict: &Verdict,
    ) -> Option<Explanation> {
        if verdict.has_wrong_special_values() {
            return None;
        }
        let effort = Cell::new(
            (EFFORT / if self.given.precision.is_some() { BUILT_IN_DISCOUNT } else { 1 } / self.cost())
                .clamp(TRIALS.start, TRIALS.end)
                * VALUES_PER_TRIAL,
        );
        let mut search =
            Search { formula: self, inputs, specs, candidate, failed: verdict, effort, compared: Vec::new() };
        search.choose_compared();
        search.run().map(|further| Explanation { text: explanation(&further, &self.formula), further })
    }
}

struct Search<'a> {
    formula: &'a Checked,
    inputs: &'a Tensors,
    specs: &'a [TensorSpec],
    candidate: &'a Candidate<'a>,
    failed: &'a Verdict,
    /// What is left, in evaluations of the values alone.
    effort: Cell<usize>,
    compared: Vec<Compared>,
}

/// A batch of an output that failed.
struct Compared {
    output: usize,
    run: Range<usize>,
    /// The RMS error that the formula allows each element.
    rms: Vec<f64>,
}

impl Search<'_> {
    fn run(&self) -> Option<Vec<Further>> {
        let (applied, misfit) = (self.applied_roundings(), self.misfit(&[])?);
        let as_a_whole = self.whole_habits();
        let closer = |set: &&Vec<Further>| self.misfit(set).is_some_and(|own| own < PROGRESS * misfit);
        let habit = as_a_whole.iter().filter(closer).find(|set| self.passes(set)).cloned();
        let evident = match habit.map_or_else(|| self.added_one_by_one(&applied, misfit), Ok) {
            Ok(found) => return Some(self.pruned(found)),
            Err(evident) => evident,
        };
        let narrow_throughout = self.narrow_types().into_iter().find_map(|dtype| self.thinned(&applied, dtype, misfit));
        // Rounding an input that the kernel did not round adds noise of its own, which would pass for the kernel's.
        let inputs_fit = |habit: &&Vec<Further>| {
            let rounded: Vec<_> = habit.iter().copied().filter(|it| matches!(it, Further::Rounded { .. })).collect();
            rounded.is_empty() || self.misfit(&rounded).is_some_and(|own| own <= misfit)
        };
        let unpredicted = || {
            let habits = as_a_whole.iter().filter(inputs_fit).map(|habit| vec![habit.clone()]);
            // Noise must explain what the evident roundings leave. Otherwise it would stand in for them, and hide a bug.
            let beside_evident =
                |sizes: Vec<Vec<Further>>| sizes.iter().map(|size| [&evident[..], size].concat()).collect();
            let noises = if self.leans_one_way(&evident) { Vec::new() } else { self.unpredictable_roundings() };
            habits.chain(noises.into_iter().map(beside_evident)).find_map(|sizes| self.smallest_as_noise(sizes))
        };
        let is_all_f32 =
            self.nodes().iter().all(|node| allowed_rounding(node).is_none()) && self.formula.formula.operands.is_none();
        let rearranged = Some(vec![Further::Rearranged])
            .filter(|set| is_all_f32 && self.failed.share() <= REARRANGED && self.passes(set));
        narrow_throughout.map(|found| self.pruned(found)).or(rearranged).or_else(unpredicted)
    }

    /// Adds the rounding that brings the formula closest to the kernel, until the kernel passes. If it never does, the
    /// error holds the roundings that the kernel evidently makes.
    fn added_one_by_one(&self, candidates: &[Further], mut misfit: f64) -> Result<Vec<Further>, Vec<Further>> {
        let (mut chosen, mut evident) = (Vec::new(), Vec::new());
        while chosen.len() < MOST_ADDED {
            // A large formula cannot try them all, and leaves some effort for the rest of the search.
            let others = candidates.iter().filter(|it| !chosen.contains(*it)).take(self.effort.get() / 4);
            let with = |&further: &Further| Some((self.misfit(&[&chosen[..], &[further]].concat())?, further));
            let closest = others.filter_map(with).min_by(|a, b| a.0.total_cmp(&b.0));
            let Some((least, best)) = closest.filter(|it| it.0 < PROGRESS * misfit) else { break };
            evident.extend((least < EVIDENT * misfit).then_some(best));
            misfit = least;
            chosen.push(best);
            if self.passes(&chosen) {
                return Ok(chosen);
            }
        }
        Err(evident)
    }

    /// Starts with every step rounded to `dtype`, and drops each rounding without which the formula fits no worse.
    fn thinned(&self, candidates: &[Further], dtype: Dtype, unrounded: f64) -> Option<Vec<Further>> {
        let of_dtype = |further: &&Further| matches!(further, Further::Rounded { dtype: own, .. } if *own == dtype);
        let mut chosen: Vec<_> = candidates.iter().filter(of_dtype).copied().collect();
        let mut misfit = self.misfit(&chosen)?;
        for further in [chosen.clone(), chosen.clone()].concat() {
            let without: Vec<_> = chosen.iter().copied().filter(|&other| other != further).collect();
            if let Some(own) =
                (without.len() < chosen.len()).then(|| self.misfit(&without)).flatten().filter(|&own| own <= misfit)
            {
                (chosen, misfit) = (without, own);
            }
        }
        (misfit < unrounded / 2.0 && self.passes(&chosen)).then_some(chosen)
    }

    fn pruned(&self, mut found: Vec<Further>) -> Vec<Further> {
        for further in found.clone() {
            let without: Vec<_> = found.iter().copied().filter(|&other| other != further).collect();
            if !without.is_empty() && !matches!(further, Further::Tf32 { .. }) && self.passes(&without) {
                found = without;
            }
        }
        found
    }

    fn nodes(&self) -> &[Node] {
        &self.formula.formula.nodes
    }

    /// The sources of the nodes that are such, the last first.
    fn sources(&self, is_such: impl Fn(&Node) -> bool) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        self.nodes()
            .iter()
            .rev()
            .filter(|node| is_such(node))
            .filter_map(|node| node.source)
            .filter(|&it| seen.insert(it))
            .collect()
    }

    fn narrow_types(&self) -> Vec<Dtype> {
        match self.formula.formula.operands {
            Some(Dtype::Bf16) => vec![Dtype::Bf16],
            Some(_) => vec![Dtype::F16, Dtype::Bf16],
            None => vec![Dtype::Bf16, Dtype::F16],
        }
    }

    /// The sources whose results would lose bits in `dtype`.
    fn wider_than(&self, dtype: Dtype) -> Vec<usize> {
        let fraction_bits = |dtype: Dtype| dtype.format().map_or(u32::MAX, |format| format.fraction_bits());
        let mut sources = self.sources(|node| can_be_rounded(node) && fraction_bits(node.dtype) > fraction_bits(dtype));
        sources.retain(|source| !self.formula.given.inner_sums.contains(source));
        sources
    }

    /// Choices that a kernel makes once for all of its steps.
    fn whole_habits(&self) -> Vec<Vec<Further>> {
        let has = |is_such: &dyn Fn(&Primitive) -> bool| self.nodes().iter().any(|node| is_such(&node.op));
        let products = self.sources(|node| matches!(node.op, Primitive::Product { fp8: false, .. }));
        let in_f32 = self.formula.formula.operands.is_none();
        let tf32 =
            |truncated| products.iter().filter(|_| in_f32).map(|&source| Further::Tf32 { source, truncated }).collect();
        let casts = self.sources(|node| allowed_rounding(node).is_some());
        let habits = [
            tf32(false),
            tf32(true),
            vec![Further::TruncatedOutputs],
            casts.into_iter().map(|source| Further::Truncated { source }).collect(),
            has(&|op| matches!(op, Primitive::Product { fp8: true, .. }))
                .then_some(Further::FastAccumulation)
                .into_iter()
                .collect(),
            has(&|op| matches!(op, Primitive::Map(Function::Tanh | Function::Sigmoid)))
                .then_some(Further::FastMath)
                .into_iter()
                .collect(),
        ];
        let narrower = self.narrow_types().into_iter().filter(|&dtype| Some(dtype) != self.formula.formula.operands);
        let habits = habits.into_iter().chain(narrower.map(|dtype| self.whole_kernel_in(dtype)));
        habits.filter(|habit: &Vec<_>| !habit.is_empty()).collect()
    }

    /// A kernel that was written for a narrower type, and is given converted inputs.
    fn whole_kernel_in(&self, dtype: Dtype) -> Vec<Further> {
        let inputs = self.sources(|node| matches!(node.op, Primitive::Input(_)));
        let results = self.formula.formula.outputs.iter().filter_map(|output| self.origin(output.node));
        let stored = self.sources(|node| allowed_rounding(node).is_some());
        let computed: Vec<_> = results.chain(stored).chain(self.operand_sources()).collect();
        let rounding = |source: usize| match () {
            () if inputs.contains(&source) => Some(Further::Rounded { source, dtype }),
            () => computed.contains(&source).then_some(Further::RoundedScaled { source, dtype }),
        };
        self.wider_than(dtype).into_iter().filter_map(rounding).collect()
    }

    fn applied_roundings(&self) -> Vec<Further> {
        let rounded = |dtype| self.wider_than(dtype).into_iter().map(move |source| Further::Rounded { source, dtype });
        let truncated = self
            .sources(|node| allowed_rounding(node).is_some())
            .into_iter()
            .map(|source| Further::Truncated { source });
        let to_fp8 =
            self.operand_sources().into_iter().map(|source| Further::Rounded { source, dtype: Dtype::E4m3Ocp });
        self.narrow_types().into_iter().flat_map(rounded).chain(truncated).chain(to_fp8).collect()
    }

    /// The source of the step that computed a node's values, behind any views.
    fn origin(&self, node: usize) -> Option<usize> {
        let mut node = &self.nodes()[node];
        while matches!(node.op, Primitive::View { .. }) {
            node = &self.nodes()[node.args[0]];
        }
        node.source.filter(|_| node.passed_on().is_none() && node.dtype.bits() > 8)
    }

    /// The sources of the computed operands of matrix products.
    fn operand_sources(&self) -> Vec<usize> {
        let products = self.nodes().iter().filter(|node| matches!(node.op, Primitive::Product { .. }));
        products
            .flat_map(|node| &node.args)
            .filter_map(|&arg| self.origin(arg))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Each comes in one or more sizes, the smallest first.
    fn unpredictable_roundings(&self) -> Vec<Vec<Vec<Further>>> {
        /// A matrix core adds at least this many products before its total can be stored.
        const LEAST_STEP: usize = 8;
        let Some(dtype) = self.formula.formula.operands else { return Vec::new() };
        let most_stores = |node: &Node| match node.op {
            Primitive::Sum { length } => length,
            Primitive::Product { length, .. } => length / LEAST_STEP,
            Primitive::ScatterAdd => LEAST_STEP,
            _ => 0,
        };
        let totals = self.sources(|node| most_stores(node) > 1).into_iter().map(|source| {
            let most =
                self.nodes().iter().filter(|node| node.source == Some(source)).map(most_stores).max().unwrap_or(0);
            let sizes = (1..=most.next_power_of_two().ilog2()).map(|power| 1 << power);
            sizes.map(|times| vec![Further::NarrowTotal { source, dtype, times, may_lean: false }]).collect()
        });
        let scaled = |sources: Vec<usize>, dtype| {
            sources.into_iter().map(move |source| vec![vec![Further::RoundedScaled { source, dtype }]])
        };
        let operands = scaled(if dtype == Dtype::F16 { self.operand_sources() } else { Vec::new() }, Dtype::Bf16);
        // A result of a product that is rounded again, or a state that is rounded in every round of a loop.
        let repeats =
            |source: Option<usize>| self.nodes().iter().filter(|node| node.source == source).nth(LEAST_STEP).is_some();
        let mut steps = self.sources(|node| matches!(node.op, Primitive::Product { .. }));
        steps.extend(self.wider_than(dtype).into_iter().filter(|&source| repeats(Some(source))));
        totals.chain(scaled(steps, dtype)).chain(operands).collect()
    }

    /// The smallest of these under which the kernel passes, if its errors look like that noise.
    fn smallest_as_noise(&self, sizes: Vec<Vec<Further>>) -> Option<Vec<Further>> {
        let mut found = (sizes.len() - 1, self.trial(sizes.last()?)?);
        // A bisection: those from `least` on may pass.
        let mut least = 0;
        while least < found.0 {
            let middle = (least + found.0) / 2;
            match self.trial(&sizes[middle]) {
                Some(figures) => found = (middle, figures),
                None => least = middle + 1,
            }
        }
        let looks_like_noise = |figures: &Option<Figures>| {
            figures.is_some_and(|Figures { statistics: Statistics { spread, bias, .. }, bias_deviation }| {
                spread >= LEAST_SPREAD
                    && bias.abs() <= spread * (BIAS_MARGIN + BIAS_DEVIATIONS * bias_deviation).min(MOST_BIAS)
            })
        };
        // The bounds of these two are hardware limits, which real errors stay far below.
        let is_exempt = matches!(sizes[found.0][..], [Further::FastAccumulation | Further::FastMath]);
        (is_exempt || found.1.iter().all(looks_like_noise)).then(|| sizes[found.0].clone())
    }

    fn spend(&self, effort: usize) -> Option<()> {
        self.effort.get().checked_sub(effort).map(|left| self.effort.set(left))
    }

    fn passes(&self, further: &[Further]) -> bool {
        self.trial(further).is_some()
    }

    /// If the kernel passes once `further` is allowed, the figures of the outputs that had failed.
    fn trial(&self, further: &[Further]) -> Option<Vec<Option<Figures>>> {
        self.spend(VALUES_PER_TRIAL)?;
        let mut figures = Vec::new();
        let compare =
            |comparison: &Comparison| figures = compare_allowing(self.formula, self.inputs, comparison, further);
        let mut slack = self.candidate.slack.clone();
        if further == [Further::Rearranged] {
            self.specs.iter().for_each(|spec| slack.entry(spec.name).or_default().widen *= REARRANGED);
        }
        let verdict = judge_outputs(self.specs, &Candidate { slack, ..*self.candidate }, None, compare).ok()?;
        let says_something = verdict
            .outputs
            .iter()
            .zip(&self.failed.outputs)
            .all(|(now, before)| before.fault.is_none() || (!now.vacuous && now.undefined <= before.undefined));
        let of_failed =
            self.formula.formula.outputs.iter().zip(figures).filter(|(output, _)| self.has_failed(&output.name));
        (verdict.passed() && says_something).then(|| of_failed.map(|(_, figures)| figures).collect())
    }

    fn has_failed(&self, name: &str) -> bool {
        self.failed.outputs.iter().any(|output| output.name == name && output.fault.is_some())
    }

    fn evaluated<T>(&self, further: &[Further], detail: Detail, read: impl FnOnce(&Evaluation) -> T) -> T {
        let outputs = self.candidate.outputs;
        let plan = self.formula.plan(self.candidate.precision, further, |name| outputs.get(name).map(Tensor::dtype));
        read(&Evaluation::new(&plan, [self.inputs, outputs], Reading::Fused, detail))
    }

    fn choose_compared(&mut self) {
        let outputs =
            self.formula.formula.outputs.iter().enumerate().filter(|(_, output)| self.has_failed(&output.name));
        let runs = outputs.flat_map(|(index, output)| {
            let len = self.candidate.outputs[&output.name].len();
            // An odd stride does not keep to the same columns.
            let stride = (len.div_ceil(BATCH) / COMPARED_BATCHES) | 1;
            (0..len).step_by(stride * BATCH).map(move |start| (index, start..len.min(start + BATCH)))
        });
        self.compared = self.evaluated(&[], Detail::Samples, |evaluation| {
            let compared = |(output, run): (usize, Range<usize>)| {
                let batch =
                    evaluation.read(evaluation.plan.outputs[output], &Places::Run(run.clone()), Detail::Samples);
                Compared { output, run, rms: batch.rms().values().to_vec() }
            };
            runs.map(compared).collect()
        });
    }

    /// How far the kernel is from the formula with these roundings applied. It grows only slowly with an element's error,
    /// so that explaining a part of each error shows as progress. `None` once the effort is spent.
    fn misfit(&self, further: &[Further]) -> Option<f64> {
        // Most kernels make either none of the roundings that the formula allows, or all of them.
        let has_choice = self.nodes().iter().any(|node| allowed_rounding(node).is_some());
        let with_all = if has_choice {
            self.misfit_of(&[further, &[Further::AllThatAreAllowed]].concat())?
        } else {
            f64::INFINITY
        };
        Some(self.misfit_of(further)?.min(with_all))
    }

    /// Whether nearly all elements that differ from the formula's differ in one direction, as they do under a wrong
    /// factor. The bias of an output misses a factor that is smaller than the output's own rounding.
    fn leans_one_way(&self, further: &[Further]) -> bool {
        const LEAST_DIFFERING: usize = 32;
        const NEARLY_ALL: f64 = 0.95;
        let mut counts = [0usize; 2];
        self.evaluated(further, Detail::Value, |evaluation| {
            for Compared { output, run, .. } in &self.compared {
                let got = &self.candidate.outputs[&self.formula.formula.outputs[*output].name];
                let batch = evaluation.read(evaluation.plan.outputs[*output], &Places::Run(run.clone()), Detail::Value);
                for (place, &value) in run.clone().zip(batch.balls.values()) {
                    let growth =
                        got.value(place).abs() - got.dtype().format().map_or(value, |it| it.round(value)).abs();
                    counts[usize::from(growth > 0.0)] += usize::from(growth.abs() > 0.0);
                }
            }
        });
        let all = counts[0] + counts[1];
        all >= LEAST_DIFFERING && counts[0].max(counts[1]) as f64 >= NEARLY_ALL * all as f64
    }

    fn misfit_of(&self, further: &[Further]) -> Option<f64> {
        self.spend(1)?;
        Some(self.evaluated(further, Detail::Value, |evaluation| {
            let of_batch = |Compared { output, run, rms }: &Compared| {
                let got = &self.candidate.outputs[&self.formula.formula.outputs[*output].name];
                let batch = evaluation.read(evaluation.plan.outputs[*output], &Places::Run(run.clone()), Detail::Value);
                let of_element = |(i, place): (usize, usize)| {
                    let (value, format) = (batch.balls.at(i).value, got.dtype().format());
                    let step = format.map_or(1.0, |format| format.ulp(value));
                    let error = (got.value(place) - format.map_or(value, |format| format.round(value))).abs();
                    (error / (rms[i] + step / 4.0)).powi(2).ln_1p()
                };
                run.clone().enumerate().map(of_element).filter(|misfit| misfit.is_finite()).sum::<f64>()
            };
            self.compared.iter().map(of_batch).sum()
        }))
    }
}
