"""Case: an op's arguments, and what it should give."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.kernel import merged
from vkkit.tensor.tensor import Empty, Layout, Tensor
from vkkit.tensor.types import Array, as_array


@dataclass(frozen=True)
class Tolerance:
    """An element passes if |error| <= atol + rtol * |reference|, and if it is within `ulp`."""

    rtol: float | None = None
    atol: float | None = None
    ulp: float | None = None
    nmse: float | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:.3g}" for name, value in vars(self).items() if value is not None)


def normalised_value(name: str, value: Any) -> Any:
    """Foreign arrays become NumPy's. Scalars, lists, dicts and functions wait until their use is known."""
    foreign = hasattr(value, "__array__") and not isinstance(value, Layout | np.generic)
    return as_array(value, name) if foreign else value


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Case:
    """Arguments by the shader's names. It is immutable, but holds your arrays and not copies of them."""

    arguments: Mapping[str, Any]
    expected: Mapping[str, Array | Tensor]
    sizes: Mapping[str, Any]  # those that a family made it with
    seed: int | None
    _given: Mapping[str, Any]
    _tolerances: Mapping[str | None, Tolerance]
    _bytes: float | None
    _flops: float | None

    def __init__(self, /, **arguments: Any) -> None:
        values = merged({}, {name: normalised_value(name, value) for name, value in arguments.items()})
        self.__dict__.update(dict.fromkeys(("expected", "sizes", "_given", "_tolerances"), merged({}, {})))
        self.__dict__.update(dict.fromkeys(("seed", "_bytes", "_flops")), arguments=values)

    def _with(self, **fields: Any) -> Case:
        made = object.__new__(Case)
        made.__dict__.update(self.__dict__, **fields)
        return made

    def expect(self, /, **outputs: Any) -> Case:
        """References in any precision. An argument named here is updated in place, unless it is `empty`."""
        references = {}
        for name, value in outputs.items():
            reference = value if isinstance(value, Tensor) else as_array(value, f"the reference for {name}")
            shape = getattr(self.arguments.get(name), "shape", reference.shape)
            if shape != reference.shape:
                raise UsageError(f"{name} has the shape {shape}, but its reference has {reference.shape}")
            references[name] = reference
        return self._with(expected=merged(self.expected, references))

    def within(
        self,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        ulp: float | None = None,
        nmse: float | None = None,
        output: str | None = None,
    ) -> Case:
        """Replace the default tolerance, for one output or for all."""
        tolerance = Tolerance(rtol, atol, ulp, nmse)
        if not _amounts("within", vars(tolerance)):
            raise UsageError("within() needs at least one of rtol, atol, ulp and nmse")
        return self._with(_tolerances=merged(self._tolerances, {output: tolerance}))

    def given(self, /, **values: Any) -> Case:
        """Add values that only the host uses: a kernel's functions see them, and none has to."""
        if twice := sorted(values.keys() & self.arguments.keys()):
            raise UsageError(f"{twice[0]} is an argument of the case already")
        return self._with(_given=merged(self._given, {k: normalised_value(k, v) for k, v in values.items()}))

    def work(self, *, bytes: float | None = None, flops: float | None = None) -> Case:
        """State the bytes that the op must move and its floating-point operations, for GB/s and FLOP/s."""
        stated = _amounts("work", {"bytes": bytes, "flops": flops})
        return self._with(**{"_" + name: value for name, value in stated.items()})

    def __repr__(self) -> str:
        def listed(values: Mapping[str, Any]) -> str:
            return ", ".join(f"{name}={brief(value)}" for name, value in values.items())

        return f"Case({listed(self.arguments)})" + (
            f".expect({listed(self.expected)})" if self.expected else ""
        )


def output_names(case: Case) -> list[str]:
    """The tensors that have a reference, and then the other arguments that are `empty`."""
    poisoned = (name for name, value in case.arguments.items() if isinstance(value, Empty))
    return list(dict.fromkeys([*case.expected, *poisoned]))


def host_values(case: Case) -> Mapping[str, Any]:
    """What `case.given` has added."""
    return case._given


def tolerances_of(case: Case) -> Mapping[str | None, Tolerance]:
    """What `case.within` has stated, by output. The key None stands for every output."""
    return case._tolerances


def tolerance_for(case: Case, output: str) -> Tolerance | None:
    """The tolerance that is stated for one output, or None if the default applies."""
    return case._tolerances.get(output) or case._tolerances.get(None)


def stated_work(case: Case) -> tuple[float | None, float | None]:
    """The bytes and the floating-point operations that `case.work` has stated."""
    return case._bytes, case._flops


def brief(value: Any) -> str:
    if isinstance(value, np.ndarray | Layout):
        return f"{value.dtype}{list(value.shape)}"
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _amounts(method: str, values: Mapping[str, Any]) -> dict[str, float]:
    stated = {name: value for name, value in values.items() if value is not None}
    for name, value in stated.items():
        if not isinstance(value, numbers.Real) or not 0 <= float(value) < float("inf"):
            raise UsageError(f"{method}({name}=) takes a finite number that is not negative, not {value!r}")
    return stated
