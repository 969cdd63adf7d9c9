"""flash_attention for a few queries, with the keys split among workgroups."""

from __future__ import annotations

import math
from typing import Any

from vkkit.model.chain import Chain
from vkkit.ops.families import Sizes
from vkkit.ops.layouts import PADDED
from vkkit.ops.op import Op
from vkkit.ops.requirements import DeviceRequirements
from vkkit.ops.shader import (
    LOCAL_SIZE,
    in_whole_subgroups,
    library_kernel,
    rows_of,
    subgroup_size,
    with_optional,
)
from vkkit.ops.tuned.form import guarded, narrowed, need, need_rows, tuned_op
from vkkit.tensor.tensor import empty

_REQUIRES = DeviceRequirements(
    exact=True, features=("computeFullSubgroups", "VK_SUBGROUP_FEATURE_SHUFFLE_BIT")
)
_SIZES = (32, 64, 128, 256)
_MOST_QUERIES = _LARGEST_GROUP = 8
_AT_ONCE = 4
_WORKGROUPS = 512  # to aim for: about four for each core of a large GPU


def _check_case(a: Any) -> None:
    need(a.k.dtype == a.v.dtype == "f16", "k and v to be f16")
    need(a.k.shape[-1] == a.v.shape[-1] in _SIZES, f"k and v to have one size, among {_SIZES}")
    need(a.q.size > 0 and a.q.shape[-2] <= _MOST_QUERIES, f"from 1 to {_MOST_QUERIES} queries")
    need(_group(a) <= _LARGEST_GROUP, f"at most {_LARGEST_GROUP} heads for each key head")
    for name in "kv":
        need_rows(a, name, 16)


def _group(a: Any) -> int:
    return int(a.q.shape[-3] // a.k.shape[-3])


def _lanes(a: Any) -> int:
    return min(subgroup_size(a), int(a.k.shape[-1]) // 8)


def _tasks(a: Any) -> int:
    """The workgroups that each part of the keys gets."""
    return rows_of(a.q) // _group(a)


def _keys_per_part(a: Any) -> int:
    step = LOCAL_SIZE // _lanes(a) * _AT_ONCE
    wanted = max(1, int(getattr(a, "workgroups", _WORKGROUPS)) // _tasks(a))
    return math.ceil(int(a.k.shape[-2]) / wanted / step) * step


def _parts(a: Any) -> int:
    return math.ceil(int(a.k.shape[-2]) / _keys_per_part(a))


def flash_attention(plain: Op) -> Op:
    constants = {
        "GROUP": _group,
        "LANES": _lanes,
        "QUADS": lambda a: a.k.shape[-1] // (4 * a.LANES),
        "AT_ONCE": _AT_ONCE,
    }
    attend = library_kernel(
        "tuned/flash_attention",
        views="q k v mask",
        shapes="q k mask",
        types="q mask",
        workgroups=lambda a: _tasks(a) * _parts(a),
        constants=constants,
    ).bind(parts=_parts, keys_per_part=_keys_per_part)
    merge = library_kernel("tuned/flash_attention_merge", views="sinks dst", shapes="dst").bind(parts=_parts)
    steps = {
        "attend": guarded(in_whole_subgroups(with_optional(attend, mask="MASKED")), _REQUIRES, _check_case),
        "merge": with_optional(merge, sinks="SINKS"),
    }
    scratch = {
        "part_values": lambda a: empty(a.dst.size * _parts(a)),
        "part_totals": lambda a: empty((rows_of(a.dst) * _parts(a), 2)),
    }
    family = narrowed(
        plain.family,
        {},
        size=[64, 128, 32],
        v_share=[1.0],
        dtype=["f16"],
        v_dtype=["same"],
        layout=["dense", PADDED],
        workgroups=[_WORKGROUPS, 1],
    )
    probe = {"size": 32, "keys": 300, "queries": 2, "key_heads": 2, "group": 3, "q_dtype": "f32"}
    token: Sizes = {"size": 128, "queries": 1, "group": 4}
    edges = [{**token, "keys": 2049, "key_heads": 2, "workgroups": 8}]
    large = [{**token, "keys": 8192, "key_heads": 8}]
    return tuned_op(plain, Chain(steps, scratch), _REQUIRES, family, probe, edges, large)
