"""What the timing verbs give. How fast anything is belongs in benchmarks/."""

import dataclasses
import json
import logging

import numpy as np
import pytest
from samples import SCALES, buffers, passes, scale, shader

import vkkit
from vkkit.model.plan import planner
from vkkit.runtime.session import Session
from vkkit.runtime.stopwatch import Sample, stopwatch
from vkkit.timing.ceilings import probes
from vkkit.timing.statistics import FEWEST_BLOCKS

CASE = SCALES.at(n=1000)
QUICK = {"budget": 0.02}


@pytest.mark.parametrize("mode", ["warm", "cold"])
def test_bench_keeps_its_samples_and_says_where_they_are_from(device, mode):
    timing = vkkit.bench(scale(), CASE.work(flops=1000), mode=mode, device=device, **QUICK)
    assert timing.median_us == np.median(timing.samples_us) > 0
    assert timing.gb_per_s == pytest.approx(8 / timing.median_us)
    assert timing.gflop_per_s == pytest.approx(1 / timing.median_us)
    assert f"{mode} cache" in repr(timing) and ("CPU driver" in repr(timing)) == (device.info.kind == "cpu")


def test_bench_says_what_stopped_it():
    assert vkkit.bench(scale(), CASE, precision=100, budget=100).stopped_by == "precision"
    assert vkkit.bench(scale(), CASE, budget=1e-6).stopped_by == "budget"


def test_auto_times_on_the_direct_back_end():
    assert vkkit.bench(scale(), CASE, **QUICK).device.backend == "vulkan"


def test_an_input_updated_in_place_is_restored_for_every_run(device, monkeypatch):
    device = vkkit.device(device.backend, "llvmpipe")  # a GPU would load its clock probe too
    # Nothing restores `seen`, so it keeps the mark of any run that found x changed.
    kernel = shader(buffers(x="uint", seen="uint"), "x[i] += 1; if (x[i] > 1) seen[0] = 77;")
    case = vkkit.Case(x=np.zeros(64, np.uint32), seen=vkkit.empty(1, "u32")).expect(x=np.ones(64))
    loaded, load = [], Session.load
    monkeypatch.setattr(
        Session, "load", lambda *given: loaded.append((given[0], load(*given))) or loaded[-1][1]
    )
    vkkit.bench(kernel, case, device=device, **QUICK)
    for session, job in loaded:
        assert 77 not in session.download(job.handles[1], 8192).view(np.uint32)
        assert session.download(job.handles[0], 8192).view(np.uint32)[1024] == 1


def test_compare_gives_a_row_for_each_case_and_later_kernel(device):
    kernels = {"old": scale(), "new": scale("src[i] * k", "k * src[i]"), "broken": scale("* k", "+ k")}
    comparison = vkkit.compare(kernels, [CASE, SCALES.at(n=5)], device=device, **QUICK)
    assert [row["kernel"] for row in comparison.rows] == ["new", "broken"] * 2 and not comparison.ok
    for row in comparison.rows:
        if row["kernel"] == "broken":
            assert (row["verdict"], row["speedup"]) == ("wrong", None)
        else:
            assert row["low"] <= row["speedup"] <= row["high"]


@pytest.mark.parametrize("mode", ["warm", "cold"])
def test_each_block_has_new_pipelines_even_for_one_kernel(device, mode, monkeypatch):
    timed, submit = [], Session.submit

    def recording(session, passes, *rest):
        timed.append({launch.pipeline for one in passes if one.timed for launch in one.commands})
        return submit(session, passes, *rest)

    monkeypatch.setattr(Session, "submit", recording)
    monkeypatch.setattr("vkkit.runtime.stopwatch.FLUSH_BYTES", {"other": 4096})
    kernels = {"a": scale(), "b": scale()}
    first, second = vkkit.compare(kernels, CASE, mode=mode, device=device, budget=1e-6).cases[0].entries
    blocks = [pipelines for pipelines in timed if len(pipelines) > 1][-FEWEST_BLOCKS:]
    assert len(set().union(*blocks)) == 2 * FEWEST_BLOCKS
    assert first.measurement.batch == second.measurement.batch


def test_a_reload_replaces_what_jobs_do_not_share_and_leaks_nothing(device):
    cases = CASE, SCALES.at(n=1000, seed=1)
    with stopwatch([planner(scale(), case) for case in cases], device, timeout=30) as watch:
        session, held = watch._session, []
        for order in ([0, 1], [1, 0]):
            before = [one.handles for one in watch.loaded]
            watch.reload(order)
            held.append((len(session._pipelines), len(session._buffers)))
            for job, (case, (old_src, old_dst)) in enumerate(zip(cases, before, strict=True)):
                src, dst = watch.loaded[job].handles
                assert src != old_src and dst == old_dst
                watch.time([Sample(job)])
                (segment,) = (buffer := watch.loaded[job].job.buffers[1]).segments
                written = session.download(dst, buffer.size)[segment.offset :][: segment.size]
                assert (written.view(np.float32) == 2 * case.arguments["src"]).all()
        assert held[0] == held[1]


