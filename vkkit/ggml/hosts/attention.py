"""flash_attn: scalar, with integer products (_int8), and with cooperative matrices (_cm1 and _cm2).

An op is a chain, as on ggml's host. A large mask is first summarised by tile, and if the keys are split among
workgroups, a last step merges their results. A step that a case does not need has no workgroups.

The tables of tile sizes are ggml's, from ggml-vulkan.cpp: copyright The ggml authors, under the MIT licence.
See NOTICE.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

from vkkit import ops
from vkkit.errors import NotFoundError, UnsupportedError, UsageError
from vkkit.ggml import push
from vkkit.ggml.host import Host, Needs
from vkkit.ggml.hosts.mask_summary import TILES_IN_A_WORD, mask_shape, summarising
from vkkit.ggml.op import GgmlOp, Recipe, ggml_op
from vkkit.ggml.products import F16_ROUNDING
from vkkit.model.case import Case
from vkkit.model.chain import Chain
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.attending import F32, Coarseness, attended
from vkkit.ops.families import Sizes
from vkkit.ops.layouts import arranged, whole_blocks
from vkkit.ops.library.flash_attention import BATCHES, MASK_SHAPES, MASKINGS, draw_mask
from vkkit.ops.op import problem_maker
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.shader import optional, rows_of, shape_of
from vkkit.tensor.tensor import Empty, Shape, Tensor, base_of, byte_span, empty
from vkkit.tensor.types import tensor_type

# The types of keys and values, each with its number in ggml.
_TYPE_NUMBERS = {"f16": 1, "f32": 0, "q8_0": 8, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7}
_LATER_TYPES = {"iq4_nl": 20, "bf16": 30}
_INPUTS = "q", "k", "v", "mask"
_UNKNOWN_CORES = 16  # what ggml takes for a device that does not tell
_MOST_GROUPED_QUERIES = 8
_BF16_ROUNDING = 2.0**-8
_SUMMARISED, _MASKED, _CAPPED = 1, 2, 4  # the bits of the constant Flags
_Tile = dict[str, int]  # specialization constants by name


def _scalar_tile(host: Host, a: Any, rows: int) -> _Tile:
    (k_size, keys, *_), v_size = shape_of(a.k), a.v.shape[-1]
    intel, rdna = host.made_by("Intel"), host.made_by("AMD", "RADV") and not host.is_gcn
    width = 32 if intel or (rdna and rows < 4) else host.device.subgroup_size
    longest_unsplit = 128 if rdna and host.device.kind != "integrated" and rows > 8 else 64
    row_split = 1 if rows < 4 or k_size <= longest_unsplit else 4
    narrow = width > 32 and (rows < 4 or k_size < (128 if row_split == 1 else 64))
    odd_eights = (k_size | v_size) & 8
    most = (4 if row_split == 1 else 8) * (1 if odd_eights or keys < 1024 or intel else 2)
    unused_kib = 0  # of shared memory, which keeps AMD's GPUs from running too many subgroups at once
    if host.device.limits.shared_bytes == 65_536:
        if rdna and rows >= 64 and k_size <= 128:
            unused_kib = 26 if k_size <= 64 else 30
        elif host.is_gcn and rows <= 8 and k_size >= 256:
            unused_kib = 14 if rows < 4 else 26
    return {
        "WorkGroupSize": width * (2 if narrow else 4),
        "Br": min(1 << (max(rows, 1) - 1).bit_length(), most),
        "Bc": 64 if rows == 1 or odd_eights else 32,
        "row_split": row_split,
        "SubGroupSize": 0 if intel else width,
        "LIMIT_OCCUPANCY_SHMEM": unused_kib * 1024 // 16,
        **_shared_by_subgroup_forms(host, a, width),
    }


def _early_tile(host: Host, a: Any, rows: int) -> _Tile:
    """Until February 2026, the scalar and _cm1 forms had 128 invocations on every device."""
    v_size, odd_eights = a.v.shape[-1], (a.k.shape[-1] | a.v.shape[-1]) & 8
    cooperative = host.name.endswith("_cm1")
    return {
        "WorkGroupSize": 128,
        "Br": 16 if cooperative else 1 if rows == 1 else 2 if v_size >= 192 else 4 if odd_eights else 8,
        "Bc": 64 if cooperative or rows == 1 or odd_eights else 32,
        **_shared_by_subgroup_forms(host, a, host.device.subgroup_size),
    }


def _shared_by_subgroup_forms(host: Host, a: Any, width: int) -> _Tile:
    k_size, v_size = a.k.shape[-1], a.v.shape[-1]
    lowest_bit = (k_size | v_size) & -(k_size | v_size)
    staged = host.made_by("NVIDIA") and max(k_size, v_size) < 256
    return {"D_split": min(width, 8, lowest_bit // 4), "SHMEM_STAGING": int(staged)}


def _cm1_tile(host: Host, a: Any, rows: int) -> _Tile:
    width = host.device.subgroup_size
    tile = {"WorkGroupSize": 4 * width, "Br": 16, "Bc": 64, "row_split": 4, "SubGroupSize": width}
    return tile | _shared_by_subgroup_forms(host, a, width)


def _cm2_tile(host: Host, a: Any, rows: int) -> _Tile:
    k_size, v_size, few = a.k.shape[-1], a.v.shape[-1], rows < 32
    heavy = a.k.dtype.quantized or a.v.dtype.quantized or max(k_size, v_size) >= 256
    return {
        "WorkGroupSize": 256 if few and (k_size | v_size) % 32 == 0 else 128,
        "Br": 32 if few or max(k_size, v_size) >= 512 else 64,
        "Bc": 32 if few or heavy else 64,
        "SubGroupSize": host.device.subgroup_size,
    }


@dataclass(frozen=True)
class _Division:
    """How the host divides one call."""

    tile: _Tile
    grouped: int  # the heads that are a tile's rows, or 1 if queries are
    rows: int  # heads or queries, accordingly
    grid: tuple[int, int, int]  # with x counting the parts too
    parts: int  # into which the keys are split
    keys_per_part: int
    summarised: bool  # whether the mask is


def _reads_summary(host: Host) -> bool:
    return any("data_mask_opt" in binding.names for binding in host.interface.bindings)


def _plan(
    host: Host, tile_for: Callable[[Host, Any, int], _Tile], batches_of_queries: bool, a: Any
) -> _Division:
    """Without `batches_of_queries`, as before 2026, only a lone query is grouped or has its keys split."""
    (k_size, queries, heads, batches), (_, keys, key_heads, _) = shape_of(a.q), shape_of(a.k)
    mask_columns, mask_rows, mask_heads, _ = mask_shape(a)
    if (k_size | a.v.shape[-1]) % 8 or not a.q.size * a.v.size:
        raise UsageError(f"{host.name} needs heads whose sizes are multiples of 8, and no empty tensor")
    if hasattr(a, "mask") and mask_rows < queries:
        raise UsageError(f"{host.name} needs a row of the mask {a.mask.shape} for each of {queries} queries")

    grouped, most_grouped = heads // key_heads, min(tile_for(host, a, 512)["Br"], 32)
    if (
        queries > (_MOST_GROUPED_QUERIES if batches_of_queries else 1)
        or grouped > most_grouped
        or mask_heads > 1
    ):
        grouped = 1
    rows = grouped if grouped > 1 else queries
    tile = tile_for(host, a, rows)
    across = queries if grouped > 1 else math.ceil(rows / tile["Br"])

    # The keys are split until each core has two workgroups.
    wanted = 2 * getattr(a, "cores", _UNKNOWN_CORES) // (across * (heads // grouped) * batches)
    per_part = keys
    if wanted > 1 and (grouped == 1 or queries <= tile["Br"]) and (batches_of_queries or queries == 1):
        per_part = math.ceil(max(1, keys // wanted) / tile["Bc"]) * tile["Bc"]
    parts = math.ceil(keys / per_part)

    large = mask_rows >= 32 and mask_rows * mask_columns > 32_768 and keys >= TILES_IN_A_WORD * tile["Bc"]
    large = large and _reads_summary(host)
    summarised = large and (not host.is_gcn or max(k_size, a.v.shape[-1]) > 256)
    grid = across * parts, heads // grouped, batches
    return _Division(tile, grouped, rows, grid, parts, per_part, summarised)


def _row_stride(name: str, a: Any) -> int:
    """In blocks. Keys and values of f32 count as blocks of four."""
    tensor = getattr(a, name)
    return push.strides_of(tensor)[1] // (4 if name != "q" and tensor.dtype == "f32" else 1)


def _byte_stride(name: str, axis: int, a: Any) -> int:
    tensor = getattr(a, name)
    return int(push.strides_of(tensor)[axis] * tensor.dtype.block_bytes)


def _extent(name: str, axis: int, a: Any) -> int:
    return (mask_shape(a) if name == "mask" else shape_of(getattr(a, name)))[axis]


def _series(a: Any) -> int:
    """The heads whose ALiBi slopes are one geometric series."""
    return 1 << _extent("q", 2, a).bit_length() - 1


# ggml's result has the heads inside the queries.
_RESULT_MEMBERS = {f"ne{number}": partial(_extent, "q", axis) for number, axis in enumerate((2, 1, 3), 1)}


def _constants(plan: _Division, whole_tiles_of: int, a: Any) -> dict[str, int]:
    sizes = {"HSK": a.k.shape[-1], "HSV": a.v.shape[-1]}
    ragged = (
        a.k.shape[-2] % plan.tile["Bc"]
        or any(_row_stride(name, a) % 8 for name in "qkv")
        or any(size % whole_tiles_of for size in sizes.values())
    )
    flags = _SUMMARISED * plan.summarised | _MASKED * hasattr(a, "mask") | _CAPPED * bool(a.softcap)
    constants = {**plan.tile, **sizes, "Clamp": int(bool(ragged)), "Flags": flags}
    for name, dtype in ("K", a.k.dtype), ("V", a.v.dtype):
        constants[f"FaType{name}"] = (_TYPE_NUMBERS | _LATER_TYPES).get(dtype, 0)
        constants[f"FaBlockBytes{name}"] = 16 if dtype == "f32" else dtype.block_bytes
    return constants


def _key_types(host: Host, only: str | None, path: str | None, integer: bool) -> list[str]:
    """Those that the host gives this variant. Until May 2026, each type had a variant of its own."""
    if only:
        return [only]
    later = ["iq4_nl"] * (not integer and host.mentions("FA_TYPE_IQ4_NL"))
    later += ["bf16"] * (not integer and path == "_fp32" and host.mentions("FA_TYPE_BF16"))
    return [*list(_TYPE_NUMBERS)[2 if integer else 0 :], *later]


def _value_types(key_types: Sequence[str], keys: str) -> list[str]:
    mixed = len(key_types) > 1 and keys != "bf16"
    return [dtype for dtype in ("f16", "f32", *key_types) if dtype != "bf16"] if mixed else [keys]


def _attending(
    host: Host, plan: Callable[[Any], _Division], path: str | None, types: Sequence[str]
) -> Kernel:
    def constant(name: str, a: Any) -> int:
        return _constants(plan(a), 16 if path == "_cm2" else 8, a).get(name, 0)

    def groups(a: Any) -> tuple[int, int, int]:
        for name in "kv":
            Needs(getattr(a, name).dtype, "rows").require(name, getattr(a, name), host.name)
        if a.k.dtype not in types or a.v.dtype not in _value_types(types, a.k.dtype):
            raise UsageError(
                f"{host.name} cannot take {a.k.dtype} keys with {a.v.dtype} values. "
                f"Its keys may be {', '.join(types)}"
            )
        if a.dst.strides != _heads_inside(a.dst.shape).strides:
            raise UsageError(f"{host.name} lays out dst by itself, with the heads inside the queries")
        return plan(a).grid

    mask_bit = 0 if host.declares("Flags") else 1 << 16
    subgroups: dict[str, Any] = {}
    if not host.declares("SubGroupSize"):
        subgroups = host.whole_subgroups if path == "_cm1" else {}
    elif path != "_cm2" and (path == "_cm1" or not host.made_by("Intel")):
        sizes = host.device.subgroup_sizes
        subgroups["full_subgroups"] = True
        subgroups["subgroup_size"] = lambda a: (
            width if (width := plan(a).tile["SubGroupSize"]) in sizes else None
        )
    return host.dispatch(
        buffers={
            **{f"data_{name[0]}": optional(name + "_bytes" * (path == "_cm2")) for name in _INPUTS},
            "data_s": optional("sinks"),
            "data_o": lambda a: a.parts if plan(a).parts > 1 else a.dst,
            "data_mask_opt": lambda a: a.mask_summary if plan(a).summarised else None,
        },
        push={
            "N": lambda a: plan(a).rows,
            "KV": partial(_extent, "k", 1),
            **_RESULT_MEMBERS,
            **{f"ne{name}{axis}": partial(_extent, name, axis) for name in "qkv" for axis in (2, 3)},
            **{f"nem{axis}": partial(_extent, "mask", axis) for axis in (1, 2, 3)},
            **{f"nb{i}1": partial(_row_stride, name) for i, name in enumerate("qkv")},
            **{f"nb{i}{n}": partial(_byte_stride, name, n) for i, name in enumerate("qkv") for n in (2, 3)},
            "scale": lambda a: a.scale / (a.softcap or 1),
            "max_bias": "max_bias",
            "logit_softcap": "softcap",
            "mask_n_head_log2": lambda a: (
                hasattr(a, "sinks") << 24 | mask_bit * hasattr(a, "mask") | _series(a)
            ),
            "m0": lambda a: 2 ** (-a.max_bias / _series(a)),
            "m1": lambda a: 2 ** (-a.max_bias / 2 / _series(a)),
            "gqa_ratio": lambda a: plan(a).grouped,
            "split_kv": lambda a: plan(a).keys_per_part,
            "k_num": lambda a: plan(a).parts,
        },
        tensors={
            "q": Needs("f32", "rows"),
            "mask": Needs("f16"),
            "sinks": Needs("f32"),
            "dst": Needs("f32", "rows"),
        },
        groups=groups,
        constants={one.name: partial(constant, one.name) for one in host.interface.constants if one.name},
        robust=False,
        **subgroups,
    )


def _summary_shape(plan: Callable[[Any], _Division], a: Any) -> Shape:
    """The words of the mask's summary, with the fastest axis first. It is empty if there is none."""
    (columns, rows, *batches), chosen = mask_shape(a), plan(a)
    words = math.ceil(columns / (TILES_IN_A_WORD * chosen.tile["Bc"])) * chosen.summarised
    return words, math.ceil(rows / chosen.tile["Br"]), *batches


