"""The verb `load`: the tensors of a file, or of a model that is spread over several."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from vkkit.errors import Error, FileError, NotFoundError
from vkkit.files import PathLike, read_bytes
from vkkit.tensor.formats import FORMATS, MODEL_FORMATS, Readers
from vkkit.tensor.tensor import Tensor

MAX_INDEX_BYTES = 256 << 20
_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_GGUF_PART = re.compile(r"(?P<model>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")


class Tensors(Mapping[str, Tensor]):
    """A read-only mapping from names to the tensors of a file. Each is read from disk when it is looked up.

    Examples
    --------
    >>> np.savez("weights.npz", w=np.ones(3))
    >>> list(vkkit.load("weights.npz"))
    ['w']
    """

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
    """Turn the exceptions that each format's library raises for a damaged file into FileError."""
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        plain = isinstance(error, Error | OSError | ValueError)
        raise FileError(f"cannot read {what}: {error if plain else repr(error)}") from error


def load(path: PathLike, *, filename: str | None = None, revision: str | None = None) -> Tensors:
    """Open the tensors of a file or a model. Each tensor is read only when it is looked up.

    Parameters
    ----------
    path : str or Path
        A .npy, .npz, .safetensors or .gguf file, a model's folder, or a Hugging Face model as "owner/name".
        The first part of a split GGUF model, or the index of a safetensors one, stands for all of it.
        Or a .png, .jpg or .jpeg file: its one tensor is u8 or u16, and (H, W) if grey or else (H, W, C).
    filename : str, optional
        One file of the folder or model.
    revision : str, optional
        The branch, tag or commit of a Hugging Face model.

    Returns
    -------
    Tensors
        A mapping from names to `Tensor`. The tensor of a .npy file or a picture is named after the file.

    Raises
    ------
    FileError
        If the file is missing, damaged or of another format.

    Examples
    --------
    >>> np.save("weights.npy", np.ones((2, 3), np.float32))
    >>> vkkit.load("weights.npy")["weights"]
    Tensor(f32, shape=(2, 3))
    """
    with _reading(str(path)):
        local = Path(path).expanduser()
        on_hub = isinstance(path, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path)
        if local.is_dir():
            readers = _open_file(local / filename) if filename else _open_model(_main_file(local))
        elif on_hub and not local.exists() and local.suffix.lower() not in (*FORMATS, ".json"):
            readers = _from_hub(str(path), filename, revision)
        else:
            readers = _open_model(local)
    return Tensors(str(path), readers)


def _open_file(path: Path) -> Readers:
    path = path.absolute()
    if not path.is_file():
        raise FileError(f"there is no file {path}")
    if path.name.endswith(".index.json"):
        return _open_shards(path, path.parent.joinpath)
    if path.suffix.lower() not in FORMATS:
        raise FileError(f"cannot load {path}: the formats are {', '.join(FORMATS)}")
    with _reading(str(path)):
        return FORMATS[path.suffix.lower()](path)


def _open_model(path: Path) -> Readers:
    """Open a file, and the later parts too if it is the first part of a split GGUF model."""
    readers = _open_file(path)
    part = _GGUF_PART.fullmatch(path.name)
    if part and int(part["number"]) == 1:
        for number in range(2, int(part["count"]) + 1):
            other = path.with_name(f"{part['model']}-{number:05}-of-{part['count']}.gguf")
            if not other.exists():
                raise FileError(f"{other} is missing. For one part alone: load(folder, filename=part)")
            readers |= _open_file(other)
    return readers


def _main_file(folder: Path) -> Path:
    """The one file in the folder that stands for its model. A picture beside it does not count."""

    def starts_a_model(path: Path) -> bool:
        part = _GGUF_PART.fullmatch(path.name)
        return int(part["number"]) == 1 if part else path.suffix.lower() in MODEL_FORMATS

    usual = [folder / name for name in (_INDEX, _WHOLE) if (folder / name).exists()]
    found = (
        usual[:1] or sorted(folder.glob("*.index.json")) or sorted(filter(starts_a_model, folder.iterdir()))
    )
    if len(found) != 1:
        choice = f"pick one with filename=: {', '.join(path.name for path in found[:20])}"
        raise FileError(f"{folder} has {len(found)} files of tensors" + f"; {choice}" * bool(found))
    return found[0]


def _from_hub(model: str, filename: str | None, revision: str | None) -> Readers:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(model, name, revision=revision))

    for name in [filename] if filename else [_WHOLE, _INDEX]:
        try:
            path = fetch(name)
        except (EntryNotFoundError, RepositoryNotFoundError) as error:
            reason = error
        else:
            return _open_shards(path, fetch) if name.endswith(".index.json") else _open_file(path)
    advice = "" if filename else " For a model's other files, give filename=."
    raise FileError(
        f"{model} is not on this disk, and Hugging Face gave no {filename or _WHOLE}.{advice}\n{reason}"
    ) from None


def _open_shards(index: Path, locate: Callable[[str], Path]) -> Readers:
    """Open a safetensors index. Each shard is found by `locate` when one of its tensors is first read."""

    @cache
    def opened(shard: str) -> Readers:
        return _open_file(locate(shard))

    def read(name: str, shard: str) -> Tensor:
        if name not in opened(shard):
            raise FileError(f"{index} places {name} in {shard}, which does not have it")
        return opened(shard)[name]()

    places = json.loads(read_bytes(index, MAX_INDEX_BYTES))["weight_map"]
    return {name: partial(read, name, shard) for name, shard in places.items()}
