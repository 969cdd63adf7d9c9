"""A case as a file: safetensors, with the bytes of each base array and a versioned description."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.model.case import Case, brief, host_values, stated_work, tolerances_of, with_origin
from vkkit.tensor.tensor import Empty, Layout, Tensor, as_shape, base_of, dense
from vkkit.tensor.types import Bytes, tensor_type

VERSION = 1
_KEY = "vkkit.Case"


class _Writer:
    def __init__(self) -> None:
        self.blobs: dict[str, Bytes] = {}
        self._names: dict[tuple[int, int], str] = {}

    def _blob(self, data: Bytes) -> str:
        """Views of one base share its blob, so that they still alias when they are read."""
        name = self._names.setdefault((data.ctypes.data, data.size), str(len(self._names)))
        self.blobs[name] = data
        return name

    def table(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._value(name, value) for name, value in values.items()}

    def _value(self, name: str, value: Any) -> Any:
        if isinstance(value, Layout):
            layout = [str(value.dtype), value.shape, value.strides, value.offset]
            return (
                {"tensor": layout, "blob": self._blob(base_of(value))}
                if isinstance(value, Tensor)
                else {"empty": layout}
            )
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
            plain = array.dtype != bool and not array.dtype.names
            return {
                "array" if isinstance(value, np.ndarray) else "scalar": list(array.shape),
                "type": str(dense(array).dtype) if plain else np.lib.format.dtype_to_descr(array.dtype),
                "blob": self._blob(np.frombuffer(array.tobytes(), np.uint8)),
            }
        if isinstance(value, Mapping):
            return {"dict": self.table(value)}
        if isinstance(value, list | tuple):
            return {
                "list" if isinstance(value, list) else "tuple": [self._value(name, part) for part in value]
            }
        if not isinstance(value, str | int | float | None):
            raise UsageError(
                f"cannot save {name}, which is {brief(value)}; a function belongs in kernel.bind()"
            )
        return value


def save_case(case: Case, path: PathLike) -> None:
    """Write a case with its references and tolerances, its views' strides and what they share."""
    writer = _Writer()
    tables = {
        "arguments": case.arguments,
        "expected": case.expected,
        "given": host_values(case),
        "sizes": case.sizes,
    }
    description = {
        "version": VERSION,
        **{name: writer.table(values) for name, values in tables.items()},
        "seed": case.seed,
        "within": [{"output": name, **asdict(limits)} for name, limits in tolerances_of(case).items()],
        "work": {"bytes": stated_work(case)[0], "flops": stated_work(case)[1]},
    }
    write_atomically(
        path, safetensors.numpy.save(writer.blobs, {_KEY: json.dumps(description, default=float)})
    )


def _record_type(described: Any) -> Any:
    """JSON has turned the tuples of NumPy's description into lists."""
    if isinstance(described, str):
        return described
    return [(name, _record_type(kind), *map(tuple, shape)) for name, kind, *shape in described]


def _value(stored: Any, blobs: Mapping[str, Bytes]) -> Any:
    match stored:
        case {"tensor": [kind, shape, strides, offset], "blob": blob}:
            return Tensor.from_bytes(blobs[blob], kind, shape, strides, offset)
        case {"empty": [kind, shape, strides, offset]}:
            return Empty(tensor_type(kind), as_shape(shape), as_shape(strides), offset)
        case {"array": shape, "type": kind, "blob": blob} | {"scalar": shape, "type": kind, "blob": blob}:
            ours = isinstance(kind, str) and kind.isalnum()
            dtype = tensor_type(kind).storage if ours else np.lib.format.descr_to_dtype(_record_type(kind))
            array = blobs[blob].view(dtype).reshape(shape)
            return array if "array" in stored else array[()]
        case {"dict": table}:
            return {name: _value(part, blobs) for name, part in table.items()}
        case {"list": parts} | {"tuple": parts}:
            return (list if "list" in stored else tuple)(_value(part, blobs) for part in parts)
        case dict() | list():
            raise ValueError(f"{brief(stored)} is no kind of value")
    return stored


def _case(description: Mapping[str, Any], blobs: Mapping[str, Bytes]) -> Case:
    arguments, expected, given, sizes = (
        _value({"dict": description[name]}, blobs) for name in ("arguments", "expected", "given", "sizes")
    )
    case = Case(**arguments).expect(**expected).given(**given).work(**description["work"])
    for limits in description["within"]:
        case = case.within(**limits)
    return with_origin(case, sizes, description["seed"])


def load_case(path: PathLike) -> Case:
    """A case that `save_case` or a hunt wrote."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "numpy") as file:
            if _KEY not in (file.metadata() or {}):
                raise FileError(f"{path} is not a case that vkkit saved")
            description = json.loads(file.metadata()[_KEY])
            if description["version"] > VERSION:
                raise FileError(
                    f"{path} has format version {description['version']}; update vkkit, which reads {VERSION}"
                )
            names = file.keys()
            return _case(description, {name: file.get_tensor(name) for name in names})
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise FileError(f"{path} is not a readable case: {error}") from None
