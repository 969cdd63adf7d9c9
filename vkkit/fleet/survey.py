"""The result of a verb on a fleet, and the merging of several."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.files import PathLike
from vkkit.fleet.answer import Answer, DeviceResult
from vkkit.fleet.member import FAIL, WAITING, FleetDevice
from vkkit.fleet.rows import rows_of, shown
from vkkit.results import tables
from vkkit.results.result import Result
from vkkit.runtime.description import DeviceInfo
from vkkit.storage.results import read_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CPU_CAVEAT = "A CPU driver's times say little about any GPU."


@dataclass(frozen=True, repr=False)
class Survey(Result):
    """What one verb gave on each device of a fleet. It is true only if every device passed.

    Attributes
    ----------
    verb : str
        "check", "hunt", "bench", "compare", "tune" or "sweep".
    subject : str
        The names of what was run.
    challenge : str
        The digest of the challenge file that it answers, or "".
    note : str
        What that file says of its kernels, or "".

    Examples
    --------
    >>> survey = vkkit.Fleet(name="llvmpipe").check(kernel, family)
    >>> survey.ok, survey.rows[0]["verdict"], type(survey.results[0])
    (True, 'pass', <class '...Report'>)
    """

    verb: str
    subject: str
    _answers: tuple[Answer, ...]
    challenge: str = ""
    note: str = ""
    _code: str = ""  # a digest of the shaders that were run; "" in a file that has none
    _format = "vkkit.Survey"

    @property
    def devices(self) -> tuple[FleetDevice, ...]:
        """The devices that were asked."""
        return tuple(answer.device for answer in self._answers)

    @property
    def device(self) -> DeviceInfo | None:  # type: ignore[override]
        """The first of `devices` that could be opened, as every result has one. None if none could."""
        return next((device.info for device in self.devices if device.info), None)

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        """For each of `devices`, the verb's usual result, or a false value with `.status` and `.reason`.

        Like devices that shared the work have the same result. A check that passed has no `arrays()`.
        """
        return tuple(answer.result for answer in self._answers)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each device; for `bench` and `compare`, for each shape and kernel on it too.

        Each has "host", "worker", "device", "backend", "driver", "ok", "verdict" and "detail". A timed row
        has "sizes" and "median_us". One of `compare` adds "kernel", "baseline_us" and "speedup" with its
        interval from "low" to "high", one of `bench` "gb_per_s", and one of `tune` "settings".
        """
        return [row for answer in self._answers for row in rows_of(answer)]

    @property
    def ok(self) -> bool:
        """Whether every device gave a result with no finding, and refused none of the work."""
        return bool(self._answers) and all(answer.ok for answer in self._answers)

    def __bool__(self) -> bool:
        return self.ok

    def plot(self) -> Figure:
        """Draw each row's verdict, with its speedup or its time if it has one.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> vkkit.Fleet(name="llvmpipe").check(kernel, case).plot().get_suptitle()
        'PASS check of scale.comp on 1 device'
        """
        from vkkit.fleet.figure import survey_figure

        return survey_figure(self._headline()[0], self._footer(), self.rows)

    def _headline(self) -> list[str]:
        counts = Counter(answer.status for answer in self._answers)
        verdict = "FAIL" if has_failure(self) else "WAITING" if WAITING in counts else "INCOMPLETE"
        verdict = ("TIMED" if self.verb == "bench" else "PASS") if self.ok else verdict
        total = counts.total()
        line = f"{verdict} {self.verb} of {self.subject} on {total} device{'s' * (total != 1)}"
        told = ", ".join(f"{count} {status}" for status, count in counts.items())
        if self.ok:
            told = ", ".join(f"{count} {word}" for word, count in self._speed_verdicts().most_common())
        return [line + f": {told}" * bool(told)]

    def _speed_verdicts(self) -> Counter[str]:
        return Counter(row["verdict"] for row in self.rows if "speedup" in row)

    def _table(self) -> list[dict[str, Any]]:
        return [
            {
                key: tables.settings_text(value) if isinstance(value, dict) else value
                for key, value in row.items()
            }
            for row in self.rows
        ]

    def _shown(self) -> list[dict[str, Any]]:
        return shown(self.rows)

    def _footer(self) -> str:
        infos = [device.info for device in self.devices if device.info]
        timed = [(answer.device.info, mode) for answer in self._answers if (mode := _mode_of(answer))]
        lines = [
            *(f"{info} ({info.driver.strip()})." for info in infos),
            *(f"{mode.capitalize()} cache." for _, mode in timed),
            *(_CPU_CAVEAT for info, _ in timed if info and info.kind == "cpu"),
            *(info.abilities.overhead for info, _ in timed if info),
            "A timing does not check the results." * (self.verb == "bench"),
            f"Challenge {self.challenge[:12]}." * bool(self.challenge),
            self.note,
        ]
        return " ".join(dict.fromkeys(filter(None, lines)))

    def _encoded(self, suffix: str) -> bytes:
        if suffix == "csv":  # each row names its own device
            return tables.comma_separated(self._table()).encode(errors="replace")
        return super()._encoded(suffix)


