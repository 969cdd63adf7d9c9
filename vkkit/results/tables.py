"""Numbers and tables as text, HTML, Markdown and CSV. Users' text is escaped as each format needs."""

from __future__ import annotations

import csv
import html
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]
# Control characters, and those that turn the direction of the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, lines: bool = False) -> str:
    """Spell out what a terminal would act on, as Python does. With `lines`, line feeds and tabs stay."""
    if lines:
        text = text.replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda one: one[0] if lines and one[0] in "\n\t" else ascii(one[0])[1:-1], text)


def duration(microseconds: float) -> str:
    """Such as "1.250 ms": four digits, in the unit that suits them."""
    scale, unit = (1e6, "s") if microseconds >= 1e6 else (1e3, "ms") if microseconds >= 1e3 else (1, "µs")
    return f"{microseconds / scale:#.4g} {unit}"


def rounded_up(value: float) -> str:
    """The value rounded up to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1) if value > 1e-300 else 1e-300
    return f"{math.ceil(value * (1 + 1e-9) / unit) * unit:.2g}"


def settings_text(settings: Mapping[Any, Any]) -> str:
    """Such as "m=4, n=8"."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def listed(things: Iterable[object]) -> str:
    """Such as "8, 16 and 32"."""
    words = [str(thing) for thing in things]
    return " and ".join([", ".join(words[:-1]), words[-1]] if words[1:] else words)


def number(value: float) -> str:
    """Three significant digits, or a whole number with commas from a thousand to ten million."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return number(value)
    return "" if value is None else f"{value:,}" if type(value) is int else printable(str(value), True)


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def grid(rows: Rows) -> list[list[str]]:
    """The header and the cells, without the columns that are empty throughout."""
    columns = [key for key in _columns(rows) if any(_cell(row.get(key)) for row in rows)]
    return [columns, *([_cell(row.get(key)) for key in columns] for row in rows)] if rows else []


def plain(rows: Rows) -> str:
    """A table of text in aligned columns."""
    lines = grid(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_table(rows: Rows) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    if not rows:
        return ""
    header, *body = grid(rows)
    lines = "".join(line("td", cells) for cells in body)
    return f'<table style="margin: 0.5em 0"><thead>{line("th", header)}</thead><tbody>{lines}</tbody></table>'


def escape_markdown(text: str) -> str:
    """The text on one line, with a backslash before whatever Markdown would read as markup."""
    escaped = re.sub(r"[\\`*\[\]<>|$~&#@]|\b_|_\b", r"\\\g<0>", printable(" ".join(text.split())))
    return re.sub(r"^(?:([-+])|(\d+)([.)]))(?= )", r"\2\\\1\3", escaped)  # or it would start a list


def markdown(rows: Rows) -> str:
    lines = [[escape_markdown(cell) for cell in line] for line in grid(rows)]
    lines[1:1] = [["---"] * len(lines[0])] if lines else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def comma_separated(rows: Rows) -> str:
    def as_text(value: Any) -> Any:
        """Put a quote before text that starts like a formula, or a spreadsheet would run it."""
        return "'" + value if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    text = io.StringIO()
    columns = _columns(rows)
    csv.writer(text).writerows(
        [map(as_text, columns), *([as_text(row.get(key)) for key in columns] for row in rows)]
    )
    return text.getvalue()