def _summarising(host: Host, plan: Callable[[Any], _Division]) -> Kernel:
    def side(name: str, a: Any) -> int:
        return plan(a).tile[name] if plan(a).summarised else 32  # one pipeline serves all that skip the step

    return summarising(host, "mask_summary", partial(_summary_shape, plan), side)


def _merging(host: Host, plan: Callable[[Any], _Division]) -> Kernel:
    width = host.device.subgroup_size

    def groups(a: Any) -> list[int]:
        size, queries, heads, batches = shape_of(a.dst)
        return [heads * (plan(a).parts > 1), math.ceil(size / width), queries * batches]

    return host.dispatch(
        buffers={"data_a": "parts", "data_s": optional("sinks"), "data_d": "dst"},
        push={
            "D": partial(_extent, "v", 0),
            **_RESULT_MEMBERS,
            "N": _RESULT_MEMBERS["ne1"],
            "k_num": lambda a: plan(a).parts,
            "sinks": lambda a: int(hasattr(a, "sinks")),
        },
        tensors={},
        groups=groups,
        constants={"BLOCK_SIZE": width},
        robust=False,
    )


def _heads_inside(shape: Shape) -> Empty:
    """ggml's layout of a result of shape ([batch,] heads, queries, size)."""
    heads, queries, size = shape[-3:]
    strides = queries * heads * size, size, heads * size, 1
    return replace(empty(shape), strides=strides[-len(shape) :])


