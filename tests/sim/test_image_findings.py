"""What the simulator reports of images, the idioms on which it keeps quiet, and the debugger on a texel."""

import numpy as np
import pytest
from hunting.faults import device_warnings
from samples import buffers, kinds, passes, shader

import vkkit
from vkkit import Case

PIXELS = np.arange(35, dtype="f4").reshape(5, 7)
COPY = "imageStore(dst, p, texelFetch(src, p, 0));"
INSIDE = "if (p.x >= 7 || p.y >= 5) return;"
EXTENSIONS = "".join(
    f"#extension GL_{name} : require\n" for name in ("KHR_memory_scope_semantics", "EXT_nonuniform_qualifier")
)


def kernel(*lines, format="r32f", qualifier="", declarations="", **settings):
    """One workgroup of 8 x 8, in which `p` is an invocation's place. The first line is line 100."""
    declarations = f"""{EXTENSIONS}{declarations}
    layout(binding = 0) uniform sampler2D src;
    layout(binding = 1, {format}) {qualifier} uniform image2D dst;"""
    body = "ivec2 p = ivec2(gl_GlobalInvocationID);\n#line 100\n" + "\n".join(lines)
    return shader(declarations, body, "local_size_x = 8, local_size_y = 8", **settings)


def check(shader, expected=PIXELS, **arguments):
    return vkkit.check(shader, Case(**{"src": PIXELS, **arguments}).expect(dst=expected), device="sim")


