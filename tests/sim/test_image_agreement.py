"""The simulator against lavapipe, on images, samplers, texel buffers and arrays of descriptors."""

import itertools

import numpy as np
import pytest
from samples import buffers, shader

import vkkit
from vkkit import Case
from vkkit.spirv.image_formats import IMAGE_FORMATS

COUNT = 192  # invocations
PREFIXES = {"float": "", "int": "i", "uint": "u"}
# For each kind of image: the shape of its texels, in NumPy's order, and whether the first axis has layers.
KINDS = {
    "1D": ((7,), False),
    "2D": ((5, 7), False),
    "3D": ((3, 5, 7), False),
    "1DArray": ((3, 7), True),
    "2DArray": ((3, 5, 7), True),
}


def both(kernel, case):
    """The outputs of the simulator, and those of lavapipe."""
    return [vkkit.run(kernel, case, device=one) for one in ("sim", vkkit.device("vulkan", "llvmpipe"))]


def assert_agree(kernel, case, atol=0.0):
    ours, theirs = both(kernel, case)
    assert ours.keys() == theirs.keys() and ours
    for name in ours:
        assert np.unique(ours[name]).size > 1
        np.testing.assert_allclose(np.float64(ours[name]), np.float64(theirs[name]), rtol=0, atol=atol)


def vector(prefix, count):
    return f"{prefix}vec{count}" if count > 1 else {"": "float", "i": "int"}[prefix]


def values_for(chosen, rng):
    """What a shader stores: beyond the range of a normalised format, and within that of any other."""
    if chosen.numeric == "float":
        return rng.uniform(-1.5, 1.5, (COUNT, 4)).astype("f4") * (1 if chosen.normalised else 100)
    largest = np.resize(chosen.largest_codes, 4).astype("i8")
    low = -largest - 1 if chosen.numeric == "int" else 0
    return rng.integers(low, largest, (COUNT, 4), endpoint=True).astype(f"{chosen.numeric[0]}4")


@pytest.mark.parametrize("name", [name for name, one in IMAGE_FORMATS.items() if one.bits[0] < 64])
def test_each_format_is_stored_and_read_back(name):
    chosen = IMAGE_FORMATS[name]
    prefix = PREFIXES[chosen.numeric]
    declarations = buffers(src=f"{prefix}vec4", back=f"{prefix}vec4")
    declarations += f"layout(binding = 2, {name}) volatile uniform {prefix}image1D dst;"
    body = "imageStore(dst, int(i), src[i]); back[i] = imageLoad(dst, int(i));"
    src = values_for(chosen, np.random.default_rng(0))
    dst = vkkit.empty((COUNT, chosen.channels), src.dtype)
    case = Case(src=src, back=vkkit.empty(src.shape, src.dtype), dst=dst)
    ours, theirs = both(shader(declarations, body, threads=COUNT), case)
    # Vulkan lets a device round a small float either way, and lavapipe rounds some toward zero.
    step = 2.0 ** -{"ufloat": 5, "float": 10 if chosen.bits[0] == 16 else 99}.get(chosen.kind, 99)
    for output in ("dst", "back"):
        atol = 2.0**-24 * chosen.normalised
        np.testing.assert_allclose(np.float64(ours[output]), theirs[output], rtol=step, atol=atol)


