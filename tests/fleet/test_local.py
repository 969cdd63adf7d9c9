"""A fleet of this machine's own devices, and its surveys."""

import csv
import io
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner
from results.test_versions import holds
from samples import SCALE, SCALES, passes, scale, scale_case

import vkkit
from vkkit.arguments import Share
from vkkit.cli import main
from vkkit.tuning.budget import Budget
from vkkit.tuning.search import plan_search

CASE = SCALES.at(n=100)
STORED = Path(__file__).parent / "version_1"
# Right only where subgroups have more than 4 invocations, which SwiftShader's do not.
WIDE_SUBGROUPS = vkkit.Kernel(
    source=SCALE.replace("* k", "* k + float(gl_SubgroupSize == 4)").replace(
        "layout(local", "#extension GL_KHR_shader_subgroup_basic : require\nlayout(local"
    )
)


def verdicts(survey):
    return {row["device"].split()[0]: row["verdict"] for row in survey.rows}


def test_a_kernel_that_is_wrong_on_one_driver_fails_there_alone(local):
    survey = local.check(WIDE_SUBGROUPS, SCALES)
    assert verdicts(survey) == {"SwiftShader": "fail", "llvmpipe": "pass"} and not survey
    assert [result.device for result in survey.results] == [device.info for device in local.devices]


def test_the_table_has_speedup_and_verdict_by_device_and_shape(local):
    slow = scale("dst[i] = src[i] * k;", "for (int t = 0; t < 200; t++) dst[(i + t / 999) % n] = src[i] * k;")
    survey = local.compare({"old|": slow, "new": WIDE_SUBGROUPS}, [CASE, SCALES.at(n=5000)], budget=0.05)
    rows = {(row["device"].split()[0], row["sizes"]["n"]): row for row in survey.rows}
    assert len(rows) == 4 and not survey.ok
    assert rows["SwiftShader", 100]["verdict"] == "wrong" and rows["SwiftShader", 100]["speedup"] is None
    lines = survey.markdown().splitlines()
    assert lines[0].startswith(r"**FAIL compare of new against old\|") and "CPU driver" in lines[-1]
    (line,) = (line for line in lines if line.startswith("| llvmpipe") and "n=5000" in line)
    assert f"| {rows['llvmpipe', 5000]['speedup']:.3f}x |" in line
    reversed_ = local.compare({"old": WIDE_SUBGROUPS, "new": scale()}, CASE, budget=0.01)
    assert verdicts(reversed_)["SwiftShader"] == "wrong baseline"


@pytest.mark.parametrize(
    "call",
    [
        lambda fleet, kernel: fleet.check(kernel, CASE),
        lambda fleet, kernel: fleet.hunt(kernel, CASE, budget=1),  # the simulator alone would pass it
        lambda fleet, kernel: fleet.bench(kernel, CASE, budget=0.01),
        lambda fleet, kernel: fleet.compare({"a": kernel, "b": kernel}, CASE, budget=0.01),
        lambda fleet, kernel: fleet.tune(kernel, CASE, {"WG": [32]}),
    ],
    ids=["check", "hunt", "bench", "compare", "tune"],
)
def test_a_device_that_lacks_a_feature_is_a_row_and_the_survey_is_a_result(local, call, tmp_path):
    extension = "#extension GL_EXT_shader_explicit_arithmetic_types : require\nlayout(local"
    text = SCALE.replace("64", "WG").replace("layout(local", extension).replace("i < n", "uint64_t(i) < n")
    survey = call(local, vkkit.Kernel(source=text, defines={"WG": 64}, name="=<b>$a^$|"))
    lacking, able = sorted(survey.rows, key=lambda row: row["ok"])
    assert not survey.ok and lacking["verdict"] == "unsupported" and "shaderInt64" in lacking["detail"]
    assert able["ok"] and able["device"].startswith("llvmpipe") and repr(survey).startswith("INCOMPLETE")
    for suffix in ("json", "csv", "svg"):
        survey.save(tmp_path / f"s.{suffix}")
    again = vkkit.read(tmp_path / "s.json")
    assert again == survey and again.markdown() == survey.markdown() and "<b>$" not in again._repr_html_()
    table = csv.DictReader(io.StringIO((tmp_path / "s.csv").read_text()))
    assert [row["device"] for row in table] == [device.name for device in local.devices]


