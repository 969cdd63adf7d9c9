"""The controls that a kernel and its cases call for."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import vkkit
from vkkit.errors import Diagnostic, UsageError
from vkkit.model.chain import Runnable
from vkkit.model.edges import EDGES
from vkkit.runtime.description import DeviceInfo
from vkkit.spirv.interface import Constant, Interface
from vkkit.workbench.subject import EVERY_CASE, ORDINARY, RANDOM, Draft, Subject, steps_of

# A macro with a default that the host may override.
_OVERRIDABLE = re.compile(r"^[ \t]*#[ \t]*ifndef[ \t]+(\w+)\s+#[ \t]*define[ \t]+\1[ \t]+([-+.\w]+)", re.M)
_POWERS = [1 << exponent for exponent in range(11)]


@dataclass(frozen=True)
class Control:
    key: str
    kind: str  # "integer", "number", "switch", "choice" or "text"
    value: Any  # None where a function of the context decides
    choices: Sequence[Any] = ()  # for an integer, the stops of its slider
    limits: tuple[int, int] | None = None
    moved: bool = False
    computed: Any = None  # what that function gave for the case in sight
    label: str = ""  # its name, unless that is a bare id

    def __post_init__(self) -> None:
        self.__dict__["label"] = self.label or self.name

    @property
    def name(self) -> str:
        return self.key.partition(":")[2] or self.key

    def parsed(self, given: Any) -> Any:
        """The setting for what was typed, picked or passed."""
        if self.kind == "switch":
            if str(given).lower() not in ("true", "false", "1", "0"):
                raise UsageError(f"{self.name} is true or false, not {given!r}")
            return str(given).lower() in ("true", "1")
        if self.kind == "text":
            return _number(given) if isinstance(given, str) else given
        if self.kind == "choice":
            # A device may go by its back end alone, and a case of a list by "#2".
            begun = [choice for choice in self.choices if re.match(re.escape(str(given)) + "[: ]", choice)]
            if str(given) not in self.choices and not begun:
                raise UsageError(f"{self.name} is one of {', '.join(self.choices[:20])}, not {given!r}")
            return str(given) if str(given) in self.choices else begun[0]
        try:
            value = int(str(given)) if self.kind == "integer" else float(given)
        except (TypeError, ValueError):
            value = math.nan
        if not -math.inf < value < math.inf:
            wanted = "an integer" if self.kind == "integer" else "a finite number"
            raise UsageError(f"{self.name} takes {wanted}, not {given!r}")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise UsageError(
                f"{self.name} goes from {self.limits[0]:,} to {self.limits[1]:,}, not to {given}"
            )
        return value


def _number(text: str) -> Any:
    """A plain integer as one, and all else as written: to GLSL, 010 is not 10, nor 1.0 the same as 1."""
    return int(text) if re.fullmatch(r"-?(0|[1-9]\d{0,19})", text.strip()) else text.strip()


def with_settings(controls: Sequence[Control], draft: Draft) -> list[Control]:
    return [
        replace(control, value=draft.settings[control.key], moved=True)
        if control.key in draft.settings
        else control
        for control in controls
    ]


def constant_controls(
    kernel: Runnable, case: vkkit.Case, device: vkkit.Device, space: Mapping[str, Sequence[Any]]
) -> tuple[list[Control], tuple[Diagnostic, ...]]:
    """It takes a compile to know them, so the compiler's warnings come along."""
    computed: dict[Callable[[Any], Any], Any] = {}

    def noting(function: Callable[[Any], Any], context: Any) -> Any:
        computed[function] = function(context)
        return computed[function]

    steps = steps_of(kernel)
    watched = {
        step: one.replace(
            constants={k: partial(noting, v) if callable(v) else v for k, v in one.constants.items()}
        )
        for step, one in steps.items()
    }
    found = (kernel.replace(steps=watched) if isinstance(kernel, vkkit.Chain) else watched[""]).compile(
        case, device
    )
    compiled = found if isinstance(found, dict) else {"": found}
    controls = [
        control
        for step, one in compiled.items()
        for control in _step_controls(step, steps[step].constants, computed, one.interface, space)
    ]
    return controls, tuple(warning for one in compiled.values() for warning in one.warnings)


