"""The data of a kernel. `Stage` compiles it, and `Kernel` adds the methods that users call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vkkit.errors import UsageError
from vkkit.files import read_bytes
from vkkit.glsl.source import SHADERS, Source, gather, read_text
from vkkit.model.frozen import Frozen

Extent = int | Sequence[int]
Grid = Extent | Callable[[Any], Extent]
BindKey = str | int | tuple[int, int]  # a name, a binding, or a set and a binding

MAX_SPIRV_BYTES = 64 << 20
UNNAMED = "<source>"  # the file name of GLSL that was given as text


@dataclass(frozen=True)
class KernelState:
    """What a kernel holds besides its public settings."""

    name: str | None = None  # if one was given
    texts: Mapping[str, str] = field(default_factory=dict)  # by path; read in place of those files
    spirv: bytes | None = None  # given as bytes, or a snapshot of a .spv file
    named: bytes | None = None  # the unoptimised form of `spirv`, if that has lost its names
    default_dirs: tuple[Path, ...] = ()  # where a snapshot looked for includes after `include_dirs`
    binds: Mapping[BindKey, Any] = field(default_factory=dict)
    tuned: Mapping[str, Any] = field(default_factory=dict)  # chosen by `tune`; they override a case's values
    # The ids of the constants that a recorded program set. As in Vulkan, the code need not declare them.
    optional_constants: tuple[int, ...] = ()
    scalar_decoders: bool = False  # whether to drop the code's vector decoders, as its program would
    # The bytes of each file's list of accepted findings, by the file's path. None reads them at each use.
    acceptances: Mapping[str, bytes] | None = None


@dataclass(frozen=True, eq=False, repr=False, init=False)
class KernelSettings(Frozen):
    """A shader's code and settings. `Kernel` documents each field."""

    path: Path | None = field(init=False)  # so `dataclasses.replace`, which would drop the state, fails
    entry_point: str | None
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
    _state = KernelState()  # has no annotation, so that it is not listed among the fields

    @property
    def name(self) -> str:
        """The label in tables, plots and messages. By default it is the file's name."""
        unnamed = "<spirv>" if self._is_binary else UNNAMED
        return self._state.name or (self.path.name if self.path else unnamed)

    @property
    def source(self) -> str:
        """The shader's GLSL. A kernel made from SPIR-V has none, and raises UsageError."""
        if self._is_binary:
            raise UsageError(f"{self.name} is compiled already, and has no source")
        text = self._state.texts.get(self._main_file)
        return read_text(Path(self._main_file)) if text is None else text

    @property
    def files(self) -> dict[str, str]:
        """The text of the shader and then of each file that it may include, by the names in diagnostics."""
        return {} if self._is_binary else dict(self._gathered().texts)

    @property
    def _main_file(self) -> str:
        return UNNAMED if self.path is None else str(self.path)

    @property
    def _is_binary(self) -> bool:
        return self.path.suffix.lower() == ".spv" if self.path else self._state.spirv is not None

    def _binary(self) -> bytes:
        held = self._state.spirv
        return read_bytes(Path(self._main_file), MAX_SPIRV_BYTES) if held is None else held

    def _default_dirs(self) -> tuple[Path, ...]:
        """Text with no file includes from the current folder, as it would if it were saved there."""
        return self._state.default_dirs or (*([] if self.path else [Path.cwd()]), SHADERS / "include")

    def _gathered(self) -> Source:
        """The GLSL with every file that it may include."""
        folders = (*self.include_dirs, *self._default_dirs())
        return gather(self._main_file, self.source, folders, self._state.texts)