@pytest.mark.parametrize("sizes", [(7, 100), (100, 7)])
def test_a_case_that_a_device_refuses_hides_no_fault_in_another(local, sizes, tmp_path):
    refused = {"subgroup_size": lambda a: 8 if a.n == 100 else None}
    wrong, cases = WIDE_SUBGROUPS.replace(**refused), [SCALES.at(n=n) for n in sizes]
    vkkit.save_challenge(tmp_path / "c", wrong, cases)
    for survey in (local.check(wrong, cases), local.answer(tmp_path / "c")):
        assert verdicts(survey)["SwiftShader"] == "fail"
    assert verdicts(local.compare({"a": scale(), "b": wrong}, cases, budget=0.01))["SwiftShader"] == "wrong"
    (row,) = (row for row in local.check(scale(**refused), cases).rows if "Swift" in row["device"])
    assert row["verdict"] == "unsupported" and row["detail"].endswith("it passed 1 of 2 cases")


def test_surveys_of_another_version_of_the_shader_do_not_merge(local, tmp_path):
    def saved(folder, text, verb):
        (tmp_path / folder).mkdir(exist_ok=True)
        (path := tmp_path / folder / "scale.comp").write_bytes(text.encode())
        verb(vkkit.Kernel(path)).save(path.with_suffix(".json"))
        return path.with_suffix(".json")

    one = vkkit.Fleet(name="llvmpipe")
    for verb in (
        lambda k: one.check(k, CASE),
        lambda k: one.compare({"a": scale(), "b": k}, CASE, budget=0.01),
    ):
        both = vkkit.merge([saved("mine", SCALE, verb), saved("theirs", SCALE.replace("\n", "\r\n"), verb)])
        with pytest.raises(vkkit.UsageError, match="not of the same source"):
            vkkit.merge([both, saved("edited", SCALE.replace("64", "32"), verb)])


def test_a_verb_that_stalls_is_a_row():
    release = threading.Event()
    stuck = vkkit.Family(lambda draw, n: release.wait() and scale_case(draw, n), n=[1])
    fleet = vkkit.Fleet(name="llvmpipe", patience=0.1)
    (result,) = fleet.check(scale(), stuck, timeout=0.05).results
    release.set()
    assert not result and result.status == "hung" and "no progress for 0.3 s" in result.reason


def test_answers_are_reported_as_they_arrive(local):
    seen, release = [], threading.Event()
    kernel = scale(threads=lambda a: ("llvmpipe" in a.device.name or release.wait()) and a.n)

    def progress(now):
        seen.append((now.done, verdicts(now.survey), now.survey.ok))
        if now.done:
            release.set()

    passes(local.check(kernel, CASE, progress=progress))
    assert (1, {"SwiftShader": "waiting", "llvmpipe": "pass"}, False) in seen and seen[-1][0] == 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fleet: fleet.check(scale(), CASE, device="sim"), "has no device="),
        (lambda fleet: fleet.check(scale(), CASE, timeout=0), "timeout must be"),
        (lambda fleet: fleet.check(scale(), "case"), "expected a Case"),
        (lambda fleet: fleet.check(scale(), vkkit.Case(x=1).expect(dst=[1.0])), "nothing for"),
        (lambda fleet: fleet.bench(scale(), CASE, mode="hot"), "mode is"),
        (lambda fleet: fleet.tune(scale(), CASE, {"TYPO": [1]}), "TYPO"),
        (lambda fleet: fleet.sweep([vkkit.ops.relu], ["gelu"]), "matches 'gelu'"),
        (lambda fleet: fleet.sweep([scale()]), "list of ops"),
        (lambda fleet: vkkit.Fleet(backend="metal"), "not a back end"),
        (lambda fleet: vkkit.Fleet(name="no such card"), "no device has"),
        (lambda fleet: vkkit.hunt(scale(), CASE, share=(2, 2)), "share is"),
    ],
)
def test_a_mistake_is_raised_and_not_made_a_row(local, call, cause):
    with pytest.raises((vkkit.UsageError, vkkit.SetupError), match=cause):
        call(local)


