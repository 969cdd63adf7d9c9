"""Family: a case for any size."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case, with_origin
from vkkit.model.draw import Draw
from vkkit.model.frozen import Frozen

_SAMPLE = 8  # cases in a sample, unless one size has more choices


@dataclass(frozen=True, eq=False, init=False)
class Family(Frozen):
    """A way to make a case for any size.

    Parameters
    ----------
    make : function
        ``make(draw, **sizes)`` returns a `Case`. It takes its random values from
        ``draw(shape, dtype, low, high)``, so that a seed reproduces them.
    **sizes
        Each is ``(low, high)``, both included, or a list of choices.

    Attributes
    ----------
    make : function
        As given.
    sizes : dict
        Each size's range or choices.

    Raises
    ------
    UsageError
        If a size is neither a range nor a list, or `make` does not take it.

    Examples
    --------
    >>> def make(draw, n):
    ...     x = draw(n, "f32", low=-10, high=10)
    ...     return vkkit.Case(src=x, n=n, k=2.0).expect(dst=2.0 * x)
    >>> vkkit.check(kernel, vkkit.Family(make, n=(1, 1000))).ok
    True
    """

    make: Callable[..., Case]
    sizes: Mapping[str, tuple[int, int] | list[Any]]

    def __init__(self, make: Callable[..., Case], /, **sizes: Any) -> None:
        try:
            inspect.signature(make).bind(None, **sizes)
        except TypeError as error:
            raise UsageError(f"Family cannot call make({', '.join(['draw', *sizes])}): {error}") from None
        for name in sizes.keys() & {"seed", "edge"}:
            raise UsageError(f"a size cannot be called {name}, which is an argument of family.at")
        self._set(make=make, sizes={name: _domain(name, given) for name, given in sizes.items()})

    def at(self, /, *, seed: int = 0, edge: str | None = None, **sizes: Any) -> Case:
        """Make one case.

        Parameters
        ----------
        seed : int
            The same seed and sizes give the same values.
        edge : str, optional
            A pattern of awkward values, such as "ties" or "zeros", to draw in place of uniform ones. A hunt's
            `.edge` names the one that showed its failure.
        **sizes
            One that is left out takes a value from inside its range, or the first of its choices.

        Returns
        -------
        Case
            With its `.sizes` and `.seed` set.

        Raises
        ------
        UsageError
            If a size or the pattern is unknown, the seed is negative, or `make` returns no Case.

        Examples
        --------
        >>> family.at(n=513, seed=1).sizes["n"]
        513
        """
        if unknown := sorted(sizes.keys() - self.sizes.keys()):
            raise UsageError(f"the family has no size {unknown[0]}. It has: {', '.join(self.sizes)}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise UsageError(f"a seed is an integer that is not negative, not {seed!r}")
        chosen = {name: sizes.get(name, _default_size(domain)) for name, domain in self.sizes.items()}
        chosen = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in chosen.items()
        }
        case = self.make(Draw(seed, edge), **chosen)
        if not isinstance(case, Case):
            raise UsageError(f"a family's make must return a Case, not {type(case).__name__}")
        return with_origin(case, chosen, int(seed))

    def sample(self) -> list[dict[str, Any]]:
        """List the sizes that `check`, `bench` and `compare` try.

        Returns
        -------
        list of dict
            Arguments for `at`: both ends of each range, odd sizes between them, and every choice.

        Examples
        --------
        >>> [sizes["n"] for sizes in family.sample()]
        [1, 3, 7, 19, 53, 139, 373, 1000]
        """
        rng = np.random.default_rng(0)
        ranges = any(isinstance(domain, tuple) for domain in self.sizes.values())
        choices = [domain for domain in self.sizes.values() if isinstance(domain, list)]
        count = max([_SAMPLE if ranges else min(_SAMPLE, math.prod(map(len, choices))), *map(len, choices)])
        columns = {}
        period = 1  # rows for each choice. It grows from list to list, so that combinations differ.
        for i, (name, domain) in enumerate(self.sizes.items()):
            if isinstance(domain, tuple):
                between = [_between(domain, step / (count - 1)) for step in range(1, count - 1)]
                # Shuffle all sizes but the first, or every case would have the same aspect ratio.
                columns[name] = [domain[0], *(rng.permutation(between).tolist() if i else between), domain[1]]
            else:
                period = period if period * len(domain) <= count else 1
                columns[name] = [domain[row // period % len(domain)] for row in range(count)]
                period *= len(domain)
        rows = [{name: column[row] for name, column in columns.items()} for row in range(count)]
        return list({repr(row): row for row in rows}.values())

    def __repr__(self) -> str:
        sizes = (f"{name}={domain}" for name, domain in self.sizes.items())
        return f"Family({', '.join([getattr(self.make, '__name__', 'make'), *sizes])})"


def _domain(name: str, given: Any) -> tuple[int, int] | list[Any]:
    """The values that a size may take: a (low, high) tuple, or a list of choices."""
    if isinstance(given, list | range) and len(given):
        return list(given)
    whole = isinstance(given, tuple) and all(isinstance(end, numbers.Integral) for end in given)
    if not whole or len(given) != 2 or not 0 <= given[0] <= given[1]:
        raise UsageError(
            f"{name} must be (low, high) with 0 <= low <= high, or a list of choices; it is {given!r}"
        )
    return int(given[0]), int(given[1])


def _between(domain: tuple[int, int], share: float) -> int:
    """The size at that share of the range, on a logarithmic scale.

    It is made odd, because many faults do not show at multiples of the workgroup size.
    """
    low, high = domain
    return min(high, max(low, round(max(low, 1) ** (1 - share) * high**share) | 1))


def _default_size(domain: tuple[int, int] | list[Any]) -> Any:
    return _between(domain, 2 / 3) if isinstance(domain, tuple) else domain[0]


Cases = Case | Sequence[Case] | Family


def cases_for(kernel: object, cases: Cases | None) -> Cases:
    """The cases given, or else an op's own family or a recorded dispatch's own case."""
    found: Cases | None = getattr(kernel, "family", None) if cases is None else cases
    if found is None and (found := getattr(kernel, "case", None)) is None:
        raise UsageError(
            "give a Case, a list of them or a Family; only an op or a recorded dispatch has its own"
        )
    return found


def each_case(given: Cases, seed: int = 0) -> Iterator[Case]:
    """Yield the cases. A family's are made one at a time, so that only one is in memory."""
    if isinstance(given, Family):
        return (given.at(seed=seed, **sizes) for sizes in given.sample())
    cases = [given] if isinstance(given, Case) else given
    if not isinstance(cases, Sequence) or not cases or not all(isinstance(case, Case) for case in cases):
        raise UsageError(
            f"expected a Case, a list of at least one, or a Family, but got {type(given).__name__}"
        )
    return iter(cases)
