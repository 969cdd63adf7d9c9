"""From the Khronos validation layer's messages to findings."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from vkkit.checking.finding import Finding
from vkkit.runtime.device import Device

_PLACE = re.compile(r"Shader validation error occurred at (.+?):(\d+)")
_RULE = re.compile(r"VUID-[\w-]+")
_INVOCATION = re.compile(r"Global invocation ID[^\n]*")


def without_access_checks(layer: Device) -> Device:
    """The layer checking the module and the calls, with nothing added to the shader."""
    return layer._sibling(replace(layer._settings, layer="calls"), layer._subgroup_size)


def validation_findings(messages: Iterable[str]) -> list[Finding]:
    """One for each rule and line, without the handles and the quotation from the specification."""
    found: dict[object, Finding] = {}
    for text in messages:
        place, rules = _PLACE.search(text), _RULE.findall(text)
        file, line = (place[1], int(place[2])) if place else (None, None)
        told = text.partition("\nStage = ")[0].partition("\nThe Vulkan spec states")[0]
        parts = [" ".join(told.split()).rstrip("."), *_INVOCATION.findall(text), *rules[-1:]]
        message = (f"line {line}: " if line else "") + ". ".join(parts)
        found.setdefault((*rules[-1:], file, line), Finding("validation", message, line, file=file))
    return list(found.values())
