"""The programs that other tests record do what they say when they run alone."""

import signal

import numpy as np
import pytest
from recording.programs import FAULTY, SHADER_HAZARDS, SOUND, SOURCES, VALIDATION, run_alone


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
