"""Where the tensors of a GGUF file lie.

The gguf package's reader makes arrays of every word in a model's vocabulary, which takes many seconds, and
trusts any count that a damaged file states. This one skips the metadata, and checks each count.
"""

from __future__ import annotations

import os
import struct
from typing import IO, NamedTuple

_INTEGERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 10: "Q", 11: "q"}
_SIZES = {6: 4, 7: 1, 12: 8, **{kind: struct.calcsize(code) for kind, code in _INTEGERS.items()}}
_STRING, _ARRAY = 8, 9
_MAX_NAME_BYTES = 65535  # the specification's limit for a key
_MAX_ITEMS = 1 << 22  # of keys, of tensors, or of strings in an array
_MAX_AXES = 8


class TensorPlace(NamedTuple):
    ggml_type: int
    shape: tuple[int, ...]  # in NumPy's order
    start: int  # a byte offset in the file


class Header:
    """Reads the byte order and the place of each tensor. A damaged file raises ValueError."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._unread = size = os.fstat(file.fileno()).st_size
        if self._take(4) != b"GGUF":
            raise ValueError("it does not start with GGUF")
        version = self._take(4)
        self.byte_order = "<" if any(version[:2]) else ">"
        if (number := struct.unpack(self.byte_order + "I", version)[0]) not in (2, 3):
            raise ValueError(f"it is GGUF version {number}, and vkkit reads 2 and 3")
        tensors, keys = self._count("Q", _MAX_ITEMS, "tensors"), self._count("Q", _MAX_ITEMS, "keys")
        integers = {self._name(): self._value(self._number("I")) for _ in range(keys)}
        listed = {self._name(): self._tensor_place() for _ in range(tensors)}
        if len(listed) < tensors:
            raise ValueError("two tensors have one name")
        alignment = integers.get("general.alignment", 32)
        if not alignment or alignment & (alignment - 1):
            raise ValueError(f"its alignment is {alignment}, which is no power of two")
        data = -(-(size - self._unread) // alignment) * alignment
        self.tensors = {name: place._replace(start=data + place.start) for name, place in listed.items()}

    def _advance(self, size: int) -> int:
        """Count `size` more bytes as read, if the file has that many."""
        if size > self._unread:
            raise ValueError("it ends inside its header")
        self._unread -= size
        return size

    def _take(self, size: int) -> bytes:
        return self._file.read(self._advance(size))

    def _number(self, code: str) -> int:
        return int(struct.unpack(self.byte_order + code, self._take(struct.calcsize(code)))[0])

    def _count(self, code: str, most: int, what: str) -> int:
        if (count := self._number(code)) > min(most, self._unread):
            raise ValueError(f"its header claims {count:,} {what}")
        return count

    def _name(self) -> str:
        return self._take(self._count("Q", _MAX_NAME_BYTES, "bytes in a name")).decode()

    def _value(self, kind: int) -> int | None:
        """A key's value if it is an integer. Any other value is skipped, and gives None."""
        if kind in _INTEGERS:
            return self._number(_INTEGERS[kind])
        self._skip(kind, 1)
        return None

    def _skip(self, kind: int, count: int) -> None:
        if kind in _SIZES:
            self._file.seek(self._advance(count * _SIZES[kind]), os.SEEK_CUR)
            return
        if kind not in (_STRING, _ARRAY) or count > _MAX_ITEMS:
            raise ValueError(f"its header claims {count:,} values of type {kind}")
        length = struct.Struct(self.byte_order + "Q")
        for _ in range(count):
            if kind == _ARRAY:
                self._skip(self._number("I"), self._number("Q"))
            else:
                self._file.seek(self._advance(length.unpack(self._take(8))[0]), os.SEEK_CUR)

    def _tensor_place(self) -> TensorPlace:
        fastest_first = [self._number("Q") for _ in range(self._count("I", _MAX_AXES, "axes"))]
        return TensorPlace(self._number("I"), tuple(fastest_first[::-1]), self._number("Q"))
