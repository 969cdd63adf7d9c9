"""The result of `hunt`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from vkkit.checking.report import Report, coverage_lines, detail_lines, not_tried_count, warning_count
from vkkit.errors import UsageError
from vkkit.files import PathLike
from vkkit.model.case import Case
from vkkit.storage.cases import save_case


@dataclass(frozen=True, repr=False)
class Hunt(Report):
    """The smallest failing case that `vkkit.hunt` found, or what it tried without finding one.

    A hunt is a `Report`, and is true if nothing failed and it is not inconclusive. The failing case can be
    made again with `family.at(**hunt.sizes, seed=hunt.seed, edge=hunt.edge)`.

    Attributes
    ----------
    kernel, device : Kernel or Chain, DeviceInfo
        What was searched, and on which device.
    cases : tuple of CaseReport
        The checks of the failing case, or of the passing case with the largest error.
    coverage : Coverage or None
        The lines and branches that its runs on the simulator reached.
    runs : int
        How many times the kernel was run.
    seconds : float
        How long the hunt took.
    tried, not_tried : tuple of str
        What the hunt covered, and what it left out and why, in sentences.
    warnings : tuple of str
        What is suspicious but is not a failure.
    seed : int
        The seed of the failing case, or the hunt's own if nothing failed.
    sizes : dict
        The sizes of the failing case.
    edge : str or None
        The kind of edge values in the failing case, if it has any.
    subgroup_size : int or None
        The subgroup size at which it failed, if it was the simulator that showed the failure.
    reproduction : str or None
        One line of Python that shows the failure again.
    inconclusive : bool
        Whether nothing failed, but every run on the driver, or every run at all, was too slow to finish.
    refusal : str
        Why the driver would not run some or all of the cases, which the simulator then had to. Else "".
    case : Case or None
        The failing case with its tensors. A hunt that was read from a file has none.

    Examples
    --------
    >>> wrong = vkkit.Kernel(source=kernel.source.replace("* k", "+ k"))
    >>> hunt = vkkit.hunt(wrong, family)
    >>> hunt.ok, hunt.findings[0].kind
    (False, 'mismatch')
    """

    runs: int
    seconds: float
    tried: tuple[str, ...]
    # These two are stored, where a Report gathers those of its cases.
    not_tried: tuple[str, ...] = field()
    warnings: tuple[str, ...] = field()
    seed: int
    sizes: dict[str, Any] = field(default_factory=dict)
    edge: str | None = None
    subgroup_size: int | None = None
    reproduction: str | None = None
    case: Case | None = field(default=None, compare=False, metadata={"transient": True})
    inconclusive: bool = False
    refusal: str = ""
    _format = "vkkit.Hunt"

    @property
    def ok(self) -> bool:
        """Whether nothing failed, and the hunt is not inconclusive."""
        return not self.findings and not self.inconclusive

    @property
    def test(self) -> str | None:
        """The source of a pytest test that shows the failure, or None if nothing failed."""
        if self.reproduction is None:
            return None
        name = f"{self.kernel.name.partition('.')[0]} {self.findings[0].kind}".strip("<")
        words = "".join(letter if letter.isascii() and letter.isalnum() else " " for letter in name).split()
        return f"def test_{'_'.join(words)}():\n    vkkit.testing.assert_ok({self.reproduction})\n"

    def save_case(self, path: PathLike) -> None:
        """Write the failing case with its tensors to a file that `vkkit.testing.load_case` opens.

        Parameters
        ----------
        path : str or Path
            The file to write.

        Raises
        ------
        UsageError
            If nothing failed, or the hunt was read from a file and so has no tensors.

        Examples
        --------
        >>> wrong = vkkit.Kernel(source=kernel.source.replace("* k", "+ k"))
        >>> vkkit.hunt(wrong, family).save_case("failure.npz")
        >>> vkkit.check(wrong, vkkit.testing.load_case("failure.npz")).ok
        False
        """
        if self.case is None:
            why = (
                "a hunt that is read from a file has no tensors"
                if self.findings
                else "the hunt found no failure"
            )
            raise UsageError(f"there is no case to save: {why}")
        save_case(self.case, path)

    def _headline(self) -> list[str]:
        verdict = "INCONCLUSIVE" if self.inconclusive else "PASS" if self.ok else "FAIL"
        summary = f"{self.runs:,} run{'s' * (self.runs != 1)} in {self.seconds:.1f} s"
        if self.ok and self.warnings:
            summary += f", {warning_count(self.warnings)}"
        if self.ok and self.not_tried:
            summary += f", {not_tried_count(self.not_tried)}"
        if self.inconclusive:
            summary += f"; every run{' on the driver' * bool(self.runs)} timed out. Give it a larger budget"
        return [
            f"{verdict} {self.kernel.name}: {summary}",
            *detail_lines(self),
            *([f"reproduce: {self.reproduction}"] if self.reproduction else []),
            *(f"warning: {text}" for text in self.warnings),
            *(f"tried: {text}" for text in self.tried),
            *(f"not tried: {text}" for text in self.not_tried),
            *coverage_lines(self),
        ]

    def _shown(self) -> list[dict[str, Any]]:
        """No table: the findings describe a failure, and one passing case of hundreds says little."""
        return []
