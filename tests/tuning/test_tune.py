import shlex

import numpy as np
import pytest
from samples import SCALES, buffers, passes, shader

import vkkit
from vkkit.tuning.search import as_space, plan_search

KERNEL = shader(
    buffers(src="float", dst="float")
    + "layout(constant_id = 0) const uint WG = 1; layout(push_constant) uniform P { uint n; float k; };",
    "for (uint j = i * VEC; j < min(i * VEC + VEC, n); j++) dst[j] = src[j] * k;",
    "local_size_x_id = 0",
    threads=lambda a: -(-a.n // a.VEC),
)
CASE = SCALES.at(n=1001)


def tune(kernel, space, case=CASE, **options):
    return vkkit.tune(kernel, case, space, **{"progress": False, **options})


@pytest.fixture(autouse=True)
def _short_finals(monkeypatch):
    monkeypatch.setattr("vkkit.tuning.tune.default_budget", lambda _: 0.01)


def test_failures_stay_as_rows_and_the_winner_is_right(device):
    tuning = tune(KERNEL, {"WG": [32, 1 << 20], "VEC": [1, 4]}, device=device)
    assert (
        sorted((row["WG"], row["status"]) for row in tuning.rows)
        == [(32, "ok")] * 2 + [(1 << 20, "limit")] * 2
    )
    assert "local size" in tuning.rows[-1]["reason"]
    assert (tuning.constants, tuning.flags) == ({"WG": 32}, f"-DVEC={tuning.settings['VEC']}")
    passes(vkkit.check(tuning.best, SCALES, device=device))


def test_a_wrong_candidate_never_wins_on_another_ones_output():
    kernel = KERNEL.replace(source=KERNEL.source.replace("for (", "if (GUARD) for ("), defines={"VEC": 1})
    tuning = tune(kernel, {0: [64], "GUARD": ["n > 0", "n == 0", "}"]})
    assert [row["status"] for row in tuning.rows] in (
        ["ok", "unwritten", "compile"],
        ["ok", "compile", "unwritten"],
    )
    assert shlex.split(tuning.flags) == ["-DGUARD=n > 0"] and tuning.constants == {0: 64}


def test_with_a_family_the_winner_is_right_at_every_size():
    kernel = KERNEL.replace(threads=lambda a: a.n // a.VEC)
    tuning = tune(kernel, {"WG": [8], "VEC": [1, 8]}, vkkit.Family(SCALES.make, n=[4096, 4099]))
    assert [(row["VEC"], row["status"]) for row in tuning.rows] == [(1, "ok"), (8, "unwritten")]


def test_a_host_value_sizes_the_grid_and_stays_with_the_winner():
    kernel = KERNEL.replace(defines={"VEC": 1}, constants={0: 64}, groups=lambda a: a.workgroups)
    tuning = tune(kernel, {"workgroups": [1, 16]}, CASE.given(workgroups=2))
    assert tuning.settings == {"workgroups": 16}
    passes(vkkit.check(tuning.best, CASE))


def test_a_chains_keys_name_their_step():
    chain = vkkit.Chain({"only": KERNEL})
    best = tune(chain, {"only.WG": [16], "VEC": [2]}).best.steps["only"]
    assert (dict(best.constants), dict(best.defines)) == ({"WG": 16}, {"VEC": 2})


def test_constraints_prune_the_space():
    tuning = tune(KERNEL, {"WG": [8, 16], "VEC": [1, 2]}, constraints=lambda a: a.WG * a.VEC == 16)
    assert {(row["WG"], row["VEC"]) for row in tuning.rows} == {(8, 2), (16, 1)}


def test_an_interrupted_search_resumes_and_a_change_starts_afresh():
    space, case = {"WG": [4, 8], "VEC": [3, 5]}, SCALES.at(n=777)

    def interrupt(done, total):
        if (done, total) == (3, 4):
            raise KeyboardInterrupt

    def resumed(kernel, case, **options):
        return sum(trial.resumed for trial in tune(kernel, space, case, **options).trials)

    with pytest.raises(KeyboardInterrupt):
        tune(KERNEL, space, case, progress=interrupt)
    assert resumed(KERNEL, case) == 3
    assert resumed(KERNEL, case, resume=False) == 0
    assert resumed(KERNEL.replace(threads=lambda a: a.n), case) == 0
    assert resumed(KERNEL, case.expect(dst=np.zeros(777))) == 0


def test_no_winner_is_an_error_when_asked_for():
    tuning = tune(KERNEL, {"WG": [8], "VEC": [1]}, CASE.expect(dst=np.zeros(1001)))
    with pytest.raises(vkkit.Error, match="none of the 1 candidates is right"):
        _ = tuning.best


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"WG": [8], "VEC": [1], "TILE": [1, 2]}, "nothing uses 'TILE'"),
        ({"WG": [8]}, "VEC"),
        ({"WG": []}, "needs a list"),
        ({"WG": range(10**12)}, "10,000 values"),
        ({}, "a space is"),
    ],
)
def test_a_wrong_space_raises(space, message):
    with pytest.raises(vkkit.Error, match=message):
        tune(KERNEL, space)


def test_a_large_space_is_searched_within_the_budget():
    tuning = tune(KERNEL, {"WG": range(1, 65), "VEC": range(1, 65)}, budget=0.2)
    assert tuning.method == "Optuna" and 1 <= len(tuning.rows) < 64 * 64 and tuning.ok


def test_the_guided_search_keeps_to_its_constraints_never_repeats_and_closes_in():
    search = plan_search(
        as_space({"a": range(100), "b": range(100)}), lambda point: point[0] % 2 == 0, seed=0
    )
    times = {}
    for _ in range(12):
        for point in search.ask(8):
            assert point not in times and point[0] % 2 == 0
            times[point] = 1 + abs(point[0] - 70) + abs(point[1] - 20)
            search.tell(point, times[point])
    assert np.median(list(times.values())[-32:]) < np.median(list(times.values())[:16]) / 2


def test_a_candidate_that_the_kernels_own_function_refuses_is_a_row():
    def threads(a):
        if a.WG == 16:
            raise vkkit.UnsupportedError("too few")
        return a.n

    kernel = KERNEL.replace(threads=threads, defines={"VEC": 1})
    tuning = vkkit.tune(kernel, SCALES.at(), {"WG": [16, 32]}, progress=False)
    assert [(row["WG"], row["status"]) for row in tuning.rows] == [(32, "ok"), (16, "unsupported")]
