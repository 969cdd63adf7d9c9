"""Refusing a job that Vulkan's valid-usage rules forbid, since a driver may do anything with it."""

from __future__ import annotations

from collections.abc import Iterator

from vkkit.errors import UsageError
from vkkit.runtime.job import Copy, Dispatch, Fill, Job, bound_memory


def require_valid_usage(job: Job) -> None:
    for number, command in enumerate(job.commands):
        for problem in _problems(job, command):
            raise UsageError(f"command {number} of the job {problem}")


def _problems(job: Job, command: Dispatch | Copy | Fill) -> Iterator[str]:
    # `words` are the ranges that must be aligned to 32-bit words.
    if isinstance(command, Dispatch):
        words = [command.indirect] if command.indirect else []
        ranges = [*words, *(one[:3] for _, one in bound_memory(command.program.slots, command.bindings))]
    else:
        words = [command.target] if isinstance(command, Fill) else []
        ranges = [*command] if isinstance(command, Copy) else [*words]
    for index, offset, size in ranges:
        if not (0 <= index < len(job.buffers) and 0 <= offset < offset + size <= job.buffers[index].size):
            yield f"takes {size:,} bytes at offset {offset:,} of buffer {index}, which has no such bytes"
    if any(offset % 4 or size % 4 for _, offset, size in words):
        yield "needs an offset and a size that are multiples of 4"
    if not isinstance(command, Dispatch) and not job.buffers[command.target.buffer].written:
        yield "writes a buffer that is not marked as written"
    if isinstance(command, Copy):
        source, target = command
        overlap = source.buffer == target.buffer and abs(source.offset - target.offset) < source.size
        if overlap or source.size != target.size:
            yield "copies between ranges that overlap or differ in size"
