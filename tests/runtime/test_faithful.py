"""wgpu translates a module twice on its way to the driver. Whatever it accepts must mean the same."""

import numpy as np
import pytest
from samples import buffers, passes, shader

import vkkit
from vkkit import Case

RNG = np.random.default_rng(0)
N = 256
X = np.concatenate([[0.5, 1.5, 2.5, -0.5, -2.5], RNG.uniform(-4, 4, N - 5)]).astype(np.float32).astype(float)
Y = (RNG.uniform(0.3, 3, N) * RNG.choice([-1, 1], N)).astype(np.float32).astype(float)
P = RNG.integers(-(2**31), 2**31, N)
Q = RNG.integers(1, 1000, N) * RNG.choice([-1, 1], N)
U, V = P % 2**32, Q % 2**32
SHIFT = V % 32


def each(function, *columns):
    return np.array([function(*map(int, row)) for row in zip(*columns, strict=True)])


def halves(values):
    return values.astype(np.float16).view(np.uint16).astype(int)


FLOATS = {
    "x + y - x * y / y": Y,
    "mod(x, y)": X - Y * np.floor(X / Y),
    "roundEven(x) + 10 * trunc(x) + 100 * floor(x) + 1000 * ceil(x)": (
        np.rint(X) + 10 * np.trunc(X) + 100 * np.floor(X) + 1000 * np.ceil(X)
    ),
    "abs(x) * sign(y) - fract(-x)": np.abs(X) * np.sign(Y) - (-X % 1),
    "degrees(x) + radians(y)": np.degrees(X) + np.radians(Y),
    "sin(x / 2) + 2 * cos(x / 2) + tan(x / 4)": np.sin(X / 2) + 2 * np.cos(X / 2) + np.tan(X / 4),
    "sinh(x) + 2 * cosh(x) + tanh(x)": np.sinh(X) + 2 * np.cosh(X) + np.tanh(X),
    "asinh(x) + acosh(abs(y) + 1) + atanh(x / 5)": np.arcsinh(X) + np.arccosh(abs(Y) + 1) + np.arctanh(X / 5),
    "pow(abs(y), x) + exp(x) + exp2(x)": np.abs(Y) ** X + np.exp(X) + 2**X,
    "log(abs(y)) + log2(abs(y)) + sqrt(abs(x))": np.log(abs(Y)) + np.log2(abs(Y)) + np.sqrt(abs(X)),
    "inversesqrt(abs(y)) + fma(x, y, x)": abs(Y) ** -0.5 + X * Y + X,
    "min(x, y) + 2 * max(x, y) + clamp(x, -1, 2)": np.minimum(X, Y) + 2 * np.maximum(X, Y) + X.clip(-1, 2),
    "mix(x, y, 0.25) + step(x, y)": 0.75 * X + 0.25 * Y + (Y >= X),
    "smoothstep(0, 2, x)": (lambda t: t * t * (3 - 2 * t))((X / 2).clip(0, 1)),
    "length(vec2(x, y)) + distance(vec2(x, 1), vec2(y, 2))": np.hypot(X, Y) + np.hypot(X - Y, 1),
    "normalize(vec2(x, y)).y + cross(vec3(x, y, 1), vec3(1, 2, 3)).x": Y / np.hypot(X, Y) + 3 * Y - 2,
    "dot(vec2(x, y).yx * 2, vec2(1, 3)) + vec2(x, y)[i % 2]": 2 * Y
    + 6 * X
    + np.where(np.arange(N) % 2, Y, X),
    "(mat2(x, y, 1, 2) * vec2(3, 4)).y + (vec2(3, 4) * mat2(x, y, 1, 2)).x": 3 * Y + 8 + 3 * X + 4 * Y,
    "(transpose(mat2(x, y, 1, 2)) * mat2(y) * x)[1][0]": X * Y * Y,
    "float(findMSB(u & 1)) + float(findLSB(u & 2))": (U & 1) - 1 + (U & 2) - 1,
    "float(p) + float(u) + float(int(x)) * 1e9": P + U + np.trunc(X) * 1e9,
    "float(double(x) + 1e-3lf) + unpackHalf2x16(0x40003c00u + i * 0).y": X + 2.001,
}
INTEGERS = {
    "u + v * 3 - -u": 2 * U + V * 3,
    "u / v + u % v": U // V + U % V,
    "p / q": np.trunc(P / Q).astype(int),
    "abs(p) % abs(q)": abs(P) % abs(Q),
    "(u >> s) ^ (u << s)": (U >> SHIFT) ^ (U << SHIFT),
    "p >> s": P >> SHIFT,
    "int(u) >> s": P >> SHIFT,
    "uint(p) >> s": U >> SHIFT,
    "(u | v) - (~u & v)": (U | V) - (~U & V),
    "min(p, q) + 3 * max(p, q) + sign(q) + clamp(p, -5, 9)": (
        np.minimum(P, Q) + 3 * np.maximum(P, Q) + np.sign(Q) + P.clip(-5, 9)
    ),
    "min(u, v) + 3 * max(u, v) + clamp(v, 5u, 900u)": np.minimum(U, V)
    + 3 * np.maximum(U, V)
    + V.clip(5, 900),
    "uint(p < q) + 2 * uint(u < v) + 4 * uint(p >= q) + 8 * uint(u > v)": (
        (P < Q) + 2 * (U < V) + 4 * (P >= Q) + 8 * (U > V)
    ),
    "bitfieldExtract(p, 4, 7)": ((P >> 4 & 127) ^ 64) - 64,
    "bitfieldExtract(u, 4, 7) + bitfieldInsert(u, v, 8, 4)": (U >> 4 & 127) + (U & ~0xF00 | (V & 15) << 8),
    "bitfieldReverse(u)": each(lambda u: int(f"{u:032b}"[::-1], 2), U),
    "bitCount(u) + 100 * findLSB(v)": each(
        lambda u, v: u.bit_count() + 100 * (v & -v).bit_length() - 100, U, V
    ),
    "findMSB(v) + 100 * findMSB(q)": each(
        lambda v, q: v.bit_length() + 100 * max(q, ~q).bit_length() - 101, V, Q
    ),
    "floatBitsToUint(x) + uint(abs(x))": X.astype(np.float32).view(np.uint32) + np.abs(X).astype(int),
    "packHalf2x16(vec2(trunc(x * 8), 1))": halves(np.trunc(X * 8)) + 0x3C000000,
    "uint(uint64_t(u) * uint64_t(v) >> 32)": each(lambda u, v: u * v >> 32, U, V),
    "int(int64_t(p) * int64_t(q) >> 32)": P * Q >> 32,
    "uint(any(bvec2(p < 0, q < 0))) + 2 * uint(all(bvec2(p < 0, q < 0))) + 4 * uint(p < 0 ^^ !(q < 0))": (
        1 * ((P < 0) | (Q < 0)) + 2 * ((P < 0) & (Q < 0)) + 4 * ((P < 0) == (Q < 0))
    ),
}
LOAD = "float x = xs[i], y = ys[i]; int p = ps[i], q = qs[i]; uint u = uint(p), v = uint(q), s = v % 32;"
INPUTS = {"xs": "float", "ys": "float", "ps": "int", "qs": "int"}
CASE = Case(xs=X, ys=Y, ps=P, qs=Q)


