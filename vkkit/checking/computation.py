"""How a float value was computed, as far as that decides its rounding error.

Products, quotients and sums of one sign keep an error in proportion to the result. A sum of both signs can
cancel, and its error is then in proportion to its terms. So a value is described by the terms that were
added to make it, each a product of inputs, and by the inputs that could give them opposite signs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

ALWAYS = frozenset({"always"})  # in a set of bindings: whatever the inputs' signs are
NEVER: frozenset[str] = frozenset()
_MOST_TERMS, _MOST_FACTORS = 16, 6
OWN_ELEMENT = 1  # as `Factor.element` in what a shader stores: the load has the index of the store
_SENTINEL = 1e9  # a larger constant stands for infinity, as at the start of a maximum, and is no term

# The kinds of factor.
BUFFER = "buffer"  # an element of the binding "set.binding"
PUSHED = "pushed"  # the push constant "format:offset", with a format of the module `struct`
CALL = "call"  # a function whose result counts as 1: a built-in with an absolute error, or a sigmoid
UNKNOWN = "unknown"  # a value of unknown size, whose error is in proportion to it
HIDDEN = "hidden"  # a value of unknown size, which may have larger terms inside

# The traits of a computation, beside the names of the built-in functions that it calls.
ROUNDS = "rounds"  # it does arithmetic, and does not only move and compare values
SUMS = "sums"  # it carries a result around a loop, or combines those of several invocations
SPLIT = "split"  # the invocations of a workgroup or subgroup share the sum between them
HALF = "half"  # some of its arithmetic has 16 bits
AMPLIFIES = "amplifies"  # the error of a sum that can cancel goes into an exponent or a divisor
JUMPS = "jumps"  # it rounds an inexact value to a whole number
GATED = "gated"  # of an output: tanh() is a factor of one of its terms, and can cancel another, as in GELU
OPAQUE = "opaque"  # a part of it could not be followed


class Factor(NamedTuple):
    kind: str
    name: str
    element: int = 0  # equal for accesses that have the same index; 0 if that is not known
    power: float = 1


class Term(NamedTuple):
    """The magnitude `scale` times the product of the factors."""

    scale: float
    factors: tuple[Factor, ...] = ()
    summed: bool = False  # many of them are added up

    def has(self, *kinds: str) -> bool:
        return any(factor.kind in kinds for factor in self.factors)

    @property
    def summed_bindings(self) -> set[str]:
        """Those that the sum runs over. One that is read at the store's index only scales the total."""
        return {f.name for f in self.factors if self.summed and f.kind == BUFFER and f.element != OWN_ELEMENT}


class Computation(NamedTuple):
    terms: frozenset[Term]
    negative: frozenset[str]  # it can be negative if one of these bindings holds a negative value
    cancels: frozenset[str] = NEVER  # likewise, its error can be out of proportion to it
    traits: frozenset[str | int] = frozenset()  # a number is the id of an instruction in a loop

    def having(self, *traits: str | int) -> Computation:
        return self._replace(traits=self.traits.union(traits))


def single(factor: Factor, negative: frozenset[str] = ALWAYS) -> Computation:
    return Computation(frozenset({Term(1.0, (factor,))}), negative)


def constant(value: float) -> Computation:
    terms = {Term(abs(value))} if 0 < abs(value) < _SENTINEL else set()
    return Computation(frozenset(terms), ALWAYS if value < 0 else NEVER)


ANYTHING = single(Factor(HIDDEN, ""))._replace(cancels=ALWAYS).having(ROUNDS, OPAQUE)


def _few(terms: Iterable[Term]) -> frozenset[Term]:
    """The terms, with less said about them if they are too many to keep."""
    kept = frozenset(terms)
    if len(kept) > _MOST_TERMS:
        kept = frozenset(map(_at_any_element, kept))
    if len(kept) <= _MOST_TERMS and all(len(term.factors) <= _MOST_FACTORS for term in kept):
        return kept
    known = (term for term in kept if len(term.factors) <= _MOST_FACTORS and not term.has(UNKNOWN, HIDDEN))
    return ANYTHING.terms.union(sorted(known, reverse=True)[: _MOST_TERMS // 2])


def _at_any_element(term: Term) -> Term:
    return term._replace(factors=tuple(factor._replace(element=0) for factor in term.factors))


def either(first: Computation, *others: Computation) -> Computation:
    """A value that is one of these."""
    for other in others:
        if other is not first:
            first = Computation(
                _few(first.terms | other.terms),
                first.negative | other.negative,
                first.cancels | other.cancels,
                first.traits | other.traits,
            )
    return first


def added(*values: Computation) -> Computation:
    total = either(*values)
    if len(values) > 1 and any(term.has(UNKNOWN) for term in values[0].terms & values[1].terms):
        total = total._replace(terms=total.terms | ANYTHING.terms)  # two values that look like one
    return total._replace(cancels=total.cancels | total.negative).having(ROUNDS)


def negated(value: Computation) -> Computation:
    return value._replace(negative=ALWAYS)


def multiplied(left: Computation, right: Computation) -> Computation:
    products = (
        Term(a.scale * b.scale, tuple(sorted(a.factors + b.factors)), a.summed or b.summed)
        for a in left.terms
        for b in right.terms
    )
    return either(left, right)._replace(terms=_few(products)).having(ROUNDS)


def moved(value: Computation) -> Computation:
    """The value as another invocation gets it, through shared memory or a subgroup operation."""
    value = value._replace(terms=frozenset(map(_at_any_element, value.terms)))
    return value.having(SPLIT) if SUMS in value.traits else value


def summed(value: Computation) -> Computation:
    """The sum of many such values."""
    terms = frozenset(_at_any_element(term)._replace(summed=True) for term in value.terms)
    return added(value._replace(terms=terms)).having(SUMS)


def relative_to_itself(value: Computation, name: str, negative: frozenset[str]) -> Computation:
    """A function of the value, such as exp(), whose error is in proportion to its own result."""
    result = single(Factor(UNKNOWN, name), negative)._replace(traits=value.traits).having(ROUNDS)
    return result.having(AMPLIFIES) if value.cancels else result


def raised(value: Computation, power: float, name: str) -> Computation:
    """The value to a power. `name` tells the result from other values of unknown size."""
    term, *others = value.terms or ANYTHING.terms
    if not others and term.scale > 1e-300 and not term.summed and all(f.kind == PUSHED for f in term.factors):
        factors = tuple(factor._replace(power=factor.power * power) for factor in term.factors)
        return value._replace(terms=frozenset({Term(math.pow(term.scale, power), factors)})).having(ROUNDS)
    result = relative_to_itself(value, name, value.negative if power == -1 else NEVER)
    if power == -1 and _is_one_plus_a_power(value):
        return result._replace(terms=single(Factor(CALL, "sigmoid")).terms)
    return (
        result._replace(terms=ANYTHING.terms, cancels=value.cancels)
        if power > 0 and value.cancels
        else result
    )


def _is_one_plus_a_power(value: Computation) -> bool:
    others = value.terms - {Term(1.0)}
    powers = all(not term.summed and [factor.kind for factor in term.factors] == [UNKNOWN] for term in others)
    return len(others) == 1 < len(value.terms) and powers and not value.negative and "exp" in value.traits


def called(value: Computation, function: str) -> Computation:
    """The result of a built-in function that has an absolute error."""
    terms = {Term(1.0, (Factor(CALL, function),)), *(ANYTHING.terms if value.cancels else ())}
    return Computation(frozenset(terms), ALWAYS, ALWAYS, value.traits).having(ROUNDS, function)
