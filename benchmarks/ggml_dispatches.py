"""Dispatches as a stock llama.cpp makes them: its own SPIR-V, and cases for that and for our drop-ins alike.

The cases have ggml's push constants by name, and its grid as `groups`. References are NumPy's in float64,
on weights that the gguf package has decoded. benchmarks/drop_ins.py and the tests share this file.
"""

from __future__ import annotations

import ctypes
import math
import shutil
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import gguf
import numpy as np

import vkkit
from vkkit.ggml.drop_ins import drop_ins
from vkkit.model.stage import Stage, scope_for_compiling
from vkkit.ops.precision import ULP
from vkkit.ops.sums import products

TYPES = ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k"]
ADD_0, ADD_1, SCALE_0, SCALE_1 = 1, 2, 4, 8
# For each of the two batch axes, from the outer: how many matrices w has, and how many batches share each.
BATCHES = {"none": ((1, 1), (1, 1)), "batched": ((2, 3), (1, 1)), "broadcast": ((2, 2), (3, 2))}
_DISTINCT_ROWS = 67
_BUFFERS = ("w", "x", "dst", "fused0", "fused1", "ids")


@cache
def _library() -> ctypes.CDLL:
    program = shutil.which("llama-bench")
    if program is None:
        raise vkkit.SetupError("llama-bench is not on the PATH; conda-forge's llama.cpp has it")
    return ctypes.CDLL(str(Path(program).resolve().parents[1] / "lib" / "libggml-vulkan.so"))


def stock_spirv(name: str) -> bytes:
    size = ctypes.c_uint64.in_dll(_library(), f"{name}_len").value
    return bytes((ctypes.c_ubyte * size).in_dll(_library(), f"{name}_data"))


def holds(drop_in, case: vkkit.Case, device) -> bool:
    return Stage("when", drop_in.kernel, scope_for_compiling(case, device)).resolver.evaluate(
        drop_in.when, "when"
    )


def made(make, *arguments, **sizes) -> vkkit.Case:
    """One case from a function of this file."""
    return vkkit.Family(lambda draw: make(draw, *arguments, **sizes)).at()


@dataclass(frozen=True)
class StockPipeline:
    """One of llama.cpp's pipelines."""

    name: str
    constants: dict[int, int]

    @cached_property
    def interface(self):
        return vkkit.Kernel(spirv=stock_spirv(self.name)).compile().interface

    def drop_ins(self, device):
        return drop_ins(self.name, self.interface, self.constants, device.info)

    def chosen(self, case: vkkit.Case, device):
        """The first drop-in that holds for the case."""
        return next(one for one in self.drop_ins(device) if holds(one, case, device))

    def kernel(self, case: vkkit.Case) -> vkkit.Kernel:
        """The original, bound to such a case, whose scalars are in the order of the push constants."""
        scalars = [name for name, value in case.arguments.items() if np.isscalar(value)]
        buffers = ("x", "y", "dst") if "y" in case.arguments else _BUFFERS
        declared = {constant.id for constant in self.interface.constants}
        half = {"Float16", "StorageBuffer16BitAccess"} & set(self.interface.capabilities)
        kernel = vkkit.Kernel(
            spirv=stock_spirv(self.name),
            name="stock",
            constants={number: value for number, value in self.constants.items() if number in declared},
            groups=lambda a: a.groups,
            float_controls=["rte16"] if half else [],
        )
        pushed = {f"push{i}": name for i, name in enumerate(scalars)}
        pushed |= {"push16": lambda a: a.padded_n} if self.name.startswith("matmul") else {}
        return kernel.bind({one.binding: buffers[one.binding] for one in self.interface.bindings}, **pushed)


def mat_vec_pipeline(dtype, x_type, columns, m=1, k=1, *, experts=False, subgroup=32) -> StockPipeline:
    """The pipeline that ggml's host chooses on an NVIDIA card."""
    large = k >= 1024 and (m < 4096 if dtype == "q6_k" else m <= 8192)
    reduction = "" if subgroup < 16 else "_subgroup" if large else "_subgroup_no_shmem"
    rows = 1 if x_type == "q8_1" or dtype == "q8_0" else 2
    name = f"mul_mat_vec{'_id' * experts}_{dtype}_{x_type}_f32{reduction}"
    return StockPipeline(name, {0: max(subgroup, 16) * (4 if large else 1), 1: rows, 2: columns})


