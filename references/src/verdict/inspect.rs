//! The terms behind a verdict. The reference runs again for them, so that an ordinary verdict keeps none.

use super::candidate::Candidate;
use super::capture::Capture;
use super::comparison::{CandidateOutputs, Comparison};
use super::element::ComparedElement;
use super::output::{Output, check_inputs, position};
use super::tally::{SharedTally, Statistics};
use crate::{Invalid, Precision, Problem, TensorSpec, Tensors};

/// Why one output's bound is what it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Inspection {
    pub name: &'static str,
    /// An empty output has none, and nor has one that is undefined throughout.
    pub worst: Option<Terms>,
    pub statistics: Option<Statistics>,
    /// The largest share of its limit that a rule reached which is no interval.
    pub rule_share: Option<f64>,
}

/// The budget of one element.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub index: Vec<usize>,
    pub got: f64,
    pub exact: f64,
    pub radius: f64,
    /// The part of the radius that would go without the arch's matrix cores.
    pub of_matrix_cores: f64,
    /// The part that would then go without approximate instructions.
    pub of_fast_math: f64,
    /// One standard deviation.
    pub noise: f64,
    /// With the noise and the exceptions.
    pub reach: f64,
    /// The output type's step at the exact value, which `ulps` counts in.
    pub step: f64,
    /// Half its step at `got`: the error that rounding alone may give.
    pub rounding: f64,
    pub allowed: [f64; 2],
    pub share: f64,
}

/// A way to compare a candidate's outputs, which can be run again.
pub(crate) struct Reference<'a> {
    pub specs: Vec<TensorSpec>,
    pub inputs: &'a Tensors,
    /// The op's own parameters allow approximate instructions.
    pub fast_math: bool,
    pub has_products: bool,
    pub compare: Box<Compare<'a>>,
}

type Compare<'a> = dyn Fn(&Comparison) -> Result<(), Invalid> + 'a;

impl<'a> Reference<'a> {
    fn of(problem: &'a Problem, inputs: &'a Tensors) -> Result<Self, Invalid> {
        let (specs, fast_math) = (problem.tensors()?, problem.has_flag_on("fast_math"));
        check_inputs(&specs, inputs)?;
        let compare = Box::new(|comparison: &Comparison| problem.op.compare(problem, inputs, comparison));
        Ok(Self { specs, inputs, fast_math, has_products: problem.has_matrix_products(), compare })
    }

    /// One pass. `precision` replaces the candidate's, and `capture` gets each output's position.
    fn run_capturing(
        &self,
        candidate: &Candidate,
        precision: Option<Precision>,
        capture: impl Fn(usize, &Output) -> Capture,
    ) -> Result<CandidateOutputs, Invalid> {
        let mut entry = CandidateOutputs::new(&self.specs, self.inputs, candidate, self.fast_math)?;
        entry.precision = precision.unwrap_or(entry.precision);
        entry.outputs.iter_mut().enumerate().for_each(|(at, output)| output.capture = capture(at, output));
        (self.compare)(&Comparison::new(vec![&entry]))?;
        Ok(entry)
    }
}

/// The budget of each output at its worst element.
pub fn inspect(problem: &Problem, inputs: &Tensors, candidate: &Candidate) -> Result<Vec<Inspection>, Invalid> {
    inspect_outputs(&Reference::of(problem, inputs)?, candidate)
}

pub(crate) fn inspect_outputs(reference: &Reference, candidate: &Candidate) -> Result<Vec<Inspection>, Invalid> {
    let second_look = !reference.run_capturing(candidate, None, |_, _| Capture::Nothing)?.verdict().passed();
    let precision = Precision { second_look, ..candidate.precision.clone() };
    let candidate = &Candidate { precision: &precision, slack: candidate.slack.clone(), ..*candidate };
    let entry = reference.run_capturing(candidate, None, |_, _| Capture::Worst)?;
    let elements =
        |entry: &CandidateOutputs| entry.tallies.iter().map(|tally| tally.lock().captured.element).collect::<Vec<_>>();
    let worst = elements(&entry);
    // What an entitlement adds is what the same element's radius loses without it.
    let under = |precision| {
        let same_element = |at: usize, _: &Output| worst[at].map_or(Capture::Nothing, |it| Capture::At(it.index));
        reference.run_capturing(candidate, Some(precision), same_element).map(|entry| elements(&entry))
    };
    let fast_math = entry.precision.fast_math;
    let bare = |fast_math| Precision { fast_math, matrix_cores: Vec::new(), ..entry.precision.clone() };
    let coreless = if reference.has_products { under(bare(fast_math))? } else { worst.clone() };
    let plain = if fast_math { under(bare(false))? } else { coreless.clone() };

    let inspection = |(at, output): (usize, &Output)| {
        let terms = |element: ComparedElement| {
            let radius = |others: &[Option<ComparedElement>]| others[at].map_or(element.radius, |other| other.radius);
            let coreless = radius(&coreless).min(element.radius);
            Terms {
                index: position(output, element.index),
                got: element.got,
                exact: element.expected,
                radius: element.radius,
                of_matrix_cores: element.radius - coreless,
                of_fast_math: (coreless - radius(&plain)).max(0.0),
                noise: element.noise,
                reach: element.reach,
                step: element.step,
                rounding: element.ulp / 2.0,
                allowed: element.allowed,
                share: element.share,
            }
        };
        let worst = worst[at].filter(|element| element.radius.is_finite()).map(terms);
        let tally = entry.tallies[at].lock();
        Inspection { name: output.spec.name, worst, statistics: tally.statistics(), rule_share: tally.rule_share }
    };
    Ok(entry.outputs.iter().enumerate().map(inspection).collect())
}

/// One output's exact values, in the order that the reference walks it. Undefined ones are the candidate's own.
pub(crate) fn exact_values(
    problem: &Problem,
    inputs: &Tensors,
    candidate: &Candidate,
    name: &str,
) -> Result<Vec<f64>, Invalid> {
    let capture = |_, output: &Output| if output.spec.name == name { Capture::Balls } else { Capture::Nothing };
    let entry = Reference::of(problem, inputs)?.run_capturing(candidate, None, capture)?;
    let of_output = |(output, tally): (&Output, &SharedTally)| {
        let balls = tally.lock().captured.take_balls().into_iter().enumerate();
        balls.map(|(i, ball)| if ball.is_defined() { ball.value } else { output.tensor.value(i) }).collect::<Vec<_>>()
    };
    Ok(entry.outputs.iter().zip(&entry.tallies).flat_map(of_output).collect())
}
