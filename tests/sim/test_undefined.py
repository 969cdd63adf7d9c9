"""Each rule for undefined results, on both sides of its boundary."""

import functools

import numpy as np
import pytest
from samples import buffers, kinds, passes, shader

import vkkit
from vkkit import Case
from vkkit.runtime.sim.undefined import RULES
from vkkit.spirv.module import DECORATION, Instruction, Module

INF, NAN, LOWEST = np.inf, np.nan, -(2**31)
# The instruction, an expression, operands that make it undefined, the nearest that do not, and their result.
# x, y and z are floats; a, b and c are the same as int, and u, v and w as uint.
PORTABLE = [
    ("ConvertFToU", "uint(x)", [-1], [-0.99], 0),
    ("ConvertFToU", "uint(x) >> 8", [2**32], [2**32 - 256], 2**24 - 1),
    ("ConvertFToS", "int(x)", [2**31], [LOWEST], LOWEST),
    ("ConvertFToS", "int(x)", [NAN], [-7.9], -7),
    ("ConvertFToS", "int(x / y)", [1, 0], [1, 0.25], 4),
    ("UDiv", "u / v", [1, 0], [7, 2], 3),
    ("UMod", "u % v", [1, 0], [7, 2], 1),
    ("SDiv", "a / b", [LOWEST, -1], [-7, 2], -3),
    ("SDiv", "a / b", [1, 0], [LOWEST, 1], LOWEST),
    ("SMod", "a % b", [-1, 3], [2**30 + 128, 3], 0),
    ("SMod", "a % b", [1, -3], [0, 3], 0),
    ("FMod", "mod(x, y)", [1, 0], [-1, 4], 3),
    ("ShiftRightLogical", "u >> v", [5, 32], [LOWEST, 31], 1),
    ("ShiftRightArithmetic", "a >> b", [5, -1], [LOWEST, 31], -1),
    ("ShiftLeftLogical", "a << b", [5, 32], [3, 31], LOWEST),
    ("BitFieldUExtract", "bitfieldExtract(u, b, c)", [255, 30, 8], [-1, 24, 8], 255),
    ("BitFieldUExtract", "bitfieldExtract(u, b, c)", [255, -1, 2], [255, 0, 32], 255),
    ("BitFieldSExtract", "bitfieldExtract(a, b, c)", [255, 0, 33], [255, 32, 0], 0),
    ("BitFieldSExtract", "bitfieldExtract(a, b, c)", [255, 2, -1], [LOWEST, 28, 4], -8),
    ("BitFieldInsert", "bitfieldInsert(0, a, b, c)", [1, 32, 1], [1, 31, 1], LOWEST),
    ("BitFieldInsert", "bitfieldInsert(7, a, b, c)", [1, 1, 32], [9, 0, 32], 9),
    ("FSign", "sign(x)", [NAN], [-3], -1),
    ("Atan2", "atan(x, y)", [0, 0], [0, 1], 0),
    ("Pow", "pow(x, y)", [-2, 2], [2, 2], 4),
    ("Pow", "pow(x, y)", [0, 0], [0, 2], 0),
    ("FMin", "min(x, y)", [NAN, 1], [2, 1], 1),
    ("FMax", "max(x, y)", [1, NAN], [1, -INF], 1),
    ("FClamp", "clamp(x, y, z)", [0.5, 1, 0], [0.5, 1, 1], 1),
    ("FClamp", "clamp(x, y, z)", [NAN, 0, 1], [7, 0, 1], 1),
    ("UClamp", "clamp(u, v, w)", [0, -1, 1], [0, 1, -1], 1),
    ("SClamp", "clamp(a, b, c)", [0, 1, -1], [0, -1, 1], 0),
    ("SmoothStep", "smoothstep(x, y, z)", [1, 1, 0], [0, 1, 0.5], 0.5),
    ("Ldexp", "ldexp(x, b)", [2, 127], [1, 127], 2.0**127),
    ("Ldexp", "ldexp(x, b)", [0.01, 129], [3, -2], 0.75),
    ("PackSnorm4x8", "packSnorm4x8(vec4(x, 0, 0, 0))", [NAN], [-2], 129),
    ("PackUnorm4x8", "packUnorm4x8(vec4(x, 0, 0, 0))", [NAN], [2], 255),
    ("PackSnorm2x16", "packSnorm2x16(vec2(x, 0))", [NAN], [2], 32767),
    ("PackUnorm2x16", "packUnorm2x16(vec2(x, 0))", [NAN], [-2], 0),
    ("Asin", "asin(x)", [1.000001], [1], np.pi / 2),
    ("Acos", "acos(x)", [-1.000001], [-1], np.pi),
    ("Acosh", "acosh(x)", [0.999999], [1], 0),
    ("Atanh", "atanh(x)", [1], [0.5], np.arctanh(0.5)),
    ("Log", "log(x)", [-1], [1], 0),
    ("Log2", "log2(x)", [-1], [8], 3),
    ("Sqrt", "sqrt(x)", [-1e-9], [0], 0),
    ("InverseSqrt", "inversesqrt(x)", [-1], [4], 0.5),
    ("Normalize", "normalize(vec2(x, y)).x", [0, 0], [-2, 0], -1),
    ("VectorExtractDynamic", "(vec2(x) * vec2(1, 2))[b]", [1, 2], [3, 1], 6),
]
ON_WGPU = [row for row in PORTABLE if not row[0].startswith(("Ldexp", "Pack"))]  # it refuses those
# These need features or extensions.
OTHERS = [
    ("MatrixInverse", "inverse(mat2(x, y, y, z))[0][0]", [1, 2, 4], [1e-9, 0, 1e9], 1e9),
    ("PackDouble2x32", "packDouble2x32(uvec2(0, u))", [0x7FF00000], [0x3FF00000], 1),
    ("VectorInsertDynamic", "inserted(vec2(0), x, v).y", [3, 2], [3, 1], 3),
    ("SRem", "remainder(a, b)", [-1, 2], [7, 2], 1),
    ("FRem", "remainder(x, y)", [1, 0], [-7, 2], -1),
    ("NClamp", "nan_clamp(x, y, z)", [0, 1, 0], [NAN, 0, 1], 0),
    ("FrexpStruct", "frexp(x, exponent)", [INF], [3], 0.75),
    ("Frexp", "old_frexp(x, exponent) + exponent", [NAN], [3], 2.75),
    ("SDotAccSat", "dotAccSatEXT(ivec2(a), ivec2(b), c)", [2**15, 2**15, 0], [2**14, -(2**16), -1], LOWEST),
    ("UDotAccSat", "dotAccSatEXT(uvec2(u), uvec2(v), w)", [2**16, 2**15, 0], [2**15, 2**15, 0], 2**31),
    ("SUDotAccSat", "dotAccSatEXT(ivec2(a), uvec2(v), c)", [2**15, 2**15, 0], [-3, 2, 1], -11),
    ("GroupNonUniformBroadcast", "subgroupBroadcast(x, i * v)", [3, 1], [3, 0], 3),
    ("GroupNonUniformRotateKHR", "subgroupRotate(x, i * v)", [3, 1], [3, 0], 3),
    ("GroupNonUniformQuadBroadcast", "subgroupQuadBroadcast(x, v)", [3, 4], [3, 3], 3),
    ("GroupNonUniformInverseBallot", "subgroupInverseBallot(uvec4(15 + i * u))", [16], [0], 1),
    ("GroupNonUniformBallotBitExtract", "subgroupBallotBitExtract(uvec4(~0u), u)", [8], [7], 1),
    ("GroupNonUniformBallotFindLSB", "subgroupBallotFindLSB(uvec4(u))", [256], [128], 7),
    ("GroupNonUniformBallotFindMSB", "subgroupBallotFindMSB(uvec4(u))", [256], [257], 0),
    ("GroupNonUniformFMin", "subgroupMin(i == 0 ? x : y)", [NAN, NAN], [NAN, 2], 2),
    ("GroupNonUniformFMax", "subgroupClusteredMax(i == 0 ? x : y, 4)", [NAN, NAN], [2, NAN], 2),
]
ROWS = PORTABLE + OTHERS
_SUBGROUPS = (
    f"KHR_shader_subgroup_{part}" for part in ("arithmetic", "ballot", "quad", "clustered", "rotate")
)
_DECLARATIONS = (
    "".join(
        f"#extension GL_{name} : require\n"
        for name in (*_SUBGROUPS, "EXT_spirv_intrinsics", "EXT_integer_dot_product")
    )
    + """
spirv_instruction(id = 78) vec2 inserted(vec2 vector, float part, uint index);
spirv_instruction(id = 138) int remainder(int a, int b);
spirv_instruction(id = 140) float remainder(float x, float y);
spirv_instruction(set = "GLSL.std.450", id = 81) float nan_clamp(float x, float low, float high);
spirv_instruction(set = "GLSL.std.450", id = 51) float old_frexp(float x, spirv_by_reference int exponent);
"""
)
FIRST = 100  # the line of the first row
SIMULATOR = vkkit.device("sim", subgroup_size=8)


