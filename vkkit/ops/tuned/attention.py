"""flash_attention, with the keys split among workgroups: in f32 for a few queries, on matrices for many.

A value in the case, named as a setting is but in lower case, wins over that setting's default.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from vkkit.model.chain import Chain
from vkkit.model.kernel import Kernel
from vkkit.ops.attending import FEW_QUERIES
from vkkit.ops.families import Sizes
from vkkit.ops.layouts import PADDED
from vkkit.ops.op import Op
from vkkit.ops.requirements import DeviceRequirements, require_met
from vkkit.ops.shader import (
    LOCAL_SIZE,
    in_whole_subgroups,
    library_kernel,
    rows_of,
    shape_of,
    subgroup_size,
    with_optional,
)
from vkkit.ops.tuned.form import guarded, in_aligned_rows, narrowed, need, need_rows, tuned_op
from vkkit.runtime.description import MatrixShape
from vkkit.tensor.tensor import empty

_REQUIRES = DeviceRequirements(
    exact=True,
    features=("computeFullSubgroups", "VK_SUBGROUP_FEATURE_SHUFFLE_BIT", "VK_SUBGROUP_FEATURE_VOTE_BIT"),
)
_MANY_REQUIRE = DeviceRequirements(
    features=("cooperativeMatrix", "shaderFloat16"),
    matrix_shapes=tuple(MatrixShape(side, side, side, "f16", "f32") for side in (8, 16)),
)
_SIZES = (32, 64, 128, 256)
_LARGEST_GROUP = 8
_MERGED_AT_ONCE = 4


def _check_case(a: Any) -> None:
    need(a.k.dtype == a.v.dtype == "f16", "k and v to be f16")
    need(a.k.shape[-1] == a.v.shape[-1] in _SIZES, f"k and v to have one size, among {_SIZES}")
    need_rows(a, "q", 1)
    for name in "kv":
        need_rows(a, name, 16)
    if not _many(a):
        need(_group(a) <= _LARGEST_GROUP, f"at most {_LARGEST_GROUP} heads for each key head")
        return
    need(getattr(a, "f16_operands", True), f"at most {FEW_QUERIES} queries, unless it may round them to f16")
    need(not hasattr(a, "mask") or a.mask.dtype != "bf16", "a mask in f16 or f32")
    require_met(_MANY_REQUIRE, a.device, "the tuned shader")
    side = _side(a)
    need(
        MatrixShape(side, side, side, "f16", "f16") in a.device.matrix_shapes, "matrices that sum in f16 too"
    )
    need(_shared_bytes(a, _keys(a)) <= a.device.limits.shared_bytes, "more shared memory for this size")


def _many(a: Any) -> bool:
    return hasattr(a, "q") and a.q.shape[-2] > FEW_QUERIES


def _size(a: Any) -> int:
    return int(a.k.shape[-1])


def _group(a: Any) -> int:
    return int(a.q.shape[-3] // a.k.shape[-3])


def _lanes(a: Any) -> int:
    return min(subgroup_size(a), _size(a) // 8, int(getattr(a, "lanes", 32)))


def _at_once(a: Any) -> int:
    return min(_lanes(a), int(getattr(a, "at_once", 4)))


def _joined(a: Any) -> int:
    """The most heads whose sums, from all teams, fit shared memory together."""
    most = a.device.limits.shared_bytes // (_local_size(a) // _lanes(a) * (4 * _size(a) + 8))
    return max(count for count in range(1, max(most, 1) + 1) if _group(a) % count == 0)


def _side(a: Any) -> int:
    return max(shape.m for shape in _MANY_REQUIRE.matrix_shapes if shape in a.device.matrix_shapes)


def _subgroups(a: Any) -> int:
    return int(getattr(a, "subgroups", 8))


def _shared_bytes(a: Any, keys: int) -> int:
    return 16 * (2 * keys * (_size(a) // 8 + 1) + _subgroups(a) * _side(a) * (_side(a) // 4 + 1) + 1)


def _keys(a: Any) -> int:
    """The keys in one step of a workgroup."""
    if not _many(a):
        return _local_size(a) // _lanes(a) * _at_once(a)
    # A CPU driver compiles long steps very slowly.
    long = a.device.kind != "cpu" and _shared_bytes(a, 4 * _side(a)) <= a.device.limits.shared_bytes
    return int(getattr(a, "step", (4 if long else 2) * _side(a)))


def _local_size(a: Any) -> int:
    return _subgroups(a) * subgroup_size(a) if _many(a) else int(getattr(a, "threads", LOCAL_SIZE))


def _tasks(a: Any) -> int:
    """The workgroups that each part of the keys gets."""
    _, queries, heads, batches = shape_of(a.q)
    units = math.ceil(math.ceil(queries / _side(a)) * _group(a) / _subgroups(a)) if _many(a) else queries
    return units * heads // _group(a) * batches


def _keys_per_part(a: Any) -> int:
    """By default, such that the workgroups about fill a large GPU."""
    parts = max(1, int(getattr(a, "workgroups", 132 if _many(a) else 264)) // _tasks(a))
    return math.ceil(int(a.k.shape[-2]) / parts / _keys(a)) * _keys(a)


def _parts(a: Any) -> int:
    return math.ceil(int(a.k.shape[-2]) / _keys_per_part(a))


def _finishes(a: Any) -> bool:
    """Whether the first step writes dst, so that the second has nothing to do."""
    return _many(a) and _parts(a) == 1 and not hasattr(a, "sinks")


def _slots(a: Any) -> int:
    return 1 if _finishes(a) else rows_of(a.dst) * _parts(a)


def _mask_repeats(a: Any) -> bool:
    axes = zip(shape_of(getattr(a, "mask", a.q))[2:], shape_of(a.q)[2:], strict=True)
    return any(1 < count < wanted for count, wanted in axes)


def _has_neat_mask(a: Any) -> bool:
    """Whether the mask has a row for each query, and aligned rows that are long enough for wide loads."""
    if not hasattr(a, "mask"):
        return False
    columns, rows, *_ = shape_of(a.mask)
    return rows > 1 and columns >= 16 and in_aligned_rows(a.mask, 16)


def _only(many: bool, settings: Mapping[str, Callable[[Any], int]]) -> dict[str, Callable[[Any], int]]:
    """Settings that just one of the two designs reads. For the other they are 0."""

    def value(name: str, a: Any) -> int:
        return settings[name](a) if _many(a) == many else 0

    return {name: partial(value, name) for name in settings}


def _attending() -> Kernel:
    few = {"LANES": _lanes, "AT_ONCE": _at_once, "JOINED": _joined}
    many: dict[str, Callable[[Any], int]] = {
        "SIDE": _side,
        "KEYS": _keys,
        "SUBGROUPS": _subgroups,
        "RAGGED": lambda a: bool(a.q.shape[-2] % _side(a) or a.k.shape[-2] % _keys(a)),
        "NEAT_MASK": _has_neat_mask,
        "NEAT_DST": lambda a: in_aligned_rows(a.dst, 16),
        "FINISHES": _finishes,
    }
    both = {
        0: _local_size,
        "GROUP": _group,
        "SIZE": _size,
        "CAPPED": lambda a: bool(a.softcap),
        "SLOPED": lambda a: bool(a.max_bias),
        "REPEATS": _mask_repeats,
    }
    kernel = library_kernel(
        "tuned/flash_attention",
        views="q k v mask dst",
        shapes="q k mask",
        types="q mask dst",
        workgroups=lambda a: _tasks(a) * _parts(a),
        constants={**both, **_only(False, few), **_only(True, many)},
    ).bind(parts=_parts, keys_per_part=_keys_per_part)
    defines = {
        "MANY_QUERIES": lambda a: int(_many(a)),
        "DST_IS_F32": lambda a: int(not hasattr(a, "dst") or a.dst.dtype == "f32"),
    }
    kernel = with_optional(kernel.replace(defines=defines), mask="MASKED")
    return guarded(in_whole_subgroups(kernel), _REQUIRES, _check_case)


def _sharers(a: Any) -> int:
    wanted = 1 << (math.ceil(_parts(a) / _MERGED_AT_ONCE) - 1).bit_length()
    return min(wanted, max(1, subgroup_size(a) // 2))


def _merging() -> Kernel:
    kernel = library_kernel(
        "tuned/flash_attention_merge",
        views="sinks dst",
        shapes="dst",
        workgroups=lambda a: 0 if _finishes(a) else math.ceil(a.dst.size / 4 * a.SHARERS / a.local_size[0]),
        constants={"SHARERS": _sharers, "AT_ONCE": _MERGED_AT_ONCE},
    )
    return with_optional(in_whole_subgroups(kernel), sinks="SINKS").bind(parts=_parts)


def flash_attention(plain: Op) -> Op:
    scratch = {
        "part_values": lambda a: empty(_slots(a) * _size(a)),
        "part_totals": lambda a: empty((_slots(a), 2)),
    }
    family = narrowed(
        plain.family,
        {},
        size=[64, 128, 32],
        queries=(1, 40),
        v_share=[1.0],
        dtype=["f16"],
        v_dtype=["same"],
        layout=["dense", PADDED],
        precise=[False],
        workgroups=[264, 1],
    )
    probe = {"size": 32, "keys": 300, "queries": 2, "key_heads": 2, "group": 3, "q_dtype": "f32"}
    token: Sizes = {"size": 128, "queries": 1, "group": 4}
    prompt: Sizes = {"size": 32, "key_heads": 2, "group": 3, "masking": "causal"}
    edges = [
        {**token, "keys": 2049, "key_heads": 2, "workgroups": 8},
        {**prompt, "queries": 32, "keys": 128, "workgroups": 1},
        {**prompt, "queries": 21, "keys": 75, "workgroups": 1, "masking": "scattered", "q_dtype": "f16"},
        {**prompt, "queries": 21, "keys": 200, "with_sinks": True, "softcap": 30.0, "max_bias": 8.0},
    ]
    large = [{**token, "keys": 8192, "key_heads": 8, "queries": queries} for queries in (1, 64)]
    chain = Chain({"attend": _attending(), "merge": _merging()}, scratch)
    return tuned_op(plain, chain, _REQUIRES, family, probe, edges, large)
