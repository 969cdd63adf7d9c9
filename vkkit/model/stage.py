"""A kernel with its defines and constants worked out for one case."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.glsl.compile import Compiled, compile_glsl, load_binary
from vkkit.glsl.naga import for_naga_front_end
from vkkit.glsl.options import Options
from vkkit.model.case import Case, brief
from vkkit.model.chain import Chain, Runnable
from vkkit.model.context import MISSING, Resolver, Scope
from vkkit.model.kernel import Kernel
from vkkit.model.scalars import scalar_bytes
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import DeviceLike, as_device
from vkkit.runtime.seam import Program, Slot
from vkkit.spirv.float_controls import add_float_controls
from vkkit.spirv.interface import Constant, Interface
from vkkit.spirv.reflect import reflect


class Stage:
    def __init__(self, label: str, kernel: Kernel, scope: Scope) -> None:
        self.label, self.kernel = label, kernel
        self.resolver = Resolver(scope, self)

    def setting_names(self) -> list[str]:
        return [*self.kernel.defines, *(key for key in self.kernel.constants if isinstance(key, str))]

    def host_value(self, name: str) -> Any:
        return self.kernel._host.get(name, MISSING)

    def setting(self, name: str) -> Any:
        if name in self.kernel.defines:
            return self.resolver.evaluate(self.kernel.defines[name], f"the define {name}")
        if name == "local_size":
            sizes = zip(
                self.compiled.interface.local_size, self.compiled.interface.local_size_ids, strict=True
            )
            return tuple(size if number is None else self._constant(number, size) for size, number in sizes)
        if "compiled" not in vars(self) and any(map(callable, self.kernel.defines.values())):
            # A define is being worked out, so the shader's own declarations are not known yet.
            if name in self.kernel.constants:
                return self.resolver.evaluate(self.kernel.constants[name], f"the constant {name}")
        else:
            for constant in self.compiled.interface.constants:
                if constant.name == name:
                    return self._constant(constant.id, constant.default)
        other = self.kernel._binds.get(name)
        return self.resolver.lookup(other) if isinstance(other, str) and other != name else MISSING

    def _constant(self, number: int, default: Any) -> Any:
        constant, value = self._given.get(number, (None, default))
        return self.resolver.evaluate(value, f"the constant {(constant and constant.name) or number}")

    @cached_property
    def compiled(self) -> Compiled:
        """With its constants at their defaults."""
        kernel = self.kernel
        if kernel._is_binary:
            compiled = load_binary(str(kernel.path), kernel._binary())
        else:
            texts = ((name, define_text(name, self.setting(name))) for name in kernel.defines)
            defines = tuple((name, text) for name, text in texts if text is not None)
            options = Options(defines, kernel.target, kernel.optimize, kernel.debug)
            compiled = compile_glsl(kernel._gathered(), options, kernel.compiler)
        if kernel.float_controls:
            return replace(compiled, spirv=add_float_controls(compiled.spirv, kernel.float_controls))
        return compiled

    @cached_property
    def _given(self) -> dict[int, tuple[Constant, Any]]:
        declared = self.compiled.interface.constants
        given = {}
        for key, value in self.kernel.constants.items():
            found = next((constant for constant in declared if key in (constant.id, constant.name)), None)
            if found is None:
                listed = ", ".join(f"{constant.name} (id {constant.id})".strip() for constant in declared)
                raise UsageError(
                    f"{self.label} has no specialization constant {key!r}. It has: {listed or 'none'}"
                )
            given[found.id] = found, value
        return given

    @cached_property
    def constants(self) -> tuple[tuple[int, bytes], ...]:
        return tuple(
            (
                number,
                scalar_bytes(
                    constant.type, self._constant(number, None), f"the constant {constant.name or number}"
                ),
            )
            for number, (constant, _) in sorted(self._given.items())
        )

    @cached_property
    def interface(self) -> Interface:
        bits = tuple((number, int.from_bytes(value, "little")) for number, value in self.constants)
        return reflect(self.compiled._named, bits) if bits else self.compiled.interface

    def require_local_size(self) -> None:
        for axis, number, size in zip(
            "xyz", self.interface.local_size_ids, self.interface.local_size, strict=True
        ):
            if number is not None and number not in self._given:
                raise UsageError(
                    f"{self.label} takes its local size in {axis} from constant {number}, which is not set. "
                    f"Pass constants={{{number}: 64}}, for example."
                )
            if size < 1:
                raise UsageError(f"{self.label} has the local size {size} in {axis}; it must be at least 1")

    def program(self, slots: tuple[Slot, ...]) -> Program:
        kernel, interface, text = self.kernel, self.interface, self.compiled._glsl
        if text is not None and kernel.float_controls:
            raise UsageError('float_controls are written into SPIR-V, which compiler="naga" does not give')
        values = {number: self._constant(number, None) for number in self._given}
        return Program(
            spirv=self.compiled.spirv,
            entry_point=interface.entry_point,
            constants=self.constants,
            local_size=interface.local_size,
            shared_bytes=interface.shared_bytes,
            slots=slots,
            push_bytes=interface.push_bytes,
            subgroup_size=self.resolver.evaluate(kernel.subgroup_size, "subgroup_size"),
            full_subgroups=bool(self.resolver.evaluate(kernel.full_subgroups, "full_subgroups")),
            robust=kernel.robust,
            prints=interface.prints,
            glsl=None if text is None else for_naga_front_end(text, values),
        )


def define_text(name: str, value: Any) -> str | None:
    """None leaves the macro undefined; True and False are 1 and 0."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if value is not None and (not isinstance(value, str | numbers.Real) or {*"\n\r\0"} & set(str(value))):
        raise UsageError(f"the define {name} must be a number or one line of text, not {brief(value)}")
    return None if value is None else str(value)


