//! What one pass of the reference shares between all heads: the inputs, and the arithmetic that the candidates may use.

use super::panel::Panel;
use super::settings::{AttentionSettings, Operand, Sequence};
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
    pub stored_p: StoredP,
    /// The dropout mask, whether it was given or returned.
    pub keep: Option<&'a Tensor>,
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
        let unfused = precision.is_some_and(|precision| precision.narrow_intermediate);
        let keep = inputs.get("keep").filter(|_| settings.dropout() > 0.0);
        let stored_p = if unfused || settings.dropout() > 0.0 { StoredP::Unknown } else { StoredP::No };
        Self {
            settings,
            inputs,
            sequences: settings.sequences(inputs),
            cores,
            unfused,
            stored_p,
            keep,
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
        self.inputs.get(name).filter(|_| self.settings.is_fp8()).map_or(1.0, |scale| scale.value(0))
    }

    /// Decodes one head of an operand. [`Operand::O`] stands for the upstream gradient `do`.
    pub fn panel(&self, operand: Operand, sequence: &Sequence, head: usize) -> Panel {
        let place = self.settings.place(operand);
        let tensor = &self.inputs[if operand == Operand::O { place.gradient } else { place.name }];
        let rows = sequence.tokens(operand).map(|token| place.row(sequence.batch, token, head));
        Panel::new(tensor, rows, self.settings.width(operand), self.flushes())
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
