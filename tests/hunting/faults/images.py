"""Faults in the use of images, samplers, texel buffers and arrays of descriptors."""

import numpy as np
from hunting.faults.pair import Pair, wide

from vkkit import Case, Family, image

TILES = "layout(local_size_x = 8, local_size_y = 8) in;\n"
PIXEL = "ivec2 p = ivec2(gl_GlobalInvocationID.xy), size = imageSize(dst);"
PICTURES = {"height": (1, 200), "width": (1, 200)}


def _pictures(format="r32f", qualifier="writeonly"):
    return f"""{TILES}layout(binding = 0) uniform sampler2D src;
    layout(binding = 1, {format}) uniform {qualifier} image2D dst;
    """


def channel_sums(draw, channels, height, width):
    x = draw((channels, height, width), "f32", 0, 1)
    return Case(src=image(x, packed=0), channels=channels).expect(dst=wide(x).sum(axis=0))


def channel_peaks(draw, channels, height, width):
    x = draw((channels, height, width), "f32", 0, 1)
    return Case(src=image(x, packed=0), channels=channels).expect(dst=x.argmax(axis=0))


def _over_channels(format, prefix, start, step, result):
    return f"""{TILES}layout(binding = 0) uniform sampler3D src;
    layout(binding = 1, {format}) uniform writeonly {prefix}image2D dst;
    layout(push_constant) uniform Push {{ int channels; }};
    void main() {{
        {PIXEL}
        if (any(greaterThanEqual(p, size))) return;
        {start}
        for (int c = 0; c < channels; c += 4) {{
            vec4 texel = texelFetch(src, ivec3(p, c / 4), 0); // <-
            {step}
        }}
        imageStore(dst, p, {prefix}vec4({result}));
    }}"""


_SMALL = {"height": (1, 30), "width": (1, 30)}
unused_lanes_summed = Pair(
    _over_channels(
        "r32f",
        "",
        "float sum = 0;",
        "bvec4 used = lessThan(c + ivec4(0, 1, 2, 3), ivec4(channels));"
        "sum += dot([[mix(vec4(0), texel, used) @ texel]], vec4(1));",
        "sum",
    ),
    Family(channel_sums, channels=(5, 64), **_SMALL),
    "uninitialised",
    smallest={"channels": 5, "height": 1, "width": 1},
    says="src(0, 0, 1) is read, whose lanes y, z and w lie past the end of the packed axis",
)
# Neither a zero nor a NaN in those lanes would win, and no value of theirs is stored.
unused_lanes_compared = Pair(
    _over_channels(
        "r32i",
        "i",
        "float peak = -1; int at = 0;",
        "for (int k = 0; k < [[min(4, channels - c) @ 4]]; k++)"
        "    if (texel[k] > peak) peak = texel[k], at = c + k;",
        "at",
    ),
    Family(channel_peaks, channels=(4, 64), **_SMALL),
    "uninitialised",
    smallest={"channels": 5},
    says="With other values there, the results change",
)


def differences(draw, height, width):
    x = draw((height, width))
    return Case(src=x).expect(dst=np.diff(wide(x), axis=1, append=0))


# Most devices give zero out there, which is just what the reference has.
fetch_past_the_edge = Pair(
    _pictures()
    + f"""void main() {{
        {PIXEL}
        if (any(greaterThanEqual(p, size))) return;
        vec4 next = [[p.x + 1 == size.x ? vec4(0) : @ ]] texelFetch(src, p + ivec2(1, 0), 0); // <-
        imageStore(dst, p, next - texelFetch(src, p, 0));
    }}""",
    Family(differences, **PICTURES),
    "out-of-bounds-read",
    smallest={"height": 1, "width": 1},
    says="src(1, 0) is read, but the image has 1 x 1 texels",
)


def transposed(draw, height, width):
    x = draw((height, width))
    return Case(src=x).expect(dst=x.T)


