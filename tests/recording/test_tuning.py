"""Tuning a recorded program. No test here depends on which of two shaders is faster."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from recording.test_patches import edited, last_result

import vkkit
from vkkit.patching.narrowing import narrowed
from vkkit.patching.patch import replacements_of
from vkkit.program_tuning import own_constants, search
from vkkit.program_tuning.hotspots import Hotspot, hotspots_of, known_values
from vkkit.program_tuning.result import TunedHotspot
from vkkit.recording.launch import launch_of


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    program = [sys.executable, Path(__file__).with_name("slow_program.py")]
    return vkkit.record(program, tmp_path_factory.mktemp("slow") / "run.vkrec").dispatches[0]


def test_a_changed_constant_gets_the_grid_that_it_needs_and_stays_in_bounds(slow):
    neighbours = own_constants.Neighbours(slow.case, vkkit.device("vulkan"))
    found = neighbours.of(slow.binary, neighbours.written_by_one_group(slow.binary), math.inf)
    # Four terms would be read out of bounds, which robustness allows.
    assert [(tuple(sorted(one.constants.items())), one.groups[0]) for one in found] == [
        (((0, 2), (1, 2)), 4096),
        (((0, 1), (1, 4)), 8192),
        (((0, 1), (1, 1)), 8192),
    ]
    fragile = slow.binary.replace(robust=False)
    assert not neighbours.written_by_one_group(fragile.replace(constants={1: 1024}))


def test_a_constant_that_is_right_only_on_the_recorded_values_is_caught(slow):
    shortcut, sound = (
        slow.binary.replace(constants={1: 1}),
        slow.binary.replace(constants={0: 2}, groups=4096),
    )
    assert vkkit.check(shortcut, slow.case).ok
    agreeing = [
        own_constants.agrees_on_other_values(slow.binary, one, slow.case, vkkit.device("vulkan"), 30)
        for one in (shortcut, sound)
    ]
    assert agreeing == [False, True]


@pytest.mark.parametrize(("only_steady", "count"), [(True, 3), (False, 1)])
def test_a_winner_holds_for_the_recorded_shape(only_steady, count, client, tmp_path):
    (hotspot,) = hotspots_of(vkkit.record(client("plain"), tmp_path / "run.vkrec"))
    kernel = edited(extra=0, size=lambda a: 16 if a.count > 10 else 8, threads=lambda a: a.count)
    (everywhere,) = replacements_of(vkkit.Patch().replace(hotspot.dispatch, kernel))
    here = narrowed(everywhere, known_values(hotspot, only_steady))
    assert (len(everywhere.rules), [rule.groups for rule in here.rules]) == (2, [(4, 1, 1)])
    assert last_result(vkkit.Patch((here,)), client("plain"))[0] == count
    with pytest.warns(UserWarning, match="matched nothing"):
        vkkit.Patch((here,)).run(client("many", 3))


BY_LENGTH = """
import numpy as np, vkkit
source = '''#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer Values { float x[]; };
layout(%s) uniform Parameters { float most; };
void main() { for (uint i = gl_LocalInvocationID.x; i < x.length(); i += 8) x[i] = min(most, x[i] + 1); }'''
for n, most in ((8, np.inf), (16, np.inf), (8, 0.5), (8, np.inf)):
    case = vkkit.Case(x=np.zeros(n, np.float32), most=most).expect(x=np.ones(n))
    vkkit.run(vkkit.Kernel(source=source, groups=1, robust=True), case, device="vulkan")
