//! What one pass of the reference shares between all heads: the inputs, and the arithmetic that the candidates may use.

use std::sync::Mutex;

use super::panel::Panel;
use super::settings::{AttentionSettings, Operand, Sequence};
use crate::ops::cast::per_tensor::Amax;
use crate::verdict::{Checker, Comparison};
use crate::{Dtype, MatrixCore, Precision, Tensor, Tensors};

/// Whether the backward pass makes `ds` from probabilities that it has rounded to the inputs' type.
///
/// That rounding is as large as the rounding of `ds` itself. Allowing it as noise would let every kernel that does not
/// make it hide one further rounding. But its errors are known, since the probabilities are normalised by then. So the
/// reference is worked out without it, and after a failure with it.
#[derive(Clone, Copy, PartialEq)]
pub enum StoredP {
    No,
    Yes,
    /// It may be made before or after the dropout factor, or in unfused kernels. Its errors are noise.
    Unknown,
}

pub struct Context<'a> {
    pub settings: AttentionSettings<'a>,
    pub inputs: &'a Tensors,
    pub sequences: Vec<Sequence>,
    /// The matrix cores that can take the inputs' type.
    pub cores: Vec<&'a MatrixCore>,
    /// The scores and `dp` may be stored in the inputs' type between kernels.
    pub unfused: bool,
    /// `tanh` may be the approximate instruction.
    pub fast_math: bool,
    pub stored_p: StoredP,
    /// The dropout mask, whether it was given or returned.
    pub keep: Option<&'a Tensor>,
    /// Of the FP8 outputs that were compared so far.
    pub amax: Mutex<Amax>,
    /// One for each candidate that this pass judges.
    pub comparisons: Vec<Comparison<'a>>,
}

impl<'a> Context<'a> {
    pub fn new(settings: AttentionSettings<'a>, inputs: &'a Tensors, precision: Option<&'a Precision>) -> Self {
        // FP8 may also be decoded to bf16 first.
        let classes: &[&str] = match settings.problem.dtype("q") {
            Dtype::F32 => &[],
            Dtype::F16 => &["f16"],
            Dtype::Bf16 => &["bf16"],
            _ => &["fp8", "bf16"],
        };
        let cores = precision.iter().flat_map(|precision| &precision.matrix_cores);
        let cores = cores.filter(|core| core.inputs.iter().any(|input| classes.contains(input))).collect();
        let is_always_fused = settings.backward && settings.is_fp8();
        let unfused = precision.is_some_and(|precision| precision.narrow_intermediate) && !is_always_fused;
        let keep = inputs.get("keep").filter(|_| settings.dropout() > 0.0);
        let stored_p = if unfused || settings.dropout() > 0.0 { StoredP::Unknown } else { StoredP::No };
        Self {
            settings,
            inputs,
            sequences: settings.sequences(inputs),
            cores,
            unfused,
            fast_math: precision.is_some_and(|precision| precision.fast_math),
            stored_p,
            keep,
            amax: Mutex::default(),
            comparisons: Vec::new(),
        }
    }

    /// One context for each set of candidates that share their matrix cores and their dropout mask.
    pub fn of_candidates(
        settings: AttentionSettings<'a>,
        inputs: &'a Tensors,
        comparison: &Comparison<'a>,
    ) -> Vec<Self> {
        let mut contexts: Vec<Self> = Vec::new();
        for own in comparison.per_candidate() {
            let mut context = Self::new(settings, inputs, Some(own.precision()));
            context.keep = if settings.draws_dropout() { own.returned("keep") } else { context.keep };
            let same = contexts.iter().position(|other| other.cores == context.cores && other.keep == context.keep);
            let index = same.unwrap_or_else(|| {
                contexts.push(context);
                contexts.len() - 1
            });
            contexts[index].comparisons.push(own);
        }
        contexts
    }

    /// Whether a matrix core may read subnormal inputs as zero.
    pub fn flushes(&self) -> bool {
        self.cores.iter().any(|core| core.flushes)
    }

    /// The value of the FP8 scale with this name, or 1 where there is none.
    pub fn fp8_scale(&self, name: &str) -> f64 {
        self.inputs.get(name).map_or(1.0, |scale| scale.value(0))
    }

    /// The part of that scale which the operand's [`Panel`] lacks. The forward pass applies its scales after the products, as
    /// kernels do. The backward pass has too many products for that, and scales its panels.
    pub fn pending_scale(&self, name: &str) -> f64 {
        if self.settings.backward { 1.0 } else { self.fp8_scale(name) }
    }

    /// The logit that takes part in each softmax of this head, and has no value.
    pub fn sink(&self, head: usize) -> Option<f64> {
        (self.settings.problem.choice("sink") != "none")
            .then(|| self.inputs.get("sinks").map_or(0.0, |sinks| sinks.value(head)))
    }

    /// Decodes one head of an operand. [`Operand::O`] stands for the upstream gradient `do`.
    pub fn panel(&self, operand: Operand, sequence: &Sequence, head: usize) -> Panel {
        let place = self.settings.place(operand);
        let tensor = &self.inputs[if operand == Operand::O { place.gradient } else { place.name }];
        let rows = sequence.tokens(operand).map(|token| place.row(sequence.batch, token, head));
        let scale = ["q_scale_inv", "k_scale_inv", "v_scale_inv", "do_scale_inv"][operand as usize];
        let factor = if self.settings.backward { self.fp8_scale(scale) } else { 1.0 };
        Panel::new(tensor, rows, self.settings.width(operand), self.flushes(), factor)
    }

    /// The index of the first channel of a token's vector in an operand or its gradient. `token` counts from the start
    /// of the sequence.
    pub fn vector_start(&self, operand: Operand, sequence: &Sequence, token: usize, head: usize) -> usize {
        let row = self.settings.place(operand).row(sequence.batch, sequence.tokens(operand).start + token, head);
        row * self.settings.width(operand)
    }

    /// A checker of this output for each candidate.
    pub fn checkers(&self, name: &str) -> Vec<Checker<'_>> {
        self.comparisons.iter().map(|own| own.checker(&[name])).collect()
    }
}