def kernel_of(rows, stored="found"):
    """Four invocations compute each row, on a line of its own."""
    lines = (
        f"{{ OPERANDS({number}); float found = float({row[1]}); dst[{number}][i] = {stored}; }}"
        for number, row in enumerate(rows)
    )
    operands = (
        "#define OPERANDS(row) float x = floats[row].x, y = floats[row].y, z = floats[row].z; int exponent, "
        "a = ints[row].x, b = ints[row].y, c = ints[row].z; uint u = a, v = b, w = c\n"
    )
    special = any(row in OTHERS for row in rows)
    declarations = _DECLARATIONS * special + operands + buffers(floats="vec4", ints="ivec4", dst="float[4]")
    body = f"\n#line {FIRST}\n" + "\n".join(lines)
    return shader(declarations, body, "local_size_x = 4", groups=1, target="vulkan1.2")


def case_of(rows, column):
    floats = np.array([[*row[column], 0, 0, 0][:4] for row in rows], np.float64)
    ints = np.nan_to_num(floats, posinf=0, neginf=0).astype("i8").astype("i4")
    return Case(floats=floats.astype("f4"), ints=ints)


@functools.cache
def undefined_findings(portable, stored):
    rows = PORTABLE if portable else OTHERS
    case = case_of(rows, 2).expect(dst=np.zeros((len(rows), 4)))
    findings = vkkit.check(kernel_of(rows, stored), case, device=SIMULATOR).findings
    return {
        finding.line - FIRST + len(PORTABLE) * (not portable): finding
        for finding in findings
        if finding.kind == "undefined"
    }


