"""Cooperative matrices: their results against NumPy and lavapipe, and what is found in them.

lavapipe has no tensor layouts, decoders or matrices of a workgroup, so only NumPy vouches for those.
"""

import subprocess

import numpy as np
import pytest
from hunting.faults import PAIRS
from samples import EXTENSIONS, buffers, passes

import vkkit
from vkkit.model.kernel import with_state
from vkkit.spirv.module import Module

HEAD = f"""#version 450{EXTENSIONS}
#extension GL_KHR_cooperative_matrix : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_NV_cooperative_matrix_decode_vector : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_buffer_reference : require
#define A(T) coopmat<T, SCOPE, 8, 8, gl_MatrixUseA>
#define B(T) coopmat<T, SCOPE, 8, 8, gl_MatrixUseB>
#define SUM(T, R, C) coopmat<T, SCOPE, R, C, gl_MatrixUseAccumulator>
#define C(T) SUM(T, 8, 8)
const int ROWS = gl_CooperativeMatrixLayoutRowMajor, COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;
layout(local_size_x_id = 0) in;
shared uvec4 words[16]; shared float tile[64]; shared float table[8][8];
float larger(const in float x, const in float y) {{ return max(x, y); }}
float plus(const in float x, const in float y) {{ return x + y; }}
float placed(const in uint row, const in uint column, const in float x, const in float y, const in uint k) {{
    return x * y + float(row * k + column);
}}
"""
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(-9, 10, (2, 8, 8)).astype("f8")  # small integers, so that every sum is exact
INDICES = np.arange(64.0).reshape(8, 8)
LOAD = """A(float16_t) a; B(float16_t) b; C(float) c, d; uint t = gl_LocalInvocationID.x;
coopMatLoad(a, halves, 0, 8, ROWS); coopMatLoad(b, halves, 64, 8, ROWS); coopMatLoad(c, src, 0, 8, ROWS);"""


def problem(body, expected, device, declarations="", scope="Subgroup", invocations=None, **settings):
    """`a` and `c` start as X and `b` as Y. `d` is stored, unless `body` returns. `body` is at line 100."""
    source = f"""{HEAD}{buffers(src="float", halves="float16_t", octets="int8_t", dst="float")}
    {declarations}
    void main() {{ {LOAD}
    #line 100
    {body}
    coopMatStore(d, dst, 0, 8, ROWS); }}"""
    kernel = vkkit.Kernel(
        source=source,
        defines={"SCOPE": f"gl_Scope{scope}"},
        constants={0: invocations or device.info.subgroup_size},
        groups=1,
        target="vulkan1.3",
        **settings,
    )
    both = np.stack([X, Y])
    case = vkkit.Case(src=both.astype("f4"), halves=both.astype("f2"), octets=both.astype("i1"))
    return kernel, case.expect(dst=np.broadcast_to(expected, (8, 8)))


def check(body, expected, device, *more, **settings):
    return vkkit.check(*problem(body, expected, device, *more, **settings), device=device)


def simulator(size=32):
    return vkkit.device("sim", subgroup_size=size)


