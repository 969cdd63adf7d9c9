"""A recorded dispatch, or a run of them, as a case: a wrong edit fails it, and every verb takes it."""

import dataclasses

import cloudpickle
import numpy as np
import pytest
from recording import assorted

import vkkit
from vkkit.model.plan import Plan
from vkkit.recording import overwriting
from vkkit.runtime.loading import target_of

OWN_RESULT = "is the program's own recorded result, not an independent one"
SCALE = """#version 450
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Push { float k; float offset; uint n; uint first; };
void main() { uint i = first + gl_GlobalInvocationID.x; if (i < n) dst[i] = src[i] * k + offset; }"""
RIGHT, SHORT = (vkkit.Kernel(source=text) for text in (SCALE, SCALE.replace("i < n", "i < n - 1")))


@pytest.fixture
def named(kept_whole):
    return lambda name: kept_whole("assorted").dispatches[list(assorted.SHADERS).index(name)]


def check(kernel, case=None):
    return vkkit.check(kernel, case, device="vulkan")


def without_invocation_2(name):
    return assorted.kernel(name, assorted.SHADERS[name].replace("main() {", "main() { if (i == 2) return;"))


@pytest.mark.parametrize(
    ("name", "kind", "index"),
    [
        ("zeros", "unwritten", 2),
        ("half of it", "unwritten", 4),
        ("integers", "mismatch", 2),
        ("large", "unwritten", 2),
    ],
)
def test_an_edit_that_leaves_the_old_result_in_place_fails(name, kind, index, named):
    dispatch = named(name)
    (warning,) = (report := check(assorted.kernel(name), dispatch.case)).warnings
    assert report.ok and OWN_RESULT in warning
    (finding,) = check(without_invocation_2(name), dispatch.case).findings
    assert (finding.kind, finding.figures["count"], finding.figures["index"]) == (kind, 1, (index,))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("in place", "48 of 64 elements are updated in place"),
        ("idle", "the dispatch wrote nothing"),
        ("large in place", "258,048 of 262,144 elements"),
    ],
)
def test_what_is_read_is_not_poisoned_and_the_report_says_what_that_hides(name, words, named):
    report = check(named(name))
    assert report.ok and words in report.warnings[1]
    assert np.isfinite(named(name).case.arguments["dst"].numpy()).all()


def test_a_footprint_that_cannot_be_learnt_is_said(named, monkeypatch):
    monkeypatch.setattr(overwriting, "shared_direct_device", lambda: vkkit.Device("vulkan", "no such card"))
    assert "did not change, and may be results" in check(named("large")).warnings[1]


def test_an_arena_holds_addresses_and_a_result_that_was_there_already(kept_whole):
    for dispatch in kept_whole("address-arena").dispatches:
        assert check(dispatch).ok and vkkit.check(dispatch, device="sim").ok
        (finding,) = check(dispatch.kernel.replace(groups=1), dispatch.case).findings
        assert (finding.kind, finding.figures["count"], finding.figures["index"]) == ("unwritten", 32, (160,))


def test_every_verb_takes_a_dispatch_and_says_whose_result_it_expects(kept_whole):
    dispatch, expected = kept_whole("plain").dispatches[0], 2 * np.arange(64) + 1
    np.testing.assert_array_equal(vkkit.run(dispatch, device="vulkan")["binding1"], expected)
    assert sum(line.bytes_written for line in vkkit.debug(dispatch).lines) == 256
    assert vkkit.bench(dispatch, budget=0.01).measurements[0].bytes == 512
    compared = vkkit.compare(dispatch, SHORT, budget=0.01)
    assert list(compared.kernels) == ["recorded", "edited"] and compared.rows[0]["verdict"] == "wrong"
    tuned = vkkit.tune(RIGHT, dispatch.case, {"first": [0]}, progress=False, resume=False)
    failed = vkkit.hunt(SHORT, dispatch.case, budget=1, device="sim")
    for result in (check(dispatch), compared, tuned, vkkit.hunt(dispatch, budget=0.1, device="sim"), failed):
        assert OWN_RESULT in result.markdown()
    assert not failed.ok and not check(RIGHT, dispatch.case.expect(binding1=expected)).warnings