class _ChainSettings:
    """A scratch function sees each define and constant of the first step that has it."""

    def __init__(self, stages: list[Stage]) -> None:
        self._stages = stages

    def host_value(self, name: str) -> Any:
        return next((s.host_value(name) for s in self._stages if name in s.kernel._host), MISSING)

    def setting(self, name: str) -> Any:
        return next(
            (found for stage in self._stages if (found := stage.setting(name)) is not MISSING), MISSING
        )

    def setting_names(self) -> list[str]:
        return [name for stage in self._stages for name in stage.setting_names()]


def stages_of(runnable: Runnable, scope: Scope) -> list[Stage]:
    """Also adds a chain's scratch to the scope."""
    if isinstance(runnable, Kernel):
        return [Stage(runnable.name, runnable, scope)]
    stages = [Stage(name, kernel, scope) for name, kernel in runnable.steps.items()]
    resolver = Resolver(scope, _ChainSettings(stages))

    def deferred(name: str) -> Callable[[Any], Any]:
        return lambda _: resolver.evaluate(runnable.scratch[name], f"the scratch {name}")

    for name in runnable.scratch:
        if name in scope.values:
            raise UsageError(f"{name} is both scratch of the chain and a name in the case")
        scope.values[name] = deferred(name)
    return stages


def _compile(runnable: Runnable, case: Case | None, device: DeviceLike) -> dict[str, Compiled]:
    def describe() -> DeviceInfo:
        return as_device(device).info

    scope = Scope(case or Case(), describe, lambda: describe().limits.offset_alignment)
    return {
        stage.label: replace(stage.compiled, interface=stage.interface)
        for stage in stages_of(runnable, scope)
    }


def _without_functions(kernel: Kernel) -> Kernel:
    """With no case, constants that are functions keep their defaults. They do not change the SPIR-V."""
    plain = kernel.replace()
    plain.__dict__["constants"] = {
        key: value for key, value in kernel.constants.items() if not callable(value)
    }
    return plain


def compile_kernel(kernel: Kernel, case: Case | None, device: DeviceLike) -> Compiled:
    return _compile(kernel if case else _without_functions(kernel), case, device)[kernel.name]


def compile_steps(chain: Chain, case: Case | None, device: DeviceLike) -> dict[str, Compiled]:
    if case is None:
        return {name: step.compile(None, device) for name, step in chain.steps.items()}
    return _compile(chain, case, device)
