"""How far one output is from its reference."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from vkkit.checking.tolerance import NMSE_DEVIATIONS
from vkkit.errors import UsageError
from vkkit.model.case import Tolerance
from vkkit.results.tables import rounded_up
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array


class Element(NamedTuple):
    """One element of an output, beside its reference.

    Attributes
    ----------
    at : tuple of int
        Its index in the output.
    actual, expected : float
        What the shader wrote, and the reference.
    excess : float
        Its error divided by its tolerance, so it fails above 1. It is infinite for an element that is
        unwritten, or is NaN or infinite where the reference is not.

    Examples
    --------
    >>> wrong = vkkit.Case(src=np.ones(2), n=2, k=2.0).expect(dst=np.array([2.0, 3.0]))
    >>> vkkit.check(kernel, wrong).outputs["dst"].worst[0]
    Element(at=(1,), actual=2.0, expected=3.0, excess=...)
    """

    at: tuple[int, ...]
    actual: float
    expected: float
    excess: float


@dataclass(frozen=True)
class ErrorMap:
    """A coarse picture of where in an output the errors are.

    The output is seen as a matrix whose rows run along its last axis, or as a single row if that axis is
    shorter than 4. The matrix is divided into cells.

    Attributes
    ----------
    extent : tuple of int
        The rows and columns of the matrix.
    cell : tuple of int
        The rows and columns of each cell.
    excess : tuple of tuple of float
        For each row of cells, each cell's largest error divided by its tolerance.

    Examples
    --------
    >>> error_map = vkkit.check(kernel, case).outputs["dst"].error_map
    >>> error_map.extent, error_map.cell
    ((1, 100), (1, 1))
    """

    extent: tuple[int, int]
    cell: tuple[int, int]
    excess: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Accuracy:
    """The errors of one output against its reference, over the elements that were written.

    Attributes
    ----------
    name, dtype, shape : str, str, tuple of int
        The output's name, its type, such as "f32", and its shape.
    tolerance : Tolerance
        What it was held to: the case's `within`, or the default. The default's `atol` is that of a typical
        element, and single elements may be allowed less or more.
    wrong : int
        How many written elements are outside the tolerance.
    unwritten : int
        How many elements the shader never wrote.
    max_abs, max_rel, max_ulp : float
        The largest error: absolute, relative to the reference, and in units in the last place.
    nmse : float
        The sum of the squared errors divided by the sum of the squared references.
    reference_rms : float
        The root mean square of the reference.
    worst : tuple of Element
        Up to 8 elements with the largest error for their tolerance, the worst first.
    sample : tuple of Element
        Up to 256 evenly spaced elements, for plots.
    error_map : ErrorMap
        Where in the output the errors are.

    Examples
    --------
    >>> wrong = vkkit.Case(src=np.ones(2), n=2, k=2.0).expect(dst=np.array([2.0, 3.0]))
    >>> dst = vkkit.check(kernel, wrong).outputs["dst"]
    >>> dst.ok, dst.wrong, dst.max_abs
    (False, 1, 1.0)
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    tolerance: Tolerance
    wrong: int
    unwritten: int
    max_abs: float
    max_rel: float
    max_ulp: float
    nmse: float
    reference_rms: float = field(repr=False)
    worst: tuple[Element, ...] = field(repr=False)
    sample: tuple[Element, ...] = field(repr=False)
    error_map: ErrorMap = field(repr=False)
    _arrays: Any = field(default=None, repr=False, compare=False, metadata={"transient": True})
    _picture_axes: int = field(default=0, repr=False, compare=False, metadata={"transient": True})

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nmse_holds(self) -> bool:
        """Whether `nmse` is within the tolerance's limit. It is true if there is no such limit."""
        return self.tolerance.nmse is None or self.nmse <= self.tolerance.nmse

    @property
    def ok(self) -> bool:
        """Whether every element was written and the output is within its tolerance."""
        return not self.wrong and not self.unwritten and self.nmse_holds

    @property
    def excess(self) -> float:
        """The worst element's error divided by its tolerance, so the output fails above 1."""
        return self.worst[0].excess if self.worst else 0.0

    def arrays(self) -> tuple[Array, Array, Array]:
        """Get every element of the output, of its reference and of its errors.

        Returns
        -------
        actual, expected, excess : numpy.ndarray
            Each has the output's shape. `excess` is the error divided by the tolerance.

        Raises
        ------
        UsageError
            If this is not the report's worst case, or the report was read from a file. Also if the reference
            has more than 64 MiB, so that the report did not copy it, and you have changed it since.

        Examples
        --------
        >>> actual, expected, excess = vkkit.check(kernel, case).outputs["dst"].arrays()
        >>> actual.shape, bool(excess.max() <= 1)
        ((100,), True)
        """
        if self._arrays is None:
            raise UsageError("only the worst case of a report that was not read from a file keeps its arrays")
        return cast("tuple[Array, Array, Array]", self._arrays())

    def passing_limits(self) -> list[str]:
        """Suggest tolerances under which the written elements would have passed.

        Returns
        -------
        list of str
            Arguments for `Case.within`, each enough by itself. It is empty if an error is infinite.

        Examples
        --------
        >>> wrong = vkkit.Case(src=np.ones(1), n=1, k=2.0).expect(dst=np.array([2.125]))
        >>> vkkit.check(kernel, wrong).outputs["dst"].passing_limits()
        ['atol=0.13', 'rtol=0.059', 'ulp=524288', 'nmse=0.0035']
        """
        if not math.isfinite(self.max_abs):
            return []
        limits = [f"atol={rounded_up(self.max_abs)}"]
        if self.max_rel < 1:
            limits += [f"rtol={rounded_up(self.max_rel)}", f"ulp={self.max_ulp:.0f}"]
        if self.reference_rms and math.isfinite(self.nmse):
            # An NMSE tolerance also limits each element's error, so the worst one may call for more.
            share = self.max_abs / (NMSE_DEVIATIONS * self.reference_rms)
            if (nmse := max(self.nmse, share * share)) < 1:
                limits.append(f"nmse={rounded_up(nmse)}")
        return limits


def of_image(accuracy: Accuracy, texels: Texels | None) -> Accuracy:
    """The same, marked as that of an image if `texels` has rows and columns to draw."""
    if texels is None or len(texels.shape) < 2 or (texels.dim in ("1d", "buffer") and not texels.arrayed):
        return accuracy
    texel_axes = int(texels.dim[0]) + texels.arrayed
    has_channels = texels.settings.packed is None and len(texels.shape) > texel_axes
    return replace(accuracy, _picture_axes=2 + has_channels)


def picture_axes(accuracy: Accuracy) -> int:
    """How many of an image's last axes make a picture: 2 for (H, W), or 3 for (H, W, C). 0 for a buffer."""
    return accuracy._picture_axes
