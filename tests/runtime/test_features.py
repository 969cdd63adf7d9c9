"""What only the direct back end runs."""

import ml_dtypes
import numpy as np
import pytest
from samples import SCALES, buffers, passes, scale, shader

import vkkit
from vkkit import Case
from vkkit.runtime.device import session_of
from vkkit.runtime.pool import Pool
from vkkit.runtime.seam import ACCESSES

X = np.arange(64)


class AlwaysValidated(Pool):
    def session(self, backend, **settings):
        return super().session(backend, **settings | {"layer": ACCESSES})


@pytest.fixture(scope="module")
def direct():
    """Under the validation layer, whose complaints are findings. It stages, as on a discrete GPU."""
    made = vkkit.Device("vulkan")
    made._pool = AlwaysValidated(None, staged=True)
    yield made
    made.close()


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        *((f"{kind}{bits}_t", f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
        *((f"float{bits}_t", f"float{bits}") for bits in (16, 32, 64)),
    ],
)
def test_every_scalar_type(direct, declared, dtype):
    kernel = shader(buffers(src=declared, dst=declared), f"if (i < 61) dst[i] = src[i] + {declared}(3);")
    report = passes(vkkit.check(kernel, Case(src=X[:61].astype(dtype)).expect(dst=X[:61] + 3), device=direct))
    assert report.outputs["dst"].arrays()[0].dtype == dtype


def test_a_required_subgroup_size(direct):
    kernel = shader(
        "#extension GL_KHR_shader_subgroup_basic : require\n" + buffers(dst="uint"),
        "dst[i] = gl_SubgroupSize;",
    )
    size = direct.info.subgroup_sizes[0]
    case = Case().expect(dst=np.full(64, size))
    passes(vkkit.check(kernel.replace(subgroup_size=size, full_subgroups=True), case, device=direct))
    with pytest.raises(vkkit.UnsupportedError, match=r"subgroup size 1; .* offers"):
        vkkit.check(kernel.replace(subgroup_size=1), case, device=direct)


def test_integer_dot_product(direct):
    kernel = shader(
        "#extension GL_EXT_integer_dot_product : require\n" + buffers(a="int", b="int", dst="int"),
        "dst[i] = dotPacked4x8EXT(a[i], b[i]);",
    )
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 64, 4), np.int8)
    passes(vkkit.check(kernel, Case(a=a, b=b).expect(dst=(a.astype(int) * b).sum(1)), device=direct))


def product(m, n, k):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(-1, 1, shape).astype(np.float16) for shape in ((m, k), (k, n)))
    return Case(a=a, b=b).expect(c=a.astype(float) @ b.astype(float))


MATRICES = """
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
""" + buffers(a="float16_t", b="float16_t", c="float")


def test_cooperative_matrix(direct):
    shape = next(s for s in direct.info.matrix_shapes if (s.operands, s.accumulator) == ("f16", "f32"))
    kernel = shader(
        MATRICES,
        """coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> left;
        coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> right;
        coopMatLoad(left, a, 0, K, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, b, 0, N, gl_CooperativeMatrixLayoutRowMajor);
        coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> sum;
        sum = coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(0);
        coopMatStore(coopMatMulAdd(left, right, sum), c, 0, N, gl_CooperativeMatrixLayoutRowMajor);""",
        f"local_size_x = {direct.info.subgroup_size}",
        defines={"M": shape.m, "N": shape.n, "K": shape.k},
        groups=1,
        full_subgroups=True,
    )
    passes(vkkit.check(kernel, product(shape.m, shape.n, shape.k), device=direct))


def test_cooperative_matrix_2(direct):
    shape = next(s for s in direct.info.matrix_shapes if (s.operands, s.accumulator) == ("f16", "f32"))
    kernel = shader(
        "#extension GL_NV_cooperative_matrix2 : require\n"
        + MATRICES
        + "float doubled(const in uint row, const in uint column, const in float x) { return 2 * x + row; }",
        """coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> ones, result;
        ones = coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(1);
        coopMatPerElementNV(result, ones, doubled);
        coopMatStore(result, c, 0, N, gl_CooperativeMatrixLayoutRowMajor);""",
        f"local_size_x = {direct.info.subgroup_size}",
        defines={"M": shape.m, "N": shape.n},
        groups=1,
        full_subgroups=True,
        target="vulkan1.3",
    ).bind(a=None, b=None)
    passes(vkkit.check(kernel, Case().expect(c=2 + np.indices((shape.m, shape.n))[0]), device=direct))


def test_bfloat16_runs_or_names_the_missing_feature(direct):
    kernel = shader(
        "#extension GL_EXT_bfloat16 : require\n" + buffers(src="bfloat16_t", dst="bfloat16_t"),
        "dst[i] = bfloat16_t(float(src[i]) * 2);",
    )
    case = Case(src=X.astype(ml_dtypes.bfloat16)).expect(dst=2.0 * X)
    if "shaderBFloat16Type" in direct.info.features:
        passes(vkkit.check(kernel, case, device=direct))
    else:
        with pytest.raises(vkkit.UnsupportedError, match="lacks shaderBFloat16Type"):
            vkkit.check(kernel, case, device=direct)


@pytest.mark.parametrize("member", ["Floats", "uint64_t"])
def test_buffer_addresses(direct, member):
    kernel = shader(
        f"""#extension GL_EXT_buffer_reference : require
        layout(buffer_reference, buffer_reference_align = 4) buffer Floats {{ float at[]; }};
        layout(push_constant) uniform P {{ {member} from; {member} to; }};""",
        "Floats(to).at[i] = Floats(from).at[i] + 1;",
    ).bind({"from": lambda a: a.src.address}, to=lambda a: a.dst.address)
    source = vkkit.view(np.arange(65, dtype=np.float32)[1:])
    passes(vkkit.check(kernel, Case(src=source).expect(dst=X + 2.0), device=direct))


@pytest.mark.parametrize(("control", "expected"), [("rte16", 2052), ("rtz16", 2050)])
def test_float_controls_set_the_rounding(direct, control, expected):
    kernel = shader(
        buffers(src="float", dst="float16_t"), "dst[i] = float16_t(src[i]);", float_controls=[control]
    )
    case = Case(src=np.full(64, 2051.5)).expect(dst=np.full(64, expected)).within(atol=0)
    if f"shaderRoundingMode{control[:3].upper()}Float16" in direct.info.features:
        passes(vkkit.check(kernel, case, device=direct))
    else:
        with pytest.raises(vkkit.UnsupportedError, match="lacks shaderRoundingMode"):
            vkkit.check(kernel, case, device=direct)


def test_the_usual_verbs_are_clean_under_the_validation_layer(direct):
    passes(vkkit.check(scale(), SCALES, device=direct))
    vkkit.bench(scale(), SCALES.at(), budget=0.02, device=direct)
    assert session_of(direct).worker.messages == []


@pytest.mark.parametrize("backend", ["wgpu", "vulkan"])
def test_staged_copies_longer_than_the_window(backend):
    staged = vkkit.Device(backend)
    staged._pool = Pool(None, staged=True)
    passes(
        vkkit.check(scale("local_size_x = 64", "local_size_x = 256"), SCALES.at(n=5_000_001), device=staged)
    )
    staged.close()


def test_printf_lines_come_back():
    kernel = shader(
        "#extension GL_EXT_debug_printf : require\n" + buffers(dst="float"),
        'dst[i] = i; if (i == 3) debugPrintfEXT("lane %u has %.1f", i, dst[i]);',
    )
    assert passes(vkkit.check(kernel, Case().expect(dst=X))).worst.printed == ("lane 3 has 3.0",)
