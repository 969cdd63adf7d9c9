"""Loading and storing cooperative matrices: by rows or columns with a stride, or through a tensor layout.

Each lane accesses the elements that it holds, a slot at a time, so they are checked like any other access.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.code import SpirvOp, Translator, charge
from vkkit.runtime.sim.flow import call_function
from vkkit.runtime.sim.fragments import Fragments
from vkkit.runtime.sim.lanes import Array, Scalar, Value, in_lane, select, signed, unsigned
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.pointee import Pointee
from vkkit.runtime.sim.pointers import BY_ADDRESS, accessed, target_of
from vkkit.runtime.sim.regions import BufferRegion
from vkkit.runtime.sim.tensor_layouts import CONSTANT, UNCLAMPED, ElementPlace, TensorAddressing
from vkkit.runtime.sim.types import Type, refuse

_ROW_MAJOR, _COLUMN_MAJOR = range(2)
_ALIGNMENT = 16  # bytes; the most that Vulkan asks of a matrix's pointer or stride
_VIEW, _DECODER, _VECTOR_DECODER = 0x1, 0x2, 0x4  # the bits of tensor addressing operands
_ACTIONS_PER_SLOT = 25  # what one slot's access costs


def _defined(m: Machine, op: SpirvOp, value: Value) -> Value:
    return tuple(m.recorder.use(op.site, m.mask, scalar, "addresses a matrix with it") for scalar in value)


class _MatrixPointer:
    """The pointer of one execution of a load or store, from which the elements lie at offsets in bytes."""

    def __init__(self, m: Machine, op: SpirvOp, pointee: Pointee, matrix: Type, fragments: Fragments) -> None:
        assert matrix.element
        self._m, self._site = m, op.site
        self._root, indices = target_of(op, op.operands[0])(m)
        self._indices = _defined(m, op, indices)
        # Past the pointer itself, only its scalars' own alignment is asked of an element.
        self._element = pointee._replace(type=matrix.element, collective=True, alignment=0)
        self.access = PointerAccess(m, op.site, pointee, self._indices, writes=not op.result)
        self._offset = signed(self._indices[0]) if pointee.addressed else self.access.offset(in_bytes=True)
        fragments.require_together(m, self._indices, "an index")
        charge(m, _ACTIONS_PER_SLOT * fragments.slots)

    def require_aligned(self, alignment: int) -> None:
        excess = np.asarray(self._offset % alignment)
        if (lane := self._m.mask.first(excess != 0)) is not None:
            self.access.misaligned(
                lane, int(in_lane(excess, lane)), alignment, "this matrix must be aligned to"
            )

    def address(self, offsets: Array) -> Array:
        """Buffer addresses, for a function that decodes."""
        if not isinstance(self._root, BufferRegion) and self._element.storage != BY_ADDRESS:
            raise refuse("decoding a matrix through a variable pointer or an array of descriptors")
        start = self._root.address if isinstance(self._root, BufferRegion) else 0
        return np.asarray(unsigned(offsets + self._offset + start))

    def _at(self, offsets: Array) -> tuple[Pointee, Value]:
        """This moves along the pointer's own array if it can, so that a finding names an element there."""
        pointee, indices = self._element, self._indices
        if pointee.addressed or pointee.axes:
            steps, offsets = np.divmod(offsets, 1 if pointee.addressed else pointee.axes[-1].stride)
            indices = (*indices[:-1], unsigned(steps + signed(indices[-1])))
        return pointee._replace(first_byte=offsets + pointee.first_byte), indices

    def load(self, offsets: Array) -> Scalar:
        return self._root.load(self._m, self._site, *self._at(offsets))[0]

    def store(self, offsets: Array, scalar: Scalar) -> None:
        pointee, indices = self._at(offsets)
        self._root.store(self._m, self._site, pointee, indices, (scalar,))
        self._m.recorder.assigned(self._site, self._m.mask, pointee, indices, (scalar,))


