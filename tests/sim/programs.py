"""Random GLSL programs in which nothing is undefined, so that any two right implementations agree."""

from hypothesis import strategies as st
from samples import EXTENSIONS

LOCAL_SIZE = 24  # a whole number of lavapipe's subgroups at widths 4 and 8
VARIABLES = "abcd"
_UNARY = [
    "~{}",
    "-{}",
    "bitfieldReverse({})",
    "uint(bitCount({}))",
    "uint(findMSB({}))",
    "uint(findMSB(int({})))",
    "uint(findLSB({}))",
    "uint(abs(int({}) >> 1))",
    "uint(sign(int({})))",
    "uint(int(int8_t({})))",
    "uint(int(int16_t({})))",
    "uint(bitfieldExtract(int({}), 3, 9))",
    "table[{} % 5u]",
    "kept[{} & 3u]",
    "src[{} % 16u]",
    "v[{} & 3u]",
    "pack32(unpack8({}).wxzy)",
    "uint(float({} & 0xFFFFu) * 0.25)",
    "uint(int(roundEven(float(int({}) >> 20) * 0.5)))",
    "uint(int(floor(float16_t(int({}) >> 24) * 0.25hf)))",
    "floatBitsToUint(float({}))",
    "packHalf2x16(vec2({} & 1023u, 0.5))",
]
_BINARY = [
    *(f"{{}} {operator} {{}}" for operator in "+-*&|^"),
    "{} / ({} | 1u)",
    "{} % ({} | 1u)",
    "uint(int({}) / int({} & 255u | 2u))",
    "{} << ({} & 31u)",
    "{} >> ({} & 31u)",
    "uint(int({}) >> ({} & 31u))",
    "min({}, {})",
    "uint(max(int({}), int({})))",
    "uint(uint8_t({}) * uint8_t({}))",
    "uint(int(int16_t({}) - int16_t({})))",
    "uint(uint64_t({}) * {} >> 29)",
    "uint(int64_t(int({})) * int({}) >> 33)",
    "bitfieldInsert({}, {}, 5, 11)",
    "uint(dotPacked4x8EXT(int({}), int({})))",
    "dotPacked4x8EXT({}, {})",
    "(uvec2({}, {}) * v.zx + 1u).yx.x",
    "uint(double({}) * 0.5 + double({} >> 1))",
    "helper({}, {})",
]
_CONDITIONS = [
    "{} < {}",
    "int({}) >= int({})",
    "({} & 3u) == ({} & 3u)",
    "({} & 1u) == 0u && ({} & 2u) != 0u",
    "({} & 4u) == 0u || helper({}, 1u) > 7u",
    "any(lessThan(v.xy, uvec2({}, {})))",
]
_ACROSS_THE_SUBGROUP = [
    *(f"subgroup{name}({{}})" for name in ("Add", "Min", "Max", "Xor", "And", "Mul", "BroadcastFirst")),
    *(f"subgroup{scan}{name}({{}})" for scan in ("Inclusive", "Exclusive") for name in ("Add", "Or", "Min")),
    "uint(subgroupMin(int({})))",
    "subgroupBallot({} % 3u == 0u).x",
    "subgroupBallotExclusiveBitCount(subgroupBallot({} % 3u == 0u))",
    "uint(subgroupAny({} % 5u == 0u)) + uint(subgroupElect())",
]
_WITH_ALL_ACTIVE = [
    "subgroupShuffleXor({}, 3u)",
    "subgroupShuffle({}, a % gl_SubgroupSize)",
    "subgroupClusteredAdd({}, 4u)",
    "subgroupQuadSwapDiagonal({})",
]


def _form(forms, *parts):
    return st.builds(lambda form, *texts: form.format(*texts), st.sampled_from(forms), *parts)


def _wrapped(forms):
    return [f"({form})" for form in forms]


variables = st.sampled_from(VARIABLES)
_leaves = variables | st.sampled_from(["i", "p.y", "0u", "1u", "7u", "0x80000000u", "0xFFFFFFFFu"])
expressions = st.recursive(
    _leaves,
    lambda inner: _form(_wrapped(_UNARY), inner) | _form(_wrapped(_BINARY), inner, inner),
    max_leaves=4,
)
conditions = _form(_CONDITIONS, variables, expressions)
_simple = st.one_of(
    _form(["{} += {};", "{} ^= {};"], variables, expressions),
    _form(
        ["kept[{} & 3u] = {};", "v[{} & 3u] += {};", "p = Pair(p.y ^ {}, p.x + {});"], variables, expressions
    ),
    _form(["{} += {} ? {} : {};"], variables, conditions, expressions, expressions),
    _form(["{{ uint t = {1}; stir({0}, t); }}", "atomicAdd(total[{} & 3u], {});"], variables, expressions),
)


