"""Making a replacement hold only where some of a dispatch's values are known ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vkkit.patching.expressions import VARIABLES, Expression, Given, evaluate
from vkkit.patching.replacement import Replacement

_NOTHING = Given(b"", None, {}, 0)


def _folded(expression: Expression, known: Mapping[Expression, Any]) -> Expression:
    if not isinstance(expression, tuple):
        return expression
    name, *operands = expression
    if name in VARIABLES:
        return known.get(expression, expression)
    simpler = (name, *(_folded(operand, known) for operand in operands))
    if any(isinstance(operand, tuple) for operand in simpler):
        return simpler
    value = evaluate(simpler, _NOTHING)
    return int(value) if isinstance(value, bool) else value


def narrowed(replacement: Replacement, known: Mapping[Expression, Any]) -> Replacement:
    """`known` has the value of each such variable. The rules are worked out as far as those allow."""
    equalities, rules = tuple(("eq", variable, value) for variable, value in known.items()), []
    for rule in replacement.rules:
        try:
            conditions = [_folded(condition, known) for condition in rule.conditions]
            constants = tuple((number, _folded(value, known)) for number, value in rule.constants)
            groups = tuple(_folded(count, known) for count in rule.groups)
        except ArithmeticError:
            continue
        if all(conditions):
            still_open = (condition for condition in conditions if isinstance(condition, tuple))
            rules.append(
                replace(rule, conditions=(*equalities, *still_open), constants=constants, groups=groups)
            )
    modules = {rule.module: replacement.modules[rule.module] for rule in rules}
    return replace(replacement, rules=tuple(rules), modules=modules)
