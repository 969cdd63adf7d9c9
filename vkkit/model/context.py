"""The context: the argument of a function that stands for a grid, a define, a constant or a scalar."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from vkkit.errors import Error, UsageError
from vkkit.model.case import Case, brief, element_name, host_values, placements_of, spread
from vkkit.model.memory import buffer_range
from vkkit.runtime.description import DeviceInfo
from vkkit.tensor.tensor import Layout, byte_span, empty
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array

MISSING: Any = object()
_PLACEHOLDER_ADDRESS = 1 << 32  # stands in until the buffers are allocated


class UnknownName(UsageError, AttributeError):
    """The context has no such name. As an AttributeError, it lets `getattr` fall back to a default."""


def layout_of(value: Layout | Array) -> Layout:
    """A tensor's layout. An array counts as dense, and its booleans as bytes."""
    if isinstance(value, Layout):
        return value
    return empty(value.shape, "u8" if value.dtype == bool else value.dtype)


class Scope:
    """The values of one run by name: the case's, and a chain's scratch. It records which are used."""

    def __init__(self, case: Case, describe: Callable[[], DeviceInfo], alignment: Callable[[], int]) -> None:
        self.case, self.describe = case, describe
        self.alignment = alignment
        self.values: dict[str, Any] = {**case.sizes, **host_values(case), **case.expected, **case.arguments}
        self.placements = placements_of(case)
        self.layouts: dict[str, Layout] = {}  # of the tensors whose type is settled
        self.texels: dict[str, Texels] = {}  # of those that are bound as images
        self.addresses: Mapping[str, int] = {}  # of each tensor, once its buffer is allocated
        self.used: set[str] = set()  # the names that were looked up
        self.addressed: dict[str, None] = {}  # tensors whose address was asked for, in that order
        self.realigned: set[str] = set()  # tensors whose misalignment was asked for
        for name in [key[:-3] for key in self.values if key.endswith("[0]")]:
            self.values.setdefault(name, partial(self._elements, name))

    def layout(self, name: str) -> Layout:
        """A tensor's layout, with its type on the device if that is settled."""
        return layout_of(self.layouts.get(name, self.values[name]))

    def spread(self, name: str) -> None:
        """Make each element of one of the case's values a value of its own, for an array of descriptors."""
        self.case = spread(self.case, name)
        values = {**self.case.expected, **self.case.arguments}
        self.values |= {key: value for key, value in values.items() if key.startswith(f"{name}[")}
        self.values[name] = partial(self._elements, name)

    def _elements(self, name: str, context: Context) -> list[Any]:
        names = map(partial(element_name, name), itertools.count())
        return [getattr(context, one) for one in itertools.takewhile(self.values.__contains__, names)]


class TensorFacts:
    """A tensor in the context, as it lies on the device. Counts are in elements, and axes in NumPy's order.

    Attributes
    ----------
    dtype : str
        The type, such as "f32" or "q4_0".
    shape, strides : tuple of int
        The size of each axis, and the step along it.
    size, ndim, nbytes : int
        The number of elements, of axes, and of bytes in the elements.
    """

    def __init__(self, scope: Scope, name: str) -> None:
        self._scope, self._name = scope, name
        self._layout = layout = scope.layout(name)
        self._values = scope.values[name]
        self.dtype, self.shape, self.strides = layout.dtype, layout.shape, layout.strides
        self.size, self.ndim, self.nbytes = layout.size, layout.ndim, layout.nbytes

    @property
    def misalignment(self) -> int:
        """Elements between the start of the binding and the tensor's first."""
        self._scope.realigned.add(self._name)
        skipped = buffer_range(self._layout, self._scope.alignment()).misalignment
        return skipped // self.dtype.block_bytes * self.dtype.block_size

    @property
    def extent(self) -> tuple[int, int, int]:
        """The texels of an image along x, y and z. The layers of an arrayed image are its last axis."""
        if self._name not in self._scope.texels:
            raise UsageError(
                f"{self._name} has no extent until it is bound as an image, which is after the defines and "
                "the constants are known. Use its shape"
            )
        return self._scope.texels[self._name].size

    @property
    def address(self) -> int:
        """The device address of the first element."""
        self._scope.addressed[self._name] = None
        return self._scope.addresses.get(self._name, _PLACEHOLDER_ADDRESS + byte_span(self._layout)[0])

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"the tensor {self._name} ({brief(self._layout)})"


class StepSettings(Protocol):
    """The names that one step adds to the context."""

    tuned: Mapping[str, Any]

    def setting(self, name: str) -> Any:
        """The value of a define, a constant or `local_size`, or MISSING if there is none of that name."""

    def setting_names(self) -> list[str]: ...


class Resolver:
    """Looks names up in a scope and then in some steps, of which the first that has the name wins."""

    def __init__(self, scope: Scope, steps: Sequence[StepSettings]) -> None:
        self.scope = scope
        self._steps = steps
        self._evaluating: list[str] = []  # the functions that have been called and have not returned

    def evaluate(self, value: Any, what: str) -> Any:
        """The value itself, or its result if it is a function. `what` names it in errors."""
        if not callable(value):
            return value
        if what in self._evaluating:
            raise UsageError(f"{what} depends on itself: {' needs '.join([*self._evaluating, what])}")
        self._evaluating.append(what)
        try:
            return value(Context(self))
        except Error:
            raise
        except Exception as error:
            raise UsageError(f"the function for {what} raised {error!r}") from error
        finally:
            self._evaluating.pop()

    def lookup(self, name: str) -> Any:
        """The value of a name. A tensor comes as `TensorFacts`."""
        scope = self.scope
        for step in self._steps:
            if name in step.tuned:
                scope.used.add(name)
                return step.tuned[name]
        if name in scope.values:
            scope.used.add(name)
            value = self.evaluate(scope.values[name], name)
            if isinstance(value, np.ndarray | Layout):
                scope.values[name] = value
                return TensorFacts(scope, name)
            return value
        if name == "device":
            return scope.describe()
        for step in self._steps:
            if (found := step.setting(name)) is not MISSING:
                return found
        settings = (known for step in self._steps for known in step.setting_names())
        names = dict.fromkeys([*scope.values, *settings, "local_size", "device"])
        asker = f"{self._evaluating[-1]} asks for" if self._evaluating else "there is no"
        raise UnknownName(f"{asker} {name!r}, but the context has only: {', '.join(names)}")


class Context:
    """The argument of a function that stands for a grid, a define, a constant or a scalar.

    Its attributes are the case's arguments, references, sizes and given values, a chain's scratch, the
    kernel's defines and constants, `local_size`, and `device`, which is a `DeviceInfo`. A tensor comes as
    `TensorFacts`. A recorded case adds the shader's own push constants, and `groups`, the program's grid.
    Any other name raises a UsageError that lists these.

    Examples
    --------
    >>> by_hand = kernel.replace(groups=lambda a: -(-a.src.size // a.local_size[0]))
    >>> vkkit.check(by_hand, case).ok
    True
    """

    def __init__(self, resolver: Resolver) -> None:
        self.__resolver = resolver

    def __getattr__(self, name: str) -> Any:
        return self.__resolver.lookup(name)
