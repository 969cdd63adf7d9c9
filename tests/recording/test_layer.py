"""What the layer records of each thing that engines do, against what the client is known to dispatch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from recording import programs

import vkkit
from vkkit.recording import launch
from vkkit.recording.pipelines import usage_of

RAMP = np.arange(64, dtype=np.float32)
# The k of each dispatch, in order, and what the first reads. Each of the others reads what the last wrote.
CHAINS = {
    **dict.fromkeys(("plain", "labels", "unnamed", "vulkan-1.0", "queues", "submit2"), (2, 3, 4)),
    **dict.fromkeys(("twice-in-a-submit", "twice-in-flight", "render-pass", "dynamic-rendering"), (2, 2)),
    **dict.fromkeys(("timeline", "barrier"), (2, 3)),
    "secondary": (2, 3, 4, 5),
    "secondary-twice": (2, 3, 3, 5),
}
NOT_FOLLOWED = {
    "update-after-bind": "update-after-bind",
    "dispatch-base": "vkCmdDispatchBase",
    "odd-images": "several mip levels",
}
COUNTS = {"threads": 16, "resubmit": 4, "rerecord": 4, "sets": 4, "many": 2500, "devices": 3, "instances": 3}
# It leaves by _exit, perhaps before its results are whole.
FOLLOWED = [name for name in programs.SOUND if name != "poll-memory"]


@pytest.fixture(scope="module")
def recorded(client, tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("recordings"), {}

    def record(scenario):
        if scenario not in made:
            keep = "first" if scenario == "many" else "all"
            made[scenario] = vkkit.record(
                client(scenario), folder / scenario, keep=keep, env=programs.VALIDATION
            )
        return made[scenario]

    return record


def values(dispatch, name):
    return dispatch.case.arguments[name].numpy()


@pytest.mark.parametrize("scenario", FOLLOWED)
def test_the_program_is_undisturbed_and_each_dispatch_replays_to_the_same_bytes(scenario, client, recorded):
    recording = recorded(scenario)
    # The validation layer complains on stdout.
    assert (recording.returncode, recording.stdout) == (0, programs.run_alone(client(scenario)).stdout)
    assert len(recording.dispatches) == COUNTS.get(scenario, len(recording.dispatches)) > 0
    assert all(dispatch.time_us > 0 and not dispatch.in_flight for dispatch in recording.dispatches)
    if scenario in NOT_FOLLOWED:
        first = recording.dispatches[0]
        assert not first.kept and NOT_FOLLOWED[scenario] in first.problem
        assert recording.left_out[0]["reason"] == first.problem and first.problem in repr(recording)
    else:
        assert len(recording.kept) == (1 if scenario == "many" else len(recording.dispatches))
    for dispatch in recording.kept:
        outputs = vkkit.run(dispatch.kernel, dispatch.case, device="vulkan")
        assert outputs and {name: got.tobytes() for name, got in outputs.items()} == {
            name: expected.tobytes() for name, expected in dispatch.case.expected.items()
        }


@pytest.mark.parametrize("scenario", CHAINS)
def test_each_dispatch_has_its_own_tensors(scenario, recorded):
    source = RAMP
    for k, dispatch in zip(CHAINS[scenario], recorded(scenario).dispatches, strict=True):
        assert (dispatch.groups, dispatch.case.arguments["push0"]) == ((2, 1, 1), k)
        np.testing.assert_array_equal(values(dispatch, "binding0"), source)
        source = source * k + 1
        np.testing.assert_array_equal(dispatch.case.expected["binding1"], source)


@pytest.mark.parametrize(
    ("scenario", "starts"),
    [("resubmit", [0, 100, 200, 300]), ("dynamic-offsets", [64, 128]), ("whole-size", [64])],
)
def test_inputs_are_those_of_each_execution_at_its_offset(scenario, starts, recorded):
    assert [values(dispatch, "binding0")[0] for dispatch in recorded(scenario).dispatches] == starts


def test_a_command_buffer_that_is_never_submitted_leaves_no_trace(recorded):
    assert [one.case.arguments["push0"] for one in recorded("rerecord").dispatches] == [2, 3, 4, 5]


def test_a_pipeline_keeps_its_settings(recorded):
    sizes = [one.kernel.compile().interface.local_size for one in recorded("constants").dispatches]
    assert sizes == [(64, 1, 1), (16, 1, 1)]
    assert [one.kernel.robust for one in recorded("robust-pipeline").dispatches] == [True, False]
    assert [recorded(name).dispatches[0].kernel.robust for name in ("robust", "plain")] == [True, False]
    (required,) = recorded("subgroup-size").dispatches
    assert required.kernel.subgroup_size == min(required.device.subgroup_sizes)
    assert recorded("indirect").dispatches[1].groups == (3, 1, 1)


def test_names_come_from_objects_and_then_from_labels(recorded):
    assert [one.name for one in recorded("plain").dispatches] == ["scale"] * 3
    assert [one.name for one in recorded("labels").dispatches] == ["first", "second", "third"]
    assert {row["kernel"] for row in recorded("labels").rows} == {"first", "second", "third"}
    assert len({one.name for one in recorded("unnamed").dispatches}) == 1


@pytest.mark.parametrize(
    ("scenario", "ending", "words"),
    [("abort", "signal", "SIGABRT"), ("segfault", "signal", "SIGSEGV"), ("hang", "timeout", "stopped after")],
)
def test_a_program_that_dies_leaves_what_was_in_flight(scenario, ending, words, client, tmp_path):
    vkkit.record(
        client(scenario), tmp_path / "run.vkrec", keep="all", timeout=4 if scenario == "hang" else None
    )
    recording = vkkit.read(tmp_path / "run.vkrec")
    assert (recording.ending, len(recording.dispatches)) == (ending, 2) and recording.returncode < 0
    assert words in repr(recording) and vkkit.check(recording.dispatches[0]).ok
    # After a crash the second may have finished just in time to be seen.
    last = recording.dispatches[1]
    assert recording.in_flight == [last] or (scenario != "hang" and last.kept)


def test_a_dispatch_that_never_ends_keeps_its_inputs(client, tmp_path):
    recording = vkkit.record(client("spin"), tmp_path / "run.vkrec", timeout=5)
    (hung,) = recording.in_flight
    assert (hung.index, hung.time_us, hung.kept, dict(hung.case.expected)) == (1, None, True, {})
    assert f"in flight: 1 ({hung.name})" in repr(recording)


def test_the_layer_is_clean_under_the_sanitizers(client, tmp_path, monkeypatch):
    script = Path(__file__).parents[2] / "tools/build_layer.py"
    compiler = "cc -g -fsanitize=address,undefined -fno-sanitize-recover=all -Werror"
    subprocess.run([sys.executable, script, "--into", tmp_path, "--compiler", compiler], check=True)
    monkeypatch.setattr(launch, "LIBRARY", tmp_path / launch.LIBRARY.name)
    runtime = subprocess.run(
        ["cc", "-print-file-name=libasan.so"], capture_output=True, text=True
    ).stdout.strip()
    # The driver leaks, so leaks are told apart by the layer's source files in their traces.
    env = {
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "LSAN_OPTIONS": "exitcode=0",
        "ASAN_OPTIONS": "detect_odr_violation=0",
    }
    env["LD_LIBRARY_PATH"] = str(programs.PREFIX / "lib")
    for scenario in FOLLOWED:
        recording = vkkit.record(client(scenario), tmp_path / "run.vkrec", keep="all", env=env)
        leaks = [one for one in recording.stderr.split("\n\n") if "leak of" in one and "layer/table.c" in one]
        assert recording.returncode == 0 and "runtime error" not in recording.stderr, recording.stderr
        assert len(recording.dispatches) and not leaks, (scenario, leaks)


def test_the_pointers_of_a_decode_function_are_no_addresses():
    # Were they taken for addresses, every buffer of the program would be copied for each such dispatch.
    source = """#version 450
    #extension GL_NV_cooperative_matrix2 : require
    #extension GL_EXT_buffer_reference : require
    #extension GL_KHR_cooperative_matrix : require
    #extension GL_KHR_memory_scope_semantics : require
    layout(local_size_x = 32) in;
    layout(buffer_reference) buffer Block { float x; };
    layout(buffer_reference) buffer Bits { uint x; };
    layout(binding = 0) buffer Data { float data[]; };
    float decode(const in Block block, const in uint at[2], const in uint within[2]) { return Bits(block).x; }
    void main() {
        tensorLayoutNV<2> shape = createTensorLayoutNV(2);
        coopmat<float, gl_ScopeWorkgroup, 16, 16, gl_MatrixUseAccumulator> tile;
        coopMatLoadTensorNV(tile, data, 0, shape, decode);
        coopMatStoreTensorNV(tile, data, 0, shape);
    }"""
    compiled = vkkit.Kernel(source=source, target="vulkan1.3").compile()
    assert "PhysicalStorageBufferAddresses" in compiled.interface.capabilities
    assert not usage_of(compiled.spirv, "main").by_address
