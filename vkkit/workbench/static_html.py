"""HTML that needs no widget, script or other file: a notebook's static result, and the history's page."""

from __future__ import annotations

import base64
from html import escape
from typing import TYPE_CHECKING

from vkkit.workbench.document import label
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.inputs import Draft
from vkkit.workbench.journal import Journal, Summary
from vkkit.workbench.status import status_line
from vkkit.workbench.tabs import history

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STATIC_CHARACTERS = 20_000
_STYLE = """
body { font: 14px/1.5 system-ui, sans-serif; max-width: 1040px; margin: 2em auto; padding: 0 1em; }
img { max-width: 100%; }
pre { font: 12px/1.45 ui-monospace, monospace; background: #f6f8fa; padding: 0.6em; overflow-x: auto; }
pre span { display: block; }
section { border-top: 1px solid #d8dee4; padding: 0.4em 0; }
th, td { padding: 0 1.2em 0 0; text-align: left; }
h3, p { margin: 0.3em 0; }
small, .gap, .kept, .stopped { color: #656d76; font-weight: normal; }
.pass { color: #00795a; } .fail { color: #c4470a; } .file { font-weight: bold; }
.added { background: #dafbe1; } .removed { background: #ffebe9; }
"""


def encoded(figure: Figure, suffix: str, dpi: int = 200) -> str:
    """The figure as a file of that type, in base 64."""
    from vkkit.plot.style import rendered

    return base64.b64encode(rendered(figure, suffix, dpi)).decode()


def time_footer(newest: Summary) -> str:
    """The line below the plot of each revision's time. All its points are from the newest one's device."""
    caveat = " It is a CPU driver, which says little about any GPU." * newest.on_cpu
    return f"Timed on {newest.device}, warm cache.{caveat}"


def _image(figure: Figure, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{encoded(figure, "png", 100)}">'


def _result_html(result: Evaluation) -> str:
    line = status_line(result)
    change = line["change"]["text"] if line["change"] else ""
    figures = " · ".join(filter(None, [line["time"], line["rate"], change]))
    plot = _image(result.verdict_report.plot(), "Output against reference, and a map of the error")
    return f"{result.verdict_report._repr_html_()}<p>{escape(figures)}</p>{plot}"


def static_html(result: Evaluation | None, problem: str, marker: str) -> str:
    """The result together with the source that gave it. A live widget hides the CSS class `marker`."""
    parts = [f"<pre>{escape(problem)}</pre>"] * bool(problem)
    if result is not None:
        source = next(iter(result.draft.texts.values()))
        cut = source[:_STATIC_CHARACTERS] + "\n..." * (len(source) > _STATIC_CHARACTERS)
        parts += ["<p>The last revision that ran:</p>"] * bool(problem)
        parts += [f"<pre>{escape(cut)}</pre>", _result_html(result)]
    return f'<div class="{marker} tex2jax_ignore mathjax_ignore">{"".join(parts) or "Not yet run."}</div>'


def history_html(name: str, journal: Journal, result: Evaluation | None) -> str:
    summaries = journal.summaries()
    parts = [f"<h1>{escape(name)}</h1>"]
    if result is not None:
        parts += [
            f"<h2>Revision {result.revision}</h2>",
            f"<p>{escape(result.stopped)}</p>" * bool(result.stopped),
        ]
        parts.append(_result_html(result))
        parts += [
            f"<details><summary>{escape(label(file))}</summary><pre>{escape(text)}</pre></details>"
            for file, text in result.draft.texts.items()
        ]
    parts.append("<h2>History</h2>")
    if chart := history.time_chart(summaries):
        from vkkit.plot.draw import chart_figure

        footer = time_footer(summaries[int(chart.x[-1])])
        parts.append(_image(chart_figure(name, footer, [chart]), "The time of each revision"))
    before = Draft({}, {})
    for number, summary in summaries.items():
        draft, row = journal.draft(number), history.row(number, summary)
        facts = [row["error"] and f"max error {row['error']}", row["time"], row["settings"], row["device"]]
        changes = history.difference(before, draft, limit=None)
        lines = "".join(f'<span class="{kind}">{escape(text)}</span>' for kind, text in changes)
        verdict = escape(summary.verdict)
        parts += [
            f'<section><h3>{number}. <span class="{verdict}">{verdict}</span> ',
            f"<small>{row['when']}</small></h3><p>{escape(' · '.join(filter(None, facts)))}</p>",
            *(f"<p><small>{escape(finding)}</small></p>" for finding in summary.findings),
            f"<pre>{lines}</pre></section>",
        ]
        before = draft
    head = f'<meta charset="utf-8"><title>{escape(name)}</title><style>{_STYLE}</style>'
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>{"".join(parts)}</body></html>\n'