def test_the_shares_of_a_hunt_divide_its_cases():
    cases = [SCALES.at(n=n) for n in range(1, 17)]
    tried = [set(), set()]
    for index, seen in enumerate(tried):
        kernel = scale(threads=lambda a, seen=seen: seen.add(a.n) or a.n)
        passes(vkkit.hunt(kernel, cases, share=(index, 2), device="sim", budget=60))
    assert tried[0] | tried[1] == set(range(1, 17)) and len(tried[0] & tried[1]) <= 2  # the first cases


@pytest.mark.parametrize("values", [3, 30], ids=["enumeration", "Optuna"])
def test_the_shares_of_a_search_have_no_point_in_common(values):
    space = {"A": list(range(values)), "B": list(range(values))}
    first, second = (set(plan_search(space, [], Budget(60), 0, Share(i, 2)).ask(8)) for i in range(2))
    assert first.isdisjoint(second) and len(first | second) == min(16, values**2)


def test_a_local_fleet_needs_no_dask():
    script = (
        "import sys; sys.modules.update(dask=None, distributed=None, cloudpickle=None); import vkkit; "
        "assert vkkit.Fleet(backend='sim').check(vkkit.ops.relu, vkkit.ops.relu.case([1.0]))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("arguments", "status", "first"),
    [
        ("check relu --size n=5", 0, "PASS check of relu.comp on 2 devices"),
        ("check relu --size dtype='f16'", 2, "INCOMPLETE check"),
        ("check my.py:wrong", 1, "FAIL check"),
        ("hunt my.py:wrong --budget 1 --save-case case", 1, "FAIL hunt"),
        ("bench my.py:right --budget 0.01", 0, "TIMED bench"),
        ("bench my.py:wrong", 1, "FAIL check"),
        ("bench my.py:wide --budget 0.01", 1, "FAIL bench of <source> on 2 devices: 1 fail, 1 timed"),
        ("bench relu --size dtype='f16' --size n=5 --budget 0.01", 2, "INCOMPLETE bench"),
        ("compare my.py:right my.py:wrong --budget 0.01", 1, "FAIL compare"),
        ("tune my.py:right K=0,1", 0, "PASS tune"),
    ],
)
def test_the_command_runs_on_all_devices(local, arguments, status, first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my.py").write_text(
        "from samples import SCALES, scale\ncase = SCALES.at(n=9)\n"
        "right = scale('* k', '* k + K', defines={'K': 0})\nwrong = right.replace(defines={'K': 1})\n"
        f"import vkkit\nwide = vkkit.Kernel(source={WIDE_SUBGROUPS.source!r})"
    )
    result = CliRunner().invoke(main, [*arguments.split(), "--all-devices"])
    assert result.exit_code == status and result.stdout.startswith(first), result.output
    assert Path("case").exists() == ("--save-case" in arguments)


@pytest.mark.parametrize("verb", ["check", "hunt", "bench", "compare", "tune", "sweep"])
def test_a_stored_survey_opens_whole(verb):
    """Never write version_1/ again."""
    survey = vkkit.read(path := STORED / f"{verb}.json")
    assert survey.verb == verb and holds(json.loads(survey.json()), json.loads(path.read_bytes()))
    wanted = {"check": ["fail", "pass"], "bench": ["unsupported", "timed"], "compare": ["wrong", "unclear"]}
    assert [row["verdict"] for row in survey.rows] == wanted.get(verb, ["unsupported", "pass"])
