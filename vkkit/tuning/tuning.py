"""What `tune` gives."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vkkit.errors import ShaderError
from vkkit.model.chain import Runnable
from vkkit.model.stage import define_text
from vkkit.results.result import Result
from vkkit.results.tables import duration, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.statistics import Speedup
from vkkit.timing.timing import timing_footer
from vkkit.tuning.knobs import Knob, configured

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RIGHT_SHOWN, _FAILED_SHOWN = 8, 4


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    status: str  # "ok", "compile", "invalid", "unsupported", or the kind of a finding
    median_us: float | None = None
    reason: str = ""
    statistics: dict[str, float] = field(default_factory=dict)  # the driver's
    resumed: bool = False  # from an earlier search
    against_best: Speedup | None = None  # for the finalists that did not win


@dataclass(frozen=True, repr=False)
class Tuning(Result):
    """Every candidate tried: the winner, the other finalists, the rest by time, then the failures."""

    kernel: Runnable = field(compare=False)
    device: DeviceInfo
    mode: str
    sizes: dict[str, Any]
    space: dict[str, list[Any]]
    _knobs: tuple[Knob, ...]
    trials: tuple[Trial, ...]
    method: str
    space_size: int

    @property
    def ok(self) -> bool:
        """Whether any candidate is right."""
        return self.trials[0].status == "ok"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def settings(self) -> dict[str, Any]:
        """The winner's."""
        first = self.trials[0]
        if not self.ok:
            message = (
                f"none of the {len(self.trials)} candidates is right. With {settings_text(first.settings)}: "
            )
            raise ShaderError(message + first.reason, first.status)
        return dict(first.settings)

    @property
    def best(self) -> Runnable:
        return configured(self.kernel, self._knobs, self.settings)

    @property
    def defines(self) -> dict[str, Any]:
        return self._winning("define")

    @property
    def constants(self) -> dict[str | int, Any]:
        """The winner's specialization constants."""
        return {int(key) if key.isdigit() else key: value for key, value in self._winning("constant").items()}

    @property
    def flags(self) -> str:
        """The winner's defines, quoted for a shell."""
        texts = ((key.rpartition(".")[2], define_text(key, value)) for key, value in self.defines.items())
        return shlex.join(f"-D{name}={text}" for name, text in texts if text is not None)

    def _winning(self, role: str) -> dict[str, Any]:
        return {knob.key: self.settings[knob.key] for knob in self._knobs if knob.role == role}

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Each trial's settings, with `status`, `median_us`, `reason` and the driver's statistics."""
        return [
            {**trial.settings, "status": trial.status, "median_us": trial.median_us, "reason": trial.reason}
            | trial.statistics
            for trial in self.trials
        ]

    def plot(self, x: str | None = None, y: str | None = None) -> Figure:
        """A heat map of the best time over two keys: by default, those that matter most."""
        from vkkit.plot.search import tuning_figure

        return tuning_figure(self, x, y)

    def _headline(self) -> list[str]:
        failed = Counter(trial.status for trial in self.trials if trial.status != "ok")
        resumed = sum(trial.resumed for trial in self.trials)
        summary = f"Tried {len(self.trials):,} of {self.space_size:,} candidates by {self.method}"
        summary += f", {resumed:,} of them in an earlier search" * bool(resumed)
        if failed:
            summary += ". Failed: " + ", ".join(f"{count} {status}" for status, count in failed.most_common())
        if not self.ok:
            return [f"{self.kernel.name}: no candidate is right", summary]
        time = duration(self.trials[0].median_us or 0)
        return [
            f"{self.kernel.name}: {time} with {settings_text(self.settings)}",
            summary,
            *([f"flags: {self.flags}"] if self.flags else []),
            *([f"constants: {settings_text(self.constants)}"] if self.constants else []),
        ]

    def _table(self) -> list[dict[str, Any]]:
        return self.rows

    def _shown(self) -> list[dict[str, Any]]:
        right = [trial for trial in self.trials if trial.status == "ok"]
        return [
            {
                **{key: str(value) for key, value in trial.settings.items()},
                "median": trial.median_us and duration(trial.median_us),
                "against the best": trial.against_best
                and f"{trial.against_best.value:.3f}x, {trial.against_best.verdict}",
                "failure": trial.reason and f"{trial.status}: {trial.reason[:100]}",
            }
            for trial in (*right[:_RIGHT_SHOWN], *self.trials[len(right) :][:_FAILED_SHOWN])
        ]

    def _footer(self) -> str:
        return timing_footer(self.device, self.mode) + f" Tuned on {settings_text(self.sizes)}." * bool(
            self.sizes
        )
