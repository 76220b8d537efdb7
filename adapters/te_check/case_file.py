"""Saves an op's tensors from a running program, for `te-check check`."""

from __future__ import annotations

import ctypes
import json
import os
import struct
import sys
from collections.abc import Mapping
from typing import Any

#: By the name that PyTorch, JAX and NumPy share.
STORED = {
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "float4_e2m1fn_x2": "F4",
    "uint8": "U8",
    "bool": "BOOL",
    "int32": "I32",
    "int64": "I64",
}
HEADER_ALIGNMENT = 8


def save_case(
    path: str | os.PathLike[str], op: str, tensors: Mapping[str, Any], *, arch: str | None = None, **params: Any
) -> None:
    """Writes a case file from PyTorch, JAX or NumPy tensors, on any device and in any layout.

    A tensor that is `None` is left out. Without `arch`, that of a PyTorch tensor's GPU is recorded.
    """
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    metadata = {"op": op, "params": json.dumps(params, default=lambda number: number.tolist())}
    arch = arch or next(filter(None, map(_arch_of, present.values())), None)
    header: dict[str, Any] = {"__metadata__": {**metadata, "arch": arch} if arch else metadata}
    contents, end = [], 0
    for name, tensor in present.items():
        dtype = str(getattr(tensor, "dtype", type(tensor).__name__)).removeprefix("torch.")
        if dtype not in STORED or not hasattr(tensor, "shape"):
            raise TypeError(f"`{name}` is {dtype}, and a case file takes tensors of {', '.join(STORED)}")
        shape = [*tensor.shape[:-1], 2 * tensor.shape[-1]] if STORED[dtype] == "F4" else list(tensor.shape)
        contents.append(_bytes_of(tensor))
        start, end = end, end + len(contents[-1])
        header[name] = {"dtype": STORED[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % HEADER_ALIGNMENT)
    # A run that is killed meanwhile leaves an earlier file whole.
    partial = f"{os.fspath(path)}.{os.getpid()}.partial"
    with open(partial, "wb") as file:
        file.writelines([struct.pack("<Q", len(text)), text, *contents])
    os.replace(partial, path)


def _bytes_of(tensor: Any) -> bytes:
    if not hasattr(tensor, "data_ptr"):
        return bytes(tensor.tobytes())
    dense = tensor.detach().cpu().resolve_neg().contiguous()
    return bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())) if dense.nbytes else b""


def _arch_of(tensor: Any) -> str | None:
    if not getattr(tensor, "is_cuda", False):
        return None
    torch = sys.modules["torch"]
    gpu = torch.cuda.get_device_properties(tensor.device)
    return str(gpu.gcnArchName) if torch.version.hip else f"sm{gpu.major}{gpu.minor}"
