"""Families for some of ExecuTorch's texture shaders, with references in NumPy. `executorch.py` runs them.

A tensor is (N, C, H, W). The shaders count axes from the other end, so their axis 0 is W, which runs along x.
`packed` is the axis that has four elements in each texel, as NumPy counts from the end.
The constants and grids follow ExecuTorch's host, except for the local size where a shader takes any.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import vkkit

W, H, C = -1, -2, -3
SIZES = {"n": (1, 3), "c": (1, 11), "h": (1, 13), "w": (1, 37)}
CHECKED = {}  # by variant: a function that takes its kernel, and gives the kernel set up and a family


def checks(name):
    return lambda function: CHECKED.setdefault(name, function)


def sizes(shape):
    """A shape as the shaders list it: (W, H, C, N)."""
    return (*shape[::-1], 1, 1, 1)[:4]


def limits(shape, packed):
    """The texels along x, y and z. Batches follow each other along z."""
    x, y, z, batches = (math.ceil(n / 4) if axis == ~packed else n for axis, n in enumerate(sizes(shape)))
    return x, y, z * batches


def metadata(shape, packed):
    return {
        "sizes": sizes(shape),
        "limits": limits(shape, packed),
        "axis_map": (0, 1, 2, 2),
        "packed_dim": ~packed,
    }


def layout(packed):
    """A layout as a constant. From the top: a block's sizes, the packed axis twice, and the axis map."""
    return 0x1400_2210 | ~packed * 0x11_0000


def texture(values, packed, texel_format="rgba32f"):
    return vkkit.image(values, texel_format, packed=packed)


def exact(values):
    return np.asarray(values, np.float64)


@checks("hardswish_float_texture3d")
def hardswish(kernel):
    def make(draw, n, c, h, w, packed):
        x = draw((n, c, h, w), "f32", -6, 6)
        case = vkkit.Case(
            t_in=texture(x, packed), out_limits=(*limits(x.shape, packed), 1), minimum=0, maximum=0
        )
        return case.expect(t_out=texture(exact(x) * np.clip(exact(x) + 3, 0, 6) / 6, packed, None))

    return kernel, vkkit.Family(make, **SIZES, packed=[W, H, C])


@checks("binary_add_texture3d_half")
def add(kernel):
    """The second operand is broadcast along H."""

    def make(draw, n, c, h, w, packed):
        x, y = draw((n, c, h, w), "f16"), draw((n, c, 1, w), "f16")
        whole = metadata(x.shape, packed)
        return vkkit.Case(
            t_in=texture(x, packed, "rgba16f"),
            t_other=texture(y, packed, "rgba16f"),
            inp=whole,
            outp=whole,
            otherp=metadata(y.shape, packed),
            alpha=0.5,
        ).expect(t_out=texture(exact(x) + 0.5 * exact(y), packed, None))

    constants = dict.fromkeys(("out_layout", "in_layout", "other_layout"), lambda a: layout(a.packed))
    constants["other_broadcast_packed_dim"] = lambda a: int(a.packed == H)
    return kernel.replace(constants=constants), vkkit.Family(make, **SIZES, packed=[W, H, C])


def along_rows(kernel, **constants):
    """Four invocations share each row. A workgroup has four rows, along the longer of y and z."""

    def group_axis(a):
        _, y, z = limits(a.tin.shape, a.packed)
        return 1 if y > z else 2

    local_size = {
        0: 4,
        1: lambda a: 4 if group_axis(a) == 1 else 1,
        2: lambda a: 4 if group_axis(a) == 2 else 1,
    }
    return kernel.replace(
        constants=local_size | {"reduce_dim": 0, "group_dim": group_axis} | constants,
        threads=lambda a: (1, *a.tin.extent[1:]),
    )


@checks("sum_float")
def sum_of_rows(kernel):
    def make(draw, n, c, h, w, packed):
        x = draw((n, c, h, w), "f32")
        case = vkkit.Case(
            tin=texture(x, packed), tin_limits=limits(x.shape, packed), tin_sizes=sizes(x.shape)
        )
        return case.expect(tout=texture(exact(x).sum(axis=W, keepdims=True), packed, None))

    return along_rows(kernel, packed_dim=lambda a: ~a.packed), vkkit.Family(make, **SIZES, packed=[W, C])


@checks("softmax_texture3d_float")
def softmax(kernel):
    def make(draw, n, c, h, w, packed):
        x = draw((n, c, h, w), "f32", -5, 5)
        powers, both = np.exp(exact(x)), metadata(x.shape, packed)
        case = vkkit.Case(tin=texture(x, packed), in_meta=both, out_meta=both)
        return case.expect(tout=texture(powers / powers.sum(axis=W, keepdims=True), packed, None))

    return along_rows(kernel, out_layout=lambda a: layout(a.packed)), vkkit.Family(
        make, **SIZES, packed=[W, C]
    )


@checks("rms_norm_texture3d_float")
def rms_norm(kernel):
    def make(draw, n, c, h, w):
        x, weight = draw((n, c, h, w), "f32"), draw((w,), "f32")
        both, scale = metadata(x.shape, W), (np.mean(exact(x) ** 2, axis=W, keepdims=True) + 1e-5) ** -0.5
        case = vkkit.Case(
            t_in=texture(x, W), t_weight=texture(weight, W), in_meta=both, out_meta=both, epsilon=1e-5
        )
        return case.expect(t_out=texture(x * scale * weight, W, None))

    return kernel.replace(groups=lambda a: (1, a.n * a.c * a.h)), vkkit.Family(
        make, **SIZES | {"w": (1, 600)}
    )


