"""Opening a file of tensors, or a picture: its header now, and each tensor when asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vkkit import host
from vkkit.errors import FileError, UnsupportedError
from vkkit.tensor.gguf_header import Header
from vkkit.tensor.tensor import Tensor, dense, empty
from vkkit.tensor.types import as_array

Readers = dict[str, Callable[[], Tensor]]  # for each tensor, the function that reads it
_DECODING_BYTES = 12  # for each pixel of a picture: Pillow's four, and two copies


def _require_memory(size: int) -> None:
    if size > host.memory_bytes():
        raise ValueError(f"it takes {size:,} bytes, and this machine has {host.memory_bytes():,} of memory")


def _from_numpy(array: Any) -> Tensor:
    values = as_array(array, "the array")
    return dense(values.astype(np.uint8) if values.dtype == bool else values)


def _npy(path: Path) -> Readers:
    size = np.lib.format.open_memmap(path, mode="r").nbytes  # checks the header against the file's length

    def read() -> Tensor:
        _require_memory(size)
        return _from_numpy(np.load(path, allow_pickle=False))

    return {path.stem: read}


def _npz(path: Path) -> Readers:
    def read(name: str) -> Tensor:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            _require_memory(archive.zip.getinfo(name + ".npy").file_size)  # type: ignore[union-attr]
            return _from_numpy(archive[name])

    with path.open("rb") as file:
        return {name: partial(read, name) for name in np.lib.npyio.NpzFile(file).files}


class _RawFile:
    """A file whose tensors are ranges of bytes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size, _ = self._opened = self._size_and_mtime()

    def _size_and_mtime(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

    def read(self, start: int, dtype: str, shape: Sequence[int], byte_order: str = "<") -> Tensor:
        """Copy one tensor into memory. Mapping the file would crash the process if the file shrank."""
        if self._size_and_mtime() != self._opened:
            raise FileError(f"{self._path} has changed since it was opened; load it again")
        layout = empty(shape, dtype)
        if byte_order == ">" and layout.dtype.quantized:
            raise UnsupportedError("its blocks are big-endian; gguf-convert-endian converts the file")
        _require_memory(layout.nbytes)
        data = np.fromfile(self._path, np.uint8, layout.nbytes, offset=start)
        if byte_order == ">":
            data.view(f"u{layout.dtype.block_bytes}").byteswap(inplace=True)
        return Tensor.from_bytes(data, dtype, shape)


def _safetensors(path: Path) -> Readers:
    from safetensors import safe_open

    raw = _RawFile(path)
    with safe_open(path, "numpy"):
        pass  # The library only validates the header here. It gives no offsets, and cannot read bf16.
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    data = 8 + length
    return {
        name: partial(
            raw.read, data + entry["data_offsets"][0], entry["dtype"].replace("BOOL", "U8"), entry["shape"]
        )
        for name, entry in header.items()
    }


def _gguf(path: Path) -> Readers:
    import gguf

    raw = _RawFile(path)
    with path.open("rb") as file:
        header = Header(file)
    known = {kind.value: kind.name for kind in gguf.GGMLQuantizationType}
    readers: Readers = {}
    for name, (number, shape, start) in header.tensors.items():
        # A type newer than the gguf package is an error only when its tensor is asked for.
        dtype = known.get(number, f"ggml's type {number}")
        if number in known and (end := start + empty(shape, dtype).nbytes) > raw.size:
            raise ValueError(f"it is cut short: {name} ends at byte {end:,}, of {raw.size:,}")
        readers[name] = partial(raw.read, start, dtype, shape, header.byte_order)
    return readers


def _picture(path: Path) -> Readers:
    from vkkit.tensor import pictures

    with path.open("rb") as file:
        header = pictures.opened(file)

    def read() -> Tensor:
        _require_memory(path.stat().st_size + header.width * header.height * _DECODING_BYTES)
        return dense(pictures.samples(path.read_bytes()))

    return {path.stem: read}


MODEL_FORMATS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors, ".gguf": _gguf}
FORMATS = MODEL_FORMATS | dict.fromkeys((".png", ".jpg", ".jpeg"), _picture)
