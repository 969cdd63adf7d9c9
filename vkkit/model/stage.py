"""A kernel with its defines and constants worked out for one case."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from vkkit.errors import UsageError, in_step
from vkkit.glsl.compile import Compiled, compile_glsl, load_binary, naga_source, named_spirv
from vkkit.glsl.naga import for_naga_front_end
from vkkit.glsl.options import Options
from vkkit.model.case import Case, brief
from vkkit.model.context import MISSING, Resolver, Scope
from vkkit.model.scalars import scalar_bytes
from vkkit.model.settings import KernelSettings
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import DeviceLike, as_device
from vkkit.runtime.job import Program, Slot
from vkkit.spirv.entry_points import only_entry_point
from vkkit.spirv.float_controls import add_float_controls
from vkkit.spirv.interface import Constant, Interface
from vkkit.spirv.reflect import reflect
from vkkit.spirv.vector_decoders import drop_vector_decoders

T = TypeVar("T")


class _ComputedOnce(cached_property[T]):
    """Before Python 3.12 all instances share a lock, so one thread's compile would hold up another's."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class Stage:
    """One step of a run. It calls the functions among its settings only when their values are needed."""

    def __init__(self, label: str, kernel: KernelSettings, scope: Scope, step: str | None = None) -> None:
        self.label, self.kernel, self._step = label, kernel, step  # `step` is None outside a chain
        self.binds, self.tuned = kernel._state.binds, kernel._state.tuned
        self.placement = scope.placements.get(step or "")
        self.resolver = Resolver(scope, [self])

    def setting_names(self) -> list[str]:
        constants = (key for key in self.kernel.constants if isinstance(key, str))
        return [*self.kernel.defines, *constants, *(["groups"] if self.placement else [])]

    def setting(self, name: str) -> Any:
        """The value of a define, a constant, `local_size`, or a name that `bind` maps to another name."""
        if name in self.kernel.defines:
            return self.resolver.evaluate(self.kernel.defines[name], f"the define {name}")
        if name == "local_size":
            declared = self.compiled.interface
            sizes = zip(declared.local_size, declared.local_size_ids, strict=True)
            return tuple(size if number is None else self._constant(number, size) for size, number in sizes)
        if "compiled" not in vars(self) and any(map(callable, self.kernel.defines.values())):
            # A define is being worked out, so the shader's own declarations are not known yet.
            if name in self.kernel.constants:
                return self.resolver.evaluate(self.kernel.constants[name], f"the constant {name}")
        else:
            for constant in self.compiled.interface.constants:
                if name in (constant.name, *constant.aliases):
                    return self._constant(constant.id, constant.default)
            if (placed := self._placed_value(name)) is not MISSING:
                return placed
        if name == "groups" and self.placement:
            return self.placement.groups
        other = self.binds.get(name)
        return self.resolver.lookup(other) if isinstance(other, str) and other != name else MISSING

    def _placed_value(self, name: str) -> Any:
        """What a recorded program gave to the push constant or the buffer that this shader calls `name`."""
        if self.placement is None:
            return MISSING
        interface = self.compiled.interface
        for member in interface.push_constants:
            if member.name == name:
                return self.placement.member(member)
        for binding in (one for one in interface.bindings if name in one.names):
            if given := self.placement.names_at(binding.set, binding.binding):
                values = [self.resolver.lookup(one) for one in given]
                return values if binding.is_array else values[0]
        return MISSING

    def _constant(self, number: int, default: Any) -> Any:
        constant, value = self._set_constants.get(number, (None, default))
        return self.resolver.evaluate(value, f"the constant {(constant and constant.name) or number}")

    @property
    def defines(self) -> tuple[tuple[str, str], ...]:
        """The name and the text of each macro that is defined."""
        texts = ((name, define_text(name, self.setting(name))) for name in self.kernel.defines)
        return tuple((name, text) for name, text in texts if text is not None)

    @_ComputedOnce
    def compiled(self) -> Compiled:
        """The compiled shader, with its specialization constants at their defaults."""
        kernel = self.kernel
        if kernel._is_binary:
            compiled = load_binary(str(kernel.path or kernel.name), kernel._binary(), kernel.entry_point)
            if kernel._state.named and kernel._state.named != compiled.spirv:
                compiled = replace(load_binary(kernel.name, kernel._state.named), spirv=compiled.spirv)
        else:
            options = Options(self.defines, kernel.target, kernel.optimize, kernel.debug)
            source = kernel._gathered()
            compiled = as_step(self._step, partial(compile_glsl, source, options, kernel.compiler))
            if kernel.entry_point is not None:
                only_entry_point(compiled.spirv, kernel.entry_point)  # refuses any name but "main"
        if kernel._state.scalar_decoders:
            compiled = replace(compiled, spirv=drop_vector_decoders(compiled.spirv))
        if kernel.float_controls:
            return replace(compiled, spirv=add_float_controls(compiled.spirv, kernel.float_controls))
        return compiled

    @_ComputedOnce
    def _set_constants(self) -> dict[int, tuple[Constant, Any]]:
        """The constants that the kernel sets, by id: each declaration, with its value or function."""
        declared = self.compiled.interface.constants
        given = {}
        for key, value in self.kernel.constants.items():
            found = next((one for one in declared if key in (one.id, one.name, *one.aliases)), None)
            if found is None and key in self.kernel._state.optional_constants:
                continue
            if found is None:
                listed = ", ".join(f"{constant.name} (id {constant.id})".strip() for constant in declared)
                raise UsageError(
                    f"{self.label} has no specialization constant {key!r}. It has: {listed or 'none'}"
                )
            given[found.id] = found, value
        return given

    @property
    def constant_values(self) -> list[tuple[int, Any]]:
        """The id and the value of each constant that the kernel sets."""
        return [(number, self._constant(number, None)) for number in sorted(self._set_constants)]

    @_ComputedOnce
    def constants(self) -> tuple[tuple[int, bytes], ...]:
        """The id and the bytes of each constant that the kernel sets."""
        packed = []
        for number, (constant, _) in sorted(self._set_constants.items()):
            what = f"the constant {constant.name or number}"
            packed.append((number, scalar_bytes(constant.type, self._constant(number, None), what)))
        return tuple(packed)

    @_ComputedOnce
    def interface(self) -> Interface:
        """The interface after specialization, which can change the local size and array lengths."""
        bits = tuple((number, int.from_bytes(value, "little")) for number, value in self.constants)
        return reflect(named_spirv(self.compiled), bits) if bits else self.compiled.interface

    def specialized(self) -> Compiled:
        """The compiled shader, with the interface that its constants give it."""
        return replace(self.compiled, interface=self.interface)

    def require_local_size(self) -> None:
        """Refuse a local size that is 0, or that comes from a constant which the kernel does not set."""
        interface = self.interface
        for axis, number, size in zip("xyz", interface.local_size_ids, interface.local_size, strict=True):
            if number is not None and number not in self._set_constants:
                raise UsageError(
                    f"{self.label} takes its local size in {axis} from constant {number}, which is not set. "
                    f"Pass constants={{{number}: 64}}, for example."
                )
            if size < 1:
                raise UsageError(f"{self.label} has the local size {size} in {axis}; it must be at least 1")

    @cached_property
    def subgroup_size(self) -> int | None:
        """The size to require: the kernel's, or else the recorded program's if the device offers it."""
        size: int | None = self.resolver.evaluate(self.kernel.subgroup_size, "subgroup_size")
        if size is None and self.placement and (recorded := self.placement.subgroup_size):
            device = self.resolver.scope.describe()
            is_given = recorded == device.subgroup_size and not device.abilities.observes
            return recorded if recorded in device.subgroup_sizes and not is_given else None
        return size

    def program(self, slots: tuple[Slot, ...]) -> Program:
        """What a back end needs to make this step's pipeline."""
        kernel, interface, text = self.kernel, self.interface, naga_source(self.compiled)
        if text is not None and kernel.float_controls:
            raise UsageError('float_controls are written into SPIR-V, which compiler="naga" does not give')
        values = dict(self.constant_values)
        return Program(
            spirv=self.compiled.spirv,
            entry_point=interface.entry_point,
            constants=self.constants,
            local_size=interface.local_size,
            shared_bytes=interface.shared_bytes,
            slots=slots,
            push_bytes=interface.push_bytes,
            subgroup_size=self.subgroup_size,
            full_subgroups=bool(self.resolver.evaluate(kernel.full_subgroups, "full_subgroups")),
            robust=kernel.robust,
            prints=interface.prints,
            glsl=None if text is None else for_naga_front_end(text, values),
        )


def as_step(step: str | None, compile: Callable[[], Compiled]) -> Compiled:
    """Compile, and give the errors and warnings the step's name."""
    with in_step(step):
        compiled = compile()
    warnings = tuple(replace(warning, step=step) for warning in compiled.warnings)
    return replace(compiled, warnings=warnings) if warnings else compiled


def define_text(name: str, value: Any) -> str | None:
    """A macro's replacement text. None leaves it undefined, and True and False are 1 and 0."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if value is not None and (not isinstance(value, str | numbers.Real) or {*"\n\r\0"} & set(str(value))):
        raise UsageError(f"the define {name} must be a number or one line of text, not {brief(value)}")
    return None if value is None else str(value)


def scope_for_compiling(case: Case | None, device: DeviceLike) -> Scope:
    """A scope that opens the device only if one of the kernel's functions asks about it."""

    def describe() -> DeviceInfo:
        return as_device(device).info

    if not isinstance(case, Case | None):
        raise UsageError(f"expected a Case, but got {type(case).__name__}")
    return Scope(case or Case(), describe, lambda: describe().limits.offset_alignment)
