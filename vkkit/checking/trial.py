"""One case dispatched, with the findings that need no reference."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from vkkit.checking.finding import Finding, index_text
from vkkit.checking.outcome import Outcome, first_index
from vkkit.checking.simulation import fault_findings, with_lines
from vkkit.checking.validation import validation_findings
from vkkit.model.case import Case, output_names
from vkkit.model.chain import Runnable
from vkkit.model.launch import ready
from vkkit.model.memory import POISON
from vkkit.runtime.device import Device
from vkkit.tensor.types import Array


class Trial:
    def __init__(
        self,
        kernel: Runnable,
        case: Case,
        device: Device,
        timeout: float,
        used_elsewhere: Collection[str] = (),
        **watched: Any,
    ) -> None:
        """`watched` are fields of the simulator's Watch."""
        kernel = with_lines(kernel, device)
        with ready([kernel], case, device, used_elsewhere=used_elsewhere, printing=True) as (found,):
            self.outcome = outcome = Outcome(found, device, timeout, **watched)
            # With no reference, whatever the shader can write is taken to be a result.
            changing = [name for name in case.arguments if name in found.plan.written and not case.expected]
            self.names = (
                list(dict.fromkeys([*output_names(case), *changing])) if outcome.observed.finished else []
            )
            trespasses = list(outcome.trespasses(self.names)) if outcome.observed.finished else []
            if found.session.worker.alive and any(f.kind == "out-of-bounds-write" for f in trespasses):
                found.session.forget_inputs()
        self.unwritten = {name: mask for name in self.names if (mask := outcome.poisoned(name)) is not None}
        kinds = {name: outcome.plan.placed[name].operand.layout.dtype for name in self.unwritten}
        if ambiguous := [name for name, kind in kinds.items() if kind.integer or kind.quantized]:
            # Any bits may be a right integer. Only an unwritten one holds another poison the next time.
            other = POISON ^ 0xFFFFFFFF
            with ready([kernel], case, device, used_elsewhere=used_elsewhere, poison=other) as (found,):
                again = Outcome(found, device, timeout)
            for name in ambiguous:
                first, second = self.unwritten.pop(name), again.poisoned(name)
                if second is not None and (first & second).any():
                    self.unwritten[name] = first & second
        self.findings = [
            *fault_findings(outcome.observed, outcome.device),
            *(_unwritten(name, mask) for name, mask in self.unwritten.items()),
            *trespasses,
            *validation_findings(text for kind, text in outcome.messages if kind == "validation"),
        ]
        self.printed = tuple(text.rstrip("\n") for kind, text in outcome.messages if kind == "printf")


def _unwritten(name: str, mask: Array) -> Finding:
    count = f"{np.count_nonzero(mask):,} of {mask.size:,}"
    return Finding(
        "unwritten",
        f"{name}: {count} elements were never written, from index {index_text(first_index(mask))} on",
    )