SAMPLERS = [
    *itertools.product(["nearest", "linear"], ["clamp", "repeat", "mirror"], ["transparent"]),
    *itertools.product(["nearest", "linear"], ["border"], ["black", "white"]),
    ("linear", ("repeat", "border", "mirror"), "transparent"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_samples_with_each_filter_and_address_mode(kind):
    (shape, arrayed), rng = KINDS[kind], np.random.default_rng(1)
    point, offset = vector("", len(shape)), f"{vector('i', len(shape) - arrayed)}(ivec3(-2, 3, 1))"
    declarations = buffers(at="vec4", dst="vec4") + f"layout(binding = 2) uniform sampler{kind} src;"
    body = f"""dst[2 * i] = textureLod(src, {point}(at[i]), 0);
    dst[2 * i + 1] = textureLodOffset(src, {point}(at[i]), 3, {offset});"""
    kernel, at = shader(declarations, body, threads=COUNT), rng.uniform(-1.5, 3.5, (COUNT, 4)).astype("f4")
    at[::2] = rng.uniform(-0.2, 1.2, (COUNT // 2, 4))
    for number, (filter, address, border) in enumerate(SAMPLERS):
        pixels = rng.random((*shape, (4, 2)[number % 2]), "f4")
        src = vkkit.image(pixels, filter=filter, address=address, border=border)
        assert_agree(kernel, Case(src=src, at=at, dst=vkkit.empty((2 * COUNT, 4))), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_fetches_loads_and_sizes(kind):
    (shape, arrayed), rng = KINDS[kind], np.random.default_rng(2)
    point, zeros = vector("i", len(shape)), ", 0" * (4 - len(shape))
    declarations = buffers(at="ivec4", dst="ivec4")
    declarations += f"""layout(binding = 2) uniform isampler{kind} sampled;
    layout(binding = 3, rg16i) uniform iimage{kind} stored;"""
    body = f"""{point} p = {point}(at[i]);
    dst[4 * i] = texelFetch(sampled, p, 0);
    dst[4 * i + 1] = texelFetchOffset(sampled, p, 0, {vector("i", len(shape) - arrayed)}(1));
    dst[4 * i + 2] = imageLoad(stored, p);
    dst[4 * i + 3] = ivec4(100 * imageSize(stored) + textureSize(sampled, 0){zeros});
    dst[4 * i + 3].w = textureQueryLevels(sampled);"""
    at = np.zeros((COUNT, 4), "i4")
    at[:, : len(shape)] = rng.integers(np.array(shape[::-1]) - 1, size=(COUNT, len(shape)))
    images = {name: rng.integers(-999, 999, (*shape, 2), "i2") for name in ("sampled", "stored")}
    case = Case(at=at, dst=vkkit.empty((4 * COUNT, 4), "i32"), **images)
    assert_agree(shader(declarations, body, threads=COUNT), case)


def test_gathers_projections_and_coordinates_in_texels():
    declarations = buffers(at="vec4", dst="vec4")
    declarations += """layout(binding = 2) uniform sampler2D src;
    layout(binding = 3) uniform sampler2DArray layers; layout(binding = 4) uniform sampler2D by_texel;"""
    body = """vec2 p = at[i].xy;
    const ivec2 corners[4] = ivec2[](ivec2(-1, 2), ivec2(0, 0), ivec2(3, -2), ivec2(1, 1));
    dst[7 * i] = textureGather(src, p, 2);
    dst[7 * i + 1] = textureGatherOffset(src, p, ivec2(i % 3, -1), 1);
    dst[7 * i + 2] = textureGatherOffsets(src, p, corners, 3);
    dst[7 * i + 3] = textureGather(layers, vec3(p, 2 * at[i].z));
    dst[7 * i + 4] = textureProjLod(src, vec3(p, 2 + at[i].z), 0);
    dst[7 * i + 5] = textureGrad(src, p, vec2(1), vec2(1));
    dst[7 * i + 6] = textureLod(by_texel, 6 * p, 0);"""
    rng, kernel = np.random.default_rng(3), shader(declarations, body, threads=COUNT)
    for address in ("clamp", "repeat", "border"):
        case = Case(
            src=vkkit.image(rng.random((5, 7, 4), "f4"), filter="linear", address=address, border="white"),
            layers=vkkit.image(rng.random((3, 5, 7), "f4"), address=address),
            by_texel=vkkit.image(rng.random((5, 7), "f4"), filter="linear", normalized=False),
            at=rng.uniform(-0.5, 1.5, (COUNT, 4)).astype("f4"),
            dst=vkkit.empty((7 * COUNT, 4)),
        )
        assert_agree(kernel, case, atol=1e-5)


def test_atomics_on_an_image_and_on_a_texel_buffer():
    declarations = buffers(src="int")
    declarations += """layout(binding = 1, r32i) uniform iimage2D cells;
    layout(binding = 2, r32ui) uniform uimageBuffer counts;"""
    body = """int x = src[i], bin = x & 3;
    imageAtomicAdd(cells, ivec2(bin, 0), x); imageAtomicMin(cells, ivec2(bin, 1), x);
    imageAtomicMax(cells, ivec2(bin, 2), x); imageAtomicXor(cells, ivec2(bin, 3), x);
    imageAtomicCompSwap(cells, ivec2(bin, 4), 0, bin + 1); imageAtomicAdd(counts, bin, 1u);"""
    src = np.random.default_rng(4).integers(-999, 999, COUNT, "i4")
    case = Case(src=src, cells=np.zeros((5, 4), "i4"), counts=np.zeros(4, "u4"))
    kernel = shader(declarations.replace("buffer B", "readonly buffer B"), body, threads=COUNT)
    assert_agree(kernel, case)


def test_texel_buffers():
    declarations = """layout(binding = 0) uniform samplerBuffer src;
    layout(binding = 1, rg32f) uniform writeonly imageBuffer dst;"""
    body = "imageStore(dst, imageSize(dst) - 1 - int(i), texelFetch(src, int(i) % textureSize(src)).wyxz);"
    src = np.random.default_rng(5).integers(256, size=(50, 4), dtype="u1")
    case = Case(src=src, dst=vkkit.empty((COUNT, 2)))
    assert_agree(shader(declarations, body, threads=COUNT), case, atol=1e-7)


ARRAYS = """#extension GL_EXT_nonuniform_qualifier : require
layout(binding = 0) uniform texture2D pictures[3];
layout(binding = 1) uniform sampler samplers[2];
layout(binding = 2) readonly buffer Part { float values[]; } parts[];
layout(binding = 3, rgba32f) uniform writeonly image1D dst[2];
vec4 sampled(texture2D picture, sampler how, vec2 p) {
    return textureLod(nonuniformEXT(sampler2D(picture, how)), p, 0);
}
"""


@pytest.mark.parametrize("optimised", [False, True])
def test_arrays_of_descriptors_and_images_in_functions(optimised, tmp_path):
    body = """vec4 sum = vec4(0);
    for (uint k = 0; k <= i % 3; k++) sum += sampled(pictures[k], samplers[i & 1], i * vec2(0.013, 0.007));
    uint part = gl_WorkGroupID.x;
    sum.x += parts[part].values[i % parts[part].values.length()] + parts[nonuniformEXT(i % 3)].values[1];
    imageStore(dst[nonuniformEXT(i & 1)], int(i / 2), sum);"""
    rng, kernel = np.random.default_rng(6), shader(ARRAYS, body, threads=COUNT)
    if optimised:
        (tmp_path / "optimised.spv").write_bytes(kernel.replace(optimize=True, debug=True).compile().spirv)
        kernel = vkkit.Kernel(tmp_path / "optimised.spv", threads=COUNT)
    case = Case(
        pictures=[rng.random((3 + k, 5, 4), "f4") for k in range(3)],
        samplers=[vkkit.sampler(address="mirror"), vkkit.sampler(filter="linear", address="repeat")],
        parts=[rng.random(5 + k, "f4") for k in range(3)],
        dst=[vkkit.empty((COUNT // 2, 4))] * 2,
    )
    assert_agree(kernel, case, atol=1e-5)
