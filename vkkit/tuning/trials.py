"""Checking and timing one candidate, unless that has been done before."""

from __future__ import annotations

import contextlib
import hashlib
import json
from dataclasses import replace

import numpy as np
import xxhash

from vkkit import cache
from vkkit.checking.check import check_case
from vkkit.errors import CompileError, Error, ShaderError, UnsupportedError, UsageError
from vkkit.model.case import Case, tolerances_of
from vkkit.model.chain import Runnable
from vkkit.model.launch import ready
from vkkit.model.plan import Plan
from vkkit.runtime.device import Device
from vkkit.timing.bench import measure_time
from vkkit.tuning.knobs import Knob, Settings, configured, require_used
from vkkit.tuning.tuning import Trial

_FORMAT = 1  # part of each key, so that a change of format or method starts afresh
_SECONDS, _PRECISION = 0.02, 0.01


class Trials:
    def __init__(
        self, kernel: Runnable, knobs: tuple[Knob, ...], case: Case, device: Device, mode: str, timeout: float
    ) -> None:
        self._kernel, self._knobs, self._case = kernel, knobs, case
        self._device, self._mode, self._timeout = device, mode, timeout
        self._info = info = device.info
        references = {
            name: xxhash.xxh3_128_hexdigest(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            for name, values in case.expected.items()
        }
        self._context = (
            _FORMAT,
            info.backend,
            info.name,
            info.driver,
            mode,
            timeout,
            references,
            tolerances_of(case),
        )
        self._keys_checked = False
        self.refusals: list[Error] = []  # of the candidates that could not even be dispatched

    def candidate(self, settings: Settings) -> Runnable:
        return configured(self._kernel, self._knobs, settings)

    def compile(self, settings: Settings) -> None:
        """Fill the compiler's cache. Safe in any thread; a failure is met again, and recorded, by `run`."""
        with contextlib.suppress(Error):
            self.candidate(settings).compile(self._case, self._device)

    def run(self, settings: Settings, resume: bool) -> Trial:
        try:
            candidate = self.candidate(settings)
            plan = Plan(candidate, self._case, self._info.limits, lambda: self._info)
        except (CompileError, UsageError) as error:
            self.refusals.append(error)
            return Trial(
                settings,
                "compile" if isinstance(error, CompileError) else "invalid",
                reason=_first_line(error),
            )
        if not self._keys_checked:
            require_used(self._knobs, plan.used, self._kernel)
            self._keys_checked = True
        key = self._key(plan)
        if resume and (stored := cache.load("tuning", key)):
            return Trial(settings, **json.loads(stored), resumed=True)
        trial = self._measured(settings, candidate)
        if trial.status != "crash":  # that may have been someone else's doing
            kept = {name: getattr(trial, name) for name in ("status", "median_us", "reason", "statistics")}
            cache.store("tuning", key, json.dumps(kept).encode())
        return trial

    def _key(self, plan: Plan) -> str:
        """Of all that the device is given, so that it covers the kernel's functions as well as its text."""
        digest = hashlib.sha256(repr((self._context, [buffer.key for buffer in plan.job.buffers])).encode())
        for dispatch in plan.job.dispatches:
            digest.update(repr(replace(dispatch, label="")).encode() + dispatch.program.spirv)
            digest.update((dispatch.program.glsl or "").encode())
        return digest.hexdigest()

    def _measured(self, settings: Settings, candidate: Runnable) -> Trial:
        try:
            findings = check_case(candidate, self._case, self._device, self._timeout).findings
            if findings:
                return Trial(settings, findings[0].kind, reason=findings[0].message)
            with ready([candidate], self._case, self._device) as (found,):
                measured = measure_time(found, self._mode, _PRECISION, _SECONDS, self._timeout)
        except UnsupportedError as error:
            return Trial(settings, "unsupported", reason=_first_line(error))
        except ShaderError as error:
            return Trial(settings, error.kind, reason=_first_line(error))
        return Trial(settings, "ok", measured.median_us, statistics=measured.statistics)


def _first_line(error: Error) -> str:
    return str(error).partition("\n")[0]
