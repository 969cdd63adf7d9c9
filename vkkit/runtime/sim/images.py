"""Instructions that read, write, sample and measure images. An image has one mip level."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vkkit.runtime.observation import Liberty
from vkkit.runtime.sim import handles, sampling
from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.code import Action, SpirvOp, Translator, charge
from vkkit.runtime.sim.descriptor_arrays import RegionArray
from vkkit.runtime.sim.lanes import Value, data_of, merged_origin, origin_of, select, signed, with_origin
from vkkit.runtime.sim.liberties import is_allowed, record_change, relaxed_load
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.origins import Rank
from vkkit.runtime.sim.pointee import DynamicAxis, Pointee
from vkkit.runtime.sim.scalars import to_float_toward_zero
from vkkit.runtime.sim.semantics import OWN, PRIVATE, scope_of
from vkkit.runtime.sim.texels import ImageRegion
from vkkit.runtime.sim.types import HANDLE_SCALARS, refuse
from vkkit.spirv.samplers import Sampler

# SPIR-V's image operands in the order of their bits, each with the number of ids that it takes.
_OPERANDS = (
    *(("Bias", 1), ("Lod", 1), ("Grad", 2), ("Offset", 1), ("Offset", 1), ("Offsets", 1), ("Sample", 1)),
    *(("MinLod", 1), ("Scope", 1), ("Scope", 1), ("NonPrivate", 0), ("Volatile", 0), ("SignExtend", 0)),
    *(("ZeroExtend", 0), ("Nontemporal", 0), ("", 0), ("Offsets", 1)),
)
_BORDERS = {"transparent": (0, 0, 0, 0), "black": (0, 0, 0, 1), "white": (1, 1, 1, 1)}
_ACTIONS_PER_TEXEL = 12  # what one texel's access costs
_HALF = np.dtype(np.float16)


class _ImageInstruction:
    """An instruction whose first operands are an image and a coordinate."""

    def __init__(self, op: SpirvOp, fixed: int) -> None:
        """Its optional image operands follow the first `fixed`."""
        self.op, self._named = op, dict[str, list[int]]()
        flags, *rest = op.operands[fixed:] or (0,)
        if flags >> len(_OPERANDS):
            raise refuse(f"the image operands {flags:#x}")
        for name, count in (operand for bit, operand in enumerate(_OPERANDS) if flags >> bit & 1):
            self._named[name], rest = rest[:count], rest[count:]

    def _defined(self, m: Machine, operand: int) -> Value:
        use = m.recorder.use
        return tuple(use(self.op.site, m.mask, x, "addresses an image with it") for x in m.values[operand])

    def optional(self, m: Machine, name: str) -> Value:
        """The value of an image operand, or () if the instruction has none of that name."""
        return self._defined(m, self._named[name][0]) if name in self._named else ()

    def coordinate(self, m: Machine) -> Value:
        return self._defined(m, self.op.operands[1])

    def _reach(self, m: Machine) -> int:
        context = self.op.context
        if not context.explicit_model:  # the variable's decorations say it
            return context.pointees[handles.variable_of(m, m.values[self.op.operands[0]])].reach
        if "Scope" in self._named:
            return scope_of(context.constants.scalar(self._named["Scope"][0]))
        return OWN if "NonPrivate" in self._named else PRIVATE

    def access(self, m: Machine, image: ImageRegion, name: str, texel: Value) -> PointerAccess:
        charge(m, _ACTIONS_PER_TEXEL)
        pointee = image.pointee(name, self._reach(m))
        return PointerAccess(m, self.op.site, pointee, texel[: len(image.sizes)], not self.op.result)

    def action(self, access: Callable[[Machine, ImageRegion, str], Value | None]) -> Action:
        """An action that calls `access` for each image that the lanes have chosen."""
        op = self.op

        def action(m: Machine) -> Value:
            return handles.through(m, op, m.values[op.operands[0]], partial(access, m))

        return relaxed_load(replace(op, name="Load"), action) if op.result else action


def _read(op: SpirvOp) -> Action:
    instruction = _ImageInstruction(op, 2)

    def read(m: Machine, image: ImageRegion, name: str) -> Value:
        texel = list(instruction.coordinate(m))
        for axis, offset in enumerate(instruction.optional(m, "Offset")):
            texel[axis] = np.add(signed(texel[axis]), signed(offset))
        access = instruction.access(m, image, name, tuple(texel))
        return image.read(access, op.dtype, *instruction.optional(m, "Lod"))[: op.type.width]

    return instruction.action(read)


def _truncated(m: Machine, op: SpirvOp, image: ImageRegion, value: Value) -> Value:
    """The value as a device has it that rounds toward zero when it stores halves."""
    text, cut = f"imageStore({{}}) into {image.format.name}", []
    for scalar in value[: image.format.channels]:
        exact = data_of(scalar)
        usual, changed = exact.astype(_HALF), to_float_toward_zero(exact, _HALF)
        record_change(
            m, op, Liberty.TRUNCATION, text, [exact], with_origin(usual, origin_of(scalar)), changed
        )
        cut.append(with_origin(changed, origin_of(scalar)))
    return tuple(cut)


def _write(op: SpirvOp) -> Action:
    instruction, written = _ImageInstruction(op, 3), op.operand_type(2)

    def write(m: Machine, image: ImageRegion, name: str) -> None:
        access, value = (
            instruction.access(m, image, name, instruction.coordinate(m)),
            m.values[op.operands[2]],
        )
        if len(value) < image.format.channels:
            text = f"{access.text(int(m.mask.lanes[0]))} with fewer components than {image.format.name} has"
            m.recorder.fault("undefined", op.site, int(m.mask.lanes[0]), text)
            return
        truncates = image.format.storage == _HALF and is_allowed(m, op, Liberty.TRUNCATION)
        image.write(access, _truncated(m, op, image, value) if truncates else value)
        m.recorder.assigned(op.site, m.mask, access.pointee._replace(type=written), access.indices, value)

    return instruction.action(write)


class _Sampling(_ImageInstruction):
    """A sample or a gather. Every level of detail gives the same, so the operands for it play no part."""

    def __init__(self, op: SpirvOp) -> None:
        self._gathers = op.name == "ImageGather"
        super().__init__(op, 2 + self._gathers)

    def __call__(self, m: Machine, image: ImageRegion, name: str) -> Value:
        def with_sampler(bound: Sampler | ImageRegion, _: str) -> Value:
            sampler = bound if isinstance(bound, Sampler) else bound.bound.sampler
            return self._sample(m, image, name, sampler or Sampler())

        return handles.through(m, self.op, m.values[self.op.operands[0]][HANDLE_SCALARS:], with_sampler)

    def _sample(self, m: Machine, image: ImageRegion, name: str, sampler: Sampler) -> Value:
        coordinate, axes = self.coordinate(m), len(image.sizes) - image.bound.arrayed
        if "Proj" in self.op.name:
            coordinate = tuple(x / coordinate[axes] for x in coordinate[:axes])
        offsets = list(map(signed, self.optional(m, "Offset"))) or [0] * axes
        scales = image.sizes[:axes] if sampler.normalized else [1] * axes
        positions = tuple(map(sampling.position, coordinate, scales, offsets))
        layer = (sampling.layer(coordinate[axes], image.sizes[-1]),) if image.bound.arrayed else ()

        def result(positions: Value) -> Value:
            taps = self._taps(m, positions, image.sizes[:axes], sampler)
            colours = [(self._colour(m, image, name, sampler, tap, layer), tap.weight) for tap in taps]
            if self._gathers:
                return tuple(colour[self.op.constant(2)] for colour, _ in colours)
            return colours[0][0] if sampler.filter == "nearest" else self._blend(colours)

        usual = result(positions)
        if not is_allowed(m, self.op, Liberty.SAMPLER):
            return usual
        changed = result(tuple(map(sampling.coarsened, positions)))
        text = f"the sample of {name} at ({', '.join(['{}'] * axes)})"
        for old, new in zip(usual, changed, strict=True):
            record_change(m, self.op, Liberty.SAMPLER, text, coordinate[:axes], old, data_of(new))
        return changed

    def _taps(self, m: Machine, at: Value, sizes: Sequence[int], sampler: Sampler) -> Iterable[sampling.Tap]:
        if not self._gathers:
            filtered = sampling.linear if sampler.filter == "linear" else sampling.nearest
            return filtered(at, sizes, sampler.address)
        offsets = list(map(signed, self.optional(m, "Offsets")))
        corners = list(zip(offsets[::2], offsets[1::2], strict=True)) or sampling.GATHERED
        return sampling.gathered(at, sizes, sampler.address, corners)

    def _colour(
        self, m: Machine, image: ImageRegion, name: str, sampler: Sampler, tap: sampling.Tap, layer: Value
    ) -> Value:
        """A texel that has no weight is not read, so it can neither race nor be undefined."""
        dtype = self.op.dtype
        border = image.completed(tuple(map(dtype.type, _BORDERS[sampler.border])), dtype)
        skipped, reading = m.mask.split(np.asarray(tap.border | (tap.weight == 0)))
        if not reading:
            return border
        with m.only(reading):
            colour = image.read(self.access(m, image, name, tap.texel + layer), dtype)
        return tuple(map(partial(select, reading.bits), colour, border)) if skipped else colour

    def _blend(self, colours: Sequence[tuple[Value, object]]) -> Value:
        """The weighted sum of each component, in doubles and rounded once."""
        blended = []
        for component in zip(*(colour for colour, _ in colours), strict=True):
            total = sum(data_of(x) * weight for x, (_, weight) in zip(component, colours, strict=True))
            blended.append(with_origin(self.op.dtype.type(total), merged_origin(component)))
        return tuple(blended)


def _sample(op: SpirvOp) -> Action:
    instruction = _Sampling(op)
    return instruction.action(instruction)


def _size(op: SpirvOp) -> Action:
    def size(m: Machine) -> Value:
        handle = m.values[op.operands[0]]
        sizes = handles.through(m, op, handle, lambda image, _: tuple(map(op.dtype.type, image.sizes)))
        if op.name == "ImageQuerySize":
            return sizes
        (level,) = m.values[op.operands[1]]
        origin = origin_of(level)
        if (where := m.mask.bits & (data_of(level) != 0) & (origin == 0)).any():
            text = "the size of mip level {} is undefined: the image has only level 0"
            shown = [signed(data_of(level))]
            origin = origin | m.recorder.origins.computed(op.site, text, Rank.UNDEFINED, where, shown)
        return tuple(with_origin(length, origin) for length in sizes)

    return size


class PointedTexel(RegionArray):
    """What OpImageTexelPointer points into. Its indices are the descriptor's, and then the coordinates."""

    def __init__(self, images: Sequence[ImageRegion], name: str, in_array: bool) -> None:
        super().__init__(images)
        self._images, self._name, self._in_array = images, name, in_array

    def _chosen(self, pointee: Pointee, at: int) -> Pointee:
        name = f"{self._name}[{at}]" if self._in_array else self._name
        return self._images[at].pointee(name, pointee.reach)._replace(type=pointee.type)


