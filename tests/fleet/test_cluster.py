"""A fleet of real Dask workers, some of which are killed, frozen or out of date."""

import contextlib
import importlib
import itertools
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client
from fleet.workers import Meter, cluster
from ggml.lookalike import make
from samples import SCALE, SCALES, buffers, passes, scale, scale_case, shader
from test_docs import FILE

import vkkit
from vkkit.cli import main
from vkkit.ops.op import Declaration, problem_maker

CASE = SCALES.at(n=100)
OWN_MODULE = """
import vkkit
def make(draw, n):
    x = draw(n)
    return vkkit.Case(src=x, n=n, k=2.0).expect(dst=2 * x)
"""


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("workers")) as made:
        made.start("a", "b")
        yield made


@pytest.fixture(scope="module")
def fleet(workers):
    return vkkit.Fleet(workers.client, name="llvmpipe")


@pytest.fixture
def private(workers, tmp_path):
    """A folder in which the workers can open nothing."""
    folder = str(tmp_path)

    def refuse(event, arguments):
        if event in ("open", "os.scandir", "os.listdir") and str(arguments[0]).startswith(folder):
            raise FileNotFoundError(arguments[0])

    workers.client.run(sys.addaudithook, refuse)
    return tmp_path


def verdicts(survey):
    return {row["worker"]: row["verdict"] for row in survey.rows}


def logging_family(log, **sizes):
    """Each case that is made adds a line: the worker, the sizes, and when it began and ended."""

    def logged(draw, n, pause=0):
        began = time.time()
        time.sleep(pause)
        with open(log, "a") as file:
            print(os.environ["WORKER"], n, began, time.time(), file=file)
        x = draw(n)
        return vkkit.Case(src=x, n=n, k=2.0).expect(dst=2 * x)

    return vkkit.Family(logged, **sizes)


def test_each_worker_gives_the_result_that_a_local_call_does(fleet):
    assert [(one.worker, one.backend) for one in fleet.devices] == [("a", "vulkan"), ("b", "vulkan")]
    wrong = scale("* k", "+ k")
    here = vkkit.check(wrong, SCALES, device=vkkit.device("vulkan", "llvmpipe"))
    survey = fleet.check(wrong, SCALES)
    assert not survey and survey.results == (here, here) and verdicts(survey) == {"a": "fail", "b": "fail"}
    np.testing.assert_equal(survey.results[1].outputs["dst"].arrays(), here.outputs["dst"].arrays())


def test_nothing_listens_beyond_loopback(workers, fleet):
    processes = [psutil.Process(), *(psutil.Process(one.pid) for one in workers.processes.values())]
    sockets = (found for one in processes for found in one.net_connections() if found.status == "LISTEN")
    assert {found.laddr.ip for found in sockets} == {"127.0.0.1"}


def test_sources_includes_and_the_users_own_modules_travel(fleet, private, monkeypatch):
    (private / "inner").mkdir()
    (private / "inner/gain.glsl").write_text("#define GAIN k\n")
    text = SCALE.replace("* k", "* GAIN").replace("layout(local", '#include "inner/gain.glsl"\nlayout(local')
    (private / "é b.comp").write_text(text)
    (private / "my_own_cases.py").write_text(OWN_MODULE)
    monkeypatch.syspath_prepend(private)
    family = vkkit.Family(importlib.import_module("my_own_cases").make, n=[7])
    passes(fleet.check(vkkit.Kernel(private / "é b.comp"), family))
    reading = vkkit.Family(lambda draw: (private / "é b.comp").read_text())
    assert [one.reason[:17] for one in fleet.check(scale(), reading).results] == ["FileNotFoundError"] * 2


def test_accepted_findings_travel(workers, private):
    line = "if (src[i] > 99) dst[0] = 0;"  # reads past the end
    (private / "a.comp").write_text(SCALE.replace("    if (i < n)", f"{line}\n    if (i < n)"))
    simulators, kernel = vkkit.Fleet(workers.client, backend="sim"), vkkit.Kernel(private / "a.comp")
    assert set(verdicts(simulators.check(kernel, CASE)).values()) == {"fail"}
    accepted = f'version = 1\n[[finding]]\nkind = "out-of-bounds-read"\ncode = "{line}"\nreason = "harmless"'
    (private / "a.comp.accepted.toml").write_text(accepted)
    for given in (kernel, vkkit.Chain({"only": kernel})):
        assert "harmless" in passes(simulators.check(given, CASE)).results[0].warnings[0]


def test_a_recorded_dispatch_travels_without_its_file(fleet, private):
    page = (Path(__file__).parents[2] / "docs/recording.md").read_text(encoding="utf-8")
    (private / "program.py").write_text(dict(FILE.findall(page))["program.py"])
    dispatch = vkkit.record([sys.executable, private / "program.py"], private / "run.vkrec").kept[0]
    passes(fleet.check(dispatch))
    rivals = {"recorded": dispatch, "wrong": scale("* k", "+ k")}
    assert verdicts(fleet.compare(rivals, budget=0.02)) == {"a": "wrong", "b": "wrong"}
    vkkit.save_challenge(private / "one", dispatch)
    passes(fleet.answer(private / "one"))


