//! Losses of precision that a formula itself does not allow. Grading tries them, and a `precision` rule grants them.

use super::graph::Formula;
use crate::{Dtype, FloatFormat};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Further {
    /// The results of this source's steps are rounded to a narrow type.
    Rounded { source: usize, dtype: Dtype },
    /// The same, but a kernel may also leave them as they are.
    Optional { source: usize, dtype: Dtype, truncates: bool },
    /// They are rounded under a scale that is not known, so that only the size of the error is.
    RoundedScaled { source: usize, dtype: Dtype },
    /// The operands of this source's products are cut to TF32.
    Tf32 { source: usize, truncated: bool },
    /// This source's sums or products store their running total in a narrow type, up to `times` times.
    NarrowTotal { source: usize, dtype: Dtype, times: usize, may_lean: bool },
    /// Every sum deals its terms in turn to this many f32 accumulators.
    SerialSums { lanes: usize },
    /// Where this source's steps may round to a narrow type, they truncate.
    Truncated { source: usize },
    /// The outputs are truncated to their type.
    TruncatedOutputs,
    /// `tanh` and the sigmoid come from the approximate instruction.
    FastMath,
    /// FP8 products keep their whole sum in the matrix core.
    FastAccumulation,
    /// The kernel computes in f32 by another route, whose errors are a few times as large.
    Rearranged,
    /// Every rounding that the formula allows is made, as in eager PyTorch. This loses nothing further, but it brings
    /// the formula's values closer to those of such a kernel.
    AllThatAreAllowed,
}

/// A rounding that is really applied, and not only allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Applied {
    pub format: FloatFormat,
    pub truncates: bool,
}

impl Applied {
    #[inline(always)]
    pub fn of(self, x: f64) -> f64 {
        let step = self.format.ulp(x);
        self.format.round(if self.truncates { (x / step).trunc() * step } else { x })
    }
}

impl Further {
    /// It continues "passes if".
    fn condition(self, formula: &Formula) -> String {
        let at = |source: usize| &formula.sources[source];
        match self {
            Self::Rounded { source, dtype }
            | Self::RoundedScaled { source, dtype }
            | Self::Optional { source, dtype, .. } => {
                format!("{} may be rounded to {dtype}", at(source))
            }
            Self::Tf32 { source, .. } => format!("the operands of {} may be cut to TF32", at(source)),
            Self::NarrowTotal { source, dtype, .. } => format!("{} may keep its running total in {dtype}", at(source)),
            Self::Truncated { source } => format!("{} may be truncated, and not rounded to nearest", at(source)),
            Self::TruncatedOutputs => "the result may be truncated, and not rounded to nearest".to_owned(),
            Self::SerialSums { .. } => "sums are taken one term after another".to_owned(),
            Self::AllThatAreAllowed => "each step is rounded as it is written".to_owned(),
            Self::Rearranged => "the errors of f32 may be a few times as large, as in a rearranged formula".to_owned(),
            Self::FastMath => "tanh and sigmoid may come from the approximate instruction".to_owned(),
            Self::FastAccumulation => "FP8 products may skip the f32 accumulator (fast accumulation)".to_owned(),
        }
    }
}

/// Says in words that these together explain a failure.
pub(super) fn explanation(all: &[Further], formula: &Formula) -> String {
    const MOST_NAMED: usize = 6;
    let mut conditions: Vec<_> = all.iter().take(MOST_NAMED).map(|further| further.condition(formula)).collect();
    conditions.extend((all.len() > MOST_NAMED).then(|| format!("so may {} more steps", all.len() - MOST_NAMED)));
    let text = format!("passes if {}", conditions.join(", and "));
    if all.iter().all(|further| matches!(further, Further::Tf32 { .. })) {
        format!("the product's operands look like TF32: it {text}")
    } else {
        text
    }
}