def _as_bytes(tensor: Tensor) -> Tensor:
    first, end = byte_span(tensor)
    return Tensor.from_bytes(base_of(tensor), "u8", end - first, offset=first)


def _problem_with(coarse: Coarseness, untyped: bool) -> ProblemMaker:
    """The library's problem. It has the inputs as bytes too, if the shader declares them `untyped`."""
    library = problem_maker(ops.flash_attention)

    @wraps(library)
    def problem_of(*arguments: Any, **named: Any) -> Problem:
        stated = library(*arguments, **named)
        reference = partial(attended, stated.arguments, coarse)
        given = {name: value for name, value in stated.arguments.items() if isinstance(value, Tensor)}
        views = {f"{name}_bytes": _as_bytes(given[name]) for name in _INPUTS if untyped and name in given}
        return replace(
            stated,
            arguments={**stated.arguments, **views},
            result=_heads_inside(stated.result.shape),
            reference=reference,
            bytes_read=sum(tensor.nbytes for tensor in given.values()),
        )

    return problem_of


def _interleaved(draw: Draw, shape: Shape, dtype: str, bound: float) -> Tensor:
    """A tensor that has the heads inside its rows, as llama.cpp's queries and cache have."""
    *batch, heads, rows, size = shape
    stored = arranged(draw((*batch, rows, heads, size), dtype, -bound, bound), "dense")
    return stored.transpose(*range(len(batch)), len(batch) + 1, len(batch), len(batch) + 2)


