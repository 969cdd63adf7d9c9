"""The tab Driver: its statistics from one revision to another, and device memory."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vkkit.errors import SetupError
from vkkit.model.cards import compiled_for
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.runtime.backends import DIRECT
from vkkit.runtime.cards import LABEL
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Memory
from vkkit.workbench.tabs.tables import TabTable

# Each driver has its own names. NVIDIA's is "Register Count" and AMD's "VGPRs". Mesa has "GRF registers" or
# only "Max live registers" on Intel, "Registers used" on Adreno and Mali, and "GPRs" on Apple's GPUs.
_REGISTERS = re.compile(r"(^|: )(register count|v?gprs|(grf |max live )?registers( used)?)$", re.I)
# Two count no spills: NVIDIA's are in its "Local Memory Size", and Adreno's among its stores, "STP Count".
# In a chain, each name comes after its step and a colon.
_OVERFLOW = re.compile(r"spill|scratch|stack size|(^|: )(local memory size|stp count)$", re.I)


def headline(statistics: Mapping[str, float]) -> str:
    """For the status line: the register count, and any sign that registers were spilled."""
    registers = [f"{value:,.10g} registers" for name, value in statistics.items() if _REGISTERS.search(name)]
    spills = [f"{name} {n:,.10g}" for name, n in statistics.items() if n and _OVERFLOW.search(name)]
    return ", ".join(registers[:1] + spills[:1])


def why_no_statistics(device: DeviceInfo) -> str:
    lacking = "Its driver lacks VK_KHR_pipeline_executable_properties."
    reason = lacking if device.abilities.statistics else f"They need the back end {DIRECT}."
    return f"{device} gives no statistics, such as registers and spills. {reason}"


def statistics_table(
    now: Mapping[str, float], revision: int, before: Mapping[str, float], earlier: str
) -> TabTable:
    def text(value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{value:{sign},.10g}"

    if not before:
        return TabTable([(name, text(now[name])) for name in now], ["", f"revision {revision}"])
    rows = []
    for name in {**now, **before}:
        change = now[name] - before[name] if name in now and name in before else None
        rows.append((name, text(before.get(name)), text(now.get(name)), text(change or None, "+")))
    return TabTable(rows, ["", earlier, f"revision {revision}", "change"])


def on_card(card: str, kernels: Mapping[str, Runnable], case: Case, revision: int) -> dict[str, Any]:
    """The tab for an AMD card that need not be here. The draft is the last kernel, after any baseline."""
    try:
        *earlier, now = (compiled_for(card, kernel, case) for kernel in kernels.values())
    except SetupError as error:
        return {"note": str(error)}
    if now.problem:
        return {"note": f"Not compiled for {card}: {now.problem}"}
    table = statistics_table(
        now.statistics, revision, earlier[0].statistics if earlier else {}, next(iter(kernels))
    )
    title = f"{card}, by {now.driver}: {LABEL}"
    return {
        "device": title,
        "tables": [replace(table, title=title)],
        "warning": now.spills and f"It spills there: {now.spills}.",
        "code": now.code,
    }


def memory_table(memory: Memory) -> TabTable:
    amounts = {"in use": memory.in_use, "at its peak": memory.peak, "uploaded so far": memory.uploaded}
    rows = [(label, f"{count / 2**20:,.2f} MiB") for label, count in amounts.items()]
    return TabTable(rows, title="Device memory")
