"""A draft belongs to its cell and its shader, and History reaches every draft. No browser."""

import base64
import contextlib
import csv
import io
import json
import sqlite3
import uuid
from pathlib import Path

import pytest
from messages import ask, state, type_in
from scale_shader import INCLUDE, SOURCE

import vkkit
from vkkit.workbench import journal as journal_module
from vkkit.workbench import notebook
from vkkit.workbench.inputs import Draft
from vkkit.workbench.journal import Journal, Summary

A, B = SOURCE + "// A\n", SOURCE + "// B\n"


@pytest.fixture
def run(edit, tmp_path, monkeypatch):
    """Runs a cell that calls `edit`. The notebook is on disk, and has that cell."""

    def run(cell, kernel, name="first.ipynb", **options):
        with (tmp_path / name).open("a") as file:
            file.write(f'"id": "{cell}"')
        monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / name))
        running = cell, uuid.uuid4().hex
        monkeypatch.setattr(notebook, "running_cell", lambda: running)
        return edit(kernel, live=False, **options)

    return run


def in_cell(shader, source=SOURCE, name="typed"):
    return vkkit.Kernel(source=source, name=name, include_dirs=shader.parent)


def text_of(workbench, revision, journal=None):
    lines = ask(workbench, "difference", revision=revision, against="nothing", journal=journal)
    return "".join(text for kind, text in lines if kind == "same")


def write_journal(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(Path(__file__).with_name(f"journal-{version}.sql").read_text())
    return path


def test_each_cell_has_its_own_draft_in_whatever_order_they_run(run, shader):
    for cell, text in (("a", A), ("b", B)):
        type_in(workbench := run(cell, shader), shader, text)
        workbench.close()
    assert [run(cell, shader).source for cell in "bac"] == [B, A, SOURCE]


def test_a_draft_follows_a_renamed_notebook_and_stays_with_a_copied_one(run, shader, tmp_path):
    type_in(run("a", shader), shader, A)
    copied = run("a", shader, "copy.ipynb")
    assert copied.source == SOURCE and "scale.comp in first.ipynb" in state(copied)["notice"]["text"]
    (tmp_path / "first.ipynb").rename(tmp_path / "renamed.ipynb")
    (tmp_path / "first.ipynb").write_text("another notebook that took the name")
    assert run("a", shader, "renamed.ipynb").source == A
    assert run("a", shader, "copy.ipynb").source == SOURCE


@pytest.mark.parametrize("keep_edits", [True, False])
def test_a_changed_cell_is_a_conflict_that_loses_neither_side(run, shader, keep_edits):
    type_in(run("a", in_cell(shader)), "<source>", A)
    run("a", in_cell(shader, B))  # the choice is put off
    workbench = run("a", in_cell(shader, B))
    assert workbench.source == A and state(workbench)["files"][0]["conflict"]
    ask(workbench, "resolve", name="<source>", keep_edits=keep_edits)
    kept = next(row for row in ask(workbench, "show", tab="history", newest=9)["rows"] if row["revision"])
    winner, loser = (A, B) if keep_edits else (B, A)
    assert any(loser in text_of(workbench, number) for number in range(1, kept["revision"] + 1))
    again = run("a", in_cell(shader, B))
    assert again.source == winner and not state(again)["files"][0]["conflict"]


def test_a_cell_with_another_shader_points_to_its_old_draft_which_opens_there(run, shader, tmp_path):
    first = run("a", shader)
    type_in(first, shader, A)
    type_in(first, shader.with_name("scaled.glsl"), INCLUDE + "// A\n")
    moved = shader.parent.rename(tmp_path / "moved") / shader.name
    workbench = run("a", moved)
    assert workbench.source == SOURCE
    journal = state(workbench)["notice"]["history"]["journal"]
    assert ask(workbench, "show", tab="history", newest=9, journal=journal)["rows"][0]["verdict"] == "draft"
    type_in(workbench, moved, B)
    assert ask(workbench, "open", journal=journal, revision=0) is None
    assert B in text_of(workbench, ask(workbench, "show", tab="history", newest=1)["rows"][0]["revision"])
    workbench.save()
    assert (moved.read_text(), moved.with_name("scaled.glsl").read_text()) == (A, INCLUDE + "// A\n")
    assert not shader.parent.exists()


@pytest.mark.parametrize("action", ["save a copy", "run", "move a control"])
def test_what_cells_changed_never_becomes_the_draft(run, shader, tmp_path, action):
    workbench = run("a", in_cell(shader))
    workbench.source = A
    workbench.set(n=7)
    if action == "save a copy":
        workbench.save(tmp_path / "copy.comp")
    elif action == "run":
        ask(workbench, "edit", edits=[], run=True)
    else:
        ask(workbench, "set", values={"seed": 3})
    again = run("a", in_cell(shader))
    assert (again.source, again.case.sizes) == (SOURCE, {"n": 293})
    assert again.case.seed == (3 if action == "move a control" else 0)


def test_a_cell_that_replaces_typed_text_says_where_it_is(run, shader):
    type_in(workbench := run("a", shader), shader, A)
    workbench.source = B
    assert A in text_of(workbench, state(workbench)["notice"]["history"]["revision"])
    assert run("a", shader).source == A


def test_a_draft_from_another_kernel_is_not_written_over(run, shader, tmp_path):
    workbench = run("a", shader)
    with contextlib.closing(Journal(*(tmp_path / "state").rglob("*.sqlite"))) as other:
        other.save_note("draft", {"edits": {str(shader): {"text": B}}})
    assert workbench.report.ok
    type_in(workbench, shader, A)
    assert B in text_of(workbench, 2)


def test_keystrokes_that_never_arrived_come_back_or_go_to_the_history(run, shader):
    workbench = run("a", shader)
    ask(workbench, "recover", edits=[{"name": str(shader), "text": A, "base": SOURCE}])
    assert workbench.source == A
    ask(workbench, "recover", edits=[{"name": str(shader), "text": B, "base": SOURCE}])
    assert workbench.source == A
    assert B in text_of(workbench, state(workbench)["notice"]["history"]["revision"])


@pytest.mark.parametrize("version", [1, 2])
def test_a_journal_whose_notebook_is_gone_is_listed_opened_and_deleted(run, shader, tmp_path, version):
    path = write_journal(tmp_path / "state/vkkit/workbench/old-0.sqlite", version)
    path.with_name("damaged-0.sqlite").write_bytes(b"garbage" * 100)
    before = path.read_bytes()
    workbench = run("b", shader)
    assert [entry["name"] for entry in ask(workbench, "journals")["entries"]] == ["old-0"]
    for revision, text in ((0, "typed last time"), (1, "the first revision")):
        ask(workbench, "open", journal="old-0", revision=revision)
        assert workbench.source == text
    assert path.read_bytes() == before
    assert "is open" in ask(workbench, "delete", journal=state(workbench)["journal"])
    assert "no history" in ask(workbench, "delete", journal="../workbench/old-0")
    assert ask(workbench, "delete", journal="old-0") is None and not path.exists()


def test_a_cell_takes_over_the_journal_of_format_1(run, edit, shader, tmp_path, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / "first.ipynb"))
    edit(in_cell(shader)).close()  # with no cell, a journal has the name that it had in format 1
    write_journal(*(tmp_path / "state").rglob("*.sqlite"), 1)
    for _ in range(2):
        workbench = run("a", in_cell(shader))
        assert (workbench.source, state(workbench)["pinned"]) == ("typed last time", 1)
        assert text_of(workbench, 1) == "the first revision"
    assert run("b", in_cell(shader)).source == SOURCE


