"""Faults in how work is divided: grids, tails, tiles and long rows."""

import numpy as np
from hunting.faults.pair import Pair, head, per_row, wide

from vkkit import Case, Family


def add_one(draw, n):
    x = draw(n, "f32", -10, 10)
    return Case(io=x, n=n).expect(io=wide(x) + 1)


elements_per_workgroup = Pair(
    head("uint n;", "local_size_x = 256", io="float")
    + """void main() {
    uint first = gl_WorkGroupID.x * [[512 @ 256]] + gl_LocalInvocationID.x;
    for (uint i = first; i < first + 512; i += 256)
        if (i < n) io[i] += 1.0; // <-
    }""",
    Family(add_one, n=(1, 1_000_000)),
    "race mismatch",
    {"n": 257},
    host={"groups": lambda a: -(-a.n // 512)},
    faulty_host={"groups": lambda a: -(-a.n // 256)},
)

host_assumes_wider_vectors = Pair(
    head("uint n;", "local_size_x = 96", io="float")
    + """void main() {
    for (uint k = 0; k < 3; k++) {
        uint i = (gl_WorkGroupID.x * 3 + k) * 96 + gl_LocalInvocationID.x;
        if (i < n) io[i] += 1.0;
    }}""",
    Family(add_one, n=(1, 100_000)),
    "mismatch",
    {"n": 289},
    host={"groups": lambda a: -(-a.n // 288)},
    faulty_host={"groups": lambda a: -(-a.n // 384)},
)


def counting(draw, n):
    return Case(n=n).expect(dst=np.arange(n, dtype=np.uint32))


def folded(a):
    return min(a.n, 512), min(-(-a.n // 512), 512), -(-a.n // 262_144)


def _fold(index, smallest):
    return Pair(
        head("uint n;", "local_size_x = 128", dst="uint")
        + f"""void main() {{
        uvec3 id = gl_GlobalInvocationID;
        uint i = [[id.z * 262144 + id.y * 512 + id.x @ {index}]];
        if (i < n) dst[i] = i;
        }}""",
        Family(counting, n=(1, 2_000_000)),
        "unwritten",
        {"n": smallest},
        host={"threads": folded},
    )


fold_read_by_x = _fold("id.x", 513)
fold_read_without_z = _fold("id.y * 512 + id.x", 262_145)


def filling(draw, n):
    return Case(n=n, value=1.5).expect(dst=np.full(n, 1.5, np.float16))


too_many_workgroups = Pair(
    head("uint n; float value;", "local_size_x = 512", dst="float16_t")
    + """void main() {
    uint i = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * 512 + gl_GlobalInvocationID.x;
    if (i < n) dst[i] = float16_t(value);
    }""",
    Family(filling, n=(1, 33_685_504)),
    "limit",
    says="workgroups in x",
    host={"threads": lambda a: (min(a.n, 1 << 20), -(-a.n // (1 << 20)))},
    faulty_host={"threads": lambda a: a.n},
)


def row_sums(draw, rows, columns):
    x = draw((rows, columns))
    return Case(src=x, rows=rows, columns=columns).expect(dst=wide(x).sum(axis=1))


too_many_rows_for_y = Pair(
    head("uint rows; uint columns;", "local_size_x = 1", src="float", dst="float")
    + """void main() {
    for (uint row = gl_WorkGroupID.y; row < rows; row += gl_NumWorkGroups.y) {
        float sum = 0;
        for (uint c = 0; c < columns; c++) sum += src[row * columns + c];
        dst[row] = sum;
    }}""",
    Family(row_sums, rows=(1, 100_000), columns=(1, 64)),
    "limit",
    {"rows": 65_536, "columns": 1},
    "65,535",
    host={"groups": lambda a: (1, min(a.rows, 4096))},
    faulty_host={"groups": lambda a: (1, a.rows)},
)


def _by_path(special, smallest):
    return Pair(
        head("uint rows; uint columns;", src="float", dst="float")
        + f"""void main() {{
        uint row = gl_GlobalInvocationID.x, end = columns;
        if (row >= rows) return;
        [[ @ {special}]]
        float sum = 0;
        for (uint c = 0; c < end; c++) sum += src[row * columns + c];
        dst[row] = sum;
        }}""",
        Family(row_sums, rows=(1, 2048), columns=(1, 4096)),
        "mismatch",
        smallest,
    )


aligned_path_alone = _by_path(
    "if (rows % 32 == 0 && columns % 64 == 0) end -= 4;", {"rows": 32, "columns": 64}
)
corner_of_two_tails = _by_path(
    "if (row >= 128 && columns > 128 && columns % 4 == 2) end -= 2;", {"rows": 129, "columns": 130}
)


def matrix_vector(draw, rows, columns):
    w, x = draw((rows, columns), "f16"), draw(columns)
    return Case(w=w, x=x, rows=rows, columns=columns).expect(dst=wide(w) @ wide(x))


def _unrolled(whole, rest, kinds, smallest):
    return Pair(
        head("uint rows; uint columns;", "local_size_x = 32", w="float16_t", x="float", dst="float")
        + f"""shared float parts[32];
        float term(uint c) {{ return float(w[gl_WorkGroupID.x * columns + c]) * x[c]; }}
        void main() {{
            uint t = gl_LocalInvocationID.x, c = t;
            float sum = 0;
            for (; {whole}; c += 128) sum += term(c) + term(c + 32) + term(c + 64) + term(c + 96);
            {rest} (c < columns) {{ sum += term(c); c += 32; }}
            parts[t] = sum;
            barrier();
            if (t == 0) {{
                for (uint k = 1; k < 32; k++) sum += parts[k];
                dst[gl_WorkGroupID.x] = sum;
            }}
        }}""",
        Family(matrix_vector, rows=(1, 1056), columns=(1, 4096)),
        kinds,
        {"rows": 1, "columns": smallest},
        host={"groups": per_row},
    )


unrolled_tail_dropped = _unrolled("c + 96 < columns", "[[while @ if]]", "mismatch", 33)
unrolled_tail_overrun = _unrolled("c + 96 [[< @ <=]] columns", "while", "out-of-bounds-read", 96)


def batched_product(draw, m, n, k, batch):
    a, b = draw((batch, m, k)), draw((batch, k, n))
    return Case(a=a, b=b, m=m, n=n, k=k).expect(dst=wide(a) @ wide(b))


def _tiled(kinds, smallest, load="row < m && t + l.x < k", store="row < m", start="batch * m * k", again=""):
    return Pair(
        head(
            "uint m; uint n; uint k;", "local_size_x = 8, local_size_y = 8", a="float", b="float", dst="float"
        )
        + f"""shared float ta[8][8], tb[8][8];
        void main() {{
            uvec2 l = gl_LocalInvocationID.xy;
            uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y, batch = gl_WorkGroupID.z;
            float sum = 0;
            for (uint t = 0; t < k; t += 8) {{
                ta[l.y][l.x] = {load} ? a[{start} + row * k + t + l.x] : 0;{" // <-" * ("@" in load + again)}
                tb[l.y][l.x] = t + l.y < k && column < n ? b[(batch * k + t + l.y) * n + column] : 0;
                barrier();
                for (uint j = 0; j < 8; j++) sum += ta[l.y][j] * tb[j][l.x];{" // <-" * ("@" in again)}
                {again or "barrier();"}
            }}
            if ({store} && column < n) dst[(batch * m + row) * n + column] = sum;
        }}""",
        Family(batched_product, m=(1, 128), n=(1, 128), k=(1, 128), batch=(1, 12)),
        kinds,
        smallest,
        host={"threads": lambda a: (a.n, a.m, a.batch)},
    )


_ONES = {"m": 1, "n": 1, "k": 1, "batch": 1}
tile_stored_into_the_next_batch = _tiled(
    "race mismatch", _ONES | {"batch": 2}, store="[[row < m @ batch * m + row < gl_NumWorkGroups.z * m]]"
)
batch_stride_from_whole_tiles = _tiled(
    "out-of-bounds-read mismatch", {"batch": 2}, start="batch * m * [[k @ (k / 8 * 8)]]"
)
tile_read_past_the_end_unused = _tiled("out-of-bounds-read", _ONES, load="[[row < m && @ ]] t + l.x < k")
tile_refilled_too_soon = _tiled("race", _ONES | {"k": 9}, again="[[barrier(); @ ]]")


def grouped_means(draw, channels, pixels, groups):
    x, each = draw((channels, pixels), "f32", 0, 4), -(-channels // groups)
    parts = [wide(x[first : first + each]) for first in range(0, channels, each)]
    centred = np.concatenate([part - part.mean() for part in parts])
    case = Case(src=x, total=x.size, span=each * pixels).given(count=len(parts))
    return case.expect(dst=centred).within(atol=1e-4)


last_group_short = Pair(
    head("uint total; uint span;", src="float", dst="float")
    + """shared float parts[64];
    void main() {
        uint t = gl_LocalInvocationID.x, first = gl_WorkGroupID.x * span, end = min(first + span, total);
        float sum = 0;
        for (uint i = first + t; i < end; i += 64) sum += src[i];
        parts[t] = sum;
        for (uint s = 32; s > 0; s /= 2) { barrier(); if (t < s) parts[t] += parts[t + s]; }
        barrier();
        float mean = parts[0] / [[(end - first) @ span]];
        for (uint i = first + t; i < end; i += 64) dst[i] = src[i] - mean; // <-
    }""",
    Family(grouped_means, channels=(1, 1280), pixels=(1, 81), groups=[32, 6]),
    "mismatch",
    {"channels": 7, "pixels": 1, "groups": 6},
    host={"groups": lambda a: a.count},
)


def first_maxima(draw, rows, columns):
    x = draw((rows, columns), "f32", -5, 5)
    return Case(src=x, rows=rows, columns=columns).expect(dst=x.argmax(axis=1))


def argmax(kinds, smallest, loop="columns", start="-1.0 / 0.0", ties="&& at[t + s] < at[t]", **more):
    return Pair(
        head("uint rows; uint columns;", "local_size_x = 512", src="float", dst="uint")
        + f"""shared float best[512]; shared uint at[512];
        void main() {{
            uint t = gl_LocalInvocationID.x, row = gl_WorkGroupID.y * 512 + gl_WorkGroupID.x;
            if (row >= rows) return;
            best[t] = {start}; at[t] = 0;
            for (uint c = t; c < {loop}; c += 512)
                if (src[row * columns + c] > best[t]) {{ best[t] = src[row * columns + c]; at[t] = c; }}
            for (uint s = 256; s > 0; s /= 2) {{
                barrier();
                if (t < s && (best[t + s] > best[t] || best[t + s] == best[t] {ties})) {{
                    best[t] = best[t + s]; at[t] = at[t + s];
                }}
            }}
            if (t == 0) dst[row] = at[0];
        }}""",
        Family(first_maxima, rows=(1, 600), columns=(1, 2000)),
        kinds,
        smallest,
        host={"groups": lambda a: (min(a.rows, 512), -(-a.rows // 512))},
        **more,
    )


row_longer_than_the_workgroup = argmax("mismatch", {}, loop="[[columns @ min(columns, 512)]]")
more_rows_than_the_fold = argmax(
    "unwritten", {"rows": 513}, faulty_host={"groups": lambda a: min(a.rows, 512)}
)


def square(draw, n):
    x = draw((n, n))
    return Case(src=x, n=n).expect(dst=x.T)


index_in_16_bits = Pair(
    head("uint n;", "local_size_x = 16, local_size_y = 16", src="float", dst="float")
    + """void main() {
    uvec2 id = gl_GlobalInvocationID.xy;
    if (id.x < n && id.y < n) dst[id.y * n + id.x] = src[ [[uint @ uint16_t]](id.x * n + id.y)]; // <-
    }""",
    Family(square, n=(1, 100_000)),
    "mismatch",
    {"n": 257},
    host={"threads": lambda a: (a.n, a.n)},
)


def stretched(draw, n):
    x = draw(n)
    return Case(src=x, n=n).expect(dst=x[np.arange(n) * (n - 1) // n])


index_product_in_32_bits = Pair(
    head("uint n;", src="float", dst="float")
    + """void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[uint([[uint64_t(i) @ i]] * (n - 1) / n)];
    }""",
    Family(stretched, n=(1, 1_000_000)),
    "mismatch",
    {"n": 65_537},
)


def _thirds(draw, n):
    return Case(n=n).expect(dst=(np.arange(n) % 3).astype(np.uint32))


loop_that_never_ends = Pair(
    head("uint n;", dst="uint")
    + """void main() {
    uint i = gl_GlobalInvocationID.x, rest = i % 300;
    if (i >= n) return;
    while ([[rest >= 3 @ rest != 0]]) rest -= 3; // <-
    dst[i] = rest;
    }""",
    Family(_thirds, n=(1, 10_000)),
    "timeout",
    {"n": 2},
)

dispatch_that_outlasts_the_driver = Pair(
    head("uint n;", dst="uint")
    + """void main() {
    uint i = gl_GlobalInvocationID.x;
    float x = i;
    for (uint j = 0; j < [[1 @ (n > 100 ? 60000 : 1)]]; j++) x = sin(x) + 2;
    if (i < n && x > 0) dst[i] = i % 3;
    }""",
    Family(_thirds, n=(1, 10_000)),
    "timeout",
    host={"threads": lambda a: a.n},
    faulty_host={"groups": lambda a: (160, 1 if a.n <= 100 else 60_000)},
)
