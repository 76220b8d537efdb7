//! Tells a problem that the library does not support from one on which it fails.
//!
//! All of its exceptions have the same type, so only their text can tell the two apart. An exception is a refusal only
//! if it is recognised as an argument check. Anything else is a failure of the case.

use te_check_reports::FailureKind;

use crate::backend::Stop;

const COMPILER_ERRORS: &[&str] = &["nvrtc error", "hiprtc error", "could not find cuda_runtime.h"];
/// A message with one of these is a fault, whatever else it says.
const FAULTS: &[&str] = &[
    "cuda error",
    "hip error",
    "nccl error",
    "out of memory",
    "alloc_failed",
    "allocation failed",
    "cannot allocate",
    "failed to",
    "internal",
    "illegal",
    "unable to find symbol",
];
/// How the errors of the math libraries that it calls begin.
const MATH_ERRORS: &[&str] = &["cublas error", "cudnn error", "hipblaslt error", "rocblas error"];
/// How a math library says that it has no kernel for a problem. The last three are the steps in which cuDNN looks
/// for a normalization kernel.
const DECLINED: &[&str] = &[
    "support",
    "no valid engine",
    "suitable algorithm",
    "no suitable",
    "build_operation_graph",
    "create_execution_plans",
    "check_support",
];
/// How `NVTE_CHECK` begins its message. It checks the arguments, and in a few places the status of a call.
const ASSERTION: &str = "assertion failed: ";
const STATUS_WORDS: &[&str] = &["status", "success", "is_good", "error"];
/// The phrases of the argument checks that call `NVTE_ERROR` directly.
const ARGUMENT_CHECKS: &[&str] = &[
    "not implemented",
    "unavailable kernel",
    "invalid type",
    "invalid scaling mode",
    "invalid combination",
    "invalid epilogue",
    " requires ",
    " must be ",
    " must have ",
];

/// Refuses a problem that the C API has no way to state. What it can state is left to the library's own checks.
pub fn require(expressible: bool, why_not: &str) -> Result<(), Stop> {
    if expressible { Ok(()) } else { Err(Stop::Unsupported(why_not.to_owned())) }
}

pub fn thrown(function: &str, exception: &str) -> Stop {
    // Its own errors are written as `FILE:LINE in function NAME: MESSAGE`.
    let own = exception.split_once(" in function ").and_then(|(_, rest)| rest.split_once(": ")).map(|(_, text)| text);
    let text = own.unwrap_or(exception);
    let text = text.split(" For more information, enable").next().unwrap_or(text).trim();
    let lower = text.to_lowercase();
    if COMPILER_ERRORS.iter().any(|start| lower.starts_with(start)) {
        Stop::failed(FailureKind::Compile, format!("{function} threw: {text}"))
    } else if is_refusal(&lower, own.is_some()) {
        Stop::Unsupported(format!("{function}: {}", text.split_whitespace().collect::<Vec<_>>().join(" ")))
    } else {
        Stop::failed(FailureKind::Crash, format!("{function} threw: {text}"))
    }
}

fn is_refusal(message: &str, is_own: bool) -> bool {
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let is_check = if message.starts_with(ASSERTION) { !has(STATUS_WORDS) } else { has(ARGUMENT_CHECKS) };
    !has(FAULTS) && (has(DECLINED) || (is_own && is_check && !has(MATH_ERRORS)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(exception: &str) -> String {
        match thrown("nvte_op", exception) {
            Stop::Failed(failure) => failure.kind.name().to_owned(),
            Stop::Unsupported(why) => why,
            _ => panic!("`{exception}` is neither a refusal nor a failure"),
        }
    }

    fn own(text: &str) -> String {
        meaning(&format!("/te/common/op.cu:12 in function operator(): {text}"))
    }

    #[test]
    fn argument_checks_are_refusals() {
        assert_eq!(own("Assertion failed: k > 0. \n"), "nvte_op: Assertion failed: k > 0.");
        assert_eq!(
            own("cuDNN Error: No valid engine configs. For more information, enable cuDNN error logging"),
            "nvte_op: cuDNN Error: No valid engine configs."
        );
        for check in [
            "Invalid type for 16 bit.",
            "Not implemented scaling mode: NVTE_BLOCK_SCALING_1D.",
            "Unavailable kernel for this normalization config.",
            "Assertion failed: status != CUBLAS_STATUS_NOT_SUPPORTED. Unable to find suitable cuBLAS GEMM algorithm",
            "Assertion failed: _graph.build_operation_graph(_handle).is_good().",
        ] {
            assert_eq!(own(check), format!("nvte_op: {check}"));
        }
        let declined = "Unable to find any suitable algorithms";
        assert_eq!(meaning(declined), format!("nvte_op: {declined}"));
    }

    #[test]
    fn everything_else_is_a_failure() {
        for fault in [
            "CUDA Error: operation not supported",
            "cuBLAS Error: an internal operation failed",
            "cuBLAS Error: the resource allocation failed",
            "HIPBLASLT Error: 6",
            "Assertion failed: status == CUBLAS_STATUS_SUCCESS. ",
            "Assertion failed: _graph.execute(_handle, _variant_pack, workspace).is_good().",
            "Assertion failed: workspace != nullptr. Out of memory",
            "Failed to run CUTLASS Grouped GEMM",
            "Something that nobody has seen before",
        ] {
            assert_eq!(own(fault), "crash", "{fault}");
        }
        assert_eq!(own("NVRTC Error: NVRTC_ERROR_COMPILATION"), "compile");
        assert_eq!(meaning("std::bad_alloc"), "crash");
        assert_eq!(meaning("vector::_M_range_check: the index must be smaller"), "crash");
    }
}
