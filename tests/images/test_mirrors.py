"""The schedule of copies keeps images and buffers as one memory, whatever the commands."""

import random

import numpy as np
import pytest

from vkkit.runtime.job import BufferDescriptor, Copy, Fill, ImageDescriptor, Range, Slot
from vkkit.runtime.mirrors import Mirrors, Transfer
from vkkit.runtime.seam import Launch, Pass

SIZE = 16
SLOTS = (Slot(0, 0, "any", False), Slot(0, 1, "any", True, uses=frozenset({"write"})))


class Texels:
    def __init__(self, image):
        self.data = np.full(image.size, -1)

    def destroy(self):
        self.data = None


def random_command(rng):
    """It reads a part of one buffer, and adds that to a part of the other or replaces one."""
    source, target = rng.sample([0, 1], 2)
    size = rng.choice([4, 8])
    ranges = [Range(buffer, rng.randrange(0, SIZE - size + 1, 4), size) for buffer in (source, target)]
    if (kind := rng.random()) < 0.3:
        return Copy(*ranges) if kind < 0.15 else Fill(ranges[1], rng.randrange(99))
    as_images = [ImageDescriptor(*one, "r8ui", (size, 1, 1), rng.choice(["1d", "2d"])) for one in ranges]
    bound = [rng.choice([image, image, BufferDescriptor(*image[:3])]) for image in as_images]
    return Launch(0, tuple((one,) for one in bound), b"", (1, 1, 1))


def carry_out(command, memory, mirrors=None):
    def part(one, as_buffer=False):
        if mirrors and isinstance(one, ImageDescriptor) and not as_buffer:
            return mirrors[one].data
        return memory[one.buffer, one.offset : one.offset + one.size]

    if isinstance(command, Transfer):
        sides = part(command.image, as_buffer=True), part(command.image)
        sides[command.to_image][:] = sides[not command.to_image]
    elif isinstance(command, Launch):
        source, target = (part(one) for (one,) in command.bindings)
        target[:] = (3 * target + source + 1) % 1009
    else:
        part(command.target)[:] = command.word if isinstance(command, Fill) else part(command.source)


@pytest.mark.parametrize("seed", range(5))
def test_random_commands_give_what_plain_buffers_would(seed):
    rng, mirrors = random.Random(seed), Mirrors(Texels, lambda _: SLOTS)
    plain, mirrored = np.zeros((2, 2, SIZE), int)
    for _ in range(200):
        passes = [Pass(tuple(random_command(rng) for _ in range(3)), rng.random() < 0.5) for _ in range(2)]
        for command in (command for one in passes for command in one.commands):
            carry_out(command, plain)
        for command in (command for one in mirrors.scheduled(passes) for command in one.commands):
            carry_out(command, mirrored, mirrors)
        buffer, start, writes = rng.randrange(2), rng.randrange(SIZE - 4), rng.random() < 0.3
        for transfer in mirrors.before_host(Range(buffer, start, 4), writes):
            carry_out(transfer, mirrored, mirrors)
        assert np.array_equal(plain[buffer, start : start + 4], mirrored[buffer, start : start + 4])
        if writes:
            plain[buffer, start : start + 4] = mirrored[buffer, start : start + 4] = 7
