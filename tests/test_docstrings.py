"""Everything public is documented, and each example in a docstring runs."""

import ast
import doctest
import inspect
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from docstring_rules import offenders, op_gaps
from ggml.lookalike import make
from promises.reached import roots, walk
from promises.test_surface import NOT_CONSTRUCTED
from public_api import exported, library_ops, reached
from test_docs import FILE

import vkkit

ROOT = Path(__file__).parents[1]
SHADER = dict(FILE.findall((ROOT / "README.md").read_text(encoding="utf-8")))["scale.comp"]


def assert_none(lines):
    lines = sorted(set(lines))
    if lines:
        pytest.fail("\n".join([f"{len(lines)} offenders:", *lines]), pytrace=False)


def test_each_public_name_is_documented():
    things = exported().items()
    assert_none(
        line for name, thing in things for line in offenders(name, thing, name not in NOT_CONSTRUCTED)
    )


def test_each_class_that_users_reach_is_documented():
    assert_none(line for name, kind in reached().items() for line in offenders(name, kind))


def test_each_op_is_documented():
    lacking = {name: op_gaps(op) for name, op in library_ops().items()}
    assert_none(
        f"vkkit/ops/library: {name} lacks {', '.join(gaps)}" for name, gaps in lacking.items() if gaps
    )


def test_the_annotations_lead_to_each_class_that_real_values_do():
    known = [*exported().values(), *reached().values()]
    assert_none(f"{path} is a {type(value)}" for path, value in walk(roots()) if type(value) not in known)


def test_each_kind_of_gap_is_noticed():
    def bare(x): ...

    def partial(x, *rest, y=1) -> int:
        """Add.

        Parameters
        ----------
        x, *rest : int
            The terms.
        """

    class Planted:
        """A class."""

        size: int

        @property
        def half(self): ...

    assert offenders("bare", bare)[0].endswith("bare lacks a docstring")
    assert offenders("partial", partial)[0].endswith("lacks the parameter y, Returns, an example")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("public_api.is_ours", lambda kind: kind is Planted)
        half, whole = offenders("Planted", Planted)
    assert half.endswith("half lacks a docstring") and whole.endswith("lacks an example, the attribute size")


def docstrings():
    """Yield a name, a text, a file and a line. An op's docstring is put together when the library loads."""
    for name, op in library_ops().items():
        yield name, op.__doc__ or "", name, 0
    for path in sorted((ROOT / "vkkit").rglob("*.py")):
        source = path.read_text(encoding="utf-8")
        if ">>>" not in source or path.is_relative_to(ROOT / "vkkit/ops/library"):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                name = f"{path.relative_to(ROOT).as_posix()}:{getattr(node, 'name', '')}"
                yield name, inspect.cleandoc(node.body[0].value.value), str(path), node.body[0].lineno - 1


EXAMPLES = [found for found in docstrings() if ">>>" in found[1]]


@pytest.fixture(scope="module")
def lookalike(tmp_path_factory):
    return make(tmp_path_factory.mktemp("examples") / "ggml")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The examples' `program`, and a recording of it."""
    folder = tmp_path_factory.mktemp("program")
    script = dict(FILE.findall((ROOT / "docs/recording.md").read_text(encoding="utf-8")))["program.py"]
    (folder / "program.py").write_text(script, encoding="utf-8")
    program = [sys.executable, str(folder / "program.py")]
    return {"program": program, "recording": vkkit.record(program, folder / "run.vkrec")}


@pytest.fixture
def names(tmp_path, monkeypatch):
    """What each example starts with, in a scratch folder. Workbenches that it opens are closed afterwards."""
    monkeypatch.chdir(tmp_path)
    Path("scale.comp").write_text(SHADER, encoding="utf-8")
    opened, construct = [], vkkit.Workbench.__init__

    def noted(workbench, *arguments, **options):
        construct(workbench, *arguments, **options)
        opened.append(workbench)

    def make_case(draw, n):
        x = draw((n,), "f32")
        return vkkit.Case(src=x, n=n, k=2.0).expect(dst=2.0 * x)

    monkeypatch.setattr(vkkit.Workbench, "__init__", noted)
    kernel, family = vkkit.Kernel("scale.comp"), vkkit.Family(make_case, n=(1, 1000))
    yield {"vkkit": vkkit, "np": np, "kernel": kernel, "family": family, "case": family.at(n=100)}
    for workbench in opened:
        workbench.close()


def failures(name, text, file, line, names):
    test, report = doctest.DocTestParser().get_doctest(text, names, name, file, line), []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    return "".join(report) if outcome.attempted else f"{name} has no example that runs"


@pytest.mark.parametrize("example", EXAMPLES, ids=[name for name, *_ in EXAMPLES])
def test_an_example_runs(example, names, request, tmp_path):
    if "checkout_folder" in example[1]:
        names["checkout_folder"] = shutil.copytree(request.getfixturevalue("lookalike"), tmp_path / "ggml")
    if re.search(r">>>.*\b(program|recording)\b", example[1]):
        names |= request.getfixturevalue("recorded")
    if "cards=" in example[1]:
        request.getfixturevalue("radv")
    if report := failures(*example, names):
        pytest.fail(report, pytrace=False)


def test_a_wrong_or_skipped_example_is_noticed(names):
    assert not failures("right", ">>> case.sizes['n']\n1...", "", 0, names)
    assert "Expected" in failures("wrong", ">>> case.sizes['n']\n7", "", 0, names)
    assert failures("skipped", ">>> 1  # doctest: +SKIP", "", 0, names)
