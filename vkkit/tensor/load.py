"""Tensors from .npy, .npz, .safetensors and .gguf files, read one at a time when asked for."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vkkit.errors import Error, FileError, NotFoundError
from vkkit.files import PathLike
from vkkit.tensor.tensor import Tensor, dense, empty
from vkkit.tensor.types import as_array

Readers = dict[str, Callable[[], Tensor]]
_INDEX = "model.safetensors.index.json"


class Tensors(Mapping[str, Tensor]):
    """A file's tensors by name."""

    def __init__(self, origin: str, readers: Readers) -> None:
        self._origin = origin
        self._readers = readers

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._readers:
            near = difflib.get_close_matches(str(name), self._readers) or list(self._readers)[:5]
            raise NotFoundError(f"{self._origin} has no tensor {name!r}. It has {', '.join(near)}, ...")
        with _reading(f"{name} from {self._origin}"):
            return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        shown = [*list(self)[:8], *(["..."] if len(self) > 8 else [])]
        return "\n  ".join([f"{len(self):,} tensors in {self._origin}", *shown])


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """Each format's library has its own exceptions for a damaged file."""
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        reason = error if isinstance(error, Error | OSError) else f"{type(error).__name__}: {error}"
        raise FileError(f"cannot read {what}: {reason}") from error


def load(path: PathLike, *, filename: str | None = None, revision: str | None = None) -> Tensors:
    """The tensors of a file, of a model's folder, or of a Hugging Face model given as "owner/name".

    `filename` picks one file of a folder or model. The tensor of a .npy file is named after the file.
    """
    local = Path(path).expanduser()
    with _reading(str(path)):
        if local.is_dir():
            name = filename or (_INDEX if (local / _INDEX).exists() else "model.safetensors")
            return Tensors(str(path), _open(local / name))
        on_hub = isinstance(path, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path)
        if on_hub and not local.exists() and local.suffix.lower() not in _FORMATS:
            return Tensors(str(path), _from_hub(str(path), filename, revision))
        return Tensors(str(path), _open(local))


def _open(path: Path) -> Readers:
    path = path.absolute()
    if not path.is_file():
        raise FileError(f"there is no file {path}")
    if path.name.endswith(".index.json"):
        return _shards(path, path.parent.joinpath)
    if path.suffix.lower() not in _FORMATS:
        raise FileError(f"cannot load {path}: the formats are {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()](path)


def _from_hub(model: str, filename: str | None, revision: str | None) -> Readers:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(model, name, revision=revision))

    try:
        return _open(fetch(filename or "model.safetensors"))
    except EntryNotFoundError:
        if filename:
            raise
        return _shards(fetch(_INDEX), fetch)


def _shards(index: Path, locate: Callable[[str], Path]) -> Readers:
    def read(name: str, shard: str) -> Tensor:
        return _safetensors(locate(shard))[name]()

    return {
        name: partial(read, name, shard)
        for name, shard in json.loads(index.read_bytes())["weight_map"].items()
    }


def _from_numpy(array: Any) -> Tensor:
    values = as_array(array, "the array")
    return dense(values.astype(np.uint8) if values.dtype == bool else values)


def _npy(path: Path) -> Readers:
    np.lib.format.open_memmap(path, mode="r")  # checks the header against the file's length
    return {path.stem: lambda: _from_numpy(np.load(path, allow_pickle=False))}


def _npz(path: Path) -> Readers:
    def read(name: str) -> Tensor:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as archive:
            return _from_numpy(archive[name])

    with path.open("rb") as file:
        return {name: partial(read, name) for name in np.lib.npyio.NpzFile(file).files}


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _read_range(path: Path, stamp: tuple[int, int], start: int, dtype: str, shape: list[int]) -> Tensor:
    """A copy, not a map: a mapped file that shrinks would end the process."""
    if _stamp(path) != stamp:
        raise FileError(f"{path} has changed since it was opened; load it again")
    return Tensor.from_bytes(
        np.fromfile(path, np.uint8, empty(shape, dtype).nbytes, offset=start), dtype, shape
    )


def _safetensors(path: Path) -> Readers:
    from safetensors import safe_open

    stamp = _stamp(path)
    with safe_open(path, "numpy"):
        pass  # it has checked the header, but gives no offsets and no bf16
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return {
        name: partial(
            _read_range,
            path,
            stamp,
            8 + length + entry["data_offsets"][0],
            entry["dtype"].replace("BOOL", "U8"),
            entry["shape"],
        )
        for name, entry in header.items()
    }


def _gguf(path: Path) -> Readers:
    import gguf

    stamp = _stamp(path)
    reader = gguf.GGUFReader(path)
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise FileError(f"{path} is big-endian; gguf-convert-endian turns it round")
    # GGUF lists the fastest axis first.
    return {
        found.name: partial(
            _read_range,
            path,
            stamp,
            int(found.data_offset),
            found.tensor_type.name,
            found.shape.tolist()[::-1],
        )
        for found in reader.tensors
    }


_FORMATS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors, ".gguf": _gguf}