class _Strided:
    """OpCooperativeMatrixLoadKHR or StoreKHR. A *line* is a row or a column, whichever is contiguous."""

    def __init__(self, op: SpirvOp) -> None:
        self._op, self._matrix = op, op.type if op.result else op.operand_type(1)
        layout, self._stride, *rest = op.operands[1 if op.result else 2 :]
        layout = op.context.constants.scalar(layout)
        if layout not in (_ROW_MAJOR, _COLUMN_MAJOR):
            raise refuse(f"cooperative matrices of layout {layout}")
        self._pointee, self._fragments = accessed(op, rest)[0], Fragments(op, self._matrix)
        self._by_rows, self._size = layout == _ROW_MAJOR, self._matrix.smallest_scalar
        self._line_bytes = self._size * (self._fragments.columns if self._by_rows else self._fragments.rows)

    def _begin(self, m: Machine) -> tuple[_MatrixPointer, Iterator[Array]]:
        """Check the pointer and the stride. Return the pointer, and the offsets of each slot."""
        op, fragments = self._op, self._fragments
        pointer = _MatrixPointer(m, op, self._pointee, self._matrix, fragments)
        (given,) = _defined(m, op, m.values[self._stride])
        fragments.require_together(m, [given], "a stride")
        stride, alignment = (
            given.astype(np.int64) * self._pointee.type.size,
            min(_ALIGNMENT, self._line_bytes),
        )
        pointer.require_aligned(alignment)
        lines = "rows" if self._by_rows else "columns"

        def report(kind: str, where: Scalar, why: str) -> None:
            if (lane := m.mask.first(where)) is not None:
                apart = int(in_lane(stride, lane))
                text = (
                    f"{pointer.access.text(lane)} as a matrix whose {lines} are {apart:,} bytes apart, {why}"
                )
                m.recorder.fault(kind, op.site, lane, text, stride=apart, **pointer.access.figures(lane))

        report("misaligned", stride % alignment != 0, f"but that must be a multiple of {alignment}")
        if not op.result:
            report("race", stride < self._line_bytes, f"and {self._line_bytes:,} long, so they overlap")

        def offsets(slot: int) -> Array:
            line, along = fragments.positions(m, slot)[:: 1 if self._by_rows else -1]
            return np.asarray(line * stride + along * np.int64(self._size))

        return pointer, map(offsets, range(fragments.slots))

    def load(self, m: Machine) -> Value:
        pointer, offsets = self._begin(m)
        return tuple(map(pointer.load, offsets))

    def store(self, m: Machine) -> None:
        pointer, offsets = self._begin(m)
        for slot, (at, scalar) in enumerate(zip(offsets, m.values[self._op.operands[1]], strict=True)):
            if lanes := m.mask.split(self._fragments.stores(m, slot))[0]:
                with m.only(lanes):
                    pointer.store(at, scalar)


class _Decoder:
    """A function that gives one element of a block, or a vector of neighbouring ones."""

    def __init__(self, op: SpirvOp, function: int) -> None:
        self._context, self._function = op.context, function
        header, *code = op.context.module.functions[function]
        reference = next(words[0] for name, words in code if name == "FunctionParameter")
        block = op.context.types[op.context.module.globals[reference].words[2]]
        self._block_bytes, self.width = block.padded_size, op.context.types[header.words[0]].width

    def element(self, m: Machine, pointer: _MatrixPointer, place: ElementPlace) -> Scalar:
        *outer, inner = place.in_block
        component = inner % np.uint32(self.width)
        address = pointer.address(place.number * np.int64(self._block_bytes))
        arguments = [(address,), tuple(place.block), (*outer, inner - component)]
        chosen, *others = call_function(m, self._context, self._function, arguments)
        for i, scalar in enumerate(others, 1):
            chosen = select(component == i, scalar, chosen)
        return chosen