def nvidia_x_type(dtype: str, columns: int, k: int) -> str:
    """How ggml's host passes f32 activations on an NVIDIA card."""
    rounds = dtype != "q6_k" and (columns > 1 or (k > 4096 and dtype != "q8_0"))
    return "q8_1" if rounds else "f32"


def mat_mul_pipeline(dtype, m, n, k, multiprocessors=132) -> tuple[StockPipeline, int]:
    """The pipeline that ggml's host chooses on an NVIDIA card, and the elements of a row in each share."""
    large, medium = (math.ceil(m / 128) * math.ceil(n / side) for side in (256, 128))
    wide = medium > multiprocessors or (large <= multiprocessors // 3 and medium > multiprocessors // 2)
    tile = (128, 256, 64, 1) if n > 128 and wide else (128, 128, 64, 1) if n > 64 else (32, 64, 128, 0)
    tiles, shares = math.ceil(m / tile[0]) * math.ceil(n / tile[1]), 1
    if m >= tile[0] and n >= tile[1] and k >= 2048 and tiles <= multiprocessors * 2 // 3:
        shares = min(8, multiprocessors // tiles) if tiles <= multiprocessors // 2 else 3
    while shares > 1 and math.ceil(k / shares / 256) * 256 * (shares - 1) >= k:
        shares -= 1
    pipeline = StockPipeline(f"matmul_{dtype}_f16_aligned_f16acc_cm2", dict(enumerate((256, *tile))))
    return pipeline, k if shares == 1 else math.ceil(k / shares / 256) * 256


def _decoded(w: vkkit.Tensor) -> np.ndarray:
    data = np.frombuffer(w.tobytes(), np.uint8).reshape(-1, w.dtype.block_bytes)
    kind = gguf.GGMLQuantizationType[str(w.dtype).upper()]
    return gguf.dequantize(data, kind).reshape(w.shape).astype(np.float64)


def _offsets(w: vkkit.Tensor) -> np.ndarray:
    """For each weight, a bound on what is subtracted from its scaled code."""
    where, most = {"q4_0": (0, 8), "q8_0": (0, 0), "q6_k": (208, 32 * 128)}.get(str(w.dtype), (2, 63))
    scales = np.frombuffer(w.tobytes(), np.float16)[where // 2 :: w.dtype.block_bytes // 2].astype(np.float64)
    return (most * np.abs(scales)).repeat(w.dtype.block_size, axis=-1).reshape(w.shape)


def _weights(draw, shape, dtype):
    """A tensor, its first rows, and which of those each row repeats. So a large case is quick to make."""
    *matrices, m, k = shape
    first = draw((*matrices, min(m, _DISTINCT_ROWS), k), dtype)
    repeats = np.arange(m) % _DISTINCT_ROWS
    rows = np.frombuffer(first.tobytes(), np.uint8).reshape(*first.shape[:-1], -1).take(repeats, axis=-2)
    return vkkit.Tensor.from_bytes(rows, dtype, shape), first, repeats


def _activations(draw, shape, x_type):
    """The buffer, and the values that it stands for.

    In q8_1, a block's step is a power of two and its codes nearly cancel, so that its sum is an exact f16.
    """
    if x_type != "q8_1":
        x = draw(shape, x_type)
        return x, x.astype(np.float64)
    count = math.prod(shape)
    blocks = 4 * math.ceil(count / 128)
    codes = draw((blocks, 32), "i8", -127, 127).astype(np.int64)
    codes[np.abs(codes.sum(axis=1)) > 2048, :16] //= -2
    steps = 2.0 ** draw((blocks, 1), "i8", -10, -6)
    headers = np.hstack([steps, steps * codes.sum(axis=1, keepdims=True)]).astype(np.float16)
    parts = [part.reshape(blocks // 4, -1).view(np.uint8) for part in (headers, codes.astype(np.int8))]
    return np.hstack(parts).ravel(), (steps * codes).ravel()[:count].reshape(shape)


def _product(w, offsets, x, x_type):
    """x @ w.T, and its error bound.

    That is the bound of an f32 sum, with two more terms. Codes and offsets may be summed apart, as ggml's own
    shaders do. And a float of x may be off by half a step of <vkkit/band_digits.glsl>.
    """
    exact = products(w, x)
    error = exact.atol + 4 * ULP * np.abs(x) @ offsets.swapaxes(-1, -2)
    if x_type != "q8_1":
        span = math.gcd(x.shape[-1], 128)  # no piece straddles two of these
        peaks = np.abs(x).reshape(*x.shape[:-1], -1, span).max(axis=-1).repeat(span, axis=-1)
        error = error + np.minimum(np.abs(x), 0.51 * 2.0**-23 * peaks) @ np.abs(w).swapaxes(-1, -2)
    return exact.values, error


def _whole_words(k: int, dtype: str) -> int:
    step = {"q4_k": 256, "q5_k": 256, "q6_k": 256}.get(dtype, 64)
    return math.ceil(k / step) * step


def _batch_members(batch):
    (_, inner), (outer_sharing, inner_sharing) = BATCHES[batch]
    return {
        "ne02": inner,
        "ne12": inner * inner_sharing,
        "broadcast2": inner_sharing,
        "broadcast3": outer_sharing,
    }


def _for_each_batch(matrices: np.ndarray, batch: str) -> np.ndarray:
    outer, inner = BATCHES[batch][1]
    return matrices if batch == "none" else matrices.repeat(outer, axis=0).repeat(inner, axis=1)


def mat_vec_case(draw, dtype, x_type, n, m, k, batch="none", flags=0, rows_per_group=1) -> vkkit.Case:
    """As in ggml, several vectors exclude batches."""
    batch = batch if n == 1 else "none"
    k = _whole_words(k, dtype)
    k += k % 128 if x_type == "q8_1" and (n > 1 or batch != "none") else 0
    batches = tuple(np.multiply(*BATCHES[batch]).tolist())
    w, first, repeats = _weights(draw, (*BATCHES[batch][0], m, k), dtype)
    buffer, x = _activations(draw, (*batches, n, k), x_type)
    values, offsets = _for_each_batch(_decoded(first), batch), _for_each_batch(_offsets(first), batch)
    dst, error = (part[..., repeats] for part in _product(values, offsets, x, x_type))
    fused = [draw(dst.shape if flags & flag else 1) for flag in (ADD_0, ADD_1)]
    added = [values for flag, values in zip((ADD_0, ADD_1), fused, strict=True) if flags & flag]
    case = vkkit.Case(
        w=w,
        x=buffer,
        fused0=fused[0],
        fused1=fused[1],
        ncols=k,
        stride_a=k,
        stride_b=k,
        stride_d=m,
        batch_stride_a=m * k * (n == 1),
        batch_stride_b=k,
        batch_stride_d=m,
        fusion_flags=flags,
        base_work_group_y=0,
        **_batch_members(batch),
    )
    error = error + 2 * ULP * (np.abs(dst) + sum(map(np.abs, added))) * bool(added)
    case = case.expect(dst=sum(added, dst)).within(atol=error, rtol=ULP)
    return case.given(groups=(math.ceil(m / rows_per_group), math.prod(batches), 1))


def experts_case(draw, dtype, x_type, m, k, experts, slots, shared, flags, rows_per_group=1) -> vkkit.Case:
    """The dispatch for the second of two tokens. It leaves the first one's results as they are."""
    k = _whole_words(k, dtype)
    k += k % 128 if x_type == "q8_1" else 0
    vectors, pitch = 1 if shared else slots, slots + 3
    w, first, repeats = _weights(draw, (experts, m, k), dtype)
    buffer, x = _activations(draw, (2, vectors, 1, k), x_type)
    ids = draw((2, pitch), "i32", 0, experts - 1)
    picks = ids[1, :slots]
    found = _product(_decoded(first)[picks], _offsets(first)[picks], x[1], x_type)
    sums, error = (part[:, 0, repeats] for part in found)
    fused0, fused1 = draw((experts, m) if flags & ADD_0 else slots), draw(slots)
    if flags & ADD_0:
        sums, error = sums + fused0[picks], error + ULP * (np.abs(sums) + np.abs(fused0[picks]))
    for flag, factors in ((SCALE_0, fused0), (SCALE_1, fused1)):
        sums = sums * factors[:, None] if flags & flag else sums
    before = draw((2, slots, m))
    case = vkkit.Case(
        w=w,
        x=buffer,
        dst=before,
        fused0=fused0,
        fused1=fused1,
        ids=ids,
        ncols=k,
        stride_a=k,
        stride_b=k,
        stride_d=m,
        batch_stride_a=m * k,
        batch_stride_b=vectors * k,
        batch_stride_d=slots * m,
        fusion_flags=flags,
        nei0=slots,
        ne11=vectors,
        expert_i1=1,
        nbi1=pitch,
    )
    case = case.expect(dst=np.stack([before[0], sums])).within(
        atol=np.stack([0 * error, error]), rtol=3 * ULP
    )
    return case.given(groups=(math.ceil(m / rows_per_group), slots, 1))


def mat_mul_case(draw, dtype, m, n, k, k_split=None, batch="none", tile=(128, 128)) -> vkkit.Case:
    """dst has one result for each share of k. The bound allows for rounding w to f16."""
    k = _whole_words(k, dtype)
    k_split = min(k, k_split or k)
    batches = tuple(np.multiply(*BATCHES[batch]).tolist())
    w, first, repeats = _weights(draw, (*BATCHES[batch][0], m, k), dtype)
    x = draw((*batches, n, k), "f16")
    matrices, shares, errors = _for_each_batch(_decoded(first), batch), [], []
    for start in range(0, k, k_split):
        share = slice(start, start + k_split)
        left, right = matrices[..., share], x[..., share].astype(np.float64)
        exact = products(left, right)
        # The matrix units may take a subnormal for zero.
        lost = np.where(np.abs(left) < 2.0**-14, np.abs(left), 0).swapaxes(-1, -2)
        rounding = (left.astype(np.float16) - left).swapaxes(-1, -2)
        shares.append(exact.values)
        errors.append(exact.atol + np.abs(right @ rounding) + np.abs(right) @ lost)
    case = vkkit.Case(
        w=w,
        x=x,
        rows=m,
        vectors=n,
        ncols=k,
        stride_a=k,
        stride_b=k,
        stride_d=m,
        batch_stride_a=m * k,
        batch_stride_b=n * k,
        batch_stride_d=m * n,
        base_work_group_z=0,
        num_batches=math.prod(batches),
        k_split=k_split,
        **_batch_members(batch),
    )
    groups = math.ceil(m / tile[0]) * len(shares), math.ceil(n / tile[1]), math.prod(batches)
    case = case.expect(dst=np.take(shares, repeats, -1)).within(atol=np.take(errors, repeats, -1), rtol=ULP)
    return case.given(groups=groups, padded_n=n)


def rms_norm_case(draw, multiply, columns, rows, planes=1, y_rows=1, gap=0, eps=1e-5) -> vkkit.Case:
    """The rows of x are `gap` quads apart, and those of y repeat."""
    columns = 4 * math.ceil(columns / 4)
    x = draw((min(planes, 2), planes, rows, columns + 4 * gap))
    y = draw((1, planes if y_rows > 1 else 1, y_rows, columns))
    values = x[..., :columns].astype(np.float64)
    dst = values / np.sqrt((values**2).mean(axis=-1, keepdims=True) + np.float32(eps))
    dst = dst * y[:, :, np.arange(rows) % y_rows] if multiply else dst
    members = {"ne": dst.size}
    for number, (shape, stored) in enumerate([(dst.shape, x), (y.shape, y), (dst.shape, dst)]):
        members |= {f"ne{number}{axis}": size for axis, size in enumerate(shape[::-1])}
        members |= {f"nb{number}{axis}": math.prod(stored.shape[4 - axis :]) for axis in range(4)}
    case = vkkit.Case(x=x, y=y, **members, misalign_offsets=0, param1=eps, param2=0.0, param3=0)
    return case.expect(dst=dst).within(rtol=32 * ULP, atol=1e-37).given(groups=x.shape[2::-1])