def test_nothing_is_a_speedup_over_a_wrong_baseline():
    comparison = vkkit.compare({"old": scale("* k", ""), "new": scale()}, CASE, **QUICK)
    assert comparison.rows[0]["speedup"] is None and "old is wrong" in repr(comparison)


def test_an_argument_needs_only_one_user():
    fixed = scale("float k; };", "};\nconst float k = 2;")
    assert vkkit.compare({"fixed": fixed, "free": scale()}, CASE, **QUICK).ok
    with pytest.raises(vkkit.Error, match="no kernel uses the argument k"):
        vkkit.compare({"a": fixed, "b": fixed}, CASE, **QUICK)


def test_python_peers_are_checked_and_cannot_change_the_case():
    def in_place(src, k):
        result = src * k
        src[:] = 0
        return result

    before = CASE.arguments["src"].copy()
    peers = {"spoils": in_place, "prepared": lambda src: lambda: 2 * src, "off": lambda src: src}
    rows = vkkit.compare({"kernel": scale(), **peers}, CASE, **QUICK).rows
    assert [row["verdict"] == "wrong" for row in rows] == [False, False, True]
    assert (CASE.arguments["src"] == before).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: vkkit.bench(scale(), CASE, mode="hot"),
        lambda: vkkit.bench(scale(), CASE, device="sim"),
        lambda: vkkit.compare({"only": scale()}, CASE),
        lambda: vkkit.compare({"a": scale(), "b": lambda src: None}, CASE),
        lambda: vkkit.compare({"a": scale(), "b": lambda other: other}, CASE),
        lambda: vkkit.compare({"a": scale(), "b": scale("}", "")}, CASE),
        lambda: vkkit.plot_timings([]),
        lambda: vkkit.roofline([CASE]),
    ],
)
def test_a_wrong_call_raises(call):
    with pytest.raises(vkkit.Error):
        call()


def test_each_ceiling_does_the_work_that_it_is_credited_with(vulkan):
    found = {probe.ceiling: probe for probe in probes(vulkan.info)}
    assert list(found) == ["bandwidth", "f32", "f16", "matrix f16"]
    for probe in found.values():
        passes(vkkit.check(probe.kernel, probe.case.within(atol=0), device=vulkan))


def test_a_roofline_places_timings_under_measured_ceilings():
    timing = vkkit.bench(scale(), CASE.work(flops=1000), **QUICK)
    roofline = vkkit.roofline(timing)
    (row,) = roofline.rows
    assert row["flop_per_byte"] == pytest.approx(1 / 8)
    assert row["share_of_bandwidth"] == timing.gb_per_s / roofline.gb_per_s


def test_a_trace_and_the_log_show_each_stage(tmp_path, caplog):
    with caplog.at_level(logging.DEBUG, "vkkit"), vkkit.trace(tmp_path / "trace.json"):
        vkkit.check(scale("* k", "* k /* traced */"), SCALES.at(n=4321))
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert {"compile", "upload", "dispatch", "download"} <= {event["name"] for event in events}
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert "allocate" in caplog.text and "dispatch" in caplog.text
    memory = vkkit.device().memory
    assert memory.peak >= memory.in_use > 4321 * 8


def test_a_roofline_rates_a_shader_only_against_its_own_arithmetic(tmp_path):
    half = scale("450\n", "450\n#extension GL_EXT_shader_explicit_arithmetic_types : require\n")
    half = half.replace(source=half.source.replace("* k", "* float(float16_t(k) + 0.5hf - 0.5hf)"))
    case = CASE.work(flops=1000)
    for kernel, rated in ((half, True), (scale(), False)):
        vkkit.roofline(vkkit.bench(kernel, case, mode="cold", **QUICK)).save(tmp_path / "roof.json")
        roofline = vkkit.read(tmp_path / "roof.json")
        assert ("of f16" in repr(roofline), "of matrix" in repr(roofline)) == (rated, False)
        assert "of f32" in repr(roofline) and "cold cache" in repr(roofline)
    slow = dataclasses.replace(roofline, gflop_per_s={"f32": 0.45})
    assert "f32 0.45 GFLOP/s" in repr(slow)
    assert "f32: 0.45 GFLOP/s" in [text.get_text() for text in slow.plot().axes[0].get_legend().get_texts()]
