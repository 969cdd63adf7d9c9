"""What `hunt` gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from vkkit.checking.report import Report
from vkkit.errors import UsageError
from vkkit.files import PathLike
from vkkit.hunting.saved import save_case
from vkkit.model.case import Case


@dataclass(frozen=True, repr=False)
class Hunt(Report):
    """The smallest failing case that was found, or else what was tried in vain and what was not tried."""

    runs: int
    seconds: float
    tried: tuple[str, ...]
    not_tried: tuple[str, ...]
    warnings: tuple[str, ...]
    seed: int
    # Of a failure: it is `family.at(**sizes, seed=seed, edge=edge)`.
    sizes: dict[str, Any] = field(default_factory=dict)
    edge: str | None = None
    subgroup_size: int | None = None  # if it was the simulator that showed it
    reproduction: str | None = None  # one line of Python
    case: Case | None = field(default=None, compare=False, metadata={"transient": True})

    @property
    def test(self) -> str | None:
        """A pytest test that fails as the hunt did, to paste beside the kernel and its family."""
        if self.reproduction is None:
            return None
        name = f"{self.kernel.name.partition('.')[0]} {self.findings[0].kind}".strip("<")
        words = "".join(letter if letter.isascii() and letter.isalnum() else " " for letter in name).split()
        return f"def test_{'_'.join(words)}():\n    vkkit.testing.assert_ok({self.reproduction})\n"

    def save_case(self, path: PathLike) -> None:
        """Write the failing case, tensors and all, for `vkkit.testing.load_case`."""
        if self.case is None:
            why = "the hunt found no failure" if self.ok else "a hunt that is read from a file has no tensors"
            raise UsageError(f"there is no case to save: {why}")
        save_case(self.case, path)

    def _headline(self) -> list[str]:
        verdict, runs = "PASS" if self.ok else "FAIL", f"{self.runs:,} run{'s' * (self.runs != 1)}"
        return [
            f"{verdict} {self.kernel.name}: {runs} in {self.seconds:.1f} s",
            *super()._headline()[1:],
            *([f"reproduce: {self.reproduction}"] if self.reproduction else []),
            *(f"warning: {text}" for text in self.warnings),
            *(f"tried: {text}" for text in self.tried),
            *(f"not tried: {text}" for text in self.not_tried),
        ]

    def _shown(self) -> list[dict[str, Any]]:
        """One case among hundreds that pass says little, and the findings say all there is of a failure."""
        return []
