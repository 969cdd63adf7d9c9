"""What Vulkan requires of a device before a driver may see a shader."""

import numpy as np
import pytest
from samples import buffers, passes, shader

import vkkit
from vkkit import Case
from vkkit.runtime.seam import durations
from vkkit.runtime.vulkan.api import VK, struct
from vkkit.runtime.vulkan.gpu import pick_queue_family
from vkkit.runtime.vulkan.matrices import OfferedProduct, unoffered_matrices
from vkkit.spirv.atomics import atomic_features
from vkkit.spirv.matrices import WORKGROUP_SCOPE, matrix_products, matrix_types
from vkkit.spirv.module import Module

ATOMICS = """
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_atomic_float : require
#extension GL_EXT_shader_atomic_float2 : require
#extension GL_EXT_shader_atomic_int64 : require
#extension GL_EXT_buffer_reference : require
layout(binding = 0) buffer Target { T dst[]; };
layout(buffer_reference) buffer Far { T value; };
layout(push_constant) uniform Parameters { Far far; };
shared T tile;
"""


def atomic(kind, statement, **settings):
    return shader(ATOMICS, statement, defines={"T": kind}, **settings)


@pytest.mark.parametrize(
    ("kind", "statement", "features"),
    [
        ("float", "atomicAdd(dst[0], 1);", ["shaderBufferFloat32AtomicAdd"]),
        ("float", "atomicAdd(far.value, 1);", ["shaderBufferFloat32AtomicAdd"]),
        ("float", "atomicAdd(tile, 1);", ["shaderSharedFloat32AtomicAdd"]),
        ("float", "atomicExchange(dst[0], 1);", ["shaderBufferFloat32Atomics"]),
        ("float", "atomicStore(tile, 1.0, gl_ScopeWorkgroup, 0, 0);", ["shaderSharedFloat32Atomics"]),
        ("double", "atomicLoad(tile, gl_ScopeWorkgroup, 0, 0);", ["shaderSharedFloat64Atomics"]),
        ("double", "atomicMax(dst[0], 1);", ["shaderBufferFloat64AtomicMinMax"]),
        ("float16_t", "atomicMin(tile, T(1));", ["shaderSharedFloat16AtomicMinMax"]),
        ("uint64_t", "atomicOr(dst[0], 1);", ["shaderBufferInt64Atomics"]),
        ("int64_t", "atomicCompSwap(tile, 0, 1);", ["shaderSharedInt64Atomics"]),
        ("uint", "atomicAdd(dst[0], 1);", []),
    ],
)
def test_an_atomic_needs_the_feature_for_its_memory_width_and_operation(kind, statement, features):
    module = Module.parse(atomic(kind, statement).compile().spirv)
    assert [feature for _, feature in atomic_features(module)] == features


def test_an_atomic_runs_only_with_its_own_feature(vulkan):
    adding = atomic("float", "atomicAdd(dst[0], 1);", groups=1).bind(far=0)
    passes(vkkit.check(adding, Case(dst=np.zeros(1, "f4")).expect(dst=[64.0]), device=vulkan))
    # An exchange declares no capability, so only the instruction shows what it needs.
    exchanging = atomic("double", "atomicExchange(dst[0], 1);", groups=1).bind(far=0)
    case = Case(dst=np.zeros(1)).expect(dst=[1.0])
    if "shaderBufferFloat64Atomics" in vulkan.info.features:
        passes(vkkit.check(exchanging, case, device=vulkan))
    else:
        with pytest.raises(vkkit.UnsupportedError, match=r"OpAtomicExchange.*shaderBufferFloat64Atomics"):
            vkkit.check(exchanging, case, device=vulkan)


MATRICES = """
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_NV_cooperative_matrix2 : enable
layout(constant_id = 0) const int HALF_M = 1;
const int M = 2 * HALF_M;
#define Sum coopmat<SUM, SCOPE, M, N, gl_MatrixUseAccumulator>
#define Left coopmat<FACTOR, SCOPE, M, K, gl_MatrixUseA>
#define Right coopmat<FACTOR, SCOPE, K, N, gl_MatrixUseB>
""" + buffers(dst="SUM")
STORE = "coopMatStore({}, dst, 0, N, gl_CooperativeMatrixLayoutRowMajor);"
PRODUCT = STORE.format("coopMatMulAdd(Left(1), Right(1), Sum(0))")
CONVERTED = "Sum earlier = Sum(1);" + STORE.format("coopMatMulAdd(Left(earlier), Right(1), Sum(0))")


