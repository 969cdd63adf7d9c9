"""The programs that other tests record do what they say when they run alone."""

import signal

import numpy as np
import pytest
from recording import ncnn_net
from recording.programs import FAULTY, SHADER_HAZARDS, SOUND, SOURCES, VALIDATION, perplexity_alone, run_alone


def results(done):
    return [np.array(line.split(), float) for line in done.stdout.splitlines()]


def test_the_table_lists_every_scenario():
    code = (SOURCES / "main.cpp").read_text()
    assert {line.split('"')[1] for line in code.splitlines() if line.lstrip().startswith('{"')} == {
        *SOUND,
        *FAULTY,
    } - {"many"}


@pytest.mark.parametrize("scenario", SOUND)
def test_a_sound_scenario_passes_under_validation(client, scenario):
    done = run_alone(client(scenario), VALIDATION | ({} if scenario == "halves" else SHADER_HAZARDS))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Validation" not in done.stdout + done.stderr, done.stdout + done.stderr
    assert results(done)


def test_the_results_are_printed(client):
    i = np.arange(64)
    np.testing.assert_array_equal(results(run_alone(client("plain"))), [2 * i + 1, 6 * i + 4, 24 * i + 17])


def test_validation_sees_the_missing_barrier(client):
    assert "READ-AFTER-WRITE" in run_alone(client("missing-barrier"), VALIDATION | SHADER_HAZARDS).stdout


def test_nan_reaches_the_result(client):
    (result,) = results(run_alone(client("nan")))
    np.testing.assert_array_equal(np.isnan(result), np.arange(64) < 16)


@pytest.mark.parametrize(("scenario", "cause"), [("abort", signal.SIGABRT), ("segfault", signal.SIGSEGV)])
def test_a_crash_follows_the_submit(client, scenario, cause):
    done = run_alone(client(scenario))
    assert done.returncode == -cause and done.stdout.endswith("submitted\n")


def test_llama_runs_both_block_types_on_vulkan(llama):
    done = run_alone(llama.bench, llama.env | {"GGML_VK_PERF_LOGGER": "1"})
    assert done.returncode == 0 and "tg2" in done.stdout, done.stderr
    assert "q4_K" in done.stderr and "q6_K" in done.stderr


def test_llama_computes_on_vulkan_about_what_it_does_on_the_cpu(llama):
    first, again, cpu = (
        perplexity_alone([*llama.perplexity, *more], llama.env) for more in ([], [], ["--device", "none"])
    )
    # The CPU rounds activations to 8 bits.
    assert first == again != cpu and first == pytest.approx(cpu, rel=0.05)


def test_ncnn_runs_its_net(ncnn):
    mixed = (
        np.einsum("oc,chw->ohw", ncnn_net.WEIGHTS.astype(float), ncnn_net.X) + ncnn_net.BIAS[:, None, None]
    )
    np.testing.assert_allclose(results(run_alone(ncnn)), [np.maximum(mixed, 0).mean((1, 2))], rtol=1e-5)


def test_wgpu_runs_its_dispatches(wgpu_py):
    np.testing.assert_array_equal(results(run_alone(wgpu_py)), [6 * np.arange(64) + 4])
