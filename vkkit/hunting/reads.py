"""The elements that a traced invocation read from earlier steps of its chain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vkkit.model.memory import Placed
from vkkit.model.plan import Plan
from vkkit.runtime.observation import Load


@dataclass(frozen=True)
class Read:
    """One element that an invocation read from a tensor which an earlier step of the chain writes.

    ``debugger.trace(read.tensor, read.index, step=read.step)`` follows it back to its writer.

    Attributes
    ----------
    tensor, index : str, tuple of int
        The element. In a quantized tensor it is the first of its block.
    step : str
        The last step before the reader that can write the tensor.
    value : number or None
        What the element held. It is None if the shader read only a part of it, such as of a block.
    file, line : str or None, int or None
        Where in the reader's source.

    Examples
    --------
    >>> steps = {"first": kernel.bind(dst="between"), "second": kernel.bind(src="between")}
    >>> twice = vkkit.Chain(steps, scratch={"between": lambda a: vkkit.empty(a.n)})
    >>> (read,) = vkkit.debug(twice, case).trace("dst", 7).reads
    >>> read.tensor, read.index, read.step
    ('between', (7,), 'first')
    """

    tensor: str
    index: tuple[int, ...]
    step: str
    value: float | int | None
    file: str | None
    line: int | None


def reads_of(plan: Plan, reader: int, loads: Sequence[Load]) -> tuple[Read, ...]:
    """The elements that the loads of the step `reader` touched, each once, in the order of its last load."""
    writers = {name: step for step in range(reader) for name in plan.accesses[step].written}
    tensors = [plan.placed[name] for name in plan.accesses[reader].bound if name in writers]
    fields = [(field, writers[one.operand.name]) for one in tensors for field in one.fields.values()]
    reads: dict[tuple[str, tuple[int, ...]], Read] = {}
    for load in loads:
        for placed, step in (pair for pair in fields if pair[0].buffer == load.buffer):
            name = placed.operand.name
            for index, value in (_texel_elements if placed.operand.texels else _elements)(placed, load):
                reads.pop((name, index), None)
                reads[name, index] = Read(name, index, plan.dispatches[step].label, value, *load.site)
    return tuple(reads.values())


def _elements(placed: Placed, load: Load) -> Iterator[tuple[tuple[int, ...], float | int | None]]:
    """The index and value of each element in a load. One scalar may hold several, such as two halves."""
    layout = placed.operand.layout
    size = layout.dtype.block_bytes
    whole = not layout.dtype.quantized and len(load.data) >= size
    values = np.frombuffer(load.data, layout.dtype.storage, len(load.data) // size) if whole else [None]
    for number, value in enumerate(values, (load.offset - placed.start) // size):
        rest, index = number * layout.dtype.block_size, [0] * layout.ndim
        for axis in sorted(range(layout.ndim), key=lambda axis: -layout.strides[axis]):
            if layout.shape[axis] > 1 and layout.strides[axis]:
                index[axis], rest = divmod(rest, layout.strides[axis])
        if not rest and all(0 <= at < length for at, length in zip(index, layout.shape, strict=True)):
            # A float gets the shortest digits that name it in its own type.
            yield (
                tuple(index),
                value if value is None else (int if layout.dtype.integer else float)(str(value)),
            )


def _texel_elements(placed: Placed, load: Load) -> Iterator[tuple[tuple[int, ...], float | int | None]]:
    """The same for an image, in its tensor's own shape. A load from an unused lane has no element."""
    texels, layout = placed.operand.texels, placed.operand.layout
    assert texels
    chosen, size = texels.format, layout.dtype.block_bytes
    parts = np.frombuffer(load.data, chosen.storage, len(load.data) // size)
    for number, part in enumerate(parts, (load.offset - placed.start) // size):
        if not 0 <= number < layout.size:
            continue
        z, y, x, first = map(int, np.unravel_index(number, layout.shape))
        stored = np.full(chosen.parts, part)
        values = chosen.codes(stored) if texels.dtype.integer else chosen.decode(stored)
        for channel in range(chosen.channels) if chosen.bit_fields else [first]:
            if (index := texels.index_of(x, y, z, channel)) is not None:
                yield index, (int if texels.dtype.integer else float)(str(values[channel]))
