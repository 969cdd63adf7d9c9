"""Each kind of image descriptor against NumPy, on real drivers."""

import numpy as np
import pytest
from image_shaders import COPY, bilinear, copy_kernel, kernel, noise

import vkkit
from vkkit.spirv.image_formats import IMAGE_FORMATS

DRIVERS = ["vulkan", "wgpu"]
on_drivers = pytest.mark.parametrize("device", DRIVERS)


def passes(shader, case, device="vulkan"):
    report = vkkit.check(shader, case, device=device, validate=device == "vulkan")
    assert report.ok and not report.cases[0].warnings, report
    return report


@on_drivers
@pytest.mark.parametrize(
    ("dim", "shape"),
    [
        ("1D", (7,)),
        ("2D", (5, 7)),
        ("3D", (3, 5, 7)),
        ("1DArray", (5, 7)),
        ("2DArray", (3, 5, 7)),
        ("Buffer", (7,)),
    ],
)
def test_coordinates_of_every_dimension(device, dim, shape):
    at = {1: "p.x", 2: "p.xy", 3: "p"}[len(shape)]
    shader = kernel(
        f"layout(binding = 0, rgba32f) uniform readonly image{dim} src;"
        f"layout(binding = 1, rgba32f) uniform writeonly image{dim} dst;",
        f"imageStore(dst, {at}, imageLoad(src, {at}).wzyx + vec4(p, 0));",
    )
    src = noise(*shape, 4)
    place = np.zeros((*shape, 4))
    place[..., : len(shape)] = np.moveaxis(np.indices(shape)[::-1], 0, -1)
    case = vkkit.Case(src=src).expect(dst=src[..., ::-1] + place)
    if device == "wgpu" and dim in ("1DArray", "2DArray", "Buffer"):
        with pytest.raises(vkkit.UnsupportedError, match="wgpu"):
            vkkit.check(shader, case, device=device)
        device = "auto"
    passes(shader, case, device)


@pytest.mark.parametrize("name", IMAGE_FORMATS)
def test_the_driver_reads_and_writes_each_format_as_the_table_does(name):
    chosen = IMAGE_FORMATS[name]
    codes = np.random.default_rng(0).integers(0, 256, (3, 5, chosen.texel_bytes), np.uint8)
    values = np.nan_to_num(chosen.decode(codes.view(chosen.storage)), posinf=1, neginf=-1)
    prefix = {"float": "", "int": "i", "uint": "u"}[chosen.numeric] + "64" * (chosen.bits[0] == 64)
    shader = kernel(
        f"layout(binding = 0, {name}) uniform {prefix}image2D src;"
        f"layout(binding = 1, {name}) uniform {prefix}image2D dst;"
        f"layout(binding = 2) buffer Seen {{ {prefix}vec4 seen[]; }};",
        "seen[p.y * 5 + p.x] = imageLoad(src, p.xy); imageStore(dst, p.xy, imageLoad(src, p.xy));",
        extensions=["EXT_shader_image_int64", "EXT_shader_explicit_arithmetic_types_int64"]
        * ("64" in prefix),
        threads=(5, 3),
    )
    wide = np.zeros((3, 5, 4), values.dtype if chosen.numeric != "float" else np.float64)
    wide[..., 3], wide[..., : chosen.channels] = 1, values
    passes(shader, vkkit.Case(src=values).expect(dst=values, seen=wide))


@pytest.mark.parametrize(
    ("dtype", "prefix", "scale"),
    [
        ("u1", "", 255),
        ("u2", "", 65535),
        ("i1", "", 127),
        ("f2", "", 1),
        ("f8", "", 1),
        ("u1", "u", 1),
        ("i8", "i", 1),
    ],
)
@on_drivers
def test_a_sampled_image_takes_its_format_from_the_array(device, dtype, prefix, scale):
    src = np.random.default_rng(0).integers(0, 100, (4, 6, 3)).astype(dtype)
    shader = kernel(
        f"layout(binding = 0) uniform {prefix}texture2D src; layout(binding = 1) uniform sampler how;"
        "layout(binding = 2, rgba32f) uniform writeonly image2D dst;",
        f"imageStore(dst, p.xy, vec4(texelFetch({prefix}sampler2D(src, how), p.xy, 0)));",
    )
    device = "auto" if (device, dtype) == ("wgpu", "u2") else device  # WebGPU has no rgba16
    passes(shader, vkkit.Case(src=src).expect(dst=np.dstack([src / scale, np.ones((4, 6))])), device)


RESIZE = "imageStore(dst, p.xy, textureLod({}, (vec2(p.xy) + SHIFT) / vec2(23, 17) * 1.6 - 0.3, 0));"


def resizing(separate=False, shift=0.5):
    source = "texture2D src; layout(binding = 2) uniform sampler how" if separate else "sampler2D src"
    return kernel(
        f"layout(binding = 0) uniform {source}; layout(binding = 1, rgba32f) uniform writeonly image2D dst;",
        RESIZE.format("sampler2D(src, how)" if separate else "src"),
        defines={"SHIFT": shift},
    )


