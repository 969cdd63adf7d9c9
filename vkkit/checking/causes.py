"""The ways in which rounding can put an element of a sound shader outside `rtol`, and how far each goes."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.filtering import FILTER_CAUSE, Filtering, filtering_error
from vkkit.checking.precision import ALLOWED, EXPONENTIAL
from vkkit.checking.sampling import is_wide
from vkkit.checking.term_sizes import Sizes, TermSizes
from vkkit.checking.tolerance import DefaultTolerance
from vkkit.results.tables import listed
from vkkit.tensor.types import Array

_GROSS = 2.0**-7  # an error above this share of its element leaves little of it checked
_FEW = 256  # among this many elements, one may be so near zero by chance that its error is gross
_COARSEST = 1 / 16  # an error above this share of a typical result never passes as a function's or a sum's
_ROOM = 16  # for the estimate of an element's terms, before an error counts as too large for them
_HIDDEN = 1 / 16  # with this share of its results below an allowance, an output has no typical size
_HALF_SUBNORMALS = 4 * 2.0**-24  # a few roundings below the normal range of f16, where its step is fixed
_AT_EDGES = 1 / 8  # the share of filtered samples that may have a far larger neighbour with almost no weight
_SMALL_OUTPUT = 64  # elements; fewer do not show the scale of an output


class Effect(enum.IntEnum):
    """What becomes of the elements that a cause explains."""

    PASSES = enum.auto()
    WARNS_IF_MANY = enum.auto()  # if more have lost their precision than chance explains
    WARNS = enum.auto()
    FAILS = enum.auto()  # but the finding names the cause


class Cause(NamedTuple):
    allows: Array  # for each suspect, the error beyond what `rtol` allows
    effect: Effect
    text: str = ""


class Suspects(NamedTuple):
    """The elements of a tile that are outside `rtol`."""

    flat: Array
    actual: Array
    error: Array
    magnitude: Array
    among: int  # the size of the tile

    @property
    def gross(self) -> Array:
        return np.asarray(self.error > _GROSS * self.magnitude)


class Causes:
    def __init__(self, default: DefaultTolerance) -> None:
        self._default, self._evidence, self._scale = default, default.evidence, default.scale

    @cached_property
    def _terms(self) -> TermSizes:
        return TermSizes(self._evidence, self._default.reference, self._scale.peak)

    @cached_property
    def _filtering_errors(self) -> dict[Filtering, float]:
        reference = self._default.reference
        return {one: filtering_error(self._evidence, reference, one) for one in get_args(Filtering)}

    def are_by_chance(self, suspects: Suspects, chosen: Array) -> bool:
        """Whether the chosen suspects are as few as the results that cancel to almost nothing by chance."""
        gross = max(_GROSS, 64 * self._default.rtol) if self._evidence.does(c.HALF) else _GROSS
        shares = suspects.error[chosen] / suspects.magnitude[chosen]
        few = 1 + suspects.among // _FEW
        return bool(
            np.count_nonzero(shares > gross) <= few and np.count_nonzero(shares > gross / 8) <= 16 * few
        )

    def stand_out(self, suspects: Suspects, chosen: Array) -> bool:
        """Whether some chosen suspects, however few, are unlike the results that cancel by chance."""
        default, scale = self._default, self._scale
        lost = suspects.error[chosen & (suspects.error > suspects.magnitude / 2)]
        if not lost.size or not scale.distinct:
            return False
        results = np.abs(default.sample[default.sample != 0])
        if np.count_nonzero(results < default.cancellation) > _HIDDEN * default.sample.size:
            return True
        # Of results spread around zero, the share below some size is about that size over the median.
        lost = lost[lost > 2 * default.unit * scale.peak]
        return bool(lost.size > 2 + _ROOM * suspects.among * lost.max(initial=0) / scale.median)

    def of(self, suspects: Suspects, beyond: Array) -> Iterator[Cause]:
        """The causes that may apply, the most harmless first. `beyond` is each error less its `rtol`."""
        if not self._evidence.does(c.ROUNDS) and not self._evidence.filtered:
            return
        sizes = self._terms.at(suspects.flat) if self._evidence.cancels else None
        if sizes:
            yield from self._cancellation(suspects, beyond, sizes)
        if self._evidence.does(c.AMPLIFIES):
            yield Cause(np.minimum(self._default.cancellation, _GROSS * suspects.magnitude), Effect.PASSES)
        yield self._reference_rounding(suspects, beyond)
        terms = sizes.modest if sizes else np.zeros(beyond.size)
        coarse = [
            self._flushing(suspects),
            *self._half_arithmetic(suspects, terms),
            *self._functions(suspects, sizes),
            *self._large_terms(suspects, terms),
            *self._long_sum(suspects, terms),
            *self._filtering(suspects),
        ]
        yield from sorted(coarse, key=lambda cause: cause.effect)

    def _cancellation(self, suspects: Suspects, beyond: Array, sizes: Sizes) -> Iterator[Cause]:
        """By each element's own terms, and then by typical ones, unless its own are known to be less."""
        default, terms = self._default, self._terms
        noise = max([default.noise, *(ALLOWED[name].usual for name in default.functions)])
        known = noise * np.minimum(sizes.modest, 4 * self._scale.peak)
        if self._evidence.does(c.GATED) and not terms.complete:
            known = np.maximum(known, self._beside_one(default.unit))
        yield Cause(known, Effect.PASSES)
        typical = np.full(beyond.size, default.cancellation)
        if terms.complete:
            own = np.minimum(typical, _ROOM * noise * sizes.largest)
            if not terms.guessed or not self.are_by_chance(suspects, (own < beyond) & (beyond <= typical)):
                typical = own
        text = "they are small beside the others, and the shader has terms that may cancel"
        unusual = self.stand_out(suspects, (known < beyond) & (beyond <= typical))
        yield Cause(typical, Effect.WARNS if unusual else Effect.WARNS_IF_MANY, text)

    def _beside_one(self, unit: float) -> float:
        """The error in the tail of a formula such as x * (1 + tanh(x)), if one rounding loses `unit`."""
        return 4 * unit * min(self._scale.peak, 16)

    def _large_terms(self, suspects: Suspects, terms: Array) -> Iterator[Cause]:
        """Terms that are far larger than the results, as in the sum of a row whose mean was taken off."""
        if not terms.any():
            return
        allows, length = self._default.noise * terms, self._default.sum_length
        text = _within_sum(length, "terms that cancel to a far smaller result")
        if self._terms.squares:
            yield Cause(allows, Effect.FAILS, text)
            return
        if self._default.reference.size < _SMALL_OUTPUT:
            yield Cause(np.minimum(allows, _GROSS * suspects.magnitude), Effect.PASSES)
        yield Cause(allows, Effect.WARNS, text)

    def _reference_rounding(self, suspects: Suspects, beyond: Array) -> Cause:
        """The reference's formula may cancel where the shader's does not, as 1 + tanh(x) does."""
        wide = is_wide(self._default.reference)
        error = self._beside_one(2.0**-53 if wide else 2.0**-24)
        # What is left of such a difference is zero, or not much less than its error.
        remainder = (suspects.magnitude == 0) | (suspects.magnitude > error / 1024)
        # A small factor, such as a gate, takes a few of them lower still.
        near = beyond <= error
        if np.count_nonzero(near & ~remainder) * _ROOM <= np.count_nonzero(near):
            remainder |= near
        zeros = suspects.actual == 0
        if not wide or not self.are_by_chance(suspects, zeros):
            remainder &= ~zeros
        text = "the reference was not computed in float64, so it may have lost that much itself"
        return Cause(np.where(remainder, error, 0), Effect.PASSES if wide else Effect.WARNS_IF_MANY, text)

    def _flushing(self, suspects: Suspects) -> Cause:
        normal, kind = float(self._default.info.smallest_normal), self._default.kind
        allows = np.where((suspects.actual == 0) & (suspects.magnitude < normal), normal, 0)
        text = f"they are zero, and Vulkan allows a device to flush an {kind} below {normal:.2g} to zero"
        # Where subnormals are the rule and not the exception, zeros would prove nothing.
        return Cause(allows, Effect.WARNS_IF_MANY if self._scale.median >= normal else Effect.FAILS, text)

    def _half_arithmetic(self, suspects: Suspects, terms: Array) -> Iterator[Cause]:
        does = self._evidence.does
        if not does(c.HALF):
            return
        text = "the shader computes in 16 bits, which keep about three digits"
        if self._evidence.cancels:
            terms = np.minimum(terms, self._scale.peak) if terms.any() else terms + self._scale.median
        allows = 2.0**-9 * (suspects.magnitude + terms) + _HALF_SUBNORMALS
        if self._default.kind == "f16" and not does(c.SUMS):
            yield Cause(allows, Effect.WARNS_IF_MANY, text)
        yield Cause(allows * (8 if does(c.SUMS, *ALLOWED, *EXPONENTIAL) else 1), Effect.FAILS, text)

    def _functions(self, suspects: Suspects, sizes: Sizes | None) -> Iterator[Cause]:
        """The errors that Vulkan allows the built-in functions that the shader calls."""
        names, magnitude = self._default.functions, suspects.magnitude
        if not names:
            return
        allows = np.zeros(magnitude.size)
        for name in names:
            limits, gain = ALLOWED[name], sizes.calls.get(name) if sizes else None
            if gain is None:  # its result went into another function, or into a product of unknown size
                unknown = sizes is not None and not self._terms.complete
                allows += (limits.absolute + limits.relative) * np.maximum(
                    magnitude, self._scale.median * unknown
                )
            else:
                alone = len(self._evidence.computation.terms) == 1  # or else its result may have cancelled
                allows += limits.absolute * gain + limits.relative * np.maximum(
                    magnitude, 0 if alone else gain
                )
                allows += limits.square * np.nan_to_num(np.square(magnitude) / gain, posinf=0)
        texts = dict.fromkeys(ALLOWED[name].text for name in names)
        clauses = (f"{listed(f'{n}()' for n in names if ALLOWED[n].text == text)}, {text}" for text in texts)
        text = f"the error is within what Vulkan allows {', and '.join(clauses)}"
        yield Cause(self._not_too_coarse(suspects, allows), Effect.WARNS, text)
        yield Cause(allows, Effect.FAILS, text)

    def _long_sum(self, suspects: Suspects, terms: Array) -> Iterator[Cause]:
        """The worst case of a sum, in which each addition rounds the same way."""
        default, evidence = self._default, self._evidence
        if not evidence.does(c.SUMS) or evidence.does(c.HALF):
            return
        of_inputs = any(term.summed_bindings for term in evidence.computation.terms)
        length = default.sum_length if of_inputs or default.sum_length > 1 else max(1, evidence.loop_limit)
        share = default.unit * evidence.in_a_row(length)
        if evidence.equal_terms:
            allows = self._not_too_coarse(suspects, share / 2 * suspects.magnitude)
            yield Cause(allows, Effect.WARNS, _within_sum(length, "equal terms"))
        elif terms.any():  # partial sums that change sign do not keep rounding one way
            share = min(share, _ROOM * default.noise)
        allows = self._not_too_coarse(suspects, share * np.maximum(suspects.magnitude, terms))
        yield Cause(
            allows, Effect.FAILS, _within_sum(length, "terms, though varied terms seldom lose so much")
        )

    def _filtering(self, suspects: Suspects) -> Iterator[Cause]:
        """Beside a steep edge a sample may lose all its digits, but few samples lie just there."""
        if not self._evidence.filtered:
            return
        ideal, usual, worst = (np.full(suspects.flat.size, one) for one in self._filtering_errors.values())
        yield Cause(ideal, Effect.PASSES)
        modest = np.maximum(usual, self._not_too_coarse(suspects, worst))
        at_edges = np.count_nonzero(suspects.error > np.maximum(ideal, modest))
        if at_edges <= _ROOM + _AT_EDGES * suspects.among:
            yield Cause(worst, Effect.WARNS, FILTER_CAUSE)
            return
        yield Cause(modest, Effect.WARNS, FILTER_CAUSE)
        yield Cause(worst, Effect.FAILS, f"{FILTER_CAUSE}, though so many samples seldom lose so much")

    def _not_too_coarse(self, suspects: Suspects, allows: Array) -> Array:
        return np.asarray(np.minimum(allows, _COARSEST * np.maximum(suspects.magnitude, self._scale.median)))


def _within_sum(length: float, terms: str) -> str:
    return f"the error is within what Vulkan allows a sum of {f'{length:,.0f} ' * (length > 1)}{terms}"
