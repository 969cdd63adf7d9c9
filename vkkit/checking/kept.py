"""Keeping a reference for `Accuracy.arrays`, though the caller owns it and may write to it later."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import xxhash

from vkkit.errors import UsageError
from vkkit.tensor.types import Array

# A larger reference is not copied, as that would double the memory of a check. Its digests are kept instead.
COPIED_BYTES = 64 << 20


def digest_of(tile: Array) -> bytes:
    hasher = xxhash.xxh3_128()
    hasher.update(np.ascontiguousarray(tile).view(np.uint8).data)  # this form releases the GIL
    return hasher.digest()


def require_unchanged(tiles: Sequence[Array], digests: Sequence[bytes]) -> None:
    if any(digest_of(tile) != digest for tile, digest in zip(tiles, digests, strict=True)):
        raise UsageError(
            f"the reference has changed since the check, and a report copies none above {COPIED_BYTES >> 20} "
            "MiB. Call arrays() before you reuse it, or give expect() a copy"
        )
