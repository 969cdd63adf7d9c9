"""The table of ops in the manual. `python -m vkkit.ops.gallery docs/ops.md` brings it up to date."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vkkit import ops
from vkkit.checking.check import run
from vkkit.errors import UnsupportedError
from vkkit.files import write_atomically
from vkkit.ops.docstrings import summary
from vkkit.ops.op import Op, problem_maker
from vkkit.ops.operands import BLOCKS
from vkkit.runtime.backends import DRIVER_BACKENDS

_BETWEEN_MARKS = re.compile(r"(?<=<!-- gallery -->\n).*?(?=<!-- end of gallery -->)", re.DOTALL)


def _runs(op: Op, dtype: str, backend: str) -> bool:
    # Matrix units change no type's support, and a CPU driver takes seconds to compile each use of them.
    portable: dict[str, Any] = {"precise": True} if "precise" in op.family.sizes else {}
    try:
        run(op.kernel, op.family.at(dtype=dtype, **portable), device=backend)
    except UnsupportedError:
        return False
    return True


def _listed(types: Sequence[str]) -> str:
    return ", ".join(types).replace(", ".join(BLOCKS), "blocks") or "none"


def _row(op: Op) -> list[str]:
    return [
        f"[`{op.usage}`](../shaders/{op.kernel.name})",
        " ".join(summary(problem_maker(op)).split()),
        *(_listed([dtype for dtype in op.types if _runs(op, dtype, name)]) for name in DRIVER_BACKENDS),
        "yes" if op.tuned else "",
        ", ".join(op.family.sizes),
    ]


def updated(page: str) -> str:
    types = [f"Types on {backend}" for backend in DRIVER_BACKENDS]
    header = ["Op", "Result", *types, "Tuned", "Sizes of its family"]
    rows = [header, ["---"] * len(header), *(_row(getattr(ops, name)) for name in ops.names())]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return _BETWEEN_MARKS.sub(lambda _: f"{table}\nThe blocks are {', '.join(BLOCKS)}.\n", page)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    write_atomically(path, updated(path.read_text(encoding="utf-8")).encode())
