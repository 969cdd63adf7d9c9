"""A chain in the workbench: marks in the right step, scratch under Output, and traces through the steps."""

import base64
import csv

import numpy as np
import pytest
from messages import ask, state, study, type_in
from mlp_block import BLOCK, CASE, COLUMNS, SWIGLU
from samples import SCALE, SCALES, scale

import vkkit

STORE = "dst[i] = src[i] * k;"
TWICE = vkkit.Chain(
    {"first": scale().bind(dst="between"), "second": scale().bind(src="between", k=1.0)},
    {"between": lambda a: vkkit.empty(a.n)},
)


def change(workbench, step, old, new):
    """Type in a step's main file, and return the findings."""
    kernel = workbench.kernel.steps[step]
    assert old in kernel.source
    type_in(
        workbench, next(iter(kernel.files)) if kernel.path else f"<{step}>", kernel.source.replace(old, new)
    )
    return workbench.report.findings


def places(marks):
    return [(mark["file"], mark["line"]) for mark in marks]


@pytest.fixture
def block(edit):
    workbench = edit(BLOCK, CASE)
    assert workbench.report.ok
    return workbench


def test_steps_with_no_files_and_like_lines(edit):
    workbench = edit(TWICE, SCALES.at(n=100))
    assert workbench.report.ok
    with pytest.raises(vkkit.CompileError):  # line 8 reads the same in both steps
        change(workbench, "second", "float k;", "float other;")
    (mark,) = state(workbench)["problem"]["marks"]
    assert places([mark]) == [("<second>", 8)] and mark["message"].startswith("step second: ")

    type_in(workbench, "<second>", SCALE.replace("i < n", "i <= n"))
    study(workbench, "hunt", budget=2)
    assert {place for place in places(state(workbench)["result"]["marks"]) if place[1]} == {("<second>", 8)}
    counts = [
        (c["file"], c["steps"], c["executions"]) for c in study(workbench, "lines")["lines"] if c["line"] == 7
    ]
    assert counts == [("<first>", "step first: ", 128), ("<second>", "step second: ", 128)]


def test_unwritten_scratch_is_marked_where_it_is_left(block):
    left, mismatch = change(block, "norm", COLUMNS, "uint columns = x_shape.x - 1;")
    assert (left.step, left.tensor, left.figures["count"], mismatch.step) == ("norm", "normed", 4, "norm")
    study(block, "hunt", budget=2)
    marked = {file for file, _ in places(state(block)["result"]["marks"]) if file}
    assert marked == {str(BLOCK.steps["norm"].path)}

    assert ask(block, "show", tab="output", name="normed")["pending"]
    study(block, "steps")
    shown = ask(block, "show", tab="output", name="normed")
    assert (shown["step"], shown["at"], shown["figures"][0]) == ("norm", [0, 31], "4 unwritten")
    assert shown["neighbours"][-1]["output"] == "unwritten"


def test_a_wrong_formula_names_the_first_step_that_changed(block):
    # A sound edit of an earlier step changes its rounding, and is not the cause.
    change(block, "swiglu", SWIGLU, "return sigmoid(x) * y;")
    (found,) = change(block, "norm", "value * scale", "value / sqrt(mean_square + eps)")
    assert found.step == "swiglu" and "since revision 1, which passed: hidden differs" in found.message
    study(block, "hunt", budget=2)
    (mark,) = state(block)["result"]["marks"]
    assert mark["message"].startswith("step swiglu: ") and mark["file"] is None

    source, steps = {"output": "out", "at": [1, 2]}, []
    for _ in range(3):
        trace = study(block, "trace", output=source["output"], at=source["at"], step=source.get("step"))
        steps.append((trace["step"], [(one["output"], one["bad"]) for one in trace["sources"]]))
        source = trace["sources"][0]
        assert source["at"][0] == 1  # the same token, though an invocation of mul_mat_vec takes four
    assert steps == [
        ("down", [("hidden", True)]),
        ("swiglu", [("gated", False), ("raised", False)]),
        ("gate", [("normed", False)]),
    ]
    shared = [c for c in study(block, "lines")["lines"] if c["file"].endswith("mul_mat_vec.comp")]
    assert len({c["line"] for c in shared}) == len(shared) and shared[0]["steps"] == "steps gate, up, down: "


def test_a_nan_names_the_first_step_that_made_one(block):
    (found,) = change(block, "swiglu", SWIGLU, "return sqrt(x) * y;")
    assert found.step == "swiglu" and "made a NaN" in found.message


def test_a_failure_at_another_size_is_compared_there(edit):
    workbench = edit(TWICE, SCALES, sizes={"n": 64})
    assert workbench.report.ok
    change(workbench, "first", STORE, "dst[i] = n == 1 ? 99.0 : src[i] * k;")
    assert [mark["message"][:11] for mark in state(workbench)["result"]["marks"]] == ["step first:"]


def test_scratch_of_a_passing_chain_is_fetched_only_when_asked_for(edit):
    case = SCALES.at(n=100)
    workbench = edit(TWICE, case)
    assert workbench.report.ok
    assert [one["name"] for one in ask(workbench, "show", tab="output")["choices"]] == ["dst", "between"]
    assert ask(workbench, "show", tab="output", name="between")["pending"]
    study(workbench, "steps")
    (chart,) = ask(workbench, "show", tab="output", name="between")["charts"]
    np.testing.assert_allclose(chart["y"], case.expected["dst"], rtol=1e-4)


def test_output_leaves_a_clean_slice_when_an_edit_fails_and_exports_its_table(edit):
    x = np.arange(24.0).reshape(2, 3, 4)
    workbench = edit(scale(), vkkit.Case(src=x, n=24, k=2.0).expect(dst=2 * x))
    assert workbench.report.ok
    chosen = {
        "tab": "output",
        "name": "dst",
        "plane": [0],
        "chosen_for": state(workbench)["result"]["serial"],
    }
    workbench.source = SCALE.replace(STORE, "dst[i] = i == 17 ? -1.0 : src[i] * k;")
    assert not workbench.report.ok
    assert ask(workbench, "show", **chosen)["at"] == [1, 1, 1]
    # Chosen under the FAIL, the clean slice stays, and says so.
    shown = ask(workbench, "show", **chosen | {"chosen_for": state(workbench)["result"]["serial"]})
    assert shown["plane"] == [0] and shown["hidden"]

    text = base64.b64decode(ask(workbench, "export", suffix="csv", **chosen)).decode()
    rows = [(row["index"], float(row["output"])) for row in csv.DictReader(text.splitlines())]
    assert rows == [("1, 1, 0", 32), ("1, 1, 1", -1), ("1, 1, 2", 36), ("1, 1, 3", 38)]


@pytest.mark.parametrize("value", [0.0, 1 / 3])
def test_a_rounding_error_takes_little_of_the_colour_range(edit, value):
    case = vkkit.Case(src=np.full((4, 8), value + 3e-8), n=32, k=1.0).expect(dst=np.full((4, 8), value))
    workbench = edit(scale(), case.within(atol=1e-6))
    assert workbench.report.ok and workbench.report.outputs["dst"].max_abs > 0
    output, reference, _ = ask(workbench, "show", tab="output")["charts"]
    low, high = output["range"]
    assert reference["range"] == [low, high] and workbench.report.outputs["dst"].max_abs < (high - low) / 30
