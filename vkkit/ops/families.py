"""How a library op's family is declared, and the cases of its suite that follow from the declaration."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.values import VALUES

Sizes = Mapping[str, Any]  # arguments of `family.at`
# The sizes that decide which elements an invocation takes. All other choices decide what it computes.
_INDEXING = ("layout", "broadcast", "repeats", "batch", "shared", "mask_shape", "folded")


def library_family(make: Callable[..., Case], **sizes: Any) -> Family:
    """A family with two more sizes: `values`, which `make` takes, and `folded`, which the grid obeys.

    Its function may be called without any of the sizes that are lists, and then takes their first choices.
    """
    sizes = {**sizes, "values": VALUES}
    inspect.signature(make).bind(None, **sizes)
    first = {name: domain[0] for name, domain in sizes.items() if isinstance(domain, list)}

    def make_case(draw: Draw, folded: bool = False, **chosen: Any) -> Case:
        case = make(draw, **first | chosen)
        return case.given(folded=True) if folded else case

    return Family(make_case, **sizes, folded=[False, True])


def crossed(family: Family, fixed: Sizes) -> list[Sizes]:
    """Sizes that try each kind of values with every parameter, and each layout with every way of indexing.

    `fixed` has the lengths, and the choices that are not worth a pipeline for each combination.
    """
    free = {name: d for name, d in family.sizes.items() if isinstance(d, list) and name not in fixed}
    indexing = {name: free.pop(name) for name in _INDEXING if name in free}
    tables = _pairs({"values": free.pop("values"), **free}), _pairs(indexing)
    rows = zip(range(max(map(len, tables))), *map(itertools.cycle, tables), strict=False)
    return [{**fixed, **computed, **indexed} for _, computed, indexed in rows]


def _pairs(domains: Mapping[str, Sequence[Any]]) -> list[Sizes]:
    """Rows in which each choice of the first size meets each choice of every other size.

    The others are shifted against each other from one choice of the first to the next, so that they mix too.
    """
    (lead, leading), *others = domains.items()
    return [
        {lead: first, **{name: d[(step + (turn >> i)) % len(d)] for i, (name, d) in enumerate(others)}}
        for turn, first in enumerate(leading)
        for step in range(max((len(domain) for _, domain in others), default=1))
    ]
