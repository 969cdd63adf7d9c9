"""Op: a shader of the library, with what it should compute and the cases to try it on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.checking.check import run
from vkkit.errors import CompileError, UnsupportedError, UsageError
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.problem import Problem
from vkkit.ops.tuned.variant import Tuned
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import DeviceLike, as_device
from vkkit.tensor.types import Array

Sizes = Mapping[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """Call it with arrays, take a `.case(...)` for them, or hand it to any verb."""

    kernel: Kernel
    _pose: Callable[..., Problem]  # its parameters and docstring are the op's
    family: Family
    types: tuple[str, ...]  # what the family takes as `dtype`
    _edges: Sequence[Sizes] = ()  # where shaders of this kind have gone wrong
    _large: Callable[[DeviceInfo], Sequence[Sizes]] = lambda device: ()
    _tuned: Callable[[str, Family], Tuned] | None = None

    def __post_init__(self) -> None:
        self.__dict__.update(__doc__=inspect.getdoc(self._pose))

    @property
    def name(self) -> str:
        return self.kernel.name.removesuffix(".comp")

    @cached_property
    def tuned(self) -> Tuned | None:
        """The fast form, if the op has one."""
        return self._tuned(self.name, self.family) if self._tuned else None

    def kernel_for(self, case: Case, device: DeviceLike = None) -> Runnable:
        """What a call runs: the tuned kernel if it suits the case and the device, or else the plain one."""
        if self.tuned is None:
            return self.kernel
        try:
            self.tuned.kernel.compile(case, device)
        except (UnsupportedError, CompileError):  # the second from a compiler that lacks an extension
            return self.kernel
        return self.tuned.kernel

    def __call__(
        self,
        *arguments: Any,
        dst: Any = None,
        device: DeviceLike = None,
        timeout: float = DEFAULT_TIMEOUT,
        **named: Any,
    ) -> Array:
        """The shader's result, in a new array."""
        case = self._problem(arguments, named).call(dst)
        return run(self.kernel_for(case, device), case, device=device, timeout=timeout)["dst"]

    def case(self, *arguments: Any, dst: Any = None, **named: Any) -> Case:
        """The same call as a Case, with its reference, tolerance, bytes and FLOPs.

        `dst` is a `vkkit.empty(...)` for the result's type and layout, or an input to update in place.
        """
        return self._problem(arguments, named).case(dst)

    def suite(self, *, large: bool = False, device: DeviceLike = None) -> list[dict[str, Any]]:
        """The sizes for `family.at` that `vkkit check` tries. `large` adds huge ones that fit `device`."""
        huge = self._large(as_device(device).info) if large else ()
        each_type = [{"dtype": dtype} for dtype in self.types]
        return [dict(sizes) for sizes in (*self.family.sample(), *each_type, *self._edges, *huge)]

    def _problem(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Problem:
        try:
            inspect.signature(self._pose).bind(*arguments, **named)
        except TypeError as error:
            raise UsageError(f"{self.usage}: {error}") from None
        try:
            return self._pose(*arguments, **named)
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None

    @property
    def usage(self) -> str:
        parameters = inspect.signature(self._pose).parameters.values()
        return f"{self.name}({', '.join(str(p.replace(annotation=p.empty)) for p in parameters)})"

    def __repr__(self) -> str:
        return f"vkkit.ops.{self.usage}\n{self.__doc__}"
