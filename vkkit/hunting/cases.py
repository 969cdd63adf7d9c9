"""The cases that a hunt can make, and the places where it can run them."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vkkit.model.case import Case, recording_notes, with_lanes_poisoned
from vkkit.model.draw import Draw
from vkkit.model.family import Cases, Family, each_case
from vkkit.results.tables import settings_text
from vkkit.runtime.device import Device

DRIVER, SIMULATOR, LAYER = "the driver", "the simulator", "the validation layer"
Sizes = Mapping[str, Any]
Domains = Mapping[str, tuple[int, int] | list[Any]]  # for each size, a range or a list of choices


@dataclass(frozen=True)
class RunPlace:
    """A driver, a driver under the validation layer, or the simulator at one subgroup size."""

    device: Device  # with exactly one back end
    validation: str | None = None
    worst: bool = False  # a case that passes on this simulator is run as the worst conforming device too

    @property
    def simulated(self) -> bool:
        return self.device.abilities.observes

    @property
    def name(self) -> str:
        return SIMULATOR if self.simulated else LAYER if self.validation else DRIVER


@dataclass(frozen=True)
class CaseKey:
    """The arguments of `family.at` that make one case. Its text serves as a hashable form."""

    sizes: Sizes
    seed: int
    edge: str | None = None

    def __str__(self) -> str:
        values = {**self.sizes, "seed": self.seed, **({"edge": self.edge} if self.edge else {})}
        return settings_text({name: repr(value) for name, value in values.items()})


def ascending(values: list[Any]) -> list[Any]:
    """Sort integers. Other choices are assumed to be listed simplest first."""
    return sorted(values) if all(isinstance(value, numbers.Integral) for value in values) else values


class CaseSource:
    """Makes cases from a family. Fixed cases are treated as a family whose one size is their index."""

    def __init__(self, cases: Cases) -> None:
        self.family = cases if isinstance(cases, Family) else None
        self._single = isinstance(cases, Case)
        self._fixed = [] if self.family else list(each_case(cases))
        self.poisoned: set[str] = set()  # the keys of the cases that `case` has added poison to
        numbered = {"case": list(range(len(self._fixed)))}
        self.domains: Domains = self.family.sizes if self.family else numbered
        self.smallest = {name: ascending(list(domain))[0] for name, domain in self.domains.items()}

    @property
    def notes(self) -> list[str]:
        """What must be said of the fixed cases that come from a recording."""
        return [note for case in self._fixed for note in recording_notes(case)]

    def sample(self) -> list[dict[str, Any]]:
        return self.family.sample() if self.family else [{"case": i} for i in range(len(self._fixed))]

    def case(self, key: CaseKey) -> Case:
        """The case as a hunt runs it, with poison in the unused lanes of packed texels."""
        plain = self._plain(key)
        case = with_lanes_poisoned(plain)
        if case is not plain:
            self.poisoned.add(str(key))
        return case

    def _plain(self, key: CaseKey) -> Case:
        if self.family is None:
            return self._fixed[int(key.sizes["case"])]
        with warnings.catch_warnings():
            if key.edge:  # a reference may well overflow or divide by zero on these
                warnings.simplefilter("ignore", RuntimeWarning)
            try:
                return self.family.at(seed=key.seed, edge=key.edge, **key.sizes)
            except Exception as error:
                error.add_note(f"hunt was making {self.expression(key)}")
                raise

    def draws(self, sizes: Sizes) -> bool:
        """Whether the family takes values from `draw` at these sizes. Only those can be made awkward."""
        draw, calls = Draw(0), []

        def counted(*arguments: Any, **named: Any) -> Any:
            calls.append(arguments)
            return draw(*arguments, **named)

        if self.family:
            self.family.make(counted, **sizes)
        return bool(calls)

    def expression(self, key: CaseKey) -> str:
        """Python source for the case, assuming variables named `family`, `case` or `cases`."""
        if self.family:
            return f"family.at({key})"
        return "case" if self._single else f"cases[{key.sizes['case']}]"
