"""The tab Fleet: a survey's table, whole or as far as it has come."""

from __future__ import annotations

from typing import Any

import vkkit


def table(survey: vkkit.Survey) -> dict[str, Any]:
    from vkkit.fleet.survey import as_text  # it loads every verb, which a workbench should not wait for

    headline, (header, *cells), footer = as_text(survey)
    rows = [{"cells": line, "kind": _kind(row)} for line, row in zip(cells, survey.rows, strict=True)]
    return {"headline": headline, "header": header, "rows": rows, "footer": footer}


def _kind(row: dict[str, Any]) -> str:
    """It decides the colour of the row's verdict."""
    if row["verdict"] in ("fail", "wrong", "wrong baseline", "slower"):
        return "bad"
    if row["verdict"] in ("waiting", "unclear"):
        return "quiet"
    return "good" if row["ok"] else "warned"
