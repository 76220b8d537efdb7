"""What an attention case's settings come to, in terms that PyTorch and JAX share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..call import Call

#: What `Attention` reads.
SETTINGS = (
    *("q", "k", "v", "qkv", "kv", "kv_heads", "d_v", "scale", "format", "packing"),
    *("mask", "mask_shape", "window_left", "window_right", "bottom_right"),
    *("bias", "bias_type", "bias_shape", "alibi_slopes", "lengths", "cu_seqlens_q", "cu_seqlens_kv"),
)
FORWARD = (*SETTINGS, "inference")
#: What both of Transformer Engine's packages take besides.
SINKS_AND_GAPS = ("sink", "sinks", "gaps", "cu_seqlens_q_padded", "cu_seqlens_kv_padded")
#: The adapters run the library's own forward pass, and so leave `o` and `lse` alone.
BACKWARD = (*SETTINGS, "deterministic", "o", "lse")

Array = Any


class Attention:
    """`tensors` stand in for the call's own, and `arange` makes indices on their device."""

    def __init__(self, call: Call, tensors: dict[str, Array], arange: Callable[[int], Array]) -> None:
        self.call, self.arange, self.tensors = call, arange, tensors
        params = call.params
        self.format: str = params["format"]
        self.sq, self.sk = call.shape["sq"], call.shape["sk"]
        self.scale: float = params["scale"] or call.shape["d"] ** -0.5
        self.is_causal: bool = params["mask"].startswith("causal")
        self.bottom_right: bool = params["bottom_right"] or params["mask"] == "causal_bottom_right"
        self.window: tuple[int, int] = params["window_left"], 0 if self.is_causal else params["window_right"]
        self.has_lengths = "cu_seqlens_q" in call.specs
        self.has_mask: bool = params["mask"] == "arbitrary"
        self.bias_type: str = params["bias_type"]

    @staticmethod
    def differentiable(call: Call) -> list[str]:
        return [name for name in ("q", "k", "v", "qkv", "kv", "bias", "sinks") if name in call.specs]

    @property
    def is_plain(self) -> bool:
        """Nothing is hidden, or just what a library's own causal flag hides."""
        top_left = self.window == (-1, 0) and (not self.bottom_right or self.sq == self.sk)
        return (self.window == (-1, -1) or top_left) and not self.has_lengths and not self.has_mask

    @property
    def ends_at_last_key(self) -> bool:
        """Whether the diagonal is where kernels that align it to the bottom right put it."""
        return self.bottom_right or self.sq == self.sk or (self.window == (-1, -1) and self.bias_type != "alibi")

    def operands(self) -> list[Array]:
        """Views of q, k and v in the case's format."""
        packing, tensors = self.call.params["packing"], self.tensors
        if packing == "separate":
            return [tensors[name] for name in "qkv"]
        name = "qkv" if "3" in packing else "kv"
        after = (1 if packing.startswith("h") else 2) + (self.format == "bhsd")
        parts = [tensors[name][(..., part, *[slice(None)] * after)] for part in range(len(name))]
        return parts if name == "qkv" else [tensors["q"], *parts]

    def as_bshd(self, tensor: Array) -> Array:
        if self.format == "thd":
            return tensor[None]
        return tensor.swapaxes(*{"bshd": (0, 0), "sbhd": (0, 1), "bhsd": (1, 2)}[self.format])

    def from_bshd(self, tensor: Array) -> Array:
        return tensor[0] if self.format == "thd" else self.as_bshd(tensor)

    def _tokens(self, sums_name: str, count: int) -> tuple[Array, Array, Array]:
        """By batch and token: its sequence, its place in that, and that sequence's length."""
        tokens = self.arange(count)[None]
        if not self.has_lengths:
            return tokens * 0, tokens, tokens * 0 + count
        sums = self.tensors[sums_name]
        lengths = sums[1:] - sums[:-1]
        if self.format != "thd":
            return tokens * 0, tokens, lengths[:, None]
        sequence = (tokens[..., None] >= sums[1:-1]).sum(-1)
        return sequence, tokens - sums[sequence], lengths[sequence]

    def geometry(self) -> tuple[Array, Array]:
        """By batch, head, query and key: whether the key is visible, and how far it lies past the diagonal."""
        q_sequence, query, queries = (part[:, None, :, None] for part in self._tokens("cu_seqlens_q", self.sq))
        k_sequence, key, keys = (part[:, None, None, :] for part in self._tokens("cu_seqlens_kv", self.sk))
        past = key - query - (keys - queries if self.bottom_right else 0)
        visible = (q_sequence == k_sequence) & (query < queries) & (key < keys)
        left, right = self.window
        visible = visible if left < 0 else visible & (past >= -left)
        visible = visible if right < 0 else visible & (past <= right)
        return visible & (self.tensors["mask"] == 0) if self.has_mask else visible, past

    def bias(self) -> Array | None:
        if self.bias_type == "alibi":
            return -self.tensors["alibi_slopes"][:, None, None] * abs(self.geometry()[1])
        return self.tensors.get("bias")