def _make_case(problem_of: ProblemMaker, draw: Draw, dtype: str, masking: str, **sizes: Any) -> Case:
    v_dtype = dtype if sizes["v_dtype"] == "same" or dtype == "bf16" else sizes["v_dtype"]
    loudness = 1 if tensor_type(dtype).quantized else sizes["loudness"]
    (q_batch, k_batch), key_heads = BATCHES[sizes["batch"]], sizes["key_heads"]
    keys = math.ceil(sizes["keys"] / sizes["keys_multiple"]) * sizes["keys_multiple"]
    rows, cache = (*q_batch, key_heads * sizes["group"], sizes["queries"]), (*k_batch, key_heads, keys)
    size = whole_blocks(sizes["size"], dtype)
    v_size = whole_blocks(sizes["v_size"] or size, v_dtype)
    shapes = [
        ((*rows, size), "f32", 4 * loudness),
        ((*cache, size), dtype, loudness),
        ((*cache, v_size), v_dtype, 1),
    ]
    q, k, v = (
        _interleaved(draw, shape, kind, bound) if sizes["interleaved"] else draw(shape, kind, -bound, bound)
        for shape, kind, bound in shapes
    )
    mask = draw_mask(draw, masking, (*MASK_SHAPES[sizes["mask_shape"]](rows), keys), rows[-1], "f16")
    sinks = draw(rows[-2], "f32", -3, 8) if sizes["with_sinks"] else None
    return problem_of(q, k, v, mask, None, sinks, sizes["max_bias"], sizes["softcap"]).case()


