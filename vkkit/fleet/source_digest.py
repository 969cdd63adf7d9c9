"""Telling whether two machines ran the same shaders, wherever each keeps its files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from vkkit.ggml.checkout import Checkout, texts_of
from vkkit.model.chain import Chain, kernels_of
from vkkit.model.kernel import Kernel, state_of


def source_digest(arguments: Mapping[str, Any]) -> str:
    """Of the snapshots among a call's arguments. Settings are left out, as each device may have its own."""
    found: list[Any] = [
        _code_of(arguments.get("kernel")),
        *map(_code_of, arguments.get("kernels", {}).values()),
    ]
    if isinstance(ops := arguments.get("ops", {}), Checkout):
        found += sorted(texts_of(ops).values())
    else:
        found += [_code_of(ops[name][0]) for name in sorted(ops)]
    return hashlib.sha256(json.dumps(found).encode()).hexdigest()


def _code_of(given: object) -> list[list[str]]:
    states = map(state_of, kernels_of(given) if isinstance(given, Kernel | Chain) else [])
    return [[state.spirv.hex()] if state.spirv else sorted(state.texts.values()) for state in states]
