"""Which of ggml's variants are ops: the table from a name to the function that makes its op."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from vkkit.ggml.host import Host
from vkkit.ggml.hosts import (
    attention,
    convolution,
    elementwise,
    gates,
    kv_cache,
    mask_summary,
    mat_mul,
    mat_vec,
    rearranging,
    recurrent,
    rms_norm,
    routing,
    rows,
    signals,
    sorting,
    weights,
)
from vkkit.ggml.op import GgmlOp

_MODULES = (
    attention,
    convolution,
    elementwise,
    gates,
    kv_cache,
    mask_summary,
    mat_mul,
    mat_vec,
    rearranging,
    recurrent,
    rms_norm,
    routing,
    rows,
    signals,
    sorting,
    weights,
)
_RECIPES = {re.compile(pattern): recipe for module in _MODULES for pattern, recipe in module.RECIPES.items()}


def recipe_for(name: str) -> Callable[[Host], GgmlOp] | None:
    """The function that makes an op of this variant, if vkkit has one."""
    for pattern, recipe in _RECIPES.items():
        if match := pattern.fullmatch(name):
            return partial(recipe, **match.groupdict())
    return None
