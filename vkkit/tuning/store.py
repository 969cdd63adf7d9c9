"""Trials on disk, so that a later search need not repeat them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from vkkit import cache
from vkkit.model.case import Case, atol_by_element, references_of, tolerances_of
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.job import Descriptor, Dispatch, ImageDescriptor, Job, bound_memory
from vkkit.spirv.samplers import Sampler
from vkkit.tuning.knobs import Settings
from vkkit.tuning.tuning import Trial

VERSION = 1  # part of each key, so that a change of format or method starts afresh
_SHELF = "tuning"


class TrialStore:
    """A trial's key is a hash of all that the device is given, so it covers a kernel's functions too."""

    def __init__(self, device: DeviceInfo, case: Case, mode: str, timeout: float) -> None:
        atols = {f"atol of {name}": atol_by_element(t) for name, t in tolerances_of(case).items()}
        references = {
            name: xxhash.xxh3_128_hexdigest(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            for name, values in {**references_of(case), **atols}.items()
            if values is not None
        }
        setting = VERSION, device.backend, device.name, device.driver, mode, timeout, references
        limits = (
            f"{name!r}: Tolerance(rtol={t.rtol!r}, atol={t.atol!r}, ulp={t.ulp!r}, nmse={t.nmse!r})"
            for name, t in tolerances_of(case).items()
        )
        self._context = _tuple_text([*map(repr, setting), f"mappingproxy({{{', '.join(limits)}}})"])

    def key(self, job: Job) -> str:
        digest = hashlib.sha256(f"({self._context}, {[buffer.key for buffer in job.buffers]!r})".encode())
        for dispatch in job.dispatches:
            program = dispatch.program
            digest.update(_dispatch_text(dispatch).encode() + program.spirv + (program.glsl or "").encode())
        return digest.hexdigest()

    def load(self, key: str, settings: Settings) -> Trial | None:
        if not (entry := cache.load(_SHELF, key)):
            return None
        status, median_us, reason, statistics, warnings = map(json.loads(entry).get, _KEYS)
        warnings = tuple(warnings or ())  # an older entry has none
        return Trial(settings, status, median_us, reason, statistics, resumed=True, warnings=warnings)

    def save(self, key: str, trial: Trial) -> None:
        values = trial.status, trial.median_us, trial.reason, trial.statistics, trial.warnings
        cache.store(_SHELF, key, json.dumps(dict(zip(_KEYS, values, strict=True))).encode())


_KEYS = ("status", "median_us", "reason", "statistics", "warnings")


def _tuple_text(parts: Iterable[Any]) -> str:
    parts = list(parts)
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _dispatch_text(dispatch: Dispatch) -> str:
    """This spelling is part of format version 1. It must not follow the names in the code."""
    p = dispatch.program
    bound = [found for _, found in bound_memory(p.slots, dispatch.bindings)]
    slots = _tuple_text(f"Slot(set={s[0]}, binding={s[1]}, kind={s[2]!r}, writable={s[3]})" for s in p.slots)
    ranges = _tuple_text(f"Range(buffer={d.buffer}, offset={d.offset}, size={d.size})" for d in bound)
    return (
        f"Dispatch(label='', program=Program(entry_point={p.entry_point!r}, constants={p.constants!r}, "
        f"local_size={p.local_size}, shared_bytes={p.shared_bytes}, slots={slots}, "
        f"push_bytes={p.push_bytes}, subgroup_size={p.subgroup_size!r}, full_subgroups={p.full_subgroups}, "
        f"robust={p.robust!r}, prints={p.prints}), ranges={ranges}, push={dispatch.push!r}, "
        f"groups={dispatch.groups}, extents={tuple(d.extent for d in bound)})"
    ) + "".join(_image_text(one) for descriptors in dispatch.bindings for one in descriptors)


def _image_text(descriptor: Descriptor | None) -> str:
    """What an image or a sampler adds to the text of a dispatch. A buffer adds nothing."""
    if isinstance(descriptor, ImageDescriptor):
        return f" {descriptor.format}{descriptor.texels}{_image_text(descriptor.sampler)}"
    if isinstance(descriptor, Sampler):
        return f" {descriptor.filter}{descriptor.address}{descriptor.border}{descriptor.normalized}"
    return ""
