import csv
import html
import io
import json
import random
import re
from xml.etree import ElementTree

import matplotlib.image
import mistune
import numpy as np
import pytest
from samples import SCALES, buffers, passes, scale, shader

import vkkit
from vkkit.results import tables

to_html = mistune.create_markdown(escape=False, plugins=["table", "strikethrough", "math"])
OUR_TAGS = {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}


def text_and_tags(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page)), set(re.findall(r"<(\w+)", page))


def test_pictures(result, tmp_path):
    for suffix in ("PNG", "svg", "pdf"):
        result.save(tmp_path / f"mon résultat.{suffix}")
    pixels = matplotlib.image.imread(tmp_path / "mon résultat.PNG")
    assert pixels.shape[1] >= 1000 and 0.5 < (pixels == 1).mean() < 0.995
    assert ElementTree.parse(tmp_path / "mon résultat.svg").getroot().tag.endswith("svg")
    assert re.fullmatch(rb"%PDF.*%%EOF\s*", (tmp_path / "mon résultat.pdf").read_bytes(), re.DOTALL)


def test_users_text_stays_text(result, name, tmp_path):
    assert name in repr(result)
    text, tags = text_and_tags(result._repr_html_())
    assert name in text and result._repr_html_().count("<b>") == 1
    result.save(tmp_path / "r.md")
    text, tags = text_and_tags(to_html((tmp_path / "r.md").read_text("utf-8")))
    assert name in text and tags <= OUR_TAGS and result.device.name in text


@pytest.mark.parametrize(
    "text", ["- a", "+ a", "12. a", "# a", "> a", "a\n\nb", "~~a~~ `b` _c_", "![a](b)", "\\*a"]
)
def test_no_line_becomes_markdown(text):
    shown, tags = text_and_tags(to_html(tables.escape_markdown(text)))
    assert (shown.split(), tags) == (text.split(), {"p"})


def test_csv_has_exact_values_and_no_formula(result, tmp_path):
    result.save(tmp_path / "r.csv")
    with (tmp_path / "r.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(result._table()) > 0
    for row, exact in zip(rows, result._table(), strict=True):
        assert row["device"] == result.device.name and not any(cell.startswith("=") for cell in row.values())
        for key, value in exact.items():
            if isinstance(value, float):
                np.testing.assert_equal(float(row[key]), value)
            elif isinstance(value, str):
                assert row[key].removeprefix("'") == value


def test_a_negative_number_stays_a_number_in_csv():
    rows = list(csv.reader(io.StringIO(tables.comma_separated([{"@a": -1.5, "b": "-1+2"}]))))
    assert rows == [["'@a", "b"], ["-1.5", "'-1+2"]]


def test_json_is_strict_and_gives_the_result_back(result, tmp_path):
    result.save(tmp_path / "r.json")
    text = (tmp_path / "r.json").read_text()
    json.loads(text, parse_constant=pytest.fail)
    (tmp_path / "r.json").write_text(json.dumps(json.loads(text), indent=1), "utf-8-sig", newline="\r\n")
    again = vkkit.read(tmp_path / "r.json")
    assert type(again) is type(result) and repr(again) == repr(result) and again.json() == text


def test_a_kernel_that_is_read_back_runs_without_its_files(tmp_path):
    (tmp_path / "floor.glsl").write_text("layout(constant_id = 0) const float FLOOR = 0;")
    source = scale("src[i] * k", "max(src[i] * k * ONE, FLOOR)").source.replace(
        "450\n", '450\n#extension GL_GOOGLE_include_directive : require\n#include "floor.glsl"\n'
    )
    (tmp_path / "main.comp").write_text(source)
    kernel = vkkit.Kernel(tmp_path / "main.comp", defines={"ONE": 1}, constants={0: -np.inf}, threads=(64, 1))
    passes(vkkit.check(kernel, SCALES.at(n=64))).save(tmp_path / "r.json")
    for file in ("floor.glsl", "main.comp"):
        (tmp_path / file).unlink()
    text = (tmp_path / "r.json").read_text()
    for saved in (text, text.replace(f"{tmp_path}/", r"C:\\My shaders\\")):  # here, and on Windows
        (tmp_path / "r.json").write_text(saved)
        again = vkkit.read(tmp_path / "r.json").kernel
        assert passes(vkkit.check(again, SCALES.at(n=64))).kernel.name == "main.comp"


def test_a_function_is_not_stored_and_says_so(tmp_path):
    chain = vkkit.Chain({"only": shader(buffers(dst="float"), "dst[i] = 1;", threads=lambda a: 64)})
    case = vkkit.Case().expect(dst=np.ones(64))
    passes(vkkit.check(chain, case)).save(tmp_path / "r.json")
    with pytest.raises(vkkit.Error, match="does not store functions"):
        vkkit.check(vkkit.read(tmp_path / "r.json").kernel, case)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "not a readable result"),
        (lambda text: "", "not a readable result"),
        (lambda text: "[" * 100_000, "not a readable result"),
        (lambda text: '{"cells": []}', "not a result that vkkit saved"),
        (lambda text: json.dumps(json.loads(text) | {"version": 2}), "version 2; update vkkit"),
        (lambda text: json.dumps(json.loads(text) | {"cases": []}), "not a readable result"),
        (lambda text: json.dumps(json.loads(text) | {"device": 7}), r"damaged: .*\$\.device"),
    ],
)
def test_a_file_that_is_no_result_is_refused(results, tmp_path, change, message):
    (tmp_path / "r.json").write_text(change(results["Report"].json()))
    with pytest.raises(vkkit.Error, match=rf"r\.json .*{message}"):
        vkkit.read(tmp_path / "r.json")


def test_a_fuzzed_file_raises_only_our_errors(result, tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(150):
        holder = document = json.loads(result.json())
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not isinstance(holder[key], dict | list) or not holder[key] or rng.random() < 0.2:
                break
            holder = holder[key]
        holder[key] = rng.choice([None, [], {}, "x", "nan", -1, 0, 10**400, [[]]])
        (tmp_path / "r.json").write_text(json.dumps(document))
        try:
            opened = vkkit.read(tmp_path / "r.json")
            for suffix in ("md", "csv", "json"):
                opened.save(tmp_path / f"again.{suffix}")
        except vkkit.Error:
            refused += 1
    assert refused > 50
