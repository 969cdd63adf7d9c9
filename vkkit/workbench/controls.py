"""The controls beside the editor: for constants, defines, the case and the device."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import vkkit
from vkkit.errors import Diagnostic, SetupError, UsageError
from vkkit.model.chain import Runnable
from vkkit.model.edges import EDGES
from vkkit.model.kernel import is_binary
from vkkit.runtime.backends import SIMULATOR
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.observation import DEFAULT_SUBGROUP_SIZE, SUBGROUP_SIZES
from vkkit.spirv.interface import Interface
from vkkit.workbench.inputs import Draft, Inputs, compiled_steps, steps_of, with_steps
from vkkit.workbench.recorded import SAME_GROUPS, SAME_INVOCATIONS

# A macro with a default that the host may override.
# A comment matches too, with no name, so that a macro inside it is passed over.
_OVERRIDABLE = re.compile(
    r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|^[ \t]*#[ \t]*ifndef[ \t]+(\w+)\s+#[ \t]*define[ \t]+\1[ \t]+([-+.\w]+)",
    re.M,
)
_POWERS = [1 << exponent for exponent in range(11)]  # a slider's stops, unless `space` gives others
_GIVEN_DEVICE = "default"  # the choice that stands for the `device` of `edit`
_REAL_VALUES = "The real tensor gives the values. Any other tensor is drawn as at first."


@dataclass(frozen=True)
class Control:
    key: str  # in a draft's settings, such as "constant:WG", "size:n" or "seed"
    kind: str  # "integer", "number", "switch", "choice" or "text"
    value: Any  # None where the kernel computes it from the case
    choices: Sequence[Any] = ()  # for an integer, the stops of its slider
    limits: tuple[int, int] | None = None
    moved: bool = False  # whether the user has set it
    computed: Any = None  # what the kernel computed for the present case
    label: str = ""  # its name, or such as "local_size_x" for a constant that has only an id
    disabled: str = ""  # why it has no effect at present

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
            return _define_value(given) if isinstance(given, str) else given
        if self.kind == "choice":
            # The first word is enough: a device's back end, or "#2" for a case of a list.
            matches = [choice for choice in self.choices if choice.startswith((f"{given}:", f"{given} "))]
            if str(given) not in self.choices and not matches:
                raise UsageError(f"{self.name} is one of {', '.join(self.choices[:20])}, not {given!r}")
            return str(given) if str(given) in self.choices else matches[0]
        try:
            value = int(str(given)) if self.kind == "integer" else float(given)
        except (TypeError, ValueError):
            value = math.nan
        if not -math.inf < value < math.inf:
            wanted = "an integer" if self.kind == "integer" else "a finite number"
            raise UsageError(f"{self.name} takes {wanted}, not {given!r}")
        low, high = self.limits or (value, value)
        if not low <= value <= high:
            raise UsageError(f"{self.name} goes from {low:,} to {high:,}, not to {given}")
        return value


def _define_value(text: str) -> Any:
    """An int for a plain integer. All else stays text: to GLSL, 010 is not 10, nor 1.0 the same as 1."""
    return int(text) if re.fullmatch(r"-?(0|[1-9]\d{0,19})", text.strip()) else text.strip()


class ControlPanel:
    """All controls of one workbench."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.constants: list[Control] | None = None  # of the last draft that compiled
        self.devices = [_GIVEN_DEVICE]

    def list_devices(self) -> None:
        self.devices = [_GIVEN_DEVICE, *_real_devices(), *_simulators()]

    def of(self, draft: Draft) -> list[Control]:
        """The controls that the draft calls for, at the settings that are in effect."""
        device = Control("device", "choice", _GIVEN_DEVICE, self.devices)
        found = [*_controls(self._inputs, draft, self.constants or []), device]
        moved = {control.key for control in found if not control.disabled} & draft.settings.keys()
        return [replace(c, value=draft.settings[c.key], moved=True) if c.key in moved else c for c in found]

    def kernel(self, draft: Draft) -> Runnable:
        """The draft's kernel. Until one has compiled the constants are not known, and all are set."""
        assumed = [Control(f"constant:{name}", "number", None) for name in draft.group("constant")]
        constants = assumed if self.constants is None else self.constants
        return self._inputs.kernel(in_effect(self._inputs, draft, constants))

    def by_name(self, draft: Draft) -> dict[str, Control]:
        """Each control under its name, its label and its key. Of two with one name, the first has it."""
        return {name: c for c in reversed(self.of(draft)) for name in (c.name, c.label, c.key)}

    def settings_with(self, values: Mapping[Any, Any], draft: Draft) -> dict[str, Any]:
        """The draft's settings with these controls moved. None puts a control back."""
        controls, settings = self.by_name(draft), dict(draft.settings)
        for name, value in values.items():
            if (control := controls.get(str(name))) is None:
                labels = ", ".join(control.label for control in self.of(draft))
                raise UsageError(f"there is no control {name}. There is: {labels}")
            settings[control.key] = None if value is None else control.parsed(value)
        return {key: value for key, value in settings.items() if value is not None}