def test_a_large_tensor_crosses_once_to_each_worker(workers):
    x = np.random.default_rng(0).random(1 << 20, np.float32)
    case = vkkit.Case(src=x, n=x.size, k=1.0).expect(dst=x)
    with (
        contextlib.closing(Meter(workers.address)) as meter,
        Client(meter.address, set_as_default=False) as client,
    ):
        fleet = vkkit.Fleet(client, name="llvmpipe")
        passes(fleet.check(scale(), [case, case]))
        passes(fleet.bench(scale("x = 64", "x = 32"), case, budget=0.01))
        assert 2 * x.nbytes < sum(meter.sent) < 2.2 * x.nbytes and sum(meter.received) < 0.5 * x.nbytes
        x[5] += 1  # the same array with other values must cross again
        changed = vkkit.Case(src=x, n=x.size, k=1.0).expect(dst=np.r_[x[:5], x[5] - 1, x[6:]])
        assert [one.outputs["dst"].wrong for one in fleet.check(scale(), changed).results] == [1, 1]


def test_large_tensors_alias_there_only_if_they_do_here(fleet):
    kernel = shader(
        buffers(a="float", b="float", dst="float"), "a[1] = 7; dst[0] = b[1];", "local_size_x = 1"
    )
    first, second = np.zeros((2, 1 << 15), np.float32)
    cases = [
        vkkit.Case().scratch(a=vkkit.view(one), b=vkkit.view(other)).expect(dst=[value])
        for one, other, value in [(first, first[:], 7.0), (first.copy(), second.copy(), 0.0)]
    ]
    passes(fleet.check(kernel, cases))


def test_two_clients_take_turns_to_time_on_one_gpu(workers, fleet, tmp_path):
    family = logging_family(tmp_path / "log", n=[8], pause=[0.3])
    with Client(workers.address, set_as_default=False) as client:
        second = vkkit.Fleet(client, name="llvmpipe")
        thread = threading.Thread(target=second.bench, args=(scale(), family), kwargs={"budget": 0.01})
        thread.start()
        passes(fleet.bench(scale(), family, budget=0.01))
        thread.join()
    spans = sorted(
        tuple(map(float, line.split()[2:])) for line in (tmp_path / "log").read_text().splitlines()
    )
    assert len(spans) == 4 and all(one[1] <= other[0] for one, other in itertools.pairwise(spans))


def test_like_devices_divide_a_hunt_and_share_its_verdict(fleet):
    cases = [SCALES.at(n=n) for n in range(1, 13)]
    survey = fleet.hunt(scale("i < n", "i < n && n != 11"), cases, budget=60)
    assert verdicts(survey) == {"a": "fail", "b": "fail"} and survey.results[0] is survey.results[1]
    assert survey.results[0].case.sizes == {"n": 11} and "shared among 2" in survey.rows[0]["detail"]
    assert any(text.startswith("share 2 of 2: runs") for text in survey.results[0].tried)


def test_like_devices_divide_a_tuning_search(fleet, tmp_path):
    log = tmp_path / "log"

    def threads(a):
        with open(log, "a") as file:
            print(os.environ["WORKER"], a.WG, file=file)
        return a.n

    kernel = vkkit.Kernel(source=SCALE.replace("64", "WG").replace("< n", "< n - WG % 2"), threads=threads)
    survey = passes(fleet.tune(kernel, CASE, {"WG": [3, 5, 7, 9, 11, 32]}))
    tuning = survey.results[0]
    assert tuning.settings == {"WG": 32} and sorted(row["WG"] for row in tuning.rows) == [3, 5, 7, 9, 11, 32]
    tried = {tuple(line.split()) for line in log.read_text().splitlines() if not line.endswith("32")}
    assert len(tried) == 5 and {worker for worker, _ in tried} == {"a", "b"}


def test_the_command_sweeps_a_checkout_that_the_workers_cannot_read(workers, private):
    checkout = vkkit.ggml.Checkout(make(private / "ggml"))
    unary = checkout.shaders / "unary.comp"
    assert "max(" in unary.read_text()
    unary.write_text(unary.read_text().replace("max(", "min(", 1))
    arguments = [
        "ggml",
        "check",
        str(checkout.path),
        "*relu_f32",
        "rms_norm_f32",
        "--device",
        "llvmpipe",
        "--json",
    ]
    there = CliRunner().invoke(main, [*arguments, "--scheduler", workers.address, "--workers=2"])
    here = CliRunner().invoke(main, arguments)
    assert there.exit_code == here.exit_code == 1, there.output
    wanted = [(one["variant"], one["status"], one["cases"]) for one in json.loads(here.stdout)["variants"]]
    for answer in json.loads(there.stdout)["answers"]:
        assert [(one["name"], one["status"], one["cases"]) for one in answer["sweep"]["verdicts"]] == wanted
    assert {status for _, status, _ in wanted} == {"PASS", "FAIL"}


