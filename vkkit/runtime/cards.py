"""Compiling for AMD cards that the machine does not have, with Mesa's RADV. Nothing runs on them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from vkkit.errors import CompileError, SetupError, ShaderError, UnsupportedError, UsageError
from vkkit.runtime.backends import DIRECT
from vkkit.runtime.job import Job
from vkkit.runtime.limits import enforce_limits
from vkkit.runtime.loading import JobTarget, target_of
from vkkit.runtime.pool import Pool
from vkkit.runtime.radv import MANIFEST_VARIABLE, SHIM_VARIABLE, Disguise, disguises, is_unknown_chip
from vkkit.runtime.session import Session
from vkkit.runtime.valid_usage import require_valid_usage

LABEL = "compiled, not run"
# Some of RADV's names for families of chips, each with a card of that family.
WELL_KNOWN = {
    "polaris10": "RX 580",
    "vega20": "Radeon VII",
    "navi21": "RX 6800",
    "gfx1100": "RX 7900",
    "gfx1201": "RX 9070",
}
_SPILLS = ("Spilled VGPRs", "Spilled SGPRs", "Scratch size")
_SUMMARY = ("VGPRs", "SGPRs", *_SPILLS, "LDS size", "Subgroups per SIMD", "Instructions")
_HOW_TO_GET = (
    "It needs Linux with Mesa's RADV and, unless that is an old one, Mesa's amdgpu drm-shim: "
    "`apt install mesa-vulkan-drivers mesa-drm-shim`. "
    f"To use ones that are not installed, set {MANIFEST_VARIABLE} and {SHIM_VARIABLE}"
)
_pools: dict[Disguise, Pool] = {}  # of those that have worked


@dataclass(frozen=True)
class CardCompile:
    """What Mesa's compiler made of a kernel for an AMD card. It was compiled, not run.

    Attributes
    ----------
    card, driver : str
        The family of chips, and the version of Mesa.
    statistics : dict of str to float
        By RADV's names, such as "VGPRs", "Spilled VGPRs", "LDS size" (bytes of shared memory) and
        "Subgroups per SIMD" (occupancy). In a chain, each name comes after its step and a colon.
    code : str
        The machine code, as text.
    problem : str
        Why the kernel could not be compiled for it, or "".

    Examples
    --------
    >>> comparison = vkkit.compare({"old": kernel, "new": kernel}, case, budget=0.05, cards="navi21")
    >>> (compiled,) = comparison.cases[0].entries[1].compiled
    >>> compiled.statistics["Spilled VGPRs"], compiled.spills, "v_mul_f32" in compiled.code
    (0.0, '', True)
    """

    card: str
    driver: str
    statistics: dict[str, float] = field(default_factory=dict)
    code: str = field(default="", repr=False)
    problem: str = ""

    @property
    def spills(self) -> str:
        """The figures that show spilled registers or arrays in scratch memory, or "" if there are none."""
        return self._figures(_SPILLS)

    def _figures(self, names: Iterable[str]) -> str:
        pairs = self.statistics.items()
        return ", ".join(f"{key} {n:,.0f}" for key, n in pairs if n and key.rpartition(": ")[2] in names)

    def __str__(self) -> str:
        return self.problem or self._figures(_SUMMARY) + ", no spills" * (not self.spills)


def opened_cards(given: str | Iterable[str]) -> tuple[str, ...]:
    """A verb's `cards=`. Raises SetupError now if RADV cannot compile for one."""
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(card, str) and re.fullmatch(r"\w+", card, re.ASCII) for card in listed):
        raise UsageError(
            f"cards= takes RADV's names for chips, such as {', '.join(WELL_KNOWN)}; not {given!r}"
        )
    cards = tuple(dict.fromkeys(card.lower() for card in listed))
    for card in cards:
        _session(card)
    return cards


def _session(card: str) -> Session:
    errors = []
    for disguise in sorted(disguises(card), key=lambda one: one not in _pools):
        pool = _pools.get(disguise) or Pool(f"RADV {disguise.chip})")
        try:
            pool.session(DIRECT, variables=disguise.variables)
        except SetupError as error:
            errors.append(error)
        else:  # of two threads that have each started one, the first one's is kept
            return _pools.setdefault(disguise, pool).session(DIRECT, variables=disguise.variables)
    if is_unknown_chip(errors[0]):
        others = ", ".join(chip for chip in WELL_KNOWN if chip != card)
        raise SetupError(f"this Mesa knows no {card}. It may know {others}; a newer one knows newer chips")
    raise SetupError(f"cannot compile for {card}. {_HOW_TO_GET}") from errors[0]


def compile_job(card: str, work: Callable[[JobTarget], Job]) -> CardCompile:
    """`work` makes the job for that card."""
    session = _session(card)
    statistics: dict[str, float] = {}
    listings = []
    try:
        job = work(target_of(session.info))
        require_valid_usage(job)
        enforce_limits(job, session.info)
        for dispatch in job.dispatches:
            with session.locked():
                figures, code = session.worker.call("inspect", dispatch.program)
            step = f"{dispatch.label}: " * (len(job.dispatches) > 1)
            statistics |= {step + key: float(n) for key, n in figures.items() if "hash" not in key.lower()}
            listings.append(f"; {step}\n{code}" if step else code)
    except (CompileError, ShaderError, UnsupportedError, UsageError) as error:
        return CardCompile(card, session.info.driver, problem=str(error).partition("\n")[0])
    return CardCompile(card, session.info.driver, statistics, "\n".join(listings))
