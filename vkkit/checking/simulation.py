"""Running a plan on the simulator, and turning what it saw into findings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from vkkit.checking.finding import Finding
from vkkit.model.chain import Runnable
from vkkit.model.kernel import UNNAMED
from vkkit.model.launch import Ready
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device
from vkkit.runtime.observation import Observed, Site, Watch, Write
from vkkit.runtime.seam import Pass, Range
from vkkit.tracing import span

_GRACE_SECONDS = 30.0  # the simulator keeps its own time, so that it can still tell what it saw
_ORIGIN = re.compile(r" \([^()]*seed=\d+[^()]*\)$")  # of a family's case, which ends a message


def with_lines(kernel: Runnable, device: Device) -> Runnable:
    """The kernel with debug information, where the device can say which line did what."""
    if device.backend == "sim":
        return kernel.replace(debug=True, optimize=False, compiler="auto")
    return kernel.replace(debug=True) if device._settings.layer == "validate" else kernel


def simulate(ready: Ready, device: Device, timeout: float, **wanted: Any) -> tuple[DeviceInfo, Observed]:
    """`wanted` are further fields of the Watch."""
    job, loaded = ready.plan.job, ready.loaded
    buffers = list(zip(loaded.handles, job.buffers, strict=True))
    watch = Watch(
        subgroup_size=device._subgroup_size,
        seconds=timeout,
        extents=tuple(dispatch.extents for dispatch in job.dispatches),
        tensors=tuple(Range(handle, s.offset, s.size) for handle, buffer in buffers for s in buffer.segments),
        poison={
            handle: buffer.poison
            for handle, buffer in buffers
            if any(s.data is None for s in buffer.segments)
        },
        **wanted,
    )
    commands = [*loaded.reset, Pass(loaded.launches)]
    with span("simulate", launches=len(loaded.launches)):
        observed = ready.session.worker.call("simulate", commands, watch, timeout=timeout + _GRACE_SECONDS)
    required = {dispatch.program.subgroup_size or watch.subgroup_size for dispatch in job.dispatches}
    size = required.pop() if len(required) == 1 else watch.subgroup_size
    return replace(ready.session.info, subgroup_size=size), observed


def simulated_size(device: DeviceInfo) -> int | None:
    return device.subgroup_size if device.backend == "sim" else None


def place_text(site: Site) -> str:
    return str(site) if site.file in (None, UNNAMED) else f"{PurePath(site.file or '').name}:{site.line}"


def _at(finding: Finding, site: Site, other: Site | None) -> Finding:
    other = other or Site()
    return replace(finding, file=site.file, line=site.line, other_file=other.file, other_line=other.line)


def fault_findings(observed: Observed, device: DeviceInfo) -> Iterator[Finding]:
    for fault in observed.faults:
        message = f"{place_text(fault.site)}: {fault.message}" if fault.site.line else fault.message
        yield _at(Finding(fault.kind, message, subgroup_size=device.subgroup_size), fault.site, fault.other)


def with_writer(finding: Finding, writes: Sequence[Write]) -> Finding:
    """Mark a finding about one element at the last of the stores to it."""
    if not writes:
        return finding
    site = Site(writes[-1].file, writes[-1].line)
    message, origin = finding.message, _ORIGIN.search(finding.message)
    at = origin.start() if origin else len(message)
    told = f". It is written at {place_text(site)}, by {writes[-1].invocation}"
    return _at(replace(finding, message=message[:at] + told + message[at:]), site, None)


def with_first_non_finite(mismatch: Finding, observed: Observed) -> Finding:
    """Say where the first infinity and the first NaN arose."""
    firsts = list({event.kind: event for event in reversed(observed.non_finite)}.values())
    firsts.sort(key=observed.non_finite.index)
    if not firsts:
        return mismatch
    told = (
        f". The first {event.kind} arose at {place_text(event.site)}, from {event.message}"
        for event in firsts
    )
    finding = replace(mismatch, message=mismatch.message + "".join(told))
    return _at(finding, firsts[0].site, firsts[1].site if firsts[1:] else None)
