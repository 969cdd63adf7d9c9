"""PNG files are written here from the specification, since Pillow writes few of their kinds."""

import random
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import vkkit

CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def row_bytes(row, depth):
    """A row under the filter Sub, which needs the right size of a pixel to undo."""
    bits = np.unpackbits(row.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)[:, -depth:]
    data, step = np.packbits(bits.ravel()), max(1, row.shape[1] * depth // 8)
    return b"\1" + (data - np.concatenate([np.zeros(step, np.uint8), data[:-step]])).tobytes()


def png(values, depth, colour_type, interlaced=False, size=None, **chunks):
    parts = [values[y::down, x::across] for y, x, down, across in PASSES] if interlaced else [values]
    data = zlib.compress(b"".join(row_bytes(row, depth) for part in parts if part.size for row in part))
    header = struct.pack(">2I5B", *(size or values.shape[1::-1]), depth, colour_type, 0, 0, interlaced)
    named = [("IHDR", header), *chunks.items(), ("IDAT", data[:9]), ("IDAT", data[9:]), ("IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(kind.encode(), body) for kind, body in named)


def drawn(depth, channels, size=(11, 3)):
    return np.random.default_rng(0).integers(0, 1 << depth, (*size, channels))


@pytest.fixture
def loaded(tmp_path):
    def loaded(data, name="été 1.PNG"):
        (path := tmp_path / name).write_bytes(data)
        return vkkit.load(path)[path.stem].numpy()

    return loaded


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("colour_type", "depth"), [(0, 1), (0, 2), (0, 4), *((kind, d) for kind in (0, 2, 4, 6) for d in (8, 16))]
)
def test_every_bit_of_a_png_arrives(loaded, colour_type, depth, interlaced):
    values, dtype = drawn(depth, CHANNELS[colour_type]), np.uint16 if depth == 16 else np.uint8
    top = np.iinfo(dtype).max
    expected = (values * (top // ((1 << depth) - 1))).astype(dtype)
    found = loaded(png(values, depth, colour_type, interlaced))
    np.testing.assert_array_equal(found, expected[..., 0] if colour_type == 0 else expected, strict=True)
    if colour_type in (0, 2):
        key = values[values.any(axis=2)][0]
        found = loaded(png(values, depth, colour_type, interlaced, tRNS=key.astype(">u2").tobytes()))
        alpha = ((values != key).any(axis=2) * top).astype(dtype)
        np.testing.assert_array_equal(found, np.dstack([expected, alpha]), strict=True)


@pytest.mark.parametrize("alphas", [None, [255, 0], [7, 0, 200]])
@pytest.mark.parametrize("depth", [2, 8])
def test_a_palette_gives_colours(loaded, depth, alphas):
    indices, palette = drawn(2, 1), np.arange(12, dtype=np.uint8).reshape(4, 3) * 20
    chunks = {"PLTE": palette.tobytes()} | ({"tRNS": bytes(alphas)} if alphas else {})
    if alphas:
        palette = np.column_stack([palette, [*alphas, 255, 255][:4]])
    np.testing.assert_array_equal(loaded(png(indices, depth, 3, **chunks)), palette[indices[..., 0]])


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_picture_stands_as_a_viewer_shows_it(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"x{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(drawn(8, 3).astype(np.uint8)).save(path, exif=exif)
    with Image.open(path) as picture:
        np.testing.assert_array_equal(vkkit.load(path)["x"].numpy(), ImageOps.exif_transpose(picture))


@pytest.mark.parametrize(
    ("mode", "expected"), [("L", 124), ("RGB", (200, 100, 50)), ("CMYK", (200, 100, 50))]
)
def test_jpeg_under_any_name(tmp_path, mode, expected):
    Image.new("RGB", (5, 4), (200, 100, 50)).convert(mode).save(tmp_path / "x.png", "JPEG", progressive=True)
    found = vkkit.load(tmp_path / "x.png")["x"].numpy()
    assert found.shape == (4, 5, *np.shape(expected))
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), atol=2)


def test_a_picture_cut_anywhere_is_refused(loaded, tmp_path):
    Image.fromarray(drawn(8, 3).astype(np.uint8)).save(tmp_path / "whole.jpg")
    jpeg = (tmp_path / "whole.jpg").read_bytes()[:-2]  # the last two bytes only mark the end
    for data in (png(drawn(8, 3), 8, 2), jpeg):
        for length in range(len(data)):
            with pytest.raises(vkkit.Error, match="été 1"):
                loaded(data[:length])


def test_a_changed_byte_of_a_png_is_refused(loaded):
    data, rng = png(drawn(16, 4), 16, 6), random.Random(0)
    for at in range(len(data)):
        with pytest.raises(vkkit.Error, match="été 1"):
            loaded(data[:at] + bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :])


def test_sizes_that_a_header_only_claims(loaded):
    with pytest.raises(vkkit.Error, match="claims 120 bytes of pixels, and it holds 110"):
        loaded(png(drawn(8, 3), 8, 2, size=(3, 12)))
    with pytest.raises(vkkit.Error, match="100,000 x 100,000 pixels, and the limit is 268,435,456"):
        loaded(png(drawn(8, 3), 8, 2, size=(100_000, 100_000)))
    with pytest.raises(vkkit.Error, match="neither a PNG nor a JPEG"):
        loaded(b"GIF89a")


def test_a_picture_in_a_models_folder_is_not_the_model(tmp_path):
    np.save(tmp_path / "weights.npy", np.ones(2))
    (tmp_path / "logo.png").write_bytes(png(drawn(8, 3), 8, 2))
    assert list(vkkit.load(tmp_path)) == ["weights"]
    assert vkkit.load(tmp_path, filename="logo.png")["logo"].shape == (11, 3, 3)


def test_an_animation_and_a_jpeg_of_twelve_bits(loaded, tmp_path):
    first, second = (Image.new("L", (3, 2), grey) for grey in (10, 200))
    first.save(tmp_path / "x.png", save_all=True, append_images=[second])
    assert vkkit.load(tmp_path / "x.png")["x"].numpy().tolist() == [[10] * 3] * 2
    first.save(tmp_path / "x.jpg")
    data = (tmp_path / "x.jpg").read_bytes()
    with pytest.raises(vkkit.Error, match="12-bit"):
        loaded(data.replace(b"\xff\xc0\0\x0b\x08", b"\xff\xc1\0\x0b\x0c"))
