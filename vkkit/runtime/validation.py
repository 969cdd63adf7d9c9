"""Reading the Khronos validation layer's messages."""

from __future__ import annotations

import re
from collections.abc import Iterable

from vkkit.runtime.observation import Fault, Site

_PLACE = re.compile(r"Shader validation error occurred at (.+?):(\d+)")
_RULE = re.compile(r"VUID-[\w-]+")
_INVOCATION = re.compile(r"Global invocation ID[^\n]*")


def layer_faults(messages: Iterable[str]) -> list[Fault]:
    """One fault for each rule and line, without the handles and the quotation from the specification."""
    found: dict[object, Fault] = {}
    for text in messages:
        place, rule = _PLACE.search(text), _RULE.findall(text)[-1:]
        site = Site(place[1], int(place[2])) if place else Site()
        problem = text.partition("\nStage = ")[0].partition("\nThe Vulkan spec states")[0]
        parts = [" ".join(problem.split()).rstrip("."), *_INVOCATION.findall(text), *rule]
        found.setdefault((*rule, site), Fault("validation", ". ".join(parts), site, None))
    return list(found.values())
