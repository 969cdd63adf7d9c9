"""Kernel: a shader and how to dispatch it."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.files import PathLike, read_bytes
from vkkit.glsl.compile import COMPILERS, Compiled
from vkkit.glsl.options import TARGETS
from vkkit.glsl.source import Source, gather, normalised, read_text
from vkkit.spirv.float_controls import parse_controls

if TYPE_CHECKING:
    from vkkit.model.case import Case
    from vkkit.runtime.device import DeviceLike

Extent = int | Sequence[int]
Grid = Extent | Callable[[Any], Extent]
BindKey = str | int | tuple[int, int]  # a name, a binding, or a set and a binding

MAX_SPIRV_BYTES = 64 << 20
UNNAMED = "<source>"


def merged(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Newer entries come last, so they win where two keys mean one thing: a constant's name and its id."""
    if not isinstance(new, Mapping):
        raise UsageError(f"expected a dict, but got {new!r}")
    return MappingProxyType({**{key: value for key, value in old.items() if key not in new}, **new})


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Kernel:
    """A compute shader, from a GLSL or .spv file or from text. It is immutable; a file is read at each use.

    A function of the context may stand for the grid, a subgroup setting, or a define's or constant's value.
    """

    path: Path | None
    defines: Mapping[str, Any]
    constants: Mapping[str | int, Any]
    include_dirs: tuple[Path, ...]
    threads: Grid | None
    groups: Grid | None
    compiler: str
    target: str
    optimize: bool
    debug: bool
    subgroup_size: int | Callable[[Any], int | None] | None
    full_subgroups: bool | Callable[[Any], bool]
    float_controls: tuple[str, ...]
    robust: bool
    _name: str | None = None
    _binds: Mapping[BindKey, Any] = field(default_factory=dict)
    _host: Mapping[str, Any] = field(default_factory=dict)  # tuned values, which win over a case's
    _texts: Mapping[str, str] = field(default_factory=dict)  # stand in for files, the main one included
    _spirv: bytes | None = None  # a snapshot of a .spv file

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        source: str | None = None,
        name: str | None = None,
        defines: Mapping[str, Any] | None = None,
        constants: Mapping[Any, Any] | None = None,
        include_dirs: Iterable[PathLike] | PathLike = (),
        threads: Grid | None = None,
        groups: Grid | None = None,
        compiler: str = "auto",
        target: str = "vulkan1.2",
        optimize: bool = False,
        debug: bool = False,
        subgroup_size: int | Callable[[Any], int | None] | None = None,
        full_subgroups: bool | Callable[[Any], bool] = False,
        float_controls: Iterable[str] | str = (),
        robust: bool = False,
    ) -> None:
        if (path is None) == (source is None):
            raise UsageError("Kernel takes either a path or source=")
        given = locals()
        state = {setting: given[setting] for setting in (*_SETTINGS, "name")}
        self._become(
            {"path": None, "defines": {}, "constants": {}},
            state
            | ({} if path is None else {"path": path})
            | {"defines": defines or {}, "constants": constants or {}, "source": source},
        )

    def _become(self, old: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        state = {"_binds": {}, "_host": {}, "_texts": {}, "_spirv": None, **old}
        for name, value in sorted(changes.items(), key=lambda change: change[0] != "path"):
            if name == "path":
                state |= _moved(state, value)
            elif name in ("defines", "constants", "_binds", "_host"):
                state[name] = merged(state[name], value)
            elif name == "include_dirs":
                state[name] = tuple(
                    map(_absolute, [value] if isinstance(value, str | os.PathLike) else value)
                )
            elif name == "float_controls":
                state[name] = (value,) if isinstance(value, str) else tuple(value or ())
            elif name in ("source", "files"):
                texts = value if name == "files" else {} if value is None else {_origin(state["path"]): value}
                if not all(isinstance(text, str) for text in texts.values()):
                    raise UsageError("a shader's source must be a str")
                state["_texts"] = merged(state["_texts"], {str(k): normalised(v) for k, v in texts.items()})
            elif name == "name":
                state["_name"] = None if value is None else str(value)
            elif name in _SETTINGS or name == "_spirv":
                state[name] = value
            else:
                raise UsageError(
                    f"Kernel has no setting {name!r}. "
                    f"It has path, name, source, files, {', '.join(_SETTINGS)}"
                )
        self.__dict__.update(state)
        self._validate()

    def _validate(self) -> None:
        if self.threads is not None and self.groups is not None:
            raise UsageError("give the grid as threads= or as groups=, not both")
        for name, choices in (("compiler", COMPILERS), ("target", TARGETS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} is one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in self.defines:
            if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", name, re.ASCII):
                raise UsageError(f"{name!r} cannot be the name of a define")
        if self._is_binary and (self.defines or self._texts or self.compiler == "naga"):
            raise UsageError(f"{self.name} is compiled already, so it takes no defines, source or compiler")
        parse_controls(self.float_controls)

    def replace(self, **changes: Any) -> Kernel:
        """A copy with other settings. `defines` and `constants` are merged into the present ones.

        `path` takes another file. `source` replaces the text and keeps the path, for includes.
        `files` replaces texts by path.
        """
        if ("threads" in changes) != ("groups" in changes):
            changes = {"threads": None, "groups": None} | changes
        made = object.__new__(Kernel)
        made._become(self.__dict__, changes)
        return made

    def bind(self, by_number: Mapping[BindKey, Any] | None = None, /, **names: Any) -> Kernel:
        """Map the shader's names to a case's name, a value, a function of the context, or None if unused.

        A dict may come first, with keys that are a binding's number or (set, binding).
        """
        return self.replace(_binds={**(by_number or {}), **names})

    def snapshot(self) -> Kernel:
        """A copy that holds the present text, includes too, and no longer looks at those files."""
        if self._is_binary:
            return self.replace(_spirv=self._binary())
        return self.replace(files=self.files)

    def compile(self, case: Case | None = None, device: DeviceLike = None) -> Compiled:
        """SPIR-V and interface. Defines and constants that are functions need a case."""
        from vkkit.model.stage import compile_kernel

        return compile_kernel(self, case, device)

    @property
    def name(self) -> str:
        """For tables, plots and messages. By default, the file's."""
        return self._name or (self.path.name if self.path else UNNAMED)

    @property
    def source(self) -> str:
        if self._is_binary:
            raise UsageError(f"{self.name} is compiled already, and has no source")
        origin = _origin(self.path)
        return self._texts[origin] if origin in self._texts else read_text(Path(origin))

    @property
    def files(self) -> dict[str, str]:
        """The text of the shader and then of each file that it may include, by the names in diagnostics."""
        return {} if self._is_binary else dict(self._gathered().texts)

    @property
    def _is_binary(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".spv"

    def _binary(self) -> bytes:
        return self._spirv or read_bytes(Path(_origin(self.path)), MAX_SPIRV_BYTES)

    def _gathered(self) -> Source:
        # Text with no file includes from the current folder, as it would if it were saved there.
        folders = (*self.include_dirs, *([] if self.path else [Path.cwd()]))
        return gather(_origin(self.path), self.source, folders, self._texts)

    def __repr__(self) -> str:
        settings: dict[str, Any] = {"defines": self.defines, "constants": self.constants}
        shown = [f"{name}={dict(values)}" for name, values in settings.items() if values]
        return f"Kernel({', '.join([self.name, *shown])})"


_SETTINGS = [
    found.name for found in dataclasses.fields(Kernel) if found.name != "path" and found.name[0] != "_"
]


def binds_of(kernel: Kernel) -> Mapping[BindKey, Any]:
    """What `kernel.bind` has mapped."""
    return kernel._binds


def with_tuned_values(kernel: Kernel, values: Mapping[str, Any]) -> Kernel:
    """A copy whose functions and blocks see these values in place of a case's of the same names."""
    return kernel.replace(_host=values)


def _moved(state: Mapping[str, Any], path: Any) -> dict[str, Any]:
    """What another file changes: no frozen text or name of the old one stays."""
    if not isinstance(path, str | os.PathLike) or "\n" in str(path):
        raise UsageError("a Kernel's path names a file; pass text as Kernel(source=...)")
    return {"path": _absolute(path), "_texts": {}, "_spirv": None, "_name": None}


def _absolute(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def _origin(path: Path | None) -> str:
    return UNNAMED if path is None else str(path)
