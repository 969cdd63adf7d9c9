"""An image of any size as three small pictures: the output, its reference and its error."""

from __future__ import annotations

import base64
import functools
import io

import numpy as np

from vkkit.plot.charts import EXCESS, LEAST_EXCESS, Picture, Range, shared_range, worst_of_cells
from vkkit.tensor.types import Array

_SIDE = 384  # the most pixels along each axis; past that, a pixel stands for a block of texels
_MARKS = 48  # the most marks of wrong texels along each axis
_USUAL_TOPS = (1, 255, 65_535)  # the values of white that pictures have
WRONG = (240, 100, 30, 255)
_PASSING, _FAINTEST, _STRONGEST = (40, 130, 200), 16, 220  # blue, and its opacity at each end of the scale


def worst_channel(excess: Array) -> Array:
    """The largest excess of each texel. `max` is several times slower along so short an axis."""
    return np.asarray(functools.reduce(np.maximum, np.moveaxis(excess, -1, 0)))


def pictures(actual: Array, expected: Array, excess: Array, rows: slice, columns: slice) -> list[Picture]:
    """Pictures of a window of one slice. The values are (H, W, C), and `excess` is by texel.

    One channel is drawn in grey, and several as red, green and blue. A fourth shows only in the error.
    """
    window = (rows.start, rows.stop), (columns.start, columns.stop)
    worst, row_edges, column_edges = worst_of_cells(excess[rows, columns], _SIDE, _SIDE)
    errors = excess[rows, columns][worst]
    # A block that passes shows its first texel, so that the picture holds still from edit to edit.
    picks = np.where(errors > 1, worst, np.meshgrid(row_edges[:-1], column_edges[:-1], indexing="ij"))
    shown = [
        values[rows, columns][picks[0], picks[1], :3].astype(np.float64) for values in (actual, expected)
    ]
    scale = _colour_range(actual, expected, excess)
    marked, _, _ = worst_of_cells(errors, _MARKS, _MARKS)
    marks = np.stack([along[marked][errors[marked] > 1] for along in worst], axis=1)
    block = int(row_edges[1]), int(column_edges[1])
    return [
        Picture("output", _png(_value_colours(shown[0], scale)), *window, block, scale),
        Picture("reference", _png(_value_colours(shown[1], scale)), *window, block, scale),
        Picture(
            EXCESS,
            _png(_error_colours(errors)),
            *window,
            block,
            (LEAST_EXCESS, 1),
            errors=True,
            marks=marks + np.array([rows.start, columns.start]),
        ),
    ]


def _colour_range(actual: Array, expected: Array, excess: Array) -> Range:
    """The values of black and of white. They come from the whole slice, so that zooming changes no colour."""
    sample = tuple(slice(None, None, -(-length // _SIDE)) for length in excess.shape)
    actual, expected = (values[sample][..., :3].astype(np.float64) for values in (actual, expected))
    finite = expected[np.isfinite(expected)]
    for top in _USUAL_TOPS:
        if finite.min(initial=0) >= 0 and top / 4 < finite.max(initial=0) <= top:
            return 0, top
    return shared_range(actual, expected, (excess[sample] <= 1)[..., None])


def _value_colours(values: Array, scale: Range) -> Array:
    low, high = scale
    finite = np.isfinite(values)
    levels = np.rint((np.where(finite, values, low).clip(low, high) - low) / (high - low) * 255)
    colours = np.zeros((*values.shape[:2], 3), np.uint8)
    colours[..., : 2 if values.shape[2] == 2 else 3] = levels
    colours[~finite.all(axis=2)] = WRONG[:3]
    return colours


def _error_colours(excess: Array) -> Array:
    share = 1 - np.log(excess.clip(LEAST_EXCESS, 1)) / np.log(LEAST_EXCESS)
    colours = np.empty((*excess.shape, 4), np.uint8)
    colours[..., :3], colours[..., 3] = _PASSING, np.rint(_FAINTEST + share * (_STRONGEST - _FAINTEST))
    colours[excess > 1] = WRONG
    return colours


def _png(colours: Array) -> str:
    from PIL import Image

    Image.fromarray(colours).save(file := io.BytesIO(), "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()


def pixels_of(picture: Picture) -> Array:
    """The picture's colours: RGB, or RGBA for an error."""
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.png))))
