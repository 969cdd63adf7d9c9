"""Resolving one shader's names against a case."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.errors import UnsupportedError, UsageError
from vkkit.model.case import Case, brief, normalised_value
from vkkit.model.context import MISSING, TensorFacts
from vkkit.model.operands import Operands
from vkkit.model.scalars import pack
from vkkit.model.settings import BindKey
from vkkit.model.stage import Stage
from vkkit.spirv.interface import Binding, Block, Member, Pointer, Struct, Type
from vkkit.tensor.tensor import Layout, byte_span, empty
from vkkit.tensor.types import as_array


@dataclass(frozen=True)
class Wire:
    """The tensors at one storage binding: one, or one for each member of its block."""

    binding: Binding
    names: tuple[str, ...]


def _contents(block: Block) -> Type:
    members = block.type.members
    return members[0].type if len(members) == 1 and not members[0].offset else block.type


def _numbers(binding: Binding) -> list[BindKey]:
    place = binding.set, binding.binding
    return [place] if binding.set else [place, binding.binding, str(binding.binding)]


class Wiring:
    def __init__(self, stage: Stage, case: Case, scratch: Sequence[str], operands: Operands) -> None:
        self._stage, self._operands = stage, operands
        self._resolver, self._scope = stage.resolver, stage.resolver.scope
        self._interface = interface = stage.interface
        self._binds = stage.binds
        self._offered = {*case.arguments, *case.expected, *scratch, *stage.tuned}
        self._consumed: set[BindKey] = set()
        uses = Counter(name for binding in interface.bindings for name in binding.names)
        self._ambiguous = {name for name, count in uses.items() if count > 1}
        self.wires = [self._wire(binding) for binding in interface.bindings if binding.kind == "storage"]

    def error(self, problem: str) -> UsageError:
        return UsageError(
            f"{problem}\n{self._stage.label} declares:\n  " + str(self._interface).replace("\n", "\n  ")
        )

    def require_binds_used(self) -> None:
        for key in self._binds.keys() - self._consumed:
            raise self.error(f"bind() names {key!r}, which is no buffer or block member of the shader.")

    def _source(self, keys: Sequence[BindKey]) -> tuple[BindKey, Any]:
        """The one key that is bound or that the case has, and what it stands for."""
        bound = [key for key in keys if key in self._binds]
        self._consumed.update(bound)
        if bound:
            key = max(bound, key=list(self._binds).index)
            target = self._binds[key]
            if isinstance(target, str):
                return key, self._lookup(target, key)
            return key, normalised_value(str(key), self._resolver.evaluate(target, str(key)))
        offered = [key for key in keys if isinstance(key, str) and key in self._offered]
        tensors = [key for key in offered if isinstance(self._scope.values.get(key), np.ndarray | Layout)]
        if len(tensors) > 1:
            raise self.error(f"{' and '.join(tensors)} are names of one buffer; give just one of them.")
        return next(((key, self._resolver.lookup(key)) for key in tensors or offered), ("", MISSING))

    def _lookup(self, target: str, key: BindKey) -> Any:
        try:
            return self._resolver.lookup(target)
        except AttributeError:
            raise self.error(f"{key} is bound to {target!r}, which the case does not have.") from None

    def _wire(self, binding: Binding) -> Wire:
        if binding.count != 1:
            raise UnsupportedError(f"{binding.place} is an array of buffers, which vkkit cannot bind")
        names = [name for name in binding.names if name not in self._ambiguous]
        key, value = self._source([*names, *_numbers(binding)])
        if value is None:
            name = f"{names[0] if names else binding.place} (bound to None)"
            self._scope.values[name] = empty(0, "u8")
            self._operands.declare(name, [])
            return Wire(binding, (name,))
        if value is not MISSING:
            blocks = sorted(binding.blocks, key=lambda block: key not in block.names)
            return Wire(binding, (self._declare(key, value, [_contents(block) for block in blocks], None),))
        members = max((block.type.members for block in binding.blocks), key=len)
        sources = (
            [self._source([member.name])[1] for member in members] if _is_composite(members) else [MISSING]
        )
        if all(source is MISSING for source in sources):
            called = " or ".join(names) or f"kernel.bind({{{_numbers(binding)[not binding.set]}: ...}})"
            raise self.error(f"the case has nothing for {binding.place}: give it as {called}.")
        return self._wire_members(binding, members, sources)

    def _wire_members(self, binding: Binding, members: Sequence[Member], sources: Sequence[Any]) -> Wire:
        home = (
            tuple((member.name, member.offset) for member in members),
            *(getattr(s, "_name", 0) for s in sources),
        )
        names = []
        for member, source, following in zip(members, sources, [*members[1:], None], strict=True):
            if source is MISSING:
                raise self.error(f"the case has nothing for {member.name}, a member of {binding.place}.")
            names.append(self._declare(member.name, source, [member.type], (home, member.offset)))
            size = byte_span(self._operands.found[names[-1]].layout)[1]
            if following and member.offset + size > following.offset:
                raise self.error(f"{names[-1]} has {size:,} bytes, too many for the member {member}.")
        return Wire(binding, tuple(names))

    def _declare(self, key: BindKey, value: Any, views: Sequence[Type], block: Any) -> str:
        if isinstance(value, TensorFacts) and views and isinstance(views[0], Pointer):
            self._declare_target(key, value, views[0])
            key, value = f"the address in {key}", np.uint64(value.address)
        if isinstance(value, TensorFacts):
            name = value._name
        elif isinstance(value, np.ndarray | Layout | list | tuple) or (
            isinstance(value, numbers.Real | np.generic) and views[0].size
        ):
            own = key in self._offered and key not in self._binds
            name = str(key) if own else f"{key} of {self._stage.label}"
            self._scope.values[name] = value if isinstance(value, Layout) else as_array(value, name)
        else:
            raise self.error(f"{key} is a buffer and takes an array, but got {brief(value)}.")
        try:
            self._operands.declare(name, views, block)
        except UsageError as error:
            raise self.error(str(error)) from None
        return name

    def _declare_target(self, key: BindKey, tensor: TensorFacts, pointer: Pointer) -> None:
        target = pointer.target
        self._declare(
            key, tensor, [_contents(Block("", target, True))] if isinstance(target, Struct) else [], None
        )

    def push(self) -> bytes:
        return self._packed(
            Struct("", self._interface.push_constants), self._interface.push_bytes, "push", ()
        )

    def uniform(self, binding: Binding) -> bytes:
        block = max(binding.blocks, key=lambda block: block.type.size)
        whole = [name for name in (block.instance, block.type.name) if name and name not in self._ambiguous]
        return self._packed(
            block.type, -(-block.type.size // 16) * 16, "uniform", [*whole, *_numbers(binding)]
        )

    def _packed(self, declared: Struct, size: int, kind: str, whole: Sequence[BindKey]) -> bytes:
        """A block's members come by their own names, or together under a name in `whole`."""
        data = bytearray(size)
        key, together = self._source(whole)
        if together is not MISSING:
            if together is not None:
                self._pack(data, Member(str(key), 0, declared), together)
            return bytes(data)
        for i, member in enumerate(declared.members):
            name = member.name or f"{kind}{i}"
            value = self._source([name])[1]
            if value is MISSING:
                raise self.error(f"the case has no value for {name}, a member of the {kind} block.")
            if value is not None:
                self._pack(data, Member(name, member.offset, member.type), value)
        return bytes(data)

    def _pack(self, data: bytearray, member: Member, value: Any) -> None:
        if isinstance(value, TensorFacts) and isinstance(member.type, Pointer):
            self._declare_target(member.name, value, member.type)
        elif isinstance(value, TensorFacts) and not value.shape:
            value = value._values
        try:
            pack(data, member.offset, member.type, value, member.name)
        except UsageError as error:
            raise self.error(f"{error}.") from None


def _is_composite(members: Sequence[Member]) -> bool:
    return len(members) > 1 or any(member.offset for member in members)
