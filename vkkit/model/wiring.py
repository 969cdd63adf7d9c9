"""Finding the value for each binding and block member of one shader, in `kernel.bind` or in the case."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import brief, element_name, normalised_value
from vkkit.model.context import MISSING, TensorFacts
from vkkit.model.elements import block_contents
from vkkit.model.operands import Operands
from vkkit.model.placement import PUSH, place_name
from vkkit.model.scalars import pack
from vkkit.model.settings import BindKey
from vkkit.model.stage import Stage
from vkkit.spirv.image_formats import IMAGE_FORMATS
from vkkit.spirv.interface import Binding, Block, ImageType, Member, Pointer, Struct, Type
from vkkit.spirv.samplers import Sampler
from vkkit.tensor.tensor import Empty, Layout, byte_span, empty
from vkkit.tensor.types import as_array


@dataclass(frozen=True)
class Wire:
    """The tensors at one binding: one for each descriptor of an array, or for each member of a block."""

    binding: Binding
    names: tuple[str, ...]


def _number_keys(binding: Binding) -> list[BindKey]:
    """The keys by which `kernel.bind` can give a binding without naming it."""
    place = binding.set, binding.binding
    return [place] if binding.set else [place, binding.binding, str(binding.binding)]


class Wiring:
    """One step's bindings. `wires` has its storage buffers and images; `push` and `uniforms` pack blocks."""

    def __init__(self, stage: Stage, scratch: Collection[str], operands: Operands) -> None:
        self._stage, self._operands = stage, operands
        self._resolver, self._scope = stage.resolver, stage.resolver.scope
        self._interface = interface = stage.interface
        self._binds = stage.binds
        self._scratch = scratch
        self._placement = stage.placement
        self._used_binds: set[BindKey] = set()
        uses = Counter(name for binding in interface.bindings for name in binding.names)
        self._ambiguous = {name for name, count in uses.items() if count > 1}
        wired = (binding for binding in interface.bindings if binding.kind not in ("uniform", "sampler"))
        self.wires = [self._wire(binding) for binding in wired]

    def error(self, problem: str) -> UsageError:
        """An error that also lists what the shader declares."""
        return UsageError(
            f"{problem}\n{self._stage.label} declares:\n  " + str(self._interface).replace("\n", "\n  ")
        )

    def require_binds_used(self) -> None:
        for key in self._binds.keys() - self._used_binds:
            raise self.error(f"bind() names {key!r}, which is no buffer or block member of the shader.")

    def _is_available(self, key: BindKey) -> bool:
        """Whether the case, the chain's scratch or the tuned values have this name."""
        case = self._scope.case
        sources = case.arguments, case.expected, self._scratch, self._stage.tuned
        return any(key in names or element_name(str(key), 0) in names for names in sources)

    def _value_for(self, keys: Sequence[BindKey]) -> tuple[BindKey, Any]:
        """Of several keys for one thing, the one that has a value, and that value, which may be MISSING.

        The latest `bind` of any of the keys wins over the case.
        """
        bound = [key for key in keys if key in self._binds]
        self._used_binds.update(bound)
        if bound:
            key = max(bound, key=list(self._binds).index)
            target = self._binds[key]
            if isinstance(target, str):
                return key, self._lookup(target, key)
            return key, normalised_value(str(key), self._resolver.evaluate(target, str(key)))
        available = [key for key in keys if isinstance(key, str) and self._is_available(key)]
        tensors = [key for key in available if isinstance(self._scope.values.get(key), np.ndarray | Layout)]
        if len(tensors) > 1:
            raise self.error(f"{' and '.join(tensors)} are names of one buffer; give just one of them.")
        return next(((key, self._resolver.lookup(key)) for key in tensors or available), ("", MISSING))

    def _lookup(self, target: str, key: BindKey) -> Any:
        try:
            return self._resolver.lookup(target)
        except AttributeError:
            raise self.error(f"{key} is bound to {target!r}, which the case does not have.") from None

    def _source(self, binding: Binding) -> tuple[BindKey, Any, bool]:
        """A binding's key, its value, which may be MISSING, and whether a recorded program gave that."""
        place = place_name(binding.set, binding.binding)
        keys = [*self._names(binding), *_number_keys(binding), place]
        if self._placement is None or self._binds.keys() & keys:
            return *self._value_for(keys), False
        if names := self._placement.names_at(binding.set, binding.binding):
            values = [self._resolver.lookup(name) for name in names[: binding.count]]
            return (place, values, True) if binding.is_array else (names[0], values[0], True)
        return place, None, True  # the recorded shader did not use it

    def _names(self, binding: Binding) -> list[str]:
        return [name for name in binding.names if name not in self._ambiguous]

    def _nothing_for(self, binding: Binding) -> UsageError:
        by_number = f"kernel.bind({{{_number_keys(binding)[not binding.set]}: ...}})"
        called = " or ".join(self._names(binding)) or by_number
        return self.error(f"the case has nothing for {binding.place}: give it as {called}.")

    def _elements(self, binding: Binding, key: BindKey, value: Any) -> list[tuple[BindKey, Any]]:
        """The key and the value for each descriptor of a binding."""
        if not binding.is_array:
            return [(key, value)]
        if value is None:
            return [(key, None)] * (binding.count or 1)
        source = value._name if isinstance(value, TensorFacts) else self._binds.get(key, key)
        case, listed = self._scope.case, isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 1
        in_case = isinstance(source, str) and (source in case.arguments or source in case.expected)
        if listed and in_case and source not in self._operands.found:
            self._scope.spread(source)
            value = self._resolver.lookup(source)
        if not listed or isinstance(value, TensorFacts | Empty) or not len(value):
            raise self.error(f"{key} is an array of descriptors and takes a list, but got {brief(value)}.")
        if binding.count not in (None, len(value)):
            raise self.error(
                f"{key} is an array of {binding.count} descriptors, but got {len(value)} values."
            )
        found = (
            self._lookup(one, key) if isinstance(one, str) and key in self._binds else one for one in value
        )
        return [(element_name(str(key), i), normalised_value(str(key), one)) for i, one in enumerate(found)]

    def _wire(self, binding: Binding) -> Wire:
        """Find a tensor for each descriptor of a binding, or else one for each member of its block."""
        key, value, recorded = self._source(binding)
        if value is not MISSING:
            blocks = sorted(binding.blocks, key=lambda block: key not in block.names)
            # A recorded program gave bytes, which a shader may read as any type.
            types = [] if recorded else [block_contents(block) for block in blocks]
            names = (
                self._stand_in(binding) if one is None else self._declare(called, one, binding.image or types)
                for called, one in self._elements(binding, key, value)
            )
            return Wire(binding, tuple(names))
        if binding.is_array or binding.image:
            raise self._nothing_for(binding)
        members = max((block.type.members for block in binding.blocks), key=len)
        composite = len(members) > 1 or any(member.offset for member in members)
        sources = [self._value_for([member.name])[1] for member in members if composite]
        if all(source is MISSING for source in sources):
            raise self._nothing_for(binding)
        return self._wire_members(binding, members, sources)

    def _stand_in(self, binding: Binding) -> str:
        """Declare the least that Vulkan can bind, for a binding that is given None. Return its name."""
        name = f"{next(iter(self._names(binding)), binding.place)} (bound to None)"
        if (image := binding.image) is None:
            self._scope.values[name] = empty(0, "u8")
            self._operands.declare(name, [])
        else:
            name += f" in {self._stage.label}"
            channels = IMAGE_FORMATS[image.format].channels if image.format else 1
            self._scope.values[name] = empty((*[1] * image.axes, channels))
            self._operands.declare_image(name, image)
        return name

    def samplers(self, binding: Binding) -> list[Sampler]:
        """The descriptors of a sampler's binding. With no value, it is as the images that it samples say."""
        key, value, _ = self._source(binding)
        if value is MISSING or value is None:
            wires = (
                wire for wire in self.wires if (wire.binding.set, wire.binding.binding) in binding.samples
            )
            stated = {
                name: self._scope.texels[name].settings.sampler for wire in wires for name in wire.names
            }
            if len(set(stated.values())) > 1:
                raise self.error(
                    f"{' and '.join(stated)} ask for different samplers, but share {binding.place}. "
                    "Give that a vkkit.sampler(...)."
                )
            return [next(iter(stated.values()), Sampler())] * (binding.count or 1)
        found = [one for _, one in self._elements(binding, key, value)]
        for wrong in (one for one in found if not isinstance(one, Sampler)):
            raise self.error(f"{key} is a sampler and takes a vkkit.sampler(...), but got {brief(wrong)}.")
        return found

    def _wire_members(self, binding: Binding, members: Sequence[Member], sources: Sequence[Any]) -> Wire:
        # Steps that bind the same tensors as the same members share one buffer.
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

    def _declare(
        self, key: BindKey, value: Any, declared: Sequence[Type] | ImageType, block: Any = None
    ) -> str:
        """Add the value of a buffer or an image to the operands, and return the name that it has there."""
        types = () if isinstance(declared, ImageType) else declared
        if isinstance(value, TensorFacts) and types and isinstance(types[0], Pointer):
            self._declare_target(key, value, types[0])
            key, value = f"the address in {key}", np.uint64(value.address)
        if isinstance(value, TensorFacts):
            name = value._name
        elif isinstance(value, np.ndarray | Layout | list | tuple) or (
            isinstance(value, numbers.Real | np.generic) and types and types[0].size
        ):
            own = self._is_available(key) and key not in self._binds
            name = str(key) if own else f"{key} of {self._stage.label}"
            self._scope.values[name] = value if isinstance(value, Layout) else as_array(value, name)
        else:
            what = "an image" if isinstance(declared, ImageType) else "a buffer"
            raise self.error(f"{key} is {what} and takes an array, but got {brief(value)}.")
        try:
            if isinstance(declared, ImageType):
                self._operands.declare_image(name, declared)
            else:
                self._operands.declare(name, declared, block)
        except UsageError as error:
            raise self.error(str(error)) from None
        return name

    def _declare_target(self, key: BindKey, tensor: TensorFacts, pointer: Pointer) -> None:
        """Add a tensor that the shader reaches through a `buffer_reference`."""
        target = pointer.target
        declarations = [block_contents(Block("", target, True))] if isinstance(target, Struct) else []
        self._declare(key, tensor, declarations)

    def push(self) -> bytes:
        """The bytes of the push constants."""
        block = Struct("", self._interface.push_constants)
        return self._packed(block, self._interface.push_bytes, "push", (), PUSH)

    def uniforms(self, binding: Binding) -> list[bytes]:
        """The bytes of a uniform block, padded to a multiple of 16, for each descriptor of its binding."""
        block = max(binding.blocks, key=lambda block: block.type.size)
        whole = [name for name in (block.instance, block.type.name) if name and name not in self._ambiguous]
        size, place = -(-block.type.size // 16) * 16, place_name(binding.set, binding.binding)
        keys = [*whole, *_number_keys(binding), place]
        if not binding.is_array:
            return [self._packed(block.type, size, "uniform", keys, place)]
        if self._placement is not None and not self._binds.keys() & keys:
            given = self._placement.blocks_at(binding.set, binding.binding)
            places = (
                place_name(binding.set, binding.binding, i) for i in range(binding.count or len(given) or 1)
            )
            return [self._recorded(block.type, size, "uniform", one) for one in places]
        key, values = self._value_for(keys)
        if values is MISSING:
            raise self._nothing_for(binding)
        if not isinstance(values, list | tuple) or not values or binding.count not in (None, len(values)):
            raise self.error(
                f"{key} is an array of blocks and takes a list with a dict for each, not {brief(values)}."
            )
        blocks = [bytearray(size) for _ in values]
        for i, (data, value) in enumerate(zip(blocks, values, strict=True)):
            self._pack(data, Member(element_name(str(key), i), 0, block.type), value)
        return list(map(bytes, blocks))

    def _recorded(self, declared: Struct, size: int, kind: str, place: str) -> bytes:
        """A block as a recorded program filled it, but for addresses and overridden members."""
        assert self._placement is not None
        given = dict(self._placement.blocks).get(place)
        if given is not None and declared.size > len(given):
            raise self.error(
                f"the {kind} block has {declared.size} bytes, but the program gave {len(given)}."
            )
        data = bytearray((given or b"").ljust(size, b"\0")[:size])
        for holder, offset, target, distance in self._placement.addresses:
            if holder == place and offset + 8 <= size:
                address = self._resolver.lookup(target).address + distance
                data[offset : offset + 8] = address.to_bytes(8, "little")
        for i, member in enumerate(declared.members):
            name = member.name or f"{kind}{i}"
            overridden = name in self._binds or name in self._stage.tuned
            if overridden and (value := self._value_for([name])[1]) is not None:
                self._pack(data, Member(name, member.offset, member.type), value)
        return bytes(data)

    def _packed(self, declared: Struct, size: int, kind: str, whole: Sequence[BindKey], place: str) -> bytes:
        """Pack a block, from one value under a key in `whole`, or else from a value for each member."""
        if self._placement is not None and not self._binds.keys() & whole:
            return self._recorded(declared, size, kind, place)
        data = bytearray(size)
        key, together = self._value_for(whole)
        if together is not MISSING:
            if together is not None:
                self._pack(data, Member(str(key), 0, declared), together)
            return bytes(data)
        for i, member in enumerate(declared.members):
            name = member.name or f"{kind}{i}"
            value = self._value_for([name])[1]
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
