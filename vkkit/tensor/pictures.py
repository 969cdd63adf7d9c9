"""Decoding a PNG or JPEG file with Pillow, to the samples that it stores and the way up that viewers show."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from vkkit.tensor.types import Array

MAX_PIXELS = 16_384**2
_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# The passes of an interlaced PNG: the first column and row of each, and its steps across and down.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_PIECE = 1 << 14  # bytes inflated at a time; they grow at most a thousandfold
# For each EXIF orientation: whether rows and columns trade places, and the axes that are then reversed.
_ORIENTATIONS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


def opened(file: BinaryIO) -> ImageFile:
    """Read a picture's header. Its first bytes tell its format, since names often do not."""
    start = file.read(len(_PNG))
    file.seek(0)
    if not start.startswith((_PNG, _JPEG)):
        raise ValueError("it is neither a PNG nor a JPEG file")
    try:
        # Not `Image.open`, which has a lower limit of its own, and warns from half of that.
        picture = PngImageFile(file) if start == _PNG else JpegImageFile(file)
    except SyntaxError as error:
        raise ValueError(f"its header is damaged or of an unsupported kind: {error}") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(
            f"it has {picture.width:,} x {picture.height:,} pixels, and the limit is {MAX_PIXELS:,} in all"
        )
    return picture


def samples(data: bytes) -> Array:
    """A picture as u8 or u16, with the shape (H, W) if it is grey and has no alpha, and else (H, W, C)."""
    picture = opened(io.BytesIO(data))
    if isinstance(picture, PngImageFile):
        values = _png_samples(picture, data)
    else:
        values = np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGB"))
    swapped, reversed_axes = _ORIENTATIONS.get(picture.getexif().get(ExifTags.Base.Orientation, 1), (0, ()))
    return np.array(np.flip(values.swapaxes(0, 1) if swapped else values, reversed_axes), order="C")


def _png_samples(picture: Image.Image, data: bytes) -> Array:
    depth, colour_type = _checked_png(data)
    key = picture.info.get("transparency")
    if picture.mode == "P":
        return np.asarray(picture.convert("RGB" if key is None else "RGBA"))
    if depth == 16:
        values = _sixteen_bits(data, _PNG_CHANNELS[colour_type])
    else:
        values = np.asarray(picture.convert("L") if depth == 1 else picture)
    if key is None:
        return values
    # One colour is transparent. Pillow stretches greys of few bits to 8, but not always that colour.
    if depth < 8 and key < 1 << depth:
        key *= 255 // ((1 << depth) - 1)
    values = np.atleast_3d(values)
    alpha = np.where((values == key).all(axis=2), 0, np.iinfo(values.dtype).max)
    return np.dstack([values, alpha.astype(values.dtype)])


def _sixteen_bits(data: bytes, channels: int) -> Array:
    """Pillow has no mode for several channels of 16 bits, and would drop the low bytes in silence."""

    def decoded(raw_mode: str) -> Array:
        picture = opened(io.BytesIO(data))
        picture.tile = [tile._replace(args=raw_mode) for tile in picture.tile]
        return np.asarray(picture)

    if channels == 1:
        return decoded("I;16B").astype(np.uint16)
    if channels == 2:
        return decoded("RGBA").view(">u2").astype(np.uint16)
    # Each pass keeps what it takes for the high byte. Told the wrong byte order, it keeps the low one.
    high, low = (decoded(f"{'RGBA'[:channels]};16{order}").astype(np.uint16) for order in "BL")
    return np.asarray(high << 8 | low)


def _checked_png(data: bytes) -> tuple[int, int]:
    """A PNG's bit depth and colour type, once it is known to be whole.

    Pillow ignores the checksums of the pixels, and leaves rows black if the file has too few.
    """
    chunks = list(_png_chunks(data))
    width, height, depth, colour_type, _, _, interlaced = struct.unpack_from(">2I5B", dict(chunks)[b"IHDR"])
    needed = 0
    for column, row, across, down in _ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if bits := len(range(column, width, across)) * depth * _PNG_CHANNELS[colour_type]:
            needed += len(range(row, height, down)) * (1 + -(-bits // 8))  # a row starts with its filter
    stream, inflater, held = (
        b"".join(body for kind, body in chunks if kind == b"IDAT"),
        zlib.decompressobj(),
        0,
    )
    for start in range(0, len(stream), _PIECE):
        held += len(inflater.decompress(stream[start : start + _PIECE]))
        if held >= needed:
            return depth, colour_type
    raise ValueError(f"its header claims {needed:,} bytes of pixels, and it holds {held:,}")


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's type and body."""
    view, start, kind = memoryview(data), len(_PNG), b""
    while kind != b"IEND":
        end = start + 8 + int.from_bytes(view[start : start + 4])
        if end + 4 > len(data):
            raise ValueError(f"it is cut short, at byte {len(data):,}")
        if zlib.crc32(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError(f"it is damaged: the chunk at byte {start:,} fails its checksum")
        kind = bytes(view[start + 4 : start + 8])
        yield kind, view[start + 8 : end]
        start = end + 4
