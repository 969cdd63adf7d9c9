"""What differs between two revisions, besides the results: the lines, the interface and the host."""

from __future__ import annotations

from collections.abc import Iterable

from vkkit.checking.coverage import Line, lines_text
from vkkit.ggml.checkout import Checkout, changed_host_files
from vkkit.ggml.generator import PROGRAM
from vkkit.glsl.compile import Compiled
from vkkit.reviewing.table import Row
from vkkit.spirv.interface import Interface
from vkkit.spirv.line_changes import LineChanges, line_changes

_HOW_TO_COMPARE = (
    "the host changed, and vkkit does not run its C++. Record one command with each build "
    "(vkkit record -o new.vkrec -- test-backend-ops -o OP), and give --recording new.vkrec "
    "--against-recording old.vkrec to vkkit ggml diff"
)
_GENERATOR_CHANGED = (
    "the generator changed, and both revisions were compiled with the present build's defines. "
    "Build the old one in a second checkout, and give --against-checkout"
)


def _with_lines(side: Checkout, name: str) -> Compiled:
    return side.kernel(name).replace(debug=True, optimize=False).compile()


def changed_lines(old: Checkout | None, new: Checkout, name: str) -> LineChanges:
    """With no `old`, the variant is new, and so are all of its lines."""
    return line_changes(None if old is None else _with_lines(old, name).spirv, _with_lines(new, name).spirv)


def not_run(lines: Iterable[Line]) -> str:
    return f"changed, and not run in full by any case: {lines_text(lines)}"


def _places(interface: Interface) -> dict[str, str]:
    """Where the host must put each thing that has a name."""
    return {
        **{
            f"push constant {one.name}": f"{one.type} at byte {one.offset}"
            for one in interface.push_constants
        },
        **{f"constant {one.name}": f"id {one.id}" for one in interface.constants if one.name},
        **{
            f"buffer {block.names[0]}": f"binding {one.set}.{one.binding}"
            for one in interface.bindings
            for block in one.blocks
        },
    }


def interface_gaps(old: Checkout | None, new: Checkout, name: str) -> list[str]:
    """vkkit binds by name, and ggml by number. So an op would pass a shader that its host no longer fits.

    If the host changed too, that has a row of its own. With no `old`, the variant is new.
    """
    if old is None:
        return []
    interfaces = [_with_lines(side, name).interface for side in (old, new)]
    before, after = map(_places, interfaces)
    moved = [
        f"{one} was {was}, and is {after[one]}" for one, was in before.items() if after.get(one, was) != was
    ]
    pushed = [interface.push_bytes for interface in interfaces]
    moved += ["the push constants have grown from {} to {} bytes".format(*pushed)] * (pushed[1] > pushed[0])
    if not moved or _host_files(new, old)[0]:
        return []
    return [f"the interface changed, but the host did not: {'; '.join(moved[:3])}"]


def _host_files(new: Checkout, old: Checkout) -> tuple[list[str], list[str]]:
    """The changed files of the host, and of the generator."""
    files = changed_host_files(new, old)
    return [file for file in files if PROGRAM not in file], [file for file in files if PROGRAM in file]


def host_rows(new: Checkout, old: Checkout, built: list[Row] | None = None) -> list[Row]:
    """Rows for the C++ that changed. `built` has those of two builds' recordings, if they were compared."""
    if built:
        return built
    same = "the host changed, but no dispatch differs in the recordings"
    gaps = (_HOW_TO_COMPARE if built is None else same), _GENERATOR_CHANGED
    kinds = zip(_host_files(new, old), gaps, strict=True)
    return [Row(f"host: {', '.join(files)}", gaps=(gap,)) for files, gap in kinds if files]
