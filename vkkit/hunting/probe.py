"""What a hunt searches, and one point of it."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vkkit.model.case import Case
from vkkit.model.family import Cases, Family, each_case
from vkkit.results.tables import settings_text

Sizes = Mapping[str, Any]
Domains = Mapping[str, tuple[int, int] | list[Any]]


@dataclass(frozen=True)
class Probe:
    sizes: Sizes
    seed: int
    edge: str | None = None

    def arguments(self) -> str:
        """Of `family.at`."""
        values = {**self.sizes, "seed": self.seed, **({"edge": self.edge} if self.edge else {})}
        return settings_text({name: repr(value) for name, value in values.items()})


def ascending(values: list[Any]) -> list[Any]:
    """Choices that are not integers are taken to be listed from the simplest on."""
    return sorted(values) if all(isinstance(value, numbers.Integral) for value in values) else values


class CaseSource:
    """A family, or fixed cases, which are treated as the choices of one size."""

    def __init__(self, cases: Cases) -> None:
        self.family = cases if isinstance(cases, Family) else None
        self._single = isinstance(cases, Case)
        self._fixed = [] if self.family else list(each_case(cases))
        numbered = {"case": list(range(len(self._fixed)))}
        self.domains: Domains = self.family.sizes if self.family else numbered
        self.smallest = {name: ascending(list(domain))[0] for name, domain in self.domains.items()}

    def sample(self) -> list[dict[str, Any]]:
        return self.family.sample() if self.family else [{"case": i} for i in range(len(self._fixed))]

    def case(self, probe: Probe) -> Case:
        if self.family is None:
            return self._fixed[int(probe.sizes["case"])]
        with warnings.catch_warnings():
            if probe.edge:  # a reference may well overflow or divide by zero on these
                warnings.simplefilter("ignore", RuntimeWarning)
            try:
                return self.family.at(seed=probe.seed, edge=probe.edge, **probe.sizes)
            except Exception as error:
                error.add_note(f"hunt was making {self.expression(probe)}")
                raise

    def expression(self, probe: Probe) -> str:
        """The case in Python, by the usual names."""
        if self.family:
            return f"family.at({probe.arguments()})"
        return "case" if self._single else f"cases[{probe.sizes['case']}]"