def matrices(body, m, n, k, invocations, **defines):
    usual = {"N": n, "K": k, "FACTOR": "float16_t", "SUM": "float", "SCOPE": "gl_ScopeSubgroup"}
    settings = {"defines": usual | defines, "constants": {"HALF_M": m // 2}, "target": "vulkan1.3"}
    return shader(MATRICES, body, f"local_size_x = {invocations}", groups=1, **settings)


def test_matrices_are_held_to_the_devices_list_once_specialised(vulkan):
    info = vulkan.info
    m, n, k, *_ = next(s for s in info.matrix_shapes if (s.operands, s.accumulator) == ("f16", "f32"))

    def check(body, rows, **defines):
        kernel = matrices(body, rows, n, k, info.subgroup_size, **defines)
        return vkkit.check(kernel, Case().expect(dst=np.full((rows, n), float(k))), device=vulkan)

    passes(check(PRODUCT, m))  # the default of 2 rows is on no device's list
    passes(check(PRODUCT, 3 * m if "cooperativeMatrixFlexibleDimensions" in info.features else m))
    with pytest.raises(vkkit.UnsupportedError, match=rf"(?s)product 6x{k} f16 \*.*{m}x{n}x{k} of f16 \* f16"):
        check(PRODUCT, 6)
    with pytest.raises(vkkit.UnsupportedError, match=rf"product {m}x{k} f32 .* to f16"):
        check(PRODUCT, m, FACTOR="float", SUM="float16_t")
    with pytest.raises(vkkit.UnsupportedError, match=rf"matrix of 6x{n} f32 as accumulator in a subgroup"):
        check(STORE.format("Sum(K)"), 6)


@pytest.mark.parametrize(
    ("sizes", "defines", "body", "allowed"),
    [
        ((128, 256, 64, 256), {}, PRODUCT, True),
        ((128, 250, 64, 256), {}, PRODUCT, False),
        ((128, 256, 64, 192), {}, PRODUCT, False),
        ((128, 256, 64, 256), {"SCOPE": "gl_ScopeSubgroup"}, PRODUCT, False),
        ((32, 32, 32, 256), {"FACTOR": "int8_t", "SUM": "int"}, PRODUCT, True),
        ((32, 32, 32, 256), {"FACTOR": "uint8_t", "SUM": "uint"}, PRODUCT, False),
        ((32, 32, 32, 256), {"SUM": "uint"}, STORE.format("Sum(1)"), True),
    ],
)
def test_workgroup_matrices_follow_the_flexible_dimensions(sizes, defines, body, allowed):
    offers = [
        OfferedProduct(32, 32, 16, ("f16", "f16", "f32", "f32"), False, WORKGROUP_SCOPE, True, 256),
        OfferedProduct(32, 32, 32, ("i8", "i8", "i32", "i32"), False, WORKGROUP_SCOPE, True, 256),
    ]
    module = Module.parse(matrices(body, *sizes, **{"SCOPE": "gl_ScopeWorkgroup", **defines}).compile().spirv)
    assert (not list(unoffered_matrices(module, {0: sizes[0] // 2}, sizes[3], offers))) == allowed


def test_a_product_of_a_converted_matrix_is_seen():
    module = Module.parse(matrices(CONVERTED, 16, 16, 16, 32, SUM="float16_t").compile().spirv)
    (product,) = matrix_products(module, matrix_types(module, {0: 8}))
    assert "CooperativeMatrixConvertNV" in module.ops and str(product.a) == "16x16 f16"


GRAPHICS, COMPUTE, TRANSFER = VK.QUEUE_GRAPHICS_BIT, VK.QUEUE_COMPUTE_BIT, VK.QUEUE_TRANSFER_BIT


@pytest.mark.parametrize(
    ("families", "chosen"),
    [
        ([(GRAPHICS | COMPUTE, 64), (TRANSFER, 64), (COMPUTE, 64), (COMPUTE, 64)], 2),
        ([(GRAPHICS | COMPUTE, 36), (COMPUTE, 0)], 0),
        ([(GRAPHICS | COMPUTE, 0), (COMPUTE, 0)], 1),
        ([(GRAPHICS, 64), (GRAPHICS | COMPUTE, 0)], 1),
    ],
)
def test_work_goes_to_a_compute_only_queue_that_has_timestamps(families, chosen):
    listed = [struct("QueueFamilyProperties", queueFlags=f, timestampValidBits=bits) for f, bits in families]
    assert pick_queue_family(listed) == chosen


@pytest.mark.parametrize("bits", [36, 48, 64])
def test_a_timestamp_counter_may_wrap_whether_or_not_its_width_is_known(bits):
    ticks = [0, 0, 5, 25, 2**bits - 10, 30, 2**35 - 1, 2**35 + 1]
    assert durations(ticks, bits, 0.5) == durations(ticks, None, 0.5) == [0, 10, 20, 1]
