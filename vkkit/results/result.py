"""The base class of every result: how it prints, and how it is saved."""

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
    """Plain data that prints, plots and saves. A subclass supplies its text, its table and its figure.

    Attributes
    ----------
    device : DeviceInfo
        The device that gave the result.
    """

    device: DeviceInfo
    _format: str  # its key in the storage schema

    @abc.abstractmethod
    def plot(self) -> Figure:
        """Draw the result as a matplotlib figure."""

    @abc.abstractmethod
    def _headline(self) -> list[str]:
        """The lines above the table. The first is the verdict, which is also the title of the figure."""

    @abc.abstractmethod
    def _table(self) -> list[dict[str, Any]]:
        """The rows of the CSV file, with exact values."""

    def _shown(self) -> list[dict[str, Any]]:
        """The rows of the printed table, with values rounded for people."""
        return self._table()

    def _footer(self) -> str:
        """The line below the table and the figure, which names the device."""
        return f"{self.device} ({self.device.driver})"

    def __repr__(self) -> str:
        parts = [*self._headline(), tables.plain(self._shown()), self._footer()]
        return tables.printable("\n".join(filter(None, parts)), lines=True)

    def _repr_html_(self) -> str:
        first, *rest = map(html.escape, self._headline())
        lines = "".join(f'<div style="white-space: pre-wrap">{line}</div>' for line in rest)
        footer = f'<div style="opacity: 0.7; font-size: smaller">{html.escape(self._footer())}</div>'
        # The classes keep MathJax away from dollar signs in users' text.
        body = f"<b>{first}</b>{lines}{tables.html_table(self._shown())}{footer}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def markdown(self) -> str:
        """Format the result as Markdown, to paste into a pull request.

        Returns
        -------
        str
            The verdict, the table and the device.

        Examples
        --------
        >>> vkkit.check(kernel, case).markdown().splitlines()[0]
        '**PASS scale.comp**'
        """
        first, *rest, footer = map(tables.escape_markdown, [*self._headline(), self._footer()])
        parts = [f"**{first}**", *rest, tables.markdown(self._shown()), footer]
        return "\n\n".join(filter(None, parts)) + "\n"

    def json(self) -> str:
        """Format the whole result as JSON, with the kernel's source but without tensors.

        Returns
        -------
        str
            The text that `save` writes to a .json file, and that `vkkit.read` opens.

        Examples
        --------
        >>> import json
        >>> json.loads(vkkit.check(kernel, case).json())["format"]
        'vkkit.Report'
        """
        from vkkit.storage.results import result_json

        return result_json(self, self._format)

    def save(self, path: PathLike) -> None:
        """Write the result to a file, in the format that its extension names.

        Parameters
        ----------
        path : str or Path
            .png, .svg or .pdf for the figure, .md or .csv for the table, or .json for everything.

        Raises
        ------
        UsageError
            If the extension is none of those.
        FileError
            If the file cannot be written.

        Examples
        --------
        >>> vkkit.check(kernel, case).save("report.json")
        >>> vkkit.read("report.json").ok
        True
        """
        suffix = Path(path).suffix.lower()[1:]
        if suffix not in _FORMATS:
            raise UsageError(f"cannot save {path}: the extension must be one of .{', .'.join(_FORMATS)}")
        write_atomically(path, self._encoded(suffix))

    def _encoded(self, suffix: str) -> bytes:
        if suffix in _PICTURES:
            from vkkit.plot.style import rendered

            return rendered(self.plot(), suffix)
        if suffix == "csv":
            where = {"device": self.device.name, "backend": self.device.backend, "driver": self.device.driver}
            rows = [row | {key: where[key] for key in where if key not in row} for row in self._table()]
            return tables.comma_separated(rows).encode(errors="replace")
        return (self.json() if suffix == "json" else self.markdown()).encode(errors="replace")