def resized(pixels, address="clamp"):
    u, v = ((np.arange(count) + 0.5) / count * 1.6 - 0.3 for count in (23, 17))
    return bilinear(pixels, u, v, address)


@on_drivers
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize(
    ("name", "address"),
    [("rgba32f", "clamp"), ("rgba16f", "repeat"), ("rgba8", "mirror"), ("rgba16", "border")],
)
def test_linear_filtering_passes_by_default_and_a_tenth_of_a_texel_does_not(device, separate, name, address):
    src = vkkit.image(noise(9, 11, 4), name, filter="linear", address=address)
    case = vkkit.Case(src=src).expect(dst=resized(src.numpy(), address))
    if device == "wgpu" and (not separate or address == "border"):
        with pytest.raises(vkkit.UnsupportedError, match="wgpu"):
            vkkit.check(resizing(separate), case, device=device)
        return
    report = vkkit.check(resizing(separate), case, device=device, validate=device == "vulkan")
    assert report.ok and all("linear filter" in text for text in report.cases[0].warnings), report
    assert not vkkit.check(resizing(separate, shift=0.63), case, device=device).ok


def test_a_steep_function_of_a_filtered_sample_passes_with_a_warning_at_most():
    shader = resizing().replace(
        source=resizing()
        .source.replace("textureLod(", "pow(0.05 + textureLod(")
        .replace("0));", "0), vec4(0.45)));")
    )
    src = vkkit.image(noise(9, 11, 4), "rgba8", filter="linear")
    assert vkkit.check(shader, vkkit.Case(src=src).expect(dst=(0.05 + resized(src.numpy())) ** 0.45)).ok


def test_a_sampler_of_the_case_wins_over_that_of_the_image():
    src = noise(9, 11, 4)
    case = vkkit.Case(src=src, how=vkkit.sampler(filter="linear", address="repeat"))
    passes(resizing(separate=True), case.expect(dst=resized(src, "repeat")))


def test_texel_coordinates_and_the_border_of_an_integer_image():
    shader = kernel(
        "layout(binding = 0) uniform isampler2D src; layout(binding = 1, r32i) uniform iimage2D dst;",
        "imageStore(dst, p.xy, textureLod(src, vec2(p.xy) - 0.5, 0));",
    )
    src = np.arange(2, 14, dtype=np.int32).reshape(3, 4)
    given = vkkit.image(src, address="border", border="white", normalized=False)
    passes(shader, vkkit.Case(src=given).expect(dst=np.pad(src, 1, constant_values=1)))


def test_texel_buffers_and_atomics():
    shader = kernel(
        "layout(binding = 0) uniform usamplerBuffer keys;layout(binding = 1, r32ui) uniform uimage2D counts;",
        "uvec2 key = texelFetch(keys, p.x).xy; imageAtomicAdd(counts, ivec2(key), 1);",
        threads=lambda a: a.keys.extent,
    )
    keys = np.random.default_rng(0).integers(0, 3, (50, 2)).astype(np.uint8)
    counts = np.bincount(keys[:, 1] * 3 + keys[:, 0], minlength=9).reshape(3, 3)
    passes(shader, vkkit.Case(keys=keys, counts=np.zeros((3, 3), np.uint32)).expect(counts=counts))


