"""Comparing every element of an output, in tiles that stay in the processor's cache."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from vkkit.checking.accuracy import Accuracy, Element, ErrorMap
from vkkit.checking.elementwise import TILE, Errors, element_errors
from vkkit.checking.evidence import Evidence
from vkkit.checking.kept import COPIED_BYTES, digest_of, require_unchanged
from vkkit.checking.review import Remark, Review, Reviewed, merged
from vkkit.checking.tolerance import Bound, DefaultTolerance, stated_bound
from vkkit.errors import UsageError
from vkkit.model.case import Tolerance, atol_by_element
from vkkit.tensor.types import Array, TensorType, float_info

_MAP_ROWS, _MAP_COLUMNS, _MAP_LINE = 64, 128, 512  # cells of the error map; the last for a single row
_WORST, _SAMPLE = 8, 256  # elements that a report keeps
Tile = tuple[slice, slice]


class Measured(NamedTuple):
    accuracy: Accuracy
    excused: Remark | None  # elements that passed the default tolerance for a cause that could hide a fault
    explained: Remark | None  # elements that failed it, though rounding could have caused their errors
    blank: int  # elements whose reference is no number that the output's type can hold
    blank_as: str = ""  # what is wrong with those numbers, if it is not the range of that type


class _TileErrors(NamedTuple):
    excess: float
    wrong: int
    max_abs: float
    max_rel: float
    max_ulp: float
    error_squares: float
    reference_squares: float
    cells: list[tuple[int, int, Array]]  # row, first column, and values of the error map
    non_finite: int
    worst: Array | None  # flat indices; only for the one tile of a small output, to save a second pass
    reviewed: Reviewed | None
    digest: bytes  # of the reference, if that is not a copy


class _TiledOutput:
    """An output and its reference as matrices, cut into tiles of at most TILE elements."""

    def __init__(
        self,
        actual: Array,
        expected: Array,
        unwritten: Array | None,
        bound: Bound,
    ) -> None:
        self.shape, self.bound = actual.shape, bound
        self.copied = expected.nbytes <= COPIED_BYTES
        expected = expected.copy() if self.copied else expected
        self.digests: list[bytes] = []
        # The flat indices, in ascending order, and the excess of the elements that a review has corrected.
        self.corrected: tuple[Array, Array] = np.empty(0, int), np.empty(0)
        columns = actual.shape[-1] if actual.ndim > 1 and actual.shape[-1] >= 4 else actual.size
        self.extent = rows, columns = (actual.size // columns, columns) if actual.size else (0, 0)
        self.actual, self.expected = actual.reshape(self.extent), expected.reshape(self.extent)
        self.unwritten = None if unwritten is None else unwritten.reshape(self.extent)
        self.atols = atol_by_element(bound.stated)
        if self.atols is not None:
            try:
                self.atols = np.broadcast_to(self.atols, self.shape).reshape(self.extent)
            except ValueError:
                raise UsageError(
                    f"atol has the shape {self.atols.shape}, which does not broadcast to {self.shape}"
                ) from None
        map_columns = _MAP_COLUMNS if rows > 1 else _MAP_LINE
        self.cell = max(1, math.ceil(rows / _MAP_ROWS)), max(1, math.ceil(columns / map_columns))
        down = max(1, TILE // max(columns, 1))
        self.tiles: list[Tile] = [
            (slice(top, min(top + down, rows)), slice(left, min(left + TILE, columns)))
            for top in range(0, rows, down)
            for left in range(0, columns, TILE)
        ]

    def errors(self, where: Tile | tuple[Array, Array]) -> Errors:
        unwritten = None if self.unwritten is None else self.unwritten[where]
        atols = None if self.atols is None else self.atols[where]
        return element_errors(self.actual[where], self.expected[where], unwritten, self.bound, atols)

    def _start(self, tile: Tile) -> int:
        """The flat index of a tile's first element. A tile is whole rows or part of one: it has no gaps."""
        return int(tile[0].start * self.extent[1] + tile[1].start)

    def _excess(self, tile: Tile) -> Array:
        excess, start, (flat, corrected) = self.errors(tile).excess, self._start(tile), self.corrected
        inside = slice(*np.searchsorted(flat, [start, start + excess.size]))
        excess.reshape(-1)[flat[inside] - start] = corrected[inside]
        return excess

    def tolerance_at(self, worst: list[Element]) -> Tolerance:
        """The tolerance for a report. Where each element has its own, it is that of the worst."""
        if self.atols is None:
            return self.bound.stated
        atol = float(self.atols.reshape(self.shape)[worst[0].at]) if worst else 0.0
        stated = self.bound.stated
        return Tolerance(stated.rtol, atol, stated.ulp, stated.nmse)

    def summary(self, review: Review | None, tile: Tile) -> _TileErrors:
        with np.errstate(all="ignore"):
            errors = absolute, magnitude, ulps, excess, non_finite = self.errors(tile)
            expected = self.expected[tile]
            reviewed = (
                review.of_tile(self._start(tile), self.actual[tile], expected, errors) if review else None
            )
            cells = self._cells(tile, excess)
            largest = max(float(values.max()) for _, _, values in cells)
            squares = [float(np.einsum("ij,ij->", x, x)) for x in (absolute, magnitude)]
            wrong = int(np.count_nonzero(excess > 1)) if largest > 1 else 0
            relative = np.divide(absolute, magnitude, out=magnitude)
            max_rel = float(np.fmax.reduce(relative, axis=None, initial=0))  # fmax ignores the NaN of 0 / 0
        max_abs, max_ulp = float(absolute.max()), float(ulps.max())
        worst = self.worst_in(tile, excess) if len(self.tiles) == 1 else None
        figures = largest, wrong, max_abs, max_rel, max_ulp, squares[0], squares[1]
        return _TileErrors(
            *figures, cells, non_finite, worst, reviewed, b"" if self.copied else digest_of(expected)
        )

    def _cells(self, tile: Tile, excess: Array) -> list[tuple[int, int, Array]]:
        """The largest excess in each cell of the error map that this tile overlaps."""
        (down, across), (rows, columns) = self.cell, tile
        edges = np.arange(columns.start // across * across, columns.stop, across)
        starts = np.maximum(edges - columns.start, 0)
        cells = []
        for row in range(rows.start // down, math.ceil(rows.stop / down)):
            band = excess[max(0, row * down - rows.start) : (row + 1) * down - rows.start]
            line = band[0] if len(band) == 1 else band.max(axis=0)
            cells.append((row, columns.start // across, np.maximum.reduceat(line, starts)))
        return cells

    def elements(self, flat: Array) -> list[Element]:
        if not flat.size:
            return []
        where = np.divmod(flat, self.extent[1])
        with np.errstate(all="ignore"):
            excess, (changed, corrected) = self.errors(where).excess, self.corrected
            if changed.size:
                places = np.minimum(np.searchsorted(changed, flat), changed.size - 1)
                excess = np.where(changed[places] == flat, corrected[places], excess)
            columns = self.actual[where], self.expected[where], excess
            values = [column.astype(np.float64).tolist() for column in columns]
        indices = np.transpose(np.unravel_index(flat, self.shape)).tolist() if self.shape else [[]]
        return list(map(Element, map(tuple, indices), *values))

    def worst_in(self, tile: Tile, excess: Array | None = None) -> Array:
        """The flat indices of the tile's worst elements. It overwrites the tile's `excess`."""
        with np.errstate(all="ignore"):
            excess = self._excess(tile) if excess is None else excess
        flat = excess.reshape(-1)
        chosen = []
        # argmax takes the first of equal errors, so a wrong tail is reported from its start.
        for _ in range(min(_WORST, flat.size)):
            chosen.append(flat.argmax())
            flat[chosen[-1]] = -1
        rows, columns = np.divmod(chosen, excess.shape[1])
        return np.asarray((rows + tile[0].start) * self.extent[1] + columns + tile[1].start)

    def arrays(self) -> tuple[Array, Array, Array]:
        if not self.copied:
            require_unchanged([self.expected[tile] for tile in self.tiles], self.digests)
        excess = np.empty(self.extent, np.float32)
        with np.errstate(all="ignore"):
            for tile in self.tiles:
                excess[tile] = self._excess(tile)
        return self.actual.reshape(self.shape), self.expected.reshape(self.shape), excess.reshape(self.shape)


def _rounded_up(excess: Array) -> tuple[tuple[float, ...], ...]:
    """Round up to 8 significant bits, so that saved maps are small and a failing cell still fails."""
    fraction, exponent = np.frexp(np.minimum(excess, 1e300))
    rounded = np.where(np.isinf(excess), excess, np.ldexp(np.ceil(fraction * 256), exponent - 8))
    return tuple(map(tuple, rounded.tolist()))


def measure(
    name: str,
    kind: TensorType,
    actual: Array,
    expected: Array,
    unwritten: Array | None,
    stated: Tolerance | None,
    evidence: Callable[[], Evidence] = Evidence,
) -> Measured:
    """Compare an output, in its own type, with its reference. `unwritten` masks elements never written.

    `evidence` is called only if the default tolerance applies.
    """
    review = None
    with np.errstate(all="ignore"):
        if stated or kind.integer:
            bound = stated_bound(stated or Tolerance(atol=0.0), expected)
        else:
            default = DefaultTolerance(kind, expected, evidence())
            bound, review = default.bound, Review(default, actual)
    output = _TiledOutput(actual, expected, unwritten, bound)
    tiles, summary_of = output.tiles, partial(output.summary, review)
    if len(tiles) > 2:
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            summaries = list(pool.map(summary_of, tiles))
    else:
        summaries = list(map(summary_of, tiles))
    output.digests = [summary.digest for summary in summaries]
    reviews = [summary.reviewed for summary in summaries if summary.reviewed]
    if reviews:
        output.corrected = (
            np.concatenate([r.flat for r in reviews]),
            np.concatenate([r.excess for r in reviews]),
        )

    extent, cell = output.extent, output.cell
    cells = np.zeros((math.ceil(extent[0] / cell[0]), math.ceil(extent[1] / cell[1])))
    for row, column, values in (found for summary in summaries for found in summary.cells):
        part = cells[row, column : column + values.size]
        np.maximum(part, values, out=part)

    ranked = sorted(range(len(tiles)), key=lambda i: -summaries[i].excess)[:_WORST]
    found = (output.worst_in(tiles[i]) if (known := summaries[i].worst) is None else known for i in ranked)
    suspects = np.concatenate([np.empty(0, int), *found])
    worst = sorted(output.elements(suspects), key=lambda element: (-element.excess, element.at))[:_WORST]
    spread = np.unique(np.linspace(0, actual.size - 1, min(actual.size, _SAMPLE)).round().astype(int))

    missing = 0 if unwritten is None else int(np.count_nonzero(unwritten))
    error_squares = sum(summary.error_squares for summary in summaries)
    reference_squares = sum(summary.reference_squares for summary in summaries)
    accuracy = Accuracy(
        name=name,
        dtype=str(kind),
        shape=actual.shape,
        tolerance=output.tolerance_at(worst),
        wrong=sum(summary.wrong for summary in summaries) - missing,
        unwritten=missing,
        max_abs=max((summary.max_abs for summary in summaries), default=0.0),
        max_rel=max((summary.max_rel for summary in summaries), default=0.0),
        max_ulp=max((summary.max_ulp for summary in summaries), default=0.0),
        nmse=error_squares / reference_squares if reference_squares else math.inf if error_squares else 0.0,
        reference_rms=math.sqrt(reference_squares / max(actual.size, 1)),
        worst=tuple(worst),
        sample=tuple(output.elements(spread)),
        error_map=ErrorMap(extent, cell, _rounded_up(cells)),
        _arrays=output.arrays,
    )
    remarks = [remark for one in reviews for remark in one.remarks]
    blank = actual.size if _underflows(kind, expected, accuracy) else sum(s.non_finite for s in summaries)
    return Measured(accuracy, merged(remarks, passed=True), merged(remarks, passed=False), blank)


def _underflows(kind: TensorType, expected: Array, found: Accuracy) -> bool:
    """Whether the reference is not all zeros, but would be in the output's type."""
    if kind.integer or kind.quantized or not found.reference_rms:
        return False
    smallest = float(float_info(kind).smallest_subnormal)
    return found.reference_rms < smallest and bool(np.abs(expected).max() < smallest)
