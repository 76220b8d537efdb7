//! What an exception from the library means. All have one type, so only the text tells a refusal from a fault.

use te_check_reports::FailureKind;

use crate::backend::Stop;

/// How the errors of the libraries that it calls begin.
const DEVICE_ERRORS: &[&str] = &["cuda error", "hip error", "nccl error"];
const MATH_ERRORS: &[&str] = &["cublas error", "cudnn error", "hipblaslt error", "rocblas error"];
const COMPILER_ERRORS: &[&str] = &["nvrtc error", "hiprtc error", "could not find cuda_runtime.h"];
/// How a math library says that it has no kernel for a problem.
const DECLINED: &[&str] = &["support", "no valid engine", "suitable algorithm"];

pub fn thrown(function: &str, exception: &str) -> Stop {
    // Its own checks write `FILE:LINE in function NAME: MESSAGE`.
    let own = exception.split_once(" in function ").and_then(|(_, rest)| rest.split_once(": ")).map(|(_, text)| text);
    let text = own.unwrap_or(exception);
    let text = text.split(" For more information, enable").next().unwrap_or(text).trim();
    let lower = text.to_lowercase();
    let is = |starts: &[&str]| starts.iter().any(|start| lower.starts_with(start));
    let declined = DECLINED.iter().any(|words| lower.contains(words));
    let kind = if is(COMPILER_ERRORS) {
        FailureKind::Compile
    } else if is(DEVICE_ERRORS) || (!declined && (is(MATH_ERRORS) || own.is_none())) {
        FailureKind::Crash
    } else {
        return Stop::Unsupported(format!("{function}: {}", text.split_whitespace().collect::<Vec<_>>().join(" ")));
    };
    Stop::failed(kind, format!("{function} threw: {text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_told_from_faults() {
        let meaning = |exception: &str| match thrown("nvte_op", exception) {
            Stop::Unsupported(why) | Stop::Skipped(why) => why,
            Stop::Failed(failure) => failure.kind.name().to_owned(),
        };
        let own = |text: &str| meaning(&format!("/te/common/op.cu:12 in function operator(): {text}"));
        assert_eq!(own("Assertion failed: k > 0. \n"), "nvte_op: Assertion failed: k > 0.");
        assert_eq!(own("CUDA Error: operation not supported"), "crash");
        assert_eq!(own("cuBLAS Error: an internal operation failed"), "crash");
        assert_eq!(own("HIPBLASLT Error: 6"), "crash");
        assert_eq!(own("NVRTC Error: NVRTC_ERROR_COMPILATION"), "compile");
        assert_eq!(
            own("cuDNN Error: No valid engine configs. For more information, enable cuDNN error logging"),
            "nvte_op: cuDNN Error: No valid engine configs."
        );
        assert_eq!(meaning("std::bad_alloc"), "crash");
        assert_eq!(
            meaning("Unable to find any suitable algorithms"),
            "nvte_op: Unable to find any suitable algorithms"
        );
    }
}