def _mode_of(answer: Answer) -> str:
    return str(getattr(answer.result, "mode", ""))


def as_text(survey: Survey) -> tuple[str, list[list[str]], str]:
    """The headline, the header and the cells of each row, and the footer, as they are printed."""
    return survey._headline()[0], tables.grid(survey._shown()), survey._footer()


def has_failure(survey: Survey) -> bool:
    """Whether some device found a fault, as against giving no answer."""
    return any(answer.status == FAIL for answer in survey._answers)


def with_host(survey: Survey, host: str) -> Survey:
    """A copy in which every device has this name for its machine."""
    answers = (replace(one, device=replace(one.device, host=host)) for one in survey._answers)
    return replace(survey, _answers=tuple(answers))


def merge(surveys: Iterable[Survey | PathLike]) -> Survey:
    """Put the surveys of several machines into one table, such as the answers to a challenge.

    Parameters
    ----------
    surveys : list of Survey, str or Path
        Surveys, or their .json files. Reading one runs no code. An answer that comes twice is kept once.

    Returns
    -------
    Survey
        With the devices of all, in order.

    Raises
    ------
    UsageError
        If there are none, or they are not all of one verb on the same source, or of the same challenge.
    FileError
        If a file cannot be read, or holds no survey.

    Examples
    --------
    >>> vkkit.Fleet(name="llvmpipe").check(kernel, case).save("theirs.json")
    >>> len(vkkit.merge(["theirs.json", vkkit.Fleet(backend="sim").check(kernel, case)]).rows)
    2
    """
    given = [surveys] if isinstance(surveys, str | os.PathLike | Survey) else list(surveys)
    if not given:
        raise UsageError("merge needs at least one survey")
    opened = [_opened(one) for one in given]
    labels = [f"survey {i + 1}" if isinstance(one, Survey) else str(one) for i, one in enumerate(given)]
    for label, survey in zip(labels, opened, strict=True):
        if _question(survey) != _question(opened[0]):
            raise UsageError(f"{label} is {_question(survey)}, but {labels[0]} is {_question(opened[0])}")
    label_of = {survey._code: label for label, survey in zip(labels, opened, strict=True) if survey._code}
    if len(label_of) > 1:
        one, other, *_ = label_of.values()
        raise UsageError(
            f"{one} and {other} are each a {opened[0].verb} of {opened[0].subject}, but not of the same "
            "source. Run one version on every machine"
        )
    answers = (answer for survey in opened for answer in survey._answers)
    by_text = {Survey("", "", (answer,)).json(): answer for answer in answers}  # a NaN equals itself only so
    return replace(opened[0], _answers=tuple(by_text.values()), _code=next(iter(label_of), ""))


def _question(survey: Survey) -> str:
    origin = f"challenge {survey.challenge[:12]}" if survey.challenge else "no challenge"
    return f"a {survey.verb} of {survey.subject}, from {origin}"


def _opened(given: object) -> Survey:
    if isinstance(given, Survey):
        return given
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"merge takes surveys or their files, not a {type(given).__name__}")
    survey: Survey = read_result(given, {Survey._format: Survey})
    return survey
