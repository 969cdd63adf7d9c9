"""A kernel or a chain as JSON, inside a result."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from vkkit.model.chain import Chain, Runnable
from vkkit.model.kernel import UNNAMED, Kernel, state_of, with_state
from vkkit.storage.schema import KERNEL_SETTINGS
from vkkit.storage.values import decode, encode_setting, not_stored


def encode_kernel(kernel: Runnable) -> dict[str, Any]:
    if isinstance(kernel, Chain):
        steps = {name: encode_kernel(step) for name, step in kernel.steps.items()}
        return {"steps": steps, "scratch": list(kernel.scratch)}
    state = state_of(kernel)
    return {
        "path": kernel.path and str(kernel.path),
        "name": state.name,
        "files": dict(state.texts),
        "spirv": None if state.spirv is None else base64.b64encode(state.spirv).decode(),
        "named": None if state.named is None else base64.b64encode(state.named).decode(),
        "include_dirs": list(map(str, kernel.include_dirs)),
        "default_dirs": list(map(str, state.default_dirs)),
        "defines": _pairs(kernel.defines),
        "constants": _pairs(kernel.constants),
        "optional_constants": list(state.optional_constants),
        "scalar_decoders": state.scalar_decoders,
        "binds": _pairs(state.binds),
        "host": _pairs(state.tuned),
        **{key: encode_setting(getattr(kernel, name)) for key, name in KERNEL_SETTINGS.fields.items()},
    }


def decode_kernel(stored: dict[str, Any]) -> Runnable:
    if "steps" in stored:
        steps: dict[str, Any] = {name: decode_kernel(step) for name, step in stored["steps"].items()}
        return Chain(steps, dict.fromkeys(stored["scratch"], not_stored))
    kernel = with_state(
        Kernel(_local(stored["path"])) if stored["path"] else Kernel(source=""),
        texts={},
        spirv=_module(stored["spirv"]),
        named=_module(stored.get("named")),
        default_dirs=tuple(Path(_local(folder)) for folder in stored.get("default_dirs", ())),
        optional_constants=tuple(map(int, stored.get("optional_constants", ()))),
        scalar_decoders=bool(stored.get("scalar_decoders")),
        binds=dict(decode(stored["binds"])),
        tuned=dict(decode(stored["host"])),
    )
    return kernel.replace(
        name=stored["name"],
        files={_local(name): text for name, text in stored["files"].items()},
        include_dirs=list(map(_local, stored["include_dirs"])),
        defines=dict(decode(stored["defines"])),
        constants=dict(decode(stored["constants"])),
        **{name: decode(stored[key]) for key, name in KERNEL_SETTINGS.fields.items() if key in stored},
    )


def _module(stored: str | None) -> bytes | None:
    return None if stored is None else base64.b64decode(stored)


def _pairs(table: Mapping[Any, Any]) -> Any:
    """A list of (key, value), because the keys of a JSON object cannot be numbers or tuples."""
    return encode_setting(list(table.items()))


def _local(name: str) -> str:
    """A path that may have been saved on another system, as this one would spell it."""
    windows = PureWindowsPath(name)
    return name if name == UNNAMED else str(Path(windows.as_posix() if windows.drive else name).absolute())
