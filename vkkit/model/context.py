"""What a kernel's functions see."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from vkkit.errors import Error, UsageError
from vkkit.model.case import Case, brief, host_values
from vkkit.model.memory import buffer_range
from vkkit.runtime.description import DeviceInfo
from vkkit.tensor.tensor import Empty, Layout, byte_span, dense_strides
from vkkit.tensor.types import tensor_type

MISSING: Any = object()
_PLACEHOLDER_ADDRESS = 1 << 32


class UnknownName(UsageError, AttributeError):
    pass


class Scope:
    """The names of one call: the case's, and a chain's scratch. It notes what is asked of them."""

    def __init__(self, case: Case, describe: Callable[[], DeviceInfo], alignment: Callable[[], int]) -> None:
        self.describe = describe
        self.alignment = alignment
        self.values: dict[str, Any] = {**case.sizes, **host_values(case), **case.expected, **case.arguments}
        self.layouts: dict[str, Layout] = {}  # of the tensors whose type is settled
        self.addresses: Mapping[str, int] = {}
        self.used: set[str] = set()
        self.addressed: dict[str, None] = {}  # in order
        self.realigned: set[str] = set()  # whose misalignment was asked for

    def layout(self, name: str) -> Layout:
        value = self.layouts.get(name, self.values[name])
        if isinstance(value, Layout):
            return value
        kind = tensor_type("u8" if value.dtype == bool or value.dtype.names else value.dtype)
        return Empty(kind, value.shape, dense_strides(value.shape), 0)


class TensorFacts:
    """A tensor as it lies on the device. Counts are in elements, and axes in NumPy's order."""

    def __init__(self, scope: Scope, name: str) -> None:
        self._scope, self._name = scope, name
        self._layout = layout = scope.layout(name)
        self._values = scope.values[name]
        self.dtype, self.shape, self.strides = layout.dtype, layout.shape, layout.strides
        self.size, self.ndim, self.nbytes = math.prod(layout.shape), layout.ndim, layout.nbytes

    @property
    def misalignment(self) -> int:
        """Elements between the start of the binding and the tensor's first."""
        self._scope.realigned.add(self._name)
        skipped = buffer_range(self._layout, self._scope.alignment()).misalignment
        return skipped // self.dtype.block_bytes * self.dtype.block_size

    @property
    def address(self) -> int:
        """The device address of the first element."""
        self._scope.addressed[self._name] = None
        return self._scope.addresses.get(self._name, _PLACEHOLDER_ADDRESS + byte_span(self._layout)[0])

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"the tensor {self._name} ({brief(self._layout)})"


class Settings(Protocol):
    def setting(self, name: str) -> Any:
        """A define, a constant or `local_size`; MISSING if there is none of that name."""

    def host_value(self, name: str) -> Any:
        """One that `tune` chose; MISSING if there is none of that name."""

    def setting_names(self) -> list[str]: ...


class Resolver:
    """Looks names up for one step, calling the functions that stand for values."""

    def __init__(self, scope: Scope, settings: Settings) -> None:
        self.scope = scope
        self._settings = settings
        self._open: list[str] = []

    def evaluate(self, value: Any, what: str) -> Any:
        if not callable(value):
            return value
        if what in self._open:
            raise UsageError(f"{what} depends on itself: {' needs '.join([*self._open, what])}")
        self._open.append(what)
        try:
            return value(Context(self))
        except Error:
            raise
        except Exception as error:
            raise UsageError(f"the function for {what} raised {error!r}") from error
        finally:
            self._open.pop()

    def lookup(self, name: str) -> Any:
        scope = self.scope
        if (tuned := self._settings.host_value(name)) is not MISSING:
            scope.used.add(name)
            return tuned
        if name in scope.values:
            scope.used.add(name)
            value = self.evaluate(scope.values[name], name)
            if isinstance(value, np.ndarray | Layout):
                scope.values[name] = value
                return TensorFacts(scope, name)
            return value
        found = scope.describe() if name == "device" else self._settings.setting(name)
        if found is MISSING:
            names = [*scope.values, *self._settings.setting_names(), "local_size", "device"]
            asker = f"{self._open[-1]} asks for" if self._open else "there is no"
            raise UnknownName(
                f"{asker} {name!r}, but the context has only: {', '.join(dict.fromkeys(names))}"
            )
        return found


class Context:
    """The argument of a function that stands for a grid, a define, a constant or a scalar."""

    def __init__(self, resolver: Resolver) -> None:
        self.__resolver = resolver

    def __getattr__(self, name: str) -> Any:
        return self.__resolver.lookup(name)
