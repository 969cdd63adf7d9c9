"""The result of tuning a recording."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vkkit.files import PathLike, write_atomically
from vkkit.patching.patch import Patch
from vkkit.recording.recording import grid_text
from vkkit.results.result import Result
from vkkit.results.tables import duration
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.measurement import CPU_CAVEAT
from vkkit.timing.statistics import Speedup

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class TunedHotspot:
    kernel: str
    groups: tuple[int, ...]
    share: float
    recorded_us: float | None
    winner: str | None = None
    cold: Speedup | None = None
    in_program: Speedup | None = None
    patched: bool = False
    note: str = ""


@dataclass(frozen=True, repr=False)
class ProgramTuning(Result):
    """A patch for a recorded program, and how it was chosen. `vkkit.tune` returns it for a recording.

    Attributes
    ----------
    patch : Patch
        The replacements that won, both with cold caches and in the whole program. It is empty if none did.
    speedup : Speedup or None
        Of the program's device time with that patch, or None if the patch is empty.
    device : DeviceInfo
        The device that it was tuned on.

    Examples
    --------
    >>> tuning = vkkit.tune(recording, budget=1, progress=False)
    >>> len(tuning.patch), tuning.speedup, tuning.rows[0]["patched"]
    (0, None, False)
    """

    patch: Patch
    speedup: Speedup | None
    device: DeviceInfo
    _hotspots: tuple[TunedHotspot, ...]
    _format = "vkkit.ProgramTuning"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One dict for each kernel and shape that was looked at.

        It has "kernel", "groups", "share", "recorded_us", the "winner" when cold, its speed-ups "cold" and
        "in_program", whether it is "patched", and a "note".
        """
        return [
            vars(one)
            | {"cold": one.cold and one.cold.value, "in_program": one.in_program and one.in_program.value}
            for one in self._hotspots
        ]

    def save(self, path: PathLike) -> None:
        """Write the patch, or the result, to a file.

        Parameters
        ----------
        path : str or Path
            .vkpatch for the patch, or any extension that other results take.

        Examples
        --------
        >>> vkkit.tune(recording, budget=1, progress=False).save("faster.vkpatch")
        """
        if Path(path).suffix.lower() == ".vkpatch":
            self.patch.save(path)
        else:
            super().save(path)

    def export(self, folder: PathLike) -> list[Path]:
        """Write each winner as `Patch.export` does, and beside them `table.md`, for a pull request.

        Parameters
        ----------
        folder : str or Path
            It is made if it is missing.

        Returns
        -------
        list of Path
            The files.

        Examples
        --------
        >>> [path.name for path in vkkit.tune(recording, budget=1, progress=False).export("winners")]
        ['table.md']
        """
        files = [*self.patch.export(folder), Path(folder).expanduser() / "table.md"]
        write_atomically(files[-1], self.markdown().encode(errors="replace"))
        return files

    def plot(self) -> Figure:
        """Draw each kernel's share of the device's time, as recorded and with the patch.

        Returns
        -------
        matplotlib.figure.Figure
            Two bars for each kernel and shape.

        Examples
        --------
        >>> vkkit.tune(recording, budget=1, progress=False).plot().savefig("tuning.png")
        """
        from vkkit.program_tuning.figure import shares_figure

        return shares_figure(self._headline()[0], self._footer(), self.rows)

    def _headline(self) -> list[str]:
        if self.speedup is None:
            return ["Nothing made the program surely faster, so the patch is empty"]
        value, low, high = self.speedup
        count = f"{len(self.patch)} replacement{'s' * (len(self.patch) != 1)}"
        return [
            f"The program's device time is {value:.3f}x as fast ({low:.3f} to {high:.3f}) with {count}",
            "Each was checked against the program's own results, and holds only for the recorded shapes.",
            "A program that waits for its host gains less: patch.compare(command, rate=...) measures that.",
        ]

    def _table(self) -> list[dict[str, Any]]:
        return [row | {"groups": grid_text(row["groups"])} for row in self.rows]

    def _shown(self) -> list[dict[str, Any]]:
        return [
            {
                "share": f"{one.share:.1%}",
                "kernel": one.kernel,
                "groups": grid_text(one.groups),
                "each": one.recorded_us and duration(one.recorded_us),
                "winner": one.winner,
                "cold": one.cold and f"{one.cold.value:.2f}x",
                "in the program": one.in_program and f"{one.in_program.value:.2f}x",
                "patched": "yes" if one.patched else "no",
                "note": one.note,
            }
            for one in self._hotspots
        ]

    def _footer(self) -> str:
        return super()._footer() + f". {CPU_CAVEAT}" * (self.device.kind == "cpu")
