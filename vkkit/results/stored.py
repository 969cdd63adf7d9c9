"""Results as versioned JSON."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from types import GenericAlias
from typing import Any, NoReturn, TypeVar, get_type_hints

import cattrs
import cattrs.gen
import numpy as np

from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike, read_bytes
from vkkit.model.chain import Chain, Runnable
from vkkit.model.kernel import UNNAMED, Kernel, binds_of, state_of, with_state

VERSION = 1
MAX_BYTES = 256 << 20
_PLAIN_SETTINGS = ("compiler", "target", "optimize", "debug", "subgroup_size", "full_subgroups", "robust")
_FUNCTION = {"function": True}
T = TypeVar("T")


def _plain(value: Any) -> Any:
    """A size, define or constant: anything that JSON lacks is kept as its text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    finite = not isinstance(value, float) or math.isfinite(value)
    return value if isinstance(value, str | int | float | None) and finite else str(value)


def _not_stored(_: Any) -> NoReturn:
    raise UsageError(
        "this kernel was read from a result, which does not store functions or arrays; set them again"
    )


def _setting(value: Any) -> Any:
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, list | tuple):
        return list(map(_setting, value))
    return _plain(value) if isinstance(value, str | int | float | np.generic | None) else _FUNCTION


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return _not_stored if value == _FUNCTION else float(value["float"])
    return tuple(map(_restored, value)) if isinstance(value, list) else value


def _store_kernel(kernel: Runnable) -> dict[str, Any]:
    if isinstance(kernel, Chain):
        return {
            "steps": {name: _store_kernel(step) for name, step in kernel.steps.items()},
            "scratch": [*kernel.scratch],
        }
    tables: dict[str, Mapping[Any, Any]] = {
        "defines": kernel.defines,
        "constants": kernel.constants,
        "binds": binds_of(kernel),
        "host": state_of(kernel).tuned,
    }
    return {
        "path": kernel.path and str(kernel.path),
        "name": state_of(kernel).name,
        "files": dict(state_of(kernel).texts),
        "spirv": state_of(kernel).spirv and base64.b64encode(state_of(kernel).spirv or b"").decode(),
        "include_dirs": list(map(str, kernel.include_dirs)),
        **{name: [[key, _setting(value)] for key, value in table.items()] for name, table in tables.items()},
        **{
            name: _setting(getattr(kernel, name))
            for name in ("threads", "groups", "float_controls", *_PLAIN_SETTINGS)
        },
    }


def _local(name: str) -> str:
    """A path that may have been saved on another system, as this one would spell it."""
    windows = PureWindowsPath(name)
    return name if name == UNNAMED else str(Path(windows.as_posix() if windows.drive else name).absolute())


def _restore_kernel(stored: dict[str, Any], _: Any = None) -> Runnable:
    if "steps" in stored:
        steps: dict[str, Any] = {name: _restore_kernel(step) for name, step in stored["steps"].items()}
        return Chain(steps, dict.fromkeys(stored["scratch"], _not_stored))
    defines, constants, binds, host = (
        {_restored(key): _restored(value) for key, value in stored[name]}
        for name in ("defines", "constants", "binds", "host")
    )
    names = ("threads", "groups", "float_controls", *_PLAIN_SETTINGS)
    kernel = (Kernel(_local(stored["path"])) if stored["path"] else Kernel(source="")).replace(
        name=stored["name"],
        files={_local(name): text for name, text in stored["files"].items()},
        include_dirs=list(map(_local, stored["include_dirs"])),
        defines=defines,
        constants=constants,
        **{name: _restored(stored[name]) for name in names},
    )
    return with_state(
        kernel, binds=binds, tuned=host, spirv=stored["spirv"] and base64.b64decode(stored["spirv"])
    )


def _is_named_tuple(kind: Any) -> bool:
    return hasattr(kind, "_fields")


def _exactly(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value


def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(unstruct_collection_overrides={frozenset: sorted})

    def omissions(kind: Any) -> dict[str, Any]:
        transient = (found.name for found in dataclasses.fields(kind) if found.metadata.get("transient"))
        return dict.fromkeys(transient, cattrs.gen.override(omit=True))

    converter.register_unstructure_hook_factory(
        dataclasses.is_dataclass,
        lambda kind: cattrs.gen.make_dict_unstructure_fn(kind, converter, **omissions(kind)),
    )
    converter.register_structure_hook_factory(
        dataclasses.is_dataclass,
        lambda kind: cattrs.gen.make_dict_structure_fn(kind, converter, **omissions(kind)),
    )

    def named_tuple(kind: Any) -> Any:
        """cattrs does not resolve the annotations of these by itself."""
        items: Any = GenericAlias(tuple, tuple(get_type_hints(kind).values()))
        return lambda stored, _: kind(*converter.structure(stored, items))

    converter.register_unstructure_hook_func(_is_named_tuple, _plain)
    converter.register_structure_hook_factory(_is_named_tuple, named_tuple)
    # JSON has no infinity or NaN. float() reads their names back.
    converter.register_unstructure_hook(float, lambda number: _plain(float(number)))
    for kind in (str, bool):  # cattrs would make one out of anything
        converter.register_structure_hook(kind, _exactly)
    converter.register_unstructure_hook_func(lambda kind: kind is Any, _plain)
    converter.register_structure_hook_func(lambda kind: kind is Any, lambda value, _: _restored(value))
    converter.register_unstructure_hook_func(
        lambda kind: kind == Runnable or kind in (Kernel, Chain), _store_kernel
    )
    converter.register_structure_hook(Runnable, _restore_kernel)
    return converter


_CONVERTER = _converter()


def dump(result: Any) -> str:
    document = {
        "format": "vkkit." + type(result).__name__,
        "version": VERSION,
        **_CONVERTER.unstructure(result),
    }
    return json.dumps(document, allow_nan=False)


def parse(path: PathLike, kinds: Mapping[str, type[T]]) -> T:
    """`kinds` has the classes that may be stored, by name."""
    data = read_bytes(Path(path).expanduser(), MAX_BYTES)
    try:
        document = json.loads(data)
        name = document.get("format", "").removeprefix("vkkit.") if isinstance(document, dict) else ""
        if name not in kinds:
            raise FileError(f"{path} is not a result that vkkit saved")
        if document["version"] > VERSION:
            raise FileError(
                f"{path} has format version {document['version']}; update vkkit, which reads {VERSION}"
            )
        result = _CONVERTER.structure(document, kinds[name])
        repr(result)  # fields of the right types can still make no sense, as a report with no cases does
        return result
    except cattrs.BaseValidationError as error:
        raise FileError(f"{path} is damaged: {'; '.join(cattrs.transform_error(error)[:3])}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise FileError(f"{path} is not a readable result: {error!r}") from None
