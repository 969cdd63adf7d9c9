"""One thing that a shader did wrong."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    line: int | None = None
    sizes: dict[str, Any] = field(default_factory=dict)  # of the family's case that showed it
    file: str | None = None  # that `line` is in, by its name in `kernel.files`
    other_line: int | None = None  # the other access of a race, or the use of an undefined value
    other_file: str | None = None
    subgroup_size: int | None = None  # at which the simulator showed it

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def index_text(at: tuple[int, ...]) -> str:
    return f"{at[0]:,}" if len(at) == 1 else str(list(at))
