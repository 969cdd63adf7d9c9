"""Whatever a release made public is still there, and takes the same calls. Never write those files again."""

import json
from pathlib import Path

import pytest
from promises.reached import attributes, roots
from promises.surface import surface

RELEASES = sorted(Path(__file__).parent.glob("surface-*.json"))
# Verbs make these, or else their constructors took only private types, so no program can have called them.
NOT_CONSTRUCTED = {
    *("vkkit.Comparison", "vkkit.Debugger", "vkkit.Device", "vkkit.Hunt", "vkkit.Op", "vkkit.Report"),
    *("vkkit.Roofline", "vkkit.Timing", "vkkit.Tuning", "vkkit.Workbench", "vkkit.ggml.GgmlOp"),
    *("vkkit.ops.add.tuned", "vkkit.Survey", "vkkit.build.Build", "vkkit.build.Variant"),
    *("vkkit.ProgramTuning", "vkkit.RecordedDispatch", "vkkit.Recording"),
}
# None now stands for the same default: half a second for each case; and 30 s, except for live runs on a GPU.
RESPELLED_DEFAULTS = {("vkkit.bench", "budget"), ("vkkit.edit", "timeout")}


def broken_calls(name, old, new):
    """The ways in which a call that fitted the `old` parameters would not fit the `new` ones."""
    now = {parameter: (place, kind, default) for place, (parameter, kind, *default) in enumerate(new)}
    for place, (parameter, kind, *default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in (found[1] for found in new):
                yield f"{name} no longer takes *{parameter}"
            continue
        if kind != "POSITIONAL_ONLY" and (parameter not in now or now[parameter][1] == "POSITIONAL_ONLY"):
            yield f"{name} no longer takes {parameter}="
        changed = default and parameter in now and default != now[parameter][2]
        if changed and (name, parameter) not in RESPELLED_DEFAULTS:
            yield f"{name} has another default for {parameter}"
        if kind.startswith("POSITIONAL"):
            # A parameter may take another name if its old one lives on as a keyword.
            moved = parameter in now and now[parameter][0] != place and now[parameter][1] != "KEYWORD_ONLY"
            if moved or place >= len(new) or not new[place][1].startswith("POSITIONAL"):
                yield f"{name} no longer takes {parameter} in place {place}"
    known = {parameter for parameter, *_ in old}
    for parameter, kind, *default in new:
        if parameter not in known and not default and not kind.startswith(("VAR_", "POSITIONAL_ONLY")):
            yield f"{name} now requires {parameter}"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_name_and_call_of_a_release_still_fits(release):
    old, new = json.loads(release.read_bytes()), surface()
    assert len(old) > 300
    assert [name for name in old if name not in new] == []
    called = [name for name in old if name not in NOT_CONSTRUCTED]
    assert [problem for name in called for problem in broken_calls(name, old[name], new[name])] == []


@pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("reached-*.json")), ids=lambda p: p.stem
)
def test_every_value_that_a_release_gave_keeps_its_attributes(release):
    old, values, problems = json.loads(release.read_bytes()), roots(), []
    assert len(old) > 35
    for path, expected in old.items():
        value = eval(path, {}, values)
        found = dict(attributes(value))
        problems += [f"{path}.{name} is gone" for name in expected if name not in found]
        for name in expected.keys() & found.keys():
            problems += broken_calls(f"{path}.{name}", expected[name], found[name])
    assert problems == []


def test_each_kind_of_break_is_noticed():
    old = [["a", "POSITIONAL_OR_KEYWORD"], ["b", "POSITIONAL_OR_KEYWORD", 1]]
    a, b = old
    for new in ([a], [b, a], [a, [*b[:2], 2]], [a, ["b", "KEYWORD_ONLY", 1]], [a, b, ["c", "KEYWORD_ONLY"]]):
        assert list(broken_calls("f", old, new))
    assert not list(broken_calls("f", old, [a, ["c", b[1], 1], ["b", "KEYWORD_ONLY", 1]]))