def _step_controls(
    step: str,
    given: Mapping[Any, Any],
    computed: Mapping[Any, Any],
    interface: Interface,
    space: Mapping[str, Sequence[Any]],
) -> Iterator[Control]:
    # Where one id is declared twice, the declaration with a name speaks for it.
    by_id = {found.id: found for found in sorted(interface.constants, key=lambda c: (c.id, bool(c.name)))}
    for constant in by_id.values():
        values = [value for key, value in given.items() if key in (constant.id, constant.name)]
        unset = None if constant.id in interface.local_size_ids else constant.default
        value = values[-1] if values else unset
        name = _qualified(step, constant.name or str(constant.id))
        label = name
        if not constant.name and constant.id in interface.local_size_ids:
            label = _qualified(step, f"local_size_{'xyz'[interface.local_size_ids.index(constant.id)]}")
        stops = space.get(name) or space.get(label)
        if callable(value):
            control = _constant_control(name, constant, computed.get(value), stops)
            yield replace(control, label=label, value=None, computed=control.value)
        else:
            yield replace(_constant_control(name, constant, value, stops), label=label)


def _constant_control(name: str, constant: Constant, value: Any, stops: Sequence[Any] | None) -> Control:
    key = f"constant:{name}"
    if constant.type.name == "bool":
        return Control(key, "switch", value)
    if constant.type.name[0] not in "iu":
        return Control(key, "number", value)
    return Control(key, "integer", value, sorted({*(stops or _POWERS), *([] if value is None else [value])}))


def define_controls(subject: Subject, draft: Draft, space: Mapping[str, Sequence[Any]]) -> Iterator[Control]:
    for step, kernel in steps_of(subject.kernel(Draft(draft.texts, {}))).items():
        main = next(iter(kernel.files.values()), "")
        defaults = {name: _number(text) for name, text in _OVERRIDABLE.findall(main)}
        for bare, value in {**defaults, **kernel.defines}.items():
            name = _qualified(step, bare)
            stops = space.get(name, ())
            if isinstance(value, bool):
                yield Control(f"define:{name}", "switch", value)
            elif stops and all(type(stop) is int for stop in (*stops, value)):
                yield Control(f"define:{name}", "integer", value, sorted({*stops, value}))
            elif not callable(value):
                yield Control(f"define:{name}", "text", value)


def case_controls(subject: Subject) -> Iterator[Control]:
    if subject.family is None:
        if len(subject.listed) > 1:
            yield Control("case", "choice", EVERY_CASE, [EVERY_CASE, *subject.labelled()])
        return
    for name, domain in subject.family.sizes.items():
        value = subject.sizes[name]
        if isinstance(domain, list):
            yield Control(
                f"size:{name}", "choice", str(value), list(dict.fromkeys(map(str, [*domain, value])))
            )
        else:
            low, high = min(domain[0], value), max(domain[1], value)
            # Faults show on either side of a round size.
            near = ((1 << power) + side for power in range(high.bit_length() + 1) for side in (-1, 0, 1))
            stops = sorted({low, value, high, *(size for size in near if low <= size <= high)})
            yield Control(f"size:{name}", "integer", value, stops, (low, high))
    yield Control("seed", "integer", subject.seed, limits=(0, 2**32 - 1))
    yield Control("values", "choice", ORDINARY, [ORDINARY, *EDGES])
    if subject.tensors:
        yield Control("tensor", "choice", RANDOM, [RANDOM, *subject.tensors])


def device_labels() -> list[str]:
    real = (f"{device.backend}: {device.name}" for device in vkkit.devices() if device.backend != "sim")
    return [*real, *map(_simulator_label, (32, 4, 8, 16, 64, 128))]


def device_label(info: DeviceInfo) -> str:
    return _simulator_label(info.subgroup_size) if info.backend == "sim" else f"{info.backend}: {info.name}"


def _simulator_label(subgroup_size: int) -> str:
    return f"sim: subgroups of {subgroup_size}"


def labelled_device(label: str) -> vkkit.Device:
    backend, _, name = label.partition(": ")
    if backend == "sim":
        return vkkit.device("sim", subgroup_size=int(name.split()[-1]))
    return vkkit.device(backend, name)


def _qualified(step: str, name: str) -> str:
    return f"{step}.{name}" if step else name
