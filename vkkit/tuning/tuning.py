"""The result of `tune`."""

from __future__ import annotations

import math
import shlex
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vkkit.checking.report import warning_count, warning_lines
from vkkit.errors import ShaderError, UsageError
from vkkit.model.chain import Runnable
from vkkit.model.stage import define_text
from vkkit.results.result import Result
from vkkit.results.tables import duration, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.measurement import timing_footer
from vkkit.timing.statistics import Speedup
from vkkit.tuning.knobs import Knob, configured

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RIGHT_SHOWN, _FAILED_SHOWN = 8, 4


@dataclass(frozen=True)
class Trial:
    """One candidate that a tuning tried.

    Attributes
    ----------
    settings : dict
        Its value for each key of the space.
    status : str
        "ok", or how it failed: "compile", "invalid", "unsupported", "spills" or the kind of a finding.
    median_us : float or None
        Its median time in microseconds. A candidate that failed has None.
    reason : str
        The message of its failure, or "".
    statistics : dict of str to float
        The driver's statistics for its pipeline, such as registers and spills.
    resumed : bool
        Whether its outcome was taken from an earlier search.
    against_best : Speedup or None
        Its speedup over the winner, if it was among the fastest few, which are timed again side by side.
    warnings : tuple of str
        What its check could not see, as in a report.

    Examples
    --------
    >>> tunable = vkkit.Kernel(source=kernel.source.replace("* k", "* k + BIAS"))
    >>> tuning = vkkit.tune(tunable, case, {"BIAS": [0, 1]}, progress=False)
    >>> [(trial.settings, trial.status) for trial in tuning.trials]
    [({'BIAS': 0}, 'ok'), ({'BIAS': 1}, 'mismatch')]
    """

    settings: dict[str, Any]
    status: str
    median_us: float | None = None
    reason: str = ""
    statistics: dict[str, float] = field(default_factory=dict)
    resumed: bool = False
    against_best: Speedup | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Tuning(Result):
    """The fastest settings that are right, and every candidate tried. `vkkit.tune` returns it.

    A tuning is true if any candidate is right. If none is, `settings` and `best` raise `ShaderError`, as
    do `defines`, `constants` and `flags` if the space has such keys.

    Attributes
    ----------
    kernel : Kernel or Chain
        What was tuned, as it was given.
    device : DeviceInfo
        The device that ran it.
    mode : str
        "warm" if the caches kept their contents between runs, or "cold".
    sizes : dict
        The sizes of the case that was timed.
    space : dict of str to list
        The values that each key could take.
    trials : tuple of Trial
        The winner, the runners-up that were timed against it, the rest by time, and then the failures.
    method : str
        How candidates were chosen: "enumeration" or "Optuna".
    space_size : int
        How many candidates there were to choose from.

    Examples
    --------
    >>> tunable = vkkit.Kernel(source=kernel.source.replace("* k", "* k + BIAS"))
    >>> tuning = vkkit.tune(tunable, case, {"BIAS": [0, 1]}, progress=False)
    >>> tuning.settings, tuning.flags
    ({'BIAS': 0}, '-DBIAS=0')
    """

    kernel: Runnable = field(compare=False)
    device: DeviceInfo
    mode: str
    sizes: dict[str, Any]
    space: dict[str, list[Any]]
    _knobs: tuple[Knob, ...]
    trials: tuple[Trial, ...]
    method: str
    space_size: int
    _format = "vkkit.Tuning"

    @property
    def ok(self) -> bool:
        """Whether any candidate is right."""
        return self.trials[0].status == "ok"

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the check of the winner could not see."""
        return self.trials[0].warnings

    def __bool__(self) -> bool:
        return self.ok

    @property
    def settings(self) -> dict[str, Any]:
        """The winner's value for each key of the space."""
        first = self.trials[0]
        if not self.ok:
            example = f"With {settings_text(first.settings)}: {first.reason}"
            raise ShaderError(f"none of the {len(self.trials)} candidates is right. {example}", first.status)
        return dict(first.settings)

    @property
    def best(self) -> Runnable:
        """The kernel with the winner's settings applied."""
        return configured(self.kernel, self._knobs, self.settings)

    @property
    def defines(self) -> dict[str, Any]:
        """Those of the winner's settings that are preprocessor defines."""
        return self._winning("define")

    @property
    def constants(self) -> dict[str | int, Any]:
        """Those of the winner's settings that are specialization constants, by name or ID."""
        knobs = (knob for knob in self._knobs if knob.role == "constant")
        named = {"".join(k.key.rpartition(".")[:2]) + k.name: self.settings[k.key] for k in knobs}
        return {int(key) if key.isdigit() else key: value for key, value in named.items()}

    @property
    def flags(self) -> str:
        """The winner's defines as a compiler's -D flags, quoted for a shell."""
        texts = ((key.rpartition(".")[2], define_text(key, value)) for key, value in self.defines.items())
        return shlex.join(f"-D{name}={text}" for name, text in texts if text is not None)

    def _winning(self, role: str) -> dict[str, Any]:
        """The winner's settings for the keys that are a "define", or a "constant", as `role` says."""
        return {knob.key: self.settings[knob.key] for knob in self._knobs if knob.role == role}

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each trial: its settings, "status", "median_us", "reason" and driver statistics."""
        return [
            {**trial.settings, "status": trial.status, "median_us": trial.median_us, "reason": trial.reason}
            | trial.statistics
            for trial in self.trials
        ]

    def plot(self, x: str | None = None, y: str | None = None) -> Figure:
        """Draw a heat map of the best time over two keys, beside all candidates in order of time.

        Parameters
        ----------
        x, y : str, optional
            The keys along the map's axes. By default, those that change the time most.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        UsageError
            If the space has no such key.

        Examples
        --------
        >>> tunable = vkkit.Kernel(source=kernel.source.replace("* k", "* k + BIAS"))
        >>> tuning = vkkit.tune(tunable, case, {"BIAS": [0, 1]}, progress=False)
        >>> tuning.plot(x="BIAS").axes[0].get_xlabel()
        'BIAS'
        """
        from vkkit.tuning.figure import tuning_figure

        for key in (x, y):
            if key is not None and key not in self.space:
                raise UsageError(f"the space has no key {key!r}. It has: {', '.join(self.space)}")
        times = [(trial.settings, trial.median_us or math.inf) for trial in self.trials]
        return tuning_figure(self._headline()[0], self._footer(), self.space, times, x or "", y or "")

    def _headline(self) -> list[str]:
        failed = Counter(trial.status for trial in self.trials if trial.status != "ok")
        resumed = sum(trial.resumed for trial in self.trials)
        summary = f"Tried {len(self.trials):,} of {self.space_size:,} candidates by {self.method}"
        summary += f", {resumed:,} of them in an earlier search" if resumed else ""
        if failed:
            summary += ". Failed: " + ", ".join(f"{count} {status}" for status, count in failed.most_common())
        if not self.ok:
            return [f"{self.kernel.name}: no candidate is right", summary]
        time = duration(self.trials[0].median_us or 0)
        warned = f"; {warning_count(self.warnings)}" if self.warnings else ""
        return [
            f"{self.kernel.name}: {time} with {settings_text(self.settings)}{warned}",
            *warning_lines(self.warnings),
            summary,
            *([f"flags: {self.flags}"] if self.flags else []),
            *([f"constants: {settings_text(self._winning('constant'))}"] if self.constants else []),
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
                "check": warning_count(trial.warnings) if trial.warnings else None,
                "failure": trial.reason and f"{trial.status}: {trial.reason[:100]}",
            }
            for trial in (*right[:_RIGHT_SHOWN], *self.trials[len(right) :][:_FAILED_SHOWN])
        ]

    def _footer(self) -> str:
        sizes = f" Tuned on {settings_text(self.sizes)}." if self.sizes else ""
        return timing_footer(self.device, self.mode) + sizes