RESULTS = {
    "a product": ("d = coopMatMulAdd(a, b, c);", X @ Y + X),
    "a product in f16": ("d = C(float)(coopMatMulAdd(a, b, C(float16_t)(1)));", X @ Y + 1),
    "a product of signed bytes": (
        """A(int8_t) x; B(int8_t) y; coopMatLoad(x, octets, 0, 8, ROWS); coopMatLoad(y, octets, 64, 8, ROWS);
        d = C(float)(coopMatMulAdd(x, y, C(int)(-3)));""",
        X @ Y - 3,
    ),
    "a product of unsigned bytes": (
        """A(uint8_t) x; B(uint8_t) y; coopMatLoad(x, octets, 0, 8, ROWS);
        coopMatLoad(y, octets, 64, 8, ROWS);
        d = C(float)(coopMatMulAdd(x, y, C(uint)(0)));""",
        (X % 256) @ (Y % 256),
    ),
    "columns": ("coopMatLoad(d, src, 64, 8, COLUMNS);", Y.T),
    "a stride": ("coopMatLoad(d, src, 4, 16, ROWS);", np.stack([X, Y]).reshape(8, 16)[:, 4:12]),
    "a stride of 0": ("coopMatLoad(d, src, 8, 0, ROWS);", X[1]),
    "arithmetic": ("d = -(c * c + c * 3.0 - C(float)(1)) / C(float)(2);", -(X * X + 3 * X - 1) / 2),
    "each element": ("d = c; for (int i = 0; i < d.length(); i++) d[i] = abs(d[i]);", np.abs(X)),
    "halves in an array of words": (
        """coopMatStore(a, words, 1, 1, ROWS); subgroupBarrier(); coopMatLoad(b, words, 1, 1, COLUMNS);
        d = coopMatMulAdd(a, b, C(float)(0));""",
        X @ X.T,
    ),
    "an array of arrays": (
        "coopMatStore(c, table[0], 0, 8, COLUMNS); barrier(); coopMatLoad(d, table[0], 0, 8, ROWS);",
        X.T,
    ),
    "a change of use": ("d = coopMatMulAdd(A(float16_t)(c), B(float16_t)(C(float16_t)(c)), c);", X @ X + X),
    "a transpose": ("coopMatTransposeNV(b, C(float16_t)(c)); d = coopMatMulAdd(a, b, c);", X @ X.T + X),
    "the largest of each row": (
        "coopMatReduceNV(d, c, gl_CooperativeMatrixReduceRowNV, larger);",
        X.max(axis=1, keepdims=True),
    ),
    "the sum of each column": (
        "coopMatReduceNV(d, c, gl_CooperativeMatrixReduceColumnNV, plus);",
        X.sum(axis=0),
    ),
    "the sum of all": ("coopMatReduceNV(d, c, gl_CooperativeMatrixReduceRowAndColumnNV, plus);", X.sum()),
    "the sum of rows of 24": (
        """SUM(float, 8, 24) wide; coopMatLoad(wide, src, 0, 8, ROWS);
        coopMatReduceNV(d, wide, gl_CooperativeMatrixReduceRowNV, plus);""",
        np.convolve(np.vstack([X, Y]).sum(axis=1), np.ones(3), "valid")[:8, None],
    ),
    "the sums of 2 x 2": (
        """SUM(float, 16, 16) large; coopMatLoad(large, src, 0, 4, ROWS);
        coopMatReduceNV(d, large, gl_CooperativeMatrixReduce2x2NV, plus);""",
        np.ravel([X, Y])[4 * np.arange(16)[:, None] + np.arange(16)].reshape(8, 2, 8, 2).sum(axis=(1, 3)),
    ),
    "a function of each element": ("coopMatPerElementNV(d, c, placed, c, 8u);", X * X + INDICES),
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_simulator_and_lavapipe_agree_with_numpy(name):
    for device in (vkkit.device("vulkan", "llvmpipe"), simulator(8), simulator(32), simulator(128)):
        passes(check(*RESULTS[name], device))
    passes(check(*RESULTS[name], simulator(), scope="Workgroup", invocations=24))


def through(mode, changes, more=""):
    """Load `d` from X, as a tensor of 8 x 8."""
    clamp = f"2, gl_CooperativeMatrixClampMode{mode}NV"
    return f"""tensorLayoutNV<{clamp}> l = setTensorLayoutDimensionNV(createTensorLayoutNV({clamp}), 8, 8); \
    {changes} d = C(float)(99); coopMatLoadTensorNV(d, src, 0, l{more});"""


SHIFTED = "l = sliceTensorLayoutNV(l, -3, 8, 2, 8);"
DECODERS = """layout(buffer_reference, buffer_reference_align = 8) buffer Block { float scale, step; };
float one(const in Block block, const in uint at[2], const in uint within[2]) {
    return block.scale + block.step * within[1] + 100 * at[1];
}
vec2 two(const in Block block, const in uint at[2], const in uint within[2]) {
    return block.scale + block.step * (within[1] + vec2(0, 1)) + 100 * at[1];
}"""
BLOCKS = "l = setTensorLayoutDimensionNV(setTensorLayoutBlockSizeNV(l, 1, 4), 8, 8);"
_PAIRS = X.reshape(-1)[:32].reshape(8, 2, 2, 1)
DECODED = (_PAIRS[:, :, 0] + _PAIRS[:, :, 1] * np.arange(4) + [[0], [100]]).reshape(8, 8)
TENSORS = {
    "the whole": (through("Undefined", ""), X),
    "a stride": (
        through("Undefined", "l = setTensorLayoutStrideNV(l, 16, 2);"),
        np.ravel([X, Y])[::2].reshape(8, 8),
    ),
    "a constant": (
        through("Constant", SHIFTED + "l = setTensorLayoutClampValueNV(l, floatBitsToUint(0.5));"),
        np.pad(X, 3, constant_values=0.5)[:8, 5:13],
    ),
    **{
        f"clamping by {mode}": (through(mode, SHIFTED), np.pad(X, 3, padding)[:8, 5:13])
        for mode, padding in (("ClampToEdge", "edge"), ("Repeat", "wrap"), ("MirrorRepeat", "reflect"))
    },
    "a transposed view": (through("Undefined", "", ", createTensorViewNV(2, false, 1, 0)"), X.T),
    "a view with sizes": (
        through(
            "Undefined", "", ", setTensorViewDimensionsNV(createTensorViewNV(3, true, 2, 0, 1), 2, 8, 4)"
        ),
        X.reshape(2, 8, 4).transpose(2, 0, 1).reshape(8, 8),
    ),
    "a clip": (
        through("Undefined", "", ", setTensorViewClipNV(createTensorViewNV(2), 1, 4, 2, 3)"),
        np.pad(X.reshape(-1)[:12].reshape(4, 3), ((1, 3), (2, 3)), constant_values=99),
    ),
    "a decoder": (through("Undefined", BLOCKS, ", one"), DECODED),
    "a decoder of vectors": (through("Undefined", BLOCKS, ", one, two"), DECODED),
    "a store that hangs over": (
        through("Constant", "")
        + """for (int top = -4; top < 8; top += 8) coopMatStoreTensorNV(d, dst, 0, \
        sliceTensorLayoutNV(l, top, 8, 0, 8)); return;""",
        np.roll(X, 4, axis=0),
    ),
}


@pytest.mark.parametrize("name", TENSORS)
def test_tensor_layouts_agree_with_numpy(name):
    passes(check(*TENSORS[name], simulator(), DECODERS))
    passes(check(*TENSORS[name], simulator(), DECODERS, "Workgroup", 128))


def test_a_module_without_its_vector_decoders_is_valid_and_decodes_the_same(tmp_path):
    kernel, case = problem(*TENSORS["a decoder of vectors"], simulator(), DECODERS)
    scalar = with_state(kernel, scalar_decoders=True)
    for one, declared in (kernel, True), (scalar, False):
        assert (
            "CooperativeMatrixDecodeVectorNV" in Module.parse(one.compile().spirv).capabilities
        ) == declared
    (tmp_path / "scalar.spv").write_bytes(scalar.compile().spirv)
    subprocess.run(["spirv-val", "--target-env", "vulkan1.3", tmp_path / "scalar.spv"], check=True)
    passes(vkkit.check(scalar, case, device=simulator()))


FAULTS = {
    "a load with no barrier": (
        "tile[t] = tile[t + 32] = 1; coopMatLoad(d, tile, 0, 8, ROWS);",
        "race",
        "no barrier",
    ),
    "a read of a store": (
        "coopMatStore(c, tile, 0, 8, ROWS); d = c; d[0] += 0 * tile[t];",
        "race",
        "no barrier",
    ),
    "a load of a store": (
        "coopMatStore(c, tile, 0, 8, ROWS); coopMatLoad(d, tile, 0, 8, ROWS);",
        "race",
        "Any invocation that shares a cooperative matrix",
    ),
    "rows that overlap": ("coopMatStore(c, tile, 0, 4, ROWS); d = c;", "race", "16 bytes apart, and 32 long"),
    "past a buffer": (
        "coopMatLoad(d, src, 68, 8, ROWS);",
        "out-of-bounds-read",
        "the buffer has 128 elements",
    ),
    "past shared memory": ("coopMatStore(c, tile, 4, 8, ROWS); d = c;", "out-of-bounds-write", "0 to 63"),
    "past an array of arrays": (
        "coopMatStore(c, table[1], 0, 8, ROWS); d = c;",
        "out-of-bounds-write",
        "outside",
    ),
    "past a layout": (through("Undefined", SHIFTED), "out-of-bounds-read", "the layout does not clamp"),
    "past a share": ("d = c; d[2] = 0;", "out-of-bounds-write", "0 to 1"),
    "a misaligned start": ("coopMatLoad(d, src, 2, 8, ROWS);", "misaligned", "8 bytes past a multiple of 16"),
    "a misaligned stride": ("coopMatLoad(d, src, 0, 9, ROWS);", "misaligned", "rows are 36 bytes apart"),
    "a misaligned tensor": (
        through("Constant", "").replace("src, 0", "src, 1"),
        "misaligned",
        "aligned to 16",
    ),
    "a load in a branch": (
        "d = c; if (t < 8) coopMatLoad(d, src, 0, 8, ROWS);",
        "divergent-matrix",
        "8 of the",
    ),
    "a product in a branch": (
        "d = c; if (t > 0) d = coopMatMulAdd(a, b, c);",
        "divergent-matrix",
        "31 of the",
    ),
    "a sum in a branch": ("d = c; if (t > 0) d = c + c;", "divergent-matrix", "does not reach"),
    "an index for each": (
        "coopMatLoad(d, src, t / 16 * 8, 8, ROWS);",
        "divergent-matrix",
        "an index of its own",
    ),
    "a stride for each": (
        "coopMatLoad(d, src, 0, t / 16 * 8, ROWS);",
        "divergent-matrix",
        "a stride of its own",
    ),
    "a scalar for each": ("d = c * float(t);", "divergent-matrix", "a scalar of its own"),
    "a slice for each": (
        through("Constant", "l = sliceTensorLayoutNV(l, t, 8, 0, 8);"),
        "divergent-matrix",
        "a tensor layout",
    ),
    "a sum that is not set": ("d = coopMatMulAdd(a, b, d);", "uninitialised", "read before it is written"),
    "a tile that is not filled": (
        "if (t < 7) words[t] = uvec4(0); barrier(); coopMatLoad(b, words, 0, 1, ROWS);"
        "d = coopMatMulAdd(a, b, c);",
        "uninitialised",
        "words[7] is read, but nothing has written it",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_at_its_line_even_with_robust_access(name):
    body, kind, words = FAULTS[name]
    findings = check(body, X, simulator(), robust=True).findings
    assert any((one.kind, one.line) == (kind, 100) and words in one.message for one in findings), findings


def test_rows_that_nothing_wrote_spoil_only_their_own_rows_of_a_product():
    body = """if (t < 7) words[t] = uvec4(0); barrier(); coopMatLoad(a, words, 0, 1, ROWS);
    coopMatStore(coopMatMulAdd(a, b, c), tile, 0, 8, ROWS); barrier();
    for (uint i = t; i < 64; i += 32) dst[i] = i < 56 ? tile[i] : src[i];
    return;"""
    passes(check(body, X, simulator()))


def test_a_matrix_may_be_stored_where_it_was_loaded():
    body = """coopMatStore(c, tile, 0, 8, ROWS); barrier(); coopMatLoad(d, tile, 0, 8, ROWS);
    coopMatStore(d + c, tile, 0, 8, ROWS); barrier(); coopMatLoad(d, tile, 0, 8, ROWS);"""
    passes(check(body, 2 * X, simulator()))


def test_the_holders_of_elements_change_with_the_subgroup_size():
    def holders(size):
        body = "for (int i = 0; i < d.length(); i++) d[i] = t;"
        return check(body, -1, simulator(size), scope="Workgroup", invocations=16).outputs["dst"].arrays()[0]

    first, second = holders(8), holders(16)
    assert sorted(first.flat) == sorted(second.flat) == sorted([*range(16)] * 4)
    assert not np.array_equal(first, second)


def test_an_overflow_in_a_product_is_blamed_on_it():
    body = "d = C(float)(coopMatMulAdd(a * float16_t(1000), b, C(float16_t)(0)));"
    (finding,) = check(body, 1000 * X @ Y, simulator()).findings
    assert finding.line == 100 and "MulAdd" in finding.message


def test_a_matrix_needs_whole_subgroups():
    with pytest.raises(vkkit.UnsupportedError, match="32 invocations and subgroups of 64"):
        check("d = c;", X, simulator(64), invocations=32)


def test_each_subgroup_size_offers_a_real_card_s_shapes():
    offered = {size: simulator(size).info.matrix_shapes[0][:3] for size in (8, 16, 32, 64)}
    assert offered == {8: (8, 8, 16), 16: (8, 16, 16), 32: (16, 16, 16), 64: (16, 16, 16)}


def test_the_debugger_traces_an_element_of_a_matrix_to_its_store():
    pair = PAIRS["matrix_loaded_too_early"]
    sound = pair.kernel(faulty=False)
    kernel = sound.replace(
        source=sound.source.replace("(sum, sums, 0,", "(sum, dst, 0,").replace("dst[8 * top + i] =", "")
    )
    case = pair.family.at(rows=8, k=8)
    trace = vkkit.debug(kernel, case).trace("dst", (2, 3))
    store = trace.assignments[trace.store]
    assert (store.name, store.value) == ("dst[19]", case.expected["dst"][2, 3])