class _ThroughLayout:
    """OpCooperativeMatrixLoadTensorNV or StoreTensorNV."""

    def __init__(self, op: SpirvOp) -> None:
        self._op, self._matrix = op, op.operand_type(1)
        self._fragments = Fragments(op, self._matrix)
        self._pointee, (flags, *rest) = accessed(op, op.operands[3:])
        self._view = rest.pop(0) if flags & _VIEW else None
        self._decoders = [_Decoder(op, rest.pop(0)) for bit in (_DECODER, _VECTOR_DECODER) if flags & bit]

    def _begin(self, m: Machine) -> tuple[_MatrixPointer, TensorAddressing]:
        op = self._op
        pointer = _MatrixPointer(m, op, self._pointee, self._matrix, self._fragments)
        pointer.require_aligned(_ALIGNMENT)
        layout = _defined(m, op, m.values[op.operands[2]])
        view = _defined(m, op, m.values[self._view]) if self._view else ()
        self._fragments.require_together(m, layout + view, "a tensor layout or view")
        view_type = op.context.type_of[self._view] if self._view else None
        charge(m, _ACTIONS_PER_SLOT * self._fragments.slots)
        return pointer, TensorAddressing(op.operand_type(2), layout, view_type, view)

    def _place(
        self, m: Machine, pointer: _MatrixPointer, tensor: TensorAddressing, slot: int
    ) -> ElementPlace:
        place = tensor.place(*self._fragments.positions(m, slot), self._fragments.columns)
        lane = m.mask.first(place.unclipped & ~place.inside) if tensor.clamp_mode == UNCLAMPED else None
        if lane is not None:
            at, size = (_in_lane(value, lane) for value in (place.coordinates, tensor.layout.size))
            why = (
                f"its element {at} is outside the tensor layout's size {size}, and the layout does not clamp"
            )
            pointer.access.out_of_bounds(lane, why)
        return place

    def _decoder(self, m: Machine, tensor: TensorAddressing, place: ElementPlace, slot: int) -> _Decoder:
        """A device may call either of two decoders, so the slots take turns, while whole vectors fit."""
        decoder = self._decoders[slot % len(self._decoders)]
        block, size = tensor.layout.block[-1], tensor.layout.size[-1]
        if (lane := m.mask.first(block % decoder.width != 0)) is not None:
            text = f"decodes vectors of {decoder.width}, which do not divide blocks of {in_lane(block, lane)}"
            m.recorder.fault("misaligned", self._op.site, lane, text)
        overhangs = (place.coordinates[-1] // decoder.width + 1) * decoder.width > size
        return decoder if lane is None and m.mask.first(overhangs) is None else self._decoders[0]

    def load(self, m: Machine) -> Value:
        (pointer, tensor), dtype, value = self._begin(m), self._matrix.dtypes[0], []
        constant = tensor.layout.clamp_value[0].astype(f"u{dtype.itemsize}").view(dtype)
        for slot, old in enumerate(m.values[self._op.operands[1]]):
            place, scalar = self._place(m, pointer, tensor, slot), constant
            if lanes := m.mask.split(place.unclipped & (place.inside | (tensor.clamp_mode > CONSTANT)))[0]:
                with m.only(lanes):
                    if self._decoders:
                        loaded = self._decoder(m, tensor, place, slot).element(m, pointer, place)
                    else:
                        loaded = pointer.load(place.number * np.int64(dtype.itemsize))
                scalar = select(lanes.bits, loaded, constant)
            value.append(select(place.unclipped, scalar, old))
        return tuple(value)

    def store(self, m: Machine) -> None:
        pointer, tensor = self._begin(m)
        for slot, scalar in enumerate(m.values[self._op.operands[1]]):
            place = self._place(m, pointer, tensor, slot)
            if lanes := m.mask.split(place.unclipped & place.inside & self._fragments.stores(m, slot))[0]:
                with m.only(lanes):
                    pointer.store(place.number * np.int64(self._matrix.smallest_scalar), scalar)


def _in_lane(value: Sequence[Scalar], lane: int) -> list[int]:
    return [int(in_lane(scalar, lane)) for scalar in value]


TRANSLATORS: dict[str, Translator] = {
    "CooperativeMatrixLoadKHR": lambda op: _Strided(op).load,
    "CooperativeMatrixStoreKHR": lambda op: _Strided(op).store,
    "CooperativeMatrixLoadTensorNV": lambda op: _ThroughLayout(op).load,
    "CooperativeMatrixStoreTensorNV": lambda op: _ThroughLayout(op).store,
}
