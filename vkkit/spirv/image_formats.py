"""The formats that GLSL can declare for an image, and how each holds its values.

The conversions follow the Vulkan specification, under "Fixed-Point Data Conversions" and "Floating-Point
Format Conversions". Where it lets a device round either way, they round to the nearest.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from vkkit.errors import UsageError

_Array = npt.NDArray[Any]


@dataclass(frozen=True)
class ImageFormat:
    """One format. In memory a texel is `parts` numbers of the type `storage`.

    A channel's *code* is the number that its bits hold, and its *value* is what a shader reads. The two
    differ in the normalised formats and in the floats of 10 and 11 bits.
    """

    name: str  # GLSL's layout qualifier
    spirv: int  # its number in SPIR-V's Image Format
    vulkan: int  # its VkFormat
    kind: str  # "float", "ufloat", "unorm", "snorm", "sint" or "uint"
    bits: tuple[int, ...]  # of each channel, from red on

    @property
    def channels(self) -> int:
        return len(self.bits)

    @property
    def texel_bytes(self) -> int:
        return sum(self.bits) // 8

    @property
    def bit_fields(self) -> bool:
        """Whether the channels share one 32-bit word, with red in its lowest bits."""
        return self.bits[0] % 8 != 0

    @property
    def parts(self) -> int:
        return 1 if self.bit_fields else self.channels

    @property
    def storage(self) -> np.dtype[Any]:
        letter = {"float": "f", "snorm": "i", "sint": "i"}.get(self.kind, "u")
        return np.dtype(f"<{letter}{self.texel_bytes // self.parts}")

    @property
    def normalised(self) -> bool:
        return self.kind in ("unorm", "snorm")

    @property
    def numeric(self) -> str:
        """What a shader reads it as: "float", "int" or "uint"."""
        return {"sint": "int", "uint": "uint"}.get(self.kind, "float")

    @property
    def largest_codes(self) -> _Array:
        """For each channel of a format that is not of floats. If it is normalised, this code means 1."""
        signed = self.kind in ("snorm", "sint")
        return np.array([(1 << bits - signed) - 1 for bits in self.bits], self.storage)

    def codes(self, stored: _Array) -> _Array:
        """From texels in memory, of shape (..., parts), to codes of shape (..., channels)."""
        return stored >> self._shifts & self.largest_codes if self.bit_fields else stored

    def from_codes(self, codes: _Array) -> _Array:
        """The inverse of `codes`. An integer that does not fit loses its high bits."""
        stored = codes.astype(self.storage, copy=False)
        if not self.bit_fields:
            return stored
        fields = (stored & self.largest_codes) << self._shifts
        return np.asarray(np.bitwise_or.reduce(fields, axis=-1, keepdims=True))

    def decode(self, stored: _Array) -> _Array:
        """From texels in memory to values of shape (..., channels): float32, or else the storage type."""
        codes = self.codes(stored)
        if self.normalised:
            return np.asarray(np.maximum(np.divide(codes, self.largest_codes, dtype=np.float32), -1))
        if self.kind == "ufloat":
            return np.stack([_small_floats(bits)[codes[..., i]] for i, bits in enumerate(self.bits)], -1)
        return codes

    def encode(self, values: _Array) -> _Array:
        """From values to texels in memory. A normalised format clamps them, and stores NaN as 0."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.normalised:
                clamped = np.clip(np.nan_to_num(values.astype(np.float64)), -(self.kind == "snorm"), 1)
                values = np.rint(clamped * self.largest_codes)
            elif self.kind == "ufloat":
                values = np.stack([_small_codes(values[..., i], n) for i, n in enumerate(self.bits)], -1)
            return self.from_codes(values)

    @property
    def _shifts(self) -> _Array:
        return np.cumsum((0, *self.bits[:-1])).astype(np.uint32)


@cache
def _small_floats(bits: int) -> _Array:
    """The value of each code of an unsigned float, which is a float16 without its sign and lowest bits."""
    with np.errstate(invalid="ignore"):
        return (np.arange(1 << bits, dtype=np.uint16) << 15 - bits).view(np.float16).astype(np.float32)


def _small_codes(values: _Array, bits: int) -> _Array:
    """The code of the nearest finite value, but for infinity and NaN, which stay what they are."""
    infinity = 31 << bits - 5
    finite = _small_floats(bits)[:infinity].astype(np.float64)
    nearest = np.searchsorted((finite[:-1] + finite[1:]) / 2, values)
    return np.where(np.isnan(values), (1 << bits) - 1, np.where(values == np.inf, infinity, nearest))


# By GLSL's suffix: the kind, the bits of a channel, then SPIR-V's and Vulkan's numbers for r, rg and rgba.
_REGULAR = {
    "32f": ("float", 32, (3, 6, 1), (100, 103, 109)),
    "16f": ("float", 16, (9, 7, 2), (76, 83, 97)),
    "16": ("unorm", 16, (14, 12, 10), (70, 77, 91)),
    "8": ("unorm", 8, (15, 13, 4), (9, 16, 37)),
    "16_snorm": ("snorm", 16, (19, 17, 16), (71, 78, 92)),
    "8_snorm": ("snorm", 8, (20, 18, 5), (10, 17, 38)),
    "32i": ("sint", 32, (24, 25, 21), (99, 102, 108)),
    "16i": ("sint", 16, (28, 26, 22), (75, 82, 96)),
    "8i": ("sint", 8, (29, 27, 23), (14, 21, 42)),
    "32ui": ("uint", 32, (33, 35, 30), (98, 101, 107)),
    "16ui": ("uint", 16, (38, 36, 31), (74, 81, 95)),
    "8ui": ("uint", 8, (39, 37, 32), (13, 20, 41)),
}
_ALL = (
    *(
        ImageFormat(channels + suffix, spirv[i], vulkan[i], kind, (bits,) * len(channels))
        for suffix, (kind, bits, spirv, vulkan) in _REGULAR.items()
        for i, channels in enumerate(("r", "rg", "rgba"))
    ),
    ImageFormat("r11f_g11f_b10f", 8, 122, "ufloat", (11, 11, 10)),
    ImageFormat("rgb10_a2", 11, 64, "unorm", (10, 10, 10, 2)),
    ImageFormat("rgb10_a2ui", 34, 68, "uint", (10, 10, 10, 2)),
    ImageFormat("r64ui", 40, 110, "uint", (64,)),
    ImageFormat("r64i", 41, 111, "sint", (64,)),
)
IMAGE_FORMATS = {one.name: one for one in _ALL}
FORMAT_BY_SPIRV = {one.spirv: one for one in _ALL}
FORMAT_BY_VULKAN = {one.vulkan: one for one in _ALL}


def image_format(name: object) -> ImageFormat:
    """The format that a user has named."""
    if not isinstance(name, str) or name.lower() not in IMAGE_FORMATS:
        raise UsageError(f"{name!r} is not an image format. The formats are {', '.join(IMAGE_FORMATS)}")
    return IMAGE_FORMATS[name.lower()]