@pytest.mark.parametrize(("version", "stay"), [(1, [1]), (2, [5])])
def test_the_limit_spares_format_1_and_the_pin_and_what_was_kept(tmp_path, monkeypatch, version, stay):
    monkeypatch.setattr(journal_module, "MAX_REVISIONS", 10)
    path = write_journal(tmp_path / "journal.sqlite", version)
    with contextlib.closing(Journal(path)) as journal:
        journal.save_note("pinned", 20)
        number = 0
        while number < 100:
            number = journal.add(Draft({"<source>": f"after {number}"}, {}), Summary("pass", 0))
            if number == 30:
                assert journal.add(journal.draft(30), Summary("kept", 0)) == 30
        assert list(journal.summaries()) == [*stay, 20, 30, *range(91, 101)]
        assert journal.draft_before(91) == journal.draft(30)
        assert journal.prune(before=100) == 11 and list(journal.summaries()) == [20, 100]
        assert journal.unsaved_texts() == {"<source>": "typed last time"}
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(2,)]
        assert sorted(database.execute("SELECT text FROM texts")) == [("after 19",), ("after 99",)]


def test_the_table_is_exported(run, shader):
    workbench = run("a", shader)
    timing = workbench.timing
    made = {
        suffix: base64.b64decode(ask(workbench, "export", tab="history", suffix=suffix)).decode()
        for suffix in ("md", "csv", "json")
    }
    assert "| pass |" in made["md"]
    (row,) = csv.DictReader(io.StringIO(made["csv"]))
    assert (
        float(row["median_us"])
        == json.loads(made["json"])["tables"][0]["rows"][0]["median_us"]
        == timing.median_us
    )


def test_typing_that_crosses_another_pages_edit_keeps_that_edit(run, shader):
    workbench = run("a", shader)
    for base, text in ((SOURCE, A + "/"), (A + "/", A)):
        ask(workbench, "edit", edits=[{"name": str(shader), "text": text, "base": base}], run=False)
    assert state(workbench)["notice"] is None
    ask(workbench, "edit", edits=[{"name": str(shader), "text": B, "base": SOURCE}], run=False)
    assert workbench.source == B
    assert A in text_of(workbench, state(workbench)["notice"]["history"]["revision"])
