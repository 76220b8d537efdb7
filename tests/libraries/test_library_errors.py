"""A library's error is `unsupported` only if it is a recognised argument check."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "adapters"))
from te_check.call import Unsupported
from te_check.libraries.errors import refusals


@pytest.mark.parametrize(
    "message",
    [
        "Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: (8x9).",
        "Multiplication of two Float8_e5m2 matrices is not supported",
        "Unsupported sequence length Q 1, KV 2.",
        'false INTERNAL ASSERT FAILED at "a.h":1. Cannot convert ScalarType Float8_e4m3fnuz to cudaDataType.',
        "/te/gemm.cu:12 in function cublas_gemm: Assertion failed: k > 0. ",
        "No dot product attention backend is available for the provided inputs.",
    ],
)
def test_an_argument_check_is_a_refusal(message):
    with pytest.raises(Unsupported), refusals():
        raise RuntimeError(message)


@pytest.mark.parametrize("kind", [RuntimeError, ValueError, AssertionError])
@pytest.mark.parametrize(
    "message",
    [
        "HIPBLASLT Error: 6",
        "cuBLAS Error: an internal operation failed",
        "NVRTC Error: NVRTC_ERROR_COMPILATION",
        "CUDA error: operation not supported",
        "CUDA out of memory. The size must be smaller",
        "DefaultCPUAllocator: can't allocate memory",
        "Expected mha_graph.execute(handle).is_good() to be true, but got false.",
        "/te/gemm.cu:12 in function cublas_gemm: Assertion failed: status == CUBLAS_STATUS_SUCCESS. ",
        "something that nobody has seen before",
        "",
    ],
)
def test_any_other_error_is_a_crash(kind, message):
    with pytest.raises(kind) as raised, refusals():
        raise kind(message)
    assert not isinstance(raised.value, Unsupported)