def evaluated(expressions, kind, device, optimize=False):
    stores = "".join(f"dst[{row * N} + i] = {kind}({text});" for row, text in enumerate(expressions))
    kernel = shader(buffers(**INPUTS, dst=kind), LOAD + stores, threads=N, optimize=optimize)
    case = Case(
        **CASE.arguments, dst=vkkit.empty((len(expressions), N), {"float": "f32", "uint": "u32"}[kind])
    )
    return vkkit.run(kernel, case, device=device)["dst"]


@pytest.mark.parametrize("optimize", [False, True])
def test_float_operations(device, optimize):
    for (text, expected), actual in zip(
        FLOATS.items(), evaluated(FLOATS, "float", device, optimize), strict=True
    ):
        # Vulkan lets sin and cos be 2^-11 off.
        np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).mean(), err_msg=text)


def test_integer_operations(device):
    for (text, expected), actual in zip(INTEGERS.items(), evaluated(INTEGERS, "uint", device), strict=True):
        np.testing.assert_array_equal(actual, expected % 2**32, err_msg=text)


def test_optimised_integer_operations_are_right_wherever_auto_sends_them():
    for text, expected in INTEGERS.items():
        np.testing.assert_array_equal(evaluated([text], "uint", "auto", True)[0], expected % 2**32, text)


def test_a_struct_is_copied_out_of_a_block(device):
    kernel = shader(
        buffers(dst="float")
        + """struct Pair { float a; vec2 b; }; struct Nest { uint first; Pair pairs[2]; };
        layout(push_constant) uniform P { Nest nest; };
        float total(Nest copy) { return copy.first + copy.pairs[0].a * copy.pairs[1].b.y; }""",
        "dst[i] = total(nest);",
    )
    case = Case(nest=(1, [(2, (3, 4)), (5, (6, 7))])).expect(dst=np.full(64, 15))
    passes(vkkit.check(kernel, case, device=device))


@pytest.mark.parametrize(
    "text",
    [
        "floatBitsToUint(round(x))",
        "floatBitsToUint(atan(x, y) + asin(x / 5) + acos(x / 5))",
        *(
            f"uint({test})".replace("NAN", "uintBitsToFloat(u | 0x7fc00000u)")
            for test in ("NAN != x", "!(NAN < x)", "isnan(NAN)")
        ),
    ],
)
def test_what_vulkan_leaves_to_the_driver_is_the_same_on_either_back_end(text):
    np.testing.assert_array_equal(evaluated([text], "uint", "auto"), evaluated([text], "uint", "vulkan"))