def _texel_pointer(op: SpirvOp) -> Action:
    (image, coordinate, _), context = op.operands, op.context
    axes = (DynamicAxis(0, 0, 0),) * (1 + op.operand_type(1).width)
    target = context.types[context.module.globals[op.type_id].words[2]]
    context.pointees[op.result] = Pointee(target, "Image", context.pointees[image].path, axes=axes)

    def pointer(m: Machine) -> Value:
        handle = m.values[image]
        variable = handles.variable_of(m, handle)
        name, in_array = context.name(variable) or "an image", context.pointees[variable].descriptors
        images = m.bindings[context.module.place(variable)]
        return (PointedTexel(images, name, in_array), handle[1], *m.values[coordinate])

    return pointer


_SAMPLES = (f"ImageSample{kind}{lod}Lod" for kind in ("", "Proj") for lod in ("Explicit", "Implicit"))
TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("ImageRead", "ImageFetch"), _read),
    **dict.fromkeys((*_SAMPLES, "ImageGather"), _sample),
    **dict.fromkeys(("ImageQuerySize", "ImageQuerySizeLod"), _size),
    "ImageWrite": _write,
    "ImageTexelPointer": _texel_pointer,
    "ImageQueryLevels": lambda op: lambda m: (op.dtype.type(1),),
    "SampledImage": lambda op: lambda m: m.values[op.operands[0]] + m.values[op.operands[1]],
    "Image": lambda op: lambda m: m.values[op.operands[0]][:HANDLE_SCALARS],
}