store_outside_the_image = Pair(
    _pictures()
    + """void main() {
        ivec2 p = ivec2(gl_GlobalInvocationID.xy);
        if (any(greaterThanEqual(p, textureSize(src, 0)))) return;
        imageStore(dst, [[p.yx @ ivec2(p.y, p.x + p.x / 8)]], texelFetch(src, p, 0)); // <-
    }""",
    Family(transposed, **PICTURES),
    "unwritten",
    smallest={"height": 1, "width": 9},
    says="writes dst(0, 9), but the image has 1 x 9 texels",
    host={"threads": lambda a: a.src.extent},
)


def copied(filter):
    def make(draw, height, width):
        x = draw((height, width))
        return Case(src=image(x, filter=filter)).expect(dst=x)

    return Family(make, **PICTURES)


def _sampled_copy(centre):
    return f"""{_pictures()}void main() {{
        {PIXEL}
        imageStore(dst, p, textureLod(src, (p + [[0.5 @ {centre}]]) / size, 0)); // <-
    }}"""


sampled_between_texels = Pair(_sampled_copy("0.0"), copied("linear"), "mismatch")
# At most sizes the corner of a texel still rounds into it.
sampled_at_the_corner_of_a_texel = Pair(_sampled_copy("0.0"), copied("nearest"), "mismatch")


def mirrored(draw, height, tiles):
    x = draw((height, 8 * tiles))
    return Case(src=x).scratch(staged=np.zeros_like(x)).expect(dst=x[:, np.arange(8 * tiles) ^ 7])


def _staged(qualifier, fence, says):
    return Pair(
        _pictures()
        + f"""layout(binding = 2, r32f) uniform {qualifier} image2D staged;
        void main() {{
            {PIXEL}
            if (p.y < size.y) imageStore(staged, p, texelFetch(src, p, 0)); // <-
            {fence} barrier();
            if (p.y < size.y) imageStore(dst, p, imageLoad(staged, p ^ ivec2(7, 0))); // <-
        }}""",
        Family(mirrored, height=(1, 100), tiles=(1, 20)),
        "race",
        says=says,
    )


image_fenced_as_a_buffer = _staged(
    "coherent", "[[memoryBarrierImage @ memoryBarrierBuffer]]();", "only after memoryBarrierImage()"
)
image_shared_without_coherent = _staged(
    "[[coherent @ ]]", "memoryBarrierImage();", "declare the image coherent"
)


def histogram(draw, n):
    x = draw(n, "u8")
    return Case(src=x, n=n, bins=np.zeros(256, "u4")).expect(bins=np.bincount(x, minlength=256))


texel_counted_without_an_atomic = Pair(
    """layout(local_size_x = 64) in;
    layout(binding = 0) uniform usamplerBuffer src;
    layout(binding = 1, r32ui) uniform uimage1D bins;
    layout(push_constant) uniform Push { int n; };
    void main() {
        int i = int(gl_GlobalInvocationID.x);
        if (i >= n) return;
        int bin = int(texelFetch(src, i).x);
        [[imageAtomicAdd(bins, bin, 1u) @ imageStore(bins, bin, imageLoad(bins, bin) + 1)]]; // <-
    }""",
    Family(histogram, n=(1, 3000)),
    "race",
    host={"threads": lambda a: a.n},
)


def doubled(draw, height, width):
    x = draw((height, width))
    return Case(src=x).expect(dst=2 * wide(x))


output_image_read_before_it_is_written = Pair(
    _pictures(qualifier="")
    + f"""void main() {{
        {PIXEL}
        if (any(greaterThanEqual(p, size))) return;
        vec4 sum = [[vec4(0) @ imageLoad(dst, p)]]; // <-
        imageStore(dst, p, sum + 2 * texelFetch(src, p, 0));
    }}""",
    Family(doubled, **PICTURES),
    "uninitialised",
    says="dst(0, 0) is read, but nothing has written it",
)


def saturated_sums(draw, n):
    x = draw((n, 2), "i8")
    return Case(src=x).expect(dst=np.clip(x.sum(axis=1), -128, 127))


