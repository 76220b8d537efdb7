"""NumPy arrays that are views of the shared memory. bf16 and FP8 need the package ml_dtypes."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ..call import Call, Spec, Unsupported
from ..dtypes import FRAMEWORK_NAMES
from . import Framework, check_shape


def dtype_of(name: str) -> Any:
    own = FRAMEWORK_NAMES[name]
    try:
        return np.dtype(getattr(np, own, None) or getattr(importlib.import_module("ml_dtypes"), own))
    except (ImportError, AttributeError) as error:
        raise Unsupported(f"NumPy needs the package ml_dtypes for {name}") from error


def view(memory: memoryview, spec: Spec) -> Any:
    strides = [stride * spec.item_bytes for stride in spec.strides]
    return np.ndarray(spec.shape, dtype_of(spec.dtype), memory, spec.offset, strides)


def write(target: Any, spec: Spec, value: Any) -> None:
    value = np.asarray(value)
    check_shape(spec, value.shape)
    if value.dtype == np.uint8 and spec.item_bytes == 1:
        target = target.view(np.uint8)
    with np.errstate(all="ignore"):
        target[...] = value.reshape(spec.shape)


class Tensors(Framework):
    def __init__(self, wants_gpu: bool) -> None:
        super().__init__(wants_gpu)
        self.versions["numpy"] = np.__version__

    def stage(self, memory: memoryview, call: Call) -> dict[str, Any]:
        return {name: view(memory, spec) for name, spec in call.specs.items()}

    def store(self, call: Call, name: str, value: Any) -> None:
        write(call.tensors[name], call.specs[name], value)

    def repeated(self, tensor: Any, axis: int, copies: int) -> Any:
        return np.concatenate([tensor] * copies, axis)