@pytest.mark.parametrize("number", range(len(ROWS)), ids=[row[0] for row in ROWS])
def test_an_undefined_result_that_is_stored_is_a_finding_with_its_operands(number):
    finding = undefined_findings(number < len(PORTABLE), "found")[number]
    assert any(rule.why in finding.message for rule in RULES[ROWS[number][0]])
    assert finding.figures["operands"]


@pytest.mark.parametrize("stored", ["0", "mix(found, 0.0, i < 9)", "i < 9 ? 0 : found"])
def test_one_that_is_dropped_is_none_unless_it_divides_an_integer_by_zero(stored):
    found = undefined_findings(True, stored) | undefined_findings(False, stored)
    assert [finding.summary.partition(" is")[0] for finding in found.values()] == ["1 / 0", "1 % 0", "1 / 0"]


@pytest.mark.parametrize(
    ("device", "rows"),
    [(SIMULATOR, ROWS), ("vulkan", PORTABLE), ("wgpu", ON_WGPU)],
    ids=["sim", "vulkan", "wgpu"],
)
def test_the_back_ends_agree_on_the_nearest_defined_results(device, rows):
    expected = np.array([[row[4]] * 4 for row in rows], np.float64)
    passes(
        vkkit.check(
            kernel_of(rows), case_of(rows, 3).expect(dst=expected).within(atol=1e-3, rtol=1e-7), device=device
        )
    )


# The instruction, an expression, a decoration, operands that break its promise, and others that keep it.
WRAPPING = [
    ("IAdd", "a + b", "NoSignedWrap", [2**31 - 1, 1], [-1, 1]),
    ("IAdd", "a + b", "NoUnsignedWrap", [-1, 1], [2**31 - 1, 1]),
    ("ISub", "a - b", "NoUnsignedWrap", [0, 1], [LOWEST, 1]),
    ("IMul", "a * b", "NoSignedWrap", [2**16, 2**15], [-1, 2]),
    ("SNegate", "-a", "NoSignedWrap", [LOWEST], [-1]),
    ("ShiftLeftLogical", "a << b", "NoSignedWrap", [1, 31], [-1, 31]),
    ("SAbs", "abs(a)", "NoSignedWrap", [LOWEST], [-1]),
]


