"""What Export writes for the tabs that show no result of a verb."""

import base64
import csv
import io
import json

from messages import ask


def exported(workbench, tab, suffix):
    return base64.b64decode(ask(workbench, "export", tab=tab, suffix=suffix)).decode()


def test_the_tables_of_interface_and_driver(edit, shader):
    workbench = edit(shader)
    assert workbench.report.ok
    assert "| constant 0 | uint STRIDE, default 1 |" in exported(workbench, "interface", "md")
    rows = list(csv.DictReader(io.StringIO(exported(workbench, "interface", "csv"))))
    assert {(row["name"], row["value"], row["revision"]) for row in rows} > {
        ("local size", "64 x 1 x 1", "1")
    }
    found = json.loads(exported(workbench, "driver", "json"))
    assert found["device"].startswith(str(workbench.report.device))
    assert found["tables"][-1]["rows"][0]["name"] == "in use"
