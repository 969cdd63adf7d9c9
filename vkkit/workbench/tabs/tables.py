"""A tab's tables, as the page draws them and as Export writes them.

A tab that has a list of `TabTable` under the key "tables" of its data can be exported. To offer that in
the page, give it the formats `TABLE` in `tabs.jsx`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vkkit.results.tables import comma_separated, escape_markdown, markdown, settings_text
from vkkit.workbench.channel import jsonable

TABLE_SUFFIXES = ("md", "csv", "json")


@dataclass(frozen=True)
class TabTable:
    rows: Sequence[Sequence[Any]]
    header: Sequence[str] = ()  # without one, each row is a name and a value
    title: str = ""

    def records(self) -> list[dict[str, Any]]:
        columns = [column or "name" for column in self.header or ("", "value")]
        return [dict(zip(columns, row, strict=True)) for row in self.rows]


def tables_file(tables: Sequence[TabTable], suffix: str, origin: Mapping[str, Any]) -> bytes:
    """The tables as a file of one of `TABLE_SUFFIXES`. `origin` says what they are of, such as the device."""
    if suffix == "md":
        titled = [(f"**{escape_markdown(t.title)}**" * bool(t.title), markdown(t.records())) for t in tables]
        parts = [*(part for pair in titled for part in pair), escape_markdown(settings_text(origin))]
        text = "\n\n".join(filter(None, parts)) + "\n"
    elif suffix == "csv":
        section = any(table.title for table in tables)
        rows = [({"table": t.title} if section else {}) | row for t in tables for row in t.records()]
        text = comma_separated([row | {key: origin[key] for key in origin if key not in row} for row in rows])
    else:
        listed = [{"title": table.title, "rows": table.records()} for table in tables]
        text = json.dumps(jsonable({**origin, "tables": listed}), indent=1)
    return text.encode(errors="replace")
