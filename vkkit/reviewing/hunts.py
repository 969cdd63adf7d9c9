"""Hunting one of ggml's variants as each vendor's dispatch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.checking.coverage import Coverage
from vkkit.errors import Error, StoppedError, UnsupportedError
from vkkit.fleet.sweep import check_suite, suite_of
from vkkit.ggml.checkout import Checkout, set_up_for
from vkkit.ggml.op import GgmlOp
from vkkit.hunting.hunt import hunt
from vkkit.model.family import Family
from vkkit.reviewing.changes import changed_lines, interface_gaps, not_run
from vkkit.reviewing.reach import unreached_by
from vkkit.reviewing.table import Row
from vkkit.runtime.device import simulator_beside


@dataclass(frozen=True)
class HuntedRow(Row):
    reproduction: str | None = None
    not_tried: tuple[str, ...] = ()

    def __str__(self) -> str:
        notes = [f"warning: {text}" for text in self.warnings]
        if self.reproduction:
            notes.insert(0, f"reproduce: {self.reproduction}")
        elif self.cases:
            notes.append(
                f"{len(self.not_tried)} things not tried, which --json lists; coverage: {self.coverage}"
            )
        return "\n      ".join([super().__str__(), *notes])


def _narrowed(op: Any, sizes: Mapping[str, Any]) -> Family | None:
    if not sizes:
        return None
    op.family.at(**sizes)  # it refuses a name that the family lacks
    return Family(op.family.make, **{**op.family.sizes, **{name: [size] for name, size in sizes.items()}})


def _gaps_in_change(old: Checkout, new: Checkout, name: str, coverage: Coverage | None) -> list[str]:
    before = old if name in old else None
    left = unreached_by(coverage, changed_lines(before, new, name).changed)
    return ([not_run(left)] if left else []) + interface_gaps(before, new, name)


def hunted(
    checkout: Checkout,
    old: Checkout | None,
    name: str,
    vendors: Sequence[str],
    budget: float,
    seed: int,
    sizes: Mapping[str, Any],
) -> HuntedRow:
    """`sizes` stay fixed. A variant that this device cannot be set up for is left to the simulator.

    With `old`, the hunt is for a change, and passes only if it has run all of that.
    """
    if name not in checkout.op_names:
        return HuntedRow(name, gaps=("it has no reference. Give it one with --own",))
    try:
        try:
            op = checkout.op(name)
        except UnsupportedError:
            checkout = set_up_for(checkout, simulator_beside(checkout.device))
            op = checkout.op(name)
        # The suite has sizes that lie outside the family's ranges, such as those of a folded grid.
        suite = (
            suite_of(op.kernel, op.family, op.suite(), seed) if isinstance(op, GgmlOp) and not sizes else ()
        )
        checked = check_suite(name, lambda: suite, checkout.device, DEFAULT_TIMEOUT)
        if checked.findings:
            return HuntedRow(name, cases=checked.cases, findings=checked.findings)
        found = hunt(
            op, _narrowed(op, sizes), limits=vendors, budget=budget, seed=seed, device=checkout.device
        )
        gaps = ["the driver was too slow. Give a larger --budget, or --backend sim"] * found.inconclusive
        gaps += [] if old is None else _gaps_in_change(old, checkout, name, found.coverage)
    except StoppedError:
        raise
    except Error as error:  # it must not cost the other variants their hunts
        return HuntedRow(name, gaps=(str(error),))
    return HuntedRow(
        name,
        cases=found.runs,
        findings=tuple(found.findings),
        gaps=tuple(gaps),
        warnings=found.warnings,
        coverage=found.coverage,
        reproduction=found.reproduction,
        not_tried=found.not_tried,
    )
