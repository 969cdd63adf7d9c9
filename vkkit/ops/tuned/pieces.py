"""What <vkkit/pieces.glsl> needs of the weights, and its users of x."""

from __future__ import annotations

from typing import Any

from vkkit.ops.tuned.variant import need, need_features, need_rows

# For each type: the weights in a piece that it allows, and the alignment of a row in bytes.
PIECES = {
    "q4_k": ((16, 32, 64), 16),
    "q4_0": ((8, 16, 32), 2),
    "q8_0": ((8, 16, 32), 2),
    "q6_k": ((16, 32, 64), 2),
    "f16": ((8, 16, 32), 16),
}
ROW_MULTIPLE = 32


def require_pieces(a: Any) -> None:
    need_features(
        a, "computeFullSubgroups", "shaderInt64", "storageBuffer8BitAccess", "storageBuffer16BitAccess"
    )
    w = a.w
    need(w.dtype in PIECES, f"w to be one of {', '.join(PIECES)}")
    need(w.shape[-1] % ROW_MULTIPLE == 0, f"the length of a row to be a multiple of {ROW_MULTIPLE}")
    need_rows(a, "w", PIECES[w.dtype][1])
    last = w.misalignment + sum(
        (count - 1) * stride for count, stride in zip(w.shape, w.strides, strict=True)
    )
    end = (last // w.dtype.block_size + 1) * w.dtype.block_bytes
    need(end % 4 == 0, "w to end on a whole word, as it is read in words")
    need(a.x.dtype == "f32", "x to be f32")
    need_rows(a, "x", 16)
