"""Adding rounding and denormal modes to a module, as engines do before they make a pipeline."""

from __future__ import annotations

from collections.abc import Iterable

from vkkit.errors import UsageError
from vkkit.spirv.entry_points import entry_point
from vkkit.spirv.module import CAPABILITY, EXECUTION_MODE, Instruction, Module, string_words, well_formed

# Each control's execution mode. Its capability has the same name, and its device property a similar one.
MODES = {
    "rte": "RoundingModeRTE",
    "rtz": "RoundingModeRTZ",
    "denorm_preserve": "DenormPreserve",
    "denorm_flush": "DenormFlushToZero",
    "preserve_special": "SignedZeroInfNanPreserve",
}
_EXCLUSIVE_PAIRS = (("RoundingModeRTE", "RoundingModeRTZ"), ("DenormPreserve", "DenormFlushToZero"))
_EXTENSION = "SPV_KHR_float_controls"


def parse_controls(controls: Iterable[str]) -> list[tuple[str, int]]:
    """The execution mode and width of each control, such as ("RoundingModeRTE", 16) for "rte16"."""
    known = {f"{name}{width}": (mode, width) for name, mode in MODES.items() for width in (16, 32, 64)}
    for control in controls:
        if control not in known:
            raise UsageError(
                f"{control!r} is not a float control: use one of {', '.join(MODES)} "
                'followed by 16, 32 or 64, as in float_controls=["rte16"]'
            )
    return [known[control] for control in controls]


def declared_controls(module: Module) -> list[tuple[str, int]]:
    """The execution mode and width of each float control that the module has."""
    return [(mode, operands[0]) for mode, operands in module.execution_modes if mode in MODES.values()]


@well_formed()
def controls_in(spirv: bytes) -> tuple[str, ...]:
    """The module's float controls, as `Kernel` spells them."""
    names = {mode: name for name, mode in MODES.items()}
    found = (f"{names[mode]}{width}" for mode, width in declared_controls(Module.parse(spirv)))
    return tuple(dict.fromkeys(found))


@well_formed()
def add_float_controls(spirv: bytes, controls: Iterable[str]) -> bytes:
    """The module with these controls, and with the capabilities and the extension that they need."""
    module = Module.parse(spirv)
    declared = declared_controls(module)
    added = [control for control in dict.fromkeys(parse_controls(controls)) if control not in declared]
    for one, other in _EXCLUSIVE_PAIRS:
        for mode, width in declared + added:
            if mode == one and (other, width) in declared + added:
                raise UsageError(f"{one} and {other} cannot both apply to {width}-bit floats")
    if not added:
        return spirv
    entry = entry_point(module)
    instructions = module.declarations
    after_entry = instructions.index(module.all("EntryPoint")[-1]) + 1
    instructions[after_entry:after_entry] = [
        Instruction("ExecutionMode", (entry.words[1], EXECUTION_MODE.number(mode), width))
        for mode, width in added
    ]
    if module.version < (1, 4) and _EXTENSION not in module.extensions:
        instructions.insert(len(module.capabilities), Instruction("Extension", string_words(_EXTENSION)))
    lacking = sorted({mode for mode, _ in added} - set(module.capabilities))
    instructions[:0] = [Instruction("Capability", (CAPABILITY.number(mode),)) for mode in lacking]
    return bytes(Module(module.header, instructions)) + spirv[module.head_bytes() :]