@checks("batchnorm_float")
def batch_norm(kernel):
    def make(draw, n, c, h, w):
        x = draw((n, c, h, w), "f32")
        by_channel = {name: draw((c,), "f32") for name in ("weight_in", "bias_in", "mean_in")}
        by_channel["var_in"] = draw((c,), "f32", 0.1, 2)
        weight, bias, mean, variance = (exact(values)[:, None, None] for values in by_channel.values())
        return vkkit.Case(
            t_in=texture(x, C),
            **{name: texture(values, W) for name, values in by_channel.items()},
            out_limits=limits(x.shape, C),
            eps=1e-5,
            num_texel_per_batch=math.ceil(c / 4),
        ).expect(t_out=texture((x - mean) / np.sqrt(variance + 1e-5) * weight + bias, C, None))

    return kernel, vkkit.Family(make, **SIZES)


def windows(x, side, padding):
    """Each square window of the planes, which have a border of zeros."""
    padded = np.pad(exact(x), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    return sliding_window_view(padded, (side, side), (H, W))


def window_settings(side, stride, padding):
    settings = {"kernel_size": side, "stride": stride, "padding": padding, "dilation": 1}
    return {name: (value, value) for name, value in settings.items()}


@checks("avg_pool2d_float")
def average_pool(kernel):
    def make(draw, n, c, h, w):
        x = draw((n, c, h, w), "f32")
        y = windows(x, 3, 1)[:, :, ::2, ::2].mean(axis=(-2, -1))
        return vkkit.Case(
            t_in=texture(x, C),
            out_limits=limits(y.shape, C),
            in_sizes=sizes(x.shape),
            **window_settings(3, 2, 1),
            divisor_override=0,
            count_include_pad=1,
        ).expect(t_out=texture(y, C, None))

    return kernel, vkkit.Family(make, **SIZES)


@checks("conv2d_dw_float")
def depthwise_convolution(kernel):
    """With a window of 7 x 7, since the host has other shaders for 3 x 3 and 5 x 5."""

    def make(draw, c, h, w, padding):
        x, weight, bias = draw((1, c, h, w), "f32"), draw((c, 7, 7), "f32"), draw((c,), "f32")
        y = np.einsum("nchwij,cij->nchw", windows(x, 7, padding), exact(weight)) + bias[:, None, None]
        return vkkit.Case(
            t_in=texture(x, C),
            t_kernel=texture(weight.reshape(c, 49), H),
            t_bias=texture(bias, W),
            out_limits=limits(y.shape, C),
            in_sizes=sizes(x.shape),
            **window_settings(7, 1, padding),
            overlay_region=(7, 7),
            in_group_size=4,
            out_min=0,
            out_max=0,
        ).expect(t_out=texture(y, C, None))

    family = vkkit.Family(make, c=(1, 11), h=(7, 13), w=(7, 37), padding=[0, 3])
    return kernel.replace(threads=lambda a: math.prod(a.out_limits)), family


@checks("upsample_bilinear2d_float")
def upsample(kernel):
    def doubling(length):
        """The matrix that interpolates an axis at twice as many points."""
        points = (np.arange(2 * length) + 0.5) / 2 - 0.5
        return np.array([np.interp(points, np.arange(length), unit) for unit in np.eye(length)])

    def make(draw, n, c, h, w):
        x = draw((n, c, h, w), "f32")
        y = doubling(h).T @ exact(x) @ doubling(w)
        both = {"in_limits": limits(x.shape, C), "out_limits": limits(y.shape, C)}
        return vkkit.Case(t_in=texture(x, C), **both, recip_scales=(0.5, 0.5)).expect(
            t_out=texture(y, C, None)
        )

    return kernel, vkkit.Family(make, **SIZES)


@checks("matmul_vec_texture3d_float")
def matrix_product(kernel):
    def make(draw, batches, m, k, n):
        a, b = draw((batches, m, k), "f32"), draw((batches, k, n), "f32")
        case = vkkit.Case(
            t_mat1=texture(a, W), t_mat2=texture(b, W), mat1_sizes=sizes(a.shape), mat2_sizes=sizes(b.shape)
        )
        return case.expect(t_output=texture(exact(a) @ b, W, None))

    tiles = kernel.replace(threads=lambda a: (math.ceil(a.n / 4), math.ceil(a.m / 4), a.batches))
    return tiles, vkkit.Family(make, batches=(1, 3), m=(1, 21), k=(1, 70), n=(1, 37))


@checks("permute_texture3d_float")
def permute(kernel):
    """From NCHW to NHWC."""

    def make(draw, n, c, h, w, packed):
        x = draw((n, c, h, w), "f32")
        y = x.transpose(0, 2, 3, 1)
        both = {"inp": metadata(x.shape, packed), "outp": metadata(y.shape, packed)}
        case = vkkit.Case(t_in=texture(x, packed), **both, permute_dims=(2, 0, 1, 3))
        return case.expect(t_out=texture(y, packed, None))

    constants = dict.fromkeys(("out_layout", "in_layout"), lambda a: layout(a.packed))
    return kernel.replace(constants=constants), vkkit.Family(make, **SIZES, packed=[W, H, C])


@checks("image_to_nchw_texture3d_float_float")
def unpack(kernel):
    """ExecuTorch's own way from a texture to a dense tensor, which shows that vkkit packs as it does."""

    def make(draw, n, c, h, w, packed):
        x = draw((n, c, h, w), "f32")
        return vkkit.Case(t_in=texture(x, packed), inp=metadata(x.shape, packed)).expect(buf_out=x)

    kernel = kernel.replace(
        constants={"in_layout": lambda a: layout(a.packed)}, threads=lambda a: a.t_in.extent
    )
    return kernel, vkkit.Family(make, **SIZES, packed=[W, H, C])
