"""What is saved is what is on screen, and only that. No browser."""

import pytest
from jupyter_lab import wait_until
from messages import ask, state, type_in
from scale_shader import FAMILY, INCLUDE, SOURCE

import vkkit

MINE = SOURCE + "// mine\n"
WRONG_INCLUDE = INCLUDE.replace("2.0", "3.0")


def missing(workbench):
    return [file["name"] for file in state(workbench).get("missing", [])]


def kept_text(workbench):
    revision = state(workbench)["notice"]["history"]["revision"]
    return str(ask(workbench, "difference", revision=revision, against="nothing"))


@pytest.fixture
def op(tmp_path, monkeypatch):
    """A library of one shader, whose include a.glsl includes b.glsl."""
    library = tmp_path / "library"
    (library / "include/vkkit").mkdir(parents=True)
    for module in ("glsl.source", "model.settings", "workbench.copies", "workbench.document"):
        monkeypatch.setattr(f"vkkit.{module}.SHADERS", library, raising=False)
    (library / "include/vkkit/a.glsl").write_text("#include <vkkit/b.glsl>\n")
    (library / "include/vkkit/b.glsl").write_text(INCLUDE)
    (library / "scale.comp").write_text(SOURCE.replace('"scaled.glsl"', "<vkkit/a.glsl>"))
    return library / "scale.comp"


def append(workbench, label, text):
    (name,) = (file["name"] for file in state(workbench)["files"] if file["label"] == label)
    type_in(workbench, name, state(workbench)[f"text:{name}"] + text)


def is_on_screen(workbench, path):
    copy = vkkit.Kernel(path, include_dirs=path.with_name(f"{path.stem}_includes"))
    return list(copy.files.values()) == list(workbench.kernel.files.values())


@pytest.mark.parametrize("edited", [False, True])
def test_an_include_that_a_branch_moves_and_changes(edit, shader, tmp_path, edited):
    old, new = shader.with_name("scaled.glsl"), tmp_path / "include/scaled.glsl"
    new.parent.mkdir()
    kernel = vkkit.Kernel(shader, include_dirs=new.parent)
    workbench = edit(kernel, live=False)
    if edited:
        append(workbench, "scaled.glsl", "// my edit\n")
    new.write_text(WRONG_INCLUDE)
    old.unlink()
    wait_until(lambda: missing(workbench) == [str(old)])
    type_in(workbench, shader, MINE)
    if edited:
        assert "nothing was saved" in ask(workbench, "save") and shader.read_text() == SOURCE
        ask(workbench, "close", name=str(old))
        workbench.export(tmp_path / "history.html")
        assert "my edit" in (tmp_path / "history.html").read_text()
    assert not workbench.report.ok
    workbench.save()
    assert (shader.read_text(), old.exists()) == (MINE, False)
    assert not vkkit.check(kernel, FAMILY.at(), device="vulkan").ok


def test_a_new_include_that_hides_an_open_one_is_taken(edit, shader, tmp_path):
    hidden = shader.with_name("scaled.glsl").rename(tmp_path / "scaled.glsl")
    workbench = edit(vkkit.Kernel(shader, include_dirs=hidden.parent))
    shader.with_name("scaled.glsl").write_text(WRONG_INCLUDE)
    wait_until(lambda: str(hidden) not in workbench.kernel.files)
    assert not workbench.report.ok


