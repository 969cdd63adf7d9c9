"""Faults in reaching a tensor: strides, offsets, addresses and the ends of arrays."""

import numpy as np
from hunting.faults.pair import Pair, head, wide

import vkkit
from vkkit import Case, Family


def rotated_view(draw, pairs, heads, padding):
    x = draw((heads, 2 * pairs + padding))[:, : 2 * pairs]
    turned = np.stack([-x[:, 1::2], x[:, ::2]], axis=-1).reshape(x.shape)
    return Case(io=vkkit.view(x), pairs=pairs, heads=heads).expect(io=turned)


def _rotation(body, kinds, smallest):
    return Pair(
        head("uint pairs; uint heads; uint stride;", io="float")
        + f"""void main() {{
        uint pair = gl_GlobalInvocationID.x, row = gl_WorkGroupID.y, from = row * stride + 2 * pair;
        {body}
        }}""",
        Family(rotated_view, pairs=(1, 128), heads=(1, 32), padding=(0, 8)),
        kinds,
        smallest,
        host={"threads": lambda a: (a.pairs, a.heads)},
        binds={"stride": lambda a: a.io.strides[0]},
    )


view_written_as_if_dense = _rotation(
    """if (pair >= pairs) return;
    uint to = [[from @ 2 * (row * pairs + pair)]];
    vec2 v = vec2(io[from], io[from + 1]);
    io[to] = -v.y; io[to + 1] = v.x;""",
    "race mismatch out-of-bounds-write",
    {"pairs": 1, "heads": 2, "padding": 1},
)
gaps_of_a_view_written = _rotation(
    """if (pair >= [[pairs @ (row + 1 < heads ? stride / 2 : pairs)]]) return;
    vec2 v = vec2(io[from], io[from + 1]);
    io[from] = -v.y; io[from + 1] = v.x; // <-""",
    "out-of-bounds-write",
    {"pairs": 1, "heads": 2, "padding": 2},
)


def reversed_in_place(draw, n):
    x = draw(n)
    return Case(io=x, n=n).expect(io=x[::-1])


in_place_across_workgroups = Pair(
    head("uint n;", io="float").replace("buffer", "coherent buffer")
    + """void main() {
    uint i = gl_GlobalInvocationID.x, j = n - 1 - i;
    vec2 both = i < n && [[i < j @ true]] ? vec2(io[i], io[j]) : vec2(0); // <-
    memoryBarrierBuffer(); barrier();
    if (i < n && [[i < j @ true]]) { io[i] = both.y; [[io[j] = both.x; @ ]] } // <-
    }""",
    Family(reversed_in_place, n=(1, 10_000)),
    "race",
    {"n": 65},
)


def gathered(draw, rows, columns, offset):
    table = draw(offset + 7 * columns)[offset:].reshape(7, columns)
    ids = draw(rows, "i32", 0, 6)
    return Case(src=vkkit.view(table), ids=ids, columns=columns).expect(dst=table[ids])


def _gather(skipped, says=""):
    return Pair(
        head("uint columns; uint skip;", src="float", ids="int", dst="float")
        + f"""void main() {{
        uint c = gl_GlobalInvocationID.x, row = gl_WorkGroupID.y;
        if (c < columns) dst[row * columns + c] = src[ {skipped} + ids[row] * columns + c]; // <-
        }}""",
        Family(gathered, rows=(1, 50), columns=(1, 1000), offset=(0, 9)),
        "mismatch",
        {"rows": 1, "columns": 1},
        says,
        host={"threads": lambda a: (a.columns, a.rows)},
        binds={"skip": lambda a: a.src.misalignment},
    )


misalignment_ignored = _gather("[[skip @ 0]]")
misalignment_in_too_few_bits = _gather("[[skip @ (skip & 1)]]")


def doubled(draw, n):
    x = draw(n)
    return Case(src=x, n=n).expect(dst=2 * x)


vector_load_over_the_end = Pair(
    head("uint n;", src="float", dst="float")
    + """layout(binding = 0) readonly buffer Wide { vec4 src4[]; };
    void main() {
    uint i = 4 * gl_GlobalInvocationID.x;
    if (i >= n) return;
    vec4 v = vec4(0);
    if ([[i + 4 <= n @ true]]) v = src4[i / 4]; // <-
    else for (uint k = 0; i + k < n; k++) v[k] = src[i + k];
    for (uint k = 0; k < 4 && i + k < n; k++) dst[i + k] = 2 * v[k];
    }""",
    Family(doubled, n=(1, 1_000_000)),
    "out-of-bounds-read",
    {"n": 1},
    host={"threads": lambda a: -(-a.n // 4)},
)


def halves(draw, n):
    x = draw(n, "f16")
    return Case(src=x, n=n).expect(dst=wide(x))


prefetch_past_a_long_row = Pair(
    head("uint n;", src="float16_t", dst="float")
    + """void main() {
    uint i = gl_LocalInvocationID.x;
    if (i >= n) return;
    float next = src[i];
    for (; i < n; i += 64) {
        dst[i] = next;
        if (i + 64 < n [[ @ || n > 1500]]) next = src[i + 64]; // <-
    }}""",
    Family(halves, n=(1, 4096)),
    "out-of-bounds-read",
    {"n": 1501},
    host={"groups": 1},
)

address_one_too_far = Pair(
    """#extension GL_EXT_buffer_reference : require
    layout(local_size_x = 64) in;
    layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
    layout(push_constant) uniform Push { uint64_t from; uint64_t to; uint n; };
    void main() {
    uint i = gl_GlobalInvocationID.x;
    float x = Floats(from).at[min(i, [[n - 1 @ n]])]; // <-
    if (i < n) Floats(to).at[i] = 2 * x;
    }""",
    Family(doubled, n=(1, 100_000)),
    "out-of-bounds-read",
    {"n": 1},
    host={"threads": lambda a: a.n},
    binds={"from": lambda a: a.src.address, "to": lambda a: a.dst.address},
)


def cached_rows(draw, columns):
    x = draw(columns, "f32", 1, 2)
    return Case(src=x, columns=columns).expect(dst=x[::-1])


local_array_too_short = Pair(
    head("uint columns;", src="float", dst="float")
    + """void main() {
    float kept[ [[16 @ 15]] ];
    uint t = gl_LocalInvocationID.x;
    for (uint c = t; c < columns; c += 64) kept[c / 64] = src[c]; // <-
    for (uint c = t; c < columns; c += 64) dst[columns - 1 - c] = kept[c / 64]; // <-
    }""",
    Family(cached_rows, columns=(1, 1000)),
    "out-of-bounds-write",
    {"columns": 961},
    host={"groups": 1},
)
