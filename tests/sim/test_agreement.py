"""The simulator against lavapipe."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from samples import buffers, passes, shader
from sim.programs import LOCAL_SIZE, programs

import vkkit
from vkkit import Case
from vkkit.model.case import atol_by_element, tolerance_for


@pytest.fixture(scope="module")
def lavapipe():
    return vkkit.device("vulkan", "llvmpipe")


@pytest.fixture(scope="module")
def simulator(lavapipe):
    return vkkit.device("sim", subgroup_size=lavapipe.info.subgroup_size)


@settings(max_examples=25, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(source=programs(), seed=st.integers(0, 99))
def test_random_programs(lavapipe, simulator, tmp_path_factory, source, seed):
    values = np.random.default_rng(seed).integers(0, 1 << 32, (3 * LOCAL_SIZE, 4), np.uint32)
    values[::5] &= 7
    case = Case(src=values, total=np.zeros(4, np.uint32), dst=vkkit.empty(values.shape, "u32"))
    kernel = vkkit.Kernel(source=source, groups=3)
    expected = vkkit.run(kernel, case, device=lavapipe)
    # The optimiser turns variables into phis, which the plain module has few of.
    optimised = tmp_path_factory.mktemp("random") / "optimised.spv"
    optimised.write_bytes(kernel.replace(optimize=True, debug=True).compile().spirv)
    by_number = vkkit.Kernel(optimised, groups=3).bind({0: "src", 1: "dst", 2: "total"})
    for simulated in (kernel, by_number):
        found = vkkit.run(simulated, case, device=simulator)
        np.testing.assert_array_equal(found["dst"], expected["dst"])
        np.testing.assert_array_equal(found["total"], expected["total"])


@pytest.mark.parametrize("name", vkkit.ops.names())
def test_library_ops(lavapipe, simulator, name):
    """Both are within the op's tolerance of its reference, and so within twice that of each other."""
    op = getattr(vkkit.ops, name)
    cases = [op.family.at(**sizes) for sizes in op.family.sample()[:5:2]]
    for case in cases:
        ours, theirs = (passes(vkkit.check(op, case, device=one)) for one in (simulator, lavapipe))
        (found, expected, _), (driven, _, _) = ours.outputs["dst"].arrays(), theirs.outputs["dst"].arrays()
        limits = tolerance_for(case, "dst")
        atol = limits.atol if atol_by_element(limits) is None else atol_by_element(limits)
        gap = np.abs(np.nan_to_num(found.astype("f8")) - np.nan_to_num(driven.astype("f8")))
        allowed = atol + (limits.rtol or 0) * np.abs(np.nan_to_num(expected.astype("f8")))
        assert (gap <= 2 * allowed).all()


_FORMULAS = """
sin(x); cos(x); tan(x / 2); asin(x / 2); acos(x / 2); atan(x); atan(x, y); sinh(x); cosh(x);
tanh(x); asinh(x); acosh(y + 1); atanh(x / 2.1); pow(y, x); exp(x); log(y); exp2(x); log2(y);
sqrt(y); inversesqrt(y); fract(x); mod(x, y); trunc(x); ceil(x); roundEven(x); sign(x); abs(x);
radians(x); degrees(x); min(x, y); max(x, y); clamp(x, -y, y); mix(x, y, 0.3); step(x, y);
smoothstep(-y, y, x); fma(x, y, x); ldexp(x, 3); modf(x, whole) + whole;
frexp(x, exponent) + exponent; length(v); distance(v, v.yzx); normalize(v).y; cross(v, v.zxy).x;
dot(v, v.yxz); (m * v).y; (v * m).z; (m * transpose(m))[1][2]; outerProduct(v, v.zyx)[2][0];
determinant(m); inverse(m)[1][2]; determinant(mat2(m)); inverse(mat4(m))[2][0];
reflect(v, normalize(m[0])).x; faceforward(v, m[1], m[2]).y;
refract(normalize(v), vec3(0, 1, 0), y).x; unpackSnorm4x8(packSnorm4x8(vec4(v, x))).w;
unpackUnorm2x16(packUnorm2x16(v.xy)).y; unpackHalf2x16(packHalf2x16(vec2(floor(x * 64)))).x;
float(double(x) / y)
"""
FORMULAS = [formula.strip() for formula in _FORMULAS.split(";")]


def test_the_float_functions(lavapipe, simulator):
    body = "float x = xs[i], y = ys[i], whole; int exponent; vec3 v = vec3(x, y, 1);"
    body += "mat3 m = mat3(4, x, 1, y, 5, -x, 0.5, 1, 6);"
    body += "".join(f"dst[{row} * 64 + i] = {formula};" for row, formula in enumerate(FORMULAS))
    kernel = shader(buffers(xs="float", ys="float", dst="float"), body, threads=64)
    rng = np.random.default_rng(0)
    case = Case(xs=rng.uniform(-2, 2, 64), ys=rng.uniform(0.1, 2, 64), dst=vkkit.empty((len(FORMULAS), 64)))
    found, expected = (vkkit.run(kernel, case, device=one)["dst"] for one in (simulator, lavapipe))
    for formula, ours, theirs in zip(FORMULAS, found, expected, strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-4, atol=1e-3 if formula[0] == "a" else 1e-5, err_msg=formula
        )
