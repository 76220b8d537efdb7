//! The fixed tolerances that te-check is compared with.

use te_check_references::{Dtype, Tensor, named_enum};
use te_check_reports::FailureKind;

use crate::plan::Case;
use crate::runner::ExecutedCase;

named_enum! {
    pub enum FixedRule as "rule" {
        Upstream = "Transformer Engine's tolerances",
        AssertClose = "torch.testing.assert_close",
    }
}

impl FixedRule {
    /// `atol` and `rtol`. Both want integers and scale bytes to be equal.
    fn tolerances(self, dtype: Dtype) -> [f64; 2] {
        match (self, dtype) {
            (Self::Upstream, Dtype::F32) => [1e-6, 5e-6],
            (Self::Upstream, Dtype::F16) => [1e-5, 1e-3],
            (Self::Upstream, Dtype::Bf16) => [1e-5, 1e-2],
            (Self::Upstream, _) if dtype.fp8_flavour().is_some() => [1e-2, 1e-2],
            (Self::AssertClose, Dtype::F32) => [1e-5, 1.3e-6],
            (Self::AssertClose, Dtype::F16) => [1e-5, 1e-3],
            (Self::AssertClose, Dtype::Bf16) => [1e-5, 1.6e-2],
            _ => [0.0; 2],
        }
    }

    fn accepts(self, got: &Tensor, expected: &Tensor) -> bool {
        let [atol, rtol] = self.tolerances(expected.dtype());
        (0..expected.len()).map(|i| (got.value(i), expected.value(i))).all(|(got, expected)| {
            got == expected
                || (got.is_nan() && expected.is_nan())
                || (got - expected).abs() <= atol + rtol * expected.abs().min(f64::MAX)
        })
    }

    /// The sound kernel's outputs stand in for a reference, so that the rule gets no credit for its false alarms.
    pub fn catches(self, case: &Case, faulty: &ExecutedCase, sound: &ExecutedCase) -> bool {
        let (Some(got), Some(expected)) = (&faulty.outputs, &sound.outputs) else {
            // Any test sees a crash or a hang. It takes guard pages or a race check to stop for other reasons.
            return matches!(faulty.record.kind, Some(FailureKind::Crash | FailureKind::Timeout));
        };
        let specs = case.pinned().and_then(|problem| problem.tensors().ok()).unwrap_or_default();
        specs.iter().any(|spec| {
            got.get(spec.name).zip(expected.get(spec.name)).is_some_and(|(got, expected)| !self.accepts(got, expected))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_ulp_of_bf16_is_inside_both_and_a_nan_inside_neither() {
        let accepted = |got: f64| {
            let [got, expected] = [got, 1.0].map(|value| Tensor::from_fn(Dtype::Bf16, &[1], |_| value));
            [FixedRule::Upstream, FixedRule::AssertClose].map(|rule| rule.accepts(&got, &expected))
        };
        assert_eq!(
            [1.0078125, 1.015625, 1.0234375, f64::NAN].map(accepted),
            [[true; 2], [false, true], [false; 2], [false; 2]]
        );
    }
}
