"""Faults with cooperative matrices, in products of 8 x 8 tiles, which lavapipe can run too."""

import numpy as np
from hunting.faults.pair import Pair, head, wide

from vkkit import Case, Family

MATRICES = """#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#define ROWS gl_CooperativeMatrixLayoutRowMajor
"""
SUM = "coopmat<float, gl_ScopeSubgroup, 8, 8, gl_MatrixUseAccumulator>"
ONE_SUBGROUP = {
    "constants": {0: lambda a: a.device.subgroup_size},
    "full_subgroups": True,
    "groups": lambda a: -(-a.rows // 8),
}


def product(draw, rows, k):
    """Whole numbers, so that no order of summing rounds."""
    x, y = (np.round(draw(shape, "f32", -8, 8)).astype("f2") for shape in ((rows, k), (8, 8)))
    return Case(x=x, y=y, rows=rows, k=k).expect(dst=wide(x) @ wide(y)[:k])


def _product(kinds, says="", fill="", load="", multiply="", store="", **more):
    """Each part that is given replaces the sound one."""
    fill = (
        fill
        or "for (uint i = t; i < 64; i += gl_SubgroupSize) tile[i] = padded(top + i / 8, i % 8); barrier();"
    )
    store = (
        store
        or """coopMatStore(sum, sums, 0, 8, ROWS);
        subgroupBarrier();
        for (uint i = t; i < min(64, 8 * (rows - top)); i += gl_SubgroupSize) dst[8 * top + i] = sums[i];"""
    )
    return Pair(
        MATRICES
        + head("uint rows; uint k;", "local_size_x_id = 0", x="float16_t", y="float16_t", dst="float")
        + f"""shared float16_t tile[64];
        shared float sums[96];
        float16_t padded(uint row, uint column) {{
            return row < rows && column < k ? x[row * k + column] : float16_t(0);
        }}
        void main() {{
            uint t = gl_LocalInvocationID.x, top = 8 * gl_WorkGroupID.x;
            coopmat<float16_t, gl_ScopeSubgroup, 8, 8, gl_MatrixUseA> a;
            coopmat<float16_t, gl_ScopeSubgroup, 8, 8, gl_MatrixUseB> b;
            {SUM} sum = {SUM}(0);
            coopMatLoad(b, y, 0, 8, ROWS);
            {fill}
            {load or "coopMatLoad(a, tile, 0, 8, ROWS);"}
            {multiply or "sum = coopMatMulAdd(a, b, sum);"}
            {store}
        }}""",
        Family(product, rows=(1, 200), k=(1, 8)),
        kinds,
        says=says,
        host=ONE_SUBGROUP,
        **more,
    )


matrix_loaded_too_early = _product(
    "race",
    fill="""for (uint i = t; i < 64; i += gl_SubgroupSize) tile[i] = padded(top + i / 8, i % 8); // <-
    [[barrier(); @ ]]""",
    load="coopMatLoad(a, tile, 0, 8, ROWS); // <-",
)
matrix_read_back_too_early = _product(
    "race",
    store="""coopMatStore(sum, sums, 0, 8, ROWS); // <-
    [[subgroupBarrier(); @ ]]
    for (uint i = t; i < min(64, 8 * (rows - top)); i += gl_SubgroupSize)
        dst[8 * top + i] = sums[i]; // <-""",
)
matrix_loaded_past_the_last_row = _product(
    "out-of-bounds-read",
    load="""if (k == 8 [[&& top + 8 <= rows @ ]]) coopMatLoad(a, x, 8 * top, 8, ROWS); // <-
    else coopMatLoad(a, tile, 0, 8, ROWS);""",
    smallest={"rows": 1, "k": 8},
)
matrix_padding_left_unwritten = _product(
    "uninitialised",
    fill="""for (uint i = t; i < 64; i += gl_SubgroupSize)
        [[ @ if (i % 8 < k)]] tile[i] = padded(top + i / 8, i % 8);
    barrier();""",
    load="coopMatLoad(a, tile, 0, 8, ROWS); // <-",
)
matrix_stride_padded_by_one = _product(
    "misaligned",
    "36 bytes apart",
    store="""const uint PITCH = [[12 @ 9]];
    coopMatStore(sum, sums, 0, PITCH, ROWS); // <-
    subgroupBarrier();
    for (uint i = t; i < min(64, 8 * (rows - top)); i += gl_SubgroupSize)
        dst[8 * top + i] = sums[i / 8 * PITCH + i % 8];""",
)
matrix_product_behind_a_bounds_check = _product(
    "divergent-matrix",
    multiply="if (top [[ @ + t % 8]] < rows) sum = coopMatMulAdd(a, b, sum); // <-",
)
matrix_elements_taken_to_lie_in_order = _product(
    "mismatch",
    store="""[[coopMatStore(sum, sums, 0, 8, ROWS); @ for (int i = 0; i < sum.length(); i++)
        if (t < 64) sums[i * gl_SubgroupSize + t] = sum[i];]]
    subgroupBarrier();
    for (uint i = t; i < min(64, 8 * (rows - top)); i += gl_SubgroupSize) dst[8 * top + i] = sums[i];""",
)
