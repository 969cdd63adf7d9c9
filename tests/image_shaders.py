"""Small shaders and references for the tests of images."""

import numpy as np

import vkkit

COPY = "imageStore(dst, p.xy, imageLoad(src, p.xy));"


def kernel(declarations, body, extensions=(), **settings):
    """One invocation to a workgroup, so that no shader needs a test of bounds. `p` is its place."""
    required = "".join(f"#extension GL_{name} : require\n" for name in extensions)
    main = f"void main() {{ ivec3 p = ivec3(gl_GlobalInvocationID);\n{body} }}"
    return vkkit.Kernel(source=f"#version 450\n{required}{declarations}\n{main}", **settings)


def copy_kernel(name, body=COPY, target=None, **settings):
    prefix = "u" if name.endswith("ui") else "i" if name.endswith("i") else ""
    return kernel(
        f"layout(binding = 0, {name}) uniform readonly {prefix}image2D src;"
        f"layout(binding = 1, {target or name}) uniform writeonly {prefix}image2D dst;",
        body,
        **settings,
    )


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def bilinear(pixels, u, v, address):
    """The samples of an (H, W, C) image at each pair of normalized coordinates, in float64."""
    mode = {"clamp": "edge", "repeat": "wrap", "mirror": "symmetric", "border": "constant"}[address]
    result = pixels.astype(np.float64)
    for axis, coordinates in ((1, u), (0, v)):
        count, along = result.shape[axis], np.moveaxis(result, axis, 0)
        padded = np.pad(along, [(count + 1, count + 1), (0, 0), (0, 0)], mode)
        low, share = np.divmod(coordinates * count - 0.5 + count + 1, 1)
        low, share = low.astype(int), share[:, None, None]
        result = np.moveaxis(padded[low] * (1 - share) + padded[low + 1] * share, 0, axis)
    return result