@pytest.mark.parametrize("optimize", [False, True])
def test_control_flow(device, optimize):
    kernel = shader(
        buffers(dst="uint") + "uint step(inout uint a, uint b) { if (a > 500) return 1; a += b; return 2; }",
        """uint a = i, b = 1, total = 0;
        for (uint n = 0; n < i % 13; n++) {
            uint swap = a; a = b; b = swap;
            if (n == 2) continue;
            switch (n % 4) {
                case 0: total += a; case 1: total += 3 * b; break; default: total += step(a, b);
            }
            if (total > 900) break;
        }
        do { total++; } while (total % 5 != 0);
        dst[i] = total + a;""",
        optimize=optimize,
    )

    def expected(i):
        a, b, total = i, 1, 0
        for n in range(i % 13):
            a, b = b, a
            if n == 2:
                continue
            if n % 4 < 2:
                total += 3 * b + a * (n % 4 == 0)
            elif a > 500:
                total += 1
            else:
                a, total = a + b, total + 2
            if total > 900:
                break
        return total // 5 * 5 + 5 + a

    passes(vkkit.check(kernel, Case().expect(dst=each(expected, range(N))), device=device))


def test_atomics(device):
    kernel = shader(
        buffers(ps="int", ints="int", plain="uint") + "shared uint count;",
        """int p = ps[i];
        if (gl_LocalInvocationID.x == 0) count = 0;
        barrier(); atomicAdd(count, 1); barrier();
        atomicMin(ints[0], p); atomicMax(ints[1], p); atomicAdd(ints[2], p >> 12);
        atomicMin(plain[0], p); atomicMax(plain[1], p); atomicXor(plain[2], p);
        atomicOr(plain[3], 1u << i % 9); atomicAnd(plain[4], ~(1u << i % 9));
        atomicExchange(plain[5], count);""",
        threads=N,
    )
    case = Case(ps=P, ints=[0, 0, 0], plain=[2**32 - 1, 0, 0, 0, 1023, 0]).expect(
        ints=[P.min(), P.max(), (P >> 12).sum()],
        plain=[U.min(), U.max(), np.bitwise_xor.reduce(U), 511, 512, 64],
    )
    passes(vkkit.check(kernel, case, device=device))


def test_subgroup_operations(device):
    size = device.info.subgroup_size
    x, p = X.reshape(-1, size), (P >> 12).reshape(-1, size)
    expected = {
        "subgroupAdd(x)": x.sum(1, keepdims=True),
        "subgroupInclusiveAdd(p)": p.cumsum(1),
        "subgroupExclusiveAdd(x)": x.cumsum(1) - x,
        "subgroupMin(x) + 2 * subgroupMax(x)": x.min(1, keepdims=True) + 2 * x.max(1, keepdims=True),
        "subgroupShuffleXor(x, 1) + 2 * subgroupShuffle(x, 3)": x[:, np.arange(size) ^ 1] + 2 * x[:, 3:4],
        "uint(subgroupAny(x > 3.5)) + 2 * uint(subgroupAll(x < 3))": (
            (x > 3.5).any(1, keepdims=True) + 2 * (x < 3).all(1, keepdims=True)
        ),
        "gl_SubgroupInvocationID + gl_SubgroupSize": np.arange(size) + size,
    }
    kernel = shader(
        "".join(
            f"#extension GL_KHR_shader_subgroup_{name} : require\n"
            for name in ("arithmetic", "vote", "shuffle")
        )
        + buffers(xs="float", ps="int", dst="float"),
        "float x = xs[i]; int p = ps[i];"
        + "".join(f"dst[{n * N} + i] = {text};" for n, text in enumerate(expected)),
        threads=N,
    )
    reference = [np.broadcast_to(values, x.shape).ravel() for values in expected.values()]
    passes(vkkit.check(kernel, Case(xs=x, ps=p).expect(dst=reference), device=device))


def test_operations_on_constants_are_folded_as_a_driver_would(device):
    expected = {
        "A / B": -3,
        "A >> 1": -4,
        "A * B - 1": -15,
        "A < B ? 5 : 6": 5,
        "int(uint(A) >> 28)": 15,
        "~A | B": 6,
    }
    kernel = shader(
        buffers(dst="int")
        + "layout(constant_id = 0) const int A = 1; layout(constant_id = 1) const int B = 1;",
        "".join(f"const int c{n} = {text}; dst[{n}] = c{n};" for n, text in enumerate(expected)),
        "local_size_x = 1",
        constants={"A": -7, "B": 2},
        groups=1,
    )
    passes(vkkit.check(kernel, Case().expect(dst=list(expected.values())), device=device))


def test_what_wgpu_cannot_express_is_refused_by_name_and_auto_goes_direct():
    kernel = shader(buffers(src="uint8_t", dst="uint"), "dst[i] = uint(src[i]);")
    case = Case(src=np.arange(64, dtype=np.uint8)).expect(dst=np.arange(64))
    with pytest.raises(vkkit.UnsupportedError, match="8"):
        vkkit.check(kernel, case, device="wgpu")
    assert passes(vkkit.check(kernel, case)).device.backend == "vulkan"
