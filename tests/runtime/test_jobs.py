"""Jobs that no Kernel makes yet, as a recorded program will bring them, handed straight to the runtime."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from samples import buffers, shader

import vkkit
from vkkit.native import find_program
from vkkit.runtime.execute import RunOptions, execute
from vkkit.runtime.job import (
    Buffer,
    BufferDescriptor,
    Copy,
    Dispatch,
    Fill,
    Job,
    Program,
    Range,
    Segment,
    Slot,
)
from vkkit.runtime.seam import CALLS
from vkkit.runtime.stopwatch import Sample, stopwatch

WORDS = 256
ONE = "local_size_x = 1"


@pytest.fixture(params=["wgpu", "vulkan", "sim", "validated"])
def run(request):
    """Run a job, and give the words of each written buffer."""
    validated = request.param == "validated"
    device = vkkit.device("vulkan" if validated else request.param)

    def run(job):
        outcome = execute(job, device, RunOptions(validation=CALLS if validated else None))
        assert not outcome.observed.faults
        return {index: data.view(np.uint32) for index, data in outcome.buffers.items()}

    return run


def buffer(words=0, written=True):
    data = np.resize(np.uint32(words), WORDS).view(np.uint8)
    return Buffer(data.size, (Segment(0, data.size, data),), 0, 0, written)


def dispatch(spirv, *bound, entry_point="main", groups=(1, 1, 1), indirect=None):
    """`bound` has, for each binding, the indices of its buffers."""
    slots = tuple(Slot(0, binding, "storage", True, len(indices)) for binding, indices in enumerate(bound))
    bindings = tuple(tuple(BufferDescriptor(i, 0, 4 * WORDS) for i in indices) for indices in bound)
    return Dispatch(
        "step", Program(spirv, entry_point, (), (1, 1, 1), 0, slots, 0), bindings, b"", groups, indirect
    )


def spirv(body, declarations=None):
    return shader(declarations or buffers(dst="uint"), body, ONE).compile().spirv


def transfers():
    return Job(
        (buffer(np.arange(WORDS)), buffer()),
        (
            Fill(Range(0, 8, 8), 50),
            dispatch(spirv("dst[i] += 100;"), [0], groups=(5, 1, 1)),
            Copy(Range(0, 4, 20), Range(1, 40, 20)),
            Fill(Range(1, 56, 8), 7),
        ),
    )


def test_fills_and_copies_keep_their_offsets_and_their_place_among_dispatches(run):
    for _ in range(2):  # the second run starts from the same bytes
        assert run(transfers())[1][9:17].tolist() == [0, 101, 150, 150, 104, 7, 7, 0]


def test_a_job_that_starts_and_ends_with_transfers_is_timed(device):
    with stopwatch([transfers()], device, timeout=30) as watch:
        times = watch.time([Sample(0), Sample(0, runs=3), Sample(0, cold=True)])
    assert len(times) == 3 and all(0 < time < 30e6 for time in times)


def test_an_indirect_dispatch_takes_the_grid_that_an_earlier_one_wrote(run):
    sizing = dispatch(spirv("dst[4] = 5; dst[5] = 2; dst[6] = 1;"), [0])
    marking = spirv("dst[gl_WorkGroupID.y * 8 + i] = gl_NumWorkGroups.x;")
    job = Job(
        (buffer(), buffer()), (sizing, dispatch(marking, [1], groups=(0, 0, 0), indirect=Range(0, 16, 12)))
    )
    assert run(job)[1][:24].tolist() == [5, 5, 5, 5, 5, 0, 0, 0] * 2 + [0] * 8


def test_a_uniform_buffer_holds_what_an_earlier_dispatch_wrote(run):
    declared = f"{buffers(dst='uint')}\nlayout(binding = 1) uniform Given {{ uint given; }};"
    reading = dispatch(spirv("dst[0] = given + 1;", declared), [1], [0])
    slots = (reading.program.slots[0], Slot(0, 1, "uniform", False))
    reading = replace(reading, program=replace(reading.program, slots=slots))
    assert run(Job((buffer(), buffer()), (dispatch(spirv("dst[0] = 41;"), [0]), reading)))[1][0] == 42


def test_an_entry_point_is_taken_by_name(run, tmp_path):
    for name, value in (("first", 11), ("second", 22)):
        (tmp_path / f"{name}.comp").write_text(shader(buffers(dst="uint"), f"dst[0] = {value};", ONE).source)
        command = ["-V", "--target-env", "vulkan1.2", "-e", name, "--source-entrypoint", "main"]
        compiler = [find_program("glslangValidator"), *command, f"{name}.comp", "-o", f"{name}.spv"]
        subprocess.run(compiler, cwd=tmp_path, check=True, capture_output=True)
    linker = [
        find_program("spirv-link"),
        "--target-env",
        "vulkan1.2",
        "first.spv",
        "second.spv",
        "-o",
        "both.spv",
    ]
    subprocess.run(linker, cwd=tmp_path, check=True)
    both = (tmp_path / "both.spv").read_bytes()
    steps = dispatch(both, [0], entry_point="second"), dispatch(both, [1], entry_point="first")
    assert [words[0] for words in run(Job((buffer(), buffer()), steps)).values()] == [22, 11]


def descriptor_array():
    declared = "layout(binding = 0) buffer Part { uint at[]; } parts[3];"
    summing = spirv("parts[2].at[0] = parts[0].at[0] * 10 + parts[1].at[0];", declared)
    return Job((buffer(4, False), buffer(), buffer(2, False)), (dispatch(summing, [0, 2, 1]),))


@pytest.mark.parametrize("options", [RunOptions(), RunOptions(validation=CALLS)])
def test_a_binding_holds_several_buffers_on_the_back_end_that_can(options):
    outcome = execute(descriptor_array(), vkkit.device(), options)
    assert (outcome.device.backend, outcome.observed.faults) == ("vulkan", [])
    assert outcome.buffers[1].view(np.uint32)[0] == 42


def test_wgpu_refuses_an_array_of_descriptors():
    with pytest.raises(vkkit.UnsupportedError, match="cannot bind an array of descriptors"):
        execute(descriptor_array(), vkkit.device("wgpu"), RunOptions())


def test_a_copy_of_single_bytes_goes_to_the_back_end_that_can_make_it():
    job = Job((buffer(0x04030201),), (Copy(Range(0, 1, 2), Range(0, 7, 2)),))
    outcome = execute(job, vkkit.device(), RunOptions())
    assert outcome.device.backend == "vulkan" and outcome.buffers[0][4:12].tolist() == [
        1,
        2,
        3,
        2,
        3,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize(
    "command",
    [
        Fill(Range(0, 4 * WORDS, 4), 0),
        Fill(Range(0, 2, 4), 0),
        Fill(Range(1, 0, 4), 0),
        Fill(Range(2, 0, 4), 0),
        Copy(Range(1, 0, 8), Range(0, 0, 4)),
        Copy(Range(0, 0, 8), Range(0, 4, 8)),
        Copy(Range(1, -4, 4), Range(0, 0, 4)),
    ],
)
def test_a_transfer_that_vulkan_forbids_never_reaches_a_driver(command):
    with pytest.raises(vkkit.UsageError, match="command 0"):
        execute(Job((buffer(), buffer(written=False)), (command,)), vkkit.device("sim"), RunOptions())


def test_a_dispatch_outside_its_buffers_never_reaches_a_driver():
    sound = dispatch(spirv("dst[0] = 1;"), [0])
    for wrong in (
        replace(sound, indirect=Range(0, 4 * WORDS - 8, 12)),
        replace(sound, bindings=((BufferDescriptor(0, 16, 4 * WORDS),),)),
    ):
        with pytest.raises(vkkit.UsageError, match="command 1"):
            execute(Job((buffer(),), (sound, wrong)), vkkit.device("sim"), RunOptions())


def test_wgpu_times_runs_on_separate_buffers_one_at_a_time(device):
    """It sets no barrier between them, and a GPU then gave a seventh of the true time."""
    with stopwatch([transfers()], device, timeout=30) as watch:
        assert (watch.most_runs(0, cold=True) == 1) == (device.backend == "wgpu")