def test_a_worker_that_is_killed_is_a_row_and_the_others_do_its_work(workers, tmp_path):
    began = tmp_path / "began"

    def make_case(draw, n):
        if os.environ["WORKER"] == "victim":
            began.touch()
            time.sleep(600)
        return scale_case(draw, n)

    def kill(_):
        if began.exists() and "victim" in workers.processes:
            workers.kill("victim")

    workers.start("victim")
    fleet = vkkit.Fleet(workers.client, name="llvmpipe")
    # One share of this hunt ends two devices. The third has passed its own, which is not enough.
    awkward = scale(threads=lambda a: a.n // int(a.n != 6))
    with pytest.raises(vkkit.UsageError, match="ZeroDivisionError"):
        fleet.hunt(awkward, [SCALES.at(n=n) for n in range(1, 7)], budget=60)
    family = vkkit.Family(make_case, n=[5])
    survey = fleet.sweep(
        [vkkit.Op(name, scale(), family, Declaration(problem_maker(vkkit.ops.relu))) for name in "xyz"],
        progress=kill,
    )
    assert verdicts(survey) == {"a": "pass", "b": "pass", "victim": "died"} and not survey.ok
    assert [(one.name, one.status) for one in survey.results[0].verdicts] == [
        (name, "PASS") for name in "xyz"
    ]
    assert "INCOMPLETE" in survey.markdown() and not survey.results[2]
    assert verdicts(fleet.bench(scale(), CASE, budget=0.01)) == {"a": "timed", "b": "timed", "victim": "died"}


def test_a_frozen_worker_is_a_row_and_keeps_no_other_from_the_gpu(workers):
    fleet = vkkit.Fleet(workers.client, name="llvmpipe", patience=6)
    workers.processes["a"].send_signal(signal.SIGSTOP)
    try:
        survey = fleet.bench(scale(), CASE, budget=0.01)
    finally:
        workers.processes["a"].send_signal(signal.SIGCONT)
    assert verdicts(survey) == {"a": "hung", "b": "timed"} and not survey.ok
    workers.client.run(os.getpid)
    time.sleep(1)  # for a heartbeat
    passes(fleet.check(scale(), CASE))


def test_stopping_a_call_ends_the_work_on_the_workers(workers, fleet):
    slow = vkkit.Family(lambda draw, n: time.sleep(0.2) or scale_case(draw, n), n=list(range(1, 10_000)))

    def stop(_):
        if all(workers.client.processing().values()):
            raise vkkit.StoppedError("enough")

    with pytest.raises(vkkit.StoppedError, match="enough"):
        fleet.check(scale(), slow, progress=stop)
    while any(workers.client.run(lambda dask_worker: len(dask_worker.state.long_running)).values()):
        time.sleep(0.1)
    passes(fleet.check(scale(), CASE))


def test_another_version_is_a_row(workers, fleet, tmp_path):
    def state(version):
        workers.client.run(lambda: setattr(vkkit, "__version__", version), workers=[workers.address_of("b")])

    state("9.9")
    try:
        survey = fleet.hunt(scale("* k", "+ k"), CASE)
    finally:
        state(vkkit.__version__)
    assert verdicts(survey) == {"a": "fail", "b": "other version"} and "vkkit 9.9" in survey.results[1].reason

    (tmp_path / "vkkit").mkdir()
    (tmp_path / "vkkit/__init__.py").write_text('__version__ = "0.0.1"')
    workers.start("old", PYTHONPATH=str(tmp_path))
    survey = vkkit.Fleet(workers.client, name="llvmpipe").check(scale(), CASE)
    workers.kill("old")
    assert verdicts(survey) == {"a": "pass", "b": "pass", "old": "other version"} and not survey.ok
    assert "vkkit 0.0.1" in survey.results[2].reason


def test_a_command_does_not_pass_without_the_workers_that_it_expects(workers, monkeypatch):
    monkeypatch.setattr("vkkit.fleet.cluster.JOINING_SECONDS", 0.5)
    check = ["check", "relu"]
    too_few = CliRunner().invoke(main, [*check, "--scheduler", workers.address, "--workers=9"])
    assert too_few.exit_code == 2 and "for 9 workers, and the cluster has: a, b" in too_few.stderr
    assert "needs --scheduler" in CliRunner().invoke(main, [*check, "--workers=2"]).stderr


def test_a_mistake_in_the_call_is_raised(fleet):
    with pytest.raises(vkkit.CompileError, match="nothing"):
        fleet.check(scale("* k", "* nothing"), CASE)
    with pytest.raises(vkkit.UsageError, match="cannot be sent"):
        fleet.check(scale(), CASE.given(lock=threading.Lock()))
    with pytest.raises(vkkit.UsageError, match="Client, not str"):
        vkkit.Fleet("tcp://127.0.0.1:1")
    assert "empty" in CliRunner().invoke(main, ["check", "relu", "--scheduler", ""]).stderr
