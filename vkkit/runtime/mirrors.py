"""Keeping a driver's images equal to the ranges of buffers that they stand for, with few copies.

A job knows only buffers. A back end makes a real image for each `ImageDescriptor`, and this module tells it
when to copy between the two: only when the side that is about to be used is out of date.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from vkkit.runtime.job import Copy, Fill, ImageDescriptor, Range, Slot, bound_memory
from vkkit.runtime.seam import Command, Launch, Pass


class Destroyable(Protocol):
    def destroy(self) -> None: ...


I = TypeVar("I", bound=Destroyable)  # noqa: E741


class Transfer(NamedTuple):
    """A copy between an image and its range."""

    image: ImageDescriptor
    to_image: bool


class Steps(NamedTuple):
    """A pass, with the transfers that it needs."""

    commands: tuple[Command | Transfer, ...]
    timed: bool = False


class _Newer(enum.Enum):
    BUFFER = enum.auto()
    IMAGE = enum.auto()
    NEITHER = enum.auto()


class _Access(NamedTuple):
    """What one command does with memory."""

    images: tuple[tuple[ImageDescriptor, bool], ...]  # each with whether it may be written
    read: tuple[Range, ...]
    written: tuple[Range, ...]  # in part, perhaps
    replaced: tuple[Range, ...] = ()


def _overlap(one: Range | ImageDescriptor, other: Range | ImageDescriptor) -> bool:
    return one.offset < other.offset + other.size and other.offset < one.offset + one.size


def _without_sampler(image: ImageDescriptor) -> ImageDescriptor:
    return image._replace(sampler=None)


class Mirrors(Generic[I]):
    """A back end's images. `make` creates one, and `slots_of` gives the slots of a pipeline's handle."""

    def __init__(
        self, make: Callable[[ImageDescriptor], I], slots_of: Callable[[int], Sequence[Slot]]
    ) -> None:
        self._make, self._slots_of = make, slots_of
        self._images: dict[ImageDescriptor, I] = {}
        self._newer: dict[int, dict[ImageDescriptor, _Newer]] = {}  # by the buffer's handle

    def __getitem__(self, image: ImageDescriptor) -> I:
        return self._images[_without_sampler(image)]

    def free(self, handle: int) -> None:
        """Destroy the images of a buffer."""
        for image in self._newer.pop(handle, ()):
            self._images.pop(image).destroy()

    def before_host(self, bytes_: Range, writes: bool) -> list[Transfer]:
        """The transfers that must be done before the host reads or writes a range."""
        return list(self._before(_Access((), (bytes_,), (bytes_,) * writes)))

    def scheduled(self, passes: Sequence[Pass]) -> list[Steps]:
        """The passes with their transfers, which the back end must then carry out.

        An image is loaded as soon as its bytes are ready, and not just before its use. So the load comes
        before a pass that empties the caches, and before a timestamp.
        """
        commands = {command for one in passes for command in one.commands}
        accesses = {command: self._access(command) for command in commands}
        used = {image for access in accesses.values() for image, _ in access.images}
        if not used and not self._images:
            return [Steps(*one) for one in passes]
        self._replace_unused(used)
        needed = [
            dict.fromkeys(i for c in dict.fromkeys(one.commands) for i, _ in accesses[c].images)
            for one in passes
        ]
        replaced = {part.buffer for access in accesses.values() for part in access.replaced}
        ready = self._loads((image for image in used if image.buffer not in replaced), only_free=True)
        steps = [Steps(ready)] if ready else []
        for number, one in enumerate(passes):
            if loads := self._loads(needed[number], only_free=False):
                steps.append(Steps(loads))
            parts = (part for command in one.commands for part in (*self._before(accesses[command]), command))
            steps.append(Steps(tuple(parts), one.timed))
            reset = {part.buffer for command in one.commands for part in accesses[command].replaced}
            later = (image for images in needed[number + 1 :] for image in images if image.buffer in reset)
            if reset and (loads := self._loads(later, only_free=True)):
                steps.append(Steps(loads))
        return steps

    def _replace_unused(self, used: set[ImageDescriptor]) -> None:
        """Make the images that are new. A buffer serves many jobs, so older ones on it go if they can."""
        for handle in {image.buffer for image in used - self._images.keys()}:
            known = self._newer.setdefault(handle, {})
            for old in [one for one, newer in known.items() if one not in used and newer != _Newer.IMAGE]:
                del known[old]
                self._images.pop(old).destroy()
        for image in used - self._images.keys():
            self._images[image] = self._make(image)
            self._newer[image.buffer][image] = _Newer.BUFFER

    def _access(self, command: Command) -> _Access:
        if isinstance(command, Fill):
            return _Access((), (), (), (command.target,))
        if isinstance(command, Copy):
            return _Access((), (command.source,), (), (command.target,))
        assert isinstance(command, Launch)
        images, read, written = [], [command.indirect] if command.indirect else [], []
        for slot, one in bound_memory(self._slots_of(command.pipeline), command.bindings):
            if isinstance(one, ImageDescriptor) and one.dim != "buffer":
                # `slot.writable` also holds for an image that only shares its buffer with a written one.
                images.append((_without_sampler(one), not slot.uses.isdisjoint(("write", "atomic"))))
            else:
                read.append(Range(*one[:3]))
                written += read[-1:] * slot.writable
        return _Access(tuple(images), tuple(read), tuple(written))

    def _on(self, part: Range | ImageDescriptor) -> list[tuple[ImageDescriptor, _Newer]]:
        """The images that share bytes with a range, or with another image."""
        known = self._newer.get(part.buffer, {}).items()
        return [(image, newer) for image, newer in known if image != part and _overlap(image, part)]

    def _loads(self, images: Iterable[ImageDescriptor], only_free: bool) -> tuple[Transfer, ...]:
        """Bring images up to date. With `only_free`, not those that would need another image stored first."""
        transfers: list[Transfer] = []
        for image in images:
            if not only_free or all(newer != _Newer.IMAGE for _, newer in self._on(image)):
                transfers += self._load(image)
        return tuple(transfers)

    def _load(self, image: ImageDescriptor) -> Iterator[Transfer]:
        if self._newer[image.buffer][image] == _Newer.BUFFER:
            yield from self._store(image)
            self._newer[image.buffer][image] = _Newer.NEITHER
            yield Transfer(image, to_image=True)

    def _store(self, part: Range | ImageDescriptor, unless_inside: bool = False) -> Iterator[Transfer]:
        """Bring a range up to date from the images on it."""
        for image, newer in self._on(part):
            inside = part.offset <= image.offset and image.offset + image.size <= part.offset + part.size
            if newer == _Newer.IMAGE and not (unless_inside and inside):
                self._newer[image.buffer][image] = _Newer.NEITHER
                yield Transfer(image, to_image=False)

    def _before(self, access: _Access) -> Iterator[Transfer]:
        """The transfers that a command needs. Then its writes are noted."""
        for part in access.read:
            yield from self._store(part)
        for part in access.replaced:
            yield from self._store(part, unless_inside=True)
        for image, _ in access.images:
            yield from self._load(image)
        written = [image for image, writable in access.images if writable]
        changes: list[Range | ImageDescriptor] = [*access.written, *access.replaced, *written]
        for changed in changes:
            for image, _ in self._on(changed):
                self._newer[image.buffer][image] = _Newer.BUFFER
        for image in written:
            self._newer[image.buffer][image] = _Newer.IMAGE