def _texel_buffers(guard, stored):
    return f"""layout(local_size_x = 64) in;
    layout(binding = 0) uniform isamplerBuffer src;
    layout(binding = 1, r8i) uniform writeonly iimageBuffer dst;
    void main() {{
        int i = int(gl_GlobalInvocationID.x);
        ivec4 pair = texelFetch(src, min(i, textureSize(src) - 1));
        int sum = pair.x + pair.y;
        {guard} imageStore(dst, i, ivec4({stored})); // <-
    }}"""


_GUARD, _CLAMPED = "if (i < imageSize(dst))", "clamp(sum, -128, 127)"
integer_too_large_for_its_format = Pair(
    _texel_buffers(_GUARD, f"[[{_CLAMPED} @ sum]]"),
    Family(saturated_sums, n=(1, 1000)),
    "undefined",
    says="is undefined in the format r8i",
)
store_past_a_texel_buffer = Pair(
    _texel_buffers(f"[[{_GUARD} @ ]]", _CLAMPED),
    Family(saturated_sums, n=(1, 1000)),
    "out-of-bounds-write",
    smallest={"n": 1},
    says="writes dst(1), but the buffer has 1 texel",
)


def interleaved(draw, n):
    parts = [draw(n) for _ in range(3)]
    return Case(parts=parts, n=3 * n).expect(dst=np.stack(parts, axis=1).ravel())


def _from_parts(index):
    return f"""#extension GL_EXT_nonuniform_qualifier : require
    layout(local_size_x = 64) in;
    layout(binding = 0) readonly buffer Part {{ float values[]; }} parts[3];
    layout(binding = 1) writeonly buffer Target {{ float dst[]; }};
    layout(push_constant) uniform Push {{ uint n; }};
    void main() {{
        uint i = gl_GlobalInvocationID.x;
        if (i < n) dst[i] = parts[{index}].values[i / 3]; // <-
    }}"""


descriptor_chosen_without_nonuniform = Pair(
    _from_parts(" [[nonuniformEXT @ ]](i % 3)"),
    Family(interleaved, n=(1, 1000)),
    "undefined",
    smallest={"n": 1},
    says="wrap the index in nonuniformEXT()",
)
descriptor_past_its_array = Pair(
    _from_parts("nonuniformEXT([[i % 3 @ i % 3 + i / 30]])"),
    Family(interleaved, n=(1, 1000)),
    "out-of-bounds-read",
    smallest={"n": 11},
    says="reads parts[3], but that array has 3 descriptors",
)


def halved(draw, n):
    x = draw((2, n))
    return Case(src=x, n=n).expect(parts=list(wide(x) / 2))


one_buffer_of_an_array_scaled_wrongly = Pair(
    """layout(local_size_x = 64) in;
    layout(binding = 0) readonly buffer Source { float src[]; };
    layout(binding = 1) writeonly buffer Part { float values[]; } parts[2];
    layout(push_constant) uniform Push { uint n; };
    void main() {
        uint i = gl_GlobalInvocationID.x, k = gl_WorkGroupID.y;
        if (i < n) parts[k].values[i] = src[k * n + i] / (2 [[ @ + 0.01 * k]]); // <-
    }""",
    Family(halved, n=(1, 1000)),
    "mismatch",
    says="parts[1]: ",
    host={"threads": lambda a: (a.n, 2)},
)


def stacked(draw, depth):
    x = draw((depth, 1, 1))
    return Case(src=x).expect(dst=x)


too_deep_for_a_3d_image = Pair(
    """layout(local_size_z = 8) in;
    layout(binding = 0, r32f) uniform readonly [[image2DArray @ image3D]] src;
    layout(binding = 1, r32f) uniform writeonly [[image2DArray @ image3D]] dst;
    void main() {
        ivec3 p = ivec3(gl_GlobalInvocationID);
        if (p.z < imageSize(dst).z) imageStore(dst, p, imageLoad(src, p));
    }""",
    Family(stacked, depth=[8, 2048, 2049]),
    "limit",
    smallest={"depth": 2049},
    says="Adreno 740 allows 2,048",
    limits="adreno",
)
