"""Answering the layer. This is all that a patched run needs; `recorder` adds times and tensors."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from vkkit.recording import wire
from vkkit.recording.devices import OpenedDevice, described_device
from vkkit.recording.listening import Handler
from vkkit.recording.pipelines import RecordedPipeline, described_pipeline, followed_bindings
from vkkit.recording.views import DescriptorPlace, RecordedView, described_view, views_of
from vkkit.recording.wire import Kind
from vkkit.runtime.description import DeviceInfo
from vkkit.tensor.types import Array

Reply = Sequence[bytes] | None


class Replacer(Protocol):
    """What a patch does during one run."""

    least_version: int  # of Vulkan, as VK_MAKE_API_VERSION packs it
    counts_file: Path  # has 64 bits for each replacement, in which the layer counts its dispatches

    def additions(self, device: OpenedDevice) -> tuple[bytes, bytes]:
        """The extensions and the features to add, in the layer's form. It sets `device.asked`."""

    def applies_to(self, pipeline: RecordedPipeline, device: OpenedDevice) -> bool: ...

    def choose(
        self,
        pipeline: RecordedPipeline,
        device: OpenedDevice,
        command: Array,
        ranges: Array,
        views: Mapping[DescriptorPlace, RecordedView],
        push: bytes,
    ) -> Reply: ...

    def refused(self, number: int, result: int) -> None:
        """The driver would not make this replacement's pipeline, and returned minus `result`."""


class Process:
    """One of the program's processes. The layer's numbers for logs and executions hold only within it."""

    def __init__(self, number: int) -> None:
        self.number, self.pid = number, 0


class Collector:
    """Each method named after a kind of message handles it, and returns the reply if there is one."""

    timing = False
    keeps = False  # whether it may want any tensors

    def __init__(self, replacer: Replacer | None) -> None:
        self._replacer = replacer
        self.process_count = 0
        self.opened: list[OpenedDevice] = []  # by the layer's number, less 1
        self.devices: list[DeviceInfo] = []  # like ones only once
        self.pipelines: list[RecordedPipeline] = []  # by the layer's number, less 1
        self.views: list[RecordedView] = []  # likewise
        self._view_numbers: dict[RecordedView, int] = {}
        self._replaced_on: dict[int, OpenedDevice] = {}
        self.lost = False

    def new_handler(self) -> Handler:
        self.process_count += 1
        return partial(self._handle, Process(self.process_count))

    def _handle(self, process: Process, kind: Kind, parts: list[bytes]) -> Reply:
        method: Callable[[Process, list[bytes]], Reply] | None = getattr(
            self, f"on_{kind.name.lower()}", None
        )
        return method(process, parts) if method else None

    def on_hello(self, process: Process, parts: list[bytes]) -> Reply:
        (process.pid,) = wire.numbers(parts[0])
        if self._replacer is None:
            return [wire.packed([self.timing])]
        path = self._replacer.counts_file
        numbers = self.timing, self._replacer.least_version, path.stat().st_size // 8
        return [wire.packed(numbers), bytes(path) + b"\0"]

    def on_device(self, _: Process, parts: list[bytes]) -> Reply:
        self.opened.append(device := described_device(parts))
        if device.info not in self.devices:
            self.devices.append(device.info)
        return [
            wire.packed([len(self.opened), self.keeps]),
            *(self._replacer.additions(device) if self._replacer else ()),
        ]

    def on_device_opened(self, _: Process, parts: list[bytes]) -> None:
        number, robust, robust_images = wire.numbers(parts[0])
        device = self.opened[number - 1]
        device.robust, device.robust_images = bool(robust), bool(robust_images)
        device.granted = frozenset(name for name, given in zip(device.asked, parts[1], strict=True) if given)

    def on_pipeline(self, process: Process, parts: list[bytes]) -> Reply:
        device = self.opened[wire.numbers(parts[0])[0] - 1]
        pipeline = described_pipeline(parts, self.devices.index(device.info), device)
        replaced = self._replacer is not None and self._replacer.applies_to(pipeline, device)
        number, wishes = self._enrol(process, pipeline, parts[1])
        if replaced:
            self._replaced_on[number] = device
        followed = (self.timing or replaced) and not pipeline.problem
        counts = followed_bindings(pipeline, parts[1]) if followed else {}
        places = b"".join(struct.pack("<3I", *place, count or 0) for place, count in counts.items())
        return [wire.packed([number, wishes | wire.WISH_REPLACE * replaced]), places]

    def _enrol(self, process: Process, pipeline: RecordedPipeline, spirv: bytes) -> tuple[int, int]:
        """The pipeline's number, and what else is wished of it."""
        self.pipelines.append(pipeline)
        return len(self.pipelines), 0

    def on_view(self, _: Process, parts: list[bytes]) -> Reply:
        if (view := described_view(parts[0])) not in self._view_numbers:
            self.views.append(view)
            self._view_numbers[view] = len(self.views)
        return [wire.packed([self._view_numbers[view]])]

    def on_replace(self, _: Process, parts: list[bytes]) -> Reply:
        assert self._replacer is not None
        command, ranges = np.frombuffer(parts[0], wire.COMMAND)[0], np.frombuffer(parts[1], wire.RANGE)
        number = int(command["pipeline"])
        pipeline, device = self.pipelines[number - 1], self._replaced_on[number]
        return self._replacer.choose(
            pipeline, device, command, ranges, views_of(ranges, self.views), parts[2]
        )

    def on_refused(self, _: Process, parts: list[bytes]) -> None:
        assert self._replacer is not None
        self._replacer.refused(*wire.numbers(parts[0]))

    def on_lost(self, _: Process, parts: list[bytes]) -> None:
        self.lost = True
