"""Learning which bytes of its outputs a recorded dispatch overwrote, whatever they held.

If those started as they did in the program, they could hold the result already, and a shader that writes
nothing would pass. The other bytes must start as they did: the dispatch reads them, or leaves them alone.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vkkit.errors import SetupError, ShaderError, UnsupportedError
from vkkit.model.case import Case, placements_of
from vkkit.model.kernel import Kernel
from vkkit.model.placement import PARTIAL_POISON
from vkkit.model.plan import planner
from vkkit.recording.footprints import ATOMICS, LOADS, STORES, simulate
from vkkit.runtime.device import shared_direct_device
from vkkit.runtime.execute import RunOptions, execute
from vkkit.runtime.job import repeated
from vkkit.tensor.tensor import Tensor, base_of, byte_span, memory_key, with_base
from vkkit.tensor.types import Array, Bytes, TensorType

_SIMULATED_INVOCATIONS, _SIMULATED_WORK = 1 << 16, 0.5
_NUMBER = 0x47474747  # ordinary in every width of float, and unlike the poison in every byte
_CANNOT_RUN = (UnsupportedError, ShaderError, SetupError)


@dataclass(frozen=True)
class RecordedOutput:
    name: str
    changed: Array  # for each byte, whether the program's dispatch changed it
    certain: bool  # false for a buffer that an address leads to, and that did not change
    write_only: bool  # no instruction can read these bytes
    smallest_store: int  # bytes


@dataclass(frozen=True)
class Overwritten:
    """What is known of one output. Each mask has an entry for each byte."""

    mask: Array  # it was written, and what it held did not matter
    hidden: Array  # it may have been written, but shows no change and must start as it did
    unread: bool  # nothing reads what is written, so the output need not share memory with any input
    learnt: bool  # whether the bytes that were written are known
    is_output: bool
    moved: int  # bytes read and written
    wrote: bool  # false only if it is known to have written none of it

    def note(self, name: str, kind: TensorType) -> str | None:
        """What a check cannot see."""
        if not self.is_output:
            unknown = (
                f"{name} did not change, so it counts as an input, though the dispatch may have written it"
            )
            return None if self.learnt else unknown
        unit = kind.block_bytes if kind.block_size == 1 and not self.hidden.size % kind.block_bytes else 1
        if not (count := int(self.hidden.reshape(-1, unit).all(axis=1).sum())):
            return None
        share = (
            f"{count:,} of {self.hidden.size // unit:,} {'elements' if unit == kind.block_bytes else 'bytes'}"
        )
        why = (
            "are updated in place and did not change" if self.learnt else "did not change, and may be results"
        )
        return f"{name}: {share} {why}, so a shader that never writes them passes too"


def overwritten(binary: Kernel, case: Case, outputs: Sequence[RecordedOutput]) -> dict[str, Overwritten]:
    """Ask the recording, then the simulator, then a driver. All of the case's tensors are scratch."""
    found = {one.name: _from_changes(one) for one in outputs}
    unknown = [one for one in outputs if not found[one.name].learnt]
    placement = placements_of(case)[""]
    holders = {address.holder for address in placement.addresses}
    if unknown and math.prod(placement.threads) <= _SIMULATED_INVOCATIONS:
        with contextlib.suppress(*_CANNOT_RUN):
            found |= _from_simulator(binary, case, unknown)
    for one in unknown:
        # Other numbers in place of integers could lead the shader anywhere, as indices or as counts.
        harmless = one.write_only or _holds_floats(case.arguments[one.name].dtype)
        if not found[one.name].learnt and one.certain and harmless and one.name not in holders:
            with contextlib.suppress(*_CANNOT_RUN):
                found[one.name] = _from_driver(binary, case, one) or found[one.name]
    return found


def _holds_floats(kind: TensorType) -> bool:
    return not (kind.integer or kind.struct or kind.quantized)


def _from_changes(output: RecordedOutput) -> Overwritten:
    unit = output.smallest_store if not output.changed.size % output.smallest_store else 1
    changed = output.changed.reshape(-1, unit).any(axis=1).repeat(unit)
    mask = changed if output.write_only else np.zeros_like(changed)
    moved = changed.size * (1 + (output.certain and not output.write_only))
    return Overwritten(mask, ~changed, output.write_only, bool(mask.all()), output.certain, moved, True)


def _from_simulator(binary: Kernel, case: Case, outputs: Sequence[RecordedOutput]) -> dict[str, Overwritten]:
    run, found = simulate(binary, case, shared_direct_device(), _SIMULATED_WORK), {}
    for one in outputs if run.whole else ():
        read, written = (
            np.pad(mask := run.touched(one.name, kind, ATOMICS), (0, one.changed.size - mask.size))
            for kind in (LOADS, STORES)
        )
        if not (one.changed & ~written).any():  # or it went another way than on the program's device
            in_place, moved = read & written, int(read.sum() + written.sum())
            is_output = one.certain or bool(written.any())
            found[one.name] = Overwritten(
                written & ~read,
                in_place & ~one.changed,
                not in_place.any(),
                True,
                is_output,
                moved,
                bool(written.any()),
            )
    return found


def _from_driver(binary: Kernel, case: Case, output: RecordedOutput) -> Overwritten | None:
    """Run it on two other contents. None if the result depends on them."""
    tensor: Tensor = case.arguments[output.name]
    first, size = byte_span(tensor)[0], output.changed.size

    def result(replaced: Mapping[str, Tensor]) -> Bytes:
        outcome = execute(planner(binary, case.scratch(**replaced)), shared_direct_device(), RunOptions())
        placed = outcome.job.placed[output.name]
        return outcome.buffers[placed.buffer][placed.start :][:size]

    def on(word: int, names: Sequence[str]) -> tuple[Bytes, Array]:
        base = base_of(tensor).copy()
        np.copyto(base[first : first + size], repeated(word, 0, size), where=free)
        after = result(
            {name: with_base(case.arguments[name], base, case.arguments[name].dtype) for name in names}
        )
        return after, after != base[first : first + size]

    if tensor.nbytes != size:
        return None
    key = memory_key(base_of(tensor))
    tensors = {name: one for name, one in case.arguments.items() if isinstance(one, Tensor)}
    sharers = [name for name, other in tensors.items() if memory_key(base_of(other)) == key]
    free = np.ones(size, bool)
    for start, end in (byte_span(case.arguments[name]) for name in sharers):
        # An output may be bound to the end of its buffer, and so over inputs, which must stay as they are.
        inside = slice(start - first, end - first)
        if first < start and end <= first + size and not output.changed[inside].any():
            free[inside] = False
    # In one of the runs it shares no memory, which shows whether the shader reads back what it writes.
    (apart, some), (together, more) = on(PARTIAL_POISON, [output.name]), on(_NUMBER, sharers)
    written = some | more
    if (output.changed & ~written).any():
        return None
    if not output.write_only:
        usual = result({})
        if ((apart != usual) | (together != usual))[written].any():
            return None
    return Overwritten(
        written, np.zeros_like(written), True, True, True, int(written.sum()), bool(written.any())
    )


def put_poison(data: Bytes, mask: Array, result: Bytes, kind: TensorType) -> None:
    """Make the masked bytes of `data` unlike the result. Whole floats become NaN."""
    data[mask] = result[mask] ^ 0xAA
    if _holds_floats(kind) and not mask.size % kind.block_bytes:
        whole = mask.reshape(-1, kind.block_bytes).all(axis=1).repeat(kind.block_bytes)
        data[whole] = repeated(PARTIAL_POISON, 0, mask.size)[whole]
