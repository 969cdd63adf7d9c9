import pytest
from samples import SCALE, SCALES, kinds, passes, scale

import vkkit


def test_another_path_keeps_the_settings_and_drops_the_frozen_text(tmp_path):
    path = tmp_path / "mine.comp"
    path.write_text(SCALE.replace("* k", "* k * FACTOR"))
    moved = scale(name="old", defines={"FACTOR": 1}).snapshot().replace(path=path)
    assert moved.name == "mine.comp"
    passes(vkkit.check(moved, SCALES.at()))
    path.write_text(SCALE.replace("* k", "* FACTOR"))
    assert kinds(vkkit.check(moved, SCALES.at())) == {"mismatch"}
    assert moved.replace(source=SCALE, path=tmp_path / "other.comp").source == SCALE


def test_text_is_not_taken_for_a_path():
    with pytest.raises(vkkit.Error, match="source="):
        vkkit.Kernel(SCALE)
