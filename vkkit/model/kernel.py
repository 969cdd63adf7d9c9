"""Kernel: a shader and how to dispatch it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from vkkit.errors import UsageError
from vkkit.files import PathLike
from vkkit.glsl.compile import COMPILERS, Compiled
from vkkit.glsl.options import TARGETS
from vkkit.glsl.source import Source, normalised
from vkkit.model.case import Case, brief
from vkkit.model.frozen import merged
from vkkit.model.settings import UNNAMED as UNNAMED
from vkkit.model.settings import BindKey, Grid, KernelSettings, KernelState
from vkkit.model.stage import Stage, scope_for_compiling
from vkkit.runtime.device import DeviceLike
from vkkit.spirv.float_controls import parse_controls

_SETTINGS = [found.name for found in fields(KernelSettings)]


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Kernel(KernelSettings):
    """A compute shader and how to dispatch it. It is immutable, but its files are read again at each use.

    Give just one of `path`, `source` and `spirv`. The grid, the subgroup settings, and the value of a define
    or constant may each be a function of the context, such as ``lambda a: a.n``. The context has the case's
    arguments and sizes, the kernel's defines and constants, ``local_size`` and ``device``.

    Parameters
    ----------
    path : str or Path, optional
        A GLSL file, or a ``.spv`` file.
    source : str, optional
        GLSL as text.
    spirv : bytes, optional
        A SPIR-V module.
    entry_point : str, optional
        Which compute entry point to run. A module that has several needs it.
    name : str, optional
        The label in tables, plots and messages. By default it is the file's name.
    defines : dict, optional
        Macros by name. None leaves one undefined.
    constants : dict, optional
        Specialization constants, by name or id.
    include_dirs : path or list of paths
        Searched for includes, after the including file's folder.
    threads, groups : int, tuple of up to three, or function, optional
        The grid in invocations, or else in workgroups. The default is one invocation for each element of
        the first output.
    compiler : {"auto", "shaderc", "glslc", "naga"}
        "auto" takes libshaderc, or else the glslc program.
    target : str
        The Vulkan version to compile for.
    optimize, debug : bool
        Whether to run the optimizer, and to keep line numbers in the SPIR-V.
    subgroup_size : int or function, optional
        The subgroup size that the pipeline requires.
    full_subgroups : bool or function
        Whether the pipeline requires full subgroups.
    float_controls : str or list of str
        Execution modes to write into the SPIR-V, each with a width, such as "rte16".
    robust : bool
        Whether to turn on robust buffer access.

    Attributes
    ----------
    path, entry_point, defines, constants, include_dirs, threads, groups, compiler, target
        As given. Paths are absolute, and dicts are read-only.
    optimize, debug, subgroup_size, full_subgroups, float_controls, robust
        As given.

    Raises
    ------
    UsageError
        If a setting is invalid, or two exclude each other. The code itself is not read until it is used.

    Examples
    --------
    >>> kernel = vkkit.Kernel("scale.comp", threads=lambda a: a.n)
    >>> vkkit.check(kernel, case).ok
    True
    >>> vkkit.Kernel(spirv=kernel.compile().spirv, entry_point="main", name="built")
    Kernel(built)
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        source: str | None = None,
        spirv: bytes | None = None,
        entry_point: str | None = None,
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
        if sum(code is not None for code in (path, source, spirv)) != 1:
            raise UsageError(
                "Kernel takes either a path, source= or spirv=, and only one of them. "
                "To change a kernel, call its replace()."
            )
        defines, constants = defines or {}, constants or {}
        given = locals()
        settings = [key for key in (*_SETTINGS, "source", "spirv", "name") if given[key] is not None]
        self._set(**dict.fromkeys(_SETTINGS) | {"defines": {}, "constants": {}})
        self._apply({"include_dirs": (), "float_controls": ()} | {key: given[key] for key in settings})

    def replace(self, **changes: Any) -> Kernel:
        """Copy the kernel with other settings.

        Parameters
        ----------
        **changes
            Any argument of `Kernel`. `defines` and `constants` are merged into the present ones. `path` and
            `spirv` take other code. `source` replaces the text but keeps the path, so includes still
            resolve; it takes the place of `spirv` too. There is also `files`, a dict of texts by path to read
            in place of those files.

        Returns
        -------
        Kernel
            The copy.

        Raises
        ------
        UsageError
            If a setting is unknown or invalid.

        Examples
        --------
        >>> kernel.replace(defines={"A": 1}).replace(defines={"B": 2})
        Kernel(scale.comp, defines={'A': 1, 'B': 2})
        """
        if "path" in changes and changes.get("spirv") is not None:
            raise UsageError("replace() takes either path= or spirv=, and only one of them")
        if "threads" in changes or "groups" in changes:
            changes = {"threads": None, "groups": None} | changes
        made = self._with()
        made._apply(changes)
        return made

    def bind(self, by_number: Mapping[BindKey, Any] | None = None, /, **names: Any) -> Kernel:
        """Say where the shader's buffers and block members come from, if the case has other names.

        Parameters
        ----------
        by_number : dict, optional
            Like `names`, but each key is a binding's number, or (set, binding).
        **names
            For each name in the shader: a name in the case, a value, a function of the context, or None if
            the shader does not use it.

        Returns
        -------
        Kernel
            A copy, with these added to what was bound before.

        Examples
        --------
        >>> bound = kernel.bind(src="x", dst="y", k=3.0, n=lambda a: a.x.size)
        >>> vkkit.check(bound, vkkit.Case(x=np.ones(4)).expect(y=np.full(4, 3.0))).ok
        True
        """
        return with_state(self, binds=merged(merged(self._state.binds, by_number or {}), names))

    def snapshot(self) -> Kernel:
        """Read the shader and its includes now, so that later changes to the files have no effect.

        Returns
        -------
        Kernel
            A copy that holds the code. It also runs in another process, where the files may be absent.

        Raises
        ------
        FileError
            If a file cannot be read.

        Examples
        --------
        >>> kernel.snapshot().source == kernel.source
        True
        """
        if self._is_binary:
            return with_state(self, spirv=self._binary())
        files = self.files
        folders = self._default_dirs() if len(files) > 1 else ()
        return with_state(self, texts=merged(self._state.texts, files), default_dirs=folders)

    def compile(self, case: Case | None = None, device: DeviceLike = None) -> Compiled:
        """Compile the shader without running it.

        Parameters
        ----------
        case : Case, optional
            What the functions among the defines and constants see. Without one, a constant that is a
            function keeps its default.
        device : str or Device, optional
            What those functions see as ``a.device``.

        Returns
        -------
        Compiled
            It has ``.spirv``, ``.interface``, ``.warnings`` and ``.disassembly()``.

        Raises
        ------
        CompileError
            If the GLSL has errors.
        FileError
            If a file cannot be read, or the SPIR-V is damaged.
        UsageError
            If the shader has no such constant or entry point.

        Examples
        --------
        >>> [member.name for member in kernel.compile().interface.push_constants]
        ['n', 'k']
        """
        known = {key: value for key, value in self.constants.items() if case or not callable(value)}
        return Stage(self.name, self._with(constants=known), scope_for_compiling(case, device)).specialized()

    def _apply(self, changes: Mapping[str, Any]) -> None:
        """Make these changes to a kernel that is still being made."""
        # Other code comes first, because it discards the old code's name and texts.
        for name in sorted(changes, key=lambda name: name not in ("path", "spirv")):
            self._set(**self._fields_for(name, changes[name]))
        self._validate()

    def _fields_for(self, name: str, value: Any) -> dict[str, Any]:
        """The new values of the fields that one argument of `replace` changes."""
        state = self._state
        match name:
            case "source" | "spirv" if value is None:
                return {}
            case "path":
                if not isinstance(value, str | os.PathLike) or "\n" in str(value):
                    raise UsageError("a Kernel's path names a file; pass text as source= and bytes as spirv=")
                without_code = replace(state, name=None, texts={}, spirv=None, named=None, default_dirs=())
                return {"path": _absolute(value), "_state": replace(without_code, acceptances=None)}
            case "spirv":
                return {
                    "path": None,
                    "_state": replace(state, spirv=_module_bytes(value), named=None, texts={}),
                }
            case "source":
                if self._is_binary and self.path is None:
                    self._set(_state=replace(state, spirv=None, named=None))
                return self._fields_for("files", {self._main_file: value})
            case "files":
                if not all(isinstance(text, str) for text in value.values()):
                    raise UsageError("a shader's source must be a str")
                texts = {str(path): normalised(text) for path, text in value.items()}
                return {"_state": replace(state, texts=merged(state.texts, texts))}
            case "name":
                return {"_state": replace(state, name=None if value is None else str(value))}
            case "defines" | "constants":
                value = merged(getattr(self, name), value)
            case "include_dirs":
                value = tuple(map(_absolute, [value] if isinstance(value, str | os.PathLike) else value))
            case "float_controls":
                value = (value,) if isinstance(value, str) else tuple(value or ())
        if name not in _SETTINGS:
            known = ", ".join(["name", "source", "spirv", "files", *_SETTINGS])
            raise UsageError(f"Kernel has no setting {name!r}. It has {known}")
        return {name: value}

    def _validate(self) -> None:
        if self.threads is not None and self.groups is not None:
            raise UsageError("give the grid as threads= or as groups=, not both")
        for name, choices in (("compiler", COMPILERS), ("target", TARGETS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} is one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in self.defines:
            if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", name, re.ASCII):
                raise UsageError(f"{name!r} cannot be the name of a define")
        if not isinstance(self.entry_point, str | None):
            raise UsageError(f"entry_point is a name, not {brief(self.entry_point)}")
        if self._is_binary and (self.defines or self._state.texts or self.compiler == "naga"):
            raise UsageError(f"{self.name} is compiled already, so it takes no defines, source or compiler")
        parse_controls(self.float_controls)

    def __repr__(self) -> str:
        settings: dict[str, Any] = {"defines": self.defines, "constants": self.constants}
        shown = [f"{name}={dict(values)}" for name, values in settings.items() if values]
        return f"Kernel({', '.join([self.name, *shown])})"


def state_of(kernel: Kernel) -> KernelState:
    """What the kernel holds besides its public settings."""
    return kernel._state


def with_state(kernel: Kernel, **changes: Any) -> Kernel:
    """A copy with these fields of its `KernelState` replaced."""
    return kernel._with(_state=replace(kernel._state, **changes))


def source_of(kernel: Kernel) -> Source:
    """The kernel's GLSL, with the file that each #include leads to."""
    return kernel._gathered()


def is_binary(kernel: Kernel) -> bool:
    """Whether the kernel was made from SPIR-V, and so has no source."""
    return kernel._is_binary


def binds_of(kernel: Kernel) -> Mapping[BindKey, Any]:
    """What `kernel.bind` has mapped."""
    return kernel._state.binds


def with_tuned_values(kernel: Kernel, values: Mapping[str, Any]) -> Kernel:
    """A copy whose functions and blocks see these values in place of a case's of the same names."""
    return with_state(kernel, tuned=merged(kernel._state.tuned, values))


def _module_bytes(spirv: Any) -> bytes:
    try:
        return memoryview(spirv).tobytes()
    except TypeError:
        raise UsageError(f"spirv= takes bytes, not {brief(spirv)}. Give a .spv file as the path.") from None


def _absolute(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()
