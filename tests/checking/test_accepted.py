import shutil
from pathlib import Path

import pytest

import vkkit


def make(draw, n):
    x = draw(n)
    return vkkit.Case(x=x, n=n).expect(dst=2 * x)


FAMILY = vkkit.Family(make, n=(1, 8))
LISTED = "padded.comp:12: accepted, uninitialised: padding lanes are never stored"


@pytest.fixture
def shader(tmp_path):
    return shutil.copytree(Path(__file__).parent / "accepted-v1", tmp_path / "my shäders") / "padded.comp"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def check(shader):
    return vkkit.check(vkkit.Kernel(shader, groups=1), FAMILY.at(n=3), device="sim")


def test_a_hunt_lists_it_and_goes_on(shader):
    passed = vkkit.hunt(vkkit.Kernel(shader, groups=1), FAMILY, budget=0.5, device="sim")
    assert (passed.ok, passed.warnings.count(LISTED)) == (True, 1)
    edit(shader, "if (i < n) dst", "if (i < min(n, 5)) dst")
    failed = vkkit.hunt(vkkit.Kernel(shader, groups=1), FAMILY, budget=2, device="sim")
    assert ([one.kind for one in failed.findings], failed.sizes) == (["unwritten"], {"n": 6})


def test_it_follows_its_line_but_not_an_edit_of_it(shader):
    accepted = shader.with_suffix(".comp.accepted.toml")
    accepted.write_bytes(b"\xef\xbb\xbf" + accepted.read_bytes().replace(b"\n", b"\r\n"))
    edit(shader, "    float value", "\n  float   value")
    assert check(shader).warnings == (LISTED.replace("12", "13"),)
    edit(shader, "= tile[i];", "= tile[i] + 0.0;")
    assert [one.kind for one in check(shader).findings] == ["uninitialised"]


def test_another_kind_at_that_line_is_still_a_finding(shader):
    edit(shader.with_suffix(".comp.accepted.toml"), "uninitialised", "race")
    assert not check(shader).ok


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version = 1"),
        ("uninitialised", "mismatch", "cannot be accepted"),
        ("padding lanes are never stored", " ", "a reason"),
        ("[[finding]]", "[finding]", "only its version"),
        ("[[finding]]", "[[finding", "not TOML"),
    ],
)
def test_a_bad_file_is_named(shader, old, new, message):
    edit(shader.with_suffix(".comp.accepted.toml"), old, new)
    with pytest.raises(vkkit.FileError, match=f"accepted.toml.*{message}"):
        check(shader)


def findings_beside(folder, body, kind, accepted):
    source = f"""#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X {{ float x[]; }};
layout(binding = 1) buffer D {{ float dst[]; }};
shared float a[8], b[8];
void main() {{ uint t = gl_LocalInvocationID.x; dst[t] = 1; float u, v = 0;
{body}
}}"""
    (folder / "s.comp").write_text(source)
    entry = f'version = 1\n[[finding]]\nkind = "{kind}"\ncode = "{accepted}"\nreason = "harmless"'
    (folder / "s.comp.accepted.toml").write_text(entry)
    case = vkkit.Case(x=[1.0] * 8).expect(dst=[1.0] * 8)
    report = vkkit.check(vkkit.Kernel(folder / "s.comp", groups=1), case, device="sim")
    return [(one.kind, source.split("\n")[one.line - 1]) for one in report.findings]


@pytest.mark.parametrize(
    ("accepted", "other"),
    [
        (("uninitialised", "u = a[t];"), ("uninitialised", "v = b[t];")),
        (("undefined", "u = pow(-x[t], 2.0);"), ("uninitialised", "v = b[t];")),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_it_hides_no_other_value_that_it_is_mixed_with(tmp_path, accepted, other, order):
    body = "\n".join([*[accepted[1], other[1]][::order], "if (u + v > 1e30) dst[t] = 1;"])
    assert findings_beside(tmp_path, body, *accepted) == [other]


def test_it_does_not_count_towards_the_most_findings(tmp_path):
    stray = "v += x[t + 100];"
    found = findings_beside(tmp_path, f"{stray}\n" * 70 + "a[t + 8] = 1;", "out-of-bounds-read", stray)
    assert found == [("out-of-bounds-write", "a[t + 8] = 1;")]
