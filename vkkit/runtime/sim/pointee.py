"""What translation knows about the target of a pointer."""

from typing import NamedTuple

from vkkit.runtime.sim.lanes import Scalar, Value, data_of, in_lane, signed
from vkkit.runtime.sim.semantics import OWN
from vkkit.runtime.sim.types import Type


class DynamicAxis(NamedTuple):
    """An array, matrix or vector that a pointer indexes with a value known only when the shader runs."""

    length: int  # 0 for a runtime array
    width: int  # scalars in each element
    stride: int  # bytes between elements


class Pointee(NamedTuple):
    """The fixed part of a pointer.

    At run time a pointer is a tuple: the Variable or MemoryRegion that it points into, then one index for
    each of `axes`. A pointer that is `addressed` is only a number.
    """

    type: Type
    storage: str  # the storage class
    path: str  # as in the source, with {} for each of `axes`: "tile[{}].x"
    first_scalar: int = 0  # the offset into the variable in scalars, with every index at 0
    first_byte: Scalar = 0  # the same in bytes; by lane only for an element of a cooperative matrix
    axes: tuple[DynamicAxis, ...] = ()
    addressed: bool = False  # a buffer address, or a variable pointer
    # The instruction that accesses it fills these in, except where a decoration gives `reach`.
    reach: int = OWN
    alignment: int = 0  # that a buffer address is declared to have
    collective: bool = False  # as an element of a cooperative matrix
    descriptors: bool = False  # it is a whole array of them
    name: str = ""  # of an image, whose path ends in coordinates: "src({}, {})"

    @property
    def variable(self) -> str:
        """The path up to its first index."""
        return (self.name or self.path).partition("[")[0]

    def text(self, indices: Value, lane: int) -> str:
        """The path with one lane's indices filled in."""
        return self.path.format(*(index_in(index, lane) for index in indices))


def index_in(index: Scalar, lane: int) -> int:
    """One lane's value of an index. SPIR-V takes every index as signed."""
    return int(signed(in_lane(data_of(index), lane)))
