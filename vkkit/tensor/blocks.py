"""ggml's quantized blocks, through the gguf package where it can."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.errors import UnsupportedError, UsageError
from vkkit.tensor.quantizers import QUANTIZERS
from vkkit.tensor.types import OLD_Q8_1, Array, Bytes, TensorType

# The gguf package cannot read these. A block is an f16 scale and then codes, from the lowest bits up. Each
# code stands for a multiple of the scale.
_MULTIPLES = {"q1_0": (-1, 1), "q2_0": (-1, 0, 1, 2)}


def _scaled_codes(blocks: Bytes, multiples: tuple[int, ...]) -> Array:
    bits = len(multiples).bit_length() - 1
    codes = blocks[:, 2:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & len(multiples) - 1
    return np.asarray(
        np.array(multiples, np.float32)[codes].reshape(len(blocks), -1) * blocks[:, :2].copy().view("<f2")
    )


def _gguf_type(kind: TensorType) -> Any:
    import gguf

    name = "Q8_1" if kind == OLD_Q8_1 else kind.upper()
    if name not in gguf.GGMLQuantizationType.__members__:
        raise NotImplementedError(name)
    return gguf.GGMLQuantizationType[name]


def decode(blocks: Bytes, kind: TensorType) -> Array:
    """From (count, block_bytes) bytes to (count, block_size) float32."""
    import gguf

    if not len(blocks):
        return np.empty((0, kind.block_size), np.float32)
    try:
        with np.errstate(all="ignore"):
            if kind in _MULTIPLES:
                return _scaled_codes(blocks, _MULTIPLES[kind])
            return gguf.dequantize(blocks, _gguf_type(kind))
    except NotImplementedError:
        raise UnsupportedError(f"the gguf package cannot dequantize {kind}") from None


def encode(values: Array, kind: TensorType) -> Bytes:
    """From (count, block_size) float32 to (count, block_bytes) bytes."""
    import gguf

    if not np.isfinite(values).all():
        raise UsageError(f"{kind} cannot hold NaN or infinite values")
    if not len(values):
        return np.empty((0, kind.block_bytes), np.uint8)
    try:
        with np.errstate(all="ignore"):
            blocks = (
                QUANTIZERS[kind](values) if kind in QUANTIZERS else gguf.quantize(values, _gguf_type(kind))
            )
    except NotImplementedError:
        raise UnsupportedError(
            f"vkkit cannot quantize to {kind}; load such a tensor from a .gguf file, or draw one"
        ) from None
    largest = np.abs(values).max()
    if largest > np.finfo(np.float16).max / 2 and not np.isfinite(decode(blocks, kind)).all():
        raise UsageError(f"{kind} cannot hold values as large as {largest:g}: a block's scale would overflow")
    return blocks


def random_blocks(rng: np.random.Generator, count: int, kind: TensorType, peak: float) -> Bytes:
    """Valid blocks of random bytes, each with its largest magnitude between `peak` / 64 and `peak`.

    Any bytes are a valid block if their scales are sensible. So this draws bytes, decodes them, and keeps the
    blocks that are in range, without knowing their layout.
    """
    pool: list[Bytes] = []
    # Decoding is slow, so a large tensor picks its blocks at random from a pool of this size.
    wanted = min(count, 4099)
    for _ in range(200):
        if sum(map(len, pool)) >= wanted:
            kept = np.concatenate([np.empty((0, kind.block_bytes), np.uint8), *pool])[:wanted]
            return kept if count == wanted else kept[rng.integers(0, wanted, count)]
        blocks = rng.integers(0, 256, (4 * wanted + 256, kind.block_bytes), np.uint8)
        if kind == "nvfp4":
            blocks[:, :4] %= 127  # its scales are unsigned E4M3: there is no sign bit, and 127 is NaN
        largest = np.abs(decode(blocks, kind)).max(axis=1)
        pool.append(blocks[(largest <= peak) & (largest >= peak / 64)])
    raise UsageError(f"cannot draw {kind} blocks with values of about {peak:g}; widen low and high")
