"""The size of the terms that were added to make single elements of an output."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.computation import Factor, Term
from vkkit.checking.evidence import Evidence
from vkkit.checking.sampling import gathered, sample_indices, sample_of
from vkkit.tensor.types import Array

_NEIGHBOURS = 3  # on each side, for an input that is read at another index than the output's
_UNEVEN = 16  # the ratio of magnitudes from which an input no longer counts as having one scale
_RUN = 64  # elements; a flat input is cut into runs of this length, in place of rows
_MOST_SCALE = 16  # see `Sizes.modest`


class Sizes(NamedTuple):
    """For each element that was asked about, the size of its largest term."""

    largest: Array
    # The same, with the shader's constants limited to _MOST_SCALE times the one that scales its input. So
    # adding a large number and taking it off again earns nothing.
    modest: Array
    calls: dict[str, Array]  # by built-in function: what its result is multiplied by


class _AxisScales(NamedTuple):
    """An input's magnitudes along one of the output's axes, which has this stride."""

    values: Array
    stride: int

    def at(self, flat: Array) -> Array:
        return np.asarray(self.values[flat // self.stride % self.values.size])


class TermSizes:
    def __init__(self, evidence: Evidence, reference: Array, peak: float) -> None:
        self._evidence, self._reference, self._peak = evidence, reference, peak
        self._profiles: dict[tuple[str, bool], _AxisScales | None] = {}
        terms = evidence.computation.terms
        self._known = [term for term in terms if all(self._is_known(f, term) for f in term.factors)]
        unknown = [term for term in terms if term not in self._known]
        # One term of unknown size can cancel only against the others, and is then of their size.
        lone = len(unknown) == 1 and not unknown[0].summed and not unknown[0].has(c.HIDDEN)
        lone = lone and all(self._is_known(f, unknown[0]) for f in unknown[0].factors if f.kind == c.BUFFER)
        self.complete = not unknown or lone
        self.guessed = any(self._is_nearby(f, term) for term in self._known for f in term.factors)
        # A difference of squares loses digits that another formula would keep.
        self.squares = any(len(set(names)) < len(names) for names in map(_inputs_of, terms))
        direct = [term for term in terms if not term.summed and _inputs_of(term)]
        fewest = min((len(_inputs_of(term)) for term in direct), default=0)
        scales = [self._scale(term) for term in direct if len(_inputs_of(term)) == fewest]
        self._most_scale = _MOST_SCALE * min(filter(None, scales), default=math.inf)

    def at(self, flat: Array) -> Sizes:
        sizes = Sizes(np.zeros(flat.size), np.zeros(flat.size), {})
        for term in self._known:
            size = np.ones(flat.size)
            for factor in term.factors:
                if factor.kind == c.BUFFER:
                    size *= self._magnitudes(factor, term, flat)
            if term.summed:
                size *= math.sqrt(self._evidence.count_of(term, self._reference.shape, self._peak))
            size[~np.isfinite(size)] = 0
            scale = self._scale(term)
            modest = size * min(scale, self._most_scale)
            np.maximum(sizes.largest, size * scale, out=sizes.largest)
            np.maximum(sizes.modest, modest, out=sizes.modest)
            for name in (factor.name for factor in term.factors if factor.kind == c.CALL):
                sizes.calls[name] = np.maximum(sizes.calls.get(name, 0), modest)
        return sizes

    def _scale(self, term: Term) -> float:
        pushed = (
            np.abs(self._evidence.pushed(f.name)) ** f.power for f in term.factors if f.kind == c.PUSHED
        )
        scale = float(term.scale * math.prod(pushed))
        return scale if math.isfinite(scale) else 0.0

    def _is_known(self, factor: Factor, term: Term) -> bool:
        if factor.kind != c.BUFFER:
            return factor.kind in (c.PUSHED, c.CALL)
        if self._evidence.values(factor.name) is None:
            return False
        return self._is_alongside(factor, term) or self._profile(factor.name, term.summed) is not None

    def _is_alongside(self, factor: Factor, term: Term) -> bool:
        """Whether the factor is an input that has an element for each of the output's, and is not summed."""
        single = factor.kind == c.BUFFER and factor.name not in term.summed_bindings
        values = self._evidence.values(factor.name) if single else None
        if values is None:
            return False
        return (
            values.size == self._reference.size if factor.element else values.shape == self._reference.shape
        )

    def _is_nearby(self, factor: Factor, term: Term) -> bool:
        return factor.element != c.OWN_ELEMENT and self._is_alongside(factor, term)

    def _magnitudes(self, factor: Factor, term: Term, flat: Array) -> Array:
        values = self._evidence.values(factor.name)
        assert values is not None
        if not self._is_alongside(factor, term):
            profile = self._profile(factor.name, term.summed)
            assert profile
            return profile.at(flat)
        reach = _NEIGHBOURS if self._is_nearby(factor, term) else 0
        near = (np.clip(flat + step, 0, values.size - 1) for step in range(-reach, reach + 1))
        return np.asarray(np.max([np.abs(gathered(values, indices)) for indices in near], axis=0))

    def _profile(self, binding: str, summed: bool) -> _AxisScales | None:
        """An input's magnitudes by the output's rows or columns, if they follow them, or else overall.

        It is None where single elements are read, and their magnitudes differ too much to guess.
        """
        if (binding, summed) not in self._profiles:
            values = self._evidence.values(binding)
            assert values is not None
            self._profiles[binding, summed] = self._chosen_profile(values, summed)
        return self._profiles[binding, summed]

    def _chosen_profile(self, values: Array, summed: bool) -> _AxisScales | None:
        sample = np.abs(sample_of(values))
        sample = sample[np.isfinite(sample) & (sample > 0)]
        if not sample.size:
            return _AxisScales(np.zeros(1), 1)
        overall = math.sqrt(float(np.square(sample).mean()))
        if overall <= _UNEVEN * np.quantile(sample, 0.25) and overall <= _UNEVEN**3 * np.quantile(
            sample, 0.002
        ):
            return _AxisScales(np.array([overall]), 1)
        flat, results = sample_indices(self._reference.size), np.abs(sample_of(self._reference))
        matches = [(_likeness(one.at(flat), results), one) for one in self._candidates(values)]
        likeness, best = max(matches, key=lambda match: match[0], default=(0, None))
        if likeness > 0.5:
            return best
        return _AxisScales(np.array([overall]), 1) if summed else None

    def _candidates(self, values: Array) -> Iterator[_AxisScales]:
        """The root mean squares along each axis of the input that could be an axis of the output."""
        shape, size = self._reference.shape, self._reference.size
        strides = [(length, math.prod(shape[axis + 1 :])) for axis, length in enumerate(shape)]
        strides += [(size // stride, stride) for _, stride in strides[1:]]  # the leading axes taken together
        for length, stride in dict.fromkeys(strides):
            if length > 1 and values.size % length == 0:
                yield _AxisScales(_root_mean_squares(values.reshape(length, -1)), stride)
                yield _AxisScales(_root_mean_squares(values.reshape(-1, length).T), stride)
        if values.size == size >= 2 * _RUN:
            runs = _root_mean_squares(values.reshape(-1)[: size // _RUN * _RUN].reshape(-1, _RUN))
            padded = np.pad(runs, (1, 2), "edge")
            yield _AxisScales(np.max([padded[:-2], padded[1:-1], padded[2:]], axis=0), _RUN)


def _inputs_of(term: Term) -> list[str]:
    return [factor.name for factor in term.factors if factor.kind in (c.BUFFER, c.UNKNOWN)]


def _root_mean_squares(rows: Array) -> Array:
    rows = rows if rows.itemsize > 2 else rows.astype(np.float32)
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64) / rows.shape[1]))


def _likeness(first: Array, second: Array) -> float:
    """The correlation of two sets of magnitudes, on a logarithmic scale."""
    logs = np.log([first, second])
    logs = logs[:, np.isfinite(logs).all(axis=0)]
    if logs.shape[1] < 2 or np.ptp(logs[0]) < math.log(_UNEVEN):
        return 0.0
    return float(np.nan_to_num(np.corrcoef(logs)[0, 1]))