@st.composite
def statements(draw, depth=0, in_loop=False):
    def block(in_loop=in_loop):
        return "{ " + " ".join(draw(st.lists(statements(depth + 1, in_loop), min_size=1, max_size=3))) + " }"

    kinds = (
        ["simple"]
        + ["if", "for", "do", "switch"] * (depth < 3)
        + ["jump"] * in_loop
        + ["return"] * bool(depth)
    )
    k, x = f"k{depth}", draw(variables)
    match draw(st.sampled_from(kinds)):
        case "if":
            return f"if ({draw(conditions)}) {block()} else {block()}"
        case "for":
            return f"for (uint {k} = {x} & 3u; {k} < 4u; {k}++) {{ {x} += {k}; {block(True)} }}"
        case "do":
            return f"{{ uint {k} = {x} % 3u; do {block(True)} while ({k}-- > 0u); }}"
        case "switch":
            return f"switch ({x} % 5u) {{ case 0u: {block()} case 3u: {block()} break; default: {block()} }}"
        case "jump":
            return f"if ({draw(conditions)}) {draw(st.sampled_from(['break', 'continue']))};"
        case "return":
            return f"if (({x} & 7u) == 1u) return;"
    return draw(_simple)


# Vulkan promises little of which invocations are active after they have parted, so these stay near the top.
_together = st.one_of(
    _form(["{} += {};"], variables, _form(_ACROSS_THE_SUBGROUP + _WITH_ALL_ACTIVE, variables)),
    _form(["if (({} & 2u) == 0u) {} += {};"], variables, variables, _form(_ACROSS_THE_SUBGROUP, variables)),
    _form(
        [f"tile[l] = {{}}; barrier(); {{}} += tile[{{}} % {LOCAL_SIZE}u]; barrier();"],
        *(expressions, variables, variables),
    ),
)
_HEAD = "".join(
    f"#extension GL_KHR_shader_subgroup_{name} : require\n"
    for name in ("arithmetic", "ballot", "vote", "shuffle", "clustered", "quad")
)


@st.composite
def programs(draw):
    parts = draw(st.lists(st.tuples(statements(), statements(), _together), min_size=2, max_size=3))
    functions = "\n".join(f"void part{n}() {{ {one}\n{two} }}" for n, (one, two, _) in enumerate(parts))
    calls = "\n".join(f"part{n}(); barrier(); {joint}" for n, (_, _, joint) in enumerate(parts))
    return f"""#version 450{EXTENSIONS}{_HEAD}#extension GL_EXT_integer_dot_product : require
layout(local_size_x = {LOCAL_SIZE}) in;
layout(binding = 0) readonly buffer Source {{ uint src[]; }};
layout(binding = 1) writeonly buffer Target {{ uvec4 dst[]; }};
layout(binding = 2) buffer Total {{ uint total[]; }};
struct Pair {{ uint x, y; }};
const uint table[5] = uint[](3u, 1000u, 0x80000001u, 77u, 0u);
shared uint tile[{LOCAL_SIZE}];
uint i, l, a, b, c, d, kept[4];
uvec4 v;
Pair p;
uint helper(uint x, uint y) {{
    for (uint k = 0u; k < (y & 3u); k++) {{ if ((x & 3u) == 0u) return x + k; x = x * 5u + 1u; }}
    return x ^ y;
}}
void stir(inout uint x, uint y) {{ uint carry; x = uaddCarry(x, y, carry) + carry; }}
{functions}
void main() {{
    i = gl_GlobalInvocationID.x; l = gl_LocalInvocationID.x;
    a = src[4u * i]; b = src[4u * i + 1u]; c = src[4u * i + 2u]; d = src[4u * i + 3u];
    kept = uint[](d, c, b, a); v = uvec4(a, b, c, d) >> 3; p = Pair(a, i);
    {calls}
    atomicAdd(total[0], a & 1u);
    dst[i] = uvec4(a, b, c, d) + v * 3u + uvec4(kept[0], kept[1], kept[2], kept[3]) * 5u + p.x * 7u + p.y;
}}"""
