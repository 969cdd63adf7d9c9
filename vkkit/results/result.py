"""The base of every result."""

from __future__ import annotations

import abc
import html
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.results import tables
from vkkit.runtime.description import DeviceInfo

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURES = ("png", "svg", "pdf")
_FORMATS = (*_PICTURES, "md", "csv", "json")


class Result(abc.ABC):
    """Plain data that prints, plots and saves."""

    device: DeviceInfo

    @abc.abstractmethod
    def plot(self) -> Figure: ...

    @abc.abstractmethod
    def _headline(self) -> list[str]:
        """The verdict, then whatever else must be read."""

    @abc.abstractmethod
    def _table(self) -> list[dict[str, Any]]:
        """Rows of exact values."""

    def _shown(self) -> list[dict[str, Any]]:
        """Rows for people."""
        return self._table()

    def _footer(self) -> str:
        return f"{self.device} ({self.device.driver})"

    def __repr__(self) -> str:
        return "\n".join(filter(None, [*self._headline(), tables.plain(self._shown()), self._footer()]))

    def _repr_html_(self) -> str:
        first, *rest = map(html.escape, self._headline())
        lines = "".join(f'<div style="white-space: pre-wrap">{line}</div>' for line in rest)
        footer = f'<div style="opacity: 0.7; font-size: smaller">{html.escape(self._footer())}</div>'
        # The classes keep MathJax away from dollar signs in users' text.
        body = f"<b>{first}</b>{lines}{tables.markup(self._shown())}{footer}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def markdown(self) -> str:
        """The result as text to paste into a pull request."""
        first, *rest = map(tables.escape_markdown, self._headline())
        parts = [
            f"**{first}**",
            *rest,
            tables.markdown(self._shown()),
            tables.escape_markdown(self._footer()),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def json(self) -> str:
        """Everything in the result, as `vkkit.read` takes it."""
        from vkkit.results.stored import dump

        return dump(self)

    def save(self, path: PathLike) -> None:
        """Write a picture (.png, .svg, .pdf), a table (.md, .csv), or everything (.json)."""
        suffix = Path(path).suffix.lower()[1:]
        if suffix not in _FORMATS:
            raise UsageError(f"cannot save {path}: the extension must be one of .{', .'.join(_FORMATS)}")
        write_atomically(path, self._encoded(suffix))

    def _encoded(self, suffix: str) -> bytes:
        if suffix in _PICTURES:
            from vkkit.plot.style import rendered

            return rendered(self.plot(), suffix)
        if suffix == "json":
            return self.json().encode()
        where = {"device": self.device.name, "backend": self.device.backend, "driver": self.device.driver}
        rows = [row | {key: value for key, value in where.items() if key not in row} for row in self._table()]
        return (self.markdown() if suffix == "md" else tables.comma_separated(rows)).encode(errors="replace")
