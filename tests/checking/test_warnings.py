"""A report's warnings reach every form of it."""

import json
from dataclasses import replace

from samples import SCALES, scale

import vkkit


def test_every_form_of_a_report_shows_its_warnings(tmp_path):
    clean = vkkit.check(scale(), [SCALES.at(n=3), SCALES.at(n=4)])
    assert clean.warnings == () and "warning" not in repr(clean)
    report = replace(clean, cases=(clean.cases[0], replace(clean.cases[1], warnings=("half is hidden",))))
    assert report.ok and report.warnings == ("half is hidden (n=4)",)
    assert repr(report).splitlines()[0].endswith(": 2 cases, 1 warning")
    for text in (repr(report), report.markdown(), report._repr_html_()):
        assert "warning: half is hidden" in text
    assert json.loads(report.json())["cases"][1]["warnings"] == ["half is hidden"]
    report.save(tmp_path / "r.json")
    assert vkkit.read(tmp_path / "r.json").warnings == report.warnings
