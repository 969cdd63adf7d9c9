"""A result as a JSON file. The schema gives its keys, and the fields' annotations give their types."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Any, get_args, get_type_hints

import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from vkkit.errors import FileError
from vkkit.files import PathLike, read_bytes
from vkkit.model.chain import Chain, Runnable
from vkkit.model.kernel import Kernel
from vkkit.storage.kernels import decode_kernel, encode_kernel
from vkkit.storage.schema import RESULTS, StoredObject
from vkkit.storage.values import decode, encode_plain
from vkkit.storage.version import VERSION, decoding, require_known_version

MAX_BYTES = 256 << 20


def result_json(result: Any, format_name: str) -> str:
    """`format_name` is the result's key in the schema."""
    kind: type = type(result)
    fields = converter_for(kind, RESULTS[format_name]).unstructure(result)
    return json.dumps({"format": format_name, "version": VERSION, **fields}, allow_nan=False)


def read_result(path: PathLike, classes: Mapping[str, type]) -> Any:
    """`classes` has the class for each format in the schema."""
    with decoding(path, "result"):
        document = json.loads(read_bytes(Path(path).expanduser(), MAX_BYTES))
        name = document.get("format", "") if isinstance(document, dict) else ""
        if name in RESULTS and name not in classes:
            found, *wanted = (one.removeprefix("vkkit.") for one in (name, *classes))
            raise FileError(f"{path} holds a {found}, and not a {' or '.join(wanted)}")
        if name not in classes:
            raise FileError(f"{path} is not a result that vkkit saved")
        require_known_version(document, path)
        try:
            result: Any = converter_for(classes[name], RESULTS[name]).structure(document, classes[name])
        except cattrs.BaseValidationError as error:
            raise FileError(f"{path} is damaged: {'; '.join(cattrs.transform_error(error)[:3])}") from None
        repr(result)  # fails if fields of the right types make no sense, as a report with no cases does
        return result


@cache
def converter_for(kind: type, schema: StoredObject) -> cattrs.Converter:
    """Converts between `kind` and JSON's types. Raises TypeError if the class and the schema disagree."""
    converter = cattrs.Converter(unstruct_collection_overrides={frozenset: sorted})
    # JSON has no infinity or NaN. float() reads their names back.
    converter.register_unstructure_hook(float, lambda x: float(x) if math.isfinite(x) else str(x))
    converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
    converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text, validate=True))
    for plain in (str, bool):  # cattrs would make one out of anything
        converter.register_structure_hook(plain, _require_instance)
    converter.register_unstructure_hook_func(lambda hint: hint is Any, encode_plain)
    converter.register_structure_hook_func(lambda hint: hint is Any, lambda stored, _: decode(stored))
    converter.register_unstructure_hook_func(lambda hint: hint in (Runnable, Kernel, Chain), encode_kernel)
    for runnable in (Runnable, Kernel):
        converter.register_structure_hook(runnable, lambda stored, _: decode_kernel(stored))
    _register(converter, kind, schema)
    return converter


def _register(converter: cattrs.Converter, kind: Any, schema: StoredObject) -> None:
    """Add the hooks for one class, after those for the classes in its fields."""
    hints, names = get_type_hints(kind), list(schema.fields.values())
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    transient = [found.name for found in fields if found.metadata.get("transient")]  # never stored
    if differing := {*names, *transient} ^ {*getattr(kind, "_fields", (found.name for found in fields))}:
        raise TypeError(f"{kind.__name__} and the storage schema differ in {', '.join(sorted(differing))}")
    for key, name in schema.fields.items():
        for inner in _classes_in(hints[name]):
            _register(converter, inner, schema.nested.get(key, StoredObject("")))
    if fields:
        keys: dict[str, Any] = {name: override(rename=key) for key, name in schema.fields.items()}
        keys |= dict.fromkeys(transient, override(omit=True))
        converter.register_unstructure_hook(kind, make_dict_unstructure_fn(kind, converter, **keys))
        converter.register_structure_hook(kind, make_dict_structure_fn(kind, converter, **keys))
        return
    array: Any = GenericAlias(tuple, tuple(hints[name] for name in names))
    converter.register_unstructure_hook(
        kind, lambda value: converter.unstructure([getattr(value, name) for name in names], array)
    )
    converter.register_structure_hook(
        kind, lambda stored, _: kind(**dict(zip(names, converter.structure(stored, array), strict=True)))
    )


def _classes_in(hint: Any) -> Iterator[Any]:
    """The dataclasses and named tuples in an annotation, other than kernels and chains."""
    if (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")) and hint not in (Kernel, Chain):
        yield hint
    for argument in get_args(hint):
        yield from _classes_in(argument)


def _require_instance(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value
