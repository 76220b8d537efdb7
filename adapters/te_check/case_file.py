"""Saves an op's tensors from a running program, for `te-check check`."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

#: By the name that PyTorch, JAX and NumPy share.
STORED = {
    "float64": "F64",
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
    "int8": "I8",
    "int16": "I16",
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
    arch = arch or next(filter(None, map(arch_of, present.values())), None)
    # A run that is killed meanwhile leaves an earlier file whole.
    partial = f"{os.fspath(path)}.{os.getpid()}.partial"
    for name, tensor in present.items():
        _stored_type(name, tensor)
    with open(partial, "wb") as file:
        write_tensors(file, present, {**metadata, "arch": arch} if arch else metadata)
    os.replace(partial, path)


def save_copy(source: BinaryIO, path: Path) -> None:
    """Saves a case file that is open. A reader never finds half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source.seek(0)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(os.path.join(folder, path.name), "wb") as copy:
            shutil.copyfileobj(source, copy)
        os.replace(copy.name, path)


def write_tensors(file: BinaryIO, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Writes them in the safetensors format, one at a time, so that only one is copied off its device at a time."""
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in tensors.items():
        stored = _stored_type(name, tensor)
        shape = [*tensor.shape[:-1], 2 * tensor.shape[-1]] if stored == "F4" else list(tensor.shape)
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": stored, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % HEADER_ALIGNMENT)
    file.writelines([struct.pack("<Q", len(text)), text])
    for tensor in tensors.values():
        if not hasattr(tensor, "data_ptr"):
            file.write(tensor.tobytes())
        elif tensor.nbytes:
            dense = tensor.detach().cpu().resolve_neg().contiguous()
            file.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))


def read_tensors(path: str) -> dict[str, Any]:
    """The tensors of a safetensors file that te-check wrote, as PyTorch's."""
    import torch

    with open(path, "rb") as file:
        header = json.loads(file.read(*struct.unpack("<Q", file.read(8))))
        data = torch.frombuffer(bytearray(file.read() + b" "), dtype=torch.uint8)
    names = {stored: name for name, stored in STORED.items()}
    entries = {name: entry for name, entry in header.items() if name != "__metadata__"}
    return {
        name: data[slice(*entry["data_offsets"])]
        .clone()
        .view(getattr(torch, names[entry["dtype"]]))
        .reshape(entry["shape"])
        for name, entry in entries.items()
    }


def _stored_type(name: str, tensor: Any) -> str:
    dtype = str(getattr(tensor, "dtype", type(tensor).__name__)).removeprefix("torch.")
    if dtype not in STORED or not hasattr(tensor, "shape"):
        raise TypeError(f"`{name}` is {dtype}, and a case file takes tensors of {', '.join(STORED)}")
    return STORED[dtype]


def arch_of(tensor: Any) -> str | None:
    if not getattr(tensor, "is_cuda", False):
        return None
    torch = sys.modules["torch"]
    gpu = torch.cuda.get_device_properties(tensor.device)
    return str(gpu.gcnArchName) if torch.version.hip else f"sm{gpu.major}{gpu.minor}"
