import dataclasses

import numpy as np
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


def test_a_function_that_turns_wgpu_down_sends_auto_to_vulkan():
    def direct_only(a):
        if a.device.backend == "wgpu":
            raise vkkit.UnsupportedError("not through naga")
        return a.n

    assert passes(vkkit.check(scale(threads=direct_only), SCALES.at())).device.backend == "vulkan"
    with pytest.raises(vkkit.UnsupportedError, match="not through naga"):
        vkkit.check(scale(threads=direct_only), SCALES.at(), device="wgpu")


def test_a_define_that_is_a_function_sees_bound_names():
    kernel = scale(defines={"FACTOR": lambda a: a.src.size}).replace(
        source=SCALE.replace("* k", "* k * FACTOR")
    )
    x = np.arange(5, dtype="f4")
    passes(vkkit.check(kernel.bind(src="x"), vkkit.Case(x=x, n=5, k=2.0).expect(dst=10 * x)))


def test_dataclasses_replace_is_refused_since_it_would_drop_the_binds(tmp_path):
    with pytest.raises(vkkit.UsageError, match="call its replace"):
        dataclasses.replace(vkkit.Kernel(tmp_path / "op.comp").bind(k=2), optimize=True)