"""


def test_changed_constants_hold_only_for_the_lengths_and_infinities_that_were_checked(tmp_path):
    recording = vkkit.record([sys.executable, "-c", BY_LENGTH % "push_constant"], tmp_path / "run.vkrec")
    dispatch = recording.dispatches[0]
    (everywhere,) = replacements_of(vkkit.Patch().replace(dispatch, dispatch.binary))
    here = narrowed(everywhere, known_values(Hotspot(dispatch, 1.0, frozenset()), only_steady=False))
    assert vkkit.Patch((here,)).run(recording.command).replaced == 2


def test_constants_are_not_changed_for_a_shader_with_a_uniform_block(tmp_path):
    recording = vkkit.record([sys.executable, "-c", BY_LENGTH % "binding = 1"], tmp_path / "run.vkrec")
    notes = [row["note"] for row in vkkit.tune(recording, budget=1).rows]
    assert notes and all("uniform block" in note for note in notes)


def test_a_winner_that_breaks_the_program_is_dropped(client, tmp_path):
    (hotspot,) = hotspots_of(vkkit.record(client("plain"), tmp_path / "run.vkrec"))
    (wrong,) = replacements_of(vkkit.Patch().replace(hotspot.dispatch, edited()))
    row = TunedHotspot("scale", (2, 1, 1), 1.0, 1.0, "edited")
    launch = launch_of(client("plain"), None, None, None, True)
    tuning = search.conclude([(hotspot, row, wrong)], launch, vkkit.device("vulkan"), lambda _: None)
    assert (len(tuning.patch), tuning.speedup) == (0, None) and "exited with 1" in tuning.rows[0]["note"]
    tuning.save(tmp_path / "tuning.json")
    assert repr(vkkit.read(tmp_path / "tuning.json")) == repr(tuning) and tuning.plot()


def test_the_command_runs_only_a_program_that_was_recorded_here_or_is_named(client, tmp_path):
    def tune(*words):
        command = [sys.executable, "-m", "vkkit", "tune", "-o", tmp_path / "faster.vkpatch", *words]
        return subprocess.run(command, capture_output=True, text=True)

    foreign = Path(__file__).with_name("version_1") / "scale.vkrec"
    refused = tune(foreign)
    assert refused.returncode == 2 and "not made here" in refused.stderr
    vkkit.record(client("plain"), tmp_path / "run.vkrec")
    for done in (tune(foreign, "--", *client("plain")), tune(tmp_path / "run.vkrec")):
        assert done.returncode == 0 and "the patch is empty" in done.stdout, done.stderr
    assert len(vkkit.read(tmp_path / "faster.vkpatch")) == 0


def test_an_exported_shader_needs_no_other_file(client, tmp_path):
    dispatch = vkkit.record(client("plain"), tmp_path / "run.vkrec").dispatches[0]
    (tmp_path / "inner.glsl").write_text(
        "#ifndef INNER\n#define INNER\nfloat twice(float x) { return 2 * x; }\n#endif\n"
    )
    (tmp_path / "outer.glsl").write_text('#if 0\n#include "inner.glsl"\n#endif\n#include "inner.glsl"\n')
    kernel = edited(
        "y[i] = twice(x[i]) + BIAS;",
        extensions="#extension GL_GOOGLE_include_directive : require",
        declarations='#include "outer.glsl"\n#include "inner.glsl"',
        include_dirs=tmp_path,
        defines={"BIAS": 7},
        threads=lambda a: a.count,
    )
    (path,) = vkkit.Patch().replace(dispatch, kernel).export(tmp_path / "out")
    assert path.name == "scale.comp" and "workgroups: -((-count) // 32), 1, 1" in path.read_text()
    outputs = vkkit.run(vkkit.Kernel(path, constants={0: 32}), dispatch.case)
    np.testing.assert_array_equal(outputs["binding1"], 2 * np.arange(64) + 7)


def test_an_exported_shader_names_those_that_go_before_it(client, tmp_path):
    dispatch = vkkit.record(client("plain"), tmp_path / "run.vkrec").dispatches[0]
    patch = vkkit.Patch().replace(dispatch, edited(size=16))
    patch = patch.replace(dispatch, edited(), when=lambda a: a.factor > 2)
    general, special = (path.read_text() for path in patch.export(tmp_path))
    assert "only where they do not hold: scale.2.comp." in general and "go first" not in special
    assert "round down" in general and "round down" not in special
