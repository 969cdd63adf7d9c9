"""The messages between the layer and vkkit. layer/link.h declares the same, and says what each means."""

from __future__ import annotations

import enum
import struct
from collections.abc import Iterable, Sequence
from io import BufferedIOBase

import numpy as np

_MAX_PARTS = 8
_HEADER = struct.Struct(f"<{1 + _MAX_PARTS}Q")


class Kind(enum.IntEnum):
    HELLO = 1
    DEVICE = enum.auto()
    DEVICE_OPENED = enum.auto()
    PIPELINE = enum.auto()
    KEEP = enum.auto()
    REPLACE = enum.auto()
    REFUSED = enum.auto()
    LOG = enum.auto()
    SUBMIT = enum.auto()
    CANCEL = enum.auto()
    MIXED = enum.auto()
    RESULTS = enum.auto()
    OFFER = enum.auto()
    CAPTURE = enum.auto()
    RELEASE = enum.auto()
    LOST = enum.auto()
    VIEW = enum.auto()


class Flag:
    """The bits of a command's flags. Recordings store them, so their values never change."""

    BARRIER = 1 << 0
    FLUSHES_ALL = 1 << 1
    INDIRECT = 1 << 2
    OFFSET_GRID = 1 << 3
    CONDITIONAL = 1 << 4
    LATE_BINDING = 1 << 5
    LOST_BINDING = 1 << 6
    NO_MEMORY = 1 << 7
    UNMEASURED = 1 << 8
    OPEN_ARRAY = 1 << 9
    ALIASED = 1 << 10
    # The layer sets those above, and vkkit these.
    OVER_LIMIT = 1 << 16
    IN_FLIGHT = 1 << 17
    UNKNOWN_GRID = 1 << 18
    NEW_ADDRESSES = 1 << 19  # buffers got addresses between its recording and its submission
    MISSED = 1 << 20  # it is in the range to keep, but that was not foreseen
    NO_OUTPUTS = 1 << 21  # only its inputs were copied
    WRITTEN_TWICE = 1 << 22
    FIRST_REFUSAL = 1 << 24  # the bits from here up count, from 1, which of the file's refusals it has


WISH_KEEP, WISH_ADDRESSES, WISH_REPLACE, WISH_LABELS = 1, 2, 4, 8
NOT_STARTED, INPUTS_COPIED, COMPLETE = range(3)

COMMAND_HEAD = [
    ("shape", "<u8"),
    *(("pipeline", "<u4"), ("flags", "<u4"), ("groups", "<u4", 3)),
    *(
        (name, "<u4")
        for name in ("first_range", "range_count", "push_at", "push_size", "label_at", "label_size")
    ),
]
COMMAND = np.dtype(
    [*COMMAND_HEAD, *((name, "<u4") for name in ("start", "end", "grid", "piece", "replacement"))]
)
RANGE = np.dtype(
    [
        *((name, "<u8") for name in ("memory", "offset", "size", "address")),
        *((name, "<u4") for name in ("set", "binding", "element", "view")),
    ]
)
CONSTANT_ENTRY = struct.Struct("<IIQ")  # VkSpecializationMapEntry


def numbers(part: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(part) // 8}Q", part)


def packed(values: Iterable[int]) -> bytes:
    listed = list(values)
    return struct.pack(f"<{len(listed)}Q", *listed)


def text(part: bytes) -> str:
    return part.decode(errors="replace")


def receive(stream: BufferedIOBase) -> tuple[Kind, list[bytes]] | None:
    """The next message, or None if the program has gone, perhaps in the middle of one."""
    header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    kind, *sizes = _HEADER.unpack(header)
    parts = [stream.read(size) if size else b"" for size in sizes]
    return (Kind(kind), parts) if list(map(len, parts)) == sizes else None


def answer(parts: Sequence[bytes]) -> bytes:
    return _HEADER.pack(0, *map(len, parts), *[0] * (_MAX_PARTS - len(parts))) + b"".join(parts)
