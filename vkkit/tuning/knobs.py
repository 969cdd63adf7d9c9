"""What the keys of a search space mean, and setting them on a kernel."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vkkit.errors import CompileError, UsageError
from vkkit.model.case import Case
from vkkit.model.chain import Chain, Runnable
from vkkit.model.kernel import Kernel, binds_of, with_tuned_values
from vkkit.runtime.device import Device
from vkkit.spirv.interface import Interface

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONSTANT = re.compile(r"constant_id\s*=[^;]*?\bconst\s+\w+\s+(\w+)")
Settings = dict[str, Any]


@dataclass(frozen=True)
class Knob:
    """What one key of the space sets in one kernel."""

    key: str  # as in the space; a constant's id is its digits
    step: str | None  # of a chain
    name: str  # what it sets; for the key "local_size_x", that constant's id
    role: str  # "constant", "define", or "host" for a value that the kernel's functions or blocks take


def _steps(runnable: Runnable) -> dict[str | None, Kernel]:
    return {None: runnable} if isinstance(runnable, Kernel) else dict(runnable.steps.items())


def find_knobs(runnable: Runnable, keys: list[str], case: Case, device: Device) -> tuple[Knob, ...]:
    """Work out what each key sets. In a chain, a key with no "step." in front applies to every step."""
    steps = _steps(runnable)
    interfaces = {step: _interface(kernel, case, device) for step, kernel in steps.items()}
    roles = {step: _roles(kernel, case, interfaces[step]) for step, kernel in steps.items()}
    knobs = []
    for key in keys:
        prefix, _, name = key.rpartition(".")
        if prefix and prefix not in steps:
            raise UsageError(f"the space has {key!r}, but the kernel has no step {prefix!r}")
        for step in [prefix] if prefix else steps:
            target = _local_size_ids(interfaces[step]).get(name, name)
            role = "constant" if target.isdigit() else roles[step].get(name, "host")
            knobs.append(Knob(key, step, target, role))
    return tuple(knobs)


def _interface(kernel: Kernel, case: Case, device: Device) -> Interface | None:
    """None if the kernel compiles only with the space's values."""
    try:
        return kernel.compile(case, device).interface
    except (CompileError, UsageError):
        return None


def _local_size_ids(interface: Interface | None) -> dict[str, str]:
    """The id that "local_size_x" and its like stand for, where a constant sets that size."""
    ids = zip("xyz", interface.local_size_ids if interface else (), strict=False)
    return {f"local_size_{axis}": str(number) for axis, number in ids if number is not None}


def _roles(kernel: Kernel, case: Case, interface: Interface | None) -> dict[str, str]:
    """The role of each name: a specialization constant, or a define if it is another word of the source."""
    text = _COMMENT.sub(" ", "\n".join(kernel.files.values()))
    values = " ".join(value for value in kernel.defines.values() if isinstance(value, str))
    words = set(re.findall(r"\w+", f"{text} {values}")) - {*case.arguments, *binds_of(kernel)}
    if interface is None:
        constants = [*_CONSTANT.findall(text), *map(str, kernel.constants)]
    else:
        constants = [name for one in interface.constants for name in (one.name, *one.aliases)]
        uniforms = (block for binding in interface.bindings for block in binding.blocks)
        members = [
            *interface.push_constants,
            *(member for block in uniforms for member in block.type.members),
        ]
        words -= {member.name for member in members}
    return dict.fromkeys([*words, *kernel.defines], "define") | dict.fromkeys(constants, "constant")


def configured(runnable: Runnable, knobs: tuple[Knob, ...], settings: Mapping[str, Any]) -> Runnable:
    steps = _steps(runnable)
    for knob in knobs:
        kernel, value = steps[knob.step], settings[knob.key]
        if knob.role == "constant":
            kernel = kernel.replace(constants={int(knob.name) if knob.name.isdigit() else knob.name: value})
        elif knob.role == "define":
            kernel = kernel.replace(defines={knob.name: value})
        else:
            kernel = with_tuned_values(kernel, {knob.name: value})
            kernel = kernel.bind({knob.name: value}) if knob.name in binds_of(kernel) else kernel
        steps[knob.step] = kernel
    if isinstance(runnable, Kernel):
        return steps[None]
    return Chain({str(step): kernel for step, kernel in steps.items()}, runnable.scratch)


def require_used(knobs: tuple[Knob, ...], asked: set[str], runnable: Runnable) -> None:
    """Refuse a key that sets nothing. `asked` has the names that functions and blocks of the kernel took."""
    bound = {name for kernel in _steps(runnable).values() for name in binds_of(kernel)}
    used = {knob.key for knob in knobs if knob.role != "host" or knob.name in asked | bound}
    for knob in knobs:
        if knob.key not in used:
            raise UsageError(
                f"nothing uses {knob.key!r}: it is no specialization constant, "
                "the source does not mention it, and no function of the kernel asks for it"
            )