def in_effect(inputs: Inputs, draft: Draft, constants: Sequence[Control] = ()) -> Draft:
    """The draft with only the settings that the user can see: those of controls that are there and enabled.

    An edit may remove a control that was moved. The editor keeps its setting, in case the control returns.
    """
    keys = {
        "device",
        *(control.key for control in _controls(inputs, draft, constants) if not control.disabled),
    }
    return Draft(draft.texts, {key: value for key, value in draft.settings.items() if key in keys})


def _controls(inputs: Inputs, draft: Draft, constants: Sequence[Control]) -> list[Control]:
    return [*constants, *_define_controls(inputs, draft), *_case_controls(inputs, draft)]


def constant_controls(
    inputs: Inputs, draft: Draft, case: vkkit.Case, device: vkkit.Device, **settings: Any
) -> tuple[list[Control], tuple[Diagnostic, ...]]:
    """Compile the draft. Returns a control for each specialization constant, and the compiler's warnings.

    `settings` are for `kernel.replace`. They may make the compile quicker, and leave its interface as it is.
    """
    computed: dict[Callable[[Any], Any], Any] = {}  # what each constant that is a function returns

    def record(function: Callable[[Any], Any], context: Any) -> Any:
        computed[function] = function(context)
        return computed[function]

    steps = steps_of(inputs.kernel(in_effect(inputs, draft)))
    recording = {}
    for step, kernel in steps.items():
        constants = {key: partial(record, v) if callable(v) else v for key, v in kernel.constants.items()}
        recording[step] = kernel.replace(constants=constants, **settings)
    compiled = compiled_steps(with_steps(inputs.given, recording), case, device)
    controls: list[Control] = []
    for step, module in compiled.items():
        controls += _step_controls(inputs, step, steps[step].constants, computed, module.interface)
    return controls, tuple(warning for module in compiled.values() for warning in module.warnings)


def _step_controls(
    inputs: Inputs, step: str, given: Mapping[Any, Any], computed: Mapping[Any, Any], interface: Interface
) -> Iterator[Control]:
    # Where one id is declared twice, the declaration that has a name is used.
    by_id = {found.id: found for found in sorted(interface.constants, key=lambda c: (c.id, bool(c.name)))}
    for constant in by_id.values():
        values = [
            value for key, value in given.items() if key in (constant.id, constant.name, *constant.aliases)
        ]
        unset = None if constant.id in interface.local_size_ids else constant.default
        setting = values[-1] if values else unset
        value: Any = computed.get(setting) if callable(setting) else setting
        name = label = _qualified(step, constant.name or str(constant.id))
        if not constant.name and constant.id in interface.local_size_ids:
            label = _qualified(step, f"local_size_{'xyz'[interface.local_size_ids.index(constant.id)]}")
        kind, stops = "switch" if constant.type.name == "bool" else "number", []
        if constant.type.name[0] in "iu":
            offered = inputs.space.get(name) or inputs.space.get(label) or _POWERS
            kind, stops = "integer", sorted({*offered, value} - {None})
        control = Control(f"constant:{name}", kind, value, stops, label=label)
        yield replace(control, value=None, computed=value) if callable(setting) else control


