"""Adapting preprocessed GLSL to naga's front end, which knows less of the language than glslang."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from vkkit.errors import UnsupportedError

_CONSTANT = re.compile(r"layout\s*\(\s*constant_id\s*=\s*(\d+)\s*\)\s*const\s+(\w+)\s+(\w+)\s*=([^;]*);")


def for_naga_front_end(text: str, constants: Mapping[int, Any]) -> str:
    """Write the specialization constants into the text, and drop what only glslang understands."""

    def constant(found: re.Match[str]) -> str:
        number, kind, name, default = found.groups()
        value = str(constants[int(number)]).lower() if int(number) in constants else default
        return f"const {kind} {name} = {kind}({value});"

    text = re.sub(r"^[ \t]*#\s*(line\b|extension\s+GL_GOOGLE).*$", "", text, flags=re.MULTILINE)
    text = _CONSTANT.sub(constant, re.sub(r"\bwriteonly\b", "", text))
    text = re.sub(r"\b(local_size_[xyz])_id\s*=\s*(\d+)", lambda m: f"{m[1]} = {constants[int(m[2])]}", text)
    if re.search(r"\b(constant|local_size_[xyz])_id\b", text):
        raise UnsupportedError(
            'with compiler="naga", the id of a specialization constant must be a plain number'
        )
    # wgpu takes text with one of WGSL's stage attributes for WGSL, and other text only if it starts so.
    return re.sub(r"\A\s*#\s*version\s+", "#version ", text)