def test_a_renamed_file_is_written_again_only_on_request_and_as_it_was(edit, shader):
    def encoded(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    shader.write_bytes(encoded(SOURCE))
    workbench = edit(shader, live=False)
    type_in(workbench, shader, MINE)
    renamed = shader.rename(shader.with_name("renamed.comp"))
    with pytest.raises(vkkit.Error, match="deleted or renamed"):
        workbench.save()
    assert missing(workbench) == [str(shader)] and not shader.exists()
    workbench.save(renamed)
    assert renamed.read_bytes() == encoded(MINE) and not shader.exists()
    ask(workbench, "recreate", name=str(shader))
    assert shader.read_bytes() == encoded(MINE) and not missing(workbench)
    shader.unlink()
    workbench.save(shader)
    assert shader.read_bytes() == encoded(MINE)


def test_an_edited_include_that_went_between_two_kernels_is_not_put_back(edit, shader):
    include = shader.with_name("scaled.glsl")
    append(first := edit(shader, live=False), "scaled.glsl", "// my edit\n")
    first.close()
    include.unlink()
    second = edit(shader, live=False)
    assert missing(second) == [str(include)] and "my edit" in second.kernel.files[str(include)]
    assert "nothing was saved" in ask(second, "save") and not include.exists()


def test_a_copy_of_an_op_takes_further_edits_to_the_library(edit, op, tmp_path):
    mine = tmp_path / "mine.comp"
    append(first := edit(op, live=False), "a.glsl", "// first\n")
    first.save(mine)
    workbench = edit(vkkit.Kernel(mine, include_dirs=tmp_path / "mine_includes"), live=False)
    append(workbench, "b.glsl", "// second\n")
    workbench.save(tmp_path / "other.comp")
    assert is_on_screen(workbench, tmp_path / "other.comp")
    assert ask(workbench, "copy", path=str(mine)) == []
    assert is_on_screen(workbench, mine) and "// second" in "".join(workbench.kernel.files.values())
    assert not any(file["unsaved"] or file["in_library"] for file in state(workbench)["files"])
    assert (op.parent / "include/vkkit/b.glsl").read_text() == INCLUDE
    with pytest.raises(vkkit.Error, match="vkkit's own library"):
        workbench.save(op)


def test_a_copy_follows_an_undo_and_the_next_run_of_the_cell(edit, op, tmp_path):
    mine = tmp_path / "mine.comp"
    append(first := edit(op, live=False), "b.glsl", "// edit\n")
    first.save(mine)
    type_in(first, op.parent / "include/vkkit/b.glsl", INCLUDE)
    first.save(mine)
    assert is_on_screen(first, mine)
    first.close()
    second = edit(op, live=False)
    append(second, "scale.comp", "// later\n")
    assert ask(second, "copy_path") == str(mine)
    assert ask(second, "copy", path=str(mine)) == [] and is_on_screen(second, mine)


def test_a_copy_elsewhere_takes_its_includes_along(edit, shader, tmp_path):
    (shader.parent / "parts").mkdir()
    (shader.parent / "parts/inner.glsl").write_text(INCLUDE)
    (shader.parent / "parts/outer.glsl").write_text('#include "inner.glsl"\n')
    shader.write_text(SOURCE.replace("scaled.glsl", "parts/outer.glsl"))
    workbench = edit(shader, live=False)
    workbench.save(tmp_path / "copy.comp")
    assert is_on_screen(workbench, tmp_path / "copy.comp")


def test_what_a_copy_replaces_goes_to_the_history(edit, shader, tmp_path):
    workbench, copy = edit(shader, live=False), tmp_path / "copy.comp"
    workbench.save(copy)
    copy.write_text("// theirs\n")
    assert ask(workbench, "copy", path=str(copy)) == ["copy.comp"] and copy.read_text() == "// theirs\n"
    workbench.save(copy)
    assert copy.read_text() == SOURCE and "// theirs" in kept_text(workbench)

    copy.with_name("scaled.glsl").write_text("// their include\n")
    with pytest.raises(vkkit.Error, match=r"scaled\.glsl exists already"):
        workbench.save(copy)
    assert ask(workbench, "copy", path=str(copy), replace=True) == []
    assert is_on_screen(workbench, copy) and "// their include" in kept_text(workbench)

    copy.write_bytes(b"\xff no text")
    with pytest.raises(vkkit.Error, match="not UTF-8"):
        workbench.save(copy)
    assert copy.read_bytes() == b"\xff no text"


def test_a_copy_does_not_take_the_place_of_an_open_file(edit, shader):
    shader.write_text(SOURCE.replace("scaled.glsl", "parts/scaled.glsl"))
    (shader.parent / "parts").mkdir()
    include = shader.with_name("scaled.glsl").rename(shader.parent / "parts/scaled.glsl")
    with pytest.raises(vkkit.UsageError, match="is open here"):
        edit(shader, live=False).save(include)
    assert include.read_text() == INCLUDE


def test_an_include_is_copied_to_wherever_the_copy_looks_for_it(edit, shader, tmp_path):
    """Two folders name the same file of `include_dirs`, and ".." leads out of a linked folder."""
    for folder in (shader.parent / "parts", tmp_path / "far/away"):
        folder.mkdir(parents=True)
    (link := tmp_path / "link").symlink_to(tmp_path / "far/away")
    (tmp_path / "above.glsl").write_text("// above\n")
    (shader.parent / "parts/outer.glsl").write_text('#include "scaled.glsl"\n')
    shader.write_text(SOURCE + '#if 0\n#include "parts/outer.glsl"\n#endif\n#include "../above.glsl"\n')
    workbench = edit(vkkit.Kernel(shader, include_dirs=shader.parent), live=False)
    append(workbench, "above.glsl", "// mine\n")
    workbench.save(link / "copy.comp")
    assert set(vkkit.Kernel(link / "copy.comp").files.values()) == set(workbench.kernel.files.values())
    assert (link / "parts/scaled.glsl").read_text() == INCLUDE
    assert (tmp_path / "above.glsl").read_text() == "// above\n"


def test_save_says_that_it_left_out_a_shader_with_no_file(edit, shader):
    workbench = edit(vkkit.Kernel(source=SOURCE, name="typed", include_dirs=shader.parent), live=False)
    workbench.source = MINE
    append(workbench, "scaled.glsl", "// mine\n")
    with pytest.raises(vkkit.UsageError, match="has no file: typed"):
        workbench.save()
    assert shader.with_name("scaled.glsl").read_text() == INCLUDE + "// mine\n"