@pytest.mark.parametrize("row", WRAPPING, ids=lambda row: f"{row[0]}-{row[2]}")
def test_wrapping_is_undefined_only_under_a_decoration(row, tmp_path):
    def is_undefined(kernel, column):
        case = case_of([row], column).expect(dst=np.zeros((1, 4)))
        return "undefined" in kinds(vkkit.check(kernel, case, device=SIMULATOR))

    plain, path = kernel_of([row]), tmp_path / "decorated.spv"
    module = Module.parse(plain.replace(optimize=False).compile().spirv)
    (found,) = module.all("ExtInst" if row[0] == "SAbs" else row[0])
    code = list(module.instructions)
    decoration = Instruction("Decorate", (found.result, DECORATION.number(row[2])))
    code.insert(code.index(module.all("Decorate")[0]), decoration)
    path.write_bytes(bytes(Module(module.header, code)))
    decorated = vkkit.Kernel(path, groups=1)
    assert is_undefined(decorated, 3) and not is_undefined(decorated, 4) and not is_undefined(plain, 3)


def test_every_rule_is_tried():
    assert {row[0] for row in ROWS + WRAPPING} == RULES.keys()


def _check(*lines, values=range(64)):
    kernel = shader(
        buffers(src="float", dst="float") + "shared uint tile[64];",
        f"\n#line {FIRST}\n" + "\n".join(lines),
        groups=1,
    )
    return vkkit.check(kernel, Case(src=np.array(values, "f4")).expect(dst=np.zeros(64)), device=SIMULATOR)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        ("if (bits == 3) tile[i] = 0; dst[i] = 0;", "invocation 32 of workgroup 0 then branches on it"),
        ("dst[i] = 0 * src[bits & 1];", "invocation 32 of workgroup 0 then uses it as an index"),
        (
            "tile[i] = bits; barrier(); dst[i] = 0.0 * tile[i + 32 & 63];",
            "invocation 0 of workgroup 0 then stores",
        ),
    ],
)
def test_a_use_is_traced_back_to_the_line_and_the_operands(use, words):
    (finding,) = _check("uint bits = i + 1 >> i;", use).findings
    assert (finding.kind, finding.line, finding.other_line) == ("undefined", FIRST, FIRST + 1)
    assert finding.figures["operands"] == (33, 32) and words in finding.message


def test_the_operands_are_those_of_the_value_that_was_used_and_not_of_one_that_was_dropped():
    (finding,) = _check(
        "float root; for (int turn = 1; turn <= 3; turn++) { float next = sqrt(-src[i] * turn);",
        "if (turn == 2) root = next; } dst[i] = float(i == 7 && root > 9);",
    ).findings
    assert finding.summary.startswith("sqrt(-14) is undefined")


def test_a_maximum_with_a_nan_is_harmless_where_either_answer_gives_nan():
    body = "float x = src[i]; dst[i] = isnan(x - max(x, 1)) == isnan(x) ? 0 : 1;"
    passes(_check(body, values=[NAN, 2] * 32))


@pytest.mark.parametrize("settled", [True, False])
@pytest.mark.parametrize(
    "zero",
    [
        "!any(bvec2(settled, bits == 3))",
        "all(bvec3(true, bits == 3, !settled))",
        "~(bits | (settled ? ~0u : 1u))",
        "!subgroupAny(i % 2 == 0 ? settled : bits == 3)",
        "subgroupAll(i % 2 == 0 ? !settled : bits == 3)",
    ],
)
def test_an_undefined_operand_is_harmless_where_another_settles_the_result(zero, settled):
    declarations = "#extension GL_KHR_shader_subgroup_vote : require\n" + buffers(dst="uint")
    body = f"bool settled = {str(settled).lower()}; uint bits = i >> i; dst[i] = uint({zero});"
    case = Case().expect(dst=np.zeros(64, "u4"))
    report = vkkit.check(shader(declarations, body, groups=1), case, device=SIMULATOR)
    assert report.ok if settled else "undefined" in kinds(report)


def test_an_undefined_constant_is_named_at_the_line_that_uses_it():
    constants = "layout(constant_id = 9) const uint BITS = 32; const uint MASK = (1u << BITS) - 1;"
    kernel = shader(constants + buffers(dst="uint"), f"\n#line {FIRST}\ndst[i] = i + 1 & MASK;", groups=1)
    (finding,) = vkkit.check(kernel, Case().expect(dst=np.arange(1, 65)), device=SIMULATOR).findings[:1]
    assert finding.line == FIRST and finding.summary.startswith("the constant 1 << 32 is undefined")


def test_a_large_half_is_shown_in_full():
    kernel = shader(buffers(src="float16_t", dst="uint"), "dst[i] = uint(src[i]);", groups=1)
    case = Case(src=np.full(64, -65504, "f2")).expect(dst=np.zeros(64, "u4"))
    assert "uint(-65504) is undefined" in repr(vkkit.check(kernel, case, device=SIMULATOR))
