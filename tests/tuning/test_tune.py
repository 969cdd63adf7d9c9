import math
import shlex
from types import SimpleNamespace

import numpy as np
import pytest
from samples import SCALES, buffers, passes, shader

import vkkit
from vkkit.tuning.budget import Budget
from vkkit.tuning.search import plan_search
from vkkit.tuning.space import as_space
from vkkit.tuning.store import TrialStore
from vkkit.tuning.tuning import Trial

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


SAME_CODE = KERNEL.replace(
    source=KERNEL.source + "#if A + B < 0\n#error\n#endif\n", defines={"VEC": 1}, constants={0: 64}
)


def test_points_that_give_one_job_cost_budget_in_a_new_search_and_in_a_resumed_one():
    space, case = {"A": range(20), "B": range(20)}, SCALES.at(n=778)
    assert [trial.resumed for trial in tune(SAME_CODE, space, case, budget=1e-6).trials] == [False]
    assert len(tune(SAME_CODE, space, case, budget=1e-6).trials) <= 2


def test_copies_of_one_job_are_measured_once_and_leave_room_for_a_rival():
    trials = tune(SAME_CODE, {"A": range(6), "WG": [16, 32]}, SCALES.at(n=779)).trials
    assert len(trials) == 12 and not any(trial.resumed for trial in trials)
    assert {trial.settings["WG"] for trial in trials[:2]} == {16, 32}
    assert len({trial.median_us for trial in trials[2:]}) <= 2


def test_constraints_that_allow_nothing_or_raise_are_errors():
    space = {"WG": range(1, 1001), "VEC": range(1, 1001)}
    with pytest.raises(vkkit.Error, match="allow no point"):
        tune(KERNEL, space, constraints=lambda s: s.WG < 0)
    with pytest.raises(vkkit.Error, match=r"a constraint raised .*TILE"):
        tune(KERNEL, space, constraints=lambda s: s.TILE < 0)
    with pytest.raises(vkkit.Error, match="ran out before any of the space's 1,000,000 points"):
        tune(KERNEL, space, constraints=lambda s: s.WG + s.VEC < 0, budget=1e-6)


def search_of(keys, values, *rules, budget=math.inf):
    return plan_search(as_space(dict.fromkeys(keys, range(values))), rules, Budget(budget), seed=0)


@pytest.mark.parametrize(
    ("keys", "values", "rules", "count"),
    [
        ("abcd", 40, [lambda s: s.a == s.b == s.c == s.d], 40),
        ("abcdefgh", 40, [lambda s: s.a == s.b == s.c == s.d, lambda s: s.h == s.g == s.f == s.e == s.a], 40),
        ("abc", 64, [lambda s: s.a * s.b * s.c == 63**3], 1),
        ("abcd", 40, [lambda s: s.d == 3 and s.b == 5 and s.a < 2], 80),
        ("abc", 5, [lambda s: sum(vars(s).values()) == 1], 3),
    ],
)
def test_all_of_a_few_allowed_points_are_found(keys, values, rules, count):
    search = search_of(keys, values, *rules)
    points = search.ask(1000)
    assert (search.method, search.size, len(points), len(set(points))) == ("enumeration", count, count, count)
    assert all(rule(SimpleNamespace(**dict(zip(keys, p, strict=True)))) for p in points for rule in rules)


@pytest.mark.parametrize(
    "rule", [lambda s: s.a == s.b == s.c == s.d == s.e == s.f, lambda s: sum(vars(s).values()) > 230]
)
def test_many_allowed_points_are_found_where_they_are_sparse_or_far_from_the_start(rule):
    search = search_of("abcdefgh", 40, rule, budget=1e-6)
    points = search.ask(8)
    assert search.method == "Optuna" and len(set(points)) == 8
    assert all(rule(SimpleNamespace(**dict(zip("abcdefgh", point, strict=True)))) for point in points)


def test_the_guided_search_keeps_to_its_constraints_never_repeats_and_closes_in():
    search = search_of("ab", 100, lambda s: s.a % 2 == 0)
    times = {}
    for _ in range(12):
        for point in search.ask(8):
            assert point not in times and point[0] % 2 == 0
            times[point] = 1 + abs(point[0] - 70) + abs(point[1] - 20)
            search.tell(point, times[point])
    assert search.size == 5000
    assert np.median(list(times.values())[-32:]) < np.median(list(times.values())[:16]) / 2


def test_a_candidate_that_the_kernels_own_function_refuses_is_a_row():
    def threads(a):
        if a.WG == 16:
            raise vkkit.UnsupportedError("too few")
        return a.n

    kernel = KERNEL.replace(threads=threads, defines={"VEC": 1})
    tuning = vkkit.tune(kernel, SCALES.at(), {"WG": [16, 32]}, progress=False)
    assert [(row["WG"], row["status"]) for row in tuning.rows] == [(32, "ok"), (16, "unsupported")]


def test_a_stored_pass_is_checked_again_before_it_can_win(monkeypatch):
    """An earlier release may have stored it under a looser tolerance."""
    monkeypatch.setattr(TrialStore, "load", lambda _, key, settings: Trial(settings, "ok", 1.0, resumed=True))
    biased = KERNEL.replace(source=KERNEL.source.replace("* k", "* k + BIAS"))
    tuning = tune(biased, {"WG": [32], "VEC": [1], "BIAS": [1, 0]})
    assert [(row["BIAS"], row["status"]) for row in tuning.rows] == [(0, "ok"), (1, "mismatch")]