@pytest.mark.parametrize("verb", ["check", "run", "hunt", "debug", "bench", "compare", "tune"])
def test_every_verb_refuses_a_dispatch_that_is_not_kept(verb, client, tmp_path):
    dispatch = vkkit.record(client("plain"), tmp_path / "run.vkrec").dispatches[1]
    more = {"compare": {"cases": RIGHT}, "tune": {"space": {"first": [0]}}}.get(verb, {})
    with pytest.raises(vkkit.UsageError, match=r"not kept.*keep=range\(1, 2\)"):
        getattr(vkkit, verb)(dispatch, **more)


def test_bench_counts_what_is_written_and_not_what_is_bound(named, kept_whole):
    for dispatch, moved in ((named("half of it"), 512), (kept_whole("secondary").dispatches[0], 512)):
        assert vkkit.bench(dispatch, budget=0.01).measurements[0].bytes == moved


def test_a_case_survives_a_file_and_a_pickle(named, kept_whole, tmp_path):
    chain = kept_whole("overlap").chain(slice(None))
    for one in (named("half of it"), named("in place"), kept_whole("address-arena").dispatches[1], chain):
        vkkit.testing.save_case(one.case, tmp_path / "case")
        for case in (
            vkkit.testing.load_case(tmp_path / "case"),
            cloudpickle.loads(cloudpickle.dumps(one)).case,
        ):
            report = check(one.kernel, case)
            assert report.ok and report.warnings == check(one).warnings


def test_shared_memory_at_an_offset_that_a_device_cannot_bind_is_refused(kept_whole):
    chain, info = kept_whole("overlap").chain(slice(None)), vkkit.device("sim").info
    coarse = dataclasses.replace(info, limits=dataclasses.replace(info.limits, offset_alignment=512))
    with pytest.raises(vkkit.UnsupportedError, match=r"256 bytes into memory .* multiples of 512"):
        Plan(chain.kernel, chain.case, target_of(coarse))


@pytest.mark.parametrize(
    ("scenario", "factor", "offset"),
    [("plain", 24, 17), ("secondary", 120, 86), ("overlap", 6, 4), ("device-local", 6, 4)],
)
def test_a_run_is_a_chain_through_which_values_flow(scenario, factor, offset, kept_whole):
    chain = kept_whole(scenario).chain(slice(None))
    *_, last = vkkit.run(chain, device="vulkan").values()
    np.testing.assert_array_equal(last[:64], factor * np.arange(64) + offset)
    assert check(chain).ok and OWN_RESULT in check(chain).warnings[0]
    for step in chain.kernel.steps:
        assert check(chain.kernel.replace(steps={step: RIGHT}), chain.case).ok
        assert not check(chain.kernel.replace(steps={step: SHORT}), chain.case).ok


def test_a_chain_poisons_results_that_were_there_already(kept_whole):
    chain = kept_whole("assorted").chain(range(1))
    (step,) = chain.kernel.steps
    (finding,) = check(chain.kernel.replace(steps={step: without_invocation_2("zeros")}), chain.case).findings
    assert (finding.kind, finding.step) == ("unwritten", step)


def test_an_input_that_the_host_changes_between_steps_is_two_tensors(kept_whole):
    chain = kept_whole("resubmit").chain(range(1, 3))
    assert [chain.case.arguments[f"d{index}_binding0"].numpy()[0] for index in (1, 2)] == [100, 200]
    assert check(chain).ok and "write the memory of 1 of the 2 results again" in check(chain).warnings[1]


def test_a_chain_is_refused_by_name(kept_whole, client, tmp_path):
    # vkkit resets a buffer between two runs, and here uses it again.
    with pytest.raises(
        vkkit.UnsupportedError, match=r"of dispatch \d+ were changed after dispatch \d+ by a copy"
    ):
        kept_whole("assorted").chain(slice(None))
    recording = vkkit.record(client("plain"), tmp_path / "run.vkrec")
    with pytest.raises(vkkit.UsageError, match=r"dispatches 1 and 2 were not kept.*keep=range\(0, 3\)"):
        recording.chain(range(3))
    with pytest.raises(vkkit.UsageError, match="is no run of"):
        recording.chain(range(0, 3, 2))
    with pytest.raises(vkkit.UsageError, match=r"range\(1, 4\) is no run of the recording's 3 dispatches"):
        kept_whole("plain").chain(range(1, 4))
    assert len(kept_whole("plain").chain(slice(1, 4)).dispatches) == 2