def _flash_attention(
    host: Host,
    only: str | None = None,
    f16acc: str | None = None,
    path: str | None = None,
    integer: str | None = None,
) -> GgmlOp:
    if path == "_cm1" and not any(shape[:3] == (16, 16, 16) for shape in host.device.matrix_shapes):
        raise UnsupportedError(f"{host.name} needs matrices of 16 x 16 x 16, which {host.device.name} lacks")
    tile_for = {"_cm1": _cm1_tile, "_cm2": _cm2_tile}.get(path or "", _scalar_tile)
    if path != "_cm2" and not host.declares("row_split"):
        tile_for = _early_tile
    merger, types = host.sibling("fa_split_k_reduce"), _key_types(host, only, path, bool(integer))
    plan = partial(_plan, host, tile_for, merger.declares("ne2"))
    steps = {"attend": _attending(host, plan, path, types), "merge": _merging(merger, plan)}
    if _reads_summary(host):
        steps = {"summarise": _summarising(host.sibling("fa_mask_opt"), plan), **steps}
    scratch = {
        "mask_summary": lambda a: empty(max(1, math.prod(_summary_shape(plan, a))), "u32"),
        # Each part's result, and then the sum and the largest logit of each of its rows.
        "parts": lambda a: empty(plan(a).parts * (a.dst.size + 2 * rows_of(a.dst))),
    }
    # All but the _fp32 forms round the operands to f16, and sum the values in it.
    half = Coarseness(2 * F16_ROUNDING, F16_ROUNDING if f16acc else 0, F16_ROUNDING, 2.0**-21)
    if only == "bf16":  # its operands and weights keep 8 bits, and its sums are f32
        half = Coarseness(2 * _BF16_ROUNDING, 0, _BF16_ROUNDING)
    coarse = (F32 if path == "_fp32" else half)._replace(
        query_step=1 / 254 if integer else 0, driver_tanh=True
    )
    problem_of = _problem_with(coarse, untyped=path == "_cm2")

    family = Family(
        partial(_make_case, problem_of),
        size=[64, 128, 40],
        v_size=[0, 32],  # 0 is that of the keys
        keys=(1, 512),
        keys_multiple=[1, 64],
        queries=(1, 40),
        key_heads=(1, 3),
        group=[1, 4, 3],
        dtype=types,
        v_dtype=["same"] if only else ["same", "f16"],
        loudness=[1] if f16acc else [1, 512],  # of queries and keys, whose products then overflow f16
        batch=list(BATCHES),
        interleaved=[True, False],
        masking=[masking for masking in MASKINGS if not (f16acc and masking == "distant")],
        mask_shape=list(MASK_SHAPES),
        with_sinks=[False, True],
        max_bias=[0.0, 8.0],
        softcap=[0.0, 3.0],
        cores=[_UNKNOWN_CORES, 0, 132],  # of the device, as the split over keys sees it; 0 never splits
    )
    token = {"size": 128, "keys": 512, "queries": 1, "key_heads": 2, "group": 4}
    edges: list[Sizes] = [
        {**token, "with_sinks": True},
        {**token, "queries": 3, "masking": "scattered", "max_bias": 8.0, "cores": 0},
        {"keys": 1088, "queries": 33, "key_heads": 1, "masking": "window"},  # its mask is summarised
    ]
    typical = {**token, "keys": 8192, "key_heads": 8}
    return ggml_op(host, Chain(steps, scratch), problem_of, family, typical, edges)


def _merge_of_parts(host: Host) -> GgmlOp:
    """It is checked through the checkout's plainest attention, on cases whose keys are split."""
    try:
        whole = _flash_attention(host.sibling("flash_attn_f32_f16_fp32"), path="_fp32")
    except NotFoundError:
        whole = _flash_attention(host.sibling("flash_attn_f32_f16_f16"), "f16")
    fixed = {name: domain[0] for name, domain in whole.family.sizes.items()}
    split: dict[str, Any] = {
        "keys": (65, 1024),
        "key_heads": (1, 3),
        "with_sinks": [False, True],
        "group": [1, 4],
    }
    family = Family(lambda draw, **sizes: whole.family.make(draw, **fixed | sizes), **split)
    return ggml_op(host, whole.kernel, problem_maker(whole), family, {"keys": 8192})


RECIPES: dict[str, Recipe] = {
    rf"flash_attn_f32_f16(_(?P<only>{'|'.join(_TYPE_NUMBERS | _LATER_TYPES)}))?(_dot2)?"
    r"(?P<f16acc>_f16acc)?(?P<path>_fp32|_cm1|_cm2)?(?P<integer>_int8)?": _flash_attention,
    "fa_split_k_reduce": _merge_of_parts,
}
