//! What is known about a formula beyond its graph, when it is the definition of a built-in op.

use std::collections::HashMap;

use rayon::prelude::*;

use super::Checked;
use super::batch::{Places, batches};
use super::evaluation::{Detail, Evaluation, Reading};
use super::further::Further;
use super::graph::{Node, Primitive};
use super::plan::Plan;
use super::samples::narrowed;
use crate::budget::Ball;
use crate::{Dtype, Precision, Tensors};

#[derive(Clone, Debug, Default)]
pub(crate) struct Given {
    /// It replaces the candidate's precision, because an op does not accept every concession.
    pub precision: Option<Precision>,
    /// What the rules and the op's parameters allow.
    pub allowed: Vec<Further>,
    /// The sources that are sums inside a step. No rule can name their results, so grading does not round them.
    pub inner_sums: Vec<usize>,
    pub fallbacks: HashMap<&'static str, Fallback>,
}

/// What the op's tuned reference expects of each element of an output. It knows what a definition does not say: where
/// an output is padding, and which results are right for infinite inputs.
#[derive(Clone, Debug)]
pub(crate) struct Fallback {
    pub balls: Vec<Ball>,
    /// Whether a finite element that passes the tuned reference passes.
    pub is_trusted: bool,
}

impl Fallback {
    /// Whether the formula has no say about this element.
    pub fn decides(&self, place: usize) -> bool {
        !(self.balls[place].is_defined() && self.balls[place].value.is_finite())
    }
}

impl Checked {
    /// `returned` gives the dtype in which the kernel returned an output.
    pub(super) fn plan(
        &self,
        precision: &Precision,
        further: &[Further],
        returned: impl Fn(&str) -> Option<Dtype>,
    ) -> Plan<'_> {
        let precision = self.given.precision.as_ref().unwrap_or(precision);
        Plan::new(&self.formula, precision, &[further, &self.given.allowed].concat(), returned)
    }

    /// The bound of every element of each output, before it is rounded to the output's dtype.
    pub(crate) fn bounds(&self, inputs: &Tensors) -> Vec<Vec<Ball>> {
        self.read_outputs(inputs, &[], Detail::Samples)
    }

    /// The same with no error, for a kernel that loses `further`.
    pub(crate) fn values(&self, inputs: &Tensors, further: &[Further]) -> Vec<Vec<Ball>> {
        self.read_outputs(inputs, further, Detail::Value)
    }

    fn read_outputs(&self, inputs: &Tensors, further: &[Further], detail: Detail) -> Vec<Vec<Ball>> {
        let (plan, returned) = (self.plan(&Precision::default(), further, |_| None), Tensors::new());
        let evaluation = Evaluation::new(&plan, [inputs, &returned], Reading::Fused, detail);
        let of_step = |&step: &usize| {
            let of_batch = |run| {
                let batch = evaluation.read(step, &Places::Run(run), detail);
                let rms = batch.rms();
                (0..batch.len()).map(|i| narrowed(batch.balls.at(i), rms.at(i).value)).collect::<Vec<_>>()
            };
            batches(0..plan.steps[step].len).collect::<Vec<_>>().into_par_iter().flat_map_iter(of_batch).collect()
        };
        plan.outputs.iter().map(of_step).collect()
    }

    /// Whether the values of an output depend on any of these sources.
    pub(crate) fn depends_on(&self, output: &str, sources: &[usize]) -> bool {
        let mut depends = Vec::new();
        for node in &self.formula.nodes {
            depends
                .push(node.source.is_some_and(|it| sources.contains(&it)) || node.args.iter().any(|&arg| depends[arg]));
        }
        self.formula.outputs.iter().any(|own| own.name == output && depends[own.node])
    }

    /// The number of terms in its longest sum of floats.
    pub(crate) fn longest_sum(&self) -> usize {
        let length = |node: &Node| match node.op {
            Primitive::Sum { length } | Primitive::Product { length, .. } => length,
            _ => 0,
        };
        self.formula.nodes.iter().filter(|node| !node.dtype.is_integer()).map(length).max().unwrap_or(0)
    }
}