@on_drivers
@pytest.mark.parametrize("axis", [1, 2, 3])
def test_a_packed_tensor_lies_as_in_executorch(device, axis):
    """The shader works out each lane's place in the tensor from the texel's coordinates."""
    shape = (2, 5, 6, 7)
    shader = kernel(
        "layout(binding = 0, rgba32i) uniform readonly iimage3D src;"
        "layout(binding = 1, rgba32i) uniform writeonly iimage3D dst;"
        "layout(push_constant) uniform P { int planes; };",
        "ivec4 at[4] = {ivec4(p.z / planes), ivec4(p.z % planes), ivec4(p.y), ivec4(p.x)};"
        f"at[{axis}] = at[{axis}] * 4 + ivec4(0, 1, 2, 3);"
        "imageStore(dst, p, imageLoad(src, p) + ((at[0] * 5 + at[1]) * 6 + at[2]) * 7 + at[3]);",
    ).bind(planes=lambda a: a.dst.extent[2] // 2)
    index = np.arange(np.prod(shape)).reshape(shape)
    case = vkkit.Case(src=vkkit.image(1000 * index, packed=axis)).expect(
        dst=vkkit.image(1001 * index, packed=axis)
    )
    assert passes(shader, case, device).outputs["dst"].shape == shape
    assert np.array_equal(vkkit.run(shader, case, device=device)["dst"], 1001 * index)


def test_a_sum_over_unused_lanes_shows_once_they_hold_poison():
    shader = kernel(
        "layout(binding = 0) uniform sampler2D src; layout(binding = 1) buffer B { float total[]; };",
        "total[p.x] = dot(texelFetch(src, ivec2(0, p.x), 0) + texelFetch(src, ivec2(1, p.x), 0), vec4(1));",
    )
    x = noise(3, 5)
    for unused, ok in ((0, True), (np.nan, False)):
        case = vkkit.Case(src=vkkit.image(x, packed=-1, unused=unused)).expect(
            total=x.sum(axis=1, dtype=float)
        )
        assert vkkit.check(shader, case).ok == ok


def test_no_format_qualifier_and_a_binding_of_none():
    shader = kernel(
        "layout(binding = 0) uniform sampler2D src; layout(binding = 1) uniform writeonly image2D dst;"
        "layout(binding = 2) uniform isampler3D spare;",
        COPY.replace("imageLoad(src, p.xy)", "texelFetch(src, p.xy, 0)"),
    )
    src = noise(4, 5, 2)
    case = vkkit.Case(src=src, spare=None, dst=vkkit.image(vkkit.empty((4, 5, 2)), "rg16f")).expect(dst=src)
    assert passes(shader, case).outputs["dst"].dtype == "f16"


def test_robust_kernels_read_zeros_outside_an_image():
    shader = copy_kernel("r32f", "imageStore(dst, p.xy, imageLoad(src, p.xy + 1));").replace(robust=True)
    src = noise(3, 4)
    passes(shader, vkkit.Case(src=src).expect(dst=np.pad(src, (0, 1))[1:, 1:]))


@pytest.mark.parametrize("name", IMAGE_FORMATS)
def test_wgpu_reads_and_writes_the_formats_that_it_offers(name):
    chosen, offered = IMAGE_FORMATS[name], vkkit.device("wgpu").info.image_formats.get(name, ())
    codes = np.random.default_rng(0).integers(0, 256, (3, 5, chosen.texel_bytes), np.uint8)
    values = np.nan_to_num(chosen.decode(codes.view(chosen.storage)), posinf=1, neginf=-1)
    prefix = {"float": "", "int": "i", "uint": "u"}[chosen.numeric]
    if "sampled images" in offered:
        shader = kernel(
            f"layout(binding = 0) uniform {prefix}texture2D src;"
            f"layout(binding = 1) buffer Seen {{ {prefix}vec4 seen[]; }};",
            "seen[p.y * 5 + p.x] = texelFetch(src, p.xy, 0);",
            extensions=["EXT_samplerless_texture_functions"],
            threads=(5, 3),
        )
        wide = np.zeros((3, 5, 4))
        wide[..., 3], wide[..., : chosen.channels] = 1, values
        passes(shader, vkkit.Case(src=vkkit.image(values, name)).expect(seen=wide), "wgpu")
    if "storage images" in offered:
        passes(copy_kernel(name), vkkit.Case(src=values).expect(dst=values), "wgpu")
    elif chosen.bits[0] < 64:
        with pytest.raises(
            vkkit.UnsupportedError, match=f"{name}, which .* lacks for storage images. r.* would work"
        ):
            vkkit.check(copy_kernel(name), vkkit.Case(src=values).expect(dst=values), device="wgpu")


@on_drivers
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("dim", "shape"), [("1D", (64,)), ("2DArray", (3, 5, 7)), ("3D", (3, 5, 16))])
def test_sizes_fetches_and_samples_in_each_dimension(device, optimize, dim, shape):
    at, vector = ("p.x", "int") if dim == "1D" else ("p", "ivec3")
    place = {
        "1D": "(p.x + 0.5) / size",
        "3D": "(p + 0.5) / size",
        "2DArray": "vec3((p.xy + 0.5) / size.xy, p.z)",
    }
    shader = kernel(
        f"layout(binding = 0) uniform texture{dim} src; layout(binding = 1) uniform sampler how;"
        f"layout(binding = 2, rgba32f) uniform image{dim} dst;",
        f"{vector} size = textureSize(sampler{dim}(src, how), 0), last = imageSize(dst) - 1;"
        f"vec4 sum = textureLod(sampler{dim}(src, how), {place[dim]}, 0) + imageLoad(dst, {at});"
        f"imageStore(dst, {at}, sum + 2 * texelFetch(sampler{dim}(src, how), last - {at}, 0));",
        optimize=optimize,
    )
    src, dst = noise(*shape, 4), noise(*shape, 4, seed=1)
    mirrored = np.flip(src, tuple(range(len(shape)))).astype(np.float64)
    device = "auto" if (device, dim) == ("wgpu", "2DArray") else device
    passes(shader, vkkit.Case(src=src, dst=dst).expect(dst=2 * mirrored + src + dst), device)


def test_what_naga_would_drop_goes_to_vulkan():
    shader = kernel(
        "layout(binding = 0) uniform texture2D src; layout(binding = 1, r32f) uniform image2D dst;",
        "imageStore(dst, p.xy, texelFetchOffset(src, p.xy, 0, ivec2(1, 0)));",
        extensions=["EXT_samplerless_texture_functions"],
    )
    src = noise(3, 5)
    assert passes(shader, vkkit.Case(src=src).expect(dst=src[:, 1:]), "auto").device.backend == "vulkan"
