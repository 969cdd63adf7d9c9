"""Quick look-up of C types in cffi, on which both real back ends stand.

For each new spelling of a type, cffi hands pycparser every typedef that it knows once more. That takes
30 to 50 ms with Vulkan's or WebGPU's header, and a worker spells dozens of types as it starts.
"""

from __future__ import annotations

import re
from typing import Any


def shorten_lookups(ffi: Any) -> None:
    """Show the parser only the typedefs that a spelling mentions. cffi holds its lock meanwhile."""
    parser = ffi._parser
    parse = parser.parse_type

    def look_up(spelling: str) -> Any:
        known = parser._declarations
        mentioned = {f"typedef {word}" for word in re.findall(r"\w+", spelling)}
        parser._declarations = {
            key: entry for key, entry in known.items() if key in mentioned or not key.startswith("typedef ")
        }
        try:
            return parse(spelling)
        finally:
            parser._declarations = known

    parser.parse_type = look_up
