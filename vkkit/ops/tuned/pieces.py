"""What shaders that include <vkkit/pieces.glsl> need. A piece is the weights that one load decodes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from vkkit.ops.tuned.form import need, need_rows

# For each type: the sizes that a piece may have, in weights, and the alignment of a row in bytes.
PIECES = {
    "q4_k": ((16, 32, 64), 16),
    "q4_0": ((8, 16, 32), 2),
    "q8_0": ((8, 16, 32), 2),
    "q6_k": ((16, 32, 64), 2),
    "f16": ((8, 16, 32), 16),
}
FEATURES = ("computeFullSubgroups", "shaderInt64", "storageBuffer8BitAccess", "storageBuffer16BitAccess")
ROW_MULTIPLE = 32
LARGEST_BYTES = 2**31


def piece_defines(setting: Callable[[str, Any], int]) -> dict[str, Any]:
    """The defines PIECE and SUBNORMALS. In a compile with no case, the shader's defaults stand."""

    def define(name: str, a: Any) -> int | None:
        return setting(name, a) if hasattr(a, "w") else None

    return {name: partial(define, name) for name in ("PIECE", "SUBNORMALS")}


def _end(tensor: Any) -> int:
    """The offset in bytes, within the tensor's binding, at which its last block ends."""
    reach = sum((count - 1) * stride for count, stride in zip(tensor.shape, tensor.strides, strict=True))
    return int(((tensor.misalignment + reach) // tensor.dtype.block_size + 1) * tensor.dtype.block_bytes)


def check_pieces(a: Any, types: Collection[str] = PIECES) -> None:
    need(a.w.dtype in types, f"w to be one of {', '.join(types)}")
    need(a.w.shape[-1] % ROW_MULTIPLE == 0, f"the length of a row to be a multiple of {ROW_MULTIPLE}")
    need(a.x.dtype == "f32", "x to be f32")
    need_rows(a, "w", PIECES[a.w.dtype][1])
    need_rows(a, "x", 16)
    need(_end(a.w) % 4 == 0, "w to end on a whole word, as it is read in words")
    need(max(_end(a.w), _end(a.x)) <= LARGEST_BYTES, "w and x to span at most 2 GiB each")