def _define_controls(inputs: Inputs, draft: Draft) -> Iterator[Control]:
    for step, kernel in inputs.edited_steps(draft.texts).items():
        main = "" if is_binary(kernel) else kernel.source
        defaults = {name: _define_value(text) for name, text in _OVERRIDABLE.findall(main) if name}
        for bare, value in {**defaults, **kernel.defines}.items():
            name = _qualified(step, bare)
            stops = inputs.space.get(name, ())
            if isinstance(value, bool):
                yield Control(f"define:{name}", "switch", value)
            elif stops and all(type(stop) is int for stop in (*stops, value)):
                yield Control(f"define:{name}", "integer", value, sorted({*stops, value}))
            elif not callable(value):
                yield Control(f"define:{name}", "text", value)


def _case_controls(inputs: Inputs, draft: Draft) -> Iterator[Control]:
    if inputs.recorded and inputs.recorded.match != "given":
        yield Control("grid", "choice", SAME_GROUPS, [SAME_GROUPS, SAME_INVOCATIONS], label="keeps")
    if inputs.family is None:
        if len(inputs.listed) > 1:
            yield Control("case", "choice", "all", ["all", *inputs.cases_by_label()])
        return
    for name, domain in inputs.family.sizes.items():
        value = inputs.sizes[name]
        if isinstance(domain, list):
            choices = list(dict.fromkeys(map(str, [*domain, value])))
            yield Control(f"size:{name}", "choice", str(value), choices)
        else:
            low, high = min(domain[0], value), max(domain[1], value)
            # Faults show on either side of a round size.
            near = ((1 << power) + side for power in range(high.bit_length() + 1) for side in (-1, 0, 1))
            stops = sorted({low, value, high, *(size for size in near if low <= size <= high)})
            yield Control(f"size:{name}", "integer", value, stops, (low, high))
    disabled = _REAL_VALUES if draft.settings.get("tensor") in inputs.tensors else ""
    yield Control("seed", "integer", inputs.seed, limits=(0, 2**32 - 1), disabled=disabled)
    yield Control("values", "choice", "uniform", ["uniform", *EDGES], disabled=disabled)
    if inputs.tensors:
        yield Control("tensor", "choice", "random", ["random", *inputs.tensors])


def device_label(info: DeviceInfo) -> str:
    """The device's entry in the control. Journals store these labels, so their wording must not change."""
    return f"{info.backend}: {info.name}" if info.abilities.driver else _simulator_label(info.subgroup_size)


def labelled_device(draft: Draft) -> vkkit.Device | None:
    """The device that the draft's control selects, or None for the one that `edit` was given."""
    label = draft.settings.get("device", _GIVEN_DEVICE)
    return None if label == _GIVEN_DEVICE else _find_device(label)


@cache
def _find_device(label: str) -> vkkit.Device:
    if found := _simulators().get(label) or _real_devices().get(label):
        return found
    raise SetupError(f"this machine has no device {label!r}. There is: {', '.join(_real_devices())}")


def _real_devices() -> dict[str, vkkit.Device]:
    return {f"{found.backend}: {found.name}": found for found in vkkit.devices() if found.abilities.driver}


def _simulators() -> dict[str, vkkit.Device]:
    sizes = (DEFAULT_SUBGROUP_SIZE, *SUBGROUP_SIZES)
    return {_simulator_label(size): vkkit.device(SIMULATOR, subgroup_size=size) for size in sizes}


def _simulator_label(subgroup_size: int) -> str:
    return f"{SIMULATOR}: subgroups of {subgroup_size}"


def _qualified(step: str, name: str) -> str:
    return f"{step}.{name}" if step else name