FAULTS = {
    "a fetch before the image": (
        kernel(INSIDE, "vec4 left = texelFetch(src, p - ivec2(1, 0), 0);", "imageStore(dst, p, left);"),
        ("out-of-bounds-read", 101, 102, "src(-1, 0) is read, but the image has 7 x 5 texels"),
    ),
    "a stray texel that is multiplied by zero": (
        kernel("vec4 x = texelFetch(src, p + 3, 0);", "imageStore(dst, p, texelFetch(src, p, 0) + 0 * x);"),
        ("out-of-bounds-read", 100, 101, "src(7, 3) is read"),
    ),
    "a stray texel that decides a branch": (
        kernel("if (texelFetch(src, p, 0).x >= 0)", COPY),
        ("out-of-bounds-read", 100, 100, "invocation 7 of workgroup 0 then branches on it"),
    ),
    "a fetch from a mip level": (
        kernel(INSIDE, "imageStore(dst, p, texelFetch(src, p / 2, 1));"),
        ("out-of-bounds-read", 101, 101, "from a mip level that the image lacks"),
    ),
    "the size of a mip level": (
        kernel(INSIDE, "if (p.x < 99 * textureSize(src, 1).x)", COPY),
        ("undefined", 101, 101, "the size of mip level 1 is undefined"),
    ),
    "a coordinate that nothing wrote": (
        kernel(INSIDE, "ivec2 q;", "imageStore(dst, p, texelFetch(src, q, 0));"),
        ("uninitialised", 102, 102, "addresses an image with it"),
    ),
    "a stored component that nothing wrote": (
        kernel("vec4 x; x.yzw = vec3(0);", "imageStore(dst, p, x);"),
        ("uninitialised", 101, 101, "stores it in dst"),
    ),
    "two stores to one texel": (
        kernel(INSIDE, "imageStore(dst, p / ivec2(2, 1), texelFetch(src, p, 0));"),
        ("race", 101, 101, "writes dst(0, 0), which invocation 1 of workgroup 0 writes with another value"),
    ),
    "a texel that is private in Vulkan's memory model": (
        kernel(
            "if (p.x < 7 && p.y < 5) " + COPY,
            "controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsImage, 8);",
            "imageLoad(dst, ivec2(0));",
            declarations="#pragma use_vulkan_memory_model",
        ),
        ("race", 102, 100, "private to its invocation: declare the image coherent"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults(name):
    faulty, (kind, line, other_line, words) = FAULTS[name]
    report = check(faulty)
    found = report.findings[0]
    assert (found.kind, found.line, found.other_line) == (kind, line, other_line), report
    assert words in found.message
    assert not any(f"line {line}:" in text for text in report.warnings)


def test_a_stray_read_has_its_image_and_coordinate_as_figures():
    found = check(FAULTS["a fetch before the image"][0]).findings[0]
    assert (found.figures["variable"], found.figures["index"]) == ("src", (-1, 0))


QUIET = {
    "stores outside the image": kernel("imageStore(dst, p, texelFetch(src, min(p, ivec2(6, 4)), 0));"),
    "an undefined value that is stored outside": kernel(INSIDE, COPY, "vec4 x; imageStore(dst, -1 - p, x);"),
    "undefined components that the format lacks": kernel(
        INSIDE, "vec4 x; x.x = texelFetch(src, p, 0).x; imageStore(dst, p, x);"
    ),
    "samples outside the image": kernel("imageStore(dst, p, textureLod(src, (p + 0.5) / vec2(7, 5), 0));"),
    "robust reads outside, which are zero": kernel(
        "imageStore(dst, p, texelFetch(src, p, 0) + texelFetch(src, p + 9, 0));", robust=True
    ),
    "the same value from two invocations": kernel("p = min(p, ivec2(6, 4));", COPY),
    "a coherent image in Vulkan's memory model": kernel(
        "if (p.x < 7 && p.y < 5) " + COPY,
        "controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsImage, 8);",
        "imageLoad(dst, ivec2(0));",
        qualifier="workgroupcoherent",
        declarations="#pragma use_vulkan_memory_model",
    ),
}


@pytest.mark.parametrize("name", QUIET)
def test_idioms(name):
    assert not passes(check(QUIET[name])).warnings


def test_a_stray_read_whose_value_is_dropped_is_only_a_warning():
    (warning,) = passes(check(kernel(COPY))).warnings
    assert warning.startswith(
        "line 100: invocation 7 of workgroup 0 reads src(7, 0), but the image has 7 x 5"
    )


@pytest.mark.parametrize(("format", "channels"), [("r8", 1), ("rg16_snorm", 2), ("r11f_g11f_b10f", 3)])
def test_a_read_of_an_unwritten_output_is_seen_in_any_format(format, channels):
    zeros = np.zeros((5, 7, channels))
    clear, add = "imageStore(dst, p, vec4(0));", "imageStore(dst, p, imageLoad(dst, p));"
    passes(check(kernel(INSIDE, clear, add, format=format), zeros))
    found = check(kernel(INSIDE, add, format=format), zeros).findings[0]
    assert (found.kind, found.line) == ("uninitialised", 101)


def test_a_stray_atomic_changes_nothing_and_gives_an_undefined_value():
    declarations = buffers(dst="uint") + "layout(binding = 1, r32ui) uniform uimage1D bins;"
    case = Case(bins=np.zeros(60, "u4")).expect(bins=np.ones(60), dst=np.zeros(64))
    used, dropped = (
        vkkit.check(
            shader(declarations, f"dst[i] = {factor} * imageAtomicAdd(bins, int(i), 1u);", groups=1),
            case,
            device="sim",
        )
        for factor in (1, 0)
    )
    assert kinds(used) == {"out-of-bounds-read"} and "bins(60)" in passes(dropped).warnings[0]


@pytest.mark.parametrize(("subgroup_size", "uniform"), [(32, True), (64, False)])
def test_a_descriptor_index_need_be_uniform_only_within_a_subgroup(subgroup_size, uniform):
    declarations = buffers(dst="float") + "layout(binding = 1) uniform sampler1D parts[2];"
    chooser = shader(declarations, "dst[i] = texelFetch(parts[i / 32], 0, 0).x;")
    case = Case(parts=[np.zeros(1), np.ones(1)]).expect(dst=np.arange(64) // 32)
    report = vkkit.check(chooser, case, device=vkkit.device("sim", subgroup_size=subgroup_size))
    assert kinds(report) == (set() if uniform else {"undefined"})


def test_each_buffer_of_an_array_has_its_own_bounds():
    declarations = EXTENSIONS + "layout(binding = 0) buffer Part { float values[]; } parts[2];"
    writer = shader(declarations, "parts[nonuniformEXT(i / 32)].values[i % 32] = 1;", groups=1)
    (found,) = vkkit.check(writer, Case().expect(parts=[np.ones(32), np.ones(31)]), device="sim").findings
    assert "writes parts[1].values[31], but the buffer has 31 elements" in found.message


def packed(body, reads="float", format="rgba32f"):
    """`x` is an invocation's texel."""
    prefix = {"float": "", "int": "i"}[reads]
    declarations = f"""layout(binding = 0) uniform {prefix}sampler3D src;
    layout(binding = 1, {format}) uniform writeonly {prefix}image3D dst;"""
    body = f"""ivec3 p = ivec3(gl_GlobalInvocationID);\n#line 100
    {prefix}vec4 x = texelFetch(src, p, 0);\n{body}\nimageStore(dst, p, x);"""
    return shader(declarations, body, "local_size_x = 1")


RELU = "for (int k = 0; k < 4; k++) if (x[k] < 0) x[k] = 0;"


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize(("reads", "format"), [("float", "rgba16f"), ("int", "rgba8i")])
def test_unused_lanes_may_be_branched_on_and_stored_in_unused_lanes(axis, reads, format):
    x = np.random.default_rng(0).integers(-9, 9, (2, 5, 6, 7)).astype(f"{reads[0]}4")
    case = Case(src=vkkit.image(x, format, packed=axis, unused=np.nan))
    case = case.expect(dst=vkkit.image(np.maximum(x, 0), packed=axis))
    assert not passes(vkkit.check(packed(RELU, reads, format), case, device="sim")).warnings
    found = vkkit.check(packed(RELU + "x.x += x.w - x.w;", reads, format), case, device="sim").findings[0]
    assert (found.kind, found.line) == ("uninitialised", 100)
    assert found.figures["lanes"] == tuple("xyzw"[x.shape[axis] % 4 :])


def totals(unused=None):
    x = np.arange(5, dtype="f4")
    total = np.repeat([x[:4].sum(), x[4]], [4, 1])
    return Case(src=vkkit.image(x, packed=0, unused=unused)).expect(dst=vkkit.image(total, packed=0))


SUM = "x = vec4(dot(x, vec4(1)));"


def test_only_a_hunt_poisons_unused_lanes_and_not_those_that_are_promised_zeros():
    passes(vkkit.check(packed(SUM), totals(), device="sim"))
    passes(vkkit.hunt(packed(SUM), totals(unused=0), device="sim"))
    found = vkkit.hunt(packed(SUM), totals(), device="sim")
    assert kinds(found) == {"uninitialised", "mismatch"} and "unused=0" in found.findings[0].message
    assert kinds(vkkit.check(packed(SUM), found.case, device="vulkan")) == {"mismatch"}


def two_steps(first):
    steps = {"first": packed(first).bind(dst="between"), "sum": packed(SUM).bind(src="between")}
    return vkkit.Chain(steps, {"between": vkkit.image(vkkit.empty(5), packed=0)})


def test_poison_passes_through_a_chain_unless_a_step_clears_the_lanes():
    passes(vkkit.check(two_steps("if (p.x == 1) x.yzw = vec3(0);"), totals(np.nan), device="sim"))
    found = vkkit.check(two_steps(""), totals(np.nan), device="sim").findings[0]
    assert (found.kind, found.step, found.figures["lanes"]) == ("uninitialised", "sum", ("y", "z", "w"))


def test_the_debugger_follows_an_element_of_a_packed_image_back_through_a_chain():
    debugger = vkkit.debug(two_steps("x *= 2;"), totals())
    trace = debugger.trace("dst", 4)
    assert trace.invocation.workgroup == (1, 0, 0)
    assert str(trace.assignments[trace.store]) == "line 102: dst(1, 0, 0) = [8.0, 8.0, 8.0, 8.0]"
    (read,) = trace.reads
    assert (read.tensor, read.index, read.value, read.line) == ("between", (4,), 8.0, 100)
    assert debugger.trace(read.tensor, read.index, step=read.step).step == "first"
    with pytest.raises(vkkit.UsageError, match=r"has the shape \(5,\)"):
        debugger.trace("dst", 5)


def test_lines_count_the_texels_that_move_and_coverage_what_never_ran():
    copier = kernel(INSIDE, "if (p.x > 7)", COPY, COPY, format="r16f")
    lines = {one.line: one for one in vkkit.debug(copier, Case(src=PIXELS).expect(dst=PIXELS)).lines}
    assert (lines[103].bytes_read, lines[103].bytes_written) == (35 * 4, 35 * 2)
    assert "never run: line 102" in str(passes(check(copier)).coverage)


def test_an_overflow_in_a_store_of_halves_has_its_line():
    (found,) = check(kernel(INSIDE, COPY, format="r16f"), PIXELS, src=2000 * PIXELS).findings
    assert found.line == 101 and "imageStore(66000)" in found.message


def test_the_worst_device_truncates_halves_and_has_a_coarse_sampler():
    x = PIXELS / 33
    halves = Case(src=x).expect(dst=x.astype("f2")).within(atol=0)
    (warning,) = device_warnings(vkkit.hunt(kernel(INSIDE, COPY, format="r16f"), halves, device="sim"))
    assert warning.startswith("line 101: imageStore(") and "may round toward zero" in warning

    shifted = kernel("imageStore(dst, p, textureLod(src, (p + vec2(0.8, 0.5)) / vec2(7, 5), 0));")
    case = Case(src=vkkit.image(PIXELS, filter="linear")).expect(dst=PIXELS + 0.3 * (np.arange(7) < 6))
    assert not passes(vkkit.hunt(shifted, case, device="sim")).warnings
    (warning,) = device_warnings(vkkit.hunt(shifted, case.within(atol=1e-4), device="sim"))
    assert warning.startswith("line 100: the sample of src at") and "8 bits" in warning


@pytest.mark.parametrize(
    ("declared", "kind", "step"),
    [("r64ui) uniform u64image", "u8", "1ul << 40"), ("r32f) uniform image", "f4", "0.5")],
)
def test_atomics_on_images_of_64_bits_and_of_floats(declared, kind, step):
    needed = ("EXT_shader_image_int64", "EXT_shader_atomic_float")
    declarations = "".join(f"#extension GL_{name} : require\n" for name in needed)
    adder = shader(
        f"{declarations}layout(binding = 0, {declared}1D sums;", f"imageAtomicAdd(sums, int(i & 1), {step});"
    )
    case = Case(sums=np.zeros(2, kind)).expect(sums=np.full(2, 32 << 40 if kind == "u8" else 16, kind))
    passes(vkkit.check(adder, case, device="sim"))
